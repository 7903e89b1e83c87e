//! Dates, times of day and timestamps.

use std::ops::Range;

use jiff::tz::TimeZone;

use super::calendar::{FIRST_DAY, LAST_DAY, Moment, days_from_epoch};
use super::cell::Cell;
use super::decimal::Digits;
use super::number::OUT_OF_RANGE;
use super::{Coerced, Coercer, EpochText, Fault, WRONG_TYPE, parse_time};
use crate::normalize::source_type::{TimestampType, ZoneRule};
use crate::normalize::syntax::{Node, TokenValue};
use crate::normalize::text::{SECONDS_PER_DAY, split_seconds};
use crate::table::{Basis, JdbcTime, Unit};

const NANOS: i64 = 1_000_000_000;

const OTHER_UNIT: Fault = Fault::Misfit(
    "the value is outside the years 1 to 9999, so the source does not count what `from` says",
);

impl<'a> Coercer<'a> {
    #[inline]
    pub(super) fn decode_date(
        &self,
        node: Node<'a>,
        days: bool,
        is_configured: bool,
    ) -> Coerced<Cell<'a>> {
        Ok(Cell::Date(match node.int().filter(|_| days) {
            // What PostgreSQL's infinite dates wrap around to in Debezium.
            Some(-2_147_472_692 | 2_146_033_979) => LAST_DAY,
            Some(-2_147_472_691) => FIRST_DAY,
            Some(days) if is_configured && !(FIRST_DAY..=LAST_DAY).contains(&days) => {
                return Err(OTHER_UNIT);
            }
            Some(days) => days,
            None if days && let Some(count) = fractional(node, 0) => {
                i64::try_from(count?).map_err(|_| OUT_OF_RANGE)?
            }
            None => match spelled_out(node, self.dialect.epoch_text)? {
                Cell::Timestamp(moment) => whole_day(moment)?,
                other => return Ok(other),
            },
        }))
    }

    #[inline]
    pub(super) fn decode_timestamp(
        &self,
        node: Node<'a>,
        source_type: TimestampType,
    ) -> Coerced<Cell<'a>> {
        let TimestampType {
            count,
            zone_rule,
            is_configured,
            ..
        } = source_type;
        let Some((unit, count)) = count.and_then(|unit| Some((unit, node.int()?))) else {
            if let Some(nanos) = count.and_then(|unit| nanos_in(node, unit)) {
                let (seconds, nanos) = nanos.map(|nanos| {
                    (
                        nanos.div_euclid(NANOS.into()),
                        nanos.rem_euclid(NANOS.into()) as u32,
                    )
                })?;
                let seconds = i64::try_from(seconds).map_err(|_| OUT_OF_RANGE)?;
                if is_configured && !is_near_calendar(seconds) {
                    return Err(OTHER_UNIT);
                }
                return Ok(Cell::Timestamp(Moment {
                    seconds,
                    nanos,
                    zoneless: zone_rule != ZoneRule::Utc,
                }));
            }
            return Ok(Cell::Timestamp(
                match spelled_out(node, self.dialect.epoch_text)? {
                    Cell::Date(days) => Moment::midnight(days),
                    Cell::Timestamp(moment)
                        if count.is_none()
                            && zone_rule != ZoneRule::AsWritten
                            && !moment.is_infinite() =>
                    {
                        Moment {
                            zoneless: zone_rule == ZoneRule::Wall,
                            ..moment
                        }
                    }
                    other => return Ok(other),
                },
            ));
        };
        // PostgreSQL's infinities, as Debezium counts them.
        let infinite = if unit == Unit::Nanos {
            i64::MAX
        } else {
            9_223_372_036_825 * unit.per_second()
        };
        Ok(Cell::Timestamp(match split_seconds(count, unit) {
            (seconds, _)
                if is_configured && !is_near_calendar(seconds) && !is_infinity(count, unit) =>
            {
                return Err(OTHER_UNIT);
            }
            _ if count >= infinite => Moment::LATEST,
            _ if count <= -infinite => Moment::EARLIEST,
            _ if unit == Unit::Nanos
                && zone_rule == ZoneRule::Wall
                && let Some(moment) = before_overflow(count, self.dialect.has_ticks) =>
            {
                moment
            }
            (seconds, nanos) => Moment {
                seconds,
                nanos,
                zoneless: zone_rule != ZoneRule::Utc,
            },
        }))
    }

    pub(super) fn decode_time(&self, node: Node<'a>, unit: Option<Unit>) -> Coerced<Cell<'a>> {
        Ok(Cell::Time(match (unit.zip(node.int()), node.value()) {
            (Some((unit, count)), _) => count
                .checked_mul(NANOS / unit.per_second())
                .ok_or(OUT_OF_RANGE)?,
            (None, _) if let Some(nanos) = unit.and_then(|unit| nanos_in(node, unit)) => {
                i64::try_from(nanos?).map_err(|_| OUT_OF_RANGE)?
            }
            (None, TokenValue::Text(text)) => parse_time::time_of_day(text)?,
            (None, TokenValue::Object) => clock_parts(node)?,
            (None, TokenValue::Number(_) | TokenValue::Int(_)) => return Err(Fault::NoUnit),
            (None, _) => return Err(WRONG_TYPE),
        }))
    }

    pub(super) fn decode_duration(&self, node: Node<'a>) -> Coerced<Cell<'a>> {
        let text = match (node.int(), node.value()) {
            (Some(micros), _) => {
                bumpalo::format!(in self.arena, "{}", jiff::SignedDuration::from_micros(micros))
            }
            (None, TokenValue::Object) => {
                let [years, months, days, hours, minutes, seconds, nanos] = [
                    "years", "months", "days", "hours", "minutes", "seconds", "nanos",
                ]
                .map(|name| part(node, name));
                let total = i128::from(seconds) * i128::from(NANOS) + i128::from(nanos);
                let (sign, whole, nanos) = (
                    if total < 0 { "-" } else { "" },
                    total.abs() / 1_000_000_000,
                    total.abs() % 1_000_000_000,
                );
                let mut text = bumpalo::format!(
                    in self.arena, "P{}Y{}M{}DT{}H{}M{}{}.{:09}", years, months, days, hours, minutes, sign, whole, nanos
                );
                text.truncate(text.trim_end_matches('0').trim_end_matches('.').len());
                text.push('S');
                text
            }
            (None, TokenValue::Double(micros)) => {
                bumpalo::format!(in self.arena, "{}", jiff::SignedDuration::from_micros(micros as i64))
            }
            _ => return Err(WRONG_TYPE),
        };
        Ok(Cell::Text(text.into_bump_str()))
    }

    /// Reads Sqoop's longs as dates and times; refuses numbers, whose unit is unknown.
    #[inline]
    pub(super) fn temporal(&self, cell: Cell<'a>) -> Coerced<Cell<'a>> {
        match cell {
            Cell::Date(_) | Cell::Timestamp(_) | Cell::Time(_) => Ok(cell),
            Cell::Int(_) | Cell::Number(_) => Err(Fault::NoUnit),
            Cell::Jdbc(kind, millis) => {
                let (seconds, nanos) = split_seconds(millis, Unit::Millis);
                let moment = Moment::from_java(seconds, nanos, self.stated_zone()?);
                Ok(match kind {
                    JdbcTime::Timestamp => Cell::Timestamp(moment),
                    JdbcTime::Date => {
                        Cell::Date(moment.wall(self.zone).div_euclid(SECONDS_PER_DAY))
                    }
                    JdbcTime::Time => Cell::Time(
                        moment.wall(self.zone).rem_euclid(SECONDS_PER_DAY) * NANOS
                            + i64::from(nanos),
                    ),
                })
            }
            _ => Err(WRONG_TYPE),
        }
    }

    #[inline]
    pub(super) fn date(&mut self, cell: Cell<'a>) -> Coerced {
        let days = match self.temporal(cell)? {
            Cell::Date(days) => days,
            Cell::Timestamp(moment) => whole_day(moment)?,
            _ => return Err(WRONG_TYPE),
        };
        self.long(i32::try_from(days).map_err(|_| OUT_OF_RANGE)?.into())
    }

    pub(super) fn time_of_day(&mut self, cell: Cell<'a>, unit: Unit) -> Coerced {
        let nanos = self.zone_rule(cell)?;
        if !(0..SECONDS_PER_DAY * NANOS).contains(&nanos) {
            return Err(OUT_OF_RANGE);
        }
        self.count(nanos / NANOS, (nanos % NANOS) as u32, unit)
    }

    #[inline]
    pub(super) fn timestamp(
        &mut self,
        cell: Cell<'a>,
        unit: Unit,
        local: bool,
        basis: Basis,
    ) -> Coerced {
        let moment = self.moment(cell)?;
        // A source that declares milliseconds and sends more must not lose them silently.
        if unit == Unit::Millis
            && basis != Basis::Fixed
            && moment.nanos % 1_000_000 >= 1_000
            && moment != Moment::LATEST
        {
            return Err(Fault::Misfit(
                "the value is finer than the column's milliseconds",
            ));
        }
        let seconds = if local {
            moment.wall(self.zone)
        } else {
            moment.instant(self.zone)
        };
        // The first and the last day stand for "never", and a zone must not push them into years that readers refuse.
        let Moment { seconds, nanos, .. } = match seconds.div_euclid(SECONDS_PER_DAY) {
            day if day == FIRST_DAY - 1 => Moment::EARLIEST,
            day if day == LAST_DAY + 1 => Moment::LATEST,
            _ => Moment { seconds, ..moment },
        };
        self.count(seconds, nanos, unit)
    }

    /// What Sqoop, in a JVM of the source's zone, writes for the same value.
    pub(super) fn jdbc_millis(&mut self, cell: Cell<'a>, kind: JdbcTime) -> Coerced {
        let moment = match (cell, kind) {
            (Cell::Jdbc(_, millis), _) => return self.long(millis),
            (_, JdbcTime::Time) => {
                let (seconds, nanos) = split_seconds(self.zone_rule(cell)?, Unit::Nanos);
                Moment {
                    seconds,
                    nanos,
                    zoneless: true,
                }
            }
            _ => self.moment(cell)?,
        };
        self.count(
            moment.java_seconds(self.stated_zone()?),
            moment.nanos,
            Unit::Millis,
        )
    }

    #[inline]
    pub(super) fn moment(&self, cell: Cell<'a>) -> Coerced<Moment> {
        match self.temporal(cell)? {
            Cell::Timestamp(moment) => Ok(moment),
            Cell::Date(days) => Ok(Moment::midnight(days)),
            _ => Err(WRONG_TYPE),
        }
    }

    fn zone_rule(&self, cell: Cell<'a>) -> Coerced<i64> {
        match cell {
            Cell::Loose(text) | Cell::Text(text) => parse_time::time_of_day(text),
            _ => match self.temporal(cell)? {
                Cell::Time(nanos) => Ok(nanos),
                _ => Err(WRONG_TYPE),
            },
        }
    }

    fn stated_zone(&self) -> Coerced<&'a TimeZone> {
        self.zone.ok_or(Fault::NoZone)
    }

    /// Writes a count of `unit`, cutting finer digits toward the past.
    #[inline]
    fn count(&mut self, seconds: i64, nanos: u32, unit: Unit) -> Coerced {
        let (parts, rest) = match unit {
            Unit::Seconds => (0, nanos),
            Unit::Millis => (nanos / 1_000_000, nanos % 1_000_000),
            Unit::Micros => (nanos / 1_000, nanos % 1_000),
            Unit::Nanos => (nanos, 0),
        };
        self.cut_times += u64::from(rest != 0 && seconds != Moment::LATEST.seconds);
        let count = i128::from(seconds) * i128::from(unit.per_second()) + i128::from(parts);
        self.long(i64::try_from(count).map_err(|_| OUT_OF_RANGE)?)
    }
}

/// Whether a time is in the years 1 to 9999, give or take what a zone may add.
#[inline]
fn is_near_calendar(seconds: i64) -> bool {
    (FIRST_DAY - 1..=LAST_DAY + 1).contains(&seconds.div_euclid(SECONDS_PER_DAY))
}

/// PostgreSQL's infinities lie within a day of the ends of 64 bits of milliseconds. In a column of a coarser unit
/// than microseconds they may also be cut to it.
fn is_infinity(count: i64, unit: Unit) -> bool {
    let is_at_end = |count: u64| (9_223_372_036_825_000_000..=1 << 63).contains(&count);
    let to_micros = (1_000_000 / unit.per_second()).max(1) as u64;
    is_at_end(count.unsigned_abs())
        || count
            .unsigned_abs()
            .checked_mul(to_micros)
            .is_some_and(is_at_end)
}

/// 64 bits of nanoseconds span the years 1677 to 2262, and Debezium long let other times wrap around. Gives the
/// time that `count` was, if it shows that it has.
#[inline]
fn before_overflow(count: i64, has_ticks: bool) -> Option<Moment> {
    const DAY: i128 = (SECONDS_PER_DAY * NANOS) as i128;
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
    let (seconds, nanos) = (
        nanos.div_euclid(NANOS.into()) as i64,
        nanos.rem_euclid(NANOS.into()) as u32,
    );
    Some(Moment {
        seconds,
        nanos,
        zoneless: true,
    })
}

/// The nanoseconds in a count of `unit` that has a fraction; `None` if the value is no number.
pub fn nanos_in(node: Node<'_>, unit: Unit) -> Option<Coerced<i128>> {
    fractional(node, (NANOS / unit.per_second()).ilog10() as i32)
}

fn fractional(node: Node<'_>, scale: i32) -> Option<Coerced<i128>> {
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

/// A timestamp is a date only at midnight; it is never shifted by a zone.
fn whole_day(moment: Moment) -> Coerced<i64> {
    if moment == Moment::LATEST || (moment.nanos == 0 && moment.seconds % SECONDS_PER_DAY == 0) {
        return Ok(moment.seconds.div_euclid(SECONDS_PER_DAY));
    }
    Err(Fault::Misfit("the value has a time of day"))
}

/// Text, or Debezium's struct of parts.
#[inline]
fn spelled_out(node: Node<'_>, writer: EpochText) -> Coerced<Cell<'static>> {
    match node.value() {
        TokenValue::Text(text) => parse_time::date_or_timestamp(text, writer),
        TokenValue::Object => date_parts(node),
        TokenValue::Number(_) | TokenValue::Int(_) => Err(Fault::NoUnit),
        _ => Err(WRONG_TYPE),
    }
}

fn date_parts(node: Node<'_>) -> Coerced<Cell<'static>> {
    match node.at("specialValue").text() {
        Some("POSITIVE_INFINITY") => return Ok(Cell::Timestamp(Moment::LATEST)),
        Some("NEGATIVE_INFINITY") => return Ok(Cell::Timestamp(Moment::EARLIEST)),
        _ => {}
    }
    let [Some(year), Some(month), Some(day)] =
        ["year", "month", "day"].map(|name| node.at(name).int())
    else {
        return Err(WRONG_TYPE);
    };
    if month == 0 || day == 0 {
        return Ok(Cell::Null);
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
        return Ok(Cell::Date(days));
    }
    let (zone_rule, nanos) = split_seconds(clock_parts(node)?, Unit::Nanos);
    let offset = node.at("offsetSeconds").int();
    let seconds = (days * SECONDS_PER_DAY + zone_rule).saturating_sub(offset.unwrap_or(0));
    Ok(Cell::Timestamp(Moment {
        seconds,
        nanos,
        zoneless: offset.is_none(),
    }))
}

fn clock_parts(node: Node<'_>) -> Coerced<i64> {
    let [hour, minute, second, nanos] =
        ["hour", "minute", "second", "nanos"].map(|name| i128::from(part(node, name)));
    i64::try_from((hour * 3_600 + minute * 60 + second) * i128::from(NANOS) + nanos)
        .map_err(|_| OUT_OF_RANGE)
}

fn part(node: Node<'_>, name: &str) -> i64 {
    node.at(name).int().unwrap_or(0)
}
