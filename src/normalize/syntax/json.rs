//! Reads JSON onto a tape.
//!
//! jiter is the tokenizer. Two shortcuts go around it for what most of a message consists of: `plain_scalar` for simple
//! values, and [`KeyCache`] for the keys that the previous message had too.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use bumpalo::Bump;
use jiter::{Jiter, JiterError, Peek};

use super::MessageText;
use super::json_keys::{KeyCache, MemberPath};
use super::tape::{Node, Tape, TokenValue};
use crate::normalize::scan::ByteVector;
use crate::normalize::source_type::TypeHint;
use crate::normalize::{NormalizeError, Reason, Result, scan};

/// Longer numbers are left to the tokenizer, which has a limit for them.
const MAX_PLAIN_NUMBER_BYTES: usize = 64;
/// The buffer for unescaping is freed after a string of this size, so that one large message does not hold memory.
const MAX_KEPT_SCRATCH_BYTES: usize = 4 << 20;

thread_local! {
    /// There is one cache for each thread, rather than one for each of what may be hundreds of topics.
    static KEY_CACHE: RefCell<KeyCache> = RefCell::new(KeyCache::new());
    /// The buffer in which the tokenizer unescapes strings.
    static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Reads the JSON values of one message, which may hold several end to end.
pub(crate) struct JsonTapeReader<'a> {
    source: MessageText<'a>,
    rest: &'a str,
    depth: usize,
}

impl<'a> JsonTapeReader<'a> {
    pub(crate) fn new(arena: &'a Bump, bytes: &'a [u8]) -> Result<Self> {
        let text = simdutf8::basic::from_utf8(bytes)
            .map_err(|_| Reason::Malformed.because("the JSON is not UTF-8"))?;
        Ok(Self::from_text(
            arena,
            text.strip_prefix('\u{feff}').unwrap_or(text),
        ))
    }

    /// Makes a reader for the value of one member that was cut out of a message's root, if that value is UTF-8.
    pub(crate) fn for_member(arena: &'a Bump, bytes: &'a [u8]) -> Option<Self> {
        Some(Self {
            depth: 1,
            ..Self::from_text(arena, simdutf8::basic::from_utf8(bytes).ok()?)
        })
    }

    pub(crate) fn from_text(arena: &'a Bump, text: &'a str) -> Self {
        Self {
            source: MessageText { arena, text },
            rest: text,
            depth: 0,
        }
    }

    /// Reads input that must be exactly one value.
    pub(crate) fn only_value(mut self) -> Result<Node<'a>> {
        let (node, _) = self.next()?;
        tokenizer(self.rest)
            .finish()
            .map_err(|error| malformed(self.source, self.rest, error))?;
        Ok(node)
    }

    /// Whether nothing but white space is left.
    pub(crate) fn is_done(&self) -> bool {
        self.rest.is_empty() || tokenizer(self.rest).finish().is_ok()
    }

    /// Reads the next value, and also returns its text.
    pub(crate) fn next(&mut self) -> Result<(Node<'a>, &'a str)> {
        let source = self.source;
        let start = self.rest;
        let tape = Tape::new(source.arena, (start.len() / 8).clamp(4, 128));
        KEY_CACHE.with_borrow_mut(|keys| {
            let mut parser = JsonParser { source, tape, keys };
            self.rest = parser.value(start, "", MemberPath::ROOT, self.depth)?;
            Ok((
                parser.tape.finish(),
                &start[..start.len() - self.rest.len()],
            ))
        })
    }
}

/// Finds the value of the member `key` in the text of an object.
pub(crate) fn member_range(object: &str, key: &str) -> Option<Range<usize>> {
    let mut jiter = tokenizer(object);
    let mut is_wanted = jiter.next_object().ok()?? == key;
    loop {
        let start = jiter.current_index();
        jiter.next_skip().ok()?;
        if is_wanted {
            return Some(start..jiter.current_index());
        }
        is_wanted = jiter.next_key().ok()?? == key;
    }
}

