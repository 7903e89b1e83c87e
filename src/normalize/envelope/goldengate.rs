//! Oracle GoldenGate's JSON, in its operation model and its row model.

use super::{not_from, position, time_in, unknown_operation};
use crate::normalize::Outcome;
use crate::normalize::change::{Before, Change, Context, KeyNames, Op, SourceTable};
use crate::normalize::coerce::Dialect;
use crate::normalize::decoder::Document;
use crate::normalize::plan::Sink;
use crate::normalize::syntax::Node;

/// In the row model, columns stand beside these.
static ROW_MODEL: Dialect = Dialect {
    hides: |name| matches!(name, "table" | "op_type" | "op_ts" | "current_ts" | "pos" | "primary_keys" | "tokens"),
    ..Dialect::PLAIN
};

pub fn open<'a>(context: &Context<'a>, document: Document<'a, '_>, sink: &mut Sink) -> Outcome<()> {
    let Document { root, encoding, .. } = document;
    let op = match root.at("op_type").text().ok_or_else(|| not_from("GoldenGate", "`op_type`"))? {
        "I" | "INSERT" => Op::Insert,
        "U" | "K" | "UPDATE" => Op::Update,
        "D" | "DELETE" => Op::Delete,
        "T" | "TRUNCATE" => Op::Truncate,
        "R" => Op::Snapshot,
        _ => return Err(unknown_operation("op_type")),
    };
    let (before, after) = (root.at("before"), root.at("after"));
    let is_row_model = root.get("before").is_none()
        && root.get("after").is_none()
        && root.children().any(|member| !member.is_null() && !(ROW_MODEL.hides)(member.key()));
    let change = match op {
        Op::Truncate => Change::new(op, Node::NULL, encoding.member("after")),
        _ if is_row_model => Change { dialect: &ROW_MODEL, ..Change::new(op, root, encoding) },
        Op::Delete => Change::new(op, before, encoding.member("before")),
        _ => Change { before: Before::Row(before), ..Change::new(op, after, encoding.member("after")) },
    };
    let mut names = root.at("table").text().unwrap_or_default().rsplitn(3, '.');
    let [table, schema, database] = std::array::from_fn(|_| names.next().unwrap_or_default());
    let trail = root.at("pos");
    let padded = || Some(position::numbers(context.arena, &[(u64::try_from(trail.int()?).ok()?, position::WIDE)]));
    sink.emit(
        context,
        Change {
            table: SourceTable { database, schema, table, ..SourceTable::default() },
            key: KeyNames::Listed(root.at("primary_keys")),
            time: time_in(root.at("op_ts").text(), "op_ts", context.rules.zone.as_ref())?,
            position: trail.text().filter(|digits| digits.len() >= position::WIDE).or_else(padded),
            ..change
        },
    )
}
