//! What a log holds after a commit. Every later release must be able to read this form.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The version of the manifest's format, the owner's state included. It is raised only for a change that an earlier
/// release must not write over.
pub(crate) const FORMAT_VERSION: u32 = 2;

/// What the owner of a log keeps in it. It must serialize as a map, since its fields stand among the manifest's own.
pub trait LogState: Clone + Default + Serialize + DeserializeOwned {
    /// Whether a change with this [`start`](super::StateChange::start) can never fit again in the present epoch.
    ///
    /// The log then deletes that change's staged files, so the answer must also hold for every later state of the epoch.
    fn has_passed(&self, start: &str) -> bool;
}

/// The record of one commit: the owner's whole state after it, and the files that it publishes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest<S> {
    pub version: u32,
    /// The number of this commit. A new log starts at 0.
    pub seq: u64,
    /// A batch can be committed only in the epoch that it was made for, so raising this voids every open batch.
    pub epoch: u64,
    pub committed_at: Timestamp,
    #[serde(flatten)]
    pub state: S,
    /// The files that this commit publishes, if it has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch: Option<StagedFiles>,
    /// The ids of the latest batches, oldest first. A writer that got no answer looks for its own batch here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recent_batches: Vec<String>,
}

/// The uploaded files of one batch, which wait in a staging directory to be published.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StagedFiles {
    /// The name of the directory under `staging/`.
    pub directory: String,
    /// Maps each file's name in that directory to its final path, relative to the root.
    pub files: BTreeMap<String, String>,
}

impl<S: LogState> Manifest<S> {
    /// The final paths of the files that this commit publishes, relative to the root.
    pub fn published_paths(&self) -> impl Iterator<Item = &str> {
        self.batch
            .iter()
            .flat_map(|staged| staged.files.values())
            .map(String::as_str)
    }

    /// The manifest that a new log starts with.
    pub(super) fn first(state: S) -> Self {
        Self {
            version: FORMAT_VERSION,
            committed_at: Timestamp::now(),
            state,
            ..Self::default()
        }
    }

    /// A draft of the next commit, which has the same state and no files.
    pub(super) fn successor(&self) -> Self {
        Self {
            version: FORMAT_VERSION,
            seq: self.seq + 1,
            epoch: self.epoch,
            committed_at: Timestamp::now(),
            state: self.state.clone(),
            batch: None,
            recent_batches: self.recent_batches.clone(),
        }
    }
}
