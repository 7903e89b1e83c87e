import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.net.URL;
import java.nio.ByteBuffer;
import java.time.Instant;
import java.time.LocalDate;
import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.BinaryDecoder;
import org.apache.avro.io.DatumReader;
import org.apache.avro.io.DecoderFactory;

/** Avro's fast reader, one per schema id. Confluent's own deserializer is not on Maven Central. */
final class RegistryAvroParser {
    private final Map<Integer, DatumReader<GenericRecord>> readers = new HashMap<>();
    private final String registry;
    private BinaryDecoder decoder;
    private GenericRecord envelope;

    RegistryAvroParser(String registry) {
        this.registry = registry;
    }

    Order parse(byte[] message) throws IOException {
        decoder = DecoderFactory.get().binaryDecoder(message, 5, message.length - 5, decoder);
        envelope = reader(ByteBuffer.wrap(message).getInt(1)).read(envelope, decoder);
        var image = (GenericRecord) Objects.requireNonNullElse(envelope.get("after"), envelope.get("before"));
        var source = (GenericRecord) envelope.get("source");

        var order = new Order();
        order.id = (Long) image.get("id");
        order.customerId = (Long) image.get("customer_id");
        order.orderNumber = text(image, "order_number");
        order.status = text(image, "status");
        order.quantity = (Integer) image.get("quantity");
        order.unitPrice = Debezium.decimal(bytes(image, "unit_price"));
        order.total = Debezium.decimal(bytes(image, "total"));
        order.discount = (Double) image.get("discount");
        order.currency = text(image, "currency");
        order.paid = (Boolean) image.get("paid");
        order.email = text(image, "email");
        order.address = text(image, "address");
        order.note = text(image, "note");
        order.shipDate = LocalDate.ofEpochDay((Integer) image.get("ship_date"));
        order.createdAt = Debezium.fromMicros((Long) image.get("created_at"));
        order.updatedAt = Instant.parse(text(image, "updated_at"));
        Debezium.describe(
                order, text(envelope, "op"), (Long) source.get("ts_ms"), text(source, "sequence"), (Long) source.get("lsn"));
        return order;
    }

    private DatumReader<GenericRecord> reader(int id) throws IOException {
        if (!readers.containsKey(id)) {
            var reply = new ObjectMapper().readTree(new URL(registry + "/schemas/ids/" + id));
            var schema = new Schema.Parser().parse(reply.get("schema").asText());
            readers.put(id, GenericData.get().getFastReaderBuilder().createDatumReader(schema));
        }
        return readers.get(id);
    }

    private static String text(GenericRecord record, String field) {
        return Objects.toString(record.get(field), null);
    }

    private static byte[] bytes(GenericRecord record, String field) {
        var buffer = (ByteBuffer) record.get(field);
        var bytes = new byte[buffer.remaining()];
        buffer.get(bytes);
        return bytes;
    }
}
