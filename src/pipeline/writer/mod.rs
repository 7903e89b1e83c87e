//! The one way in which commands write to the lake: seal the open files, commit them, tell the metastore, and write
//! the markers that are due.
//!
//! `run`, `convert`, `pull`, `replay`, `retire` and `offsets` each hold a [`LakeWriter`] for their log. They differ only
//! in what they give it: how long to retry, when to write markers, and which metastore to tell.

mod counter;
mod destination;
mod monitor;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Instant;

pub(crate) use counter::CommitCounter;
pub(crate) use destination::LakeDestination;
pub(crate) use monitor::{ONE_ATTEMPT, WriteMonitor};

use crate::catalog::MetastoreSync;
use crate::commit::CommitOutcome;
use crate::error::{Result, RetryPolicy};
use crate::lake::{
    Lake, LakeBatch, LakeLog, LakeManifest, LakeState, MarkerRound, OpenBatch, SourcePartition,
    archive,
};

/// Commits to one log, retries as its monitor says, and afterwards writes markers and tells the metastore.
///
/// A command passes a plain [`RetryPolicy`] as the monitor. `run` has one of its own, which also reports to operators.
pub(crate) struct LakeWriter<M = RetryPolicy> {
    lake: Lake,
    log: LakeLog,
    markers: MarkerDuty,
    metastore: Option<MetastoreSync>,
    monitor: M,
}

/// When a writer writes the `_SUCCESS` markers of the directories that it has filled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MarkerDuty {
    /// After every commit and every refresh. A failure is only logged, because the next one makes up for it.
    Continuous,
    /// Only in [`LakeWriter::finish`].
    AtFinish,
    /// Never. The log records which directories await a marker, and a `run` that feeds their table writes it.
    LeftToRun,
}

impl<M: WriteMonitor> LakeWriter<M> {
    /// Takes over a `log` of `lake` that has just been opened.
    pub(crate) fn new(
        lake: &Lake,
        log: LakeLog,
        markers: MarkerDuty,
        metastore: Option<MetastoreSync>,
        mut monitor: M,
    ) -> Self {
        monitor.progressed(log.manifest());
        if let Some(metastore) = &metastore
            && log.manifest().batch.is_some()
        {
            // Opening the log may just have published these files, for a writer that died.
            metastore.queue_files(log.manifest().published_paths());
        }
        Self {
            lake: lake.clone(),
            log,
            markers,
            metastore,
            monitor,
        }
    }

    /// The log's manifest as of the last call. All the files that it covers are visible.
    pub(crate) fn manifest(&self) -> &LakeManifest {
        self.log.manifest()
    }

    /// Closes the files of `open`, adds them to `batch`, and commits it.
    pub(crate) async fn seal_and_commit(
        &mut self,
        open: OpenBatch,
        batch: &mut LakeBatch,
    ) -> anyhow::Result<CommitOutcome> {
        batch.change.files.extend(open.into_files()?);
        self.commit(batch).await
    }

    /// Commits a batch whose files are closed, tells the metastore of them, and writes markers as [`MarkerDuty`] says.
    ///
    /// An attempt that got no answer may have succeeded. The log knows the batch by its id, so the next attempt finds
    /// that out, and never takes another writer's commit of the same offsets for this one.
    pub(crate) async fn commit(&mut self, batch: &mut LakeBatch) -> anyhow::Result<CommitOutcome> {
        let started = Instant::now();
        let outcome = self.commit_with_retries(batch).await?;
        if outcome == CommitOutcome::Committed {
            self.monitor
                .committed(batch.change.totals(), started.elapsed());
            if let Some(metastore) = &self.metastore {
                metastore.queue_files(batch.change.paths());
            }
            self.monitor.progressed(self.log.manifest());
            self.keep_up_markers().await;
        }
        Ok(outcome)
    }

