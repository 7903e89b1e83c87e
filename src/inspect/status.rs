//! Finds out how far each topic has landed, from its commit log and from Kafka.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde::Serialize;

use crate::lake::{Lake, LakeManifest, LogName, TableRecord};
use crate::pipeline::{Pipeline, consume};
use crate::source::kafka::{OffsetSpec, by_topic};

const LOGS_AT_ONCE: usize = 16;

/// Where one topic stands. Its fields are also the JSON that `lakefeed status` prints.
#[derive(Debug, Serialize)]
pub(crate) struct TopicStatus {
    pub pipeline: String,
    pub topic: String,
    /// How many offsets have yet to land. It is unknown if Kafka was not asked.
    pub lag: Option<i64>,
    pub last_commit: Option<Timestamp>,
    pub watermark: Option<Timestamp>,
    pub rows: u64,
    pub dead_letters: u64,
    pub files: u64,
    /// What keeps the topic, or some of its partitions, from going on.
    pub problem: Option<String>,
    /// What only a person can decide about the tables that the topic writes to.
    pub notices: Vec<String>,
    pub partitions: Vec<PartitionStatus>,
}

/// Where one partition stands.
#[derive(Debug, Serialize)]
pub(crate) struct PartitionStatus {
    pub partition: i64,
    /// The first offset that is not in the lake.
    pub committed: Option<i64>,
    pub end: Option<i64>,
    pub lag: Option<i64>,
    pub watermark: Option<Timestamp>,
}

/// The status of a pipeline's topics, as far as the lake alone can tell.
pub(crate) async fn of_lake(lake: &Lake, pipeline: &str) -> anyhow::Result<Vec<TopicStatus>> {
    let logs = stream::iter(lake.topics(pipeline).await?).map(|topic| async move {
        let manifest = lake
            .read_manifest(&LogName::Topic {
                pipeline,
                topic: &topic,
            })
            .await?;
        anyhow::Ok(TopicStatus::new(pipeline, topic, manifest.as_ref()))
    });
    logs.buffered(LOGS_AT_ONCE).try_collect().await
}

/// The status of every topic that the pipeline reads or has a commit log for.
pub(crate) async fn of_pipeline(pipeline: &Pipeline) -> anyhow::Result<Vec<TopicStatus>> {
    let topics = &pipeline.topics().await?;
    let mut names: BTreeSet<String> = pipeline
        .lake
        .topics(&pipeline.name)
        .await?
        .into_iter()
        .collect();
    names.extend(topics.keys().cloned());
    let statuses = stream::iter(names).map(|topic| async move {
        let manifest = pipeline
            .lake
            .read_manifest(&pipeline.log_name(&topic))
            .await?;
        let mut status = TopicStatus::new(&pipeline.name, topic, manifest.as_ref());
        match topics.get(&status.topic) {
            Some(partitions) => {
                status
                    .add_kafka(pipeline, partitions, manifest.as_ref())
                    .await?
            }
            None => status.problem = Some("it is gone from Kafka, or from the settings".into()),
        }
        anyhow::Ok(status)
    });
    statuses.buffered(LOGS_AT_ONCE).try_collect().await
}

/// Adds the notices of each table to the topics that write to it.
///
/// `lake_option` is the option that names this lake in the commands that notices suggest.
pub(crate) async fn add_notices(
    lake: &Lake,
    lake_option: &str,
    topics: &mut [TopicStatus],
) -> anyhow::Result<()> {
    let records = stream::iter(lake.table_names().await?)
        .map(|name| async move { lake.table_record(&name).await });
    let mut records = records.buffered(LOGS_AT_ONCE);
    while let Some(record) = records.try_next().await? {
        let Some(TableRecord { table, sources, .. }) = record else {
            continue;
        };
        let name = &table.name;
        let history = &table.history;
        let mut notices: Vec<String> = history
            .possible_renames
            .iter()
            .map(|rename| rename.advice(name))
            .collect();
        if let Some(time) = history
            .new_snapshot
            .and_then(|order| Timestamp::from_millisecond(order / 1_000).ok())
        {
            notices.push(format!(
                "table {name} has had a new snapshot. If it was of the whole table, then once it has ended, retire the \
                 rows that it did not repeat: lakefeed retire {lake_option} --table {name} --before {time}"
            ));
        }
        for topic in &mut *topics {
            if sources
                .iter()
                .any(|source| source.pipeline == topic.pipeline && source.topic == topic.topic)
            {
                topic.notices.extend_from_slice(&notices);
            }
        }
    }
    Ok(())
}

