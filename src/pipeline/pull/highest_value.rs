//! Tracks the highest value of the `--since` column.
//!
//! A row with that very value may still appear later. So the next pull asks for the value again, and leaves out the
//! rows that have already landed with it.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// How many rows with the highest value are remembered. Any others land again on the next pull, which does not change
/// the current rows.
const MAX_REMEMBERED_ROWS: usize = 50_000;

/// The highest value of the `--since` column, and the rows that have landed with it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct HighestValue {
    /// The value as standard JSON has it, without quotes.
    pub value: String,
    /// Maps the hash of each key that has landed with this value to the hash of its latest row.
    rows: BTreeMap<u64, u64>,
}

/// Follows the `--since` column through one pass, and recognizes the rows that have already landed.
pub(crate) struct HighestValueTracker {
    pub column: String,
    compare: fn(&str, &str) -> Ordering,
    /// For a time column, the latest value that is believed. A later one is a mistake or a placeholder, and would hide
    /// all new rows if it counted as the highest.
    latest_plausible: Option<String>,
    /// The highest value of the last finished pass.
    previous: Option<HighestValue>,
    pub highest: Option<HighestValue>,
    /// Whether the service has sorted by the column, as far as this run has seen.
    pub is_rising: bool,
}

impl HighestValueTracker {
    pub(crate) fn new(
        column: &str,
        edm: &str,
        previous: Option<HighestValue>,
        highest: Option<HighestValue>,
    ) -> Self {
        let latest_plausible = edm
            .contains("Date")
            .then(|| (Timestamp::now() + SignedDuration::from_hours(24)).to_string());
        let compare = comparison(edm);
        let highest = highest.or_else(|| previous.clone());
        Self {
            column: column.to_owned(),
            compare,
            latest_plausible,
            previous,
            highest,
            is_rising: true,
        }
    }

    /// Notes a row, given its value and the hashes of its key and of the whole row. Returns whether the row is new.
    pub(crate) fn admit(&mut self, value: &str, key: u64, row: u64) -> bool {
        let landed = [&self.highest, &self.previous]
            .into_iter()
            .flatten()
            .find_map(|mark| mark.rows.get(&key));
        if landed == Some(&row) {
            return false;
        }
        if self
            .latest_plausible
            .as_deref()
            .is_some_and(|latest_plausible| value > latest_plausible)
        {
            return true;
        }
        match self
            .highest
            .as_mut()
            .map(|mark| ((self.compare)(value, &mark.value), mark))
        {
            None | Some((Ordering::Greater, _)) => {
                self.highest = Some(HighestValue {
                    value: value.to_owned(),
                    rows: [(key, row)].into(),
                })
            }
            Some((Ordering::Equal, mark))
                if mark.rows.len() < MAX_REMEMBERED_ROWS || mark.rows.contains_key(&key) =>
            {
                mark.rows.insert(key, row);
            }
            Some((Ordering::Equal, _)) => {}
            Some((Ordering::Less, _)) => self.is_rising = false,
        }
        true
    }
}

/// The function that compares a value of the type `edm` with the one that the service sent before it.
pub(crate) fn comparison(edm: &str) -> fn(&str, &str) -> Ordering {
    match edm {
        _ if edm.contains("Date") => str::cmp,
        // Only the service knows its collation, so the order that it sends is taken on trust.
        "Edm.String" | "Edm.Guid" => |new, old| {
            if new == old {
                Ordering::Equal
            } else {
                Ordering::Greater
            }
        },
        _ => compare_numbers,
    }
}

/// Compares two decimal numbers without an exponent, exactly.
fn compare_numbers(a: &str, b: &str) -> Ordering {
    fn size(text: &str) -> (usize, &str, &str) {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let whole = whole.trim_start_matches(['-', '0']);
        (whole.len(), whole, fraction.trim_end_matches('0'))
    }
    match (a.starts_with('-'), b.starts_with('-')) {
        (false, false) => size(a).cmp(&size(b)),
        (true, true) => size(b).cmp(&size(a)),
        (a_is_negative, b_is_negative) => b_is_negative.cmp(&a_is_negative),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_compare_by_value() {
        let rising = [
            "-10",
            "-9.5",
            "0",
            "0.09",
            "0.1",
            "9",
            "10",
            "20240301101530.0000001",
            "20240301101530.0000002",
        ];
        assert!(rising.is_sorted_by(|a, b| compare_numbers(a, b).is_lt()));
        assert!(compare_numbers("1.50", "1.5").is_eq());
    }

    #[test]
    fn a_row_that_changes_back_at_the_same_value_is_new() {
        let mut mark = None;
        for (row, is_new) in [(1, true), (2, true), (1, true), (1, false)] {
            let mut marks = HighestValueTracker::new("Day", "Edm.Date", mark, None);
            assert_eq!(marks.admit("2024-03-01", 7, row), is_new);
            mark = marks.highest;
        }
    }

    #[test]
    fn text_rises_in_the_order_of_the_service() {
        let mut marks = HighestValueTracker::new("Code", "Edm.String", None, None);
        assert!(
            ["a", "B", "c", "D"]
                .into_iter()
                .zip(0..)
                .all(|(code, row)| marks.admit(code, row, row))
        );
        assert_eq!(marks.highest.unwrap().value, "D");
    }

    #[test]
    fn a_time_in_the_far_future_lands_but_does_not_become_the_mark() {
        let mut marks = HighestValueTracker::new("Changed", "Edm.DateTimeOffset", None, None);
        assert!(
            marks.admit("2024-03-01T10:00:00.000Z", 1, 1)
                && marks.admit("9999-12-31T00:00:00.000Z", 2, 2)
        );
        assert_eq!(marks.highest.unwrap().value, "2024-03-01T10:00:00.000Z");
    }
}
