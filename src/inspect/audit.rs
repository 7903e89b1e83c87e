//! Shows that each committed offset is in the lake once, is a dead letter, or gives no row.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;

pub use super::tally::OffsetRanges;
use super::tally::{Held, OffsetCounts};
use crate::lake::{DeadLetter, LakeManifest, reader};
use crate::normalize::{Message, instant_millis};
use crate::pipeline::reread::{Rereader, find_truncations};
use crate::pipeline::{MessageOutcome, Pipeline, consume};
use crate::source::kafka::{OffsetSpec, Partitions};
use crate::storage::found;

const LOGS_AT_ONCE: usize = 16;

#[derive(Debug, Default)]
pub struct TopicAudit {
    pub landed: u64,
    pub dead_letters: u64,
    pub without_rows: u64,
    pub missing: OffsetRanges,
    pub doubled: OffsetRanges,
    /// Offsets that were left out, because a truncated log, or a deleted topic of the same name, has rows with the same
    /// ones.
    pub ambiguous: OffsetRanges,
    /// Why the topic could not be audited.
    pub obstacle: Option<String>,
}

#[derive(Deserialize)]
struct Origin<'a> {
    #[serde(borrow)]
    meta_topic: Option<Cow<'a, str>>,
    meta_partition: Option<i32>,
    meta_offset: Option<i64>,
    meta_row: Option<i32>,
    meta_time: Option<Time>,
}

/// The two JSON styles write it differently.
#[derive(Deserialize)]
#[serde(untagged)]
enum Time {
    Millis(i64),
    Text(String),
}

struct Subject {
    manifest: LakeManifest,
    tally: OffsetCounts,
    obstacle: Option<String>,
}

/// With `since`, in epoch milliseconds, older messages and rows are left out.
pub async fn audit(
    pipeline: &Pipeline,
    topics: &Partitions,
    since: Option<i64>,
) -> anyhow::Result<BTreeMap<String, TopicAudit>> {
    // The logs come first: every file that they cover is visible by the time the tables are listed.
    let subjects = stream::iter(topics).map(|(topic, partitions)| async move {
        let manifest = pipeline
            .lake
            .open_log(&pipeline.log_name(topic))
            .await?
            .map(|log| log.manifest().clone());
        let obstacle = match &manifest {
            Some(manifest) => consume::recreation_pause(pipeline, topic, manifest)
                .await?
                .map(|pause| pause.text),
            None => consume::verify_never_read(pipeline, topic, partitions)
                .await
                .err()
                .map(|error| format!("{error:#}")),
        };
        anyhow::Ok((
            topic.clone(),
            Subject {
                manifest: manifest.unwrap_or_default(),
                tally: OffsetCounts::default(),
                obstacle,
            },
        ))
    });
    let mut subjects: BTreeMap<_, _> = subjects
        .buffer_unordered(LOGS_AT_ONCE)
        .try_collect()
        .await?;
    let ends = pipeline
        .cluster
        .available_offsets(topics, OffsetSpec::End)
        .await?;
    for (topic, outage) in ends.outages() {
        subjects
            .entry(topic.to_owned())
            .and_modify(|subject| subject.obstacle = Some(outage));
    }
    let (mut reader, mut audits) = (Rereader::new(pipeline).await?, BTreeMap::new());
    note_truncations(pipeline, &mut subjects)?;
    count_rows(pipeline, &mut subjects, since).await?;
    count_dead_letters(pipeline, &mut subjects, since).await?;
    for (topic, mut subject) in subjects {
        let audit = match subject.obstacle.take() {
            Some(obstacle) => TopicAudit {
                obstacle: Some(obstacle),
                ..TopicAudit::default()
            },
            None => compare(pipeline, &mut reader, &topic, subject, since).await?,
        };
        audits.insert(topic, audit);
    }
    Ok(audits)
}

/// In a truncated partition, rows of the lost messages would pass for those of the new ones at the same offsets.
fn note_truncations(
    pipeline: &Pipeline,
    subjects: &mut BTreeMap<String, Subject>,
) -> anyhow::Result<()> {
    let (mut known, mut unchecked) = (BTreeMap::new(), BTreeMap::new());
    for (topic, subject) in subjects
        .iter()
        .filter(|(_, subject)| subject.obstacle.is_none())
    {
        for (&partition, progress) in &subject.manifest.state.partitions {
            let partition = i32::try_from(partition)?;
            match (progress.truncated_at, progress.leader_epoch) {
                (Some(at), _) => drop(known.insert((topic.clone(), partition), at)),
                (None, Some(last)) => drop(unchecked.insert((topic.clone(), partition), last)),
                (None, None) => {}
            }
        }
    }
    known.extend(find_truncations(pipeline, unchecked)?);
    for ((topic, partition), at) in known {
        if let Some(subject) = subjects.get_mut(&topic) {
            subject.obstacle = Some(
                consume::truncation_pause(pipeline, &topic, &subject.manifest, partition, at).text,
            );
        }
    }
    Ok(())
}

