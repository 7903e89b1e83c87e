//! A path on some storage. Every call to the storage goes through here, so that it is counted and has a deadline.

use std::fmt;
use std::sync::Arc;
#[cfg(test)]
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::error::with_timeout;
use super::hdfs::Hdfs;
use super::local::LocalFileSystem;
use super::{
    BlockingReader, DirectoryEntry, Error, Fault, FileAccess, FileContent, HdfsSettings, Result,
    Storage, found,
};

/// An upload that is slower than this, in bytes a second, counts as stuck.
const MIN_UPLOAD_SPEED: u64 = 64 << 10;
/// How much memory all uploads together may hold.
const UPLOAD_MEBIBYTES: usize = 28;
/// How much the HDFS client queues for one large file, and so the most that one upload holds.
const QUEUED_MEBIBYTES: u64 = 13;
/// The limit on files being written, since each takes a socket and a thread of a DataNode. It is above the largest
/// number of uploads, so that manifests can still be written beside them.
const MAX_OPEN_WRITES: usize = UPLOAD_MEBIBYTES + 16;

/// A file or directory on some storage, which need not exist. It is cheap to clone.
#[derive(Clone)]
pub struct Location {
    handle: Arc<StorageHandle>,
    /// The path is absolute, and has no slash at its end unless it is the root.
    path: String,
}

/// The storage and its limits, shared by a location and all those that are derived from it.
struct StorageHandle {
    storage: Arc<dyn Storage>,
    timeout: Duration,
    /// The metric is shared by the whole process, so tests count calls here.
    #[cfg(test)]
    calls: AtomicU64,
    /// Has one permit for each mebibyte that uploads may hold.
    upload_memory: Semaphore,
    open_writes: Semaphore,
}

impl Location {
    /// Parses a local path, or a `file://`, `hdfs://` or `viewfs://` URL, without calling the storage.
    ///
    /// As in Hadoop, the path is not decoded, so `%20` stays three characters.
    pub fn open(url: &str, settings: &HdfsSettings) -> anyhow::Result<Self> {
        let is_scheme = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let (scheme, rest) = url
            .split_once("://")
            .filter(|(scheme, _)| is_scheme(scheme))
            .unwrap_or(("file", url));
        let scheme = scheme.to_ascii_lowercase();
        match scheme.as_str() {
            "file" => {
                ensure!(
                    !url.starts_with("~/"),
                    "`~` is not expanded in `{url}`; write `${{HOME}}` or the full path"
                );
                ensure!(
                    !is_mistyped_url(url),
                    "`{url}` is not a URL like `hdfs://namenode:8020/lake`; if it is a local path, start it with `./`"
                );
                let path =
                    std::path::absolute(rest).with_context(|| format!("`{url}` is not a path"))?;
                let path = path
                    .to_str()
                    .context("the name of the current directory is not UTF-8")?;
                Ok(Self::on(
                    Arc::new(LocalFileSystem),
                    path,
                    settings.timeout(),
                ))
            }
            "hdfs" | "viewfs" => {
                let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
                let storage = Hdfs::shared(
                    &format!("{scheme}://{authority}"),
                    &normalized(path),
                    settings,
                )?;
                Ok(Self::on(storage, path, settings.timeout()))
            }
            _ => bail!(
                "`{scheme}://` is not supported; give a local path or a URL like `hdfs://namenode:8020/lake`"
            ),
        }
    }

    /// The location of `path` on `storage`. Each call through it gets `timeout` as its deadline.
    pub fn on(storage: Arc<dyn Storage>, path: &str, timeout: Duration) -> Self {
        let handle = Arc::new(StorageHandle {
            storage,
            timeout,
            #[cfg(test)]
            calls: AtomicU64::new(0),
            upload_memory: Semaphore::new(UPLOAD_MEBIBYTES),
            open_writes: Semaphore::new(MAX_OPEN_WRITES),
        });
        Self {
            handle,
            path: normalized(path),
        }
    }

    pub fn join(&self, relative: &str) -> Self {
        Self {
            handle: self.handle.clone(),
            path: format!("{}/{relative}", self.path.trim_end_matches('/')),
        }
    }

