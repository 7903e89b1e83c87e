//! What a simulated source has sent, and what it holds in the end.

use std::collections::BTreeSet;

use crate::columns::{Column, Row};
use crate::producer::Producer;

/// Something that can happen in a history, and that the current rows must survive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Insert,
    Update,
    Delete,
    Unsent,
    KeyChange,
    Truncate,
    TruncateInOneMillisecond,
    LockWait,
    FailOver,
    CompressedTransaction,
    SnapshotWithHeldChanges,
    Resend,
    ResendAcrossAlter,
    Tombstone,
    AddedPartition,
    RecreatedTopic,
    Rewind,
    Extract,
    CompleteExtract,
    LossAndRetire,
    DeadLetter,
    Rename,
    RetypeDecimal,
    RetypeInt,
    RetypeMillis,
    RetypeBoolean,
    Add,
    AddWithDefault,
    Drop,
}

impl Event {
    /// The events that a stream of `producer` can show.
    pub fn all_of(producer: Producer) -> BTreeSet<Self> {
        let mut all = BTreeSet::from([
            Self::Insert,
            Self::Update,
            Self::Delete,
            Self::Unsent,
            Self::KeyChange,
            Self::LockWait,
            Self::CompressedTransaction,
        ]);
        all.extend([
            Self::SnapshotWithHeldChanges,
            Self::Resend,
            Self::ResendAcrossAlter,
            Self::AddedPartition,
            Self::RecreatedTopic,
            Self::Rewind,
        ]);
        all.extend([
            Self::Extract,
            Self::CompleteExtract,
            Self::LossAndRetire,
            Self::DeadLetter,
            Self::Add,
            Self::AddWithDefault,
            Self::Drop,
        ]);
        if producer != Producer::Maxwell {
            all.extend([
                Self::Truncate,
                Self::Rename,
                Self::RetypeDecimal,
                Self::RetypeInt,
                Self::RetypeMillis,
                Self::RetypeBoolean,
            ]);
        }
        if producer.is_debezium() {
            all.extend([
                Self::TruncateInOneMillisecond,
                Self::FailOver,
                Self::Tombstone,
            ]);
        }
        all
    }
}

/// One Kafka message.
pub struct Record {
    pub key: Option<String>,
    pub value: Option<String>,
    /// Kafka's timestamp, in epoch milliseconds.
    pub time: i64,
}

/// The records of each partition.
pub type Topic = Vec<Vec<Record>>;

/// What an operator does beside the stream.
pub enum Job {
    Extract {
        as_of: i64,
        rows: Vec<String>,
        is_complete: bool,
    },
    Retire {
        before: i64,
    },
}

/// A row that the source holds in the end, as far as its messages have told it.
pub struct CurrentRow {
    /// Null in each column of `missing`.
    pub values: Row,
    /// The columns whose value no message has told.
    pub missing: Vec<String>,
}

/// One random run of a source: all that it sent, and the rows that must come of it.
pub struct History {
    pub producer: Producer,
    /// The lives of one topic. Each was deleted once it had been read, and made again as the next.
    pub topics: Vec<Topic>,
    pub jobs: Vec<Job>,
    pub columns: Vec<Column>,
    pub dropped: Vec<String>,
    pub rows: Vec<CurrentRow>,
    /// The events that may happen in this history, and those that did.
    pub allowed: BTreeSet<Event>,
    pub events: BTreeSet<Event>,
    /// A line for each step, for the person who reads a failure.
    pub steps: Vec<String>,
}
