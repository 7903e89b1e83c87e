//! Cuts XML text into tags and character data, and checks that the tags pair up.
//!
//! Tags are read by hand, because quick-xml's event loop costs more than all the rest of an Atom entry's way to a file.
//! quick-xml still reads references, and all that starts with `<!` or `<?`.

use bumpalo::collections::Vec as ArenaVec;
use quick_xml::Reader;
use quick_xml::errors::{Error, IllFormedError};
use quick_xml::events::Event;

use super::MessageText;
use super::tape::{same_text, too_deep};
use crate::normalize::{NormalizeError, Reason, Result, limits, scan};

/// The unread part of an XML document, and the elements that are open there.
pub(crate) struct XmlTokenizer<'a> {
    pub source: MessageText<'a>,
    rest: &'a str,
    /// The names of the open elements.
    open: ArenaVec<'a, &'a str>,
    /// Whether the last tag was written `<a/>`, and its end has not been reported yet.
    is_self_closing: bool,
}

/// A tag, or a piece of text.
#[derive(Clone, Copy)]
pub(crate) enum XmlToken<'a> {
    Start {
        name: &'a str,
        attributes: &'a str,
    },
    /// The end of an element, or of the document if no element is open.
    End,
    Text(&'a str),
    /// A reference such as `&nbsp;`. It is an error only in text that the caller wants.
    UndefinedEntity,
}

impl<'a> XmlTokenizer<'a> {
    pub(crate) fn new(source: MessageText<'a>) -> Self {
        Self {
            source,
            rest: source.text,
            open: ArenaVec::with_capacity_in(8, source.arena),
            is_self_closing: false,
        }
    }

    pub(crate) fn depth(&self) -> usize {
        self.open.len()
    }

    pub(crate) fn position(&self) -> usize {
        self.source.text.len() - self.rest.len()
    }

    /// Reads the next token. One stretch of text may come as several.
    #[inline(always)]
    pub(crate) fn next(&mut self) -> Result<XmlToken<'a>> {
        if std::mem::take(&mut self.is_self_closing) {
            self.open.pop();
            return Ok(XmlToken::End);
        }
        match self.rest.as_bytes() {
            [b'<', b'/', ..] => self.end_tag(),
            [b'<', b'!' | b'?', ..] | [b'&' | b'\r', ..] => self.special(),
            [b'<', ..] => self.start_tag(),
            [] if self.open.is_empty() => Ok(XmlToken::End),
            [] => Err(self.malformed("it is cut off")),
            text => {
                let length = scan::length(text, |bytes| {
                    bytes.are(b'<') | bytes.are(b'&') | bytes.are(b'\r')
                });
                Ok(XmlToken::Text(self.take(length)))
            }
        }
    }

    /// Does what `next` does, but first skips plain text.
    #[inline(always)]
    pub(crate) fn next_markup(&mut self) -> Result<XmlToken<'a>> {
        if !self.is_self_closing && !self.rest.starts_with('<') {
            self.take(scan::length(self.rest.as_bytes(), |bytes| {
                bytes.are(b'<') | bytes.are(b'&')
            }));
        }
        self.next()
    }

    /// Takes the next attribute off `rest`, if it is written ` name="value"` and its value needs no decoding.
    #[inline(always)]
    pub(crate) fn plain_attribute(&self, rest: &mut &'a str) -> Option<(&'a str, &'a str)> {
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

    /// Whether these attributes may declare a namespace. It is a quick test that never misses one.
    #[inline(always)]
    pub(crate) fn may_declare(&self, attributes: &'a str) -> bool {
        let first = scan::length(self.bytes_from(attributes), |bytes| {
            bytes.are(b'x') | bytes.are(b'>')
        });
        first < attributes.len() && attributes.contains("xmlns")
    }

    /// Returns `part` with all the text after it, so that a search can read whole vectors even if `part` is short.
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
    fn start_tag(&mut self) -> Result<XmlToken<'a>> {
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
        self.rest = &after[end + 1..];
        self.is_self_closing = before_slash.is_some();
        if self.open.len() >= limits::DEPTH {
            return Err(too_deep());
        }
        self.open.push(name);
        Ok(XmlToken::Start {
            name,
            attributes: before_slash.unwrap_or(&after[..end]),
        })
    }

    #[inline(always)]
    fn end_tag(&mut self) -> Result<XmlToken<'a>> {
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
        Ok(XmlToken::End)
    }

    /// Reads a reference, a CDATA section or a line end as the text that it stands for. A comment or a declaration
    /// gives empty text.
    fn special(&mut self) -> Result<XmlToken<'a>> {
        if let Some(rest) = self.rest.strip_prefix('\r') {
            self.rest = rest.strip_prefix('\n').unwrap_or(rest);
            return Ok(XmlToken::Text("\n"));
        }
        let mut reader = Reader::from_str(self.rest);
        let event = reader.read_event();
        let rest = self
            .rest
            .get(reader.buffer_position() as usize..)
            .unwrap_or_default();
        let source = self.source;
        let fault = |error: Error| match error {
            Error::IllFormed(IllFormedError::UnclosedReference) => {
                self.malformed("a plain `&` must be written `&amp;`")
            }
            other => self.malformed(&other.to_string()),
        };
        let token = match event.map_err(fault)? {
            Event::CData(text) => XmlToken::Text(source.keep(&text.xml10_content())),
            Event::GeneralRef(name) => match (
                quick_xml::escape::resolve_xml_entity(&name),
                name.resolve_char_ref(),
            ) {
                (Some(text), _) => XmlToken::Text(text),
                (_, Ok(Some(character))) => {
                    XmlToken::Text(source.keep(character.encode_utf8(&mut [0; 4])))
                }
                _ => XmlToken::UndefinedEntity,
            },
            _ => XmlToken::Text(""),
        };
        self.rest = rest;
        Ok(token)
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
    pub(crate) fn malformed(&self, cause: &str) -> Box<NormalizeError> {
        Reason::Malformed.because(format!(
            "malformed XML near byte {}: {cause}",
            self.position()
        ))
    }
}

/// Finds the `>` that ends the tag in which `bytes` start. It skips quoted values, which may hold a `>` too.
#[inline]
pub(crate) fn tag_end(bytes: &[u8]) -> Option<usize> {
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
