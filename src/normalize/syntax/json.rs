//! JSON onto a tape.

use std::cell::{Cell, RefCell};

use bumpalo::Bump;
use jiter::{Jiter, JiterError, Peek};

use super::Source;
use super::json_keys::{KnownKeys, Place};
use super::tape::{Node, Tape, Value};
use crate::normalize::encoding::Hint;
use crate::normalize::{KEPT_BYTES, Outcome, Reason, Stop};

thread_local! {
    /// One for a thread rather than for a topic, of which there may be hundreds.
        static KNOWN_KEYS: RefCell<KnownKeys> = RefCell::new(KnownKeys::new());
    /// Where the tokenizer unescapes strings.
    static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Reads the JSON values of one message, which may hold several end to end.
pub struct JsonReader<'a> {
    source: Source<'a>,
    pub position: usize,
}

/// A root member that the caller may know by heart, and so have skipped.
pub struct Shortcut<'s> {
    pub key: &'s str,
    /// Given the input from the member's value on, the length of that value if it is known.
    pub known_length: &'s mut dyn FnMut(&str) -> Option<usize>,
}

impl<'a> JsonReader<'a> {
    pub fn new(arena: &'a Bump, bytes: &'a [u8]) -> Outcome<Self> {
        let text = simdutf8::basic::from_utf8(bytes).map_err(|_| Reason::Malformed.because("the JSON is not UTF-8"))?;
        Ok(Self::from_text(arena, text.strip_prefix('\u{feff}').unwrap_or(text)))
    }

    pub fn from_text(arena: &'a Bump, text: &'a str) -> Self {
        Self { source: Source { arena, text }, position: 0 }
    }

    /// For input that must be exactly one value.
    pub fn only_value(mut self) -> Outcome<Node<'a>> {
        let (node, _) = self.next(None)?;
        tokenizer(self.source, self.position).finish().map_err(|error| malformed(self.position, error))?;
        Ok(node)
    }

    pub fn is_done(&self) -> bool {
        tokenizer(self.source, self.position).finish().is_ok()
    }

    /// The next value, and the text of the shortcut's member. A skipped member stands on the tape as null.
    pub fn next(&mut self, shortcut: Option<Shortcut<'_>>) -> Outcome<(Node<'a>, Option<&'a str>)> {
        let source = self.source;
        let tape = Tape::new(source.arena, ((source.text.len() - self.position) / 8).clamp(4, 128));
        KNOWN_KEYS.with_borrow_mut(|keys| {
            let mut walk = Walk { source, tape, keys, plain_until: 0, shortcut, shortcut_text: None };
            self.position = walk.value(self.position, "", Place::ROOT, 0)?;
            Ok((walk.tape.finish(), walk.shortcut_text))
        })
    }
}

/// The tokenizer keeps no state but its position, so a new one can start anywhere.
#[inline(always)]
fn tokenizer(source: Source<'_>, at: usize) -> Jiter<'_> {
    Jiter::new(&source.text.as_bytes()[at..]).with_allow_inf_nan()
}

/// Each step takes the position to start at, and returns the one where it ended.
struct Walk<'a, 'k, 's> {
    source: Source<'a>,
    tape: Tape<'a>,
    keys: &'k mut KnownKeys,
    /// No backslash stands between the last string and here.
    plain_until: usize,
    shortcut: Option<Shortcut<'s>>,
    shortcut_text: Option<&'a str>,
}

impl<'a> Walk<'a, '_, '_> {
    #[inline(always)]
    fn value(&mut self, at: usize, key: &'a str, place: Place, depth: usize) -> Outcome<usize> {
        let (text, mut jiter) = (self.source.text, tokenizer(self.source, at));
        let malformed = |error| malformed(at, error);
        let peek = jiter.peek().map_err(malformed)?;
        let start = at + jiter.current_index();
        match peek {
            Peek::String if self.starts_escaped(start) => return self.escaped_string(start, key),
            Peek::String => {
                let end = start + 1 + jiter.known_bytes().map_err(malformed)?.len();
                if end > self.plain_until && end > self.find_backslash(start, end) {
                    return self.escaped_string(start, key);
                }
                self.tape.push(key, Value::Text(&text[start + 1..end]));
            }
            Peek::Null => {
                jiter.known_null().map_err(malformed)?;
                self.tape.push(key, Value::Null);
            }
            Peek::True | Peek::False => self.tape.push(key, Value::Bool(jiter.known_bool(peek).map_err(malformed)?)),
            Peek::Object if depth == 1 => return self.root_member(start, key, place),
            Peek::Object => return self.object(start, key, place, depth + 1),
            Peek::Array => return self.array(start, key, place, depth + 1),
            _ => {
                let length = jiter.known_number_bytes(peek).map_err(malformed)?.len();
                self.tape.push(key, Value::Number(&text[start..start + length]));
            }
        }
        Ok(at + jiter.current_index())
    }

