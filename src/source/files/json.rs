//! Cuts JSON into documents. They may be lines, pretty-printed, concatenated, or the items of an array.

use std::io;

use anyhow::ensure;
use jiter::{Jiter, JiterErrorType, JsonErrorType};

use super::page::PageSplitter;
use super::read_buffer::ReadBuffer;
use super::{CHUNK_BYTES, Chunk, MESSAGE_BYTES, UTF8_BOM};

/// Finds where the JSON documents of a file end.
pub(crate) struct JsonSplitter {
    /// The size of the parts that a large OData page is cut into. It is `None` for other input.
    group_bytes: Option<usize>,
    /// The large page that is being cut, if there is one.
    page: Option<PageSplitter>,
    array: ArrayState,
    /// Whether the last document ended its line. If so, the next is likely to be one line, which is quicker to find.
    expects_lines: bool,
}

/// Whether the splitter is inside a top-level array of documents.
#[derive(Clone, Copy, PartialEq)]
enum ArrayState {
    Outside,
    Inside,
    /// Malformed text inside an array was skipped, and the array's end may have been in it.
    Unsure,
}

/// What the tokenizer has found at the start of a value.
pub(super) enum ScanOutcome {
    /// The value ends before this offset.
    Whole(usize),
    /// The value has an error at this offset.
    Malformed(usize, String),
    TooLong,
}

impl JsonSplitter {
    pub(crate) fn new(group_bytes: Option<usize>) -> Self {
        Self {
            group_bytes,
            page: None,
            array: ArrayState::Outside,
            expects_lines: false,
        }
    }

    /// Adds at most one piece to `chunk`. Returns false at the end of the file.
    pub(crate) fn cut(
        &mut self,
        buffer: &mut ReadBuffer<'_>,
        chunk: &mut Chunk,
    ) -> anyhow::Result<bool> {
        if self.expects_lines
            && let Some(length) = whole_document_line(buffer.rest())
        {
            chunk.push(buffer.place(0), buffer.rest()[..length].trim_ascii_end());
            buffer.consume_line(length);
            return Ok(true);
        }
        self.cut_with(buffer, chunk, CHUNK_BYTES)
    }

    /// Like `cut`, but tokenizes every line, and cuts up a page however small it is.
    pub(crate) fn cut_finely(
        &mut self,
        buffer: &mut ReadBuffer<'_>,
        chunk: &mut Chunk,
    ) -> anyhow::Result<bool> {
        self.cut_with(buffer, chunk, 0)
    }

    /// Cuts the next document. If that is a page of more than `whole_bytes`, it is cut into parts.
    fn cut_with(
        &mut self,
        buffer: &mut ReadBuffer<'_>,
        chunk: &mut Chunk,
        whole_bytes: usize,
    ) -> anyhow::Result<bool> {
        if let Some(page) = &mut self.page {
            if !page.cut(buffer, chunk)? {
                self.page = None;
            }
            return Ok(true);
        }
        let Some(first) = buffer.skip_space()? else {
            ensure!(
                self.array != ArrayState::Inside,
                "{}, inside an array",
                buffer.cut_off_message()
            );
            return Ok(false);
        };
        self.array = match (first, self.array) {
            (b'[', ArrayState::Outside) => ArrayState::Inside,
            (b']', ArrayState::Inside | ArrayState::Unsure) => ArrayState::Outside,
            (b',', ArrayState::Inside | ArrayState::Unsure) => self.array,
            // Files that were joined with `cat` each keep their byte order mark.
            (0xef, _) if buffer.has(0, UTF8_BOM)? => {
                buffer.skip(UTF8_BOM)?;
                return Ok(true);
            }
            _ => return self.cut_document(buffer, chunk, whole_bytes).map(|()| true),
        };
        chunk.is_collection = true;
        buffer.consume(1);
        Ok(true)
    }

    fn cut_document(
        &mut self,
        buffer: &mut ReadBuffer<'_>,
        chunk: &mut Chunk,
        whole_bytes: usize,
    ) -> anyhow::Result<()> {
        let mut scanned = scan(
            buffer,
            0,
            if self.group_bytes.is_some() {
                CHUNK_BYTES
            } else {
                MESSAGE_BYTES
            },
        )?;
        let large = match scanned {
            ScanOutcome::Whole(length) => length > whole_bytes,
            ScanOutcome::Malformed(..) => false,
            ScanOutcome::TooLong => true,
        };
        if let Some(group_bytes) = self.group_bytes.filter(|_| large) {
            self.page = PageSplitter::open(buffer, chunk, group_bytes)?;
            if self.page.is_some() {
                return Ok(());
            }
            scanned = scan(buffer, 0, MESSAGE_BYTES)?;
        }
        match scanned {
            ScanOutcome::Whole(length) => {
                chunk.push(buffer.place(0), &buffer.rest()[..length]);
                let after = &buffer.rest()[length..];
                let blank = after
                    .iter()
                    .take_while(|byte| matches!(byte, b' ' | b'\t' | b'\r'))
                    .count();
                self.expects_lines =
                    self.array == ArrayState::Outside && after.get(blank) == Some(&b'\n');
                buffer.consume(if self.expects_lines {
                    length + blank + 1
                } else {
                    length
                });
                Ok(())
            }
            ScanOutcome::Malformed(offset, why) => {
                self.skip_fault(buffer, chunk, offset, format!("malformed JSON: {why}"))
            }
            ScanOutcome::TooLong => self.skip_fault(buffer, chunk, 0, buffer.too_long_message()),
        }
    }

