//! The offsets that the group has yet to be told. They are for lag tools only, so nothing waits for them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rdkafka::{Offset, TopicPartitionList};

/// A commit fails during a rebalance, and is then sent again, after twice as long each time.
const RETRY_DELAYS: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(15));

type Partition = (String, i32);

#[derive(Default)]
pub struct Reports {
    owned: BTreeSet<Partition>,
    /// Each with the time at which it was last sent, and how long to wait from then.
    unconfirmed: BTreeMap<Partition, (i64, Option<(Instant, Duration)>)>,
}

impl Reports {
    /// What is still unconfirmed of a partition that is given up must not overwrite its next owner's offset.
    pub fn set_owned(&mut self, partitions: &TopicPartitionList, owned: bool) {
        for entry in partitions.elements() {
            let partition = (entry.topic().to_owned(), entry.partition());
            self.unconfirmed.remove(&partition);
            if owned {
                self.owned.insert(partition)
            } else {
                self.owned.remove(&partition)
            };
        }
    }

    pub fn add(&mut self, topic: &str, offsets: &BTreeMap<i32, i64>) {
        let reports = offsets
            .iter()
            .map(|(&partition, &next)| ((topic.to_owned(), partition), (next, None)));
        self.unconfirmed
            .extend(reports.filter(|(partition, _)| self.owned.contains(partition)));
    }

    pub fn take_due(&mut self) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for ((topic, partition), (next, sent)) in &mut self.unconfirmed {
            if sent.is_none_or(|(time, delay)| time.elapsed() >= delay) {
                let delay = sent.map_or(RETRY_DELAYS.0, |(_, delay)| RETRY_DELAYS.1.min(2 * delay));
                *sent = Some((Instant::now(), delay));
                let _ = list
                    .add_partition(topic, *partition)
                    .set_offset(Offset::Offset(*next));
            }
        }
        list
    }

    /// Makes every report due, for a member that is about to leave.
    pub fn hurry(&mut self) {
        self.unconfirmed
            .values_mut()
            .for_each(|(_, sent)| *sent = None);
    }

    pub fn confirm(&mut self, committed: &TopicPartitionList) {
        for entry in committed
            .elements()
            .iter()
            .filter(|entry| entry.error().is_ok())
        {
            let partition = (entry.topic().to_owned(), entry.partition());
            if self
                .unconfirmed
                .get(&partition)
                .is_some_and(|(next, _)| Offset::Offset(*next) == entry.offset())
            {
                self.unconfirmed.remove(&partition);
            }
        }
    }

    pub fn are_confirmed(&self) -> bool {
        self.unconfirmed.is_empty()
    }
}
