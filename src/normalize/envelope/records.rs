//! Plain rows, Debezium's flattened rows, and the rows that lakefeed itself wrote.

use super::{debezium, time_in};
use crate::normalize::change::{Change, Context, KeyNames, Op, Origin, SourceTable};
use crate::normalize::coerce::Dialect;
use crate::normalize::decoder::Document;
use crate::normalize::plan::Sink;
use crate::normalize::schema::names::is_meta_name;
use crate::normalize::syntax::Node;
use crate::normalize::{Outcome, Reason, Skipped};

/// What `add.fields` adds and the meta columns take over. Any other added field stays a column.
static FLATTENED: Dialect = Dialect {
    opaque_decimals: true,
    hides: |name| {
        let field = name.strip_prefix("__").map(|field| field.strip_prefix("source_").unwrap_or(field));
        matches!(
            field,
            Some("op" | "deleted" | "ts_ms" | "db" | "schema" | "table" | "lsn" | "sequence" | "file" | "pos" | "row")
        )
    },
    ..Dialect::PLAIN
};

static OWN: Dialect = Dialect { hides: is_meta_name, ..Dialect::PLAIN };

pub fn open<'a>(context: &Context<'a>, document: Document<'a, '_>, sink: &mut Sink) -> Outcome<()> {
    if !document.root.is_array() {
        return row(context, document, sink);
    }
    sink.skip(Skipped::Other)?;
    let encoding = document.encoding.item();
    document.root.children().try_for_each(|root| row(context, Document { root, encoding, file_schema: None }, sink))
}

pub fn is_flattened(root: Node<'_>) -> bool {
    root.children().any(|member| matches!(member.key(), "__op" | "__deleted"))
}

fn row<'a>(context: &Context<'a>, document: Document<'a, '_>, sink: &mut Sink) -> Outcome<()> {
    let Document { root, encoding, file_schema } = document;
    if root.as_object().is_none() {
        return Err(Reason::Envelope.because("a record must be an object"));
    }
    let image = root.amend(context.arena, |_, member| context.rules.placeholder.is(member).then_some(Node::UNSENT));
    let mut change = Change { key: KeyNames::PerhapsKafkaKey, file_schema, ..Change::new(Op::Upsert, image, encoding) };
    if root.children().any(|member| matches!(member.key().as_bytes(), [b'_', b'_', ..] | b"meta_row")) {
        if is_flattened(root) {
            change = flattened(context, change)?;
        } else if let Some(own) = own_row(context, change)? {
            change = own;
        }
    }
    sink.emit(context, change)
}

fn flattened<'a, 'e>(context: &Context<'a>, change: Change<'a, 'e>) -> Outcome<Change<'a, 'e>> {
    let root = change.image;
    let added = root.children().filter_map(|member| Some((member.key().strip_prefix("__")?, member)));
    let fields =
        Node::object(context.arena, added.map(|(name, member)| (name.strip_prefix("source_").unwrap_or(name), member)));
    let op = match fields.at("op").text() {
        _ if fields.at("deleted").is_true() => Op::Delete,
        Some(letter) => debezium::operation(letter)?,
        None => Op::Upsert,
    };
    let source = debezium::Source::read(fields);
    Ok(Change {
        op,
        table: if source.table.table.is_empty() { SourceTable::default() } else { source.table },
        image: debezium::marked(context, root),
        dialect: &FLATTENED,
        time: root.at("__source_ts_ms").int().or(source.time).filter(|&time| time > 0),
        position: source.position(context.arena),
        ..change
    })
}

/// A row of a lakefeed table keeps its meta columns, so that converting a table never revives its deleted rows.
fn own_row<'a, 'e>(context: &Context<'a>, change: Change<'a, 'e>) -> Outcome<Option<Change<'a, 'e>>> {
    let root = change.image;
    let op = Op::ALL.into_iter().find(|op| root.at("meta_op").text() == Some(op.name()));
    let (Some(op), Some(missing)) = (op, root.get("meta_missing")) else { return Ok(None) };
    let is_missing = |name| missing.text().is_some_and(|missing| missing.split(',').any(|known| known == name));
    let time = root.at("meta_time");
    let small = |name| root.at(name).int().filter(|&int| i32::try_from(int).is_ok());
    Ok(Some(Change {
        op,
        image: match op {
            Op::Truncate => Node::NULL,
            _ => root.amend(context.arena, |_, member| {
                (member.is_null() && is_missing(member.key())).then_some(Node::UNSENT)
            }),
        },
        dialect: &OWN,
        time: time.int().map_or_else(|| time_in(time.text(), "meta_time", None), |millis| Ok(Some(millis)))?,
        position: root.at("meta_position").text(),
        origin: Some(Origin {
            topic: root.at("meta_topic").text(),
            partition: small("meta_partition"),
            offset: root.at("meta_offset").int(),
            row: small("meta_row"),
        }),
        ..change
    }))
}
