//! Chooses how much to ask a broker for, and how soon. It does no I/O, and is given its clock.
//!
//! `fetch.max.bytes` counts compressed bytes, and librdkafka unpacks a reply whole, so one megabyte may become
//! hundreds. A small limit wastes requests, though. So the limit starts small, and follows how much the replies turn
//! out to hold.
//!
//! A librdkafka client's settings cannot change, so each change needs a new client. That is why the limits move in
//! large steps, and grow only when there is a backlog that repays the new connections.

use std::time::{Duration, Instant};

use rdkafka::ClientConfig;

use crate::error::Backoff;

const MAX_BYTES_KEY: &str = "fetch.max.bytes";
const QUEUE_BACKOFF_KEY: &str = "fetch.queue.backoff.ms";
const WAIT_KEY: &str = "fetch.wait.max.ms";

/// The bounds of `fetch.max.bytes`.
const SMALLEST: usize = 32 << 10;
const LARGEST: usize = 4 << 20;
/// The weight of messages in librdkafka's queue that keeps readers busy. Much more would leave the processor's cache
/// before it is read.
const ENOUGH_QUEUED: usize = 4 << 20;
/// With this much in the queue, the limit is lowered at once.
const TOO_MUCH_QUEUED: usize = 16 << 20;
/// The limit grows only after this many samples, so that several partitions have had their turn.
const SAMPLES_TO_GROW: u32 = 8;
/// A sample may have missed a part of a reply, so one step goes no further than this.
const MAX_GROWTH_FACTOR: usize = 8;
/// The weight of unread messages at the brokers that is worth a new client.
const LARGE_BACKLOG: usize = 64 << 20;
/// Measuring the backlog costs as much as there are partitions, so it is not done more often than this.
const BACKLOG_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// A limit that has been far too large for this long is lowered, since the next burst may compress better than the
/// last.
const QUIET_PERIOD: Duration = Duration::from_secs(10);
const FAILED_CHANGE_DELAY: Duration = Duration::from_secs(5);
/// The `fetch.wait.max.ms` of a busy client. A new client starts its partitions one by one, and a first fetch that has
/// only idle ones keeps the others waiting for this long.
const BUSY_WAIT_MILLIS: &str = "20";

/// The settings in which one fetch client differs from the next. `None` leaves a value to `kafka.properties`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FetchLimits {
    pub max_bytes: Option<usize>,
    /// How long librdkafka rests when its queue is full.
    pub queue_backoff_millis: Option<usize>,
    /// Whether the client is made while many messages are coming.
    pub is_busy: bool,
}

impl FetchLimits {
    /// The limits of a fetcher's first client, apart from those that `config` fixes.
    pub(crate) fn initial(config: &ClientConfig) -> Self {
        let unless_fixed = |key, value| config.get(key).is_none().then_some(value);
        Self {
            max_bytes: unless_fixed(MAX_BYTES_KEY, SMALLEST),
            queue_backoff_millis: unless_fixed(QUEUE_BACKOFF_KEY, queue_backoff_millis(0)),
            is_busy: false,
        }
    }

    pub(crate) fn applied_to(&self, config: &ClientConfig) -> ClientConfig {
        let mut config = config.clone();
        if let Some(bytes) = self.max_bytes {
            config.set(MAX_BYTES_KEY, bytes.to_string());
            // librdkafka refuses a `fetch.max.bytes` below this. It does not limit what a consumer can read.
            config.set("message.max.bytes", SMALLEST.to_string());
        }
        if let Some(millis) = self.queue_backoff_millis {
            config.set(QUEUE_BACKOFF_KEY, millis.to_string());
        }
        if self.is_busy && config.get(WAIT_KEY).is_none() {
            config.set(WAIT_KEY, BUSY_WAIT_MILLIS);
        }
        config
    }
}

/// Workers empty a full queue in a few milliseconds, but each look at it costs librdkafka as much as there are
/// partitions.
fn queue_backoff_millis(partitions: usize) -> usize {
    (1 + partitions / 64).min(10)
}

/// The messages that were in librdkafka's queue at one moment.
#[derive(Clone, Copy, Default)]
pub(crate) struct QueueSample {
    pub messages: usize,
    pub weight: usize,
}

/// Takes one [`QueueSample`] after another. librdkafka tells only how many messages wait, so their weight is known once
/// they have all been taken.
#[derive(Default)]
pub(crate) struct QueueSampler {
    taken: QueueSample,
    messages_left: usize,
}

impl QueueSampler {
    /// Adds what was just taken from the queue, and returns the sample if that completes it.
    pub(crate) fn add(
        &mut self,
        taken: QueueSample,
        queue_length: impl FnOnce() -> usize,
    ) -> Option<QueueSample> {
        self.taken.messages += taken.messages;
        self.taken.weight += taken.weight;
        self.messages_left = self.messages_left.saturating_sub(taken.messages);
        // The queued messages of a partition that was stopped never come, so an empty queue ends the sample too.
        if self.messages_left > 0 && taken.messages > 0 {
            return None;
        }
        self.messages_left = queue_length();
        Some(std::mem::take(&mut self.taken))
    }
}

