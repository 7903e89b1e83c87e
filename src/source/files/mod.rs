//! Cuts a file into messages, in constant memory. What kind of file it is shows in its first bytes.

mod chunk;
mod json;
mod page;
mod window;
mod xml;

use std::io::{BufReader, Cursor, Read};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
pub use chunk::{Chunk, MessagePart, TextPosition};
use window::Window;

use crate::avro::container;
use crate::avro::container::Container;
use crate::normalize::SchemaText;
use crate::normalize::limits::MESSAGE_BYTES;
use crate::normalize::syntax::WriterSchema;

/// A chunk is one thread's share of work. At this size it stays in the core's cache.
const CHUNK_BYTES: usize = 256 << 10;
/// The entities of a large OData document travel in small documents of about this size.
const GROUP_BYTES: usize = 32 << 10;
const UTF8_BOM: &[u8] = b"\xef\xbb\xbf";

pub type ByteReader<'a> = Box<dyn Read + Send + 'a>;

pub struct FileSplitter<'a> {
    kind: Kind<'a>,
    /// How many messages have been cut so far.
    messages: i64,
    first_message: i64,
}

enum Kind<'a> {
    Json(Window<'a>, json::JsonSplitter),
    Xml(Window<'a>, Box<xml::XmlSplitter>),
    Avro(Container<BufReader<ByteReader<'a>>>, Arc<WriterSchema>),
    /// One framed Avro message, until it is taken.
    Binary(Option<Vec<u8>>),
}

impl<'a> FileSplitter<'a> {
    /// With `odata`, a large JSON document may be a page of entities. Messages are numbered from `first_message`.
    pub fn open(input: ByteReader<'a>, odata: bool, first_message: i64) -> anyhow::Result<Self> {
        let (start, input) = peek(decompressed(input)?)?;
        let kind = match start.as_slice() {
            start if start.starts_with(container::MAGIC) => {
                let container = Container::open(BufReader::with_capacity(CHUNK_BYTES, input))?;
                let schema =
                    WriterSchema::parse(container.schema().clone()).context("its Avro schema")?;
                Kind::Avro(container, Arc::new(schema))
            }
            [b'P', b'A', b'R', b'1', ..]
            | [b'O', b'R', b'C', ..0x20, ..]
            | [b'S', b'E', b'Q', ..0x20, ..] => {
                bail!(
                    "Parquet, ORC and sequence files cannot be read; export the data as Avro or JSON"
                )
            }
            [0 | 1, ..] | [0xc3, 1, ..] | [b'a', b't', b'M', b'S', b'G', ..] => {
                let mut message = Vec::new();
                input
                    .take(MESSAGE_BYTES as u64 + 1)
                    .read_to_end(&mut message)?;
                ensure!(
                    message.len() <= MESSAGE_BYTES,
                    "a binary message of more than {} MiB",
                    MESSAGE_BYTES >> 20
                );
                Kind::Binary(Some(message))
            }
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
                let mut window = Window::new(
                    Box::new(encoding_rs_io::DecodeReaderBytes::new(input)),
                    CHUNK_BYTES,
                );
                window.skip(UTF8_BOM)?;
                xml::skip_declaration(&mut window)?;
                Kind::text(window, odata, GROUP_BYTES)?
            }
            _ => Kind::text(Window::new(input, CHUNK_BYTES), odata, GROUP_BYTES)?,
        };
        Ok(Self {
            kind,
            messages: first_message,
            first_message,
        })
    }

    /// Whether the file may be an OData page. Ask before the first chunk.
    pub fn may_be_page(&mut self) -> bool {
        match &mut self.kind {
            Kind::Json(window, _) => page::has_entities(window),
            kind => matches!(kind, Kind::Xml(..)),
        }
    }

    /// The schema in a container's header.
    pub fn declared_schema(&self) -> Option<&SchemaText> {
        if let Kind::Avro(container, _) = &self.kind {
            Some(container.schema())
        } else {
            None
        }
    }

    /// Fills an empty `chunk`, and tells whether the file has ended. After an error the chunk holds what came before
    /// it, and the file cannot be read further.
    pub fn fill(&mut self, chunk: &mut Chunk) -> anyhow::Result<bool> {
        (chunk.next_message, chunk.first_message_of_file) = (self.messages, self.first_message);
        let result = self.kind.fill(chunk);
        chunk.is_collection |= matches!(self.kind, Kind::Avro(..));
        self.messages = chunk.next_message;
        result
    }
}

impl<'a> Kind<'a> {
    fn text(mut window: Window<'a>, odata: bool, group_bytes: usize) -> anyhow::Result<Self> {
        window.skip(UTF8_BOM)?;
        Ok(match window.skip_space()? {
            Some(b'<') => Self::Xml(window, Box::new(xml::XmlSplitter::new(group_bytes))),
            _ => Self::Json(
                window,
                json::JsonSplitter::new(odata.then_some(group_bytes)),
            ),
        })
    }

    fn fill(&mut self, chunk: &mut Chunk) -> anyhow::Result<bool> {
        while chunk.size() < CHUNK_BYTES {
            let more = match self {
                Self::Json(window, _) | Self::Xml(window, _) if window.would_wait(chunk) => break,
                Self::Json(window, splitter) => splitter.cut(window, chunk)?,
                Self::Xml(window, splitter) => splitter.cut(window, chunk)?,
                Self::Avro(container, schema) => container
                    .next_block()?
                    .map(|block| chunk.push_block(schema, block))
                    .is_some(),
                Self::Binary(message) => message
                    .take()
                    .map(|bytes| chunk.push(TextPosition::START, &bytes))
                    .is_some(),
            };
            if !more {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Cuts a rejected text message as finely as it allows, so that a fault in one part rejects that part alone:
/// a line into its documents, and with `odata` a page into its entities.
pub fn split_finely(message: &[u8], odata: bool) -> Option<Chunk> {
    message.first().filter(|first| b"{<".contains(first))?;
    let mut kind = Kind::text(Window::new(Box::new(message), message.len() + 1), odata, 0).ok()?;
    let mut chunk = Chunk::default();
    while match &mut kind {
        Kind::Json(window, splitter) => splitter.cut_finely(window, &mut chunk).ok()?,
        Kind::Xml(window, splitter) => splitter.cut(window, &mut chunk).ok()?,
        Kind::Avro(..) | Kind::Binary(_) => false,
    } {}
    Some(chunk)
}

/// The first bytes of `input`, and all of it again.
fn peek(mut input: ByteReader<'_>) -> std::io::Result<(Vec<u8>, ByteReader<'_>)> {
    let mut start = Vec::new();
    input.by_ref().take(5).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(input))))
}

/// Unwraps gzip and zstd.
pub fn decompressed(input: ByteReader<'_>) -> std::io::Result<ByteReader<'_>> {
    let (start, input) = peek(input)?;
    Ok(match start.as_slice() {
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(input)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::new(input)?),
        _ => input,
    })
}

#[cfg(test)]
mod tests;
