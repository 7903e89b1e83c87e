//! How often a topic has failed lately, which decides how long it waits before it tries again.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::error::Backoff;

pub(crate) const FIRST_RETRY_DELAY: Duration = Duration::from_millis(250);
pub(crate) const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(60);
/// A batch that was damaged on the way reads well the next time, and a broker's answer may be out of date. So a failed
/// read is believed only when it has come this often at the same offset.
pub(crate) const FAILED_READS_TO_BELIEVE: u32 = 3;

/// The failures of one topic that have not been followed by progress.
pub(crate) struct RecentFailures {
    /// The delays after pauses that may end by themselves.
    pauses: Backoff,
    /// For each partition, the latest offset at which it could not be read.
    reads: BTreeMap<i32, FailuresAtOffset>,
}

/// The failed reads of one partition at one offset.
struct FailuresAtOffset {
    offset: i64,
    count: u32,
    delays: Backoff,
}

impl RecentFailures {
    pub(crate) fn new() -> Self {
        Self {
            pauses: new_backoff(),
            reads: BTreeMap::new(),
        }
    }

    /// Returns how long to wait before the topic is opened again.
    pub(crate) fn note_pause(&mut self) -> Duration {
        self.pauses.next_delay()
    }

    pub(crate) fn forget_pauses(&mut self) {
        self.pauses.reset();
    }

    /// Returns how long to wait before the partition is read from `offset` again.
    pub(crate) fn note_failed_read(&mut self, partition: i32, offset: i64) -> Duration {
        let none_yet = || FailuresAtOffset {
            offset,
            count: 0,
            delays: new_backoff(),
        };
        let failures = self.reads.entry(partition).or_insert_with(none_yet);
        if failures.offset != offset {
            *failures = none_yet();
        }
        failures.count += 1;
        failures.delays.next_delay()
    }

    pub(crate) fn keeps_failing(&self, partition: i32) -> bool {
        self.reads
            .get(&partition)
            .is_some_and(|failures| failures.count >= FAILED_READS_TO_BELIEVE)
    }

    pub(crate) fn forget_reads(&mut self, partition: i32) {
        self.reads.remove(&partition);
    }
}

fn new_backoff() -> Backoff {
    Backoff::without_jitter(FIRST_RETRY_DELAY, LONGEST_RETRY_DELAY)
}