/// Decides from samples of the queue when a fetcher needs a client with other limits.
pub(crate) struct FetchTuner {
    limits: FetchLimits,
    /// How many samples have come since growth was last considered, and the heaviest of them.
    recent_count: u32,
    recent_heaviest: QueueSample,
    /// When the current [`QUIET_PERIOD`] began, and the greatest weight since then.
    period_start: Instant,
    period_weight: usize,
    no_change_before: Instant,
    no_growth_before: Instant,
    /// Keeps a limit that has proved too large from being tried again and again.
    growth_delays: Backoff,
}

impl FetchTuner {
    pub(crate) fn new(limits: FetchLimits, now: Instant) -> Self {
        Self {
            limits,
            recent_count: 0,
            recent_heaviest: QueueSample::default(),
            period_start: now,
            period_weight: 0,
            no_change_before: now,
            no_growth_before: now,
            growth_delays: Backoff::new(Duration::from_secs(1), Duration::from_secs(60)),
        }
    }

    /// Returns other limits if they are worth a new client. `backlog` counts the messages that wait at the brokers.
    pub(crate) fn propose(
        &mut self,
        sample: QueueSample,
        partitions: usize,
        backlog: impl FnOnce() -> usize,
        now: Instant,
    ) -> Option<FetchLimits> {
        if now < self.no_change_before {
            return None;
        }
        let max_bytes = self
            .shrink_for_memory(sample, now)
            .or_else(|| self.shrink_after_quiet(sample, now));
        match max_bytes {
            Some(max_bytes) => Some(FetchLimits {
                is_busy: max_bytes > SMALLEST || sample.weight >= TOO_MUCH_QUEUED,
                ..self.busy_limits(max_bytes, partitions)
            }),
            None => self.grow(sample, partitions, backlog, now),
        }
    }

    /// Notes that a client with these limits has taken over.
    pub(crate) fn note_change(&mut self, limits: FetchLimits, now: Instant) {
        self.limits = limits;
        self.recent_count = 0;
        self.recent_heaviest = QueueSample::default();
        self.period_start = now;
        self.period_weight = 0;
    }

    /// Notes that no client could be made with the proposed limits.
    pub(crate) fn note_failed_change(&mut self, now: Instant) {
        self.no_change_before = now + FAILED_CHANGE_DELAY;
    }

    fn shrink_for_memory(&mut self, sample: QueueSample, now: Instant) -> Option<usize> {
        let max_bytes = self.limits.max_bytes?;
        if sample.weight < TOO_MUCH_QUEUED || max_bytes == SMALLEST {
            return None;
        }
        self.no_growth_before = now + self.growth_delays.next_delay();
        Some(max_bytes / (sample.weight / ENOUGH_QUEUED))
    }

    fn shrink_after_quiet(&mut self, sample: QueueSample, now: Instant) -> Option<usize> {
        self.period_weight = self.period_weight.max(sample.weight);
        if now - self.period_start < QUIET_PERIOD {
            return None;
        }
        self.period_start = now;
        // No reply was larger than its messages are when unpacked.
        let needed = 2 * std::mem::take(&mut self.period_weight);
        let is_idle = self.limits.is_busy && needed <= SMALLEST;
        let is_oversized = |max_bytes| max_bytes >= 4 * needed.max(SMALLEST);
        if !is_idle && !self.limits.max_bytes.is_some_and(is_oversized) {
            return None;
        }
        self.growth_delays.reset();
        Some(needed)
    }

    fn grow(
        &mut self,
        sample: QueueSample,
        partitions: usize,
        backlog: impl FnOnce() -> usize,
        now: Instant,
    ) -> Option<FetchLimits> {
        if sample.weight > self.recent_heaviest.weight {
            self.recent_heaviest = sample;
        }
        self.recent_count += 1;
        if self.recent_count < SAMPLES_TO_GROW {
            return None;
        }
        self.recent_count = 0;
        let heaviest = std::mem::take(&mut self.recent_heaviest);
        let max_bytes = self.limits.max_bytes.unwrap_or(SMALLEST);
        // Replies that do not even reach the limit say nothing about what a larger one would bring.
        if now < self.no_growth_before || heaviest.weight < max_bytes {
            return None;
        }
        let factor = match heaviest.weight {
            ENOUGH_QUEUED.. => 1,
            weight => (2 * ENOUGH_QUEUED / weight).min(MAX_GROWTH_FACTOR),
        };
        let wanted = self.busy_limits(max_bytes * factor, partitions);
        let old_backoff = self.limits.queue_backoff_millis.unwrap_or(1);
        let new_backoff = wanted.queue_backoff_millis.unwrap_or(1);
        let is_backoff_far_off = old_backoff.max(new_backoff) >= 3 * old_backoff.min(new_backoff);
        if wanted.max_bytes == self.limits.max_bytes && !is_backoff_far_off {
            return None;
        }
        let weight_per_message = heaviest.weight / heaviest.messages;
        if backlog().saturating_mul(weight_per_message) < LARGE_BACKLOG {
            self.no_growth_before = now + BACKLOG_CHECK_INTERVAL;
            return None;
        }
        Some(wanted)
    }