impl TopicStatus {
    fn new(pipeline: &str, topic: String, manifest: Option<&LakeManifest>) -> Self {
        let time = |millis: Option<i64>| Timestamp::from_millisecond(millis?).ok();
        let totals = manifest
            .map(|manifest| manifest.state.totals)
            .unwrap_or_default();
        let partitions = manifest
            .iter()
            .flat_map(|manifest| &manifest.state.partitions)
            .map(|(&partition, progress)| PartitionStatus {
                partition,
                committed: Some(progress.next),
                end: None,
                lag: None,
                watermark: time(progress.watermark),
            });
        Self {
            pipeline: pipeline.to_owned(),
            topic,
            lag: None,
            last_commit: manifest.map(|manifest| manifest.committed_at),
            watermark: time(manifest.and_then(|manifest| manifest.state.watermark())),
            rows: totals.rows,
            dead_letters: totals.dead_letters,
            files: totals.files,
            problem: manifest.and_then(recorded_pause),
            notices: Vec::new(),
            partitions: partitions.collect(),
        }
    }

    /// Adds what Kafka knows: the end and the lag of each partition, and whether reading could go on.
    async fn add_kafka(
        &mut self,
        pipeline: &Pipeline,
        partitions: &BTreeSet<i32>,
        manifest: Option<&LakeManifest>,
    ) -> anyhow::Result<()> {
        let asked = by_topic(&self.topic, partitions);
        let earliest = pipeline
            .cluster
            .available_offsets(&asked, OffsetSpec::Earliest)
            .await?
            .take(&self.topic);
        let ends = pipeline
            .cluster
            .available_offsets(&asked, OffsetSpec::Written)
            .await?;
        let outage = ends.outages().next().map(|(_, outage)| outage);
        for (id, end) in ends.take(&self.topic) {
            let status = self.partition_mut(id.into());
            status.end = Some(end);
            status.lag = status
                .committed
                .or(earliest.get(&id).copied())
                .map(|next| (end - next).max(0));
        }
        self.lag = self
            .partitions
            .iter()
            .filter_map(|status| status.lag)
            .reduce(|sum, lag| sum + lag);
        let verified = match manifest {
            Some(manifest) => {
                consume::verify_resumable(pipeline, &self.topic, partitions, manifest).await
            }
            None => consume::verify_never_read(pipeline, &self.topic, partitions).await,
        };
        let pause = verified
            .err()
            .map(|error| format!("{error:#}"))
            .or(self.problem.take());
        self.problem = match (pause, outage) {
            (Some(pause), Some(outage)) => Some(format!("{pause}; and {outage}")),
            (pause, outage) => pause.or(outage),
        };
        Ok(())
    }

    /// Finds a partition's status, or adds one for a partition that has not been committed to.
    fn partition_mut(&mut self, partition: i64) -> &mut PartitionStatus {
        let found = self
            .partitions
            .binary_search_by_key(&partition, |status| status.partition);
        let index = found.unwrap_or_else(|index| {
            let status = PartitionStatus {
                partition,
                committed: None,
                end: None,
                lag: None,
                watermark: None,
            };
            self.partitions.insert(index, status);
            index
        });
        &mut self.partitions[index]
    }
}

/// The reasons for which members have paused the topic. They stay in the manifest after the members have stopped.
fn recorded_pause(manifest: &LakeManifest) -> Option<String> {
    let pauses: BTreeSet<&str> = manifest
        .state
        .partitions
        .values()
        .filter_map(|progress| progress.pause.as_deref())
        .collect();
    (!pauses.is_empty()).then(|| format!("paused: {}", Vec::from_iter(pauses).join("; ")))
}
