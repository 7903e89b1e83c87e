//! Tells how to read a message or a file, from its first bytes and from its Kafka headers.

use super::{Message, MessagePart, Reason, Result, SchemaId};
use crate::avro::container;

/// The first bytes of Qlik's Avro envelope.
pub(crate) const QLIK_MAGIC: &[u8] = b"atMSG";
pub(crate) const UTF8_BOM: &[u8] = b"\xef\xbb\xbf";
const SINGLE_OBJECT_MAGIC: &[u8] = b"\xc3\x01";

// The Avro reader has limits of its own, and must not refuse a block that holds one message of the largest size.
const _: () = assert!(container::BLOCK_BYTES > super::limits::MESSAGE_BYTES);

/// What the first bytes of a message or a file say it is. Whoever must tell that asks [`Syntax::of`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Syntax {
    /// The very first byte is `{`. Space before it does not count, because binary Avro can start that way.
    JsonObject,
    /// The very first byte is `[`.
    JsonArray,
    /// A `<` comes first, after any UTF-8 byte order mark and white space.
    Xml,
    /// The byte order mark of UTF-16 comes first.
    Utf16,
    /// The id of a schema in a registry comes first.
    SchemaId,
    /// Avro's single-object encoding.
    AvroSingleObject,
    AvroContainer,
    QlikEnvelope,
    /// Any other JSON, plain text, or something unknown.
    Other,
}

impl Syntax {
    /// This many bytes are enough to tell every syntax but XML, which may start with any amount of space.
    pub(crate) const PREFIX_BYTES: usize = QLIK_MAGIC.len();

    #[inline]
    pub(crate) fn of(bytes: &[u8]) -> Self {
        match bytes {
            [b'{', ..] => Self::JsonObject,
            [0 | 1, ..] => Self::SchemaId,
            [b'[', ..] => Self::JsonArray,
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Self::Utf16,
            _ if bytes.starts_with(SINGLE_OBJECT_MAGIC) => Self::AvroSingleObject,
            _ if bytes.starts_with(container::MAGIC) => Self::AvroContainer,
            _ if bytes.starts_with(QLIK_MAGIC) => Self::QlikEnvelope,
            _ => match bytes
                .strip_prefix(UTF8_BOM)
                .unwrap_or(bytes)
                .trim_ascii_start()
            {
                [b'<', ..] => Self::Xml,
                _ => Self::Other,
            },
        }
    }
}

/// How to read the key or the value of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Framing<'a> {
    /// JSON, or plain text in a key.
    Text,
    /// XML, in any encoding. Only XML may be in UTF-16.
    Xml,
    /// The id of a schema in a registry, and the body that was written with that schema.
    Registered(SchemaId, &'a [u8]),
    /// Avro's single-object encoding, from its fingerprint on.
    SingleObject(&'a [u8]),
    /// A whole Avro file.
    Container,
    QlikEnvelope,
}

impl<'a> Framing<'a> {
    /// Tells the framing of `bytes`, which are this `part` of `message`. If a header names the schema, all of `bytes`
    /// are the body, whatever they start with.
    #[inline]
    pub(crate) fn of(message: &Message<'_>, part: MessagePart, bytes: &'a [u8]) -> Result<Self> {
        if message.headers.is_some()
            && let Some(id) = id_in_headers(message, part)?
        {
            return Ok(Self::Registered(id, bytes));
        }
        Self::of_bytes(bytes)
    }

    #[inline]
    pub(crate) fn of_bytes(bytes: &'a [u8]) -> Result<Self> {
        Ok(match Syntax::of(bytes) {
            Syntax::JsonObject | Syntax::JsonArray | Syntax::Other => Self::Text,
            Syntax::Xml | Syntax::Utf16 => Self::Xml,
            Syntax::SchemaId => {
                let (id, body) = id_in_prefix(bytes)?;
                Self::Registered(id, body)
            }
            Syntax::AvroSingleObject => Self::SingleObject(&bytes[SINGLE_OBJECT_MAGIC.len()..]),
            Syntax::AvroContainer => Self::Container,
            Syntax::QlikEnvelope => Self::QlikEnvelope,
        })
    }
}

/// Finds the schema id that Confluent's or Apicurio's serializer has put in a header.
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
                .map_err(|_| unknown_framing())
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

/// Splits `bytes` into a schema id and the body after it.
///
/// No registry gives out the id 0, so five zeros can only be the start of Apicurio's id of eight bytes.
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
    framed.ok_or_else(unknown_framing)
}

#[cold]
fn unknown_framing() -> Box<super::NormalizeError> {
    Reason::Malformed.because("the schema id is cut off or in an unknown framing")
}
