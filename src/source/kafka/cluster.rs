//! Questions to the brokers. Each has a deadline, and none moves an offset.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rdkafka::TopicPartitionList;
use rdkafka::bindings::{self as sys, rd_kafka_IsolationLevel_t as Isolation};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use tokio::sync::Semaphore;

use super::client::KafkaClient;
use super::native::ListedOffset;
use super::{INTERNAL_TOPICS, Settings, native};
use crate::error::{ErrorKind, Service};

const QUESTION_TIMEOUT: Duration = Duration::from_secs(5);
/// Each question blocks a thread, so only this many are asked at once.
const MAX_CONCURRENT_QUESTIONS: usize = 12;
/// A partition whose leader has just changed, or that has just been made, answers after a moment. These are the waits
/// before it is asked again.
const LEADER_RETRY_MILLIS: [u64; 3] = [0, 100, 400];
/// Asks ListOffsets for the message with the greatest timestamp.
const LATEST_TIMESTAMP: i64 = -3;

/// Partitions by topic.
pub(crate) type Partitions = BTreeMap<String, BTreeSet<i32>>;
/// Offsets by topic and partition.
pub(crate) type Offsets = BTreeMap<String, BTreeMap<i32, i64>>;

/// Which offset of a partition to ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OffsetSpec {
    /// The first offset that retention has left.
    Earliest,
    /// Past the last message that is not part of an open transaction.
    End,
    /// Past the last message, with those of open transactions, which cannot be read yet.
    Written,
    /// The first message at or after this time, in epoch milliseconds. A partition with none is left out.
    Time(i64),
}

/// The offsets of the partitions that have answered, and why the others have not.
#[derive(Debug, Default)]
pub(crate) struct OffsetListing {
    pub offsets: Offsets,
    /// The error of each partition that gave no answer, by topic.
    errors: BTreeMap<String, BTreeMap<i32, RDKafkaErrorCode>>,
}

impl OffsetListing {
    pub(crate) fn offset(&self, topic: &str, partition: i32) -> Option<i64> {
        self.offsets.get(topic)?.get(&partition).copied()
    }

    pub(crate) fn take(mut self, topic: &str) -> BTreeMap<i32, i64> {
        self.offsets.remove(topic).unwrap_or_default()
    }

    /// Each topic that has partitions without an answer, and what to say of them.
    pub(crate) fn outages(&self) -> impl Iterator<Item = (&str, String)> {
        self.errors.iter().filter_map(|(topic, partitions)| {
            let (first, code) = partitions.first_key_value()?;
            let which = match partitions.len() - 1 {
                0 => format!("partition {first} is"),
                more => format!("partition {first} and {more} more are"),
            };
            Some((topic.as_str(), format!("{which} offline: {code}")))
        })
    }

    /// Takes a partition's answer, in the place of an earlier error. A negative number means that it has no such
    /// message.
    fn record(&mut self, topic: String, partition: i32, answer: Result<i64, RDKafkaErrorCode>) {
        if let Some(errors) = self.errors.get_mut(&topic) {
            errors.remove(&partition);
        }
        match answer {
            Ok(..0) => {}
            Ok(number) => {
                self.offsets
                    .entry(topic)
                    .or_default()
                    .insert(partition, number);
            }
            Err(code) => {
                self.errors
                    .entry(topic)
                    .or_default()
                    .insert(partition, code);
            }
        }
    }

    /// Fails unless every partition has answered.
    pub(crate) fn ensure_whole(&self) -> anyhow::Result<()> {
        let Some((topic, outage)) = self.outages().next() else {
            return Ok(());
        };
        Err(ErrorKind::Unavailable(Service::Kafka).because(format_args!("topic {topic}: {outage}")))
    }
}

/// Asks the brokers about topics and offsets. Its clones share one client.
#[derive(Clone)]
pub(crate) struct Cluster {
    client: Arc<KafkaClient>,
    brokers: Arc<str>,
    turns: Arc<Semaphore>,
}

impl Cluster {
    /// It connects on the first question, and does not join `group`.
    pub(crate) fn new(settings: &Settings, group: &str) -> anyhow::Result<Self> {
        Ok(Self {
            client: Arc::new(KafkaClient::new(settings.client_config(group), None)?),
            brokers: settings.brokers.join(",").into(),
            turns: Arc::new(Semaphore::new(MAX_CONCURRENT_QUESTIONS)),
        })
    }

