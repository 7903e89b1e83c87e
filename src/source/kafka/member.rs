//! Membership of the consumer group.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use backon::{BackoffBuilder, ExponentialBuilder};
use rdkafka::ClientConfig;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use super::client::{Client, Membership};
use super::{Change, INTERNAL_TOPICS, Settings};
use crate::error::{ErrorKind, OrKind};

const POLL: Duration = Duration::from_millis(100);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const REPORT_TIMEOUT: Duration = Duration::from_millis(2_500);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);
/// Brokers end a silent session after a minute at most, unless they are set otherwise. One that lasts this long
/// belongs to a process that is still running.
const OLD_SESSION_TIMEOUT: Duration = Duration::from_secs(300);
const REJOIN_DELAYS: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(4));

#[derive(Clone)]
pub struct Member {
    config: ClientConfig,
    subscriptions: Vec<String>,
    membership: Arc<Membership>,
    leaving: Arc<AtomicBool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemberState {
    Polling,
    /// The group still has a member with this one's `group.instance.id`.
    AwaitingOldSession,
}

impl Member {
    /// `topics` are names or globs. `on_change` runs on the thread that calls [`Self::attend`].
    pub fn new(
        settings: &Settings,
        group: &str,
        topics: &[&str],
        on_change: impl Fn(Change) + Send + Sync + 'static,
    ) -> Self {
        let mut subscriptions: Vec<String> =
            topics.iter().map(|topic| subscription(topic)).collect();
        subscriptions.sort();
        subscriptions.dedup();
        // Their partitions would count as work when the group shares it out.
        let mut config = settings.client(group);
        let internal = INTERNAL_TOPICS.map(|topic| format!("^{topic}$"));
        let left_out: Vec<&str> = internal
            .iter()
            .map(String::as_str)
            .chain(config.get("topic.blacklist"))
            .collect();
        let left_out = left_out.join(",");
        config.set("topic.blacklist", left_out);
        let membership = Arc::new(Membership {
            on_change: Box::new(on_change),
            reports: Default::default(),
        });
        Self {
            config,
            subscriptions,
            membership,
            leaving: Arc::default(),
        }
    }

    /// Joins the group and serves it until [`Self::leave`]. It calls `alive` several times a second.
    pub fn attend(&self, mut alive: impl FnMut(MemberState)) -> anyhow::Result<()> {
        let delays = ExponentialBuilder::new()
            .with_min_delay(REJOIN_DELAYS.0)
            .with_max_delay(REJOIN_DELAYS.1);
        let mut delays = delays
            .with_total_delay(Some(OLD_SESSION_TIMEOUT))
            .without_max_times()
            .build();
        while !self.is_leaving() {
            let client = self.subscribe()?;
            let Some((code, reason)) = self.poll(&client, &mut alive) else {
                return self.close(&client);
            };
            // librdkafka gives a client up over this refusal, so each attempt needs a new one.
            let Some(delay) = delays
                .next()
                .filter(|_| code == RDKafkaErrorCode::UnreleasedInstanceId)
            else {
                bail!("Kafka has put this member out for good: {reason}");
            };
            let retry = Instant::now() + delay;
            while Instant::now() < retry && !self.is_leaving() {
                alive(MemberState::AwaitingOldSession);
                std::thread::sleep(POLL);
            }
        }
        Ok(())
    }

    fn subscribe(&self) -> anyhow::Result<Client> {
        let client = Client::new(self.config.clone(), Some(self.membership.clone()))?;
        // librdkafka puts a join off for a second if it knows no topics and has no connection to ask on.
        let _ = client.fetch_metadata(None, CONNECT_TIMEOUT);
        let subscriptions: Vec<&str> = self.subscriptions.iter().map(String::as_str).collect();
        client
            .subscribe(&subscriptions)
            .context("cannot subscribe to the topics")
            .or_kind(ErrorKind::Settings)?;
        Ok(client)
    }

    /// Returns the client's fatal error, or `None` when it is time to leave.
    fn poll(
        &self,
        client: &Client,
        alive: &mut impl FnMut(MemberState),
    ) -> Option<(RDKafkaErrorCode, String)> {
        while !self.is_leaving() {
            // The context has logged any lesser error.
            if let Some(Err(KafkaError::MessageConsumptionFatal(code))) = client.poll(POLL) {
                return Some(
                    client
                        .client()
                        .fatal_error()
                        .unwrap_or_else(|| (code, code.to_string())),
                );
            }
            self.membership.send_reports(client);
            alive(MemberState::Polling);
        }
        None
    }

    fn close(&self, client: &Client) -> anyhow::Result<()> {
        let deadline = Instant::now() + REPORT_TIMEOUT;
        self.membership.reports.lock().hurry();
        while !self.membership.reports.lock().are_confirmed() && Instant::now() < deadline {
            self.membership.send_reports(client);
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

    fn is_leaving(&self) -> bool {
        self.leaving.load(Ordering::Relaxed)
    }

    /// Tells the group how far the lake has come.
    pub fn report(&self, topic: &str, offsets: &BTreeMap<i32, i64>) {
        self.membership.reports.lock().add(topic, offsets);
    }
}

/// A name as it is, and a glob as a regular expression.
fn subscription(topic: &str) -> String {
    if !topic.contains(['*', '?']) {
        return topic.to_owned();
    }
    format!(
        "^{}$",
        topic
            .replace('.', "[.]")
            .replace('*', ".*")
            .replace('?', ".")
    )
}
