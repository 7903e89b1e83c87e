//! HDFS and local directories, behind one small trait.

mod hadoop_xml;
mod hdfs;
mod hdfs_blocks;
mod hdfs_datanodes;
mod hdfs_upload;
mod local;
mod location;
mod reader;
mod viewfs;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fmt, io};

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
pub use hdfs::HdfsSettings;
pub use location::Location;
pub use reader::BlockingReader;

use crate::error::{ErrorKind, Service};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a file system must give. After any failure, the call may still take effect later.
#[async_trait]
pub trait Storage: Send + Sync {
    /// What stands before a path in a URL, such as `hdfs://namenode:8020`. Empty for local paths.
    fn origin(&self) -> &str;

    async fn stat(&self, path: &str) -> Result<DirectoryEntry, Fault>;

    /// Not a snapshot: an entry that is renamed meanwhile may show twice or not at all.
    async fn list(&self, directory: &str) -> Result<Vec<DirectoryEntry>, Fault>;

    async fn open(&self, path: &str) -> Result<BoxStream<'static, Result<Bytes, Fault>>, Fault>;

    /// Writes a new file and syncs its bytes to disk. It never overwrites and never makes parents.
    /// After a failure it removes what it has written, if it can.
    async fn create(
        &self,
        path: &str,
        content: FileContent,
        access: &FileAccess,
    ) -> Result<(), Fault>;

    /// Makes one directory, never its parents. One that exists already is no failure.
    async fn make_directory(&self, path: &str, access: &FileAccess) -> Result<(), Fault>;

    /// Atomic. It replaces a file, and refuses to replace a directory that has entries.
    async fn rename(&self, from: &str, to: &str) -> Result<(), Fault>;

    /// Deletes a file or an empty directory.
    async fn delete(&self, path: &str) -> Result<(), Fault>;

    async fn delete_tree(&self, path: &str) -> Result<(), Fault>;

    /// Makes an entry durable that was only seen, whoever made it.
    async fn sync_entry(&self, path: &str) -> Result<(), Fault>;

    /// Whether a change to a directory can be lost after it was acknowledged, until `sync_directory`.
    fn needs_directory_sync(&self) -> bool;

    async fn sync_directory(&self, path: &str) -> Result<(), Fault>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DirectoryEntry {
    pub name: String,
    pub is_directory: bool,
    pub size: u64,
    pub access: FileAccess,
}

/// Who may use a file or a directory. The default leaves both to the storage and its umask.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FileAccess {
    pub mode: Option<u32>,
    /// A name on HDFS, a number on a local file system.
    pub group: Option<String>,
}

/// The bytes of a new file.
pub struct FileContent {
    /// Roughly how many bytes will come.
    pub size: u64,
    /// A storage may wait for the next chunk on a thread of the runtime's blocking pool, so making one must never
    /// need a thread of that pool.
    pub chunks: BoxStream<'static, io::Result<Bytes>>,
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The path is missing, or the parent that it needs.
    #[error("no such file or directory")]
    NotFound,
    #[error("it exists already")]
    AlreadyExists,
    #[error("the directory is not empty")]
    NotEmpty,
    #[error("{0}")]
    Denied(String),
    /// No answer came, or the answer was to come back later.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Other(String),
}

/// A failed call to the storage. Only the code next to the call looks at its fault.
///
/// It is not a `std::error::Error`, so that `?` has no way to pass it on without giving it a kind.
#[derive(Debug)]
pub struct Error {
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
pub fn found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

impl FileAccess {
    pub const PRIVATE_FILE: Self = Self {
        mode: Some(0o600),
        group: None,
    };
    pub const PRIVATE_DIRECTORY: Self = Self {
        mode: Some(0o700),
        group: None,
    };

    /// What a file in a directory with this access gets. Its owner can always read it and compact it.
    pub fn for_file(&self) -> Self {
        Self {
            mode: self.mode.map(|mode| mode & 0o666 | 0o600),
            group: self.group.clone(),
        }
    }

    /// Judges a failure to set the group, which matters only if the group decides who can read.
    fn without_group(&self, fault: Fault) -> Result<(), Fault> {
        match (fault, self.mode, &self.group) {
            (Fault::Denied(cause), Some(mode), Some(group)) if (mode >> 3 ^ mode) & 0o4 != 0 => {
                Err(Fault::Denied(format!(
                    "lakefeed's user must belong to group {group} of the table's directory ({cause})"
                )))
            }
            (Fault::Denied(_), ..) => Ok(()),
            (fault, ..) => Err(fault),
        }
    }
}

impl FileContent {
    /// The same content, and a count of the bytes that have been taken from it.
    pub fn measured(self) -> (Self, Arc<AtomicU64>) {
        let length = Arc::new(AtomicU64::new(0));
        let counter = length.clone();
        let count = move |chunk: &io::Result<Bytes>| {
            counter.fetch_add(
                chunk.as_ref().map_or(0, |chunk| chunk.len() as u64),
                Ordering::Relaxed,
            );
        };
        (
            Self {
                chunks: self.chunks.inspect(count).boxed(),
                ..self
            },
            length,
        )
    }

    pub fn of(bytes: impl Into<Bytes>) -> Self {
        let bytes: Bytes = bytes.into();
        Self {
            size: bytes.len() as u64,
            chunks: futures::stream::iter([Ok(bytes)]).boxed(),
        }
    }

    pub fn empty() -> Self {
        Self::of(Bytes::new())
    }
}

impl fmt::Debug for FileContent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.size)
    }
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
