//! A librdkafka consumer with our logging, and a deadline on closing it.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientConfig, ClientContext, TopicPartitionList};

use super::reports::Reports;
use super::{INTERNAL_TOPICS, Partitions, native};
use crate::error::ErrorKind;

const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

/// What the group has decided.
#[derive(Debug)]
pub enum Change {
    Assigned(Partitions),
    /// The group waits until the handler returns.
    Revoked(Partitions),
}

/// What a member keeps from one client to the next.
pub struct Membership {
    pub on_change: Box<dyn Fn(Change) + Send + Sync>,
    pub reports: Mutex<Reports>,
}

pub struct Context {
    /// Only for the client that joins the group.
    membership: Option<Arc<Membership>>,
    pub is_closing: AtomicBool,
    /// A call that fails only says "timed out"; this says why.
    last_error: Mutex<Option<String>>,
}

impl Membership {
    pub fn send_reports(&self, consumer: &BaseConsumer<Context>) {
        let due = self.reports.lock().take_due();
        if due.count() > 0 {
            // What is not confirmed is sent again.
            native::commit(consumer, &due);
        }
    }

    fn follow(&self, consumer: &BaseConsumer<Context>, list: &TopicPartitionList, assigned: bool) {
        let mut partitions: Partitions = BTreeMap::new();
        // With `group.protocol = "consumer"` the broker matches the globs, and may include its own topics.
        for entry in list
            .elements()
            .iter()
            .filter(|entry| !INTERNAL_TOPICS.contains(&entry.topic()))
        {
            partitions
                .entry(entry.topic().to_owned())
                .or_default()
                .insert(entry.partition());
        }
        if assigned {
            self.reports.lock().set_owned(list, true);
            (self.on_change)(Change::Assigned(partitions));
        } else {
            (self.on_change)(Change::Revoked(partitions));
            self.send_reports(consumer);
            self.reports.lock().set_owned(list, false);
        }
    }
}

impl Context {
    pub fn take_error(&self) -> Option<String> {
        self.last_error.lock().take()
    }
}

/// Without the timings at the end, so that repeats are alike.
pub fn trim_reason(reason: &str) -> &str {
    reason.split(" (after ").next().unwrap_or(reason)
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        // A failed connection also comes as an error, and the group's offsets are sent again.
        if level as i32 <= RDKafkaLogLevel::Warning as i32
            && !matches!(facility, "FAIL" | "COMMITFAIL" | "CONFWARN")
        {
            tracing::warn!(
                "Kafka: {}",
                trim_reason(message.split_once("]: ").map_or(message, |(_, text)| text))
            );
        } else {
            tracing::debug!("Kafka: {facility} {message}");
        }
    }

    fn stats_raw(&self, _: &[u8]) {}

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            let reason = trim_reason(reason);
            *self.last_error.lock() = Some(reason.to_owned());
            if self.membership.is_some() {
                tracing::warn!("Kafka: {reason}");
            }
        }
    }
}

impl ConsumerContext for Context {
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        kind: RDKafkaRespErr,
        list: &mut TopicPartitionList,
    ) {
        let assigned = kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        self.membership
            .iter()
            .for_each(|membership| membership.follow(consumer, list, assigned));
        // librdkafka keeps what the group gave us apart from what it fetches, and this client fetches nothing.
        let nothing = TopicPartitionList::new();
        let answered = match (consumer.rebalance_protocol(), assigned) {
            (RebalanceProtocol::Cooperative, true) => consumer.incremental_assign(&nothing),
            (RebalanceProtocol::Cooperative, false) => consumer.incremental_unassign(&nothing),
            (_, true) => consumer.assign(&nothing),
            (_, false) => consumer.unassign(),
        };
        if let Err(error) = answered {
            tracing::warn!("could not answer a rebalance: {error}");
        }
    }

    fn commit_callback(&self, result: KafkaResult<()>, offsets: &TopicPartitionList) {
        match result {
            Ok(()) => self
                .membership
                .iter()
                .for_each(|membership| membership.reports.lock().confirm(offsets)),
            Err(error) => tracing::debug!("the group's offsets lag behind the lake's: {error}"),
        }
    }
}

pub struct Client(Option<BaseConsumer<Context>>);

impl Client {
    pub fn new(
        mut config: ClientConfig,
        membership: Option<Arc<Membership>>,
    ) -> anyhow::Result<Self> {
        let level = match (config.get("debug"), config.get("log_level")) {
            (Some(_), _) => RDKafkaLogLevel::Debug,
            (None, Some("0")) => RDKafkaLogLevel::Emerg,
            (None, _) => RDKafkaLogLevel::Warning,
        };
        let context = Context {
            membership,
            is_closing: AtomicBool::new(false),
            last_error: Mutex::default(),
        };
        match config.set_log_level(level).create_with_context(context) {
            Ok(consumer) => Ok(Self(Some(consumer))),
            // This kind of error would print the value.
            Err(KafkaError::ClientConfig(_, _, key, _)) => Err(ErrorKind::Settings.because(
                format_args!("kafka.properties: librdkafka does not accept `{key}`"),
            )),
            Err(error) => {
                Err(ErrorKind::Settings.because(format_args!("kafka.properties: {error}")))
            }
        }
    }
}

impl Deref for Client {
    type Target = BaseConsumer<Context>;

    fn deref(&self) -> &Self::Target {
        self.0.as_ref().expect("only `drop` takes the consumer")
    }
}

impl Drop for Client {
    /// With the brokers down, closing a consumer may never end.
    fn drop(&mut self) {
        // The wrapper logs an error if it is to close a consumer twice. Only a process that is ending has left a group.
        if self.context().is_closing.load(Ordering::Relaxed) {
            return std::mem::forget(self.0.take());
        }
        let (consumer, (closed, wait)) = (self.0.take(), mpsc::channel::<()>());
        std::thread::spawn(move || drop((consumer, closed)));
        let _ = wait.recv_timeout(CLOSE_TIMEOUT);
    }
}
