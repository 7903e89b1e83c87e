//! The protocol's rules, and how the simulation does without each. The commit code has no switch for this:
//! the storage or the simulated writer undoes what the rule achieves.

use super::process::Call;
use super::world::{DATA, State};
use crate::storage::{DirectoryEntry, Fault};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    // Undone by the storage, below.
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
    // Undone by the writer.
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

/// What one process does differently when a rule is removed.
#[derive(Default)]
pub struct Subversion {
    removed: Option<Rule>,
    /// The batch directories that this process has uploaded to.
    own_batches: Vec<String>,
    held_manifest: Option<Call>,
    seen_empty: Option<String>,
    has_published: bool,
    has_moved_head: bool,
}

impl Subversion {
    pub fn new(removed: Option<Rule>) -> Self {
        Self {
            removed,
            ..Self::default()
        }
    }

    pub fn instead_of(&mut self, call: Call, state: &mut State) -> Vec<Call> {
        let Some(rule) = self.removed else {
            return vec![call];
        };
        match &call {
            Call::Create(path, _) if is_batch(parent(path)) => {
                self.own_batches.push(parent(path).to_owned())
            }
            Call::Rename(from, _) if is_head(from) => {
                (self.has_moved_head, self.has_published) = (true, false)
            }
            Call::Rename(from, _) => self.has_published |= is_batch(parent(from)),
            _ => {}
        }
        match (rule, &call) {
            (Rule::ManifestBeforeHead, Call::Create(path, _))
                if path.ends_with(".json") && !path.contains('~') =>
            {
                self.held_manifest = Some(call);
                vec![]
            }
            (Rule::ManifestBeforeHead, Call::Rename(from, _)) if is_head(from) => {
                [Some(call), self.held_manifest.take()]
                    .into_iter()
                    .flatten()
                    .collect()
            }
            (Rule::PublishByRename, Call::Rename(from, to)) if is_batch(parent(from)) => {
                match state.disk.read(from) {
                    Ok(bytes) => {
                        let copy = format!("/{}", uuid::Uuid::new_v4());
                        vec![
                            Call::Create(copy.clone(), bytes),
                            Call::Rename(copy, to.clone()),
                            Call::Delete(from.clone()),
                        ]
                    }
                    Err(_) => vec![call],
                }
            }
            (Rule::FinishBeforeCommitting, Call::Delete(path)) if self.is_foreign_batch(path) => {
                vec![]
            }
            (Rule::OnlyOwnDeleteFinishes, Call::Delete(path))
                if self.seen_empty.as_ref() == Some(path) =>
            {
                vec![]
            }
            (Rule::MakeParents, Call::MakeDirectory(path))
                if path.starts_with(DATA) && path != DATA =>
            {
                vec![]
            }
            (Rule::SyncTheHead, Call::Touch(_)) => vec![],
            (Rule::SyncTheHead, Call::SyncDirectory(path))
                if path.ends_with("/head") && !path.contains('~') =>
            {
                if std::mem::take(&mut self.has_moved_head) {
                    vec![call]
                } else {
                    vec![]
                }
            }
            (Rule::SyncData, Call::Create(path, _)) if is_batch(parent(path)) => {
                state.unsynced_files.push(path.clone());
                vec![call]
            }
            (Rule::SyncStaging, Call::SyncDirectory(path)) if path.contains("/staging") => vec![],
            (Rule::SyncManifests, Call::SyncDirectory(path)) if path.ends_with("/manifests") => {
                vec![]
            }
            (Rule::EveryFinisherSyncsDestinations, Call::SyncDirectory(path))
                if path.starts_with(DATA) && !self.has_published =>
            {
                vec![]
            }
            (Rule::SyncAncestors, Call::SyncDirectory(path)) if path == DATA => vec![],
            _ => vec![call],
        }
    }

    pub fn after_failure(
        &mut self,
        call: &Call,
        fault: Fault,
        state: &mut State,
    ) -> Result<(), Fault> {
        let disk = &mut state.disk;
        match (self.removed, call, &fault) {
            (
                Some(rule @ (Rule::CommitConsumesTheHead | Rule::HeadNamesNeverRecur)),
                Call::Rename(from, to),
                Fault::NotFound,
            ) if is_head(from) => {
                let Some(head) = disk.files(parent(from)).pop() else {
                    return Err(fault);
                };
                // Names that recur are as if they took turns, two of them.
                let recurs = seq(&head) % 2 == seq(from) % 2 && seq(&head) > seq(from);
                if rule == Rule::CommitConsumesTheHead || recurs {
                    disk.rename(&head, to)
                } else {
                    Err(fault)
                }
            }
            (Some(Rule::FailedWriteDoesNotCount), Call::Create(path, _), Fault::Unavailable(_))
                if is_batch(parent(path)) =>
            {
                Ok(())
            }
            (Some(Rule::NeverRewriteManifest), Call::Rename(from, to), Fault::Unavailable(_))
                if is_head(from) =>
            {
                disk.truncate(&format!("{}.json", to.replace("/head/", "/manifests/")));
                Err(fault)
            }
            (
                Some(Rule::ErrorNeverJustifiesDelete),
                Call::Rename(from, _),
                Fault::Unavailable(_),
            ) if is_head(from) => {
                let _ = self.own_batches.last().map(|batch| disk.delete_tree(batch));
                Err(fault)
            }
            (Some(Rule::NotFoundIsNotPublished), Call::Rename(from, _), Fault::NotFound)
                if is_batch(parent(from)) =>
            {
                disk.delete(from)
            }
            (Some(Rule::FirstStartByOneRename), Call::Rename(from, to), Fault::AlreadyExists) => {
                disk.delete_tree(to).and_then(|()| disk.rename(from, to))
            }
            _ => Err(fault),
        }
    }

    pub fn listing(
        &mut self,
        path: &str,
        entries: Result<Vec<DirectoryEntry>, Fault>,
        state: &mut State,
    ) -> Result<Vec<DirectoryEntry>, Fault> {
        match (self.removed, &entries) {
            (Some(Rule::FinishBeforeCommitting), _) if self.is_foreign_batch(path) => {
                return Ok(Vec::new());
            }
            (Some(Rule::OnlyOwnDeleteFinishes), _)
                if is_batch(path) && entries.as_ref().is_ok_and(Vec::is_empty) =>
            {
                self.seen_empty = Some(path.to_owned())
            }
            (Some(Rule::EmptyListingIsNotNewLog), Ok(heads))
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

fn seq(head: &str) -> u64 {
    head.rsplit('/')
        .next()
        .and_then(crate::commit::log::seq_of)
        .unwrap()
}
