//! Drives the state machine with random events, in the place of the task and of Kafka and the lake behind it.
//!
//! The simulation keeps its own record of what has happened, and checks each transition against that. A failure names
//! its seed, and `LAKEFEED_SEEDS` raises their number.

use std::mem::discriminant;

use super::recent_failures::{FAILED_READS_TO_BELIEVE, FIRST_RETRY_DELAY, LONGEST_RETRY_DELAY};
use super::*;
use crate::error::Service;
use crate::pipeline::consume::assignment::RevokeWait;
use crate::source::kafka::FetchNotice;

const STEPS: usize = 400;
const PARTITIONS: i32 = 3;
const SPILL_FAILED: PauseKind = PauseKind::Error(ErrorKind::SpillFailed);
const CONFLICT: PauseKind = PauseKind::Error(ErrorKind::Conflict);
/// The kinds that the runbook tells a person to mend, because opening the topic again cannot show that they are over.
const LASTING_KINDS: [PauseKind; 3] = [
    PauseKind::Error(ErrorKind::Settings),
    PauseKind::Rejections,
    PauseKind::Corrupt,
];
const OTHER_KINDS: [PauseKind; 8] = [
    SPILL_FAILED,
    CONFLICT,
    PauseKind::Retention,
    PauseKind::Recreated,
    PauseKind::Error(ErrorKind::DamagedState),
    PauseKind::Error(ErrorKind::StorageRefused),
    PauseKind::Error(ErrorKind::Unavailable(Service::Kafka)),
    PauseKind::Error(ErrorKind::Other),
];

/// One topic on one member, with all that is around its state machine.
struct TopicSimulation {
    rng: fastrand::Rng,
    mode: RunMode,
    machine: TopicStateMachine,
    now: Instant,
    /// In how many of a hundred steps something goes wrong.
    fault_rate: u32,

    epoch: u64,
    committed: [i64; PARTITIONS as usize],
    has_session: bool,

    assignments_sent: u64,
    /// The partitions of the latest assignment, and the wait for its answer until that has come.
    assigned: BTreeSet<i32>,
    unanswered: Option<RevokeWait>,
    /// Whether the latest assignment has interrupted a session that is still open.
    is_handing_over: bool,

    /// The failure that has ended the current session or opening, and has not been acted on yet.
    failure: Option<PauseKind>,
    is_pause_shown: bool,
    is_spill_shown: bool,
    /// The pause that the topic is in, and where the log was first seen in it.
    paused_by: Option<PauseKind>,
    paused_at: Option<Option<LogPosition>>,
    pauses_in_a_row: u32,
    /// For each partition, the offset of its latest failed read, and how many have failed there.
    failed_reads: BTreeMap<i32, (i64, u32)>,
    /// How many reads had failed at one offset when the current session ended, if that is what ended it.
    ended_by_failed_reads: Option<u32>,
}

impl TopicSimulation {
    fn new(seed: u64) -> Self {
        // This also fixes the jitter of the retries.
        fastrand::seed(seed);
        let mut rng = fastrand::Rng::with_seed(seed);
        let mode = match seed % 4 {
            0 => RunMode::UntilEnd,
            _ => RunMode::Forever,
        };
        Self {
            fault_rate: rng.u32(5..95),
            rng,
            mode,
            machine: TopicStateMachine::new(mode),
            now: Instant::now(),
            epoch: 0,
            committed: [0; _],
            has_session: false,
            assignments_sent: 0,
            assigned: BTreeSet::new(),
            unanswered: None,
            is_handing_over: false,
            failure: None,
            is_pause_shown: false,
            is_spill_shown: false,
            paused_by: None,
            paused_at: None,
            pauses_in_a_row: 0,
            failed_reads: BTreeMap::new(),
            ended_by_failed_reads: None,
        }
    }

    fn position(&self) -> LogPosition {
        let partitions = self.machine.partitions().iter();
        LogPosition {
            epoch: self.epoch,
            next: partitions
                .map(|&id| (id, self.committed[id as usize]))
                .collect(),
        }
    }

