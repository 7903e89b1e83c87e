//! Debezium's change events.

mod cloud_events;
pub mod mongodb;
mod placeholder;
mod source;
pub mod yugabyte;

pub use placeholder::Placeholder;
pub use source::Source;

use super::kafka_key::{KafkaKeys, KeyStyle, ROUTER_PREFIX};
use super::{not_from, records, unknown_operation};
use crate::normalize::change::{KeyNames, MessageContext, OldValues, Op, RowChange};
use crate::normalize::coerce::ValueDialect;
use crate::normalize::decoder::TypedDocument;
use crate::normalize::plan::RowBuilder;
use crate::normalize::source_type::TypeHint;
use crate::normalize::syntax::{Node, TokenValue, avro_json};
use crate::normalize::{ConnectorOfRows, Reason, Result, Skipped};

pub static DIALECT: ValueDialect = ValueDialect {
    opaque_decimals: true,
    ..ValueDialect::PLAIN
};
static SQL_SERVER: ValueDialect = ValueDialect {
    has_ticks: true,
    ..DIALECT
};

pub fn operation(letter: &str) -> Result<Op> {
    Ok(match letter {
        "c" => Op::Insert,
        "u" => Op::Update,
        "d" => Op::Delete,
        "r" => Op::Snapshot,
        "t" => Op::Truncate,
        _ => return Err(unknown_operation("op")),
    })
}

/// The members of an envelope, each null if it is absent.
struct Members<'a> {
    before: Node<'a>,
    after: Node<'a>,
    source: Node<'a>,
    op: Node<'a>,
    sent: Node<'a>,
    sent_micros: Node<'a>,
}

impl<'a> Members<'a> {
    #[inline]
    fn of(root: Node<'a>) -> Self {
        let [
            mut before,
            mut after,
            mut source,
            mut op,
            mut sent,
            mut sent_micros,
        ] = [Node::NULL; 6];
        for member in root.children() {
            match member.key() {
                "before" => before = member,
                "after" => after = member,
                "source" => source = member,
                "op" => op = member,
                "ts_ms" => sent = member,
                "ts_us" => sent_micros = member,
                _ => {}
            }
        }
        Self {
            before,
            after,
            source,
            op,
            sent,
            sent_micros,
        }
    }

    #[inline]
    fn are_avro_json(&self) -> bool {
        avro_json::wraps_scalar(self.sent)
            || avro_json::wraps_record(self.after)
            || avro_json::wraps_record(self.before)
    }
}

pub fn open<'a>(
    context: &MessageContext<'a>,
    mut document: TypedDocument<'a, '_>,
    keys: &KafkaKeys,
    builder: &mut RowBuilder,
) -> Result<()> {
    let mut members = Members::of(document.root);
    if document.source_type.as_struct().is_none() && members.are_avro_json() {
        document.root = avro_json::unwrap(context.arena, document.root);
        members = Members::of(document.root);
    }
    let is_change = [members.source, members.before, members.after]
        .iter()
        .any(|member| member.as_object().is_some());
    match members.op.text().filter(|_| is_change) {
        None => open_other(context, document, keys, builder),
        Some("m") => builder.skip(Skipped::Other),
        Some(letter) => open_change(
            context,
            document,
            &members,
            operation(letter)?,
            keys,
            builder,
        ),
    }
}

#[inline]
fn open_change<'a>(
    context: &MessageContext<'a>,
    document: TypedDocument<'a, '_>,
    members: &Members<'a>,
    op: Op,
    keys: &KafkaKeys,
    builder: &mut RowBuilder,
) -> Result<()> {
    let Members {
        before,
        after,
        source,
        sent,
        sent_micros,
        ..
    } = *members;
    let source = Source::read(source);
    note_connector(&mut builder.rows.connector, &source, op);
    let (side, image) = match op {
        Op::Delete => ("before", before),
        Op::Truncate => ("after", Node::NULL),
        _ => ("after", after),
    };
    let source_type = document.source_type.member(side);
    let change = RowChange {
        table: source.table,
        before: OldValues::Row(before),
        dialect: if source.connector == "sqlserver" {
            &SQL_SERVER
        } else {
            &DIALECT
        },
        key: KeyNames::KafkaKey,
        // Snapshots of embedded engines have a source time of 0.
        time: source
            .time
            .filter(|&time| time > 0)
            .or_else(|| source::millis(sent)),
        sent: sent_micros
            .int()
            .or_else(|| source::millis(sent)?.checked_mul(1_000)),
        starts_snapshot: op == Op::Snapshot && source.starts_snapshot(),
        has_literal_defaults: matches!(source.connector, "mysql" | "mariadb"),
        position: source.position(context.arena),
        ..RowChange::new(op, image, source_type)
    };
    if source.connector == "mongodb" || matches!(image.value(), TokenValue::Text(_)) {
        return mongodb::open(context, document.root, change, keys, builder);
    }
    match op {
        Op::Truncate => truncate(context, change, keys, builder),
        Op::Delete if image.is_null() => {
            delete_by_key(context, change, KeyStyle::Columns, keys, builder)
        }
        _ => emit_row(context, change, KeyStyle::Columns, keys, builder),
    }
}

/// MySQL and MongoDB have one log for all their databases, and are the ones whose tables have no schema.
#[inline]
fn note_connector(connector: &mut ConnectorOfRows, source: &Source<'_>, op: Op) {
    source.table.server.clone_into(&mut connector.name);
    (if source.table.schema.is_empty() {
        ""
    } else {
        source.table.database
    })
    .clone_into(&mut connector.database);
    connector.is_snapshot = op == Op::Snapshot;
}

