//! What all simulated processes share: the disk, the faults of this seed, and what has gone wrong.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use super::disk::Disk;
use super::rules::ProtocolRule;

/// Whose rules of durability the simulated disk follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileSystem {
    Hdfs,
    Posix,
}

/// A shared handle on the state of one run.
#[derive(Clone)]
pub(crate) struct World(Arc<Mutex<WorldState>>);

/// The state of one run.
pub(crate) struct WorldState {
    pub system: FileSystem,
    /// The rule that this run does without.
    pub removed: Option<ProtocolRule>,
    pub disk: Disk,
    pub odds: FaultOdds,
    /// How many failovers and power losses there have been.
    pub crashes: u32,
    pub calls: u32,
    /// The NameNode still shows changes, but acknowledges none.
    pub journal_is_stalled: bool,
    /// Files whose bytes a power loss would take.
    pub unsynced_files: Vec<String>,
    /// The lines of the files that a user has taken out of the lake.
    pub taken: Vec<String>,
    pub violation: Option<String>,
}

/// How often each fault strikes: at one call in so many, or never if the number is 0. The odds differ from seed to seed,
/// since one fault often masks another.
#[derive(Default)]
pub(crate) struct FaultOdds {
    pub pause: u32,
    pub timeout: u32,
    pub kill: u32,
    pub crash: u32,
    /// A user takes the published files and deletes their directories.
    pub user: u32,
}

pub(crate) const DATA: &str = "/lake/t";

impl World {
    pub(crate) fn new(system: FileSystem, removed: Option<ProtocolRule>) -> Self {
        let odds = |often: u32| fastrand::choice([0, often, 4 * often]).unwrap();
        let odds = FaultOdds {
            pause: odds(10).max(6),
            timeout: odds(15),
            kill: odds(25),
            crash: odds(20),
            user: odds(15),
        };
        let mut disk = Disk::default();
        disk.create("/lake", None).unwrap();
        disk.journal(u64::MAX);

        Self(Arc::new(Mutex::new(WorldState {
            system,
            removed,
            disk,
            odds,
            crashes: 0,
            calls: 0,
            journal_is_stalled: false,
            unsynced_files: Vec::new(),
            taken: Vec::new(),
            violation: None,
        })))
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, WorldState> {
        self.0.lock().unwrap()
    }

    pub(crate) fn lacks(&self, rule: ProtocolRule) -> bool {
        self.state().removed == Some(rule)
    }

    pub(crate) fn check(&self, holds: bool, violation: impl FnOnce() -> String) {
        if !holds {
            self.state().violation.get_or_insert_with(violation);
        }
    }

    /// Sometimes stalls the journal and fails over a little later. Until then, others see changes that will be undone.
    pub(crate) fn maybe_stall_journal(&self) {
        let odds = self.state().odds.crash / 8;
        if one_in(odds) && !std::mem::replace(&mut self.state().journal_is_stalled, true) {
            let world = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(..50))).await;
                world.state().crash();
            });
        }
    }

    /// Waits, mostly for a moment, but now and then long enough for others to commit several times.
    pub(crate) async fn delay(&self) {
        let longest = if one_in(self.state().odds.pause) {
            fastrand::choice([20, 300]).unwrap()
        } else {
            1
        };
        if let millis @ 1.. = fastrand::u64(..=longest) {
            tokio::time::sleep(Duration::from_millis(millis)).await;
        }
    }
}

impl WorldState {
    /// Lets a crash or a user strike, as they may before any call.
    pub(crate) fn disturb(&mut self) {
        if one_in(self.odds.crash) {
            self.crash();
        }
        if one_in(self.odds.user) && !self.journal_is_stalled && !self.disk.files(DATA).is_empty() {
            self.take_published();
        }
    }

    fn crash(&mut self) {
        self.crashes += 1;
        self.journal_is_stalled = false;
        let is_posix = self.system == FileSystem::Posix;
        for file in self.unsynced_files.drain(..) {
            self.disk.truncate(&file);
        }
        self.disk.crash(|| is_posix && fastrand::bool());
    }

    pub(crate) fn take_published(&mut self) {
        for file in self.disk.files(DATA) {
            let content = self.disk.read(&file).unwrap();
            self.taken
                .extend(str::from_utf8(&content).unwrap().lines().map(str::to_owned));
        }
        let _ = self.disk.delete_tree(DATA);
        self.disk.journal(u64::MAX);
    }
}

pub(crate) fn one_in(odds: u32) -> bool {
    odds > 0 && fastrand::u32(..odds) == 0
}
