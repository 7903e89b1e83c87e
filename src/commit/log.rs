//! Reading and moving the head.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Batch, Manifest, Progress, SourcePartition, random_id};
use crate::error::{Error, ErrorKind, Result};
use crate::lake::stored;
use crate::storage::{Fault, FileAccess, FileContent, Location, found};

/// A listing that races a commit can miss the head. One that misses it this often shows damage.
const READ_ATTEMPTS: u32 = 8;
const RACE_PAUSE_MILLIS: u64 = 20;

/// One writer's view of a log. After an error or a cancelled call, just call again.
#[derive(Debug)]
pub struct CommitLog {
    pub(super) lake: Location,
    pub(super) directory: Location,
    /// The latest head that this writer has finished, and its manifest.
    head: String,
    pub(super) manifest: Manifest,
    /// The `seq` from which this writer's next commit also cleans up.
    pub(super) clean_at: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitOutcome {
    /// This very batch is committed, and its files are visible. Other commits may have followed it.
    Committed,
    /// The log has moved on: without this batch, or too far to tell. Forget the batch and those after it, and read on
    /// from [`CommitLog::manifest`].
    Stale,
}

impl CommitLog {
    /// Opens the log at `home` and finishes its last commit.
    pub async fn open(lake: &Location, home: &Location) -> Result<Option<Self>> {
        let Some(mut log) = Self::find(lake, home).await? else {
            return Ok(None);
        };
        // Whoever made the log may have died before its name was durable.
        log.directory.sync_entry().await?;
        let mut directory = home.parent();
        while let Some(ancestor) =
            directory.filter(|ancestor| ancestor.path().starts_with(lake.path()))
        {
            ancestor.sync_directory().await?;
            directory = ancestor.parent();
        }
        log.refresh().await?;
        Ok(Some(log))
    }

    /// The latest manifest, for those who may only read. Its files may not all be visible yet.
    pub async fn peek(lake: &Location, home: &Location) -> Result<Option<Manifest>> {
        let Some(log) = Self::find(lake, home).await? else {
            return Ok(None);
        };
        Ok(log.read_head().await?.map(|(_, manifest)| manifest))
    }

    async fn find(lake: &Location, home: &Location) -> Result<Option<Self>> {
        let Some(mut entries) = found(home.list().await)? else {
            return Ok(None);
        };
        entries.retain(|entry| entry.is_directory);
        let [id] = &entries[..] else {
            return Err(damaged(
                home,
                &format!("it holds {} logs instead of one", entries.len()),
            ));
        };
        let directory = home.join(&id.name);
        Ok(Some(Self {
            lake: lake.clone(),
            directory,
            head: String::new(),
            manifest: Manifest::default(),
            clean_at: 0,
        }))
    }

    pub async fn open_or_create(
        lake: &Location,
        home: &Location,
        topic_id: Option<String>,
    ) -> Result<Self> {
        loop {
            match Self::open(lake, home).await? {
                Some(log) => return Ok(log),
                None => Self::create(lake, home, topic_id.clone()).await?,
            }
        }
    }

    /// Of several that start at once one wins, because the whole tree takes its name in one rename.
    async fn create(lake: &Location, home: &Location, topic_id: Option<String>) -> Result<()> {
        let draft = home
            .parent()
            .unwrap_or_else(|| lake.clone())
            .join(&format!("~{}", random_id()));
        let directory = draft.join(&random_id());
        let written = async {
            for part in ["head", "manifests", "staging"] {
                directory
                    .join(part)
                    .make_directories(&FileAccess::default())
                    .await?;
            }
            let head = write_manifest(&directory, &Manifest::first(topic_id)).await?;
            directory
                .join("head")
                .join(&head)
                .create(FileContent::empty(), &FileAccess::default())
                .await?;
            directory.join("head").sync_directory().await?;
            Ok(())
        };
        if let Err(error) = written.await {
            // Each attempt has a draft of its own. Once the rename has been tried it must stay, for that may yet succeed.
            let _ = draft.delete_tree().await;
            return Err(error);
        }
        match draft.rename(home).await {
            Err(error) if matches!(error.fault, Fault::AlreadyExists) => {
                Ok(draft.delete_tree().await?)
            }
            renamed => Ok(renamed?),
        }
    }

    /// The log as of the last call. All the files that it covers are visible.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Catches up with other writers, and publishes what they committed but left. Call it on assignment and on a timer.
    pub async fn refresh(&mut self) -> Result<&Manifest> {
        while let Some((head, manifest)) = self.read_head().await? {
            // Not found means that the head has moved again.
            if found(self.head_file(&head).sync_entry().await)?.is_some() {
                self.finish(&manifest).await?;
                (self.head, self.manifest) = (head, manifest);
                break;
            }
        }
        Ok(&self.manifest)
    }

