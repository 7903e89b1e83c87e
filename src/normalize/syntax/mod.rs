//! JSON, Avro and XML, each read onto the same flat tape.

mod avro;
pub(super) mod avro_json;
mod json;
mod json_keys;
mod tape;
pub(super) mod xml;
mod xml_markup;

pub use avro::WriterSchema;
pub(super) use json::{JsonReader, member_range};
pub(super) use tape::{Node, Tape, TokenValue, same_text};
pub use xml_markup::tag_end as xml_tag_end;

/// A message's text, and the arena for what a tokenizer had to unescape.
#[derive(Clone, Copy)]
struct Source<'a> {
    arena: &'a bumpalo::Bump,
    text: &'a str,
}

impl<'a> Source<'a> {
    /// Tokenizers lend their strings only until the next call, even those that are slices of the message.
    #[inline(always)]
    fn keep(self, lent: &str) -> &'a str {
        let start = lent.as_ptr().addr().wrapping_sub(self.text.as_ptr().addr());
        match self.text.get(start..start.wrapping_add(lent.len())) {
            Some(same) => same,
            None => self.arena.alloc_str(lent),
        }
    }
}
