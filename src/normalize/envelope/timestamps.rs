//! Reads the times in envelopes. A time that is there but cannot be read is an error, and never counts as absent.

use jiff::tz::TimeZone;

use crate::normalize::coerce::{instant_millis, nanos_in};
use crate::normalize::syntax::Node;
use crate::normalize::{NormalizeError, Reason, Result};
use crate::table::Unit;

/// Reads a time that is written as text, in epoch milliseconds. `member` is its name in the error.
pub(crate) fn millis_from_text(
    text: Option<&str>,
    member: &str,
    zone: Option<&TimeZone>,
) -> Result<Option<i64>> {
    let parse = |text| instant_millis(text, zone).ok_or_else(|| not_a_time(member));
    text.map(parse).transpose()
}

/// Reads a time that is a count of `unit` since the epoch, in epoch milliseconds. `member` is its name in the error.
#[inline]
pub(crate) fn millis_from_count(node: Node<'_>, member: &str, unit: Unit) -> Result<Option<i64>> {
    if node.is_null() {
        return Ok(None);
    }
    let millis = match node.int() {
        Some(count) if unit == Unit::Millis => Some(count),
        Some(count) if unit == Unit::Seconds => count.checked_mul(1_000),
        _ => nanos_in(node, unit)
            .and_then(|nanos| i64::try_from(nanos.ok()?.div_euclid(1_000_000)).ok()),
    };
    millis.map(Some).ok_or_else(|| not_a_time(member))
}

#[cold]
fn not_a_time(member: &str) -> Box<NormalizeError> {
    Reason::Envelope.because(format!("`{member}` is not a time"))
}
