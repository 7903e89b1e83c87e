//! The slow path: the table as it must be to take a change.

use super::columns::{Member, too_wide};
use super::target::{Target, Targets};
use super::{columns, declarations, withheld};
use crate::normalize::change::{KeyNames, RowChange, TableRole};
use crate::normalize::context::MessageContext;
use crate::normalize::source_type::SourceType;
use crate::normalize::syntax::TokenValue;
use crate::normalize::{NormalizeError, Reason, Result, Rules, limits};
use crate::table::names::name_records;
use crate::table::{Basis, Field, Meta, Schema, Table, Type};

/// A table with no columns yet but those of the batch layer.
pub fn new_table(
    name: String,
    origin: Option<String>,
    rules: &Rules,
    change: &RowChange<'_, '_>,
) -> Table {
    let configured = rules
        .adopted
        .as_ref()
        .filter(|_| change.table.role != TableRole::ForeignSet);
    let from_file = || {
        let mut schema = Schema::from_file(change.file_schema?)?;
        // Nobody has asked for this file to stay readable as it is, so the settings come first.
        for field in &mut schema.record.fields {
            let Some(rule) = rules
                .column(field.source_name(), Some(field))
                .map(|rule| &rules.columns[rule])
            else {
                continue;
            };
            if rule.from.is_some() || rule.ty.is_some() {
                *field = Field::new(&field.name, Type::Null, Basis::Inferred)
                    .known_as(field.source_name());
            }
            if let Some(name) = &rule.name {
                field.name.clone_from(name);
                field.attributes.shift_remove("columnName");
            }
        }
        Some(schema)
    };
    let mut schema = configured
        .cloned()
        .or_else(from_file)
        .unwrap_or_else(|| Schema::empty(&name));
    schema
        .record
        .fields
        .retain(|field| !is_dropped(rules, field) && !(change.dialect.hides)(field.source_name()));
    Table {
        origin,
        ..Table::new(name, schema)
    }
}

fn is_dropped(rules: &Rules, field: &Field) -> bool {
    rules
        .column(field.source_name(), Some(field))
        .is_some_and(|rule| rules.columns[rule].drops())
}

/// `table` grown as far as it may for a change with the stamp `order`. It has no rows yet if `is_new`.
pub fn grown<'a>(
    before: &Table,
    is_new: bool,
    context: &MessageContext<'a>,
    change: &RowChange<'a, '_>,
    order: i64,
) -> Result<Table> {
    let rules = context.rules;
    let has_meta = rules.meta || before.schema.has_meta();
    let mut table = before.clone();
    let known_fields = before.schema.source_fields().len();
    table.schema.record.fields.truncate(known_fields);
    if let Some(adopted) = rules
        .adopted
        .as_ref()
        .filter(|_| change.table.role != TableRole::ForeignSet)
    {
        follow_batch_schema(&mut table, adopted, rules)?;
    }
    let known_list = declarations::find(&table, rules, change)
        .map(|place| declarations::move_back(&mut table, place, order));
    let new_list = if known_list.is_none() {
        declarations::begin(&mut table, context, change, order)
    } else {
        None
    };
    let is_sent = add_columns(
        &mut table,
        context,
        change,
        known_list.or(new_list),
        new_list.is_some(),
    )?;
    declarations::follow_settings(&mut table, rules);
    // Release 0.1.0 took a wrong key from some producers.
    let may_change_key =
        before.schema.has_meta() && before.schema.meta_index(Meta::Order).is_none();
    learn_key(&mut table, context, change, may_change_key)?;
    note_snapshot(&mut table, is_new, change, order);

    let mut version = table.schema.version();
    let record = &mut table.schema.record;
    let mut has_successor = vec![false; record.fields.len()];
    for index in (0..record.fields.len()).filter(|&index| record.fields[index].is_successor()) {
        has_successor[record.first_of(index)] = true;
    }
    for (index, (field, is_sent)) in record.fields.iter_mut().zip(is_sent).enumerate() {
        name_records(
            &mut field.slot.ty,
            &format!("{}__{}", record.name, field.name),
        );
        if (has_meta && !is_sent) || has_successor[index] {
            field.allow_null();
        }
        // Two keys must never become one double.
        if field.basis == Basis::Inferred
            && matches!(field.slot.ty, Type::Long | Type::Null)
            && table.key.iter().any(|key| key == field.first_name())
        {
            field.basis = Basis::Exact;
        }
        // Earlier rows say nothing of a new column, but a document that lacked a field has none.
        if index >= known_fields
            && !is_new
            && has_meta
            && (!change.is_whole || field.is_successor())
        {
            version += 1;
            field.set_added(version);
        }
    }
    if has_meta {
        let is_taken = |name: &str| {
            Meta::ALL[..Meta::Order as usize]
                .iter()
                .any(|it| it.name().eq_ignore_ascii_case(name))
        };
        if let Some(field) = record.fields.iter().find(|field| is_taken(&field.name)) {
            return Err(halt(format!(
                "table {} has a column {}, as lakefeed's meta columns do; set `meta = false`",
                table.name, field.name
            )));
        }
        table.schema.add_meta();
    }
    new_list.inspect(|&place| declarations::trim(&mut table, before, place));
    Ok(table)
}

