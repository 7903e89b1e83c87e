//! Moves where a topic's partitions go on from. It is a commit like any other, so members may be running.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{bail, ensure};

use super::reread::find_truncations;
use crate::commit::CommitOutcome;
use crate::error::ErrorKind;
use crate::lake::{LakeBatch, LakeChange, LakeLog, LakeManifest, SourcePartition, Span};
use crate::normalize::PartitionMemory;
use crate::pipeline::{Pipeline, consume};
use crate::source::kafka::{Cluster, OffsetSpec, by_topic};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OffsetTarget {
    Earliest,
    Latest,
    Offset(i64),
    /// In epoch milliseconds.
    Time(i64),
    Group(String),
    /// The earliest offset, for the partitions that retention has overtaken.
    PastGap,
}

pub struct OffsetPlan {
    pub topic: String,
    pub moves: BTreeMap<i32, Move>,
    /// The log's offsets are those of a topic that was deleted.
    pub is_recreated: bool,
    /// Only a reset says that someone has chosen the start, which a second pipeline into one table needs.
    resets: bool,
    /// Where the partitions that are not moved begin, if this plan is the topic's first start.
    others: BTreeMap<i32, i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    /// `None` if the log does not say. In a truncated partition, it is the first offset whose message is new.
    pub from: Option<i64>,
    is_truncated: bool,
    pub to: i64,
    /// The first offset that this pipeline has landed, else the first that Kafka has.
    pub first: i64,
}

impl Move {
    /// Offsets that will land a second time.
    pub fn repeated(&self) -> i64 {
        self.from
            .map_or(0, |from| from - self.to.max(self.first))
            .max(0)
    }

    /// Offsets that will never land.
    pub fn skipped(&self) -> i64 {
        self.from.map_or(0, |from| self.to - from).max(0)
    }
}

pub async fn plan(
    pipeline: &Pipeline,
    topic: &str,
    partitions: &BTreeSet<i32>,
    target: &OffsetTarget,
) -> anyhow::Result<OffsetPlan> {
    let cluster = &pipeline.cluster;
    let mut manifest = pipeline
        .lake
        .read_manifest(&pipeline.log_name(topic))
        .await?
        .unwrap_or_default();
    let recreated = consume::recreation_pause(pipeline, topic, &manifest).await?;
    if let (Some(pause), OffsetTarget::PastGap) = (&recreated, target) {
        bail!("topic {topic}: {pause}");
    }
    let earliest = cluster
        .topic_offsets(topic, partitions, OffsetSpec::Earliest)
        .await?;
    let ends = cluster
        .topic_offsets(topic, partitions, OffsetSpec::End)
        .await?;
    let mut others = BTreeMap::new();
    if manifest.state.partitions.is_empty() || recreated.is_some() {
        let unnamed = &cluster.partitions(topic).await? - partitions;
        others = cluster
            .available_offsets(&by_topic(topic, &unnamed), OffsetSpec::Earliest)
            .await?
            .take(topic);
    } else {
        manifest.state.add_partitions(partitions, &earliest);
    }
    if matches!(target, OffsetTarget::Offset(_)) && recreated.is_none() {
        note_truncations(pipeline, topic, partitions, &mut manifest)?;
    }
    let wanted = match target {
        OffsetTarget::Earliest | OffsetTarget::PastGap => earliest.clone(),
        OffsetTarget::Latest => ends.clone(),
        OffsetTarget::Offset(offset) => partitions
            .iter()
            .map(|&partition| (partition, *offset))
            .collect(),
        OffsetTarget::Time(millis) => ends
            .clone()
            .into_iter()
            .chain(
                cluster
                    .topic_offsets(topic, partitions, OffsetSpec::Time(*millis))
                    .await?,
            )
            .collect(),
        OffsetTarget::Group(group) => {
            let theirs = Cluster::new(&pipeline.kafka, group)?
                .group_offsets(&by_topic(topic, partitions))
                .await?
                .remove(topic);
            let theirs = theirs.ok_or_else(|| {
                ErrorKind::Usage
                    .because(format_args!("the group {group} has no offsets for {topic}"))
            })?;
            earliest.clone().into_iter().chain(theirs).collect()
        }
    };
    let mut moves = BTreeMap::new();
    for (partition, to) in wanted {
        let (Some(&first), Some(&end)) = (earliest.get(&partition), ends.get(&partition)) else {
            continue;
        };
        if !(first..=end).contains(&to) {
            let range =
                format_args!("partition {partition} of {topic} goes from offset {first} to {end}");
            return Err(
                ErrorKind::Usage.because(format_args!("{range}, so it cannot go on from {to}"))
            );
        }
        let progress = manifest
            .state
            .partitions
            .get(&partition.into())
            .filter(|_| recreated.is_none());
        let step = Move {
            from: progress.map(|progress| progress.truncated_at.unwrap_or(progress.next)),
            is_truncated: progress.is_some_and(|progress| progress.truncated_at.is_some()),
            to,
            first: progress.map_or(first, |progress| progress.start),
        };
        if *target != OffsetTarget::PastGap || step.from.is_some_and(|from| from < to) {
            moves.insert(partition, step);
        }
    }
    let resets = *target != OffsetTarget::PastGap || moves.values().any(|step| step.is_truncated);
    Ok(OffsetPlan {
        topic: topic.to_owned(),
        moves,
        is_recreated: recreated.is_some(),
        resets,
        others,
    })
}

