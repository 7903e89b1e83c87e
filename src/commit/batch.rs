//! What one commit adds to a log: a change of the owner's state, and the files that go with it.

use std::sync::atomic::AtomicU64;

use jiff::Timestamp;

use super::{LogState, Manifest, StagedFiles, random_id};
use crate::storage::FileContent;

const BATCH_IDS_KEPT: usize = 16;

/// A change of a log's state, as its owner defines it.
pub trait StateChange {
    type State: LogState;

    /// Whether this change continues from `state`. It does not if another writer has committed the same work first.
    fn fits(&self, state: &Self::State) -> bool;

    /// Makes the change in a `state` that it fits. Each attempt to commit calls this on a fresh copy of the state.
    fn apply(&mut self, state: &mut Self::State, now: Timestamp);

    /// Names a position that this change moves the state away from, or is `None` if it moves nothing. The text goes into
    /// the name of the staging directory, and comes back to [`LogState::has_passed`] when the log cleans up.
    fn start(&self) -> Option<String>;

    /// The files that become visible with this change.
    fn files(&self) -> Vec<FileUpload<'_>>;
}

/// A file that the log is to upload and publish.
pub struct FileUpload<'a> {
    /// The final path, relative to the root.
    pub path: &'a str,
    pub access: AccessRule,
    /// An estimate of the file's size, which the upload replaces with the true size.
    pub bytes: &'a AtomicU64,
    /// Produces the bytes. It is called again if an upload has to be repeated.
    pub content: &'a (dyn Fn() -> FileContent + Send + Sync),
}

/// Who may read a published file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessRule {
    /// The storage decides, by its default ACL or umask.
    StorageDefault,
    /// Only the owner may read the file and its top directory.
    Private,
    /// The file takes the group and permissions of its top directory.
    Inherited,
}

/// A change on its way into a log. It remembers how far its commit has got, so that a failed commit can be repeated.
pub struct Batch<C> {
    /// The log's epoch at the time when the change was begun.
    pub epoch: u64,
    pub change: C,
    /// Tells this batch from another writer's, which may make the same change of state with other files.
    id: String,
    /// The files that have been uploaded so far.
    pub(super) staged: Option<StagedFiles>,
    /// Whether a manifest may name this batch. Its staging directory must not be touched from then on.
    pub(super) is_offered: bool,
}

impl<C: StateChange> Batch<C> {
    pub fn new(epoch: u64, change: C) -> Self {
        Self {
            epoch,
            change,
            id: random_id().split_off(16),
            staged: None,
            is_offered: false,
        }
    }

    #[cfg(test)]
    pub fn is_offered(&self) -> bool {
        self.is_offered
    }

    pub(super) fn fits(&self, manifest: &Manifest<C::State>) -> bool {
        self.epoch == manifest.epoch && self.change.fits(&manifest.state)
    }

    pub(super) fn is_committed_in(&self, manifest: &Manifest<C::State>) -> bool {
        manifest.recent_batches.contains(&self.id)
    }

    /// Drafts the manifest that commits this batch on top of `current`.
    pub(super) fn offer(&mut self, current: &Manifest<C::State>) -> Manifest<C::State> {
        let mut next = current.successor();
        self.change.apply(&mut next.state, next.committed_at);
        next.batch = self.staged.clone();
        next.recent_batches.push(self.id.clone());
        let surplus = next.recent_batches.len().saturating_sub(BATCH_IDS_KEPT);
        next.recent_batches.drain(..surplus);
        self.is_offered = true;
        next
    }
}

impl<'a> FileUpload<'a> {
    /// The directory directly under the root that will hold the file. It is empty for a file in the root itself.
    pub(super) fn top_directory(&self) -> &'a str {
        self.path.split_once('/').map_or("", |(top, _)| top)
    }
}
