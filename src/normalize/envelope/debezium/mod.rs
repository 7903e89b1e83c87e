//! Debezium's change events.

pub mod mongodb;
mod placeholder;
mod source;

pub use placeholder::Placeholder;
pub use source::Source;

use super::{not_from, records, unknown_operation};
use crate::normalize::change::{Before, Change, Context, KeyNames, Op};
use crate::normalize::coerce::Dialect;
use crate::normalize::decoder::Document;
use crate::normalize::encoding::{Encoding, Hint};
use crate::normalize::plan::Sink;
use crate::normalize::syntax::{Node, Value};
use crate::normalize::{ConnectorOfRows, Outcome, Reason, Skipped};

pub static DIALECT: Dialect = Dialect { opaque_decimals: true, ..Dialect::PLAIN };

pub fn operation(letter: &str) -> Outcome<Op> {
    Ok(match letter {
        "c" => Op::Insert,
        "u" => Op::Update,
        "d" => Op::Delete,
        "r" => Op::Snapshot,
        "t" => Op::Truncate,
        _ => return Err(unknown_operation("op")),
    })
}

pub fn open<'a>(context: &Context<'a>, document: Document<'a, '_>, sink: &mut Sink) -> Outcome<()> {
    let [mut before, mut after, mut source, mut op, mut sent] = [Node::NULL; 5];
    for member in document.root.children() {
        match member.key() {
            "before" => before = member,
            "after" => after = member,
            "source" => source = member,
            "op" => op = member,
            "ts_ms" => sent = member,
            _ => {}
        }
    }
    let is_change = [source, before, after].iter().any(|member| member.as_object().is_some());
    let op = match op.text().filter(|_| is_change) {
        None => return open_other(context, document, sink),
        Some("m") => return sink.skip(Skipped::Other),
        Some(letter) => operation(letter)?,
    };
    let source = Source::read(source);
    note_connector(&mut sink.rows.connector, &source, op);
    let (side, image) = match op {
        Op::Delete => ("before", before),
        Op::Truncate => ("after", Node::NULL),
        _ => ("after", after),
    };
    let encoding = document.encoding.member(side);
    let mut change = Change {
        table: source.table,
        before: Before::Row(before),
        dialect: &DIALECT,
        key: KeyNames::KafkaKey,
        // Snapshots of embedded engines have a source time of 0.
        time: source.time.filter(|&time| time > 0).or_else(|| sent.int()),
        position: source.position(context.arena),
        ..Change::new(op, image, encoding)
    };
    if source.is_mongodb || matches!(image.value(), Value::Text(_)) {
        return mongodb::open(context, document.root, change, sink);
    }
    if op == Op::Delete && image.is_null() {
        return delete_by_key(context, change, |key| Ok(context.key_columns(key)), sink);
    }
    change.image = marked(context, image);
    sink.emit(context, change)
}

/// MySQL and MongoDB have one log for all their databases, and are the ones whose tables have no schema.
#[inline]
fn note_connector(connector: &mut ConnectorOfRows, source: &Source<'_>, op: Op) {
    source.table.server.clone_into(&mut connector.name);
    (if source.table.schema.is_empty() { "" } else { source.table.database }).clone_into(&mut connector.database);
    connector.is_snapshot = op == Op::Snapshot;
}

/// The image with what Debezium's own conventions say of its members.
#[inline]
pub fn marked<'a>(context: &Context<'a>, image: Node<'a>) -> Node<'a> {
    image.amend(
        context.arena,
        #[inline(always)]
        |_, member| match member {
            _ if context.rules.placeholder.is(member) => Some(Node::UNSENT),
            _ if is_variable_decimal(member) => Some(member.with_hint(context.arena, Hint::VariableDecimal)),
            _ => None,
        },
    )
}

/// The one type that tells its own scale where there is no schema.
#[inline(always)]
fn is_variable_decimal(node: Node<'_>) -> bool {
    node.size() == 3
        && matches!((node.at("scale").value(), node.at("value").value()), (Value::Number(_), Value::Text(_)))
}

/// A delete without an old row still has its Kafka key.
fn delete_by_key<'a>(
    context: &Context<'a>,
    change: Change<'a, '_>,
    image: impl Fn(Node<'a>) -> Outcome<Node<'a>>,
    sink: &mut Sink,
) -> Outcome<()> {
    let rows = sink.rows.len();
    context.key(&mut |key| {
        let encoding = if change.is_whole { &Encoding::Untyped } else { key.encoding };
        match image(key.root)? {
            image if image.size() > 1 => sink.emit(context, Change { image, encoding, is_whole: false, ..change }),
            _ => Ok(()),
        }
    })?;
    if sink.rows.len() > rows {
        return Ok(());
    }
    Err(Reason::Envelope.because(
        "the delete has neither `before` nor a Kafka key, so it names no row; a PostgreSQL table needs a primary key or \
         REPLICA IDENTITY FULL",
    ))
}

/// The messages of Debezium's other topics.
fn open_other<'a>(context: &Context<'a>, document: Document<'a, '_>, sink: &mut Sink) -> Outcome<()> {
    let root = document.root;
    if records::is_flattened(root) {
        records::open(context, document, sink)
    } else if root.size() == 2 && root.get("ts_ms").is_some() {
        sink.rows.source_time = root.at("ts_ms").int();
        sink.skip(Skipped::Heartbeat)
    } else if matches!(root.at("status").text(), Some("BEGIN" | "END")) && root.get("event_count").is_some() {
        sink.skip(Skipped::Transaction)
    } else if root.get("source").is_some() && (root.get("ddl").is_some() || root.get("tableChanges").is_some()) {
        sink.skip(Skipped::SchemaChange)
    } else {
        Err(not_from("Debezium", "`op` and `source` (flattened rows without `__op` are `records`)"))
    }
}
