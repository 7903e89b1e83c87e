//! Unwraps files that are compressed as a whole. Their first bytes tell how, so their names do not matter.

use std::io::{self, Cursor, Read};

/// The length of zstd's signature, which is longer than that of gzip.
const SIGNATURE_BYTES: usize = 4;

/// Returns the first `length` bytes of `input`, and a reader that starts with them again.
pub(crate) fn peek<'a>(
    mut input: Box<dyn Read + Send + 'a>,
    length: usize,
) -> io::Result<(Vec<u8>, Box<dyn Read + Send + 'a>)> {
    let mut start = Vec::new();
    input.by_ref().take(length as u64).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(input))))
}

/// Unwraps gzip and zstd, and passes anything else on as it is.
pub(crate) fn decompressed<'a>(
    input: Box<dyn Read + Send + 'a>,
) -> io::Result<Box<dyn Read + Send + 'a>> {
    let (start, input) = peek(input, SIGNATURE_BYTES)?;
    Ok(match start.as_slice() {
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(input)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::new(input)?),
        _ => input,
    })
}
