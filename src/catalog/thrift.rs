//! Thrift's binary protocol, as a tree. A struct that is read and sent back keeps the fields that mean nothing here.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use bytes::BufMut;
use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncReadExt};

const VERSION: u32 = 0x8001_0000;
const CALL: u32 = 1;
const REPLY: u32 = 2;
const EXCEPTION: u32 = 3;
const DEPTH: usize = 32;
const LONGEST: u32 = 64 << 20;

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

/// The tags are Thrift's codes for types.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Scalar {
        tag: u8,
        bytes: Vec<u8>,
    },
    Struct(Fields),
    Map {
        tags: [u8; 2],
        entries: Vec<(Self, Self)>,
    },
    List {
        tag: u8,
        item_tag: u8,
        items: Vec<Self>,
    },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fields(pub BTreeMap<i16, Value>);

impl Fields {
    pub fn with(mut self, id: i16, value: impl Into<Value>) -> Self {
        self.0.insert(id, value.into());
        self
    }

    /// Like the others, empty if the field is absent.
    pub fn text(&self, id: i16) -> &str {
        self.0.get(&id).map_or("", Value::text)
    }

    pub fn fields(&self, id: i16) -> Self {
        self.0.get(&id).map(Value::fields).unwrap_or_default()
    }

    pub fn list(&self, id: i16) -> &[Value] {
        if let Some(Value::List { items, .. }) = self.0.get(&id) {
            items
        } else {
            &[]
        }
    }

    pub fn map(&self, id: i16) -> BTreeMap<String, String> {
        let Some(Value::Map { entries, .. }) = self.0.get(&id) else {
            return BTreeMap::new();
        };
        entries
            .iter()
            .map(|(key, value)| (key.text().to_owned(), value.text().to_owned()))
            .collect()
    }
}

impl Value {
    pub fn texts(texts: impl IntoIterator<Item = String>) -> Self {
        Self::List {
            tag: LIST,
            item_tag: TEXT,
            items: texts.into_iter().map(|text| text.as_str().into()).collect(),
        }
    }

    pub fn structs(structs: impl IntoIterator<Item = Fields>) -> Self {
        Self::List {
            tag: LIST,
            item_tag: STRUCT,
            items: structs.into_iter().map(Self::Struct).collect(),
        }
    }

    pub fn text(&self) -> &str {
        if let Self::Scalar { tag: TEXT, bytes } = self {
            str::from_utf8(bytes).unwrap_or_default()
        } else {
            ""
        }
    }

    pub fn fields(&self) -> Fields {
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

    fn put(&self, out: &mut Vec<u8>) {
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
                    value.put(out);
                }
                out.put_u8(STOP);
            }
            Self::Map { tags, entries } => {
                out.put_slice(tags);
                out.put_u32(entries.len() as u32);
                entries
                    .iter()
                    .flat_map(|(key, value)| [key, value])
                    .for_each(|value| value.put(out));
            }
            Self::List {
                item_tag, items, ..
            } => {
                out.put_u8(*item_tag);
                out.put_u32(items.len() as u32);
                items.iter().for_each(|item| item.put(out));
            }
        }
    }
}

pub fn call(method: &str, arguments: Fields) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_u32(VERSION | CALL);
    Value::from(method).put(&mut out);
    out.put_i32(0);
    Value::Struct(arguments).put(&mut out);
    out
}

/// Field 0 is the result, and any other an exception that the method declares.
pub async fn reply(input: &mut (impl AsyncRead + Unpin + Send)) -> Result<Fields> {
    let kind = input.read_u32().await? ^ VERSION;
    ensure!(
        kind == REPLY || kind == EXCEPTION,
        "the answer is not Thrift's binary protocol"
    );
    take(input, TEXT, 0).await?;
    input.read_i32().await?;
    let fields = take(input, STRUCT, 0).await?.fields();
    ensure!(kind == REPLY, "{}", fields.text(1));
    Ok(fields)
}

fn take<R: AsyncRead + Unpin + Send>(
    input: &mut R,
    tag: u8,
    depth: usize,
) -> BoxFuture<'_, Result<Value>> {
    Box::pin(async move {
        ensure!(depth < DEPTH, "the answer is nested too deeply");
        let length = match tag {
            BOOL | BYTE => 1,
            I16 => 2,
            I32 => 4,
            DOUBLE | I64 => 8,
            TEXT => take_length(input).await?,
            STRUCT => {
                let mut fields = Fields::default();
                while let tag @ 1.. = input.read_u8().await? {
                    fields
                        .0
                        .insert(input.read_i16().await?, take(input, tag, depth + 1).await?);
                }
                return Ok(Value::Struct(fields));
            }
            MAP => {
                let (tags, mut entries) = (input.read_u16().await?.to_be_bytes(), Vec::new());
                for _ in 0..take_length(input).await? {
                    entries.push((
                        take(input, tags[0], depth + 1).await?,
                        take(input, tags[1], depth + 1).await?,
                    ));
                }
                return Ok(Value::Map { tags, entries });
            }
            SET | LIST => {
                let (item_tag, mut items) = (input.read_u8().await?, Vec::new());
                for _ in 0..take_length(input).await? {
                    items.push(take(input, item_tag, depth + 1).await?);
                }
                return Ok(Value::List {
                    tag,
                    item_tag,
                    items,
                });
            }
            _ => bail!("the answer has a value of unknown type {tag}"),
        };
        let mut bytes = vec![0; length];
        input.read_exact(&mut bytes).await?;
        Ok(Value::Scalar { tag, bytes })
    })
}

pub async fn take_length(input: &mut (impl AsyncRead + Unpin)) -> Result<usize> {
    let length = input.read_u32().await?;
    ensure!(length <= LONGEST, "the answer has an impossible length");
    Ok(length as usize)
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Scalar {
            tag: TEXT,
            bytes: text.into(),
        }
    }
}

impl From<bool> for Value {
    fn from(value: bool) -> Self {
        Self::Scalar {
            tag: BOOL,
            bytes: vec![value.into()],
        }
    }
}

impl From<i16> for Value {
    fn from(value: i16) -> Self {
        Self::Scalar {
            tag: I16,
            bytes: value.to_be_bytes().into(),
        }
    }
}

impl From<i32> for Value {
    fn from(value: i32) -> Self {
        Self::Scalar {
            tag: I32,
            bytes: value.to_be_bytes().into(),
        }
    }
}

impl From<Fields> for Value {
    fn from(fields: Fields) -> Self {
        Self::Struct(fields)
    }
}

impl From<BTreeMap<String, String>> for Value {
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

    fn read(bytes: &[u8]) -> Result<Fields> {
        futures::executor::block_on(reply(&mut { bytes }))
    }

    fn sample() -> (Fields, Vec<u8>) {
        let inner = Fields::default()
            .with(1, true)
            .with(2, -1_i16)
            .with(3, BTreeMap::from([("a".into(), "é".into())]));
        let fields = Fields::default()
            .with(0, Value::structs([inner]))
            .with(7, Value::texts(["x".into()]))
            .with(9, 5);
        let mut bytes = call("method", fields.clone());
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
