//! JSON lines, pretty-printed or concatenated documents, and arrays of them.

use std::io;

use anyhow::ensure;
use jiter::{Jiter, JiterErrorType, JsonErrorType};

use super::page::Page;
use super::window::Window;
use super::{CHUNK_BYTES, Chunk, MESSAGE_BYTES, UTF8_BOM};

pub struct JsonSplitter {
    /// Set for OData: the size of the documents that a large page is cut into.
    group_bytes: Option<usize>,
    page: Option<Page>,
    array: Array,
    /// Whether the last document had its line to itself, so that the next may be taken on trust.
    by_line: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Array {
    Outside,
    Inside,
    /// After a fault inside one, its end may have been skipped.
    Unsure,
}

pub(super) enum Scan {
    /// The value ends before this offset.
    Whole(usize),
    Malformed(usize, String),
    TooLong,
}

impl JsonSplitter {
    pub fn new(group_bytes: Option<usize>) -> Self {
        Self {
            group_bytes,
            page: None,
            array: Array::Outside,
            by_line: false,
        }
    }

    /// Adds at most one piece to `chunk`. False at the end of the file.
    pub fn cut(&mut self, window: &mut Window<'_>, chunk: &mut Chunk) -> anyhow::Result<bool> {
        if self.by_line
            && let Some(length) = trusted_line(window.rest())
        {
            chunk.push(window.place(0), window.rest()[..length].trim_ascii_end());
            window.consume_line(length);
            return Ok(true);
        }
        self.cut_with(window, chunk, CHUNK_BYTES)
    }

    /// Trusts no line, and cuts a page of any size.
    pub fn cut_finely(
        &mut self,
        window: &mut Window<'_>,
        chunk: &mut Chunk,
    ) -> anyhow::Result<bool> {
        self.cut_with(window, chunk, 0)
    }

    /// A page of more than `whole_bytes` is cut up.
    fn cut_with(
        &mut self,
        window: &mut Window<'_>,
        chunk: &mut Chunk,
        whole_bytes: usize,
    ) -> anyhow::Result<bool> {
        if let Some(page) = &mut self.page {
            if !page.cut(window, chunk)? {
                self.page = None;
            }
            return Ok(true);
        }
        let Some(first) = window.skip_space()? else {
            ensure!(
                self.array != Array::Inside,
                "{}, inside an array",
                window.cut_off()
            );
            return Ok(false);
        };
        self.array = match (first, self.array) {
            (b'[', Array::Outside) => Array::Inside,
            (b']', Array::Inside | Array::Unsure) => Array::Outside,
            (b',', Array::Inside | Array::Unsure) => self.array,
            // Files joined with `cat` keep their marks.
            (0xef, _) if window.has(0, UTF8_BOM)? => {
                return Ok(window.skip(UTF8_BOM).map(|()| true)?);
            }
            _ => return self.cut_document(window, chunk, whole_bytes).map(|()| true),
        };
        chunk.is_collection = true;
        window.consume(1);
        Ok(true)
    }

    fn cut_document(
        &mut self,
        window: &mut Window<'_>,
        chunk: &mut Chunk,
        whole_bytes: usize,
    ) -> anyhow::Result<()> {
        let mut scanned = scan(
            window,
            0,
            if self.group_bytes.is_some() {
                CHUNK_BYTES
            } else {
                MESSAGE_BYTES
            },
        )?;
        let large = match scanned {
            Scan::Whole(length) => length > whole_bytes,
            Scan::Malformed(..) => false,
            Scan::TooLong => true,
        };
        if let Some(group_bytes) = self.group_bytes.filter(|_| large) {
            self.page = Page::open(window, chunk, group_bytes)?;
            if self.page.is_some() {
                return Ok(());
            }
            scanned = scan(window, 0, MESSAGE_BYTES)?;
        }
        match scanned {
            Scan::Whole(length) => {
                chunk.push(window.place(0), &window.rest()[..length]);
                let after = &window.rest()[length..];
                let blank = after
                    .iter()
                    .take_while(|byte| matches!(byte, b' ' | b'\t' | b'\r'))
                    .count();
                self.by_line = self.array == Array::Outside && after.get(blank) == Some(&b'\n');
                window.consume(if self.by_line {
                    length + blank + 1
                } else {
                    length
                });
                Ok(())
            }
            Scan::Malformed(offset, why) => {
                self.skip_fault(window, chunk, offset, format!("malformed JSON: {why}"))
            }
            Scan::TooLong => self.skip_fault(window, chunk, 0, window.too_long()),
        }
    }