    /// A string that starts with an escape is likely full of them, and not worth measuring first.
    #[inline(always)]
    fn starts_escaped(&self, quote: usize) -> bool {
        self.source.text.as_bytes().get(quote + 1) == Some(&b'\\')
    }

    /// Looks only a little past `end`, which keeps this linear when a message holds many values.
    fn find_backslash(&mut self, start: usize, end: usize) -> usize {
        let text = self.source.text.as_bytes();
        let ahead = &text[start..text.len().min(end + 2_048)];
        self.plain_until = start + memchr::memchr(b'\\', ahead).unwrap_or(ahead.len());
        self.plain_until
    }

    fn escaped_string(&mut self, start: usize, key: &'a str) -> Outcome<usize> {
        let mut jiter = Jiter::with_tape(&self.source.text.as_bytes()[start..], SCRATCH.take());
        let string = self.source.keep(jiter.known_str().map_err(|error| malformed(start, error))?);
        self.tape.push(key, Value::Text(string));
        let end = start + jiter.current_index();
        if string.len() < KEPT_BYTES {
            SCRATCH.set(jiter.into_tape());
        }
        Ok(end)
    }

    fn root_member(&mut self, start: usize, key: &'a str, place: Place) -> Outcome<usize> {
        let Some(shortcut) = self.shortcut.take_if(|shortcut| shortcut.key == key) else {
            return self.object(start, key, place, 2);
        };
        let end = match (shortcut.known_length)(&self.source.text[start..]) {
            Some(length) => {
                self.tape.push(key, Value::Null);
                start + length
            }
            None => self.object(start, key, place, 2)?,
        };
        self.shortcut_text = Some(&self.source.text[start..end]);
        Ok(end)
    }

    fn object(&mut self, start: usize, key: &'a str, place: Place, depth: usize) -> Outcome<usize> {
        let object = self.tape.open(key, Value::Object, Hint::None);
        let (text, mut at, mut place) = (self.source.text, start, place.first_member());
        loop {
            self.tape.check_limits(depth)?;
            let rest = &text.as_bytes()[at..];
            let (key, length) = match self.keys.recognise(place, rest, at == start) {
                Some((key, length)) => (&text[at + key.start..at + key.end], length),
                None => {
                    let mut jiter = tokenizer(self.source, at);
                    let key = if at == start { jiter.known_object() } else { jiter.next_key() };
                    let Some(key) = key.map_err(|error| malformed(at, error))?.map(|key| self.source.keep(key)) else {
                        self.tape.close(object);
                        return Ok(at + jiter.current_index());
                    };
                    self.keys.note(place, rest, key, jiter.current_index());
                    (key, jiter.current_index())
                }
            };
            at = self.value(at + length, key, place, depth)?;
            place = place.next_member();
        }
    }

    fn array(&mut self, start: usize, key: &'a str, place: Place, depth: usize) -> Outcome<usize> {
        let array = self.tape.open(key, Value::Array, Hint::None);
        let mut at = start;
        loop {
            self.tape.check_limits(depth)?;
            let mut jiter = tokenizer(self.source, at);
            let next = if at == start { jiter.known_array() } else { jiter.array_step() };
            if next.map_err(|error| malformed(at, error))?.is_none() {
                self.tape.close(array);
                return Ok(at + jiter.current_index());
            }
            at = self.value(at + jiter.current_index(), "", place, depth)?;
        }
    }
}

#[cold]
fn malformed(start: usize, error: JiterError) -> Box<Stop> {
    Reason::Malformed.because(format!("malformed JSON at byte {}: {}", start + error.index + 1, error.error_type))
}
