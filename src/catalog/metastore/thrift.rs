//! Thrift's binary protocol, read into a tree of values.
//!
//! Unlike generated structs, a tree keeps the fields that lakefeed does not know. So a table that is read, changed and
//! sent back loses nothing that a later Hive has added.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use bytes::BufMut;
use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncReadExt};

/// The field of a reply that holds the method's result. Any other field is an exception that the method declares.
pub(crate) const RESULT: i16 = 0;
/// The field of an exception that holds its message.
pub(crate) const EXCEPTION_MESSAGE: i16 = 1;

const VERSION: u32 = 0x8001_0000;
const CALL: u32 = 1;
const REPLY: u32 = 2;
const EXCEPTION: u32 = 3;
const MAX_DEPTH: usize = 32;
const MAX_LENGTH: u32 = 64 << 20;

// The tags by which Thrift marks the type of a value.
const STOP: u8 = 0;
const BOOL: u8 = 2;
const BYTE: u8 = 3;
const DOUBLE: u8 = 4;
const I16: u8 = 6;
const I32: u8 = 8;
const I64: u8 = 10;
const TEXT: u8 = 11;
const STRUCT: u8 = 12;
const MAP: u8 = 13;
const SET: u8 = 14;
const LIST: u8 = 15;

/// Any Thrift value, with the tags that are needed to write it back as it was read.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ThriftValue {
    /// A number, a boolean or a string, as its bytes.
    Scalar {
        tag: u8,
        bytes: Vec<u8>,
    },
    Struct(Fields),
    Map {
        tags: [u8; 2],
        entries: Vec<(Self, Self)>,
    },
    /// A list or a set.
    List {
        tag: u8,
        item_tag: u8,
        items: Vec<Self>,
    },
}

/// The fields of a Thrift struct, by their ids. The getters give an empty value for a field that is absent.
///
/// A hash of the `Debug` output is stored in the metastore, so a change to that output has every table altered once.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Fields(pub BTreeMap<i16, ThriftValue>);

impl Fields {
    pub(crate) fn with(mut self, id: i16, value: impl Into<ThriftValue>) -> Self {
        self.0.insert(id, value.into());
        self
    }

    /// The field as a string.
    pub(crate) fn text(&self, id: i16) -> &str {
        self.0.get(&id).map_or("", ThriftValue::text)
    }

    pub(crate) fn fields(&self, id: i16) -> Self {
        self.0.get(&id).map(ThriftValue::fields).unwrap_or_default()
    }

    pub(crate) fn list(&self, id: i16) -> &[ThriftValue] {
        if let Some(ThriftValue::List { items, .. }) = self.0.get(&id) {
            items
        } else {
            &[]
        }
    }

    pub(crate) fn map(&self, id: i16) -> BTreeMap<String, String> {
        let Some(ThriftValue::Map { entries, .. }) = self.0.get(&id) else {
            return BTreeMap::new();
        };
        entries
            .iter()
            .map(|(key, value)| (key.text().to_owned(), value.text().to_owned()))
            .collect()
    }
}

impl ThriftValue {
    pub(crate) fn texts(texts: impl IntoIterator<Item = String>) -> Self {
        Self::List {
            tag: LIST,
            item_tag: TEXT,
            items: texts.into_iter().map(|text| text.as_str().into()).collect(),
        }
    }

    pub(crate) fn structs(structs: impl IntoIterator<Item = Fields>) -> Self {
        Self::List {
            tag: LIST,
            item_tag: STRUCT,
            items: structs.into_iter().map(Self::Struct).collect(),
        }
    }

    pub(crate) fn text(&self) -> &str {
        if let Self::Scalar { tag: TEXT, bytes } = self {
            str::from_utf8(bytes).unwrap_or_default()
        } else {
            ""
        }
    }

    pub(crate) fn fields(&self) -> Fields {
        if let Self::Struct(fields) = self {
            fields.clone()
        } else {
            Fields::default()
        }
    }

    fn tag(&self) -> u8 {
        match self {
            Self::Scalar { tag, .. } | Self::List { tag, .. } => *tag,
            Self::Struct(_) => STRUCT,
            Self::Map { .. } => MAP,
        }
    }

    fn write_to(&self, out: &mut Vec<u8>) {
        match self {
            Self::Scalar { tag, bytes } => {
                if *tag == TEXT {
                    out.put_u32(bytes.len() as u32);
                }
                out.put_slice(bytes);
            }
            Self::Struct(Fields(fields)) => {
                for (id, value) in fields {
                    out.put_u8(value.tag());
                    out.put_i16(*id);
                    value.write_to(out);
                }
                out.put_u8(STOP);
            }
            Self::Map { tags, entries } => {
                out.put_slice(tags);
                out.put_u32(entries.len() as u32);
                for (key, value) in entries {
                    key.write_to(out);
                    value.write_to(out);
                }
            }
            Self::List {
                item_tag, items, ..
            } => {
                out.put_u8(*item_tag);
                out.put_u32(items.len() as u32);
                for item in items {
                    item.write_to(out);
                }
            }
        }
    }
}

/// Encodes a call of `method`.
pub(crate) fn encode_call(method: &str, arguments: Fields) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_u32(VERSION | CALL);
    ThriftValue::from(method).write_to(&mut out);
    // Calls are made one at a time, so their sequence numbers need not differ.
    out.put_i32(0);
    ThriftValue::Struct(arguments).write_to(&mut out);
    out
}

