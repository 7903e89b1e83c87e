//! What can go wrong in the lake, by what the caller should do about it.

use super::storage::{self, Fault};
use crate::exit::Exit;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Storage(#[from] storage::Error),
    /// The settings contradict what a table has recorded.
    #[error("{0}")]
    Conflict(String),
    /// What one source sends has no place under these settings. Other sources are not affected.
    #[error("{0}")]
    Unfit(String),
    /// `_state` is gone, damaged or from a later release.
    #[error("{0}")]
    State(String),
    #[error("cannot spill open files to {directory}: {cause}; make room there, or set `lake.spill_dir`")]
    Spill { directory: String, cause: std::io::Error },
    /// A file's rows could not be read back or encoded. Sending it again would fail in the same way.
    #[error(
        "cannot put {path} together: {cause}; check the disk of `lake.spill_dir`, and if it is sound, report a bug"
    )]
    Content { path: String, cause: String },
    #[error("{0}; this is a bug in lakefeed")]
    Internal(String),
}

impl Error {
    /// Whether a service should try again. A full quota or a wrong permission gets mended without a restart.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Storage(_) | Self::Spill { .. })
    }

    /// Gives the error its exit code.
    pub fn coded(self) -> anyhow::Error {
        match self.exit() {
            Some(exit) => exit.wrap(self),
            None => self.into(),
        }
    }

    pub fn exit(&self) -> Option<Exit> {
        match self {
            Self::Conflict(_) | Self::Unfit(_) => Some(Exit::Settings),
            Self::Storage(storage::Error { fault: Fault::Unavailable(_), .. }) => Some(Exit::Unreachable),
            _ => None,
        }
    }
}
