//! The offsets that the consumer group has yet to be told. They are for lag tools only, so nothing waits for them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rdkafka::{Offset, TopicPartitionList};

use crate::error::Backoff;

/// An offset commit fails during a rebalance, so one that is not confirmed is sent again.
const FIRST_RESEND_DELAY: Duration = Duration::from_millis(500);
const LONGEST_RESEND_DELAY: Duration = Duration::from_secs(15);

/// The lake's offsets of this member's partitions, each until the group has confirmed it.
#[derive(Default)]
pub(crate) struct OffsetReports {
    /// The topics and numbers of the partitions that the group has given this member.
    assigned: BTreeSet<(String, i32)>,
    unconfirmed: BTreeMap<(String, i32), UnconfirmedOffset>,
}

/// An offset that the group has not confirmed yet.
struct UnconfirmedOffset {
    offset: i64,
    send_at: Instant,
    delays: Backoff,
}

impl OffsetReports {
    pub(crate) fn add_partitions(&mut self, partitions: &TopicPartitionList) {
        for entry in partitions.elements() {
            let partition = (entry.topic().to_owned(), entry.partition());
            self.unconfirmed.remove(&partition);
            self.assigned.insert(partition);
        }
    }

    /// Also drops their unconfirmed offsets, which must not overwrite those of their next owner.
    pub(crate) fn remove_partitions(&mut self, partitions: &TopicPartitionList) {
        for entry in partitions.elements() {
            let partition = (entry.topic().to_owned(), entry.partition());
            self.unconfirmed.remove(&partition);
            self.assigned.remove(&partition);
        }
    }

    pub(crate) fn add_offsets(&mut self, topic: &str, offsets: &BTreeMap<i32, i64>) {
        for (&partition, &offset) in offsets {
            let partition = (topic.to_owned(), partition);
            if self.assigned.contains(&partition) {
                let report = UnconfirmedOffset {
                    offset,
                    send_at: Instant::now(),
                    delays: Backoff::new(FIRST_RESEND_DELAY, LONGEST_RESEND_DELAY),
                };
                self.unconfirmed.insert(partition, report);
            }
        }
    }

    /// Returns the offsets to send now, and notes that they were sent.
    pub(crate) fn take_due(&mut self) -> TopicPartitionList {
        let now = Instant::now();
        let mut list = TopicPartitionList::new();
        for ((topic, partition), report) in &mut self.unconfirmed {
            if report.send_at <= now {
                report.send_at = now + report.delays.next_delay();
                // This fails only for a negative offset.
                let _ = list.add_partition_offset(topic, *partition, Offset::Offset(report.offset));
            }
        }
        list
    }

    /// Makes every offset due, for a member that is about to leave.
    pub(crate) fn make_all_due(&mut self) {
        for report in self.unconfirmed.values_mut() {
            report.send_at = Instant::now();
            report.delays.reset();
        }
    }

    pub(crate) fn confirm(&mut self, committed: &TopicPartitionList) {
        for entry in committed.elements() {
            let partition = (entry.topic().to_owned(), entry.partition());
            if entry.error().is_ok()
                && let Some(report) = self.unconfirmed.get(&partition)
                && entry.offset() == Offset::Offset(report.offset)
            {
                self.unconfirmed.remove(&partition);
            }
        }
    }

    pub(crate) fn are_confirmed(&self) -> bool {
        self.unconfirmed.is_empty()
    }
}
