//! What a topic's task and its lanes share.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::attempts::Attempts;
use super::{MemberContext, Stream};
use crate::error::RetryPolicy;
use crate::lake::TableRegistry;
use crate::normalize::{Reason, Skipped};
use crate::pipeline::{Resolver, StreamSettings};
use crate::table::Table;
use crate::telemetry::meters::TopicMeters;
use crate::telemetry::{Liveness, ProblemGuard};

/// How files roll while they cannot be spilled, and for how long before spilling is tried again.
const CRAMPED_SIZES: (u64, u64) = (16 << 10, 4 << 20);
const CRAMPED_AGE: Duration = Duration::from_secs(10);
const CRAMPED_FOR: Duration = Duration::from_secs(600);
/// How much longer than the watchdog's limit a step may take that consists of many calls, each with its own deadline.
pub const CALLS_ALLOWANCE: Duration = Duration::from_secs(600);
/// How often an idle topic looks for what other members and `offsets` have committed.
const PASS_INTERVAL: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(10));
/// With many topics each looks less often, so that an idle member stays idle.
const PASS_INTERVAL_PER_TOPIC: Duration = Duration::from_millis(60);

pub struct TopicContext {
    pub name: Arc<str>,
    pub(super) shared: Arc<MemberContext>,
    /// The stream's place among the pipeline's.
    pub stream: usize,
    pub needs: Resolver,
    pub tables: TableRegistry,
    pub meters: TopicMeters,
    /// Over the topic's task. That task locks each lane's desk at every pass, so a lane that is stuck stops it too.
    pub liveness: Liveness,
    /// Rejections since the last message that gave a row.
    pub rejections: AtomicU32,
    /// After a failed spill: a size that memory may hold, and until when to roll at it.
    cramped: Mutex<Option<(u64, Instant)>>,
    /// The latest version of each table that this topic has published.
    published: Mutex<HashMap<String, Arc<Table>>>,
}

impl TopicContext {
    pub(super) fn new(shared: &Arc<MemberContext>, name: &str) -> Option<Self> {
        let pipeline = &shared.pipeline;
        let stream = pipeline.stream_of(name)?;
        let feed = Some(pipeline.feed(name));
        let needs = Resolver::in_lake(
            pipeline.registry.clone(),
            &pipeline.lake,
            &pipeline.streams[stream],
            feed,
        );
        Some(Self {
            name: name.into(),
            shared: shared.clone(),
            stream,
            tables: needs.tables()?.clone(),
            needs,
            meters: TopicMeters::new(
                name,
                &Skipped::ALL.map(Skipped::label),
                &Reason::ALL.map(Reason::label),
            ),
            liveness: shared.health.watchdog.watch(format!("topic {name}")),
            rejections: AtomicU32::new(0),
            cramped: Mutex::default(),
            published: Mutex::default(),
        })
    }

    pub fn settings(&self) -> &StreamSettings {
        &self.shared.pipeline.streams[self.stream]
    }

    pub(super) fn stream(&self) -> &Stream {
        &self.shared.streams[self.stream]
    }

    /// The offset at which to stop reading. `--until-end` has none for a partition that was offline or not there at its
    /// start, and does not read it.
    pub fn end(&self, partition: i32) -> Option<i64> {
        let Some(ends) = &self.shared.ends else {
            return Some(i64::MAX);
        };
        ends.get(&*self.name)?.get(&partition).copied()
    }

    pub fn pass_interval(&self) -> Duration {
        let shortest = self
            .settings()
            .roll
            .age
            .clamp(PASS_INTERVAL.0, PASS_INTERVAL.1);
        shortest.max(PASS_INTERVAL_PER_TOPIC * self.shared.health.topic_count() as u32)
    }

    /// For the topic's task: awaits calls to Kafka or the lake.
    pub async fn await_calls<T>(&self, calls: impl Future<Output = T>) -> T {
        self.liveness.allowing(CALLS_ALLOWANCE, calls).await
    }

    fn cramped_size(&self) -> Option<u64> {
        let cramped = *self.cramped.lock();
        cramped
            .filter(|(_, until)| Instant::now() < *until)
            .map(|(size, _)| size)
    }

    /// Makes batches smaller, and smaller again each time, so that the topic goes on without the spill directory.
    pub fn cramp(&self) {
        let size = (self.file_size() / 4).clamp(CRAMPED_SIZES.0, CRAMPED_SIZES.1);
        *self.cramped.lock() = Some((size, Instant::now() + CRAMPED_FOR));
    }

    pub fn file_size(&self) -> u64 {
        self.settings()
            .roll
            .size
            .as_u64()
            .min(self.cramped_size().unwrap_or(u64::MAX))
    }

    pub fn file_age(&self) -> Duration {
        self.settings()
            .roll
            .age
            .min(self.cramped_size().map_or(Duration::MAX, |_| CRAMPED_AGE))
    }

    /// Several lanes may have asked for the same change.
    pub fn note_published(&self, table: &Arc<Table>) {
        let mut published = self.published.lock();
        if published.insert(table.name.clone(), table.clone()).as_ref() != Some(table) {
            self.meters.schema_changes.increment(1);
            let columns = table.schema.fields().len();
            tracing::info!(
                topic = &*self.name,
                table = table.name,
                columns,
                "published a schema"
            );
        }
    }

    pub fn problem_guard(&self) -> ProblemGuard {
        self.shared.health.problem_guard(Some(&self.name))
    }

    pub fn attempts(&self) -> Attempts {
        let policy = match self.shared.ends {
            Some(_) => RetryPolicy::WhileUnavailable,
            None => RetryPolicy::UntilMended,
        };
        Attempts::new(policy, self.problem_guard(), self.liveness.clone())
    }
}
