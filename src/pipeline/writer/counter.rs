//! Offsets for a source that has none of its own, such as the pages of a pull or the dead letters of a replay.

use crate::lake::{LakeBatch, LakeChange, LakeManifest, SourcePartition, Span};

/// The one partition of such a log.
const COUNTER: SourcePartition = 0;

/// Counts a run's commits, and uses that count as the offset. Where the run really stands is in the log's cursor.
///
/// The count starts from the manifest whose cursor the run has read, and never follows the log after that. So if another
/// run commits meanwhile, this run's next batch is stale, and cannot land the same rows again.
pub(crate) struct CommitCounter {
    epoch: u64,
    commits: i64,
}

impl CommitCounter {
    pub(crate) fn after(manifest: &LakeManifest) -> Self {
        Self {
            epoch: manifest.epoch,
            commits: manifest.state.next(COUNTER),
        }
    }

    /// Makes the batch for the run's next commit, which stores `cursor`. Its source is past `watermark`, if there is one.
    pub(crate) fn next_batch(
        &mut self,
        cursor: serde_json::Value,
        watermark: Option<i64>,
    ) -> LakeBatch {
        let span = Span {
            watermark,
            ..Span::new(self.commits, self.commits + 1)
        };
        self.commits += 1;
        let mut change = LakeChange::new([(COUNTER, span)].into());
        change.cursor = Some(cursor);
        LakeBatch::new(self.epoch, change)
    }
}
