//! Cuts XML text into tags and character data, and checks that tags pair up.
//!
//! quick-xml reads references and all that starts with `<!` or `<?`. Its event loop is not used, as it costs more
//! than the rest of an entry's way to a file.

use bumpalo::collections::Vec as ArenaVec;
use quick_xml::Reader;
use quick_xml::errors::{Error, IllFormedError};
use quick_xml::events::Event;

use super::Source;
use super::tape::{same_text, too_deep};
use crate::normalize::{NormalizeError, Reason, Result, limits, scan};

pub struct Markup<'a> {
    pub source: Source<'a>,
    rest: &'a str,
    /// The names of the open elements.
    open: ArenaVec<'a, &'a str>,
    /// The last tag was written `<a/>`, and its end has not been reported.
    is_empty: bool,
}

#[derive(Clone, Copy)]
pub enum Piece<'a> {
    Start {
        name: &'a str,
        attributes: &'a str,
    },
    /// Of an element, or of the text if none is open.
    End,
    Text(&'a str),
    /// Such as `&nbsp;`. It does harm only in text that is wanted.
    UndefinedEntity,
}

impl<'a> Markup<'a> {
    pub fn new(source: Source<'a>) -> Self {
        Self {
            source,
            rest: source.text,
            open: ArenaVec::with_capacity_in(8, source.arena),
            is_empty: false,
        }
    }

    pub fn depth(&self) -> usize {
        self.open.len()
    }

    pub fn position(&self) -> usize {
        self.source.text.len() - self.rest.len()
    }

