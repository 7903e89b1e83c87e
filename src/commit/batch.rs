//! What one commit adds to a log.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{CommitTotals, Connector, Gap, LeaderEpoch, Manifest, SourcePartition, Staged};
use crate::normalize::PartitionMemory;
use crate::storage::FileContent;

const GAPS_KEPT: usize = 1_000;
const BATCH_IDS_KEPT: usize = 16;

/// The offsets `from..to` of one partition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// Where the *reader* stood: the offset that it sought, or the previous batch's `to`. Never the log's own.
    pub from: i64,
    pub to: i64,
    /// The source is known to be past this time, in epoch milliseconds.
    pub watermark: Option<i64>,
    /// The memory at `to`.
    pub memory: PartitionMemory,
    /// These offsets were not read, and an operator has accepted that.
    pub gap: bool,
    /// The leader epoch at `to`.
    pub leader_epoch: Option<LeaderEpoch>,
    /// When its last message was read, in epoch milliseconds.
    pub read_at: Option<i64>,
    pub connector: Option<Connector>,
}

/// Offsets, and the files made from them.
pub struct Batch {
    pub epoch: u64,
    pub spans: BTreeMap<SourcePartition, Span>,
    /// Replaces the log's cursor.
    pub cursor: Option<serde_json::Value>,
    /// Makes the new cursor from the log's and the batch's, where writers of different partitions share one.
    pub merge_cursors: fn(&serde_json::Value, &serde_json::Value) -> serde_json::Value,
    /// Replaces [`Manifest::is_partial`].
    pub is_partial: Option<bool>,
    /// Tells this batch from another with the same offsets, whose files may hold other rows.
    id: String,
    pub files: Vec<NewFile>,
    pub(super) staged: Option<Staged>,
    /// Whether a manifest may name this batch.
    pub(super) offered: bool,
    pub(super) late_rows: u64,
}

pub struct NewFile {
    /// Relative to the lake.
    pub path: String,
    pub kind: FileKind,
    pub records: u64,
    /// A guess, until the file has been uploaded.
    pub bytes: AtomicU64,
    /// The end of the directory's day or hour, if it is to get a marker.
    pub period_end: Option<i64>,
    /// Gives the bytes, as often as an upload has to be repeated.
    pub content: Box<dyn Fn() -> FileContent + Send + Sync>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Rows,
    DeadLetters,
    Schema,
}

impl Span {
    pub fn new(from: i64, to: i64) -> Self {
        Self {
            from,
            to,
            ..Self::default()
        }
    }
}

impl Batch {
    /// A batch without files.
    pub fn new(epoch: u64, spans: BTreeMap<SourcePartition, Span>) -> Self {
        Self {
            epoch,
            spans,
            cursor: None,
            is_partial: None,
            merge_cursors: |_, own| own.clone(),
            id: super::random_id().split_off(16),
            files: Vec::new(),
            staged: None,
            offered: false,
            late_rows: 0,
        }
    }

    /// Makes a new batch of a stale one, for a writer that knows that its offsets have not been committed.
    pub fn in_epoch(self, epoch: u64) -> Self {
        Self {
            files: self.files,
            cursor: self.cursor,
            is_partial: self.is_partial,
            merge_cursors: self.merge_cursors,
            ..Self::new(epoch, self.spans)
        }
    }

    /// Late rows are known only once the batch is committed.
    pub fn totals(&self) -> CommitTotals {
        let records = |kind| {
            self.files
                .iter()
                .filter(|file| file.kind == kind)
                .map(|file| file.records)
                .sum()
        };
        CommitTotals {
            rows: records(FileKind::Rows),
            late_rows: self.late_rows,
            dead_letters: records(FileKind::DeadLetters),
            files: self.files.len() as u64,
            bytes: self
                .files
                .iter()
                .map(|file| file.bytes.load(Ordering::Relaxed))
                .sum(),
        }
    }

    /// Where its files go, relative to the lake.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.files.iter().map(|file| file.path.as_str())
    }

    pub(super) fn fits(&self, manifest: &Manifest) -> bool {
        self.epoch == manifest.epoch
            && self
                .spans
                .iter()
                .all(|(&partition, span)| span.from == manifest.next(partition))
    }

    pub(super) fn is_committed_in(&self, manifest: &Manifest) -> bool {
        manifest.recent_batches.contains(&self.id)
    }

    pub(super) fn apply(&mut self, manifest: &mut Manifest) {
        let passed = manifest.watermark();
        self.late_rows = 0;
        for file in &self.files {
            let Some(end) = file.period_end else { continue };
            manifest.unmarked.insert(file.directory().to_owned(), end);
            if Some(end) <= passed {
                self.late_rows += file.records;
            }
        }
        // One message from the future must not close the days before it.
        let now = manifest.committed_at.as_millisecond();
        for (&partition, span) in &self.spans {
            let progress = manifest.partitions.entry(partition).or_default();
            progress.watermark = progress
                .watermark
                .max(span.watermark.map(|time| time.min(now)));
            progress.read_at = span.read_at.or(progress.read_at);
            if span.to > span.from {
                progress.next = span.to;
                progress.memory = span.memory.clone();
                progress.leader_epoch = span.leader_epoch;
                progress.is_start_unknown = false;
                progress.pause = None;
                manifest
                    .marked_last
                    .retain(|_, end| Some(*end) > span.watermark);
            }
            if let Some(Connector {
                name,
                database,
                passed,
            }) = &span.connector
            {
                Connector::note(
                    &mut manifest.connector,
                    name,
                    database,
                    passed.map(|time| time.min(now)),
                );
            }
            if span.gap {
                manifest.gaps.push(Gap {
                    partition,
                    from: span.from,
                    to: span.to,
                });
            }
        }
        manifest
            .gaps
            .drain(..manifest.gaps.len().saturating_sub(GAPS_KEPT));
        if let Some(cursor) = &self.cursor {
            manifest.cursor = (self.merge_cursors)(&manifest.cursor, cursor);
        }
        manifest.is_partial = self.is_partial.unwrap_or(manifest.is_partial);
        manifest.totals += self.totals();
        manifest.batch = self.staged.clone();
        manifest.recent_batches.push(self.id.clone());
        manifest
            .recent_batches
            .drain(..manifest.recent_batches.len().saturating_sub(BATCH_IDS_KEPT));
    }
}

impl NewFile {
    pub(super) fn directory(&self) -> &str {
        self.path
            .rsplit_once('/')
            .map_or("", |(directory, _)| directory)
    }

    /// The directory directly under the lake that holds the file.
    pub(super) fn table(&self) -> &str {
        self.path.split_once('/').map_or("", |(table, _)| table)
    }
}
