//! The protocol's rules, and how the simulation does without each. The commit code has no switch for this:
//! the storage or the simulated writer undoes what the rule achieves.

use super::process::StorageCall;
use super::world::{DATA, WorldState};
use crate::storage::{DirectoryEntry, Fault};

/// A rule of the commit protocol that a run can do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProtocolRule {
    // `RuleRemover` undoes these.
    CommitConsumesTheHead,
    HeadNamesNeverRecur,
    FailedWriteDoesNotCount,
    ManifestBeforeHead,
    NeverRewriteManifest,
    ErrorNeverJustifiesDelete,
    FinishBeforeCommitting,
    PublishByRename,
    NotFoundIsNotPublished,
    MakeParents,
    SyncTheHead,
    OnlyOwnDeleteFinishes,
    FirstStartByOneRename,
    EmptyListingIsNotNewLog,
    SyncData,
    SyncStaging,
    SyncManifests,
    EveryFinisherSyncsDestinations,
    SyncAncestors,
    // The simulated writers undo these.
    CheckFrom,
    CheckEveryPartition,
    CheckEpoch,
    FromIsTheReadersPosition,
    KnowOwnCommit,
    PassOnAssignment,
    PassOnTimer,
    CleanByOffset,
    CleanOnlyStrictlyBehind,
    CleanComparesEpoch,
    CleanOnlyAfterFinish,
    CleanOnlyOlderManifests,
}

/// Alters one process's storage calls and their answers, so that the removed rule has no effect.
#[derive(Default)]
pub(crate) struct RuleRemover {
    removed: Option<ProtocolRule>,
    /// The batch directories that this process has uploaded to.
    own_batches: Vec<String>,
    held_manifest: Option<StorageCall>,
    seen_empty: Option<String>,
    has_published: bool,
    has_moved_head: bool,
}

impl RuleRemover {
    pub(crate) fn new(removed: Option<ProtocolRule>) -> Self {
        Self {
            removed,
            ..Self::default()
        }
    }

    /// The calls to make in place of `call`.
    pub(crate) fn instead_of(
        &mut self,
        call: StorageCall,
        state: &mut WorldState,
    ) -> Vec<StorageCall> {
        let Some(rule) = self.removed else {
            return vec![call];
        };
        match &call {
            StorageCall::Create(path, _) if is_batch(parent(path)) => {
                self.own_batches.push(parent(path).to_owned())
            }
            StorageCall::Rename(from, _) if is_head(from) => {
                self.has_moved_head = true;
                self.has_published = false;
            }
            StorageCall::Rename(from, _) => self.has_published |= is_batch(parent(from)),
            _ => {}
        }
        match (rule, &call) {
            (ProtocolRule::ManifestBeforeHead, StorageCall::Create(path, _))
                if path.ends_with(".json") && !path.contains('~') =>
            {
                self.held_manifest = Some(call);
                vec![]
            }
            (ProtocolRule::ManifestBeforeHead, StorageCall::Rename(from, _)) if is_head(from) => {
                [Some(call), self.held_manifest.take()]
                    .into_iter()
                    .flatten()
                    .collect()
            }
            (ProtocolRule::PublishByRename, StorageCall::Rename(from, to))
                if is_batch(parent(from)) =>
            {
                match state.disk.read(from) {
                    Ok(bytes) => {
                        let copy = format!("/{}", uuid::Uuid::new_v4());
                        vec![
                            StorageCall::Create(copy.clone(), bytes),
                            StorageCall::Rename(copy, to.clone()),
                            StorageCall::Delete(from.clone()),
                        ]
                    }
                    Err(_) => vec![call],
                }
            }
            (ProtocolRule::FinishBeforeCommitting, StorageCall::Delete(path))
                if self.is_foreign_batch(path) =>
            {
                vec![]
            }
            (ProtocolRule::OnlyOwnDeleteFinishes, StorageCall::Delete(path))
                if self.seen_empty.as_ref() == Some(path) =>
            {
                vec![]
            }
            (ProtocolRule::MakeParents, StorageCall::MakeDirectory(path))
                if path.starts_with(DATA) && path != DATA =>
            {
                vec![]
            }
            (ProtocolRule::SyncTheHead, StorageCall::Touch(_)) => vec![],
            (ProtocolRule::SyncTheHead, StorageCall::SyncDirectory(path))
                if path.ends_with("/head") && !path.contains('~') =>
            {
                if std::mem::take(&mut self.has_moved_head) {
                    vec![call]
                } else {
                    vec![]
                }
            }
            (ProtocolRule::SyncData, StorageCall::Create(path, _)) if is_batch(parent(path)) => {
                state.unsynced_files.push(path.clone());
                vec![call]
            }
            (ProtocolRule::SyncStaging, StorageCall::SyncDirectory(path))
                if path.contains("/staging") =>
            {
                vec![]
            }
            (ProtocolRule::SyncManifests, StorageCall::SyncDirectory(path))
                if path.ends_with("/manifests") =>
            {
                vec![]
            }
            (ProtocolRule::EveryFinisherSyncsDestinations, StorageCall::SyncDirectory(path))
                if path.starts_with(DATA) && !self.has_published =>
            {
                vec![]
            }
            (ProtocolRule::SyncAncestors, StorageCall::SyncDirectory(path)) if path == DATA => {
                vec![]
            }
            _ => vec![call],
        }
    }

