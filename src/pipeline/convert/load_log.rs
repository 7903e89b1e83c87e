//! A table's load log, which records the files that `convert` has landed, so that none lands twice.
//!
//! In that log a file is a partition, named by a hash of its content and of `--as-of`. Its offset is 0 until it has
//! landed, and then 1 plus the number of its messages that were rejected.

use std::collections::BTreeMap;
use std::io::{self, Read};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Setup;
use super::blocking_writer::{ANOTHER_RUN, BlockingLakeWriter};
use crate::commit::CommitOutcome;
use crate::lake::{Lake, LakeBatch, LakeChange, LogName, SourcePartition, Span, TableRegistry};

/// One run's view of the load log, and the inputs that it is about to commit there.
pub(super) struct LoadLog {
    pub writer: BlockingLakeWriter,
    /// The cursor that the next commit stores.
    pub cursor: LoadCursor,
    /// The offset of every input that had landed when the log was last read.
    offsets: BTreeMap<SourcePartition, i64>,
    /// The log's epoch at that time. While the log is in this epoch, it refuses any input that has landed since.
    epoch: u64,
    /// The inputs whose rows are all in the writer's open files.
    finished_inputs: BTreeMap<SourcePartition, Span>,
}

/// What the load log keeps besides its files. Every later release must be able to read this form.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct LoadCursor {
    /// Whether change events have been loaded, which an extract must not overrule.
    #[serde(rename = "changes")]
    pub has_changes: bool,
    /// The offset of the next message. Offsets go on from load to load, because they order the changes of one instant.
    #[serde(rename = "messages")]
    pub next_message: i64,
}

/// Whether a run has more to commit. Its directories get no markers while it has.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LoadPhase {
    MoreToCome,
    Last,
}

impl LoadLog {
    pub(crate) fn open(setup: &Setup, lake: &Lake, tables: TableRegistry) -> anyhow::Result<Self> {
        let table = setup.table()?;
        let name = LogName::Load { table: &table };
        let log = setup
            .runtime
            .block_on(lake.open_or_create_log(&name, None))?;
        let cursor = Option::deserialize(&log.state().cursor).context("the load log is damaged")?;
        let writer = BlockingLakeWriter::new(setup, lake, log, tables);
        Ok(Self {
            cursor: cursor.unwrap_or_default(),
            offsets: writer.all_offsets()?,
            epoch: writer.manifest().epoch,
            finished_inputs: BTreeMap::new(),
            writer,
        })
    }

    /// If `input` has landed before, returns how many of its messages were rejected then.
    pub(crate) fn rejections_of_landed(&self, input: SourcePartition) -> Option<u64> {
        let offset = *self.offsets.get(&input)?;
        u64::try_from(offset - 1).ok()
    }

    pub(crate) fn has_landed(&self, input: SourcePartition) -> bool {
        self.rejections_of_landed(input).is_some()
    }

    /// Says that all of an input has been given to the writer, so that the next commit covers it.
    pub(crate) fn finish_input(&mut self, input: SourcePartition, rejected: u64) {
        let span = Span::new(0, 1 + rejected as i64);
        self.finished_inputs.insert(input, span);
    }

    /// Commits the finished inputs if it is time to roll. Call it only between two inputs.
    pub(crate) fn commit_if_due(&mut self) -> anyhow::Result<()> {
        if self.writer.is_due() {
            self.commit(LoadPhase::MoreToCome)?;
        }
        Ok(())
    }

    /// Commits the rest, and records that the run has reached its end.
    pub(crate) fn finish(&mut self) -> anyhow::Result<()> {
        self.commit(LoadPhase::Last)?;
        // There may have been nothing left to commit, and then the log still says that the load is partial.
        self.writer
            .amend(|manifest| std::mem::take(&mut manifest.state.is_partial))
    }

    fn commit(&mut self, phase: LoadPhase) -> anyhow::Result<()> {
        if self.finished_inputs.is_empty() {
            return Ok(());
        }
        let mut change = LakeChange::new(std::mem::take(&mut self.finished_inputs));
        change.cursor = Some(serde_json::to_value(&self.cursor)?);
        change.merge_cursors = LoadCursor::merge;
        change.is_partial = Some(phase == LoadPhase::MoreToCome);
        loop {
            let is_any_landed = change.spans.keys().any(|&input| self.has_landed(input));
            ensure!(!is_any_landed, ANOTHER_RUN);
            let mut batch = LakeBatch::new(self.epoch, change);
            if self.writer.commit(&mut batch)? == CommitOutcome::Committed {
                break;
            }
            // Perhaps another load has only archived the log, and none of these inputs has landed.
            self.read_offsets()?;
            change = batch.change;
        }
        self.writer.archive_if_due()?;
        if self.writer.manifest().epoch != self.epoch {
            self.read_offsets()?;
        }
        Ok(())
    }

    fn read_offsets(&mut self) -> anyhow::Result<()> {
        self.offsets = self.writer.all_offsets()?;
        self.epoch = self.writer.manifest().epoch;
        Ok(())
    }
}

impl LoadCursor {
    /// Loads of different files may overlap, and neither must undo what the other has recorded.
    fn merge(stored: &Value, own: &Value) -> Value {
        let stored = Self::deserialize(stored).unwrap_or_default();
        let own = Self::deserialize(own).unwrap_or_default();
        serde_json::json!(Self {
            has_changes: stored.has_changes || own.has_changes,
            next_message: stored.next_message.max(own.next_message)
        })
    }
}

/// The partition that stands for a file with this content, loaded with this `--as-of`.
pub(super) fn file_partition(
    content: impl Read,
    as_of: Option<i64>,
) -> io::Result<SourcePartition> {
    Ok(partition_of(hasher("file", as_of).update_reader(content)?))
}

/// The partition that stands for the `truncate` row at `time`.
pub(super) fn truncate_partition(time: i64) -> SourcePartition {
    partition_of(&hasher("complete", Some(time)))
}

/// What goes into the hash is a stored format. A change to it would load every file again.
fn hasher(kind: &str, as_of: Option<i64>) -> blake3::Hasher {
    let as_of = as_of.map(|time| time.to_string()).unwrap_or_default();
    let mut hasher = blake3::Hasher::new();
    hasher.update(format!("{kind} {as_of}\n").as_bytes());
    hasher
}

fn partition_of(hasher: &blake3::Hasher) -> SourcePartition {
    let mut bytes = [0; 8];
    hasher.finalize_xof().fill(&mut bytes);
    i64::from_le_bytes(bytes) & i64::MAX
}
