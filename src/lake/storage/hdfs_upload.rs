//! Writing one file to HDFS, also while a DataNode is out.
//!
//! The NameNode offers a dead DataNode for ten minutes, and hdfs-native cannot ask it for others. So for a while after
//! a failed write, each file first tries its DataNodes with a few bytes, and starts over until they answer. Where all
//! three replicas cannot be had, it is written with two, as Hadoop's client would, and the NameNode adds the rest.

use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use bytes::Bytes;
use hdfs_native::file::FileWriter;
use hdfs_native::{HdfsError, WriteOptions};
use parking_lot::Mutex;

use super::hdfs::Hdfs;
use super::location::within;
use super::{Access, Content, Fault};

const MEBIBYTE: u64 = 1 << 20;
const SMALLEST_BLOCK: u64 = 8 * MEBIBYTE;
const LARGEST_BLOCK: u64 = 1024 * MEBIBYTE;
const WARY_FOR: Duration = Duration::from_secs(120);
/// One checksum's worth.
const PROBE_BYTES: usize = 512;
const FEWEST_REPLICAS: u32 = 2;
const HEAD_START: Duration = Duration::from_millis(8);

#[derive(Clone, Default)]
pub(super) struct Setbacks(Arc<Mutex<History>>);

#[derive(Default)]
struct History {
    failed_at: Option<Instant>,
    /// How long the latest good probe took.
    probe_time: Duration,
}

/// A file being written. If it fails or is cancelled, it is closed only to free its socket and tasks, and never used.
struct Upload {
    writer: Option<FileWriter>,
    block: u64,
    written: u64,
    synced: u64,
    timeout: Duration,
    setbacks: Setbacks,
}

impl Setbacks {
    fn any_lately(&self) -> bool {
        self.0.lock().failed_at.is_some_and(|last| last.elapsed() < WARY_FOR)
    }
}

impl Hdfs {
    pub(super) async fn upload(&self, path: &str, content: Content, access: &Access) -> Result<(), Fault> {
        // One block that just fits: while a file is open, its whole block counts against disks and quotas.
        let block = (content.size + content.size / 16 + MEBIBYTE)
            .next_multiple_of(MEBIBYTE)
            .clamp(SMALLEST_BLOCK, LARGEST_BLOCK);
        let mode = access.mode.unwrap_or(0o666 & !self.umask);
        let options = WriteOptions::default().create_parent(false).block_size(block).permission(mode);
        let mut chunks = content.chunks.map(|chunk| chunk.map_err(|error| Fault::Other(error.to_string())));
        let mut first = chunks.next().transpose()?.unwrap_or_default();
        let (mut upload, replicas_owed) = if self.setbacks.any_lately() {
            self.start_warily(path, options, first.split_to(first.len().min(PROBE_BYTES))).await?
        } else {
            (self.start(path, &options).await?, None)
        };
        within(self.timeout, self.set_group(path, access)).await?;
        upload.write(first).await?;
        for chunk in chunks {
            upload.write(chunk?).await?;
        }
        upload.close().await?;
        if let Some(replicas) = replicas_owed {
            within(self.timeout, self.client.set_replication(path, replicas)).await?;
        }
        Ok(())
    }

    async fn start(&self, path: &str, options: &WriteOptions) -> Result<Upload, Fault> {
        let writer = Some(within(self.timeout, self.client.create(path, options)).await?);
        let block = options.block_size.unwrap_or(SMALLEST_BLOCK);
        Ok(Upload { writer, block, written: 0, synced: 0, timeout: self.timeout, setbacks: self.setbacks.clone() })
    }

    /// Returns a file that holds `probe` and, if it has fewer replicas than it should, how many it should have.
    async fn start_warily(
        &self,
        path: &str,
        mut options: WriteOptions,
        probe: Bytes,
    ) -> Result<(Upload, Option<u32>), Fault> {
        // A cluster that is merely slow must not look dead, or giving up would add to its load.
        let (least, most) = (self.timeout / 20, self.timeout / 3);
        let (mut patience, mut replicas_owed) = ((self.setbacks.0.lock().probe_time * 4).clamp(least, most), None);
        loop {
            let (mut upload, probe) = (self.start(path, &options).await?, probe.clone());
            // A task, because a call that is cancelled would keep its socket for good.
            let probing = tokio::spawn(async move {
                upload.write(probe).await?;
                upload.sync().await.map(|()| upload)
            });
            let probed = async { probing.await.map_err(|error| Fault::Other(error.to_string()))? };
            let start = Instant::now();
            match within(patience, probed).await {
                Ok(upload) => {
                    self.setbacks.0.lock().probe_time = start.elapsed();
                    return Ok((upload, replicas_owed));
                }
                Err(Fault::Unavailable(_)) if patience < self.timeout / 2 => patience += patience / 4,
                Err(fault) => return Err(fault),
            }
            if replicas_owed.is_none() {
                let status = within(self.timeout, self.client.get_file_info(path)).await?;
                replicas_owed = status.replication.filter(|&replicas| replicas > FEWEST_REPLICAS);
                options.replication = replicas_owed.and(Some(FEWEST_REPLICAS));
            }
            // The old writer goes by the file's id, so it cannot touch the next file of this name.
            within(self.timeout, self.client.delete(path, false)).await?;
        }
    }

    async fn set_group(&self, path: &str, access: &Access) -> Result<(), Fault> {
        let Some(group) = &access.group else { return Ok(()) };
        self.client.set_owner(path, None, Some(group)).await.or_else(|error| access.without_group(error.into()))
    }
}

impl Upload {
    fn writer(&mut self) -> &mut FileWriter {
        self.writer.as_mut().expect("only `close` and `drop` take the writer")
    }

    /// `close` does not reach the disks, and `hsync` reaches them only for the current block.
    async fn write(&mut self, mut chunk: Bytes) -> Result<(), Fault> {
        while !chunk.is_empty() {
            let room = self.block - self.written % self.block;
            let part = chunk.split_to(chunk.len().min(room as usize));
            let written = within(self.timeout, self.writer().write_bytes(part)).await? as u64;
            self.written += written;
            if written == room {
                self.sync().await?;
            }
        }
        Ok(())
    }

    async fn sync(&mut self) -> Result<(), Fault> {
        if std::mem::replace(&mut self.synced, self.written) == self.written {
            return Ok(());
        }
        let timeout = self.timeout;
        let sync = async {
            match self.writer().hsync().await {
                // These cannot be synced, and only the text tells.
                Err(HdfsError::OperationFailed(text)) if text.contains("erasure-coded") => Ok(()),
                synced => synced,
            }
        };
        within(timeout, sync).await
    }

    async fn close(mut self) -> Result<(), Fault> {
        self.sync().await?;
        within(self.timeout, unhurried(self.writer().close())).await?;
        self.writer = None;
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let (Some(mut writer), Ok(runtime)) = (self.writer.take(), tokio::runtime::Handle::try_current()) {
            self.setbacks.0.lock().failed_at = Some(Instant::now());
            let timeout = self.timeout * 10;
            runtime.spawn(async move { tokio::time::timeout(timeout, writer.close()).await });
        }
    }
}

/// Pauses before each further step of `close`. If the NameNode hears from the client before it hears from a DataNode,
/// it refuses to complete the file, and hdfs-native then sleeps for half a second.
async fn unhurried<T>(close: impl Future<Output = T>) -> T {
    let mut close = std::pin::pin!(close);
    loop {
        if let Poll::Ready(outcome) = futures::poll!(&mut close) {
            return outcome;
        }
        futures::pending!();
        tokio::time::sleep(HEAD_START).await;
    }
}