    /// Adds everything up to the next line that starts with `{` as one malformed piece, so that reading can go on from
    /// there.
    fn skip_fault(
        &mut self,
        buffer: &mut ReadBuffer<'_>,
        chunk: &mut Chunk,
        at: usize,
        why: String,
    ) -> anyhow::Result<()> {
        let first_line = buffer.place(0).line;
        let next_start = |bytes: &[u8]| memchr::memmem::find(bytes, b"\n{");
        // The tokenizer notices that a line is cut off only on a later line. The error must name the earlier one.
        let own_end = buffer.rest()[..next_start(buffer.rest()).unwrap_or(buffer.rest().len())]
            .trim_ascii_end()
            .len();
        let place = buffer.place(at.min(own_end));
        let why = if at > own_end {
            "malformed JSON: the document is cut off".into()
        } else {
            why
        };
        let mut last_line = first_line;
        let mut skipped_bytes = Vec::new();
        loop {
            let found = next_start(buffer.rest());
            let length = found.map_or(buffer.rest().len(), |at| at + 1);
            if let text @ 1.. = buffer.rest()[..length].trim_ascii_end().len() {
                last_line = buffer.place(text).line;
            }
            // The last byte may be the line feed before the next start.
            let last = found.is_some() || buffer.has_ended();
            let length = if last {
                length
            } else {
                length.saturating_sub(1)
            };
            skipped_bytes.extend_from_slice(
                &buffer.rest()[..length.min(MESSAGE_BYTES - skipped_bytes.len())],
            );
            buffer.consume(length);
            if last {
                break;
            }
            buffer.grow()?;
        }
        let skipped = if last_line > first_line {
            format!("; skipped lines {first_line} to {last_line}")
        } else {
            "".into()
        };
        chunk.push_with_fault(place, skipped_bytes.trim_ascii_end(), Some(why + &skipped));
        if self.array == ArrayState::Inside {
            self.array = ArrayState::Unsure;
        }
        Ok(())
    }
}

/// The length of the first line, with its line feed, if that line is sure to end a document.
///
/// No JSON document holds a `}` that is followed by a `{`. So a line break between those two is a boundary, and the
/// line need not be tokenized.
fn whole_document_line(bytes: &[u8]) -> Option<usize> {
    let length = memchr::memchr(b'\n', &bytes[..bytes.len().min(CHUNK_BYTES)])? + 1;
    let (line, after) = bytes.split_at(length);
    (line[0] == b'{'
        && line.trim_ascii_end().ends_with(b"}")
        && after.trim_ascii_start().starts_with(b"{"))
    .then_some(length)
}

/// Tokenizes the value at `offset`, and reads more of the file until it is whole or has passed `limit`.
pub(super) fn scan(
    buffer: &mut ReadBuffer<'_>,
    offset: usize,
    limit: usize,
) -> io::Result<ScanOutcome> {
    /// The longest token that is an error when cut short: a surrogate pair.
    const TOKEN_BYTES: usize = 12;
    loop {
        let bytes = &buffer.rest()[offset..];
        let mut tokens = Jiter::new(bytes).with_allow_inf_nan();
        let outcome = match tokens.next_skip() {
            Ok(())
                if tokens.current_index() < bytes.len()
                    || matches!(bytes.last(), Some(b'}' | b']' | b'"')) =>
            {
                return Ok(ScanOutcome::Whole(offset + tokens.current_index()));
            }
            Ok(()) => ScanOutcome::Whole(offset + bytes.len()),
            Err(error) if is_end_of_input(&error.error_type) => {
                ScanOutcome::Malformed(offset + bytes.len(), "the document is cut off".into())
            }
            Err(error) => {
                let fault = ScanOutcome::Malformed(
                    offset + error.index.min(bytes.len()),
                    error.error_type.to_string(),
                );
                if error.index + TOKEN_BYTES < bytes.len() {
                    return Ok(fault);
                }
                fault
            }
        };
        if bytes.len() > limit {
            return Ok(ScanOutcome::TooLong);
        }
        if !buffer.grow()? {
            return Ok(outcome);
        }
    }
}

fn is_end_of_input(error: &JiterErrorType) -> bool {
    use JsonErrorType::{
        EofWhileParsingList, EofWhileParsingObject, EofWhileParsingString, EofWhileParsingValue,
    };
    matches!(
        error,
        JiterErrorType::JsonError(
            EofWhileParsingList
                | EofWhileParsingObject
                | EofWhileParsingString
                | EofWhileParsingValue
        )
    )
}
