//! Parses dates and times from text.

use arrayvec::ArrayVec;
use jiff::civil::Date;
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;

use super::calendar::{FIRST_DAY, Moment, days_from_epoch};
use super::decode::DecodedValue;
use super::{CoerceError, CoerceResult};
use crate::normalize::text::{SECONDS_PER_DAY, split_seconds};
use crate::table::Unit;

const NOT_A_TIMESTAMP: CoerceError = CoerceError::DoesNotFit(
    "the value is not a date or time in ISO 8601 order (2024-03-01 10:15:30)",
);
const NOT_A_TIME: CoerceError = CoerceError::DoesNotFit("the value is not a time of day");

/// What the last digit of a fraction is worth, for fractions of one to nine digits.
const NANOS_PER_STEP: [u32; 9] = [
    100_000_000,
    10_000_000,
    1_000_000,
    100_000,
    10_000,
    1_000,
    100,
    10,
    1,
];

/// Who wrote a time like `/Date(1709287200000+0100)/`. It means something else from each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EpochText {
    /// Milliseconds in UTC. The suffix, in hours and minutes, only tells the writer's zone.
    DotNet,
    /// Milliseconds on a wall clock, and its offset in minutes.
    OData,
    /// The same, with the days before 1582-10-15 counted in the Julian calendar.
    Sap,
}

/// Parses a time that an envelope gives as text, to epoch milliseconds.
pub(crate) fn instant_millis(text: &str, zone: Option<&TimeZone>) -> Option<i64> {
    let moment = match date_or_timestamp(text, EpochText::OData).ok()? {
        DecodedValue::Timestamp(moment) => moment,
        DecodedValue::Date(days) => Moment::midnight(days),
        _ => return None,
    };
    moment
        .instant(zone)
        .checked_mul(1_000)?
        .checked_add((moment.nanos / 1_000_000).into())
}

/// Parses a date or a timestamp. MySQL's dates with a zero month or day give null.
#[inline]
pub(crate) fn date_or_timestamp(
    text: &str,
    writer: EpochText,
) -> CoerceResult<DecodedValue<'static>> {
    parse_usual(text.as_bytes()).map_or_else(|| parse_other(text.trim_ascii(), writer), Ok)
}

/// As [`date_or_timestamp`], for a column of dates. .NET's date is midnight on its writer's clock, not in UTC.
#[inline]
pub(crate) fn date(text: &str, writer: EpochText) -> CoerceResult<DecodedValue<'static>> {
    match date_or_timestamp(text, writer)? {
        DecodedValue::Timestamp(moment)
            if writer == EpochText::DotNet
                && let Some((_, Some(suffix))) = parse_epoch_text(text.trim_ascii()) =>
        {
            let seconds = moment.seconds + suffix / 100 * 3_600 + suffix % 100 * 60;
            Ok(DecodedValue::Timestamp(Moment { seconds, ..moment }))
        }
        decoded => Ok(decoded),
    }
}

/// Parses `2024-03-01[T10:15:30[.048][Z]]`. That is nearly all that sources send, and this takes a sixth of the
/// library's time.
#[inline(always)]
fn parse_usual(text: &[u8]) -> Option<DecodedValue<'static>> {
    let digit = |byte: u8| Some(byte.wrapping_sub(b'0')).filter(|&digit| digit <= 9);
    let pair = |tens, ones| Some((digit(tens)? * 10 + digit(ones)?) as i8);
    let &[c1, c2, y1, y2, b'-', m1, m2, b'-', d1, d2, ref rest @ ..] = text else {
        return None;
    };
    let year = i16::from(pair(c1, c2)?) * 100 + i16::from(pair(y1, y2)?);
    let days = days_from_epoch(Date::new(year, pair(m1, m2)?, pair(d1, d2)?).ok()?);
    let &[
        b'T' | b' ',
        h1,
        h2,
        b':',
        m1,
        m2,
        b':',
        s1,
        s2,
        ref rest @ ..,
    ] = rest
    else {
        return rest.is_empty().then_some(DecodedValue::Date(days));
    };
    let (hour @ ..24, minute @ ..60, second @ ..60) = (pair(h1, h2)?, pair(m1, m2)?, pair(s1, s2)?)
    else {
        return None;
    };
    let (rest, zoneless) = rest
        .strip_suffix(b"Z")
        .map_or((rest, true), |rest| (rest, false));
    let nanos = match rest {
        [] => 0,
        [b'.', fraction @ ..] => {
            let worth = NANOS_PER_STEP.get(fraction.len().checked_sub(1)?)?;
            fraction
                .iter()
                .try_fold(0, |steps, &byte| Some(steps * 10 + u32::from(digit(byte)?)))?
                * worth
        }
        _ => return None,
    };
    let clock = i64::from(hour) * 3_600 + i64::from(minute) * 60 + i64::from(second);
    Some(DecodedValue::Timestamp(Moment {
        seconds: days * SECONDS_PER_DAY + clock,
        nanos,
        zoneless,
    }))
}

