//! Cuts XML into documents, and an Atom feed into small feeds that keep its namespaces.
//!
//! This only finds where elements end, by searching for their names; the normalizer does the parsing.
//! It works on bytes, and so in any encoding that extends ASCII.

use anyhow::{bail, ensure};
use memchr::memmem::{self, Finder};

use super::Chunk;
use super::chunk::Frame;
use super::window::Window;
use crate::normalize::syntax::xml_tag_end;

pub struct XmlSplitter {
    group_bytes: usize,
    feed: Option<Frame>,
    /// Searches for the name of the last element, which the next is likely to share.
    name: Finder<'static>,
}

/// Markup whose content may look like tags.
const OPAQUE: [(&[u8], &[u8]); 3] = [(b"<!--", b"-->"), (b"<![CDATA[", b"]]>"), (b"<?", b"?>")];

impl XmlSplitter {
    pub fn new(group_bytes: usize) -> Self {
        Self {
            group_bytes,
            feed: None,
            name: Finder::new(b"entry"),
        }
    }

    /// Adds at most one piece to `chunk`. False at the end of the file.
    pub fn cut(&mut self, window: &mut Window<'_>, chunk: &mut Chunk) -> anyhow::Result<bool> {
        if let Some(feed) = self.feed.take() {
            self.feed = self.cut_group(feed, window, chunk)?;
            return Ok(true);
        }
        if window.skip_space()?.is_none() {
            return Ok(false);
        }
        if window.has(0, b"<!--")? {
            let end = opaque_end(window, 0)?.unwrap_or(1);
            window.consume(end);
            return Ok(true);
        }
        let root = next_tag(window, 0)?;
        let name = tag_name(window, root)?.to_vec();
        let content = tag_end(window, root)?;
        if local(&name) != b"feed" || window.rest()[content - 2] == b'/' {
            let end = self.element_end(window, root)?;
            chunk.push(window.place(0), &window.rest()[..end]);
            window.consume(end);
            return Ok(true);
        }
        let mut child = next_tag(window, content)?;
        while !window.has(child, b"</")? && !is_entity(tag_name(window, child)?) {
            let end = self.element_end(window, child)?;
            child = next_tag(window, end)?;
        }
        self.feed = Some(Frame::new(
            chunk,
            &window.rest()[..child],
            [b"</", &name[..], b">"].concat(),
        ));
        window.consume(child);
        Ok(true)
    }

    /// Gives the feed back unless it has ended.
    fn cut_group(
        &mut self,
        mut feed: Frame,
        window: &mut Window<'_>,
        chunk: &mut Chunk,
    ) -> anyhow::Result<Option<Frame>> {
        let (mut child, mut entities) = (0, 0);
        while child <= self.group_bytes && !window.has(child, b"</")? {
            let name = tag_name(window, child)?;
            entities += i32::from(is_entity(name));
            if local(name) == b"error" {
                bail!(
                    "at {}: the service broke off the feed with an error",
                    window.place(child)
                );
            }
            let end = self.element_end(window, child)?;
            child = next_tag(window, end)?;
        }
        // Cut finely, the closing stands alone, so that the links outlive the rejection of any entity.
        let ends = window.has(child, b"</")? && (child == 0 || self.group_bytes > 0);
        if ends {
            let place = window.place(child);
            let closes_feed = window.has(child, &feed.closing[..feed.closing.len() - 1])?;
            ensure!(
                closes_feed,
                "malformed XML at {place}: an end tag has no start tag"
            );
            child = tag_end(window, child)?;
        }
        feed.push(
            chunk,
            window.place(0),
            &window.rest()[..child],
            entities,
            ends,
        );
        window.consume(child);
        Ok((!ends).then_some(feed))
    }

    /// The offset after the element that starts at `start`.
    fn element_end(&mut self, window: &mut Window<'_>, start: usize) -> anyhow::Result<usize> {
        let name = tag_name(window, start)?;
        if name != self.name.needle() {
            self.name = Finder::new(name).into_owned();
        }
        let name_length = self.name.needle().len();
        let (mut offset, mut depth) = (start, 0usize);
        loop {
            let found = window.find(offset, |bytes| {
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
            let bytes = window.rest();
            let whole_name = bytes.get(found + name_length).is_some_and(ends_name);
            offset = match bytes[..=found] {
                [.., b'<', b'!' | b'?'] => opaque_end(window, found - 1)?.unwrap_or(found + 1),
                [.., b'<', _] | [.., b'<', b'/', _] if whole_name => {
                    let closes = bytes[found - 1] == b'/';
                    let end = tag_end(window, found)?;
                    match (closes, window.rest()[end - 2]) {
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
pub fn skip_declaration(window: &mut Window<'_>) -> anyhow::Result<()> {
    if window.has(0, b"<?xml")? {
        let end = opaque_end(window, 0)?.unwrap_or_default();
        window.consume(end);
    }
    Ok(())
}

/// The offset of the next start or end tag.
fn next_tag(window: &mut Window<'_>, mut offset: usize) -> anyhow::Result<usize> {
    loop {
        let start = window.find(offset, |bytes| {
            memchr::memchr(b'<', bytes).filter(|at| at + 1 < bytes.len())
        })?;
        if !matches!(window.rest()[start + 1], b'!' | b'?') {
            return Ok(start);
        }
        offset = opaque_end(window, start)?.unwrap_or(start + 1);
    }
}

/// The offset after the comment, CDATA section or processing instruction at `start`, if one is there.
fn opaque_end(window: &mut Window<'_>, start: usize) -> anyhow::Result<Option<usize>> {
    for (open, close) in OPAQUE {
        if window.has(start, open)? {
            return Ok(Some(
                window.find(start + open.len(), |bytes| memmem::find(bytes, close))? + close.len(),
            ));
        }
    }
    Ok(None)
}

fn tag_name<'w>(window: &'w mut Window<'_>, start: usize) -> anyhow::Result<&'w [u8]> {
    let end = window.find(start + 1, |bytes| bytes.iter().position(ends_name))?;
    ensure!(
        end > start + 1,
        "malformed XML at {}: a tag has no name",
        window.place(start)
    );
    Ok(&window.rest()[start + 1..end])
}

/// The offset after the tag that `offset` lies in.
fn tag_end(window: &mut Window<'_>, offset: usize) -> anyhow::Result<usize> {
    Ok(window.find(offset, xml_tag_end)? + 1)
}

fn ends_name(byte: &u8) -> bool {
    byte.is_ascii_whitespace() || matches!(byte, b'>' | b'/')
}

fn local(name: &[u8]) -> &[u8] {
    name.rsplit(|&byte| byte == b':').next().unwrap_or(name)
}

fn is_entity(name: &[u8]) -> bool {
    matches!(local(name), b"entry" | b"deleted-entry")
}
