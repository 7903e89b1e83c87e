//! What the storage tells about a file, and what it needs to create one.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fmt, io};

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;

use super::Fault;

/// A file or directory, as a listing shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DirectoryEntry {
    pub name: String,
    pub is_directory: bool,
    /// An estimate of the size, from which the deadline and the HDFS block size are chosen.
    pub size: u64,
    pub access: FileAccess,
}

/// The permission bits and the group of a file or directory. The default leaves both to the storage and its umask.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FileAccess {
    pub mode: Option<u32>,
    /// The group's name on HDFS, or its number on a local file system.
    pub group: Option<String>,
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

    /// The access for a file in a directory that has this access. The owner can always read the file and compact it.
    pub fn for_file(&self) -> Self {
        Self {
            mode: self.mode.map(|mode| mode & 0o666 | 0o600),
            group: self.group.clone(),
        }
    }

    /// Decides whether a failure to set the group is an error. A refusal is one only if the group's right to read
    /// differs from everyone else's, because only then does the group decide who can read.
    pub(super) fn tolerate_group_failure(&self, fault: Fault) -> Result<(), Fault> {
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

/// The bytes of a new file, in chunks.
pub struct FileContent {
    /// Roughly how many bytes will come.
    pub size: u64,
    /// A storage may wait for the next chunk on a thread of the runtime's blocking pool, so making one must never
    /// need a thread of that pool.
    pub chunks: BoxStream<'static, io::Result<Bytes>>,
}

impl FileContent {
    /// Returns the same content, with a counter of the bytes that have been taken from it.
    pub fn measured(self) -> (Self, Arc<AtomicU64>) {
        let length = Arc::new(AtomicU64::new(0));
        let counter = length.clone();
        let count = move |chunk: &io::Result<Bytes>| {
            if let Ok(chunk) = chunk {
                counter.fetch_add(chunk.len() as u64, Ordering::Relaxed);
            }
        };
        let content = Self {
            chunks: self.chunks.inspect(count).boxed(),
            ..self
        };
        (content, length)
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
