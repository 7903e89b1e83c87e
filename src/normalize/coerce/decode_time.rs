//! Decodes dates, times of day, timestamps and durations, which sources send as counts, as text or as structs of parts.

use std::ops::Range;

use super::calendar::{FIRST_DAY, LAST_DAY, Moment, NANOS_PER_SECOND, days_from_epoch, whole_day};
use super::decode::DecodedValue;
use super::digits::Digits;
use super::number::OUT_OF_RANGE;
use super::{CoerceError, CoerceResult, Coercer, EpochText, ValueDialect, WRONG_TYPE, parse_time};
use crate::normalize::source_type::{TimestampType, ZoneRule};
use crate::normalize::syntax::{Node, TokenValue};
use crate::normalize::text::{SECONDS_PER_DAY, split_seconds};
use crate::table::Unit;

const OTHER_UNIT: CoerceError = CoerceError::DoesNotFit(
    "the value is outside the years 1 to 9999, so the source does not count what `from` says",
);

/// Decodes a date. `days` says that it may be a count of days, and `is_configured` that the settings say so rather than
/// the source.
#[inline]
pub(super) fn decode_date<'a>(
    coercer: &Coercer<'a>,
    node: Node<'a>,
    days: bool,
    is_configured: bool,
) -> CoerceResult<DecodedValue<'a>> {
    Ok(DecodedValue::Date(match node.int().filter(|_| days) {
        // What PostgreSQL's infinite dates wrap around to in Debezium.
        Some(-2_147_472_692 | 2_146_033_979) => LAST_DAY,
        Some(-2_147_472_691) => FIRST_DAY,
        Some(days) if is_configured && !(FIRST_DAY..=LAST_DAY).contains(&days) => {
            return Err(OTHER_UNIT);
        }
        Some(days) => days,
        None if days && let Some(count) = scaled_number(node, 0) => {
            i64::try_from(count?).map_err(|_| OUT_OF_RANGE)?
        }
        None => match decode_text_or_parts(node, coercer.dialect.epoch_text)? {
            DecodedValue::Timestamp(moment) => whole_day(moment)?,
            other => return Ok(other),
        },
    }))
}

#[inline]
pub(super) fn decode_timestamp<'a>(
    coercer: &Coercer<'a>,
    node: Node<'a>,
    declared: TimestampType,
) -> CoerceResult<DecodedValue<'a>> {
    if let Some(unit) = declared.count {
        if let Some(count) = node.int() {
            return moment_of_count(count, unit, declared, coercer.dialect)
                .map(DecodedValue::Timestamp);
        }
        if let Some(nanos) = nanos_in(node, unit) {
            return moment_of_nanos(nanos?, declared).map(DecodedValue::Timestamp);
        }
    }
    let overrides_zone = declared.count.is_none() && declared.zone_rule != ZoneRule::AsWritten;
    Ok(
        match decode_text_or_parts(node, coercer.dialect.epoch_text)? {
            DecodedValue::Date(days) => DecodedValue::Timestamp(Moment::midnight(days)),
            DecodedValue::Timestamp(moment) if overrides_zone && !moment.is_infinite() => {
                DecodedValue::Timestamp(Moment {
                    zoneless: declared.zone_rule == ZoneRule::Wall,
                    ..moment
                })
            }
            other => other,
        },
    )
}

/// The time that lies a whole `count` of `unit` after the start of 1970.
#[inline]
fn moment_of_count(
    count: i64,
    unit: Unit,
    declared: TimestampType,
    dialect: &ValueDialect,
) -> CoerceResult<Moment> {
    let (seconds, nanos) = split_seconds(count, unit);
    if declared.is_configured && !is_near_calendar(seconds) && !is_infinity(count, unit) {
        return Err(OTHER_UNIT);
    }
    // Debezium sends PostgreSQL's infinities as counts of at least this size.
    let infinite = if unit == Unit::Nanos {
        i64::MAX
    } else {
        9_223_372_036_825 * unit.per_second()
    };
    if count >= infinite {
        return Ok(Moment::LATEST);
    }
    if count <= -infinite {
        return Ok(Moment::EARLIEST);
    }
    if unit == Unit::Nanos
        && declared.zone_rule == ZoneRule::Wall
        && let Some(moment) = undo_overflow(count, dialect.has_ticks)
    {
        return Ok(moment);
    }
    Ok(Moment {
        seconds,
        nanos,
        zoneless: declared.zone_rule != ZoneRule::Utc,
    })
}

