//! Encodes rows as blocks that stand alone: the blocks of an Avro container, or runs of JSON lines.

use std::cell::RefCell;
use std::sync::Arc;

use super::compress::{KEPT_SCRATCH_BYTES, with_compressed};
use super::{Codec, FileFormat, FormatKind, JsonPrinter};
use crate::avro::binary::{BinaryReader, Corrupt, put_bytes, put_long};
use crate::avro::container::MAGIC;
use crate::table::{Audience, Schema};

/// How many bytes of rows make a good block. It is also the default of Avro's Java library.
pub(crate) const BLOCK_BYTES: usize = 64_000;

/// The random bytes that end an Avro file's header and each of its blocks.
pub(super) type SyncMarker = [u8; 16];

/// Why rows could not be encoded.
#[derive(Debug, thiserror::Error)]
pub enum EncodeError {
    #[error(transparent)]
    Row(#[from] Corrupt),
    #[error("could not compress a block: {0}")]
    Compress(#[from] std::io::Error),
}

/// Encodes the rows of one schema as blocks, for any number of files and threads. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct BlockEncoder {
    format: FileFormat,
    header: Arc<[u8]>,
    blocks: BlockKind,
}

/// The kind of block that an encoder makes, with what it needs to make one.
#[derive(Clone, Debug)]
enum BlockKind {
    Avro(SyncMarker),
    Json(Arc<JsonPrinter>),
}

thread_local! {
    /// The lines of a JSON block, between their printing and their compression.
    static LINES: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

impl BlockEncoder {
    pub fn new(format: FileFormat, schema: &Schema) -> Self {
        let (header, blocks) = match format.format {
            FormatKind::Avro => {
                let sync = uuid::Uuid::new_v4().into_bytes();
                (
                    avro_header(schema, format.codec, &sync),
                    BlockKind::Avro(sync),
                )
            }
            FormatKind::Json => {
                let printer = JsonPrinter::new(&schema.record, format.json_style);
                (Vec::new(), BlockKind::Json(Arc::new(printer)))
            }
        };
        Self {
            format,
            header: header.into(),
            blocks,
        }
    }

    pub(super) fn format(&self) -> FileFormat {
        self.format
    }

    /// The marker that ends each block, if the blocks are Avro.
    pub(super) fn sync_marker(&self) -> Option<SyncMarker> {
        match self.blocks {
            BlockKind::Avro(sync) => Some(sync),
            BlockKind::Json(_) => None,
        }
    }

    /// Whether both make Avro blocks for the same header, so that one file can hold them as they are.
    pub(crate) fn shares_avro_header_with(&self, other: &Self) -> bool {
        self.sync_marker().is_some() && self.sync_marker() == other.sync_marker()
    }

    /// The bytes that must come before the blocks for them to be read. JSON has none.
    pub fn header(&self) -> &[u8] {
        &self.header
    }

    /// Whether a block is much larger than its rows, so that it is better made as late as possible.
    pub fn expands(&self) -> bool {
        match self.blocks {
            BlockKind::Avro(_) => false,
            BlockKind::Json(_) => self.format.codec == Codec::None,
        }
    }

    /// Appends one block, made of the `count` rows that lie end to end in `rows`.
    pub fn encode_block(
        &self,
        rows: &[u8],
        count: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        if count == 0 {
            return Ok(());
        }
        let codec = self.format.codec;
        match &self.blocks {
            BlockKind::Avro(sync) => with_compressed(codec, rows, |block| {
                put_long(out, count as i64);
                put_bytes(out, block);
                out.extend_from_slice(sync);
            })?,
            BlockKind::Json(printer) if codec == Codec::None => {
                put_lines(printer, rows, count, out)?
            }
            BlockKind::Json(printer) => {
                LINES.with_borrow_mut(|lines| -> Result<(), EncodeError> {
                    lines.clear();
                    lines.shrink_to(KEPT_SCRATCH_BYTES);
                    put_lines(printer, rows, count, lines)?;
                    with_compressed(codec, lines, |block| out.extend_from_slice(block))?;
                    Ok(())
                })?
            }
        }
        Ok(())
    }
}

fn put_lines(
    printer: &JsonPrinter,
    rows: &[u8],
    count: usize,
    out: &mut Vec<u8>,
) -> Result<(), Corrupt> {
    let mut reader = BinaryReader(rows);
    for _ in 0..count {
        printer.put_line(&mut reader, out)?;
    }
    if reader.0.is_empty() {
        Ok(())
    } else {
        Err(Corrupt)
    }
}

pub(super) fn avro_header(schema: &Schema, codec: Codec, sync: &SyncMarker) -> Vec<u8> {
    let codec = match codec {
        Codec::None => "null",
        Codec::Snappy => "snappy",
        Codec::Zstd => "zstandard",
        Codec::Deflate | Codec::Gzip => "deflate",
    };
    let text = schema.to_avro(Audience::File).to_string();
    let mut entries = vec![("avro.schema", text.as_str()), ("avro.codec", codec)];
    for (key, value) in &schema.file_header {
        entries.push((key, value));
    }
    let mut header = MAGIC.to_vec();
    put_long(&mut header, entries.len() as i64);
    for (key, value) in entries {
        put_bytes(&mut header, key.as_bytes());
        put_bytes(&mut header, value.as_bytes());
    }
    put_long(&mut header, 0);
    header.extend_from_slice(sync);
    header
}
