//! Counts what became of the messages of a conversion.

use std::fmt;

use crate::error::ErrorKind;
use crate::normalize::{Links, Rows, Skipped};

/// The error for `--complete` with an input that fails [`RunStats::shows_a_table`].
pub(crate) const NOT_A_TABLE: &str = "the input is blank, so --complete would retire every key; an empty table is an Avro \
                               file, an array or a page without rows";

/// What a chunk, an input or a whole run has given. Those of the parts add up to those of the whole, in input order.
#[derive(Debug, Default)]
pub(crate) struct RunStats {
    pub rows: u64,
    pub rejected: u64,
    /// The messages that gave no row: heartbeats, transaction markers and schema changes.
    pub skipped: u64,
    /// The times that were more precise than their column.
    pub cut_times: u64,
    /// Whether the input was an OData page, an array or an Avro file.
    pub is_collection: bool,
    /// The entities of OData pages that were not rejected, whether they gave a row or not.
    pub entities: u64,
    /// The last of each link that an OData page gave.
    pub links: Links,
    /// Whether the last message, or the last part of one, was rejected. A page may then have lost its links.
    pub ends_rejected: Option<bool>,
}

impl RunStats {
    /// Counts a message that was not rejected.
    #[inline]
    pub(super) fn count(&mut self, rows: &Rows) {
        self.rows += rows.len() as u64;
        self.skipped += u64::from(rows.skipped.is_some_and(|why| why != Skipped::Other));
        self.cut_times += rows.cut_times;
        self.is_collection |= rows.page_entities.is_some();
        self.entities += rows.page_entities.unwrap_or(0);
        self.ends_rejected = Some(false);
        if rows.links != Links::default() {
            self.add_links(rows.links.clone());
        }
    }

    fn add_links(&mut self, later: Links) {
        let earlier = std::mem::take(&mut self.links);
        self.links = Links {
            next: later.next.or(earlier.next),
            delta: later.delta.or(earlier.delta),
            base: later.base.or(earlier.base),
            count: later.count.or(earlier.count),
        };
    }

    /// Whether nothing came of the input but rejections, as when a download is an error page.
    pub(crate) fn is_all_rejected(&self) -> bool {
        self.rows == 0 && self.rejected > 0
    }

    /// Whether the input says what a table holds.
    ///
    /// A blank file, such as a failed export leaves, does not say that the table is empty.
    pub(crate) fn shows_a_table(&self) -> bool {
        self.rows > 0 || (self.is_collection && self.rejected == 0)
    }

    /// Fails if any message was rejected, so that a script can tell.
    pub(crate) fn check_rejections(&self) -> anyhow::Result<()> {
        match self.rejected {
            0 => Ok(()),
            count if self.rows == 0 => Err(ErrorKind::Rejected.because(format_args!(
                "rejected {}, and wrote no row",
                counted(count, "message")
            ))),
            count => Err(ErrorKind::Rejected.because(format_args!(
                "rejected {}; the rest is written",
                counted(count, "message")
            ))),
        }
    }
}

impl std::ops::AddAssign for RunStats {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.rejected += other.rejected;
        self.skipped += other.skipped;
        self.cut_times += other.cut_times;
        self.is_collection |= other.is_collection;
        self.entities += other.entities;
        self.ends_rejected = other.ends_rejected.or(self.ends_rejected);
        self.add_links(other.links);
    }
}

impl fmt::Display for RunStats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&counted(self.rows, "row"))?;
        let extras = [
            (self.rejected, "rejected"),
            (self.skipped, "without a row"),
            (self.cut_times, "times cut to their unit"),
        ];
        for (count, what) in extras {
            if count > 0 {
                write!(f, ", {count} {what}")?;
            }
        }
        Ok(())
    }
}

/// Spells a count with its noun, as in `1 row` and `2 rows`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
