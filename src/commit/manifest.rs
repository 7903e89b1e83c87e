//! What a log holds after a commit. Every later release must read this form.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::normalize::PartitionMemory;

/// Raised only for a change that an earlier release must not write over.
pub(super) const FORMAT_VERSION: u32 = 2;

/// A Kafka partition, or whatever else is read in order, such as a file known by a hash of its content.
pub type SourcePartition = i64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub version: u32,
    pub seq: u64,
    /// Raised by each reset, so that no batch from before it fits.
    pub epoch: u64,
    pub committed_at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic_id: Option<String>,
    pub partitions: BTreeMap<SourcePartition, Progress>,
    /// Whatever else the log's owner must remember, such as a delta link.
    #[serde(default, skip_serializing_if = "serde_json::Value::is_null")]
    pub cursor: serde_json::Value,
    pub totals: CommitTotals,
    /// Offsets of this epoch that an operator agreed to pass over; only the latest are kept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<Gap>,
    /// For each partition, the offset up to which a deleted topic of the same name, or a truncated log, had landed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub reused: BTreeMap<SourcePartition, i64>,
    /// Directories that await `_SUCCESS`, each with the end of its day or hour in epoch milliseconds.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unmarked: BTreeMap<String, i64>,
    /// The same for each table's latest directories with a marker, until a message shows that their period is over.
    /// A clock that was ahead may have closed them, and their markers are then taken back.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub marked_last: BTreeMap<String, i64>,
    /// A load or a pull has landed a part of its input, so its directories get no markers yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_partial: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connector: Option<Connector>,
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leader_epoch: Option<LeaderEpoch>,
    /// When reading began or last found a message, in epoch milliseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub read_at: Option<i64>,
    /// The partition was offline at the topic's first start, so its earliest offset has yet to be asked for.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_start_unknown: bool,
    /// Kafka has lost the landed messages from this offset on. Only a reset clears it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub truncated_at: Option<i64>,
    /// Why the member that reads this partition has paused the topic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause: Option<String>,
}

/// Tells the Kafka log that was read from one that has other messages at the same offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeaderEpoch {
    /// That of the last message read.
    pub epoch: i32,
    /// The offset after that message. Transaction markers of a later epoch may stand between it and the next offset.
    pub offset: i64,
}

/// The Debezium connector that fills a topic. A topic that several fill has one without a name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Connector {
    pub name: String,
    /// Empty if the connector reads one log for all its databases.
    pub database: String,
    /// The latest time of a change out of that log, in epoch milliseconds.
    pub passed: Option<i64>,
}

impl Connector {
    #[inline]
    pub fn note(known: &mut Option<Self>, name: &str, database: &str, time: Option<i64>) {
        match known {
            Some(known) if known.name == name && known.database == database => {
                known.passed = known.passed.max(time)
            }
            Some(known) => *known = Self::default(),
            None => {
                *known = Some(Self {
                    name: name.to_owned(),
                    database: database.to_owned(),
                    passed: time,
                })
            }
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CommitTotals {
    pub rows: u64,
    /// Rows for a day or an hour that every partition had already passed.
    pub late_rows: u64,
    pub dead_letters: u64,
    pub files: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub partition: SourcePartition,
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
    pub fn next(&self, partition: SourcePartition) -> i64 {
        self.partitions
            .get(&partition)
            .map_or(0, |progress| progress.next)
    }

    /// The time that every partition has passed.
    pub fn watermark(&self) -> Option<i64> {
        self.partitions
            .values()
            .map(|progress| progress.watermark)
            .min()
            .flatten()
    }

    /// The time that some partition has passed.
    pub fn latest_watermark(&self) -> Option<i64> {
        self.partitions
            .values()
            .filter_map(|progress| progress.watermark)
            .max()
    }

    /// Fixes where reading begins for those of a topic's `partitions` that the log does not know, and returns whether
    /// that changed anything. `earliest` leaves out the partitions that are offline.
    ///
    /// A topic is first read from what Kafka still has. A partition that is added later began at 0, and what retention
    /// has taken of it is a loss.
    pub fn add_partitions(
        &mut self,
        partitions: &BTreeSet<i32>,
        earliest: &BTreeMap<i32, i64>,
    ) -> bool {
        let (is_first_start, mut has_changed) = (self.partitions.is_empty(), false);
        for id in partitions {
            let (known, earliest) = (self.partitions.get(&(*id).into()), earliest.get(id));
            let start = match (known, earliest) {
                (None, _) if !is_first_start => Progress::at(0),
                (None, None) => Progress {
                    is_start_unknown: true,
                    ..Progress::at(0)
                },
                (
                    None
                    | Some(Progress {
                        is_start_unknown: true,
                        ..
                    }),
                    Some(&earliest),
                ) => Progress::at(earliest),
                (Some(_), _) => continue,
            };
            self.partitions.insert((*id).into(), start);
            has_changed = true;
        }
        has_changed
    }

    /// Forgets the times after `limit`, which came from a clock that was ahead. Returns whether there were any.
    pub fn forget_times_after(&mut self, limit: i64) -> bool {
        let of_partitions = self
            .partitions
            .values_mut()
            .flat_map(|it| [&mut it.watermark, &mut it.read_at]);
        let times = of_partitions.chain(
            self.connector
                .as_mut()
                .map(|connector| &mut connector.passed),
        );
        times
            .filter_map(|time| time.take_if(|time| *time > limit))
            .count()
            > 0
    }

    pub(super) fn first(topic_id: Option<String>) -> Self {
        Self {
            version: FORMAT_VERSION,
            committed_at: Timestamp::now(),
            topic_id,
            ..Self::default()
        }
    }

    /// A commit that changes nothing yet.
    pub(super) fn successor(mut self) -> Self {
        self.batch = None;
        Self {
            version: FORMAT_VERSION,
            seq: self.seq + 1,
            committed_at: Timestamp::now(),
            ..self
        }
    }
}

impl Progress {
    /// The memory to read on with. The rows of release 0.1.0 rank by `meta_time`, so the first stamp after them must
    /// not be lower than that, even if the source's clock is ahead of the producer's.
    pub fn resumed_memory(&self) -> PartitionMemory {
        let unstamped = self
            .watermark
            .filter(|_| self.memory.table.is_some())
            .map(|time| time.saturating_mul(1_000));
        PartitionMemory {
            order: self.memory.order.or(unstamped),
            ..self.memory.clone()
        }
    }

    pub(super) fn at(offset: i64) -> Self {
        Self {
            start: offset,
            next: offset,
            read_at: Some(Timestamp::now().as_millisecond()),
            ..Self::default()
        }
    }
}

impl std::ops::AddAssign for CommitTotals {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.late_rows += other.late_rows;
        self.dead_letters += other.dead_letters;
        self.files += other.files;
        self.bytes += other.bytes;
    }
}
