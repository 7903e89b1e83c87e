//! How a member stands right now. Its gauges are rendered from here, so that they go when a partition does.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::{Watchdog, meters};

/// What keeps a member or a topic from working.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Kafka,
    Lake,
    Registry,
    Metadata,
    Schema,
    Rejections,
    Retention,
    Recreated,
    Corrupt,
    State,
    /// An error that nothing more is known of. The topic is tried again, less and less often.
    Internal,
}

impl Cause {
    pub const fn label(self) -> &'static str {
        match self {
            Self::Kafka => "kafka",
            Self::Lake => "lake",
            Self::Registry => "registry",
            Self::Metadata => "metadata",
            Self::Schema => "schema",
            Self::Rejections => "rejections",
            Self::Retention => "retention",
            Self::Recreated => "recreated",
            Self::Corrupt => "corrupt",
            Self::State => "state",
            Self::Internal => "internal",
        }
    }

    /// Whether it needs a person. The others pass by themselves.
    const fn pauses(self) -> bool {
        !matches!(
            self,
            Self::Kafka | Self::Lake | Self::Registry | Self::Metadata
        )
    }
}

/// Where the lake stands in the partitions of a topic that this member owns.
#[derive(Clone, Debug, Default)]
pub struct TopicProgress {
    pub committed: BTreeMap<i32, i64>,
    pub committed_at: Timestamp,
    /// In epoch milliseconds.
    pub watermark: Option<i64>,
}

#[derive(Clone)]
pub struct Health {
    state: Arc<Mutex<State>>,
    pub watchdog: Watchdog,
}

#[derive(Default)]
struct State {
    joined: bool,
    positions: BTreeMap<String, TopicProgress>,
    ends: BTreeMap<String, BTreeMap<i32, i64>>,
    problems: BTreeMap<u64, Problem>,
    problems_seen: u64,
}

struct Problem {
    topic: Option<Arc<str>>,
    cause: Cause,
    text: String,
}

/// A problem that stays on the health from its first report until this is cleared or dropped.
pub struct ProblemGuard {
    health: Health,
    topic: Option<Arc<str>>,
    id: Option<u64>,
}

impl ProblemGuard {
    pub fn report(&mut self, cause: Cause, problem: impl Display) {
        let (topic, text) = (self.topic.as_deref(), format!("{problem:#}"));
        let mut state = self.health.state.lock();
        state.problems_seen += 1;
        let id = *self.id.get_or_insert(state.problems_seen);
        state.problems.insert(
            id,
            Problem {
                topic: self.topic.clone(),
                cause,
                text: text.clone(),
            },
        );
        drop(state);
        meters::count_error(cause);
        if cause.pauses() {
            tracing::error!(topic, cause = cause.label(), "paused: {text}");
        } else {
            tracing::warn!(topic, cause = cause.label(), "waiting: {text}");
        }
    }

    pub fn clear(&mut self) {
        if let Some(problem) = self
            .id
            .take()
            .and_then(|id| self.health.state.lock().problems.remove(&id))
        {
            tracing::info!(
                topic = self.topic.as_deref(),
                cause = problem.cause.label(),
                "recovered"
            );
        }
    }
}

impl Drop for ProblemGuard {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.health.state.lock().problems.remove(&id);
        }
    }
}

impl Health {
    pub(super) fn new(stuck_after: Duration) -> Self {
        Self {
            state: Arc::default(),
            watchdog: Watchdog::new(stuck_after),
        }
    }

    pub fn problem_guard(&self, topic: Option<&Arc<str>>) -> ProblemGuard {
        ProblemGuard {
            health: self.clone(),
            topic: topic.cloned(),
            id: None,
        }
    }

    pub fn set_joined(&self, joined: bool) {
        self.state.lock().joined = joined;
    }

    pub fn is_joined(&self) -> bool {
        self.state.lock().joined
    }

    pub fn set_progress(&self, topic: &str, position: TopicProgress) {
        self.state
            .lock()
            .positions
            .insert(topic.to_owned(), position);
    }

