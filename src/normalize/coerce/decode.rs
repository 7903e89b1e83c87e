//! The first step of coercion: what a token means, given the type that the source declares for it.

use base64_simd::Out;
use bumpalo::Bump;

use super::calendar::Moment;
use super::decimal::{decode_decimal, decode_variable_decimal};
use super::decode_time::{decode_date, decode_duration, decode_time_of_day, decode_timestamp};
use super::{CoerceError, CoerceResult, Coercer, WRONG_TYPE, number};
use crate::normalize::source_type::{BytesEncoding, SourceType};
use crate::normalize::syntax::{Node, TokenValue};
use crate::table::JdbcTime;

/// A value as the source meant it, freed from its spelling and not yet fitted to a field.
#[derive(Clone, Copy, Debug)]
pub(crate) enum DecodedValue<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Float(f32),
    Double(f64),
    /// The digits of a number of no declared type.
    UntypedNumber(&'a str),
    /// Text of no declared type. It may spell anything, such as a date.
    UntypedText(&'a str),
    Text(&'a str),
    Bytes(&'a [u8]),
    Decimal {
        unscaled: i128,
        scale: i32,
    },
    /// A decimal of any size as text, or a name for NaN or an infinity.
    Digits(&'a str),
    /// Days since 1970.
    Date(i64),
    /// Nanoseconds from midnight.
    Time(i64),
    Timestamp(Moment),
    /// A date or time as Sqoop's epoch milliseconds.
    Jdbc(JdbcTime, i64),
    /// An object or an array, or anything that is to be JSON text.
    Nested,
}

#[inline(always)]
pub(super) fn decode<'a>(
    coercer: &mut Coercer<'a>,
    node: Node<'a>,
    source_type: &SourceType,
) -> CoerceResult<DecodedValue<'a>> {
    Ok(match (source_type, node.value()) {
        (_, TokenValue::Null | TokenValue::Unsent) => DecodedValue::Null,
        (SourceType::Untyped, TokenValue::Text(text)) => DecodedValue::UntypedText(text),
        (SourceType::Untyped, TokenValue::Number(digits)) => DecodedValue::UntypedNumber(digits),
        (SourceType::Text, TokenValue::Text(text) | TokenValue::Number(text)) => {
            DecodedValue::Text(text)
        }
        (SourceType::Untyped | SourceType::Boolean, TokenValue::Bool(value)) => {
            DecodedValue::Bool(value)
        }
        (SourceType::Untyped | SourceType::Int | SourceType::Long, TokenValue::Int(int)) => {
            DecodedValue::Int(int)
        }
        (
            SourceType::Int | SourceType::Long,
            TokenValue::Number(digits) | TokenValue::Text(digits),
        ) => DecodedValue::Int(number::parse_integer(digits)?),
        (
            SourceType::Untyped | SourceType::Float | SourceType::Double,
            TokenValue::Float(float),
        ) => DecodedValue::Float(float),
        (
            SourceType::Untyped | SourceType::Float | SourceType::Double,
            TokenValue::Double(double),
        ) => DecodedValue::Double(double),
        (SourceType::Double, TokenValue::Number(digits) | TokenValue::Text(digits)) => {
            DecodedValue::Double(number::parse_float(digits)?)
        }
        (SourceType::Untyped | SourceType::Bytes(_), TokenValue::Bytes(bytes)) => {
            DecodedValue::Bytes(bytes)
        }
        (SourceType::Decimal(decimal), value) => decode_decimal(coercer, value, *decimal)?,
        (
            SourceType::Date {
                days,
                is_configured,
            },
            _,
        ) => decode_date(coercer, node, *days, *is_configured)?,
        (SourceType::Timestamp(timestamp), _) => decode_timestamp(coercer, node, *timestamp)?,
        _ => decode_rare(coercer, node, source_type)?,
    })
}

/// The source types that few values have. They are apart from [`decode`], which is inlined.
fn decode_rare<'a>(
    coercer: &mut Coercer<'a>,
    node: Node<'a>,
    source_type: &SourceType,
) -> CoerceResult<DecodedValue<'a>> {
    let binary = |radix| match node.value() {
        TokenValue::Bytes(bytes) => Ok(bytes),
        TokenValue::Text(text) => decode_bytes(coercer.arena, text, radix),
        _ => Err(WRONG_TYPE),
    };
    Ok(match (source_type, node.value()) {
        (SourceType::Boolean, TokenValue::Number(text) | TokenValue::Text(text)) => {
            DecodedValue::Bool(parse_boolean(text)?)
        }
        (SourceType::Float, TokenValue::Number(digits) | TokenValue::Text(digits)) => {
            DecodedValue::Float(number::parse_float(digits)?)
        }
        (SourceType::WrappedUnsigned, _) => DecodedValue::Decimal {
            unscaled: (node.int().ok_or(WRONG_TYPE)? as u64).into(),
            scale: 0,
        },
        (SourceType::Bytes(radix), _) => DecodedValue::Bytes(binary(*radix)?),
        (SourceType::Bits(length), _) => {
            decode_bits(coercer, binary(BytesEncoding::Base64)?, *length)?
        }
        (SourceType::VariableDecimal, TokenValue::Object) => {
            decode_variable_decimal(coercer, node)?
        }
        (SourceType::Time(unit), _) => decode_time_of_day(node, *unit)?,
        (SourceType::Duration, _) => decode_duration(coercer, node)?,
        (SourceType::Jdbc(kind), TokenValue::Int(millis)) => DecodedValue::Jdbc(*kind, millis),
        (SourceType::Text, TokenValue::Bool(value)) => {
            DecodedValue::Text(if value { "true" } else { "false" })
        }
        (SourceType::Json, _)
        | (SourceType::Untyped | SourceType::Text, TokenValue::Object | TokenValue::Array)
        | (SourceType::Struct(_) | SourceType::Map(_), TokenValue::Object)
        | (SourceType::Struct(_) | SourceType::Array(_), TokenValue::Array) => DecodedValue::Nested,
        (SourceType::Labels { labels, set }, TokenValue::Text(text)) => {
            DecodedValue::Text(decode_labels(coercer, text, labels, *set)?)
        }
        _ => {
            return Err(CoerceError::DoesNotFit(
                "the value is not of the type that the source declares",
            ));
        }
    })
}

