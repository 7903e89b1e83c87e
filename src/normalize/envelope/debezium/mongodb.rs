//! MongoDB's documents, which Debezium sends as strings of extended JSON. Top-level fields become columns.

use std::sync::LazyLock;

use bumpalo::Bump;

use crate::normalize::change::{Before, Change, Context, KeyNames, Op};
use crate::normalize::coerce::ValueDialect;
use crate::normalize::encoding::{Encoding, Hint};
use crate::normalize::envelope::kafka_key::{KafkaKeys, Key, KeyStyle};
use crate::normalize::envelope::shapes::{Derivation, DerivedShapes};
use crate::normalize::plan::RowBuilder;
use crate::normalize::syntax::{JsonReader, Node, Value};
use crate::normalize::{Reason, Result};

pub static KEY: LazyLock<[String; 1]> = LazyLock::new(|| ["_id".to_owned()]);
static DIALECT: ValueDialect = ValueDialect {
    is_schemaless: true,
    ..ValueDialect::PLAIN
};

pub fn open<'a>(
    context: &Context<'a>,
    root: Node<'a>,
    change: Change<'a, '_>,
    keys: &KafkaKeys,
    builder: &mut RowBuilder,
) -> Result<()> {
    let arena = context.arena;
    let change = Change {
        encoding: &Encoding::Untyped,
        dialect: &DIALECT,
        key: KeyNames::Names(&*KEY),
        before: Before::Row(Node::NULL),
        is_whole: true,
        ..change
    };
    match (change.image.text(), change.op) {
        (Some(text), _) => keys.emit(
            context,
            Change {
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
                Change {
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
    let encoding =
        key.encoding
            .shape()
            .filter(|_| json.is_none())
            .map_or(Encoding::Untyped, |shape| {
                let renamed = |name: &String| if name == "id" { "_id" } else { name }.to_owned();
                let members = || {
                    shape
                        .members
                        .iter()
                        .map(|(name, encoding)| (renamed(name), encoding.clone()))
                        .collect()
                };
                shapes.get(Derivation::MongoDbKey(shape.id), members)
            });
    Key {
        root: Node::object(arena, members),
        encoding,
    }
}

/// Whether a flattened row has a field that only MongoDB's transform adds. The others' `__deleted` is text.
pub fn has_marks(row: Node<'_>) -> bool {
    row.children().any(|member| match member.key() {
        "__deleted" => matches!(member.value(), Value::Bool(_)),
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
        ("$oid" | "$uuid" | "$symbol", value) => (value, Hint::Text),
        // A field's numbers differ in width from one document to the next, so the values decide.
        ("$numberInt" | "$numberLong", Value::Text(digits)) => (Value::Number(digits), Hint::None),
        ("$numberDouble", value) => (value, Hint::Double),
        ("$numberDecimal", value) => (value, Hint::Decimal),
        ("$date", Value::Object) => (inner.at("$numberLong").value(), Hint::EpochMillis),
        ("$date", value) => (value, Hint::EpochMillis),
        ("$binary", Value::Object) => (inner.at("base64").value(), Hint::Bytes),
        ("$binary", value) => (value, Hint::Bytes),
        _ => return None,
    };
    matches!(value, Value::Text(_) | Value::Number(_)).then(|| Node::scalar(arena, value, hint))
}
