//! Converts values to integers and floats. Nothing is rounded: a number that its field would change does not fit.

use std::fmt::Write;
use std::str::FromStr;

use super::decode::DecodedValue;
use super::digits::{Digits, rescale};
use super::{CoerceError, CoerceResult, WRONG_TYPE};
use crate::table::Basis;

pub(super) const OUT_OF_RANGE: CoerceError = CoerceError::DoesNotFit("the value is out of range");
pub(super) const NOT_A_NUMBER: CoerceError = CoerceError::DoesNotFit("the value is not a number");
const INEXACT: CoerceError =
    CoerceError::DoesNotFit("the column's type would change the value's digits");

/// A double holds every integer up to this one exactly.
const EXACT_IN_DOUBLE: u64 = 1 << 53;

pub(crate) fn fits_double(int: i64) -> bool {
    int.unsigned_abs() <= EXACT_IN_DOUBLE
}

/// Parses a value that is declared as an integer. `007`, `7.0` and `7e0` are all 7.
#[inline]
pub(super) fn parse_integer(text: &str) -> CoerceResult<i64> {
    text.parse()
        .or_else(|_| whole(Digits::parse(text).ok_or(NOT_A_NUMBER)?.unscaled(0)?))
}

fn whole(unscaled: i128) -> CoerceResult<i64> {
    i64::try_from(unscaled).map_err(|_| OUT_OF_RANGE)
}

#[inline(always)]
pub(super) fn integer(decoded: DecodedValue<'_>, basis: Basis) -> CoerceResult<i64> {
    let int = match decoded {
        DecodedValue::Int(int) => int,
        // A fraction, even `.0`, shows that an inferred column holds floats. The error makes it grow to a double.
        DecodedValue::UntypedNumber(digits) if basis == Basis::Inferred => {
            digits.parse().map_err(|_| INEXACT)?
        }
        DecodedValue::UntypedNumber(digits) | DecodedValue::Digits(digits) => {
            parse_integer(digits)?
        }
        other => rare_integer(other, basis)?,
    };
    // Before a long that a double would round is written, the table must record that this field can no longer become a
    // double. The error sends the row to the slow path, which does that.
    if basis == Basis::Inferred && !fits_double(int) {
        Err(OUT_OF_RANGE)
    } else {
        Ok(int)
    }
}

fn rare_integer(decoded: DecodedValue<'_>, basis: Basis) -> CoerceResult<i64> {
    match decoded {
        DecodedValue::UntypedText(text) | DecodedValue::Text(text) if basis == Basis::Fixed => {
            parse_integer(text)
        }
        // "007" may be a code whose zeros matter.
        DecodedValue::UntypedText(text) => text
            .parse()
            .ok()
            .filter(|&int: &i64| itoa::Buffer::new().format(int) == text)
            .ok_or(WRONG_TYPE),
        DecodedValue::Decimal { unscaled, scale } => whole(rescale(unscaled, scale, 0)?),
        DecodedValue::Float(float) => rare_integer(DecodedValue::Double(float.into()), basis),
        DecodedValue::Double(double) if double.fract() == 0.0 => whole(double as i128),
        DecodedValue::Bool(value) if basis == Basis::Fixed => Ok(value.into()),
        DecodedValue::Jdbc(_, millis) => Ok(millis),
        DecodedValue::Date(_) | DecodedValue::Time(_) | DecodedValue::Timestamp(_)
            if basis == Basis::Fixed =>
        {
            Err(CoerceError::NoLogicalType)
        }
        _ => Err(WRONG_TYPE),
    }
}

/// Parses NaN and the infinities, in the spellings of Java, XML Schema and Debezium.
pub(super) fn parse_special(text: &str) -> Option<f64> {
    match text.trim_ascii() {
        "NaN" | "NAN" => Some(f64::NAN),
        "Infinity" | "INF" | "POSITIVE_INFINITY" => Some(f64::INFINITY),
        "-Infinity" | "-INF" | "NEGATIVE_INFINITY" => Some(f64::NEG_INFINITY),
        _ => None,
    }
}

