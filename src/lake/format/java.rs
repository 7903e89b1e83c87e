//! Prints values as Avro's `GenericData.toString` does in Java, for the `hadoop` styles of JSON.

use std::io::Write;

use super::json::{put_escape, put_integer};

/// Besides what JSON demands, Avro escapes U+007F to U+009F and U+2000 to U+20FF.
pub(crate) fn put_string(out: &mut Vec<u8>, text: &[u8]) {
    out.push(b'"');
    let mut rest = text;
    while let Some(at) = rest
        .iter()
        .position(|byte| matches!(byte, ..0x20 | b'"' | b'\\' | 0x7f | 0xc2 | 0xe2))
    {
        out.extend_from_slice(&rest[..at]);
        let (escaped, length) = match rest[at..] {
            [ascii @ ..0x80, ..] => (Some(u16::from(ascii)), 1),
            [0xc2, low @ 0x80..=0x9f, ..] => (Some(u16::from(low)), 2),
            [0xe2, high @ 0x80..=0x83, low, ..] => (
                Some(0x2000 | (u16::from(high & 0x3f) << 6) | u16::from(low & 0x3f)),
                3,
            ),
            _ => (None, 1),
        };
        match escaped {
            Some(unit) => put_escape(out, unit),
            None => out.push(rest[at]),
        }
        rest = &rest[at + length..];
    }
    out.extend_from_slice(rest);
    out.push(b'"');
}

/// Prints each byte as the Latin-1 character of that number.
pub(crate) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.push(b'"');
    for &byte in bytes {
        match byte {
            ..0x20 | b'"' | b'\\' | 0x7f..=0x9f => put_escape(out, byte.into()),
            0xa0.. => out.extend_from_slice(char::from(byte).encode_utf8(&mut [0; 2]).as_bytes()),
            _ => out.push(byte),
        }
    }
    out.push(b'"');
}

/// Prints an array of signed numbers.
pub(crate) fn put_fixed(out: &mut Vec<u8>, bytes: &[u8]) {
    out.push(b'[');
    for (index, byte) in bytes.iter().enumerate() {
        if index > 0 {
            out.extend_from_slice(b", ");
        }
        put_integer(out, byte.cast_signed().into());
    }
    out.push(b']');
}

/// Writes a finite `value`, whose shortest digits are `shortest`, in the notation of `Double.toString`.
pub(crate) fn put_float(out: &mut Vec<u8>, value: f64, shortest: &str) {
    let (mantissa, exponent) = shortest.split_once('e').unwrap_or((shortest, ""));
    if exponent.is_empty() && (value == 0.0 || (1e-3..1e7).contains(&value.abs())) {
        return out.extend_from_slice(shortest.as_bytes());
    }
    let mantissa = mantissa.trim_start_matches('-');
    let whole = mantissa.find('.').unwrap_or(mantissa.len());
    let digits = || {
        mantissa
            .trim_end_matches(['0', '.'])
            .bytes()
            .filter(u8::is_ascii_digit)
    };
    let zeros = digits().take_while(|&digit| digit == b'0').count();
    if digits().count() == zeros + 1 {
        // Java prints two digits at least, and the closest two: the smallest double is 4.9E-324, not 5.0E-324.
        write!(out, "{value:.1E}").expect("a Vec takes any write");
        return;
    }
    if value < 0.0 {
        out.push(b'-');
    }
    let mut significant = digits().skip(zeros);
    out.extend(significant.next());
    out.push(b'.');
    out.extend(significant);
    out.push(b'E');
    put_integer(
        out,
        exponent.parse().unwrap_or(0) + whole as i64 - zeros as i64 - 1,
    );
}
