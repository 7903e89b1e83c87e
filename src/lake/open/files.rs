//! The open files of one batch: for each directory, its blocks so far and the rows of its next block.

use std::cell::RefCell;
use std::sync::Arc;

use foldhash::HashMap;

use super::spool::{Share, Spool, Tape};
use crate::error::{Error, Result};
use crate::lake::TableVersion;
use crate::lake::format::{BLOCK_BYTES, FieldStore, PastVersion};

/// Plain JSON is several times as large as the rows that it is made of, so they wait as rows and are printed on their
/// way out. One block in this many is printed at once, which tells how large the others will be.
const SAMPLED_BLOCKS: usize = 16;

pub(super) struct Files {
    pub open: Vec<OpenFile>,
    pub tape: Tape,
    by_directory: HashMap<String, usize>,
    /// The file of the previous row, which is most often that of the next.
    latest: usize,
    share: Share,
    past_fields: FieldStore,
    pub size: Size,
    /// A directory's file that has this many bytes is followed by another.
    pub file_limit: u64,
}

/// Pending rows are not counted, so a file can pass its size by one block.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Size {
    pub largest_file: u64,
    pub bytes: u64,
    pub blocks: usize,
    pub files: usize,
}

#[derive(Default)]
pub(super) struct OpenFile {
    pub directory: String,
    /// How many files of this directory came before it.
    pub number: usize,
    pub period_end: Option<i64>,
    pub blocks: Vec<Block>,
    pub records: u64,
    pub bytes: u64,
    /// What the pending rows follow. `None` for dead letters, which are lines already.
    pub version: Option<Arc<TableVersion>>,
    pending: Vec<u8>,
    pending_records: usize,
    /// Of this version's blocks that were encoded at once: their rows, and the bytes that encoding added.
    sampled: (u64, u64),
}

/// A place on a tape.
pub(super) struct Block {
    /// `None` for dead letters, and for encoded rows once their file has gone on to another version.
    pub version: Option<Arc<TableVersion>>,
    /// Stands for that version then, if the block is Avro.
    pub past: Option<Arc<PastVersion>>,
    pub position: usize,
    pub length: usize,
    /// How many rows it is, if they have yet to be encoded.
    pub bare_rows: Option<usize>,
}

