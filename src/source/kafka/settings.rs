//! The `[kafka]` section, and what librdkafka is told.

use std::collections::BTreeMap;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use serde::Deserialize;

use crate::source::Secret;

/// Exactly-once delivery rests on these, so `kafka.properties` cannot change them.
const FIXED: [(&str, &str); 5] = [
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("isolation.level", "read_committed"),
    ("enable.partition.eof", "true"),
];

/// Where lakefeed's defaults differ from librdkafka's.
const DEFAULTS: [(&str, &str); 11] = [
    ("client.id", "lakefeed"),
    ("check.crcs", "true"),
    // The built-in OpenSSL does not know where this system keeps its authorities.
    ("ssl.ca.location", "probe"),
    ("socket.keepalive.enable", "true"),
    ("socket.timeout.ms", "20000"),
    ("socket.connection.setup.timeout.ms", "10000"),
    ("reconnect.backoff.max.ms", "2000"),
    ("topic.metadata.refresh.interval.ms", "30000"),
    ("queued.min.messages", "20000"),
    // librdkafka refuses a `fetch.max.bytes` below this, which does not limit what a consumer can read.
    ("message.max.bytes", "65536"),
    ("receive.message.max.bytes", "134217728"),
];

/// With `group.protocol = "consumer"` the broker decides these, and librdkafka refuses them.
const CLASSIC_DEFAULTS: [(&str, &str); 3] = [
    ("group.protocol", "classic"),
    ("partition.assignment.strategy", "cooperative-sticky"),
    ("heartbeat.interval.ms", "1000"),
];

/// The `[kafka]` section. Any property may be a password, so all are kept as secrets.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    #[serde(deserialize_with = "crate::lists::one_or_many")]
    pub brokers: Vec<String>,
    #[serde(default)]
    properties: BTreeMap<String, Secret>,
}

impl Settings {
    /// Fails with the name of the first property that cannot be used, and what is wrong with it.
    pub(crate) fn check(&self) -> Result<(), (&str, String)> {
        for (key, value) in &self.properties {
            check_property(key, value.expose()).map_err(|problem| (key.as_str(), problem))?;
        }
        Ok(())
    }

    /// The settings of a consumer in `group`. The result holds secrets as plain text, so it must never be printed.
    pub(super) fn client_config(&self, group: &str) -> ClientConfig {
        let classic = self
            .properties
            .get("group.protocol")
            .is_none_or(|protocol| protocol.expose() == "classic");
        let defaults = DEFAULTS
            .iter()
            .chain(CLASSIC_DEFAULTS.iter().filter(|_| classic))
            .copied();
        let properties = self
            .properties
            .iter()
            .map(|(key, value)| (key.as_str(), value.expose()));
        let mut config = ClientConfig::new();
        for (key, value) in defaults.chain(properties).chain(FIXED) {
            config.set(key, value);
        }
        config
            .set("bootstrap.servers", self.brokers.join(","))
            .set("group.id", group);
        config
    }
}

fn check_property(key: &str, value: &str) -> Result<(), String> {
    // librdkafka also takes a topic's properties with this prefix.
    let plain = key.strip_prefix("topic.").unwrap_or(key);
    match (plain, FIXED.iter().find(|(fixed, _)| *fixed == plain)) {
        (_, Some((_, fixed))) if *fixed == value => return Ok(()),
        ("auto.offset.reset", _) => {
            return Err(
                "it would skip data silently; set where to start with `lakefeed offsets`".into(),
            );
        }
        (_, Some(_)) | ("auto.commit.enable", _) => {
            return Err("changing it would break exactly-once delivery".into());
        }
        ("group.id", _) => return Err("the group is the pipeline's `name`".into()),
        ("bootstrap.servers" | "metadata.broker.list", _) => {
            return Err("set `kafka.brokers`".into());
        }
        ("sasl.jaas.config", _) => {
            return Err("this is Java's; set `sasl.username` and `sasl.password`".into());
        }
        ("sasl.mechanism" | "sasl.mechanisms", _)
            if value == "GSSAPI" && !cfg!(feature = "kafka-kerberos") =>
        {
            return Err(
                "this build has no Kerberos for Kafka; build with `--features kafka-kerberos`"
                    .into(),
            );
        }
        _ => {}
    }
    // librdkafka's message may quote the value, which must not be shown if it is a secret.
    let secret = ["password", "secret", "key.pem", "oauthbearer"]
        .iter()
        .any(|word| key.contains(word));
    match ClientConfig::new().set(key, value).create_native_config() {
        Ok(_) => Ok(()),
        Err(KafkaError::ClientConfig(_, problem, ..)) if !secret || !problem.contains(value) => {
            Err(problem)
        }
        Err(_) => Err("librdkafka does not accept this value".into()),
    }
}
