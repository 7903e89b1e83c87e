//! Makes the bytes of a sealed file from its blocks, one chunk at a time, so that the whole is never in memory.

use std::io;
use std::sync::Arc;

use bytes::Bytes;

use super::block_buffer::BlockBuffer;
use super::encoding_pool;
use super::files::{BlockContent, BufferedBlock};
use crate::lake::TableVersion;
use crate::lake::format::FileEncoder;
use crate::storage::FileContent;

/// A file is uploaded in chunks of about this size.
const CHUNK_BYTES: usize = 256 << 10;

/// The blocks of one file, from every thread that had some.
pub(super) struct SealedFile {
    /// The version of the table that the file is written in. A file of dead letters has none.
    pub version: Option<Arc<TableVersion>>,
    pub blocks: Vec<(Arc<BlockBuffer>, BufferedBlock)>,
    /// An estimate, since some blocks are only encoded during the upload.
    pub size: u64,
}

/// One pass over a sealed file, which gives its bytes in chunks.
struct FileChunks {
    file: Arc<SealedFile>,
    /// A file of rows has one from its first chunk to its last.
    encoder: Option<FileEncoder>,
    next_block: usize,
    /// The current block, as it was read from its buffer.
    block: Vec<u8>,
}

impl SealedFile {
    /// Each call starts from the beginning, so a failed upload can be repeated.
    pub(crate) fn content(self: &Arc<Self>) -> FileContent {
        let chunks = FileChunks {
            file: self.clone(),
            encoder: None,
            next_block: 0,
            block: Vec::new(),
        };
        FileContent {
            size: self.size,
            chunks: encoding_pool::stream(chunks),
        }
    }
}

impl Iterator for FileChunks {
    type Item = io::Result<Bytes>;

    fn next(&mut self) -> Option<Self::Item> {
        let has_more = self.next_block < self.file.blocks.len();
        has_more.then(|| self.make_chunk().map_err(io::Error::other))
    }
}

impl FileChunks {
    fn make_chunk(&mut self) -> anyhow::Result<Bytes> {
        let mut chunk = Vec::with_capacity((self.file.size as usize).min(2 * CHUNK_BYTES));
        if self.next_block == 0
            && let Some(version) = &self.file.version
        {
            self.encoder = Some(FileEncoder::begin(&version.encoder, &mut chunk));
        }
        // A chunk has at least one block, however large the header is.
        loop {
            self.put_next_block(&mut chunk)?;
            self.next_block += 1;
            if self.next_block == self.file.blocks.len() {
                if let Some(encoder) = self.encoder.take() {
                    encoder.finish(&mut chunk)?;
                }
                return Ok(chunk.into());
            }
            if chunk.len() >= CHUNK_BYTES {
                return Ok(chunk.into());
            }
        }
    }

    fn put_next_block(&mut self, chunk: &mut Vec<u8>) -> anyhow::Result<()> {
        let (buffer, block) = &self.file.blocks[self.next_block];
        let (Some(encoder), Some(file_version)) = (&mut self.encoder, &self.file.version) else {
            // Dead letters are finished lines.
            return Ok(buffer.read(&block.range, chunk)?);
        };
        self.block.clear();
        buffer.read(&block.range, &mut self.block)?;
        match &block.content {
            BlockContent::Encoded => encoder.put_block(&self.block, chunk)?,
            BlockContent::PastAvro(past) => {
                past.upgrade(
                    self.block.as_slice(),
                    &file_version.table.schema,
                    |rows, count| Ok(encoder.put_rows(rows, count, chunk)?),
                )?;
            }
            BlockContent::Rows { version, count } if Arc::ptr_eq(version, file_version) => {
                encoder.put_rows(&self.block, *count, chunk)?;
            }
            // Only rows for JSON wait unencoded, and a line keeps the columns of its own version.
            BlockContent::Rows { version, count } => {
                let mut lines = Vec::new();
                version
                    .encoder
                    .encode_block(&self.block, *count, &mut lines)?;
                encoder.put_block(&lines, chunk)?;
            }
        }
        Ok(())
    }
}
