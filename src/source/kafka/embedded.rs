//! A broker inside this process, for the demo and the tests. It listens on loopback, and keeps 5 MiB a partition.

use std::ffi::CString;
use std::time::Duration;

use anyhow::{Context, ensure};
use rdkafka::ClientConfig;
use rdkafka::bindings::{self as sys, rd_kafka_resp_err_t as Code};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::native::{Owned, text};

/// librdkafka's mock cluster with one broker, and a producer that is connected to it.
pub struct Broker {
    producer: BaseProducer,
    /// It runs inside the client `_host`, and comes before that because it must be freed first.
    cluster: Owned<sys::rd_kafka_mock_cluster_t>,
    _host: BaseProducer,
    address: String,
}

impl Broker {
    pub fn start() -> anyhow::Result<Self> {
        let host: BaseProducer = ClientConfig::new()
            .set_log_level(RDKafkaLogLevel::Emerg)
            .create()?;
        // SAFETY: the cluster is ours to free, which happens before `host` is dropped, here on an error and otherwise
        // by the order of the fields. It owns the text of its address, which is copied.
        let (cluster, address) = unsafe {
            let cluster = sys::rd_kafka_mock_cluster_new(host.client().native_ptr(), 1);
            let cluster = Owned::new(cluster, sys::rd_kafka_mock_cluster_destroy)
                .context("cannot start a broker")?;
            sys::rd_kafka_mock_group_initial_rebalance_delay_ms(cluster.get(), 0);
            sys::rd_kafka_mock_set_controller_id(cluster.get(), 1);
            let address = text(sys::rd_kafka_mock_cluster_bootstraps(cluster.get())).into_owned();
            (cluster, address)
        };
        Ok(Self {
            producer: producer(&address)?,
            cluster,
            _host: host,
            address,
        })
    }

    /// Replaces the producer. After the broker has been down, its old connections stay open and get no answer.
    pub fn reconnect(&mut self) -> anyhow::Result<()> {
        self.producer = producer(&self.address)?;
        Ok(())
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// The handle with which tests inject faults through `rdkafka::bindings`. It is valid as long as the broker.
    pub fn native(&self) -> *mut sys::rd_kafka_mock_cluster_t {
        self.cluster.get()
    }

    /// Makes it answer as brokers before Kafka 2.8 do, whose topics have no ids. Call it before any client connects.
    pub fn hide_topic_ids(&self) {
        const METADATA: i16 = 3;
        const LAST_VERSION_WITHOUT_IDS: i16 = 9;
        // SAFETY: the cluster is alive as long as `self`, and locks itself.
        unsafe {
            sys::rd_kafka_mock_set_apiversion(self.native(), METADATA, 0, LAST_VERSION_WITHOUT_IDS)
        };
    }

    pub fn create_topic(&self, topic: &str, partitions: i32) -> anyhow::Result<()> {
        let name = CString::new(topic)?;
        // SAFETY: both pointers are valid for the call.
        let code =
            unsafe { sys::rd_kafka_mock_topic_create(self.native(), name.as_ptr(), partitions, 1) };
        ensure!(
            code == Code::RD_KAFKA_RESP_ERR_NO_ERROR,
            "cannot create the topic {topic}: {code:?}"
        );
        Ok(())
    }

    /// The record may stay on its way until [`Self::flush`].
    pub fn send(&self, record: BaseRecord<'_, [u8], [u8]>) -> anyhow::Result<()> {
        Ok(self.producer.send(record).map_err(|(error, _)| error)?)
    }

    pub fn flush(&self) -> anyhow::Result<()> {
        Ok(self.producer.flush(Duration::from_secs(30))?)
    }
}

fn producer(address: &str) -> anyhow::Result<BaseProducer> {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", address)
        .set("compression.type", "zstd")
        .set("max.in.flight", "1")
        .set("queue.buffering.max.messages", "0")
        .set_log_level(RDKafkaLogLevel::Emerg);
    Ok(config.create()?)
}
