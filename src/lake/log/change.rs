//! What one commit changes in the lake: the offsets that it covers, and the files that were made from them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use jiff::Timestamp;
use serde_json::Value;

use super::{CommitTotals, Connector, Gap, LakeState, LeaderEpoch, SourcePartition};
use crate::commit::{AccessRule, FileUpload, StateChange};
use crate::normalize::PartitionMemory;
use crate::storage::FileContent;

const GAPS_KEPT: usize = 1_000;

/// Ranges of offsets, and the files that were made from them.
pub struct LakeChange {
    pub spans: BTreeMap<SourcePartition, Span>,
    pub files: Vec<NewFile>,
    /// The new [`LakeState::cursor`], unless the cursor stays as it is.
    pub cursor: Option<Value>,
    /// Makes the cursor to store from the stored one and this change's, for writers of different partitions that share
    /// one cursor. By default this change's replaces the stored one.
    pub merge_cursors: fn(&Value, &Value) -> Value,
    /// The new [`LakeState::is_partial`], unless that stays as it is.
    pub is_partial: Option<bool>,
    late_rows: u64,
}

/// The offsets `from..to` of one partition, and what reading them has shown. Times are in epoch milliseconds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// Where the *reader* stood: the offset that it sought, or the previous batch's `to`. Taking it from the log instead
    /// would hide the loss of an earlier batch.
    pub from: i64,
    pub to: i64,
    /// The source is known to be past this time.
    pub watermark: Option<i64>,
    /// The normalizer's memory of the partition at `to`.
    pub memory: PartitionMemory,
    /// These offsets were not read, and an operator has accepted that.
    pub gap: bool,
    /// The leader epoch at `to`.
    pub leader_epoch: Option<LeaderEpoch>,
    /// When the span's last message was read.
    pub read_at: Option<i64>,
    pub connector: Option<Connector>,
}

/// A closed file that waits to be uploaded.
pub struct NewFile {
    /// The final path, relative to the lake.
    pub path: String,
    pub kind: FileKind,
    pub records: u64,
    /// The file's size, which is an estimate until the file has been uploaded.
    pub bytes: AtomicU64,
    /// The end of the directory's day or hour, if the directory is to get a marker.
    pub period_end: Option<i64>,
    /// Produces the bytes. It is called again if an upload has to be repeated.
    pub content: Box<dyn Fn() -> FileContent + Send + Sync>,
}

/// What a file holds, which decides how it is counted and who may read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Rows,
    DeadLetters,
    /// A table's schema, or a load log's archive.
    Metadata,
}

impl LakeChange {
    /// A change that has no files yet.
    pub fn new(spans: BTreeMap<SourcePartition, Span>) -> Self {
        Self {
            spans,
            files: Vec::new(),
            cursor: None,
            merge_cursors: |_stored, own| own.clone(),
            is_partial: None,
            late_rows: 0,
        }
    }

    /// What this change lands. The late rows and the exact bytes are known only once it is committed.
    pub fn totals(&self) -> CommitTotals {
        let mut totals = CommitTotals {
            late_rows: self.late_rows,
            ..CommitTotals::default()
        };
        for file in &self.files {
            totals.files += 1;
            totals.bytes += file.bytes.load(Ordering::Relaxed);
            match file.kind {
                FileKind::Rows => totals.rows += file.records,
                FileKind::DeadLetters => totals.dead_letters += file.records,
                FileKind::Metadata => {}
            }
        }
        totals
    }

    /// The final paths of the files, relative to the lake.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.files.iter().map(|file| file.path.as_str())
    }
}

impl StateChange for LakeChange {
    type State = LakeState;

    fn fits(&self, state: &LakeState) -> bool {
        self.spans
            .iter()
            .all(|(&partition, span)| span.from == state.next(partition))
    }

    fn apply(&mut self, state: &mut LakeState, now: Timestamp) {
        let passed = state.watermark();
        self.late_rows = 0;
        for file in &self.files {
            let Some(end) = file.period_end else { continue };
            state.unmarked.insert(file.directory().to_owned(), end);
            if Some(end) <= passed {
                self.late_rows += file.records;
            }
        }
        for (&partition, span) in &self.spans {
            span.apply(partition, state, now);
        }
        let surplus = state.gaps.len().saturating_sub(GAPS_KEPT);
        state.gaps.drain(..surplus);
        if let Some(cursor) = &self.cursor {
            state.cursor = (self.merge_cursors)(&state.cursor, cursor);
        }
        state.is_partial = self.is_partial.unwrap_or(state.is_partial);
        state.totals += self.totals();
    }

    /// Names the first partition that moves, and its offset. [`LakeState`] reads this text back.
    fn start(&self) -> Option<String> {
        let (partition, span) = self.spans.iter().find(|(_, span)| span.to > span.from)?;
        Some(format!("{partition}_{}", span.from))
    }

    fn files(&self) -> Vec<FileUpload<'_>> {
        self.files.iter().map(NewFile::upload).collect()
    }
}

impl Span {
    pub fn new(from: i64, to: i64) -> Self {
        Self {
            from,
            to,
            ..Self::default()
        }
    }

    fn apply(&self, partition: SourcePartition, state: &mut LakeState, now: Timestamp) {
        // One message from the future must not close the days before it.
        let capped = |time: Option<i64>| time.map(|time| time.min(now.as_millisecond()));
        let progress = state.partitions.entry(partition).or_default();
        progress.watermark = progress.watermark.max(capped(self.watermark));
        progress.read_at = self.read_at.or(progress.read_at);
        if self.to > self.from {
            progress.next = self.to;
            progress.memory = self.memory.clone();
            progress.leader_epoch = self.leader_epoch;
            progress.is_start_unknown = false;
            progress.pause = None;
            // A message from after a period shows that its marker did not come from a wrong clock.
            state
                .marked_last
                .retain(|_, end| Some(*end) > self.watermark);
        }
        if let Some(connector) = &self.connector {
            Connector::note(
                &mut state.connector,
                &connector.name,
                &connector.database,
                capped(connector.passed),
            );
        }
        if self.gap {
            state.gaps.push(Gap {
                partition,
                from: self.from,
                to: self.to,
            });
        }
    }
}

impl NewFile {
    /// A small file of [`FileKind::Metadata`] whose bytes are at hand.
    pub fn metadata(path: String, content: impl Into<Bytes>) -> Self {
        let content: Bytes = content.into();
        Self {
            path,
            kind: FileKind::Metadata,
            records: 0,
            bytes: AtomicU64::new(content.len() as u64),
            period_end: None,
            content: Box::new(move || FileContent::of(content.clone())),
        }
    }

    fn directory(&self) -> &str {
        self.path
            .rsplit_once('/')
            .map_or("", |(directory, _)| directory)
    }

    fn upload(&self) -> FileUpload<'_> {
        FileUpload {
            path: &self.path,
            access: match self.kind {
                FileKind::Rows => AccessRule::Inherited,
                FileKind::DeadLetters => AccessRule::Private,
                FileKind::Metadata => AccessRule::StorageDefault,
            },
            bytes: &self.bytes,
            content: &*self.content,
        }
    }
}
