//! Finds the directory of each row of a message, before any of them is appended.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use crate::error::{Error, Result};
use crate::lake::{Router, TableRegistry, TableVersion, Unroutable};
use crate::normalize::{EncodedRow, Rejection};
use crate::table::Table;

/// Room for the routes of more rows than this is given back after the message that needed it.
const KEPT_ROUTES: usize = 256;

/// Why the rows of a message were not appended.
#[derive(Debug, thiserror::Error)]
pub enum AppendError {
    /// No directory can hold one of the rows, so the message is a dead letter.
    #[error("{0}")]
    Reject(Rejection),
    #[error(transparent)]
    Failed(#[from] Error),
}

/// Where the rows of the current message go. Its buffers serve one message after another.
#[derive(Default)]
pub(super) struct MessageRoutes {
    /// The tables that rows have gone to, each in the version that was last seen.
    pub tables: Vec<RoutedTable>,
    table_by_name: HashMap<String, usize>,
    pub rows: Vec<RowRoute>,
    /// The directories of the rows, end to end.
    pub directories: String,
}

/// One version of a table, with the router that finds the directories of its rows.
pub(super) struct RoutedTable {
    table: Arc<Table>,
    pub version: Arc<TableVersion>,
    pub router: Router,
}

/// Where one row goes.
pub(super) struct RowRoute {
    /// An index into [`MessageRoutes::tables`].
    pub table: usize,
    /// A range of [`MessageRoutes::directories`].
    pub directory: Range<usize>,
    /// The index of the open file, which the batch fills in once it has found or opened that file.
    pub file: usize,
}

impl MessageRoutes {
    /// Replaces the routes with those of `rows`.
    pub(crate) fn find<'a>(
        &mut self,
        registry: &TableRegistry,
        rows: impl Iterator<Item = EncodedRow<'a>>,
    ) -> Result<(), AppendError> {
        // A row most often has the table of the row before it, which saves a look-up by name.
        let mut table = self.rows.last().map_or(0, |route| route.table);
        self.rows.clear();
        self.directories.clear();
        for row in rows {
            if !self.is_table_at(table, row.table) {
                table = self.find_or_add_table(registry, row.table)?;
            }
            let start = self.directories.len();
            self.directories.push_str(&row.table.name);
            let router = &mut self.tables[table].router;
            match router.route(
                &row.table.schema.record,
                row.bytes,
                row.time,
                &mut self.directories,
            ) {
                Ok(()) => self.rows.push(RowRoute {
                    table,
                    directory: start..self.directories.len(),
                    file: 0,
                }),
                Err(Unroutable::Rejected(rejection)) => return Err(AppendError::Reject(rejection)),
                Err(Unroutable::Corrupt) => {
                    return Err(Error::bug("a row does not match its table").into());
                }
            }
        }
        Ok(())
    }

    /// Frees the buffers if a message with very many rows has stretched them.
    #[inline]
    pub(crate) fn shrink(&mut self) {
        if self.rows.capacity() > KEPT_ROUTES {
            self.rows = Vec::new();
            self.directories = String::new();
        }
    }

    #[inline]
    fn is_table_at(&self, index: usize, table: &Arc<Table>) -> bool {
        self.tables
            .get(index)
            .is_some_and(|known| Arc::ptr_eq(&known.table, table))
    }

    /// Returns the index of `table`, which takes the place of any other version of it.
    fn find_or_add_table(&mut self, registry: &TableRegistry, table: &Arc<Table>) -> Result<usize> {
        let known = self.table_by_name.get(&table.name).copied();
        if let Some(index) = known
            && self.is_table_at(index, table)
        {
            return Ok(index);
        }
        let version = registry.version_of(table)?;
        let routed = RoutedTable {
            table: table.clone(),
            router: version.router.clone(),
            version,
        };
        let Some(index) = known else {
            self.table_by_name
                .insert(table.name.clone(), self.tables.len());
            self.tables.push(routed);
            return Ok(self.tables.len() - 1);
        };
        if self.rows.iter().any(|route| route.table == index) {
            return Err(Error::bug(
                "one message has rows of two versions of a table",
            ));
        }
        self.tables[index] = routed;
        Ok(index)
    }
}
