//! Avro containers and JSON lines, both made from Avro row bytes.
//!
//! A file is a header followed by blocks that do not depend on each other, so an open file holds no encoder state,
//! and blocks encoded on different threads can be joined.

mod compress;
mod java;
mod json;
mod past;
mod settings;
mod shown;

use std::cell::RefCell;

pub use json::JsonPrinter;
pub use past::{FieldStore, PastVersion};
pub use settings::*;
pub use shown::RowJoiner;

use crate::avro::binary::{BinaryReader, Corrupt, put_bytes, put_long};
use crate::table::{Audience, Schema};

/// How many bytes of rows make a good block. It is also Java's default.
pub const BLOCK_BYTES: usize = 64_000;

#[derive(Debug, thiserror::Error)]
pub enum EncodeError {
    #[error(transparent)]
    Row(#[from] Corrupt),
    #[error("could not compress a block: {0}")]
    Compress(#[from] std::io::Error),
}

/// Encodes the rows of one schema, for any number of files and threads.
#[derive(Debug)]
pub struct BlockEncoder {
    codec: Codec,
    header: Vec<u8>,
    body: Body,
}

#[derive(Debug)]
enum Body {
    Avro { sync: [u8; 16] },
    Json(JsonPrinter),
}

thread_local! {
    static LINES: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

impl BlockEncoder {
    pub fn new(encoding: FileFormat, schema: &Schema) -> Self {
        let codec = encoding.codec;
        match encoding.format {
            FormatKind::Avro => {
                let sync = uuid::Uuid::new_v4().into_bytes();
                Self {
                    codec,
                    header: avro_header(schema, codec, &sync),
                    body: Body::Avro { sync },
                }
            }
            FormatKind::Json => {
                let printer = JsonPrinter::new(&schema.record, encoding.json_style);
                Self {
                    codec,
                    header: Vec::new(),
                    body: Body::Json(printer),
                }
            }
        }
    }

    /// What each file starts with. Empty for JSON.
    pub fn header(&self) -> &[u8] {
        &self.header
    }

    /// Whether a block is larger than its rows.
    pub fn expands(&self) -> bool {
        matches!((&self.body, self.codec), (Body::Json(_), Codec::None))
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
        match &self.body {
            Body::Avro { sync } => compress::with_compressed(self.codec, rows, |block| {
                put_long(out, count as i64);
                put_bytes(out, block);
                out.extend_from_slice(sync);
            })?,
            Body::Json(printer) if self.codec == Codec::None => {
                put_lines(printer, rows, count, out)?
            }
            Body::Json(printer) => LINES.with_borrow_mut(|lines| -> Result<(), EncodeError> {
                lines.clear();
                lines.shrink_to(compress::KEPT_SCRATCH_BYTES);
                put_lines(printer, rows, count, lines)?;
                Ok(compress::with_compressed(self.codec, lines, |block| {
                    out.extend_from_slice(block)
                })?)
            })?,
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

fn avro_header(schema: &Schema, codec: Codec, sync: &[u8; 16]) -> Vec<u8> {
    let codec = match codec {
        Codec::None => "null",
        Codec::Snappy => "snappy",
        Codec::Zstd => "zstandard",
        Codec::Deflate | Codec::Gzip => "deflate",
    };
    let text = schema.to_avro(Audience::File).to_string();
    let extra = schema
        .file_header
        .iter()
        .map(|(key, value)| (key.as_str(), value.as_str()));
    let mut header = b"Obj\x01".to_vec();
    put_long(&mut header, 2 + extra.len() as i64);
    for (key, value) in [("avro.schema", text.as_str()), ("avro.codec", codec)]
        .into_iter()
        .chain(extra)
    {
        put_bytes(&mut header, key.as_bytes());
        put_bytes(&mut header, value.as_bytes());
    }
    put_long(&mut header, 0);
    header.extend_from_slice(sync);
    header
}

#[cfg(test)]
mod tests;
