//! A pull cursor over XML elements, with namespaces resolved.

use bumpalo::Bump;
use bumpalo::collections::{String as ArenaString, Vec as ArenaVec};
use quick_xml::XmlVersion;
use quick_xml::events::attributes::Attributes;

use super::Source;
use super::tape::same_text;
use super::xml_markup::{Markup, Piece};
use crate::normalize::{Reason, Result};

/// `N` is the caller's name for a namespace, made once from each declaration's URI. No namespace is `""`.
pub struct Xml<'a, N> {
    markup: Markup<'a>,
    /// Prefix, namespace, and the depth of the element that declares it.
    bindings: ArenaVec<'a, (&'a str, N, usize)>,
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
        bom => bytes[bom.map_or(0, |(_, length)| length)..]
            .trim_ascii_start()
            .starts_with(b"<"),
    }
}

fn declared_encoding(bytes: &[u8]) -> Result<&'static encoding_rs::Encoding> {
    let bytes = bytes.trim_ascii_start();
    let end = bytes
        .starts_with(b"<?xml")
        .then(|| memchr::memchr(b'>', bytes))
        .flatten();
    let declaration = end
        .and_then(|end| str::from_utf8(&bytes[..end]).ok())
        .unwrap_or_default();
    let mut attributes =
        Attributes::new(declaration.trim_end_matches('?'), declaration.len().min(5));
    let Some(label) = attributes
        .with_checks(false)
        .flatten()
        .find(|attribute| attribute.key.0 == "encoding")
    else {
        return Ok(encoding_rs::UTF_8);
    };
    // A declaration that could be read as single bytes is not in UTF-16, whatever it says.
    let encoding = encoding_rs::Encoding::for_label(label.value.as_bytes())
        .map(encoding_rs::Encoding::output_encoding);
    encoding.ok_or_else(|| Reason::Malformed.because("the XML declares an unknown encoding"))
}

impl<'a, N: Copy + for<'u> From<&'u str>> Xml<'a, N> {
    /// Reads up to the root's start tag.
    pub fn open(arena: &'a Bump, bytes: &'a [u8]) -> Result<(Self, Element<'a, N>)> {
        let (text, encoding, is_broken) = declared_encoding(bytes)?.decode(bytes);
        if is_broken {
            return Err(
                Reason::Malformed.because(format!("the XML is not valid {}", encoding.name()))
            );
        }
        let text = match text {
            std::borrow::Cow::Borrowed(text) => text,
            std::borrow::Cow::Owned(text) => arena.alloc_str(&text),
        };
        let mut bindings = ArenaVec::with_capacity_in(8, arena);
        bindings.push(("", N::from(""), 0));
        let mut xml = Self {
            markup: Markup::new(Source { arena, text }),
            bindings,
        };
        let root = xml
            .child()?
            .ok_or_else(|| Reason::Malformed.because("the XML has no element"))?;
        Ok((xml, root))
    }

