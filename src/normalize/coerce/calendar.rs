//! Converts between wall-clock times and instants, by today's rules and by those of `java.sql`, which Sqoop follows.

use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{Timestamp, civil};

use super::{CoerceError, CoerceResult};
use crate::normalize::text;
use crate::normalize::text::SECONDS_PER_DAY;

pub(crate) const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// 0001-01-01 in days since 1970. It also stands for minus infinity.
pub(crate) const FIRST_DAY: i64 = -719_162;
/// 9999-12-31 in days since 1970. It also stands for infinity.
pub(crate) const LAST_DAY: i64 = 2_932_896;

/// 1582-10-15: Java's older classes count the days before it by the Julian calendar.
const GREGORIAN_START: i64 = -141_427;
/// 1900-01-01: those classes know no zone rules before it.
const JAVA_RULES_START: i64 = -2_208_988_800;

/// A date and time, counted in seconds from 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Moment {
    pub seconds: i64,
    pub nanos: u32,
    /// Whether it is a time on a wall clock of no stated zone, rather than an instant in UTC.
    pub zoneless: bool,
}

impl Moment {
    pub(crate) const EARLIEST: Self = Self {
        seconds: FIRST_DAY * SECONDS_PER_DAY,
        nanos: 0,
        zoneless: false,
    };
    pub(crate) const LATEST: Self = Self {
        seconds: (LAST_DAY + 1) * SECONDS_PER_DAY - 1,
        nanos: 999_999_000,
        zoneless: false,
    };

    pub(crate) fn midnight(days: i64) -> Self {
        Self {
            seconds: days.saturating_mul(SECONDS_PER_DAY),
            nanos: 0,
            zoneless: true,
        }
    }

    pub(crate) fn is_infinite(self) -> bool {
        self == Self::EARLIEST || self == Self::LATEST
    }

    /// The seconds in UTC, taking a zoneless time to be in `zone`. A wall-clock time that occurs twice gives the later
    /// instant, and one that is skipped moves forward.
    #[inline]
    pub(crate) fn instant(self, zone: Option<&TimeZone>) -> i64 {
        let Some(zone) = zone.filter(|_| self.zoneless) else {
            return self.seconds;
        };
        let offset = match zone
            .to_ambiguous_timestamp(Offset::UTC.to_datetime(nearest(self.seconds)))
            .offset()
        {
            AmbiguousOffset::Unambiguous { offset } => offset,
            AmbiguousOffset::Gap { before, .. } => before,
            AmbiguousOffset::Fold { after, .. } => after,
        };
        self.seconds.saturating_sub(offset.seconds().into())
    }

    /// The seconds on a wall clock in `zone`.
    pub(crate) fn wall(self, zone: Option<&TimeZone>) -> i64 {
        let Some(zone) = zone.filter(|_| !self.zoneless && !self.is_infinite()) else {
            return self.seconds;
        };
        self.seconds
            .saturating_add(zone.to_offset(nearest(self.seconds)).seconds().into())
    }

    /// The seconds that `java.sql.Timestamp` counts for this time in a JVM of this zone.
    pub(crate) fn java_seconds(self, zone: &TimeZone) -> i64 {
        let instant = self.instant(Some(zone));
        if instant >= JAVA_RULES_START {
            return instant;
        }
        let calendar_shift =
            julian_lead(self.seconds.div_euclid(SECONDS_PER_DAY)).saturating_mul(SECONDS_PER_DAY);
        let offset = if self.zoneless {
            standard_offset(zone)
        } else {
            0
        };
        self.seconds
            .saturating_add(calendar_shift)
            .saturating_sub(offset)
    }

    /// The time that `java.sql.Timestamp` means by these seconds. It is the instant itself from 1900 on.
    pub(crate) fn from_java(seconds: i64, nanos: u32, zone: &TimeZone) -> Self {
        if seconds >= JAVA_RULES_START {
            return Self {
                seconds,
                nanos,
                zoneless: false,
            };
        }
        let julian = seconds.saturating_add(standard_offset(zone));
        let day = julian.div_euclid(SECONDS_PER_DAY);
        // The lead belongs to the Gregorian day, which the Julian day only comes close to.
        let lead = julian_lead(day - julian_lead(day));
        Self {
            seconds: julian.saturating_sub(lead.saturating_mul(SECONDS_PER_DAY)),
            nanos,
            zoneless: true,
        }
    }
}

#[inline]
pub(crate) fn days_from_epoch(date: civil::Date) -> i64 {
    text::days(date.year(), date.month() as u8, date.day() as u8)
}

/// The nearest time that the date library can hold. That is enough to look up a zone's rules, which do not change
/// outside the library's range.
fn nearest(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap_or(if seconds < 0 {
        Timestamp::MIN
    } else {
        Timestamp::MAX
    })
}

/// The zone's present offset without daylight saving, from a January and a July under its standing rules.
fn standard_offset(zone: &TimeZone) -> i64 {
    let offset = |seconds| i64::from(zone.to_offset(nearest(seconds)).seconds());
    offset(4_102_444_800).min(offset(4_118_083_200))
}

/// How many days later the Julian calendar reaches the year, month and day that `days` has in the Gregorian.
fn julian_lead(days: i64) -> i64 {
    if days >= GREGORIAN_START {
        return 0;
    }
    let (year, month, _) = text::civil(days);
    let century = (year - i64::from(month <= 2)).div_euclid(100);
    century - century.div_euclid(4) - 2
}

/// The day of a timestamp at midnight. Any other timestamp is no date, and no zone shifts it into one.
pub(crate) fn whole_day(moment: Moment) -> CoerceResult<i64> {
    if moment == Moment::LATEST || (moment.nanos == 0 && moment.seconds % SECONDS_PER_DAY == 0) {
        return Ok(moment.seconds.div_euclid(SECONDS_PER_DAY));
    }
    Err(CoerceError::DoesNotFit("the value has a time of day"))
}
