//! The readers of JSON, Avro and XML.
//!
//! JSON and Avro are read onto a [`Tape`], a flat list of tokens, so that the code after them need not know the syntax.
//! XML has no values of its own, so its reader is a cursor, from which the OData envelope fills a tape.

mod avro;
pub(super) mod avro_json;
mod json;
mod json_keys;
mod tape;
pub(super) mod xml;
mod xml_tokenizer;

pub(crate) use avro::WriterSchema;
pub(super) use json::{JsonTapeReader, member_range};
pub(super) use tape::{Node, Tape, TokenValue, same_text};
pub(crate) use xml_tokenizer::tag_end as xml_tag_end;

/// The text of a message, and the arena for strings that had to be unescaped.
#[derive(Clone, Copy)]
struct MessageText<'a> {
    arena: &'a bumpalo::Bump,
    text: &'a str,
}

impl<'a> MessageText<'a> {
    /// Makes a string that a tokenizer has lent last as long as the message.
    ///
    /// Tokenizers lend their strings only until the next call, even those that are slices of the message. Such a slice
    /// is found again by its address, and any other string is copied to the arena.
    #[inline(always)]
    fn keep(self, lent: &str) -> &'a str {
        let start = lent.as_ptr().addr().wrapping_sub(self.text.as_ptr().addr());
        match self.text.get(start..start.wrapping_add(lent.len())) {
            Some(same) => same,
            None => self.arena.alloc_str(lent),
        }
    }
}
