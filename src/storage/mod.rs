//! Files on HDFS or on a local disk, behind one small trait.
//!
//! The rest of lakefeed reaches a file through a [`Location`], which adds a deadline and a metric to each call. To add
//! a kind of storage, implement [`Storage`], and give it a URL scheme in [`Location::open`].

mod decompress;
mod error;
mod file;
mod hdfs;
mod local;
mod location;
mod reader;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;

pub(crate) use self::decompress::{decompressed, peek};
pub(crate) use self::error::{Error, Fault, Result, found};
pub(crate) use self::file::{DirectoryEntry, FileAccess, FileContent};
pub(crate) use self::hdfs::HdfsSettings;
pub(crate) use self::location::Location;
pub(crate) use self::reader::BlockingReader;

/// The operations that lakefeed needs from a file system. All paths are absolute.
///
/// A call that has failed may still take effect later, so no caller may take a failure to mean that nothing changed.
#[async_trait]
pub trait Storage: Send + Sync {
    /// The part of a URL that stands before the path, such as `hdfs://namenode:8020`. It is empty for local paths.
    fn origin(&self) -> &str;

    async fn stat(&self, path: &str) -> Result<DirectoryEntry, Fault>;

    /// Lists a directory. This is not a snapshot: an entry that is renamed meanwhile may show twice or not at all.
    async fn list(&self, directory: &str) -> Result<Vec<DirectoryEntry>, Fault>;

    /// Opens a file for reading from its start.
    async fn open(&self, path: &str) -> Result<BoxStream<'static, Result<Bytes, Fault>>, Fault>;

    /// Writes a new file and syncs its bytes to disk. It never overwrites and never makes parents.
    /// After a failure it removes what it has written, if it can.
    async fn create(
        &self,
        path: &str,
        content: FileContent,
        access: &FileAccess,
    ) -> Result<(), Fault>;

    /// Makes one directory, but never its parents. It succeeds if the directory exists already.
    async fn make_directory(&self, path: &str, access: &FileAccess) -> Result<(), Fault>;

    /// Renames atomically. It replaces a file, and refuses to replace a directory that has entries.
    async fn rename(&self, from: &str, to: &str) -> Result<(), Fault>;

    /// Deletes a file or an empty directory.
    async fn delete(&self, path: &str) -> Result<(), Fault>;

    async fn delete_tree(&self, path: &str) -> Result<(), Fault>;

    /// Makes sure that a name which the caller has seen survives a crash, even if another process created it.
    async fn sync_entry(&self, path: &str) -> Result<(), Fault>;

    /// Whether an acknowledged change to a directory can be lost in a crash until `sync_directory` is called.
    fn needs_directory_sync(&self) -> bool;

    async fn sync_directory(&self, path: &str) -> Result<(), Fault>;
}
