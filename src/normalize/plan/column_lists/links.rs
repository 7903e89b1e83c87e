//! Records renames in a table's history, and joins the fields of each renamed column.

use super::renames::{self, Renames};
use super::{KEPT, previous};
use crate::normalize::Rules;
use crate::table::{Rename, SourceHistory, Table, same_ignoring_case};

/// Joins the fields of the columns that were renamed between the list at `list_index` and the one before it.
pub(crate) fn link_renamed_columns(table: &mut Table, list_index: usize) {
    let record = &mut table.schema.record;
    let lists = &table.history.column_lists;
    let Some(older) = previous(lists, list_index).map(|index| &lists[index]) else {
        return;
    };
    let newer = &lists[list_index];
    let found = renames::between(older, newer);
    for Rename { old, new } in &found.certain {
        let old_field = older
            .column(old)
            .and_then(|column| column.field_index(record));
        let new_field = newer
            .column(new)
            .and_then(|column| column.field_index(record));
        if let Some((old, new)) = old_field.zip(new_field)
            && !record.is_same_column(old, new)
        {
            record.link(old, new);
        }
    }
    record_renames(&mut table.history, &[&found]);
}

/// Adds what has just been `found` to the renames that the table remembers.
pub(crate) fn record_renames(history: &mut SourceHistory, found: &[&Renames]) {
    for renames in found {
        add_new(&mut history.renames, &renames.certain);
        add_new(&mut history.possible_renames, &renames.possible);
    }
    // A list that comes late can settle what two others left in doubt.
    let is_settled = |doubt: &Rename| {
        history
            .renames
            .iter()
            .any(|rename| rename.old == doubt.old || rename.new == doubt.new)
    };
    let is_found_again =
        |doubt: &Rename| found.iter().any(|renames| renames.possible.contains(doubt));
    history
        .possible_renames
        .retain(|doubt| !is_settled(doubt) || is_found_again(doubt));
    let excess = history.possible_renames.len().saturating_sub(KEPT);
    history.possible_renames.drain(..excess);
}

fn add_new(known: &mut Vec<Rename>, found: &[Rename]) {
    let new: Vec<Rename> = found
        .iter()
        .filter(|rename| !known.contains(rename))
        .cloned()
        .collect();
    known.extend(new);
}

/// Applies the settings `columns.NEW.was`, with which the user decides what the lists left open.
///
/// `remark = { was = "note" }` joins the two columns, and `remark = { was = "" }` leaves them apart. Either ends the
/// doubt about `remark`.
pub(crate) fn follow_was_settings(table: &mut Table, rules: &Rules) {
    for rule in &rules.columns {
        let Some(was) = &rule.was else { continue };
        table
            .history
            .possible_renames
            .retain(|rename| !same_ignoring_case(&rename.new, &rule.column));
        let record = &mut table.schema.record;
        let Some((old, new)) = record
            .source_position(was)
            .zip(record.source_position(&rule.column))
        else {
            continue;
        };
        // If they are joined already, a field that has the old name by now belongs to a later, different column.
        let is_linked = record
            .fields_of(new)
            .iter()
            .any(|&it| same_ignoring_case(record.fields[it].source_name(), was));
        if !was.is_empty() && !is_linked {
            record.link(old, new);
        }
    }
}
