//! Reads Debezium's change events, and skips the other messages that its connectors send.

mod cloud_events;
pub(crate) mod mongodb;
mod placeholder;
mod source;
pub(crate) mod yugabyte;

pub(crate) use placeholder::Placeholder;
pub(crate) use source::SourceBlock;

use super::kafka_key::{KafkaKeyReader, KeyStyle, ROUTER_PREFIX};
use super::{not_from, records, unknown_operation};
use crate::normalize::change::{KeyNames, OldValues, Op, RowChange};
use crate::normalize::coerce::ValueDialect;
use crate::normalize::context::MessageContext;
use crate::normalize::decoder::TypedDocument;
use crate::normalize::plan::RowBuilder;
use crate::normalize::source_type::TypeHint;
use crate::normalize::syntax::{Node, TokenValue, avro_json};
use crate::normalize::{ConnectorOfRows, Reason, Result, Skipped};

/// Without a schema, the text of a decimal may be base64.
pub(crate) static DIALECT: ValueDialect = ValueDialect {
    opaque_decimals: true,
    ..ValueDialect::PLAIN
};
static SQL_SERVER: ValueDialect = ValueDialect {
    has_ticks: true,
    ..DIALECT
};

/// The operation that a letter in `op` stands for.
pub(crate) fn operation(letter: &str) -> Result<Op> {
    Ok(match letter {
        "c" => Op::Insert,
        "u" => Op::Update,
        "d" => Op::Delete,
        "r" => Op::Snapshot,
        "t" => Op::Truncate,
        _ => return Err(unknown_operation("op")),
    })
}

/// The members of a change event, found in one pass. One that is absent is null.
struct EnvelopeMembers<'a> {
    before: Node<'a>,
    after: Node<'a>,
    source: Node<'a>,
    op: Node<'a>,
    sent: Node<'a>,
    sent_micros: Node<'a>,
}

impl<'a> EnvelopeMembers<'a> {
    #[inline]
    fn of(root: Node<'a>) -> Self {
        let mut members = Self {
            before: Node::NULL,
            after: Node::NULL,
            source: Node::NULL,
            op: Node::NULL,
            sent: Node::NULL,
            sent_micros: Node::NULL,
        };
        for member in root.children() {
            match member.key() {
                "before" => members.before = member,
                "after" => members.after = member,
                "source" => members.source = member,
                "op" => members.op = member,
                "ts_ms" => members.sent = member,
                "ts_us" => members.sent_micros = member,
                _ => {}
            }
        }
        members
    }

    #[inline]
    fn are_avro_json(&self) -> bool {
        avro_json::wraps_scalar(self.sent)
            || avro_json::wraps_record(self.after)
            || avro_json::wraps_record(self.before)
    }
}

pub(crate) fn read<'a>(
    context: &MessageContext<'a>,
    mut document: TypedDocument<'a, '_>,
    keys: &KafkaKeyReader,
    builder: &mut RowBuilder,
) -> Result<()> {
    let mut members = EnvelopeMembers::of(document.root);
    if document.source_type.as_struct().is_none() && members.are_avro_json() {
        document.root = avro_json::unwrap(context.arena, document.root);
        members = EnvelopeMembers::of(document.root);
    }
    let is_change = [members.source, members.before, members.after]
        .iter()
        .any(|member| member.as_object().is_some());
    match members.op.text().filter(|_| is_change) {
        None => read_other(context, document, keys, builder),
        // This is a message that an application wrote to PostgreSQL's log, and changes no row.
        Some("m") => builder.skip(Skipped::Other),
        Some(letter) => read_change(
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
fn read_change<'a>(
    context: &MessageContext<'a>,
    document: TypedDocument<'a, '_>,
    members: &EnvelopeMembers<'a>,
    op: Op,
    keys: &KafkaKeyReader,
    builder: &mut RowBuilder,
) -> Result<()> {
    let EnvelopeMembers {
        before,
        after,
        source,
        sent,
        sent_micros,
        ..
    } = *members;
    let source = SourceBlock::read(source);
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
        return mongodb::read(context, document.root, change, keys, builder);
    }
    match op {
        Op::Truncate => truncate(context, change, keys, builder),
        Op::Delete if image.is_null() => {
            delete_by_key(context, change, KeyStyle::Columns, keys, builder)
        }
        _ => emit_row(context, change, KeyStyle::Columns, keys, builder),
    }
}

/// Records which connector sent the change, and which log it reads.
///
/// MySQL and MongoDB have one log for all their databases, so the database is left out for them. They are known by
/// their tables having no schema.
#[inline]
fn note_connector(connector: &mut ConnectorOfRows, source: &SourceBlock<'_>, op: Op) {
    source.table.server.clone_into(&mut connector.name);
    let database = if source.table.schema.is_empty() {
        ""
    } else {
        source.table.database
    };
    database.clone_into(&mut connector.database);
    connector.is_snapshot = op == Op::Snapshot;
}

/// Emits a row, after decoding what Debezium's connectors write in place of plain values.
#[inline]
pub(crate) fn emit_row<'a>(
    context: &MessageContext<'a>,
    change: RowChange<'a, '_>,
    style: KeyStyle,
    keys: &KafkaKeyReader,
    builder: &mut RowBuilder,
) -> Result<()> {
    if !yugabyte::has_cells(change.image) {
        return keys.emit(
            context,
            RowChange {
                image: mark_special_values(context, change.image),
                ..change
            },
            style,
            builder,
        );
    }
    let (OldValues::Row(before) | OldValues::Changed(before)) = change.before;
    let source_type = yugabyte::source_type(change.source_type, &keys.derived_types);
    let change = RowChange {
        image: mark_special_values(
            context,
            yugabyte::values(context.arena, change.image, change.op),
        ),
        before: OldValues::Row(yugabyte::values(context.arena, before, Op::Update)),
        source_type: &source_type,
        ..change
    };
    keys.emit(context, change, style, builder)
}

