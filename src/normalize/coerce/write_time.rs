//! Writes dates, times of day and timestamps, as Avro's logical types or as Sqoop's longs.

use jiff::tz::TimeZone;

use super::calendar::{FIRST_DAY, LAST_DAY, Moment, NANOS_PER_SECOND, whole_day};
use super::decode::DecodedValue;
use super::number::OUT_OF_RANGE;
use super::{CoerceError, CoerceResult, Coercer, WRONG_TYPE, parse_time};
use crate::normalize::text::{SECONDS_PER_DAY, split_seconds};
use crate::table::{Basis, JdbcTime, Unit};

#[inline]
pub(super) fn write_date<'a>(coercer: &mut Coercer<'a>, decoded: DecodedValue<'a>) -> CoerceResult {
    let days = match as_temporal(coercer, decoded)? {
        DecodedValue::Date(days) => days,
        DecodedValue::Timestamp(moment) => whole_day(moment)?,
        _ => return Err(WRONG_TYPE),
    };
    coercer.write_long(i32::try_from(days).map_err(|_| OUT_OF_RANGE)?.into())
}

pub(super) fn write_time_of_day<'a>(
    coercer: &mut Coercer<'a>,
    decoded: DecodedValue<'a>,
    unit: Unit,
) -> CoerceResult {
    let nanos = as_time_of_day(coercer, decoded)?;
    if !(0..SECONDS_PER_DAY * NANOS_PER_SECOND).contains(&nanos) {
        return Err(OUT_OF_RANGE);
    }
    write_count(
        coercer,
        nanos / NANOS_PER_SECOND,
        (nanos % NANOS_PER_SECOND) as u32,
        unit,
    )
}

#[inline]
pub(super) fn write_timestamp<'a>(
    coercer: &mut Coercer<'a>,
    decoded: DecodedValue<'a>,
    unit: Unit,
    local: bool,
    basis: Basis,
) -> CoerceResult {
    let moment = as_moment(coercer, decoded)?;
    // A source that declares milliseconds and sends more must not lose them silently.
    if unit == Unit::Millis
        && basis != Basis::Fixed
        && moment.nanos % 1_000_000 >= 1_000
        && moment != Moment::LATEST
    {
        return Err(CoerceError::DoesNotFit(
            "the value is finer than the column's milliseconds",
        ));
    }
    let seconds = if local {
        moment.wall(coercer.zone)
    } else {
        moment.instant(coercer.zone)
    };
    // The first and the last day stand for "never", and a zone must not push them into years that readers refuse.
    let Moment { seconds, nanos, .. } = match seconds.div_euclid(SECONDS_PER_DAY) {
        day if day == FIRST_DAY - 1 => Moment::EARLIEST,
        day if day == LAST_DAY + 1 => Moment::LATEST,
        _ => Moment { seconds, ..moment },
    };
    write_count(coercer, seconds, nanos, unit)
}

/// Writes the long that Sqoop, in a JVM of the source's zone, would write for the same value.
pub(super) fn write_jdbc_millis<'a>(
    coercer: &mut Coercer<'a>,
    decoded: DecodedValue<'a>,
    kind: JdbcTime,
) -> CoerceResult {
    let moment = match (decoded, kind) {
        (DecodedValue::Jdbc(_, millis), _) => return coercer.write_long(millis),
        (_, JdbcTime::Time) => {
            let (seconds, nanos) = split_seconds(as_time_of_day(coercer, decoded)?, Unit::Nanos);
            Moment {
                seconds,
                nanos,
                zoneless: true,
            }
        }
        _ => as_moment(coercer, decoded)?,
    };
    write_count(
        coercer,
        moment.java_seconds(stated_zone(coercer)?),
        moment.nanos,
        Unit::Millis,
    )
}

/// The value as a date, a time of day or a timestamp. Sqoop's longs are converted, and bare numbers are refused because
/// their unit is unknown.
#[inline]
pub(super) fn as_temporal<'a>(
    coercer: &Coercer<'a>,
    decoded: DecodedValue<'a>,
) -> CoerceResult<DecodedValue<'a>> {
    match decoded {
        DecodedValue::Date(_) | DecodedValue::Timestamp(_) | DecodedValue::Time(_) => Ok(decoded),
        DecodedValue::Int(_) | DecodedValue::UntypedNumber(_) => Err(CoerceError::NoUnit),
        DecodedValue::Jdbc(kind, millis) => {
            let (seconds, nanos) = split_seconds(millis, Unit::Millis);
            let moment = Moment::from_java(seconds, nanos, stated_zone(coercer)?);
            Ok(match kind {
                JdbcTime::Timestamp => DecodedValue::Timestamp(moment),
                JdbcTime::Date => {
                    DecodedValue::Date(moment.wall(coercer.zone).div_euclid(SECONDS_PER_DAY))
                }
                JdbcTime::Time => DecodedValue::Time(
                    moment.wall(coercer.zone).rem_euclid(SECONDS_PER_DAY) * NANOS_PER_SECOND
                        + i64::from(nanos),
                ),
            })
        }
        _ => Err(WRONG_TYPE),
    }
}

#[inline]
pub(super) fn as_moment<'a>(
    coercer: &Coercer<'a>,
    decoded: DecodedValue<'a>,
) -> CoerceResult<Moment> {
    match as_temporal(coercer, decoded)? {
        DecodedValue::Timestamp(moment) => Ok(moment),
        DecodedValue::Date(days) => Ok(Moment::midnight(days)),
        _ => Err(WRONG_TYPE),
    }
}

/// The value as nanoseconds from midnight.
fn as_time_of_day<'a>(coercer: &Coercer<'a>, decoded: DecodedValue<'a>) -> CoerceResult<i64> {
    match decoded {
        DecodedValue::UntypedText(text) | DecodedValue::Text(text) => parse_time::time_of_day(text),
        _ => match as_temporal(coercer, decoded)? {
            DecodedValue::Time(nanos) => Ok(nanos),
            _ => Err(WRONG_TYPE),
        },
    }
}

fn stated_zone<'a>(coercer: &Coercer<'a>) -> CoerceResult<&'a TimeZone> {
    coercer.zone.ok_or(CoerceError::NoZone)
}

/// Writes a count of `unit`, cutting finer digits toward the past.
#[inline]
fn write_count(coercer: &mut Coercer<'_>, seconds: i64, nanos: u32, unit: Unit) -> CoerceResult {
    let (parts, rest) = match unit {
        Unit::Seconds => (0, nanos),
        Unit::Millis => (nanos / 1_000_000, nanos % 1_000_000),
        Unit::Micros => (nanos / 1_000, nanos % 1_000),
        Unit::Nanos => (nanos, 0),
    };
    coercer.cut_times += u64::from(rest != 0 && seconds != Moment::LATEST.seconds);
    let count = i128::from(seconds) * i128::from(unit.per_second()) + i128::from(parts);
    coercer.write_long(i64::try_from(count).map_err(|_| OUT_OF_RANGE)?)
}
