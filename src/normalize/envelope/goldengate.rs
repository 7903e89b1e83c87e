//! Reads the JSON and Avro messages of Oracle GoldenGate.
//!
//! In its operation model the columns are in `before` and `after`. In its row model they stand beside the metadata.

use bumpalo::Bump;

use super::timestamps::millis_from_text;
use super::{not_from, position, unknown_operation};
use crate::normalize::Result;
use crate::normalize::change::{KeyNames, OldValues, Op, RowChange, SourceTable};
use crate::normalize::coerce::ValueDialect;
use crate::normalize::context::MessageContext;
use crate::normalize::decoder::TypedDocument;
use crate::normalize::plan::RowBuilder;
use crate::normalize::syntax::{Node, avro_json};

/// Avro cannot leave a field out, so GoldenGate marks a column `X` as not sent with a flag named `X_isMissing`.
const MISSING_SUFFIX: &str = "_isMissing";

static ROW_MODEL: ValueDialect = ValueDialect {
    hides: |name| is_metadata(name) || name.ends_with(MISSING_SUFFIX),
    ..ValueDialect::PLAIN
};
static WITH_MISSING_FLAGS: ValueDialect = ValueDialect {
    hides: |name| name.ends_with(MISSING_SUFFIX),
    ..ValueDialect::PLAIN
};

/// Whether a top-level member belongs to the envelope. In the row model, all others are columns.
fn is_metadata(name: &str) -> bool {
    matches!(
        name,
        "table" | "op_type" | "op_ts" | "current_ts" | "pos" | "primary_keys" | "tokens"
    )
}

pub(crate) fn read<'a>(
    context: &MessageContext<'a>,
    document: TypedDocument<'a, '_>,
    builder: &mut RowBuilder,
) -> Result<()> {
    let TypedDocument {
        mut root,
        source_type,
        ..
    } = document;
    let is_wrapped = |member| avro_json::wraps_record(member) || avro_json::wraps_scalar(member);
    if source_type.as_struct().is_none() && root.children().any(is_wrapped) {
        root = avro_json::unwrap(context.arena, root);
    }
    let op = match root
        .at("op_type")
        .text()
        .ok_or_else(|| not_from("GoldenGate", "`op_type`"))?
    {
        "I" | "INSERT" => Op::Insert,
        "U" | "K" | "UPDATE" => Op::Update,
        "D" | "DELETE" => Op::Delete,
        "T" | "TRUNCATE" => Op::Truncate,
        "R" => Op::Snapshot,
        _ => return Err(unknown_operation("op_type")),
    };
    let before = root.at("before");
    let after = root.at("after");
    let is_row_model = root.get("before").is_none()
        && root.get("after").is_none()
        && root
            .children()
            .any(|member| !member.is_null() && !is_metadata(member.key()));
    let mut change = match op {
        Op::Truncate => RowChange::new(op, Node::NULL, source_type.member("after")),
        _ if is_row_model => RowChange {
            dialect: &ROW_MODEL,
            ..RowChange::new(op, root, source_type)
        },
        Op::Delete => RowChange::new(op, before, source_type.member("before")),
        _ => RowChange {
            before: OldValues::Row(before),
            ..RowChange::new(op, after, source_type.member("after"))
        },
    };
    // A truncate has no row that could show flags. Those that its schema declares must still not become columns.
    let declares_flags = || {
        source_type
            .member("after")
            .as_struct()
            .is_some_and(|struct_type| {
                struct_type
                    .members
                    .iter()
                    .any(|(name, _)| name.ends_with(MISSING_SUFFIX))
            })
    };
    if has_flags(change.image) || (op == Op::Truncate && declares_flags()) {
        change.image = without_flags(context.arena, change.image);
        change.before = OldValues::Row(without_flags(context.arena, before));
        change.dialect = if is_row_model {
            &ROW_MODEL
        } else {
            &WITH_MISSING_FLAGS
        };
    }
    let mut names = root.at("table").text().unwrap_or_default().rsplitn(3, '.');
    let table = names.next().unwrap_or_default();
    let schema = names.next().unwrap_or_default();
    let database = names.next().unwrap_or_default();
    let trail = root.at("pos");
    let padded = || {
        Some(position::numbers(
            context.arena,
            &[(u64::try_from(trail.int()?).ok()?, position::U64_DIGITS)],
        ))
    };
    builder.emit(
        context,
        RowChange {
            table: SourceTable {
                database,
                schema,
                table,
                ..SourceTable::default()
            },
            key: KeyNames::Listed(root.at("primary_keys")),
            time: millis_from_text(
                root.at("op_ts").text(),
                "op_ts",
                context.rules.zone.as_ref(),
            )?,
            position: trail
                .text()
                .filter(|digits| digits.len() >= position::U64_DIGITS)
                .or_else(padded),
            ..change
        },
    )
}

fn has_flags(image: Node<'_>) -> bool {
    let first = image
        .children()
        .find_map(|member| member.key().strip_suffix(MISSING_SUFFIX));
    first.is_some_and(|column| image.get(column).is_some())
}

/// Removes the flags from `image`, and marks each flagged column as not sent.
fn without_flags<'a>(arena: &'a Bump, image: Node<'a>) -> Node<'a> {
    if image.is_null() {
        return image;
    }
    let flagged = image
        .children()
        .filter(|flag| flag.is_true())
        .filter_map(|flag| flag.key().strip_suffix(MISSING_SUFFIX));
    let mut flagged = bumpalo::collections::Vec::from_iter_in(flagged, arena);
    flagged.sort_unstable();
    let columns = image
        .children()
        .filter(|column| !column.key().ends_with(MISSING_SUFFIX));
    let cell = |column: Node<'a>| {
        if flagged.binary_search(&column.key()).is_ok() {
            Node::UNSENT
        } else {
            column
        }
    };
    Node::object(arena, columns.map(|column| (column.key(), cell(column))))
}
