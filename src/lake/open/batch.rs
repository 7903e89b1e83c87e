//! The batch that is being filled: it takes rows and dead letters, tells when it is full, and is sealed into files.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::files::{BatchSize, OpenFiles};
use super::routes::MessageRoutes;
use super::{AppendError, Spool, seal};
use crate::error::Result;
use crate::lake::{
    DEAD_LETTERS, DeadLetter, LakeBatch, LakeChange, NewFile, SourcePartition, Span, TableRegistry,
};
use crate::normalize::{EncodedRow, Rows};

/// A batch that is spread over many directories is full at this many times the size of one file.
const FULL_FILES: u64 = 8;
/// This bounds the memory in which a batch lists its blocks.
const MOST_BLOCKS: usize = 200_000;
/// This bounds the size of the batch's manifest.
const MOST_FILES: usize = 10_000;

/// The files that one thread is filling for one topic or load.
pub struct OpenBatch {
    tables: TableRegistry,
    spool: Arc<Spool>,
    /// Another thread locks these only when the memory budget runs out, to turn their pending rows into blocks.
    files: Arc<Mutex<OpenFiles>>,
    /// The files that were taken over from other batches.
    absorbed: Vec<Arc<Mutex<OpenFiles>>>,
    routes: MessageRoutes,
}

impl OpenBatch {
    pub(in crate::lake) fn new(tables: TableRegistry, spool: &Arc<Spool>) -> Self {
        let files = Arc::new(Mutex::new(OpenFiles::new(spool)));
        spool.register(&files);
        Self {
            tables,
            spool: spool.clone(),
            files,
            absorbed: Vec::new(),
            routes: MessageRoutes::default(),
        }
    }

    /// Starts another file in a directory after each `bytes`. This is for a batch that cannot end when it is full.
    pub fn with_file_limit(self, bytes: u64) -> Self {
        self.files.lock().file_limit = bytes.max(1);
        self
    }

    /// Appends all the rows of a message. After any error, it has appended none.
    pub fn append(&mut self, rows: &Rows) -> Result<(), AppendError> {
        self.append_rows(|| rows.iter())
    }

    /// Like [`Self::append`], for the rows that `rows` gives each time it is called.
    pub fn append_rows<'a, I>(&mut self, rows: impl Fn() -> I) -> Result<(), AppendError>
    where
        I: Iterator<Item = EncodedRow<'a>>,
    {
        self.spool.enforce_budget()?;
        self.route(rows())?;
        let routes = &mut self.routes;
        let mut files = self.files.lock();
        // Everything that can fail is done for all the rows before the first of them is pushed.
        for (row, route) in rows().zip(&mut routes.rows) {
            let table = &routes.tables[route.table];
            let directory = &routes.directories[route.directory.clone()];
            route.file = files.prepare(directory, Some(&table.version), || {
                table.router.period_end(row.time)
            })?;
        }
        for (row, route) in rows().zip(&routes.rows) {
            files.push(route.file, row.bytes);
        }
        routes.shrink();
        Ok(())
    }

    /// Checks that each row has a directory that can hold it, and appends nothing.
    pub fn route<'a>(
        &mut self,
        rows: impl Iterator<Item = EncodedRow<'a>>,
    ) -> Result<(), AppendError> {
        self.routes.find(&self.tables, rows)
    }

    /// Appends a dead letter.
    pub fn append_dead_letter(&mut self, letter: &DeadLetter<'_>) -> Result<()> {
        self.spool.enforce_budget()?;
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

    /// Whether it is time to commit, if files are to have `file_size` bytes.
    pub fn is_full(&self, file_size: u64) -> bool {
        self.fullness(file_size) >= 1.0
    }

    /// How full the batch is, where 1 is full. Batches that are going to be joined are full when their sum is 1.
    pub fn fullness(&self, file_size: u64) -> f64 {
        let size = self.size();
        let by_bytes =
            size.largest_file.max(size.bytes / FULL_FILES) as f64 / file_size.max(1) as f64;
        let by_blocks = size.blocks as f64 / MOST_BLOCKS as f64;
        let by_files = size.files as f64 / MOST_FILES as f64;
        by_bytes.max(by_blocks).max(by_files)
    }

    /// Closes the files, which hold what the offsets in `spans` gave. After an error, those must be read again.
    pub fn seal(self, epoch: u64, spans: BTreeMap<SourcePartition, Span>) -> Result<LakeBatch> {
        let mut change = LakeChange::new(spans);
        change.files = self.into_files()?;
        Ok(LakeBatch::new(epoch, change))
    }

    /// Closes the files, for a caller that makes the batch itself.
    pub fn into_files(self) -> Result<Vec<NewFile>> {
        let mut parts = Vec::new();
        for part in self.parts() {
            let mut files = part.lock();
            files.flush()?;
            parts.push(std::mem::replace(&mut *files, OpenFiles::new(&self.spool)));
        }
        seal::join(parts, &self.tables)
    }

    fn parts(&self) -> impl Iterator<Item = &Arc<Mutex<OpenFiles>>> {
        std::iter::once(&self.files).chain(&self.absorbed)
    }

    fn size(&self) -> BatchSize {
        let mut sum = BatchSize::default();
        for part in self.parts() {
            let size = part.lock().size;
            // The largest files of the parts may be of one directory, and would then be joined.
            sum.largest_file += size.largest_file;
            sum.bytes += size.bytes;
            sum.blocks += size.blocks;
            sum.files += size.files;
        }
        sum
    }
}
