//! Uploads a batch's files to a staging directory, where no reader looks.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use super::directory::LogDirectory;
use super::{AccessRule, Batch, CONCURRENT_CALLS, FileUpload, StagedFiles, StateChange, random_id};
use crate::error::{Error, ErrorKind, Result};
use crate::storage::{self, FileAccess, FileContent, Location, found};

/// What the name of a staging directory, `<epoch>_<start>_<uuid>`, says about its batch.
pub(super) struct StagingName<'a> {
    pub epoch: u64,
    /// The [`StateChange::start`] of the batch's change.
    pub start: &'a str,
}

impl<'a> StagingName<'a> {
    pub(crate) fn parse(name: &'a str) -> Option<Self> {
        let (epoch, rest) = name.split_once('_')?;
        let (start, _id) = rest.rsplit_once('_')?;
        let epoch = epoch.parse().ok()?;
        Some(Self { epoch, start })
    }

    fn with_random_id(&self) -> String {
        format!("{}_{}_{}", self.epoch, self.start, random_id())
    }
}

/// Uploads those of the batch's files that are not staged yet, and makes them durable. A file counts as staged only once
/// the storage has acknowledged it.
pub(super) async fn upload_files<C: StateChange>(
    root: &Location,
    log: &LogDirectory,
    batch: &mut Batch<C>,
) -> Result<()> {
    let mut files = batch.change.files();
    if files.is_empty() || batch.is_offered {
        return Ok(());
    }
    // A change that moves nothing would fit again after its commit, and its files could be published twice.
    let Some(start) = batch.change.start() else {
        return Err(Error::bug("a batch has files but no offsets"));
    };
    let name = StagingName {
        epoch: batch.epoch,
        start: &start,
    };
    let staged = batch.staged.get_or_insert_with(|| StagedFiles {
        directory: name.with_random_id(),
        files: BTreeMap::new(),
    });
    let directory = log.staging().join(&staged.directory);
    directory.make_directory(&FileAccess::default()).await?;

    let mut access = BTreeMap::new();
    for file in &files {
        if !access.contains_key(file.top_directory()) {
            access.insert(file.top_directory(), access_for(root, file).await?);
        }
    }
    let uploaded: HashSet<&str> = staged.files.values().map(String::as_str).collect();
    files.retain(|file| !uploaded.contains(file.path));

    // After a failure no more uploads start, but those under way are awaited, so that they need not be repeated.
    let mut waiting = files.iter();
    let mut running = FuturesUnordered::new();
    let mut outcome = Ok(());
    loop {
        while outcome.is_ok()
            && running.len() < CONCURRENT_CALLS
            && let Some(file) = waiting.next()
        {
            running.push(upload(file, &directory, &access[file.top_directory()]));
        }
        match running.next().await {
            Some(Ok((name, path))) => {
                staged.files.insert(name, path);
            }
            Some(Err(error)) => outcome = Err(error),
            None => break,
        }
    }
    outcome?;
    directory.sync_directory().await?;
    Ok(log.staging().sync_directory().await?)
}

/// Finds the group and permissions for a file. A rename keeps them, so they have to be set in staging.
async fn access_for(root: &Location, file: &FileUpload<'_>) -> storage::Result<FileAccess> {
    let top = root.join(file.top_directory());
    match file.access {
        AccessRule::StorageDefault => Ok(FileAccess::default()),
        AccessRule::Private => {
            top.make_directory(&FileAccess::PRIVATE_DIRECTORY).await?;
            Ok(FileAccess::PRIVATE_FILE)
        }
        AccessRule::Inherited => {
            if let Some(access) = found(top.inherited_access().await)? {
                return Ok(access.for_file());
            }
            top.make_directory(&FileAccess::default()).await?;
            Ok(top.inherited_access().await?.for_file())
        }
    }
}

/// Uploads one file, and returns its name in staging and its final path.
async fn upload(
    file: &FileUpload<'_>,
    directory: &Location,
    access: &FileAccess,
) -> Result<(String, String)> {
    let estimate = file.bytes.load(Ordering::Relaxed);
    let _turn = directory.upload_turn(estimate).await;
    // A failed write may still be under way, so its name is never used again.
    let name = random_id();
    let (content, content_failure) = record_failure((file.content)());
    let (content, length) = content.measured();
    if let Err(error) = directory.join(&name).create(content, access).await {
        let Some(cause) = content_failure.get() else {
            return Err(error.into());
        };
        return Err(Error::new(
            ErrorKind::Other,
            format_args!(
                "cannot put {} together: {cause}; check the disk of `lake.spill_dir`, and if it is sound, report a bug",
                file.path
            ),
        ));
    }
    file.bytes
        .store(length.load(Ordering::Relaxed), Ordering::Relaxed);
    Ok((name, file.path.to_owned()))
}

/// Returns the same content, and a cell that gets the error if a chunk cannot be produced. The storage would report
/// that as an outage of its own, which callers wait for in vain.
fn record_failure(content: FileContent) -> (FileContent, Arc<OnceLock<String>>) {
    let failure = Arc::new(OnceLock::new());
    let recorded = failure.clone();
    let chunks = content.chunks.inspect(move |chunk| {
        if let Err(error) = chunk {
            recorded.get_or_init(|| error.to_string());
        }
    });
    let content = FileContent {
        chunks: chunks.boxed(),
        ..content
    };
    (content, failure)
}
