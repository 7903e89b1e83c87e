//! Moves partitions that will never advance again out of the manifest, which every commit writes in full.
//!
//! This is for the logs of loads, whose partitions are input files. Their offsets go to one file in the log's directory.
//! That file is committed and published like a table's schema, so it only ever grows.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{LakeBatch, LakeChange, LakeLog, NewFile, SourcePartition, Span};
use crate::commit::{CommitOutcome, FORMAT_VERSION, versioned_json};
use crate::error::{Error, ErrorKind, Result};
use crate::storage::{Location, found};

/// The offset of this partition counts the archive's versions.
const ARCHIVE_VERSION: SourcePartition = -1;
const MOST_PARTITIONS_IN_MANIFEST: usize = 200;

/// The stored form of the archive.
#[derive(Serialize, Deserialize)]
struct Archive {
    version: u32,
    offsets: BTreeMap<SourcePartition, i64>,
}

/// The next offset of every partition in the log's manifest, and of those that were archived before it.
pub(crate) async fn all_offsets(log: &LakeLog) -> Result<BTreeMap<SourcePartition, i64>> {
    let mut offsets = BTreeMap::new();
    if log.state().next(ARCHIVE_VERSION) > 0 {
        let file = archive_file(log);
        let bytes = found(file.read().await)?
            .ok_or_else(|| Error::new(ErrorKind::DamagedState, format!("{file} is gone")))?;
        offsets = versioned_json::parse::<Archive>(&bytes, FORMAT_VERSION, &file)?.offsets;
    }
    for (&partition, progress) in &log.state().partitions {
        offsets.insert(partition, progress.next);
    }
    offsets.remove(&ARCHIVE_VERSION);
    Ok(offsets)
}

/// Archives the manifest's partitions if they are many. That starts a new epoch, because a batch for an archived
/// partition would otherwise fit again. After an error, it is safe to call this again.
pub(crate) async fn archive_if_due(log: &mut LakeLog) -> Result<()> {
    if log.state().partitions.len() <= MOST_PARTITIONS_IN_MANIFEST {
        return Ok(());
    }
    let archive = Archive {
        version: FORMAT_VERSION,
        offsets: all_offsets(log).await?,
    };
    let file = archive_file(log);
    let path = file.path()[log.root().path().len()..].trim_start_matches('/');
    let version = log.state().next(ARCHIVE_VERSION);
    let mut change = LakeChange::new([(ARCHIVE_VERSION, Span::new(version, version + 1))].into());
    change.files.push(NewFile::metadata(
        path.to_owned(),
        versioned_json::to_line(&archive),
    ));
    let mut batch = LakeBatch::new(log.manifest().epoch, change);
    if log.commit(&mut batch).await? == CommitOutcome::Stale {
        return Ok(());
    }
    log.amend(|manifest| {
        let partitions = &mut manifest.state.partitions;
        let before = partitions.len();
        partitions.retain(|partition, _| !archive.offsets.contains_key(partition));
        manifest.epoch += 1;
        partitions.len() < before
    })
    .await?;
    Ok(())
}

fn archive_file(log: &LakeLog) -> Location {
    log.directory().join("archive.json")
}