    /// Every topic that we may see, apart from Kafka's own.
    pub(crate) async fn topics(&self) -> anyhow::Result<Partitions> {
        self.ask("list its topics", |client| Ok(list_topics(client, None)?))
            .await
    }

    /// The topic's partitions, of which there are none if there is no such topic.
    pub(crate) async fn partitions(&self, topic: &str) -> anyhow::Result<BTreeSet<i32>> {
        let topic = topic.to_owned();
        self.ask("describe a topic", move |client| {
            Ok(list_topics(client, Some(&topic))?
                .remove(&topic)
                .unwrap_or_default())
        })
        .await
    }

    /// Kafka's id of the topic. Returns `None` if there is no such topic, or if the brokers give no ids.
    pub(crate) async fn topic_id(&self, topic: &str) -> anyhow::Result<Option<String>> {
        let name = topic.to_owned();
        self.ask(&format!("give the id of topic {topic}"), move |client| {
            let metadata = client.fetch_metadata(Some(&name), QUESTION_TIMEOUT)?;
            // The broker that has answered is the best to ask, since it is up. But it has no id while it is known only
            // from `kafka.brokers`.
            let mut brokers = [metadata.orig_broker_id()]
                .into_iter()
                .chain(metadata.brokers().iter().map(|it| it.id()));
            let broker = brokers
                .find(|&id| id >= 0)
                .ok_or(KafkaError::AdminOp(RDKafkaErrorCode::BrokerNotAvailable))?;
            let gone = KafkaError::AdminOp(RDKafkaErrorCode::UnknownTopicOrPartition);
            match native::topic_id(client, broker, &name, QUESTION_TIMEOUT) {
                Err(error) if error.downcast_ref() == Some(&gone) => Ok(None),
                answer => answer,
            }
        })
        .await
    }

    /// Lists the offsets of the partitions that answer. It fails only if Kafka as a whole gives no answer.
    pub(crate) async fn available_offsets(
        &self,
        partitions: &Partitions,
        spec: OffsetSpec,
    ) -> anyhow::Result<OffsetListing> {
        let (request, isolation) = match spec {
            OffsetSpec::Earliest => (
                sys::RD_KAFKA_OFFSET_BEGINNING.into(),
                Isolation::RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED,
            ),
            OffsetSpec::End => (
                sys::RD_KAFKA_OFFSET_END.into(),
                Isolation::RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED,
            ),
            OffsetSpec::Written => (
                sys::RD_KAFKA_OFFSET_END.into(),
                Isolation::RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED,
            ),
            OffsetSpec::Time(millis) => (
                millis.max(0),
                Isolation::RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED,
            ),
        };
        self.list(partitions, request, isolation, |listed| listed.offset)
            .await
    }

    /// Lists the offsets of all these partitions, and fails if any is offline.
    pub(crate) async fn offsets(
        &self,
        partitions: &Partitions,
        spec: OffsetSpec,
    ) -> anyhow::Result<Offsets> {
        let listing = self.available_offsets(partitions, spec).await?;
        listing.ensure_whole()?;
        Ok(listing.offsets)
    }

    /// The greatest Kafka timestamp in each topic that has messages, in epoch milliseconds. It needs Kafka 3.0.
    pub(crate) async fn latest_timestamps(
        &self,
        partitions: &Partitions,
    ) -> anyhow::Result<BTreeMap<String, i64>> {
        let isolation = Isolation::RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED;
        let listing = self
            .list(partitions, LATEST_TIMESTAMP, isolation, |listed| {
                listed.timestamp
            })
            .await?;
        listing.ensure_whole()?;
        Ok(listing
            .offsets
            .into_iter()
            .filter_map(|(topic, times)| Some((topic, times.into_values().max()?)))
            .collect())
    }

    /// Does what [`Self::offsets`] does, for one topic.
    pub(crate) async fn topic_offsets(
        &self,
        topic: &str,
        partitions: &BTreeSet<i32>,
        spec: OffsetSpec,
    ) -> anyhow::Result<BTreeMap<i32, i64>> {
        Ok(self
            .offsets(&by_topic(topic, partitions), spec)
            .await?
            .remove(topic)
            .unwrap_or_default())
    }

