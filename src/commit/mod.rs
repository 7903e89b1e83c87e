//! The commit log, which publishes a set of files together with a change of its owner's state, exactly once.
//!
//! A commit renames one empty file, the head, to a name never used before. The rename needs its source, so it is a
//! compare-and-swap that no stale process can win. Safety rests on no clock, lease or look at published files.
//!
//! ```text
//! <home>/<random id>/head/<seq>-<uuid>                   exactly one empty file
//!                    manifests/<seq>-<uuid>.json         the state at that head, which is never rewritten
//!                    staging/<epoch>_<start>_<uuid>/     the files of one batch, until they are published
//! ```
//!
//! The log does not know what the state means. Its owner defines a [`LogState`], which is stored in each [`Manifest`],
//! and a [`StateChange`], which a [`Batch`] carries to [`CommitLog::commit`]. Start reading at that method.
//!
//! `docs/guarantee.md` gives the whole argument, and `lake::log::simulation` tests it.

mod batch;
mod clean;
mod directory;
mod log;
mod manifest;
mod publish;
mod stage;
pub(crate) mod versioned_json;

pub(crate) use batch::{AccessRule, Batch, FileUpload, StateChange};
pub(crate) use log::{CommitLog, CommitOutcome};
pub(crate) use manifest::{FORMAT_VERSION, LogState, Manifest, StagedFiles};

/// How many storage calls one log has under way when it handles many files.
const CONCURRENT_CALLS: usize = 16;

fn random_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
