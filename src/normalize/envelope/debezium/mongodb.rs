//! Reads MongoDB's documents, which Debezium sends as strings of extended JSON. Their top-level fields become columns.

use std::sync::LazyLock;

use bumpalo::Bump;

use crate::normalize::change::{KeyNames, OldValues, Op, RowChange};
use crate::normalize::coerce::ValueDialect;
use crate::normalize::context::MessageContext;
use crate::normalize::envelope::derived_types::{Derivation, DerivedTypes};
use crate::normalize::envelope::kafka_key::{KafkaKey, KafkaKeyReader, KeyStyle};
use crate::normalize::plan::RowBuilder;
use crate::normalize::source_type::{SourceType, TypeHint};
use crate::normalize::syntax::{JsonTapeReader, Node, TokenValue};
use crate::normalize::{Reason, Result};

/// The key columns of every collection.
pub(crate) static KEY: LazyLock<[String; 1]> = LazyLock::new(|| ["_id".to_owned()]);
static DIALECT: ValueDialect = ValueDialect {
    is_schemaless: true,
    ..ValueDialect::PLAIN
};

pub(crate) fn read<'a>(
    context: &MessageContext<'a>,
    root: Node<'a>,
    change: RowChange<'a, '_>,
    keys: &KafkaKeyReader,
    builder: &mut RowBuilder,
) -> Result<()> {
    let arena = context.arena;
    let change = RowChange {
        source_type: &SourceType::Untyped,
        dialect: &DIALECT,
        key: KeyNames::Names(&*KEY),
        before: OldValues::Row(Node::NULL),
        is_whole: true,
        ..change
    };
    match (change.image.text(), change.op) {
        (Some(text), _) => keys.emit(
            context,
            RowChange {
                image: document(arena, text)?,
                ..change
            },
            KeyStyle::MongoDb,
            builder,
        ),
        (None, Op::Delete) => {
            super::delete_by_key(context, change, KeyStyle::MongoDb, keys, builder)
        }
        (None, Op::Update) => {
            let id = keys.read(context)?.map_or(Node::NULL, |read| {
                key(arena, &read, IdForm::ExtendedJson, &keys.derived_types).root
            });
            let image = changed_fields(arena, id, root.at("updateDescription"))?;
            builder.emit(
                context,
                RowChange {
                    image,
                    key: KeyNames::Members(id),
                    is_whole: false,
                    ..change
                },
            )
        }
        (None, _) => builder.emit(context, change),
    }
}

/// How the `id` of a Kafka key is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IdForm {
    /// As a string of extended JSON, as the connector writes it.
    ExtendedJson,
    /// As the value itself, as the flattening transform leaves it.
    Plain,
}

/// Returns the Kafka key with its `id` decoded and renamed to `_id`.
pub(crate) fn key<'a>(
    arena: &'a Bump,
    key: &KafkaKey<'a>,
    id_form: IdForm,
    derived_types: &DerivedTypes,
) -> KafkaKey<'a> {
    let json = key
        .root
        .at("id")
        .text()
        .filter(|_| id_form == IdForm::ExtendedJson);
    let parsed = json.and_then(|text| JsonTapeReader::from_text(arena, text).only_value().ok());
    let members = key
        .root
        .children()
        .map(|member| match (member.key(), parsed) {
            ("id", Some(id)) => ("_id", extended_json_value(arena, id).unwrap_or(id)),
            ("id", None) => ("_id", member),
            (name, _) => (name, member),
        });
    let source_type = match key.source_type.as_struct() {
        Some(declared) if json.is_none() => {
            derived_types.get(Derivation::MongoDbKey(declared.id), || {
                let mut members = declared.members.clone();
                for (name, _) in &mut members {
                    if name == "id" {
                        "_id".clone_into(name);
                    }
                }
                members
            })
        }
        _ => SourceType::Untyped,
    };
    KafkaKey {
        root: Node::object(arena, members),
        source_type,
    }
}

/// Whether a flattened row has a field that only MongoDB's transform adds. The other transforms write `__deleted` as
/// text.
pub(crate) fn has_added_fields(row: Node<'_>) -> bool {
    row.children().any(|member| match member.key() {
        "__deleted" => matches!(member.value(), TokenValue::Bool(_)),
        name => matches!(name, "__collection" | "__source_collection"),
    })
}

fn document<'a>(arena: &'a Bump, text: &'a str) -> Result<Node<'a>> {
    let root = JsonTapeReader::from_text(arena, text).only_value()?;
    Ok(root.amend(arena, |_, member| extended_json_value(arena, member)))
}

/// Makes the row of an update that has no `after`, as `capture.mode=change_streams` sends it.
fn changed_fields<'a>(arena: &'a Bump, key: Node<'a>, description: Node<'a>) -> Result<Node<'a>> {
    let updated = document(
        arena,
        description.at("updatedFields").text().unwrap_or("{}"),
    )?;
    let removed = description
        .at("removedFields")
        .children()
        .filter_map(Node::text)
        .map(|name| (name, Node::NULL));
    let image = Node::object(
        arena,
        key.children()
            .chain(updated.children())
            .map(|member| (member.key(), member))
            .chain(removed),
    );
    let is_partial = image.children().any(|member| member.key().contains('.'))
        || description.at("truncatedArrays").size() > 1;
    if key.get("_id").is_none() || description.is_null() || is_partial {
        return Err(Reason::Envelope
            .because("the update has no whole document; set the connector's capture.mode=change_streams_update_full"));
    }
    Ok(image)
}

/// Returns the value inside a wrapper of extended JSON, such as `{"$oid": ".."}`. Any other object stays JSON text.
fn extended_json_value<'a>(arena: &'a Bump, node: Node<'a>) -> Option<Node<'a>> {
    let inner = node.as_object()?.children().next()?;
    let (value, hint) = match (inner.key(), inner.value()) {
        ("$oid" | "$uuid" | "$symbol", value) => (value, TypeHint::Text),
        // A field's numbers differ in width from one document to the next, so the values decide.
        ("$numberInt" | "$numberLong", TokenValue::Text(digits)) => {
            (TokenValue::Number(digits), TypeHint::None)
        }
        ("$numberDouble", value) => (value, TypeHint::Double),
        ("$numberDecimal", value) => (value, TypeHint::Decimal),
        ("$date", TokenValue::Object) => (inner.at("$numberLong").value(), TypeHint::EpochMillis),
        ("$date", value) => (value, TypeHint::EpochMillis),
        ("$binary", TokenValue::Object) => (inner.at("base64").value(), TypeHint::Bytes),
        ("$binary", value) => (value, TypeHint::Bytes),
        _ => return None,
    };
    matches!(value, TokenValue::Text(_) | TokenValue::Number(_))
        .then(|| Node::scalar(arena, value, hint))
}
