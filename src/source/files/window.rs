//! The part of a file that has been read but not yet cut.

use std::io::{self, Read};

use super::{ByteReader, Chunk, TextPosition};

/// Above this size the window doubles when it grows, so that scanning it anew each time stays linear.
const DOUBLING_BYTES: usize = 16 << 10;
const FIRST_READ_BYTES: usize = 16 << 10;

pub struct Window<'a> {
    input: ByteReader<'a>,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    read_bytes: usize,
    ended: bool,
    /// Whether the last read gave less than it could have, as a pipe does when its writer is idle.
    drained: bool,
    place: TextPosition,
}

impl<'a> Window<'a> {
    pub fn new(input: ByteReader<'a>, read_bytes: usize) -> Self {
        let (start, end, place) = (0, 0, TextPosition::START);
        Self {
            input,
            buffer: Vec::new(),
            start,
            end,
            read_bytes,
            ended: false,
            drained: false,
            place,
        }
    }

    pub fn rest(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// The place of `rest()[offset]`.
    pub fn place(&self, offset: usize) -> TextPosition {
        self.place.after(&self.rest()[..offset])
    }

    pub fn consume(&mut self, length: usize) {
        self.place = self.place(length);
        self.start += length;
    }

    /// Like `consume`, for a caller that knows that only the last byte is a line feed.
    pub fn consume_line(&mut self, length: usize) {
        self.place = TextPosition {
            line: self.place.line + 1,
            column: 1,
        };
        self.start += length;
    }

    /// Whether reading on might block while `chunk` has messages to hand over.
    pub fn would_wait(&self, chunk: &Chunk) -> bool {
        self.drained && !chunk.is_empty() && self.rest().trim_ascii_start().is_empty()
    }

    /// Whether `rest` reaches to the end of the file.
    pub fn has_ended(&self) -> bool {
        self.ended
    }

    /// Makes `rest` longer, unless the file has ended.
    pub fn grow(&mut self) -> io::Result<bool> {
        if self.ended {
            return Ok(false);
        }
        self.buffer.copy_within(self.start..self.end, 0);
        let held = self.end - self.start;
        (self.start, self.end) = (0, held);
        let wanted = if held < DOUBLING_BYTES {
            held + 1
        } else {
            2 * held
        };
        // A small file never pays for a large buffer.
        let room = (4 * self.buffer.len())
            .max(FIRST_READ_BYTES)
            .min(self.read_bytes)
            .max(wanted);
        self.buffer.resize(room.max(self.buffer.len()), 0);
        while self.end < wanted && !self.ended {
            match self.input.read(&mut self.buffer[self.end..]) {
                Ok(length) => (self.end, self.ended) = (self.end + length, length == 0),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        self.drained = self.end < self.buffer.len();
        Ok(self.end > held)
    }

    /// Whether `text` stands at `offset`.
    pub fn has(&mut self, offset: usize, text: &[u8]) -> io::Result<bool> {
        while self.rest().len() < offset + text.len()
            && text.starts_with(&self.rest()[offset..])
            && self.grow()?
        {}
        Ok(self.rest()[offset..].starts_with(text))
    }

    /// Consumes `text` if it comes next.
    pub fn skip(&mut self, text: &[u8]) -> io::Result<()> {
        if self.has(0, text)? {
            self.start += text.len();
        }
        Ok(())
    }

    /// Consumes white space, and shows the byte after it.
    pub fn skip_space(&mut self) -> io::Result<Option<u8>> {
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

    /// The offset that `search` finds from `offset` on, reading more as it takes. It is an error that the file ends or
    /// the window passes the size of a message first.
    pub fn find(
        &mut self,
        offset: usize,
        search: impl Fn(&[u8]) -> Option<usize>,
    ) -> anyhow::Result<usize> {
        loop {
            if let Some(found) = search(&self.rest()[offset..]) {
                return Ok(offset + found);
            }
            anyhow::ensure!(self.rest().len() <= super::MESSAGE_BYTES, self.too_long());
            anyhow::ensure!(self.grow()?, self.cut_off());
        }
    }

    pub fn too_long(&self) -> String {
        let mebibytes = super::MESSAGE_BYTES >> 20;
        format!(
            "what starts at line {} is longer than the limit of {mebibytes} MiB, or is never closed",
            self.place.line
        )
    }

    pub fn cut_off(&self) -> String {
        format!(
            "it is cut off at line {}",
            self.place(self.rest().len()).line
        )
    }
}
