//! The open files of one batch: for each directory, its blocks so far and the pending rows of its next block.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use super::block_buffer::BlockBuffer;
use super::spool::{PendingReservation, Spool};
use crate::error::{Error, Result};
use crate::lake::TableVersion;
use crate::lake::format::{BLOCK_BYTES, FieldStore, PastVersion};

/// Uncompressed JSON is several times as large as the rows that it is made of, so they wait as rows and are printed
/// during the upload. One block in this many is printed at once, which tells how large the others will be.
const BLOCKS_PER_SAMPLE: usize = 16;

/// The files that one thread has open in one batch, and the buffer that holds the blocks of them all.
pub(super) struct OpenFiles {
    pub files: Vec<OpenFile>,
    pub buffer: BlockBuffer,
    file_by_directory: HashMap<String, usize>,
    /// The file of the previous row, which is most often that of the next.
    latest: usize,
    reservation: PendingReservation,
    pub past_fields: FieldStore,
    pub size: BatchSize,
    /// Once a directory's file has this many bytes, another is started.
    pub file_limit: u64,
}

/// How much a batch holds. Pending rows are not counted, so a file can pass its size by one block.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct BatchSize {
    pub largest_file: u64,
    pub bytes: u64,
    pub blocks: usize,
    pub files: usize,
}

/// What one thread has gathered for one file.
#[derive(Default)]
pub(super) struct OpenFile {
    pub directory: String,
    /// How many files of this directory came before it in the batch.
    pub number: usize,
    /// When the directory's period of time ends, if it has one.
    pub period_end: Option<i64>,
    pub blocks: Vec<BufferedBlock>,
    /// How many rows or dead letters the blocks hold.
    pub records: u64,
    /// The size of the blocks in the file, which is an estimate for those that are not encoded yet.
    pub bytes: u64,
    /// The version of the table that the pending rows have. Dead letters have none, and arrive as finished lines.
    pub version: Option<Arc<TableVersion>>,
    /// The blocks before this index are of earlier versions.
    first_block_of_version: usize,
    pending: Vec<u8>,
    pending_records: usize,
    expansion: ExpansionSample,
}

/// How much larger encoding has made the rows of the current version.
#[derive(Default)]
struct ExpansionSample {
    rows: u64,
    added_bytes: u64,
}

/// One block of a file, as it waits in a [`BlockBuffer`].
pub(super) struct BufferedBlock {
    pub range: Range<usize>,
    pub content: BlockContent,
}

/// What a block's bytes are, which decides how they get into the file.
pub(super) enum BlockContent {
    /// They are ready for the file: Avro of its current version, JSON of any version, or dead letters.
    Encoded,
    /// They are Avro of an earlier version, and must be upgraded, since an Avro file has one schema.
    PastAvro(Arc<PastVersion>),
    /// They are `count` rows that have yet to be encoded.
    Rows {
        version: Arc<TableVersion>,
        count: usize,
    },
}