thread_local! {
    static ENCODED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

impl Files {
    pub fn new(spool: &Arc<Spool>) -> Self {
        let (open, by_directory, size) = Default::default();
        Self {
            open,
            tape: Tape::new(spool),
            by_directory,
            latest: 0,
            share: Share::new(spool),
            past_fields: FieldStore::default(),
            size,
            file_limit: u64::MAX,
        }
    }

    pub fn pending_bytes(&self) -> usize {
        self.share.bytes
    }

    /// Finds or opens a directory's file, and leaves it ready to take a record of `version`.
    #[inline]
    pub fn prepare(
        &mut self,
        directory: &str,
        version: Option<&Arc<TableVersion>>,
        period_end: impl FnOnce() -> Option<i64>,
    ) -> Result<usize> {
        if self
            .open
            .get(self.latest)
            .is_none_or(|file| file.directory != directory)
        {
            let known = self.by_directory.get(directory).copied();
            self.latest = known.unwrap_or_else(|| self.add(directory, period_end()));
        }
        if self.open[self.latest].bytes >= self.file_limit {
            let OpenFile {
                number, period_end, ..
            } = self.open[self.latest];
            self.end_block(self.latest, 0)?;
            self.latest = self.add(directory, period_end);
            self.open[self.latest].number = number + 1;
        }
        let file = &self.open[self.latest];
        let is_new_version = file.version.as_ref().map(Arc::as_ptr) != version.map(Arc::as_ptr);
        if file.pending.len() >= BLOCK_BYTES || is_new_version {
            self.end_block(self.latest, 2 * BLOCK_BYTES)?;
            let file = &mut self.open[self.latest];
            if is_new_version {
                file.release_version(&self.past_fields);
                (file.version, file.sampled) = (version.cloned(), (0, 0));
            }
        }
        Ok(self.latest)
    }

    #[inline]
    pub fn push(&mut self, file: usize, record: &[u8]) {
        let file = &mut self.open[file];
        let before = file.pending.capacity();
        file.pending.extend_from_slice(record);
        file.pending_records += 1;
        self.share.resize(before, file.pending.capacity());
    }

    /// Turns all pending rows into blocks, and frees their memory.
    pub fn flush(&mut self) -> Result<()> {
        (0..self.open.len()).try_for_each(|file| self.end_block(file, 0))
    }

    fn add(&mut self, directory: &str, period_end: Option<i64>) -> usize {
        self.by_directory
            .insert(directory.to_owned(), self.open.len());
        self.open.push(OpenFile {
            directory: directory.to_owned(),
            period_end,
            ..OpenFile::default()
        });
        self.size.files += 1;
        self.open.len() - 1
    }

    /// After an error the rows are still pending.
    fn end_block(&mut self, file: usize, capacity_kept: usize) -> Result<()> {
        let file = &mut self.open[file];
        if file.pending_records > 0 {
            let bare_rows = file.may_wait().then_some(file.pending_records);
            let (position, length) = match file.version.as_ref().filter(|_| bare_rows.is_none()) {
                None => (self.tape.write(&file.pending)?, file.pending.len()),
                Some(version) => ENCODED.with_borrow_mut(|block| -> Result<_> {
                    block.clear();
                    block.shrink_to(16 * BLOCK_BYTES);
                    let encoded =
                        version
                            .encoder
                            .encode_block(&file.pending, file.pending_records, block);
                    encoded.map_err(|error| Error::bug(error.to_string()))?;
                    Ok((self.tape.write(block)?, block.len()))
                })?,
            };
            file.blocks.push(Block {
                version: file.version.clone(),
                past: None,
                position,
                length,
                bare_rows,
            });
            let bytes = if bare_rows.is_some() {
                file.guess_size()
            } else {
                file.note_size(length)
            };
            file.records += std::mem::take(&mut file.pending_records) as u64;
            file.bytes += bytes;
            self.size.largest_file = self.size.largest_file.max(file.bytes);
            self.size.bytes += bytes;
            self.size.blocks += 1;
        }
        let before = file.pending.capacity();
        file.pending.clear();
        file.pending.shrink_to(capacity_kept);
        self.share.resize(before, file.pending.capacity());
        Ok(())
    }
}

impl OpenFile {
    /// A file may see thousands of versions, each as large as the table is wide, so its blocks must not hold them.
    fn release_version(&mut self, fields: &FieldStore) {
        let Some(version) = self.version.take() else {
            return;
        };
        let past = fields
            .remember(&version.table.schema, &version.encoder)
            .map(Arc::new);
        let is_own = |block: &&mut Block| {
            block
                .version
                .as_ref()
                .is_some_and(|own| Arc::ptr_eq(own, &version))
        };
        for block in self
            .blocks
            .iter_mut()
            .rev()
            .take_while(is_own)
            .filter(|block| block.bare_rows.is_none())
        {
            (block.version, block.past) = (None, past.clone());
        }
    }

    /// Whether the pending rows may go on the tape as they are.
    fn may_wait(&self) -> bool {
        let is_sample = self.sampled.0 == 0 || self.blocks.len().is_multiple_of(SAMPLED_BLOCKS);
        !is_sample
            && self
                .version
                .as_ref()
                .is_some_and(|version| version.encoder.expands())
    }

    /// Most of what printing adds is names, so it goes by rows rather than by bytes.
    fn guess_size(&self) -> u64 {
        let (rows, added) = self.sampled;
        self.pending.len() as u64 + self.pending_records as u64 * added / rows
    }

    fn note_size(&mut self, encoded: usize) -> u64 {
        self.sampled.0 += self.pending_records as u64;
        self.sampled.1 += encoded.saturating_sub(self.pending.len()) as u64;
        encoded as u64
    }
}
