//! When a topic's open batch is closed and committed, which is called rolling. Nothing here reads a clock.

use std::time::Duration;

use tokio::time::Instant;

/// While open files cannot be spilled, they roll at a size between these two, which memory can hold.
const MIN_SHRUNK_SIZE: u64 = 16 << 10;
const MAX_SHRUNK_SIZE: u64 = 4 << 20;
const MAX_SHRUNK_AGE: Duration = Duration::from_secs(10);
/// After this long, files get their usual size again, which tries the spill directory once more.
const SHRUNK_PERIOD: Duration = Duration::from_secs(600);

/// The size and the age at which a topic's files roll.
pub(crate) struct RollPolicy {
    size: u64,
    age: Duration,
    shrunk: Option<ShrunkSize>,
}

/// A smaller size that applies for a while after a failed spill.
struct ShrunkSize {
    size: u64,
    until: Instant,
}

impl RollPolicy {
    pub(crate) fn new(size: u64, age: Duration) -> Self {
        Self {
            size,
            age,
            shrunk: None,
        }
    }

    pub(crate) fn size(&self, now: Instant) -> u64 {
        match self.shrunk_size(now) {
            Some(size) => self.size.min(size),
            None => self.size,
        }
    }

    pub(crate) fn age(&self, now: Instant) -> Duration {
        match self.shrunk_size(now) {
            Some(_) => self.age.min(MAX_SHRUNK_AGE),
            None => self.age,
        }
    }

    /// Makes batches smaller, and smaller again with each call, so that the topic goes on without the spill directory.
    pub(crate) fn shrink_roll_size(&mut self, now: Instant) {
        self.shrunk = Some(ShrunkSize {
            size: (self.size(now) / 4).clamp(MIN_SHRUNK_SIZE, MAX_SHRUNK_SIZE),
            until: now + SHRUNK_PERIOD,
        });
    }

    fn shrunk_size(&self, now: Instant) -> Option<u64> {
        let shrunk = self.shrunk.as_ref()?;
        (now < shrunk.until).then_some(shrunk.size)
    }
}

/// How near the open batch is to its roll, over all of the topic's workers.
#[derive(Default)]
pub(crate) struct BatchFill {
    /// The sum of the workers' shares, in units of which [`Self::FULL`] make a full batch.
    fullness: u64,
    /// When the batch got its first offset.
    started: Option<Instant>,
}

impl BatchFill {
    /// Fullness is a whole number, so that replacing a worker's share again and again gathers no rounding error.
    const FULL: u64 = 1 << 20;

    pub(crate) fn is_full(&self) -> bool {
        self.fullness >= Self::FULL
    }

    pub(crate) fn is_started(&self) -> bool {
        self.started.is_some()
    }

    /// Starts the batch's age, unless it has started. Returns whether it had not.
    pub(crate) fn start(&mut self, now: Instant) -> bool {
        let is_first = self.started.is_none();
        self.started.get_or_insert(now);
        is_first
    }

    /// Replaces one worker's `share` by `fraction` of a full batch. Returns whether [`Self::is_full`] has changed.
    pub(crate) fn update_share(&mut self, share: &mut u64, fraction: f64) -> bool {
        let was_full = self.is_full();
        self.fullness -= *share;
        *share = (fraction.min(1.0) * Self::FULL as f64) as u64;
        self.fullness += *share;
        self.is_full() != was_full
    }

    /// How long from `now` until the batch is `age` old.
    pub(crate) fn time_left(&self, age: Duration, now: Instant) -> Duration {
        let started = self.started.unwrap_or(now);
        age.saturating_sub(now - started)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn files_shrink_with_each_failed_spill_and_recover_later() {
        let now = Instant::now();
        let mut policy = RollPolicy::new(128 << 20, MINUTE);
        for kibibytes in [4096, 1024, 256, 64, 16, 16] {
            policy.shrink_roll_size(now);
            assert_eq!(policy.size(now), kibibytes << 10);
            assert_eq!(policy.age(now), MAX_SHRUNK_AGE);
        }
        assert_eq!(policy.size(now + SHRUNK_PERIOD), 128 << 20);
        assert_eq!(policy.age(now + SHRUNK_PERIOD), MINUTE);
    }

    #[test]
    fn shrinking_never_raises_a_small_setting() {
        let now = Instant::now();
        let mut policy = RollPolicy::new(1000, Duration::from_secs(1));
        policy.shrink_roll_size(now);
        assert_eq!(policy.size(now), 1000);
        assert_eq!(policy.age(now), Duration::from_secs(1));
    }

    #[test]
    fn the_shares_of_all_workers_fill_a_batch() {
        let mut fill = BatchFill::default();
        let mut shares = [0, 0];
        assert!(!fill.update_share(&mut shares[0], 0.5));
        assert!(!fill.update_share(&mut shares[0], 0.75));
        assert!(fill.update_share(&mut shares[1], 0.25));
        assert!(fill.is_full());
    }

    #[test]
    fn a_batch_ages_from_its_first_offset() {
        let now = Instant::now();
        let mut fill = BatchFill::default();
        assert!(fill.start(now));
        assert!(!fill.start(now + MINUTE));
        assert_eq!(fill.time_left(3 * MINUTE, now + MINUTE), 2 * MINUTE);
        assert_eq!(fill.time_left(MINUTE, now + 2 * MINUTE), Duration::ZERO);
    }
}