    fn random_pause(&mut self) -> Pause {
        let kind = match self.rng.u32(..5) {
            0 => self.rng.choice(LASTING_KINDS),
            _ => self.rng.choice(OTHER_KINDS),
        };
        Pause::new(kind.unwrap(), "simulated")
    }

    fn assignment(&mut self, partitions: BTreeSet<i32>) -> TopicEvent {
        assert!(self.unanswered.is_none(), "a revocation was forgotten");
        let mut ack = None;
        if partitions.is_empty() || !partitions.is_superset(&self.assigned) {
            let (sent, wait) = RevokeAck::new();
            ack = Some(sent);
            self.unanswered = Some(wait);
        }
        self.assigned = partitions.clone();
        self.assignments_sent += 1;
        TopicEvent::Assigned(Assignment { partitions, ack })
    }

    fn accepts_assignments(&self) -> bool {
        !self.has_session || matches!(self.machine.state(), TopicState::Reading)
    }

    /// What the task could report next.
    fn next_event(&mut self) -> TopicEvent {
        self.now += Duration::from_millis(self.rng.u64(..200));
        let is_idle = matches!(
            self.machine.state(),
            TopicState::Unassigned | TopicState::Settled
        );
        if is_idle || (self.accepts_assignments() && self.rng.u32(..20) == 0) {
            let partitions = (0..PARTITIONS).filter(|_| self.rng.bool()).collect();
            return self.assignment(partitions);
        }
        if self.rng.u32(..100) < self.fault_rate {
            self.result_of_failed_work()
        } else {
            self.result_of_work()
        }
    }

    fn result_of_work(&mut self) -> TopicEvent {
        match *self.machine.state() {
            TopicState::Opening => TopicEvent::Opened,
            TopicState::Reading if self.mode == RunMode::UntilEnd && self.rng.u32(..4) == 0 => {
                TopicEvent::WorkersEnded(Ok(WorkerEnd::Finished))
            }
            TopicState::Reading if self.rng.bool() => TopicEvent::Refreshed,
            TopicState::Reading => {
                for &id in self.machine.partitions() {
                    self.committed[id as usize] += self.rng.i64(0..3);
                }
                TopicEvent::FilesCommitted
            }
            TopicState::HandingOver(_) | TopicState::Draining(_) => {
                TopicEvent::Drained(self.position())
            }
            TopicState::Diagnosing { .. } => TopicEvent::Unexplained,
            TopicState::Closing { .. } => TopicEvent::Closed(self.position()),
            TopicState::BackingOff { until } => self.sleep_until(until),
            TopicState::Paused {
                retry_at: Some(time),
                ..
            } if self.rng.bool() => self.sleep_until(time),
            TopicState::Paused { .. } => {
                self.now += Duration::from_secs(self.rng.u64(..4000));
                match self.rng.u32(..8) {
                    // `lakefeed offsets` has moved the topic.
                    0 => self.epoch += 1,
                    // Another member has committed a partition, which this one may not have.
                    1 => self.committed[self.rng.usize(..PARTITIONS as usize)] += 1,
                    _ => {}
                }
                TopicEvent::LogRead(Some(self.position()))
            }
            TopicState::Unassigned | TopicState::Settled => unreachable!("they have no work"),
        }
    }

    fn result_of_failed_work(&mut self) -> TopicEvent {
        let choice = self.rng.u32(..8);
        match (self.machine.state(), choice) {
            (TopicState::Opening, 0..4) => TopicEvent::Failed(self.random_pause()),
            (TopicState::Reading, 2) => TopicEvent::WorkersEnded(Err(self.random_pause())),
            (TopicState::Reading, 3..) => {
                let partition = *self.rng.choice(self.machine.partitions()).unwrap();
                TopicEvent::WorkersEnded(Ok(WorkerEnd::Unreadable(FailedRead {
                    partition,
                    offset: self.committed[partition as usize],
                    notice: FetchNotice::OutOfRange("simulated".into()),
                })))
            }
            (TopicState::Paused { .. }, 0..2) => TopicEvent::LogRead(None),
            (TopicState::Closing { .. }, _) => self.result_of_work(),
            (_, 0) if self.has_session => TopicEvent::Failed(self.random_pause()),
            (_, 1) if self.has_session => TopicEvent::LogMoved,
            _ => self.result_of_work(),
        }
    }

