//! Cuts a large OData JSON page into small pages, each of which repeats the members that stand before the entities.

use std::borrow::Cow;

use anyhow::{bail, ensure};
use jiter::Jiter;

use super::chunk::{Closing, PageWrapper};
use super::json::{ScanOutcome, scan};
use super::read_buffer::ReadBuffer;
use super::{Chunk, MESSAGE_BYTES};
use crate::normalize::payload_kind::{
    MemberValue, PayloadClassifier, PayloadKind, is_context, may_hold_entities,
};

/// How far to look for members that follow the entities and change what the document is. In a longer document, such a
/// member is an error.
const LOOKAHEAD_BYTES: usize = 4 << 20;

/// Cuts the entities of one page into groups.
pub(crate) struct PageSplitter {
    wrapper: PageWrapper,
    opening: PageOpening,
    group_bytes: usize,
}

/// An object's member: its name, and the offset of its value.
struct ObjectMember {
    name: String,
    value: usize,
}

/// The start of a document, up to and including the `[` of the array that may hold its entities.
#[derive(Clone)]
struct PageOpening {
    length: usize,
    /// The name of that array.
    array: String,
    /// The members seen so far of each object around the array, outermost first.
    classifiers: Vec<PayloadClassifier>,
    has_context: bool,
}

/// The text of a JSON value, or just its start if it is an array or an object that has not been read to its end.
struct RawValue<'a>(&'a [u8]);

/// Whether a JSON document is a page, as far as that shows without reading all of a long one.
pub(crate) fn has_entities(buffer: &mut ReadBuffer<'_>) -> bool {
    let Ok(Some(mut opening)) = opening(buffer) else {
        return false;
    };
    opening.look_ahead(buffer).is_ok() && opening.is_page()
}

impl PageSplitter {
    /// Starts on the next document and consumes its opening, if it is a page whose parts would mean the same as the
    /// whole. Otherwise it returns `None`, and consumes nothing.
    pub(crate) fn open(
        buffer: &mut ReadBuffer<'_>,
        chunk: &mut Chunk,
        group_bytes: usize,
    ) -> anyhow::Result<Option<Self>> {
        // A malformed document is left whole, and its error is reported when it is read that way.
        let Ok(Some(opening)) = opening(buffer) else {
            return Ok(None);
        };
        let has_objects =
            token(buffer, opening.length).is_ok_and(|first| buffer.rest()[first] == b'{');
        if !has_objects || !opening.is_page() {
            return Ok(None);
        }
        let mut whole = opening.clone();
        if !opening.has_context
            && whole.look_ahead(buffer).is_ok()
            && (whole.has_context || !whole.is_page())
        {
            return Ok(None);
        }
        let closing = [b"]".as_slice(), &b"}".repeat(opening.classifiers.len())].concat();
        let wrapper = PageWrapper::new(chunk, &buffer.rest()[..opening.length], closing);
        buffer.consume(opening.length);
        Ok(Some(Self {
            wrapper,
            opening,
            group_bytes,
        }))
    }

    /// Adds one small page to `chunk`. Returns false if that was the last, which has the links that follow the
    /// entities.
    pub(crate) fn cut(
        &mut self,
        buffer: &mut ReadBuffer<'_>,
        chunk: &mut Chunk,
    ) -> anyhow::Result<bool> {
        buffer.skip_space()?;
        let mut end = 0;
        let mut entities = 0;
        let mut next = token(buffer, 0)?;
        while buffer.rest()[next] != b']' {
            end = value_end(buffer, next)?;
            entities += 1;
            next = token(buffer, end)?;
            match buffer.rest()[next] {
                b',' if end > self.group_bytes => {
                    self.wrapper.push(
                        chunk,
                        buffer.place(0),
                        &buffer.rest()[..end],
                        entities,
                        Closing::Added,
                    );
                    buffer.consume(next + 1);
                    return Ok(true);
                }
                b',' => next = token(buffer, next + 1)?,
                b']' => {}
                _ => bail!(
                    "malformed JSON at {}: expected `,` or `]`",
                    buffer.place(next)
                ),
            }
        }
        // When cutting finely, the closing gets a part of its own, so that the links survive a rejected entity.
        let closing = if entities == 0 || self.group_bytes > 0 {
            end = self.closing_end(buffer, next + 1)?;
            Closing::InBody
        } else {
            Closing::Added
        };
        self.wrapper.push(
            chunk,
            buffer.place(0),
            &buffer.rest()[..end],
            entities,
            closing,
        );
        buffer.consume(end);
        Ok(closing == Closing::Added)
    }

