//! Cuts a file into messages, in constant memory. The file's first bytes show what kind of file it is.

mod chunk;
mod json;
mod page;
mod read_buffer;
mod xml;

use std::io::{BufReader, Read};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
pub(crate) use chunk::{Chunk, ChunkPiece, TextPosition};
use read_buffer::ReadBuffer;

use crate::avro::container::Container;
use crate::normalize::limits::MESSAGE_BYTES;
use crate::normalize::syntax::WriterSchema;
use crate::normalize::{InputKind, SchemaText, Syntax, UTF8_BOM};
use crate::storage::{decompressed, peek};

/// The size of a chunk, which one thread converts at a time. At this size it stays in the core's cache.
const CHUNK_BYTES: usize = 256 << 10;
/// The entities of a large OData document are cut into small documents of about this size.
const GROUP_BYTES: usize = 32 << 10;

/// The bytes of an input file, from wherever they come.
pub(crate) type ByteReader<'a> = Box<dyn Read + Send + 'a>;

/// What the JSON documents of a file may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum JsonContent {
    /// Each document is one message, however large.
    Messages,
    /// A document may be a page of entities, and a large one is cut into parts.
    ODataPages,
}

impl JsonContent {
    pub(crate) fn of(input: InputKind) -> Self {
        if input == InputKind::OData {
            Self::ODataPages
        } else {
            Self::Messages
        }
    }
}

/// Reads one file, and hands out its messages a chunk at a time.
pub(crate) struct FileSplitter<'a> {
    syntax: SyntaxSplitter<'a>,
    /// The number of the next message.
    messages: i64,
    first_message: i64,
}

