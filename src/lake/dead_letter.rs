//! Rejected messages, kept whole as JSON lines. Every later release must be able to read this form.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::commit::versioned_json;
use crate::error::Result;
use crate::normalize::{Headers, Message, Rejection, Stamp};
use crate::storage::Location;

/// The name of the directory, and of the table, that holds the dead letters.
pub(crate) const DEAD_LETTERS: &str = "dead_letters";
const FORMAT_VERSION: u32 = 1;

/// A rejected message, with where it came from and why it was rejected. It holds enough to replay the message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadLetter<'a> {
    pub version: u32,
    /// When the message was rejected, in whole seconds.
    pub rejected_at: Timestamp,
    pub pipeline: Option<String>,
    pub topic: Option<String>,
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    /// The file or URL of a message that did not come from Kafka.
    pub source: Option<String>,
    /// The message's own time, in epoch milliseconds.
    pub timestamp: i64,
    /// The `meta_order` that its rows get when it is replayed, in epoch microseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order: Option<i64>,
    pub reason: String,
    pub column: Option<String>,
    pub detail: String,
    pub key: Option<Base64<'a>>,
    pub value: Option<Base64<'a>>,
    pub headers: Vec<DeadLetterHeader<'a>>,
}

/// One Kafka header of a rejected message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadLetterHeader<'a> {
    pub name: String,
    pub value: Option<Base64<'a>>,
}

/// Bytes that are stored as base64 text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Base64<'a>(pub Cow<'a, [u8]>);

impl<'a> DeadLetter<'a> {
    /// Makes the letter for a rejected message. The caller adds what a `Message` does not tell: `pipeline` and `headers`,
    /// or `source`.
    pub fn new(message: &Message<'a>, rejection: &Rejection, now: Timestamp) -> Self {
        Self {
            version: FORMAT_VERSION,
            rejected_at: Timestamp::from_second(now.as_second()).unwrap_or(now),
            pipeline: None,
            topic: message.topic.map(str::to_owned),
            partition: message.partition,
            offset: message.offset,
            source: None,
            timestamp: message.time,
            order: if let Stamp::Exactly(order) = message.stamp {
                order
            } else {
                None
            },
            reason: rejection.reason.label().to_owned(),
            column: rejection.column.clone(),
            detail: rejection.detail.clone(),
            key: message.key.map(Base64::from),
            value: message.value.map(Base64::from),
            headers: Vec::new(),
        }
    }

    /// The letter as it is stored: one line of JSON, with its newline.
    pub fn to_line(&self) -> Vec<u8> {
        versioned_json::to_line(self)
    }

    /// Reads one line of `file`.
    pub fn parse(line: &[u8], file: &Location) -> Result<Self> {
        versioned_json::parse(
            line,
            FORMAT_VERSION,
            &format_args!("a dead letter in {file}"),
        )
    }
}

impl Headers for DeadLetter<'_> {
    fn header(&self, index: usize) -> Option<(&[u8], Option<&[u8]>)> {
        self.headers.get(index).map(|header| {
            (
                header.name.as_bytes(),
                header.value.as_ref().map(|value| &*value.0),
            )
        })
    }
}

impl<'a> From<&'a [u8]> for Base64<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self(Cow::Borrowed(bytes))
    }
}

impl Serialize for Base64<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&base64_simd::STANDARD.encode_to_string(&self.0))
    }
}

impl<'de> Deserialize<'de> for Base64<'_> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = base64_simd::STANDARD.decode_to_vec(String::deserialize(deserializer)?);
        Ok(Self(Cow::Owned(bytes.map_err(serde::de::Error::custom)?)))
    }
}
