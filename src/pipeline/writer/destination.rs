//! The lake that `convert`, `pull` or `retire` writes one table of, and the metastore that must hear of it.

use std::time::Duration;

use tokio::runtime::Handle;

use crate::catalog::{HiveSettings, MetastoreSync, SyncScope};
use crate::lake::Lake;

const METASTORE_TIMEOUT: Duration = Duration::from_secs(30);

/// A lake together with its metastore. It lends the lake only through [`Self::write_table`], so that no command can
/// write to it and forget the metastore.
pub(crate) struct LakeDestination {
    lake: Lake,
    hive: Option<HiveSettings>,
}

impl LakeDestination {
    pub(crate) fn new(lake: Lake, hive: Option<HiveSettings>) -> Self {
        Self { lake, hive }
    }

    /// Runs `write`, and then brings the metastore up to date with all of `table`. That happens after a failure too,
    /// since some rows may have been committed. A metastore that stays behind is only worth a warning.
    pub(in crate::pipeline) fn write_table<T>(
        &self,
        table: &str,
        runtime: &Handle,
        write: impl FnOnce(&Lake) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let outcome = write(&self.lake);
        if let Some(hive) = &self.hive {
            let is_up_to_date = runtime.block_on(async {
                let scope = SyncScope::Table(table.to_owned());
                let sync = MetastoreSync::spawn(self.lake.clone(), hive.clone(), scope);
                sync.drain(METASTORE_TIMEOUT).await
            });
            if !is_up_to_date {
                tracing::warn!("the metastore is not up to date; the next run will catch up");
            }
        }
        outcome
    }
}
