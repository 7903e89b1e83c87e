//! A table's key: which columns it has, and what that demands of each row.

use super::bind::{BoundMember, RowPlan};
use super::target::{ColumnTarget, TargetFinder};
use crate::normalize::change::{KeyNames, OldValues, Op, RowChange, TableRole};
use crate::normalize::coerce::Digits;
use crate::normalize::context::MessageContext;
use crate::normalize::source_type::SourceType;
use crate::normalize::syntax::{Node, TokenValue};
use crate::normalize::{NormalizeError, Reason, Result};
use crate::table::{Meta, Table};

/// Gives `table` its key, from the settings or else from the source. `before` is its previous version.
///
/// A table that has a key keeps it, since its earlier rows are identified by it. Another key is an error.
pub(crate) fn learn(
    table: &mut Table,
    before: &Table,
    context: &MessageContext<'_>,
    change: &RowChange<'_, '_>,
) -> Result<()> {
    let rules = context.rules;
    let record = &table.schema.record;
    let finder = TargetFinder::new(table, rules, None);
    let first_name = |index: usize| record.fields[index].first_name().to_owned();
    let column = |name: &String| match finder.find(name, &[], &SourceType::Untyped).0 {
        ColumnTarget::Field(index) => Some(first_name(index)),
        ColumnTarget::Dropped => None,
        ColumnTarget::New => record.position(name).map(first_name),
    };
    // `columns.NEW.was` may have joined a key's column to an earlier one.
    let known: Vec<String> = table
        .key
        .iter()
        .map(|key| record.index_of(key).map_or(key.clone(), first_name))
        .collect();
    let columns = |names: &[String]| {
        names
            .iter()
            .map(column)
            .collect::<Option<Vec<_>>>()
            .filter(|key| !key.is_empty())
    };
    let configured = if change.table.role == TableRole::ForeignSet {
        &[][..]
    } else {
        &rules.key
    };
    let (key, who) = match columns(configured) {
        Some(key) => (key, "the settings say"),
        None if matches!(change.key, KeyNames::PerhapsKafkaKey) && !table.key.is_empty() => {
            return Ok(());
        }
        None => match columns(&change.key.resolve(context)?) {
            Some(key) => (key, "the source now says"),
            None if configured.is_empty() || change.image.is_null() => return Ok(()),
            None => {
                return Err(Reason::Envelope.because(format!(
                    "the row lacks a column of `key` ({})",
                    configured.join(", ")
                )));
            }
        },
    };
    let is_same = key.len() == known.len() && key.iter().all(|column| known.contains(column));
    // Release 0.1.0 took a wrong key from some producers. Its tables have no `meta_order`, and may be corrected once.
    let may_change = before.schema.has_meta() && before.schema.meta_index(Meta::Order).is_none();
    if known.is_empty() || (may_change && configured.is_empty() && !is_same) {
        table.key = key;
    } else if !is_same {
        return Err(NormalizeError::incompatible(format!(
            "the key of table {} is {:?}, but {who} {key:?}; set `key = {:?}` to keep it, or land in a new `table`",
            table.name, table.key, table.key
        )));
    }
    Ok(())
}

/// Rejects a row that lacks its key, because it would count as one row with every other such row.
#[inline]
pub(crate) fn check_is_sent(
    context: &MessageContext<'_>,
    change: &RowChange<'_, '_>,
    table: &Table,
    plan: &RowPlan,
    values: &[Option<BoundMember<'_>>],
) -> Result<()> {
    let Some(&unsent) = plan.key.iter().find(|&&index| !plan.is_sent(values, index)) else {
        return Ok(());
    };
    // Two cases are let through, except in a delete. Sparse JSON leaves out a null, which may be one part of a key. And
    // a key that was guessed from the Kafka key may be wrong, since a producer can put anything there.
    let has_part = plan.key.iter().any(|&index| plan.is_sent(values, index));
    let is_guessed =
        matches!(change.key, KeyNames::PerhapsKafkaKey) && context.rules.key.is_empty();
    match change.op {
        Op::Truncate => Ok(()),
        op if op != Op::Delete && (has_part || is_guessed || !table.schema.has_meta()) => Ok(()),
        op => {
            let op = op.name();
            let column = &table.schema.fields()[unsent].name;
            Err(Reason::Envelope.because(format!(
                "the {op} lacks the key column {column}, so it names no row"
            )))
        }
    }
}

/// Whether an update changes the row's key.
///
/// An update may have a column of the key only among its old values. Such a column is copied into `values` here.
pub(crate) fn is_changed<'a>(
    plan: &RowPlan,
    values: &mut [Option<BoundMember<'a>>],
    before: OldValues<'a>,
) -> bool {
    let (OldValues::Row(before) | OldValues::Changed(before)) = before;
    let has_value = |bound: &BoundMember<'_>| {
        !matches!(bound.node.value(), TokenValue::Null | TokenValue::Unsent)
    };
    if before.is_null() {
        return false;
    }
    let mut is_changed = false;
    for &column in &plan.key {
        let Some(old) = plan.find(before, column).filter(has_value) else {
            continue;
        };
        match values[column].filter(|new| new.node.value() != TokenValue::Unsent) {
            Some(new) => is_changed |= !is_same_value(old.node, new.node),
            None => values[column] = Some(old),
        }
    }
    is_changed
}

fn is_same_value(old: Node<'_>, new: Node<'_>) -> bool {
    match (old.value(), new.value()) {
        (TokenValue::Number(old), TokenValue::Number(new)) => {
            old == new || Digits::parse(old).is_some_and(|old| old.equals(new))
        }
        _ => old.same_value(new),
    }
}
