//! Publishing a committed batch. Any writer may do it, at the same time as others.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt};

use super::{CONCURRENT_CALLS, CommitLog, Manifest, Staged};
use crate::storage::{Fault, FileAccess, Location, Result, found};

impl CommitLog {
    /// Succeeds only once this writer has itself deleted the batch's empty directory: what it merely saw may be undone.
    pub(super) async fn finish(&self, manifest: &Manifest) -> Result<()> {
        let Some(batch) = &manifest.batch else {
            return Ok(());
        };
        let directory = self.directory.join("staging").join(&batch.directory);
        loop {
            let entries = found(directory.list().await)?;
            let moves = entries
                .iter()
                .flatten()
                .map(|entry| self.publish(directory.join(&entry.name), batch));
            let moves: Vec<_> = moves.collect();
            if !moves.is_empty() {
                futures::stream::iter(moves)
                    .buffer_unordered(CONCURRENT_CALLS)
                    .try_collect::<()>()
                    .await?;
                // Another writer could move a file after the syncs below, unless they follow an empty listing.
                continue;
            }
            // Also with nothing to move: whoever moved the files may have died before syncing.
            for destination in destinations(batch) {
                found(self.lake.join(destination).sync_directory().await)?;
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

    /// "Not found" can mean the source or the destination's directory, so it proves nothing.
    async fn publish(&self, source: Location, batch: &Staged) -> Result<()> {
        let Some(path) = batch.files.get(source.name()) else {
            // Left by an upload that failed and was repeated.
            return found(source.delete().await).map(drop);
        };
        let target = self.lake.join(path);
        // The log's own directory must never come back once it is deleted.
        if found(source.rename(&target).await)?.is_none()
            && !target.path().starts_with(self.directory.path())
        {
            self.make_parents(path).await?;
            found(source.rename(&target).await)?;
        }
        Ok(())
    }

    /// Partition directories take the access of their table's.
    async fn make_parents(&self, path: &str) -> Result<()> {
        let mut parents = path
            .match_indices('/')
            .map(|(end, _)| self.lake.join(&path[..end]));
        let Some(table) = parents.next() else {
            return Ok(());
        };
        let Some(access) = found(table.inherited_access().await)? else {
            return table.make_directory(&FileAccess::default()).await;
        };
        for parent in parents {
            found(parent.make_directory(&access).await)?;
        }
        Ok(())
    }
}

/// Each directory that the batch's files go to, and its ancestors up to the lake, outermost first.
fn destinations(batch: &Staged) -> BTreeSet<&str> {
    let parents = batch
        .files
        .values()
        .flat_map(|path| path.match_indices('/').map(|(end, _)| &path[..end]));
    parents.chain([""]).collect()
}