/// Parses a value that is declared as a float. The source held a float, so the nearest one is right, whatever its
/// digits.
#[inline]
pub(super) fn parse_float<F: FromStr + From<f32> + Into<f64> + Copy>(
    text: &str,
) -> CoerceResult<F> {
    match text.trim_ascii().parse::<F>() {
        Ok(float) if float.into().is_finite() => Ok(float),
        parsed => parse_special(text)
            .map(|parse_special| F::from(parse_special as f32))
            .ok_or(if parsed.is_ok() {
                OUT_OF_RANGE
            } else {
                NOT_A_NUMBER
            }),
    }
}

/// Parses a double that prints as the same number again, and fails if there is none.
#[inline]
pub(crate) fn exact_double(text: &str, basis: Basis) -> CoerceResult<f64> {
    let double: f64 = parse_float(text)?;
    let has_exponent = || text.bytes().any(|byte| byte | 0x20 == b'e');
    if (text.len() <= 15 && (double.is_normal() || !has_exponent())) || !double.is_finite() {
        return Ok(double);
    }
    let mut buffer = zmij::Buffer::new();
    let shortest = buffer.format_finite(double);
    if shortest == text {
        return Ok(double);
    }
    let digits = Digits::parse(text).ok_or(NOT_A_NUMBER)?;
    if digits.equals(shortest) {
        return Ok(double);
    }
    // Java before 19 and .NET print some doubles with more digits than they need.
    let is_float = has_exponent() || matches!(basis, Basis::Declared | Basis::Fixed);
    let count = digits.significant().count();
    let mut longer = arrayvec::ArrayString::<32>::new();
    let printed =
        is_float && (1..=18).contains(&count) && write!(longer, "{double:.*e}", count - 1).is_ok();
    if printed && digits.equals(&longer) {
        Ok(double)
    } else {
        Err(INEXACT)
    }
}

#[inline(always)]
pub(super) fn double(decoded: DecodedValue<'_>, basis: Basis) -> CoerceResult<f64> {
    match decoded {
        DecodedValue::Double(double) => Ok(double),
        DecodedValue::UntypedNumber(digits) => exact_double(digits, basis),
        other => rare_double(other, basis),
    }
}

fn rare_double(decoded: DecodedValue<'_>, basis: Basis) -> CoerceResult<f64> {
    match decoded {
        DecodedValue::Float(float) => Ok(float.into()),
        DecodedValue::Int(int) if fits_double(int) => Ok(int as f64),
        DecodedValue::Int(int) => rare_double(
            DecodedValue::Decimal {
                unscaled: int.into(),
                scale: 0,
            },
            basis,
        ),
        DecodedValue::UntypedText(text) | DecodedValue::Text(text) => exact_double(text, basis),
        DecodedValue::Digits(digits) => exact_double(digits, Basis::Exact),
        DecodedValue::Decimal { unscaled, scale } => {
            let mut digits = arrayvec::ArrayString::<64>::new();
            write!(digits, "{unscaled}e{}", -i64::from(scale)).map_err(|_| OUT_OF_RANGE)?;
            let double: f64 = parse_float(&digits)?;
            let kept = Digits::parse(&digits)
                .is_some_and(|digits| digits.equals(zmij::Buffer::new().format(double)));
            if kept { Ok(double) } else { Err(INEXACT) }
        }
        _ => Err(WRONG_TYPE),
    }
}

pub(super) fn float(decoded: DecodedValue<'_>) -> CoerceResult<f32> {
    if let DecodedValue::Float(float) = decoded {
        return Ok(float);
    }
    let double = double(decoded, Basis::Fixed)?;
    let float = double as f32;
    // 1.1 is kept if the float reads back as 1.1.
    let kept = double.is_nan()
        || f64::from(float) == double
        || zmij::Buffer::new().format(float).parse() == Ok(double);
    if kept { Ok(float) } else { Err(INEXACT) }
}
