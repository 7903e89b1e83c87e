//! What a token means under its encoding.

use base64_simd::Out;
use bumpalo::Bump;

use super::calendar::Moment;
use super::{Coerced, Coercer, Fault, WRONG_TYPE, number};
use crate::normalize::encoding::{Encoding, Radix};
use crate::normalize::syntax::{Node, Value};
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
    pub(super) fn decode(&mut self, node: Node<'a>, encoding: &Encoding) -> Coerced<Cell<'a>> {
        Ok(match (encoding, node.value()) {
            (_, Value::Null | Value::Unsent) => Cell::Null,
            (Encoding::Untyped, Value::Text(text)) => Cell::Loose(text),
            (Encoding::Untyped, Value::Number(digits)) => Cell::Number(digits),
            (Encoding::Text, Value::Text(text) | Value::Number(text)) => Cell::Text(text),
            (Encoding::Untyped | Encoding::Boolean, Value::Bool(value)) => Cell::Bool(value),
            (Encoding::Untyped | Encoding::Int | Encoding::Long, Value::Int(int)) => Cell::Int(int),
            (Encoding::Int | Encoding::Long, Value::Number(digits) | Value::Text(digits)) => {
                Cell::Int(number::parse_integer(digits)?)
            }
            (Encoding::Untyped | Encoding::Float | Encoding::Double, Value::Float(float)) => {
                Cell::Float(float)
            }
            (Encoding::Untyped | Encoding::Float | Encoding::Double, Value::Double(double)) => {
                Cell::Double(double)
            }
            (Encoding::Double, Value::Number(digits) | Value::Text(digits)) => {
                Cell::Double(number::parse_float(digits)?)
            }
            (Encoding::Untyped | Encoding::Bytes(_), Value::Bytes(bytes)) => Cell::Bytes(bytes),
            (Encoding::Decimal(decimal), value) => self.decode_decimal(value, *decimal)?,
            (
                Encoding::Date {
                    days,
                    is_configured,
                },
                _,
            ) => self.decode_date(node, *days, *is_configured)?,
            (Encoding::Timestamp(timestamp), _) => self.decode_timestamp(node, *timestamp)?,
            _ => self.decode_rare(node, encoding)?,
        })
    }

    fn decode_rare(&mut self, node: Node<'a>, encoding: &Encoding) -> Coerced<Cell<'a>> {
        let binary = |radix| match node.value() {
            Value::Bytes(bytes) => Ok(bytes),
            Value::Text(text) => decode_bytes(self.arena, text, radix),
            _ => Err(WRONG_TYPE),
        };
        Ok(match (encoding, node.value()) {
            (Encoding::Boolean, Value::Number(text) | Value::Text(text)) => {
                Cell::Bool(parse_boolean(text)?)
            }
            (Encoding::Float, Value::Number(digits) | Value::Text(digits)) => {
                Cell::Float(number::parse_float(digits)?)
            }
            (Encoding::WrappedUnsigned, _) => Cell::Decimal {
                unscaled: (node.int().ok_or(WRONG_TYPE)? as u64).into(),
                scale: 0,
            },
            (Encoding::Bytes(radix), _) => Cell::Bytes(binary(*radix)?),
            (Encoding::Bits(length), _) => self.bits(binary(Radix::Base64)?, *length)?,
            (Encoding::VariableDecimal, Value::Object) => self.decode_variable_decimal(node)?,
            (Encoding::Time(unit), _) => self.decode_time(node, *unit)?,
            (Encoding::Duration, _) => self.decode_duration(node)?,
            (Encoding::Jdbc(kind), Value::Int(millis)) => Cell::Jdbc(*kind, millis),
            (Encoding::Text, Value::Bool(value)) => {
                Cell::Text(if value { "true" } else { "false" })
            }
            (Encoding::Json, _)
            | (Encoding::Untyped | Encoding::Text, Value::Object | Value::Array)
            | (Encoding::Struct(_) | Encoding::Map(_), Value::Object)
            | (Encoding::Struct(_) | Encoding::Array(_), Value::Array) => Cell::Nested,
            (Encoding::Labels { labels, set }, Value::Text(text)) => {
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

pub fn decode_bytes<'a>(arena: &'a Bump, text: &str, radix: Radix) -> Coerced<&'a [u8]> {
    match radix {
        Radix::Base64 => decode_base64(arena, text).ok_or(Fault::Misfit("the value is not base64")),
        Radix::Hex => decode_hex(arena, text).ok_or(Fault::Misfit("the value is not hexadecimal")),
        Radix::Latin1 => {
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