    fn sleep_until(&mut self, time: Instant) -> TopicEvent {
        self.now = self.now.max(time);
        TopicEvent::RetryDue
    }

    /// Gives the machine an event, and checks what it makes of it.
    fn step(&mut self, event: TopicEvent) {
        let may_read = self.record(&event);
        let was_paused = matches!(self.machine.state(), TopicState::Paused { .. });
        let actions = self.machine.handle(event, self.now);
        let failure = self.failure.take_if(|_| !self.has_session);
        self.check_actions(actions, failure);
        self.check_state(may_read);
        if !matches!(self.machine.state(), TopicState::Paused { .. }) {
            self.paused_by = None;
        } else if !was_paused {
            self.check_new_pause(failure.expect("the topic has paused without a failure"));
        }
        if let TopicState::BackingOff { until } = self.machine.state() {
            let count = self.ended_by_failed_reads.expect("no read has failed");
            assert_backs_off(*until - self.now, count);
        }
    }

    /// Updates the simulation's own record. Returns whether the topic must now go on, or `None` if that is open.
    fn record(&mut self, event: &TopicEvent) -> Option<bool> {
        match event {
            TopicEvent::Assigned(assignment) => {
                self.is_handing_over = self.has_session;
                return (!self.has_session).then_some(!assignment.partitions.is_empty());
            }
            TopicEvent::Opened => {
                self.has_session = true;
                self.ended_by_failed_reads = None;
            }
            TopicEvent::Refreshed => self.pauses_in_a_row = 0,
            TopicEvent::WorkersEnded(Err(pause)) | TopicEvent::Failed(pause) => {
                self.failure = Some(pause.kind);
                self.paused_at = None;
            }
            TopicEvent::LogMoved => {
                // The messages are read again, and meet the failure again if it is still there.
                self.failure = None;
                if let TopicState::Diagnosing { read, .. } = self.machine.state() {
                    self.failed_reads.remove(&read.partition);
                }
            }
            TopicEvent::Drained(_) => {
                if let TopicState::Draining(Ok(WorkerEnd::Unreadable(read))) = self.machine.state()
                {
                    let (offset, count) = self.failed_reads.entry(read.partition).or_default();
                    *count = if *offset == read.offset {
                        *count + 1
                    } else {
                        1
                    };
                    *offset = read.offset;
                    self.ended_by_failed_reads = Some(*count);
                }
            }
            TopicEvent::Closed(position) => {
                self.has_session = false;
                self.paused_at = Some(Some(position.clone()));
                if std::mem::take(&mut self.is_handing_over) {
                    return Some(!self.assigned.is_empty());
                }
                return self.failure.map(|_| false);
            }
            TopicEvent::LogRead(position) => {
                let before = self.paused_at.get_or_insert(position.clone());
                return Some(position.is_some() && position != before);
            }
            TopicEvent::RetryDue => {
                let is_lasting = |kind| LASTING_KINDS.contains(&kind);
                assert!(!self.paused_by.is_some_and(is_lasting));
                return Some(true);
            }
            TopicEvent::FilesCommitted => self.is_spill_shown = false,
            TopicEvent::WorkersEnded(Ok(_)) | TopicEvent::Unexplained => {}
        }
        None
    }

