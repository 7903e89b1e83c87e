//! Uploading a batch's files to where no reader looks.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use futures::StreamExt;

use super::{
    Batch, CONCURRENT_CALLS, CommitLog, FileKind, NewFile, SourcePartition, Staged, random_id,
};
use crate::error::{Error, ErrorKind, Result};
use crate::storage;
use crate::storage::{FileAccess, FileContent, Location, found};

/// What a staging directory's name says about its batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Origin {
    pub epoch: u64,
    pub partition: SourcePartition,
    pub from: i64,
}

impl Origin {
    pub fn parse(name: &str) -> Option<Self> {
        let mut parts = name.split('_');
        let (epoch, partition, from) = (parts.next()?, parts.next()?, parts.next()?);
        Some(Self {
            epoch: epoch.parse().ok()?,
            partition: partition.parse().ok()?,
            from: from.parse().ok()?,
        })
    }
}

impl CommitLog {
    /// Uploads the files that are not staged yet. A file counts only once its upload is acknowledged.
    pub(super) async fn stage(&self, batch: &mut Batch) -> Result<()> {
        if batch.files.is_empty() || batch.offered {
            return Ok(());
        }
        // Files that move no offset would fit again after their commit.
        let Some((partition, span)) = batch.spans.iter().find(|(_, span)| span.to > span.from)
        else {
            return Err(Error::bug("a batch has files but no offsets"));
        };
        let name = || format!("{}_{partition}_{}_{}", batch.epoch, span.from, random_id());
        let staged = batch.staged.get_or_insert_with(|| Staged {
            directory: name(),
            files: BTreeMap::new(),
        });
        let staging = self.directory.join("staging");
        let directory = staging.join(&staged.directory);
        directory.make_directory(&FileAccess::default()).await?;

        let mut access = BTreeMap::new();
        for file in &batch.files {
            if !access.contains_key(file.table()) {
                access.insert(file.table(), self.access_for(file).await?);
            }
        }
        let done: HashSet<String> = staged.files.values().cloned().collect();
        let failed = AtomicBool::new(false);
        let missing = batch
            .files
            .iter()
            .filter(|file| !done.contains(&file.path) && !failed.load(Ordering::Relaxed));
        let uploads = missing.map(|file| upload(file, &directory, &access[file.table()]));
        let mut uploads = futures::stream::iter(uploads)
            .buffer_unordered(CONCURRENT_CALLS)
            .boxed();
        let mut outcome = Ok(());
        while let Some(upload) = uploads.next().await {
            match upload {
                Ok((name, path)) => drop(staged.files.insert(name, path)),
                Err(error) => {
                    failed.store(true, Ordering::Relaxed);
                    outcome = Err(error);
                }
            }
        }
        outcome?;
        directory.sync_directory().await?;
        Ok(staging.sync_directory().await?)
    }

    /// A rename keeps a file's group and permissions, so they are set in staging.
    async fn access_for(&self, file: &NewFile) -> storage::Result<FileAccess> {
        let table = self.lake.join(file.table());
        match file.kind {
            FileKind::Schema => Ok(FileAccess::default()),
            FileKind::DeadLetters => {
                table.make_directory(&FileAccess::PRIVATE_DIRECTORY).await?;
                Ok(FileAccess::PRIVATE_FILE)
            }
            FileKind::Rows => {
                if let Some(access) = found(table.inherited_access().await)? {
                    return Ok(access.for_file());
                }
                table.make_directory(&FileAccess::default()).await?;
                Ok(table.inherited_access().await?.for_file())
            }
        }
    }
}

/// Returns the file's name in staging and its path in the lake.
async fn upload(
    file: &NewFile,
    directory: &Location,
    access: &FileAccess,
) -> Result<(String, String)> {
    let _turn = directory
        .upload_turn(file.bytes.load(Ordering::Relaxed))
        .await;
    // A failed write may still be under way, so its name is never used again.
    let name = random_id();
    let (content, failure) = keeping_failure((file.content)());
    let (content, length) = content.measured();
    directory.join(&name).create(content, access).await.map_err(|error| match failure.get() {
        Some(cause) => Error::new(ErrorKind::Other, format_args!("cannot put {} together: {cause}; check the disk of `lake.spill_dir`, and if it is sound, report a bug", file.path)),
        None => error.into(),
    })?;
    file.bytes
        .store(length.load(Ordering::Relaxed), Ordering::Relaxed);
    Ok((name, file.path.clone()))
}

/// The storage reports a chunk that could not be made as it would an outage of its own.
fn keeping_failure(content: FileContent) -> (FileContent, Arc<OnceLock<String>>) {
    let failure = Arc::new(OnceLock::new());
    let kept = failure.clone();
    let chunks = content.chunks.inspect(move |chunk| {
        if let Err(error) = chunk {
            kept.get_or_init(|| error.to_string());
        }
    });
    (
        FileContent {
            chunks: chunks.boxed(),
            ..content
        },
        failure,
    )
}