async fn count_rows(
    pipeline: &Pipeline,
    subjects: &mut BTreeMap<String, Subject>,
    since: Option<i64>,
) -> anyhow::Result<()> {
    for name in pipeline.lake.table_names().await? {
        let Some(record) = pipeline.lake.table_record(&name).await? else {
            continue;
        };
        let feeds = record
            .sources
            .iter()
            .filter(|feed| feed.pipeline == pipeline.name && subjects.contains_key(&feed.topic));
        let feeds: Vec<&str> = feeds.map(|feed| feed.topic.as_str()).collect();
        if !record.table.schema.has_meta() {
            for (_, subject) in subjects
                .iter_mut()
                .filter(|(topic, _)| feeds.contains(&topic.as_str()))
            {
                subject.obstacle = Some(format!(
                    "its table {name} has no meta columns to tell where a row came from"
                ));
            }
            continue;
        }
        let files = if feeds.is_empty() {
            None
        } else {
            found(pipeline.lake.root().join(&name).walk().await)?
        };
        for (file, _) in files.into_iter().flatten() {
            reader::each_line(&file, |line| {
                let origin: Origin<'_> = serde_json::from_slice(line)
                    .map_err(|_| anyhow::anyhow!("a line is not a row"))?;
                let time = || match origin.meta_time.as_ref()? {
                    Time::Millis(millis) => Some(*millis),
                    Time::Text(text) => instant_millis(text, None),
                };
                if let (Some(topic), Some(partition), Some(offset)) = (
                    &origin.meta_topic,
                    origin.meta_partition,
                    origin.meta_offset,
                ) && let Some(subject) = subjects
                    .get_mut(&**topic)
                    .filter(|_| since.is_none() || time() >= since)
                {
                    let held = subject.tally.at(partition, offset);
                    held.rows = held.rows.saturating_add(1);
                    held.first_rows = held
                        .first_rows
                        .saturating_add(u8::from(origin.meta_row == Some(0)));
                }
                Ok(())
            })?;
        }
    }
    Ok(())
}

async fn count_dead_letters(
    pipeline: &Pipeline,
    subjects: &mut BTreeMap<String, Subject>,
    since: Option<i64>,
) -> anyhow::Result<()> {
    for file in pipeline.lake.dead_letter_files().await? {
        reader::each_line(&file, |line| {
            let letter = DeadLetter::parse(line, &file)?;
            if let (Some(topic), Some(partition), Some(offset)) =
                (&letter.topic, letter.partition, letter.offset)
                && letter.pipeline.as_ref() == Some(&pipeline.name)
                && Some(letter.rejected_at.as_millisecond()) >= since
                && let Some(subject) = subjects.get_mut(topic)
            {
                let held = subject.tally.at(partition, offset);
                held.dead_letters = held.dead_letters.saturating_add(1);
            }
            Ok(())
        })?;
    }
    Ok(())
}

async fn compare(
    pipeline: &Pipeline,
    reader: &mut Rereader<'_>,
    topic: &str,
    Subject {
        manifest,
        mut tally,
        ..
    }: Subject,
    since: Option<i64>,
) -> anyhow::Result<TopicAudit> {
    let mut audit = TopicAudit::default();
    // `since` is how the old topic's rows are told apart.
    let reused = |partition: i32| {
        manifest
            .state
            .reused
            .get(&partition.into())
            .filter(|_| since.is_none())
            .map_or(0, |&to| to)
    };
    // Doubles show also where Kafka has dropped the message.
    for (partition, offset, held) in tally.iter() {
        if offset >= reused(partition) && (held.first_rows > 1 || held.dead_letters > 1) {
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
        let certain = reused(partition).min(progress.next).max(first);
        audit
            .ambiguous
            .0
            .extend((first < certain).then(|| (partition, Vec::from_iter(Some(first..certain)))));
        ranges.insert(
            partition,
            between_gaps(&manifest, partition, certain..progress.next).into_iter(),
        );
    }
    let mut previous = BTreeMap::new();
    let mut visit = |message: &Message<'_>, verdict: MessageOutcome<'_>| {
        let (partition, offset) = (
            message.partition.unwrap_or_default(),
            message.offset.unwrap_or_default(),
        );
        let follows_its_neighbour = previous.insert(partition, offset) == Some(offset - 1);
        let due = match verdict {
            // Whether a tombstone gave a row depends on the message before it, which Kafka may have dropped.
            _ if message.value.is_none() && !follows_its_neighbour && offset > 0 => 0,
            MessageOutcome::Rows(rows) => rows.iter().filter(|row| Some(row.time) >= since).count(),
            MessageOutcome::Rejected(_) | MessageOutcome::Incompatible(_) => 1,
        };
        match *tally.at(partition, offset) {
            Held {
                rows: rows @ 1.., ..
            } if rows >= due.try_into().unwrap_or(u16::MAX) => audit.landed += 1,
            Held {
                rows: 0,
                dead_letters: 1..,
                ..
            } => audit.dead_letters += 1,
            _ if due == 0 => audit.without_rows += 1,
            _ => audit.missing.add(partition, offset),
        }
        Ok(())
    };
    loop {
        let stretches = ranges
            .iter_mut()
            .filter_map(|(&id, ranges)| Some((id, (ranges.next()?, Default::default()))));
        let stretches: BTreeMap<_, _> = stretches.collect();
        if stretches.is_empty() {
            return Ok(audit);
        }
        reader.read(topic, stretches, &mut visit).await?;
    }
}

/// A gap that an operator has accepted is not read, since it may be a corrupt batch.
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
