//! Cuts an OData JSON page into small pages that keep its context.

use anyhow::{bail, ensure};

use super::chunk::Frame;
use super::json::{Scan, scan};
use super::window::Window;
use super::{Chunk, MESSAGE_BYTES};

pub struct Page {
    frame: Frame,
    group_bytes: usize,
}

/// An object's member: its quoted name, and the offset of its value.
struct Member {
    name: Vec<u8>,
    value: usize,
}

impl Page {
    /// Consumes the document's opening if it is a page: only control information stands before its array of entities.
    pub fn open(window: &mut Window<'_>, chunk: &mut Chunk, group_bytes: usize) -> anyhow::Result<Option<Self>> {
        // A fault on the way is for whoever reads the document whole to report.
        let Ok(Some((length, closing))) = opening(window) else { return Ok(None) };
        let frame = Frame::new(chunk, &window.rest()[..length], closing);
        window.consume(length);
        Ok(Some(Self { frame, group_bytes }))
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

    fn closing_end(&self, window: &mut Window<'_>, mut offset: usize) -> anyhow::Result<usize> {
        for _ in 1..self.frame.closing.len() {
            while let Some(member) = next_member(window, &mut offset)? {
                let place = window.place(member.value);
                ensure!(is_control(&member.name), "at {place}: a page has a property beside its entities");
                offset = value_end(window, member.value)?;
            }
        }
        Ok(offset)
    }
}

/// The length of a page up to and with the `[` of its entities, and the brackets that close it.
fn opening(window: &mut Window<'_>) -> anyhow::Result<Option<(usize, Vec<u8>)>> {
    ensure!(window.rest()[0] == b'{');
    let (mut offset, mut closing) = (1, b"]}".to_vec());
    while let Some(Member { name, value }) = next_member(window, &mut offset)? {
        match (name.as_slice(), window.rest()[value]) {
            (b"\"value\"" | b"\"results\"" | b"\"d\"", b'[') => {
                let first = token(window, value + 1)?;
                return Ok((window.rest()[first] == b'{').then_some((value + 1, closing)));
            }
            (b"\"d\"", b'{') if closing.len() == 2 => {
                closing.push(b'}');
                offset = value + 1;
            }
            _ if is_control(&name) => {
                offset = value_end(window, value)?;
                if window.rest()[..offset].ends_with(b"$entity\"") || window.rest()[..offset].ends_with(b"@Element\"") {
                    break;
                }
            }
            _ => break,
        }
    }
    Ok(None)
}

fn is_control(name: &[u8]) -> bool {
    name.contains(&b'@') || name.starts_with(b"\"odata.") || (name.starts_with(b"\"__") && name != b"\"__metadata\"")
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
