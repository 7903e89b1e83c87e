//! Decimals: rescaled exactly or not at all.

use super::cell::{Cell, decode_bytes};
use super::number::{NOT_A_NUMBER, OUT_OF_RANGE};
use super::{Coerced, Coercer, Fault, WRONG_TYPE, number};
use crate::avro::binary;
use crate::avro::binary::{begin_prefixed, end_prefixed, put_bytes};
use crate::normalize::source_type::{BytesEncoding, DecimalType};
use crate::normalize::syntax::{Node, TokenValue};
use crate::normalize::{limits, text};

const TOO_FINE: Fault = Fault::Misfit("the value has more fraction digits than the column");

const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// A number as written: `-12.50e3`.
#[derive(Clone, Copy)]
pub struct Digits<'a> {
    negative: bool,
    whole: &'a [u8],
    fraction: &'a [u8],
    exponent: i32,
}

impl<'a> Digits<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let take_digits = |text: &'a [u8]| {
            text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
        };
        let (negative, rest) = match text.as_bytes().trim_ascii() {
            [b'-', rest @ ..] => (true, rest),
            [b'+', rest @ ..] | rest => (false, rest),
        };
        let (whole, rest) = take_digits(rest);
        let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), take_digits);
        let exponent = match rest {
            [] => 0,
            [b'e' | b'E', exponent @ ..] => {
                str::from_utf8(exponent).ok()?.parse::<i16>().ok()?.into()
            }
            _ => return None,
        };
        let count = whole.len() + fraction.len();
        (1..=limits::DECIMAL_DIGITS)
            .contains(&count)
            .then_some(Self {
                negative,
                whole,
                fraction,
                exponent,
            })
    }

    fn scale(self) -> i32 {
        self.fraction.len() as i32 - self.exponent
    }

    fn all(self) -> impl DoubleEndedIterator<Item = u8> + Clone {
        self.whole
            .iter()
            .chain(self.fraction)
            .map(|digit| digit - b'0')
    }

    fn trailing_zeros(self) -> usize {
        self.all().rev().take_while(|&digit| digit == 0).count()
    }

    /// The digits without leading and trailing zeros.
    pub fn significant(self) -> impl Iterator<Item = u8> {
        self.all()
            .take(self.whole.len() + self.fraction.len() - self.trailing_zeros())
            .skip_while(|&digit| digit == 0)
    }

    /// Whether `other` spells the same number.
    pub fn equals(self, other: &str) -> bool {
        let last_place = |digits: Digits<'_>| digits.scale() - digits.trailing_zeros() as i32;
        Digits::parse(other).is_some_and(|other| {
            let is_zero = self.significant().next().is_none();
            self.significant().eq(other.significant())
                && (is_zero
                    || (self.negative, last_place(self)) == (other.negative, last_place(other)))
        })
    }

    /// The number times ten to the power of `scale`.
    pub fn unscaled(self, scale: i32) -> Coerced<i128> {
        let count = self.whole.len() + self.fraction.len();
        let (magnitude, own_scale) = if count <= 18 {
            (
                i128::from(
                    self.all()
                        .fold(0, |value: u64, digit| value * 10 + u64::from(digit)),
                ),
                self.scale(),
            )
        } else {
            let shift = |value: i128, digit| value.checked_mul(10)?.checked_add(i128::from(digit));
            (
                self.significant().try_fold(0, shift).ok_or(OUT_OF_RANGE)?,
                self.scale() - self.trailing_zeros() as i32,
            )
        };
        rescale(
            if self.negative { -magnitude } else { magnitude },
            own_scale,
            scale,
        )
    }
}

#[inline]
pub fn rescale(unscaled: i128, from: i32, to: i32) -> Coerced<i128> {
    if from == to || unscaled == 0 {
        return Ok(unscaled);
    }
    let factor = POWERS_OF_TEN.get(from.abs_diff(to) as usize);
    if to > from {
        factor
            .and_then(|factor| unscaled.checked_mul(*factor))
            .ok_or(OUT_OF_RANGE)
    } else {
        factor
            .filter(|&factor| unscaled % factor == 0)
            .map(|factor| unscaled / factor)
            .ok_or(TOO_FINE)
    }
}

