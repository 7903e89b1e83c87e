//! A pull cursor over XML elements, with namespaces resolved.

use bumpalo::Bump;
use bumpalo::collections::{String as ArenaString, Vec as ArenaVec};
use quick_xml::events::attributes::Attributes;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use super::Source;
use super::tape::{same_text, too_deep};
use crate::normalize::{Outcome, Reason, Stop, limits};

/// `N` is the caller's name for a namespace, made once from each declaration's URI. No namespace is `""`.
pub struct Xml<'a, N> {
    source: Source<'a>,
    reader: Reader<&'a [u8]>,
    /// Prefix, namespace, and the depth of the element that declares it.
    bindings: ArenaVec<'a, (&'a str, N, usize)>,
    depth: usize,
    /// The last element was written `<a/>`, and its end has not been reported.
    pending_end: bool,
}

#[derive(Clone, Copy)]
pub struct Element<'a, N> {
    pub namespace: N,
    pub name: &'a str,
    attributes: &'a str,
    /// Where its content starts.
    start: usize,
}

pub enum Content<'a, N> {
    /// All that the element holds; it has been read to its end.
    Text(&'a str),
    FirstChild(Element<'a, N>),
}

/// Whether a message's first bytes are those of XML.
pub fn is_xml(bytes: &[u8]) -> bool {
    match encoding_rs::Encoding::for_bom(bytes) {
        Some((encoding, _)) if encoding != encoding_rs::UTF_8 => true,
        bom => bytes[bom.map_or(0, |(_, length)| length)..].trim_ascii_start().starts_with(b"<"),
    }
}

fn declared_encoding(bytes: &[u8]) -> Outcome<&'static encoding_rs::Encoding> {
    let bytes = bytes.trim_ascii_start();
    let end = bytes.starts_with(b"<?xml").then(|| memchr::memchr(b'>', bytes)).flatten();
    let declaration = end.and_then(|end| str::from_utf8(&bytes[..end]).ok()).unwrap_or_default();
    let mut attributes = Attributes::new(declaration.trim_end_matches('?'), declaration.len().min(5));
    let Some(label) = attributes.with_checks(false).flatten().find(|attribute| attribute.key.0 == "encoding") else {
        return Ok(encoding_rs::UTF_8);
    };
    // A declaration that could be read as single bytes is not in UTF-16, whatever it says.
    let encoding = encoding_rs::Encoding::for_label(label.value.as_bytes()).map(encoding_rs::Encoding::output_encoding);
    encoding.ok_or_else(|| Reason::Malformed.because("the XML declares an unknown encoding"))
}

impl<'a, N: Copy + for<'u> From<&'u str>> Xml<'a, N> {
    /// Reads up to the root's start tag.
    pub fn open(arena: &'a Bump, bytes: &'a [u8]) -> Outcome<(Self, Element<'a, N>)> {
        let (text, encoding, is_broken) = declared_encoding(bytes)?.decode(bytes);
        if is_broken {
            return Err(Reason::Malformed.because(format!("the XML is not valid {}", encoding.name())));
        }
        let text = match text {
            std::borrow::Cow::Borrowed(text) => text,
            std::borrow::Cow::Owned(text) => arena.alloc_str(&text),
        };
        let mut bindings = ArenaVec::with_capacity_in(8, arena);
        bindings.push(("", N::from(""), 0));
        let mut xml = Self {
            source: Source { arena, text },
            reader: Reader::from_str(text),
            bindings,
            depth: 0,
            pending_end: false,
        };
        let root = xml.child()?.ok_or_else(|| Reason::Malformed.because("the XML has no element"))?;
        Ok((xml, root))
    }

