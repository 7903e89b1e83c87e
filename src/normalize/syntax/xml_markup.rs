//! Cuts XML text into tags and character data, and checks that tags pair up.
//!
//! quick-xml finds where a tag ends, and reads attributes, references and all that starts with `<!` or `<?`. Its event
//! loop is not used, as it costs more than the rest of an entry's way to a file.

use bumpalo::collections::Vec as ArenaVec;
use quick_xml::events::Event;
use quick_xml::events::attributes::Attributes;
use quick_xml::parser::{ElementParser, Parser};
use quick_xml::{Reader, XmlVersion};

use super::Source;
use super::tape::{same_text, too_deep};
use crate::normalize::{Outcome, Reason, Stop, limits, scan};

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
}

impl<'a> Markup<'a> {
    pub fn new(source: Source<'a>) -> Self {
        Self { source, rest: source.text, open: ArenaVec::with_capacity_in(8, source.arena), is_empty: false }
    }

    pub fn depth(&self) -> usize {
        self.open.len()
    }

    pub fn position(&self) -> usize {
        self.source.text.len() - self.rest.len()
    }

    /// The next piece. One stretch of text may come as several.
    #[inline(always)]
    pub fn next(&mut self) -> Outcome<Piece<'a>> {
        if std::mem::take(&mut self.is_empty) {
            self.open.pop();
            return Ok(Piece::End);
        }
        match self.rest.as_bytes() {
            [b'<', b'/', ..] => self.end_tag(),
            [b'<', b'!' | b'?', ..] | [b'&' | b'\r', ..] => self.special().map(Piece::Text),
            [b'<', ..] => self.start_tag(),
            [] if self.open.is_empty() => Ok(Piece::End),
            [] => Err(self.malformed("it is cut off")),
            text => {
                let length = scan::length(text, |bytes| bytes.are(b'<') | bytes.are(b'&') | bytes.are(b'\r'));
                Ok(Piece::Text(self.take(length)))
            }
        }
    }

    /// As `next`, but plain text is passed over unread.
    #[inline(always)]
    pub fn next_markup(&mut self) -> Outcome<Piece<'a>> {
        if !self.is_empty && !self.rest.starts_with('<') {
            self.take(scan::length(self.rest.as_bytes(), |bytes| bytes.are(b'<')));
        }
        self.next()
    }

    /// Takes a name and a value off `rest`, which is what is left of a tag's attributes.
    #[inline(always)]
    pub fn attribute(&self, rest: &mut &'a str) -> Outcome<Option<(&'a str, &'a str)>> {
        if rest.is_empty() {
            return Ok(None);
        }
        // Most are spelt ` name="value"`, and have nothing to replace.
        let bytes = self.bytes_from(rest);
        let equals = 1 + scan::length(&bytes[1..], |bytes| bytes.are(b'=') | bytes.are_up_to(b' '));
        if let (b' ', [b'=', b'"', value @ ..]) = (bytes[0], &bytes[equals..])
            && let end =
                equals + 2 + scan::length(value, |bytes| bytes.are(b'"') | bytes.are(b'&') | bytes.are_up_to(0x1f))
            && rest.as_bytes().get(end) == Some(&b'"')
        {
            let attribute = (&rest[1..equals], &rest[equals + 2..end]);
            *rest = &rest[end + 1..];
            return Ok(Some(attribute));
        }
        self.unusual_attribute(rest)
    }

    fn unusual_attribute(&self, rest: &mut &'a str) -> Outcome<Option<(&'a str, &'a str)>> {
        let Some(attribute) = Attributes::new(rest, 0).with_checks(false).next() else { return Ok(None) };
        let attribute = attribute.map_err(|_| self.malformed("an attribute is not name=\"value\""))?;
        let value = attribute.normalized_value(XmlVersion::Implicit1_0);
        let value = self.source.keep(&value.map_err(|_| self.malformed("an attribute has an undefined entity"))?);
        let end =
            attribute.value.as_ptr().addr().wrapping_sub(rest.as_ptr().addr()).wrapping_add(attribute.value.len());
        *rest = rest.get(end + 1..).unwrap_or_default();
        Ok(Some((attribute.key.0, value)))
    }

    /// False only if these attributes declare no namespace.
    #[inline(always)]
    pub fn may_declare(&self, attributes: &'a str) -> bool {
        let first = scan::length(self.bytes_from(attributes), |bytes| bytes.are(b'x') | bytes.are(b'>'));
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
    fn start_tag(&mut self) -> Outcome<Piece<'a>> {
        let inner = &self.rest[1..];
        let length = scan::length(inner.as_bytes(), |bytes| bytes.are_up_to(b' ') | bytes.are(b'>') | bytes.are(b'/'));
        let (name, after) = inner.split_at(length);
        let end = if after.starts_with('>') { Some(0) } else { ElementParser::default().feed(after.as_bytes()) };
        let end = end.ok_or_else(|| self.malformed("it is cut off inside a tag"))?;
        let before_slash = after[..end].strip_suffix('/');
        (self.rest, self.is_empty) = (&after[end + 1..], before_slash.is_some());
        if self.open.len() >= limits::DEPTH {
            return Err(too_deep());
        }
        self.open.push(name);
        Ok(Piece::Start { name, attributes: before_slash.unwrap_or(&after[..end]) })
    }

    #[inline(always)]
    fn end_tag(&mut self) -> Outcome<Piece<'a>> {
        let name = self.open.pop().ok_or_else(|| self.malformed("an end tag has no start tag"))?;
        let after = self.rest[2..].split_at_checked(name.len()).filter(|(found, _)| same_text(found, name));
        let rest = after.and_then(|(_, after)| after.trim_ascii_start().strip_prefix('>'));
        self.rest = rest.ok_or_else(|| self.unclosed(name))?;
        Ok(Piece::End)
    }

    /// What a reference, a CDATA section or a line end stands for. Comments and declarations stand for nothing.
    fn special(&mut self) -> Outcome<&'a str> {
        if let Some(rest) = self.rest.strip_prefix('\r') {
            self.rest = rest.strip_prefix('\n').unwrap_or(rest);
            return Ok("\n");
        }
        let mut reader = Reader::from_str(self.rest);
        let event = reader.read_event();
        let (rest, source) = (self.rest.get(reader.buffer_position() as usize..).unwrap_or_default(), self.source);
        let text = match event.map_err(|error| self.malformed(&error.to_string()))? {
            Event::CData(text) => source.keep(&text.xml10_content()),
            Event::GeneralRef(name) => match (quick_xml::escape::resolve_xml_entity(&name), name.resolve_char_ref()) {
                (Some(text), _) => text,
                (_, Ok(Some(character))) => source.keep(character.encode_utf8(&mut [0; 4])),
                _ => return Err(self.malformed("it uses an entity that XML does not define")),
            },
            _ => "",
        };
        self.rest = rest;
        Ok(text)
    }

    #[cold]
    fn unclosed(&self, name: &str) -> Box<Stop> {
        if self.rest.contains('>') {
            self.malformed(&format!("expected `</{name}>`"))
        } else {
            self.malformed("it is cut off inside a tag")
        }
    }

    #[cold]
    pub fn malformed(&self, cause: &str) -> Box<Stop> {
        Reason::Malformed.because(format!("malformed XML near byte {}: {cause}", self.position()))
    }
}
