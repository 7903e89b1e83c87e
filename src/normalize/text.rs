//! Prints dates, times and decimals. Each `put_*` function appends ASCII.
//!
//! The calendar is computed here because sources send years far past those that date libraries take.

use crate::table::Unit;

pub(crate) const SECONDS_PER_DAY: i64 = 86_400;

/// The month and the day of the month, by the number of days since the first of March.
const MONTH_AND_DAY: [[u8; 2]; 366] = {
    let (mut table, mut days) = ([[0; 2]; 366], 0);
    while days < 366 {
        let months = (5 * days + 2) / 153;
        table[days] = [
            ((months + 2) % 12 + 1) as u8,
            (days - (153 * months + 2) / 5 + 1) as u8,
        ];
        days += 1;
    }
    table
};

/// Appends `value` with leading zeros up to `width` digits.
#[inline]
pub(crate) fn put_padded(out: &mut Vec<u8>, value: u64, width: usize) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value).as_bytes();
    out.resize(out.len() + width.saturating_sub(digits.len()), b'0');
    out.extend_from_slice(digits);
}

/// The year, month and day that lie `days` after 1970-01-01 in the proleptic Gregorian calendar.
#[inline]
pub(crate) fn civil(days: i64) -> (i64, u8, u8) {
    // Years start in March here, so that a leap day is a year's last.
    let since_year_zero = days.saturating_add(719_468);
    let (era, day_of_era) = (
        since_year_zero.div_euclid(146_097),
        since_year_zero.rem_euclid(146_097) as u32,
    );
    // Counted in quarters of a day, centuries are all of one length, and so are the years in them.
    let quarters = 4 * day_of_era + 3;
    let (century, in_century) = (quarters / 146_097, (quarters % 146_097) | 3);
    let (year_of_century, day_of_year) = (in_century / 1_461, in_century % 1_461 / 4);
    let [month, day] = MONTH_AND_DAY[day_of_year as usize];
    (
        era * 400 + i64::from(100 * century + year_of_century + u32::from(month <= 2)),
        month,
        day,
    )
}

/// The reverse of `civil`.
#[inline]
pub(crate) fn days(year: i16, month: u8, day: u8) -> i64 {
    // Whole eras are added, so that no year is negative.
    let year = (i32::from(year) + 83 * 400) as u32 - u32::from(month <= 2);
    let day_of_year = (153 * ((u32::from(month) + 9) % 12) + 2) / 5 + u32::from(day) - 1;
    i64::from(365 * year + year / 4 - year / 100 + year / 400 + day_of_year)
        - 83 * 146_097
        - 719_468
}

/// A number below 100 as two digits, the first in the lower byte.
#[inline(always)]
fn two_digits(value: u32) -> u64 {
    const PAIRS: [u16; 128] = {
        let (mut pairs, mut value) = ([0; 128], 0);
        while value < 100 {
            pairs[value] =
                u16::from_le_bytes([b'0' + (value / 10) as u8, b'0' + (value % 10) as u8]);
            value += 1;
        }
        pairs
    };
    PAIRS[value as usize % 128].into()
}

/// Appends three pairs of digits, as in `12-34-56`. They are put together in a register, since writing single bytes and
/// reading them back as one word would stall the processor.
#[inline(always)]
fn put_three_pairs(out: &mut Vec<u8>, [first, second, third]: [u32; 3], separator: u8) {
    let separators = u64::from_le_bytes([0, 0, separator, 0, 0, separator, 0, 0]);
    let word = two_digits(first) | two_digits(second) << 24 | two_digits(third) << 48 | separators;
    out.extend_from_slice(&word.to_le_bytes());
}

/// Appends a date like `2024-03-01`. A year before 0 or after 9999 has a sign, as in ISO 8601.
#[inline]
pub(crate) fn put_date(out: &mut Vec<u8>, days: i64) {
    let (year, month, day) = civil(days);
    let year_of_century = if let Ok(year @ 0..=9999) = u32::try_from(year) {
        out.extend_from_slice(&(two_digits(year / 100) as u16).to_le_bytes());
        year % 100
    } else {
        out.push(if year < 0 { b'-' } else { b'+' });
        put_padded(out, year.unsigned_abs() / 100, 2);
        (year.unsigned_abs() % 100) as u32
    };
    put_three_pairs(out, [year_of_century, month.into(), day.into()], b'-');
}

#[inline(always)]
fn put_clock(out: &mut Vec<u8>, seconds: u64) {
    let (hours, within) = (seconds / 3_600, (seconds % 3_600) as u32);
    if hours >= 100 {
        put_padded(out, hours / 100, 1);
    }
    put_three_pairs(out, [(hours % 100) as u32, within / 60, within % 60], b':');
}

/// Splits a count of `unit` into whole seconds, rounded toward the past, and the nanoseconds after them.
#[inline]
pub(crate) fn split_seconds(value: i64, unit: Unit) -> (i64, u32) {
    let split = |per_second: i64| {
        (
            value.div_euclid(per_second),
            (value.rem_euclid(per_second) * (1_000_000_000 / per_second)) as u32,
        )
    };
    // Each unit has its own arm, so that the division is by a constant, which is much cheaper.
    match unit {
        Unit::Seconds => (value, 0),
        Unit::Millis => split(1_000),
        Unit::Micros => split(1_000_000),
        Unit::Nanos => split(1_000_000_000),
    }
}

