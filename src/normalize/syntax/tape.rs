//! The tape: a flat list of tokens that holds one value of a message, whatever its syntax.
//!
//! It lives in an arena that is reused for each message, so reading a message allocates nothing.

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;

use crate::normalize::source_type::TypeHint;
use crate::normalize::{Reason, Result, limits};

/// A scalar, or the start of an object or an array.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TokenValue<'a> {
    Null,
    /// The producer says that it left this value out.
    Unsent,
    Bool(bool),
    Int(i64),
    Float(f32),
    Double(f64),
    /// A JSON number, still as text, so that no digit is lost before its column is known.
    Number(&'a str),
    Text(&'a str),
    Bytes(&'a [u8]),
    Object,
    Array,
}

/// One entry of a tape. The members of an object or an array follow its token directly.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Token<'a> {
    /// The name of the member. It is empty for an item of an array and for the root.
    pub key: &'a str,
    pub value: TokenValue<'a>,
    /// The number of tokens in this value, itself included, so that skipping it is one jump.
    span: u32,
    /// The type that the message itself gives this one value.
    pub hint: TypeHint,
    /// The branch taken in an Avro union.
    pub branch: u16,
}

/// The flat list of tokens that a reader is writing for one value of a message. Once finished, it is read as a [`Node`].
pub(crate) struct Tape<'a>(ArenaVec<'a, Token<'a>>);

/// One value on a finished tape: its token, followed by the tokens of all that it contains.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Node<'a>(&'a [Token<'a>]);

impl<'a> Tape<'a> {
    /// `capacity` is a guess at the number of tokens.
    pub(crate) fn new(arena: &'a Bump, capacity: usize) -> Self {
        Self(ArenaVec::with_capacity_in(capacity, arena))
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, key: &'a str, value: TokenValue<'a>) {
        self.push_hinted(key, value, TypeHint::None);
    }

    #[inline(always)]
    pub(crate) fn push_hinted(&mut self, key: &'a str, value: TokenValue<'a>, hint: TypeHint) {
        self.push_token(Token {
            key,
            value,
            span: 1,
            hint,
            branch: 0,
        });
    }

    #[inline(always)]
    pub(crate) fn push_branch(&mut self, key: &'a str, value: TokenValue<'a>, branch: u16) {
        self.push_token(Token {
            key,
            value,
            span: 1,
            hint: TypeHint::None,
            branch,
        });
    }

    /// Does what `Vec::push` does. The compiler does not inline that into the JSON reader, and the calls make `convert`
    /// run about 2% more instructions.
    #[inline(always)]
    fn push_token(&mut self, token: Token<'a>) {
        let length = self.0.len();
        if length == self.0.capacity() {
            self.grow();
        }
        // SAFETY: the capacity is above `length`, and the new last element is written before it is counted.
        unsafe {
            self.0.as_mut_ptr().add(length).write(token);
            self.0.set_len(length + 1);
        }
    }

    #[cold]
    #[inline(never)]
    fn grow(&mut self) {
        self.0.reserve(1);
    }

    /// Starts an object or an array. Pass the result to `close` after its last member.
    #[inline]
    pub(crate) fn open(&mut self, key: &'a str, value: TokenValue<'a>, hint: TypeHint) -> usize {
        self.push_hinted(key, value, hint);
        self.0.len() - 1
    }

    #[inline]
    pub(crate) fn close(&mut self, opened: usize) {
        self.0[opened].span = (self.0.len() - opened) as u32;
    }

    /// Appends all of `node` under the name `key`.
    pub(crate) fn copy(&mut self, key: &'a str, node: Node<'a>) {
        let at = self.0.len();
        self.0.extend_from_slice_copy(node.0);
        self.0[at].key = key;
    }

    /// The index that the next token will have.
    #[inline]
    pub(crate) fn next_index(&self) -> usize {
        self.0.len()
    }

    /// Refuses a message that is too deep or has too many values. Readers call this as they go, before memory fills up.
    #[inline]
    pub(crate) fn check_limits(&self, depth: usize) -> Result<()> {
        if depth > limits::DEPTH {
            return Err(too_deep());
        }
        self.check_size()
    }

    #[inline]
    pub(crate) fn check_size(&self) -> Result<()> {
        if self.0.len() > limits::VALUES {
            return Err(Reason::Limit.because(format!(
                "the message has more than {} values",
                limits::VALUES
            )));
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Node<'a> {
        if self.0.is_empty() {
            self.push("", TokenValue::Null);
        }
        Node(self.0.into_bump_slice())
    }
}

#[cold]
pub(crate) fn too_deep() -> Box<crate::normalize::NormalizeError> {
    Reason::Limit.because(format!(
        "the message is nested more than {} levels deep",
        limits::DEPTH
    ))
}

impl<'a> Node<'a> {
    pub(crate) const NULL: Self = Self(&[Token {
        key: "",
        value: TokenValue::Null,
        span: 1,
        hint: TypeHint::None,
        branch: 0,
    }]);
    pub(crate) const UNSENT: Self = Self(&[Token {
        key: "",
        value: TokenValue::Unsent,
        span: 1,
        hint: TypeHint::None,
        branch: 0,
    }]);

    pub(crate) fn scalar(arena: &'a Bump, value: TokenValue<'a>, hint: TypeHint) -> Self {
        Self(arena.alloc([Token {
            key: "",
            value,
            span: 1,
            hint,
            branch: 0,
        }]))
    }

    /// Makes an object of these members.
    pub(crate) fn object(
        arena: &'a Bump,
        members: impl IntoIterator<Item = (&'a str, Self)>,
    ) -> Self {
        let mut tape = Tape::new(arena, 24);
        let object = tape.open("", TokenValue::Object, TypeHint::None);
        for (key, node) in members {
            tape.copy(key, node);
        }
        tape.close(object);
        tape.finish()
    }

    #[inline]
    pub(crate) fn token(self) -> &'a Token<'a> {
        &self.0[0]
    }

    #[inline]
    pub(crate) fn key(self) -> &'a str {
        self.token().key
    }

    #[inline]
    pub(crate) fn value(self) -> TokenValue<'a> {
        self.token().value
    }

    /// The members of an object or the items of an array. A scalar has none.
    #[inline]
    pub(crate) fn children(self) -> Children<'a> {
        Children(&self.0[1..])
    }

    #[inline]
    pub(crate) fn get(self, key: &str) -> Option<Self> {
        self.children().find(|member| same_text(member.key(), key))
    }

    /// The member named `key`, or null if there is none.
    #[inline]
    pub(crate) fn at(self, key: &str) -> Self {
        self.get(key).unwrap_or(Self::NULL)
    }

    /// The members named `first` and `second`, if the object has just those two, in either order.
    #[inline]
    pub(crate) fn only_members(self, first: &str, second: &str) -> Option<(Self, Self)> {
        let mut members = self.children();
        match (members.next(), members.next(), members.next()) {
            (Some(one), Some(other), None) | (Some(other), Some(one), None)
                if one.key() == first && other.key() == second =>
            {
                Some((one, other))
            }
            _ => None,
        }
    }

    /// Whether the object has a member of this name, in upper or lower case.
    pub(crate) fn has_column(self, name: &str) -> bool {
        self.children()
            .any(|member| member.key().eq_ignore_ascii_case(name))
    }

    #[inline]
    pub(crate) fn is_null(self) -> bool {
        matches!(self.value(), TokenValue::Null)
    }

    #[inline]
    pub(crate) fn is_array(self) -> bool {
        matches!(self.value(), TokenValue::Array)
    }

    #[inline]
    pub(crate) fn as_object(self) -> Option<Self> {
        matches!(self.value(), TokenValue::Object).then_some(self)
    }

    /// The text of a string. An empty one counts as none, because producers write `""` for a field that they do not
    /// have.
    #[inline(always)]
    pub(crate) fn text(self) -> Option<&'a str> {
        match self.value() {
            TokenValue::Text(text) if !text.is_empty() => Some(text),
            _ => None,
        }
    }

    /// The integer that the value holds, whether as a number or as text.
    #[inline]
    pub(crate) fn int(self) -> Option<i64> {
        match self.value() {
            TokenValue::Int(int) => Some(int),
            TokenValue::Number(digits) | TokenValue::Text(digits) => {
                match atoi_simd::parse_pos::<_, false>(digits.as_bytes()) {
                    Ok(int) => Some(int),
                    Err(_) => digits.parse().ok(),
                }
            }
            _ => None,
        }
    }

    pub(crate) fn is_true(self) -> bool {
        matches!(
            self.value(),
            TokenValue::Bool(true) | TokenValue::Text("true")
        )
    }

    pub(crate) fn same_value(self, other: Self) -> bool {
        self.value() == other.value()
            && self.0.len() == other.0.len()
            && self
                .0
                .iter()
                .zip(other.0)
                .skip(1)
                .all(|(a, b)| (a.key, a.value) == (b.key, b.value))
    }

    pub(crate) fn is_blank(self) -> bool {
        matches!(self.value(), TokenValue::Text(text) if text.trim_ascii().is_empty())
    }

    /// The number of tokens in the value.
    pub(crate) fn size(self) -> usize {
        self.0.len()
    }

    /// Returns this object with each member for which `replacement` gives a value replaced. It is copied only if there
    /// is such a member.
    #[inline]
    pub(crate) fn amend(
        self,
        arena: &'a Bump,
        replacement: impl Fn(usize, Self) -> Option<Self>,
    ) -> Self {
        let members = || self.children().enumerate();
        if members().all(|(index, member)| replacement(index, member).is_none()) {
            return self;
        }
        Self::object(
            arena,
            members().map(|(index, member)| {
                (member.key(), replacement(index, member).unwrap_or(member))
            }),
        )
    }

    pub(crate) fn with_hint(self, arena: &'a Bump, hint: TypeHint) -> Self {
        let tokens = arena.alloc_slice_copy(self.0);
        tokens[0].hint = hint;
        Self(tokens)
    }

    /// Returns this object with the members of `other` in place of those that it lacks or that were not sent.
    pub(crate) fn filled_from(self, arena: &'a Bump, other: Self) -> Self {
        let filled = self.amend(arena, |_, own| {
            other
                .get(own.key())
                .filter(|_| own.value() == TokenValue::Unsent)
        });
        let lacking = other
            .children()
            .filter(|member| self.get(member.key()).is_none());
        Self::object(
            arena,
            filled
                .children()
                .chain(lacking)
                .map(|member| (member.key(), member)),
        )
    }
}

/// An iterator over the members of an object or the items of an array.
#[derive(Clone, Debug)]
pub(crate) struct Children<'a>(&'a [Token<'a>]);

impl<'a> Iterator for Children<'a> {
    type Item = Node<'a>;

    #[inline]
    fn next(&mut self) -> Option<Node<'a>> {
        let span = self.0.first()?.span as usize;
        self.0.split_off(..span).map(Node)
    }
}

/// Does what `a == b` does, but without the call to `memcmp`, which costs more than comparing a short name.
#[inline(always)]
pub(crate) fn same_text(a: &str, b: &str) -> bool {
    fn same_ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk() && a.last_chunk::<N>() == b.last_chunk()
    }
    let a = a.as_bytes();
    let b = b.as_bytes();
    a.len() == b.len()
        && match a.len() {
            8..=16 => same_ends::<8>(a, b),
            4..8 => same_ends::<4>(a, b),
            2..4 => same_ends::<2>(a, b),
            17..=32 => same_ends::<16>(a, b),
            0..2 => a.first() == b.first(),
            _ => a == b,
        }
}
