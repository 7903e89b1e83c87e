//! Deleting what can never be needed again. It goes by offsets, never by age.

use super::CommitLog;
use super::log::seq_of;
use super::stage::Origin;
use crate::storage::{Result, found};

/// Old manifests are kept for people who look into a problem.
const MANIFESTS_KEPT: u64 = 8;
const COMMITS_BETWEEN_CLEANING: u64 = 8;

impl CommitLog {
    /// A failure costs only space, until the next time.
    pub(super) async fn clean_if_due(&mut self) {
        if self.manifest.seq < self.clean_at {
            return;
        }
        self.clean_at = self.manifest.seq + COMMITS_BETWEEN_CLEANING;
        if let Err(error) = self.clean().await {
            tracing::warn!("old commit state stays for now: {error}");
        }
    }

    /// Safe however old this writer's manifest is, because it is finished.
    pub(super) async fn clean(&self) -> Result<()> {
        let manifest = &self.manifest;
        let is_behind = |batch: Origin| {
            (batch.epoch, batch.from) < (manifest.epoch, manifest.next(batch.partition))
        };
        let staging = self.directory.join("staging");
        for entry in staging.list().await? {
            if Origin::parse(&entry.name).is_some_and(is_behind) {
                found(staging.join(&entry.name).delete_tree().await)?;
            }
        }
        let manifests = self.directory.join("manifests");
        for entry in manifests.list().await? {
            if seq_of(&entry.name)
                .is_some_and(|seq| seq < manifest.seq.saturating_sub(MANIFESTS_KEPT))
            {
                found(manifests.join(&entry.name).delete().await)?;
            }
        }
        Ok(())
    }
}
