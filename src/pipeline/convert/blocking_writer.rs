//! A [`LakeWriter`] and its open files, for `convert` and `pull`, which run on plain threads.

use std::collections::BTreeMap;
use std::time::Instant;

use tokio::runtime::Handle;

use super::Setup;
use crate::commit::CommitOutcome;
use crate::error::RetryPolicy;
use crate::lake::{
    DeadLetter, Lake, LakeBatch, LakeLog, LakeManifest, OpenBatch, Roll, SourcePartition,
    TableRegistry,
};
use crate::normalize::EncodedRow;
use crate::pipeline::writer::{LakeWriter, MarkerDuty};

/// The message of a command whose batch has turned out to be stale.
pub(crate) const ANOTHER_RUN: &str =
    "another run has landed some of the same input meanwhile; repeat this one to land the rest";

/// Gathers rows and dead letters for a log's next commit, and blocks its thread while it commits them.
pub(crate) struct BlockingLakeWriter {
    writer: LakeWriter,
    tables: TableRegistry,
    roll: Roll,
    open: OpenBatch,
    /// When the previous commit ended, or else when the log was opened.
    opened_at: Instant,
    runtime: Handle,
}

impl BlockingLakeWriter {
    /// Takes over a `log` of `lake`, for rows of `tables`.
    pub(crate) fn new(setup: &Setup, lake: &Lake, log: LakeLog, tables: TableRegistry) -> Self {
        let roll = setup.stream.roll;
        // The command's `LakeDestination` syncs the whole table with the metastore at the end.
        let metastore = None;
        let markers = MarkerDuty::LeftToRun;
        Self {
            writer: LakeWriter::new(lake, log, markers, metastore, RetryPolicy::COMMAND),
            open: open_batch(&tables, roll),
            tables,
            roll,
            opened_at: Instant::now(),
            runtime: setup.runtime.clone(),
        }
    }

    pub(crate) fn manifest(&self) -> &LakeManifest {
        self.writer.manifest()
    }

    pub(crate) fn append(&mut self, row: EncodedRow<'_>) -> anyhow::Result<()> {
        Ok(self.open.append_rows(|| std::iter::once(row))?)
    }

    pub(crate) fn reject(&mut self, letters: &[DeadLetter<'_>]) -> anyhow::Result<()> {
        for letter in letters {
            self.open.append_dead_letter(letter)?;
        }
        Ok(())
    }

    /// Whether the open files are large enough or old enough to be committed.
    pub(crate) fn is_due(&self) -> bool {
        self.open.is_full(self.roll.size.as_u64()) || self.opened_at.elapsed() >= self.roll.age
    }

    /// Adds all that has been appended since the last call to `batch`, and commits it.
    pub(crate) fn commit(&mut self, batch: &mut LakeBatch) -> anyhow::Result<CommitOutcome> {
        let open = std::mem::replace(&mut self.open, open_batch(&self.tables, self.roll));
        let commit = self.writer.seal_and_commit(open, batch);
        let outcome = self.runtime.block_on(commit)?;
        self.opened_at = Instant::now();
        Ok(outcome)
    }

    /// Blocks on [`LakeWriter::amend`].
    pub(crate) fn amend(
        &mut self,
        edit: impl Fn(&mut LakeManifest) -> bool + Sync,
    ) -> anyhow::Result<()> {
        self.runtime.block_on(self.writer.amend(edit))
    }

    /// Blocks on [`LakeWriter::archive_if_due`].
    pub(crate) fn archive_if_due(&mut self) -> anyhow::Result<()> {
        self.runtime.block_on(self.writer.archive_if_due())
    }

    /// Blocks on [`LakeWriter::all_offsets`].
    pub(crate) fn all_offsets(&self) -> anyhow::Result<BTreeMap<SourcePartition, i64>> {
        self.runtime.block_on(self.writer.all_offsets())
    }
}

/// An input or a page is committed whole, however large it is, so its files must roll within the batch.
fn open_batch(tables: &TableRegistry, roll: Roll) -> OpenBatch {
    tables.open_batch().with_file_limit(roll.size.as_u64())
}
