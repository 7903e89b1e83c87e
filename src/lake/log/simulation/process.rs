//! A simulated process, and the storage as that process sees it. Any call may be slow, fail, or kill the process.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::sync::Notify;

use super::disk::Disk;
use super::rules::RuleRemover;
use super::world::{FileSystem, World, one_in};
use crate::lake::{Lake, Settings};
use crate::storage::{DirectoryEntry, Fault, FileAccess, FileContent, Location, Storage};

/// Faults stop after this many calls.
const FAULTY_CALLS: u32 = 500;
/// A run that takes this many calls is stuck.
const MOST_CALLS: u32 = 4_000;

/// A call that changes the disk.
#[derive(Clone, Debug)]
pub(crate) enum StorageCall {
    Create(String, Bytes),
    MakeDirectory(String),
    Rename(String, String),
    Delete(String),
    DeleteTree(String),
    Touch(String),
    SyncDirectory(String),
}

/// One life of a writer, from its start until it is killed or done. It is also that writer's storage.
pub(crate) struct Process {
    world: World,
    crashes_before: u32,
    killed: Notify,
    remover: Mutex<RuleRemover>,
}

/// Runs `work` again and again, each time as a new process, until one lives to its end.
pub(crate) async fn supervise<F: Future<Output = ()>>(
    world: World,
    work: impl Fn(World, Lake) -> F,
) {
    while world.state().violation.is_none() {
        let (crashes_before, removed) = {
            let state = world.state();
            (state.crashes, state.removed)
        };
        let remover = Mutex::new(RuleRemover::new(removed));
        let process = Arc::new(Process {
            world: world.clone(),
            crashes_before,
            killed: Notify::new(),
            remover,
        });
        let lake = Lake::at(
            Location::on(process.clone(), "/lake", Duration::from_secs(3600)),
            &Settings::new(""),
        );
        tokio::select! {
            biased;
            () = process.killed.notified() => {}
            () = work(world.clone(), lake) => return,
        }
    }
}

impl Process {
    /// Passes the time in which a call or its answer is on its way. The process may be killed meanwhile.
    async fn travel(&self) {
        self.world.delay().await;
        let is_over = {
            let mut state = self.world.state();
            state.disturb();
            let lost_power =
                state.system == FileSystem::Posix && state.crashes > self.crashes_before;
            lost_power || state.violation.is_some() || one_in(2 * state.odds.kill)
        };
        if is_over {
            self.killed.notify_one();
            std::future::pending::<()>().await;
        }
    }

    /// Brings a call to the storage, unless it times out.
    async fn arrive(&self) -> Result<(), Fault> {
        let calls = {
            let mut state = self.world.state();
            state.calls += 1;
            if state.calls == FAULTY_CALLS {
                state.odds = Default::default();
            }
            state.calls
        };
        self.world
            .check(calls < MOST_CALLS, || "the writers never finish".into());
        self.travel().await;
        if one_in(self.world.state().odds.timeout) {
            Err(no_answer())
        } else {
            Ok(())
        }
    }

    async fn look<T>(&self, look: impl FnOnce(&Disk) -> Result<T, Fault>) -> Result<T, Fault> {
        self.arrive().await?;
        look(&self.world.state().disk)
    }

    async fn change(&self, call: StorageCall) -> Result<(), Fault> {
        let calls = self
            .remover
            .lock()
            .unwrap()
            .instead_of(call, &mut self.world.state());
        for call in calls {
            let answer = self.send(&call).await;
            if let Err(fault) = answer {
                return self.remover.lock().unwrap().after_failure(
                    &call,
                    fault,
                    &mut self.world.state(),
                );
            }
        }
        Ok(())
    }

