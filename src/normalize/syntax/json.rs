//! JSON onto a tape.

use bumpalo::Bump;
use jiter::{Jiter, JiterError, Peek};

use super::Source;
use super::tape::{Node, Tape, Value};
use crate::normalize::encoding::Hint;
use crate::normalize::{Outcome, Reason, Stop};

/// Reads the JSON values of one message, which may hold several end to end.
pub struct JsonReader<'a> {
    source: Source<'a>,
    /// Where in the source `jiter` starts.
    start: usize,
    jiter: Jiter<'a>,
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
        Self { source: Source { arena, text }, start: 0, jiter: Jiter::new(text.as_bytes()).with_allow_inf_nan() }
    }

    /// For input that must be exactly one value.
    pub fn only_value(mut self) -> Outcome<Node<'a>> {
        let (node, _) = self.next(None)?;
        self.jiter.finish().map_err(|error| malformed(0, &error))?;
        Ok(node)
    }

    pub fn is_done(&mut self) -> bool {
        self.jiter.finish().is_ok()
    }

    pub fn position(&self) -> usize {
        self.start + self.jiter.current_index()
    }

    pub fn seek(&mut self, position: usize) {
        self.start = position;
        self.jiter = Jiter::new(&self.source.text.as_bytes()[position..]).with_allow_inf_nan();
    }

    /// The next value, and the text of the shortcut's member. A skipped member stands on the tape as null.
    pub fn next(&mut self, mut shortcut: Option<Shortcut<'_>>) -> Outcome<(Node<'a>, Option<&'a str>)> {
        let mut tape = Tape::new(self.source.arena, ((self.source.text.len() - self.position()) / 8).clamp(4, 128));
        let peek = self.peek()?;
        if peek != Peek::Object {
            self.value(&mut tape, "", peek, 0)?;
            return Ok((tape.finish(), None));
        }
        let mut shortcut_text = None;
        let object = tape.open("", Value::Object, Hint::None);
        let mut next = self.first_key()?;
        while let Some(key) = next {
            tape.check_limits(0)?;
            let peek = self.peek()?;
            match shortcut.as_mut().filter(|shortcut| peek == Peek::Object && shortcut.key == key) {
                None => self.value(&mut tape, key, peek, 1)?,
                Some(shortcut) => {
                    let from = self.position();
                    if let Some(length) = (shortcut.known_length)(&self.source.text[from..]) {
                        self.seek(from + length);
                        tape.push(key, Value::Null);
                    } else {
                        self.value(&mut tape, key, peek, 1)?;
                    }
                    shortcut_text = Some(&self.source.text[from..self.position()]);
                }
            }
            next = self.next_key()?;
        }
        tape.close(object);
        Ok((tape.finish(), shortcut_text))
    }

    #[inline(always)]
    fn value(&mut self, tape: &mut Tape<'a>, key: &'a str, peek: Peek, depth: usize) -> Outcome<()> {
        let (source, start) = (self.source, self.start);
        let value = match peek {
            Peek::String => self.jiter.known_str().map(|text| Value::Text(source.keep(text))),
            Peek::Null => self.jiter.known_null().map(|()| Value::Null),
            Peek::True | Peek::False => self.jiter.known_bool(peek).map(Value::Bool),
            Peek::Object => return self.object(tape, key, depth + 1),
            Peek::Array => return self.array(tape, key, depth + 1),
            _ => {
                let from = self.position();
                self.jiter.known_number_bytes(peek).map(|digits| Value::Number(&source.text[from..from + digits.len()]))
            }
        };
        tape.push(key, value.map_err(|error| malformed(start, &error))?);
        Ok(())
    }

    fn object(&mut self, tape: &mut Tape<'a>, key: &'a str, depth: usize) -> Outcome<()> {
        let object = tape.open(key, Value::Object, Hint::None);
        let mut next = self.first_key()?;
        while let Some(key) = next {
            tape.check_limits(depth)?;
            let peek = self.peek()?;
            self.value(tape, key, peek, depth)?;
            next = self.next_key()?;
        }
        tape.close(object);
        Ok(())
    }

    fn array(&mut self, tape: &mut Tape<'a>, key: &'a str, depth: usize) -> Outcome<()> {
        let array = tape.open(key, Value::Array, Hint::None);
        let mut next = self.jiter.known_array();
        while let Some(peek) = next.map_err(|error| malformed(self.start, &error))? {
            tape.check_limits(depth)?;
            self.value(tape, "", peek, depth)?;
            next = self.jiter.array_step();
        }
        tape.close(array);
        Ok(())
    }

    #[inline(always)]
    fn peek(&mut self) -> Outcome<Peek> {
        self.jiter.peek().map_err(|error| malformed(self.start, &error))
    }

    #[inline(always)]
    fn first_key(&mut self) -> Outcome<Option<&'a str>> {
        let key = self.jiter.known_object().map_err(|error| malformed(self.start, &error))?;
        Ok(key.map(|key| self.source.keep(key)))
    }

    #[inline(always)]
    fn next_key(&mut self) -> Outcome<Option<&'a str>> {
        let key = self.jiter.next_key().map_err(|error| malformed(self.start, &error))?;
        Ok(key.map(|key| self.source.keep(key)))
    }
}

#[cold]
fn malformed(start: usize, error: &JiterError) -> Box<Stop> {
    Reason::Malformed.because(format!("malformed JSON at byte {}: {}", start + error.index + 1, error.error_type))
}
