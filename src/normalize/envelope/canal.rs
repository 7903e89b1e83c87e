//! Reads the flat messages of Canal, and of the tools that imitate it. One message may hold many rows.

use std::cell::RefCell;

use bumpalo::collections::Vec as ArenaVec;
use foldhash::HashMap;

use super::timestamps::millis_from_count;
use super::{not_from, unknown_operation};
use crate::normalize::change::{KeyNames, OldValues, Op, RowChange, SourceTable};
use crate::normalize::context::MessageContext;
use crate::normalize::declare::mysql::{self, TypeSizes};
use crate::normalize::decoder::TypedDocument;
use crate::normalize::plan::RowBuilder;
use crate::normalize::source_type::SourceType;
use crate::normalize::syntax::Node;
use crate::normalize::{Reason, Result, Skipped};
use crate::table::Unit;

const MAX_TYPES: usize = 4_096;

/// The row type for each `mysqlType` that has been seen, looked up by its column names and declarations.
#[derive(Default)]
pub(crate) struct CanalTypeCache(RefCell<HashMap<Box<[u8]>, SourceType>>);

pub(crate) fn read<'a>(
    context: &MessageContext<'a>,
    document: TypedDocument<'a, '_>,
    cache: &CanalTypeCache,
    builder: &mut RowBuilder,
) -> Result<()> {
    let root = document.root;
    let text = |member| root.at(member).text().unwrap_or_default();
    let op = match text("type") {
        "" => return Err(not_from("Canal", "`type`")),
        "TRUNCATE" if !text("table").is_empty() => Op::Truncate,
        _ if root.at("isDdl").is_true() => return builder.skip(Skipped::SchemaChange),
        "INSERT" => Op::Insert,
        "UPDATE" => Op::Update,
        "DELETE" => Op::Delete,
        "INIT" => Op::Snapshot,
        "MHEARTBEAT" | "TIDB_WATERMARK" => return builder.skip(Skipped::Heartbeat),
        "QUERY" | "GTID" | "XACOMMIT" | "XAROLLBACK" => return builder.skip(Skipped::Other),
        _ => return Err(unknown_operation("type")),
    };
    let tidb = root.at("_tidb");
    // TiCDC can send only the key of a large row. That is enough for a delete alone.
    if op != Op::Delete
        && (tidb.at("onlyHandleKey").is_true() || tidb.at("claimCheckLocation").text().is_some())
    {
        return Err(Reason::Envelope.because(
            "the row was too large for Kafka, so TiCDC sent only its key (`onlyHandleKey` or `claimCheckLocation`); raise \
             max-message-bytes, and set large-message-handle-option to none",
        ));
    }
    let sizes = if omits_sizes(root) {
        TypeSizes::Omitted
    } else {
        TypeSizes::Declared
    };
    let source_type = cache.get(context, root.at("mysqlType"), sizes);
    let change = RowChange {
        table: SourceTable {
            database: text("database"),
            table: text("table"),
            ..SourceTable::default()
        },
        key: KeyNames::Listed(root.at("pkNames")),
        time: millis_from_count(root.at("es"), "es", Unit::Millis)?,
        sent: root
            .at("ts")
            .int()
            .and_then(|millis| millis.checked_mul(1_000)),
        ..RowChange::new(op, Node::NULL, &source_type)
    };
    let rows = root.at("data");
    if op == Op::Truncate {
        return builder.emit(context, change);
    }
    if !rows.is_array() {
        return Err(Reason::Envelope.because("`data` is not an array of rows"));
    }
    builder.skip(Skipped::Other)?;
    let old = root
        .at("old")
        .children()
        .chain(std::iter::repeat(Node::NULL));
    for (image, old) in rows.children().zip(old) {
        let before = OldValues::Changed(old);
        builder.emit(
            context,
            RowChange {
                image,
                before,
                ..change
            },
        )?;
    }
    Ok(())
}

/// Whether the message is from a tool that imitates Canal. Canal gives each type its size, and those tools do not.
///
/// TiCDC is known by its batch number, which is always 0. Any other is known by a time with a fraction of a second that
/// its type does not declare.
fn omits_sizes(root: Node<'_>) -> bool {
    let is_bare =
        |ty: &str| ty.eq_ignore_ascii_case("datetime") || ty.eq_ignore_ascii_case("timestamp");
    let rows = root.at("data");
    let has_fraction = |name| {
        rows.children()
            .any(|row| row.at(name).text().is_some_and(|time| time.contains('.')))
    };
    root.at("id").int() == Some(0)
        || root
            .at("mysqlType")
            .children()
            .any(|column| column.text().is_some_and(is_bare) && has_fraction(column.key()))
}

impl CanalTypeCache {
    fn get(&self, context: &MessageContext<'_>, types: Node<'_>, sizes: TypeSizes) -> SourceType {
        let columns = || {
            types
                .children()
                .map(|column| (column.key(), column.text().unwrap_or_default()))
        };
        let mut key = ArenaVec::with_capacity_in(512, context.arena);
        key.push(sizes as u8);
        for part in columns().flat_map(<[&str; 2]>::from) {
            key.extend_from_slice_copy(part.as_bytes());
            key.push(0xff);
        }
        let mut cache = self.0.borrow_mut();
        if let Some(known) = cache.get(&key[..]) {
            return known.clone();
        }
        if cache.len() >= MAX_TYPES {
            cache.clear();
        }
        let members = columns()
            .map(|(name, declaration)| (name.to_owned(), mysql::source_type(declaration, sizes)));
        cache
            .entry(key[..].into())
            .or_insert(SourceType::structure(members.collect()))
            .clone()
    }
}
