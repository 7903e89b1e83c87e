//! Writing one file to HDFS, also while a DataNode is out. A write that fails leaves neither a file nor a block behind.

use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use hdfs_native::file::FileWriter;
use hdfs_native::{Client, HdfsError, WriteOptions};
use tokio::runtime::Handle;

use super::hdfs::Hdfs;
use super::hdfs_datanodes::DataNodes;
use super::location::within;
use super::{Fault, FileAccess, FileContent};

const MEBIBYTE: u64 = 1 << 20;
const SMALLEST_BLOCK: u64 = 8 * MEBIBYTE;
const LARGEST_BLOCK: u64 = 1024 * MEBIBYTE;
/// One checksum's worth.
const START_BYTES: usize = 512;
const HEAD_START: Duration = Duration::from_millis(8);

/// A file that has been created and not yet closed.
struct Upload {
    /// Away while a step runs, and gone if that step was given up.
    writer: Option<Writer>,
    /// Taken once the file is either whole or discarded.
    file: Option<UnfinishedFile>,
    datanodes: Arc<DataNodes>,
    path: String,
    timeout: Duration,
}

struct UnfinishedFile {
    client: Client,
    datanodes: Arc<DataNodes>,
    path: String,
}

/// If it is dropped before it is closed, it is closed only to free its socket and tasks.
struct Writer {
    file: Option<FileWriter>,
    block: u64,
    written: u64,
    synced: u64,
    /// For a call that nobody waits for any more.
    last_deadline: Duration,
}

enum Step {
    Write(Bytes),
    Sync,
    Close,
}

impl Hdfs {
    pub(super) async fn upload(
        &self,
        path: &str,
        content: FileContent,
        access: &FileAccess,
    ) -> Result<(), Fault> {
        let unreadable = |error: std::io::Error| Fault::Other(error.to_string());
        let mut chunks = content.chunks.peekable();
        let mut rest = chunks
            .try_next()
            .await
            .map_err(unreadable)?
            .unwrap_or_default();
        // The start is synced before more is taken from `content`, so that the file can still go to other DataNodes.
        // For a small file that is the one sync that it needs anyway.
        let start = rest.split_to(if Pin::new(&mut chunks).peek().await.is_none() {
            rest.len()
        } else {
            rest.len().min(START_BYTES)
        });
        let mut is_placed = !start.is_empty() && self.datanodes.are_suspect();
        let mut upload = loop {
            let mut upload = self
                .create_file(path, content.size, is_placed, access)
                .await?;
            let started = async {
                if is_placed {
                    within(self.timeout, self.datanodes.place(path)).await?;
                }
                within(self.timeout, self.grant(path, access)).await?;
                upload.run(Step::Write(start.clone())).await?;
                upload.run(Step::Sync).await
            };
            let Err(fault) = started.await else {
                break upload;
            };
            let had_block = upload.discard().await;
            if is_placed || !had_block || !matches!(fault, Fault::Unavailable(_)) {
                return Err(fault);
            }
            is_placed = true;
        };
        let finished = async {
            upload.run(Step::Write(rest)).await?;
            while let Some(chunk) = chunks.try_next().await.map_err(unreadable)? {
                upload.run(Step::Write(chunk)).await?;
            }
            upload.run(Step::Close).await
        };
        let outcome = finished.await;
        match outcome {
            Ok(()) => upload.file = None,
            Err(_) => drop(upload.discard().await),
        }
        outcome
    }

    async fn create_file(
        &self,
        path: &str,
        size: u64,
        is_placed: bool,
        access: &FileAccess,
    ) -> Result<Upload, Fault> {
        // One block that just fits: while a file is open, its whole block counts against disks and quotas.
        // Only a first block can be placed, so then it must hold the file even if `size` is a poor guess.
        let block = if is_placed {
            2 * size
        } else {
            (size + size / 16).min(LARGEST_BLOCK - MEBIBYTE)
        };
        let block = (block + MEBIBYTE)
            .next_multiple_of(MEBIBYTE)
            .max(SMALLEST_BLOCK);
        let options = WriteOptions::default()
            .create_parent(false)
            .block_size(block)
            .permission(access.mode.unwrap_or(0o666));
        let file = Some(within(self.timeout, self.client.create(path, options)).await?);
        let (datanodes, path) = (self.datanodes.clone(), path.to_owned());
        Ok(Upload {
            writer: Some(Writer {
                file,
                block,
                written: 0,
                synced: 0,
                last_deadline: 10 * self.timeout,
            }),
            // An empty file says all that it has to by existing, and another writer may already rely on it.
            file: (size > 0).then(|| UnfinishedFile {
                client: self.client.clone(),
                datanodes: datanodes.clone(),
                path: path.clone(),
            }),
            datanodes,
            path,
            timeout: self.timeout,
        })
    }

