import com.fasterxml.jackson.core.JsonGenerator;
import java.io.IOException;
import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.time.Instant;
import java.time.LocalDate;
import java.time.ZoneOffset;
import java.time.format.DateTimeFormatter;
import java.time.format.DateTimeFormatterBuilder;
import org.apache.avro.LogicalTypes;
import org.apache.avro.Schema;
import org.apache.avro.SchemaBuilder;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;

/** One row of the table, with the same columns as lakefeed gives it. */
public class Order {
    static final Schema SCHEMA = schema();
    private static final DateTimeFormatter MICROS = new DateTimeFormatterBuilder().appendInstant(6).toFormatter();
    private static final DateTimeFormatter MILLIS = new DateTimeFormatterBuilder().appendInstant(3).toFormatter();

    public long id, customerId, offset;
    public int quantity, partition;
    public String orderNumber, status, currency, email, address, note, op, position, topic;
    public BigDecimal unitPrice, total;
    public double discount;
    public boolean paid;
    public LocalDate shipDate;
    public Instant createdAt, updatedAt, time;

    String directory() {
        return "dt=" + LocalDate.ofInstant(time, ZoneOffset.UTC);
    }

    GenericRecord toAvro() {
        Object[] values = {
            id, customerId, orderNumber, status, quantity, unscaled(unitPrice), unscaled(total), discount, currency, paid,
            email, address, note, (int) shipDate.toEpochDay(), micros(createdAt), micros(updatedAt),
            op, time.toEpochMilli(), position, null, topic, partition, offset, 0
        };
        var record = new GenericData.Record(SCHEMA);
        for (int i = 0; i < values.length; i++) {
            record.put(i, values[i]);
        }
        return record;
    }

    void writeJson(JsonGenerator json) throws IOException {
        json.writeStartObject();
        json.writeNumberField("id", id);
        json.writeNumberField("customer_id", customerId);
        json.writeStringField("order_number", orderNumber);
        json.writeStringField("status", status);
        json.writeNumberField("quantity", quantity);
        json.writeStringField("unit_price", unitPrice.setScale(2).toPlainString());
        json.writeStringField("total", total.setScale(2).toPlainString());
        json.writeNumberField("discount", discount);
        json.writeStringField("currency", currency);
        json.writeBooleanField("paid", paid);
        json.writeStringField("email", email);
        json.writeStringField("address", address);
        json.writeStringField("note", note);
        json.writeStringField("ship_date", shipDate.toString());
        json.writeStringField("created_at", MICROS.format(createdAt));
        json.writeStringField("updated_at", MICROS.format(updatedAt));
        json.writeStringField("meta_op", op);
        json.writeStringField("meta_time", MILLIS.format(time));
        json.writeStringField("meta_position", position);
        json.writeNullField("meta_missing");
        json.writeStringField("meta_topic", topic);
        json.writeNumberField("meta_partition", partition);
        json.writeNumberField("meta_offset", offset);
        json.writeNumberField("meta_row", 0);
        json.writeEndObject();
    }

    private static ByteBuffer unscaled(BigDecimal value) {
        return ByteBuffer.wrap(value.setScale(2).unscaledValue().toByteArray());
    }

    private static long micros(Instant time) {
        return time.getEpochSecond() * 1_000_000 + time.getNano() / 1000;
    }

    private static Schema schema() {
        var decimal = LogicalTypes.decimal(12, 2).addToSchema(Schema.create(Schema.Type.BYTES));
        var date = LogicalTypes.date().addToSchema(Schema.create(Schema.Type.INT));
        var micros = LogicalTypes.timestampMicros().addToSchema(Schema.create(Schema.Type.LONG));
        var millis = LogicalTypes.timestampMillis().addToSchema(Schema.create(Schema.Type.LONG));
        return SchemaBuilder.record("orders").fields()
                .optionalLong("id").optionalLong("customer_id").optionalString("order_number").optionalString("status")
                .optionalInt("quantity")
                .name("unit_price").type().optional().type(decimal)
                .name("total").type().optional().type(decimal)
                .optionalDouble("discount").optionalString("currency").optionalBoolean("paid")
                .optionalString("email").optionalString("address").optionalString("note")
                .name("ship_date").type().optional().type(date)
                .name("created_at").type().optional().type(micros)
                .name("updated_at").type().optional().type(micros)
                .optionalString("meta_op")
                .name("meta_time").type().optional().type(millis)
                .optionalString("meta_position").optionalString("meta_missing").optionalString("meta_topic")
                .optionalInt("meta_partition").optionalLong("meta_offset").optionalInt("meta_row")
                .endRecord();
    }
}