    async fn send(&self, call: &StorageCall) -> Result<(), Fault> {
        if let Err(fault) = self.arrive().await {
            if fastrand::bool() {
                tokio::spawn(land_late(
                    self.world.clone(),
                    call.clone(),
                    self.crashes_before,
                ));
            }
            return Err(fault);
        }
        let (before, crashes) = {
            let state = self.world.state();
            (state.disk.clock, state.crashes)
        };
        call.apply(&mut self.world.state().disk)?;
        let clock = self.world.state().disk.clock;
        if self.world.state().system == FileSystem::Hdfs && matches!(call, StorageCall::Rename(..))
        {
            self.world.maybe_stall_journal();
        }
        self.travel().await;
        while self.world.state().journal_is_stalled {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        // Others can see a change while it waits for the journal, and a failover then undoes it.
        let mut state = self.world.state();
        if state.system == FileSystem::Hdfs && clock > before {
            if state.crashes > crashes {
                return Err(no_answer());
            }
            state.disk.journal(clock);
        }
        Ok(())
    }
}

/// Lets a call that has timed out take effect after all.
async fn land_late(world: World, call: StorageCall, crashes_before: u32) {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(
        ..fastrand::choice([3, 100]).unwrap(),
    )))
    .await;
    let mut state = world.state();
    if state.system == FileSystem::Hdfs || state.crashes == crashes_before {
        let _ = call.apply(&mut state.disk);
    }
}

fn no_answer() -> Fault {
    Fault::Unavailable("no answer".into())
}

impl StorageCall {
    fn apply(&self, disk: &mut Disk) -> Result<(), Fault> {
        match self {
            Self::Create(path, bytes) => disk.create(path, Some(bytes.clone())),
            Self::MakeDirectory(path) => disk.create(path, None),
            Self::Rename(from, to) => disk.rename(from, to),
            Self::Delete(path) => disk.delete(path),
            Self::DeleteTree(path) => disk.delete_tree(path),
            Self::Touch(path) => disk.touch(path),
            Self::SyncDirectory(path) => disk.sync_directory(path),
        }
    }
}

#[async_trait]
impl Storage for Process {
    fn origin(&self) -> &str {
        ""
    }

    async fn stat(&self, path: &str) -> Result<DirectoryEntry, Fault> {
        self.look(|disk| disk.stat(path)).await
    }

    async fn list(&self, directory: &str) -> Result<Vec<DirectoryEntry>, Fault> {
        let entries = self.look(|disk| disk.list(directory)).await;
        let mut state = self.world.state();
        // A listing that races a rename can miss both names.
        let races = directory.ends_with("/head")
            && state.system == FileSystem::Posix
            && one_in(state.odds.timeout);
        self.remover.lock().unwrap().listing(
            directory,
            if races { Ok(Vec::new()) } else { entries },
            &mut state,
        )
    }

    async fn open(&self, path: &str) -> Result<BoxStream<'static, Result<Bytes, Fault>>, Fault> {
        Ok(futures::stream::iter([Ok(self.look(|disk| disk.read(path)).await?)]).boxed())
    }

    async fn create(&self, path: &str, content: FileContent, _: &FileAccess) -> Result<(), Fault> {
        let chunks: Vec<Bytes> = content.chunks.map(Result::unwrap).collect().await;
        self.change(StorageCall::Create(path.into(), chunks.concat().into()))
            .await
    }

    async fn make_directory(&self, path: &str, _: &FileAccess) -> Result<(), Fault> {
        self.change(StorageCall::MakeDirectory(path.into())).await
    }

    async fn rename(&self, from: &str, to: &str) -> Result<(), Fault> {
        self.change(StorageCall::Rename(from.into(), to.into()))
            .await
    }

    async fn delete(&self, path: &str) -> Result<(), Fault> {
        self.change(StorageCall::Delete(path.into())).await
    }

    async fn delete_tree(&self, path: &str) -> Result<(), Fault> {
        self.change(StorageCall::DeleteTree(path.into())).await
    }

    async fn sync_entry(&self, path: &str) -> Result<(), Fault> {
        match path.rsplit_once('/') {
            Some((parent, _)) if self.needs_directory_sync() => self.sync_directory(parent).await,
            _ => self.change(StorageCall::Touch(path.into())).await,
        }
    }

    fn needs_directory_sync(&self) -> bool {
        self.world.state().system == FileSystem::Posix
    }

    async fn sync_directory(&self, path: &str) -> Result<(), Fault> {
        self.change(StorageCall::SyncDirectory(path.into())).await
    }
}
