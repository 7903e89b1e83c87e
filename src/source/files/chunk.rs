//! A chunk: consecutive messages of one file, with the position of each.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::avro::container::ContainerBlock;
use crate::normalize::syntax::WriterSchema;

/// The messages that one thread converts at a time. It holds `pieces` if the file is text or a single message, and
/// `blocks` if it is an Avro container.
#[derive(Debug, Default)]
pub(crate) struct Chunk {
    bytes: Vec<u8>,
    pub pieces: Vec<ChunkPiece>,
    /// The blocks of an Avro container, each with the number of its first record.
    pub blocks: Vec<(i64, ContainerBlock)>,
    pub container_schema: Option<Arc<WriterSchema>>,
    /// The number of the file's first message, since messages are numbered across the files of a run.
    pub first_message_of_file: i64,
    /// The number that the next message will get.
    pub next_message: i64,
    /// Whether it comes from a container or an array, which stands for a table even when it is empty.
    pub is_collection: bool,
}

/// A whole message, some entities of a large page, or a stretch of the file that is malformed.
#[derive(Debug)]
pub(crate) struct ChunkPiece {
    /// Where the bytes after `head` stand in the file.
    pub place: TextPosition,
    /// The length of the page's opening, which each part of a page repeats.
    pub head: usize,
    /// The number of the message.
    pub message: i64,
    /// How many entities of the same page came before this part.
    pub first_row: i32,
    /// What is wrong with these bytes, if they are not a message.
    pub fault: Option<String>,
    range: Range<usize>,
}

/// A line of a file and a byte in that line, both counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TextPosition {
    pub line: u64,
    pub column: u64,
}

/// The opening and closing of a large page or feed. They are put around each group of its entities, so that the group
/// is a document of its own.
#[derive(Debug)]
pub(super) struct PageWrapper {
    head: Vec<u8>,
    pub closing: Vec<u8>,
    message: i64,
    entities: i32,
}

/// Where one part of a page gets its closing brackets or end tag from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Closing {
    /// The page goes on after this part, so a closing is added.
    Added,
    /// This is the page's last part, which has the original closing.
    InBody,
}

impl Chunk {
    pub(crate) fn bytes(&self, piece: &ChunkPiece) -> &[u8] {
        &self.bytes[piece.range.clone()]
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pieces.is_empty() && self.blocks.is_empty()
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.pieces.clear();
        self.blocks.clear();
        self.is_collection = false;
    }

    /// An estimate of the work of converting the chunk. Compressed bytes count double, and each message adds a fixed
    /// cost.
    pub(super) fn size(&self) -> usize {
        let blocks: usize = self
            .blocks
            .iter()
            .map(|(_, block)| 2 * block.stored_bytes() + 16 * block.count)
            .sum();
        self.bytes.len() + 32 * self.pieces.len() + blocks + 1024 * self.blocks.len()
    }

    pub(super) fn push(&mut self, place: TextPosition, bytes: &[u8]) {
        self.push_with_fault(place, bytes, None);
    }

    pub(super) fn push_with_fault(
        &mut self,
        place: TextPosition,
        bytes: &[u8],
        fault: Option<String>,
    ) {
        let range = self.bytes.len()..self.bytes.len() + bytes.len();
        self.bytes.extend_from_slice(bytes);
        self.pieces.push(ChunkPiece {
            place,
            head: 0,
            message: self.next_message,
            first_row: 0,
            fault,
            range,
        });
        self.next_message += 1;
    }

    pub(super) fn push_block(&mut self, schema: &Arc<WriterSchema>, block: ContainerBlock) {
        let first = self.next_message;
        self.next_message += block.count as i64;
        self.container_schema = Some(Arc::clone(schema));
        self.blocks.push((first, block));
    }
}

impl ChunkPiece {
    pub(crate) fn is_fault(&self) -> bool {
        self.fault.is_some()
    }
}

impl PageWrapper {
    pub(crate) fn new(chunk: &mut Chunk, head: &[u8], closing: Vec<u8>) -> Self {
        chunk.next_message += 1;
        Self {
            head: head.to_vec(),
            closing,
            message: chunk.next_message - 1,
            entities: 0,
        }
    }

    /// Adds a document to `chunk` that is made of the opening and `body`, which holds this many `entities`.
    pub(crate) fn push(
        &mut self,
        chunk: &mut Chunk,
        place: TextPosition,
        body: &[u8],
        entities: i32,
        closing: Closing,
    ) {
        let start = chunk.bytes.len();
        for part in [
            self.head.as_slice(),
            body,
            match closing {
                Closing::InBody => &[],
                Closing::Added => &self.closing,
            },
        ] {
            chunk.bytes.extend_from_slice(part);
        }

        chunk.pieces.push(ChunkPiece {
            place,
            head: self.head.len(),
            message: self.message,
            first_row: self.entities,
            fault: None,
            range: start..chunk.bytes.len(),
        });
        self.entities = self.entities.saturating_add(entities);
    }
}

impl TextPosition {
    pub(crate) const START: Self = Self { line: 1, column: 1 };

    /// The position that is reached from this one by passing over `bytes`.
    pub(crate) fn after(self, bytes: &[u8]) -> Self {
        match memchr::memrchr(b'\n', bytes) {
            None => Self {
                column: self.column + bytes.len() as u64,
                ..self
            },
            Some(last) => Self {
                line: self.line + 1 + memchr::memchr_iter(b'\n', &bytes[..last]).count() as u64,
                column: (bytes.len() - last) as u64,
            },
        }
    }

    /// Where this position ends up if the text that starts at `from` is moved to start at `to`.
    pub(crate) fn moved(self, from: Self, to: Self) -> Self {
        if self.line > from.line {
            Self {
                line: self.line - from.line + to.line,
                ..self
            }
        } else {
            Self {
                column: self.column.saturating_sub(from.column) + to.column,
                ..to
            }
        }
    }
}

impl fmt::Display for TextPosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.line, self.column)
    }
}
