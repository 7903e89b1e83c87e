//! Reads rows that have no envelope: plain records, the rows that Debezium's transforms have flattened, and the rows
//! that lakefeed itself wrote.

use super::debezium;
use super::debezium::mongodb;
use super::kafka_key::{KafkaKeyReader, KeyStyle};
use super::timestamps::millis_from_text;
use crate::normalize::change::{KeyNames, Op, RowChange, RowOrigin, SourceTable};
use crate::normalize::coerce::ValueDialect;
use crate::normalize::context::MessageContext;
use crate::normalize::decoder::TypedDocument;
use crate::normalize::plan::RowBuilder;
use crate::normalize::syntax::{Node, avro_json};
use crate::normalize::{Reason, Result, Skipped};
use crate::table::Type;
use crate::table::names::is_meta_name;

/// Hides the fields of Debezium's `add.fields` that the meta columns take over. Any other added field stays a column.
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

static LAKEFEED_ROW: ValueDialect = ValueDialect {
    hides: is_meta_name,
    ..ValueDialect::PLAIN
};

/// Reads one record, or an array of them.
pub(crate) fn read<'a>(
    context: &MessageContext<'a>,
    document: TypedDocument<'a, '_>,
    keys: &KafkaKeyReader,
    builder: &mut RowBuilder,
) -> Result<()> {
    if !document.root.is_array() {
        return read_row(context, document, keys, builder);
    }
    builder.skip(Skipped::Other)?;
    let item_type = document.source_type.item();
    for item in document.root.children() {
        read_row(context, TypedDocument::new(item, item_type), keys, builder)?;
    }
    Ok(())
}

/// Whether Debezium's flattening transform has added the operation to this row.
pub(crate) fn is_flattened(root: Node<'_>) -> bool {
    root.children()
        .any(|member| matches!(member.key(), "__op" | "__deleted"))
}

fn read_row<'a>(
    context: &MessageContext<'a>,
    document: TypedDocument<'a, '_>,
    keys: &KafkaKeyReader,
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
    let may_have_added_fields = root
        .children()
        .any(|member| matches!(member.key().as_bytes(), [b'_', b'_', ..] | b"meta_row"));
    let may_know_scalars = may_have_added_fields || context.rules.adopted.is_some();
    if source_type.as_struct().is_none() && may_know_scalars && is_avro_json(context, root) {
        root = avro_json::unwrap(context.arena, root);
    }
    let change = RowChange {
        key: KeyNames::PerhapsKafkaKey,
        file_schema,
        ..RowChange::new(Op::Upsert, root, source_type)
    };
    if may_have_added_fields && is_flattened(root) {
        return debezium::emit_row(
            context,
            flattened(context, change)?,
            KeyStyle::Unknown,
            keys,
            builder,
        );
    }
    let image = root.amend(context.arena, |_, member| {
        context
            .rules
            .placeholder
            .matches(member)
            .then_some(Node::UNSENT)
    });
    let change = RowChange { image, ..change };
    if may_have_added_fields && let Some(lakefeed_row) = lakefeed_row(context, change)? {
        return builder.emit(context, lakefeed_row);
    }
    // Debezium may have added the time without the operation.
    let time = if may_have_added_fields {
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

/// Whether a record is in Avro's JSON encoding.
///
/// Any record may hold an object such as `{"int": 3}`. It shows that encoding only where a scalar is known to belong:
/// in a field that Debezium added, or in a column of the adopted schema.
#[inline]
fn is_avro_json(context: &MessageContext<'_>, root: Node<'_>) -> bool {
    let adopted = context.rules.adopted.as_ref().map(|schema| &schema.record);
    let is_scalar = |name: &str| {
        let field = adopted.and_then(|record| record.fields.get(record.source_position(name)?));
        (FLATTENED.hides)(name)
            || field.is_some_and(|field| !matches!(field.slot.ty, Type::Record(_) | Type::Map(_)))
    };
    root.children()
        .any(|member| avro_json::wraps_scalar(member) && is_scalar(member.key()))
}

/// Fills in `change` from the fields that Debezium has added to a flattened row.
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
    let source = debezium::SourceBlock::read(fields);
    // With a Kafka key, it is the key that shows a MongoDB document. Without one, the row must show it.
    let change = if context.message.key.is_none()
        && root.get("_id").is_some()
        && mongodb::has_added_fields(root)
    {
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

/// Reads the added time whose name is `prefix` followed by a unit, in epoch microseconds.
fn added_micros(root: Node<'_>, prefix: &str) -> Option<i64> {
    root.children().find_map(|member| {
        let micros = match member.key().strip_prefix(prefix)? {
            "ms" => member.int()?.checked_mul(1_000)?,
            "us" => member.int()?,
            "ns" => member.int()? / 1_000,
            _ => return None,
        };
        (micros >= 1_000).then_some(micros)
    })
}

/// Reads the meta columns, if this is a row of a lakefeed table. They are kept, so that converting a table never brings
/// its deleted rows back.
fn lakefeed_row<'a, 'e>(
    context: &MessageContext<'a>,
    change: RowChange<'a, 'e>,
) -> Result<Option<RowChange<'a, 'e>>> {
    let root = change.image;
    let op = root
        .at("meta_op")
        .text()
        .and_then(|name| name.parse::<Op>().ok());
    let (Some(op), Some(missing)) = (op, root.get("meta_missing")) else {
        return Ok(None);
    };
    let is_missing = |name| {
        missing
            .text()
            .is_some_and(|missing| missing.split(',').any(|known| known == name))
    };
    let time = root.at("meta_time");
    let time = match time.int() {
        Some(millis) => Some(millis),
        None => millis_from_text(time.text(), "meta_time", None)?,
    };
    let order = root.at("meta_order");
    let order = order.int().or_else(|| {
        let instant: jiff::Timestamp = order.text()?.parse().ok()?;
        Some(instant.as_microsecond())
    });
    let int32 = |name| {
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
        dialect: &LAKEFEED_ROW,
        time,
        position: root.at("meta_position").text(),
        origin: Some(RowOrigin {
            topic: root.at("meta_topic").text(),
            partition: int32("meta_partition"),
            offset: root.at("meta_offset").int(),
            row: int32("meta_row"),
            order,
        }),
        ..change
    }))
}
