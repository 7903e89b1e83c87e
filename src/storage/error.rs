//! Failures of the storage. This is the one place where they are given an [`ErrorKind`].

use std::time::Duration;
use std::{fmt, io};

use crate::error::{ErrorKind, Service};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call to the storage failed, in terms that all kinds of storage share.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The path does not exist, or a parent directory that it needs does not.
    #[error("no such file or directory")]
    NotFound,
    #[error("it exists already")]
    AlreadyExists,
    #[error("the directory is not empty")]
    NotEmpty,
    /// The storage refused for lack of permission.
    #[error("{0}")]
    Denied(String),
    /// No answer came, or the storage asked to be called again later.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Other(String),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::NotFound,
            io::ErrorKind::AlreadyExists => Self::AlreadyExists,
            io::ErrorKind::DirectoryNotEmpty => Self::NotEmpty,
            io::ErrorKind::PermissionDenied => Self::Denied(error.to_string()),
            _ => Self::Other(error.to_string()),
        }
    }
}

/// A failed call to the storage: what was tried, where, and why it failed.
///
/// Only the code next to the call looks at `fault`. This type is not a `std::error::Error` on purpose, so that `?`
/// cannot pass it on without giving it a kind.
#[derive(Debug)]
pub struct Error {
    /// The verb for the message, such as "read".
    pub action: &'static str,
    pub location: String,
    pub fault: Fault,
}

impl Error {
    pub fn is_not_found(&self) -> bool {
        matches!(self.fault, Fault::NotFound)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "cannot {} {}: {}",
            self.action, self.location, self.fault
        )
    }
}

impl From<Error> for crate::error::Error {
    fn from(error: Error) -> Self {
        let kind = match error.fault {
            Fault::Unavailable(_) => ErrorKind::Unavailable(Service::Lake),
            _ => ErrorKind::StorageRefused,
        };
        Self::new(kind, error)
    }
}

impl From<Error> for anyhow::Error {
    fn from(error: Error) -> Self {
        crate::error::Error::from(error).into()
    }
}

/// Turns "not found" into `None`.
pub(crate) fn found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

/// Waits for `call` for at most `timeout`, after which the storage counts as unavailable.
pub(super) async fn with_timeout<T, E: Into<Fault>>(
    timeout: Duration,
    call: impl Future<Output = Result<T, E>>,
) -> Result<T, Fault> {
    match tokio::time::timeout(timeout, call).await {
        Ok(answer) => answer.map_err(Into::into),
        Err(_) => Err(Fault::Unavailable(format!("no answer within {timeout:?}"))),
    }
}
