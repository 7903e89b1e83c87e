//! Open files. They are gathered locally and uploaded whole, so that a failed upload can be repeated.

mod encoding_pool;
mod files;
mod seal;
mod spool;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use files::{Files, Size};
use foldhash::HashMap;
use parking_lot::Mutex;
pub(super) use spool::Spool;

use super::{DEAD_LETTERS, DeadLetter, Router, TableRegistry, TableVersion, Unroutable};
use crate::error::{Error, Result};
use crate::lake::{LakeBatch, LakeChange, SourcePartition, Span};
use crate::normalize::{EncodedRow, Rejection, Rows};
use crate::table::Table;

/// A batch spread over many directories is full at this many times the size of one file.
const FULL_FILES: u64 = 8;
/// These bound what a batch remembers about its blocks, and the size of its manifest.
const MOST_BLOCKS: usize = 200_000;
const MOST_FILES: usize = 10_000;
/// Room for the routes of more rows is given back after the message that needed it.
const KEPT_ROUTES: usize = 256;

/// The files that one thread is filling for one topic or load.
pub struct OpenBatch {
    tables: TableRegistry,
    spool: Arc<Spool>,
    /// Locked by another thread only when the memory budget runs out.
    files: Arc<Mutex<Files>>,
    absorbed: Vec<Arc<Mutex<Files>>>,
    targets: Vec<Target>,
    by_table: HashMap<String, usize>,
    /// For each row of the current message: its target, its place in `directories`, and its file.
    routes: Vec<(usize, Range<usize>, usize)>,
    directories: String,
}

struct Target {
    table: Arc<Table>,
    version: Arc<TableVersion>,
    router: Router,
}

#[derive(Debug, thiserror::Error)]
pub enum AppendError {
    /// No directory can hold one of the rows: the message is a dead letter.
    #[error("{0}")]
    Reject(Rejection),
    #[error(transparent)]
    Failed(#[from] Error),
}

impl OpenBatch {
    pub(super) fn new(tables: TableRegistry, spool: &Arc<Spool>) -> Self {
        let files = Arc::new(Mutex::new(Files::new(spool)));
        spool.register(&files);
        let (absorbed, targets, by_table, routes, directories) = Default::default();
        Self {
            tables,
            spool: spool.clone(),
            files,
            absorbed,
            targets,
            by_table,
            routes,
            directories,
        }
    }

    /// For a batch that cannot roll when it is full: a directory gets another file after each `bytes`.
    pub fn with_file_limit(self, bytes: u64) -> Self {
        self.files.lock().file_limit = bytes.max(1);
        self
    }

    /// Takes all of a message's rows, or after any error none.
    pub fn append(&mut self, rows: &Rows) -> Result<(), AppendError> {
        self.append_rows(|| rows.iter())
    }

    pub fn append_rows<'a, I>(&mut self, rows: impl Fn() -> I) -> Result<(), AppendError>
    where
        I: Iterator<Item = EncodedRow<'a>>,
    {
        self.spool.relieve()?;
        self.route(rows())?;
        let mut files = self.files.lock();
        for (row, (target, directory, file)) in rows().zip(&mut self.routes) {
            let Target {
                version, router, ..
            } = &self.targets[*target];
            *file = files.prepare(&self.directories[directory.clone()], Some(version), || {
                router.period_end(row.time)
            })?;
        }
        for (row, (.., file)) in rows().zip(&self.routes) {
            files.push(*file, row.bytes);
        }
        if self.routes.capacity() > KEPT_ROUTES {
            (self.routes, self.directories) = (Vec::new(), String::new());
        }
        Ok(())
    }

