//! The values that a source gives its existing rows when it adds a column.
//!
//! After `ADD channel text DEFAULT 'web'`, every old row of the source holds `web`, but no message says so. The default
//! is therefore recorded on the field, and used in two ways. Views show it for the rows that were written before the
//! field existed. And a row from before the `ALTER` that is delivered after it is written with the default.

use serde_json::Value as Json;

use super::renames;
use crate::avro::binary::BinaryReader;
use crate::normalize::change::RowChange;
use crate::normalize::coerce::{Coercer, Digits, FieldUsage, TextCoercer};
use crate::normalize::context::MessageContext;
use crate::normalize::infer::derive::scalar_type;
use crate::normalize::source_type::{StructType, TypeHint};
use crate::normalize::syntax::{Node, TokenValue};
use crate::normalize::{InputKind, text};
use crate::table::{Basis, ColumnList, DeclaredColumn, Field, Record, Table, Type, Unit};

/// The default that `row_type` declares for the column `name`, as text.
///
/// It is `None` if the default may only stand in for one that the database computes, such as `now()` or `nextval()`.
/// The old rows then hold values that no message has told.
pub(crate) fn constant(
    context: &MessageContext<'_>,
    change: &RowChange<'_, '_>,
    row_type: &StructType,
    name: &str,
) -> Option<String> {
    let text = default_as_text(context, change, row_type, name)?;
    let is_debezium =
        context.rules.input == InputKind::Debezium || row_type.name.ends_with(".Value");
    let is_stand_in = is_debezium
        && (is_start_of_1970(row_type, name, &text)
            || (!change.has_literal_defaults && is_zero_of_type(&text)));
    (!is_stand_in).then_some(text)
}

fn declared_default<'s>(row_type: &'s StructType, name: &str) -> Option<&'s Json> {
    row_type
        .defaults
        .iter()
        .find(|(column, _)| column == name)
        .map(|(_, value)| value)
}

/// The declared default, decoded like any value of its column and spelled as text. For a decimal, Connect's `"B8Y="`
/// becomes `19.90`.
fn default_as_text(
    context: &MessageContext<'_>,
    change: &RowChange<'_, '_>,
    row_type: &StructType,
    name: &str,
) -> Option<String> {
    let arena = context.arena;
    let value = match declared_default(row_type, name)? {
        Json::Bool(value) => TokenValue::Bool(*value),
        Json::Number(number) => TokenValue::Number(arena.alloc_str(&number.to_string())),
        Json::String(text) => TokenValue::Text(arena.alloc_str(text)),
        _ => return None,
    };
    let node = Node::scalar(arena, value, TypeHint::None);
    let source_type = row_type.member(name);
    // A timestamp goes through its own type, which applies `source_time_zone`.
    let is_timestamp = matches!(scalar_type(source_type, node)?, Type::Timestamp { .. });
    let field = Field::new(
        "",
        if is_timestamp {
            Type::timestamp(Unit::Micros)
        } else {
            Type::String
        },
        Basis::Declared,
    );
    let mut bytes = Vec::new();
    let mut coercer = Coercer::new(context, change.dialect, &mut bytes);
    coercer
        .write(node, source_type, &field.slot, FieldUsage::of(&field))
        .ok()?;

    let mut reader = BinaryReader(&bytes);
    if !field.slot.is_present(&mut reader).ok()? {
        return None;
    }
    let mut spelled = Vec::new();
    if is_timestamp {
        text::put_timestamp(&mut spelled, reader.long().ok()?, Unit::Micros);
    } else {
        spelled.extend_from_slice(reader.bytes().ok()?);
    }
    String::from_utf8(spelled).ok()
}

/// Whether the default is the start of 1970, which every connector declares for `now()` and its like.
fn is_start_of_1970(row_type: &StructType, name: &str, text: &str) -> bool {
    let is_time = matches!(
        scalar_type(row_type.member(name), Node::NULL),
        Some(Type::Date | Type::Timestamp { .. })
    );
    is_time
        && (text.starts_with("1970-01-01")
            || declared_default(row_type, name).is_some_and(|value| value == 0))
}