/// The tokenizer keeps no state but its position, so a new one can start anywhere.
#[inline(always)]
fn tokenizer(rest: &str) -> Jiter<'_> {
    Jiter::new(rest.as_bytes()).with_allow_inf_nan()
}

/// Writes one JSON value to a tape. Each method takes the text that is left, and returns what is left after its part.
struct JsonParser<'a, 'k> {
    source: MessageText<'a>,
    tape: Tape<'a>,
    keys: &'k mut KeyCache,
}

impl<'a> JsonParser<'a, '_> {
    #[inline(always)]
    fn value(
        &mut self,
        rest: &'a str,
        key: &'a str,
        path: MemberPath,
        depth: usize,
    ) -> Result<&'a str> {
        let scalar = plain_scalar(
            rest,
            #[inline(always)]
            |value| self.tape.push(key, value),
        );
        match scalar {
            Some(rest) => Ok(rest),
            None => self.tokenize(rest, key, path, depth),
        }
    }

    #[inline(never)]
    fn tokenize(
        &mut self,
        rest: &'a str,
        key: &'a str,
        path: MemberPath,
        depth: usize,
    ) -> Result<&'a str> {
        let mut jiter = tokenizer(rest);
        let source = self.source;
        let malformed = |error| malformed(source, rest, error);
        let peek = jiter.peek().map_err(malformed)?;
        let start = &rest[jiter.current_index()..];
        let value = match peek {
            Peek::Object => return self.object(start, key, path, depth + 1),
            Peek::Array => return self.array(start, key, path, depth + 1),
            Peek::String => return self.string(start, key),
            Peek::Null => jiter
                .known_null()
                .map(|()| TokenValue::Null)
                .map_err(malformed)?,
            Peek::True | Peek::False => {
                TokenValue::Bool(jiter.known_bool(peek).map_err(malformed)?)
            }
            _ => TokenValue::Number(
                &start[..jiter.known_number_bytes(peek).map_err(malformed)?.len()],
            ),
        };
        self.tape.push(key, value);
        Ok(&rest[jiter.current_index()..])
    }

    fn string(&mut self, rest: &'a str, key: &'a str) -> Result<&'a str> {
        let mut jiter = Jiter::with_tape(rest.as_bytes(), SCRATCH.take());
        let string = self.source.keep(
            jiter
                .known_str()
                .map_err(|error| malformed(self.source, rest, error))?,
        );
        self.tape.push(key, TokenValue::Text(string));
        let rest = &rest[jiter.current_index()..];
        if string.len() < MAX_KEPT_SCRATCH_BYTES {
            SCRATCH.set(jiter.into_tape());
        }
        Ok(rest)
    }

    fn object(
        &mut self,
        mut rest: &'a str,
        key: &'a str,
        path: MemberPath,
        depth: usize,
    ) -> Result<&'a str> {
        let object = self.tape.open(key, TokenValue::Object, TypeHint::None);
        self.tape.check_limits(depth)?;
        let mut path = path.first_member();
        let after = loop {
            let (key, value) = match self.keys.recognize(path, rest) {
                Some(member) => member,
                None if let Some(after) = rest.strip_prefix('}') => break after,
                None => match self.key(rest, path)? {
                    (Some(key), value) => (key, value),
                    (None, after) => break after,
                },
            };
            rest = self.value(value, key, path, depth)?;
            path = path.next_member();
            self.tape.check_size()?;
        };
        self.tape.close(object);
        Ok(after)
    }

    /// Returns the next key and the text from its value on. At the end of the object, it returns no key and the text
    /// after the object.
    #[inline(never)]
    fn key(&mut self, rest: &'a str, path: MemberPath) -> Result<(Option<&'a str>, &'a str)> {
        let mut jiter = tokenizer(rest);
        let source = self.source;
        let malformed = |error| malformed(source, rest, error);
        let key = if path.is_first() {
            jiter.known_object()
        } else {
            jiter.next_key()
        };
        let key = key.map_err(malformed)?.map(|key| source.keep(key));
        if let Some(key) = key {
            jiter.peek().map_err(malformed)?;
            self.keys
                .remember(path, rest.as_bytes(), key, jiter.current_index());
        }
        Ok((key, &rest[jiter.current_index()..]))
    }

    fn array(
        &mut self,
        mut rest: &'a str,
        key: &'a str,
        path: MemberPath,
        depth: usize,
    ) -> Result<&'a str> {
        let array = self.tape.open(key, TokenValue::Array, TypeHint::None);
        loop {
            self.tape.check_limits(depth)?;
            let mut jiter = tokenizer(rest);
            let next = if self.tape.next_index() == array + 1 {
                jiter.known_array()
            } else {
                jiter.array_step()
            };
            let has_next = next
                .map_err(|error| malformed(self.source, rest, error))?
                .is_some();
            rest = &rest[jiter.current_index()..];
            if !has_next {
                self.tape.close(array);
                return Ok(rest);
            }
            rest = self.value(rest, "", path, depth)?;
        }
    }
}

