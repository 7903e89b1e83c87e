//! Reads Debezium's changes in the form of CloudEvents.
//!
//! The rows are the event's data, and the rest of the envelope is in its attributes. Those stand beside the data in the
//! structured mode, and in Kafka's headers in the binary mode.

use super::{EnvelopeMembers, KafkaKeyReader, operation, read, read_change};
use crate::normalize::change::Op;
use crate::normalize::coerce::decode_base64;
use crate::normalize::context::MessageContext;
use crate::normalize::decoder::{MessagePayload, TypedDocument};
use crate::normalize::envelope::timestamps::millis_from_text;
use crate::normalize::framing::{Framing, Syntax};
use crate::normalize::plan::RowBuilder;
use crate::normalize::source_type::TypeHint;
use crate::normalize::syntax::{Node, TokenValue};
use crate::normalize::{MessagePart, Reason, Result, Skipped};

/// An attribute's name has only letters and digits, so these fields of `source` have lost their `_`.
const JOINED_NAMES: [(&str, &str); 6] = [
    ("tsms", "ts_ms"),
    ("commitlsn", "commit_lsn"),
    ("changelsn", "change_lsn"),
    ("eventserialno", "event_serial_no"),
    ("commitscn", "commit_scn"),
    ("lcrposition", "lcr_position"),
];

pub(crate) fn is_structured(root: Node<'_>) -> bool {
    root.get("specversion").is_some()
        && (root.get("data").is_some() || root.get("data_base64").is_some())
}

/// Collects the attributes in the message's headers, if the message is an event in the binary mode.
pub(crate) fn binary_attributes<'a>(context: &MessageContext<'a>) -> Option<Node<'a>> {
    let attributes = context.message.headers().filter_map(|(name, value)| {
        let name = str::from_utf8(name).ok()?.strip_prefix("ce_")?;
        let value = str::from_utf8(value).ok()?;
        Some((
            name,
            Node::scalar(context.arena, TokenValue::Text(value), TypeHint::None),
        ))
    });
    Some(Node::object(context.arena, attributes))
        .filter(|attributes| attributes.get("specversion").is_some())
}

pub(crate) fn read_structured<'a>(
    context: &MessageContext<'a>,
    event: TypedDocument<'a, '_>,
    keys: &KafkaKeyReader,
    builder: &mut RowBuilder,
) -> Result<()> {
    let data = event
        .root
        .get("data_base64")
        .unwrap_or(event.root.at("data"));
    let mut visit =
        |data: TypedDocument<'a, '_>| read_data(context, event.root, data, keys, builder);
    let bytes = match data.value() {
        TokenValue::Bytes(bytes) => bytes,
        TokenValue::Text(text) if Syntax::of(text.as_bytes()) == Syntax::JsonObject => {
            text.as_bytes()
        }
        TokenValue::Text(text) => decode_base64(context.arena, text).ok_or_else(|| {
            Reason::Envelope.because("the data of the CloudEvent is neither JSON nor base64")
        })?,
        _ => {
            return context.decoder.decode_member(
                data,
                event.source_type.member("data"),
                &mut visit,
            );
        }
    };
    let framing = Framing::of_bytes(bytes)?;
    let payload = MessagePayload {
        bytes,
        framing,
        part: MessagePart::Value,
        topic: context.message.topic,
    };
    context.decoder.decode(context.arena, payload, &mut visit)
}

pub(crate) fn read_data<'a>(
    context: &MessageContext<'a>,
    attributes: Node<'a>,
    data: TypedDocument<'a, '_>,
    keys: &KafkaKeyReader,
    builder: &mut RowBuilder,
) -> Result<()> {
    // Converters other than Debezium's own put the whole change event in the data.
    if data.root.at("op").text().is_some() && data.root.at("source").as_object().is_some() {
        return read(context, data, keys, builder);
    }
    let has_image = |side| !data.root.at(side).is_null();
    let op = match attributes.at("iodebeziumop").text() {
        Some("m") => return builder.skip(Skipped::Other),
        Some(letter) => operation(letter)?,
        None if has_image("after") => Op::Upsert,
        None if has_image("before") => Op::Delete,
        None => {
            return Err(Reason::Envelope.because(
                "the CloudEvent has neither a row nor `iodebeziumop`; set the converter's extension.attributes.enable=true",
            ));
        }
    };
    let members = EnvelopeMembers {
        source: source(context, attributes)?,
        ..EnvelopeMembers::of(data.root)
    };
    read_change(context, data, &members, op, keys, builder)
}

/// Rebuilds the `source` block that the attributes were made from. If Debezium's own time is not among them, `time`
/// stands in.
fn source<'a>(context: &MessageContext<'a>, attributes: Node<'a>) -> Result<Node<'a>> {
    let fields = attributes.children().filter_map(|attribute| {
        let name = attribute.key().strip_prefix("iodebezium")?;
        let known = JOINED_NAMES.iter().find(|(joined, _)| *joined == name);
        Some((known.map_or(name, |(_, field)| field), attribute))
    });
    let time = millis_from_text(attributes.at("time").text(), "time", None)?;
    let time = time.map(|millis| {
        (
            "ts_ms",
            Node::scalar(context.arena, TokenValue::Int(millis), TypeHint::None),
        )
    });
    Ok(Node::object(context.arena, time.into_iter().chain(fields)))
}
