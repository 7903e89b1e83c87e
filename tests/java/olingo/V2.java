import com.sun.net.httpserver.HttpExchange;
import java.math.BigDecimal;
import java.net.URI;
import java.net.URLDecoder;
import java.nio.charset.StandardCharsets;
import java.util.*;
import org.apache.olingo.odata2.annotation.processor.api.AnnotationServiceFactory;
import org.apache.olingo.odata2.api.ODataService;
import org.apache.olingo.odata2.api.ODataServiceFactory;
import org.apache.olingo.odata2.api.annotation.edm.*;
import org.apache.olingo.odata2.api.commons.ODataHttpMethod;
import org.apache.olingo.odata2.api.processor.ODataContext;
import org.apache.olingo.odata2.api.processor.ODataRequest;
import org.apache.olingo.odata2.core.*;

/** Olingo's own in-memory store, filters and paging. Tests fill it through POST and PUT. */
public final class V2 extends ODataServiceFactory implements Server.Service {
    @EdmEntityType(namespace = "shop")
    @EdmEntitySet(name = "Parts")
    public static class Part {
        @EdmKey @EdmProperty Integer id;
        @EdmProperty String name;
        @EdmProperty(type = EdmType.DECIMAL, facets = @EdmFacets(precision = 20, scale = 2)) BigDecimal price;
        @EdmProperty(type = EdmType.DATE_TIME) Calendar changed;
    }

    private final ODataService service = AnnotationServiceFactory.createAnnotationService(List.of(Part.class));

    V2() throws Exception {}

    @Override
    public ODataService createService(ODataContext context) {
        return service;
    }

    @Override
    public Server.Reply answer(HttpExchange exchange, String root, String path) throws Exception {
        var info = new PathInfoImpl();
        info.setServiceRoot(new URI(root + "/"));
        info.setRequestUri(new URI(root).resolve(exchange.getRequestURI()));
        info.setODataPathSegment(List.of(new ODataPathSegmentImpl(path.substring(1), Map.of())));
        var options = new HashMap<String, List<String>>();
        for (var option : Objects.toString(exchange.getRequestURI().getRawQuery(), "").split("&")) {
            var parts = option.split("=", 2);
            if (parts.length == 2) {
                options.put(parts[0], List.of(URLDecoder.decode(parts[1], StandardCharsets.UTF_8)));
            }
        }
        var headers = exchange.getRequestHeaders();
        var request = ODataRequest.method(ODataHttpMethod.valueOf(exchange.getRequestMethod()))
            .httpMethod(exchange.getRequestMethod())
            .pathInfo(info)
            .allQueryParameters(options)
            .requestHeaders(headers)
            .acceptHeaders(List.of(headers.getFirst("Accept").split(";")[0].split(", *")))
            .acceptableLanguages(List.of(Locale.ENGLISH))
            .contentType(Objects.toString(headers.getFirst("Content-Type"), "application/json"))
            .body(exchange.getRequestBody())
            .build();
        var context = new ODataContextImpl(request, this);
        context.setService(service);
        service.getProcessor().setContext(context);
        var response = new ODataRequestHandler(this, service, context).handle(request);
        var replyHeaders = new HashMap<String, String>();
        response.getHeaderNames().forEach(name -> replyHeaders.put(name, response.getHeader(name)));
        var body = response.getEntity() == null ? null : response.getEntityAsStream();
        return new Server.Reply(response.getStatus().getStatusCode(), replyHeaders, body);
    }
}
