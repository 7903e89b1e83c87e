//! The commit log, which makes files and the offsets that they cover visible together, exactly once.
//!
//! A commit renames one empty file, the head, to a name never used before. The rename needs its source, so it is a
//! compare-and-swap that no stale process can win. Safety rests on no clock, lease or look at published files.
//!
//! ```text
//! <log>/<random id>/head/<seq>-<uuid>                  exactly one empty file
//!                   manifests/<seq>-<uuid>.json        what that head means; never rewritten
//!                   staging/<epoch>_<partition>_<from>_<uuid>/    the files of one batch
//! ```
//!
//! `docs/guarantee.md` gives the whole argument, and `simulation` tests it.

mod archive;
mod batch;
mod clean;
mod finish;
mod log;
mod manifest;
#[cfg(test)]
mod simulation;
mod stage;

pub use batch::*;
pub use log::*;
pub use manifest::*;

/// How many calls one log has under way when it handles many files.
const CONCURRENT_CALLS: usize = 16;

fn random_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
