//! Notices a partition whose messages wait in Kafka and are not read, though nothing is known to be wrong.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::topic_context::TopicContext;
use crate::source::kafka::{OffsetSpec, by_topic};

/// Kafka is asked once in this many of the watchdog's limits. That is long, because with thousands of partitions
/// behind, each waits minutes for its turn.
const LIMITS_BETWEEN_LOOKS: u32 = 5;

pub struct UnreadCheck {
    topic: Arc<TopicContext>,
    /// Where reading stood at the last look, in the partitions that had more and have not moved since.
    waiting: BTreeMap<i32, i64>,
    looked: Instant,
}

impl UnreadCheck {
    pub fn new(topic: Arc<TopicContext>) -> Self {
        Self {
            topic,
            waiting: BTreeMap::new(),
            looked: Instant::now(),
        }
    }

    /// Starts over, after a time in which the lanes had a reason to wait.
    pub fn excuse(&mut self) {
        self.waiting.clear();
        self.topic.liveness.complain(None);
    }

    /// `positions` has the next offset to read in each partition that is being read.
    pub async fn note(&mut self, mut positions: BTreeMap<i32, i64>) {
        let (name, shared) = (self.topic.name.clone(), self.topic.shared.clone());
        self.waiting
            .retain(|partition, at| positions.get(partition) == Some(at));
        if self.waiting.is_empty() || shared.health.has_problem(&name) {
            self.excuse();
        }
        if self.looked.elapsed()
            < shared
                .health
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
            .available_offsets(&partitions, OffsetSpec::End);
        let ends = self.topic.await_calls(ends).await.unwrap_or_default();
        positions.retain(|&partition, at| ends.offset(&name, partition) > Some(*at));
        let stuck = self
            .waiting
            .iter()
            .find(|(partition, _)| positions.contains_key(partition));
        let complaint = stuck.map(|(id, at)| {
            format!("partition {id} has messages from offset {at}, and none is read")
        });
        self.topic.liveness.complain(complaint);
        self.waiting = positions;
    }
}

impl Drop for UnreadCheck {
    fn drop(&mut self) {
        self.excuse();
    }
}