/// The splitter for the syntax that the file has turned out to have.
enum SyntaxSplitter<'a> {
    Json(ReadBuffer<'a>, json::JsonSplitter),
    Xml(ReadBuffer<'a>, Box<xml::XmlSplitter>),
    Avro(Container<BufReader<ByteReader<'a>>>, Arc<WriterSchema>),
    /// One framed Avro message, until it is taken.
    Binary(Option<Vec<u8>>),
}

impl<'a> FileSplitter<'a> {
    /// Looks at the start of `input` to choose how to cut it. Its messages are numbered from `first_message`.
    pub(crate) fn open(
        input: ByteReader<'a>,
        json: JsonContent,
        first_message: i64,
    ) -> anyhow::Result<Self> {
        let (start, input) = peek(decompressed(input)?, Syntax::PREFIX_BYTES)?;
        let syntax = match Syntax::of(&start) {
            Syntax::AvroContainer => {
                let container = Container::open(BufReader::with_capacity(CHUNK_BYTES, input))?;
                let schema =
                    WriterSchema::parse(container.schema().clone()).context("its Avro schema")?;
                SyntaxSplitter::Avro(container, Arc::new(schema))
            }
            Syntax::Other if is_unsupported_format(&start) => {
                bail!(
                    "Parquet, ORC and sequence files cannot be read; export the data as Avro or JSON"
                )
            }
            Syntax::SchemaId | Syntax::AvroSingleObject | Syntax::QlikEnvelope => {
                let mut message = Vec::new();
                input
                    .take(MESSAGE_BYTES as u64 + 1)
                    .read_to_end(&mut message)?;
                ensure!(
                    message.len() <= MESSAGE_BYTES,
                    "a binary message of more than {} MiB",
                    MESSAGE_BYTES >> 20
                );
                SyntaxSplitter::Binary(Some(message))
            }
            Syntax::Utf16 => {
                let mut buffer = ReadBuffer::new(
                    Box::new(encoding_rs_io::DecodeReaderBytes::new(input)),
                    CHUNK_BYTES,
                );
                buffer.skip(UTF8_BOM)?;
                xml::skip_declaration(&mut buffer)?;
                SyntaxSplitter::text(buffer, json, GROUP_BYTES)?
            }
            Syntax::JsonObject | Syntax::JsonArray | Syntax::Xml | Syntax::Other => {
                SyntaxSplitter::text(ReadBuffer::new(input, CHUNK_BYTES), json, GROUP_BYTES)?
            }
        };
        Ok(Self {
            syntax,
            messages: first_message,
            first_message,
        })
    }

    /// Whether the file may be an OData page. Ask before the first chunk.
    pub(crate) fn may_be_page(&mut self) -> bool {
        match &mut self.syntax {
            SyntaxSplitter::Json(buffer, _) => page::has_entities(buffer),
            syntax => matches!(syntax, SyntaxSplitter::Xml(..)),
        }
    }

    /// The schema in a container's header.
    pub(crate) fn declared_schema(&self) -> Option<&SchemaText> {
        if let SyntaxSplitter::Avro(container, _) = &self.syntax {
            Some(container.schema())
        } else {
            None
        }
    }

    /// Fills an empty `chunk`, and tells whether the file has ended. After an error the chunk holds what came before
    /// it, and the file cannot be read further.
    pub(crate) fn fill(&mut self, chunk: &mut Chunk) -> anyhow::Result<bool> {
        chunk.next_message = self.messages;
        chunk.first_message_of_file = self.first_message;
        let result = self.syntax.fill(chunk);
        chunk.is_collection |= matches!(self.syntax, SyntaxSplitter::Avro(..));
        self.messages = chunk.next_message;
        result
    }
}

impl<'a> SyntaxSplitter<'a> {
    fn text(
        mut buffer: ReadBuffer<'a>,
        json: JsonContent,
        group_bytes: usize,
    ) -> anyhow::Result<Self> {
        buffer.skip(UTF8_BOM)?;
        Ok(match buffer.skip_space()? {
            Some(first) if Syntax::of(&[first]) == Syntax::Xml => {
                Self::Xml(buffer, Box::new(xml::XmlSplitter::new(group_bytes)))
            }
            _ => Self::Json(
                buffer,
                json::JsonSplitter::new((json == JsonContent::ODataPages).then_some(group_bytes)),
            ),
        })
    }

    fn fill(&mut self, chunk: &mut Chunk) -> anyhow::Result<bool> {
        while chunk.size() < CHUNK_BYTES {
            let more = match self {
                Self::Json(buffer, _) | Self::Xml(buffer, _) if buffer.would_wait(chunk) => break,
                Self::Json(buffer, splitter) => splitter.cut(buffer, chunk)?,
                Self::Xml(buffer, splitter) => splitter.cut(buffer, chunk)?,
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

/// Cuts a rejected text message as finely as it allows, so that an error in one part rejects only that part. A line is
/// cut into its documents, and an OData page into its entities.
pub(crate) fn split_finely(message: &[u8], json: JsonContent) -> Option<Chunk> {
    if !matches!(Syntax::of(message), Syntax::JsonObject | Syntax::Xml) {
        return None;
    }
    let mut syntax = SyntaxSplitter::text(
        ReadBuffer::new(Box::new(message), message.len() + 1),
        json,
        0,
    )
    .ok()?;
    let mut chunk = Chunk::default();
    loop {
        let has_more = match &mut syntax {
            SyntaxSplitter::Json(buffer, splitter) => {
                splitter.cut_finely(buffer, &mut chunk).ok()?
            }
            SyntaxSplitter::Xml(buffer, splitter) => splitter.cut(buffer, &mut chunk).ok()?,
            SyntaxSplitter::Avro(..) | SyntaxSplitter::Binary(_) => false,
        };
        if !has_more {
            return Some(chunk);
        }
    }
}

/// Whether a file starts as Parquet, ORC and Hadoop's sequence files do.
fn is_unsupported_format(start: &[u8]) -> bool {
    matches!(
        start,
        [b'P', b'A', b'R', b'1', ..]
            | [b'O', b'R', b'C', ..0x20, ..]
            | [b'S', b'E', b'Q', ..0x20, ..]
    )
}

#[cfg(test)]
mod tests;
