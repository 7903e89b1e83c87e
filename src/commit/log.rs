//! The commit protocol: read the head, finish its commit, check the new batch, stage its files, and move the head.

use std::time::Duration;

use super::directory::LogDirectory;
use super::{Batch, LogState, Manifest, StateChange, clean, publish, stage};
use crate::error::Result;
use crate::storage::{Location, found};

/// A writer that has lost a race waits for a random time up to this, so that the two do not collide again.
const LONGEST_RACE_PAUSE_MILLIS: u64 = 20;
const COMMITS_BETWEEN_CLEANING: u64 = 8;

/// One writer's view of a log whose state is `S`. Any number of writers, in any processes, may share the log.
///
/// After an error or a cancelled call, it is safe to make the same call again.
#[derive(Debug)]
pub struct CommitLog<S> {
    /// The directory that files are published under.
    root: Location,
    directory: LogDirectory,
    /// The latest head whose files this writer has made sure are published.
    head: String,
    /// The manifest of that head.
    manifest: Manifest<S>,
    /// This writer cleans up after its next commit that has at least this number.
    clean_at_seq: u64,
}

/// How a call to [`CommitLog::commit`] has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitOutcome {
    /// This very batch is committed, and its files are visible. Other commits may have followed it.
    Committed,
    /// The log has moved on, either without this batch or too far to tell. Forget the batch and those after it, and read
    /// on from [`CommitLog::manifest`].
    Stale,
}

impl<S: LogState> CommitLog<S> {
    /// Opens the log in `home`, if there is one, and finishes its last commit. Its files are published under `root`.
    pub async fn open(root: &Location, home: &Location) -> Result<Option<Self>> {
        let Some(directory) = LogDirectory::find(home).await? else {
            return Ok(None);
        };
        directory.sync_path(root).await?;
        let mut log = Self {
            root: root.clone(),
            directory,
            head: String::new(),
            manifest: Manifest::default(),
            clean_at_seq: 0,
        };
        log.refresh().await?;
        Ok(Some(log))
    }

    /// Like [`Self::open`], but starts the log with `first_state` if there is none.
    pub async fn open_or_create(root: &Location, home: &Location, first_state: S) -> Result<Self> {
        loop {
            match Self::open(root, home).await? {
                Some(log) => return Ok(log),
                None => LogDirectory::create(root, home, first_state.clone()).await?,
            }
        }
    }

    /// Reads the latest manifest of the log in `home`, and writes nothing. Its files may not all be visible yet.
    pub async fn read_manifest(home: &Location) -> Result<Option<Manifest<S>>> {
        let Some(directory) = LogDirectory::find(home).await? else {
            return Ok(None);
        };
        let head = directory.read_head(None).await?;
        Ok(head.map(|(_, manifest)| manifest))
    }

    /// The manifest as of the last call. All the files that it covers are visible.
    pub fn manifest(&self) -> &Manifest<S> {
        &self.manifest
    }

    /// The owner's state in [`Self::manifest`].
    pub fn state(&self) -> &S {
        &self.manifest.state
    }

    /// The directory that files are published under.
    pub fn root(&self) -> &Location {
        &self.root
    }

    /// The log's own directory. The owner may publish files of its own there, which then vanish with the log.
    pub fn directory(&self) -> &Location {
        self.directory.location()
    }

    /// Catches up with other writers, and publishes what they have committed but left in staging. Call it on taking over
    /// from another writer, and on a timer.
    pub async fn refresh(&mut self) -> Result<&Manifest<S>> {
        while let Some((head, manifest)) = self.directory.read_head(Some(&self.head)).await? {
            // A head can be visible before it is durable. If the sync does not find it, it has moved again.
            if found(self.directory.head_file(&head).sync_entry().await)?.is_some() {
                self.finish(head, manifest).await?;
                break;
            }
        }
        Ok(&self.manifest)
    }

    /// Uploads the batch's files, commits them together with its change, and publishes them.
    ///
    /// After an error, pass the same batch again. It is committed at most once, and no file is uploaded twice.
    pub async fn commit<C>(&mut self, batch: &mut Batch<C>) -> Result<CommitOutcome>
    where
        C: StateChange<State = S>,
    {
        loop {
            self.refresh().await?;
            if batch.is_committed_in(&self.manifest) {
                return Ok(CommitOutcome::Committed);
            }
            if !batch.fits(&self.manifest) {
                return Ok(CommitOutcome::Stale);
            }
            stage::upload_files(&self.root, &self.directory, batch).await?;
            let next = batch.offer(&self.manifest);
            if self.try_move_head(next).await? {
                return Ok(CommitOutcome::Committed);
            }
        }
    }

    /// Commits a change without files. `edit` gets a draft of the next manifest, and returns whether to commit it. It is
    /// called again if another writer commits first.
    pub async fn amend(&mut self, edit: impl Fn(&mut Manifest<S>) -> bool) -> Result<&Manifest<S>> {
        loop {
            let mut next = self.refresh().await?.successor();
            if !edit(&mut next) || self.try_move_head(next).await? {
                return Ok(&self.manifest);
            }
        }
    }

    /// Starts the epoch after `epoch`, which voids every open batch, so `edit` may change the state in any way.
    ///
    /// It does nothing unless the log is still in `epoch`, which makes it safe to repeat.
    pub async fn reset(&mut self, epoch: u64, edit: impl Fn(&mut S)) -> Result<&Manifest<S>> {
        self.amend(|next| {
            if next.epoch != epoch {
                return false;
            }
            next.epoch += 1;
            edit(&mut next.state);
            true
        })
        .await
    }

    /// Deletes old manifests, and the staged files of batches that can never be committed. Commits do this now and then.
    pub async fn clean(&self) -> Result<()> {
        Ok(clean::delete_obsolete(&self.directory, &self.manifest).await?)
    }

    /// Commits `next`, unless another writer has moved the head. Returns whether it did. After an error, that is unknown.
    async fn try_move_head(&mut self, next: Manifest<S>) -> Result<bool> {
        let head = self.directory.write_manifest(&next).await?;
        let old_file = self.directory.head_file(&self.head);
        let new_file = self.directory.head_file(&head);
        if found(old_file.rename(&new_file).await)?.is_none() {
            let pause = fastrand::u64(..LONGEST_RACE_PAUSE_MILLIS);
            tokio::time::sleep(Duration::from_millis(pause)).await;
            return Ok(false);
        }
        self.directory.heads().sync_directory().await?;
        self.finish(head, next).await?;
        self.clean_if_due().await;
        Ok(true)
    }

    /// Publishes the files of a durable head. Only then may this writer commit on top of it, or clean up by it.
    async fn finish(&mut self, head: String, manifest: Manifest<S>) -> Result<()> {
        if let Some(staged) = &manifest.batch {
            publish::publish_files(&self.root, &self.directory, staged).await?;
        }
        self.head = head;
        self.manifest = manifest;
        Ok(())
    }

    /// A failure to clean up is only logged, since it costs nothing but space until the next time.
    async fn clean_if_due(&mut self) {
        if self.manifest.seq < self.clean_at_seq {
            return;
        }
        self.clean_at_seq = self.manifest.seq + COMMITS_BETWEEN_CLEANING;
        if let Err(error) = self.clean().await {
            tracing::warn!("old commit state stays for now: {error}");
        }
    }
}
