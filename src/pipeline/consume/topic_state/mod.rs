//! The life of one topic on one member, as a state machine that does no I/O and is given its clock.
//!
//! ```text
//! Unassigned ─▶ Opening ─▶ Reading ─┬─▶ HandingOver ─────────────┬─▶ Closing ─┬─▶ Opening or Unassigned
//!                  │                ├─▶ Draining ─┬──────────────┤            ├─▶ BackingOff ─▶ Opening
//!                  │                │             └▶ Diagnosing ─┤            ├─▶ Paused ─────▶ Opening
//!                  ▼                └────────────────────────────┘            └─▶ Settled
//!          Paused or Settled
//! ```
//!
//! Each state names one piece of work. The `TopicTask` does it and reports the result as a [`TopicEvent`], and
//! [`TopicStateMachine::handle`] answers with the next state and some [`TopicAction`]s. A new assignment interrupts
//! `Opening`, `Reading` and the states that only wait. The others finish their work first.

mod recent_failures;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use self::recent_failures::RecentFailures;
use super::assignment::{Assignment, RevokeAck};
use super::failed_read::FailedRead;
use super::partition_worker::WorkerEnd;
use super::pause::{Pause, PauseKind};
use crate::error::ErrorKind;
use crate::lake::LakeManifest;

/// What a topic is doing. It has a session from `Reading` to `Closing`, and its workers run only in `Reading`.
#[derive(Debug)]
pub(crate) enum TopicState {
    /// The member has no partition of the topic.
    Unassigned,
    /// The log is being opened, and compared with what Kafka has.
    Opening,
    /// The workers read, and each batch is committed when it rolls.
    Reading,
    /// The last batch is being committed, before this assignment takes effect.
    HandingOver(Assignment),
    /// The last batch is being committed, after the workers have ended in this way.
    Draining(Result<WorkerEnd, Pause>),
    /// A read has failed several times at one offset, and Kafka is being asked why.
    Diagnosing {
        read: FailedRead,
        retry_delay: Duration,
    },
    /// The session is being dropped, and a pause is being recorded in the log for `lakefeed status`.
    Closing {
        next: NextStep,
        /// The assignment that ended the session, if one did.
        assignment: Option<Assignment>,
    },
    /// A read has failed, and is tried again at this time.
    BackingOff { until: Instant },
    /// Nothing is read until the log is moved or `retry_at` comes. A lasting pause has no such time.
    Paused {
        retry_at: Option<Instant>,
        log: PausedLog,
    },
    /// The supervisor has been told that there is no more to do with these partitions.
    Settled,
}

/// What follows when a session has been closed.
#[derive(Debug)]
pub(crate) enum NextStep {
    Reopen,
    ReopenAfter(Duration),
    /// `--until-end` has read its partitions.
    Finish,
    Pause(Pause),
}

/// Where the log stood when a pause began. `lakefeed offsets` ends the pause by moving it from there.
#[derive(Debug)]
pub(crate) enum PausedLog {
    NotReadYet,
    /// The position is `None` if the log was missing or unreadable.
    At(Option<LogPosition>),
}

/// Where a topic's log stands in the partitions that this member has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LogPosition {
    epoch: u64,
    /// For each partition, the first offset that is not committed.
    next: BTreeMap<i32, i64>,
}

impl LogPosition {
    pub(crate) fn of(manifest: &LakeManifest, partitions: &BTreeSet<i32>) -> Self {
        let next = partitions
            .iter()
            .map(|&partition| (partition, manifest.state.next(partition.into())));
        Self {
            epoch: manifest.epoch,
            next: next.collect(),
        }
    }
}

/// The result of a state's work, or the assignment that interrupted it.
#[derive(Debug)]
pub(crate) enum TopicEvent {
    Assigned(Assignment),
    /// The log is open, and a session has started.
    Opened,
    /// The session has read the log again, and still follows it.
    Refreshed,
    /// The session has committed a batch that has files.
    FilesCommitted,
    /// The log no longer stands where the session's batch starts, or has been told of a truncation.
    LogMoved,
    WorkersEnded(Result<WorkerEnd, Pause>),
    /// The workers are stopped, and all that they read is committed.
    Drained(LogPosition),
    /// Kafka shows no lasting reason for the failed read.
    Unexplained,
    /// The work has failed. Whatever is not committed yet must be dropped.
    Failed(Pause),
    Closed(LogPosition),
    /// A paused topic has read its log. The position is `None` if that is missing or unreadable.
    LogRead(Option<LogPosition>),
    /// The time to try again has come.
    RetryDue,
}