/// The time that lies `total` nanoseconds after the start of 1970, for a count that was not a plain integer.
fn moment_of_nanos(total: i128, declared: TimestampType) -> CoerceResult<Moment> {
    let seconds =
        i64::try_from(total.div_euclid(NANOS_PER_SECOND.into())).map_err(|_| OUT_OF_RANGE)?;
    if declared.is_configured && !is_near_calendar(seconds) {
        return Err(OTHER_UNIT);
    }
    Ok(Moment {
        seconds,
        nanos: total.rem_euclid(NANOS_PER_SECOND.into()) as u32,
        zoneless: declared.zone_rule != ZoneRule::Utc,
    })
}

pub(super) fn decode_time_of_day<'a>(
    node: Node<'a>,
    unit: Option<Unit>,
) -> CoerceResult<DecodedValue<'a>> {
    Ok(DecodedValue::Time(
        match (unit.zip(node.int()), node.value()) {
            (Some((unit, count)), _) => count
                .checked_mul(NANOS_PER_SECOND / unit.per_second())
                .ok_or(OUT_OF_RANGE)?,
            (None, _) if let Some(nanos) = unit.and_then(|unit| nanos_in(node, unit)) => {
                i64::try_from(nanos?).map_err(|_| OUT_OF_RANGE)?
            }
            (None, TokenValue::Text(text)) => parse_time::time_of_day(text)?,
            (None, TokenValue::Object) => clock_parts(node)?,
            (None, TokenValue::Number(_) | TokenValue::Int(_)) => return Err(CoerceError::NoUnit),
            (None, _) => return Err(WRONG_TYPE),
        },
    ))
}

pub(super) fn decode_duration<'a>(
    coercer: &Coercer<'a>,
    node: Node<'a>,
) -> CoerceResult<DecodedValue<'a>> {
    let text = match (node.int(), node.value()) {
        (Some(micros), _) => {
            bumpalo::format!(in coercer.arena, "{}", jiff::SignedDuration::from_micros(micros))
        }
        (None, TokenValue::Object) => {
            let [years, months, days, hours, minutes, seconds, nanos] = [
                "years", "months", "days", "hours", "minutes", "seconds", "nanos",
            ]
            .map(|name| int_member(node, name));
            let total = i128::from(seconds) * i128::from(NANOS_PER_SECOND) + i128::from(nanos);
            let sign = if total < 0 { "-" } else { "" };
            let whole = total.abs() / 1_000_000_000;
            let nanos = total.abs() % 1_000_000_000;
            let mut text = bumpalo::format!(
                in coercer.arena, "P{}Y{}M{}DT{}H{}M{}{}.{:09}", years, months, days, hours, minutes, sign, whole, nanos
            );
            text.truncate(text.trim_end_matches('0').trim_end_matches('.').len());
            text.push('S');
            text
        }
        (None, TokenValue::Double(micros)) => {
            bumpalo::format!(in coercer.arena, "{}", jiff::SignedDuration::from_micros(micros as i64))
        }
        _ => return Err(WRONG_TYPE),
    };
    Ok(DecodedValue::Text(text.into_bump_str()))
}

/// Whether a time is in the years 1 to 9999, give or take what a zone may add.
#[inline]
fn is_near_calendar(seconds: i64) -> bool {
    (FIRST_DAY - 1..=LAST_DAY + 1).contains(&seconds.div_euclid(SECONDS_PER_DAY))
}

/// Whether `count` is one of PostgreSQL's infinities, which lie within a day of the ends of a 64-bit count. In a column
/// of a coarser unit than microseconds they may also be cut to that unit.
fn is_infinity(count: i64, unit: Unit) -> bool {
    let is_at_end = |count: u64| (9_223_372_036_825_000_000..=1 << 63).contains(&count);
    let to_micros = (1_000_000 / unit.per_second()).max(1) as u64;
    is_at_end(count.unsigned_abs())
        || count
            .unsigned_abs()
            .checked_mul(to_micros)
            .is_some_and(is_at_end)
}

