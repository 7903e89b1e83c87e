//! What comes out of the normalizer: the rows of one message, and what else the message has told.

use std::ops::Range;
use std::sync::Arc;

use crate::table::Table;

/// The rows of one message, in Avro's binary encoding.
#[derive(Debug, Default)]
pub struct Rows {
    pub(super) bytes: Vec<u8>,
    pub(super) entries: Vec<RowEntry>,
    /// Every table that the normalizer knows. `entries` refer to them by index.
    pub(super) tables: Vec<Arc<Table>>,
    /// Why the message gave no row, if it gave none.
    pub skipped: Option<Skipped>,
    /// How far the source has come by this message's own word, in epoch milliseconds. A heartbeat tells that too. A
    /// tombstone does not, nor does a change whose producer left its time out.
    pub source_time: Option<i64>,
    pub connector: ConnectorOfRows,
    pub stamps: super::Stamps,
    /// How many values lost digits below their column's unit of time.
    pub cut_times: u64,
    /// How many entities the message holds if it is an OData page, counting those that give no row.
    pub page_entities: Option<u64>,
    /// What an OData page says about the pages after it.
    pub links: Links,
}

/// The Debezium connector that sent a change. The name is empty for any other message.
#[derive(Debug, Default)]
pub struct ConnectorOfRows {
    pub name: String,
    /// The database, if each one has a log of its own that the connector reads apart from the others.
    pub database: String,
    /// Whether the rows are from a snapshot. Those carry the time at which they were read, which says nothing of the
    /// log.
    pub is_snapshot: bool,
}

/// Where one row lies in [`Rows`].
#[derive(Debug)]
pub(super) struct RowEntry {
    pub table: usize,
    pub bytes: Range<usize>,
    pub time: i64,
}

/// One row in Avro's binary encoding.
#[derive(Clone, Copy, Debug)]
pub struct EncodedRow<'a> {
    /// The version of the table that `bytes` follow. `Arc::ptr_eq` tells cheaply that it has not changed.
    pub table: &'a Arc<Table>,
    pub bytes: &'a [u8],
    /// `meta_time` in epoch milliseconds, also for a table without meta columns.
    pub time: i64,
}

/// Why a good message gave no row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Skipped {
    Heartbeat,
    Transaction,
    SchemaChange,
    /// The tombstone of a delete that has already given its row.
    Tombstone,
    /// Anything else, such as a bootstrap marker, a log message, a change of an OData link or an empty page.
    Other,
}

/// The links of an OData page, as the page spells them. A relative one resolves against `base`, or else against the
/// page's own URL.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Links {
    pub next: Option<String>,
    pub delta: Option<String>,
    pub base: Option<String>,
    pub count: Option<u64>,
}

impl Rows {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = EncodedRow<'_>> {
        self.entries.iter().map(|entry| EncodedRow {
            table: &self.tables[entry.table],
            bytes: &self.bytes[entry.bytes.clone()],
            time: entry.time,
        })
    }

    pub(super) fn clear(&mut self) {
        self.bytes.clear();
        self.entries.clear();
        self.skipped = None;
        self.source_time = None;
        self.connector.name.clear();
        self.cut_times = 0;
        self.page_entities = None;
        self.links = Links::default();
    }
}

impl Skipped {
    pub const ALL: [Self; 5] = [
        Self::Heartbeat,
        Self::Transaction,
        Self::SchemaChange,
        Self::Tombstone,
        Self::Other,
    ];

    /// The name in metrics and messages.
    pub fn label(self) -> &'static str {
        self.into()
    }
}
