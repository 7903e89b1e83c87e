//! Remembers the text before each member's value, such as `,"total":`. Messages of one source repeat it byte for
//! byte, and comparing is several times cheaper than tokenizing it again.

use wide::u8x32;

use crate::normalize::scan::padded;

const SLOTS: usize = 2_048;
const LONGEST: usize = 32;

/// A place in a document: the same for the same member of messages of one shape. Two places may share a slot, which
/// only costs a miss. First members have even places and the others odd ones, so `{` is never taken for `,`.
#[derive(Clone, Copy)]
pub struct Place(usize);

impl Place {
    pub const ROOT: Self = Self(0);

    pub const fn first_member(self) -> Self {
        Self((((self.0 + 1).wrapping_mul(0x9e37_79b9) >> 12) % SLOTS) << 1)
    }

    pub const fn next_member(self) -> Self {
        Self((self.0 + 2) | 1)
    }

    pub const fn is_first(self) -> bool {
        self.0 & 1 == 0
    }

    const fn slot(self) -> usize {
        self.0 % (2 * SLOTS)
    }
}

pub struct KnownKeys(Box<[Lead; 2 * SLOTS]>);

#[derive(Clone, Copy)]
struct Lead {
    text: [u8; LONGEST],
    /// A bit for each byte of `text` that is past the lead's end.
    beyond: u32,
    key: (u8, u8),
    length: u8,
}

/// Matches nothing, because no UTF-8 holds these bytes.
const VACANT: Lead = Lead {
    text: [0xff; LONGEST],
    beyond: 0,
    key: (0, 0),
    length: 0,
};

impl KnownKeys {
    pub fn new() -> Self {
        Self(Box::new([VACANT; 2 * SLOTS]))
    }

    /// If `rest` starts as it last did at this place: its key, and the text from its value on.
    #[inline(always)]
    pub fn recognise<'a>(&self, place: Place, rest: &'a str) -> Option<(&'a str, &'a str)> {
        let (lead, tail) = (&self.0[place.slot()], &mut None);
        let start = rest.as_bytes().first_chunk().unwrap_or_else(|| {
            std::hint::cold_path();
            tail.insert(padded(rest.as_bytes()))
        });
        let same = u8x32::from_array(*start)
            .simd_eq(u8x32::from_array(lead.text))
            .to_bitmask();
        let (key, value) = (
            usize::from(lead.key.0)..lead.key.1.into(),
            usize::from(lead.length)..,
        );
        // SAFETY: a lead holds no zero, so `rest` has all its bytes, which were cut at these very points before.
        (same | lead.beyond == u32::MAX)
            .then(|| unsafe { (rest.get_unchecked(key), rest.get_unchecked(value)) })
    }

    /// The tokenizer has found `key` in the first `length` bytes of `rest`, and the value after them.
    #[inline]
    pub fn note(&mut self, place: Place, rest: &[u8], key: &str, length: usize) {
        // A key with escapes lies outside the message, and is not noted.
        let start = key.as_ptr().addr().wrapping_sub(rest.as_ptr().addr());
        if length <= LONGEST && start < length {
            self.0[place.slot()] = Lead {
                text: padded(rest),
                beyond: u32::MAX.unbounded_shl(length as u32),
                key: (start as u8, (start + key.len()) as u8),
                length: length as u8,
            };
        }
    }
}
