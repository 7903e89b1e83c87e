//! How far each Debezium connector has come in its database's log, which closes the days of its quiet tables.
//!
//! A connector sends the changes of all its tables in the order of that log. So a change from some time, on any of its
//! topics, shows that the other topics have been sent what came before.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::lake::Connector;
use crate::normalize::{CLOCK_SKEW_MILLIS, InputKind};
use crate::pipeline::Pipeline;
use crate::source::kafka::Partitions;

const HEARTBEAT_TOPIC_PREFIX: &str = "__debezium-heartbeat.";
/// A heartbeat carries the connector's clock, also while it works through old changes. It shows that the connector has
/// caught up only if no change was sent for this long before it.
const QUIET_MILLIS: i64 = 5 * 60 * 1000;
const MAX_CONCURRENT_LOG_READS: usize = 8;

/// The source time that each connector has passed, in epoch milliseconds, by the connector's name and database.
#[derive(Default)]
pub(crate) struct DebeziumProgress(Mutex<HashMap<(String, String), i64>>);

impl DebeziumProgress {
    pub(crate) fn time_passed(&self, connector: &Connector) -> Option<i64> {
        self.0.lock().get(&key_of(connector)).copied()
    }

    /// Reads the logs of all Debezium topics, since other members may have a connector's busy ones. Returns how many
    /// logs it has read.
    pub(crate) async fn refresh(&self, pipeline: &Pipeline) -> anyhow::Result<usize> {
        let is_debezium = |stream: usize| pipeline.streams[stream].input == InputKind::Debezium;
        if !(0..pipeline.streams.len()).any(is_debezium) {
            return Ok(0);
        }
        let mut topics = pipeline.lake.topics(&pipeline.name).await?;
        topics.retain(|topic| pipeline.stream_of(topic).is_some_and(is_debezium));
        let logs_read = topics.len();
        let connectors = read_connectors(pipeline, topics).await?;
        let by_heartbeat = passed_by_heartbeats(pipeline, &connectors)
            .await
            .unwrap_or_else(|error| {
                tracing::warn!("Debezium's heartbeats close no days for now: {error:#}");
                HashMap::new()
            });

        let latest_credible = Timestamp::now().as_millisecond() + CLOCK_SKEW_MILLIS;
        let mut passed = HashMap::new();
        for (_, connector) in &connectors {
            let heartbeat = by_heartbeat.get(connector.name.as_str()).copied();
            for time in [connector.passed, heartbeat].into_iter().flatten() {
                if time <= latest_credible {
                    let latest = passed.entry(key_of(connector)).or_insert(time);
                    *latest = time.max(*latest);
                }
            }
        }
        *self.0.lock() = passed;
        Ok(logs_read)
    }
}

fn key_of(connector: &Connector) -> (String, String) {
    (connector.name.clone(), connector.database.clone())
}

/// Returns each of `topics` whose log names a connector, with that connector.
async fn read_connectors(
    pipeline: &Pipeline,
    topics: Vec<String>,
) -> anyhow::Result<Vec<(String, Connector)>> {
    let reads = stream::iter(topics).map(|topic| async move {
        let name = pipeline.log_name(&topic);
        let manifest = pipeline.lake.read_manifest(&name).await?;
        let connector = manifest
            .and_then(|manifest| manifest.state.connector)
            .filter(|connector| !connector.name.is_empty());
        anyhow::Ok(connector.map(|connector| (topic, connector)))
    });
    let found: Vec<_> = reads
        .buffer_unordered(MAX_CONCURRENT_LOG_READS)
        .try_collect()
        .await?;
    Ok(found.into_iter().flatten().collect())
}

/// The time that each connector has passed according to its heartbeats, by the connector's name. This goes by Kafka's
/// timestamps, so no stream has to read the heartbeats.
async fn passed_by_heartbeats<'a>(
    pipeline: &Pipeline,
    connectors: &'a [(String, Connector)],
) -> anyhow::Result<HashMap<&'a str, i64>> {
    let mut topics_by_name: HashMap<&str, Vec<&String>> = HashMap::new();
    for (topic, connector) in connectors {
        let topics = topics_by_name.entry(&connector.name).or_default();
        topics.push(topic);
    }
    let mut passed = HashMap::new();
    if topics_by_name.is_empty() {
        return Ok(passed);
    }
    let existing = pipeline.cluster.topics().await?;
    for (name, topics) in topics_by_name {
        let heartbeat_topic = format!("{HEARTBEAT_TOPIC_PREFIX}{name}");
        if !existing.contains_key(&heartbeat_topic) {
            continue;
        }
        let mut asked = Partitions::new();
        for topic in topics.into_iter().chain([&heartbeat_topic]) {
            if let Some(partitions) = existing.get(topic) {
                asked.insert(topic.clone(), partitions.clone());
            }
        }
        let mut last_sent = pipeline.cluster.latest_timestamps(&asked).await?;
        let Some(last_heartbeat) = last_sent.remove(&heartbeat_topic) else {
            continue;
        };
        let quiet_since = last_heartbeat - QUIET_MILLIS;
        if last_sent.values().all(|&sent| sent < quiet_since) {
            passed.insert(name, quiet_since);
        }
    }
    Ok(passed)
}
