//! How the caller of a [`LakeWriter`](super::LakeWriter) decides on retries, and follows what the writer does.

use std::time::Duration;

use async_trait::async_trait;

use crate::error::{Error, Result, Retry, RetryPolicy};
use crate::lake::{CommitTotals, LakeManifest};

/// The policy of a writer that fails at the first error.
pub(crate) const ONE_ATTEMPT: RetryPolicy = RetryPolicy::UpTo(Duration::ZERO);

/// The caller's side of a writer. Only the retries must be defined; the other methods are for a caller that reports.
#[async_trait]
pub(crate) trait WriteMonitor: Send + Sync {
    /// What is remembered from one attempt at a step to the next. It is dropped when the step ends.
    type Attempts: Send;

    /// Begins a step that may take several attempts.
    fn attempts(&self) -> Self::Attempts;

    /// Takes the result of one attempt, and returns its value. After an error it either fails for good, or waits and
    /// returns `None` when the next attempt is due.
    async fn value_or_wait<T: Send>(
        attempts: &mut Self::Attempts,
        result: Result<T>,
    ) -> anyhow::Result<Option<T>>;

    /// Awaits storage calls that upload no rows.
    async fn watch<T: Send>(&self, calls: impl Future<Output = T> + Send) -> T {
        calls.await
    }

    /// Awaits one attempt at a commit, which uploads at most the files that `totals` counts.
    async fn watch_commit<T: Send>(
        &self,
        _totals: CommitTotals,
        commit: impl Future<Output = T> + Send,
    ) -> T {
        commit.await
    }

    /// Learns that the writer's own batch is committed, and how long that took with all its attempts.
    fn committed(&mut self, _totals: CommitTotals, _took: Duration) {}

    /// Learns where the log stands: at the start, after each commit and after each refresh.
    fn progressed(&mut self, _manifest: &LakeManifest) {}

    /// Learns that a round of markers has failed, and that the writer goes on without them for now.
    fn markers_failed(&self, _error: &Error) {}
}

#[async_trait]
impl WriteMonitor for RetryPolicy {
    type Attempts = Retry;

    fn attempts(&self) -> Retry {
        Retry::new(*self)
    }

    async fn value_or_wait<T: Send>(
        attempts: &mut Retry,
        result: Result<T>,
    ) -> anyhow::Result<Option<T>> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(error) => {
                attempts.wait(error).await?;
                Ok(None)
            }
        }
    }
}
