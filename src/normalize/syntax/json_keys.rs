//! A cache of the text that comes before each member's value, such as `,"total":`.
//!
//! The messages of one source repeat that text byte for byte, and comparing it is several times cheaper than tokenizing
//! it again.

use wide::u8x32;

use crate::normalize::scan::padded;

const SLOTS: usize = 2_048;
const MAX_PREFIX_BYTES: usize = 32;

/// A hash of the way from a document's root to one member. It is the same in all messages that have the same structure.
///
/// Two paths may share a slot of the cache, which only costs a miss. The first member of an object has an even hash and
/// the others have odd ones, so that `{` is never accepted where `,` belongs.
#[derive(Clone, Copy)]
pub(crate) struct MemberPath(usize);

impl MemberPath {
    pub(crate) const ROOT: Self = Self(0);

    pub(crate) const fn first_member(self) -> Self {
        Self((((self.0 + 1).wrapping_mul(0x9e37_79b9) >> 12) % SLOTS) << 1)
    }

    pub(crate) const fn next_member(self) -> Self {
        Self((self.0 + 2) | 1)
    }

    pub(crate) const fn is_first(self) -> bool {
        self.0 & 1 == 0
    }

    const fn slot(self) -> usize {
        self.0 % (2 * SLOTS)
    }
}

/// The prefix that was last seen at each [`MemberPath`].
pub(crate) struct KeyCache(Box<[KeyPrefix; 2 * SLOTS]>);

/// The text from the end of one value, or from a `{`, up to the start of the next value.
#[derive(Clone, Copy)]
struct KeyPrefix {
    text: [u8; MAX_PREFIX_BYTES],
    /// A bit for each byte of `text` that is past the end of the prefix.
    unused: u32,
    /// Where the key starts and ends in `text`.
    key: (u8, u8),
    length: u8,
}

/// An entry that matches nothing, because UTF-8 never holds the byte 0xff.
const VACANT: KeyPrefix = KeyPrefix {
    text: [0xff; MAX_PREFIX_BYTES],
    unused: 0,
    key: (0, 0),
    length: 0,
};

impl KeyCache {
    pub(crate) fn new() -> Self {
        Self(Box::new([VACANT; 2 * SLOTS]))
    }

    /// Returns the key and the text from its value on, if `rest` starts with the prefix that was last seen at `path`.
    #[inline(always)]
    pub(crate) fn recognize<'a>(
        &self,
        path: MemberPath,
        rest: &'a str,
    ) -> Option<(&'a str, &'a str)> {
        let prefix = &self.0[path.slot()];
        let mut tail = None;
        let start = rest.as_bytes().first_chunk().unwrap_or_else(|| {
            std::hint::cold_path();
            tail.insert(padded(rest.as_bytes()))
        });
        let same = u8x32::from_array(*start)
            .simd_eq(u8x32::from_array(prefix.text))
            .to_bitmask();
        if same | prefix.unused != u32::MAX {
            return None;
        }
        let key = usize::from(prefix.key.0)..usize::from(prefix.key.1);
        let value = usize::from(prefix.length)..;
        // Checking these three cuts makes `convert` run about 3% more instructions on Debezium's JSON.
        // SAFETY: `remember` stores no prefix with a zero byte, so the padding has matched nothing, and `rest` starts
        // with the whole prefix. It also stores none unless each cut has an ASCII byte of the prefix beside it, which
        // in UTF-8 makes it a character boundary.
        Some(unsafe { (rest.get_unchecked(key), rest.get_unchecked(value)) })
    }

    /// Stores the first `length` bytes of `rest` as a prefix. The tokenizer has found `key` in them, and the value
    /// after them.
    #[inline]
    pub(crate) fn remember(&mut self, path: MemberPath, rest: &[u8], key: &str, length: usize) {
        // A key with escapes has been copied out of the message, so it has no place in `rest` and is not stored.
        let start = key.as_ptr().addr().wrapping_sub(rest.as_ptr().addr());
        if length > MAX_PREFIX_BYTES || start == 0 || start >= length {
            return;
        }
        let end = start + key.len();
        let prefix = &rest[..length];
        let is_ascii = |index: usize| prefix.get(index).is_some_and(u8::is_ascii);
        // Valid JSON always passes this. `recognize` relies on it.
        if is_ascii(start - 1) && is_ascii(end) && is_ascii(length - 1) && !prefix.contains(&0) {
            self.0[path.slot()] = KeyPrefix {
                text: padded(rest),
                unused: u32::MAX.unbounded_shl(length as u32),
                key: (start as u8, end as u8),
                length: length as u8,
            };
        }
    }
}