thread_local! {
    /// A block between its encoding and its copying into a buffer.
    static ENCODED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

impl OpenFiles {
    pub(crate) fn new(spool: &Arc<Spool>) -> Self {
        Self {
            files: Vec::new(),
            buffer: BlockBuffer::new(spool),
            file_by_directory: HashMap::default(),
            latest: 0,
            reservation: PendingReservation::new(spool),
            past_fields: FieldStore::default(),
            size: BatchSize::default(),
            file_limit: u64::MAX,
        }
    }

    /// The memory that the pending rows of all the files take.
    pub(crate) fn pending_bytes(&self) -> usize {
        self.reservation.bytes()
    }

    /// Finds or opens a directory's file, leaves it ready to take a record of `version`, and returns its index.
    #[inline]
    pub(crate) fn prepare(
        &mut self,
        directory: &str,
        version: Option<&Arc<TableVersion>>,
        period_end: impl FnOnce() -> Option<i64>,
    ) -> Result<usize> {
        let latest = self.files.get(self.latest);
        if latest.is_none_or(|file| file.directory != directory) {
            let known = self.file_by_directory.get(directory).copied();
            self.latest = known.unwrap_or_else(|| self.add(directory, period_end()));
        }
        if self.files[self.latest].bytes >= self.file_limit {
            let OpenFile {
                number, period_end, ..
            } = self.files[self.latest];
            self.end_block(self.latest, 0)?;
            self.latest = self.add(directory, period_end);
            self.files[self.latest].number = number + 1;
        }
        let file = &self.files[self.latest];
        let is_new_version = file.version.as_ref().map(Arc::as_ptr) != version.map(Arc::as_ptr);
        if file.pending.len() >= BLOCK_BYTES || is_new_version {
            self.end_block(self.latest, 2 * BLOCK_BYTES)?;
            if is_new_version {
                self.files[self.latest].change_version(version, &self.past_fields);
            }
        }
        Ok(self.latest)
    }

    /// Appends a record to a file that [`Self::prepare`] has made ready.
    #[inline]
    pub(crate) fn push(&mut self, file: usize, record: &[u8]) {
        let file = &mut self.files[file];
        let before = file.pending.capacity();
        file.pending.extend_from_slice(record);
        file.pending_records += 1;
        self.reservation.resize(before, file.pending.capacity());
    }

    /// Turns all pending rows into blocks, and frees their memory.
    pub(crate) fn flush(&mut self) -> Result<()> {
        (0..self.files.len()).try_for_each(|file| self.end_block(file, 0))
    }

    fn add(&mut self, directory: &str, period_end: Option<i64>) -> usize {
        self.file_by_directory
            .insert(directory.to_owned(), self.files.len());
        self.files.push(OpenFile {
            directory: directory.to_owned(),
            period_end,
            ..OpenFile::default()
        });
        self.size.files += 1;
        self.files.len() - 1
    }

    /// Turns a file's pending rows into a block. After an error the rows are still pending.
    fn end_block(&mut self, file: usize, capacity_kept: usize) -> Result<()> {
        let file = &mut self.files[file];
        if file.pending_records > 0 {
            let bytes = file.write_block(&mut self.buffer)?;
            file.records += std::mem::take(&mut file.pending_records) as u64;
            file.bytes += bytes;
            self.size.largest_file = self.size.largest_file.max(file.bytes);
            self.size.bytes += bytes;
            self.size.blocks += 1;
        }
        let before = file.pending.capacity();
        file.pending.clear();
        file.pending.shrink_to(capacity_kept);
        self.reservation.resize(before, file.pending.capacity());
        Ok(())
    }
}

impl OpenFile {
    /// Goes on to another version of the table. There must be no pending rows.
    ///
    /// A file may see thousands of versions, each as large as the table is wide. So its encoded blocks do not hold the
    /// old version, but only what it takes to read them.
    pub(crate) fn change_version(
        &mut self,
        version: Option<&Arc<TableVersion>>,
        fields: &FieldStore,
    ) {
        if let (Some(old), Some(new)) = (&self.version, version)
            && old.encoder.shares_avro_header_with(&new.encoder)
        {
            self.version = Some(new.clone());
            return;
        }
        if let Some(old) = &self.version
            && let Some(past) = fields.remember(&old.table.schema, &old.encoder)
        {
            let past = Arc::new(past);
            for block in &mut self.blocks[self.first_block_of_version..] {
                if matches!(block.content, BlockContent::Encoded) {
                    block.content = BlockContent::PastAvro(past.clone());
                }
            }
        }
        self.version = version.cloned();
        self.first_block_of_version = self.blocks.len();
        self.expansion = ExpansionSample::default();
    }

    /// Writes the pending rows to `buffer` as a block, and returns how many bytes that will add to the file.
    fn write_block(&mut self, buffer: &mut BlockBuffer) -> Result<u64> {
        let count = self.pending_records;
        let is_sample =
            self.expansion.rows == 0 || self.blocks.len().is_multiple_of(BLOCKS_PER_SAMPLE);
        let (range, content, bytes) = match &self.version {
            None => (
                buffer.write(&self.pending)?,
                BlockContent::Encoded,
                self.pending.len() as u64,
            ),
            Some(version) if version.encoder.expands() && !is_sample => {
                // Most of what printing adds is names, so the estimate goes by rows rather than by bytes.
                let added = count as u64 * self.expansion.added_bytes / self.expansion.rows;
                let content = BlockContent::Rows {
                    version: version.clone(),
                    count,
                };
                (
                    buffer.write(&self.pending)?,
                    content,
                    self.pending.len() as u64 + added,
                )
            }
            Some(version) => {
                let range = ENCODED.with_borrow_mut(|block| {
                    block.clear();
                    block.shrink_to(16 * BLOCK_BYTES);
                    version
                        .encoder
                        .encode_block(&self.pending, count, block)
                        .map_err(Error::bug)?;
                    buffer.write(block)
                })?;
                let length = range.len();
                self.expansion.rows += count as u64;
                self.expansion.added_bytes += length.saturating_sub(self.pending.len()) as u64;
                (range, BlockContent::Encoded, length as u64)
            }
        };
        self.blocks.push(BufferedBlock { range, content });
        Ok(bytes)
    }
}
