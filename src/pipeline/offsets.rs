//! The `offsets` command, which moves where a topic's partitions go on from. That is a commit like any other, so members
//! may be running.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{bail, ensure};

use super::reread::find_truncations;
use super::writer::{LakeWriter, MarkerDuty, ONE_ATTEMPT};
use crate::commit::CommitOutcome;
use crate::error::ErrorKind;
use crate::lake::{LakeBatch, LakeChange, LakeManifest, LakeState, SourcePartition, Span};
use crate::normalize::PartitionMemory;
use crate::pipeline::{Pipeline, consume};
use crate::source::kafka::{Cluster, OffsetSpec, by_topic};

/// Where an operator wants partitions to go on from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum OffsetTarget {
    Earliest,
    Latest,
    Offset(i64),
    /// The first message from this time on, in epoch milliseconds, or else the partition's end.
    Time(i64),
    /// Where this consumer group stands, or else the earliest offset.
    Group(String),
    /// The earliest offset, for the partitions that retention has overtaken.
    PastGap,
}

/// The moves for one topic, which the operator is shown before they are applied.
pub(crate) struct OffsetPlan {
    pub topic: String,
    pub moves: BTreeMap<i32, OffsetMove>,
    /// The log's offsets are those of a topic that was deleted.
    pub is_recreated: bool,
    /// Whether to start a new epoch. That is done even if every move is forward, because only a reset says that someone
    /// has chosen the start, which a second pipeline into one table needs.
    resets: bool,
    /// Where the partitions that are not moved begin, if this plan is the topic's first start.
    other_starts: BTreeMap<i32, i64>,
}

/// How one partition moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct OffsetMove {
    /// Where the partition stands, if the log knows it. In a truncated one, that is the first offset whose message is new.
    pub from: Option<i64>,
    is_truncated: bool,
    pub to: i64,
    /// The first offset that this pipeline has landed, else the first that Kafka has.
    pub first: i64,
}

impl OffsetMove {
    /// How many offsets will land a second time.
    pub(crate) fn repeated(&self) -> i64 {
        self.from
            .map_or(0, |from| from - self.to.max(self.first))
            .max(0)
    }

    /// How many offsets will never land.
    pub(crate) fn skipped(&self) -> i64 {
        self.from.map_or(0, |from| self.to - from).max(0)
    }

    fn is_forward(&self) -> bool {
        !self.is_truncated && self.from.is_some_and(|from| from <= self.to)
    }
}

