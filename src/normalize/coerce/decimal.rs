//! Decodes and writes decimals. A decimal is rescaled exactly or refused, never rounded.

use super::decode::{DecodedValue, decode_bytes};
use super::digits::{Digits, POWERS_OF_TEN, rescale};
use super::number::{NOT_A_NUMBER, OUT_OF_RANGE};
use super::string::put_text;
use super::{CoerceError, CoerceResult, Coercer, WRONG_TYPE, number};
use crate::avro::binary;
use crate::avro::binary::{begin_prefixed, end_prefixed, put_bytes};
use crate::normalize::source_type::{BytesEncoding, DecimalType};
use crate::normalize::syntax::{Node, TokenValue};
use crate::normalize::{limits, text};

#[inline]
pub(super) fn decode_decimal<'a>(
    coercer: &Coercer<'a>,
    value: TokenValue<'a>,
    decimal: DecimalType,
) -> CoerceResult<DecodedValue<'a>> {
    match (value, decimal.scale) {
        (TokenValue::Bytes(bytes), Some(scale)) => decode_twos_complement(coercer, bytes, scale),
        (TokenValue::Text(text), Some(scale)) if decimal.base64 => decode_twos_complement(
            coercer,
            decode_bytes(coercer.arena, text, BytesEncoding::Base64)?,
            scale,
        ),
        (TokenValue::Text(text) | TokenValue::Number(text), scale) => match Digits::parse(text) {
            // At its declared scale, 19.9 is written 19.90, as it is when it comes as bytes.
            Some(digits) => Ok(scale
                .and_then(|scale| {
                    Some(DecodedValue::Decimal {
                        unscaled: digits.unscaled(scale).ok()?,
                        scale,
                    })
                })
                .unwrap_or(DecodedValue::Digits(text.trim_ascii()))),
            None => number::parse_special(text)
                .map(DecodedValue::Double)
                .ok_or(NOT_A_NUMBER),
        },
        (TokenValue::Int(int), _) => Ok(DecodedValue::Int(int)),
        (TokenValue::Float(float), _) => Ok(DecodedValue::Float(float)),
        (TokenValue::Double(double), _) => Ok(DecodedValue::Double(double)),
        _ => Err(WRONG_TYPE),
    }
}

/// Decodes Debezium's struct of `scale` and `value`.
pub(super) fn decode_variable_decimal<'a>(
    coercer: &Coercer<'a>,
    node: Node<'a>,
) -> CoerceResult<DecodedValue<'a>> {
    let scale = node
        .at("scale")
        .int()
        .and_then(|scale| i32::try_from(scale).ok())
        .ok_or(WRONG_TYPE)?;
    decode_decimal(
        coercer,
        node.at("value").value(),
        DecimalType {
            precision: None,
            scale: Some(scale),
            base64: true,
        },
    )
}

#[inline]
fn decode_twos_complement<'a>(
    coercer: &Coercer<'a>,
    bytes: &[u8],
    scale: i32,
) -> CoerceResult<DecodedValue<'a>> {
    // A byte holds more than two digits.
    if scale.unsigned_abs() as usize > limits::DECIMAL_DIGITS
        || bytes.len() > limits::DECIMAL_DIGITS / 2
    {
        return Err(CoerceError::DoesNotFit(
            "the value has more digits than the limit",
        ));
    }
    match binary::unscaled(bytes) {
        Some(unscaled) => Ok(DecodedValue::Decimal { unscaled, scale }),
        None if bytes.is_empty() => Err(NOT_A_NUMBER),
        None => {
            let mut digits = Vec::new();
            text::put_scaled(
                &mut digits,
                &num_bigint::BigInt::from_signed_bytes_be(bytes).to_string(),
                scale,
            );
            Ok(DecodedValue::Digits(
                coercer.arena.alloc_str(&String::from_utf8_lossy(&digits)),
            ))
        }
    }
}

/// Writes a decimal to a string field as Sqoop does: digits without an exponent.
pub(super) fn write_decimal_text<'a>(
    coercer: &mut Coercer<'a>,
    decoded: DecodedValue<'a>,
) -> CoerceResult {
    let mut buffer = zmij::Buffer::new();
    let written = match decoded {
        DecodedValue::UntypedText(_) if coercer.dialect.opaque_decimals => {
            return Err(CoerceError::NoDecimalForm);
        }
        DecodedValue::Digits(text)
        | DecodedValue::UntypedNumber(text)
        | DecodedValue::UntypedText(text)
        | DecodedValue::Text(text) => Some(text),
        DecodedValue::Double(double) if double.is_finite() => Some(buffer.format(double)),
        DecodedValue::Float(float) if float.is_finite() => Some(buffer.format(float)),
        DecodedValue::Int(_)
        | DecodedValue::Decimal { .. }
        | DecodedValue::Float(_)
        | DecodedValue::Double(_) => None,
        _ => return Err(WRONG_TYPE),
    };
    let start = begin_prefixed(coercer.out);
    match written.map(|text| (text, Digits::parse(text))) {
        None => put_text(coercer, decoded)?,
        Some((text, None)) => put_text(
            coercer,
            DecodedValue::Double(number::parse_special(text).ok_or(NOT_A_NUMBER)?),
        )?,
        Some((_, Some(digits))) => digits.put_plain(coercer.arena, coercer.out),
    }
    end_prefixed(coercer.out, start);
    Ok(())
}

/// Writes Avro's `decimal`. `fixed` is its size in bytes, if it is stored in a `fixed`.
#[inline]
pub(super) fn write_decimal(
    coercer: &mut Coercer<'_>,
    decoded: DecodedValue<'_>,
    precision: u8,
    scale: u8,
    fixed: Option<usize>,
) -> CoerceResult {
    let from_text = |text: &str| {
        Digits::parse(text)
            .ok_or(NOT_A_NUMBER)?
            .unscaled(scale.into())
    };
    let unscaled = match decoded {
        DecodedValue::Decimal {
            unscaled,
            scale: own,
        } => rescale(unscaled, own, scale.into())?,
        DecodedValue::Int(int) => rescale(int.into(), 0, scale.into())?,
        DecodedValue::UntypedText(_) if coercer.dialect.opaque_decimals => {
            return Err(CoerceError::NoDecimalForm);
        }
        DecodedValue::Digits(text)
        | DecodedValue::UntypedNumber(text)
        | DecodedValue::UntypedText(text)
        | DecodedValue::Text(text) => from_text(text)?,
        DecodedValue::Float(float) => from_text(zmij::Buffer::new().format(float))?,
        DecodedValue::Double(double) => from_text(zmij::Buffer::new().format(double))?,
        _ => return Err(WRONG_TYPE),
    };
    if POWERS_OF_TEN
        .get(usize::from(precision))
        .is_some_and(|&limit| unscaled.unsigned_abs() >= limit as u128)
    {
        return Err(CoerceError::DoesNotFit(
            "the value has more digits than the column",
        ));
    }
    let sign_bits = if unscaled < 0 {
        unscaled.leading_ones()
    } else {
        unscaled.leading_zeros()
    };
    let shortest = &unscaled.to_be_bytes()[(sign_bits as usize - 1) / 8..];
    let Some(size) = fixed else {
        put_bytes(coercer.out, shortest);
        return Ok(());
    };
    let padding = size
        .checked_sub(shortest.len())
        .filter(|_| size <= 64)
        .ok_or(OUT_OF_RANGE)?;
    coercer.out.resize(
        coercer.out.len() + padding,
        if unscaled < 0 { 0xff } else { 0 },
    );
    coercer.write_raw(shortest)
}