    pub fn parent(&self) -> Option<Self> {
        let (parent, _) = self
            .path
            .rsplit_once('/')
            .filter(|(_, name)| !name.is_empty())?;
        Some(Self {
            handle: self.handle.clone(),
            path: if parent.is_empty() { "/" } else { parent }.to_owned(),
        })
    }

    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn is_local(&self) -> bool {
        self.storage().origin().is_empty()
    }

    /// The URL by which Hadoop knows this location.
    pub fn url(&self) -> String {
        if self.is_local() {
            format!("file://{}", self.path)
        } else {
            self.to_string()
        }
    }

    /// How many calls have been made through this location and all those that were derived from it.
    #[cfg(test)]
    pub fn calls(&self) -> u64 {
        self.handle.calls.load(Ordering::Relaxed)
    }

    pub async fn stat(&self) -> Result<DirectoryEntry> {
        self.call("find", self.storage().stat(&self.path)).await
    }

    /// The access that a new directory in this one gets.
    pub async fn inherited_access(&self) -> Result<FileAccess> {
        let FileAccess { mode, group } = self.stat().await?.access;
        // A directory that nobody can read has been locked for a while. Anything that inherited that mode would
        // stay unreadable after the directory is unlocked.
        if let Some(mode) = mode.filter(|mode| mode & 0o444 == 0) {
            let fault = Fault::Denied(format!("its mode, {mode:03o}, lets nobody read it"));
            return Err(Error {
                action: "write to",
                location: self.to_string(),
                fault,
            });
        }
        Ok(FileAccess {
            mode: mode.map(|mode| mode | 0o700),
            group,
        })
    }

    pub async fn list(&self) -> Result<Vec<DirectoryEntry>> {
        self.call("list", self.storage().list(&self.path)).await
    }

    /// Lists this file, or all the files below this directory, with their sizes and in the order of their paths. Like
    /// Hadoop's readers, it leaves out names that start with `_` or `.`.
    pub async fn walk(&self) -> Result<Vec<(Self, u64)>> {
        let mut files = Vec::new();
        let mut waiting = vec![(self.clone(), self.stat().await?)];
        while let Some((location, entry)) = waiting.pop() {
            if !entry.is_directory {
                files.push((location, entry.size));
                continue;
            }
            let mut entries = location.list().await?;
            entries.retain(|entry| !entry.name.starts_with(['_', '.']));
            entries.sort_unstable_by(|a, b| b.name.cmp(&a.name));
            waiting.extend(
                entries
                    .into_iter()
                    .map(|entry| (location.join(&entry.name), entry)),
            );
        }
        Ok(files)
    }