/// Passes the scalar at the start of `text` to `take` and returns the rest, if the scalar needs no decoding.
///
/// Calling the tokenizer for each of these would double the cost of a message. Everything else is left to it: escapes,
/// exponents, nesting, and every error.
#[inline(always)]
fn plain_scalar<'a>(text: &'a str, take: impl FnOnce(TokenValue<'a>)) -> Option<&'a str> {
    // Text is cut only beside a byte that is also compared with ASCII, so the check for a character boundary reads
    // nothing new.
    let bytes = text.as_bytes();
    match bytes.first()? {
        b'"' => {
            let inner = text.strip_prefix('"')?;
            let length = scan::length(inner.as_bytes(), ByteVector::need_json_escape);
            if inner.as_bytes().get(length) != Some(&b'"') {
                return None;
            }
            let (string, after) = inner.split_at_checked(length)?;
            let rest = after.strip_prefix('"')?;
            take(TokenValue::Text(string));
            Some(rest)
        }
        b'0'..=b'9' | b'-' => {
            let (number, rest) = text.split_at_checked(plain_number_length(bytes)?)?;
            take(TokenValue::Number(number));
            Some(rest)
        }
        _ => {
            let (rest, value) = match bytes.first_chunk()? {
                b"null" => (text.strip_prefix("null")?, TokenValue::Null),
                b"true" => (text.strip_prefix("true")?, TokenValue::Bool(true)),
                _ => (text.strip_prefix("false")?, TokenValue::Bool(false)),
            };
            take(value);
            Some(rest)
        }
    }
}

/// The length of the number at the start of `bytes`, if it is valid, has no exponent, and is followed by a delimiter.
#[inline(always)]
fn plain_number_length(bytes: &[u8]) -> Option<usize> {
    let digits_end =
        |start: usize| start + scan::length(&bytes[start..], ByteVector::are_no_digits);
    let mut end = match bytes {
        [b'1'..=b'9', ..] => digits_end(0),
        [b'0', ..] => 1,
        [b'-', b'1'..=b'9', ..] => digits_end(1),
        [b'-', b'0', ..] => 2,
        _ => return None,
    };
    if let [b'.', b'0'..=b'9', ..] = bytes[end..] {
        end = digits_end(end + 1);
    }
    let is_delimited = matches!(bytes.get(end)?, b',' | b'}' | b']' | b' ' | b'\n' | b'\r');
    (is_delimited && end <= MAX_PLAIN_NUMBER_BYTES).then_some(end)
}

#[cold]
fn malformed(source: MessageText<'_>, rest: &str, error: JiterError) -> Box<NormalizeError> {
    let byte = source.text.len() - rest.len() + error.index + 1;
    Reason::Malformed.because(format!(
        "malformed JSON at byte {byte}: {}",
        error.error_type
    ))
}
