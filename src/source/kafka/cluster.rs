//! Questions to the brokers. Each has a deadline, and none moves an offset.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rdkafka::TopicPartitionList;
use rdkafka::bindings::{self as sys, rd_kafka_IsolationLevel_t as Isolation};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use tokio::sync::Semaphore;

use super::client::Client;
use super::native::Listed;
use super::{INTERNAL_TOPICS, Settings, native};
use crate::error::{ErrorKind, Service};

const TIMEOUT: Duration = Duration::from_secs(5);
/// Each question blocks a thread.
const QUESTIONS_AT_ONCE: usize = 12;
/// A partition whose leader has just changed, or that has just been made, answers after a moment.
const LEADER_RETRY_MILLIS: [u64; 3] = [0, 100, 400];
/// Asks ListOffsets for the message with the greatest timestamp.
const LATEST_TIMESTAMP: i64 = -3;

/// Partitions by topic.
pub type Partitions = BTreeMap<String, BTreeSet<i32>>;
/// Offsets by topic and partition.
pub type Offsets = BTreeMap<String, BTreeMap<i32, i64>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetSpec {
    Earliest,
    /// Past the last message that is not part of an open transaction.
    End,
    /// Past the last message, with those of open transactions, which cannot be read yet.
    Written,
    /// The first message at or after this time, in epoch milliseconds. A partition with none is left out.
    Time(i64),
}

/// The answers of the partitions that gave one.
#[derive(Debug, Default)]
pub struct OffsetListing {
    pub offsets: Offsets,
    /// For each topic, the partitions that gave none, and why.
    silent: BTreeMap<String, BTreeMap<i32, RDKafkaErrorCode>>,
}

impl OffsetListing {
    pub fn offset(&self, topic: &str, partition: i32) -> Option<i64> {
        self.offsets.get(topic)?.get(&partition).copied()
    }

    pub fn take(mut self, topic: &str) -> BTreeMap<i32, i64> {
        self.offsets.remove(topic).unwrap_or_default()
    }

    /// Each topic that has partitions without an answer, and what to say of them.
    pub fn outages(&self) -> impl Iterator<Item = (&str, String)> {
        self.silent.iter().filter_map(|(topic, partitions)| {
            let (first, code) = partitions.first_key_value()?;
            let which = match partitions.len() - 1 {
                0 => format!("partition {first} is"),
                more => format!("partition {first} and {more} more are"),
            };
            Some((topic.as_str(), format!("{which} offline: {code}")))
        })
    }

    /// Fails unless every partition has answered.
    pub fn ensure_whole(&self) -> anyhow::Result<()> {
        let Some((topic, outage)) = self.outages().next() else {
            return Ok(());
        };
        Err(ErrorKind::Unavailable(Service::Kafka).because(format_args!("topic {topic}: {outage}")))
    }
}

#[derive(Clone)]
pub struct Cluster {
    client: Arc<Client>,
    brokers: Arc<str>,
    turns: Arc<Semaphore>,
}

impl Cluster {
    /// It connects on the first question, and does not join `group`.
    pub fn new(settings: &Settings, group: &str) -> anyhow::Result<Self> {
        Ok(Self {
            client: Arc::new(Client::new(settings.client(group), None)?),
            brokers: settings.brokers.join(",").into(),
            turns: Arc::new(Semaphore::new(QUESTIONS_AT_ONCE)),
        })
    }

    /// Every topic that we may see, apart from Kafka's own.
    pub async fn topics(&self) -> anyhow::Result<Partitions> {
        self.ask("list its topics", |client| Ok(list_topics(client, None)?))
            .await
    }

    /// Empty if there is no such topic.
    pub async fn partitions(&self, topic: &str) -> anyhow::Result<BTreeSet<i32>> {
        let topic = topic.to_owned();
        self.ask("describe a topic", move |client| {
            Ok(list_topics(client, Some(&topic))?
                .remove(&topic)
                .unwrap_or_default())
        })
        .await
    }

    /// `None` if there is no such topic, or if the brokers give no ids.
    pub async fn topic_id(&self, topic: &str) -> anyhow::Result<Option<String>> {
        let name = topic.to_owned();
        self.ask(&format!("give the id of topic {topic}"), move |client| {
            let metadata = client.fetch_metadata(Some(&name), TIMEOUT)?;
            // The one that has answered is up, but has no id while it is known only from `kafka.brokers`.
            let mut brokers = [metadata.orig_broker_id()]
                .into_iter()
                .chain(metadata.brokers().iter().map(|it| it.id()));
            let broker = brokers
                .find(|&id| id >= 0)
                .ok_or(KafkaError::AdminOp(RDKafkaErrorCode::BrokerNotAvailable))?;
            let gone = KafkaError::AdminOp(RDKafkaErrorCode::UnknownTopicOrPartition);
            match native::topic_id(client, broker, &name, TIMEOUT) {
                Err(error) if error.downcast_ref() == Some(&gone) => Ok(None),
                answer => answer,
            }
        })
        .await
    }

