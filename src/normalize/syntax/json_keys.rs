//! Remembers the text before each member's value, such as `,"total":`. Messages of one source repeat it byte for
//! byte, and comparing is several times cheaper than tokenizing it again.

use std::ops::Range;

const SLOTS: usize = 2_048;
const LONGEST: usize = 32;

/// A place in a document: the same for the same member of messages of one shape. Two places may share a slot, which
/// only costs a miss.
#[derive(Clone, Copy)]
pub struct Place(usize);

impl Place {
    pub const ROOT: Self = Self(0);

    pub const fn first_member(self) -> Self {
        Self(((self.0 + 1).wrapping_mul(0x9e37_79b9) >> 12) % SLOTS)
    }

    pub const fn next_member(self) -> Self {
        Self(self.0 + 1)
    }
}

pub struct KnownKeys(Box<[Lead; SLOTS]>);

#[derive(Clone, Copy)]
struct Lead {
    text: [u128; 2],
    mask: [u128; 2],
    key: (u8, u8),
    length: u8,
    opens_object: bool,
}

/// Matches nothing, because its text has a bit outside its mask.
const VACANT: Lead = Lead { text: [1, 0], mask: [0, 0], key: (0, 0), length: 0, opens_object: false };

impl KnownKeys {
    pub fn new() -> Self {
        Self(Box::new([VACANT; SLOTS]))
    }

    /// If `rest` starts as it last did at this place: where the key stands in it, and where the value starts.
    #[inline(always)]
    pub fn recognise(&self, place: Place, rest: &[u8], opens_object: bool) -> Option<(Range<usize>, usize)> {
        let (lead, [low, high]) = (&self.0[place.0 % SLOTS], words(rest.first_chunk()?));
        let differences = (low & lead.mask[0] ^ lead.text[0]) | (high & lead.mask[1] ^ lead.text[1]);
        (differences == 0 && lead.opens_object == opens_object)
            .then(|| (lead.key.0.into()..lead.key.1.into(), lead.length.into()))
    }

    /// The tokenizer has found `key` in the first `length` bytes of `rest`.
    #[inline]
    pub fn note(&mut self, place: Place, rest: &[u8], key: &str, length: usize) {
        // A key with escapes lies outside the message, and is not noted.
        let start = key.as_ptr().addr().wrapping_sub(rest.as_ptr().addr());
        let Some(bytes) = rest.first_chunk().filter(|_| length <= LONGEST && start < length) else { return };
        let ones = |bytes: usize| u128::MAX.unbounded_shr(128 - 8 * bytes.min(16) as u32);
        let (mask, [low, high]) = ([ones(length), ones(length.saturating_sub(16))], words(bytes));
        self.0[place.0 % SLOTS] = Lead {
            text: [low & mask[0], high & mask[1]],
            mask,
            key: (start as u8, (start + key.len()) as u8),
            length: length as u8,
            opens_object: bytes[0] == b'{',
        };
    }
}

#[inline(always)]
fn words(bytes: &[u8; LONGEST]) -> [u128; 2] {
    let halves = bytes.as_chunks().0;
    [u128::from_le_bytes(halves[0]), u128::from_le_bytes(halves[1])]
}
