//! Follows a source's `ALTER TABLE`s by the lists of columns that its messages declare.
//!
//! No message says "this column was renamed". But a message with a schema lists its table's columns, and two lists show
//! what happened between them:
//!
//! ```text
//! 10:00  id  note    price
//! 10:05  id  remark  price            note was renamed to remark
//! 10:09  id  remark  price  channel   channel was added
//! ```
//!
//! Partitions deliver these in any order, so the list of 10:05 may be the last to come. A table therefore keeps its
//! lists sorted by when they were sent, and a new list is compared with its *neighbours*: the one before it and the one
//! after it.
//!
//! A new list goes through three steps. [`insert`] adds it and finds the fields that its columns already have. The
//! caller then fits each column to a field, adding fields as needed. [`finish`] records those in the list, and updates
//! the columns' defaults and names.

pub(crate) mod defaults;
mod fields;
mod links;
mod renames;
mod shown_names;

pub(crate) use self::links::follow_was_settings;
use crate::normalize::Rules;
use crate::normalize::change::{RowChange, SourceTable};
use crate::normalize::context::MessageContext;
use crate::normalize::infer::derive::scalar_type;
use crate::normalize::source_type::{SourceType, StructType};
use crate::normalize::syntax::Node;
use crate::table::{Basis, ColumnList, DeclaredColumn, Field, Record, Table};

/// How many lists, and how many possible renames, a table keeps.
const KEPT: usize = 16;
/// The type that a list gives every record, array and map, so that their growth does not count as a new list.
const NESTED: &str = "nested";

/// The index among the table's lists of the one that `change` declares, if the table has it.
///
/// A source can go back to columns that it had before, as by adding a column and dropping it again. That is a new list,
/// not the old one. A message that is merely sent again keeps the time of its change, which tells the two cases apart.
pub(crate) fn find(table: &Table, rules: &Rules, change: &RowChange<'_, '_>) -> Option<usize> {
    let row_type = full_row_type(table, rules, change)?;
    let lists = &table.history.column_lists;
    let columns: Vec<_> = source_columns(row_type, change)
        .map(|(name, source_type)| (name, type_name(source_type)))
        .collect();
    let is_same = |list: &ColumnList| {
        let listed = list.columns.iter().map(|column| (&column.name, &column.ty));
        list.record == row_type.name && listed.eq(columns.iter().map(|(name, ty)| (*name, ty)))
    };
    let source = source_name(&change.table);
    let ended_before_change = |index: usize| {
        let mut later = lists[index + 1..]
            .iter()
            .filter(|list| list.source == source && list.record == row_type.name);
        lists[index].source == source
            && later.any(|list| lists[index].predates(list.time) && list.predates(change.time))
    };
    (0..lists.len()).find(|&index| is_same(&lists[index]) && !ended_before_change(index))
}

/// Moves a known list back to the stamp `order` of another row that has it, if that is lower. Returns its new index.
///
/// The first row that was seen with the list may have been an old one that was sent again, so the list may stand too
/// late. If it passes other lists on its way back, all the neighbours are compared anew.
pub(crate) fn move_back(table: &mut Table, list_index: usize, order: i64) -> usize {
    let lists = &mut table.history.column_lists;
    if lists[list_index]
        .moves_back_below()
        .is_none_or(|limit| order >= limit)
    {
        return list_index;
    }
    let mut list = lists.remove(list_index);
    list.order = order.max(list.time_in_micros().unwrap_or(order));
    let new_index = lists[..list_index].partition_point(|known| known.order <= list.order);
    lists.insert(new_index, list);
    if new_index != list_index {
        let count = lists.len();
        for index in 0..count {
            links::link_renamed_columns(table, index);
        }
        for index in 0..count {
            update_defaults_and_names(table, index);
        }
    }
    new_index
}

/// Adds the list that `change` declares, and the fields that its renamed and re-added columns need. Returns the list's
/// index, or `None` if the change declares no list.
pub(crate) fn insert(
    table: &mut Table,
    context: &MessageContext<'_>,
    change: &RowChange<'_, '_>,
    order: i64,
) -> Option<usize> {
    let row_type = full_row_type(table, context.rules, change)?;
    let lists = &mut table.history.column_lists;
    if lists.is_empty()
        && let Some(first) = list_of_fields(&table.schema.record, table.history.first_order)
    {
        lists.push(first);
    }
    let column = |(name, source_type): &(String, SourceType)| DeclaredColumn {
        name: name.clone(),
        ty: type_name(source_type),
        default: defaults::constant(context, change, row_type, name),
        field: None,
    };
    let list = ColumnList {
        order,
        time: change.time,
        record: row_type.name.clone(),
        source: source_name(&change.table),
        columns: source_columns(row_type, change).map(column).collect(),
    };
    let mut list_index = lists.partition_point(|known| known.order <= order);
    // If the source has gone back to earlier columns, this list comes after those in between, whatever the stamps say.
    if lists.iter().any(|known| known.has_columns_of(&list))
        && let Some(earlier) = lists.iter().rposition(|known| known.predates(change.time))
    {
        list_index = list_index.max(earlier + 1);
    }
    lists.insert(list_index, list);
    fields::assign(table, context.rules, list_index);
    Some(list_index)
}