    /// What the group has committed. A partition with nothing is left out.
    pub(crate) async fn group_offsets(&self, partitions: &Partitions) -> anyhow::Result<Offsets> {
        let list = list_of(partitions, 0);
        if list.count() == 0 {
            return Ok(Offsets::new());
        }
        self.ask("give the group's offsets", move |client| {
            let mut offsets = Offsets::new();
            for entry in client.committed_offsets(list, QUESTION_TIMEOUT)?.elements() {
                entry.error()?;
                if let rdkafka::Offset::Offset(offset) = entry.offset() {
                    offsets
                        .entry(entry.topic().to_owned())
                        .or_default()
                        .insert(entry.partition(), offset);
                }
            }
            Ok(offsets)
        })
        .await
    }

    /// `request` is a time, or one of the negative numbers by which ListOffsets knows the other offsets.
    async fn list(
        &self,
        partitions: &Partitions,
        request: i64,
        isolation: Isolation,
        pick: fn(ListedOffset) -> i64,
    ) -> anyhow::Result<OffsetListing> {
        let mut listing = OffsetListing::default();
        let mut to_ask = partitions.clone();
        to_ask.retain(|_, partitions| !partitions.is_empty());
        let mut retry_delays = LEADER_RETRY_MILLIS.into_iter();
        let mut is_retry = false;
        while !to_ask.is_empty() {
            let asked = std::mem::take(&mut to_ask);
            let question = move |client: &KafkaClient| {
                let first_topic = asked.keys().next().map(String::as_str);
                if is_retry {
                    // Without fresh metadata, librdkafka would go by the leaders that it remembers.
                    list_topics(client, first_topic.filter(|_| asked.len() == 1))?;
                }
                let list = list_of(&asked, request);
                let answers = native::list_offsets(client, &list, isolation, QUESTION_TIMEOUT)?;
                let all_timed_out = answers
                    .iter()
                    .all(|(.., answer)| matches!(answer, Err(RDKafkaErrorCode::OperationTimedOut)));
                if all_timed_out && !is_retry {
                    // One broker may be down, or all. In the second case this fails.
                    list_topics(client, first_topic)?;
                }
                Ok(answers)
            };
            for (topic, partition, answer) in self.ask("list offsets", question).await? {
                if matches!(answer, Err(code) if code != RDKafkaErrorCode::OperationTimedOut) {
                    to_ask.entry(topic.clone()).or_default().insert(partition);
                }
                listing.record(topic, partition, answer.map(pick));
            }
            match retry_delays.next() {
                None => break,
                Some(millis) if millis > 0 && !to_ask.is_empty() => {
                    tokio::time::sleep(Duration::from_millis(millis)).await;
                }
                Some(_) => {}
            }
            is_retry = true;
        }
        Ok(listing)
    }

    /// Runs a blocking `question` on a thread. An error says that Kafka "did not `what`".
    async fn ask<T: Send + 'static>(
        &self,
        what: &str,
        question: impl FnOnce(&KafkaClient) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let turn = self.turns.clone().acquire_owned().await?;
        let client = self.client.clone();
        let answer = tokio::task::spawn_blocking(move || {
            let answer = question(&client);
            native::serve_events(&client);
            drop(turn);
            answer
        });
        answer
            .await?
            .map_err(|error| self.unavailable(what, &error))
    }

    fn unavailable(&self, what: &str, error: &anyhow::Error) -> anyhow::Error {
        let reported = self.client.context().take_error();
        let reason = reported.unwrap_or_else(|| error.root_cause().to_string());
        ErrorKind::Unavailable(Service::Kafka).because(format_args!(
            "Kafka at {} did not {what}: {reason}; check that it is up, `kafka.brokers`, and any security settings in \
             `kafka.properties`",
            self.brokers
        ))
    }
}

pub(crate) fn by_topic(topic: &str, partitions: &BTreeSet<i32>) -> Partitions {
    Partitions::from([(topic.to_owned(), partitions.clone())])
}

fn list_topics(client: &KafkaClient, only: Option<&str>) -> KafkaResult<Partitions> {
    let metadata = client.fetch_metadata(only, QUESTION_TIMEOUT)?;
    // Whatever went wrong before this answer is over.
    native::serve_events(client);
    client.context().take_error();
    let mut topics = Partitions::new();
    for topic in metadata.topics() {
        if !topic.partitions().is_empty() && !INTERNAL_TOPICS.contains(&topic.name()) {
            let partitions = topic.partitions().iter().map(|partition| partition.id());
            topics.insert(topic.name().to_owned(), partitions.collect());
        }
    }
    Ok(topics)
}

fn list_of(partitions: &Partitions, offset: i64) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (topic, partitions) in partitions {
        for &partition in partitions {
            list.add_partition(topic, partition);
            native::set_last_offset(&mut list, offset);
        }
    }
    list
}