/// Something that the task does at once on a transition, without waiting for anything.
#[derive(Debug)]
pub(crate) enum TopicAction {
    Acknowledge(RevokeAck),
    /// Removes the topic's gauges and problems from the member's health.
    ForgetTopic,
    ReportPause(Pause),
    ClearPause,
    ShrinkRollSize,
    ReportSpillFailure(Pause),
    ClearSpillFailure,
    /// Tells the supervisor how the topic has ended, after it had taken this many assignments.
    Settle {
        assignments: u64,
        outcome: Result<(), Pause>,
    },
}

/// Whether the member ends by itself, which decides what a pause does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RunMode {
    /// A paused topic waits for its cause to be mended.
    Forever,
    /// With `--until-end`, a pause is the topic's outcome.
    UntilEnd,
}

/// A topic's state, and what it remembers from one state to the next.
pub(crate) struct TopicStateMachine {
    state: TopicState,
    mode: RunMode,
    partitions: BTreeSet<i32>,
    assignments_taken: u64,
    has_had_log: bool,
    failures: RecentFailures,
}

impl TopicStateMachine {
    pub(crate) fn new(mode: RunMode) -> Self {
        Self {
            state: TopicState::Unassigned,
            mode,
            partitions: BTreeSet::new(),
            assignments_taken: 0,
            has_had_log: false,
            failures: RecentFailures::new(),
        }
    }

    pub(crate) fn state(&self) -> &TopicState {
        &self.state
    }

    pub(crate) fn partitions(&self) -> &BTreeSet<i32> {
        &self.partitions
    }

    /// Whether this member has ever opened the topic's log. If so, a missing log was lost and must not be started anew.
    pub(crate) fn has_had_log(&self) -> bool {
        self.has_had_log
    }

    /// Moves to the next state, and returns what the task must do on the way.
    ///
    /// # Panics
    /// If the work of the current state cannot give this event.
    pub(crate) fn handle(&mut self, event: TopicEvent, now: Instant) -> Vec<TopicAction> {
        use {TopicEvent as Event, TopicState as State};

        let mut actions = Vec::new();
        let state = std::mem::replace(&mut self.state, State::Unassigned);
        self.state = match (state, event) {
            (
                State::Unassigned
                | State::Opening
                | State::BackingOff { .. }
                | State::Paused { .. }
                | State::Settled,
                Event::Assigned(assignment),
            ) => self.assign(assignment, &mut actions),

            (State::Opening, Event::Opened) => {
                self.has_had_log = true;
                actions.push(TopicAction::ClearPause);
                State::Reading
            }
            (State::Opening, Event::Failed(pause)) => {
                self.pause(pause, PausedLog::NotReadYet, now, &mut actions)
            }

            (State::Reading, Event::Refreshed) => {
                // The session has lasted, so whatever ended the one before is over.
                self.failures.forget_pauses();
                State::Reading
            }
            (State::Reading, Event::FilesCommitted) => {
                // Opening works without the spill directory, so only a commit shows that this problem is over.
                actions.push(TopicAction::ClearSpillFailure);
                State::Reading
            }
            (State::Reading, Event::Assigned(assignment)) => State::HandingOver(assignment),
            (State::Reading, Event::WorkersEnded(end)) => State::Draining(end),

            (State::HandingOver(assignment), Event::Drained(_) | Event::LogMoved) => {
                State::Closing {
                    next: NextStep::Reopen,
                    assignment: Some(assignment),
                }
            }
            (State::HandingOver(assignment), Event::Failed(pause)) => State::Closing {
                next: NextStep::Pause(pause),
                assignment: Some(assignment),
            },

            (State::Draining(end), Event::Drained(position)) => match end {
                Ok(WorkerEnd::Finished) => closing(NextStep::Finish),
                Ok(WorkerEnd::Unreadable(read)) => self.retry_or_diagnose(read, &position),
                Err(pause) => closing(NextStep::Pause(pause)),
            },

            (State::Diagnosing { retry_delay, .. }, Event::Unexplained) => {
                closing(NextStep::ReopenAfter(retry_delay))
            }
            (State::Diagnosing { read, .. }, Event::LogMoved) => {
                self.failures.forget_reads(read.partition);
                closing(NextStep::Reopen)
            }

            (State::Reading | State::Draining(_), Event::LogMoved) => closing(NextStep::Reopen),
            (
                State::Reading | State::Draining(_) | State::Diagnosing { .. },
                Event::Failed(pause),
            ) => closing(NextStep::Pause(pause)),

            (State::Closing { next, assignment }, Event::Closed(position)) => {
                let state = match next {
                    NextStep::Reopen => State::Opening,
                    NextStep::ReopenAfter(delay) => State::BackingOff { until: now + delay },
                    NextStep::Finish => self.settle(Ok(()), &mut actions),
                    NextStep::Pause(pause) => {
                        self.pause(pause, PausedLog::At(Some(position)), now, &mut actions)
                    }
                };
                match assignment {
                    Some(assignment) => self.assign(assignment, &mut actions),
                    None => state,
                }
            }

            (State::BackingOff { .. }, Event::RetryDue) => State::Opening,
            (State::Paused { retry_at, .. }, Event::RetryDue) if retry_at.is_some() => {
                State::Opening
            }
            (State::Paused { retry_at, log }, Event::LogRead(position)) => match log {
                PausedLog::NotReadYet => State::Paused {
                    retry_at,
                    log: PausedLog::At(position),
                },
                PausedLog::At(before) if position.is_some() && position != before => State::Opening,
                log @ PausedLog::At(_) => State::Paused { retry_at, log },
            },

            (state, event) => unreachable!("a topic in {state:?} was told {event:?}"),
        };
        actions
    }