/// Whether the default is its type's zero, or the name of a function such as `CURRENT_USER`. On PostgreSQL, Debezium
/// declares the zero for any function, so a true default of zero cannot be told from one.
fn is_zero_of_type(text: &str) -> bool {
    const ZEROS: [&str; 8] = [
        "",
        "false",
        "{}",
        "[]",
        "00:00:00",
        "00:00:00Z",
        "PT0S",
        "00000000-0000-0000-0000-000000000000",
    ];
    const USERS: [&str; 6] = [
        "CURRENT_USER",
        "CURRENT_ROLE",
        "CURRENT_SCHEMA",
        "CURRENT_CATALOG",
        "SESSION_USER",
        "USER",
    ];
    ZEROS.contains(&text)
        || USERS.contains(&text)
        || Digits::parse(text).is_some_and(|digits| digits.equals("0"))
}

/// The index of the first field of a listed column, which is where its default is recorded.
fn first_field(record: &Record, column: &DeclaredColumn) -> Option<usize> {
    Some(record.first_of(column.field_index(record)?))
}

/// Records the defaults of the columns that `newer` has and `older` lacks. Only the first list that has a column
/// counts, because a later `SET DEFAULT` changes no row.
pub(crate) fn record_added(record: &mut Record, older: &ColumnList, newer: &ColumnList) {
    let known: foldhash::HashSet<usize> = older
        .columns
        .iter()
        .filter_map(|it| first_field(record, it))
        .collect();
    for column in &newer.columns {
        let Some(first) = first_field(record, column).filter(|first| !known.contains(first)) else {
            continue;
        };
        let field = &mut record.fields[first];
        field.set_default(
            column
                .default
                .as_deref()
                .filter(|text| encoded(field, text).is_some()),
        );
    }
}

/// For each field, the bytes of its default if a row should hold that because the row is older than the column.
///
/// The row has the list at `list_index`, or else is from an extract that began at `as_of`.
pub(crate) fn for_older_rows(
    table: &Table,
    list_index: Option<usize>,
    as_of: Option<i64>,
) -> Vec<Option<Vec<u8>>> {
    let record = &table.schema.record;
    let lists = &table.history.column_lists;
    let value = |(index, field): (usize, &Field)| {
        let text = field.default_text()?;
        let row_is_older = match list_index {
            Some(list_index) => is_added_after(record, &lists[list_index..], index),
            None => {
                let first_with_it = lists.iter().find(|list| has_column(record, list, index));
                as_of.is_some() && first_with_it.is_some_and(|list| !list.predates(as_of))
            }
        };
        if row_is_older {
            encoded(field, text)
        } else {
            None
        }
    };
    record.fields.iter().enumerate().map(value).collect()
}

/// Whether the first of `lists` lacks the column whose first field is `first`, and a later one surely added it.
fn is_added_after(record: &Record, lists: &[ColumnList], first: usize) -> bool {
    let Some(added @ 1..) = lists
        .iter()
        .position(|list| has_column(record, list, first))
    else {
        return false;
    };
    // A list that has not come yet may prove a possible rename, and the default would then hide the row's own value.
    let possible = renames::between(&lists[added - 1], &lists[added]).possible;
    !possible.iter().any(|rename| {
        let column = lists[added].column(&rename.new);
        column.and_then(|column| first_field(record, column)) == Some(first)
    })
}

fn has_column(record: &Record, list: &ColumnList, first: usize) -> bool {
    list.columns
        .iter()
        .any(|column| first_field(record, column) == Some(first))
}

/// The bytes of the default `text` in `field`, or `None` if the field cannot hold it.
pub(crate) fn encoded(field: &Field, text: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    TextCoercer::default()
        .write(text, &field.slot, None, &mut bytes)
        .then_some(bytes)
}
