//! What comes out of the normalizer.

use std::ops::Range;
use std::sync::Arc;

use crate::table::Table;

/// The rows of one message, in Avro's binary encoding.
#[derive(Debug, Default)]
pub struct Rows {
    pub(super) bytes: Vec<u8>,
    pub(super) entries: Vec<Entry>,
    /// Every table that the normalizer knows; entries point into it.
    pub(super) tables: Vec<Arc<Table>>,
    /// Why the message gave no row, if it gave none.
    pub skipped: Option<Skipped>,
    /// The latest source time that the message vouches for, in epoch milliseconds. Heartbeats give one too;
    /// tombstones, and changes whose producer left their time out, give none.
    pub source_time: Option<i64>,
    pub connector: ConnectorOfRows,
    pub stamps: super::Stamps,
    /// How many values lost digits below their column's unit of time.
    pub cut_times: u64,
    /// If the message is an OData page: how many entities it holds, with those that give no row.
    pub page_entities: Option<u64>,
    /// What an OData page says about the pages after it.
    pub links: Links,
}

/// The Debezium connector that sent a change. The name is empty for any other message.
#[derive(Debug, Default)]
pub struct ConnectorOfRows {
    pub name: String,
    /// Set where each database has a log of its own, which the connector reads apart from the others.
    pub database: String,
    /// A snapshot's rows carry the time at which they were read, which says nothing of the log.
    pub is_snapshot: bool,
}

#[derive(Debug)]
pub(super) struct Entry {
    pub table: usize,
    pub bytes: Range<usize>,
    pub time: i64,
}

#[derive(Clone, Copy, Debug)]
pub struct EncodedRow<'a> {
    /// The version of the table that `bytes` follow. `Arc::ptr_eq` tells cheaply that it has not changed.
    pub table: &'a Arc<Table>,
    pub bytes: &'a [u8],
    /// `meta_time` in epoch milliseconds, also for a table without meta columns.
    pub time: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Skipped {
    Heartbeat,
    Transaction,
    SchemaChange,
    /// The tombstone of a delete that has already given its row.
    Tombstone,
    /// Bootstrap markers, log messages, link changes, empty pages.
    Other,
}

/// Links as the page spells them; relative ones resolve against `base`, else the page's own URL.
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

    pub const fn label(self) -> &'static str {
        match self {
            Self::Heartbeat => "heartbeat",
            Self::Transaction => "transaction",
            Self::SchemaChange => "schema_change",
            Self::Tombstone => "tombstone",
            Self::Other => "other",
        }
    }
}
