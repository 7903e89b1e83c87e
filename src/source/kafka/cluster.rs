//! Questions to the brokers. Each has a deadline, and none moves an offset.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};
use tokio::sync::Semaphore;

use super::client::Client;
use super::{Settings, native};
use crate::exit::Exit;

const TIMEOUT: Duration = Duration::from_secs(5);
/// Each question blocks a thread.
const QUESTIONS_AT_ONCE: usize = 12;

/// Partitions by topic.
pub type Partitions = BTreeMap<String, BTreeSet<i32>>;
/// Offsets by topic and partition.
pub type Offsets = BTreeMap<String, BTreeMap<i32, i64>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Point {
    Earliest,
    /// Past the last message that is not part of an open transaction.
    End,
    /// The first message at or after this time, in epoch milliseconds. A partition with none is left out.
    Time(i64),
}

#[derive(Clone)]
pub struct Cluster {
    pub(super) client: Arc<Client>,
    brokers: Arc<str>,
    turns: Arc<Semaphore>,
}

impl Cluster {
    /// It connects on the first question, and does not join `group`.
    pub fn new(settings: &Settings, group: &str) -> anyhow::Result<Self> {
        Ok(Self {
            client: Arc::new(Client::new(settings.client(group))?),
            brokers: settings.brokers.join(",").into(),
            turns: Arc::new(Semaphore::new(QUESTIONS_AT_ONCE)),
        })
    }

    /// Every topic that we may see, apart from Kafka's own.
    pub async fn topics(&self) -> anyhow::Result<Partitions> {
        self.ask("list its topics", |client| Ok(list_topics(client, None)?)).await
    }

    /// Empty if there is no such topic.
    pub async fn partitions(&self, topic: &str) -> anyhow::Result<BTreeSet<i32>> {
        let topic = topic.to_owned();
        self.ask("describe a topic", move |client| {
            Ok(list_topics(client, Some(&topic))?.remove(&topic).unwrap_or_default())
        })
        .await
    }

    pub async fn topic_id(&self, topic: &str) -> anyhow::Result<Option<String>> {
        let topics = [topic.to_owned()];
        self.ask("give a topic's id", move |client| Ok(native::topic_ids(client, &topics, TIMEOUT)?.remove(&topics[0])))
            .await
    }

    pub async fn offsets(&self, partitions: &Partitions, point: Point) -> anyhow::Result<Offsets> {
        let list = list(partitions, point)?;
        self.ask_offsets("list offsets", list, |client, list| client.offsets_for_times(list, TIMEOUT)).await
    }

    pub async fn topic_offsets(
        &self,
        topic: &str,
        partitions: &BTreeSet<i32>,
        point: Point,
    ) -> anyhow::Result<BTreeMap<i32, i64>> {
        Ok(self.offsets(&by_topic(topic, partitions), point).await?.remove(topic).unwrap_or_default())
    }

    /// What the group has committed. A partition with nothing is left out.
    pub async fn group_offsets(&self, partitions: &Partitions) -> anyhow::Result<Offsets> {
        let list = list(partitions, Point::End)?;
        self.ask_offsets("give the group's offsets", list, |client, list| client.committed_offsets(list, TIMEOUT)).await
    }

    async fn ask_offsets(
        &self,
        what: &str,
        list: TopicPartitionList,
        question: fn(&Client, TopicPartitionList) -> KafkaResult<TopicPartitionList>,
    ) -> anyhow::Result<Offsets> {
        if list.count() == 0 {
            return Ok(Offsets::new());
        }
        self.ask(what, move |client| {
            let mut offsets = Offsets::new();
            for entry in question(client, list)?.elements() {
                entry.error()?;
                if let Offset::Offset(offset) = entry.offset() {
                    offsets.entry(entry.topic().to_owned()).or_default().insert(entry.partition(), offset);
                }
            }
            Ok(offsets)
        })
        .await
    }

    async fn ask<T: Send + 'static>(
        &self,
        what: &str,
        question: impl FnOnce(&Client) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let (turn, client) = (self.turns.clone().acquire_owned().await?, self.client.clone());
        let answer = tokio::task::spawn_blocking(move || (question(&client), turn).0).await?;
        answer.map_err(|error| {
            // A member's own thread polls, and must be the only one to.
            while self.client.context().on_change.get().is_none()
                && self.client.poll(Duration::from_millis(10)).is_some()
            {}
            let reason = self.client.context().take_error().unwrap_or_else(|| error.root_cause().to_string());
            let advice = "check that it is up, `kafka.brokers`, and any security settings in `kafka.properties`";
            Exit::Unreachable.because(format_args!("Kafka at {} did not {what}: {reason}; {advice}", self.brokers))
        })
    }
}

pub fn by_topic(topic: &str, partitions: &BTreeSet<i32>) -> Partitions {
    Partitions::from([(topic.to_owned(), partitions.clone())])
}

fn list_topics(client: &Client, only: Option<&str>) -> KafkaResult<Partitions> {
    let metadata = client.fetch_metadata(only, TIMEOUT)?;
    client.context().take_error();
    let topics = metadata.topics().iter().filter(|topic| !topic.partitions().is_empty());
    Ok(topics
        .filter(|topic| !matches!(topic.name(), "__consumer_offsets" | "__transaction_state" | "__share_group_state"))
        .map(|topic| (topic.name().to_owned(), topic.partitions().iter().map(|partition| partition.id()).collect()))
        .collect())
}

fn list(partitions: &Partitions, point: Point) -> KafkaResult<TopicPartitionList> {
    let offset = match point {
        Point::Earliest => Offset::Beginning,
        Point::End => Offset::End,
        Point::Time(millis) => Offset::Offset(millis.max(0)),
    };
    let mut list = TopicPartitionList::new();
    for (topic, partitions) in partitions {
        for &partition in partitions {
            list.add_partition(topic, partition).set_offset(offset)?;
        }
    }
    Ok(list)
}
