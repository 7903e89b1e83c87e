//! Cuts an OData JSON page into small pages that keep its context.

use std::borrow::Cow;

use anyhow::{bail, ensure};
use jiter::Jiter;

use super::chunk::Frame;
use super::json::{Scan, scan};
use super::window::Window;
use super::{Chunk, MESSAGE_BYTES};
use crate::normalize::payload_kind::{MemberValue, PayloadClassifier, PayloadKind, is_context};

/// How far to look for members that follow the entities and change what the document is. In a longer document, such a
/// member is an error.
const LOOKAHEAD_BYTES: usize = 4 << 20;

pub struct Page {
    frame: Frame,
    opening: Opening,
    group_bytes: usize,
}

/// An object's member: its name, and the offset of its value.
struct Member {
    name: String,
    value: usize,
}

/// A document up to and with the `[` of what may be its entities.
#[derive(Clone)]
struct Opening {
    length: usize,
    /// The name of that array.
    array: String,
    /// Of each object around the array, outermost first.
    outlines: Vec<PayloadClassifier>,
    has_context: bool,
}

/// The text of a JSON value, or just its start if it is an array or an object that has not been read to its end.
struct RawValue<'a>(&'a [u8]);

/// Whether a JSON document is a page, as far as that shows without reading all of a long one.
pub fn has_entities(window: &mut Window<'_>) -> bool {
    let Ok(Some(mut opening)) = opening(window) else {
        return false;
    };
    opening.look_ahead(window).is_ok() && opening.is_page()
}

impl Page {
    /// Consumes the document's opening if it is a page whose parts mean what the whole does.
    pub fn open(
        window: &mut Window<'_>,
        chunk: &mut Chunk,
        group_bytes: usize,
    ) -> anyhow::Result<Option<Self>> {
        // A fault on the way is for whoever reads the document whole to report.
        let Ok(Some(opening)) = opening(window) else {
            return Ok(None);
        };
        let has_objects =
            token(window, opening.length).is_ok_and(|first| window.rest()[first] == b'{');
        if !has_objects || !opening.is_page() {
            return Ok(None);
        }
        let mut whole = opening.clone();
        if !opening.has_context
            && whole.look_ahead(window).is_ok()
            && (whole.has_context || !whole.is_page())
        {
            return Ok(None);
        }
        let closing = [b"]".as_slice(), &b"}".repeat(opening.outlines.len())].concat();
        let frame = Frame::new(chunk, &window.rest()[..opening.length], closing);
        window.consume(opening.length);
        Ok(Some(Self {
            frame,
            opening,
            group_bytes,
        }))
    }

    /// Adds one small page to `chunk`. False if it was the last, which has the links that follow the entities.
    pub fn cut(&mut self, window: &mut Window<'_>, chunk: &mut Chunk) -> anyhow::Result<bool> {
        window.skip_space()?;
        let (mut end, mut entities) = (0, 0);
        let mut next = token(window, 0)?;
        while window.rest()[next] != b']' {
            end = value_end(window, next)?;
            entities += 1;
            next = token(window, end)?;
            match window.rest()[next] {
                b',' if end > self.group_bytes => {
                    self.frame.push(
                        chunk,
                        window.place(0),
                        &window.rest()[..end],
                        entities,
                        false,
                    );
                    window.consume(next + 1);
                    return Ok(true);
                }
                b',' => next = token(window, next + 1)?,
                b']' => {}
                _ => bail!(
                    "malformed JSON at {}: expected `,` or `]`",
                    window.place(next)
                ),
            }
        }
        let ends = entities == 0 || self.group_bytes > 0;
        if ends {
            end = self.closing_end(window, next + 1)?;
        }
        self.frame.push(
            chunk,
            window.place(0),
            &window.rest()[..end],
            entities,
            ends,
        );
        window.consume(end);
        Ok(!ends)
    }

    fn closing_end(&self, window: &mut Window<'_>, offset: usize) -> anyhow::Result<usize> {
        let mut whole = self.opening.clone();
        let end = whole.note_closing(window, offset)?;
        let (place, has_error) = (
            window.place(end),
            whole
                .outlines
                .iter()
                .any(|outline| outline.payload() == PayloadKind::Error),
        );
        ensure!(
            !has_error,
            "at {place}: the service broke off the page with an error"
        );
        ensure!(
            whole.is_page(),
            "at {place}: a page has a property beside its entities"
        );
        ensure!(
            whole.has_context == self.opening.has_context,
            "at {place}: a long page must have its context URL before its entities"
        );
        Ok(end)
    }
}

