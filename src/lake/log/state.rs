//! The lake's part of a manifest. Every later release must be able to read this form.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use crate::commit::LogState;
use crate::normalize::PartitionMemory;

/// A Kafka partition, or anything else that is read in order, such as a file that is known by a hash of its content.
pub(crate) type SourcePartition = i64;

/// How far a source has been landed, and what must be remembered along with that. Times are in epoch milliseconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LakeState {
    /// Kafka's id of the topic, which reveals that a topic was deleted and made again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic_id: Option<String>,
    #[serde(deserialize_with = "by_partition")]
    pub partitions: BTreeMap<SourcePartition, Progress>,
    /// Whatever else the command that writes this log must remember, such as a delta link.
    #[serde(default, skip_serializing_if = "serde_json::Value::is_null")]
    pub cursor: serde_json::Value,
    pub totals: CommitTotals,
    /// The offsets of this epoch that an operator has agreed to pass over. Only the latest ranges are kept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<Gap>,
    /// For each partition, the offset up to which a deleted topic of the same name, or a truncated Kafka log, had landed.
    #[serde(
        default,
        skip_serializing_if = "BTreeMap::is_empty",
        deserialize_with = "by_partition"
    )]
    pub reused: BTreeMap<SourcePartition, i64>,
    /// The directories that await `_SUCCESS`, each with the end of its day or hour.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unmarked: BTreeMap<String, i64>,
    /// Each table's latest directories that got `_SUCCESS`, until a message shows that their period is really over.
    /// A clock that was ahead may have closed them, and their markers are then taken back.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub marked_last: BTreeMap<String, i64>,
    /// A load or a pull has landed only a part of its input, so its directories get no markers yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_partial: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connector: Option<Connector>,
}

/// How far one partition has been landed. Times are in epoch milliseconds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The offset at which reading began, or to which it was last reset.
    pub start: i64,
    /// The first offset that is not committed.
    pub next: i64,
    /// The source is known to be past this time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watermark: Option<i64>,
    #[serde(flatten)]
    pub memory: PartitionMemory,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leader_epoch: Option<LeaderEpoch>,
    /// When reading began or last found a message.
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

/// Kafka's leader epoch at a place in a partition. It reveals that other messages now stand at offsets that have landed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeaderEpoch {
    /// The leader epoch of the last message that was read.
    pub epoch: i32,
    /// The offset after that message. Transaction markers of a later epoch may stand between it and the next offset.
    pub offset: i64,
}

/// The Debezium connector that fills a topic. If several connectors fill the topic, the name is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Connector {
    pub name: String,
    /// The database whose log the connector reads. It is empty if one log serves all the connector's databases.
    pub database: String,
    /// The time of the latest change out of that log, in epoch milliseconds.
    pub passed: Option<i64>,
}

/// Counts of what one commit has landed, or all the commits of a log together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CommitTotals {
    pub rows: u64,
    /// The rows for a day or an hour that every partition had already passed.
    pub late_rows: u64,
    pub dead_letters: u64,
    pub files: u64,
    pub bytes: u64,
}

/// The offsets `from..to` of a partition, which were passed over without being read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub partition: SourcePartition,
    pub from: i64,
    pub to: i64,
}

impl LakeState {
    /// The first offset that is not committed. It is 0 for a partition that the log has never seen.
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

    /// The latest time that any partition has passed.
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
        let is_first_start = self.partitions.is_empty();
        let mut has_changed = false;
        for &id in partitions {
            let start = match (self.partitions.get(&id.into()), earliest.get(&id)) {
                (None, _) if !is_first_start => Progress::at(0),
                (None, None) => Progress {
                    is_start_unknown: true,
                    ..Progress::at(0)
                },
                (None, Some(&earliest)) => Progress::at(earliest),
                (Some(known), Some(&earliest)) if known.is_start_unknown => Progress::at(earliest),
                (Some(_), _) => continue,
            };
            self.partitions.insert(id.into(), start);
            has_changed = true;
        }
        has_changed
    }

    /// Makes partitions go on from any `offsets`, which is safe only within [`reset`](crate::commit::CommitLog::reset).
    ///
    /// A `topic_id` that differs from the recorded one means that the topic was made again. All the old partitions are
    /// then forgotten.
    pub fn move_partitions(
        &mut self,
        offsets: &BTreeMap<SourcePartition, i64>,
        topic_id: Option<&str>,
    ) {
        if let Some(new_id) = topic_id {
            let old_id = self.topic_id.replace(new_id.to_owned());
            if old_id.is_some_and(|old_id| old_id != new_id) {
                for (partition, progress) in std::mem::take(&mut self.partitions) {
                    self.record_reuse(partition, progress.next);
                }
            }
        }
        for (&partition, &offset) in offsets {
            self.partitions.insert(partition, Progress::at(offset));
        }
        self.gaps
            .retain(|gap| !offsets.contains_key(&gap.partition));
    }

    /// Records that the offsets below `landed_end` may land again with other messages, so that `audit` does not take
    /// their rows for doubles.
    pub fn record_reuse(&mut self, partition: SourcePartition, landed_end: i64) {
        let reused = self.reused.entry(partition).or_default();
        *reused = landed_end.max(*reused);
    }

    /// Forgets the times after `limit`, which came from a clock that was ahead. Returns whether there were any.
    pub fn forget_times_after(&mut self, limit: i64) -> bool {
        let mut has_changed = false;
        let mut forget = |time: &mut Option<i64>| {
            has_changed |= time.take_if(|time| *time > limit).is_some();
        };
        for progress in self.partitions.values_mut() {
            forget(&mut progress.watermark);
            forget(&mut progress.read_at);
        }
        if let Some(connector) = &mut self.connector {
            forget(&mut connector.passed);
        }
        has_changed
    }
}

