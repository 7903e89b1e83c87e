//! Holds what a worker has made of one chunk, until the chunks before it have gone to the lake.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use jiff::Timestamp;

use crate::lake::{AppendError, Base64, DeadLetter, OpenBatch, TableRegistry};
use crate::normalize::{EncodedRow, Message, Rejection, Rows};
use crate::table::Table;

/// One chunk's rows and dead letters, in the order of its messages.
#[derive(Default)]
pub(crate) struct PendingRows {
    /// The bytes of all the rows, one after another.
    bytes: Vec<u8>,
    /// The table versions that the rows belong to. Neighbouring rows of one version share an entry.
    tables: Vec<Arc<Table>>,
    rows: Vec<PendingRow>,
    /// Used only to check partition values, while the message is still at hand to become a dead letter. Nothing is
    /// appended to it.
    partition_check: Option<OpenBatch>,
    pub letters: Vec<DeadLetter<'static>>,
}

/// Where one row is in its [`PendingRows`].
struct PendingRow {
    table: usize,
    bytes: Range<usize>,
    time: i64,
}

impl PendingRows {
    /// Adds all the rows of one message. If no directory can hold one of them, it adds none and returns why.
    pub(crate) fn add(
        &mut self,
        tables: &TableRegistry,
        rows: &Rows,
    ) -> anyhow::Result<Option<Rejection>> {
        let check = self
            .partition_check
            .get_or_insert_with(|| tables.open_batch());
        match check.route(rows.iter()) {
            Ok(()) => {}
            Err(AppendError::Reject(rejection)) => return Ok(Some(rejection)),
            Err(AppendError::Failed(error)) => return Err(error.into()),
        }
        for row in rows.iter() {
            let previous = self.tables.last();
            if previous.is_none_or(|table| !Arc::ptr_eq(table, row.table)) {
                self.tables.push(row.table.clone());
            }
            let start = self.bytes.len();
            self.bytes.extend_from_slice(row.bytes);
            self.rows.push(PendingRow {
                table: self.tables.len() - 1,
                bytes: start..self.bytes.len(),
                time: row.time,
            });
        }
        Ok(None)
    }

    /// Adds a dead letter for a message that came from `place`, which is a file or a URL.
    pub(crate) fn reject(&mut self, message: &Message<'_>, place: &str, rejection: &Rejection) {
        // The letter outlives the message, so it is made without the message's bytes and then given a copy of them.
        let without_bytes = Message {
            offset: message.offset,
            time: message.time,
            ..Message::default()
        };
        let value = message
            .value
            .map(|value| Base64(Cow::Owned(value.to_vec())));
        self.letters.push(DeadLetter {
            source: Some(place.into()),
            value,
            ..DeadLetter::new(&without_bytes, rejection, Timestamp::now())
        });
    }

    pub(crate) fn has_rows(&self) -> bool {
        !self.rows.is_empty()
    }

    pub(crate) fn rows(&self) -> impl Iterator<Item = EncodedRow<'_>> {
        self.rows.iter().map(|row| EncodedRow {
            table: &self.tables[row.table],
            bytes: &self.bytes[row.bytes.clone()],
            time: row.time,
        })
    }
}
