//! MongoDB's documents, which Debezium sends as strings of extended JSON. Top-level fields become columns.

use std::sync::LazyLock;

use bumpalo::Bump;

use crate::normalize::change::{KeyNames, MessageContext, OldValues, Op, RowChange};
use crate::normalize::coerce::ValueDialect;
use crate::normalize::envelope::kafka_key::{KafkaKeys, Key, KeyStyle};
use crate::normalize::envelope::shapes::{Derivation, DerivedShapes};
use crate::normalize::plan::RowBuilder;
use crate::normalize::source_type::{SourceType, TypeHint};
use crate::normalize::syntax::{JsonReader, Node, TokenValue};
use crate::normalize::{Reason, Result};

pub static KEY: LazyLock<[String; 1]> = LazyLock::new(|| ["_id".to_owned()]);
static DIALECT: ValueDialect = ValueDialect {
    is_schemaless: true,
    ..ValueDialect::PLAIN
};

pub fn open<'a>(
    context: &MessageContext<'a>,
    root: Node<'a>,
    change: RowChange<'a, '_>,
    keys: &KafkaKeys,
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
                key(arena, &read, false, &keys.shapes).root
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

/// The Kafka key with its `id` as `_id`. That is extended JSON too, unless the documents are flattened.
pub fn key<'a>(
    arena: &'a Bump,
    key: &Key<'a>,
    is_flattened: bool,
    shapes: &DerivedShapes,
) -> Key<'a> {
    let json = key.root.at("id").text().filter(|_| !is_flattened);
    let parsed = json.and_then(|text| JsonReader::from_text(arena, text).only_value().ok());
    let members = key
        .root
        .children()
        .map(|member| match (member.key(), parsed) {
            ("id", Some(id)) => ("_id", typed(arena, id).unwrap_or(id)),
            ("id", None) => ("_id", member),
            (name, _) => (name, member),
        });
    let source_type = key
        .source_type
        .as_struct()
        .filter(|_| json.is_none())
        .map_or(SourceType::Untyped, |shape| {
            let renamed = |name: &String| if name == "id" { "_id" } else { name }.to_owned();
            let members = || {
                shape
                    .members
                    .iter()
                    .map(|(name, source_type)| (renamed(name), source_type.clone()))
                    .collect()
            };
            shapes.get(Derivation::MongoDbKey(shape.id), members)
        });
    Key {
        root: Node::object(arena, members),
        source_type,
    }
}

/// Whether a flattened row has a field that only MongoDB's transform adds. The others' `__deleted` is text.
pub fn has_marks(row: Node<'_>) -> bool {
    row.children().any(|member| match member.key() {
        "__deleted" => matches!(member.value(), TokenValue::Bool(_)),
        name => matches!(name, "__collection" | "__source_collection"),
    })
}

fn document<'a>(arena: &'a Bump, text: &'a str) -> Result<Node<'a>> {
    let root = JsonReader::from_text(arena, text).only_value()?;
    Ok(root.amend(arena, |_, member| typed(arena, member)))
}

/// An update without `after`, as `capture.mode=change_streams` sends it.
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

/// The value of a wrapper such as `{"$oid": ".."}`. Others stay JSON text.
fn typed<'a>(arena: &'a Bump, node: Node<'a>) -> Option<Node<'a>> {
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