    /// `failure` is the one that this transition must act on.
    fn check_actions(&mut self, actions: Vec<TopicAction>, failure: Option<PauseKind>) {
        let mut reported = None;
        let mut settled_by = None;
        let mut has_shrunk = false;
        for action in actions {
            match action {
                TopicAction::Acknowledge(ack) => drop(ack),
                TopicAction::ForgetTopic => {
                    self.is_pause_shown = false;
                    self.is_spill_shown = false;
                }
                TopicAction::ReportPause(pause) => {
                    self.is_pause_shown = true;
                    reported = Some(pause.kind);
                }
                TopicAction::ClearPause => self.is_pause_shown = false,
                TopicAction::ShrinkRollSize => has_shrunk = true,
                TopicAction::ReportSpillFailure(pause) => {
                    self.is_spill_shown = true;
                    reported = Some(pause.kind);
                }
                TopicAction::ClearSpillFailure => {
                    assert!(!self.is_spill_shown, "cleared without a commit of files");
                }
                TopicAction::Settle {
                    assignments,
                    outcome,
                } => {
                    // The supervisor takes an outcome only if it is for the latest assignment.
                    let is_settled = matches!(self.machine.state(), TopicState::Settled);
                    assert_eq!(assignments == self.assignments_sent, is_settled);
                    settled_by = outcome.err().map(|pause| pause.kind);
                }
            }
        }
        let is_forever = self.mode == RunMode::Forever;
        assert_eq!(reported, failure.filter(|&kind| kind != CONFLICT));
        let fatal = failure.filter(|&kind| kind == CONFLICT || !is_forever);
        assert_eq!(settled_by, fatal);
        assert_eq!(has_shrunk, is_forever && failure == Some(SPILL_FAILED));
        if is_forever && failure.is_some_and(|kind| kind != CONFLICT && !kind.is_lasting()) {
            self.pauses_in_a_row += 1;
        }
    }

    fn check_state(&mut self, may_read: Option<bool>) {
        let state = self.machine.state();
        let needs_session = matches!(
            state,
            TopicState::Reading
                | TopicState::HandingOver(_)
                | TopicState::Draining(_)
                | TopicState::Diagnosing { .. }
                | TopicState::Closing { .. }
        );
        assert_eq!(needs_session, self.has_session);
        if let Some(may_read) = may_read {
            assert_eq!(matches!(state, TopicState::Opening), may_read, "{state:?}");
        }

        // A revocation is answered as soon as its session is closed, and not before.
        if let Some(wait) = &self.unanswered {
            assert_eq!(wait.is_answered_within(Duration::ZERO), !self.has_session);
        }
        if !self.has_session {
            self.unanswered = None;
        }
        if !self.is_handing_over {
            assert_eq!(self.machine.partitions(), &self.assigned);
            let is_unassigned = matches!(state, TopicState::Unassigned);
            assert_eq!(is_unassigned, self.assigned.is_empty());
        }

        match state {
            TopicState::Unassigned => assert!(!self.is_pause_shown && !self.is_spill_shown),
            TopicState::Reading => {
                assert!(!self.is_pause_shown && self.failure.is_none() && !self.is_handing_over);
                assert!(self.machine.has_had_log());
            }
            TopicState::Diagnosing { .. } => {
                assert!(self.ended_by_failed_reads >= Some(FAILED_READS_TO_BELIEVE));
            }
            TopicState::Paused { .. } => assert!(self.is_pause_shown || self.is_spill_shown),
            _ => {}
        }
    }

    fn check_new_pause(&mut self, kind: PauseKind) {
        assert_eq!(self.mode, RunMode::Forever);
        self.paused_by = Some(kind);
        let TopicState::Paused { retry_at, .. } = self.machine.state() else {
            unreachable!("the topic has paused");
        };
        assert_eq!(retry_at.is_none(), LASTING_KINDS.contains(&kind));
        if let Some(time) = retry_at {
            assert_backs_off(*time - self.now, self.pauses_in_a_row);
        }
    }

