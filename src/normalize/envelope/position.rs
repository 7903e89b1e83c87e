//! Writes a change's position in the source's log as text that sorts in the order of the log.

use bumpalo::Bump;

/// Joins numbers with `-`. Each comes with the width to which it is padded with zeros.
pub(crate) fn numbers<'a>(arena: &'a Bump, parts: &[(u64, usize)]) -> &'a str {
    let mut text = bumpalo::collections::String::with_capacity_in(48, arena);
    for (index, &(number, width)) in parts.iter().enumerate() {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(number);
        if index > 0 {
            text.push('-');
        }
        text.push_str(&"00000000000000000000"[..width.saturating_sub(digits.len())]);
        text.push_str(digits);
    }
    text.into_bump_str()
}

/// A counter of up to 64 bits takes this many digits.
pub(crate) const U64_DIGITS: usize = 20;

/// A position in MySQL's binary log: the number that ends the file's name, the offset in the file, and the row of the
/// event.
pub(crate) fn binlog<'a>(arena: &'a Bump, file: &str, offset: u64, row: u64) -> Option<&'a str> {
    let file = file.rsplit('.').next()?.parse().ok()?;
    Some(numbers(arena, &[(file, 10), (offset, 13), (row, 10)]))
}
