//! The `source` block: which table, when, and where in the log.

use bumpalo::Bump;

use crate::normalize::change::SourceTable;
use crate::normalize::envelope::position::WIDE;
use crate::normalize::envelope::{epoch_in, position};
use crate::normalize::syntax::Node;
use crate::table::Unit;

pub struct Source<'a> {
    pub table: SourceTable<'a>,
    pub time: Option<i64>,
    pub connector: &'a str,
    block: Node<'a>,
    lsn: Node<'a>,
    sequence: Node<'a>,
}

impl<'a> Source<'a> {
    #[inline]
    pub fn read(block: Node<'a>) -> Self {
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

    pub fn starts_snapshot(&self) -> bool {
        matches!(
            self.block.at("snapshot").text(),
            Some("first" | "first_in_data_collection")
        )
    }

    /// Goes by the fields that are there, so that connectors built on these five are served too.
    #[inline]
    pub fn position(&self, arena: &'a Bump) -> Option<&'a str> {
        if let Some(lsn) = unsigned(self.lsn) {
            // Transactions arrive in commit order, which the previous commit's LSN gives and a change's own does not.
            let previous_commit = self.sequence.text().and_then(|pair| {
                Some(
                    atoi_simd::parse_prefix::<u64, true, false>(
                        pair.strip_prefix("[\"")?.as_bytes(),
                    )
                    .ok()?
                    .0,
                )
            });
            return Some(position::numbers(
                arena,
                &[(previous_commit.unwrap_or(lsn), WIDE), (lsn, WIDE)],
            ));
        }
        let (text, number) = (
            |name| self.block.at(name).text(),
            |name| unsigned(self.block.at(name)),
        );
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
                &[(number("commit_scn").unwrap_or(scn), WIDE), (scn, WIDE)],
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

/// A tool that rewrites JSON may give a whole number a point.
#[inline]
pub fn millis(node: Node<'_>) -> Option<i64> {
    epoch_in(node, "ts_ms", Unit::Millis).ok()?
}

#[inline]
fn unsigned(node: Node<'_>) -> Option<u64> {
    node.int()?.try_into().ok()
}
