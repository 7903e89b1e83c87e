import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonGenerator;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.time.Duration;
import java.time.Instant;
import java.util.Map;
import java.util.Scanner;
import org.apache.avro.file.CodecFactory;
import org.apache.avro.file.DataFileWriter;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.generic.GenericRecord;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.BulkWriter;
import org.apache.flink.api.common.serialization.DeserializationSchema;
import org.apache.flink.api.common.serialization.Encoder;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.MemorySize;
import org.apache.flink.connector.file.sink.FileSink;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.connector.kafka.source.reader.deserializer.KafkaRecordDeserializationSchema;
import org.apache.flink.core.fs.Path;
import org.apache.flink.core.io.SimpleVersionedSerializer;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.filesystem.BucketAssigner;
import org.apache.flink.streaming.api.functions.sink.filesystem.OutputFileConfig;
import org.apache.flink.streaming.api.functions.sink.filesystem.bucketassigners.SimpleVersionedStringSerializer;
import org.apache.flink.streaming.api.functions.sink.filesystem.rollingpolicies.DefaultRollingPolicy;
import org.apache.flink.util.Collector;
import org.apache.kafka.clients.consumer.ConsumerRecord;

/**
 * Kafka source to exactly-once FileSink, chained, with object reuse. Arguments: brokers, registry, encoding, parallelism.
 * Each line of input, "topic format directory", runs one job to the topic's end.
 */
public class FlinkJob {
    public static void main(String[] args) throws Exception {
        for (var jobs = new Scanner(System.in); jobs.hasNext(); System.out.println("done")) {
            String topic = jobs.next(), format = jobs.next(), directory = jobs.next();
            var settings = Map.of(
                    "parallelism.default", args[3],
                    "pipeline.object-reuse", "true",
                    "execution.checkpointing.interval", "5min",
                    "execution.checkpointing.mode", "EXACTLY_ONCE",
                    "execution.checkpointing.dir", directory + "/_checkpoints",
                    "restart-strategy.type", "none",
                    "jobmanager.bind-host", "127.0.0.1",
                    "taskmanager.bind-host", "127.0.0.1",
                    "rest.bind-address", "127.0.0.1");
            var source = KafkaSource.<Order>builder()
                    .setBootstrapServers(args[0])
                    .setTopics(topic)
                    .setGroupId("flink")
                    .setProperty("isolation.level", "read_committed")
                    .setProperty("max.poll.records", "2000")
                    .setProperty("fetch.max.wait.ms", "10")
                    .setStartingOffsets(OffsetsInitializer.earliest())
                    .setBounded(OffsetsInitializer.latest())
                    .setDeserializer(new Deserializer(args[2], args[1]))
                    .build();
            var env = StreamExecutionEnvironment.createLocalEnvironment(Configuration.fromMap(settings));
            env.fromSource(source, WatermarkStrategy.noWatermarks(), topic).sinkTo(sink(format, new Path(directory)));
            env.execute();
        }
    }

    static FileSink<Order> sink(String format, Path directory) {
        var names = OutputFileConfig.builder().withPartSuffix("." + format).build();
        if (format.equals("avro")) {
            return FileSink.<Order>forBulkFormat(directory, AvroFile::new)
                    .withBucketAssigner(new ByDay())
                    .withOutputFileConfig(names)
                    .build();
        }
        var roll = DefaultRollingPolicy.builder()
                .withMaxPartSize(MemorySize.ofMebiBytes(128))
                .withRolloverInterval(Duration.ofMinutes(5));
        return FileSink.forRowFormat(directory, new JsonLines())
                .withBucketAssigner(new ByDay())
                .withOutputFileConfig(names)
                .withRollingPolicy(roll.build())
                .build();
    }

    interface Parser {
        Order parse(byte[] message) throws Exception;
    }

    static class Deserializer implements KafkaRecordDeserializationSchema<Order> {
        private final String encoding, registry;
        private transient Parser parser;

        Deserializer(String encoding, String registry) {
            this.encoding = encoding;
            this.registry = registry;
        }

        @Override
        public void open(DeserializationSchema.InitializationContext context) {
            parser = switch (encoding) {
                case "debezium-json" -> JsonParsers::bareDebezium;
                case "debezium-schema" -> JsonParsers::debeziumWithSchema;
                case "debezium-avro" -> new RegistryAvroParser(registry)::parse;
                case "qlik-json" -> JsonParsers::qlik;
                case "odata-json" -> JsonParsers::odata;
                case "odata-atom" -> new AtomParser()::parse;
                default -> throw new IllegalArgumentException(encoding);
            };
        }

        @Override
        public void deserialize(ConsumerRecord<byte[], byte[]> message, Collector<Order> out) throws IOException {
            Order order;
            try {
                order = parser.parse(message.value());
            } catch (Exception cause) {
                throw new IOException(cause);
            }
            if (order.time == null) {
                order.time = Instant.ofEpochMilli(message.timestamp());
            }
            order.topic = message.topic();
            order.partition = message.partition();
            order.offset = message.offset();
            out.collect(order);
        }

        @Override
        public TypeInformation<Order> getProducedType() {
            return Types.POJO(Order.class);
        }
    }

    static class ByDay implements BucketAssigner<Order, String> {
        @Override
        public String getBucketId(Order order, Context context) {
            return order.directory();
        }

        @Override
        public SimpleVersionedSerializer<String> getSerializer() {
            return SimpleVersionedStringSerializer.INSTANCE;
        }
    }

    static class AvroFile implements BulkWriter<Order> {
        private final DataFileWriter<GenericRecord> writer = new DataFileWriter<>(new GenericDatumWriter<>(Order.SCHEMA));

        AvroFile(OutputStream out) throws IOException {
            writer.setCodec(CodecFactory.snappyCodec()).create(Order.SCHEMA, out);
        }

        @Override
        public void addElement(Order order) throws IOException {
            writer.append(order.toAvro());
        }

        @Override
        public void flush() throws IOException {
            writer.flush();
        }

        @Override
        public void finish() throws IOException {
            writer.flush();
        }
    }

    static class JsonLines implements Encoder<Order> {
        private transient ByteArrayOutputStream line;
        private transient JsonGenerator json;

        @Override
        public void encode(Order order, OutputStream out) throws IOException {
            if (json == null) {
                line = new ByteArrayOutputStream();
                json = new JsonFactory().setRootValueSeparator(null).createGenerator(line);
            }
            order.writeJson(json);
            json.writeRaw('\n');
            json.flush();
            line.writeTo(out);
            line.reset();
        }
    }
}