fn parse_other(text: &str, writer: EpochText) -> CoerceResult<DecodedValue<'static>> {
    if let Some((millis, suffix)) = parse_epoch_text(text) {
        return Ok(DecodedValue::Timestamp(epoch_moment(
            millis, suffix, writer,
        )));
    }
    // The library would read 1709280130 as the year 1709.
    if text.len() > 8 && text.as_bytes()[..9].iter().all(u8::is_ascii_digit) {
        return Err(if text.bytes().all(|byte| byte.is_ascii_digit()) {
            CoerceError::NoUnit
        } else {
            NOT_A_TIMESTAMP
        });
    }
    parse_iso(text.as_bytes())
        .or_else(|| parse_unusual(text))
        .ok_or(NOT_A_TIMESTAMP)
}

#[inline]
fn parse_iso(text: &[u8]) -> Option<DecodedValue<'static>> {
    let pieces = Pieces::parse(text).ok()?;
    let days = days_from_epoch(pieces.date());
    let Some(time) = pieces.time() else {
        return Some(DecodedValue::Date(days));
    };
    let offset = pieces.to_numeric_offset();
    if offset.is_none() && pieces.time_zone_annotation().is_some() {
        return None;
    }
    let clock =
        i64::from(time.hour()) * 3_600 + i64::from(time.minute()) * 60 + i64::from(time.second());
    Some(DecodedValue::Timestamp(Moment {
        seconds: days * SECONDS_PER_DAY + clock
            - offset.map_or(0, |offset| i64::from(offset.seconds())),
        nanos: time.subsec_nanosecond() as u32,
        zoneless: offset.is_none(),
    }))
}

/// Parses the spellings that are not ISO 8601 but leave no doubt, such as `2024/03/01 10:15:30 UTC`, by rewriting them
/// to it.
#[cold]
fn parse_unusual(text: &str) -> Option<DecodedValue<'static>> {
    match text {
        "infinity" => return Some(DecodedValue::Timestamp(Moment::LATEST)),
        "-infinity" => return Some(DecodedValue::Timestamp(Moment::EARLIEST)),
        // The same, as Debezium's `isostring` mode spells them.
        _ if text.starts_with("+292278994-") || text.starts_with("+5877611-") => {
            return Some(DecodedValue::Timestamp(Moment::LATEST));
        }
        _ if text.starts_with("-292275055-") || text.starts_with("-5877611-") => {
            return Some(DecodedValue::Timestamp(Moment::EARLIEST));
        }
        _ if has_zero_part(text.as_bytes()) || text == "00000000" => {
            return Some(DecodedValue::Null);
        }
        _ => {}
    }
    let mut text = ArrayVec::<u8, 64>::try_from(text.as_bytes()).ok()?;
    let mut year_end = 4;
    if text.first() == Some(&b'-') && text.get(5) == Some(&b'-') {
        text.try_insert(1, b'0')
            .and_then(|()| text.try_insert(1, b'0'))
            .ok()?;
        year_end = 7;
    }
    for separator in [year_end, year_end + 3] {
        *text
            .get_mut(separator)
            .filter(|byte| b"-/.:".contains(byte))? = b'-';
    }
    let date_end = year_end + 6;
    match &mut text.get_mut(date_end..)? {
        [b'Z'] => text.truncate(date_end),
        [separator @ b':', ..] => *separator = b'T',
        _ => {}
    }
    if let Some(point) = text.iter().position(|&byte| byte == b'.') {
        let digits = text[point + 1..]
            .iter()
            .take_while(|byte| byte.is_ascii_digit())
            .count();
        text.drain(point + 1 + digits.min(9)..point + 1 + digits);
    }
    if let Some(space) = text
        .iter()
        .rposition(|&byte| byte == b' ')
        .filter(|&space| space > date_end)
    {
        text.remove(space);
        if text[space..] == *b"UTC" {
            text.truncate(space);
            text.push(b'Z');
        }
    }
    parse_iso(&text)
}

