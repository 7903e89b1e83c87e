//! Reads the JSON messages of Maxwell.

use super::timestamps::millis_from_count;
use super::{not_from, position, unknown_operation};
use crate::normalize::change::{KeyNames, OldValues, Op, RowChange, SourceTable};
use crate::normalize::context::MessageContext;
use crate::normalize::decoder::TypedDocument;
use crate::normalize::plan::RowBuilder;
use crate::normalize::syntax::Node;
use crate::normalize::{Result, Skipped};
use crate::table::Unit;

pub(crate) fn read<'a>(
    context: &MessageContext<'a>,
    document: TypedDocument<'a, '_>,
    builder: &mut RowBuilder,
) -> Result<()> {
    let root = document.root;
    let text = |member| root.at(member).text().unwrap_or_default();
    let op = match text("type") {
        "" => return Err(not_from("Maxwell", "`type`")),
        "insert" => Op::Insert,
        "update" => Op::Update,
        "delete" => Op::Delete,
        "bootstrap-insert" => Op::Snapshot,
        "bootstrap-start" | "bootstrap-complete" => return builder.skip(Skipped::Other),
        ddl if ddl.starts_with("table-") || ddl.starts_with("database-") => {
            return builder.skip(Skipped::SchemaChange);
        }
        _ => return Err(unknown_operation("type")),
    };
    let mut image = root.at("data");
    let old = root.at("old");
    // With `output_nulls=false`, a column that was set to null shows only among the old values.
    let cleared = || {
        old.children()
            .filter(|member| root.at("data").get(member.key()).is_none())
    };
    if image.as_object().is_some() && !is_subsequence(old, image) && cleared().next().is_some() {
        let sent = image.children().map(|member| (member.key(), member));
        image = Node::object(
            context.arena,
            sent.chain(cleared().map(|member| (member.key(), Node::NULL))),
        );
    }
    let binlog = text("position").rsplit_once(':');
    builder.emit(
        context,
        RowChange {
            table: SourceTable {
                database: text("database"),
                table: text("table"),
                ..SourceTable::default()
            },
            before: OldValues::Changed(old),
            key: root
                .get("primary_key_columns")
                .map_or(KeyNames::KafkaKey, KeyNames::Listed),
            time: millis_from_count(root.at("ts"), "ts", Unit::Seconds)?,
            position: binlog.and_then(|(file, offset)| {
                position::binlog(context.arena, file, offset.parse().ok()?, 0)
            }),
            ..RowChange::new(op, image, document.source_type.member("data"))
        },
    )
}

/// Whether `all` has every name of `some`, in the same order. That is the usual case, and takes only one pass to tell.
fn is_subsequence(some: Node<'_>, all: Node<'_>) -> bool {
    let mut rest = all.children();
    some.children()
        .all(|member| rest.any(|other| other.key() == member.key()))
}
