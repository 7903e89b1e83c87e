//! Integers and floats. Nothing is rounded: a number that its column would change is a misfit.

use std::fmt::Write;
use std::str::FromStr;

use super::cell::Cell;
use super::decimal::{Digits, rescale};
use super::{Coerced, Fault, WRONG_TYPE};
use crate::table::Basis;

pub(super) const OUT_OF_RANGE: Fault = Fault::Misfit("the value is out of range");
pub(super) const NOT_A_NUMBER: Fault = Fault::Misfit("the value is not a number");
const INEXACT: Fault = Fault::Misfit("the column's type would change the value's digits");

/// Doubles hold every integer up to here.
const EXACT_IN_DOUBLE: u64 = 1 << 53;

pub fn fits_double(int: i64) -> bool {
    int.unsigned_abs() <= EXACT_IN_DOUBLE
}

/// A declared integer: `007`, `7.0` and `7e0` are all 7.
#[inline]
pub(super) fn parse_integer(text: &str) -> Coerced<i64> {
    text.parse()
        .or_else(|_| whole(Digits::parse(text).ok_or(NOT_A_NUMBER)?.unscaled(0)?))
}

fn whole(unscaled: i128) -> Coerced<i64> {
    i64::try_from(unscaled).map_err(|_| OUT_OF_RANGE)
}

#[inline(always)]
pub(super) fn integer(cell: Cell<'_>, basis: Basis) -> Coerced<i64> {
    let int = match cell {
        Cell::Int(int) => int,
        // A fraction, even `.0`, shows that an inferred column holds floats.
        Cell::Number(digits) if basis == Basis::Inferred => digits.parse().map_err(|_| INEXACT)?,
        Cell::Number(digits) | Cell::Digits(digits) => parse_integer(digits)?,
        other => rare_integer(other, basis)?,
    };
    // The table must first record that this column can no longer become a double.
    if basis == Basis::Inferred && !fits_double(int) {
        Err(OUT_OF_RANGE)
    } else {
        Ok(int)
    }
}

fn rare_integer(cell: Cell<'_>, basis: Basis) -> Coerced<i64> {
    match cell {
        Cell::Loose(text) | Cell::Text(text) if basis == Basis::Fixed => parse_integer(text),
        // "007" may be a code whose zeros matter.
        Cell::Loose(text) => text
            .parse()
            .ok()
            .filter(|&int: &i64| itoa::Buffer::new().format(int) == text)
            .ok_or(WRONG_TYPE),
        Cell::Decimal { unscaled, scale } => whole(rescale(unscaled, scale, 0)?),
        Cell::Float(float) => rare_integer(Cell::Double(float.into()), basis),
        Cell::Double(double) if double.fract() == 0.0 => whole(double as i128),
        Cell::Bool(value) if basis == Basis::Fixed => Ok(value.into()),
        Cell::Jdbc(_, millis) => Ok(millis),
        Cell::Date(_) | Cell::Time(_) | Cell::Timestamp(_) if basis == Basis::Fixed => {
            Err(Fault::NoMeaning)
        }
        _ => Err(WRONG_TYPE),
    }
}

/// NaN and the infinities, in the spellings of Java, XML Schema and Debezium.
pub(super) fn special(text: &str) -> Option<f64> {
    match text.trim_ascii() {
        "NaN" | "NAN" => Some(f64::NAN),
        "Infinity" | "INF" | "POSITIVE_INFINITY" => Some(f64::INFINITY),
        "-Infinity" | "-INF" | "NEGATIVE_INFINITY" => Some(f64::NEG_INFINITY),
        _ => None,
    }
}

/// A declared float: the text is only its spelling.
#[inline]
pub(super) fn parse_float<F: FromStr + From<f32> + Into<f64> + Copy>(text: &str) -> Coerced<F> {
    match text.trim_ascii().parse::<F>() {
        Ok(float) if float.into().is_finite() => Ok(float),
        parsed => special(text)
            .map(|special| F::from(special as f32))
            .ok_or(if parsed.is_ok() {
                OUT_OF_RANGE
            } else {
                NOT_A_NUMBER
            }),
    }
}

/// The double that gives these digits back.
#[inline]
pub fn exact_double(text: &str, basis: Basis) -> Coerced<f64> {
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
pub(super) fn double(cell: Cell<'_>, basis: Basis) -> Coerced<f64> {
    match cell {
        Cell::Double(double) => Ok(double),
        Cell::Number(digits) => exact_double(digits, basis),
        other => rare_double(other, basis),
    }
}

fn rare_double(cell: Cell<'_>, basis: Basis) -> Coerced<f64> {
    match cell {
        Cell::Float(float) => Ok(float.into()),
        Cell::Int(int) if fits_double(int) => Ok(int as f64),
        Cell::Int(int) => rare_double(
            Cell::Decimal {
                unscaled: int.into(),
                scale: 0,
            },
            basis,
        ),
        Cell::Loose(text) | Cell::Text(text) => exact_double(text, basis),
        Cell::Digits(digits) => exact_double(digits, Basis::Exact),
        Cell::Decimal { unscaled, scale } => {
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

pub(super) fn float(cell: Cell<'_>) -> Coerced<f32> {
    if let Cell::Float(float) = cell {
        return Ok(float);
    }
    let double = double(cell, Basis::Fixed)?;
    let float = double as f32;
    // 1.1 is kept if the float reads back as 1.1.
    let kept = double.is_nan()
        || f64::from(float) == double
        || zmij::Buffer::new().format(float).parse() == Ok(double);
    if kept { Ok(float) } else { Err(INEXACT) }
}