    /// Finds each row's directory, and appends nothing.
    pub fn route<'a>(
        &mut self,
        rows: impl Iterator<Item = EncodedRow<'a>>,
    ) -> Result<(), AppendError> {
        let mut target = self.routes.last().map_or(0, |route| route.0);
        self.routes.clear();
        self.directories.clear();
        for row in rows {
            if self
                .targets
                .get(target)
                .is_none_or(|target| !Arc::ptr_eq(&target.table, row.table))
            {
                target = self.target_for(row.table)?;
            }
            let start = self.directories.len();
            self.directories.push_str(&row.table.name);
            match self.targets[target].router.route(
                &row.table.schema.record,
                row.bytes,
                row.time,
                &mut self.directories,
            ) {
                Ok(()) => self.routes.push((target, start..self.directories.len(), 0)),
                Err(Unroutable::Rejected(rejection)) => return Err(AppendError::Reject(rejection)),
                Err(Unroutable::Corrupt) => {
                    return Err(Error::bug("a row does not match its table").into());
                }
            }
        }
        Ok(())
    }

    pub fn reject(&mut self, letter: &DeadLetter<'_>) -> Result<()> {
        self.spool.relieve()?;
        let directory = format!("{DEAD_LETTERS}/dt={}", letter.rejected_at.strftime("%F"));
        let mut files = self.files.lock();
        let file = files.prepare(&directory, None, || None)?;
        files.push(file, &letter.to_line());
        Ok(())
    }

    /// Takes over the files of another batch of the same [`TableRegistry`]. Those of one directory become one file.
    pub fn absorb(&mut self, other: Self) {
        self.absorbed.push(other.files);
        self.absorbed.extend(other.absorbed);
    }

    pub fn is_empty(&self) -> bool {
        self.size().files == 0
    }

    /// Whether it is time to roll, for files of `file_size` bytes.
    pub fn is_full(&self, file_size: u64) -> bool {
        self.fullness(file_size) >= 1.0
    }

    /// 1 when full. Batches that are going to be joined are full when their sum is.
    pub fn fullness(&self, file_size: u64) -> f64 {
        let Size {
            largest_file,
            bytes,
            blocks,
            files,
        } = self.size();
        let by_size = largest_file.max(bytes / FULL_FILES) as f64 / file_size.max(1) as f64;
        by_size
            .max(blocks as f64 / MOST_BLOCKS as f64)
            .max(files as f64 / MOST_FILES as f64)
    }

    /// Closes the files, as the outcome of `spans`. After an error, read those offsets again.
    pub fn seal(self, epoch: u64, spans: BTreeMap<SourcePartition, Span>) -> Result<LakeBatch> {
        let parts = self.parts().map(|part| {
            let mut files = part.lock();
            files.flush()?;
            Ok(std::mem::replace(&mut *files, Files::new(&self.spool)))
        });
        let mut batch = LakeBatch::new(epoch, LakeChange::new(spans));
        batch.change.files = seal::join(parts.collect::<Result<_>>()?, &self.tables)?;
        Ok(batch)
    }

    fn parts(&self) -> impl Iterator<Item = &Arc<Mutex<Files>>> {
        std::iter::once(&self.files).chain(&self.absorbed)
    }

    fn size(&self) -> Size {
        self.parts()
            .map(|part| part.lock().size)
            .fold(Size::default(), |sum, part| Size {
                largest_file: sum.largest_file + part.largest_file,
                bytes: sum.bytes + part.bytes,
                blocks: sum.blocks + part.blocks,
                files: sum.files + part.files,
            })
    }

    fn target_for(&mut self, table: &Arc<Table>) -> Result<usize> {
        let known = self.by_table.get(&table.name).copied();
        if let Some(index) = known.filter(|&index| Arc::ptr_eq(&self.targets[index].table, table)) {
            return Ok(index);
        }
        let version = self.tables.version_of(table)?;
        let target = Target {
            table: table.clone(),
            router: version.router.clone(),
            version,
        };
        if let Some(index) = known {
            if self.routes.iter().any(|route| route.0 == index) {
                return Err(Error::bug(
                    "one message has rows of two versions of a table",
                ));
            }
            self.targets[index] = target;
            return Ok(index);
        }
        self.by_table.insert(table.name.clone(), self.targets.len());
        self.targets.push(target);
        Ok(self.targets.len() - 1)
    }
}
