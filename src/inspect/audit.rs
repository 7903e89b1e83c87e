//! Checks that each committed offset is in the lake once, is a dead letter, or gives no row.
//!
//! It first counts the offsets in the lake's files. It then reads the topic again, to see what each message should
//! have given.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;

pub(crate) use super::offset_counts::OffsetRanges;
use super::offset_counts::{OffsetCount, OffsetCounts};
use crate::lake::{DeadLetter, LakeManifest, reader};
use crate::normalize::{Message, instant_millis};
use crate::pipeline::reread::{PartitionRange, Rereader, find_truncations};
use crate::pipeline::{MessageOutcome, Pipeline, consume};
use crate::source::kafka::{OffsetSpec, Partitions};
use crate::storage::found;

const LOGS_AT_ONCE: usize = 16;

/// What the audit of one topic has found. All its counts are of messages.
#[derive(Debug, Default)]
pub(crate) struct TopicAudit {
    pub landed: u64,
    pub dead_letters: u64,
    /// The messages that rightly gave no row, such as heartbeats.
    pub without_rows: u64,
    pub missing: OffsetRanges,
    pub doubled: OffsetRanges,
    /// Offsets that were left out, because a truncated log, or a deleted topic of the same name, has rows with the same
    /// ones.
    pub ambiguous: OffsetRanges,
    /// Why the topic could not be audited.
    pub obstacle: Option<String>,
}

/// The meta columns that tell which message a row came from.
#[derive(Deserialize)]
struct MetaColumns<'a> {
    #[serde(borrow)]
    meta_topic: Option<Cow<'a, str>>,
    meta_partition: Option<i32>,
    meta_offset: Option<i64>,
    meta_row: Option<i32>,
    meta_time: Option<RowTime>,
}

/// A row's `meta_time`. Hadoop's style of JSON has a number, and the standard style has text.
#[derive(Deserialize)]
#[serde(untagged)]
enum RowTime {
    Millis(i64),
    Text(String),
}

/// What the lake says about a topic, before that is compared with Kafka.
struct AuditedTopic {
    manifest: LakeManifest,
    counts: OffsetCounts,
    obstacle: Option<String>,
}

impl MetaColumns<'_> {
    /// The row's `meta_time` in epoch milliseconds.
    fn time(&self) -> Option<i64> {
        match self.meta_time.as_ref()? {
            RowTime::Millis(millis) => Some(*millis),
            RowTime::Text(text) => instant_millis(text, None),
        }
    }
}

impl AuditedTopic {
    /// Reads the topic's commit log, and checks that the topic in Kafka is the one that the log is about.
    async fn read(
        pipeline: &Pipeline,
        topic: &str,
        partitions: &BTreeSet<i32>,
    ) -> anyhow::Result<Self> {
        let log = pipeline.lake.open_log(&pipeline.log_name(topic)).await?;
        let manifest = log.map(|log| log.manifest().clone());
        let obstacle = match &manifest {
            Some(manifest) => {
                let pause = consume::recreation_pause(pipeline, topic, manifest).await?;
                pause.map(|pause| pause.text)
            }
            None => {
                let verified = consume::verify_never_read(pipeline, topic, partitions).await;
                verified.err().map(|error| format!("{error:#}"))
            }
        };
        Ok(Self {
            manifest: manifest.unwrap_or_default(),
            counts: OffsetCounts::default(),
            obstacle,
        })
    }
}

/// Audits `topics`. With `since`, in epoch milliseconds, older messages and rows are left out.
pub(crate) async fn audit(
    pipeline: &Pipeline,
    topics: &Partitions,
    since: Option<i64>,
) -> anyhow::Result<BTreeMap<String, TopicAudit>> {
    // The logs come first: every file that they cover is visible by the time the tables are listed.
    let mut audited: BTreeMap<_, _> = stream::iter(topics)
        .map(|(topic, partitions)| async move {
            anyhow::Ok((
                topic.clone(),
                AuditedTopic::read(pipeline, topic, partitions).await?,
            ))
        })
        .buffer_unordered(LOGS_AT_ONCE)
        .try_collect()
        .await?;
    let ends = pipeline
        .cluster
        .available_offsets(topics, OffsetSpec::End)
        .await?;
    for (topic, outage) in ends.outages() {
        if let Some(state) = audited.get_mut(topic) {
            state.obstacle = Some(outage);
        }
    }
    let mut reader = Rereader::new(pipeline).await?;
    note_truncations(pipeline, &mut audited)?;
    count_rows(pipeline, &mut audited, since).await?;
    count_dead_letters(pipeline, &mut audited, since).await?;
    let mut audits = BTreeMap::new();
    for (topic, mut state) in audited {
        let audit = match state.obstacle.take() {
            Some(obstacle) => TopicAudit {
                obstacle: Some(obstacle),
                ..TopicAudit::default()
            },
            None => compare_with_kafka(pipeline, &mut reader, &topic, state, since).await?,
        };
        audits.insert(topic, audit);
    }
    Ok(audits)
}

