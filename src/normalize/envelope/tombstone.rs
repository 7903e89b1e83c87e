//! A Kafka message with no value.

use super::debezium;
use super::debezium::mongodb;
use super::kafka_key::{KafkaKeys, Key, has};
use crate::normalize::change::{KeyNames, MessageContext, Op, RowChange, SourceTable, TableRole};
use crate::normalize::framing::Framing;
use crate::normalize::plan::RowBuilder;
use crate::normalize::source_type::{SourceType, TypeHint};
use crate::normalize::syntax::{Node, TokenValue};
use crate::normalize::{
    InputKind, MessagePart, NormalizeError, PartitionMemory, Reason, Result, Skipped,
};

pub fn open<'a>(
    context: &MessageContext<'a>,
    memory: Option<&PartitionMemory>,
    keys: &KafkaKeys,
    builder: &mut RowBuilder,
) -> Result<()> {
    let Some((key, memory)) = context.message.key.zip(memory) else {
        return builder.skip(Skipped::Tombstone);
    };
    if memory.deleted_key == context.message.key_hash() {
        return builder.skip(Skipped::Tombstone);
    }
    let mut documents = Vec::new();
    let read = context.key(&mut |key| {
        documents.push(keys.key(context, key));
        Ok(())
    });
    let mut key = match (read, documents.pop(), documents.is_empty()) {
        (Ok(()), Some(document), true) => document,
        (Err(stop), ..) if !matches!(&*stop, NormalizeError::Reject(why) if why.reason == Reason::Malformed) =>
        {
            return Err(stop);
        }
        _ => {
            let text = plain_text(context, key).ok_or_else(|| {
                Reason::Envelope
                    .because("the key of the tombstone is not JSON, registry Avro or plain text")
            })?;
            Key {
                root: Node::scalar(context.arena, TokenValue::Text(text), TypeHint::None),
                source_type: SourceType::Untyped,
            }
        }
    };
    let (input, table) = (
        context.rules.input,
        table(context, key.root, memory, builder)?,
    );
    let known_key = builder.key_of(context, &table)?;
    if known_key.contains(&"_id")
        && !known_key.contains(&"id")
        && !has(key.root, "_id")
        && has(key.root, "id")
    {
        key = mongodb::key(
            context.arena,
            &key,
            input != InputKind::Debezium,
            &keys.shapes,
        );
    }
    let root = key.root;
    let mut change = RowChange {
        table,
        ..RowChange::new(Op::Delete, context.key_columns(root), &key.source_type)
    };
    if root.as_object().is_none() {
        let [column] = known_key else {
            return Err(Reason::Envelope.because(
                "the key of the tombstone is one bare value, so `key` must name one column",
            ));
        };
        change.image = Node::object(context.arena, [(*column, root)]);
    } else if input == InputKind::Debezium {
        (change.dialect, change.key) = (&debezium::DIALECT, KeyNames::Members(change.image));
    } else {
        change.key = KeyNames::PerhapsKafkaKey;
    }
    // MongoDB's `id` is the column `_id`, and only a row can tell whether this is that. So a row names the key.
    if known_key.is_empty() && root.size() == 2 && root.get("id").is_some() {
        change.key = KeyNames::Unknown;
    }
    if change.image.size() == 1 || !known_key.iter().all(|name| has(change.image, name)) {
        return Err(
            Reason::Envelope.because("the key of the tombstone lacks the table's key columns")
        );
    }
    builder.emit(context, change)
}

/// Connect's string converter writes keys as they are, and a struct as `Struct{id=7}`. Control characters show
/// that the key is a binary number.
fn plain_text<'a>(context: &MessageContext<'a>, key: &'a [u8]) -> Option<&'a str> {
    context
        .payload(MessagePart::Key, key)
        .ok()
        .filter(|key| !matches!(key.framing, Framing::Registered(..)))?;
    let is_binary = key
        .iter()
        .any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace());
    str::from_utf8(key)
        .ok()
        .filter(|text| !is_binary && !text.starts_with('{') && !text.starts_with("Struct{"))
}

fn table<'a>(
    context: &MessageContext<'a>,
    key: Node<'a>,
    memory: &PartitionMemory,
    builder: &RowBuilder,
) -> Result<SourceTable<'a>> {
    let text = |member| key.at(member).text().unwrap_or_default();
    // Compaction may leave a tombstone first in its partition; the topic's other partitions then show the table.
    match (memory.table.as_deref().or_else(|| builder.only_table()), context.rules.input) {
        (_, InputKind::Maxwell) => {
            Ok(SourceTable { database: text("database"), table: text("table"), ..SourceTable::default() })
        }
        _ if context.rules.table().is_some() => Ok(SourceTable::default()),
        (Some(table), _) if !memory.mixed => {
            Ok(SourceTable { table: context.arena.alloc_str(table), role: TableRole::Known, ..SourceTable::default() })
        }
        (None, InputKind::Records | InputKind::Qlik) => Ok(SourceTable::default()),
        (None, InputKind::OData) => Ok(SourceTable { role: TableRole::EntitySet, ..SourceTable::default() }),
        (None, _) if context.rules.naming.needs_only_topic() => Ok(SourceTable::default()),
        _ => Err(Reason::Envelope.because(
            "a tombstone names no table, and its partition has fed none or several; set `table` to a plain name",
        )),
    }
}