/// The time that a count of nanoseconds stood for before it overflowed, if it can be seen to have overflowed.
///
/// 64 bits of nanoseconds span only the years 1677 to 2262, and Debezium long let other times wrap around.
#[inline]
fn undo_overflow(count: i64, has_ticks: bool) -> Option<Moment> {
    const DAY: i128 = (SECONDS_PER_DAY * NANOS_PER_SECOND) as i128;
    const YEARS: Range<i128> = FIRST_DAY as i128 * DAY..(LAST_DAY as i128 + 1) * DAY;
    /// The times that stand for "always" and "never", the latter to each usual number of digits.
    const ENDS: [i128; 8] = {
        let Range { start, end } = YEARS;
        [
            start,
            end - DAY,
            end - 1_000_000_000,
            end - 3_000_000,
            end - 1_000_000,
            end - 1_000,
            end - 100,
            end - 1,
        ]
    };
    let nanos = if has_ticks && count % 100 != 0 {
        // Within those years, only one number of turns gives a whole number of ticks.
        (-4..=14)
            .map(|turns: i128| i128::from(count) + (turns << 64))
            .find(|nanos| nanos % 100 == 0 && YEARS.contains(nanos))
    } else {
        ENDS.into_iter().find(|&end| end as i64 == count)
    }?;
    let seconds = nanos.div_euclid(NANOS_PER_SECOND.into()) as i64;
    let nanos = nanos.rem_euclid(NANOS_PER_SECOND.into()) as u32;
    Some(Moment {
        seconds,
        nanos,
        zoneless: true,
    })
}

/// The nanoseconds in a count of `unit` that may have a fraction, or `None` if the value is no number.
pub(crate) fn nanos_in(node: Node<'_>, unit: Unit) -> Option<CoerceResult<i128>> {
    scaled_number(node, (NANOS_PER_SECOND / unit.per_second()).ilog10() as i32)
}

/// The value times ten to the power of `scale`, or `None` if it is no number.
fn scaled_number(node: Node<'_>, scale: i32) -> Option<CoerceResult<i128>> {
    let unscaled = |text: &str| Some(Digits::parse(text)?.unscaled(scale));
    match node.value() {
        TokenValue::Number(text) => unscaled(text).or(Some(Err(OUT_OF_RANGE))),
        TokenValue::Text(text) => unscaled(text),
        TokenValue::Double(double) => {
            unscaled(zmij::Buffer::new().format(double)).or(Some(Err(OUT_OF_RANGE)))
        }
        _ => None,
    }
}

/// Decodes a date or timestamp that came as text, or as Debezium's struct of parts.
#[inline]
fn decode_text_or_parts(node: Node<'_>, writer: EpochText) -> CoerceResult<DecodedValue<'static>> {
    match node.value() {
        TokenValue::Text(text) => parse_time::date_or_timestamp(text, writer),
        TokenValue::Object => date_parts(node),
        TokenValue::Number(_) | TokenValue::Int(_) => Err(CoerceError::NoUnit),
        _ => Err(WRONG_TYPE),
    }
}

fn date_parts(node: Node<'_>) -> CoerceResult<DecodedValue<'static>> {
    match node.at("specialValue").text() {
        Some("POSITIVE_INFINITY") => return Ok(DecodedValue::Timestamp(Moment::LATEST)),
        Some("NEGATIVE_INFINITY") => return Ok(DecodedValue::Timestamp(Moment::EARLIEST)),
        _ => {}
    }
    let [Some(year), Some(month), Some(day)] =
        ["year", "month", "day"].map(|name| node.at(name).int())
    else {
        return Err(WRONG_TYPE);
    };
    if month == 0 || day == 0 {
        return Ok(DecodedValue::Null);
    }
    let date = || {
        jiff::civil::Date::new(
            year.try_into().ok()?,
            month.try_into().ok()?,
            day.try_into().ok()?,
        )
        .ok()
    };
    let days = days_from_epoch(date().ok_or(OUT_OF_RANGE)?);
    if node.get("hour").is_none() {
        return Ok(DecodedValue::Date(days));
    }
    let (clock, nanos) = split_seconds(clock_parts(node)?, Unit::Nanos);
    let offset = node.at("offsetSeconds").int();
    let seconds = (days * SECONDS_PER_DAY + clock).saturating_sub(offset.unwrap_or(0));
    Ok(DecodedValue::Timestamp(Moment {
        seconds,
        nanos,
        zoneless: offset.is_none(),
    }))
}

fn clock_parts(node: Node<'_>) -> CoerceResult<i64> {
    let [hour, minute, second, nanos] =
        ["hour", "minute", "second", "nanos"].map(|name| i128::from(int_member(node, name)));
    i64::try_from((hour * 3_600 + minute * 60 + second) * i128::from(NANOS_PER_SECOND) + nanos)
        .map_err(|_| OUT_OF_RANGE)
}

fn int_member(node: Node<'_>, name: &str) -> i64 {
    node.at(name).int().unwrap_or(0)
}
