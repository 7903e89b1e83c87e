//! Writes one file to HDFS, even while a DataNode is down. A write that fails leaves neither a file nor a block behind.

use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use hdfs_native::file::FileWriter;
use hdfs_native::{Client, HdfsError, WriteOptions};
use tokio::runtime::Handle;

use super::Hdfs;
use super::datanodes::DataNodeMonitor;
use crate::storage::error::with_timeout;
use crate::storage::{Fault, FileAccess, FileContent};

const MEBIBYTE: u64 = 1 << 20;
const SMALLEST_BLOCK: u64 = 8 * MEBIBYTE;
const LARGEST_BLOCK: u64 = 1024 * MEBIBYTE;
/// How much of a large file is written and synced first, to try its DataNodes. It is what one checksum covers.
const START_BYTES: usize = 512;
/// How long a DataNode is given to report a block to the NameNode before the client does.
const CLOSE_PAUSE: Duration = Duration::from_millis(8);

/// A file that has been created and not yet closed.
struct Upload {
    /// It is `None` while a step runs, and stays so if that step fails or is given up.
    writer: Option<SyncingWriter>,
    /// What to remove after a failure. It is `None` once the file is either complete or discarded.
    file: Option<UnfinishedFile>,
    datanodes: Arc<DataNodeMonitor>,
    path: String,
    timeout: Duration,
}

/// What is needed to remove a file whose upload has failed, together with its block.
struct UnfinishedFile {
    client: Client,
    datanodes: Arc<DataNodeMonitor>,
    path: String,
}

/// Writes a file, and syncs each of its blocks to disk.
///
/// If it is dropped early, it closes the file in the background, only to free its socket and tasks.
struct SyncingWriter {
    file: Option<FileWriter>,
    /// The file's block size. This and the next two fields count bytes.
    block: u64,
    written: u64,
    synced: u64,
    /// The deadline for a call that nobody waits for any more.
    background_timeout: Duration,
}

/// How the DataNodes for a file's first block are chosen.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Placement {
    /// The NameNode chooses, and nothing is checked.
    Unchecked,
    /// The DataNodes are probed before the block is written, and dead ones are excluded.
    Probed,
}

/// One call on an open file. Each has a deadline of its own.
enum UploadStep {
    Write(Bytes),
    Sync,
    Close,
}

/// Creates the file at `path`. If its first bytes cannot be written, it is created once more, on DataNodes that
/// have been probed.
pub(super) async fn write_file(
    hdfs: &Hdfs,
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
    // The start is synced before more is taken from `content`, so that after a failure the file can still be
    // written again to other DataNodes. For a small file, this is the one sync that it needs anyway.
    let start_length = if Pin::new(&mut chunks).peek().await.is_none() {
        rest.len()
    } else {
        rest.len().min(START_BYTES)
    };
    let start = rest.split_to(start_length);
    let mut placement = if !start.is_empty() && hdfs.datanodes.needs_probing() {
        Placement::Probed
    } else {
        Placement::Unchecked
    };
    let mut upload = loop {
        let mut upload = create_file(hdfs, path, content.size, placement, access).await?;
        let started = async {
            if placement == Placement::Probed {
                with_timeout(hdfs.timeout, hdfs.datanodes.place(path)).await?;
            }
            with_timeout(hdfs.timeout, set_access(hdfs, path, access)).await?;
            upload.run(UploadStep::Write(start.clone())).await?;
            upload.run(UploadStep::Sync).await
        };
        let Err(fault) = started.await else {
            break upload;
        };
        let had_block = upload.discard().await;
        if placement == Placement::Probed || !had_block || !matches!(fault, Fault::Unavailable(_)) {
            return Err(fault);
        }
        placement = Placement::Probed;
    };
    let finished = async {
        upload.run(UploadStep::Write(rest)).await?;
        while let Some(chunk) = chunks.try_next().await.map_err(unreadable)? {
            upload.run(UploadStep::Write(chunk)).await?;
        }
        upload.run(UploadStep::Close).await
    };
    let outcome = finished.await;
    match outcome {
        Ok(()) => upload.file = None,
        Err(_) => {
            upload.discard().await;
        }
    }
    outcome
}

