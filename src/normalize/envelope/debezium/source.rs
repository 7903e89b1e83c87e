//! Reads the `source` block of a change event, which says in which table, when, and where in the log the change
//! happened.

use bumpalo::Bump;

use crate::normalize::change::SourceTable;
use crate::normalize::envelope::position::{self, U64_DIGITS};
use crate::normalize::envelope::timestamps::millis_from_count;
use crate::normalize::syntax::Node;
use crate::table::Unit;

/// A `source` block, with the fields that most changes need already picked out.
pub(crate) struct SourceBlock<'a> {
    pub table: SourceTable<'a>,
    pub time: Option<i64>,
    pub connector: &'a str,
    block: Node<'a>,
    lsn: Node<'a>,
    sequence: Node<'a>,
}

impl<'a> SourceBlock<'a> {
    #[inline]
    pub(crate) fn read(block: Node<'a>) -> Self {
        let mut source = Self {
            table: SourceTable::default(),
            time: None,
            connector: "",
            block,
            lsn: Node::NULL,
            sequence: Node::NULL,
        };
        for member in block.children() {
            let text = || member.text().unwrap_or_default();
            match member.key() {
                "name" => source.table.server = text(),
                "db" | "keyspace" if !text().is_empty() => source.table.database = text(),
                "schema" => source.table.schema = text(),
                "table" | "collection" => source.table.table = text(),
                "connector" => source.connector = text(),
                "ts_ms" => source.time = millis(member),
                "lsn" => source.lsn = member,
                "sequence" => source.sequence = member,
                _ => {}
            }
        }
        source
    }

    pub(crate) fn starts_snapshot(&self) -> bool {
        matches!(
            self.block.at("snapshot").text(),
            Some("first" | "first_in_data_collection")
        )
    }

    /// The change's position in the log. This goes by the fields that are there and not by the connector's name, so
    /// that it also serves the connectors that are built on those for PostgreSQL, MySQL, SQL Server, Oracle and
    /// MongoDB.
    #[inline]
    pub(crate) fn position(&self, arena: &'a Bump) -> Option<&'a str> {
        if let Some(lsn) = unsigned(self.lsn) {
            // Transactions arrive in the order of their commits. A change's own LSN does not follow that order, but the
            // LSN of the previous commit does, which is the first in `sequence`.
            let previous_commit = self.sequence.text().and_then(|pair| {
                let digits = pair.strip_prefix("[\"")?.as_bytes();
                let (lsn, _) = atoi_simd::parse_prefix::<u64, true, false>(digits).ok()?;
                Some(lsn)
            });
            return Some(position::numbers(
                arena,
                &[
                    (previous_commit.unwrap_or(lsn), U64_DIGITS),
                    (lsn, U64_DIGITS),
                ],
            ));
        }
        let text = |name| self.block.at(name).text();
        let number = |name| unsigned(self.block.at(name));
        if let Some(file) = text("file") {
            return position::binlog(arena, file, number("pos")?, number("row").unwrap_or(0));
        }
        if let Some(commit) = text("commit_lsn") {
            // These are fixed-width hexadecimal already. A snapshot has no change LSN, and sorts first.
            let serial = position::numbers(arena, &[(number("event_serial_no").unwrap_or(0), 10)]);
            let mut joined = bumpalo::collections::String::with_capacity_in(64, arena);
            joined.extend([
                commit,
                "-",
                text("change_lsn").unwrap_or_default(),
                "-",
                serial,
            ]);
            joined.make_ascii_lowercase();
            return Some(joined.into_bump_str());
        }
        if let Some(scn) = number("scn") {
            return Some(position::numbers(
                arena,
                &[
                    (number("commit_scn").unwrap_or(scn), U64_DIGITS),
                    (scn, U64_DIGITS),
                ],
            ));
        }
        if let Some((seconds, order)) = self
            .time
            .and_then(|time| u64::try_from(time / 1_000).ok())
            .zip(number("ord"))
        {
            return Some(position::numbers(arena, &[(seconds, 10), (order, 10)]));
        }
        text("lcr_position")
    }
}

/// Reads a `ts_ms`. It may have a decimal point, because some tools that rewrite JSON give whole numbers one.
#[inline]
pub(crate) fn millis(node: Node<'_>) -> Option<i64> {
    millis_from_count(node, "ts_ms", Unit::Millis).ok()?
}

#[inline]
fn unsigned(node: Node<'_>) -> Option<u64> {
    node.int()?.try_into().ok()
}