/// Excludes each topic that has a truncated partition. Rows of the lost messages would pass for those of the new
/// ones at the same offsets.
fn note_truncations(
    pipeline: &Pipeline,
    audited: &mut BTreeMap<String, AuditedTopic>,
) -> anyhow::Result<()> {
    let mut known = BTreeMap::new();
    let mut unchecked = BTreeMap::new();
    for (topic, state) in audited.iter().filter(|(_, state)| state.obstacle.is_none()) {
        for (&partition, progress) in &state.manifest.state.partitions {
            let partition = i32::try_from(partition)?;
            if let Some(at) = progress.truncated_at {
                known.insert((topic.clone(), partition), at);
            } else if let Some(last) = progress.leader_epoch {
                unchecked.insert((topic.clone(), partition), last);
            }
        }
    }
    known.extend(find_truncations(pipeline, unchecked)?);
    for ((topic, partition), at) in known {
        if let Some(state) = audited.get_mut(&topic) {
            state.obstacle = Some(
                consume::truncation_pause(pipeline, &topic, &state.manifest, partition, at).text,
            );
        }
    }
    Ok(())
}

async fn count_rows(
    pipeline: &Pipeline,
    audited: &mut BTreeMap<String, AuditedTopic>,
    since: Option<i64>,
) -> anyhow::Result<()> {
    for name in pipeline.lake.table_names().await? {
        let Some(record) = pipeline.lake.table_record(&name).await? else {
            continue;
        };
        let topics: Vec<&str> = record
            .sources
            .iter()
            .filter(|source| {
                source.pipeline == pipeline.name && audited.contains_key(&source.topic)
            })
            .map(|source| source.topic.as_str())
            .collect();
        if topics.is_empty() {
            continue;
        }
        if !record.table.schema.has_meta() {
            for topic in topics {
                if let Some(state) = audited.get_mut(topic) {
                    state.obstacle = Some(format!(
                        "its table {name} has no meta columns to tell where a row came from"
                    ));
                }
            }
            continue;
        }
        let files = found(pipeline.lake.root().join(&name).walk().await)?;
        for (file, _) in files.unwrap_or_default() {
            reader::each_line(&file, |line| count_row(line, audited, since))?;
        }
    }
    Ok(())
}

fn count_row(
    line: &[u8],
    audited: &mut BTreeMap<String, AuditedTopic>,
    since: Option<i64>,
) -> anyhow::Result<()> {
    let origin: MetaColumns<'_> =
        serde_json::from_slice(line).map_err(|_| anyhow::anyhow!("a line is not a row"))?;
    if let Some(topic) = &origin.meta_topic
        && let Some(partition) = origin.meta_partition
        && let Some(offset) = origin.meta_offset
        && let Some(state) = audited.get_mut(&**topic)
        && (since.is_none() || origin.time() >= since)
    {
        let count = state.counts.get_mut(partition, offset);
        count.rows = count.rows.saturating_add(1);
        if origin.meta_row == Some(0) {
            count.first_rows = count.first_rows.saturating_add(1);
        }
    }
    Ok(())
}

