//! Finds the changes in a message. There is one module for each producer.
//!
//! An envelope is what a producer writes around a row: the operation, the table, the time and so on. Each module reads
//! its producer's envelope from a decoded document, whatever the syntax was, and passes a `RowChange` to the row
//! builder. None of them converts a value.

mod canal;
mod debezium;
mod derived_types;
mod goldengate;
mod kafka_key;
mod maxwell;
mod odata;
mod position;
mod qlik;
mod records;
mod timestamps;
mod tombstone;

use std::sync::Arc;

pub(crate) use debezium::Placeholder;
pub(crate) use odata::{
    ODataService, error_message as odata_error_message, is_change_marker, payload_kind,
};

use super::coerce::decode_base64;
use super::context::MessageContext;
use super::decoder::{MessagePayload, TypedDocument};
use super::framing::{Framing, Syntax};
use super::limits::Allowance;
use super::plan::RowBuilder;
use super::source_type::SourceType;
use super::syntax::{TokenValue, WriterSchema};
use super::{
    InputKind, Message, MessagePart, NormalizeError, PartitionMemory, Reason, Result, Skipped,
};
use crate::avro::binary::BinaryReader;
use crate::avro::container::Container;

/// Passes each message to the module of its producer, and holds what those modules keep between messages.
#[derive(Default)]
pub(crate) struct EnvelopeReader {
    pub qlik: qlik::QlikReader,
    canal_types: canal::CanalTypeCache,
    keys: kafka_key::KafkaKeyReader,
}

impl EnvelopeReader {
    /// Passes every change in the message to `builder`.
    #[inline]
    pub(crate) fn read<'a>(
        &'a self,
        context: &MessageContext<'a>,
        memory: Option<&PartitionMemory>,
        builder: &mut RowBuilder,
    ) -> Result<()> {
        let outcome = self.read_message(context, memory, builder);
        if context.rules.input == InputKind::Qlik
            && !matches!(&outcome, Err(error) if matches!(**error, NormalizeError::Need(_)))
        {
            self.qlik.end_message();
        }
        outcome
    }

    fn read_message<'a>(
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
            return tombstone::read(context, memory, &self.keys, builder);
        };
        let mut visit = |document: TypedDocument<'a, '_>| {
            let Some(bytes) = embedded_json(context, document) else {
                return self.read_document(context, document, memory, builder);
            };
            let payload = MessagePayload {
                bytes,
                framing: Framing::Text,
                part: MessagePart::Value,
                topic: message.topic,
            };
            decoder.decode(arena, payload, &mut |document| {
                self.read_document(context, document, memory, builder)
            })
        };
        if let Some(schema) = message.container_schema {
            return decoder.decode_datum(arena, schema, value, &mut visit);
        }
        let payload = context.payload(MessagePart::Value, value)?;
        match (payload.framing, rules.input) {
            (Framing::Xml, InputKind::OData) => odata::read_atom(context, value, builder),
            (Framing::QlikEnvelope, InputKind::Qlik) => {
                self.qlik.read_avro_envelope(context, value, builder)
            }
            (Framing::Container, _) => self.read_container(context, value, builder),
            _ => decoder.decode(arena, payload, &mut visit),
        }
    }

    #[inline]
    fn read_document<'a>(
        &'a self,
        context: &MessageContext<'a>,
        document: TypedDocument<'a, '_>,
        memory: Option<&PartitionMemory>,
        builder: &mut RowBuilder,
    ) -> Result<()> {
        // The row builder checks this for each row, but a message can also hold endless documents that give none.
        if !context.allowance.covers(0, context.arena.allocated_bytes()) {
            return Err(Reason::Limit.because(Allowance::EXCEEDED));
        }
        if document.root.is_null() {
            return tombstone::read(context, memory, &self.keys, builder);
        }
        match context.rules.input {
            InputKind::Debezium => debezium::read(context, document, &self.keys, builder),
            InputKind::Qlik => self.qlik.read(context, document, builder),
            InputKind::GoldenGate => goldengate::read(context, document, builder),
            InputKind::Maxwell => maxwell::read(context, document, builder),
            InputKind::Canal => canal::read(context, document, &self.canal_types, builder),
            InputKind::OData => odata::read_json(context, document, builder),
            InputKind::Records => records::read(context, document, &self.keys, builder),
        }
    }

    /// Reads a message that is a whole Avro file, as if each of its datums were a message.
    fn read_container(
        &self,
        context: &MessageContext<'_>,
        bytes: &[u8],
        builder: &mut RowBuilder,
    ) -> Result<()> {
        let damaged = |error: anyhow::Error| Reason::Malformed.because(format!("{error:#}"));
        let mut file = Container::open(bytes).map_err(damaged)?;
        let schema = Arc::new(WriterSchema::parse(file.schema().clone()).map_err(damaged)?);
        // This is the outcome only if the file turns out to have no rows.
        builder.skip(Skipped::Other)?;
        while let Some(mut block) = file.next_block().map_err(damaged)? {
            let count = block.count;
            let mut rest = BinaryReader(block.datums().map_err(damaged)?);
            for _ in 0..count {
                let message = Message {
                    value: Some(rest.take(schema.datum_length(rest.0)?)?),
                    container_schema: Some(&schema),
                    ..*context.message
                };
                let context = MessageContext {
                    message: &message,
                    ..*context
                };
                self.read_message(&context, None, builder)?;
            }
        }
        Ok(())
    }
}

/// Returns the JSON inside a document that is only a string or bytes. Debezium's outbox router sends its events that
/// way.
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
    let syntax = Syntax::of(bytes.trim_ascii_start());
    matches!(syntax, Syntax::JsonObject | Syntax::JsonArray).then_some(bytes)
}

/// The rejection for a message that lacks something which all messages of `producer` have.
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
