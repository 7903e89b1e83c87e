//! The offsets that the group has yet to be told. They are for lag tools only, so nothing waits for them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rdkafka::{Offset, TopicPartitionList};

/// A commit fails during a rebalance, and is then sent again.
const RETRY: Duration = Duration::from_secs(1);

type Partition = (String, i32);

#[derive(Default)]
pub struct Reports {
    owned: BTreeSet<Partition>,
    /// Each with the time at which it was last sent.
    unconfirmed: BTreeMap<Partition, (i64, Option<Instant>)>,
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
        let reports = offsets.iter().map(|(&partition, &next)| ((topic.to_owned(), partition), (next, None)));
        self.unconfirmed.extend(reports.filter(|(partition, _)| self.owned.contains(partition)));
    }

    pub fn take_due(&mut self) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for ((topic, partition), (next, sent)) in &mut self.unconfirmed {
            if sent.is_none_or(|sent| sent.elapsed() >= RETRY) {
                *sent = Some(Instant::now());
                let _ = list.add_partition(topic, *partition).set_offset(Offset::Offset(*next));
            }
        }
        list
    }

    pub fn confirm(&mut self, committed: &TopicPartitionList) {
        for entry in committed.elements().iter().filter(|entry| entry.error().is_ok()) {
            let partition = (entry.topic().to_owned(), entry.partition());
            if self.unconfirmed.get(&partition).is_some_and(|(next, _)| Offset::Offset(*next) == entry.offset()) {
                self.unconfirmed.remove(&partition);
            }
        }
    }

    pub fn are_confirmed(&self) -> bool {
        self.unconfirmed.is_empty()
    }
}
