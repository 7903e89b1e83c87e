//! A librdkafka consumer whose logs go to ours, that answers rebalances, and that has a deadline on closing.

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

use super::reports::OffsetReports;
use super::{INTERNAL_TOPICS, Partitions, native};
use crate::error::ErrorKind;

const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

/// The partitions that the consumer group has given to this member, or taken from it.
#[derive(Debug)]
pub(crate) enum GroupChange {
    Assigned(Partitions),
    /// The group waits until the handler returns.
    Revoked(Partitions),
}

/// What a group member shares with its client's callbacks. It outlives a client that has to be replaced.
pub(crate) struct Membership {
    pub on_change: Box<dyn Fn(GroupChange) + Send + Sync>,
    pub reports: Mutex<OffsetReports>,
}

/// What librdkafka calls back: logs, errors, rebalances and the answers to offset commits.
pub(crate) struct ClientCallbacks {
    /// Only the client that joins the group has one.
    membership: Option<Arc<Membership>>,
    /// Set once the member has begun to leave the group.
    pub is_closing: AtomicBool,
    /// Set if dropping the client must not wait for it to close.
    closes_in_background: AtomicBool,
    /// A call that fails says only "timed out". The latest error that librdkafka has reported says why.
    last_error: Mutex<Option<String>>,
}

impl Membership {
    /// Sends the offsets that are due. Those that are not confirmed become due again.
    pub(crate) fn send_reports(&self, consumer: &BaseConsumer<ClientCallbacks>) {
        let due = self.reports.lock().take_due();
        if due.count() > 0 {
            native::commit(consumer, &due);
        }
    }

    fn assign(&self, list: &TopicPartitionList) {
        self.reports.lock().add_partitions(list);
        (self.on_change)(GroupChange::Assigned(partitions_of(list)));
    }

    /// The handler commits the partitions, and the group is told their last offsets while they are still ours.
    fn revoke(&self, consumer: &BaseConsumer<ClientCallbacks>, list: &TopicPartitionList) {
        (self.on_change)(GroupChange::Revoked(partitions_of(list)));
        self.send_reports(consumer);
        self.reports.lock().remove_partitions(list);
    }
}

fn partitions_of(list: &TopicPartitionList) -> Partitions {
    let mut partitions = Partitions::new();
    for entry in list.elements() {
        // With `group.protocol = "consumer"` the broker matches the globs, and may include its own topics.
        if !INTERNAL_TOPICS.contains(&entry.topic()) {
            let of_topic = partitions.entry(entry.topic().to_owned()).or_default();
            of_topic.insert(entry.partition());
        }
    }
    partitions
}

impl ClientCallbacks {
    pub(crate) fn take_error(&self) -> Option<String> {
        self.last_error.lock().take()
    }
}

/// Cuts the timings off the end of librdkafka's reason, so that the log can tell that it is repeated.
pub(crate) fn trim_reason(reason: &str) -> &str {
    reason.split(" (after ").next().unwrap_or(reason)
}

impl ClientContext for ClientCallbacks {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        // Some warnings are left out: a failed connection also comes as an error, and a failed commit is sent again.
        if level as i32 <= RDKafkaLogLevel::Warning as i32
            && !matches!(facility, "FAIL" | "COMMITFAIL" | "CONFWARN")
        {
            // A line starts with the name of librdkafka's thread in brackets.
            let text = message.split_once("]: ").map_or(message, |(_, text)| text);
            tracing::warn!("Kafka: {}", trim_reason(text));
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

impl ConsumerContext for ClientCallbacks {
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        kind: RDKafkaRespErr,
        list: &mut TopicPartitionList,
    ) {
        let assigned = kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        match &self.membership {
            Some(membership) if assigned => membership.assign(list),
            Some(membership) => membership.revoke(consumer, list),
            None => {}
        }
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
            Ok(()) => {
                if let Some(membership) = &self.membership {
                    membership.reports.lock().confirm(offsets);
                }
            }
            Err(error) => tracing::debug!("the group's offsets lag behind the lake's: {error}"),
        }
    }
}

/// A consumer that is closed on another thread when it is dropped, because that may never end with the brokers down.
pub(crate) struct KafkaClient(Option<BaseConsumer<ClientCallbacks>>);

impl KafkaClient {
    pub(crate) fn new(
        mut config: ClientConfig,
        membership: Option<Arc<Membership>>,
    ) -> anyhow::Result<Self> {
        let level = match (config.get("debug"), config.get("log_level")) {
            (Some(_), _) => RDKafkaLogLevel::Debug,
            (None, Some("0")) => RDKafkaLogLevel::Emerg,
            (None, _) => RDKafkaLogLevel::Warning,
        };
        let context = ClientCallbacks {
            membership,
            is_closing: AtomicBool::new(false),
            closes_in_background: AtomicBool::new(false),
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

    /// Makes dropping the client return at once, for a client that a thread with other work may be the last to hold.
    pub(crate) fn close_in_background(&self) {
        self.context()
            .closes_in_background
            .store(true, Ordering::Relaxed);
    }
}

impl Deref for KafkaClient {
    type Target = BaseConsumer<ClientCallbacks>;

    fn deref(&self) -> &Self::Target {
        self.0.as_ref().expect("only `drop` takes the consumer")
    }
}

impl Drop for KafkaClient {
    fn drop(&mut self) {
        // The wrapper logs an error if it is to close a consumer twice. Only a process that is ending has left a group.
        if self.context().is_closing.load(Ordering::Relaxed) {
            std::mem::forget(self.0.take());
            return;
        }
        let must_wait = !self.context().closes_in_background.load(Ordering::Relaxed);
        let consumer = self.0.take();
        let (closed, wait) = mpsc::channel();
        std::thread::spawn(move || {
            drop(consumer);
            let _ = closed.send(());
        });
        if must_wait {
            let _ = wait.recv_timeout(CLOSE_TIMEOUT);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    /// This fails if librdkafka words its timings in another way than [`trim_reason`] expects.
    #[test]
    fn the_reason_of_a_failed_connection_has_no_timings() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut config = ClientConfig::new();
        config.set(
            "bootstrap.servers",
            listener.local_addr().unwrap().to_string(),
        );
        config.set("group.id", "test");
        drop(listener);
        let client = KafkaClient::new(config, None).unwrap();
        let reason = (0..600).find_map(|_| {
            client.poll(Duration::from_millis(50));
            client.context().take_error()
        });
        let reason = reason.unwrap();
        assert!(reason.ends_with("Connection refused"), "{reason}");
    }
}
