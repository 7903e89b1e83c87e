//! Chooses how much to ask a broker for, and how soon.
//!
//! The limit counts compressed bytes, and a reply is unpacked whole: one megabyte may become hundreds. A small limit
//! wastes requests, though. So it starts small, and follows how much the replies turn out to hold.

const SMALLEST: usize = 32 << 10;
const LARGEST: usize = 4 << 20;
/// Unpacked bytes in librdkafka's queue. More would leave the processor's cache before they are read.
const ROOMY: usize = 4 << 20;
const CROWDED: usize = 8 << 20;
/// The limit grows only after this many roomy samples, so that several partitions have had their turn.
const SAMPLES_TO_GROW: u32 = 8;

/// How long librdkafka rests when its queue is full. Lanes empty it in a few milliseconds, but each look costs as much
/// as there are partitions.
pub fn pause_millis(partitions: usize) -> usize {
    (1 + partitions / 64).min(10)
}

/// A sample is the weight of the messages that were waiting at one moment. It is known once they have been taken.
pub struct Throttle {
    limit: usize,
    /// How many of the sample's messages are still to come, and the weight of the others.
    left: usize,
    weight: usize,
    samples: u32,
    heaviest: usize,
}

impl Throttle {
    pub fn new() -> Self {
        Self {
            limit: SMALLEST,
            left: 0,
            weight: 0,
            samples: 0,
            heaviest: 0,
        }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// `count` messages of this `weight` were taken, and `waiting` are left. Returns whether the limit has changed.
    pub fn note(&mut self, count: usize, weight: usize, waiting: impl FnOnce() -> usize) -> bool {
        (self.left, self.weight) = (self.left.saturating_sub(count), self.weight + weight);
        if self.left > 0 {
            return false;
        }
        (self.heaviest, self.samples) = (self.heaviest.max(self.weight), self.samples + 1);
        (self.left, self.weight) = (waiting(), 0);
        let limit = match self.heaviest {
            CROWDED.. => self.limit / (self.heaviest / ROOMY),
            _ if self.samples < SAMPLES_TO_GROW => return false,
            ROOMY.. => self.limit,
            // A quiet spell says nothing about the next burst.
            heaviest if heaviest < self.limit => self.limit / 2,
            _ => self.limit * 2,
        };
        (self.heaviest, self.samples) = (0, 0);
        std::mem::replace(&mut self.limit, limit.clamp(SMALLEST, LARGEST)) != self.limit
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The largest of 200 replies, each of 1,000 messages taken in ten steps.
    fn largest_reply(throttle: &mut Throttle, unpacked: impl Fn(usize) -> usize) -> usize {
        let reply = |_| {
            let size = unpacked(throttle.limit());
            (1..=10).for_each(|step| _ = throttle.note(100, size / 10, || (10 - step) * 100));
            size
        };
        (0..200).map(reply).max().unwrap()
    }

    #[test]
    fn replies_are_large_but_never_crowd_memory() {
        for ratio in [2, 5, 40, 300] {
            let largest = largest_reply(&mut Throttle::new(), |limit| limit * ratio);
            assert!(
                (ROOMY..=2 * CROWDED).contains(&largest),
                "{largest} at {ratio} to 1"
            );
        }
    }

    #[test]
    fn the_limit_falls_for_other_data_and_after_a_quiet_spell() {
        for unpacked in [|limit| limit * 300, |_| 1_000] {
            let mut throttle = Throttle::new();
            largest_reply(&mut throttle, |limit| limit * 2);
            largest_reply(&mut throttle, unpacked);
            assert!(throttle.limit() <= 2 * SMALLEST);
        }
    }
}
