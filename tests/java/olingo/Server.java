import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.io.InputStream;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.Map;

/** Serves Olingo's v2 stack under /v2 and its v4 stack under /v4. Arguments: the port, and the file of v4's rows. */
public final class Server {
    public record Reply(int status, Map<String, String> headers, InputStream body) {}

    interface Service {
        Reply answer(HttpExchange exchange, String root, String path) throws Exception;
    }

    static void main(String[] args) throws Exception {
        System.setProperty("sun.net.httpserver.nodelay", "true");
        var address = new InetSocketAddress(InetAddress.getLoopbackAddress(), Integer.parseInt(args[0]));
        var server = HttpServer.create(address, 0);
        Map<String, Service> services = Map.of("/v2", new V2(), "/v4", new V4(args[1]));
        services.forEach((prefix, service) -> server.createContext(prefix, exchange -> serve(exchange, prefix, service)));
        server.start();
        IO.println("ready");
    }

    private static void serve(HttpExchange exchange, String prefix, Service service) throws IOException {
        try (exchange) {
            var root = "http://" + exchange.getRequestHeaders().getFirst("Host") + prefix;
            var reply = service.answer(exchange, root, exchange.getRequestURI().getRawPath().substring(prefix.length()));
            reply.headers().forEach((name, value) -> {
                if (!name.equalsIgnoreCase("Content-Length")) {
                    exchange.getResponseHeaders().set(name, value);
                }
            });
            exchange.sendResponseHeaders(reply.status(), reply.body() == null ? -1 : 0);
            if (reply.body() != null) {
                reply.body().transferTo(exchange.getResponseBody());
            }
        } catch (Exception error) {
            error.printStackTrace();
        }
    }
}
