//! Reads and writes single values in Avro's binary encoding.

/// The error for bytes that end early, or that hold something which Avro never writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the Avro data is cut off or does not match its schema")]
pub struct Corrupt;

/// Appends an `int` or a `long`: zigzag encoded, in groups of seven bits.
#[inline(always)]
pub fn put_long(out: &mut Vec<u8>, value: i64) {
    let mut rest = ((value << 1) ^ (value >> 63)) as u64;
    if (0x80..1 << 56).contains(&rest) {
        // Instead of looping, this spreads the groups of seven bits over eight bytes, and keeps those that are needed.
        let length = (70 - rest.leading_zeros() as usize) / 7;
        let halves = rest & 0x0fff_ffff | (rest >> 28) << 32;
        let quarters = halves & 0x0000_3fff_0000_3fff | (halves & 0x0fff_c000_0fff_c000) << 2;
        let groups = quarters & 0x007f_007f_007f_007f | (quarters & 0x3f80_3f80_3f80_3f80) << 1;
        out.extend_from_slice(&(groups | 0x0080_8080_8080_8080 >> (64 - 8 * length)).to_le_bytes());
        out.truncate(out.len() - 8 + length);
        return;
    }

    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

/// Appends `bytes` or a `string`, with its length in front.
#[inline(always)]
pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_long(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

/// Reads values from the front of a slice. The field holds the bytes that are still unread.
#[derive(Clone, Copy, Debug)]
pub struct BinaryReader<'a>(pub &'a [u8]);

impl<'a> BinaryReader<'a> {
    #[inline(always)]
    pub fn long(&mut self) -> Result<i64, Corrupt> {
        let signed = |zigzag: u64| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64);
        if let [byte @ 0..0x80, rest @ ..] = self.0 {
            self.0 = rest;
            return Ok(signed((*byte).into()));
        }
        if let Some(word) = self.0.first_chunk().map(|bytes| u64::from_le_bytes(*bytes))
            && let ends @ 1.. = !word & 0x8080_8080_8080_8080
        {
            // The number ends within these eight bytes. Gathering its groups of seven bits undoes `put_long`.
            let groups = word & (ends ^ (ends - 1));
            let quarters = groups & 0x007f_007f_007f_007f | (groups & 0x7f00_7f00_7f00_7f00) >> 1;
            let halves = quarters & 0x0000_3fff_0000_3fff | (quarters & 0x3fff_0000_3fff_0000) >> 2;
            self.0 = &self.0[ends.trailing_zeros() as usize / 8 + 1..];
            return Ok(signed(halves & 0x0fff_ffff | (halves >> 32) << 28));
        }
        let mut zigzag = 0u64;
        for (index, &byte) in self.0.iter().take(10).enumerate() {
            zigzag |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                self.0 = &self.0[index + 1..];
                return Ok(signed(zigzag));
            }
        }
        Err(Corrupt)
    }

    /// Reads a number that cannot be negative: a length, or an index into a union or an enum.
    #[inline(always)]
    pub fn size(&mut self) -> Result<usize, Corrupt> {
        if let [byte, rest @ ..] = self.0
            && byte & 0x81 == 0
        {
            self.0 = rest;
            return Ok(usize::from(byte / 2));
        }
        usize::try_from(self.long()?).map_err(|_| Corrupt)
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], Corrupt> {
        self.0.split_off(..length).ok_or(Corrupt)
    }

    #[inline(always)]
    pub fn bytes(&mut self) -> Result<&'a [u8], Corrupt> {
        let length = self.size()?;
        self.take(length)
    }

    #[inline]
    pub fn boolean(&mut self) -> Result<bool, Corrupt> {
        match self.take(1)? {
            [0] => Ok(false),
            [1] => Ok(true),
            _ => Err(Corrupt),
        }
    }

    #[inline]
    pub fn float(&mut self) -> Result<f32, Corrupt> {
        Ok(f32::from_le_bytes(
            self.take(4)?.try_into().map_err(|_| Corrupt)?,
        ))
    }

    #[inline]
    pub fn double(&mut self) -> Result<f64, Corrupt> {
        Ok(f64::from_le_bytes(
            self.take(8)?.try_into().map_err(|_| Corrupt)?,
        ))
    }

    /// Reads the number of items in the next block of an array or a map. A count of 0 ends the collection.
    #[inline]
    pub fn block(&mut self) -> Result<u64, Corrupt> {
        let count = self.long()?;
        // A negative count is followed by the block's size in bytes.
        if count < 0 {
            self.size()?;
        }
        Ok(count.unsigned_abs())
    }
}

/// Reads a decimal's unscaled integer from big-endian two's complement bytes, if it fits in 128 bits.
#[inline]
pub(crate) fn unscaled(bytes: &[u8]) -> Option<i128> {
    let sign = if *bytes.first()? >= 0x80 { -1 } else { 0 };
    bytes.iter().try_fold(sign, |value: i128, &byte| {
        (value >> 119 == sign).then(|| (value << 8) | i128::from(byte))
    })
}

/// Writes a string or bytes whose length is known only once `put` has run.
#[inline]
pub(crate) fn put_prefixed<T>(out: &mut Vec<u8>, put: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let start = begin_prefixed(out);
    let result = put(out);
    end_prefixed(out, start);
    result
}

/// Starts a string or bytes of unknown length by leaving one byte for that length. Pass the result to [`end_prefixed`].
#[inline]
pub(crate) fn begin_prefixed(out: &mut Vec<u8>) -> usize {
    out.push(0);
    out.len()
}

/// Writes the length of all that was appended since [`begin_prefixed`]. The content moves if its length needs more than
/// one byte.
#[inline]
pub(crate) fn end_prefixed(out: &mut Vec<u8>, start: usize) {
    let end = out.len();
    let length = end - start;
    if length < 64 {
        out[start - 1] = (length << 1) as u8;
        return;
    }
    put_long(out, length as i64);
    out[start - 1] = out.remove(end);
    let more = out.len() - end;
    out[start..].rotate_right(more);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn longs_of_every_length_are_those_of_apache_avro() {
        let writer =
            apache_avro::writer::datum::GenericDatumWriter::builder(&apache_avro::Schema::Long)
                .build()
                .unwrap();
        for value in (0..64).flat_map(|bit| {
            [
                i64::MAX >> bit,
                i64::MIN >> bit,
                1 << bit,
                0x5a3c_96e1_7b24_d80f >> bit,
            ]
        }) {
            let mut bytes = Vec::new();
            put_long(&mut bytes, value);
            assert_eq!(bytes, writer.write_value_to_vec(value).unwrap());
            for tail in [&[][..], &[0xff; 9]] {
                let followed = [&bytes, tail].concat();
                let mut reader = BinaryReader(&followed);
                assert_eq!((reader.long(), reader.0), (Ok(value), tail));
            }
        }
    }
}
