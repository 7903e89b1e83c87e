//! What goes into the normalizer.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::syntax::WriterSchema;

#[derive(Clone, Copy, Debug, Default)]
pub struct Message<'a> {
    pub key: Option<&'a [u8]>,
    /// `None` is a tombstone.
    pub value: Option<&'a [u8]>,
    /// `None` if there are none.
    pub headers: Option<&'a dyn Headers>,
    /// Set when `value` is one bare datum out of an Avro container file.
    pub container_schema: Option<&'a Arc<WriterSchema>>,
    pub topic: Option<&'a str>,
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    /// The `meta_row` of the first row: not 0 when a large document is fed in parts.
    pub first_row: i32,
    /// `meta_time` in epoch milliseconds for a change that has no time of its own.
    pub time: i64,
    /// Whether `time` is Kafka's timestamp, rather than a stand-in from our own clock.
    pub is_timestamped: bool,
    /// Our own clock, in epoch milliseconds. Without it any time of sending is believed.
    pub now: Option<i64>,
    pub stamp: Stamp,
}

/// How a message's rows get their `meta_order`.
#[derive(Clone, Copy, Debug)]
pub enum Stamp {
    /// From their time of sending, but no lower than this stamp, nor than that of their partition's previous row.
    After(Option<i64>),
    /// They have this one. A dead letter of release 0.1.0 has none.
    Exactly(Option<i64>),
}

impl Default for Stamp {
    fn default() -> Self {
        Self::After(None)
    }
}

/// A Kafka message's headers, read where they lie.
pub trait Headers: std::fmt::Debug {
    /// The name and the value of a header, or `None` past the last.
    fn header(&self, index: usize) -> Option<(&[u8], Option<&[u8]>)>;
}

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

/// What a Kafka partition's earlier messages mean for its next one. It is committed with the offset.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionMemory {
    /// A hash of the Kafka key, if the previous message was a delete.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deleted_key: Option<u64>,
    /// The table of the latest row: a tombstone does not name its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    /// Whether rows have gone to several tables, so that `table` says nothing about a tombstone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub mixed: bool,
    /// The `meta_order` of the latest row or dead letter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order: Option<i64>,
}
