//! Retries a call to Kafka, the lake or the registry, and shows operators what the member is waiting for.

use super::pause::Pause;
use crate::error::{ErrorKind, Retry, RetryPolicy};
use crate::telemetry::{Liveness, ProblemGuard};

/// A [`Retry`] of one step that operators can see: until an attempt succeeds, `/readyz` and the log show why the last
/// one failed.
pub(crate) struct Attempts {
    retry: Retry,
    problem: ProblemGuard,
    /// Each failure renews it, because a task that keeps reporting an outage is not stuck.
    liveness: Liveness,
}

impl Attempts {
    pub(crate) fn new(policy: RetryPolicy, problem: ProblemGuard, liveness: Liveness) -> Self {
        Self {
            retry: Retry::new(policy),
            problem,
            liveness,
        }
    }

    /// Calls `attempt` until it succeeds, or fails in a way that waiting cannot mend.
    pub(crate) async fn run<T, E, F>(mut self, mut attempt: impl FnMut() -> F) -> Result<T, Pause>
    where
        F: Future<Output = Result<T, E>>,
        E: Into<anyhow::Error>,
    {
        loop {
            if let Some(value) = self.value_or_wait(attempt().await).await? {
                return Ok(value);
            }
        }
    }

    /// Takes the result of one attempt. Returns its value, or waits and returns `None` when the next attempt is due.
    ///
    /// An attempt that borrows something mutably calls this in a loop of its own. It could be passed to [`Self::run`]
    /// only as an async closure, whose future the compiler cannot prove to be `Send`.
    pub(crate) async fn value_or_wait<T>(
        &mut self,
        result: Result<T, impl Into<anyhow::Error>>,
    ) -> Result<Option<T>, Pause> {
        let error = match result {
            Ok(value) => {
                self.problem.clear();
                return Ok(Some(value));
            }
            Err(error) => error.into(),
        };
        let kind = ErrorKind::of(&error);
        let Some(delay) = self.retry.delay_after(kind) else {
            return Err(error.into());
        };
        self.problem.report(kind.into(), &error);
        self.liveness.renew();
        tokio::time::sleep(delay).await;
        Ok(None)
    }
}