    /// Returns the offset after the page, and checks that the members after the entities do not change what it is.
    fn closing_end(&self, buffer: &mut ReadBuffer<'_>, offset: usize) -> anyhow::Result<usize> {
        let mut whole = self.opening.clone();
        let end = whole.note_closing(buffer, offset)?;
        let place = buffer.place(end);
        let has_error = whole
            .classifiers
            .iter()
            .any(|classifier| classifier.payload() == PayloadKind::Error);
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

impl PageOpening {
    fn is_page(&self) -> bool {
        let Some((inner, outer)) = self.classifiers.split_last() else {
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
                .all(|classifier| classifier.payload() == PayloadKind::Wrapped)
    }

    fn note(&mut self, level: usize, name: &str, value: &[u8]) {
        self.classifiers[level].note(name, &RawValue(value));
        self.has_context |= level + 1 == self.classifiers.len() && is_context(name);
    }

    /// Notes the members that follow the entities, unless the entities are too long to look past.
    fn look_ahead(&mut self, buffer: &mut ReadBuffer<'_>) -> anyhow::Result<()> {
        if let ScanOutcome::Whole(end) = scan(buffer, self.length - 1, LOOKAHEAD_BYTES)? {
            self.note_closing(buffer, end)?;
        }
        Ok(())
    }

    /// Notes the members from `offset` on, and returns the offset after the document.
    fn note_closing(
        &mut self,
        buffer: &mut ReadBuffer<'_>,
        mut offset: usize,
    ) -> anyhow::Result<usize> {
        for level in (0..self.classifiers.len()).rev() {
            while let Some(ObjectMember { name, value }) = next_member(buffer, &mut offset)? {
                offset = value_end(buffer, value)?;
                self.note(level, &name, &buffer.rest()[value..offset]);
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

/// Reads up to the array that may hold the entities, without consuming anything.
fn opening(buffer: &mut ReadBuffer<'_>) -> anyhow::Result<Option<PageOpening>> {
    ensure!(buffer.rest().starts_with(b"{"));
    let mut opening = PageOpening {
        length: 0,
        array: String::new(),
        classifiers: vec![PayloadClassifier::default()],
        has_context: false,
    };
    let mut offset = 1;
    while let Some(ObjectMember { name, value }) = next_member(buffer, &mut offset)? {
        let level = opening.classifiers.len() - 1;
        match (name.as_str(), buffer.rest()[value]) {
            (array, b'[') if may_hold_entities(array) => {
                opening.note(level, &name, b"[");
                return Ok(Some(PageOpening {
                    length: value + 1,
                    array: name,
                    ..opening
                }));
            }
            ("d", b'{') if level == 0 => {
                let first_member = token(buffer, value + 1)?;
                opening.note(level, &name, &buffer.rest()[value..=first_member]);
                opening.classifiers.push(PayloadClassifier::default());
                opening.has_context = false;
                offset = value + 1;
            }
            _ => {
                offset = value_end(buffer, value)?;
                opening.note(level, &name, &buffer.rest()[value..offset]);
            }
        }
    }
    Ok(None)
}

/// Reads the name of the member after `offset`. At the end of the object it returns `None`, and moves `offset` past the
/// closing brace.
fn next_member(
    buffer: &mut ReadBuffer<'_>,
    offset: &mut usize,
) -> anyhow::Result<Option<ObjectMember>> {
    let mut start = token(buffer, *offset)?;
    match buffer.rest()[start] {
        b'}' => {
            *offset = start + 1;
            return Ok(None);
        }
        b',' => start = token(buffer, start + 1)?,
        _ => {}
    }
    let end = value_end(buffer, start)?;
    let colon = token(buffer, end)?;
    ensure!(
        buffer.rest()[colon] == b':',
        "malformed JSON at {}: expected `:`",
        buffer.place(colon)
    );
    let name = RawValue(&buffer.rest()[start..end])
        .text()
        .map(Cow::into_owned);
    let Some(name) = name else {
        bail!("malformed JSON at {}: expected a name", buffer.place(start))
    };
    Ok(Some(ObjectMember {
        name,
        value: token(buffer, colon + 1)?,
    }))
}

/// The offset of the next byte that is not white space.
fn token(buffer: &mut ReadBuffer<'_>, offset: usize) -> anyhow::Result<usize> {
    buffer.find(offset, |bytes| {
        bytes.iter().position(|byte| !byte.is_ascii_whitespace())
    })
}

fn value_end(buffer: &mut ReadBuffer<'_>, offset: usize) -> anyhow::Result<usize> {
    match scan(buffer, offset, MESSAGE_BYTES)? {
        ScanOutcome::Whole(end) => Ok(end),
        ScanOutcome::Malformed(at, why) => bail!("malformed JSON at {}: {why}", buffer.place(at)),
        ScanOutcome::TooLong => bail!(buffer.too_long_message()),
    }
}
