//! What a Kafka key's or value's headers and first bytes say of how to read it.

use super::syntax::xml;
use super::{Message, MessagePart, Reason, Result, SchemaId};
use crate::avro::container;

/// Qlik's Avro envelope starts with this.
pub const QLIK_MAGIC: &[u8] = b"atMSG";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing<'a> {
    /// JSON, or plain text in a key.
    Text,
    Xml,
    /// A body whose schema is in a registry.
    Registered(SchemaId, &'a [u8]),
    /// Avro's single-object encoding, from its fingerprint on.
    SingleObject(&'a [u8]),
    /// A whole Avro file.
    Container,
    QlikEnvelope,
}

impl<'a> Framing<'a> {
    /// Of `bytes`, which are this `part` of `message`. A header outranks the first bytes, which are then the body's.
    #[inline]
    pub fn of(message: &Message<'_>, part: MessagePart, bytes: &'a [u8]) -> Result<Self> {
        if message.headers.is_some()
            && let Some(id) = id_in_headers(message, part)?
        {
            return Ok(Self::Registered(id, bytes));
        }
        Self::of_bytes(bytes)
    }

    #[inline]
    pub fn of_bytes(bytes: &'a [u8]) -> Result<Self> {
        Ok(match bytes {
            [b'{', ..] => Self::Text,
            [0 | 1, ..] => {
                let (id, body) = id_in_prefix(bytes)?;
                Self::Registered(id, body)
            }
            [0xc3, 1, rest @ ..] => Self::SingleObject(rest),
            _ if bytes.starts_with(container::MAGIC) => Self::Container,
            _ if bytes.starts_with(QLIK_MAGIC) => Self::QlikEnvelope,
            _ if xml::is_xml(bytes) => Self::Xml,
            _ => Self::Text,
        })
    }
}

fn id_in_headers(message: &Message<'_>, part: MessagePart) -> Result<Option<SchemaId>> {
    let (confluent, apicurio): (&[u8], &[u8]) = match part {
        MessagePart::Key => (b"__key_schema_id", b"apicurio.key."),
        MessagePart::Value => (b"__value_schema_id", b"apicurio.value."),
    };
    let mut id = None;
    for (name, value) in message.headers() {
        let number = || {
            value
                .try_into()
                .map(u64::from_be_bytes)
                .map_err(|_| unknown())
        };
        match name.strip_prefix(apicurio) {
            Some(b"globalId") => id = Some(SchemaId::Global(number()?)),
            Some(b"contentId") => id = Some(SchemaId::Content(number()?)),
            Some(b"encoding") if value == b"JSON" => {
                return Err(Reason::Schema
                    .because("the message is in Avro's JSON encoding; set `apicurio.registry.avro.encoding=BINARY`"));
            }
            None if name == confluent => id = Some(id_in_prefix(value)?.0),
            _ => {}
        }
    }
    Ok(id)
}

/// No registry gives out the id 0, so five zeros can only start Apicurio's id of eight bytes.
#[inline]
fn id_in_prefix(bytes: &[u8]) -> Result<(SchemaId, &[u8])> {
    let framed = match bytes {
        [0, rest @ ..] if rest.starts_with(&[0; 4]) => rest
            .split_first_chunk()
            .map(|(id, body)| (SchemaId::Long(u64::from_be_bytes(*id)), body)),
        [0, rest @ ..] => rest
            .split_first_chunk()
            .map(|(id, body)| (SchemaId::Id(u32::from_be_bytes(*id)), body)),
        [1, rest @ ..] => rest
            .split_first_chunk()
            .map(|(guid, body)| (SchemaId::Guid(uuid::Uuid::from_bytes(*guid)), body)),
        _ => None,
    };
    framed.ok_or_else(unknown)
}

#[cold]
fn unknown() -> Box<super::NormalizeError> {
    Reason::Malformed.because("the schema id is cut off or in an unknown framing")
}
