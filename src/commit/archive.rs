//! Moves partitions that will never advance again out of the manifest, which every commit writes in full.
//!
//! This is for logs whose partitions are input files. Their offsets go to one file in the log's directory. It is
//! committed and published like a table's schema, so it only ever grows.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    Batch, CommitLog, CommitOutcome, FORMAT_VERSION, FileKind, NewFile, SourcePartition, Span,
};
use crate::error::{Error, ErrorKind, Result};
use crate::lake::stored;
use crate::storage::{FileContent, Location, found};

/// The offset of this partition counts the archive's versions.
const ARCHIVE_VERSION: SourcePartition = -1;
const MOST_PARTITIONS_IN_MANIFEST: usize = 200;

#[derive(Serialize, Deserialize)]
struct Archive {
    version: u32,
    offsets: BTreeMap<SourcePartition, i64>,
}

impl CommitLog {
    /// The next offset of every partition of [`CommitLog::manifest`], and of those that were archived before it.
    pub async fn all_offsets(&self) -> Result<BTreeMap<SourcePartition, i64>> {
        let mut offsets = BTreeMap::new();
        if self.manifest.next(ARCHIVE_VERSION) > 0 {
            let file = self.archive_file();
            let bytes = found(file.read().await)?
                .ok_or_else(|| Error::new(ErrorKind::DamagedState, format!("{file} is gone")))?;
            offsets = stored::parse::<Archive>(&bytes, FORMAT_VERSION, &file)?.offsets;
        }
        offsets.extend(
            self.manifest
                .partitions
                .iter()
                .map(|(&partition, progress)| (partition, progress.next)),
        );
        offsets.remove(&ARCHIVE_VERSION);
        Ok(offsets)
    }

    /// Archives the manifest's partitions if they are many. That starts a new epoch, because a batch for an archived
    /// partition would otherwise fit again. After an error, just call again.
    pub async fn archive_if_due(&mut self) -> Result<()> {
        if self.manifest.partitions.len() <= MOST_PARTITIONS_IN_MANIFEST {
            return Ok(());
        }
        let archive = Archive {
            version: FORMAT_VERSION,
            offsets: self.all_offsets().await?,
        };
        let content = bytes::Bytes::from(stored::to_line(&archive));
        let version = self.manifest.next(ARCHIVE_VERSION);
        let mut batch = Batch::new(
            self.manifest.epoch,
            [(ARCHIVE_VERSION, Span::new(version, version + 1))].into(),
        );
        batch.files.push(NewFile {
            path: self.archive_file().path()[self.lake.path().len()..]
                .trim_start_matches('/')
                .to_owned(),
            kind: FileKind::Schema,
            records: 0,
            bytes: (content.len() as u64).into(),
            period_end: None,
            content: Box::new(move || FileContent::of(content.clone())),
        });
        if self.commit(&mut batch).await? == CommitOutcome::Stale {
            return Ok(());
        }
        self.amend(|manifest| {
            let before = manifest.partitions.len();
            manifest
                .partitions
                .retain(|partition, _| !archive.offsets.contains_key(partition));
            manifest.epoch += 1;
            manifest.partitions.len() < before
        })
        .await
        .map(drop)
    }

    fn archive_file(&self) -> Location {
        self.directory.join("archive.json")
    }
}
