//! What a topic's task and its workers share.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use parking_lot::Mutex;

use super::attempts::Attempts;
use super::member_context::{MemberContext, StreamContext};
use super::roll::RollPolicy;
use crate::error::RetryPolicy;
use crate::lake::TableRegistry;
use crate::normalize::{Reason, Skipped};
use crate::pipeline::{Resolver, StreamSettings};
use crate::table::Table;
use crate::telemetry::meters::TopicMeters;
use crate::telemetry::{Liveness, ProblemGuard};

/// How much longer than the watchdog's limit a step may take that consists of many calls, each with its own deadline.
pub(crate) const CALLS_ALLOWANCE: Duration = Duration::from_secs(600);
/// A topic reads its log about as often as its files roll, within these bounds.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_secs(1);
const MAX_REFRESH_INTERVAL: Duration = Duration::from_secs(10);
/// With many topics, each reads its log less often, so that an idle member stays idle.
const REFRESH_INTERVAL_PER_TOPIC: Duration = Duration::from_millis(60);

/// The parts of a topic that outlive its sessions, and that both its task and its workers use.
pub(crate) struct TopicContext {
    pub name: Arc<str>,
    pub shared: Arc<MemberContext>,
    /// The index of the topic's stream among the pipeline's.
    pub stream_index: usize,
    pub resolver: Resolver,
    pub tables: TableRegistry,
    pub meters: TopicMeters,
    /// Shows that the topic's task is not stuck. That covers the workers too: the task locks each worker's batch at
    /// every refresh, so a worker that is stuck stops it.
    pub liveness: Liveness,
    /// How many messages were rejected since the last one that gave a row.
    pub rejections_in_a_row: AtomicU32,
    pub roll: Mutex<RollPolicy>,
    /// The latest version of each table that this topic has published.
    published: Mutex<HashMap<String, Arc<Table>>>,
}

impl TopicContext {
    /// Returns `None` if no stream reads the topic.
    pub(crate) fn new(shared: &Arc<MemberContext>, name: &str) -> Option<Self> {
        let pipeline = &shared.pipeline;
        let stream_index = pipeline.stream_of(name)?;
        let settings = &pipeline.streams[stream_index];
        let resolver = Resolver::in_lake(
            pipeline.registry.clone(),
            &pipeline.lake,
            settings,
            Some(pipeline.table_source(name)),
        );
        let roll = RollPolicy::new(settings.roll.size.as_u64(), settings.roll.age);
        Some(Self {
            name: name.into(),
            shared: shared.clone(),
            stream_index,
            tables: resolver.tables()?.clone(),
            resolver,
            meters: TopicMeters::new(
                name,
                &Skipped::ALL.map(Skipped::label),
                &Reason::ALL.map(Reason::label),
            ),
            liveness: shared.health.watchdog.watch(format!("topic {name}")),
            rejections_in_a_row: AtomicU32::new(0),
            roll: Mutex::new(roll),
            published: Mutex::default(),
        })
    }

    pub(crate) fn settings(&self) -> &StreamSettings {
        &self.shared.pipeline.streams[self.stream_index]
    }

    pub(crate) fn stream(&self) -> &StreamContext {
        &self.shared.streams[self.stream_index]
    }

    /// The offset at which to stop reading a partition. `--until-end` has none for a partition that was offline or did
    /// not exist at its start, and does not read it.
    pub(crate) fn end_offset(&self, partition: i32) -> Option<i64> {
        let Some(ends) = &self.shared.ends else {
            return Some(i64::MAX);
        };
        ends.get(&*self.name)?.get(&partition).copied()
    }

    /// How often the topic reads its log, to see what other members and `lakefeed offsets` have committed.
    pub(crate) fn refresh_interval(&self) -> Duration {
        let age = self.settings().roll.age;
        let topics = self.shared.health.topic_count() as u32;
        age.clamp(MIN_REFRESH_INTERVAL, MAX_REFRESH_INTERVAL)
            .max(REFRESH_INTERVAL_PER_TOPIC * topics)
    }

    /// Awaits calls to Kafka or the lake on the topic's task, and tells the watchdog that they may take long.
    pub(crate) async fn await_calls<T>(&self, calls: impl Future<Output = T>) -> T {
        self.liveness.allowing(CALLS_ALLOWANCE, calls).await
    }

    /// Logs and counts a new version of a table once, though several workers may have asked for the same change.
    pub(crate) fn note_published(&self, table: &Arc<Table>) {
        let mut published = self.published.lock();
        let previous = published.insert(table.name.clone(), table.clone());
        if previous.as_ref() != Some(table) {
            self.meters.schema_changes.increment(1);
            tracing::info!(
                topic = &*self.name,
                table = table.name,
                columns = table.schema.fields().len(),
                "published a schema"
            );
        }
    }

    pub(crate) fn problem_guard(&self) -> ProblemGuard {
        self.shared.health.problem_guard(Some(&self.name))
    }

    /// Starts the attempts at one step. `--until-end` waits for outages only, and not for someone to mend a permission.
    pub(crate) fn attempts(&self) -> Attempts {
        let policy = match self.shared.ends {
            Some(_) => RetryPolicy::WhileUnavailable,
            None => RetryPolicy::UntilMended,
        };
        Attempts::new(policy, self.problem_guard(), self.liveness.clone())
    }
}