/// Appends a timestamp like `2024-03-01T10:15:30.048491Z`, with as many fraction digits as the unit has.
pub(crate) fn put_timestamp(out: &mut Vec<u8>, value: i64, unit: Unit) {
    let (seconds, nanos) = split_seconds(value, unit);
    put_date(out, seconds.div_euclid(SECONDS_PER_DAY));
    out.push(b'T');
    put_clock(out, seconds.rem_euclid(SECONDS_PER_DAY) as u64);
    match unit {
        Unit::Seconds => {}
        Unit::Millis => put_fraction(out, nanos, 3),
        Unit::Micros => put_fraction(out, nanos, 6),
        Unit::Nanos => put_fraction(out, nanos, 9),
    }
    out.push(b'Z');
}

/// Appends a point and the first `digits` of the nine digits of `nanos`.
#[inline(always)]
fn put_fraction(out: &mut Vec<u8>, nanos: u32, digits: usize) {
    let (first, rest) = (nanos / 100_000_000, nanos % 100_000_000);
    let (high, low) = (rest / 10_000, rest % 10_000);
    let word = two_digits(high / 100)
        | two_digits(high % 100) << 16
        | two_digits(low / 100) << 32
        | two_digits(low % 100) << 48;
    out.extend_from_slice(&[b'.', b'0' + first as u8]);
    out.extend_from_slice(&word.to_le_bytes());
    out.truncate(out.len() - 9 + digits);
}

/// Appends `[-]HH:MM:SS[.f]`, without trailing zeros. The hours may pass 23, as in MySQL's `TIME`.
pub(crate) fn put_time(out: &mut Vec<u8>, value: i64, unit: Unit) {
    if value < 0 {
        out.push(b'-');
    }
    let (seconds, nanos) = split_seconds(value.saturating_abs(), unit);
    put_clock(out, seconds as u64);
    if nanos > 0 {
        put_fraction(out, nanos, 9);
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
}

/// Appends a decimal like `19.90`, with no exponent and exactly `scale` fraction digits.
pub(crate) fn put_decimal(out: &mut Vec<u8>, unscaled: i128, scale: u8) {
    let mut buffer = itoa::Buffer::new();
    let digits = match i64::try_from(unscaled) {
        Ok(small) => buffer.format(small),
        Err(_) => buffer.format(unscaled),
    };
    put_scaled(out, digits, scale.into());
}

/// Appends the integer `digits`, which may have a minus sign, times ten to the power of `-scale`.
pub(crate) fn put_scaled(out: &mut Vec<u8>, digits: &str, scale: i32) {
    let mut magnitude = digits.as_bytes();
    if let [b'-', rest @ ..] = magnitude {
        out.push(b'-');
        magnitude = rest;
    }
    let places = scale.unsigned_abs() as usize;
    if scale <= 0 {
        out.extend_from_slice(magnitude);
        if magnitude != b"0" {
            out.resize(out.len() + places, b'0');
        }
        return;
    }
    let (whole, fraction) = magnitude.split_at(magnitude.len().saturating_sub(places));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    out.push(b'.');
    out.resize(out.len() + places - fraction.len(), b'0');
    out.extend_from_slice(fraction);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(put: impl FnOnce(&mut Vec<u8>)) -> String {
        let mut out = Vec::new();
        put(&mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn dates_agree_with_the_date_library() {
        for days in (-719_162..2_932_896).step_by(97).chain(-26_000..48_000) {
            let date = jiff::civil::date(1970, 1, 1) + jiff::Span::new().days(days);
            assert_eq!(text(|out| put_date(out, days)), date.to_string());
            assert_eq!(
                super::days(date.year(), date.month() as u8, date.day() as u8),
                days
            );
        }
        assert_eq!(
            text(|out| put_date(out, super::days(-44, 3, 15))),
            "-0044-03-15"
        );
        assert_eq!(text(|out| put_date(out, 2_932_897)), "+10000-01-01");
    }

    #[test]
    fn times_keep_their_sign_and_fraction() {
        assert_eq!(
            text(|out| put_timestamp(out, -1, Unit::Micros)),
            "1969-12-31T23:59:59.999999Z"
        );
        assert_eq!(
            text(|out| put_timestamp(out, 7, Unit::Millis)),
            "1970-01-01T00:00:00.007Z"
        );
        assert_eq!(
            text(|out| put_time(out, -3_020_399_500, Unit::Millis)),
            "-838:59:59.5"
        );
        assert_eq!(text(|out| put_time(out, 600, Unit::Seconds)), "00:10:00");
    }

    #[test]
    fn decimals_have_no_exponent() {
        assert_eq!(text(|out| put_decimal(out, -12, 5)), "-0.00012");
        assert_eq!(text(|out| put_decimal(out, 1990, 2)), "19.90");
        assert_eq!(text(|out| put_scaled(out, "12", -3)), "12000");
    }
}
