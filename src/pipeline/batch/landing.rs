//! Rows and dead letters on their way into a lake's commit log.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use anyhow::ensure;
use jiff::Timestamp;
use tokio::runtime::Handle;

use super::coded;
use crate::lake::{AppendError, Base64, DeadLetter, Log, OpenBatch, Outcome, Partition, Roll, Span, Tables};
use crate::normalize::schema::Table;
use crate::normalize::{Message, Rejection, Row, Rows};
use crate::pipeline::patiently;

/// The open batch of a log.
pub struct Landing {
    log: Log,
    tables: Tables,
    batch: OpenBatch,
    opened: Instant,
    runtime: Handle,
}

/// One chunk's rows and dead letters, held until it is their turn.
#[derive(Default)]
pub struct Held {
    bytes: Vec<u8>,
    tables: Vec<Arc<Table>>,
    /// Each row's place in `tables` and in `bytes`, and its time.
    rows: Vec<(usize, Range<usize>, i64)>,
    /// Stays empty. It tells in time which rows no directory can hold.
    probe: Option<OpenBatch>,
    pub letters: Vec<DeadLetter<'static>>,
}

impl Landing {
    pub fn new(log: Log, tables: Tables, runtime: &Handle) -> Self {
        Self { log, batch: tables.open_batch(), tables, opened: Instant::now(), runtime: runtime.clone() }
    }

    pub fn append(&mut self, row: Row<'_>) -> anyhow::Result<()> {
        Ok(self.batch.append_rows(|| std::iter::once(row))?)
    }

    pub fn reject(&mut self, letters: &[DeadLetter<'_>]) -> anyhow::Result<()> {
        letters.iter().try_for_each(|letter| self.batch.reject(letter)).map_err(coded)
    }

    pub fn is_due(&self, roll: Roll) -> bool {
        self.batch.is_full(roll.size.as_u64()) || self.opened.elapsed() >= roll.age
    }

    /// Commits all that was appended, as the outcome of `spans`.
    pub fn commit(
        &mut self,
        spans: BTreeMap<Partition, Span>,
        cursor: Option<serde_json::Value>,
    ) -> anyhow::Result<()> {
        let open = std::mem::replace(&mut self.batch, self.tables.open_batch());
        let mut batch = open.seal(self.log.manifest().epoch, spans).map_err(coded)?;
        batch.cursor = cursor;
        let outcome = {
            let attempt = tokio::sync::Mutex::new((&mut self.log, &mut batch));
            self.runtime.block_on(patiently(|| async {
                let (log, batch) = &mut *attempt.lock().await;
                log.commit(batch).await.map_err(coded)
            }))?
        };
        ensure!(
            outcome == Outcome::Committed,
            "another run has landed some of the same input meanwhile; repeat this one to land the rest"
        );
        self.opened = Instant::now();
        Ok(())
    }
}

impl Held {
    pub fn add(&mut self, tables: &Tables, rows: &Rows) -> anyhow::Result<Option<Rejection>> {
        match self.probe.get_or_insert_with(|| tables.open_batch()).route(rows.iter()) {
            Ok(()) => {}
            Err(AppendError::Reject(rejection)) => return Ok(Some(rejection)),
            Err(AppendError::Failed(error)) => return Err(error.coded()),
        }
        for row in rows.iter() {
            if !self.tables.last().is_some_and(|table| Arc::ptr_eq(table, row.table)) {
                self.tables.push(row.table.clone());
            }
            self.rows.push((self.tables.len() - 1, self.bytes.len()..self.bytes.len() + row.bytes.len(), row.time));
            self.bytes.extend_from_slice(row.bytes);
        }
        Ok(None)
    }

    pub fn reject(&mut self, message: &Message<'_>, place: &str, rejection: &Rejection) {
        let bare = Message { offset: message.offset, time: message.time, ..Message::default() };
        let value = message.value.map(|value| Base64(Cow::Owned(value.to_vec())));
        self.letters.push(DeadLetter {
            source: Some(place.into()),
            value,
            ..DeadLetter::new(&bare, rejection, Timestamp::now())
        });
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.rows.iter().map(|(table, bytes, time)| Row {
            table: &self.tables[*table],
            bytes: &self.bytes[bytes.clone()],
            time: *time,
        })
    }
}