    /// Catches up with other writers, and publishes what one that died has left.
    pub(crate) async fn refresh(&mut self) -> anyhow::Result<()> {
        let refresh = async {
            let mut attempts = self.monitor.attempts();
            while M::value_or_wait(&mut attempts, self.log.refresh().await)
                .await?
                .is_none()
            {}
            anyhow::Ok(())
        };
        self.monitor.watch(refresh).await?;
        self.keep_up_markers().await;
        self.monitor.progressed(self.log.manifest());
        Ok(())
    }

    /// Commits a change without files, as [`LakeLog::amend`] does.
    pub(crate) async fn amend(
        &mut self,
        edit: impl Fn(&mut LakeManifest) -> bool + Sync,
    ) -> anyhow::Result<()> {
        let amend = async {
            let mut attempts = self.monitor.attempts();
            while M::value_or_wait(&mut attempts, self.log.amend(&edit).await)
                .await?
                .is_none()
            {}
            Ok(())
        };
        self.monitor.watch(amend).await
    }

    /// Like [`Self::amend`], but makes only one attempt. It is for a change that is not worth waiting for.
    pub(crate) async fn try_amend(
        &mut self,
        edit: impl Fn(&mut LakeManifest) -> bool + Sync,
    ) -> Result<()> {
        self.monitor.watch(self.log.amend(&edit)).await?;
        Ok(())
    }

    /// Starts the epoch after `epoch`, as [`LakeLog::reset`] does.
    pub(crate) async fn reset(
        &mut self,
        epoch: u64,
        edit: impl Fn(&mut LakeState),
    ) -> anyhow::Result<()> {
        let mut attempts = self.monitor.attempts();
        while M::value_or_wait(&mut attempts, self.log.reset(epoch, &edit).await)
            .await?
            .is_none()
        {}
        Ok(())
    }

    /// Moves a load's inputs out of the manifest if they are many, which starts a new epoch.
    pub(crate) async fn archive_if_due(&mut self) -> anyhow::Result<()> {
        let mut attempts = self.monitor.attempts();
        while M::value_or_wait(&mut attempts, archive::archive_if_due(&mut self.log).await)
            .await?
            .is_none()
        {}
        Ok(())
    }

    /// The next offset of every partition, including those that have been archived.
    pub(crate) async fn all_offsets(&self) -> anyhow::Result<BTreeMap<SourcePartition, i64>> {
        let mut attempts = self.monitor.attempts();
        loop {
            let result = archive::all_offsets(&self.log).await;
            if let Some(offsets) = M::value_or_wait(&mut attempts, result).await? {
                return Ok(offsets);
            }
        }
    }

    /// Ends the writer's work, and writes every marker that is due unless markers are left to `run`.
    pub(crate) async fn finish(mut self) -> anyhow::Result<()> {
        if self.markers == MarkerDuty::LeftToRun {
            return Ok(());
        }
        let markers = self.lake.markers();
        let mut attempts = self.monitor.attempts();
        loop {
            let result = markers.write_for_topic(&mut self.log).await;
            match M::value_or_wait(&mut attempts, result).await? {
                Some(MarkerRound::Complete) => return Ok(()),
                // Each round gets the whole time that the policy allows for retries.
                Some(MarkerRound::MoreAreDue) => attempts = self.monitor.attempts(),
                None => {}
            }
        }
    }

    async fn commit_with_retries(
        &mut self,
        batch: &mut LakeBatch,
    ) -> anyhow::Result<CommitOutcome> {
        let mut attempts = self.monitor.attempts();
        loop {
            let totals = batch.change.totals();
            let commit = self.log.commit(batch);
            let result = self.monitor.watch_commit(totals, commit).await;
            if let Some(outcome) = M::value_or_wait(&mut attempts, result).await? {
                return Ok(outcome);
            }
        }
    }

    /// Writes one round of markers, if that is this writer's duty. Those that a round leaves wait for the next call.
    async fn keep_up_markers(&mut self) {
        if self.markers != MarkerDuty::Continuous {
            return;
        }
        let markers = self.lake.markers();
        let round = markers.write_for_topic(&mut self.log);
        if let Err(error) = self.monitor.watch(round).await {
            self.monitor.markers_failed(&error);
        }
    }
}
