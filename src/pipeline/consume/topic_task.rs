//! The task that drives one topic. It does the I/O that its state machine asks for, and decides nothing itself.

use std::sync::Arc;

use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{Instant, sleep, sleep_until};

use super::assignment::AssignmentQueue;
use super::pause::Pause;
use super::session::Session;
use super::supervisor::SupervisorEvent;
use super::topic_context::TopicContext;
use super::topic_state::{
    LogPosition, PausedLog, RunMode, TopicAction, TopicEvent, TopicState, TopicStateMachine,
};
use crate::telemetry::ProblemGuard;

/// The task of one topic. It lives from the topic's first assignment until the member stops.
pub(crate) struct TopicTask {
    topic: Arc<TopicContext>,
    machine: TopicStateMachine,
    assignments: AssignmentQueue,
    supervisor: UnboundedSender<SupervisorEvent>,
    /// Present in the states from `Reading` to `Closing`.
    session: Option<Session>,
    pause_problem: ProblemGuard,
    spill_problem: ProblemGuard,
}

impl TopicTask {
    pub(crate) fn new(
        topic: TopicContext,
        assignments: AssignmentQueue,
        supervisor: UnboundedSender<SupervisorEvent>,
    ) -> Self {
        let mode = match topic.shared.ends {
            Some(_) => RunMode::UntilEnd,
            None => RunMode::Forever,
        };
        Self {
            machine: TopicStateMachine::new(mode),
            assignments,
            supervisor,
            session: None,
            pause_problem: topic.problem_guard(),
            spill_problem: topic.problem_guard(),
            topic: Arc::new(topic),
        }
    }

    pub(crate) async fn run(mut self) {
        loop {
            let event = self.work().await.unwrap_or_else(TopicEvent::Failed);
            let now = Instant::now();
            for action in self.machine.handle(event, now) {
                self.perform(action, now);
            }
        }
    }

    /// Does the work of the current state.
    async fn work(&mut self) -> Result<TopicEvent, Pause> {
        let Self {
            topic,
            machine,
            assignments,
            session,
            ..
        } = self;
        match (machine.state(), session.as_mut()) {
            (TopicState::Opening, None) => tokio::select! {
                biased;
                assignment = assignments.next() => Ok(TopicEvent::Assigned(assignment)),
                opened = Session::open(topic, machine.partitions(), machine.has_had_log()) => {
                    *session = Some(opened?);
                    Ok(TopicEvent::Opened)
                }
            },
            (TopicState::Reading, Some(open)) => open.read(assignments).await,
            (TopicState::HandingOver(_) | TopicState::Draining(_), Some(open)) => {
                open.drain().await
            }
            (TopicState::Diagnosing { read, .. }, Some(open)) => open.diagnose(read).await,
            (TopicState::Closing { next, .. }, Some(open)) => {
                let position = open.close(next).await;
                *session = None;
                Ok(TopicEvent::Closed(position))
            }
            (_, None) => {
                let waiting = wait(topic, machine, assignments);
                Ok(topic.liveness.idling(waiting).await)
            }
            (state, Some(_)) => unreachable!("a topic in {state:?} has a session"),
        }
    }

    fn perform(&mut self, action: TopicAction, now: Instant) {
        let topic = &self.topic;
        match action {
            TopicAction::Acknowledge(ack) => drop(ack),
            TopicAction::ForgetTopic => {
                topic.shared.health.forget(&topic.name);
                // Unlike clearing, replacing a guard does not log that the topic has recovered.
                self.pause_problem = topic.problem_guard();
                self.spill_problem = topic.problem_guard();
            }
            TopicAction::ReportPause(pause) => {
                self.pause_problem.report(pause.kind.cause(), &pause);
            }
            TopicAction::ClearPause => self.pause_problem.clear(),
            TopicAction::ShrinkRollSize => topic.roll.lock().shrink_roll_size(now),
            TopicAction::ReportSpillFailure(pause) => self.spill_problem.report(
                pause.kind.cause(),
                format_args!("{pause}; until then, files are smaller"),
            ),
            TopicAction::ClearSpillFailure => self.spill_problem.clear(),
            TopicAction::Settle {
                assignments,
                outcome,
            } => {
                // The supervisor stops listening only when the member is stopping.
                let _ = self.supervisor.send(SupervisorEvent::Settled {
                    topic: topic.name.clone(),
                    assignments,
                    outcome,
                });
            }
        }
    }
}

/// The work of the states that only wait: for an assignment, for the time to try again, or for the log to move.
async fn wait(
    topic: &TopicContext,
    machine: &TopicStateMachine,
    assignments: &mut AssignmentQueue,
) -> TopicEvent {
    let (retry_at, log) = match machine.state() {
        TopicState::BackingOff { until } => (Some(*until), None),
        TopicState::Paused { retry_at, log } => (*retry_at, Some(log)),
        _ => (None, None),
    };
    let retry = async {
        sleep_until(retry_at?).await;
        Some(TopicEvent::RetryDue)
    };
    let read_log = async {
        if let PausedLog::At(_) = log? {
            sleep(topic.refresh_interval()).await;
        }
        let pipeline = &topic.shared.pipeline;
        let name = pipeline.log_name(&topic.name);
        let manifest = pipeline.lake.read_manifest(&name).await.ok().flatten();
        let position = manifest.map(|manifest| LogPosition::of(&manifest, machine.partitions()));
        Some(TopicEvent::LogRead(position))
    };
    tokio::select! {
        biased;
        assignment = assignments.next() => TopicEvent::Assigned(assignment),
        Some(event) = retry => event,
        Some(event) = read_log => event,
    }
}
