//! Exact arithmetic on numbers as they are written, without a trip through floating point.

use bumpalo::Bump;

use super::number::OUT_OF_RANGE;
use super::{CoerceError, CoerceResult};
use crate::normalize::{limits, text};

const TOO_FINE: CoerceError =
    CoerceError::DoesNotFit("the value has more fraction digits than the column");

pub(super) const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// A number as it is written, such as `-12.50e3`, split into its parts.
#[derive(Clone, Copy)]
pub(crate) struct Digits<'a> {
    negative: bool,
    whole: &'a [u8],
    fraction: &'a [u8],
    exponent: i32,
}

impl<'a> Digits<'a> {
    pub(crate) fn parse(text: &'a str) -> Option<Self> {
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

    /// The values of the digits before and after the point.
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
    pub(crate) fn significant(self) -> impl Iterator<Item = u8> {
        self.all()
            .take(self.whole.len() + self.fraction.len() - self.trailing_zeros())
            .skip_while(|&digit| digit == 0)
    }

    /// Appends the number without an exponent or leading zeros, keeping its fraction digits.
    pub(super) fn put_plain(self, arena: &Bump, out: &mut Vec<u8>) {
        let mut unscaled = bumpalo::collections::String::new_in(arena);
        if self.negative {
            unscaled.push('-');
        }
        let zeros = self.all().take_while(|&digit| digit == 0).count();
        let leading_zeros = zeros.min(self.all().count() - 1);
        for digit in self.all().skip(leading_zeros) {
            unscaled.push(char::from(b'0' + digit));
        }
        text::put_scaled(out, &unscaled, self.scale());
    }

    /// Whether `other` spells the same number.
    pub(crate) fn equals(self, other: &str) -> bool {
        let last_place = |digits: Digits<'_>| digits.scale() - digits.trailing_zeros() as i32;
        Digits::parse(other).is_some_and(|other| {
            let is_zero = self.significant().next().is_none();
            self.significant().eq(other.significant())
                && (is_zero
                    || (self.negative, last_place(self)) == (other.negative, last_place(other)))
        })
    }

    /// The number times ten to the power of `scale`. It fails if that is no integer, or too large.
    pub(crate) fn unscaled(self, scale: i32) -> CoerceResult<i128> {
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

/// Changes the scale of an unscaled decimal: 199 at scale 1 is 1990 at scale 2. It fails rather than round.
#[inline]
pub(crate) fn rescale(unscaled: i128, from: i32, to: i32) -> CoerceResult<i128> {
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