    fn busy_limits(&self, max_bytes: usize, partitions: usize) -> FetchLimits {
        let max_bytes = max_bytes.clamp(SMALLEST, LARGEST);
        let backoff = queue_backoff_millis(partitions);
        FetchLimits {
            max_bytes: self.limits.max_bytes.and(Some(max_bytes)),
            queue_backoff_millis: self.limits.queue_backoff_millis.and(Some(backoff)),
            is_busy: true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A fetcher whose broker gives a reply of 1,000 messages five times a second.
    struct SimulatedFetcher {
        tuner: FetchTuner,
        sampler: QueueSampler,
        now: Instant,
        partitions: usize,
        backlog: usize,
        changes: u32,
    }

    impl SimulatedFetcher {
        fn new(config: &ClientConfig) -> Self {
            let now = Instant::now();
            Self {
                tuner: FetchTuner::new(FetchLimits::initial(config), now),
                sampler: QueueSampler::default(),
                now,
                partitions: 6,
                backlog: usize::MAX,
                changes: 0,
            }
        }

        fn limit(&self) -> usize {
            self.tuner.limits.max_bytes.unwrap_or(1 << 20)
        }

        /// Takes 200 replies, each in ten steps, and returns the weight of the largest.
        fn largest_reply(&mut self, unpacked: impl Fn(usize) -> usize) -> usize {
            let mut largest = 0;
            for _ in 0..200 {
                self.now += Duration::from_millis(200);
                let weight = unpacked(self.limit());
                largest = largest.max(weight);
                for step in 1..=10 {
                    self.take(weight / 10, (10 - step) * 100);
                }
            }
            largest
        }

        fn take(&mut self, weight: usize, left: usize) {
            let messages = 100;
            let Some(sample) = self.sampler.add(QueueSample { messages, weight }, || left) else {
                return;
            };
            let backlog = || self.backlog;
            if let Some(limits) = self
                .tuner
                .propose(sample, self.partitions, backlog, self.now)
            {
                self.tuner.note_change(limits, self.now);
                self.changes += 1;
            }
        }
    }

    #[test]
    fn replies_are_large_but_never_crowd_memory() {
        for ratio in [2, 5, 40, 300] {
            let mut fetcher = SimulatedFetcher::new(&ClientConfig::new());
            let largest = fetcher.largest_reply(|limit| limit * ratio);
            assert!(
                (4 << 20..=16 << 20).contains(&largest),
                "{largest} at {ratio} to 1"
            );
            assert!(fetcher.changes <= 3, "{} clients", fetcher.changes);
        }
    }

    #[test]
    fn the_limit_falls_for_other_data_and_after_a_quiet_spell() {
        for unpacked in [|limit| limit * 300, |_| 1_000] {
            let mut fetcher = SimulatedFetcher::new(&ClientConfig::new());
            fetcher.largest_reply(|limit| limit * 2);
            fetcher.largest_reply(unpacked);
            assert!(fetcher.limit() <= 2 * SMALLEST);
        }
    }

    #[test]
    fn a_sample_ends_when_its_messages_were_dropped() {
        let mut sampler = QueueSampler::default();
        let one = QueueSample {
            messages: 1,
            weight: 400,
        };
        assert!(sampler.add(one, || 5_000).is_some());
        assert!(sampler.add(one, || 0).is_none());
        assert!(sampler.add(QueueSample::default(), || 0).is_some());
    }

    #[test]
    fn a_member_that_keeps_up_keeps_its_client() {
        let mut fetcher = SimulatedFetcher::new(&ClientConfig::new());
        fetcher.backlog = 5_000;
        for weight in [0, 100 << 10, 2 << 20, 0] {
            fetcher.largest_reply(|_| weight);
        }
        assert_eq!(fetcher.changes, 0);
    }

    #[test]
    fn a_limit_that_keeps_proving_too_large_is_tried_less_and_less_often() {
        let mut fetcher = SimulatedFetcher::new(&ClientConfig::new());
        fetcher.largest_reply(|limit| if limit > SMALLEST { 40 << 20 } else { 1 << 20 });
        assert!(fetcher.changes <= 12, "{} clients", fetcher.changes);
    }

    #[test]
    fn many_partitions_rest_longer_and_the_settings_fix_either_value() {
        let limits_with = |fixed: &[(&str, &str)]| {
            let mut config = ClientConfig::new();
            for &(key, value) in fixed {
                config.set(key, value);
            }
            let mut fetcher = SimulatedFetcher::new(&config);
            fetcher.partitions = 500;
            fetcher.largest_reply(|limit| limit * 2);
            let config = fetcher.tuner.limits.applied_to(&config);
            [MAX_BYTES_KEY, QUEUE_BACKOFF_KEY].map(|key| config.get(key).unwrap().to_owned())
        };
        assert_eq!(limits_with(&[]), ["4194304", "8"]);
        assert_eq!(limits_with(&[(MAX_BYTES_KEY, "99999")]), ["99999", "8"]);
        assert_eq!(limits_with(&[(QUEUE_BACKOFF_KEY, "50")]), ["4194304", "50"]);
    }
}
