//! A path on some storage. Every call goes through here, to be counted and given its deadline.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::hdfs::Hdfs;
use super::local::Local;
use super::{
    BlockingReader, DirectoryEntry, Error, Fault, FileAccess, FileContent, HdfsSettings, Result,
    Storage, found,
};

/// An upload slower than this, in bytes a second, counts as stuck.
const SLOWEST_UPLOAD: u64 = 64 << 10;
/// What all uploads together may hold in memory, and what the HDFS client queues for one large file.
const UPLOAD_MEBIBYTES: usize = 28;
const QUEUED_MEBIBYTES: u64 = 13;
/// Each takes a socket and a DataNode's thread. It leaves room for manifests beside the most uploads.
const OPEN_WRITES: usize = UPLOAD_MEBIBYTES + 16;

#[derive(Clone)]
pub struct Location {
    mount: Arc<Mount>,
    /// Absolute, with no slash at the end unless it is the root.
    path: String,
}

struct Mount {
    storage: Arc<dyn Storage>,
    timeout: Duration,
    calls: AtomicU64,
    uploads: Semaphore,
    writes: Semaphore,
}

impl Location {
    /// Takes a local path, or a `file://`, `hdfs://` or `viewfs://` URL. It makes no call yet.
    /// As in Hadoop, the path stands as written: `%20` is three characters.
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
                Ok(Self::on(Arc::new(Local), path, settings.timeout()))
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

    pub fn on(storage: Arc<dyn Storage>, path: &str, timeout: Duration) -> Self {
        let mount = Arc::new(Mount {
            storage,
            timeout,
            calls: AtomicU64::new(0),
            uploads: Semaphore::new(UPLOAD_MEBIBYTES),
            writes: Semaphore::new(OPEN_WRITES),
        });
        Self {
            mount,
            path: normalized(path),
        }
    }

    pub fn join(&self, relative: &str) -> Self {
        Self {
            mount: self.mount.clone(),
            path: format!("{}/{relative}", self.path.trim_end_matches('/')),
        }
    }

    pub fn parent(&self) -> Option<Self> {
        let (parent, _) = self
            .path
            .rsplit_once('/')
            .filter(|(_, name)| !name.is_empty())?;
        Some(Self {
            mount: self.mount.clone(),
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

    /// The URL by which Hadoop knows this place.
    pub fn url(&self) -> String {
        if self.is_local() {
            format!("file://{}", self.path)
        } else {
            self.to_string()
        }
    }

    /// How many calls this location, and all that were made from it, have made.
    pub fn calls(&self) -> u64 {
        self.mount.calls.load(Ordering::Relaxed)
    }

    pub async fn stat(&self) -> Result<DirectoryEntry> {
        self.call("find", self.storage().stat(&self.path)).await
    }

    /// The access that a new directory in this one gets.
    pub async fn inherited_access(&self) -> Result<FileAccess> {
        let FileAccess { mode, group } = self.stat().await?.access;
        // Someone has closed the directory for a while, and what is made now would stay closed after it is opened.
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

    /// This file, or the files below this directory in order of their paths, with their sizes.
    /// Like Hadoop's readers, it passes over names that start with `_` or `.`.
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

    pub async fn stream(&self) -> Result<BoxStream<'static, Result<Bytes>>> {
        let chunks = self.call("read", self.storage().open(&self.path)).await?;
        let next = |(location, mut chunks): (Self, BoxStream<'static, _>)| async move {
            let chunk = location
                .within("read", location.mount.timeout, chunks.try_next())
                .await?;
            Ok(chunk.map(|chunk| (chunk, (location, chunks))))
        };
        Ok(futures::stream::try_unfold((self.clone(), chunks), next).boxed())
    }

    pub async fn read(&self) -> Result<Bytes> {
        let chunks: Vec<Bytes> = self.stream().await?.try_collect().await?;
        Ok(chunks.concat().into())
    }

    /// For threads outside `runtime`.
    pub fn blocking_reader(&self, runtime: tokio::runtime::Handle) -> Result<BlockingReader> {
        Ok(BlockingReader::new(
            runtime.block_on(self.stream())?,
            runtime,
        ))
    }

    /// Waits until there is memory for an upload of `size` bytes. Hold the answer until it is done.
    pub async fn upload_turn(&self, size: u64) -> Option<SemaphorePermit<'_>> {
        self.mount
            .uploads
            .acquire_many((size >> 20).clamp(1, QUEUED_MEBIBYTES) as u32)
            .await
            .ok()
    }

    pub async fn create(&self, content: FileContent, access: &FileAccess) -> Result<()> {
        let timeout = self.mount.timeout + Duration::from_secs(content.size / SLOWEST_UPLOAD);
        let _turn = self.mount.writes.acquire().await;
        self.count("write");
        self.within(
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
        &*self.mount.storage
    }

    fn count(&self, action: &'static str) {
        self.mount.calls.fetch_add(1, Ordering::Relaxed);
        metrics::counter!("lakefeed_storage_calls_total", "action" => action).increment(1);
    }

    async fn call<T>(
        &self,
        action: &'static str,
        call: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T> {
        self.count(action);
        self.within(action, self.mount.timeout, call).await
    }

    async fn within<T>(
        &self,
        action: &'static str,
        timeout: Duration,
        call: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T> {
        within(timeout, call).await.map_err(|fault| Error {
            action,
            location: self.to_string(),
            fault,
        })
    }
}

pub(super) async fn within<T, E: Into<Fault>>(
    timeout: Duration,
    call: impl Future<Output = Result<T, E>>,
) -> Result<T, Fault> {
    match tokio::time::timeout(timeout, call).await {
        Ok(answer) => answer.map_err(Into::into),
        Err(_) => Err(Fault::Unavailable(format!("no answer within {timeout:?}"))),
    }
}

fn normalized(path: &str) -> String {
    let names: Vec<_> = path
        .split('/')
        .filter(|name| !matches!(*name, "" | "."))
        .collect();
    format!("/{}", names.join("/"))
}

/// Taken for a relative path, it would land the data on the local disk without a word.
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