    /// The next piece. One stretch of text may come as several.
    #[inline(always)]
    pub fn next(&mut self) -> Result<Piece<'a>> {
        if std::mem::take(&mut self.is_empty) {
            self.open.pop();
            return Ok(Piece::End);
        }
        match self.rest.as_bytes() {
            [b'<', b'/', ..] => self.end_tag(),
            [b'<', b'!' | b'?', ..] | [b'&' | b'\r', ..] => self.special(),
            [b'<', ..] => self.start_tag(),
            [] if self.open.is_empty() => Ok(Piece::End),
            [] => Err(self.malformed("it is cut off")),
            text => {
                let length = scan::length(text, |bytes| {
                    bytes.are(b'<') | bytes.are(b'&') | bytes.are(b'\r')
                });
                Ok(Piece::Text(self.take(length)))
            }
        }
    }

    /// As `next`, but plain text is passed over unread.
    #[inline(always)]
    pub fn next_markup(&mut self) -> Result<Piece<'a>> {
        if !self.is_empty && !self.rest.starts_with('<') {
            self.take(scan::length(self.rest.as_bytes(), |bytes| {
                bytes.are(b'<') | bytes.are(b'&')
            }));
        }
        self.next()
    }

    /// Takes an attribute off what is left of a tag's, if it is spelt ` name="value"` and has nothing to replace.
    #[inline(always)]
    pub fn verbatim_attribute(&self, rest: &mut &'a str) -> Option<(&'a str, &'a str)> {
        let inner = rest.strip_prefix(' ')?;
        let bytes = self.bytes_from(inner);
        let equals = scan::length(bytes, |bytes| bytes.are(b'=') | bytes.are_up_to(b' '));
        let value = bytes[equals..]
            .strip_prefix(b"=\"")
            .filter(|_| equals > 0)?;
        let end = equals
            + 2
            + scan::length(value, |bytes| {
                bytes.are(b'"') | bytes.are(b'&') | bytes.are_up_to(0x1f)
            });
        inner.as_bytes().get(end).filter(|&&stop| stop == b'"')?;
        *rest = &inner[end + 1..];
        Some((&inner[..equals], &inner[equals + 2..end]))
    }

    /// False only if these attributes declare no namespace.
    #[inline(always)]
    pub fn may_declare(&self, attributes: &'a str) -> bool {
        let first = scan::length(self.bytes_from(attributes), |bytes| {
            bytes.are(b'x') | bytes.are(b'>')
        });
        first < attributes.len() && attributes.contains("xmlns")
    }

    /// `part` and all the text after it, which lets a scan read whole chunks.
    #[inline(always)]
    fn bytes_from(&self, part: &'a str) -> &'a [u8] {
        &self.source.text.as_bytes()[part.as_ptr().addr() - self.source.text.as_ptr().addr()..]
    }

    #[inline(always)]
    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    #[inline(always)]
    fn start_tag(&mut self) -> Result<Piece<'a>> {
        let inner = &self.rest[1..];
        let length = scan::length(inner.as_bytes(), |bytes| {
            bytes.are_up_to(b' ')
                | bytes.are(b'>')
                | bytes.are(b'/')
                | bytes.are(b'"')
                | bytes.are(b'\'')
        });
        let (name, after) = inner.split_at(length);
        let end = if after.starts_with('>') {
            Some(0)
        } else {
            tag_end(after.as_bytes())
        };
        let end = end.ok_or_else(|| self.malformed("it is cut off inside a tag"))?;
        let before_slash = after[..end].strip_suffix('/');
        (self.rest, self.is_empty) = (&after[end + 1..], before_slash.is_some());
        if self.open.len() >= limits::DEPTH {
            return Err(too_deep());
        }
        self.open.push(name);
        Ok(Piece::Start {
            name,
            attributes: before_slash.unwrap_or(&after[..end]),
        })
    }

    #[inline(always)]
    fn end_tag(&mut self) -> Result<Piece<'a>> {
        let name = self
            .open
            .pop()
            .ok_or_else(|| self.malformed("an end tag has no start tag"))?;
        let mut after = match self.rest[2..].split_at_checked(name.len()) {
            Some((found, after)) if same_text(found, name) => after,
            _ => return Err(self.unclosed(name)),
        };
        if !after.starts_with('>') {
            after = after.trim_start_matches([' ', '\t', '\r', '\n']);
        }
        self.rest = after.strip_prefix('>').ok_or_else(|| self.unclosed(name))?;
        Ok(Piece::End)
    }

    /// What a reference, a CDATA section or a line end stands for. Comments and declarations stand for nothing.
    fn special(&mut self) -> Result<Piece<'a>> {
        if let Some(rest) = self.rest.strip_prefix('\r') {
            self.rest = rest.strip_prefix('\n').unwrap_or(rest);
            return Ok(Piece::Text("\n"));
        }
        let mut reader = Reader::from_str(self.rest);
        let event = reader.read_event();
        let (rest, source) = (
            self.rest
                .get(reader.buffer_position() as usize..)
                .unwrap_or_default(),
            self.source,
        );
        let fault = |error: Error| match error {
            Error::IllFormed(IllFormedError::UnclosedReference) => {
                self.malformed("a plain `&` must be written `&amp;`")
            }
            other => self.malformed(&other.to_string()),
        };
        let piece = match event.map_err(fault)? {
            Event::CData(text) => Piece::Text(source.keep(&text.xml10_content())),
            Event::GeneralRef(name) => match (
                quick_xml::escape::resolve_xml_entity(&name),
                name.resolve_char_ref(),
            ) {
                (Some(text), _) => Piece::Text(text),
                (_, Ok(Some(character))) => {
                    Piece::Text(source.keep(character.encode_utf8(&mut [0; 4])))
                }
                _ => Piece::UndefinedEntity,
            },
            _ => Piece::Text(""),
        };
        self.rest = rest;
        Ok(piece)
    }

    #[cold]
    fn unclosed(&self, name: &str) -> Box<NormalizeError> {
        if self.rest.contains('>') {
            self.malformed(&format!("expected `</{name}>`"))
        } else {
            self.malformed("it is cut off inside a tag")
        }
    }

    #[cold]
    pub fn malformed(&self, cause: &str) -> Box<NormalizeError> {
        Reason::Malformed.because(format!(
            "malformed XML near byte {}: {cause}",
            self.position()
        ))
    }
}

/// The place of the `>` that ends the tag which `bytes` start in. An attribute's value may hold one too.
#[inline]
pub fn tag_end(bytes: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        at += scan::length(bytes.get(at..)?, |bytes| {
            bytes.are(b'>') | bytes.are(b'"') | bytes.are(b'\'')
        });
        match *bytes.get(at)? {
            b'>' => return Some(at),
            quote => at += 2 + scan::length(&bytes[at + 1..], |bytes| bytes.are(quote)),
        }
    }
}
