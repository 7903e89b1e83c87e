//! What a token means under its encoding.

use base64_simd::Out;
use bumpalo::Bump;

use super::calendar::Moment;
use super::{Coerced, Coercer, Fault, WRONG_TYPE, number};
use crate::normalize::source_type::{BytesEncoding, SourceType};
use crate::normalize::syntax::{Node, TokenValue};
use crate::table::JdbcTime;

#[derive(Clone, Copy, Debug)]
pub enum Cell<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Float(f32),
    Double(f64),
    /// A number of undeclared type.
    Number(&'a str),
    /// Text of undeclared type: it may spell anything.
    Loose(&'a str),
    Text(&'a str),
    Bytes(&'a [u8]),
    Decimal {
        unscaled: i128,
        scale: i32,
    },
    /// A decimal of any size, or a name for NaN or an infinity.
    Digits(&'a str),
    Date(i64),
    /// Nanoseconds from midnight.
    Time(i64),
    Timestamp(Moment),
    Jdbc(JdbcTime, i64),
    /// An object or an array, or anything that is to be JSON text.
    Nested,
}

impl<'a> Coercer<'a> {
    #[inline(always)]
    pub(super) fn decode(&mut self, node: Node<'a>, source_type: &SourceType) -> Coerced<Cell<'a>> {
        Ok(match (source_type, node.value()) {
            (_, TokenValue::Null | TokenValue::Unsent) => Cell::Null,
            (SourceType::Untyped, TokenValue::Text(text)) => Cell::Loose(text),
            (SourceType::Untyped, TokenValue::Number(digits)) => Cell::Number(digits),
            (SourceType::Text, TokenValue::Text(text) | TokenValue::Number(text)) => {
                Cell::Text(text)
            }
            (SourceType::Untyped | SourceType::Boolean, TokenValue::Bool(value)) => {
                Cell::Bool(value)
            }
            (SourceType::Untyped | SourceType::Int | SourceType::Long, TokenValue::Int(int)) => {
                Cell::Int(int)
            }
            (
                SourceType::Int | SourceType::Long,
                TokenValue::Number(digits) | TokenValue::Text(digits),
            ) => Cell::Int(number::parse_integer(digits)?),
            (
                SourceType::Untyped | SourceType::Float | SourceType::Double,
                TokenValue::Float(float),
            ) => Cell::Float(float),
            (
                SourceType::Untyped | SourceType::Float | SourceType::Double,
                TokenValue::Double(double),
            ) => Cell::Double(double),
            (SourceType::Double, TokenValue::Number(digits) | TokenValue::Text(digits)) => {
                Cell::Double(number::parse_float(digits)?)
            }
            (SourceType::Untyped | SourceType::Bytes(_), TokenValue::Bytes(bytes)) => {
                Cell::Bytes(bytes)
            }
            (SourceType::Decimal(decimal), value) => self.decode_decimal(value, *decimal)?,
            (
                SourceType::Date {
                    days,
                    is_configured,
                },
                _,
            ) => self.decode_date(node, *days, *is_configured)?,
            (SourceType::Timestamp(timestamp), _) => self.decode_timestamp(node, *timestamp)?,
            _ => self.decode_rare(node, source_type)?,
        })
    }

    fn decode_rare(&mut self, node: Node<'a>, source_type: &SourceType) -> Coerced<Cell<'a>> {
        let binary = |radix| match node.value() {
            TokenValue::Bytes(bytes) => Ok(bytes),
            TokenValue::Text(text) => decode_bytes(self.arena, text, radix),
            _ => Err(WRONG_TYPE),
        };
        Ok(match (source_type, node.value()) {
            (SourceType::Boolean, TokenValue::Number(text) | TokenValue::Text(text)) => {
                Cell::Bool(parse_boolean(text)?)
            }
            (SourceType::Float, TokenValue::Number(digits) | TokenValue::Text(digits)) => {
                Cell::Float(number::parse_float(digits)?)
            }
            (SourceType::WrappedUnsigned, _) => Cell::Decimal {
                unscaled: (node.int().ok_or(WRONG_TYPE)? as u64).into(),
                scale: 0,
            },
            (SourceType::Bytes(radix), _) => Cell::Bytes(binary(*radix)?),
            (SourceType::Bits(length), _) => self.bits(binary(BytesEncoding::Base64)?, *length)?,
            (SourceType::VariableDecimal, TokenValue::Object) => {
                self.decode_variable_decimal(node)?
            }
            (SourceType::Time(unit), _) => self.decode_time(node, *unit)?,
            (SourceType::Duration, _) => self.decode_duration(node)?,
            (SourceType::Jdbc(kind), TokenValue::Int(millis)) => Cell::Jdbc(*kind, millis),
            (SourceType::Text, TokenValue::Bool(value)) => {
                Cell::Text(if value { "true" } else { "false" })
            }
            (SourceType::Json, _)
            | (SourceType::Untyped | SourceType::Text, TokenValue::Object | TokenValue::Array)
            | (SourceType::Struct(_) | SourceType::Map(_), TokenValue::Object)
            | (SourceType::Struct(_) | SourceType::Array(_), TokenValue::Array) => Cell::Nested,
            (SourceType::Labels { labels, set }, TokenValue::Text(text)) => {
                Cell::Text(self.labels(text, labels, *set)?)
            }
            _ => {
                return Err(Fault::Misfit(
                    "the value is not of the type that the source declares",
                ));
            }
        })
    }

    fn labels(&self, text: &'a str, labels: &[String], set: bool) -> Coerced<&'a str> {
        const UNKNOWN: Fault = Fault::Misfit("the value is not one of the declared labels");
        let Ok(number) = text.parse::<i128>().map(|number| number as u64) else {
            return Ok(text);
        };
        if !set {
            let Some(index) = number.checked_sub(1) else {
                return Ok("");
            };
            return Ok(self
                .arena
                .alloc_str(labels.get(index as usize).ok_or(UNKNOWN)?));
        }
        let mut joined = bumpalo::collections::String::new_in(self.arena);
        for bit in (0..64).filter(|bit| number >> bit & 1 == 1) {
            joined.extend((!joined.is_empty()).then_some(','));
            joined.push_str(labels.get(bit).ok_or(UNKNOWN)?);
        }
        Ok(joined.into_bump_str())
    }

    /// Up to 64 bits are a number, as Maxwell and Canal send them. More are bytes, the first bit first.
    fn bits(&self, little_endian: &[u8], length: u32) -> Coerced<Cell<'a>> {
        if length > 64 {
            return Ok(Cell::Bytes(
                self.arena
                    .alloc_slice_fill_iter(little_endian.iter().rev().copied()),
            ));
        }
        let shift =
            |value: i128, byte: &u8| (value >> 56 == 0).then(|| value << 8 | i128::from(*byte));
        let unscaled = little_endian
            .iter()
            .rev()
            .try_fold(0, shift)
            .ok_or(number::OUT_OF_RANGE)?;
        Ok(Cell::Decimal { unscaled, scale: 0 })
    }
}

pub fn parse_boolean(text: &str) -> Coerced<bool> {
    match text.trim_ascii() {
        text if text == "1" || text.eq_ignore_ascii_case("true") => Ok(true),
        text if text == "0" || text.eq_ignore_ascii_case("false") => Ok(false),
        _ => Err(Fault::Misfit("the value is not a boolean")),
    }
}

pub fn decode_bytes<'a>(arena: &'a Bump, text: &str, radix: BytesEncoding) -> Coerced<&'a [u8]> {
    match radix {
        BytesEncoding::Base64 => {
            decode_base64(arena, text).ok_or(Fault::Misfit("the value is not base64"))
        }
        BytesEncoding::Hex => {
            decode_hex(arena, text).ok_or(Fault::Misfit("the value is not hexadecimal"))
        }
        BytesEncoding::Latin1 => {
            decode_latin1(arena, text).ok_or(Fault::Misfit("the value is not one character a byte"))
        }
    }
}

pub fn decode_latin1<'a>(arena: &'a Bump, text: &str) -> Option<&'a [u8]> {
    let bytes = arena.alloc_slice_fill_copy(text.chars().count(), 0);
    for (byte, character) in bytes.iter_mut().zip(text.chars()) {
        *byte = u8::try_from(character).ok()?;
    }
    Some(bytes)
}

/// Either alphabet, padded or not, and wrapped in lines or not: OData uses them all.
#[inline]
pub fn decode_base64<'a>(arena: &'a Bump, text: &str) -> Option<&'a [u8]> {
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

pub fn decode_hex<'a>(arena: &'a Bump, text: &str) -> Option<&'a [u8]> {
    let bytes = arena.alloc_slice_fill_copy(text.len() / 2, 0);
    hex::decode_to_slice(text, bytes).ok()?;
    Some(bytes)
}
