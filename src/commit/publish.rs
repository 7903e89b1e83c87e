//! Moves a committed batch's files from staging to their final paths. Any writer may do it, at the same time as others.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt};

use super::directory::LogDirectory;
use super::{CONCURRENT_CALLS, StagedFiles};
use crate::storage::{Fault, FileAccess, Location, Result, found};

/// Publishes whatever is left of `staged`, and deletes its directory.
///
/// It succeeds only once this writer has itself deleted the empty directory. Seeing that the directory is gone is not
/// enough, because a failover can undo another writer's changes.
pub(super) async fn publish_files(
    root: &Location,
    log: &LogDirectory,
    staged: &StagedFiles,
) -> Result<()> {
    let directory = log.staging().join(&staged.directory);
    loop {
        let entries = found(directory.list().await)?;
        let moves: Vec<_> = entries
            .iter()
            .flatten()
            .map(|entry| publish_file(root, log, staged, directory.join(&entry.name)))
            .collect();
        if !moves.is_empty() {
            futures::stream::iter(moves)
                .buffer_unordered(CONCURRENT_CALLS)
                .try_collect::<()>()
                .await?;
            // The syncs below must follow an empty listing, or another writer could move a file after them.
            continue;
        }
        // This is needed even if there was nothing to move: whoever moved the files may have died before syncing.
        for destination in destinations(staged) {
            found(root.join(destination).sync_directory().await)?;
        }
        if entries.is_none() {
            directory.make_directory(&FileAccess::default()).await?;
        }
        match directory.delete().await {
            Err(error) if matches!(error.fault, Fault::NotEmpty | Fault::NotFound) => {}
            deleted => return deleted,
        }
    }
}

/// Tries to move one file. "Not found" can mean the source or the target's directory, so only the caller's next listing
/// shows whether the file is published.
async fn publish_file(
    root: &Location,
    log: &LogDirectory,
    staged: &StagedFiles,
    source: Location,
) -> Result<()> {
    let Some(path) = staged.files.get(source.name()) else {
        // This file was left by an upload that failed and was repeated under another name.
        found(source.delete().await)?;
        return Ok(());
    };
    let target = root.join(path);
    let is_moved = found(source.rename(&target).await)?.is_some();
    // The log's own directory must never come back once it is deleted.
    let is_inside_log = target.path().starts_with(log.location().path());
    if !is_moved && !is_inside_log {
        make_parents(root, path).await?;
        found(source.rename(&target).await)?;
    }
    Ok(())
}

/// Makes the directories on the way to `path`. The inner ones take the group and permissions of the top one.
async fn make_parents(root: &Location, path: &str) -> Result<()> {
    let parents: Vec<&str> = parents_of(path).collect();
    let Some((top, inner)) = parents.split_first() else {
        return Ok(());
    };
    let top = root.join(top);
    let Some(access) = found(top.inherited_access().await)? else {
        return top.make_directory(&FileAccess::default()).await;
    };
    for parent in inner {
        found(root.join(parent).make_directory(&access).await)?;
    }
    Ok(())
}

/// Each directory that the files go to, and its ancestors up to the root, outermost first.
fn destinations(staged: &StagedFiles) -> BTreeSet<&str> {
    let parents = staged.files.values().flat_map(|path| parents_of(path));
    parents.chain([""]).collect()
}

/// Gives `a` and `a/b` for `a/b/c`.
fn parents_of(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end])
}
