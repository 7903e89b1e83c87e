//! Retires the current rows that are older than a time, with a `truncate` row at that time.

use std::sync::Arc;

use super::LakeDestination;
use super::convert::{Setup, load};
use crate::error::ErrorKind;
use crate::lake::{Lake, LayoutSettings};
use crate::table::Table;

/// A plan to retire the older rows of one table, which the operator is shown before it is carried out.
pub(crate) struct Retirement {
    pub table: Arc<Table>,
    /// Rows that were last sent before this time, in epoch milliseconds, are retired.
    before: i64,
}

impl Retirement {
    /// Finds the table, and checks that it has current rows. It changes nothing.
    pub(crate) fn plan(setup: &Setup, lake: &Lake, before: i64) -> anyhow::Result<Self> {
        let name = setup.table()?;
        let runtime = &setup.runtime;
        let record = runtime.block_on(lake.table_record(&name))?;
        let table = record
            .ok_or_else(|| {
                ErrorKind::Usage.because(format_args!("{} has no table {name}", lake.root()))
            })?
            .table;
        if table.key.is_empty() || !table.schema.has_meta() {
            let why = format!(
                "table {name} has no current rows, since it lacks a key or the meta columns"
            );
            return Err(ErrorKind::Usage.because(why));
        }
        Ok(Self { table, before })
    }

    /// Lands the `truncate` row, and clears the table's notice of a new snapshot if this has dealt with it.
    pub(crate) fn carry_out(
        &self,
        setup: &Setup,
        destination: &LakeDestination,
    ) -> anyhow::Result<()> {
        destination.write_table(&self.table.name, &setup.runtime, |lake| {
            load::truncate(setup, lake, self.before)?;
            setup.runtime.block_on(self.clear_snapshot_notice(lake))
        })
    }

    async fn clear_snapshot_notice(&self, lake: &Lake) -> anyhow::Result<()> {
        // `status` names a snapshot's start in whole milliseconds, so it is compared in those.
        let is_dealt_with = |snapshot_micros: i64| snapshot_micros / 1_000 <= self.before;
        let tables = lake.tables(None, LayoutSettings::default());
        // Another writer may change the table first, and then the notice is still there.
        while let Some(record) = lake.table_record(&self.table.name).await?
            && record.table.history.new_snapshot.is_some_and(is_dealt_with)
        {
            let mut table = Table::clone(&record.table);
            table.history.new_snapshot = None;
            tables.grow(Some(&record.table), &Arc::new(table)).await?;
        }
        Ok(())
    }
}