/// Emits a row with what Debezium's own conventions say of its members.
#[inline]
pub fn emit_row<'a>(
    context: &MessageContext<'a>,
    change: RowChange<'a, '_>,
    style: KeyStyle,
    keys: &KafkaKeys,
    builder: &mut RowBuilder,
) -> Result<()> {
    if !yugabyte::has_cells(change.image) {
        return keys.emit(
            context,
            RowChange {
                image: marked(context, change.image),
                ..change
            },
            style,
            builder,
        );
    }
    let (OldValues::Row(before) | OldValues::Changed(before)) = change.before;
    let source_type = yugabyte::source_type(change.source_type, &keys.shapes);
    let change = RowChange {
        image: marked(
            context,
            yugabyte::values(context.arena, change.image, change.op),
        ),
        before: OldValues::Row(yugabyte::values(context.arena, before, Op::Update)),
        source_type: &source_type,
        ..change
    };
    keys.emit(context, change, style, builder)
}

#[inline]
fn marked<'a>(context: &MessageContext<'a>, image: Node<'a>) -> Node<'a> {
    image.amend(
        context.arena,
        #[inline(always)]
        |_, member| match member {
            _ if context.rules.placeholder.is(member) => Some(Node::UNSENT),
            _ if is_variable_decimal(member) => {
                Some(member.with_hint(context.arena, TypeHint::VariableDecimal))
            }
            _ => None,
        },
    )
}

/// The one type that tells its own scale where there is no schema.
#[inline(always)]
fn is_variable_decimal(node: Node<'_>) -> bool {
    node.size() == 3
        && matches!(
            (node.at("scale").value(), node.at("value").value()),
            (TokenValue::Number(_), TokenValue::Text(_))
        )
}

/// A truncate has no Kafka key, so it cannot be held to one shard of a table that merges several.
fn truncate<'a>(
    context: &MessageContext<'a>,
    change: RowChange<'a, '_>,
    keys: &KafkaKeys,
    builder: &mut RowBuilder,
) -> Result<()> {
    let declared = change
        .source_type
        .as_struct()
        .map_or(&[][..], |shape| &shape.members);
    let is_declared = |name: &&str| {
        declared
            .iter()
            .any(|(column, _)| column.eq_ignore_ascii_case(name))
    };
    let key = builder.key_of(context, &change.table)?;
    let has_shards = key.iter().any(|name| name.starts_with(ROUTER_PREFIX))
        || (key.iter().any(is_declared) && !key.iter().all(is_declared));
    if has_shards && (context.rules.table().is_some() || context.rules.naming.needs_only_topic()) {
        return Err(Reason::Envelope.because(
            "one shard was truncated, and that would retire the rows of all shards in the table",
        ));
    }
    let source_type = yugabyte::source_type(change.source_type, &keys.shapes);
    builder.emit(
        context,
        RowChange {
            source_type: &source_type,
            ..change
        },
    )
}

/// A delete without an old row still has its Kafka key.
fn delete_by_key<'a>(
    context: &MessageContext<'a>,
    change: RowChange<'a, '_>,
    style: KeyStyle,
    keys: &KafkaKeys,
    builder: &mut RowBuilder,
) -> Result<()> {
    let rows = builder.rows.len();
    context.key(&mut |document| {
        let key = match style {
            KeyStyle::MongoDb => mongodb::key(
                context.arena,
                &keys.key(context, document),
                false,
                &keys.shapes,
            ),
            _ => keys.key(context, document),
        };
        if key.root.as_object().is_none() || key.root.size() == 1 {
            return Ok(());
        }
        let (image, source_type) = (key.root, &key.source_type);
        builder.emit(
            context,
            RowChange {
                image,
                source_type,
                key: KeyNames::Members(image),
                is_whole: false,
                ..change
            },
        )
    })?;
    if builder.rows.len() > rows {
        return Ok(());
    }
    Err(Reason::Envelope.because(
        "the delete has neither `before` nor a Kafka key, so it names no row; a PostgreSQL table needs a primary key or \
         REPLICA IDENTITY FULL",
    ))
}

/// Changes in another form than the envelope, and the messages of Debezium's other topics.
fn open_other<'a>(
    context: &MessageContext<'a>,
    document: TypedDocument<'a, '_>,
    keys: &KafkaKeys,
    builder: &mut RowBuilder,
) -> Result<()> {
    let root = document.root;
    if records::is_flattened(root) {
        records::open(context, document, keys, builder)
    } else if cloud_events::is_structured(root) {
        cloud_events::open_structured(context, document, keys, builder)
    } else if root.size() == 2 && root.get("ts_ms").is_some() {
        builder.rows.source_time = root.at("ts_ms").int();
        builder.skip(Skipped::Heartbeat)
    } else if matches!(root.at("status").text(), Some("BEGIN" | "END"))
        && root.get("event_count").is_some()
    {
        builder.skip(Skipped::Transaction)
    } else if root.get("source").is_some()
        && (root.get("ddl").is_some() || root.get("tableChanges").is_some())
    {
        builder.skip(Skipped::SchemaChange)
    } else if let Some(attributes) = cloud_events::binary_attributes(context) {
        cloud_events::open_data(context, attributes, document, keys, builder)
    } else {
        Err(not_from(
            "Debezium",
            "`op` and `source` (flattened rows without `__op` are `records`)",
        ))
    }
}