fn note_snapshot(table: &mut Table, is_new: bool, change: &RowChange<'_, '_>, order: i64) {
    let history = &mut table.history;
    if is_new {
        history.first_order = Some(order);
    } else if change.starts_snapshot && history.first_order < Some(order) {
        history.new_snapshot = history.new_snapshot.max(Some(order));
    }
}

/// The batch layer's schema may have gained columns since the table adopted it.
fn follow_batch_schema(table: &mut Table, adopted: &Schema, rules: &Rules) -> Result<()> {
    let record = &mut table.schema.record;
    for wanted in adopted
        .fields()
        .iter()
        .filter(|field| !is_dropped(rules, field))
    {
        let same_name = record
            .fields
            .iter()
            .position(|field| field.name == wanted.name);
        let Some(index) = same_name.or_else(|| record.position(wanted.source_name())) else {
            let mut field = wanted.clone();
            field.make_optional();
            record.fields.push(field);
            continue;
        };
        let field = &mut record.fields[index];
        let is_nested = matches!(
            field.slot.ty,
            Type::Record(_) | Type::Array(_) | Type::Map(_)
        );
        let reads_batch_files = (is_nested
            && field.slot.ty.to_string() == wanted.slot.ty.to_string())
            || wanted.clone().configure(&field.slot.ty).is_ok()
            || field.configure(&wanted.slot.ty).is_ok();
        if field.name != wanted.name || !reads_batch_files {
            return Err(halt(format!(
                "table {} has the column {} {} where `schema` has {} {}; land in a new `table`, or remove `schema`",
                table.name,
                field.name,
                field.slot.ty.described(),
                wanted.name,
                wanted.slot.ty.described()
            )));
        }
    }
    Ok(())
}

/// Returns, for each field, whether the change has a value or a true null for it. `list` is the place of the change's
/// list of columns among the table's.
fn add_columns<'a>(
    table: &mut Table,
    context: &MessageContext<'a>,
    change: &RowChange<'a, '_>,
    list: Option<usize>,
    is_new_list: bool,
) -> Result<Vec<bool>> {
    let mut members = change.source_type.members(change.image);
    members.retain(|(name, ..)| !(change.dialect.hides)(name));
    if members.len() > limits::COLUMNS {
        return Err(too_wide());
    }
    let names: Vec<&str> = members.iter().map(|(name, ..)| *name).collect();
    withheld::check(table, context.rules, change, &names, list)?;
    let (mut fields, mut is_sent) = (Vec::new(), Vec::new());
    for (name, declared, node) in members {
        let member = Member {
            name,
            declared,
            node,
        };
        let Some(index) = columns::fit(table, context, change, (member, &names), list)? else {
            continue;
        };
        fields.push((name, index));
        is_sent.resize(table.schema.fields().len(), false);
        is_sent[index] = match node.value() {
            TokenValue::Unsent => false,
            TokenValue::Null => !change.op.removes() && node.key() == name,
            _ => true,
        };
    }
    if let Some(place) = list.filter(|_| is_new_list) {
        declarations::finish(table, place, &fields);
    }
    is_sent.resize(table.schema.fields().len(), false);
    Ok(is_sent)
}

fn learn_key(
    table: &mut Table,
    context: &MessageContext<'_>,
    change: &RowChange<'_, '_>,
    may_change: bool,
) -> Result<()> {
    let (rules, record) = (context.rules, &table.schema.record);
    let targets = Targets {
        table,
        rules,
        declaration: None,
    };
    let first_name = |index: usize| record.fields[index].first_name().to_owned();
    let column = |name: &String| match targets.find(name, &[], &SourceType::Untyped).0 {
        Target::Field(index) => Some(first_name(index)),
        Target::Dropped => None,
        Target::New => record.position(name).map(first_name),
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
    if known.is_empty() || (may_change && configured.is_empty() && !is_same) {
        table.key = key;
    } else if !is_same {
        return Err(halt(format!(
            "the key of table {} is {:?}, but {who} {key:?}; set `key = {:?}` to keep it, or land in a new `table`",
            table.name, table.key, table.key
        )));
    }
    Ok(())
}

pub fn halt(text: String) -> Box<NormalizeError> {
    Box::new(NormalizeError::Incompatible(text))
}