    /// The next child of the open element, or `None` at its end. Each child must be read to its own end.
    #[inline]
    pub fn child(&mut self) -> Result<Option<Element<'a, N>>> {
        loop {
            match self.markup.next_markup()? {
                Piece::Start { name, attributes } => return self.enter(name, attributes).map(Some),
                Piece::End => break self.leave(),
                Piece::Text(_) | Piece::UndefinedEntity => {}
            }
        }
        Ok(None)
    }

    #[inline]
    pub fn content(&mut self) -> Result<Content<'a, N>> {
        let (mut first, mut joined) = ("", ArenaString::new_in(self.markup.source.arena));
        loop {
            match self.markup.next()? {
                Piece::Text(text) if first.is_empty() => first = text,
                Piece::Text(text) if joined.is_empty() => joined.extend([first, text]),
                Piece::Text(text) => joined.push_str(text),
                Piece::UndefinedEntity => {
                    return Err(self
                        .markup
                        .malformed("it uses an entity that XML does not define"));
                }
                Piece::Start { name, attributes } => {
                    return self.enter(name, attributes).map(Content::FirstChild);
                }
                Piece::End => break self.leave(),
            }
        }
        Ok(Content::Text(if joined.is_empty() {
            first
        } else {
            joined.into_bump_str()
        }))
    }

    /// The text of `element`, which is the open one; its markup if it has children.
    pub fn text(&mut self, element: &Element<'a, N>) -> Result<&'a str> {
        match self.content()? {
            Content::Text(text) => Ok(text),
            Content::FirstChild(_) => self.markup(element),
        }
    }

    /// All inside `element` as written, when its first child is the open element.
    pub fn markup(&mut self, element: &Element<'a, N>) -> Result<&'a str> {
        self.skip()?;
        self.skip()?;
        let with_end_tag = self
            .markup
            .source
            .text
            .get(element.start..self.markup.position())
            .unwrap_or_default();
        Ok(with_end_tag
            .rsplit_once('<')
            .map_or("", |(inner, _)| inner.trim_ascii()))
    }

    /// Reads the open element to its end.
    pub fn skip(&mut self) -> Result<()> {
        let depth = self.markup.depth().max(1);
        while self.markup.depth() >= depth {
            self.markup.next_markup()?;
        }
        self.leave();
        Ok(())
    }

    /// Calls `each` with the namespace, local name and value of the open element's attributes.
    #[inline]
    pub fn attributes(
        &self,
        element: &Element<'a, N>,
        mut each: impl FnMut(N, &'a str, &'a str),
    ) -> Result<()> {
        let mut rest = element.attributes;
        while let Some((name, value)) = self.markup.verbatim_attribute(&mut rest) {
            if let Some((namespace, name)) = self.attribute_name(name)? {
                each(namespace, name, value);
            }
        }
        if rest.is_empty() {
            Ok(())
        } else {
            self.other_attributes(rest, &mut each)
        }
    }

    fn other_attributes(
        &self,
        text: &'a str,
        each: &mut dyn FnMut(N, &'a str, &'a str),
    ) -> Result<()> {
        for attribute in Attributes::new(text, 0).with_checks(false) {
            let attribute = attribute
                .map_err(|_| self.markup.malformed("an attribute is not name=\"value\""))?;
            let value = attribute.normalized_value(XmlVersion::Implicit1_0);
            let value = value.map_err(|_| {
                self.markup
                    .malformed("an attribute has an undefined entity")
            })?;
            if let Some((namespace, name)) = self.attribute_name(attribute.key.0)? {
                each(namespace, name, self.markup.source.keep(&value));
            }
        }
        Ok(())
    }

    /// `None` for a namespace's declaration.
    #[inline(always)]
    fn attribute_name(&self, name: &'a str) -> Result<Option<(N, &'a str)>> {
        Ok(match split_prefix(name) {
            ("xmlns", _) => None,
            ("" | "xml", name) => Some((N::from(""), name)),
            (prefix, name) => Some((self.resolve(prefix)?, name)),
        })
    }

    /// An attribute of the open element, in any namespace.
    pub fn attribute(&self, element: &Element<'a, N>, wanted: &str) -> Result<Option<&'a str>> {
        let mut found = None;
        self.attributes(element, |_, name, value| {
            found = found.or((name == wanted).then_some(value))
        })?;
        Ok(found)
    }

    #[inline(always)]
    fn enter(&mut self, name: &'a str, attributes: &'a str) -> Result<Element<'a, N>> {
        if attributes.len() > "xmlns=''".len() && self.markup.may_declare(attributes) {
            self.declare(attributes)?;
        }
        let (prefix, name) = split_prefix(name);
        Ok(Element {
            namespace: self.resolve(prefix)?,
            name,
            attributes,
            start: self.markup.position(),
        })
    }

    /// A flaw in another attribute is left for whoever reads it.
    fn declare(&mut self, mut attributes: &'a str) -> Result<()> {
        while let Some((name, uri)) = self.markup.verbatim_attribute(&mut attributes) {
            self.bind(name, uri)?;
        }
        let mut others = Attributes::new(attributes, 0);
        others
            .with_checks(false)
            .flatten()
            .try_for_each(|attribute| self.bind(attribute.key.0, &attribute.value))
    }

    fn bind(&mut self, attribute: &'a str, uri: &str) -> Result<()> {
        if let ("xmlns", prefix) | (prefix @ "", "xmlns") = split_prefix(attribute) {
            self.bindings
                .push((prefix, N::from(uri), self.markup.depth()));
        }
        if self.bindings.len() > 256 {
            return Err(Reason::Limit.because("the XML declares more than 256 namespaces"));
        }
        Ok(())
    }

    #[inline(always)]
    fn resolve(&self, prefix: &str) -> Result<N> {
        for (known, namespace, _) in self.bindings.iter().rev() {
            if same_text(known, prefix) {
                return Ok(*namespace);
            }
        }
        Err(self.markup.malformed("a namespace prefix is not declared"))
    }

    #[inline(always)]
    fn leave(&mut self) {
        while self
            .bindings
            .last()
            .is_some_and(|&(.., depth)| depth > self.markup.depth())
        {
            self.bindings.pop();
        }
    }
}

#[inline(always)]
fn split_prefix(name: &str) -> (&str, &str) {
    name.bytes()
        .position(|byte| byte == b':')
        .map_or(("", name), |colon| (&name[..colon], &name[colon + 1..]))
}