impl<'a> Coercer<'a> {
    #[inline]
    pub(super) fn decode_decimal(
        &self,
        value: TokenValue<'a>,
        decimal: DecimalType,
    ) -> Coerced<Cell<'a>> {
        match (value, decimal.scale) {
            (TokenValue::Bytes(bytes), Some(scale)) => self.twos_complement(bytes, scale),
            (TokenValue::Text(text), Some(scale)) if decimal.base64 => self.twos_complement(
                decode_bytes(self.arena, text, BytesEncoding::Base64)?,
                scale,
            ),
            (TokenValue::Text(text) | TokenValue::Number(text), scale) => match Digits::parse(text)
            {
                // At its declared scale, 19.9 is written 19.90, as it is when it comes as bytes.
                Some(digits) => Ok(scale
                    .and_then(|scale| {
                        Some(Cell::Decimal {
                            unscaled: digits.unscaled(scale).ok()?,
                            scale,
                        })
                    })
                    .unwrap_or(Cell::Digits(text.trim_ascii()))),
                None => number::special(text).map(Cell::Double).ok_or(NOT_A_NUMBER),
            },
            (TokenValue::Int(int), _) => Ok(Cell::Int(int)),
            (TokenValue::Float(float), _) => Ok(Cell::Float(float)),
            (TokenValue::Double(double), _) => Ok(Cell::Double(double)),
            _ => Err(WRONG_TYPE),
        }
    }

    pub(super) fn decode_variable_decimal(&self, node: Node<'a>) -> Coerced<Cell<'a>> {
        let scale = node
            .at("scale")
            .int()
            .and_then(|scale| i32::try_from(scale).ok())
            .ok_or(WRONG_TYPE)?;
        self.decode_decimal(
            node.at("value").value(),
            DecimalType {
                precision: None,
                scale: Some(scale),
                base64: true,
            },
        )
    }

    #[inline]
    fn twos_complement(&self, bytes: &[u8], scale: i32) -> Coerced<Cell<'a>> {
        // A byte holds more than two digits.
        if scale.unsigned_abs() as usize > limits::DECIMAL_DIGITS
            || bytes.len() > limits::DECIMAL_DIGITS / 2
        {
            return Err(Fault::Misfit("the value has more digits than the limit"));
        }
        match binary::unscaled(bytes) {
            Some(unscaled) => Ok(Cell::Decimal { unscaled, scale }),
            None if bytes.is_empty() => Err(NOT_A_NUMBER),
            None => {
                let mut digits = Vec::new();
                text::put_scaled(
                    &mut digits,
                    &num_bigint::BigInt::from_signed_bytes_be(bytes).to_string(),
                    scale,
                );
                Ok(Cell::Digits(
                    self.arena.alloc_str(&String::from_utf8_lossy(&digits)),
                ))
            }
        }
    }

    /// What Sqoop writes for a decimal: digits without an exponent.
    pub(super) fn decimal_text(&mut self, cell: Cell<'a>) -> Coerced {
        let mut buffer = zmij::Buffer::new();
        let written = match cell {
            Cell::Loose(_) if self.dialect.opaque_decimals => return Err(Fault::NoDecimalForm),
            Cell::Digits(text) | Cell::Number(text) | Cell::Loose(text) | Cell::Text(text) => {
                Some(text)
            }
            Cell::Double(double) if double.is_finite() => Some(buffer.format(double)),
            Cell::Float(float) if float.is_finite() => Some(buffer.format(float)),
            Cell::Int(_) | Cell::Decimal { .. } | Cell::Float(_) | Cell::Double(_) => None,
            _ => return Err(WRONG_TYPE),
        };
        let start = begin_prefixed(self.out);
        match written.map(|text| (text, Digits::parse(text))) {
            None => self.text(cell)?,
            Some((text, None)) => {
                self.text(Cell::Double(number::special(text).ok_or(NOT_A_NUMBER)?))?
            }
            Some((_, Some(digits))) => {
                let mut unscaled = bumpalo::collections::String::new_in(self.arena);
                unscaled.extend(digits.negative.then_some('-'));
                let leading_zeros = digits
                    .all()
                    .take_while(|&digit| digit == 0)
                    .count()
                    .min(digits.all().count() - 1);
                unscaled.extend(
                    digits
                        .all()
                        .skip(leading_zeros)
                        .map(|digit| char::from(b'0' + digit)),
                );
                text::put_scaled(self.out, &unscaled, digits.scale());
            }
        }
        end_prefixed(self.out, start);
        Ok(())
    }

    #[inline]
    pub(super) fn decimal(
        &mut self,
        cell: Cell<'_>,
        precision: u8,
        scale: u8,
        fixed: Option<usize>,
    ) -> Coerced {
        let from_text = |text: &str| {
            Digits::parse(text)
                .ok_or(NOT_A_NUMBER)?
                .unscaled(scale.into())
        };
        let unscaled = match cell {
            Cell::Decimal {
                unscaled,
                scale: own,
            } => rescale(unscaled, own, scale.into())?,
            Cell::Int(int) => rescale(int.into(), 0, scale.into())?,
            Cell::Loose(_) if self.dialect.opaque_decimals => return Err(Fault::NoDecimalForm),
            Cell::Digits(text) | Cell::Number(text) | Cell::Loose(text) | Cell::Text(text) => {
                from_text(text)?
            }
            Cell::Float(float) => from_text(zmij::Buffer::new().format(float))?,
            Cell::Double(double) => from_text(zmij::Buffer::new().format(double))?,
            _ => return Err(WRONG_TYPE),
        };
        if POWERS_OF_TEN
            .get(usize::from(precision))
            .is_some_and(|&limit| unscaled.unsigned_abs() >= limit as u128)
        {
            return Err(Fault::Misfit("the value has more digits than the column"));
        }
        let sign_bits = if unscaled < 0 {
            unscaled.leading_ones()
        } else {
            unscaled.leading_zeros()
        };
        let shortest = &unscaled.to_be_bytes()[(sign_bits as usize - 1) / 8..];
        let Some(size) = fixed else {
            put_bytes(self.out, shortest);
            return Ok(());
        };
        let padding = size
            .checked_sub(shortest.len())
            .filter(|_| size <= 64)
            .ok_or(OUT_OF_RANGE)?;
        self.out.resize(
            self.out.len() + padding,
            if unscaled < 0 { 0xff } else { 0 },
        );
        self.raw(shortest)
    }
}
