//! Plain rows, Debezium's flattened rows, and the rows that lakefeed itself wrote.

use super::debezium::mongodb;
use super::kafka_key::{KafkaKeys, KeyStyle};
use super::{debezium, time_in};
use crate::normalize::change::{KeyNames, MessageContext, Op, RowChange, RowOrigin, SourceTable};
use crate::normalize::coerce::ValueDialect;
use crate::normalize::decoder::TypedDocument;
use crate::normalize::plan::RowBuilder;
use crate::normalize::syntax::{Node, avro_json};
use crate::normalize::{Reason, Result, Skipped};
use crate::table::Type;
use crate::table::names::is_meta_name;

/// What `add.fields` adds and the meta columns take over. Any other added field stays a column.
static FLATTENED: ValueDialect = ValueDialect {
    opaque_decimals: true,
    hides: |name| {
        let field = name
            .strip_prefix("__")
            .map(|field| field.strip_prefix("source_").unwrap_or(field));
        matches!(
            field,
            Some(
                "op" | "deleted"
                    | "ts_ms"
                    | "db"
                    | "schema"
                    | "table"
                    | "lsn"
                    | "sequence"
                    | "file"
                    | "pos"
                    | "row"
            )
        )
    },
    ..ValueDialect::PLAIN
};

static OWN: ValueDialect = ValueDialect {
    hides: is_meta_name,
    ..ValueDialect::PLAIN
};

pub fn open<'a>(
    context: &MessageContext<'a>,
    document: TypedDocument<'a, '_>,
    keys: &KafkaKeys,
    builder: &mut RowBuilder,
) -> Result<()> {
    if !document.root.is_array() {
        return row(context, document, keys, builder);
    }
    builder.skip(Skipped::Other)?;
    let source_type = document.source_type.item();
    document.root.children().try_for_each(|root| {
        row(
            context,
            TypedDocument {
                root,
                source_type,
                file_schema: None,
            },
            keys,
            builder,
        )
    })
}

pub fn is_flattened(root: Node<'_>) -> bool {
    root.children()
        .any(|member| matches!(member.key(), "__op" | "__deleted"))
}

fn row<'a>(
    context: &MessageContext<'a>,
    document: TypedDocument<'a, '_>,
    keys: &KafkaKeys,
    builder: &mut RowBuilder,
) -> Result<()> {
    let TypedDocument {
        mut root,
        source_type,
        file_schema,
    } = document;
    if root.as_object().is_none() {
        return Err(Reason::Envelope.because("a record must be an object"));
    }
    let has_marks = root
        .children()
        .any(|member| matches!(member.key().as_bytes(), [b'_', b'_', ..] | b"meta_row"));
    if source_type.as_struct().is_none() && is_avro_json(context, root, has_marks) {
        root = avro_json::unwrap(context.arena, root);
    }
    let change = RowChange {
        key: KeyNames::PerhapsKafkaKey,
        file_schema,
        ..RowChange::new(Op::Upsert, root, source_type)
    };
    if has_marks && is_flattened(root) {
        return debezium::emit_row(
            context,
            flattened(context, change)?,
            KeyStyle::Unknown,
            keys,
            builder,
        );
    }
    let image = root.amend(context.arena, |_, member| {
        context.rules.placeholder.is(member).then_some(Node::UNSENT)
    });
    let change = RowChange { image, ..change };
    if has_marks && let Some(own) = own_row(context, change)? {
        return builder.emit(context, own);
    }
    // `add.fields` need not include the operation.
    let time = if has_marks {
        added_micros(root, "__source_ts_").map(|micros| micros / 1_000)
    } else {
        None
    };
    keys.emit(
        context,
        RowChange { time, ..change },
        KeyStyle::Unknown,
        builder,
    )
}