    /// Fails only if Kafka as a whole gives no answer.
    pub async fn available_offsets(
        &self,
        partitions: &Partitions,
        point: OffsetSpec,
    ) -> anyhow::Result<OffsetListing> {
        let (request, isolation) = match point {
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

    /// Fails if any partition is offline.
    pub async fn offsets(
        &self,
        partitions: &Partitions,
        point: OffsetSpec,
    ) -> anyhow::Result<Offsets> {
        let listing = self.available_offsets(partitions, point).await?;
        listing.ensure_whole()?;
        Ok(listing.offsets)
    }

    /// The greatest Kafka timestamp in each topic that has messages, in epoch milliseconds. It needs Kafka 3.0.
    pub async fn latest_timestamps(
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

    pub async fn topic_offsets(
        &self,
        topic: &str,
        partitions: &BTreeSet<i32>,
        point: OffsetSpec,
    ) -> anyhow::Result<BTreeMap<i32, i64>> {
        Ok(self
            .offsets(&by_topic(topic, partitions), point)
            .await?
            .remove(topic)
            .unwrap_or_default())
    }

    /// What the group has committed. A partition with nothing is left out.
    pub async fn group_offsets(&self, partitions: &Partitions) -> anyhow::Result<Offsets> {
        let list = list_of(partitions, 0);
        if list.count() == 0 {
            return Ok(Offsets::new());
        }
        self.ask("give the group's offsets", move |client| {
            let mut offsets = Offsets::new();
            for entry in client.committed_offsets(list, TIMEOUT)?.elements() {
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

    /// `request` is a time, or one of the negative numbers by which ListOffsets knows the other points.
    async fn list(
        &self,
        partitions: &Partitions,
        request: i64,
        isolation: Isolation,
        pick: fn(Listed) -> i64,
    ) -> anyhow::Result<OffsetListing> {
        let (mut listing, mut left) = (OffsetListing::default(), partitions.clone());
        left.retain(|_, partitions| !partitions.is_empty());
        for delay in [None].into_iter().chain(LEADER_RETRY_MILLIS.map(Some)) {
            if left.is_empty() {
                break;
            }
            if let Some(delay) = delay.filter(|&millis| millis > 0) {
                tokio::time::sleep(Duration::from_millis(delay)).await;
            }
            let (asked, is_first) = (std::mem::take(&mut left), delay.is_none());
            let question = move |client: &Client| {
                if !is_first {
                    // librdkafka would go by the leaders that it remembers.
                    list_topics(
                        client,
                        asked
                            .keys()
                            .next()
                            .filter(|_| asked.len() == 1)
                            .map(String::as_str),
                    )?;
                }
                let answers =
                    native::list_offsets(client, &list_of(&asked, request), isolation, TIMEOUT)?;
                let is_silent = answers
                    .iter()
                    .all(|(.., answer)| matches!(answer, Err(RDKafkaErrorCode::OperationTimedOut)));
                if is_first && is_silent {
                    // One broker may be down, or all.
                    list_topics(client, asked.keys().next().map(String::as_str))?;
                }
                Ok(answers)
            };
            for (topic, partition, answer) in self.ask("list offsets", question).await? {
                listing
                    .silent
                    .get_mut(&topic)
                    .and_then(|silent| silent.remove(&partition));
                match answer.map(pick) {
                    Ok(..0) => {}
                    Ok(number) => drop(
                        listing
                            .offsets
                            .entry(topic)
                            .or_default()
                            .insert(partition, number),
                    ),
                    Err(code) => {
                        listing
                            .silent
                            .entry(topic.clone())
                            .or_default()
                            .insert(partition, code);
                        if code != RDKafkaErrorCode::OperationTimedOut {
                            left.entry(topic).or_default().insert(partition);
                        }
                    }
                }
            }
        }
        Ok(listing)
    }

    async fn ask<T: Send + 'static>(
        &self,
        what: &str,
        question: impl FnOnce(&Client) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let (turn, client) = (
            self.turns.clone().acquire_owned().await?,
            self.client.clone(),
        );
        let answer = tokio::task::spawn_blocking(move || {
            let (_turn, answer) = (turn, question(&client));
            native::serve_events(&client);
            answer
        });
        answer.await?.map_err(|error| {
            let reason = self.client.context().take_error().unwrap_or_else(|| error.root_cause().to_string());
            let advice = "check that it is up, `kafka.brokers`, and any security settings in `kafka.properties`";
            ErrorKind::Unavailable(Service::Kafka).because(format_args!("Kafka at {} did not {what}: {reason}; {advice}", self.brokers))
        })
    }
}

pub fn by_topic(topic: &str, partitions: &BTreeSet<i32>) -> Partitions {
    Partitions::from([(topic.to_owned(), partitions.clone())])
}

fn list_topics(client: &Client, only: Option<&str>) -> KafkaResult<Partitions> {
    let metadata = client.fetch_metadata(only, TIMEOUT)?;
    // Whatever went wrong before this answer is over.
    native::serve_events(client);
    client.context().take_error();
    let topics = metadata
        .topics()
        .iter()
        .filter(|topic| !topic.partitions().is_empty());
    Ok(topics
        .filter(|topic| !INTERNAL_TOPICS.contains(&topic.name()))
        .map(|topic| {
            (
                topic.name().to_owned(),
                topic
                    .partitions()
                    .iter()
                    .map(|partition| partition.id())
                    .collect(),
            )
        })
        .collect())
}

fn list_of(partitions: &Partitions, offset: i64) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (topic, partitions) in partitions {
        for &partition in partitions {
            list.add_partition(topic, partition);
            // SAFETY: the list has the entry that was just added, at its end. The wrapper cannot set every number.
            unsafe { (*(*list.ptr()).elems.add(list.count() - 1)).offset = offset };
        }
    }
    list
}
