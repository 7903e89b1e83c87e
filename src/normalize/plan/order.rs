//! The stamp `meta_order`: the highest time of sending in a partition, a file or a pull so far, in epoch microseconds.
//!
//! It never falls from one message to the next, so rows that sort by stamp and then by offset keep the order in which
//! their producer sent them. Rows of different partitions sort by when they were sent.

use crate::normalize::{Message, Stamp};

/// Clocks may differ by this much. A time that is further ahead of ours is wrong.
pub const CLOCK_SKEW_MILLIS: i64 = 5 * 60 * 1000;

/// The stamps of one message's rows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stamps {
    /// The stamp of the latest row, of this message or of one before it.
    pub latest: Option<i64>,
    /// The stamp of this message's first row.
    pub first: Option<i64>,
}

impl Stamps {
    /// The stamp of the next row. `sent` is the producer's own time of sending, in microseconds, and `changed` is the
    /// source's time of the change, in milliseconds.
    #[inline]
    pub(in crate::normalize) fn next(
        &mut self,
        message: &Message<'_>,
        sent: Option<i64>,
        changed: Option<i64>,
    ) -> i64 {
        // One time from the future would put every later row of its partition there.
        let limit = message
            .now
            .map_or(i64::MAX, |now| micros(now + CLOCK_SKEW_MILLIS));
        let is_credible = |time: &i64| (1..=limit).contains(time);
        let timestamp = message.is_timestamped.then_some(message.time);
        let own = sent
            .filter(is_credible)
            .or_else(|| timestamp.map(micros).filter(is_credible))
            .or_else(|| Some(micros(changed.unwrap_or(message.time))).filter(is_credible));
        let stamp = own
            .max(self.latest)
            .unwrap_or_else(|| micros(message.now.unwrap_or(0)));
        self.latest = Some(stamp);
        self.first.get_or_insert(stamp);
        stamp
    }

    /// For a message that follows a row with the stamp `previous`, or the one that the message itself names.
    pub(in crate::normalize) fn after(previous: Option<i64>, message: &Message<'_>) -> Self {
        let named = if let Stamp::After(stamp) = message.stamp {
            stamp
        } else {
            None
        };
        Self {
            latest: previous.max(named),
            first: None,
        }
    }
}

/// The stamp of an extract that began at `as_of`, in epoch milliseconds. It is one microsecond early, so that a change
/// of the same moment wins: the extract may not have seen it.
pub fn stamp_of_extract(as_of: i64) -> i64 {
    micros(as_of).saturating_sub(1)
}

#[inline]
fn micros(millis: i64) -> i64 {
    millis.saturating_mul(1_000)
}