/// Any record may hold an object such as `{"int": 3}`. It is Avro's JSON only where a scalar is known to belong: in
/// a field that Debezium added, or in a column of the adopted schema.
#[inline]
fn is_avro_json(context: &MessageContext<'_>, root: Node<'_>, has_marks: bool) -> bool {
    let adopted = context.rules.adopted.as_ref().map(|schema| &schema.record);
    let is_scalar = |name: &str| {
        let field = adopted.and_then(|record| record.fields.get(record.source_position(name)?));
        (FLATTENED.hides)(name)
            || field.is_some_and(|field| !matches!(field.slot.ty, Type::Record(_) | Type::Map(_)))
    };
    (has_marks || adopted.is_some())
        && root
            .children()
            .any(|member| avro_json::wraps_scalar(member) && is_scalar(member.key()))
}

fn flattened<'a, 'e>(
    context: &MessageContext<'a>,
    change: RowChange<'a, 'e>,
) -> Result<RowChange<'a, 'e>> {
    let root = change.image;
    let added = root
        .children()
        .filter_map(|member| Some((member.key().strip_prefix("__")?, member)));
    let fields = Node::object(
        context.arena,
        added.map(|(name, member)| (name.strip_prefix("source_").unwrap_or(name), member)),
    );
    let op = match fields.at("op").text() {
        _ if fields.at("deleted").is_true() => Op::Delete,
        Some(letter) => debezium::operation(letter)?,
        None => Op::Upsert,
    };
    let source = debezium::Source::read(fields);
    // Where there is a Kafka key, that tells a document of MongoDB.
    let change =
        if context.message.key.is_none() && root.get("_id").is_some() && mongodb::has_marks(root) {
            RowChange {
                key: KeyNames::Names(&*mongodb::KEY),
                is_whole: op != Op::Delete,
                ..change
            }
        } else {
            change
        };
    let sent = added_micros(root, "__ts_");
    Ok(RowChange {
        op,
        table: if source.table.table.is_empty() {
            SourceTable::default()
        } else {
            source.table
        },
        dialect: &FLATTENED,
        time: added_micros(root, "__source_ts_")
            .or(sent)
            .map(|micros| micros / 1_000),
        sent,
        position: source.position(context.arena),
        ..change
    })
}

/// The added time whose name is `prefix` and a unit, in epoch microseconds.
fn added_micros(root: Node<'_>, prefix: &str) -> Option<i64> {
    root.children().find_map(|member| {
        let micros = match member.key().strip_prefix(prefix)? {
            "ms" => member.int()?.checked_mul(1_000)?,
            "us" => member.int()?,
            "ns" => member.int()? / 1_000,
            _ => return None,
        };
        Some(micros).filter(|&micros| micros >= 1_000)
    })
}

/// A row of a lakefeed table keeps its meta columns, so that converting a table never revives its deleted rows.
fn own_row<'a, 'e>(
    context: &MessageContext<'a>,
    change: RowChange<'a, 'e>,
) -> Result<Option<RowChange<'a, 'e>>> {
    let root = change.image;
    let op = Op::ALL
        .into_iter()
        .find(|op| root.at("meta_op").text() == Some(op.name()));
    let (Some(op), Some(missing)) = (op, root.get("meta_missing")) else {
        return Ok(None);
    };
    let is_missing = |name| {
        missing
            .text()
            .is_some_and(|missing| missing.split(',').any(|known| known == name))
    };
    let (time, order) = (root.at("meta_time"), root.at("meta_order"));
    let small = |name| {
        root.at(name)
            .int()
            .filter(|&int| i32::try_from(int).is_ok())
    };
    Ok(Some(RowChange {
        op,
        image: match op {
            Op::Truncate => Node::NULL,
            _ => root.amend(context.arena, |_, member| {
                (member.is_null() && is_missing(member.key())).then_some(Node::UNSENT)
            }),
        },
        dialect: &OWN,
        time: time.int().map_or_else(
            || time_in(time.text(), "meta_time", None),
            |millis| Ok(Some(millis)),
        )?,
        position: root.at("meta_position").text(),
        origin: Some(RowOrigin {
            topic: root.at("meta_topic").text(),
            partition: small("meta_partition"),
            offset: root.at("meta_offset").int(),
            row: small("meta_row"),
            order: order.int().or_else(|| {
                Some(
                    order
                        .text()?
                        .parse::<jiff::Timestamp>()
                        .ok()?
                        .as_microsecond(),
                )
            }),
        }),
        ..change
    }))
}
