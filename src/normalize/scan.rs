//! Searches bytes sixteen at a time, for the JSON and XML readers and the JSON printer.
//!
//! The runs that are searched are short, so a call would cost more than the search. Everything here is inlined.

use wide::u8x16;

/// Sixteen bytes that are tested at once. Each test gives a mask, and masks combine with `|`.
#[derive(Clone, Copy)]
pub(crate) struct ByteVector(u8x16);

impl ByteVector {
    #[inline(always)]
    pub(crate) fn are(self, byte: u8) -> u8x16 {
        self.0.simd_eq(u8x16::splat(byte))
    }

    #[inline(always)]
    pub(crate) fn are_up_to(self, last: u8) -> u8x16 {
        self.0.min(u8x16::splat(last)).simd_eq(self.0)
    }

    /// Marks the bytes that a JSON string cannot hold without an escape.
    #[inline(always)]
    pub(crate) fn need_json_escape(self) -> u8x16 {
        self.are(b'"') | self.are(b'\\') | self.are_up_to(0x1f)
    }

    #[inline(always)]
    pub(crate) fn are_no_digits(self) -> u8x16 {
        let distance = self.0 - u8x16::splat(b'0');
        distance.max(u8x16::splat(10)).simd_eq(distance)
    }
}

/// Counts the bytes before the first one that `stops` marks. If it marks none, that is all of them.
#[inline(always)]
pub(crate) fn length(bytes: &[u8], stops: impl Fn(ByteVector) -> u8x16) -> usize {
    let marks = |chunk: &[u8; 16]| stops(ByteVector(u8x16::from_array(*chunk))).to_bitmask();
    let mut rest = bytes;
    while let Some((chunk, after)) = rest.split_first_chunk() {
        if let found @ 1.. = marks(chunk) {
            return bytes.len() - rest.len() + found.trailing_zeros() as usize;
        }
        rest = after;
    }
    std::hint::cold_path();
    bytes.len() - rest.len() + (marks(&padded(rest)) | 1 << rest.len()).trailing_zeros() as usize
}

/// Does what `bytes.contains(&byte)` does, but without a loop for a name of the usual length.
#[inline(always)]
pub(crate) fn contains(bytes: &[u8], byte: u8) -> bool {
    fn ends<const N: usize>(bytes: &[u8]) -> Option<ByteVector> {
        let mut vector = [[0; 8]; 2];
        vector[0][..N].copy_from_slice(bytes.first_chunk::<N>()?);
        vector[1][..N].copy_from_slice(bytes.last_chunk::<N>()?);
        Some(ByteVector(u8x16::from_array(
            *vector.as_flattened().first_chunk()?,
        )))
    }
    match ends::<8>(bytes)
        .or_else(|| ends::<4>(bytes))
        .filter(|_| bytes.len() <= 16 && byte != 0)
    {
        Some(vector) => vector.are(byte).any(),
        None => bytes.contains(&byte),
    }
}

/// Whether the first `length` bytes are all ASCII. A short text that has more bytes after it needs no loop.
#[inline(always)]
pub(crate) fn starts_with_ascii(bytes: &[u8], length: usize) -> bool {
    match bytes.first_chunk::<32>().map(|chunk| chunk.as_chunks().0) {
        Some(&[first, second]) if length <= 32 => {
            let top_bits = u8x16::from_array(first).to_bitmask()
                | u8x16::from_array(second).to_bitmask() << 16;
            top_bits.trailing_zeros() as usize >= length
        }
        _ => bytes[..length].is_ascii(),
    }
}

/// Copies the first `N` bytes, and fills up with zeros if there are fewer.
#[inline]
pub(crate) fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    bytes.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; N];
        padded[..bytes.len()].copy_from_slice(bytes);
        padded
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_end_where_a_plain_search_says() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let rare = |rng: &mut fastrand::Rng| {
                if rng.u8(..12) == 0 {
                    rng.u8(..)
                } else {
                    rng.u8(b'0'..=b'9')
                }
            };
            let bytes: Vec<u8> = (0..rng.usize(..50)).map(|_| rare(&mut rng)).collect();
            let first =
                |stops: fn(&u8) -> bool| bytes.iter().position(stops).unwrap_or(bytes.len());

            let start = &bytes[..rng.usize(..=bytes.len())];
            assert_eq!(starts_with_ascii(&bytes, start.len()), start.is_ascii());
            assert_eq!(contains(&bytes, b'7'), bytes.contains(&b'7'));
            assert_eq!(
                length(&bytes, ByteVector::are_no_digits),
                first(|byte| !byte.is_ascii_digit())
            );
            assert_eq!(
                length(&bytes, ByteVector::need_json_escape),
                first(|byte| matches!(byte, ..b' ' | b'"' | b'\\'))
            );
        }
    }
}
