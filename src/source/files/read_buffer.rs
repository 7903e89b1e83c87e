//! Buffers the part of a file that has been read, but not yet cut into messages.

use std::io::{self, Read};

use super::{ByteReader, Chunk, TextPosition};

/// Above this size the buffer doubles when it grows. Callers scan it from its start after each growth, and this keeps
/// their total work linear.
const DOUBLING_BYTES: usize = 16 << 10;
const FIRST_READ_BYTES: usize = 16 << 10;

/// A growing view of a file. The splitters look ahead in it as far as they need, and then consume what they have cut.
pub(crate) struct ReadBuffer<'a> {
    input: ByteReader<'a>,
    bytes: Vec<u8>,
    /// The unconsumed bytes are those from `start` to `end`.
    start: usize,
    end: usize,
    /// How large the buffer gets, unless a message needs more.
    read_bytes: usize,
    ended: bool,
    /// Whether the last read gave less than it could have, as a pipe does when its writer is idle.
    was_short_read: bool,
    /// The position in the file of the first unconsumed byte.
    place: TextPosition,
}

impl<'a> ReadBuffer<'a> {
    pub(crate) fn new(input: ByteReader<'a>, read_bytes: usize) -> Self {
        Self {
            input,
            bytes: Vec::new(),
            start: 0,
            end: 0,
            read_bytes,
            ended: false,
            was_short_read: false,
            place: TextPosition::START,
        }
    }

    /// The bytes that have been read and not consumed. All offsets count from their start.
    pub(crate) fn rest(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    /// The position in the file of the byte at `offset`.
    pub(crate) fn place(&self, offset: usize) -> TextPosition {
        self.place.after(&self.rest()[..offset])
    }

    pub(crate) fn consume(&mut self, length: usize) {
        self.place = self.place(length);
        self.start += length;
    }

    /// Like `consume`, for a caller that knows that only the last byte is a line feed.
    pub(crate) fn consume_line(&mut self, length: usize) {
        self.place = TextPosition {
            line: self.place.line + 1,
            column: 1,
        };
        self.start += length;
    }

    /// Whether reading on might block while `chunk` has messages to hand over.
    pub(crate) fn would_wait(&self, chunk: &Chunk) -> bool {
        self.was_short_read && !chunk.is_empty() && self.rest().trim_ascii_start().is_empty()
    }

    /// Whether `rest` reaches to the end of the file.
    pub(crate) fn has_ended(&self) -> bool {
        self.ended
    }

    /// Reads more of the file into `rest`. Returns false if the file has ended.
    pub(crate) fn grow(&mut self) -> io::Result<bool> {
        if self.ended {
            return Ok(false);
        }
        self.bytes.copy_within(self.start..self.end, 0);
        let held = self.end - self.start;
        self.start = 0;
        self.end = held;
        let wanted = if held < DOUBLING_BYTES {
            held + 1
        } else {
            2 * held
        };
        // A small file never pays for a large buffer.
        let room = (4 * self.bytes.len())
            .max(FIRST_READ_BYTES)
            .min(self.read_bytes)
            .max(wanted);
        self.bytes.resize(room.max(self.bytes.len()), 0);
        while self.end < wanted && !self.ended {
            match self.input.read(&mut self.bytes[self.end..]) {
                Ok(0) => self.ended = true,
                Ok(length) => self.end += length,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        self.was_short_read = self.end < self.bytes.len();
        Ok(self.end > held)
    }

    /// Whether `text` stands at `offset`.
    pub(crate) fn has(&mut self, offset: usize, text: &[u8]) -> io::Result<bool> {
        while self.rest().len() < offset + text.len()
            && text.starts_with(&self.rest()[offset..])
            && self.grow()?
        {}
        Ok(self.rest()[offset..].starts_with(text))
    }

    /// Consumes `text` if it comes next.
    pub(crate) fn skip(&mut self, text: &[u8]) -> io::Result<()> {
        if self.has(0, text)? {
            self.start += text.len();
        }
        Ok(())
    }

    /// Consumes white space, and returns the byte after it without consuming that.
    pub(crate) fn skip_space(&mut self) -> io::Result<Option<u8>> {
        loop {
            match self
                .rest()
                .iter()
                .position(|byte| !byte.is_ascii_whitespace())
            {
                Some(0) => return Ok(Some(self.rest()[0])),
                Some(length) => self.consume(length),
                None => {
                    self.consume(self.rest().len());
                    if !self.grow()? {
                        return Ok(None);
                    }
                }
            }
        }
    }

    /// Returns the offset of what `search` finds from `offset` on, and reads more of the file until it finds something.
    /// It fails if the file ends first, or if the buffer passes the largest size of a message.
    pub(crate) fn find(
        &mut self,
        offset: usize,
        search: impl Fn(&[u8]) -> Option<usize>,
    ) -> anyhow::Result<usize> {
        loop {
            if let Some(found) = search(&self.rest()[offset..]) {
                return Ok(offset + found);
            }
            anyhow::ensure!(
                self.rest().len() <= super::MESSAGE_BYTES,
                self.too_long_message()
            );
            anyhow::ensure!(self.grow()?, self.cut_off_message());
        }
    }

    pub(crate) fn too_long_message(&self) -> String {
        let mebibytes = super::MESSAGE_BYTES >> 20;
        format!(
            "what starts at line {} is longer than the limit of {mebibytes} MiB, or is never closed",
            self.place.line
        )
    }

    pub(crate) fn cut_off_message(&self) -> String {
        format!(
            "it is cut off at line {}",
            self.place(self.rest().len()).line
        )
    }
}
