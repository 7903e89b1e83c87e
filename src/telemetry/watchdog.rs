//! Finds the parts of a member that have stopped working, for `/healthz`.
//!
//! Each loop that landing depends on holds a [`Liveness`], and must renew it. Silence counts as being stuck, so a cause
//! need not have been foreseen to be noticed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The list of a member's parts that must show that they are alive. Its clones share the list.
#[derive(Clone)]
pub(crate) struct Watchdog {
    limit: Duration,
    watched: Arc<Mutex<Vec<Liveness>>>,
}

/// How one thread or task shows the [`Watchdog`] that it is alive. Dropping it does not end the watching, so a thread
/// that has panicked is noticed too.
#[derive(Clone)]
pub(crate) struct Liveness(Arc<Mutex<WatchedPart>>);

/// What the watchdog knows of one part.
struct WatchedPart {
    name: String,
    renewed: Instant,
    /// How much longer than the limit the current step may take.
    allowance: Duration,
    /// What the part has found wrong with itself, though it keeps renewing.
    stuck_reason: Option<String>,
}

/// Restores a part's earlier allowance when a step ends, also if the step is cancelled.
struct AllowanceGuard<'a> {
    liveness: &'a Liveness,
    earlier: Duration,
}

impl Watchdog {
    pub(super) fn new(limit: Duration) -> Self {
        Self {
            limit,
            watched: Arc::default(),
        }
    }

    /// How long a part may be silent.
    pub(crate) fn limit(&self) -> Duration {
        self.limit
    }

    /// Starts to watch a part. `/healthz` calls it by `name`.
    pub(crate) fn watch(&self, name: impl Into<String>) -> Liveness {
        let watched = WatchedPart {
            name: name.into(),
            renewed: Instant::now(),
            allowance: Duration::ZERO,
            stuck_reason: None,
        };
        let watch = Liveness(Arc::new(Mutex::new(watched)));
        self.watched.lock().push(watch.clone());
        watch
    }

    /// Stops watching all parts, when they have stopped because the member is ending.
    pub(crate) fn end_all(&self) {
        self.watched.lock().clear();
    }

    /// Returns a line for each part that is stuck at `now`.
    pub(super) fn stuck(&self, now: Instant) -> Vec<String> {
        let watched = self.watched.lock();
        let line = |watch: &Liveness| {
            let WatchedPart {
                name,
                renewed,
                allowance,
                stuck_reason,
            } = &*watch.0.lock();
            let silence = now.saturating_duration_since(*renewed);
            if silence > self.limit.saturating_add(*allowance) {
                return Some(format!("{name} has been stuck for {} s", silence.as_secs()));
            }
            stuck_reason
                .as_ref()
                .map(|stuck_reason| format!("{name} is stuck: {stuck_reason}"))
        };
        watched.iter().filter_map(line).collect()
    }
}

impl Liveness {
    pub(crate) fn renew(&self) {
        self.0.lock().renewed = Instant::now();
    }

    /// Awaits a step that may rightly take `allowance` more than the limit.
    pub(crate) async fn allowing<T>(
        &self,
        allowance: Duration,
        step: impl Future<Output = T>,
    ) -> T {
        let _guard = AllowanceGuard {
            liveness: self,
            earlier: self.allow(allowance),
        };
        step.await
    }

    /// Awaits something that is not this part's to bring about, such as the group's next decision.
    pub(crate) async fn idling<T>(&self, event: impl Future<Output = T>) -> T {
        self.allowing(Duration::MAX, event).await
    }

    /// Ends the watching of a part that has done its job.
    pub(crate) fn end(self) {
        self.allow(Duration::MAX);
    }

    /// Makes the part count as stuck for this reason, or with `None` no longer.
    pub(crate) fn set_stuck_reason(&self, stuck_reason: Option<String>) {
        self.0.lock().stuck_reason = stuck_reason;
    }

    fn allow(&self, allowance: Duration) -> Duration {
        let mut watched = self.0.lock();
        watched.renewed = Instant::now();
        std::mem::replace(&mut watched.allowance, allowance)
    }
}

impl Drop for AllowanceGuard<'_> {
    fn drop(&mut self) {
        self.liveness.allow(self.earlier);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn silence_is_being_stuck_unless_a_step_is_allowed_it() {
        let watchdog = Watchdog::new(HOUR);
        let stuck_in = |hours: u32| watchdog.stuck(Instant::now() + hours * HOUR).len();
        let watch = watchdog.watch("topic orders");
        assert_eq!([stuck_in(0), stuck_in(2)], [0, 1]);

        let mut step = Box::pin(watch.allowing(2 * HOUR, std::future::pending::<()>()));
        assert!(step.as_mut().now_or_never().is_none());
        assert_eq!([stuck_in(2), stuck_in(4)], [0, 1]);
        drop(step);
        assert_eq!(stuck_in(2), 1);
        watch.end();
        assert_eq!(stuck_in(2), 0);
        drop(watchdog.watch("a thread that has panicked"));
        assert_eq!(stuck_in(2), 1);
    }
}