    pub fn topic_count(&self) -> usize {
        self.state.lock().positions.len()
    }

    pub fn forget(&self, topic: &str) {
        self.state.lock().positions.remove(topic);
    }

    /// A partition that is left out keeps its last known end.
    pub fn set_ends(&self, topic: &str, ends: BTreeMap<i32, i64>) {
        self.state
            .lock()
            .ends
            .entry(topic.to_owned())
            .or_default()
            .extend(ends);
    }

    /// Whether a problem of this topic, or of the whole member, is known.
    pub fn has_problem(&self, topic: &str) -> bool {
        self.state
            .lock()
            .problems
            .values()
            .any(|problem| problem.topic.as_deref().is_none_or(|it| it == topic))
    }

    /// Why the member is not ready, a line for each reason.
    pub fn obstacles(&self) -> Vec<String> {
        let state = self.state.lock();
        let problems = state.problems.values();
        let mut lines: Vec<String> = problems
            .map(|Problem { topic, cause, text }| match topic {
                Some(topic) if cause.pauses() => format!("topic {topic} is paused: {text}"),
                Some(topic) => format!("topic {topic} is waiting: {text}"),
                None => text.clone(),
            })
            .chain((!state.joined).then(|| "not a member of the consumer group yet".to_owned()))
            .collect();
        lines.sort();
        lines.dedup();
        lines
    }

    /// In Prometheus's text format. Kafka allows nothing in a topic's name that a label would need escaped.
    pub fn render(&self, page: &mut String) {
        let ready = self.obstacles().is_empty();
        let state = self.state.lock();
        let mut gauge = |name: &str, samples: &mut dyn Iterator<Item = (String, f64)>| {
            let _ = writeln!(
                page,
                "# HELP {name} {}\n# TYPE {name} gauge",
                meters::help(name)
            );
            page.extend(samples.map(|(labels, value)| format!("{name}{labels} {value}\n")));
        };
        let topics = || {
            state
                .positions
                .iter()
                .map(|(topic, position)| (format!("{{topic=\"{topic}\"}}"), position))
        };
        let partitions = || {
            state.positions.iter().flat_map(|(topic, position)| {
                let ends = state.ends.get(topic);
                position.committed.iter().map(move |(id, &next)| {
                    (
                        format!("{{topic=\"{topic}\",partition=\"{id}\"}}"),
                        next,
                        ends.and_then(|ends| ends.get(id)),
                    )
                })
            })
        };
        let problems = |pauses: bool| {
            let matching = state
                .problems
                .values()
                .filter(|problem| problem.cause.pauses() == pauses);
            let labels = matching.map(|Problem { topic, cause, .. }| {
                (
                    format!(
                        "{{topic=\"{}\",cause=\"{}\"}}",
                        topic.as_deref().unwrap_or_default(),
                        cause.label()
                    ),
                    1.0,
                )
            });
            labels.collect::<BTreeMap<_, _>>().into_iter()
        };
        let now = Timestamp::now();
        let age = |position: &TopicProgress| {
            now.duration_since(position.committed_at)
                .as_secs_f64()
                .max(0.0)
        };
        gauge(
            "lakefeed_ready",
            &mut [(String::new(), f64::from(ready))].into_iter(),
        );
        gauge("lakefeed_paused", &mut problems(true));
        gauge("lakefeed_waiting", &mut problems(false));
        gauge(
            "lakefeed_committed_offset",
            &mut partitions().map(|(labels, next, _)| (labels, next as f64)),
        );
        gauge(
            "lakefeed_lag_messages",
            &mut partitions()
                .filter_map(|(labels, next, end)| Some((labels, (end? - next).max(0) as f64))),
        );
        gauge(
            "lakefeed_last_commit_age_seconds",
            &mut topics().map(|(labels, position)| (labels, age(position))),
        );
        gauge(
            "lakefeed_watermark_timestamp_seconds",
            &mut topics().filter_map(|(labels, position)| {
                Some((labels, position.watermark? as f64 / 1000.0))
            }),
        );
    }
}