    async fn grant(&self, path: &str, access: &FileAccess) -> Result<(), Fault> {
        self.restore_mode(path, access).await?;
        let Some(group) = &access.group else {
            return Ok(());
        };
        self.client
            .set_owner(path, None, Some(group))
            .await
            .or_else(|error| access.without_group(error.into()))
    }
}

impl Upload {
    async fn run(&mut self, step: Step) -> Result<(), Fault> {
        let mut writer = self
            .writer
            .take()
            .expect("no step follows one that has failed");
        // A task, because a call that is cancelled would keep its socket for good.
        let task = tokio::spawn(async move {
            within(writer.last_deadline, writer.run(step))
                .await
                .map(|()| writer)
        });
        let done = async {
            task.await
                .map_err(|error| Fault::Other(error.to_string()))?
        };
        self.writer = Some(tokio::select! {
            writer = within(self.timeout, done) => writer?,
            fault = self.datanodes.watch(&self.path) => return Err(fault),
        });
        Ok(())
    }

    /// True if the file had a block, and both are gone for certain. If the NameNode is slow, the work goes on alone.
    async fn discard(mut self) -> bool {
        let Some(file) = self.file.take() else {
            return false;
        };
        matches!(
            tokio::time::timeout(self.timeout / 4, tokio::spawn(file.remove())).await,
            Ok(Ok(true))
        )
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let (Some(file), Ok(runtime)) = (self.file.take(), Handle::try_current()) {
            runtime.spawn(file.remove());
        }
    }
}

impl UnfinishedFile {
    async fn remove(self) -> bool {
        let released = self.datanodes.release(&self.path).await;
        if let Err(fault) = &released {
            tracing::debug!("cannot abandon the block of {}: {fault}", self.path);
        }
        // The old writer goes by the file's id, so it cannot touch the next file of this name.
        self.client.delete(&self.path, false).await.is_ok() && released.unwrap_or(false)
    }
}

impl Writer {
    fn file(&mut self) -> &mut FileWriter {
        self.file.as_mut().expect("no step follows the close")
    }

    async fn run(&mut self, step: Step) -> Result<(), HdfsError> {
        match step {
            Step::Write(chunk) => self.write(chunk).await,
            Step::Sync => self.sync().await,
            Step::Close => {
                self.sync().await?;
                unhurried(self.file().close()).await?;
                self.file = None;
                Ok(())
            }
        }
    }

    /// `close` does not reach the disks, and `hsync` reaches them only for the current block.
    async fn write(&mut self, mut chunk: Bytes) -> Result<(), HdfsError> {
        while !chunk.is_empty() {
            let room = self.block - self.written % self.block;
            let part = chunk.split_to(chunk.len().min(room as usize));
            let written = self.file().write_bytes(part).await? as u64;
            self.written += written;
            if written == room {
                self.sync().await?;
            }
        }
        Ok(())
    }

    async fn sync(&mut self) -> Result<(), HdfsError> {
        if std::mem::replace(&mut self.synced, self.written) == self.written {
            return Ok(());
        }
        match self.file().hsync().await {
            // These cannot be synced, and only the text tells.
            Err(HdfsError::OperationFailed(text)) if text.contains("erasure-coded") => Ok(()),
            synced => synced,
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if let (Some(mut file), Ok(runtime)) = (self.file.take(), Handle::try_current()) {
            let deadline = self.last_deadline;
            runtime.spawn(async move { tokio::time::timeout(deadline, file.close()).await });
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