async fn count_dead_letters(
    pipeline: &Pipeline,
    audited: &mut BTreeMap<String, AuditedTopic>,
    since: Option<i64>,
) -> anyhow::Result<()> {
    for file in pipeline.lake.dead_letter_files().await? {
        reader::each_line(&file, |line| {
            let letter = DeadLetter::parse(line, &file)?;
            if let (Some(topic), Some(partition), Some(offset)) =
                (&letter.topic, letter.partition, letter.offset)
                && letter.pipeline.as_ref() == Some(&pipeline.name)
                && Some(letter.rejected_at.as_millisecond()) >= since
                && let Some(state) = audited.get_mut(topic)
            {
                let count = state.counts.get_mut(partition, offset);
                count.dead_letters = count.dead_letters.saturating_add(1);
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// Reads the topic's committed messages again, and looks each one up in what the lake holds.
async fn compare_with_kafka(
    pipeline: &Pipeline,
    reader: &mut Rereader<'_>,
    topic: &str,
    state: AuditedTopic,
    since: Option<i64>,
) -> anyhow::Result<TopicAudit> {
    let AuditedTopic {
        manifest,
        mut counts,
        ..
    } = state;
    let mut audit = TopicAudit::default();
    // Below this offset, the lake may also hold rows of an earlier log. With `since`, their time tells them apart.
    let reused_until = |partition: i32| {
        manifest
            .state
            .reused
            .get(&partition.into())
            .filter(|_| since.is_none())
            .map_or(0, |&to| to)
    };
    // The lake alone shows what has landed twice, even if Kafka has dropped the message since.
    for (partition, offset, count) in counts.iter() {
        if offset >= reused_until(partition) && (count.first_rows > 1 || count.dead_letters > 1) {
            audit.doubled.add(partition, offset);
        }
    }
    let partitions = manifest
        .state
        .partitions
        .keys()
        .filter_map(|&partition| partition.try_into().ok())
        .collect();
    let point = since.map_or(OffsetSpec::Earliest, OffsetSpec::Time);
    let starts = pipeline
        .cluster
        .topic_offsets(topic, &partitions, point)
        .await?;
    let mut ranges = BTreeMap::new();
    for (partition, first) in starts {
        let Some(progress) = manifest.state.partitions.get(&partition.into()) else {
            continue;
        };
        let first = first.max(progress.start);
        let certain = reused_until(partition).min(progress.next).max(first);
        if first < certain {
            audit
                .ambiguous
                .0
                .entry(partition)
                .or_default()
                .push(first..certain);
        }
        ranges.insert(
            partition,
            between_gaps(&manifest, partition, certain..progress.next).into_iter(),
        );
    }
    let mut previous = BTreeMap::new();
    let mut visit = |message: &Message<'_>, outcome: MessageOutcome<'_>| {
        let partition = message.partition.unwrap_or_default();
        let offset = message.offset.unwrap_or_default();
        let follows_its_neighbour = previous.insert(partition, offset) == Some(offset - 1);
        let expected_rows = match outcome {
            // Whether a tombstone gave a row depends on the message before it, which Kafka may have dropped.
            _ if message.value.is_none() && !follows_its_neighbour && offset > 0 => 0,
            MessageOutcome::Rows(rows) => rows.iter().filter(|row| Some(row.time) >= since).count(),
            MessageOutcome::Rejected(_) | MessageOutcome::Incompatible(_) => 1,
        };
        match *counts.get_mut(partition, offset) {
            OffsetCount {
                rows: rows @ 1.., ..
            } if rows >= expected_rows.try_into().unwrap_or(u16::MAX) => audit.landed += 1,
            OffsetCount {
                rows: 0,
                dead_letters: 1..,
                ..
            } => audit.dead_letters += 1,
            _ if expected_rows == 0 => audit.without_rows += 1,
            _ => audit.missing.add(partition, offset),
        }
        Ok(())
    };
    // A reader takes one range of each partition at a time.
    loop {
        let next_ranges: BTreeMap<_, _> = ranges
            .iter_mut()
            .filter_map(|(&partition, ranges)| {
                Some((partition, PartitionRange::new(ranges.next()?)))
            })
            .collect();
        if next_ranges.is_empty() {
            return Ok(audit);
        }
        reader.read(topic, next_ranges, &mut visit)?;
    }
}

/// Cuts out of `rest` the gaps that an operator has accepted. Those are not read, since one may be a corrupt batch.
fn between_gaps(manifest: &LakeManifest, partition: i32, mut rest: Range<i64>) -> Vec<Range<i64>> {
    let mut ranges = Vec::new();
    for gap in manifest
        .state
        .gaps
        .iter()
        .filter(|gap| gap.partition == i64::from(partition))
    {
        ranges.push(rest.start..gap.from.min(rest.end));
        rest.start = rest.start.max(gap.to);
    }
    ranges.push(rest);
    ranges
}