/// Marks each placeholder as a value that was not sent, and gives each decimal of variable scale its type.
#[inline]
fn mark_special_values<'a>(context: &MessageContext<'a>, image: Node<'a>) -> Node<'a> {
    image.amend(
        context.arena,
        #[inline(always)]
        |_, member| match member {
            _ if context.rules.placeholder.matches(member) => Some(Node::UNSENT),
            _ if is_variable_decimal(member) => {
                Some(member.with_hint(context.arena, TypeHint::VariableDecimal))
            }
            _ => None,
        },
    )
}

/// Whether `node` is Debezium's `VariableScaleDecimal`. It is the one type that can be recognized without a schema.
#[inline(always)]
fn is_variable_decimal(node: Node<'_>) -> bool {
    node.size() == 3
        && matches!(
            (node.at("scale").value(), node.at("value").value()),
            (TokenValue::Number(_), TokenValue::Text(_))
        )
}

/// Emits a truncate, unless the table merges several shards. A truncate has no Kafka key to name its shard, so it would
/// remove the rows of all of them.
fn truncate<'a>(
    context: &MessageContext<'a>,
    change: RowChange<'a, '_>,
    keys: &KafkaKeyReader,
    builder: &mut RowBuilder,
) -> Result<()> {
    let declared = change
        .source_type
        .as_struct()
        .map_or(&[][..], |struct_type| &struct_type.members);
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
    let source_type = yugabyte::source_type(change.source_type, &keys.derived_types);
    builder.emit(
        context,
        RowChange {
            source_type: &source_type,
            ..change
        },
    )
}

/// Emits a delete that has no old row, with the Kafka key in place of that row.
fn delete_by_key<'a>(
    context: &MessageContext<'a>,
    change: RowChange<'a, '_>,
    style: KeyStyle,
    keys: &KafkaKeyReader,
    builder: &mut RowBuilder,
) -> Result<()> {
    let rows = builder.rows.len();
    context.visit_key(&mut |document| {
        let mut key = keys.key_from(context, document);
        if style == KeyStyle::MongoDb {
            key = mongodb::key(
                context.arena,
                &key,
                mongodb::IdForm::ExtendedJson,
                &keys.derived_types,
            );
        }
        if key.root.as_object().is_none() || key.root.size() == 1 {
            return Ok(());
        }
        let image = key.root;
        let source_type = &key.source_type;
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

/// Reads a message that is not the usual change event: a change in another form, or a message from one of Debezium's
/// other topics.
fn read_other<'a>(
    context: &MessageContext<'a>,
    document: TypedDocument<'a, '_>,
    keys: &KafkaKeyReader,
    builder: &mut RowBuilder,
) -> Result<()> {
    let root = document.root;
    if records::is_flattened(root) {
        records::read(context, document, keys, builder)
    } else if cloud_events::is_structured(root) {
        cloud_events::read_structured(context, document, keys, builder)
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
        cloud_events::read_data(context, attributes, document, keys, builder)
    } else {
        Err(not_from(
            "Debezium",
            "`op` and `source` (flattened rows without `__op` are `records`)",
        ))
    }
}
