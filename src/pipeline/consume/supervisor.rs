//! Passes the group's decisions on to the topics' tasks, and decides when the member ends.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::assignment::{Assignment, AssignmentQueue, RevokeAck};
use super::member_context::MemberContext;
use super::pause::Pause;
use super::topic_context::TopicContext;
use super::topic_task::TopicTask;
use super::{monitors, until_end};
use crate::source::kafka::{GroupChange, Offsets, Partitions};
use crate::telemetry::meters;

/// How long a member that is told to stop waits for its last commits. Missing this loses nothing.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(20);
/// How often `--until-end` looks whether the other members have finished too.
const END_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// What the other threads and tasks tell the supervisor.
pub(crate) enum SupervisorEvent {
    /// The group has assigned or revoked partitions. It waits for the `ack` of a revocation.
    Rebalanced {
        change: GroupChange,
        ack: Option<RevokeAck>,
    },
    /// A topic has no more to do, after it had taken this many assignments.
    Settled {
        topic: Arc<str>,
        assignments: u64,
        outcome: Result<(), Pause>,
    },
    /// A topic whose end `--until-end` waits for has been deleted.
    TopicDeleted(String),
    /// The group thread or the fetch thread has failed for good.
    Failed(anyhow::Error),
}

/// Owns the tasks of a member: one for each topic, and the monitors.
pub(crate) struct Supervisor {
    shared: Arc<MemberContext>,
    /// Each topic's task gets a clone.
    events: UnboundedSender<SupervisorEvent>,
    /// The partitions that the group has given this member.
    assigned: watch::Sender<Partitions>,
    topics: BTreeMap<String, TopicHandle>,
    tasks: JoinSet<()>,
    has_joined: bool,
    deleted_topics: BTreeSet<String>,
}

/// The supervisor's side of a [`TopicTask`].
struct TopicHandle {
    assignments: UnboundedSender<Assignment>,
    /// Tells an outcome of the latest assignment from a late one of an earlier assignment.
    assignments_sent: u64,
    /// How the topic has ended under its latest assignment, if it has.
    outcome: Option<Result<(), Pause>>,
}

impl TopicHandle {
    fn assign(&mut self, assignment: Assignment) {
        self.assignments_sent += 1;
        self.outcome = None;
        // A task ends only by a panic, which the supervisor learns of when it joins the task.
        let _ = self.assignments.send(assignment);
    }
}

impl Supervisor {
    pub(crate) fn start(
        shared: Arc<MemberContext>,
        events: UnboundedSender<SupervisorEvent>,
    ) -> Self {
        let assigned = watch::Sender::default();
        let mut tasks = JoinSet::new();
        tasks.spawn(monitors::follow_ends(shared.clone(), assigned.subscribe()));
        tasks.spawn(monitors::follow_markers(shared.clone()));
        if shared.ends.is_some() {
            let events = events.clone();
            let on_deletion = move |topic| {
                let _ = events.send(SupervisorEvent::TopicDeleted(topic));
            };
            tasks.spawn(until_end::watch_for_deletions(shared.clone(), on_deletion));
        }
        Self {
            shared,
            events,
            assigned,
            topics: BTreeMap::new(),
            tasks,
            has_joined: false,
            deleted_topics: BTreeSet::new(),
        }
    }

    pub(crate) fn deleted_topics(&self) -> &BTreeSet<String> {
        &self.deleted_topics
    }

    /// Handles events until the member fails, or `--until-end` has reached its end.
    pub(crate) async fn run(
        &mut self,
        inbox: &mut UnboundedReceiver<SupervisorEvent>,
    ) -> anyhow::Result<()> {
        let mut unreached_ends = self.shared.ends.clone();
        loop {
            tokio::select! {
                Some(event) = inbox.recv() => self.handle(event)?,
                Some(ended) = self.tasks.join_next() => ended.context("this is a bug in lakefeed")?,
                () = tokio::time::sleep(END_CHECK_INTERVAL), if unreached_ends.is_some() => {}
            }
            if let Some(ends) = &mut unreached_ends
                && self.has_reached(ends).await?
            {
                return Ok(());
            }
        }
    }

