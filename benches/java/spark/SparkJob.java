import static org.apache.spark.sql.avro.functions.from_avro;
import static org.apache.spark.sql.functions.col;
import static org.apache.spark.sql.functions.expr;
import static org.apache.spark.sql.functions.from_json;
import static org.apache.spark.sql.functions.from_xml;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.net.URL;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Scanner;
import org.apache.spark.sql.Column;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.api.java.UDF1;
import org.apache.spark.sql.streaming.Trigger;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.StructType;

/**
 * Kafka source to file sink, with Spark's own parsers. Arguments: brokers, registry, encoding, parallelism.
 * Each line of input, "topic format directory", runs one query to the topic's end.
 */
public class SparkJob {
    private static final List<String> COLUMNS = List.of(
            "id", "customer_id", "order_number", "status", "quantity", "unit_price", "total", "discount", "currency",
            "paid", "email", "address", "note", "ship_date", "created_at", "updated_at",
            "meta_op", "meta_time", "meta_position", "meta_missing", "meta_topic", "meta_partition", "meta_offset", "meta_row");
    private static final String IMAGE = "id long, customer_id long, order_number string, status string, quantity int,"
            + " discount double, currency string, paid boolean, email string, address string, note string,";
    private static final String TEXT_IMAGE = IMAGE
            + "unit_price decimal(12,2), total decimal(12,2), ship_date string, created_at string, updated_at string";
    private static final String DEBEZIUM_IMAGE = IMAGE
            + "unit_price binary, total binary, ship_date int, created_at long, updated_at string";
    private static final String ENVELOPE = "before struct<%1$s>, after struct<%1$s>,".formatted(DEBEZIUM_IMAGE)
            + "source struct<ts_ms long, sequence string, lsn long>, op string";
    private static final String QLIK = "data struct<" + TEXT_IMAGE + ">,"
            + "headers struct<operation string, changeSequence string, timestamp string>";

    public static void main(String[] args) throws Exception {
        var spark = SparkSession.builder()
                .master("local[" + args[3] + "]")
                .config("spark.driver.host", "127.0.0.1")
                .config("spark.ui.enabled", false)
                .config("spark.log.level", "WARN")
                .config("spark.sql.session.timeZone", "UTC")
                .config("spark.sql.avro.compression.codec", "snappy")
                .getOrCreate();
        UDF1<byte[], BigDecimal> decimal = unscaled -> new BigDecimal(new BigInteger(unscaled), 2);
        spark.udf().register("connect_decimal", decimal, DataTypes.createDecimalType(12, 2));

        for (var jobs = new Scanner(System.in); jobs.hasNext(); System.out.println("done")) {
            String topic = jobs.next(), format = jobs.next(), directory = jobs.next();
            var messages = spark.readStream()
                    .format("kafka")
                    .option("kafka.bootstrap.servers", args[0])
                    .option("kafka.isolation.level", "read_committed")
                    .option("kafka.max.poll.records", 2000)
                    .option("kafka.fetch.max.wait.ms", 10)
                    .option("subscribe", topic)
                    .option("startingOffsets", "earliest")
                    .load()
                    .withColumn("message", parsed(args[2], args[1]));
            rows(messages, args[2], format)
                    .writeStream()
                    .format(format)
                    .partitionBy("dt")
                    .option("ignoreNullFields", false)
                    .option("timestampFormat", "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX")
                    .option("checkpointLocation", directory + "/_checkpoints")
                    .trigger(Trigger.AvailableNow())
                    .start(directory)
                    .awaitTermination();
        }
        spark.stop();
    }

    private static Column parsed(String encoding, String registry) throws IOException {
        var text = col("value").cast("string");
        return switch (encoding) {
            case "debezium-json" -> from_json(text, StructType.fromDDL(ENVELOPE));
            case "debezium-schema" -> from_json(text, StructType.fromDDL("payload struct<" + ENVELOPE + ">")).getField("payload");
            case "debezium-avro" -> {
                var reply = new ObjectMapper().readTree(new URL(registry + "/subjects/orders-value/versions/latest"));
                yield from_avro(expr("substring(value, 6)"), reply.get("schema").asText());
            }
            case "qlik-json" -> from_json(text, StructType.fromDDL(QLIK));
            case "odata-json" -> from_json(text, StructType.fromDDL(TEXT_IMAGE));
            case "odata-atom" -> {
                var entry = StructType.fromDDL("content struct<properties struct<" + TEXT_IMAGE + ">>");
                var options = Map.of("ignoreNamespace", "true", "excludeAttribute", "true", "nullValue", "");
                yield from_xml(text, entry, options).getField("content").getField("properties");
            }
            default -> throw new IllegalArgumentException(encoding);
        };
    }

    private static Dataset<Row> rows(Dataset<Row> messages, String encoding, String format) {
        var sql = new HashMap<>(Map.of(
                "ship_date", "cast(image.ship_date as date)",
                "created_at", "cast(image.created_at as timestamp)",
                "updated_at", "cast(image.updated_at as timestamp)",
                "meta_missing", "cast(null as string)",
                "meta_topic", "topic",
                "meta_partition", "partition",
                "meta_offset", "offset",
                "meta_row", "0"));
        String image;
        if (encoding.startsWith("debezium")) {
            image = "coalesce(message.after, message.before)";
            if (!encoding.equals("debezium-avro")) {
                sql.put("unit_price", "connect_decimal(image.unit_price)");
                sql.put("total", "connect_decimal(image.total)");
            }
            sql.put("ship_date", "date_from_unix_date(image.ship_date)");
            sql.put("created_at", "timestamp_micros(image.created_at)");
            sql.put("meta_op", "decode(message.op, 'c', 'insert', 'u', 'update', 'd', 'delete', 'snapshot')");
            sql.put("meta_time", "timestamp_millis(message.source.ts_ms)");
            sql.put("meta_position", "lpad(substring_index(substr(message.source.sequence, 3), '\"', 1), 20, '0')"
                    + " || '-' || lpad(message.source.lsn, 20, '0')");
        } else if (encoding.startsWith("qlik")) {
            image = "message.data";
            sql.put("meta_op", "lower(message.headers.operation)");
            sql.put("meta_time", "cast(message.headers.timestamp as timestamp)");
            sql.put("meta_position", "message.headers.changeSequence");
        } else {
            image = "message";
            sql.putAll(Map.of("meta_op", "'upsert'", "meta_time", "timestamp", "meta_position", "cast(null as string)"));
        }

        var columns = COLUMNS.stream().map(name -> expr(sql.getOrDefault(name, "image." + name)).as(name));
        var rows = messages.withColumn("image", expr(image))
                .select(columns.toArray(Column[]::new))
                .withColumn("dt", expr("to_date(meta_time)"));
        if (format.equals("avro")) {
            return rows;
        }
        return rows.withColumns(Map.of(
                "unit_price", expr("cast(unit_price as string)"),
                "total", expr("cast(total as string)"),
                "meta_time", expr("date_format(meta_time, \"yyyy-MM-dd'T'HH:mm:ss.SSSXXX\")")));
    }
}