impl LogState for LakeState {
    /// A start is `<partition>_<offset>`. Within an epoch offsets only grow, so one that is behind stays behind.
    fn has_passed(&self, start: &str) -> bool {
        let Some((partition, from)) = start.split_once('_') else {
            return false;
        };
        match (partition.parse(), from.parse::<i64>()) {
            (Ok(partition), Ok(from)) => from < self.next(partition),
            _ => false,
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

    /// A partition whose reading begins now, at `offset`.
    fn at(offset: i64) -> Self {
        Self {
            start: offset,
            next: offset,
            read_at: Some(Timestamp::now().as_millisecond()),
            ..Self::default()
        }
    }
}

impl Connector {
    /// Updates what is `known` of a topic's connector with a change that came from `name` and `database` at `time`.
    #[inline]
    pub fn note(known: &mut Option<Self>, name: &str, database: &str, time: Option<i64>) {
        match known {
            Some(known) if known.name == name && known.database == database => {
                known.passed = known.passed.max(time);
            }
            Some(known) => *known = Self::default(),
            None => {
                *known = Some(Self {
                    name: name.to_owned(),
                    database: database.to_owned(),
                    passed: time,
                });
            }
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

/// Reads a map whose keys are partitions. JSON's keys are text, and inside a flattened struct serde does not turn them
/// into numbers by itself.
fn by_partition<'de, D, T>(deserializer: D) -> Result<BTreeMap<SourcePartition, T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de>,
{
    BTreeMap::<String, T>::deserialize(deserializer)?
        .into_iter()
        .map(|(key, value)| Ok((key.parse().map_err(D::Error::custom)?, value)))
        .collect()
}

#[cfg(test)]
mod tests {
    use crate::commit::{FORMAT_VERSION, versioned_json};
    use crate::lake::LakeManifest;

    #[test]
    fn a_manifest_with_every_field_is_written_as_it_was_read() {
        let stored = concat!(
            r#"{"version":2,"seq":7,"epoch":1,"committed_at":"2024-03-01T10:15:30Z","topic_id":"id","partitions":"#,
            r#"{"-1":{"start":0,"next":1},"9223372036854775807":{"start":2,"next":9,"watermark":5,"#,
            r#""deleted_key":18446744073709551615,"table":"t","leader_epoch":{"epoch":3,"offset":8},"read_at":6,"#,
            r#""is_start_unknown":true,"truncated_at":4,"pause":"why"}},"#,
            r#""cursor":{"z":18446744073709551615,"a":[null,-1,0.5,{}]},"#,
            r#""totals":{"rows":1,"late_rows":2,"dead_letters":3,"files":4,"bytes":5},"#,
            r#""gaps":[{"partition":0,"from":1,"to":2}],"reused":{"0":7},"unmarked":{"t/dt=2":9},"#,
            r#""marked_last":{"t/dt=1":8},"is_partial":true,"connector":{"name":"c","database":"d","passed":5},"#,
            r#""batch":{"directory":"1_0_2_x","files":{"a":"t/a.avro"}},"recent_batches":["b"]}"#,
            "\n"
        );
        let manifest: LakeManifest =
            versioned_json::parse(stored.as_bytes(), FORMAT_VERSION, &"here").unwrap();
        let written = String::from_utf8(versioned_json::to_line(&manifest)).unwrap();
        assert_eq!(written, stored);
    }
}
