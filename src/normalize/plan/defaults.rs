//! The values that a source gives its existing rows when it adds a column.

use serde_json::Value as Json;

use super::renames;
use crate::avro::binary::BinaryReader;
use crate::normalize::change::RowChange;
use crate::normalize::coerce::{Coercer, Digits, TextCoercer, Usage};
use crate::normalize::context::MessageContext;
use crate::normalize::infer::derive::scalar_type;
use crate::normalize::source_type::{StructType, TypeHint};
use crate::normalize::syntax::{Node, TokenValue};
use crate::normalize::{InputKind, text};
use crate::table::{Basis, Declaration, DeclaredColumn, Field, Record, Table, Type, Unit};

/// The default that `shape` declares for a column, as text, unless it may stand for one that the database computes.
pub fn constant(
    context: &MessageContext<'_>,
    change: &RowChange<'_, '_>,
    shape: &StructType,
    name: &str,
) -> Option<String> {
    let text = as_text(context, change, shape, name)?;
    let is_debezium = context.rules.input == InputKind::Debezium || shape.name.ends_with(".Value");
    let is_stand_in = is_debezium
        && (is_epoch(shape, name, &text) || (!change.has_literal_defaults && is_zero(&text)));
    (!is_stand_in).then_some(text)
}

fn declared<'s>(shape: &'s StructType, name: &str) -> Option<&'s Json> {
    shape
        .defaults
        .iter()
        .find(|(column, _)| column == name)
        .map(|(_, value)| value)
}

fn as_text(
    context: &MessageContext<'_>,
    change: &RowChange<'_, '_>,
    shape: &StructType,
    name: &str,
) -> Option<String> {
    let MessageContext {
        arena,
        rules,
        allowance,
        ..
    } = *context;
    let value = match declared(shape, name)? {
        Json::Bool(value) => TokenValue::Bool(*value),
        Json::Number(number) => TokenValue::Number(arena.alloc_str(&number.to_string())),
        Json::String(text) => TokenValue::Text(arena.alloc_str(text)),
        _ => return None,
    };
    let (node, source_type) = (
        Node::scalar(arena, value, TypeHint::None),
        shape.member(name),
    );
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
    let (dialect, zone) = (change.dialect, rules.zone.as_ref());
    let mut coercer = Coercer {
        arena,
        allowance,
        dialect,
        zone,
        out: &mut bytes,
        cut_times: 0,
    };
    coercer
        .write(node, source_type, &field.slot, Usage::of(&field))
        .ok()?;

    let mut reader = BinaryReader(&bytes);
    field
        .slot
        .is_present(&mut reader)
        .ok()
        .filter(|&is_present| is_present)?;
    let mut spelled = Vec::new();
    if is_timestamp {
        text::put_timestamp(&mut spelled, reader.long().ok()?, Unit::Micros);
    } else {
        spelled.extend_from_slice(reader.bytes().ok()?);
    }
    String::from_utf8(spelled).ok()
}

/// Every connector declares the start of 1970 for `now()` and its like.
fn is_epoch(shape: &StructType, name: &str, text: &str) -> bool {
    let is_time = matches!(
        scalar_type(shape.member(name), Node::NULL),
        Some(Type::Date | Type::Timestamp { .. })
    );
    is_time
        && (text.starts_with("1970-01-01") || declared(shape, name).is_some_and(|value| value == 0))
}

/// On PostgreSQL, Debezium declares the type's zero for any function, so a constant zero cannot be told from one.
fn is_zero(text: &str) -> bool {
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

fn first_field(record: &Record, column: &DeclaredColumn) -> Option<usize> {
    Some(record.first_of(record.index_of(column.field.as_deref()?)?))
}

/// Records the defaults of the columns that `newer` has and `older` lacks. A later `SET DEFAULT` changes no row, so
/// only the first list that has a column counts.
pub fn note_added(record: &mut Record, older: &Declaration, newer: &Declaration) {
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

/// For each field, what a row holds in it because a later list added the column. The row follows the list at `place`,
/// or is from an extract that began at `as_of`.
pub fn for_older_rows(
    table: &Table,
    place: Option<usize>,
    as_of: Option<i64>,
) -> Vec<Option<Vec<u8>>> {
    let (record, lists) = (&table.schema.record, &table.history.declarations);
    let value = |(index, field): (usize, &Field)| {
        let text = field.default_text()?;
        let has_it = |list: &Declaration| {
            list.columns
                .iter()
                .any(|column| first_field(record, column) == Some(index))
        };
        let is_older = match place {
            Some(place) => {
                let added = (place..lists.len())
                    .find(|&later| has_it(&lists[later]))
                    .filter(|&added| added > place)?;
                // A list that has not come yet may show a rename there, and the default would then hide the row's value.
                let possible = renames::between(&lists[added - 1], &lists[added]).possible;
                let is_it = |name: &str| {
                    lists[added]
                        .column(name)
                        .and_then(|it| first_field(record, it))
                        == Some(index)
                };
                !possible.iter().any(|rename| is_it(&rename.new))
            }
            None => as_of.is_some() && !lists.iter().find(|list| has_it(list))?.predates(as_of),
        };
        is_older.then(|| encoded(field, text))?
    };
    record.fields.iter().enumerate().map(value).collect()
}

/// `None` if the field cannot hold it.
pub fn encoded(field: &Field, text: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    TextCoercer::default()
        .write(text, &field.slot, None, &mut bytes)
        .then_some(bytes)
}