/// Whether the date is like `2024-00-00` or `2024-03-00`. MySQL takes those unless its mode forbids them, but they name
/// no day.
fn has_zero_part(text: &[u8]) -> bool {
    let &[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2, ref rest @ ..] = text else {
        return false;
    };
    [y1, y2, y3, y4, m1, m2, d1, d2]
        .iter()
        .all(u8::is_ascii_digit)
        && matches!(rest, [] | [b' ' | b'T' | b':' | b'Z', ..])
        && [[m1, m2], [d1, d2]].contains(b"00")
}

/// The two numbers of `/Date(1709287200000+0060)/`.
fn parse_epoch_text(text: &str) -> Option<(i64, Option<i64>)> {
    let inner = text.strip_prefix("/Date(")?.strip_suffix(")/")?;
    let (millis, suffix) = match inner.rfind(['+', '-']).filter(|&sign| sign > 0) {
        Some(sign) => (
            &inner[..sign],
            Some(inner[sign..].parse::<i16>().ok()?.into()),
        ),
        None => (inner, None),
    };
    Some((millis.parse().ok()?, suffix))
}

fn epoch_moment(millis: i64, suffix: Option<i64>, writer: EpochText) -> Moment {
    let (seconds, nanos) = split_seconds(millis, Unit::Millis);
    // The first day of year 1 stands for "always". The Julian count of it is two days below the Gregorian, so that
    // value shows its calendar whoever wrote it.
    let is_julian = match seconds.div_euclid(SECONDS_PER_DAY) - FIRST_DAY {
        -2 => true,
        0 => false,
        _ => writer == EpochText::Sap,
    };
    let seconds = if is_julian {
        Moment::from_java(seconds, nanos, &TimeZone::UTC).seconds
    } else {
        seconds
    };
    match writer {
        EpochText::DotNet => Moment {
            seconds,
            nanos,
            zoneless: false,
        },
        _ => Moment {
            seconds: seconds - suffix.unwrap_or(0) * 60,
            nanos,
            zoneless: suffix.is_none(),
        },
    }
}

/// Parses `[-]H:MM[:SS[.f]][Z]` or OData's `PT13H20M`, to nanoseconds from midnight.
pub(crate) fn time_of_day(text: &str) -> CoerceResult<i64> {
    let text = text.trim_ascii();
    let (sign, unsigned) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let nanos = if unsigned.starts_with('P') {
        parse_duration(unsigned)
    } else {
        parse_clock(unsigned)
    };
    nanos.map(|nanos| sign * nanos).ok_or(NOT_A_TIME)
}

fn parse_duration(text: &str) -> Option<i64> {
    let span: jiff::Span = text.parse().ok()?;
    i64::try_from(
        span.to_duration(jiff::SpanRelativeTo::days_are_24_hours())
            .ok()?
            .as_nanos(),
    )
    .ok()
}

fn parse_clock(text: &str) -> Option<i64> {
    let text = text.strip_suffix('Z').unwrap_or(text);
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let number = |digits: &str| {
        digits
            .bytes()
            .all(|byte| byte.is_ascii_digit())
            .then(|| digits.parse::<u32>().ok())?
    };
    let mut parts = whole.splitn(3, ':');
    let hours = number(parts.next()?)?;
    let minutes = number(parts.next()?)?;
    let seconds = parts
        .next()
        .map_or(fraction.is_empty().then_some(0), number)?;
    if minutes > 59 || seconds > 59 || !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let digits = fraction.bytes().chain(std::iter::repeat(b'0')).take(9);
    let nanos = digits.fold(0, |nanos, digit| nanos * 10 + i64::from(digit - b'0'));
    (i64::from(hours) * 3_600 + i64::from(minutes * 60 + seconds))
        .checked_mul(1_000_000_000)?
        .checked_add(nanos)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_spelling_is_read_as_the_library_reads_it() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut read = 0;
        for _ in 0..100_000 {
            let mut text = b"2024-02-28T23:59:59.0123456789".to_vec();
            text.truncate(rng.usize(9..=text.len()));
            text.extend(rng.bool().then_some(b'Z'));
            for _ in 0..rng.u8(..4) {
                let at = rng.usize(..text.len());
                text[at] = rng.choice(*b"00112233456789 -:.TZ+/").unwrap();
            }
            if let Some(decoded) = parse_usual(&text) {
                assert_eq!(
                    format!("{:?}", Some(decoded)),
                    format!("{:?}", parse_iso(&text)),
                    "{}",
                    text.escape_ascii()
                );
                read += 1;
            }
        }
        assert!(read > 10_000, "{read}");
    }
}