/// Works out how `partitions` of a topic would move to `target`. It changes nothing.
pub(crate) async fn plan(
    pipeline: &Pipeline,
    topic: &str,
    partitions: &BTreeSet<i32>,
    target: &OffsetTarget,
) -> anyhow::Result<OffsetPlan> {
    let cluster = &pipeline.cluster;
    let name = pipeline.log_name(topic);
    let manifest = pipeline
        .lake
        .read_manifest(&name)
        .await?
        .unwrap_or_default();
    let recreated = consume::recreation_pause(pipeline, topic, &manifest).await?;
    if let Some(pause) = &recreated
        && *target == OffsetTarget::PastGap
    {
        bail!("topic {topic}: {pause}");
    }
    let is_recreated = recreated.is_some();
    // The offsets of a deleted topic say nothing about the new one.
    let mut landed = if is_recreated {
        LakeState::default()
    } else {
        manifest.state
    };
    let earliest = cluster
        .topic_offsets(topic, partitions, OffsetSpec::Earliest)
        .await?;
    let ends = cluster
        .topic_offsets(topic, partitions, OffsetSpec::End)
        .await?;
    let mut other_starts = BTreeMap::new();
    if landed.partitions.is_empty() {
        let unnamed = &cluster.partitions(topic).await? - partitions;
        other_starts = cluster
            .available_offsets(&by_topic(topic, &unnamed), OffsetSpec::Earliest)
            .await?
            .take(topic);
    } else {
        landed.add_partitions(partitions, &earliest);
    }
    if matches!(target, OffsetTarget::Offset(_)) && !is_recreated {
        add_unrecorded_truncations(pipeline, topic, partitions, &mut landed)?;
    }
    let wanted = match target {
        OffsetTarget::Earliest | OffsetTarget::PastGap => earliest.clone(),
        OffsetTarget::Latest => ends.clone(),
        OffsetTarget::Offset(offset) => partitions
            .iter()
            .map(|&partition| (partition, *offset))
            .collect(),
        OffsetTarget::Time(millis) => {
            let at_time = OffsetSpec::Time(*millis);
            let mut wanted = ends.clone();
            wanted.extend(cluster.topic_offsets(topic, partitions, at_time).await?);
            wanted
        }
        OffsetTarget::Group(group) => {
            let mut wanted = earliest.clone();
            wanted.extend(group_offsets(pipeline, group, topic, partitions).await?);
            wanted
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
        let progress = landed.partitions.get(&partition.into());
        let step = OffsetMove {
            from: progress.map(|progress| progress.truncated_at.unwrap_or(progress.next)),
            is_truncated: progress.is_some_and(|progress| progress.truncated_at.is_some()),
            to,
            first: progress.map_or(first, |progress| progress.start),
        };
        if *target != OffsetTarget::PastGap || step.skipped() > 0 {
            moves.insert(partition, step);
        }
    }
    let resets = *target != OffsetTarget::PastGap || moves.values().any(|step| step.is_truncated);
    Ok(OffsetPlan {
        topic: topic.to_owned(),
        moves,
        is_recreated,
        resets,
        other_starts,
    })
}

/// The offsets that another consumer group has committed for a topic.
async fn group_offsets(
    pipeline: &Pipeline,
    group: &str,
    topic: &str,
    partitions: &BTreeSet<i32>,
) -> anyhow::Result<BTreeMap<i32, i64>> {
    let mut offsets = Cluster::new(&pipeline.kafka, group)?
        .group_offsets(&by_topic(topic, partitions))
        .await?;
    offsets.remove(topic).ok_or_else(|| {
        ErrorKind::Usage.because(format_args!("the group {group} has no offsets for {topic}"))
    })
}

/// Asks Kafka for the truncations that no member has met and recorded yet. `audit` names an offset to go on from for
/// those too, so the plan must know them.
fn add_unrecorded_truncations(
    pipeline: &Pipeline,
    topic: &str,
    partitions: &BTreeSet<i32>,
    landed: &mut LakeState,
) -> anyhow::Result<()> {
    let unchecked = partitions.iter().filter_map(|&partition| {
        let progress = landed.partitions.get(&partition.into())?;
        if progress.truncated_at.is_some() {
            return None;
        }
        Some(((topic.to_owned(), partition), progress.leader_epoch?))
    });
    for ((_, partition), at) in find_truncations(pipeline, unchecked.collect())? {
        let progress = landed.partitions.entry(partition.into()).or_default();
        progress.truncated_at = Some(at);
    }
    Ok(())
}

impl OffsetPlan {
    /// Commits the moves to the topic's log. A move forward is an ordinary commit that records a gap. The others need a
    /// reset, which voids the members' open batches.
    pub(crate) async fn apply(&self, pipeline: &Pipeline) -> anyhow::Result<()> {
        let lake = &pipeline.lake;
        let topic_id = pipeline.cluster.topic_id(&self.topic).await?;
        let name = pipeline.log_name(&self.topic);
        let log = lake.open_or_create_log(&name, topic_id.clone()).await?;
        let mut writer = LakeWriter::new(lake, log, MarkerDuty::LeftToRun, None, ONE_ATTEMPT);
        skip_to(&mut writer, &self.targets(OffsetMove::is_forward)).await?;
        self.record_reused_offsets(&mut writer).await?;
        if self.resets {
            self.reset(&mut writer, topic_id.as_deref()).await?;
        }
        Ok(())
    }

    /// The offsets that a truncation has freed get a second set of rows, which `audit` must not take for doubles.
    async fn record_reused_offsets(&self, writer: &mut LakeWriter) -> anyhow::Result<()> {
        let truncated = self.targets(|step| step.is_truncated);
        let record = |manifest: &mut LakeManifest| {
            for &partition in truncated.keys() {
                let landed_end = manifest.state.next(partition);
                manifest.state.record_reuse(partition, landed_end);
            }
            !truncated.is_empty()
        };
        writer.amend(record).await
    }

    async fn reset(&self, writer: &mut LakeWriter, topic_id: Option<&str>) -> anyhow::Result<()> {
        let mut offsets = self.targets(|step| !step.is_forward());
        if self.is_recreated || writer.manifest().state.partitions.is_empty() {
            for (&partition, &earliest) in &self.other_starts {
                offsets.insert(partition.into(), earliest);
            }
        }
        let epoch = writer.manifest().epoch;
        writer
            .reset(epoch, |state| state.move_partitions(&offsets, topic_id))
            .await?;
        let partitions = &writer.manifest().state.partitions;
        let is_ours = offsets.iter().all(|(partition, &to)| {
            partitions
                .get(partition)
                .is_some_and(|progress| progress.start == to)
        });
        ensure!(
            is_ours,
            "someone else has just moved {}; look at `lakefeed status`, and try again",
            self.topic
        );
        Ok(())
    }

    /// The new offsets of the partitions whose move is `chosen`.
    fn targets(&self, chosen: impl Fn(&OffsetMove) -> bool) -> BTreeMap<SourcePartition, i64> {
        self.moves
            .iter()
            .filter(|(_, step)| chosen(step))
            .map(|(&partition, step)| (partition.into(), step.to))
            .collect()
    }
}

/// Commits a gap up to each target. Members may have passed a target since the plan was made, and are not sent back to it.
async fn skip_to(
    writer: &mut LakeWriter,
    targets: &BTreeMap<SourcePartition, i64>,
) -> anyhow::Result<()> {
    loop {
        writer.refresh().await?;
        let manifest = writer.manifest();
        let spans: BTreeMap<_, _> = targets
            .iter()
            .filter_map(|(&id, &to)| Some((id, gap_up_to(&manifest.state, id, to)?)))
            .collect();
        if spans.is_empty() {
            return Ok(());
        }
        let mut batch = LakeBatch::new(manifest.epoch, LakeChange::new(spans));
        if writer.commit(&mut batch).await? == CommitOutcome::Committed {
            return Ok(());
        }
    }
}

/// The span that passes over a partition's offsets before `to`, unless the partition is there already.
fn gap_up_to(state: &LakeState, partition: SourcePartition, to: i64) -> Option<Span> {
    let progress = state
        .partitions
        .get(&partition)
        .cloned()
        .unwrap_or_default();
    if progress.next >= to {
        return None;
    }
    // The message after the gap does not follow the last one that landed, so it cannot be that one's tombstone.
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
