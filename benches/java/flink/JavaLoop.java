import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.File;
import java.io.FileOutputStream;
import java.io.IOException;
import java.time.Instant;
import java.time.LocalDate;
import java.util.Scanner;

/** Debezium JSON lines to Avro: a Jackson tree into a DataFileWriter. Each line of input is "source target". */
public class JavaLoop {
    public static void main(String[] args) throws IOException {
        var reader = new ObjectMapper().readerFor(JsonNode.class);
        for (var jobs = new Scanner(System.in); jobs.hasNext(); System.out.println("done")) {
            try (var messages = reader.<JsonNode>readValues(new File(jobs.next()));
                    var out = new FileOutputStream(jobs.next())) {
                var file = new FlinkJob.AvroFile(out);
                while (messages.hasNext()) {
                    var message = messages.next();
                    file.addElement(order(message.has("payload") ? message.get("payload") : message));
                }
                file.finish();
            }
        }
    }

    private static Order order(JsonNode envelope) throws IOException {
        var image = envelope.get(envelope.hasNonNull("after") ? "after" : "before");
        var source = envelope.get("source");
        var order = new Order();
        order.id = image.get("id").longValue();
        order.customerId = image.get("customer_id").longValue();
        order.orderNumber = image.get("order_number").textValue();
        order.status = image.get("status").textValue();
        order.quantity = image.get("quantity").intValue();
        order.unitPrice = Debezium.decimal(image.get("unit_price").binaryValue());
        order.total = Debezium.decimal(image.get("total").binaryValue());
        order.discount = image.get("discount").doubleValue();
        order.currency = image.get("currency").textValue();
        order.paid = image.get("paid").booleanValue();
        order.email = image.get("email").textValue();
        order.address = image.get("address").textValue();
        order.note = image.get("note").textValue();
        order.shipDate = LocalDate.ofEpochDay(image.get("ship_date").intValue());
        order.createdAt = Debezium.fromMicros(image.get("created_at").longValue());
        order.updatedAt = Instant.parse(image.get("updated_at").textValue());
        Debezium.describe(
                order,
                envelope.get("op").textValue(),
                source.get("ts_ms").longValue(),
                source.get("sequence").textValue(),
                source.get("lsn").longValue());
        return order;
    }
}
