//! The open files of one batch: for each directory, its blocks so far and the rows of its next block.

use std::cell::RefCell;
use std::sync::Arc;

use foldhash::HashMap;

use super::spool::{Share, Spool, Tape};
use crate::lake::format::BLOCK_BYTES;
use crate::lake::{Error, Result, Version};

pub(super) struct Files {
    pub open: Vec<OpenFile>,
    pub tape: Tape,
    by_directory: HashMap<String, usize>,
    /// The file of the previous row, which is most often that of the next.
    latest: usize,
    share: Share,
    pub size: Size,
}

/// Pending rows are not counted, so a file can pass its size by one block.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Size {
    pub largest_file: u64,
    pub bytes: u64,
    pub blocks: usize,
    pub files: usize,
}

pub(super) struct OpenFile {
    pub directory: String,
    pub period_end: Option<i64>,
    pub blocks: Vec<Block>,
    pub records: u64,
    pub bytes: u64,
    /// What the pending rows follow. `None` for dead letters, which are lines already.
    pub version: Option<Arc<Version>>,
    pending: Vec<u8>,
    pending_records: usize,
}

/// A place on a tape.
pub(super) struct Block {
    pub version: Option<Arc<Version>>,
    pub position: usize,
    pub length: usize,
}

thread_local! {
    static ENCODED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

impl Files {
    pub fn new(spool: &Arc<Spool>) -> Self {
        let (open, by_directory, size) = Default::default();
        Self { open, tape: Tape::new(spool), by_directory, latest: 0, share: Share::new(spool), size }
    }

    pub fn pending_bytes(&self) -> usize {
        self.share.bytes
    }

    /// Finds or opens a directory's file, and leaves it ready to take a record of `version`.
    #[inline]
    pub fn prepare(
        &mut self,
        directory: &str,
        version: Option<&Arc<Version>>,
        period_end: impl FnOnce() -> Option<i64>,
    ) -> Result<usize> {
        if self.open.get(self.latest).is_none_or(|file| file.directory != directory) {
            let known = self.by_directory.get(directory).copied();
            self.latest = known.unwrap_or_else(|| self.add(directory, period_end()));
        }
        let file = &self.open[self.latest];
        if file.pending.len() >= BLOCK_BYTES || file.version.as_ref().map(Arc::as_ptr) != version.map(Arc::as_ptr) {
            self.end_block(self.latest, 2 * BLOCK_BYTES)?;
            self.open[self.latest].version = version.cloned();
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
        let (blocks, records, bytes, version, pending, pending_records) = Default::default();
        let directory = directory.to_owned();
        self.by_directory.insert(directory.clone(), self.open.len());
        self.open.push(OpenFile { directory, period_end, blocks, records, bytes, version, pending, pending_records });
        self.size.files += 1;
        self.open.len() - 1
    }

    /// After an error the rows are still pending.
    fn end_block(&mut self, file: usize, capacity_kept: usize) -> Result<()> {
        let file = &mut self.open[file];
        if file.pending_records > 0 {
            let (position, length) = match &file.version {
                None => (self.tape.write(&file.pending)?, file.pending.len()),
                Some(version) => ENCODED.with_borrow_mut(|block| -> Result<_> {
                    block.clear();
                    block.shrink_to(16 * BLOCK_BYTES);
                    let encoded = version.encoder.encode_block(&file.pending, file.pending_records, block);
                    encoded.map_err(|error| Error::Internal(error.to_string()))?;
                    Ok((self.tape.write(block)?, block.len()))
                })?,
            };
            file.blocks.push(Block { version: file.version.clone(), position, length });
            file.records += std::mem::take(&mut file.pending_records) as u64;
            file.bytes += length as u64;
            self.size.largest_file = self.size.largest_file.max(file.bytes);
            self.size.bytes += length as u64;
            self.size.blocks += 1;
        }
        let before = file.pending.capacity();
        file.pending.clear();
        file.pending.shrink_to(capacity_kept);
        self.share.resize(before, file.pending.capacity());
        Ok(())
    }
}