    /// Rejects all up to the next line that starts with `{`.
    fn skip_fault(
        &mut self,
        window: &mut Window<'_>,
        chunk: &mut Chunk,
        at: usize,
        why: String,
    ) -> anyhow::Result<()> {
        let first_line = window.place(0).line;
        let next_start = |bytes: &[u8]| memchr::memmem::find(bytes, b"\n{");
        // A cut-off line shows only on a later one, but the fault is its own.
        let own_end = window.rest()[..next_start(window.rest()).unwrap_or(window.rest().len())]
            .trim_ascii_end()
            .len();
        let place = window.place(at.min(own_end));
        let why = if at > own_end {
            "malformed JSON: the document is cut off".into()
        } else {
            why
        };
        let (mut last_line, mut skipped_bytes) = (first_line, Vec::new());
        loop {
            let found = next_start(window.rest());
            let length = found.map_or(window.rest().len(), |at| at + 1);
            if let text @ 1.. = window.rest()[..length].trim_ascii_end().len() {
                last_line = window.place(text).line;
            }
            // The last byte may be the line feed before the next start.
            let last = found.is_some() || window.has_ended();
            let length = if last {
                length
            } else {
                length.saturating_sub(1)
            };
            skipped_bytes.extend_from_slice(
                &window.rest()[..length.min(MESSAGE_BYTES - skipped_bytes.len())],
            );
            window.consume(length);
            if last {
                break;
            }
            window.grow()?;
        }
        let skipped = if last_line > first_line {
            format!("; skipped lines {first_line} to {last_line}")
        } else {
            "".into()
        };
        chunk.push_with_fault(place, skipped_bytes.trim_ascii_end(), Some(why + &skipped));
        if self.array == Array::Inside {
            self.array = Array::Unsure;
        }
        Ok(())
    }
}

/// The length of the first line, with its line feed, if it surely ends a document. No JSON document holds a `}` that
/// is followed by a `{`, so such a line break is a boundary, whatever else the line holds.
fn trusted_line(bytes: &[u8]) -> Option<usize> {
    let length = memchr::memchr(b'\n', &bytes[..bytes.len().min(CHUNK_BYTES)])? + 1;
    let (line, after) = bytes.split_at(length);
    (line[0] == b'{'
        && line.trim_ascii_end().ends_with(b"}")
        && after.trim_ascii_start().starts_with(b"{"))
    .then_some(length)
}

/// Tokenizes the value at `offset`, and reads more of the file until it is whole or has passed `limit`.
pub(super) fn scan(window: &mut Window<'_>, offset: usize, limit: usize) -> io::Result<Scan> {
    /// The longest token that is an error when cut short: a surrogate pair.
    const TOKEN_BYTES: usize = 12;
    loop {
        let bytes = &window.rest()[offset..];
        let mut tokens = Jiter::new(bytes).with_allow_inf_nan();
        let outcome = match tokens.next_skip() {
            Ok(())
                if tokens.current_index() < bytes.len()
                    || matches!(bytes.last(), Some(b'}' | b']' | b'"')) =>
            {
                return Ok(Scan::Whole(offset + tokens.current_index()));
            }
            Ok(()) => Scan::Whole(offset + bytes.len()),
            Err(error) if is_end_of_input(&error.error_type) => {
                Scan::Malformed(offset + bytes.len(), "the document is cut off".into())
            }
            Err(error) => {
                let fault = Scan::Malformed(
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
            return Ok(Scan::TooLong);
        }
        if !window.grow()? {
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
