//! Where a log's head and manifests lie, and the storage calls that create, read and write them.

use std::time::Duration;

use super::{FORMAT_VERSION, LogState, Manifest, random_id, versioned_json};
use crate::error::{Error, ErrorKind, Result};
use crate::storage::{Fault, FileAccess, FileContent, Location, found};

/// A listing that races a commit can miss the head. One that misses it this often shows damage.
const READ_ATTEMPTS: u32 = 8;
/// The wait between two such listings grows by this much each time.
const READ_PAUSE: Duration = Duration::from_millis(20);

/// The directory of one log. It is the only one in the log's home, and its name is random, so that a paused writer cannot
/// enter a log that was deleted and begun again.
#[derive(Debug)]
pub(super) struct LogDirectory(Location);

impl LogDirectory {
    /// Finds the log in `home`, if one has been started.
    pub(crate) async fn find(home: &Location) -> Result<Option<Self>> {
        let Some(mut entries) = found(home.list().await)? else {
            return Ok(None);
        };
        entries.retain(|entry| entry.is_directory);
        let [id] = &entries[..] else {
            let cause = format!("it holds {} logs instead of one", entries.len());
            return Err(damaged(home, &cause));
        };
        Ok(Some(Self(home.join(&id.name))))
    }

    /// Starts a log in `home`, unless another writer does so first. The whole tree is built under a draft's name and then
    /// renamed, so exactly one of several writers succeeds.
    pub(crate) async fn create<S: LogState>(
        root: &Location,
        home: &Location,
        state: S,
    ) -> Result<()> {
        let parent = home.parent().unwrap_or_else(|| root.clone());
        let draft = parent.join(&format!("~{}", random_id()));
        let directory = Self(draft.join(&random_id()));
        if let Err(error) = directory.fill(&Manifest::first(state)).await {
            // Each attempt has a draft of its own. This one can go only because its rename has not been tried: a rename
            // that fails may yet take effect.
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

    async fn fill<S: LogState>(&self, first: &Manifest<S>) -> Result<()> {
        for part in [self.heads(), self.manifests(), self.staging()] {
            part.make_directories(&FileAccess::default()).await?;
        }
        let head = self.write_manifest(first).await?;
        self.head_file(&head)
            .create(FileContent::empty(), &FileAccess::default())
            .await?;
        Ok(self.heads().sync_directory().await?)
    }

    /// Makes the path from `root` to this directory durable. Whoever created the log may have died before doing so.
    pub(crate) async fn sync_path(&self, root: &Location) -> Result<()> {
        self.0.sync_entry().await?;
        let mut next = self.0.parent().and_then(|home| home.parent());
        while let Some(ancestor) = next
            && ancestor.path().starts_with(root.path())
        {
            ancestor.sync_directory().await?;
            next = ancestor.parent();
        }
        Ok(())
    }

    /// Reads the name of the head and its manifest. Returns `None` if the head is still `known_head`.
    pub(crate) async fn read_head<S: LogState>(
        &self,
        known_head: Option<&str>,
    ) -> Result<Option<(String, Manifest<S>)>> {
        let mut cause = "it is gone";
        for attempt in 0..READ_ATTEMPTS {
            let Some(entries) = found(self.heads().list().await)? else {
                break;
            };
            cause = "it has no head";
            let latest = entries
                .into_iter()
                .filter_map(|entry| Some((seq_of(&entry.name)?, entry.name)))
                .max();
            if let Some((_, head)) = latest {
                if known_head == Some(head.as_str()) {
                    return Ok(None);
                }
                let file = self.manifest_file(&head);
                if let Some(bytes) = found(file.read().await)? {
                    let manifest = versioned_json::parse(&bytes, FORMAT_VERSION, &file)?;
                    return Ok(Some((head, manifest)));
                }
                cause = "its head has no manifest";
            }
            tokio::time::sleep(READ_PAUSE * attempt).await;
        }
        Err(damaged(&self.0, cause))
    }

    /// Writes a manifest durably, and returns the name that the head must take to commit it. Every attempt gets a fresh
    /// name, since the manifest of an earlier attempt may yet be committed.
    pub(crate) async fn write_manifest<S: LogState>(
        &self,
        manifest: &Manifest<S>,
    ) -> Result<String> {
        let head = format!("{:012}-{}", manifest.seq, random_id());
        let content = FileContent::of(versioned_json::to_line(manifest));
        self.manifest_file(&head)
            .create(content, &FileAccess::default())
            .await?;
        self.manifests().sync_directory().await?;
        Ok(head)
    }

    pub(crate) fn location(&self) -> &Location {
        &self.0
    }

    pub(crate) fn heads(&self) -> Location {
        self.0.join("head")
    }

    pub(crate) fn manifests(&self) -> Location {
        self.0.join("manifests")
    }

    pub(crate) fn staging(&self) -> Location {
        self.0.join("staging")
    }

    pub(crate) fn head_file(&self, head: &str) -> Location {
        self.heads().join(head)
    }

    fn manifest_file(&self, head: &str) -> Location {
        self.manifests().join(&format!("{head}.json"))
    }
}

/// The number of the commit that a head or a manifest is named after.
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
