//! A cursor that walks over the elements of an XML document, and resolves their namespaces.

use bumpalo::Bump;
use bumpalo::collections::{String as ArenaString, Vec as ArenaVec};
use quick_xml::XmlVersion;
use quick_xml::events::attributes::{AttrError, Attributes};

use super::MessageText;
use super::tape::same_text;
use super::xml_tokenizer::{XmlToken, XmlTokenizer};
use crate::normalize::{Reason, Result};

/// A position in an XML document. The element whose start tag was read last, and not yet its end tag, is the open one.
///
/// `N` is the caller's type for a namespace. It is made once from the URI of each declaration, and from `""` for no
/// namespace.
pub(crate) struct XmlCursor<'a, N> {
    tokenizer: XmlTokenizer<'a>,
    /// The namespaces in scope, each with its prefix and the depth of the element that declares it.
    bindings: ArenaVec<'a, (&'a str, N, usize)>,
}

/// The start tag of an element. Its attributes are parsed only if they are asked for.
#[derive(Clone, Copy)]
pub(crate) struct XmlElement<'a, N> {
    pub namespace: N,
    pub name: &'a str,
    attributes: &'a str,
    /// The offset at which the element's content starts.
    start: usize,
}

/// What an element starts with.
pub(crate) enum XmlContent<'a, N> {
    /// The element holds only this text, and has been read to its end.
    Text(&'a str),
    FirstChild(XmlElement<'a, N>),
}

/// The most namespaces that may be in scope at once. Each name is resolved by a search through them.
const MAX_NAMESPACES: usize = 256;
const REPEATED_ATTRIBUTE: &str = "an element has the same attribute twice";

/// The encoding that the XML declaration names, or UTF-8. A byte order mark overrides it when the text is decoded.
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

impl<'a, N: Copy + for<'u> From<&'u str>> XmlCursor<'a, N> {
    /// Decodes `bytes`, and reads up to the start tag of the root element.
    pub(crate) fn open(arena: &'a Bump, bytes: &'a [u8]) -> Result<(Self, XmlElement<'a, N>)> {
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
            tokenizer: XmlTokenizer::new(MessageText { arena, text }),
            bindings,
        };
        let root = xml
            .child()?
            .ok_or_else(|| Reason::Malformed.because("the XML has no element"))?;
        Ok((xml, root))
    }

    /// Opens the next child of the open element, or returns `None` at its end. The caller must read each child to its
    /// own end.
    #[inline]
    pub(crate) fn child(&mut self) -> Result<Option<XmlElement<'a, N>>> {
        loop {
            match self.tokenizer.next_markup()? {
                XmlToken::Start { name, attributes } => {
                    return self.enter(name, attributes).map(Some);
                }
                XmlToken::End => break self.leave(),
                XmlToken::Text(_) | XmlToken::UndefinedEntity => {}
            }
        }
        Ok(None)
    }

    /// Reads the text of the open element, or opens its first child if it has one.
    #[inline]
    pub(crate) fn content(&mut self) -> Result<XmlContent<'a, N>> {
        // Most text comes as one token, which needs no copy.
        let mut first = "";
        let mut joined = ArenaString::new_in(self.tokenizer.source.arena);
        loop {
            match self.tokenizer.next()? {
                XmlToken::Text(text) if first.is_empty() => first = text,
                XmlToken::Text(text) if joined.is_empty() => joined.extend([first, text]),
                XmlToken::Text(text) => joined.push_str(text),
                XmlToken::UndefinedEntity => {
                    return Err(self
                        .tokenizer
                        .malformed("it uses an entity that XML does not define"));
                }
                XmlToken::Start { name, attributes } => {
                    return self.enter(name, attributes).map(XmlContent::FirstChild);
                }
                XmlToken::End => break self.leave(),
            }
        }
        Ok(XmlContent::Text(if joined.is_empty() {
            first
        } else {
            joined.into_bump_str()
        }))
    }

    /// Reads the open `element` to its end. It returns its text, or its markup if it has children.
    pub(crate) fn text(&mut self, element: &XmlElement<'a, N>) -> Result<&'a str> {
        match self.content()? {
            XmlContent::Text(text) => Ok(text),
            XmlContent::FirstChild(_) => self.markup(element),
        }
    }

    /// Reads `element` to its end, and returns all inside it as written. Its first child must be the open element.
    pub(crate) fn markup(&mut self, element: &XmlElement<'a, N>) -> Result<&'a str> {
        self.skip()?;
        self.skip()?;
        let with_end_tag = self
            .tokenizer
            .source
            .text
            .get(element.start..self.tokenizer.position())
            .unwrap_or_default();
        Ok(with_end_tag
            .rsplit_once('<')
            .map_or("", |(inner, _)| inner.trim_ascii()))
    }

    /// Reads the open element to its end.
    pub(crate) fn skip(&mut self) -> Result<()> {
        let depth = self.tokenizer.depth().max(1);
        while self.tokenizer.depth() >= depth {
            self.tokenizer.next_markup()?;
        }
        self.leave();
        Ok(())
    }

    /// Calls `visit` with the namespace, the local name and the value of each attribute of the open element.
    #[inline]
    pub(crate) fn attributes(
        &self,
        element: &XmlElement<'a, N>,
        mut visit: impl FnMut(N, &'a str, &'a str),
    ) -> Result<()> {
        let mut rest = element.attributes;
        // Each name sets one bit, so that names need to be compared only if two of them share a bit.
        let mut seen = 0;
        let mut may_repeat = false;
        while let Some((name, value)) = self.tokenizer.plain_attribute(&mut rest) {
            let bit = name_bit(name);
            may_repeat |= seen & bit != 0;
            seen |= bit;
            if let Some((namespace, name)) = self.attribute_name(name)? {
                visit(namespace, name, value);
            }
        }
        if may_repeat || !rest.is_empty() {
            self.refuse_repeated_attribute(element.attributes)?;
            self.other_attributes(rest, &mut visit)?;
        }
        Ok(())
    }

    fn refuse_repeated_attribute(&self, text: &str) -> Result<()> {
        if Attributes::new(text, 0)
            .any(|attribute| matches!(attribute, Err(AttrError::Duplicated(..))))
        {
            return Err(self.tokenizer.malformed(REPEATED_ATTRIBUTE));
        }
        Ok(())
    }

    /// Leaves to quick-xml the attributes that are not written in the plain way.
    fn other_attributes(
        &self,
        text: &'a str,
        visit: &mut dyn FnMut(N, &'a str, &'a str),
    ) -> Result<()> {
        for attribute in Attributes::new(text, 0).with_checks(false) {
            let attribute = attribute.map_err(|_| {
                self.tokenizer
                    .malformed("an attribute is not name=\"value\"")
            })?;
            let value = attribute.normalized_value(XmlVersion::Implicit1_0);
            let value = value.map_err(|_| {
                self.tokenizer
                    .malformed("an attribute has an undefined entity")
            })?;
            if let Some((namespace, name)) = self.attribute_name(attribute.key.0)? {
                visit(namespace, name, self.tokenizer.source.keep(&value));
            }
        }
        Ok(())
    }

    /// Resolves the name of an attribute. It returns `None` for the declaration of a namespace.
    #[inline(always)]
    fn attribute_name(&self, name: &'a str) -> Result<Option<(N, &'a str)>> {
        Ok(match split_prefix(name) {
            ("xmlns", _) => None,
            ("" | "xml", name) => Some((N::from(""), name)),
            (prefix, name) => Some((self.resolve(prefix)?, name)),
        })
    }

    /// Finds an attribute of the open element by its local name, in any namespace.
    pub(crate) fn attribute(
        &self,
        element: &XmlElement<'a, N>,
        wanted: &str,
    ) -> Result<Option<&'a str>> {
        let mut found = None;
        self.attributes(element, |_, name, value| {
            if found.is_none() && name == wanted {
                found = Some(value);
            }
        })?;
        Ok(found)
    }

    #[inline(always)]
    fn enter(&mut self, name: &'a str, attributes: &'a str) -> Result<XmlElement<'a, N>> {
        if attributes.len() > "xmlns=''".len() && self.tokenizer.may_declare(attributes) {
            self.declare(attributes)?;
        }
        let (prefix, name) = split_prefix(name);
        Ok(XmlElement {
            namespace: self.resolve(prefix)?,
            name,
            attributes,
            start: self.tokenizer.position(),
        })
    }

    /// Brings the namespaces that `attributes` declare into scope. An error in another attribute is reported only when
    /// that attribute is read.
    fn declare(&mut self, mut attributes: &'a str) -> Result<()> {
        while let Some((name, uri)) = self.tokenizer.plain_attribute(&mut attributes) {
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
            let depth = self.tokenizer.depth();
            let mut own = self
                .bindings
                .iter()
                .rev()
                .take_while(|binding| binding.2 == depth);
            if own.any(|binding| same_text(binding.0, prefix)) {
                return Err(self.tokenizer.malformed(REPEATED_ATTRIBUTE));
            }
            self.bindings.push((prefix, N::from(uri), depth));
        }
        if self.bindings.len() > MAX_NAMESPACES {
            return Err(Reason::Limit.because(format!(
                "the XML declares more than {MAX_NAMESPACES} namespaces"
            )));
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
        Err(self
            .tokenizer
            .malformed("a namespace prefix is not declared"))
    }

    /// Takes the namespaces of the elements that have ended out of scope.
    #[inline(always)]
    fn leave(&mut self) {
        while self
            .bindings
            .last()
            .is_some_and(|&(.., depth)| depth > self.tokenizer.depth())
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

/// One of 64 bits. The attributes that OData puts on one element get different ones.
#[inline(always)]
fn name_bit(name: &str) -> u64 {
    let last = name.bytes().next_back().map_or(0, usize::from);
    1 << ((5 * name.len() + last) % 64)
}