    /// The next child of the open element, or `None` at its end. Each child must be read to its own end.
    #[inline]
    pub fn child(&mut self) -> Outcome<Option<Element<'a, N>>> {
        if self.take_pending_end() {
            return Ok(None);
        }
        loop {
            match self.event()? {
                Event::Start(tag) => return self.enter(&tag, false).map(Some),
                Event::Empty(tag) => return self.enter(&tag, true).map(Some),
                Event::End(_) => break self.leave(),
                Event::Eof if self.depth == 0 => break,
                Event::Eof => return Err(self.malformed("it is cut off")),
                _ => {}
            }
        }
        Ok(None)
    }

    #[inline]
    pub fn content(&mut self) -> Outcome<Content<'a, N>> {
        if self.take_pending_end() {
            return Ok(Content::Text(""));
        }
        let (source, mut first, mut joined) = (self.source, "", ArenaString::new_in(self.source.arena));
        let mut append = |piece: &str| match (first, joined.is_empty()) {
            ("", _) => first = source.keep(piece),
            (_, true) => joined.extend([first, piece]),
            (_, false) => joined.push_str(piece),
        };
        loop {
            match self.event()? {
                Event::Text(text) => append(&text.xml10_content()),
                Event::CData(text) => append(&text.xml10_content()),
                Event::GeneralRef(name) => {
                    match (name.resolve_char_ref(), quick_xml::escape::resolve_xml_entity(&name)) {
                        (Ok(Some(character)), _) => append(character.encode_utf8(&mut [0; 4])),
                        (_, Some(text)) => append(text),
                        _ => return Err(self.malformed("it uses an entity that XML does not define")),
                    }
                }
                Event::Start(tag) => return self.enter(&tag, false).map(Content::FirstChild),
                Event::Empty(tag) => return self.enter(&tag, true).map(Content::FirstChild),
                Event::End(_) => break self.leave(),
                Event::Eof => return Err(self.malformed("it is cut off")),
                _ => {}
            }
        }
        Ok(Content::Text(if joined.is_empty() { first } else { joined.into_bump_str() }))
    }

    /// The text of `element`, which is the open one; its markup if it has children.
    pub fn text(&mut self, element: &Element<'a, N>) -> Outcome<&'a str> {
        match self.content()? {
            Content::Text(text) => Ok(text),
            Content::FirstChild(_) => self.markup(element),
        }
    }

    /// All inside `element` as written, when its first child is the open element.
    pub fn markup(&mut self, element: &Element<'a, N>) -> Outcome<&'a str> {
        self.skip()?;
        self.skip()?;
        let with_end_tag = self.source.text.get(element.start..self.position()).unwrap_or_default();
        Ok(with_end_tag.rsplit_once('<').map_or("", |(inner, _)| inner.trim_ascii()))
    }

    /// Reads the open element to its end.
    pub fn skip(&mut self) -> Outcome<()> {
        if self.take_pending_end() {
            return Ok(());
        }
        let mut inner = 0;
        loop {
            match self.event()? {
                Event::Start(_) if self.depth + inner >= limits::DEPTH => return Err(too_deep()),
                Event::Start(_) => inner += 1,
                Event::End(_) if inner == 0 => break,
                Event::End(_) => inner -= 1,
                Event::Eof => return Err(self.malformed("it is cut off")),
                _ => {}
            }
        }
        self.leave();
        Ok(())
    }

    /// Calls `each` with the namespace, local name and value of the open element's attributes.
    #[inline]
    pub fn attributes(&self, element: &Element<'a, N>, mut each: impl FnMut(N, &'a str, &'a str)) -> Outcome<()> {
        if element.attributes.is_empty() {
            return Ok(());
        }
        // Most properties have just their `m:type`.
        if let Some((name, value)) = element
            .attributes
            .strip_prefix(' ')
            .and_then(|only| only.strip_suffix('"'))
            .and_then(|only| only.split_at_checked(only.bytes().position(|byte| byte == b'=')?))
            && let Some(value) = value.strip_prefix("=\"").filter(|value| is_plain(value))
            && let (prefix, name @ ("type" | "null")) = split_prefix(name)
            && let Some(namespace) = self.binding(prefix).filter(|_| !prefix.is_empty())
        {
            each(namespace, name, value);
            return Ok(());
        }
        for attribute in Attributes::new(element.attributes, 0).with_checks(false) {
            let attribute = attribute.map_err(|_| self.malformed("an attribute is not name=\"value\""))?;
            let value = if is_plain(&attribute.value) {
                Ok(attribute.value)
            } else {
                attribute.normalized_value(XmlVersion::Implicit1_0)
            };
            let value = self.source.keep(&value.map_err(|_| self.malformed("an attribute has an undefined entity"))?);
            match split_prefix(attribute.key.0) {
                ("xmlns", _) => {}
                ("" | "xml", name) => each(N::from(""), name, value),
                (prefix, name) => each(self.resolve(prefix)?, name, value),
            }
        }
        Ok(())
    }

    /// An attribute of the open element, in any namespace.
    pub fn attribute(&self, element: &Element<'a, N>, wanted: &str) -> Outcome<Option<&'a str>> {
        let mut found = None;
        self.attributes(element, |_, name, value| found = found.or((name == wanted).then_some(value)))?;
        Ok(found)
    }

    #[inline(always)]
    fn event(&mut self) -> Outcome<Event<'a>> {
        self.reader.read_event().map_err(|error| match error {
            quick_xml::Error::IllFormed(_) | quick_xml::Error::Syntax(_) => self.malformed(&error.to_string()),
            _ => self.malformed("it cannot be read"),
        })
    }

    #[inline]
    fn enter(&mut self, tag: &BytesStart<'_>, is_empty: bool) -> Outcome<Element<'a, N>> {
        self.depth += 1;
        self.pending_end = is_empty;
        if self.depth > limits::DEPTH {
            return Err(too_deep());
        }
        let (name, attributes) = self.source.keep(tag).split_at(tag.name().0.len());
        if attributes.len() > "xmlns=''".len() && attributes.contains("xmlns") {
            self.declare(attributes)?;
        }
        let (prefix, name) = split_prefix(name);
        Ok(Element { namespace: self.resolve(prefix)?, name, attributes, start: self.position() })
    }

    fn declare(&mut self, attributes: &'a str) -> Outcome<()> {
        for attribute in Attributes::new(attributes, 0).with_checks(false).flatten() {
            if let ("xmlns", prefix) | (prefix @ "", "xmlns") = split_prefix(attribute.key.0) {
                self.bindings.push((prefix, N::from(&attribute.value), self.depth));
            }
        }
        if self.bindings.len() > 256 {
            Err(Reason::Limit.because("the XML declares more than 256 namespaces"))
        } else {
            Ok(())
        }
    }

    #[inline(always)]
    fn binding(&self, prefix: &str) -> Option<N> {
        self.bindings.iter().rev().find(|(known, ..)| same_text(known, prefix)).map(|(_, namespace, _)| *namespace)
    }

    #[inline(always)]
    fn resolve(&self, prefix: &str) -> Outcome<N> {
        self.binding(prefix).ok_or_else(|| self.malformed("a namespace prefix is not declared"))
    }

    #[inline]
    fn take_pending_end(&mut self) -> bool {
        let is_pending = std::mem::take(&mut self.pending_end);
        if is_pending {
            self.leave();
        }
        is_pending
    }

    #[inline]
    fn leave(&mut self) {
        while self.bindings.last().is_some_and(|&(.., depth)| depth > 0 && depth == self.depth) {
            self.bindings.pop();
        }
        self.depth = self.depth.saturating_sub(1);
    }

    fn position(&self) -> usize {
        self.reader.buffer_position() as usize
    }

    #[cold]
    fn malformed(&self, cause: &str) -> Box<Stop> {
        Reason::Malformed.because(format!("malformed XML near byte {}: {cause}", self.position()))
    }
}

#[inline]
fn split_prefix(name: &str) -> (&str, &str) {
    name.bytes().position(|byte| byte == b':').map_or(("", name), |colon| (&name[..colon], &name[colon + 1..]))
}

/// Whether an attribute's value has nothing to replace, which is quicker to see than the library's way.
#[inline]
fn is_plain(value: &str) -> bool {
    value.bytes().fold(true, |is_plain, byte| is_plain & (byte >= b' ') & (byte != b'&') & (byte != b'"'))
}