/// `audit` names an offset to go on from, also for a truncation that no member has met and recorded.
fn note_truncations(
    pipeline: &Pipeline,
    topic: &str,
    partitions: &BTreeSet<i32>,
    manifest: &mut LakeManifest,
) -> anyhow::Result<()> {
    let unchecked = partitions.iter().filter_map(|&partition| {
        let progress = manifest
            .state
            .partitions
            .get(&partition.into())
            .filter(|it| it.truncated_at.is_none())?;
        Some(((topic.to_owned(), partition), progress.leader_epoch?))
    });
    for ((_, partition), at) in find_truncations(pipeline, unchecked.collect())? {
        manifest
            .state
            .partitions
            .entry(partition.into())
            .or_default()
            .truncated_at = Some(at);
    }
    Ok(())
}

impl OffsetPlan {
    pub async fn apply(&self, pipeline: &Pipeline) -> anyhow::Result<()> {
        let topic_id = pipeline.cluster.topic_id(&self.topic).await?;
        let mut log = pipeline
            .lake
            .open_or_create_log(&pipeline.log_name(&self.topic), topic_id.clone())
            .await?;
        let is_forward =
            |step: &Move| !step.is_truncated && step.from.is_some_and(|from| from <= step.to);
        let targets = |forward: bool| -> BTreeMap<SourcePartition, i64> {
            let moves = self
                .moves
                .iter()
                .filter(|(_, step)| is_forward(step) == forward);
            moves
                .map(|(&partition, step)| (partition.into(), step.to))
                .collect()
        };
        skip_to(&mut log, &targets(true)).await?;
        // The offsets that a truncation has freed get a second set of rows, which `audit` must not take for doubles.
        log.amend(|manifest| {
            let truncated = self.moves.iter().filter(|(_, step)| step.is_truncated);
            let landed: Vec<(SourcePartition, i64)> = truncated
                .map(|(&id, _)| (id.into(), manifest.state.next(id.into())))
                .collect();
            for &(partition, next) in &landed {
                manifest.state.record_reuse(partition, next);
            }
            !landed.is_empty()
        })
        .await?;
        if self.resets {
            let (epoch, mut offsets) = (log.manifest().epoch, targets(false));
            if self.is_recreated || log.state().partitions.is_empty() {
                offsets.extend(
                    self.others
                        .iter()
                        .map(|(&partition, &earliest)| (partition.into(), earliest)),
                );
            }
            let manifest = log
                .reset(epoch, |state| {
                    state.move_partitions(&offsets, topic_id.as_deref())
                })
                .await?;
            let is_ours = offsets.iter().all(|(partition, &to)| {
                manifest
                    .state
                    .partitions
                    .get(partition)
                    .is_some_and(|at| at.start == to)
            });
            ensure!(
                is_ours,
                "someone else has just moved {}; look at `lakefeed status`, and try again",
                self.topic
            );
        }
        Ok(())
    }
}

/// Members may have passed a target since the plan was made, and must not be sent back to it.
async fn skip_to(
    log: &mut LakeLog,
    targets: &BTreeMap<SourcePartition, i64>,
) -> anyhow::Result<()> {
    loop {
        let manifest = log.refresh().await?;
        let spans: BTreeMap<_, _> = targets
            .iter()
            .filter_map(|(&id, &to)| Some((id, gap(manifest, id, to)?)))
            .collect();
        let mut batch = LakeBatch::new(manifest.epoch, LakeChange::new(spans));
        if batch.change.spans.is_empty()
            || log.commit(&mut batch).await? == CommitOutcome::Committed
        {
            return Ok(());
        }
    }
}

fn gap(manifest: &LakeManifest, partition: SourcePartition, to: i64) -> Option<Span> {
    let progress = Some(
        manifest
            .state
            .partitions
            .get(&partition)
            .cloned()
            .unwrap_or_default(),
    )
    .filter(|it| it.next < to)?;
    let memory = PartitionMemory {
        deleted_key: None,
        ..progress.memory
    };
    Some(Span {
        gap: true,
        memory,
        ..Span::new(progress.next, to)
    })
}
