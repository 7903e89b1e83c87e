//! Decides which existing field each column of a new list goes to.
//!
//! A name alone does not tell, because one name can mean different columns at different times:
//!
//! | From | To | The new list's columns go to |
//! |---|---|---|
//! | `id note z` | `id remark z` | `remark`: a successor of the field `note` |
//! | `id a z` | `id a_old z a` | `a_old`: a successor of the field `a`. `a`: a new column, in the field `a_2` |
//! | `id x z`, then `id z` | `id z x` | `x`: a new column, in the field `x_2` |

use super::{KEPT, links, next, previous, renames};
use crate::normalize::Rules;
use crate::normalize::plan::columns::new_field;
use crate::normalize::plan::target::{ColumnTarget, TargetFinder};
use crate::normalize::source_type::SourceType;
use crate::table::{ColumnList, DeclaredColumn, Record, Table, same_ignoring_case};

/// Sets `field` for each column of the new list that a neighbour has too, or that must not go to the field of its name.
/// The other columns are left to be found by name, or added.
pub(crate) fn assign(table: &mut Table, rules: &Rules, list_index: usize) {
    let lists = table.history.column_lists.clone();
    let list = &lists[list_index];
    let older = previous(&lists, list_index).map(|index| &lists[index]);
    let newer = next(&lists, list_index).map(|index| &lists[index]);
    let since_older = older
        .map(|older| renames::between(older, list))
        .unwrap_or_default();
    let until_newer = newer
        .map(|newer| renames::between(list, newer))
        .unwrap_or_default();
    links::record_renames(&mut table.history, &[&since_older, &until_newer]);

    let names: Vec<&str> = list
        .columns
        .iter()
        .map(|column| column.name.as_str())
        .collect();
    let mut fields = Vec::new();
    for &name in &names {
        let in_older = older.and_then(|older| older.column(since_older.name_before(name)?));
        let in_newer = newer.and_then(|newer| newer.column(until_newer.name_after(name)?));
        fields.push(field_from_neighbours(
            table, rules, name, in_older, in_newer,
        ));
    }

    for (position, &name) in names.iter().enumerate() {
        if fields[position].is_none()
            && let Some(of_same_name) = field_by_name(table, rules, name, &names)
        {
            let record = &mut table.schema.record;
            let is_taken = fields
                .iter()
                .flatten()
                .any(|&other| record.is_same_column(other, of_same_name));
            if is_taken || was_dropped(&lists, list_index, name) {
                fields[position] = Some(record.push(new_field(record, rules, name)));
            }
        }
        let field = fields[position].map(|index| table.schema.record.fields[index].name.clone());
        table.history.column_lists[list_index].columns[position].field = field;
    }
}

/// The field for the column `name`, given the same column as each neighbour has it.
///
/// If the neighbours have it in two different columns of the table, the new list shows that they are one, and they are
/// joined.
fn field_from_neighbours(
    table: &mut Table,
    rules: &Rules,
    name: &str,
    in_older: Option<&DeclaredColumn>,
    in_newer: Option<&DeclaredColumn>,
) -> Option<usize> {
    let record = &mut table.schema.record;
    let older_field = in_older.and_then(|column| column.field_index(record));
    let newer_field = in_newer.and_then(|column| column.field_index(record));
    if let Some((older, newer)) = older_field.zip(newer_field)
        && !record.is_same_column(older, newer)
    {
        record.link(older, newer);
    }
    let (index, neighbour) = older_field.zip(in_older).or(newer_field.zip(in_newer))?;
    if same_ignoring_case(&neighbour.name, name) {
        return Some(index);
    }
    Some(field_for_other_name(table, rules, index, name))
}

/// The field that takes the column of field `index` while the source calls it `name`. It is added if there is none.
fn field_for_other_name(table: &mut Table, rules: &Rules, index: usize, name: &str) -> usize {
    let record = &mut table.schema.record;
    let has_name = |&other: &usize| record.fields[other].source_name() == name;
    if let Some(known) = record.fields_of(index).into_iter().rfind(has_name) {
        return known;
    }
    // The setting `name` keeps the column in one field, whatever the source calls it.
    if rules.gives_name(record.fields[index].first_name()) {
        return index;
    }
    // A field of that name that no list has was made by an extract, which saw the rename first. But if lists may have
    // been forgotten, it could be another column from one of those.
    let lists = &table.history.column_lists;
    if lists.len() <= KEPT
        && let Some(other) = record.source_position(name)
        && !is_in_any_list(record, lists, other)
    {
        record.link(index, other);
        return other;
    }
    let earlier = &record.fields[index];
    let mut field = new_field(record, rules, name).succeeding(earlier, name);
    field.slot = earlier.slot.clone();
    field.basis = earlier.basis;
    if let Some(code) = earlier.attributes.get("sqlType") {
        field.attributes.insert("sqlType".to_owned(), code.clone());
    }
    field.make_optional();
    record.push(field)
}

/// Whether any list names a field of the column that field `index` belongs to.
fn is_in_any_list(record: &Record, lists: &[ColumnList], index: usize) -> bool {
    record.fields_of(index).into_iter().any(|field| {
        let mut listed = lists.iter().flat_map(|list| &list.columns);
        listed.any(|column| column.field.as_ref() == Some(&record.fields[field].name))
    })
}

/// The field that the column would go to by its name alone, unless the setting `name` chooses it.
fn field_by_name(table: &Table, rules: &Rules, name: &str, names: &[&str]) -> Option<usize> {
    let finder = TargetFinder::new(table, rules, None);
    let (ColumnTarget::Field(index), rule) = finder.find(name, names, &SourceType::Untyped) else {
        return None;
    };
    rule.is_none_or(|rule| rules.columns[rule].name.is_none())
        .then_some(index)
}

/// Whether the source surely dropped a column `name` before it added the one in the list at `list_index`.
///
/// The caller has found that the previous list lacks the column. That proves a drop only if a still earlier list had
/// it, all three lists are from one source table, and their order is certain.
fn was_dropped(lists: &[ColumnList], list_index: usize, name: &str) -> bool {
    let list = &lists[list_index];
    let Some(without) = previous(lists, list_index).map(|index| &lists[index]) else {
        return false;
    };
    let had_it = |earlier: &ColumnList| {
        earlier.source == list.source
            && earlier.column(name).is_some()
            && earlier.predates(without.time)
    };
    without.source == list.source
        && without.predates(list.time)
        && lists[..list_index].iter().any(had_it)
}