/// Reads the reply to a call. It holds either [`RESULT`] or one of the method's exceptions, or nothing if the method
/// has no result.
pub(crate) async fn read_reply(input: &mut (impl AsyncRead + Unpin + Send)) -> Result<Fields> {
    let kind = input.read_u32().await? ^ VERSION;
    ensure!(
        kind == REPLY || kind == EXCEPTION,
        "the answer is not Thrift's binary protocol"
    );
    // The method's name and the sequence number are skipped.
    read_value(input, TEXT, 0).await?;
    input.read_i32().await?;
    let fields = read_value(input, STRUCT, 0).await?.fields();
    ensure!(kind == REPLY, "{}", fields.text(EXCEPTION_MESSAGE));
    Ok(fields)
}

fn read_value<R: AsyncRead + Unpin + Send>(
    input: &mut R,
    tag: u8,
    depth: usize,
) -> BoxFuture<'_, Result<ThriftValue>> {
    Box::pin(async move {
        ensure!(depth < MAX_DEPTH, "the answer is nested too deeply");
        let length = match tag {
            BOOL | BYTE => 1,
            I16 => 2,
            I32 => 4,
            DOUBLE | I64 => 8,
            TEXT => read_length(input).await?,
            STRUCT => {
                let mut fields = Fields::default();
                loop {
                    let tag = input.read_u8().await?;
                    if tag == STOP {
                        break;
                    }
                    let id = input.read_i16().await?;
                    fields
                        .0
                        .insert(id, read_value(input, tag, depth + 1).await?);
                }
                return Ok(ThriftValue::Struct(fields));
            }
            MAP => {
                let tags = input.read_u16().await?.to_be_bytes();
                let mut entries = Vec::new();
                for _ in 0..read_length(input).await? {
                    entries.push((
                        read_value(input, tags[0], depth + 1).await?,
                        read_value(input, tags[1], depth + 1).await?,
                    ));
                }
                return Ok(ThriftValue::Map { tags, entries });
            }
            SET | LIST => {
                let item_tag = input.read_u8().await?;
                let mut items = Vec::new();
                for _ in 0..read_length(input).await? {
                    items.push(read_value(input, item_tag, depth + 1).await?);
                }
                return Ok(ThriftValue::List {
                    tag,
                    item_tag,
                    items,
                });
            }
            _ => bail!("the answer has a value of unknown type {tag}"),
        };
        let mut bytes = vec![0; length];
        input.read_exact(&mut bytes).await?;
        Ok(ThriftValue::Scalar { tag, bytes })
    })
}

/// Reads a length or a count, and refuses one so large that it cannot be meant.
pub(crate) async fn read_length(input: &mut (impl AsyncRead + Unpin)) -> Result<usize> {
    let length = input.read_u32().await?;
    ensure!(length <= MAX_LENGTH, "the answer has an impossible length");
    Ok(length as usize)
}

impl From<&str> for ThriftValue {
    fn from(text: &str) -> Self {
        Self::Scalar {
            tag: TEXT,
            bytes: text.into(),
        }
    }
}

impl From<bool> for ThriftValue {
    fn from(value: bool) -> Self {
        Self::Scalar {
            tag: BOOL,
            bytes: vec![value.into()],
        }
    }
}

impl From<i16> for ThriftValue {
    fn from(value: i16) -> Self {
        Self::Scalar {
            tag: I16,
            bytes: value.to_be_bytes().into(),
        }
    }
}

impl From<i32> for ThriftValue {
    fn from(value: i32) -> Self {
        Self::Scalar {
            tag: I32,
            bytes: value.to_be_bytes().into(),
        }
    }
}

impl From<Fields> for ThriftValue {
    fn from(fields: Fields) -> Self {
        Self::Struct(fields)
    }
}

impl From<BTreeMap<String, String>> for ThriftValue {
    fn from(map: BTreeMap<String, String>) -> Self {
        let entries = map
            .iter()
            .map(|(key, value)| (key.as_str().into(), value.as_str().into()))
            .collect();
        Self::Map {
            tags: [TEXT; 2],
            entries,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(mut bytes: &[u8]) -> Result<Fields> {
        futures::executor::block_on(read_reply(&mut bytes))
    }

    fn sample() -> (Fields, Vec<u8>) {
        let inner = Fields::default()
            .with(1, true)
            .with(2, -1_i16)
            .with(3, BTreeMap::from([("a".into(), "é".into())]));
        let fields = Fields::default()
            .with(0, ThriftValue::structs([inner]))
            .with(7, ThriftValue::texts(["x".into()]))
            .with(9, 5);
        let mut bytes = encode_call("method", fields.clone());
        bytes[3] = REPLY as u8;
        (fields, bytes)
    }

    #[test]
    fn a_struct_comes_back_as_it_went() {
        let (fields, bytes) = sample();
        assert_eq!(read(&bytes).unwrap(), fields);
        assert!((0..bytes.len()).all(|end| read(&bytes[..end]).is_err()));
    }

    proptest! {
        #[test]
        fn a_changed_byte_never_panics(place: prop::sample::Index, byte: u8) {
            let (_, mut bytes) = sample();
            *place.get_mut(&mut bytes) = byte;
            let _ = read(&bytes);
        }
    }
}