    /// Reads the file in chunks. The deadline applies to each chunk, so a large file may take any time.
    pub async fn stream(&self) -> Result<BoxStream<'static, Result<Bytes>>> {
        let chunks = self.call("read", self.storage().open(&self.path)).await?;
        let next = |(location, mut chunks): (Self, BoxStream<'static, _>)| async move {
            let chunk = location
                .with_timeout("read", location.handle.timeout, chunks.try_next())
                .await?;
            Ok(chunk.map(|chunk| (chunk, (location, chunks))))
        };
        Ok(futures::stream::try_unfold((self.clone(), chunks), next).boxed())
    }

    pub async fn read(&self) -> Result<Bytes> {
        let chunks: Vec<Bytes> = self.stream().await?.try_collect().await?;
        Ok(chunks.concat().into())
    }

    /// Opens the file for a thread that is outside `runtime`.
    pub fn blocking_reader(&self, runtime: tokio::runtime::Handle) -> Result<BlockingReader> {
        Ok(BlockingReader::new(
            runtime.block_on(self.stream())?,
            runtime,
        ))
    }

    /// Waits until there is memory for an upload of `size` bytes. Hold the permit until the upload is done.
    pub async fn upload_turn(&self, size: u64) -> Option<SemaphorePermit<'_>> {
        self.handle
            .upload_memory
            .acquire_many((size >> 20).clamp(1, QUEUED_MEBIBYTES) as u32)
            .await
            .ok()
    }

    pub async fn create(&self, content: FileContent, access: &FileAccess) -> Result<()> {
        let timeout = self.handle.timeout + Duration::from_secs(content.size / MIN_UPLOAD_SPEED);
        let _permit = self.handle.open_writes.acquire().await;
        self.count("write");
        self.with_timeout(
            "write",
            timeout,
            self.storage().create(&self.path, content, access),
        )
        .await
    }

    pub async fn make_directory(&self, access: &FileAccess) -> Result<()> {
        self.call("create", self.storage().make_directory(&self.path, access))
            .await
    }

    /// Makes this directory and any missing parents, durably.
    pub async fn make_directories(&self, access: &FileAccess) -> Result<()> {
        let Some(parent) = self.parent() else {
            return Ok(());
        };
        if found(self.make_directory(access).await)?.is_none() {
            Box::pin(parent.make_directories(&FileAccess::default())).await?;
            self.make_directory(access).await?;
        }
        parent.sync_directory().await
    }

    pub async fn rename(&self, to: &Self) -> Result<()> {
        let renamed = self
            .call("rename", self.storage().rename(&self.path, &to.path))
            .await;
        renamed.map_err(|error| Error {
            location: format!("{self} to {}", to.path),
            ..error
        })
    }

    pub async fn delete(&self) -> Result<()> {
        self.call("delete", self.storage().delete(&self.path)).await
    }

    pub async fn delete_tree(&self) -> Result<()> {
        self.call("delete", self.storage().delete_tree(&self.path))
            .await
    }

    pub async fn sync_entry(&self) -> Result<()> {
        self.call("sync", self.storage().sync_entry(&self.path))
            .await
    }

    pub async fn sync_directory(&self) -> Result<()> {
        if !self.storage().needs_directory_sync() {
            return Ok(());
        }
        self.call("sync", self.storage().sync_directory(&self.path))
            .await
    }

    fn storage(&self) -> &dyn Storage {
        &*self.handle.storage
    }

    fn count(&self, action: &'static str) {
        #[cfg(test)]
        self.handle.calls.fetch_add(1, Ordering::Relaxed);
        metrics::counter!("lakefeed_storage_calls_total", "action" => action).increment(1);
    }

    /// Counts a call, and gives it the usual deadline.
    async fn call<T>(
        &self,
        action: &'static str,
        call: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T> {
        self.count(action);
        self.with_timeout(action, self.handle.timeout, call).await
    }

    /// Waits for a call for at most `timeout`, and names the action and this location in its error.
    async fn with_timeout<T>(
        &self,
        action: &'static str,
        timeout: Duration,
        call: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T> {
        with_timeout(timeout, call).await.map_err(|fault| Error {
            action,
            location: self.to_string(),
            fault,
        })
    }
}

fn normalized(path: &str) -> String {
    let names: Vec<_> = path
        .split('/')
        .filter(|name| !matches!(*name, "" | "."))
        .collect();
    format!("/{}", names.join("/"))
}

/// Whether `url` looks like an attempt at an HDFS URL. If that were taken for a relative path, the data would silently
/// land on the local disk.
fn is_mistyped_url(url: &str) -> bool {
    let first = url.split('/').next().unwrap_or_default();
    let ends_in_port = first
        .rsplit_once(':')
        .is_some_and(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()));
    (ends_in_port && !url.to_ascii_lowercase().starts_with("file://")) || url.starts_with("hdfs//")
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.storage().origin(), self.path)
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_url_is_not_a_local_path() {
        let open = |url| Location::open(url, &HdfsSettings::default());
        for url in [
            "hdfs:/nn:8020/lake",
            "hdfs//nn/lake",
            " hdfs://nn/lake",
            "nn:8020/lake",
            "file:/lake",
            "~/lake",
        ] {
            assert!(open(url).is_err(), "{url}");
        }
        for path in [
            "lake",
            "./nn:8020/lake",
            "/nn:8020",
            "file:///lake",
            "dump-10:15.json",
            "hdfs/lake",
        ] {
            assert!(open(path).unwrap().is_local(), "{path}");
        }
    }
}
