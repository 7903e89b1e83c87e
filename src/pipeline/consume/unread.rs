//! Notices a partition whose messages wait in Kafka and are not read, though nothing is known to be wrong.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::topic::Topic;
use crate::source::kafka::{Point, by_topic};

/// Kafka is asked once in this many of the watchdog's limits. That is long, because with thousands of partitions
/// behind, each waits minutes for its turn.
const LIMITS_BETWEEN_LOOKS: u32 = 5;

pub struct UnreadCheck {
    topic: Arc<Topic>,
    /// Where reading stood at the last look, in the partitions that had more and have not moved since.
    waiting: BTreeMap<i32, i64>,
    looked: Instant,
}

impl UnreadCheck {
    pub fn new(topic: Arc<Topic>) -> Self {
        Self {
            topic,
            waiting: BTreeMap::new(),
            looked: Instant::now(),
        }
    }

    /// Starts over, after a time in which the lanes had a reason to wait.
    pub fn excuse(&mut self) {
        self.waiting.clear();
        self.topic.watch.complain(None);
    }

    /// `positions` has the next offset to read in each partition that is being read.
    pub async fn note(&mut self, mut positions: BTreeMap<i32, i64>) {
        let (name, shared) = (self.topic.name.clone(), self.topic.shared.clone());
        self.waiting
            .retain(|partition, at| positions.get(partition) == Some(at));
        if self.waiting.is_empty() || shared.board.has_problem(&name) {
            self.excuse();
        }
        if self.looked.elapsed()
            < shared
                .board
                .watchdog
                .limit()
                .saturating_mul(LIMITS_BETWEEN_LOOKS)
        {
            return;
        }
        self.looked = Instant::now();
        let partitions = by_topic(&name, &positions.keys().copied().collect());
        let ends = shared
            .pipeline
            .cluster
            .available_offsets(&partitions, Point::End);
        let ends = self.topic.calling(ends).await.unwrap_or_default();
        positions.retain(|&partition, at| ends.offset(&name, partition) > Some(*at));
        let stuck = self
            .waiting
            .iter()
            .find(|(partition, _)| positions.contains_key(partition));
        let complaint = stuck.map(|(id, at)| {
            format!("partition {id} has messages from offset {at}, and none is read")
        });
        self.topic.watch.complain(complaint);
        self.waiting = positions;
    }
}

impl Drop for UnreadCheck {
    fn drop(&mut self) {
        self.excuse();
    }
}
