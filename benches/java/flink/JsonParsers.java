import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import java.io.IOException;
import java.math.BigDecimal;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.ZoneOffset;
import java.time.format.DateTimeFormatter;

/** Jackson's data binding, which builds no tree and skips what the classes do not name. */
final class JsonParsers {
    private static final ObjectMapper MAPPER = new ObjectMapper().disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES);
    private static final ObjectReader BARE = MAPPER.readerFor(Envelope.class);
    private static final ObjectReader WITH_SCHEMA = MAPPER.readerFor(Wrapper.class);
    private static final ObjectReader QLIK = MAPPER.readerFor(QlikMessage.class);
    private static final ObjectReader ODATA = MAPPER.readerFor(TextImage.class);
    private static final DateTimeFormatter QLIK_TIME = DateTimeFormatter.ofPattern("uuuu-MM-dd HH:mm:ss.SSSSSS");

    static class Image {
        public long id, customer_id;
        public int quantity;
        public String order_number, status, currency, email, address, note, updated_at;
        public double discount;
        public boolean paid;

        Order toOrder() {
            var order = new Order();
            order.id = id;
            order.customerId = customer_id;
            order.quantity = quantity;
            order.orderNumber = order_number;
            order.status = status;
            order.currency = currency;
            order.email = email;
            order.address = address;
            order.note = note;
            order.discount = discount;
            order.paid = paid;
            return order;
        }
    }

    static class DebeziumImage extends Image {
        public byte[] unit_price, total;
        public int ship_date;
        public long created_at;
    }

    static class TextImage extends Image {
        public BigDecimal unit_price, total;
        public String ship_date, created_at;

        @Override
        Order toOrder() {
            var order = super.toOrder();
            order.unitPrice = unit_price;
            order.total = total;
            order.shipDate = LocalDate.parse(ship_date);
            return order;
        }
    }

    static class Source {
        public long ts_ms, lsn;
        public String sequence;
    }

    static class Envelope {
        public DebeziumImage before, after;
        public Source source;
        public String op;
    }

    static class Wrapper {
        public Envelope payload;
    }

    static class QlikHeaders {
        public String operation, changeSequence, timestamp;
    }

    static class QlikMessage {
        public TextImage data;
        public QlikHeaders headers;
    }

    static Order bareDebezium(byte[] message) throws IOException {
        return debezium(BARE.readValue(message));
    }

    static Order debeziumWithSchema(byte[] message) throws IOException {
        return debezium(WITH_SCHEMA.<Wrapper>readValue(message).payload);
    }

    private static Order debezium(Envelope envelope) {
        var image = envelope.after == null ? envelope.before : envelope.after;
        var order = image.toOrder();
        order.unitPrice = Debezium.decimal(image.unit_price);
        order.total = Debezium.decimal(image.total);
        order.shipDate = LocalDate.ofEpochDay(image.ship_date);
        order.createdAt = Debezium.fromMicros(image.created_at);
        order.updatedAt = Instant.parse(image.updated_at);
        Debezium.describe(order, envelope.op, envelope.source.ts_ms, envelope.source.sequence, envelope.source.lsn);
        return order;
    }

    static Order qlik(byte[] bytes) throws IOException {
        QlikMessage message = QLIK.readValue(bytes);
        var order = message.data.toOrder();
        order.createdAt = LocalDateTime.parse(message.data.created_at, QLIK_TIME).toInstant(ZoneOffset.UTC);
        order.updatedAt = LocalDateTime.parse(message.data.updated_at, QLIK_TIME).toInstant(ZoneOffset.UTC);
        order.op = message.headers.operation.toLowerCase();
        order.time = LocalDateTime.parse(message.headers.timestamp).toInstant(ZoneOffset.UTC);
        order.position = message.headers.changeSequence;
        return order;
    }

    static Order odata(byte[] message) throws IOException {
        TextImage entity = ODATA.readValue(message);
        var order = entity.toOrder();
        order.createdAt = Instant.parse(entity.created_at);
        order.updatedAt = Instant.parse(entity.updated_at);
        order.op = "upsert";
        return order;
    }
}
