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

const HEARTBEAT_TOPIC_PREFIX: &str = "__debezium-heartbeat.";
/// A heartbeat carries the connector's clock, also while it works through old changes. It shows that the connector has
/// caught up only if no change was sent for this long before it.
const QUIET_MILLIS: i64 = 5 * 60 * 1000;
const LOGS_AT_ONCE: usize = 8;

/// By a connector's name and database, in epoch milliseconds.
#[derive(Default)]
pub struct Connectors(Mutex<HashMap<(String, String), i64>>);

impl Connectors {
    pub fn passed(&self, connector: &Connector) -> Option<i64> {
        self.0
            .lock()
            .get(&(connector.name.clone(), connector.database.clone()))
            .copied()
    }

    /// Reads the logs, since other members may have the connector's busy topics. Returns how many it read.
    pub async fn refresh(&self, pipeline: &Pipeline) -> anyhow::Result<usize> {
        let is_debezium = |stream: usize| pipeline.streams[stream].input == InputKind::Debezium;
        if !(0..pipeline.streams.len()).any(is_debezium) {
            return Ok(0);
        }
        let mut topics = pipeline.lake.topics(&pipeline.name).await?;
        topics.retain(|topic| pipeline.stream_of(topic).is_some_and(is_debezium));
        let count = topics.len();
        let logs = stream::iter(topics).map(|topic| async move {
            let manifest = pipeline
                .lake
                .read_manifest(&pipeline.log_name(&topic))
                .await?;
            let connector = manifest
                .and_then(|manifest| manifest.state.connector)
                .filter(|it| !it.name.is_empty());
            anyhow::Ok(connector.map(|connector| (topic, connector)))
        });
        let topics: Vec<_> = logs.buffer_unordered(LOGS_AT_ONCE).try_collect().await?;
        let topics: Vec<(String, Connector)> = topics.into_iter().flatten().collect();
        let by_heartbeat = passed_by_heartbeats(pipeline, &topics)
            .await
            .unwrap_or_else(|error| {
                tracing::warn!("Debezium's heartbeats close no days for now: {error:#}");
                HashMap::new()
            });
        let limit = Timestamp::now().as_millisecond() + CLOCK_SKEW_MILLIS;
        let mut passed = HashMap::new();
        for (_, connector) in &topics {
            let times = [
                connector.passed,
                by_heartbeat.get(connector.name.as_str()).copied(),
            ];
            if let Some(time) = times
                .into_iter()
                .flatten()
                .filter(|&time| time <= limit)
                .max()
            {
                let latest = passed
                    .entry((connector.name.clone(), connector.database.clone()))
                    .or_insert(time);
                *latest = time.max(*latest);
            }
        }
        *self.0.lock() = passed;
        Ok(count)
    }
}

/// It goes by Kafka's timestamps, so no stream has to read the heartbeats.
async fn passed_by_heartbeats<'a>(
    pipeline: &Pipeline,
    topics: &'a [(String, Connector)],
) -> anyhow::Result<HashMap<&'a str, i64>> {
    let mut by_name: HashMap<&str, Vec<&String>> = HashMap::new();
    for (topic, connector) in topics {
        by_name.entry(&connector.name).or_default().push(topic);
    }
    let mut passed = HashMap::new();
    if by_name.is_empty() {
        return Ok(passed);
    }
    let existing = pipeline.cluster.topics().await?;
    for (name, topics) in by_name {
        let heartbeats = format!("{HEARTBEAT_TOPIC_PREFIX}{name}");
        if !existing.contains_key(&heartbeats) {
            continue;
        }
        let asked = topics
            .into_iter()
            .chain([&heartbeats])
            .filter_map(|topic| existing.get_key_value(topic));
        let asked = asked
            .map(|(topic, partitions)| (topic.clone(), partitions.clone()))
            .collect();
        let mut latest = pipeline.cluster.latest_timestamps(&asked).await?;
        let quiet_since = latest
            .remove(&heartbeats)
            .map(|heartbeat| heartbeat - QUIET_MILLIS);
        passed.extend(
            quiet_since
                .filter(|&time| latest.values().all(|&sent| sent < time))
                .map(|time| (name, time)),
        );
    }
    Ok(passed)
}
