//! The input of the normalizer: one message, and what is remembered of the messages before it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::syntax::WriterSchema;

/// A Kafka message, or one record or document of a file.
#[derive(Clone, Copy, Debug, Default)]
pub struct Message<'a> {
    pub key: Option<&'a [u8]>,
    /// A message without a value is a tombstone.
    pub value: Option<&'a [u8]>,
    /// Leave this `None` for a message without headers, which saves looking through them.
    pub headers: Option<&'a dyn Headers>,
    /// The schema of the Avro container file, when `value` is one datum out of such a file.
    pub container_schema: Option<&'a Arc<WriterSchema>>,
    pub topic: Option<&'a str>,
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    /// The `meta_row` of the first row. It is above 0 when a large document is passed in several parts.
    pub first_row: i32,
    /// The `meta_time` for a change that has no time of its own, in epoch milliseconds.
    pub time: i64,
    /// Whether `time` is Kafka's timestamp, rather than a stand-in from our own clock.
    pub is_timestamped: bool,
    /// The time on our own clock, in epoch milliseconds. Without it, any time of sending that a producer states is
    /// believed.
    pub now: Option<i64>,
    pub stamp: Stamp,
}

/// How a message's rows get their `meta_order`.
#[derive(Clone, Copy, Debug)]
pub enum Stamp {
    /// Each row gets its time of sending, but no less than this value or the `meta_order` of its partition's previous
    /// row.
    After(Option<i64>),
    /// All rows get this value. It is `None` for a dead letter from release 0.1.0, which recorded none.
    Exactly(Option<i64>),
}

impl Default for Stamp {
    fn default() -> Self {
        Self::After(None)
    }
}

/// Gives access to a Kafka message's headers without copying them.
pub trait Headers: std::fmt::Debug {
    /// Returns the name and the value of a header, or `None` if `index` is past the last one.
    fn header(&self, index: usize) -> Option<(&[u8], Option<&[u8]>)>;
}

/// The key or the value of a message. Each has its own schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MessagePart {
    Key,
    Value,
}

impl<'a> Message<'a> {
    /// The names and values of the headers that have a value, in order.
    pub(super) fn headers(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
        let headers = self.headers;
        (0..)
            .map_while(move |index| headers?.header(index))
            .filter_map(|(name, value)| Some((name, value?)))
    }

    pub(super) fn key_hash(&self) -> Option<u64> {
        self.key.map(xxhash_rust::xxh3::xxh3_64)
    }
}

/// What must be known of a Kafka partition's earlier messages to read its next one. It is committed with the offset.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionMemory {
    /// A hash of the Kafka key, if the previous message was a delete. A tombstone with that key only repeats the
    /// delete.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deleted_key: Option<u64>,
    /// The table of the latest row. A tombstone does not name its table, so it goes to this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    /// Whether rows have gone to several tables, so that `table` says nothing about a tombstone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub mixed: bool,
    /// The `meta_order` of the latest row or dead letter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order: Option<i64>,
}
