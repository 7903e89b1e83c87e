//! A Kafka message with no value.

use super::debezium;
use crate::normalize::change::{Change, Context, KeyNames, Op, Role, SourceTable};
use crate::normalize::encoding::{Encoding, Hint};
use crate::normalize::framing::Framing;
use crate::normalize::plan::Sink;
use crate::normalize::syntax::{Node, Value};
use crate::normalize::{Input, Outcome, Part, PartitionMemory, Reason, Skipped, Stop};

pub fn open<'a>(context: &Context<'a>, memory: Option<&PartitionMemory>, sink: &mut Sink) -> Outcome<()> {
    let Some((key, memory)) = context.message.key.zip(memory) else { return sink.skip(Skipped::Tombstone) };
    if memory.deleted_key == context.message.key_hash() {
        return sink.skip(Skipped::Tombstone);
    }
    let mut documents = Vec::new();
    let read = context.key(&mut |key| {
        documents.push((key.root, key.encoding.clone()));
        Ok(())
    });
    let (root, encoding) = match (read, documents.pop(), documents.is_empty()) {
        (Ok(()), Some(document), true) => document,
        (Err(stop), ..) if !matches!(&*stop, Stop::Reject(why) if why.reason == Reason::Malformed) => return Err(stop),
        _ => {
            let text = plain_text(context, key).ok_or_else(|| {
                Reason::Envelope.because("the key of the tombstone is not JSON, registry Avro or plain text")
            })?;
            (Node::scalar(context.arena, Value::Text(text), Hint::None), Encoding::Untyped)
        }
    };
    let table = table(context, root, memory, sink)?;
    let mut change = Change { table, ..Change::new(Op::Delete, context.key_columns(root), &encoding) };
    let known_key = sink.key_of(context, &table)?;
    if root.as_object().is_none() {
        let [column] = known_key else {
            return Err(
                Reason::Envelope.because("the key of the tombstone is one bare value, so `key` must name one column")
            );
        };
        change.image = Node::object(context.arena, [(*column, root)]);
    } else if context.rules.input == Input::Debezium {
        change.dialect = &debezium::DIALECT;
        change.key = KeyNames::KafkaKey;
        if known_key == ["_id"] && root.get("id").is_some() {
            change.image = debezium::mongodb::key(context.arena, root)?;
            (change.encoding, change.key) = (&Encoding::Untyped, KeyNames::Unknown);
        }
    } else {
        change.key = KeyNames::PerhapsKafkaKey;
    }
    let has = |name: &&str| change.image.children().any(|member| member.key().eq_ignore_ascii_case(name));
    if change.image.size() == 1 || !known_key.iter().all(has) {
        return Err(Reason::Envelope.because("the key of the tombstone lacks the table's key columns"));
    }
    sink.emit(context, change)
}

/// Connect's string converter writes keys as they are, and a struct as `Struct{id=7}`. Control characters show
/// that the key is a binary number.
fn plain_text<'a>(context: &Context<'a>, key: &'a [u8]) -> Option<&'a str> {
    context.payload(Part::Key, key).ok().filter(|key| !matches!(key.framing, Framing::Registered(..)))?;
    let is_binary = key.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace());
    str::from_utf8(key).ok().filter(|text| !is_binary && !text.starts_with('{') && !text.starts_with("Struct{"))
}

fn table<'a>(context: &Context<'a>, key: Node<'a>, memory: &PartitionMemory, sink: &Sink) -> Outcome<SourceTable<'a>> {
    let text = |member| key.at(member).text().unwrap_or_default();
    // Compaction may leave a tombstone first in its partition; the topic's other partitions then show the table.
    match (memory.table.as_deref().or_else(|| sink.only_table()), context.rules.input) {
        (_, Input::Maxwell) => {
            Ok(SourceTable { database: text("database"), table: text("table"), ..SourceTable::default() })
        }
        _ if context.rules.table().is_some() => Ok(SourceTable::default()),
        (Some(table), _) if !memory.mixed => {
            Ok(SourceTable { table: context.arena.alloc_str(table), role: Role::Known, ..SourceTable::default() })
        }
        (None, Input::Records | Input::Qlik) => Ok(SourceTable::default()),
        (None, Input::OData) => Ok(SourceTable { role: Role::EntitySet, ..SourceTable::default() }),
        (None, _) if context.rules.naming.needs_only_topic() => Ok(SourceTable::default()),
        _ => Err(Reason::Envelope.because(
            "a tombstone names no table, and its partition has fed none or several; set `table` to a plain name",
        )),
    }
}
