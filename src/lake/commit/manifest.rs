//! What a log holds after a commit. Every later release must read this form.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::normalize::PartitionMemory;

/// Raised only for a change that an earlier release must not write over.
pub(super) const FORMAT_VERSION: u32 = 1;

/// A Kafka partition, or whatever else is read in order, such as a file known by a hash of its content.
pub type Partition = i64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub version: u32,
    pub seq: u64,
    /// Raised by each reset, so that no batch from before it fits.
    pub epoch: u64,
    pub committed_at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic_id: Option<String>,
    pub partitions: BTreeMap<Partition, Progress>,
    /// Whatever else the log's owner must remember, such as a delta link.
    #[serde(default, skip_serializing_if = "serde_json::Value::is_null")]
    pub cursor: serde_json::Value,
    pub totals: Totals,
    /// Offsets of this epoch that an operator agreed to pass over; only the latest are kept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<Gap>,
    /// For each partition, the offset up to which a deleted topic of the same name had landed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub reused: BTreeMap<Partition, i64>,
    /// Directories that await `_SUCCESS`, each with the end of its day or hour in epoch milliseconds.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unmarked: BTreeMap<String, i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch: Option<Staged>,
    /// The ids of the latest batches, oldest first. By them a writer that got no answer learns whether it has won.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recent_batches: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// Where reading began, or was last reset to.
    pub start: i64,
    pub next: i64,
    /// The source is known to be past this time, in epoch milliseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watermark: Option<i64>,
    #[serde(flatten)]
    pub memory: PartitionMemory,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    pub rows: u64,
    /// Rows for a day or an hour that every partition had already passed.
    pub late_rows: u64,
    pub dead_letters: u64,
    pub files: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub partition: Partition,
    pub from: i64,
    pub to: i64,
}

/// The files that a commit publishes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Staged {
    /// Its name under `staging/`.
    pub directory: String,
    /// From each file's name there to its path in the lake.
    pub files: BTreeMap<String, String>,
}

impl Manifest {
    /// The first offset that is not committed; 0 for a partition that the log has never seen.
    pub fn next(&self, partition: Partition) -> i64 {
        self.partitions.get(&partition).map_or(0, |progress| progress.next)
    }

    /// The time that every partition has passed.
    pub fn watermark(&self) -> Option<i64> {
        self.partitions.values().map(|progress| progress.watermark).min().flatten()
    }

    /// The time that some partition has passed.
    pub fn latest_watermark(&self) -> Option<i64> {
        self.partitions.values().filter_map(|progress| progress.watermark).max()
    }

    pub(super) fn first(topic_id: Option<String>) -> Self {
        Self { version: FORMAT_VERSION, committed_at: Timestamp::now(), topic_id, ..Self::default() }
    }

    /// A commit that changes nothing yet.
    pub(super) fn successor(mut self) -> Self {
        self.batch = None;
        Self { version: FORMAT_VERSION, seq: self.seq + 1, committed_at: Timestamp::now(), ..self }
    }
}

impl Progress {
    pub(super) fn at(offset: i64) -> Self {
        Self { start: offset, next: offset, ..Self::default() }
    }
}

impl std::ops::AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.late_rows += other.late_rows;
        self.dead_letters += other.dead_letters;
        self.files += other.files;
        self.bytes += other.bytes;
    }
}
