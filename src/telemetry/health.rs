//! How a member stands right now: whether it has joined the group, what holds it up, and how far each topic has landed.
//!
//! `/readyz` answers from here. Gauges are rendered from here too, so that a partition's gauges go when it is revoked.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::{Watchdog, meters};
use crate::error::{ErrorKind, Service};

/// The `cause` label of a problem in metrics and logs. It only describes: code that must react to an error goes by its
/// [`ErrorKind`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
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
    pub fn label(self) -> &'static str {
        self.into()
    }

    /// Whether it shows as a pause, which a person should look at. The others show as waiting for a service.
    const fn is_pause(self) -> bool {
        !matches!(
            self,
            Self::Kafka | Self::Lake | Self::Registry | Self::Metadata
        )
    }
}

impl From<ErrorKind> for Cause {
    fn from(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::Unavailable(Service::Kafka) => Self::Kafka,
            ErrorKind::Unavailable(Service::Registry | Service::Http) => Self::Registry,
            ErrorKind::Unavailable(Service::Lake | Service::Metastore)
            | ErrorKind::StorageRefused
            | ErrorKind::SpillFailed => Self::Lake,
            ErrorKind::Settings | ErrorKind::Conflict => Self::Schema,
            ErrorKind::DamagedState => Self::State,
            ErrorKind::Usage | ErrorKind::Rejected | ErrorKind::Other => Self::Internal,
        }
    }
}

/// Where the lake stands in the partitions of a topic that this member owns.
#[derive(Clone, Debug, Default)]
pub(crate) struct TopicProgress {
    /// The first offset that is not in the lake, by partition.
    pub committed: BTreeMap<i32, i64>,
    pub committed_at: Timestamp,
    /// The source time that every partition has passed, in epoch milliseconds.
    pub watermark: Option<i64>,
}

/// A member's problems and progress, from which `/readyz` and the gauges are answered. Its clones share one state.
#[derive(Clone)]
pub(crate) struct Health {
    state: Arc<Mutex<HealthState>>,
    pub watchdog: Watchdog,
}

/// The part of [`Health`] that is behind its lock.
#[derive(Default)]
struct HealthState {
    joined: bool,
    progress: BTreeMap<String, TopicProgress>,
    /// Kafka's end offsets by topic and partition, from which the lag is worked out.
    ends: BTreeMap<String, BTreeMap<i32, i64>>,
    /// By an id that the problem's guard keeps.
    problems: BTreeMap<u64, Problem>,
    last_problem_id: u64,
}

/// Something that holds up one topic, or the whole member if it has no topic.
struct Problem {
    topic: Option<Arc<str>>,
    cause: Cause,
    text: String,
}

/// Shows at most one problem in the member's [`Health`], from its report until the guard is cleared or dropped. So a
/// task that is cancelled leaves no problem behind.
pub(crate) struct ProblemGuard {
    health: Health,
    topic: Option<Arc<str>>,
    id: Option<u64>,
}

impl ProblemGuard {
    /// Shows, logs and counts a problem, in the place of the one that this guard has shown so far.
    pub(crate) fn report(&mut self, cause: Cause, problem: impl Display) {
        let topic = self.topic.as_deref();
        let text = format!("{problem:#}");
        let mut state = self.health.state.lock();
        state.last_problem_id += 1;
        let id = *self.id.get_or_insert(state.last_problem_id);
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
        if cause.is_pause() {
            tracing::error!(topic, cause = cause.label(), "paused: {text}");
        } else {
            tracing::warn!(topic, cause = cause.label(), "waiting: {text}");
        }
    }