impl Opening {
    fn is_page(&self) -> bool {
        let Some((inner, outer)) = self.outlines.split_last() else {
            return false;
        };
        let holds_entities = match inner.payload() {
            PayloadKind::Page(array) => array == self.array,
            PayloadKind::Wrapped => self.array == "d" && outer.is_empty(),
            PayloadKind::Error | PayloadKind::Entity => false,
        };
        holds_entities
            && outer
                .iter()
                .all(|outline| outline.payload() == PayloadKind::Wrapped)
    }

    fn note(&mut self, level: usize, name: &str, value: &[u8]) {
        self.outlines[level].note(name, &RawValue(value));
        self.has_context |= level + 1 == self.outlines.len() && is_context(name);
    }

    /// Notes the members that follow the entities, unless those are too long.
    fn look_ahead(&mut self, window: &mut Window<'_>) -> anyhow::Result<()> {
        if let Scan::Whole(end) = scan(window, self.length - 1, LOOKAHEAD_BYTES)? {
            self.note_closing(window, end)?;
        }
        Ok(())
    }

    /// Notes the members from `offset` on, and returns the offset after the document.
    fn note_closing(
        &mut self,
        window: &mut Window<'_>,
        mut offset: usize,
    ) -> anyhow::Result<usize> {
        for level in (0..self.outlines.len()).rev() {
            while let Some(Member { name, value }) = next_member(window, &mut offset)? {
                offset = value_end(window, value)?;
                self.note(level, &name, &window.rest()[value..offset]);
            }
        }
        Ok(offset)
    }
}

impl MemberValue for RawValue<'_> {
    fn is_array(&self) -> bool {
        self.0.starts_with(b"[")
    }

    fn is_object_with_members(&self) -> bool {
        self.0
            .strip_prefix(b"{")
            .is_some_and(|members| members.trim_ascii_start().starts_with(b"\""))
    }

    fn has_message(&self) -> bool {
        serde_json::from_slice::<serde_json::Value>(self.0)
            .is_ok_and(|object| object.get("message").is_some())
    }

    fn text(&self) -> Option<Cow<'_, str>> {
        Jiter::new(self.0)
            .next_str()
            .ok()
            .map(|text| text.to_owned().into())
    }
}

fn opening(window: &mut Window<'_>) -> anyhow::Result<Option<Opening>> {
    ensure!(window.rest().starts_with(b"{"));
    let mut opening = Opening {
        length: 0,
        array: String::new(),
        outlines: vec![PayloadClassifier::default()],
        has_context: false,
    };
    let mut offset = 1;
    while let Some(Member { name, value }) = next_member(window, &mut offset)? {
        let level = opening.outlines.len() - 1;
        match (name.as_str(), window.rest()[value]) {
            ("value" | "results" | "d", b'[') => {
                opening.note(level, &name, b"[");
                return Ok(Some(Opening {
                    length: value + 1,
                    array: name,
                    ..opening
                }));
            }
            ("d", b'{') if level == 0 => {
                let first_member = token(window, value + 1)?;
                opening.note(level, &name, &window.rest()[value..=first_member]);
                opening.outlines.push(PayloadClassifier::default());
                (offset, opening.has_context) = (value + 1, false);
            }
            _ => {
                offset = value_end(window, value)?;
                opening.note(level, &name, &window.rest()[value..offset]);
            }
        }
    }
    Ok(None)
}

/// The member after `offset`. At the end of the object, `offset` moves past it.
fn next_member(window: &mut Window<'_>, offset: &mut usize) -> anyhow::Result<Option<Member>> {
    let mut start = token(window, *offset)?;
    match window.rest()[start] {
        b'}' => {
            *offset = start + 1;
            return Ok(None);
        }
        b',' => start = token(window, start + 1)?,
        _ => {}
    }
    let end = value_end(window, start)?;
    let colon = token(window, end)?;
    ensure!(
        window.rest()[colon] == b':',
        "malformed JSON at {}: expected `:`",
        window.place(colon)
    );
    let name = RawValue(&window.rest()[start..end])
        .text()
        .map(Cow::into_owned);
    let Some(name) = name else {
        bail!("malformed JSON at {}: expected a name", window.place(start))
    };
    Ok(Some(Member {
        name,
        value: token(window, colon + 1)?,
    }))
}

/// The offset of the next byte that is not white space.
fn token(window: &mut Window<'_>, offset: usize) -> anyhow::Result<usize> {
    window.find(offset, |bytes| {
        bytes.iter().position(|byte| !byte.is_ascii_whitespace())
    })
}

fn value_end(window: &mut Window<'_>, offset: usize) -> anyhow::Result<usize> {
    match scan(window, offset, MESSAGE_BYTES)? {
        Scan::Whole(end) => Ok(end),
        Scan::Malformed(at, why) => bail!("malformed JSON at {}: {why}", window.place(at)),
        Scan::TooLong => bail!(window.too_long()),
    }
}
