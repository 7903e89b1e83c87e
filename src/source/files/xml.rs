//! Cuts XML into documents, and an Atom feed into small feeds that keep its namespaces.
//!
//! This only finds where elements end, by searching for their names; the normalizer does the parsing.
//! It works on bytes, and so in any encoding that extends ASCII.

use anyhow::{bail, ensure};
use memchr::memmem::{self, Finder};

use super::Chunk;
use super::chunk::{Closing, PageWrapper};
use super::read_buffer::ReadBuffer;
use crate::normalize::payload_kind::{is_entity_element, is_error_element};
use crate::normalize::syntax::xml_tag_end;

/// Finds where the XML documents of a file end, and the entries of a feed.
pub(crate) struct XmlSplitter {
    group_bytes: usize,
    /// The feed that is being cut, if there is one.
    feed: Option<PageWrapper>,
    /// Searches for the name of the last element, which the next is likely to share.
    name: Finder<'static>,
}

/// The start and end of each kind of markup whose content may look like tags.
const OPAQUE_MARKUP: [(&[u8], &[u8]); 3] =
    [(b"<!--", b"-->"), (b"<![CDATA[", b"]]>"), (b"<?", b"?>")];

impl XmlSplitter {
    pub(crate) fn new(group_bytes: usize) -> Self {
        Self {
            group_bytes,
            feed: None,
            name: Finder::new(b"entry"),
        }
    }

    /// Adds at most one piece to `chunk`. Returns false at the end of the file.
    pub(crate) fn cut(
        &mut self,
        buffer: &mut ReadBuffer<'_>,
        chunk: &mut Chunk,
    ) -> anyhow::Result<bool> {
        if let Some(feed) = self.feed.take() {
            self.feed = self.cut_group(feed, buffer, chunk)?;
            return Ok(true);
        }
        if buffer.skip_space()?.is_none() {
            return Ok(false);
        }
        if buffer.has(0, b"<!--")? {
            let end = opaque_end(buffer, 0)?.unwrap_or(1);
            buffer.consume(end);
            return Ok(true);
        }
        let root = next_tag(buffer, 0)?;
        let name = tag_name(buffer, root)?.to_vec();
        let content = tag_end(buffer, root)?;
        if local(&name) != b"feed" || buffer.rest()[content - 2] == b'/' {
            let end = self.element_end(buffer, root)?;
            chunk.push(buffer.place(0), &buffer.rest()[..end]);
            buffer.consume(end);
            return Ok(true);
        }
        let mut child = next_tag(buffer, content)?;
        while !buffer.has(child, b"</")? && !is_entity(tag_name(buffer, child)?) {
            let end = self.element_end(buffer, child)?;
            child = next_tag(buffer, end)?;
        }
        self.feed = Some(PageWrapper::new(
            chunk,
            &buffer.rest()[..child],
            [b"</", &name[..], b">"].concat(),
        ));
        buffer.consume(child);
        Ok(true)
    }

    /// Adds one group of the feed's entries to `chunk`, and gives the feed back unless it has ended.
    fn cut_group(
        &mut self,
        mut feed: PageWrapper,
        buffer: &mut ReadBuffer<'_>,
        chunk: &mut Chunk,
    ) -> anyhow::Result<Option<PageWrapper>> {
        let mut child = 0;
        let mut entities = 0;
        while child <= self.group_bytes && !buffer.has(child, b"</")? {
            let name = tag_name(buffer, child)?;
            entities += i32::from(is_entity(name));
            if is_error_element(local(name)) {
                bail!(
                    "at {}: the service broke off the feed with an error",
                    buffer.place(child)
                );
            }
            let end = self.element_end(buffer, child)?;
            child = next_tag(buffer, end)?;
        }
        // When cutting finely, the closing gets a part of its own, so that the links survive a rejected entity.
        let ends = buffer.has(child, b"</")? && (child == 0 || self.group_bytes > 0);
        if ends {
            let place = buffer.place(child);
            let closes_feed = buffer.has(child, &feed.closing[..feed.closing.len() - 1])?;
            ensure!(
                closes_feed,
                "malformed XML at {place}: an end tag has no start tag"
            );
            child = tag_end(buffer, child)?;
        }
        feed.push(
            chunk,
            buffer.place(0),
            &buffer.rest()[..child],
            entities,
            if ends {
                Closing::InBody
            } else {
                Closing::Added
            },
        );
        buffer.consume(child);
        Ok((!ends).then_some(feed))
    }

