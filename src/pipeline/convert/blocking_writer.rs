//! Rows and dead letters on their way into a lake's commit log.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use tokio::runtime::Handle;

use crate::commit::CommitOutcome;
use crate::error::{Retry, RetryPolicy};
use crate::lake::{
    AppendError, Base64, DeadLetter, LakeBatch, LakeLog, OpenBatch, Roll, SourcePartition, Span,
    TableRegistry,
};
use crate::normalize::{EncodedRow, Message, Rejection, Rows};
use crate::table::Table;

pub const ANOTHER_RUN: &str =
    "another run has landed some of the same input meanwhile; repeat this one to land the rest";

/// The rows of a log's next commit.
pub struct BlockingLakeWriter {
    log: LakeLog,
    tables: TableRegistry,
    roll: Roll,
    batch: OpenBatch,
    opened: Instant,
    runtime: Handle,
}

/// One chunk's rows and dead letters, held until it is their turn.
#[derive(Default)]
pub struct PendingRows {
    bytes: Vec<u8>,
    tables: Vec<Arc<Table>>,
    /// Each row's place in `tables` and in `bytes`, and its time.
    rows: Vec<(usize, Range<usize>, i64)>,
    /// Stays empty. It tells in time which rows no directory can hold.
    probe: Option<OpenBatch>,
    pub letters: Vec<DeadLetter<'static>>,
}

impl BlockingLakeWriter {
    pub fn new(log: LakeLog, tables: TableRegistry, roll: Roll, runtime: &Handle) -> Self {
        let batch = open_batch(&tables, roll);
        Self {
            log,
            tables,
            roll,
            batch,
            opened: Instant::now(),
            runtime: runtime.clone(),
        }
    }

    pub fn append(&mut self, row: EncodedRow<'_>) -> anyhow::Result<()> {
        Ok(self.batch.append_rows(|| std::iter::once(row))?)
    }

    pub fn reject(&mut self, letters: &[DeadLetter<'_>]) -> anyhow::Result<()> {
        letters
            .iter()
            .try_for_each(|letter| self.batch.reject(letter))
            .map_err(anyhow::Error::from)
    }

    pub fn is_due(&self) -> bool {
        self.batch.is_full(self.roll.size.as_u64()) || self.opened.elapsed() >= self.roll.age
    }

    /// Takes all that was appended, as the outcome of `spans`.
    pub fn seal(
        &mut self,
        epoch: u64,
        spans: BTreeMap<SourcePartition, Span>,
    ) -> anyhow::Result<LakeBatch> {
        std::mem::replace(&mut self.batch, open_batch(&self.tables, self.roll))
            .seal(epoch, spans)
            .map_err(anyhow::Error::from)
    }

    pub fn commit(&mut self, batch: &mut LakeBatch) -> anyhow::Result<CommitOutcome> {
        let outcome = self.with_log(async |log| log.commit(batch).await)?;
        self.opened = Instant::now();
        Ok(outcome)
    }

    /// Repeats `call` through a short outage.
    pub fn with_log<T>(
        &mut self,
        mut call: impl AsyncFnMut(&mut LakeLog) -> crate::error::Result<T>,
    ) -> anyhow::Result<T> {
        self.runtime.block_on(async {
            let mut retry = Retry::new(RetryPolicy::COMMAND);
            loop {
                match call(&mut self.log).await {
                    Ok(value) => return Ok(value),
                    Err(error) => retry.wait(error).await?,
                }
            }
        })
    }
}

/// An input or a page is committed whole, however large, so its files must roll within the batch.
fn open_batch(tables: &TableRegistry, roll: Roll) -> OpenBatch {
    tables.open_batch().with_file_limit(roll.size.as_u64())
}

impl PendingRows {
    pub fn add(
        &mut self,
        tables: &TableRegistry,
        rows: &Rows,
    ) -> anyhow::Result<Option<Rejection>> {
        match self
            .probe
            .get_or_insert_with(|| tables.open_batch())
            .route(rows.iter())
        {
            Ok(()) => {}
            Err(AppendError::Reject(rejection)) => return Ok(Some(rejection)),
            Err(AppendError::Failed(error)) => return Err(error.into()),
        }
        for row in rows.iter() {
            if !self
                .tables
                .last()
                .is_some_and(|table| Arc::ptr_eq(table, row.table))
            {
                self.tables.push(row.table.clone());
            }
            self.rows.push((
                self.tables.len() - 1,
                self.bytes.len()..self.bytes.len() + row.bytes.len(),
                row.time,
            ));
            self.bytes.extend_from_slice(row.bytes);
        }
        Ok(None)
    }

    pub fn reject(&mut self, message: &Message<'_>, place: &str, rejection: &Rejection) {
        let bare = Message {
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
            ..DeadLetter::new(&bare, rejection, Timestamp::now())
        });
    }

    pub fn rows(&self) -> impl Iterator<Item = EncodedRow<'_>> {
        self.rows.iter().map(|(table, bytes, time)| EncodedRow {
            table: &self.tables[*table],
            bytes: &self.bytes[bytes.clone()],
            time: *time,
        })
    }
}
