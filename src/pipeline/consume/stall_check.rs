//! Notices a partition whose messages wait in Kafka and are not read, though nothing is known to be wrong.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::topic_context::TopicContext;
use crate::source::kafka::{OffsetSpec, by_topic};

/// Kafka is asked once in this many of the watchdog's limits. That is long, because with thousands of partitions
/// behind, each waits minutes for its turn.
const LIMITS_BETWEEN_CHECKS: u32 = 5;

/// Fails `/healthz` if a partition had unread messages at two checks in a row, and has not moved in between.
pub(crate) struct StallCheck {
    topic: Arc<TopicContext>,
    /// Where reading stood at the last check, in the partitions that had more messages and have not moved since.
    unmoved: BTreeMap<i32, i64>,
    last_check: Instant,
}

impl StallCheck {
    pub(crate) fn new(topic: Arc<TopicContext>) -> Self {
        Self {
            topic,
            unmoved: BTreeMap::new(),
            last_check: Instant::now(),
        }
    }

    /// Forgets what was seen, after a time in which the workers had a reason not to read.
    pub(crate) fn reset(&mut self) {
        self.unmoved.clear();
        self.topic.liveness.set_stuck_reason(None);
    }

    /// `positions` has the next offset to read in each partition that is being read.
    pub(crate) async fn update(&mut self, mut positions: BTreeMap<i32, i64>) {
        let topic = self.topic.clone();
        let health = &topic.shared.health;
        self.unmoved
            .retain(|partition, offset| positions.get(partition) == Some(offset));
        if self.unmoved.is_empty() || health.has_problem(&topic.name) {
            self.reset();
        }
        let limit = health.watchdog.limit();
        if self.last_check.elapsed() < limit.saturating_mul(LIMITS_BETWEEN_CHECKS) {
            return;
        }
        self.last_check = Instant::now();

        let partitions = by_topic(&topic.name, &positions.keys().copied().collect());
        let cluster = &topic.shared.pipeline.cluster;
        let ends = cluster.available_offsets(&partitions, OffsetSpec::End);
        let ends = topic.await_calls(ends).await.unwrap_or_default();
        positions.retain(|&partition, offset| ends.offset(&topic.name, partition) > Some(*offset));
        let mut unmoved = self.unmoved.iter();
        let stalled = unmoved.find(|(partition, _)| positions.contains_key(partition));
        let stuck_reason = stalled.map(|(partition, offset)| {
            format!("partition {partition} has messages from offset {offset}, and none is read")
        });
        topic.liveness.set_stuck_reason(stuck_reason);
        self.unmoved = positions;
    }
}
