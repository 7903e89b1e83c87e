//! Times on the command line. All of them are parsed to epoch milliseconds.

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, Timestamp};

/// How far ahead of this machine's clock the start of a snapshot may be, since another clock may have given it.
const MAX_CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);

/// A time as the user has written it.
struct WrittenTime {
    millis: i64,
    /// Whether it is a full time with its zone, so that nothing about it had to be assumed.
    has_zone: bool,
}

impl WrittenTime {
    /// Parses a date, a time with or without its zone, or an age such as `7d`. A time without a zone is in UTC.
    fn parse(text: &str) -> Option<Self> {
        if let Ok(time) = text.trim().parse::<Timestamp>() {
            return Some(Self {
                millis: time.as_millisecond(),
                has_zone: true,
            });
        }
        let millis = crate::normalize::instant_millis(text, None).or_else(|| parse_age(text))?;
        Some(Self {
            millis,
            has_zone: false,
        })
    }
}

/// Parses a time in any of its forms.
pub(crate) fn parse_time(text: &str) -> Result<i64, &'static str> {
    let time = WrittenTime::parse(text).ok_or("write a time like 2024-03-01 or 2024-03-01T10:00:00Z (UTC unless it says), or an age like 7d")?;
    Ok(time.millis)
}

/// Parses a time in any of its forms, and refuses one in the future.
pub(crate) fn parse_past_time(text: &str) -> Result<i64, &'static str> {
    refuse_future(parse_time(text)?, SignedDuration::ZERO)
}

/// Parses the start of a snapshot. It needs its zone, because it decides which changes the snapshot overrules.
pub(crate) fn parse_snapshot_time(text: &str) -> Result<i64, &'static str> {
    let time = WrittenTime::parse(text)
        .filter(|time| time.has_zone)
        .ok_or("write a time with its zone, like 2024-03-01T02:00:00Z")?;
    refuse_future(time.millis, MAX_CLOCK_SKEW)
}

fn parse_age(text: &str) -> Option<i64> {
    let age: Span = text.trim_end_matches("ago").trim().parse().ok()?;
    let now = Timestamp::now().to_zoned_datetime(TimeZone::UTC);
    Some(
        now.checked_sub(age.abs())
            .ok()?
            .timestamp()
            .as_millisecond(),
    )
}

/// A snapshot or a truncate with a time in the future would hide every change until then.
fn refuse_future(millis: i64, tolerance: SignedDuration) -> Result<i64, &'static str> {
    if millis > (Timestamp::now() + tolerance).as_millisecond() {
        return Err("that time is in the future");
    }
    Ok(millis)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MARCH_1: i64 = 1_709_251_200_000;

    #[test]
    fn every_form_of_the_manual_is_a_time() {
        for text in [
            "2024-03-01",
            "2024-03-01T00:00:00",
            "2024-03-01T00:00:00Z",
            "2024-03-01T01:00:00+01:00",
        ] {
            assert_eq!(parse_past_time(text), Ok(MARCH_1), "{text}");
        }
        let age = Timestamp::now().as_millisecond() - parse_past_time("7d").unwrap();
        assert!((age - 7 * 86_400_000).abs() < 60_000);
    }

    #[test]
    fn a_snapshot_needs_its_zone_and_may_be_slightly_ahead() {
        assert_eq!(parse_snapshot_time("2024-03-01T00:00:00Z"), Ok(MARCH_1));
        for text in [
            "2024-03-01",
            "2024-03-01T00:00:00",
            "7d",
            "2999-01-01T00:00:00Z",
        ] {
            assert!(parse_snapshot_time(text).is_err(), "{text}");
        }
        let soon = (Timestamp::now() + SignedDuration::from_mins(2)).to_string();
        assert!(parse_snapshot_time(&soon).is_ok());
        assert!(parse_past_time(&soon).is_err());
    }
}
