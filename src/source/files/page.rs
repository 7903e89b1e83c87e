//! Cuts an OData JSON page into small pages that keep its context.

use anyhow::{bail, ensure};

use super::chunk::Frame;
use super::json::{Scan, scan};
use super::window::Window;
use super::{Chunk, MESSAGE_BYTES};

pub struct Page {
    frame: Frame,
    members: Members,
    group_bytes: usize,
}

/// An object's member: its quoted name, and the offset of its value.
struct Member {
    name: Vec<u8>,
    value: usize,
}

/// A document up to and with the `[` of its entities.
struct Opening {
    length: usize,
    /// The brackets that close it.
    closing: Vec<u8>,
    members: Members,
}

/// What stands beside the entities.
#[derive(Clone, Copy, Default)]
struct Members {
    /// A context URL or a link, which only a page has.
    show_a_page: bool,
    /// Others than control information. Without that proof, they make the document an entity.
    have_data: bool,
    have_error: bool,
}

/// Whether a JSON document has an array of entities where a page has it.
pub fn has_entities(window: &mut Window<'_>) -> bool {
    matches!(opening(window), Ok(Some(_)))
}

impl Page {
    /// Consumes the document's opening if it is a page.
    pub fn open(window: &mut Window<'_>, chunk: &mut Chunk, group_bytes: usize) -> anyhow::Result<Option<Self>> {
        // A fault on the way is for whoever reads the document whole to report.
        let Ok(Some(Opening { length, closing, members })) = opening(window) else { return Ok(None) };
        let has_objects = token(window, length).is_ok_and(|first| window.rest()[first] == b'{');
        if !has_objects || members.have_error || (members.have_data && !members.show_a_page) {
            return Ok(None);
        }
        let frame = Frame::new(chunk, &window.rest()[..length], closing);
        window.consume(length);
        Ok(Some(Self { frame, members, group_bytes }))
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
                    self.frame.push(chunk, window.place(0), &window.rest()[..end], entities, false);
                    window.consume(next + 1);
                    return Ok(true);
                }
                b',' => next = token(window, next + 1)?,
                b']' => {}
                _ => bail!("malformed JSON at {}: expected `,` or `]`", window.place(next)),
            }
        }
        let ends = entities == 0 || self.group_bytes > 0;
        if ends {
            end = self.closing_end(window, next + 1)?;
        }
        self.frame.push(chunk, window.place(0), &window.rest()[..end], entities, ends);
        window.consume(end);
        Ok(!ends)
    }

    fn closing_end(&mut self, window: &mut Window<'_>, mut offset: usize) -> anyhow::Result<usize> {
        for _ in 1..self.frame.closing.len() {
            while let Some(Member { name, value }) = next_member(window, &mut offset)? {
                offset = value_end(window, value)?;
                self.members.note(&name, &window.rest()[value..offset]);
            }
        }
        let Members { show_a_page, have_data, have_error } = self.members;
        ensure!(!have_error, "at {}: the service broke off the page with an error", window.place(offset));
        ensure!(show_a_page || !have_data, "at {}: a page has a property beside its entities", window.place(offset));
        Ok(offset)
    }
}

impl Members {
    fn note(&mut self, name: &[u8], value: &[u8]) {
        let is = |control: &[u8]| is_control(name) && name.ends_with(control);
        let is_context = is(b"context\"") || is(b"odata.metadata\"");
        self.show_a_page |= is(b"nextLink\"") || is(b"deltaLink\"") || (is_context && value.contains(&b'#'));
        self.have_data |= !is_control(name);
        self.have_error |= name == b"\"error\"" && value.starts_with(b"{");
    }
}

fn opening(window: &mut Window<'_>) -> anyhow::Result<Option<Opening>> {
    ensure!(window.rest().starts_with(b"{"));
    let (mut offset, mut closing, mut members) = (1, b"]}".to_vec(), Members::default());
    while let Some(Member { name, value }) = next_member(window, &mut offset)? {
        match (name.as_slice(), window.rest()[value]) {
            (b"\"value\"", b'[') => return Ok(Some(Opening { length: value + 1, closing, members })),
            (b"\"results\"" | b"\"d\"", b'[') if !members.have_data => {
                return Ok(Some(Opening { length: value + 1, closing, members }));
            }
            (b"\"d\"", b'{') if closing.len() == 2 && !members.have_data => {
                closing.push(b'}');
                offset = value + 1;
            }
            (b"\"__metadata\"", _) => break,
            _ => {
                offset = value_end(window, value)?;
                let text = &window.rest()[value..offset];
                if is_control(&name) && (text.ends_with(b"$entity\"") || text.ends_with(b"@Element\"")) {
                    break;
                }
                members.note(&name, text);
            }
        }
    }
    Ok(None)
}

fn is_control(name: &[u8]) -> bool {
    name.contains(&b'@') || name.starts_with(b"\"odata.") || name.starts_with(b"\"__") || name.starts_with(b"\"#")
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
    ensure!(window.rest()[colon] == b':', "malformed JSON at {}: expected `:`", window.place(colon));
    Ok(Some(Member { name: window.rest()[start..end].to_vec(), value: token(window, colon + 1)? }))
}

/// The offset of the next byte that is not white space.
fn token(window: &mut Window<'_>, offset: usize) -> anyhow::Result<usize> {
    window.find(offset, |bytes| bytes.iter().position(|byte| !byte.is_ascii_whitespace()))
}

fn value_end(window: &mut Window<'_>, offset: usize) -> anyhow::Result<usize> {
    match scan(window, offset, MESSAGE_BYTES)? {
        Scan::Whole(end) => Ok(end),
        Scan::Malformed(at, why) => bail!("malformed JSON at {}: {why}", window.place(at)),
        Scan::TooLong => bail!(window.too_long()),
    }
}
