//! One module a producer. An envelope finds the changes in a message, whatever its syntax, and converts nothing.

mod canal;
mod debezium;
mod goldengate;
mod kafka_key;
mod maxwell;
mod odata;
mod position;
mod qlik;
mod records;
mod shapes;
mod tombstone;

use std::sync::Arc;

pub use debezium::Placeholder;
pub use odata::{ODataService, is_change_marker, payload_kind};

use super::change::MessageContext;
use super::coerce::{decode_base64, instant_millis, nanos_in};
use super::decoder::{MessagePayload, TypedDocument};
use super::framing::Framing;
use super::plan::RowBuilder;
use super::source_type::SourceType;
use super::syntax::{Node, TokenValue, WriterSchema};
use super::{
    InputKind, Message, MessagePart, NormalizeError, PartitionMemory, Reason, Result, Skipped,
};
use crate::avro::binary::BinaryReader;
use crate::avro::container::Container;
use crate::table::Unit;

/// What envelopes keep between messages.
#[derive(Default)]
pub struct Envelopes {
    pub qlik: qlik::Catalog,
    canal: canal::Shapes,
    keys: kafka_key::KafkaKeys,
}

impl Envelopes {
    pub fn open<'a>(
        &'a self,
        context: &MessageContext<'a>,
        memory: Option<&PartitionMemory>,
        builder: &mut RowBuilder,
    ) -> Result<()> {
        let MessageContext {
            message,
            decoder,
            arena,
            rules,
            allowance,
        } = *context;
        allowance.grant(message.value.or(message.key).map_or(0, <[u8]>::len));
        let Some(value) = message.value else {
            return tombstone::open(context, memory, &self.keys, builder);
        };
        let mut each = |document: TypedDocument<'a, '_>| match embedded_json(context, document) {
            None => self.open_document(context, document, memory, builder),
            Some(bytes) => {
                let payload = MessagePayload {
                    bytes,
                    framing: Framing::Text,
                    part: MessagePart::Value,
                    topic: message.topic,
                };
                decoder.documents(arena, payload, &mut |document| {
                    self.open_document(context, document, memory, builder)
                })
            }
        };
        if let Some(schema) = message.container_schema {
            return decoder.datum(arena, schema, value, &mut each);
        }
        let payload = context.payload(MessagePart::Value, value)?;
        match (payload.framing, rules.input) {
            (Framing::Xml, InputKind::OData) => odata::open_atom(context, value, builder),
            (Framing::QlikEnvelope, InputKind::Qlik) => {
                self.qlik.open_avro(context, value, builder)
            }
            (Framing::Container, _) => self.open_container(context, value, builder),
            _ => decoder.documents(arena, payload, &mut each),
        }
    }

    #[inline]
    fn open_document<'a>(
        &'a self,
        context: &MessageContext<'a>,
        document: TypedDocument<'a, '_>,
        memory: Option<&PartitionMemory>,
        builder: &mut RowBuilder,
    ) -> Result<()> {
        match context.rules.input {
            _ if document.root.is_null() => tombstone::open(context, memory, &self.keys, builder),
            InputKind::Debezium => debezium::open(context, document, &self.keys, builder),
            InputKind::Qlik => self.qlik.open(context, document, builder),
            InputKind::GoldenGate => goldengate::open(context, document, builder),
            InputKind::Maxwell => maxwell::open(context, document, builder),
            InputKind::Canal => canal::open(context, document, &self.canal, builder),
            InputKind::OData => odata::open_json(context, document, builder),
            InputKind::Records => records::open(context, document, &self.keys, builder),
        }
    }

    /// A whole Avro file as one message.
    fn open_container(
        &self,
        context: &MessageContext<'_>,
        bytes: &[u8],
        builder: &mut RowBuilder,
    ) -> Result<()> {
        let damaged = |error: anyhow::Error| Reason::Malformed.because(format!("{error:#}"));
        let mut file = Container::open(bytes).map_err(damaged)?;
        let schema = Arc::new(WriterSchema::parse(file.schema().clone()).map_err(damaged)?);
        builder.skip(Skipped::Other)?;
        while let Some(mut block) = file.next_block().map_err(damaged)? {
            let count = block.count;
            let mut rest = BinaryReader(block.datums().map_err(damaged)?);
            for _ in 0..count {
                let value = Some(rest.take(schema.datum_length(rest.0)?)?);
                let message = Message {
                    value,
                    container_schema: Some(&schema),
                    ..*context.message
                };
                self.open(
                    &MessageContext {
                        message: &message,
                        ..*context
                    },
                    None,
                    builder,
                )?;
            }
        }
        Ok(())
    }
}

/// The JSON in a message that is one string, or bytes. Debezium's outbox router sends its events so.
#[inline]
fn embedded_json<'a>(
    context: &MessageContext<'a>,
    document: TypedDocument<'a, '_>,
) -> Option<&'a [u8]> {
    let bytes = match (document.root.value(), document.source_type) {
        (TokenValue::Text(text), SourceType::Bytes(_)) => decode_base64(context.arena, text)?,
        (TokenValue::Text(text), _) => text.as_bytes(),
        (TokenValue::Bytes(bytes), _) => bytes,
        _ => return None,
    };
    matches!(bytes.trim_ascii_start(), [b'{' | b'[', ..]).then_some(bytes)
}

#[cold]
fn not_from(producer: &str, lacks: &str) -> Box<NormalizeError> {
    Reason::Envelope.because(format!(
        "not a message of {producer}: it has no {lacks}; check the `input` setting"
    ))
}

#[cold]
fn unknown_operation(member: &str) -> Box<NormalizeError> {
    Reason::Envelope.because(format!(
        "`{member}` is not an operation that lakefeed knows"
    ))
}

/// A time that an envelope has as text, in epoch milliseconds. One that cannot be read is an error, not absent.
fn time_in(
    text: Option<&str>,
    member: &str,
    zone: Option<&jiff::tz::TimeZone>,
) -> Result<Option<i64>> {
    let parse = |text| instant_millis(text, zone).ok_or_else(|| not_a_time(member));
    text.map(parse).transpose()
}

/// The same for a time that is a count of `unit`.
#[inline]
fn epoch_in(node: Node<'_>, member: &str, unit: Unit) -> Result<Option<i64>> {
    if node.is_null() {
        return Ok(None);
    }
    let millis = match node.int() {
        Some(count) if unit == Unit::Millis => Some(count),
        Some(count) if unit == Unit::Seconds => count.checked_mul(1_000),
        _ => nanos_in(node, unit)
            .and_then(|nanos| i64::try_from(nanos.ok()?.div_euclid(1_000_000)).ok()),
    };
    millis.map(Some).ok_or_else(|| not_a_time(member))
}

#[cold]
fn not_a_time(member: &str) -> Box<NormalizeError> {
    Reason::Envelope.because(format!("`{member}` is not a time"))
}