/// Completes a new list once each of its columns has a field. `fields` pairs the source's names with their indexes.
pub(crate) fn finish(table: &mut Table, list_index: usize, fields: &[(&str, usize)]) {
    let record = &table.schema.record;
    for column in &mut table.history.column_lists[list_index].columns {
        let index = fields.iter().find(|(name, _)| *name == column.name);
        column.field = index.map(|&(_, index)| record.fields[index].name.clone());
    }
    update_defaults_and_names(table, list_index);
}

/// Forgets one list if the new one at `list_index` has made too many.
///
/// That is normally the oldest. But if the new list has changed nothing else since `before`, it is forgotten itself.
/// Otherwise a topic with many kinds of record would store a new version of its table without end.
pub(crate) fn trim(table: &mut Table, before: &Table, list_index: usize) {
    let history = &mut table.history;
    if history.column_lists.len() <= KEPT {
        return;
    }
    if table.schema == before.schema && history.renames == before.history.renames {
        history.column_lists.remove(list_index);
        history
            .possible_renames
            .clone_from(&before.history.possible_renames);
    } else {
        let oldest_other = if list_index == 0 { 1 } else { 0 };
        history.column_lists.remove(oldest_other);
    }
}

fn update_defaults_and_names(table: &mut Table, list_index: usize) {
    let record = &mut table.schema.record;
    let lists = &table.history.column_lists;
    if let Some(older) = previous(lists, list_index) {
        defaults::record_added(record, &lists[older], &lists[list_index]);
    }
    if let Some(newer) = next(lists, list_index) {
        defaults::record_added(record, &lists[list_index], &lists[newer]);
    }
    shown_names::update(record, lists, list_index);
}

/// The index of the list's neighbour before it.
fn previous(lists: &[ColumnList], list_index: usize) -> Option<usize> {
    (0..list_index).rfind(|&other| are_comparable(&lists[list_index], &lists[other]))
}

/// The index of the list's neighbour after it.
fn next(lists: &[ColumnList], list_index: usize) -> Option<usize> {
    (list_index + 1..lists.len()).find(|&other| are_comparable(&lists[list_index], &lists[other]))
}

/// Whether two lists may be versions of one record. A topic can carry several kinds of event, and what differs between
/// an `Order` and a `Refund` is no rename.
fn are_comparable(one: &ColumnList, other: &ColumnList) -> bool {
    one.record.is_empty() || other.record.is_empty() || one.record == other.record
}

/// The declared type of the change's row, if it lists all the columns of the source's table.
///
/// A document's schema lists only the fields that it happens to have, a delete's may list only the key, and an
/// extract's lists the columns that were selected. Taking those as lists would show drops that never happened.
fn full_row_type<'e>(
    table: &Table,
    rules: &Rules,
    change: &RowChange<'_, 'e>,
) -> Option<&'e StructType> {
    let row_type = change.source_type.as_struct()?;
    let is_document = change.is_whole || row_type.members.iter().any(|(name, _)| name == "_id");
    let is_key = change.op.removes() && row_type.members.len() <= table.key.len().max(1);
    let is_extract = rules.as_of.is_some() || change.origin.is_some();
    (!is_document && !is_key && !is_extract).then_some(row_type)
}

/// The members of the row that are columns, rather than parts of the envelope.
fn source_columns<'s>(
    row_type: &'s StructType,
    change: &RowChange<'_, '_>,
) -> impl Iterator<Item = &'s (String, SourceType)> + use<'s> {
    let hides = change.dialect.hides;
    row_type
        .members
        .iter()
        .filter(move |(name, _)| !hides(name))
}

fn type_name(source_type: &SourceType) -> String {
    scalar_type(source_type, Node::NULL).map_or_else(|| NESTED.to_owned(), |ty| ty.to_string())
}

fn source_name(table: &SourceTable<'_>) -> String {
    [table.server, table.database, table.schema, table.table].join(".")
}

/// A first list for a table that has fields but no lists, because release 0.1.0 or an extract made it.
fn list_of_fields(record: &Record, first_order: Option<i64>) -> Option<ColumnList> {
    let column = |field: &Field| DeclaredColumn {
        name: field.source_name().to_owned(),
        ty: if field.slot.ty.is_nested() {
            NESTED.to_owned()
        } else {
            field.slot.ty.to_string()
        },
        default: None,
        field: Some(field.name.clone()),
    };
    // Only declared fields make a list, because inferred ones come in no order that the source vouches for. Some may be
    // `Fixed`, since a setting can fix the type of a declared column.
    let is_plain = |field: &Field| {
        matches!(field.basis, Basis::Declared | Basis::Fixed) && !field.is_successor()
    };
    let has_declared = record
        .fields
        .iter()
        .any(|field| field.basis == Basis::Declared);
    let columns = record.fields.iter().map(column).collect();
    (has_declared && record.fields.iter().all(is_plain)).then(|| ColumnList {
        order: first_order.unwrap_or(i64::MIN),
        columns,
        ..ColumnList::default()
    })
}
