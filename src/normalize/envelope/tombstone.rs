//! Reads a tombstone: a Kafka message that has a key and no value.
//!
//! A tombstone that follows a delete with the same key only repeats it, and is skipped. Any other becomes a delete.

use super::debezium::{self, mongodb};
use super::kafka_key::{KafkaKey, KafkaKeyReader};
use crate::normalize::change::{KeyNames, Op, RowChange, SourceTable, TableRole};
use crate::normalize::context::MessageContext;
use crate::normalize::framing::{Framing, Syntax};
use crate::normalize::plan::RowBuilder;
use crate::normalize::source_type::{SourceType, TypeHint};
use crate::normalize::syntax::{Node, TokenValue};
use crate::normalize::{
    InputKind, MessagePart, NormalizeError, PartitionMemory, Reason, Result, Skipped,
};

pub(crate) fn read<'a>(
    context: &MessageContext<'a>,
    memory: Option<&PartitionMemory>,
    keys: &KafkaKeyReader,
    builder: &mut RowBuilder,
) -> Result<()> {
    let Some((key_bytes, memory)) = context.message.key.zip(memory) else {
        return builder.skip(Skipped::Tombstone);
    };
    if memory.deleted_key == context.message.key_hash() {
        return builder.skip(Skipped::Tombstone);
    }
    let input = context.rules.input;
    let mut key = read_key(context, key_bytes, keys)?;
    let table = table(context, key.root, memory, builder)?;
    let known_key = builder.key_of(context, &table)?;
    if known_key.contains(&"_id")
        && !known_key.contains(&"id")
        && !key.root.has_column("_id")
        && key.root.has_column("id")
    {
        let id_form = match input {
            InputKind::Debezium => mongodb::IdForm::ExtendedJson,
            _ => mongodb::IdForm::Plain,
        };
        key = mongodb::key(context.arena, &key, id_form, &keys.derived_types);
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
        change.dialect = &debezium::DIALECT;
        change.key = KeyNames::Members(change.image);
    } else {
        change.key = KeyNames::PerhapsKafkaKey;
    }
    // A lone `id` may be MongoDB's name for the column `_id`. Only a row can tell, so a row must name the key.
    if known_key.is_empty() && root.size() == 2 && root.get("id").is_some() {
        change.key = KeyNames::Unknown;
    }
    if change.image.size() == 1 || !known_key.iter().all(|name| change.image.has_column(name)) {
        return Err(
            Reason::Envelope.because("the key of the tombstone lacks the table's key columns")
        );
    }
    builder.emit(context, change)
}

/// Decodes the key as one document, or else takes it as plain text.
fn read_key<'a>(
    context: &MessageContext<'a>,
    bytes: &'a [u8],
    keys: &KafkaKeyReader,
) -> Result<KafkaKey<'a>> {
    let mut documents = Vec::new();
    let decoded = context.visit_key(&mut |document| {
        documents.push(keys.key_from(context, document));
        Ok(())
    });
    match decoded {
        Ok(()) if documents.len() == 1 => return Ok(documents.remove(0)),
        Err(error) if !is_malformed(&error) => return Err(error),
        _ => {}
    }
    let text = plain_text(context, bytes).ok_or_else(|| {
        Reason::Envelope
            .because("the key of the tombstone is not JSON, registry Avro or plain text")
    })?;
    Ok(KafkaKey {
        root: Node::scalar(context.arena, TokenValue::Text(text), TypeHint::None),
        source_type: SourceType::Untyped,
    })
}

fn is_malformed(error: &NormalizeError) -> bool {
    matches!(error, NormalizeError::Reject(rejection) if rejection.reason == Reason::Malformed)
}

/// Returns the key as text, if it can be the value of one column, as Connect's string converter writes it.
///
/// That converter writes a struct as `Struct{id=7}`, which is no such value. Neither is malformed JSON, nor a binary
/// number, which shows by its control characters.
fn plain_text<'a>(context: &MessageContext<'a>, key: &'a [u8]) -> Option<&'a str> {
    let framing = Framing::of(context.message, MessagePart::Key, key).ok()?;
    let is_binary = key
        .iter()
        .any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace());
    let is_struct = Syntax::of(key) == Syntax::JsonObject || key.starts_with(b"Struct{");
    if matches!(framing, Framing::Registered(..)) || is_binary || is_struct {
        return None;
    }
    str::from_utf8(key).ok()
}

/// Finds the table of a tombstone. Only Maxwell names it in the key.
fn table<'a>(
    context: &MessageContext<'a>,
    key: Node<'a>,
    memory: &PartitionMemory,
    builder: &RowBuilder,
) -> Result<SourceTable<'a>> {
    let text = |member| key.at(member).text().unwrap_or_default();
    let unnamed = SourceTable::default();
    // Compaction may leave a tombstone first in its partition. The topic's other partitions then show the table.
    let latest_table = memory.table.as_deref().or_else(|| builder.only_table());
    Ok(match (latest_table, context.rules.input) {
        (_, InputKind::Maxwell) => SourceTable {
            database: text("database"),
            table: text("table"),
            ..unnamed
        },
        _ if context.rules.table().is_some() => unnamed,
        (Some(table), _) if !memory.mixed => SourceTable {
            table: context.arena.alloc_str(table),
            role: TableRole::Known,
            ..unnamed
        },
        (None, InputKind::Records | InputKind::Qlik) => unnamed,
        (None, InputKind::OData) => SourceTable {
            role: TableRole::EntitySet,
            ..unnamed
        },
        (None, _) if context.rules.naming.needs_only_topic() => unnamed,
        _ => {
            return Err(Reason::Envelope.because(
                "a tombstone names no table, and its partition has fed none or several; set `table` to a plain name",
            ));
        }
    })
}
