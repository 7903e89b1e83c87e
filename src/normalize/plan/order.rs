//! Gives each row its *stamp*, the column `meta_order`: the highest time of sending in its partition, file or pull so
//! far, in epoch microseconds.
//!
//! | Offset | Sent at | Stamp |
//! |--:|---|---|
//! | 7 | 10:00:05 | 10:00:05 |
//! | 8 | 10:00:02, after the producer's clock was set back | 10:00:05 |
//! | 9 | 10:00:09 | 10:00:09 |
//!
//! A stamp never falls from one message to the next. So rows that are sorted by stamp and then by offset keep their
//! order within a partition, and rows of different partitions sort by when they were sent.

use crate::normalize::{Message, Stamp};

/// How far a producer's clock may be ahead of ours. A time that is further ahead is taken to be wrong.
pub(crate) const CLOCK_SKEW_MILLIS: i64 = 5 * 60 * 1000;

/// Hands out the stamps of one message's rows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stamps {
    /// The stamp of the latest row, of this message or of one before it.
    pub latest: Option<i64>,
    /// The stamp of this message's first row.
    pub first: Option<i64>,
}

impl Stamps {
    /// The stamp of the next row.
    ///
    /// Its time of sending is the first credible one of these: `sent`, the producer's own in microseconds; Kafka's
    /// timestamp; and `changed`, the source's time of the change in milliseconds.
    #[inline]
    pub(in crate::normalize) fn next(
        &mut self,
        message: &Message<'_>,
        sent: Option<i64>,
        changed: Option<i64>,
    ) -> i64 {
        // A time from the future is ignored, because it would raise the stamp of every later row of its partition.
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

    /// Starts on a message. Its stamps are no lower than `previous`, which is that of the row before it, nor than the
    /// one that the message itself says it comes after.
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
pub(crate) fn stamp_of_extract(as_of: i64) -> i64 {
    micros(as_of).saturating_sub(1)
}

#[inline]
fn micros(millis: i64) -> i64 {
    millis.saturating_mul(1_000)
}