    /// The offset after the element that starts at `start`.
    fn element_end(&mut self, buffer: &mut ReadBuffer<'_>, start: usize) -> anyhow::Result<usize> {
        let name = tag_name(buffer, start)?;
        if name != self.name.needle() {
            self.name = Finder::new(name).into_owned();
        }
        let name_length = self.name.needle().len();
        let mut offset = start;
        let mut depth = 0usize;
        loop {
            let found = buffer.find(offset, |bytes| {
                let at = self
                    .name
                    .find(bytes)
                    .filter(|at| at + name_length < bytes.len());
                let mut marks =
                    memchr::memchr2_iter(b'!', b'?', &bytes[..at.unwrap_or(bytes.len())]);
                marks
                    .find(|&mark| mark > 0 && bytes[mark - 1] == b'<')
                    .or(at)
            })?;
            let bytes = buffer.rest();
            let whole_name = bytes.get(found + name_length).is_some_and(ends_name);
            offset = match bytes[..=found] {
                [.., b'<', b'!' | b'?'] => opaque_end(buffer, found - 1)?.unwrap_or(found + 1),
                [.., b'<', _] | [.., b'<', b'/', _] if whole_name => {
                    let closes = bytes[found - 1] == b'/';
                    let end = tag_end(buffer, found)?;
                    match (closes, buffer.rest()[end - 2]) {
                        (true, _) => depth = depth.saturating_sub(1),
                        (false, b'/') => {}
                        (false, _) => depth += 1,
                    }
                    if depth == 0 {
                        return Ok(end);
                    }
                    end
                }
                _ => found + 1,
            };
        }
    }
}

/// Drops the declaration of a document that has been transcoded, because it names the old encoding.
pub(crate) fn skip_declaration(buffer: &mut ReadBuffer<'_>) -> anyhow::Result<()> {
    if buffer.has(0, b"<?xml")? {
        let end = opaque_end(buffer, 0)?.unwrap_or_default();
        buffer.consume(end);
    }
    Ok(())
}

/// The offset of the next start or end tag.
fn next_tag(buffer: &mut ReadBuffer<'_>, mut offset: usize) -> anyhow::Result<usize> {
    loop {
        let start = buffer.find(offset, |bytes| {
            memchr::memchr(b'<', bytes).filter(|at| at + 1 < bytes.len())
        })?;
        if !matches!(buffer.rest()[start + 1], b'!' | b'?') {
            return Ok(start);
        }
        offset = opaque_end(buffer, start)?.unwrap_or(start + 1);
    }
}

/// The offset after the comment, CDATA section or processing instruction at `start`, if one is there.
fn opaque_end(buffer: &mut ReadBuffer<'_>, start: usize) -> anyhow::Result<Option<usize>> {
    for (open, close) in OPAQUE_MARKUP {
        if buffer.has(start, open)? {
            return Ok(Some(
                buffer.find(start + open.len(), |bytes| memmem::find(bytes, close))? + close.len(),
            ));
        }
    }
    Ok(None)
}

fn tag_name<'w>(buffer: &'w mut ReadBuffer<'_>, start: usize) -> anyhow::Result<&'w [u8]> {
    let end = buffer.find(start + 1, |bytes| bytes.iter().position(ends_name))?;
    ensure!(
        end > start + 1,
        "malformed XML at {}: a tag has no name",
        buffer.place(start)
    );
    Ok(&buffer.rest()[start + 1..end])
}

/// The offset after the tag that `offset` lies in.
fn tag_end(buffer: &mut ReadBuffer<'_>, offset: usize) -> anyhow::Result<usize> {
    Ok(buffer.find(offset, xml_tag_end)? + 1)
}

fn ends_name(byte: &u8) -> bool {
    byte.is_ascii_whitespace() || matches!(byte, b'>' | b'/')
}

fn local(name: &[u8]) -> &[u8] {
    name.rsplit(|&byte| byte == b':').next().unwrap_or(name)
}

fn is_entity(name: &[u8]) -> bool {
    is_entity_element(local(name))
}