    /// Takes an assignment. The topic has no session at this point, so nothing is left to commit.
    fn assign(&mut self, assignment: Assignment, actions: &mut Vec<TopicAction>) -> TopicState {
        self.partitions = assignment.partitions;
        self.assignments_taken += 1;
        actions.extend(assignment.ack.map(TopicAction::Acknowledge));
        if self.partitions.is_empty() {
            actions.push(TopicAction::ForgetTopic);
            return TopicState::Unassigned;
        }
        TopicState::Opening
    }

    /// The first failed reads at an offset are simply tried again. That opens the log anew, which also finds a gap of
    /// retention or a topic that was made again.
    fn retry_or_diagnose(&mut self, read: FailedRead, position: &LogPosition) -> TopicState {
        let next = position.next.get(&read.partition).copied().unwrap_or(0);
        let retry_delay = self.failures.note_failed_read(read.partition, next);
        if self.failures.keeps_failing(read.partition) {
            return TopicState::Diagnosing { read, retry_delay };
        }
        closing(NextStep::ReopenAfter(retry_delay))
    }

    fn pause(
        &mut self,
        pause: Pause,
        log: PausedLog,
        now: Instant,
        actions: &mut Vec<TopicAction>,
    ) -> TopicState {
        let kind = pause.kind;
        if kind.is_conflict() {
            return self.settle(Err(pause), actions);
        }
        if self.mode == RunMode::UntilEnd {
            actions.push(TopicAction::ReportPause(pause.clone()));
            return self.settle(Err(pause), actions);
        }
        if kind == PauseKind::Error(ErrorKind::SpillFailed) {
            actions.push(TopicAction::ReportSpillFailure(pause));
            actions.push(TopicAction::ShrinkRollSize);
        } else {
            actions.push(TopicAction::ReportPause(pause));
        }
        let retry_at = (!kind.is_lasting()).then(|| now + self.failures.note_pause());
        TopicState::Paused { retry_at, log }
    }

    fn settle(&self, outcome: Result<(), Pause>, actions: &mut Vec<TopicAction>) -> TopicState {
        actions.push(TopicAction::Settle {
            assignments: self.assignments_taken,
            outcome,
        });
        TopicState::Settled
    }
}

fn closing(next: NextStep) -> TopicState {
    TopicState::Closing {
        next,
        assignment: None,
    }
}
