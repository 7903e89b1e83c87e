//! Retires the current rows that are older than a time, with a `truncate` row at that time.

use std::sync::Arc;

use anyhow::Context;

use super::convert::{Inputs, Setup, load};
use crate::error::ErrorKind;
use crate::inspect::compare;
use crate::inspect::compare::CurrentRows;
use crate::lake::{Lake, LayoutSettings};
use crate::table::Table;

pub struct Retirement {
    table: Arc<Table>,
    /// In epoch milliseconds.
    before: i64,
    pub rows: CurrentRows,
}

impl Retirement {
    /// Reads the whole table, and changes nothing.
    pub fn plan(setup: &Setup, lake: &Lake, before: i64) -> anyhow::Result<Self> {
        let (name, runtime) = (setup.table()?, &setup.runtime);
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
        let inputs = Inputs::under(&lake.root().join(&name), runtime)?;
        let rows = compare::count_current(&inputs, &table, before)
            .with_context(|| format!("cannot read table {name}"))?;
        Ok(Self {
            table,
            before,
            rows,
        })
    }

    pub fn carry_out(&self, setup: &Setup, lake: &Lake) -> anyhow::Result<()> {
        load::truncate(setup, lake, self.before)?;
        // `status` names a snapshot's start in whole milliseconds.
        let is_dealt_with = |table: &Table| {
            table
                .history
                .new_snapshot
                .is_some_and(|it| it / 1_000 <= self.before)
        };
        let tables = lake.tables(None, LayoutSettings::default());
        while let Some(record) = setup
            .runtime
            .block_on(lake.table_record(&self.table.name))?
            && is_dealt_with(&record.table)
        {
            let mut table = Table::clone(&record.table);
            table.history.new_snapshot = None;
            setup
                .runtime
                .block_on(tables.grow(Some(&record.table), &Arc::new(table)))?;
        }
        Ok(())
    }
}
