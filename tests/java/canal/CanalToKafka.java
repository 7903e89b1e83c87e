import com.alibaba.otter.canal.common.MQProperties;
import com.alibaba.otter.canal.instance.core.CanalMQConfig;
import com.alibaba.otter.canal.instance.manager.CanalInstanceWithManager;
import com.alibaba.otter.canal.instance.manager.model.Canal;
import com.alibaba.otter.canal.instance.manager.model.CanalParameter;
import com.alibaba.otter.canal.kafka.CanalKafkaProducer;
import com.alibaba.otter.canal.server.CanalMQStarter;
import com.alibaba.otter.canal.server.embedded.CanalServerWithEmbedded;
import java.net.InetSocketAddress;
import java.util.List;

/**
 * Sends one database's changes to Kafka as flat messages. Canal's launcher cannot do that from the published jars, which
 * lack its Spring files.
 *
 * <p>Arguments: MySQL's host, its port, the user, the password, the database, Kafka's brokers, the topic.
 */
public class CanalToKafka {
    private static final String DESTINATION = "test";

    static void main(String[] args) {
        var reader = readerOf(new InetSocketAddress(args[0], Integer.parseInt(args[1])), args[2], args[3]);
        var server = CanalServerWithEmbedded.instance();
        server.setCanalInstanceGenerator(_ -> new Instance(reader, args[4], args[6]));
        server.start();
        server.start(DESTINATION);

        var kafka = new MQProperties();
        kafka.setServers(args[5]);
        kafka.setFlatMessage(true);
        kafka.setCanalGetTimeout(100L);
        new CanalMQStarter(new CanalKafkaProducer()).start(kafka, DESTINATION);
    }

    private static class Instance extends CanalInstanceWithManager {
        Instance(Canal reader, String database, String topic) {
            super(reader, database + "\\..*");
            mqConfig = new CanalMQConfig();
            mqConfig.setTopic(topic);
            mqConfig.setPartition(0);
        }
    }

    private static Canal readerOf(InetSocketAddress mysql, String user, String password) {
        var settings = new CanalParameter();
        settings.setDbAddresses(List.of(mysql));
        settings.setDbUsername(user);
        settings.setDbPassword(password);
        settings.setSlaveId(1L);
        settings.setDetectingEnable(false);
        settings.setIndexMode(CanalParameter.IndexMode.MEMORY);
        // Flat messages are made of parsed entries.
        settings.setMemoryStorageRawEntry(false);

        var reader = new Canal();
        reader.setId(1L);
        reader.setName(DESTINATION);
        reader.setCanalParameter(settings);
        return reader;
    }
}