    /// The answer to give when `call` has failed.
    pub(crate) fn after_failure(
        &mut self,
        call: &StorageCall,
        fault: Fault,
        state: &mut WorldState,
    ) -> Result<(), Fault> {
        let disk = &mut state.disk;
        match (self.removed, call, &fault) {
            (
                Some(
                    rule
                    @ (ProtocolRule::CommitConsumesTheHead | ProtocolRule::HeadNamesNeverRecur),
                ),
                StorageCall::Rename(from, to),
                Fault::NotFound,
            ) if is_head(from) => {
                let Some(head) = disk.files(parent(from)).pop() else {
                    return Err(fault);
                };
                // This acts as if the head had only two names, which take turns.
                let recurs = seq(&head) % 2 == seq(from) % 2 && seq(&head) > seq(from);
                if rule == ProtocolRule::CommitConsumesTheHead || recurs {
                    disk.rename(&head, to)
                } else {
                    Err(fault)
                }
            }
            (
                Some(ProtocolRule::FailedWriteDoesNotCount),
                StorageCall::Create(path, _),
                Fault::Unavailable(_),
            ) if is_batch(parent(path)) => Ok(()),
            (
                Some(ProtocolRule::NeverRewriteManifest),
                StorageCall::Rename(from, to),
                Fault::Unavailable(_),
            ) if is_head(from) => {
                disk.truncate(&format!("{}.json", to.replace("/head/", "/manifests/")));
                Err(fault)
            }
            (
                Some(ProtocolRule::ErrorNeverJustifiesDelete),
                StorageCall::Rename(from, _),
                Fault::Unavailable(_),
            ) if is_head(from) => {
                if let Some(batch) = self.own_batches.last() {
                    let _ = disk.delete_tree(batch);
                }
                Err(fault)
            }
            (
                Some(ProtocolRule::NotFoundIsNotPublished),
                StorageCall::Rename(from, _),
                Fault::NotFound,
            ) if is_batch(parent(from)) => disk.delete(from),
            (
                Some(ProtocolRule::FirstStartByOneRename),
                StorageCall::Rename(from, to),
                Fault::AlreadyExists,
            ) => disk.delete_tree(to).and_then(|()| disk.rename(from, to)),
            _ => Err(fault),
        }
    }

    /// The answer to give when a listing has returned `entries`.
    pub(crate) fn listing(
        &mut self,
        path: &str,
        entries: Result<Vec<DirectoryEntry>, Fault>,
        state: &mut WorldState,
    ) -> Result<Vec<DirectoryEntry>, Fault> {
        match (self.removed, &entries) {
            (Some(ProtocolRule::FinishBeforeCommitting), _) if self.is_foreign_batch(path) => {
                return Ok(Vec::new());
            }
            (Some(ProtocolRule::OnlyOwnDeleteFinishes), _)
                if is_batch(path) && entries.as_ref().is_ok_and(Vec::is_empty) =>
            {
                self.seen_empty = Some(path.to_owned())
            }
            (Some(ProtocolRule::EmptyListingIsNotNewLog), Ok(heads))
                if heads.is_empty() && path.ends_with("/head") =>
            {
                state.disk.create(
                    &format!("{path}/0-{}", uuid::Uuid::new_v4()),
                    Some(Default::default()),
                )?;
            }
            _ => {}
        }
        entries
    }

    fn is_foreign_batch(&self, path: &str) -> bool {
        is_batch(path) && !self.own_batches.iter().any(|batch| batch == path)
    }
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

fn is_head(path: &str) -> bool {
    parent(path).ends_with("/head")
}

fn is_batch(path: &str) -> bool {
    parent(path).ends_with("/staging")
}

/// The number of the commit that a head or a manifest is named after.
pub(crate) fn seq(path: &str) -> u64 {
    let name = path.rsplit('/').next().unwrap();
    name.split_once('-').unwrap().0.parse().unwrap()
}
