//! Deletes what a log can never need again. That is judged by the log's state, and never by a file's age.

use std::cmp::Ordering;

use super::directory::{LogDirectory, seq_of};
use super::stage::StagingName;
use super::{LogState, Manifest};
use crate::storage::{Result, found};

/// A few old manifests are kept for people who look into a problem.
const MANIFESTS_KEPT: u64 = 8;

/// Deletes the staging directories and manifests that `finished` has left behind.
///
/// The files of `finished` must have been published. It may be of any age, since an older manifest only deletes less.
pub(super) async fn delete_obsolete<S: LogState>(
    log: &LogDirectory,
    finished: &Manifest<S>,
) -> Result<()> {
    let staging = log.staging();
    for entry in staging.list().await? {
        if can_never_commit(&entry.name, finished) {
            found(staging.join(&entry.name).delete_tree().await)?;
        }
    }
    let manifests = log.manifests();
    let oldest_kept = finished.seq.saturating_sub(MANIFESTS_KEPT);
    for entry in manifests.list().await? {
        if seq_of(&entry.name).is_some_and(|seq| seq < oldest_kept) {
            found(manifests.join(&entry.name).delete().await)?;
        }
    }
    Ok(())
}

fn can_never_commit<S: LogState>(staging_directory: &str, finished: &Manifest<S>) -> bool {
    let Some(name) = StagingName::parse(staging_directory) else {
        return false;
    };
    match name.epoch.cmp(&finished.epoch) {
        Ordering::Less => true,
        Ordering::Equal => finished.state.has_passed(name.start),
        Ordering::Greater => false,
    }
}