    /// Removes the problem, and logs that it is over.
    pub(crate) fn clear(&mut self) {
        let Some(id) = self.id.take() else { return };
        let removed = self.health.state.lock().problems.remove(&id);
        if let Some(problem) = removed {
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

    pub(crate) fn problem_guard(&self, topic: Option<&Arc<str>>) -> ProblemGuard {
        ProblemGuard {
            health: self.clone(),
            topic: topic.cloned(),
            id: None,
        }
    }

    pub(crate) fn set_joined(&self, joined: bool) {
        self.state.lock().joined = joined;
    }

    pub(crate) fn is_joined(&self) -> bool {
        self.state.lock().joined
    }

    pub(crate) fn set_progress(&self, topic: &str, progress: TopicProgress) {
        self.state
            .lock()
            .progress
            .insert(topic.to_owned(), progress);
    }

    pub(crate) fn topic_count(&self) -> usize {
        self.state.lock().progress.len()
    }

    pub(crate) fn forget(&self, topic: &str) {
        self.state.lock().progress.remove(topic);
    }

    /// Notes Kafka's end offsets. A partition that is left out keeps its last known end.
    pub(crate) fn set_ends(&self, topic: &str, ends: BTreeMap<i32, i64>) {
        self.state
            .lock()
            .ends
            .entry(topic.to_owned())
            .or_default()
            .extend(ends);
    }

    /// Whether a problem of this topic, or of the whole member, is known.
    pub(crate) fn has_problem(&self, topic: &str) -> bool {
        self.state
            .lock()
            .problems
            .values()
            .any(|problem| problem.topic.as_deref().is_none_or(|it| it == topic))
    }

    /// Why the member is not ready, a line for each reason.
    pub(crate) fn reasons_not_ready(&self) -> Vec<String> {
        let state = self.state.lock();
        let mut lines = Vec::new();
        for Problem { topic, cause, text } in state.problems.values() {
            lines.push(match topic {
                Some(topic) if cause.is_pause() => format!("topic {topic} is paused: {text}"),
                Some(topic) => format!("topic {topic} is waiting: {text}"),
                None => text.clone(),
            });
        }
        if !state.joined {
            lines.push("not a member of the consumer group yet".to_owned());
        }
        lines.sort();
        lines.dedup();
        lines
    }

    /// Appends the gauges to `page`, in Prometheus's text format. Kafka allows nothing in a topic's name that would
    /// have to be escaped in a label.
    pub(crate) fn render(&self, page: &mut String) {
        let mut ready = GaugeSamples::new("lakefeed_ready");
        let mut paused = GaugeSamples::new("lakefeed_paused");
        let mut waiting = GaugeSamples::new("lakefeed_waiting");
        let mut offset = GaugeSamples::new("lakefeed_committed_offset");
        let mut lag = GaugeSamples::new("lakefeed_lag_messages");
        let mut age = GaugeSamples::new("lakefeed_last_commit_age_seconds");
        let mut watermark = GaugeSamples::new("lakefeed_watermark_timestamp_seconds");

        ready.set("", f64::from(self.reasons_not_ready().is_empty()));
        let state = self.state.lock();
        for Problem { topic, cause, .. } in state.problems.values() {
            let topic = topic.as_deref().unwrap_or_default();
            let labels = format!(r#"{{topic="{topic}",cause="{}"}}"#, cause.label());
            if cause.is_pause() {
                paused.set(&labels, 1.0);
            } else {
                waiting.set(&labels, 1.0);
            }
        }
        let now = Timestamp::now();
        for (topic, progress) in &state.progress {
            let labels = format!(r#"{{topic="{topic}"}}"#);
            let since_commit = now.duration_since(progress.committed_at);
            age.set(&labels, since_commit.as_secs_f64().max(0.0));
            if let Some(millis) = progress.watermark {
                watermark.set(&labels, millis as f64 / 1000.0);
            }
            for (partition, &next) in &progress.committed {
                let labels = format!(r#"{{topic="{topic}",partition="{partition}"}}"#);
                offset.set(&labels, next as f64);
                if let Some(end) = state.ends.get(topic).and_then(|ends| ends.get(partition)) {
                    lag.set(&labels, (end - next).max(0) as f64);
                }
            }
        }
        drop(state);

        for gauge in [ready, paused, waiting, offset, lag, age, watermark] {
            gauge.render(page);
        }
    }
}

/// The values of one gauge by their labels. Several problems may have the same labels, which must appear only once.
struct GaugeSamples {
    name: &'static str,
    values: BTreeMap<String, f64>,
}

impl GaugeSamples {
    fn new(name: &'static str) -> Self {
        Self {
            name,
            values: BTreeMap::new(),
        }
    }

    fn set(&mut self, labels: &str, value: f64) {
        self.values.insert(labels.to_owned(), value);
    }

    fn render(&self, page: &mut String) {
        let name = self.name;
        let help = meters::help(name);
        // Writing to a `String` cannot fail.
        let _ = writeln!(page, "# HELP {name} {help}\n# TYPE {name} gauge");
        for (labels, value) in &self.values {
            let _ = writeln!(page, "{name}{labels} {value}");
        }
    }
}
