//! Membership of the consumer group.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Context;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;

use super::{Change, Cluster};
use crate::exit::{Exit, OrExit};

const POLL: Duration = Duration::from_millis(100);
const REPORT_TIMEOUT: Duration = Duration::from_millis(2_500);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Member {
    cluster: Cluster,
    leaving: Arc<AtomicBool>,
}

impl Member {
    /// `topics` are names or globs. `on_change` runs on the thread that calls [`Self::attend`].
    pub fn join(
        cluster: Cluster,
        topics: &[&str],
        on_change: impl Fn(Change) + Send + Sync + 'static,
    ) -> anyhow::Result<Self> {
        cluster.client.context().on_change.get_or_init(|| Box::new(on_change));
        let mut patterns: Vec<String> = topics.iter().map(|topic| subscription(topic)).collect();
        patterns.sort();
        patterns.dedup();
        let patterns: Vec<&str> = patterns.iter().map(String::as_str).collect();
        cluster.client.subscribe(&patterns).context("cannot subscribe to the topics").or_exit(Exit::Settings)?;
        Ok(Self { cluster, leaving: Arc::default() })
    }

    /// Serves the group until [`Self::leave`], and calls `alive` several times a second.
    pub fn attend(&self, alive: impl Fn()) -> anyhow::Result<()> {
        let client = &self.cluster.client;
        while !self.leaving.load(Ordering::Relaxed) {
            // The context has logged any lesser error.
            if let Some(Err(KafkaError::MessageConsumptionFatal(code))) = client.poll(POLL) {
                let reason = client.client().fatal_error().map_or_else(|| code.to_string(), |(_, reason)| reason);
                anyhow::bail!("Kafka has put this member out for good: {reason}");
            }
            client.context().send_reports(client);
            alive();
        }
        let deadline = Instant::now() + REPORT_TIMEOUT;
        while !client.context().reports().are_confirmed() && Instant::now() < deadline {
            client.context().send_reports(client);
            client.poll(POLL / 10);
        }
        client.context().is_closing.store(true, Ordering::Relaxed);
        let deadline = Instant::now() + LEAVE_TIMEOUT;
        client.close_queue()?;
        while !client.closed() && Instant::now() < deadline {
            client.poll(POLL / 10);
        }
        Ok(())
    }

    pub fn leave(&self) {
        self.leaving.store(true, Ordering::Relaxed);
    }

    /// Tells the group how far the lake has come.
    pub fn report(&self, topic: &str, offsets: &BTreeMap<i32, i64>) {
        self.cluster.client.context().reports().add(topic, offsets);
    }
}

/// A name as it is, and a glob as a regular expression.
fn subscription(topic: &str) -> String {
    if !topic.contains(['*', '?']) {
        return topic.to_owned();
    }
    format!("^{}$", topic.replace('.', "[.]").replace('*', ".*").replace('?', "."))
}