    /// Whether the lake has reached `ends`, through this member and others. A paused topic is an error, but only once
    /// the member's other topics have done what they can.
    async fn has_reached(&mut self, ends: &mut Offsets) -> anyhow::Result<bool> {
        let mut assigned = self.assigned.borrow().clone();
        assigned.retain(|topic, _| !self.deleted_topics.contains(topic));
        ends.retain(|topic, _| !self.deleted_topics.contains(topic));
        if !self.has_joined && !ends.is_empty() {
            return Ok(false);
        }
        let mut handles = assigned.keys().filter_map(|topic| self.topics.get(topic));
        if handles.any(|handle| handle.outcome.is_none()) {
            return Ok(false);
        }
        for (topic, handle) in &self.topics {
            if let Some(Err(pause)) = &handle.outcome {
                return Err(pause.clone().into_error(topic));
            }
        }
        Ok(until_end::others_are_done(&self.shared.pipeline, ends, &assigned).await)
    }

    fn handle(&mut self, event: SupervisorEvent) -> anyhow::Result<()> {
        match event {
            SupervisorEvent::Rebalanced { change, ack } => self.rebalance(&change, ack.as_ref()),
            SupervisorEvent::Settled {
                topic,
                outcome: Err(pause),
                ..
            } if pause.kind.is_conflict() => return Err(pause.into_error(&topic)),
            SupervisorEvent::Settled {
                topic,
                assignments,
                outcome,
            } => {
                if let Some(handle) = self.topics.get_mut(&*topic)
                    && handle.assignments_sent == assignments
                {
                    handle.outcome = Some(outcome);
                }
            }
            SupervisorEvent::TopicDeleted(topic) => {
                self.deleted_topics.insert(topic);
            }
            SupervisorEvent::Failed(error) => return Err(error),
        }
        Ok(())
    }

    fn rebalance(&mut self, change: &GroupChange, ack: Option<&RevokeAck>) {
        let (changed, verb) = match change {
            GroupChange::Assigned(partitions) => (partitions, "assigned"),
            GroupChange::Revoked(partitions) => (partitions, "revoked"),
        };
        let count: usize = changed.values().map(BTreeSet::len).sum();
        if count > 0 || !self.has_joined {
            meters::count_rebalance();
            tracing::info!(topics = changed.len(), partitions = count, "{verb}");
        }
        if let GroupChange::Assigned(_) = change {
            self.has_joined = true;
            // The member that had these partitions may have died before it had told the metastore.
            if count > 0
                && let Some(metastore) = &self.shared.metastore
            {
                metastore.rescan();
            }
        }
        self.shared.health.set_joined(self.has_joined);

        let mut assigned = self.assigned.borrow().clone();
        for (topic, changed) in changed {
            let before = assigned.remove(topic).unwrap_or_default();
            let partitions = match change {
                GroupChange::Assigned(_) => &before | changed,
                GroupChange::Revoked(_) => &before - changed,
            };
            if !partitions.is_empty() {
                assigned.insert(topic.clone(), partitions.clone());
            }
            if let Some(handle) = self.handle_of(topic) {
                let ack = ack.cloned();
                handle.assign(Assignment { partitions, ack });
            }
        }
        self.assigned.send_replace(assigned);
    }

    /// Starts the topic's task if it has none. Returns `None` for a topic that no stream reads, which the group may
    /// assign if another member's settings name it.
    fn handle_of(&mut self, name: &str) -> Option<&mut TopicHandle> {
        if !self.topics.contains_key(name) {
            let topic = TopicContext::new(&self.shared, name)?;
            let (assignments, queue) = unbounded_channel();
            let task = TopicTask::new(topic, AssignmentQueue(queue), self.events.clone());
            self.tasks.spawn(task.run());
            let handle = TopicHandle {
                assignments,
                assignments_sent: 0,
                outcome: None,
            };
            self.topics.insert(name.to_owned(), handle);
        }
        self.topics.get_mut(name)
    }

    /// Revokes all partitions, which makes each topic commit what it has read, and then cancels all tasks.
    pub(crate) async fn commit_and_stop(&mut self) -> anyhow::Result<()> {
        self.shared.health.set_joined(false);
        let (ack, wait) = RevokeAck::new();
        for handle in self.topics.values_mut() {
            handle.assign(Assignment {
                partitions: BTreeSet::new(),
                ack: Some(ack.clone()),
            });
        }
        drop(ack);
        let waiting = move || wait.is_answered_within(COMMIT_TIMEOUT);
        let is_committed = tokio::task::spawn_blocking(waiting).await?;
        self.tasks.shutdown().await;
        ensure!(
            is_committed,
            "could not commit within {COMMIT_TIMEOUT:?}; nothing is lost, and the next run reads those messages again"
        );
        Ok(())
    }
}