async fn create_file(
    hdfs: &Hdfs,
    path: &str,
    size: u64,
    placement: Placement,
    access: &FileAccess,
) -> Result<Upload, Fault> {
    // The block is made just large enough, because all of it counts against disks and quotas while the file is
    // open. Only a first block can be probed, so in that case it must hold the file even if `size` is a poor guess.
    let block = if placement == Placement::Probed {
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
    let file = Some(with_timeout(hdfs.timeout, hdfs.client.create(path, options)).await?);
    let datanodes = hdfs.datanodes.clone();
    let path = path.to_owned();
    Ok(Upload {
        writer: Some(SyncingWriter {
            file,
            block,
            written: 0,
            synced: 0,
            background_timeout: 10 * hdfs.timeout,
        }),
        // An empty file is complete as soon as it exists, and another writer may already rely on it. So it is
        // never removed.
        file: (size > 0).then(|| UnfinishedFile {
            client: hdfs.client.clone(),
            datanodes: datanodes.clone(),
            path: path.clone(),
        }),
        datanodes,
        path,
        timeout: hdfs.timeout,
    })
}

async fn set_access(hdfs: &Hdfs, path: &str, access: &FileAccess) -> Result<(), Fault> {
    hdfs.restore_mode(path, access).await?;
    let Some(group) = &access.group else {
        return Ok(());
    };
    hdfs.client
        .set_owner(path, None, Some(group))
        .await
        .or_else(|error| access.tolerate_group_failure(error.into()))
}

impl Upload {
    async fn run(&mut self, step: UploadStep) -> Result<(), Fault> {
        let mut writer = self
            .writer
            .take()
            .expect("no step follows one that has failed");
        // The step runs as a task of its own, because a call that is cancelled would never close its socket.
        let task = tokio::spawn(async move {
            with_timeout(writer.background_timeout, writer.run(step))
                .await
                .map(|()| writer)
        });
        let done = async {
            task.await
                .map_err(|error| Fault::Other(error.to_string()))?
        };
        self.writer = Some(tokio::select! {
            writer = with_timeout(self.timeout, done) => writer?,
            fault = self.datanodes.watch(&self.path) => return Err(fault),
        });
        Ok(())
    }

    /// Removes the file. Returns true if it had a block, and both are gone for certain. If the NameNode is slow, the
    /// removal goes on in the background.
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
    /// Returns true if the file had a block, and both are gone.
    async fn remove(self) -> bool {
        let released = self.datanodes.release(&self.path).await;
        if let Err(fault) = &released {
            tracing::debug!("cannot abandon the block of {}: {fault}", self.path);
        }
        // The old writer goes by the file's id, so it cannot touch the next file of this name.
        self.client.delete(&self.path, false).await.is_ok() && released.unwrap_or(false)
    }
}

impl SyncingWriter {
    fn file(&mut self) -> &mut FileWriter {
        self.file.as_mut().expect("no step follows the close")
    }

    async fn run(&mut self, step: UploadStep) -> Result<(), HdfsError> {
        match step {
            UploadStep::Write(chunk) => self.write(chunk).await,
            UploadStep::Sync => self.sync().await,
            UploadStep::Close => {
                self.sync().await?;
                with_pauses(self.file().close()).await?;
                self.file = None;
                Ok(())
            }
        }
    }

    /// Writes `chunk`, and syncs at the end of each block. That is needed because `close` does not sync to disk, and
    /// `hsync` does so only for the current block.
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
        if self.synced == self.written {
            return Ok(());
        }
        self.synced = self.written;
        match self.file().hsync().await {
            // Erasure-coded files cannot be synced, and only the text of hdfs-native's error says so. The
            // end-to-end test of an erasure-coded lake fails if an upgrade changes that text.
            Err(HdfsError::OperationFailed(text)) if text.contains("erasure-coded") => Ok(()),
            synced => synced,
        }
    }
}

impl Drop for SyncingWriter {
    fn drop(&mut self) {
        if let (Some(mut file), Ok(runtime)) = (self.file.take(), Handle::try_current()) {
            let deadline = self.background_timeout;
            runtime.spawn(async move { tokio::time::timeout(deadline, file.close()).await });
        }
    }
}

/// Pauses before each further step of `close`. If the NameNode hears from the client before it hears from a DataNode,
/// it refuses to complete the file, and hdfs-native then sleeps for half a second.
async fn with_pauses<T>(close: impl Future<Output = T>) -> T {
    let mut close = std::pin::pin!(close);
    loop {
        if let Poll::Ready(outcome) = futures::poll!(&mut close) {
            return outcome;
        }
        futures::pending!();
        tokio::time::sleep(CLOSE_PAUSE).await;
    }
}