/// The text of a MySQL ENUM or SET that came as its number. Text that is no number is the label already.
fn decode_labels<'a>(
    coercer: &Coercer<'a>,
    text: &'a str,
    labels: &[String],
    set: bool,
) -> CoerceResult<&'a str> {
    const UNKNOWN: CoerceError =
        CoerceError::DoesNotFit("the value is not one of the declared labels");
    let Ok(number) = text.parse::<i128>().map(|number| number as u64) else {
        return Ok(text);
    };
    if !set {
        let Some(index) = number.checked_sub(1) else {
            return Ok("");
        };
        return Ok(coercer
            .arena
            .alloc_str(labels.get(index as usize).ok_or(UNKNOWN)?));
    }
    let mut joined = bumpalo::collections::String::new_in(coercer.arena);
    for bit in (0..64).filter(|bit| number >> bit & 1 == 1) {
        if !joined.is_empty() {
            joined.push(',');
        }
        joined.push_str(labels.get(bit).ok_or(UNKNOWN)?);
    }
    Ok(joined.into_bump_str())
}

/// Decodes a BIT value. Up to 64 bits become a number, as Maxwell and Canal send them. More become bytes, with the
/// first bit first.
fn decode_bits<'a>(
    coercer: &Coercer<'a>,
    little_endian: &[u8],
    length: u32,
) -> CoerceResult<DecodedValue<'a>> {
    if length > 64 {
        return Ok(DecodedValue::Bytes(
            coercer
                .arena
                .alloc_slice_fill_iter(little_endian.iter().rev().copied()),
        ));
    }
    let shift = |value: i128, byte: &u8| (value >> 56 == 0).then(|| value << 8 | i128::from(*byte));
    let unscaled = little_endian
        .iter()
        .rev()
        .try_fold(0, shift)
        .ok_or(number::OUT_OF_RANGE)?;
    Ok(DecodedValue::Decimal { unscaled, scale: 0 })
}

pub(crate) fn parse_boolean(text: &str) -> CoerceResult<bool> {
    match text.trim_ascii() {
        text if text == "1" || text.eq_ignore_ascii_case("true") => Ok(true),
        text if text == "0" || text.eq_ignore_ascii_case("false") => Ok(false),
        _ => Err(CoerceError::DoesNotFit("the value is not a boolean")),
    }
}

pub(crate) fn decode_bytes<'a>(
    arena: &'a Bump,
    text: &str,
    radix: BytesEncoding,
) -> CoerceResult<&'a [u8]> {
    match radix {
        BytesEncoding::Base64 => {
            decode_base64(arena, text).ok_or(CoerceError::DoesNotFit("the value is not base64"))
        }
        BytesEncoding::Hex => {
            decode_hex(arena, text).ok_or(CoerceError::DoesNotFit("the value is not hexadecimal"))
        }
        BytesEncoding::Latin1 => decode_latin1(arena, text).ok_or(CoerceError::DoesNotFit(
            "the value is not one character a byte",
        )),
    }
}

pub(crate) fn decode_latin1<'a>(arena: &'a Bump, text: &str) -> Option<&'a [u8]> {
    let bytes = arena.alloc_slice_fill_copy(text.chars().count(), 0);
    for (byte, character) in bytes.iter_mut().zip(text.chars()) {
        *byte = u8::try_from(character).ok()?;
    }
    Some(bytes)
}

/// Decodes base64 in either alphabet, padded or not, and wrapped in lines or not, because OData uses them all.
#[inline]
pub(crate) fn decode_base64<'a>(arena: &'a Bump, text: &str) -> Option<&'a [u8]> {
    let buffer = arena.alloc_slice_fill_copy(text.len(), 0);
    if let Ok(decoded) = base64_simd::STANDARD.decode(text.as_bytes(), Out::from_slice(buffer)) {
        let length = decoded.len();
        return Some(&buffer[..length]);
    }
    for (standard, byte) in buffer.iter_mut().zip(text.bytes()) {
        *standard = match byte {
            b'-' => b'+',
            b'_' => b'/',
            other => other,
        };
    }
    base64_simd::forgiving_decode_inplace(buffer)
        .ok()
        .map(|decoded| &*decoded)
}

pub(crate) fn decode_hex<'a>(arena: &'a Bump, text: &str) -> Option<&'a [u8]> {
    let bytes = arena.alloc_slice_fill_copy(text.len() / 2, 0);
    hex::decode_to_slice(text, bytes).ok()?;
    Some(bytes)
}