    /// Uploads the batch's files, commits them with its offsets, and publishes them.
    /// After an error, pass the same batch again: files already uploaded are not sent twice.
    pub async fn commit(&mut self, batch: &mut Batch) -> Result<CommitOutcome> {
        loop {
            self.refresh().await?;
            if batch.is_committed_in(&self.manifest) {
                return Ok(CommitOutcome::Committed);
            }
            if !batch.fits(&self.manifest) {
                return Ok(CommitOutcome::Stale);
            }
            self.stage(batch).await?;
            let mut next = self.manifest.clone().successor();
            batch.apply(&mut next);
            batch.offered = true;
            if self.swap(next).await? {
                return Ok(CommitOutcome::Committed);
            }
        }
    }

    /// Moves partitions anywhere, which voids every open batch. It does nothing unless the log is still in `epoch`,
    /// so it can be repeated. With another `topic_id`, the partitions that are not named are forgotten.
    pub async fn reset(
        &mut self,
        epoch: u64,
        offsets: &BTreeMap<SourcePartition, i64>,
        topic_id: Option<String>,
    ) -> Result<&Manifest> {
        self.amend(|manifest| {
            if manifest.epoch != epoch {
                return false;
            }
            if topic_id.is_some()
                && std::mem::replace(&mut manifest.topic_id, topic_id.clone())
                    .is_some_and(|old| Some(old) != topic_id)
            {
                for (partition, progress) in std::mem::take(&mut manifest.partitions) {
                    let reused = manifest.reused.entry(partition).or_default();
                    *reused = progress.next.max(*reused);
                }
            }
            manifest.epoch += 1;
            manifest.partitions.extend(
                offsets
                    .iter()
                    .map(|(&partition, &offset)| (partition, Progress::at(offset))),
            );
            manifest
                .gaps
                .retain(|gap| !offsets.contains_key(&gap.partition));
            true
        })
        .await
    }

    /// Commits a change without files, if `change` says that there is one.
    pub async fn amend(&mut self, change: impl Fn(&mut Manifest) -> bool) -> Result<&Manifest> {
        loop {
            let mut next = self.refresh().await?.clone().successor();
            if !change(&mut next) || self.swap(next).await? {
                return Ok(&self.manifest);
            }
        }
    }

    /// Whether the head was still the one that this writer finished. An error leaves that open.
    async fn swap(&mut self, next: Manifest) -> Result<bool> {
        let head = write_manifest(&self.directory, &next).await?;
        if found(
            self.head_file(&self.head)
                .rename(&self.head_file(&head))
                .await,
        )?
        .is_none()
        {
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..RACE_PAUSE_MILLIS))).await;
            return Ok(false);
        }
        self.directory.join("head").sync_directory().await?;
        self.finish(&next).await?;
        (self.head, self.manifest) = (head, next);
        self.clean_if_due().await;
        Ok(true)
    }

    /// `None` if the head is the one that this writer has finished.
    async fn read_head(&self) -> Result<Option<(String, Manifest)>> {
        let mut missing = "it is gone";
        for attempt in 0..READ_ATTEMPTS {
            let Some(heads) = found(self.directory.join("head").list().await)? else {
                break;
            };
            missing = "it has no head";
            if let Some((_, head)) = heads
                .into_iter()
                .filter_map(|entry| Some((seq_of(&entry.name)?, entry.name)))
                .max()
            {
                if head == self.head {
                    return Ok(None);
                }
                let file = manifest_file(&self.directory, &head);
                if let Some(bytes) = found(file.read().await)? {
                    return Ok(Some((
                        head,
                        stored::parse(&bytes, super::FORMAT_VERSION, &file)?,
                    )));
                }
                missing = "its head has no manifest";
            }
            tokio::time::sleep(Duration::from_millis(
                RACE_PAUSE_MILLIS * u64::from(attempt),
            ))
            .await;
        }
        Err(damaged(&self.directory, missing))
    }

    fn head_file(&self, head: &str) -> Location {
        self.directory.join("head").join(head)
    }
}

/// Returns the head that names it. Every attempt takes a fresh name, since an earlier one may yet be committed.
async fn write_manifest(directory: &Location, manifest: &Manifest) -> Result<String> {
    let head = format!("{:012}-{}", manifest.seq, random_id());
    manifest_file(directory, &head)
        .create(
            FileContent::of(stored::to_line(manifest)),
            &FileAccess::default(),
        )
        .await?;
    directory.join("manifests").sync_directory().await?;
    Ok(head)
}

fn manifest_file(directory: &Location, head: &str) -> Location {
    directory.join(&format!("manifests/{head}.json"))
}

pub(super) fn seq_of(name: &str) -> Option<u64> {
    name.split_once('-')?.0.parse().ok()
}

fn damaged(log: &Location, cause: &str) -> Error {
    Error::new(
        ErrorKind::DamagedState,
        format!(
            "cannot use the commit log {log}: {cause}. If `_state` was moved, move it back; otherwise delete what is left \
         of this log, and say where to go on with `lakefeed offsets`"
        ),
    )
}
