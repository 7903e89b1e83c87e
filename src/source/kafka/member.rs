//! Joins the consumer group, passes its decisions on, and tells it how far the lake has come.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use rdkafka::ClientConfig;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use super::client::{KafkaClient, Membership};
use super::{GroupChange, INTERNAL_TOPICS, Settings};
use crate::error::{Backoff, ErrorKind, OrKind};

const POLL_TIMEOUT: Duration = Duration::from_millis(100);
/// A process that is ending polls more often, so that it ends as soon as the group has answered.
const CLOSING_POLL_TIMEOUT: Duration = Duration::from_millis(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const REPORT_TIMEOUT: Duration = Duration::from_millis(2_500);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);
/// Brokers end a silent session after a minute at most, unless they are set otherwise. One that lasts this long
/// belongs to a process that is still running.
const OLD_SESSION_TIMEOUT: Duration = Duration::from_secs(300);
const FIRST_REJOIN_DELAY: Duration = Duration::from_millis(500);
/// Jitter makes a wait up to twice as long as this.
const LONGEST_REJOIN_DELAY: Duration = Duration::from_secs(2);

/// This process's place in the consumer group. One thread runs it, and others use clones to report offsets or to leave.
#[derive(Clone)]
pub(crate) struct GroupMember {
    config: ClientConfig,
    subscriptions: Vec<String>,
    membership: Arc<Membership>,
    leaving: Arc<AtomicBool>,
}

/// What the member's thread is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MemberState {
    Polling,
    /// The group still has a member with this one's `group.instance.id`.
    AwaitingOldSession,
}

impl GroupMember {
    /// `topics` are names or globs. `on_change` runs on the thread that calls [`Self::run`].
    pub(crate) fn new(
        settings: &Settings,
        group: &str,
        topics: &[&str],
        on_change: impl Fn(GroupChange) + Send + Sync + 'static,
    ) -> Self {
        let mut subscriptions: Vec<String> =
            topics.iter().map(|topic| subscription(topic)).collect();
        subscriptions.sort();
        subscriptions.dedup();
        // Kafka's own topics are left out, or their partitions would count as work when the group shares it out.
        let mut config = settings.client_config(group);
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

    /// Joins the group and serves it until [`Self::leave`]. It calls `on_poll` several times a second.
    pub(crate) fn run(&self, mut on_poll: impl FnMut(MemberState)) -> anyhow::Result<()> {
        let mut delays = Backoff::new(FIRST_REJOIN_DELAY, LONGEST_REJOIN_DELAY);
        let mut waited = Duration::ZERO;
        while !self.is_leaving() {
            let client = self.subscribe()?;
            let Some((code, reason)) = self.poll(&client, &mut on_poll) else {
                return self.close(&client);
            };
            // librdkafka gives a client up over this refusal, so each attempt needs a new one.
            let delay = delays.next_delay();
            waited += delay;
            if code != RDKafkaErrorCode::UnreleasedInstanceId || waited > OLD_SESSION_TIMEOUT {
                bail!("Kafka has put this member out for good: {reason}");
            }
            let retry = Instant::now() + delay;
            while Instant::now() < retry && !self.is_leaving() {
                on_poll(MemberState::AwaitingOldSession);
                std::thread::sleep(POLL_TIMEOUT);
            }
        }
        Ok(())
    }

    fn subscribe(&self) -> anyhow::Result<KafkaClient> {
        let client = KafkaClient::new(self.config.clone(), Some(self.membership.clone()))?;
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
        client: &KafkaClient,
        on_poll: &mut impl FnMut(MemberState),
    ) -> Option<(RDKafkaErrorCode, String)> {
        while !self.is_leaving() {
            // The context has logged any lesser error.
            if let Some(Err(KafkaError::MessageConsumptionFatal(code))) = client.poll(POLL_TIMEOUT)
            {
                return Some(
                    client
                        .client()
                        .fatal_error()
                        .unwrap_or_else(|| (code, code.to_string())),
                );
            }
            self.membership.send_reports(client);
            on_poll(MemberState::Polling);
        }
        None
    }

    /// Waits a little for the group to confirm the last offsets, and leaves it.
    fn close(&self, client: &KafkaClient) -> anyhow::Result<()> {
        let deadline = Instant::now() + REPORT_TIMEOUT;
        self.membership.reports.lock().make_all_due();
        while !self.membership.reports.lock().are_confirmed() && Instant::now() < deadline {
            self.membership.send_reports(client);
            client.poll(CLOSING_POLL_TIMEOUT);
        }
        client.context().is_closing.store(true, Ordering::Relaxed);
        let deadline = Instant::now() + LEAVE_TIMEOUT;
        client.close_queue()?;
        while !client.closed() && Instant::now() < deadline {
            client.poll(CLOSING_POLL_TIMEOUT);
        }
        Ok(())
    }

    pub(crate) fn leave(&self) {
        self.leaving.store(true, Ordering::Relaxed);
    }

    fn is_leaving(&self) -> bool {
        self.leaving.load(Ordering::Relaxed)
    }

    /// Tells the group how far the lake has come.
    pub(crate) fn report(&self, topic: &str, offsets: &BTreeMap<i32, i64>) {
        self.membership.reports.lock().add_offsets(topic, offsets);
    }
}

/// What librdkafka subscribes to for one of `topics`: a name as it is, and a glob as a regular expression.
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
