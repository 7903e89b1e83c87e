//! Finds the parts of a member that have stopped working, for `/healthz`.
//!
//! Each loop that landing depends on holds a [`Liveness`], and must renew it. Silence counts as being stuck, so a cause
//! need not have been foreseen to be noticed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

#[derive(Clone)]
pub struct Watchdog {
    limit: Duration,
    watched: Arc<Mutex<Vec<Liveness>>>,
}

/// Dropping it does not end the watching, so a thread that has panicked is noticed too.
#[derive(Clone)]
pub struct Liveness(Arc<Mutex<Watched>>);

struct Watched {
    name: String,
    renewed: Instant,
    /// How much longer than the limit the current step may take.
    allowance: Duration,
    /// What a part that is still turning has found wrong with itself.
    complaint: Option<String>,
}

/// Restores the allowance, also if the step is cancelled.
struct Step<'a>(&'a Liveness, Duration);

impl Watchdog {
    pub(super) fn new(limit: Duration) -> Self {
        Self {
            limit,
            watched: Arc::default(),
        }
    }

    /// How long a part may be silent.
    pub fn limit(&self) -> Duration {
        self.limit
    }

    pub fn watch(&self, name: impl Into<String>) -> Liveness {
        let watched = Watched {
            name: name.into(),
            renewed: Instant::now(),
            allowance: Duration::ZERO,
            complaint: None,
        };
        let watch = Liveness(Arc::new(Mutex::new(watched)));
        self.watched.lock().push(watch.clone());
        watch
    }

    /// For a member whose parts have stopped because it is ending.
    pub fn end_all(&self) {
        self.watched.lock().clear();
    }

    /// A line for each part that is stuck at `now`.
    pub(super) fn stuck(&self, now: Instant) -> Vec<String> {
        let watched = self.watched.lock();
        let line = |watch: &Liveness| {
            let Watched {
                name,
                renewed,
                allowance,
                complaint,
            } = &*watch.0.lock();
            let silence = now.saturating_duration_since(*renewed);
            if silence > self.limit.saturating_add(*allowance) {
                return Some(format!("{name} has been stuck for {} s", silence.as_secs()));
            }
            complaint
                .as_ref()
                .map(|complaint| format!("{name} is stuck: {complaint}"))
        };
        watched.iter().filter_map(line).collect()
    }
}

impl Liveness {
    pub fn renew(&self) {
        self.0.lock().renewed = Instant::now();
    }

    /// Awaits a step that may rightly take `allowance` more than the limit.
    pub async fn allowing<T>(&self, allowance: Duration, step: impl Future<Output = T>) -> T {
        let _step = Step(self, self.allow(allowance));
        step.await
    }

    /// Awaits something that is not this part's to bring about, such as the group's next decision.
    pub async fn idling<T>(&self, event: impl Future<Output = T>) -> T {
        self.allowing(Duration::MAX, event).await
    }

    /// For a part that has done its job.
    pub fn end(self) {
        self.allow(Duration::MAX);
    }

    pub fn complain(&self, complaint: Option<String>) {
        self.0.lock().complaint = complaint;
    }

    fn allow(&self, allowance: Duration) -> Duration {
        let mut watched = self.0.lock();
        watched.renewed = Instant::now();
        std::mem::replace(&mut watched.allowance, allowance)
    }
}

impl Drop for Step<'_> {
    fn drop(&mut self) {
        self.0.allow(self.1);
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