    /// Revokes everything, as the supervisor does when the member stops. No failure may hold that up.
    fn shut_down(&mut self) {
        let mut is_revoked = false;
        // The longest way is through `Draining`, `Diagnosing` and `Closing`, and then the revocation itself.
        for _ in 0..4 {
            if !is_revoked && self.accepts_assignments() {
                is_revoked = true;
                let event = self.assignment(BTreeSet::new());
                self.step(event);
            } else if self.has_session {
                let event = self.result_of_failed_work();
                self.step(event);
            }
        }
        assert!(matches!(self.machine.state(), TopicState::Unassigned));
        assert!(is_revoked && self.unanswered.is_none());
    }
}

/// The delay doubles with each failure in a row up to the longest, and jitter may double it once more.
fn assert_backs_off(delay: Duration, failures: u32) {
    let doubled = FIRST_RETRY_DELAY * 2_u32.pow((failures - 1).min(16));
    let least = doubled.min(LONGEST_RETRY_DELAY);
    assert!(
        (least.mul_f64(0.99)..=least.mul_f64(2.01)).contains(&delay),
        "{delay:?} after {failures} failures"
    );
}

#[test]
fn random_events_break_no_rule() {
    let seeds = std::env::var("LAKEFEED_SEEDS").map_or(1000, |seeds| seeds.parse().unwrap());
    let mut states_seen = std::collections::HashSet::new();
    let mut most_pauses = 0;
    for seed in 0..seeds {
        // The output is shown only after a failure, and then ends with its seed.
        println!("seed {seed}");
        let mut simulation = TopicSimulation::new(seed);
        for _ in 0..simulation.rng.usize(..STEPS) {
            let event = simulation.next_event();
            simulation.step(event);
            states_seen.insert(discriminant(simulation.machine.state()));
            most_pauses = most_pauses.max(simulation.pauses_in_a_row);
        }
        simulation.shut_down();
    }
    assert_eq!(states_seen.len(), 10, "a state was never reached");
    assert!(most_pauses > 10, "the longest delay was never reached");
}

#[test]
fn the_third_failed_read_at_one_offset_is_diagnosed() {
    let mut simulation = TopicSimulation::new(1);
    let event = simulation.assignment(BTreeSet::from([0]));
    simulation.step(event);
    for (offset, is_diagnosed) in [(0, false), (0, false), (5, false), (5, false), (5, true)] {
        simulation.committed[0] = offset;
        simulation.step(TopicEvent::Opened);
        let read = FailedRead {
            partition: 0,
            offset,
            notice: FetchNotice::Corrupt("simulated".into()),
        };
        simulation.step(TopicEvent::WorkersEnded(Ok(WorkerEnd::Unreadable(read))));
        simulation.step(TopicEvent::Drained(simulation.position()));
        let state = simulation.machine.state();
        assert_eq!(matches!(state, TopicState::Diagnosing { .. }), is_diagnosed);
        while !matches!(simulation.machine.state(), TopicState::Opening) {
            let event = simulation.result_of_work();
            simulation.step(event);
        }
    }
}

#[test]
fn a_spill_failure_shows_until_files_are_committed() {
    let mut machine = TopicStateMachine::new(RunMode::Forever);
    let now = Instant::now();
    let assignment = Assignment {
        partitions: BTreeSet::from([0]),
        ack: None,
    };
    let position = LogPosition::of(&LakeManifest::default(), &assignment.partitions);
    let events = [
        TopicEvent::Assigned(assignment),
        TopicEvent::Opened,
        TopicEvent::Failed(Pause::new(SPILL_FAILED, "the disk is full")),
        TopicEvent::Closed(position),
        TopicEvent::RetryDue,
        TopicEvent::Opened,
        TopicEvent::Refreshed,
    ];
    let clears = |action: &TopicAction| matches!(action, TopicAction::ClearSpillFailure);
    for event in events {
        assert!(!machine.handle(event, now).iter().any(clears));
    }
    let actions = machine.handle(TopicEvent::FilesCommitted, now);
    assert!(actions.iter().any(clears));
}
