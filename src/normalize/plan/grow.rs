//! The slow path: the table as it must be to take a change.

use super::bind::{Target, target};
use crate::normalize::change::{Change, Context, KeyNames, Role};
use crate::normalize::schema::evolve::Clash;
use crate::normalize::schema::names::{is_meta_name, name_records};
use crate::normalize::schema::{Basis, Field, META_COLUMNS, Record, Schema, Table, Type};
use crate::normalize::syntax::Value;
use crate::normalize::{Outcome, Reason, Rules, Stop, limits};

/// A table with no columns yet but those of the batch layer.
pub fn new_table(name: String, origin: Option<String>, rules: &Rules, change: &Change<'_, '_>) -> Table {
    let configured = rules.adopted.as_ref().filter(|_| change.table.role != Role::ForeignSet);
    let from_file = || {
        let mut schema = Schema::from_file(change.file_schema?)?;
        // Nobody has asked for this file to stay readable as it is, so the settings come first.
        for field in &mut schema.record.fields {
            let Some(rule) = rules.column(field.source_name(), Some(field)).map(|rule| &rules.columns[rule]) else {
                continue;
            };
            if rule.from.is_some() || rule.ty.is_some() {
                *field = Field::new(&field.name, Type::Null, Basis::Inferred).known_as(field.source_name());
            }
            if let Some(name) = &rule.name {
                field.name.clone_from(name);
                field.attributes.shift_remove("columnName");
            }
        }
        Some(schema)
    };
    let mut schema = configured.cloned().or_else(from_file).unwrap_or_else(|| Schema::empty(&name));
    schema.record.fields.retain(|field| !is_dropped(rules, field) && !(change.dialect.hides)(field.source_name()));
    Table { name, schema, key: Vec::new(), origin }
}

fn is_dropped(rules: &Rules, field: &Field) -> bool {
    rules.column(field.source_name(), Some(field)).is_some_and(|rule| rules.columns[rule].drop)
}

/// `table` grown as far as it may. `matched` notes the `columns` rules that applied.
pub fn grown(table: &Table, context: &Context<'_>, change: &Change<'_, '_>, matched: &mut [bool]) -> Outcome<Table> {
    let rules = context.rules;
    let has_meta = rules.meta || table.schema.has_meta();
    let mut table = table.clone();
    let source_columns = table.schema.source_fields().len();
    table.schema.record.fields.truncate(source_columns);
    if let Some(adopted) = rules.adopted.as_ref().filter(|_| change.table.role != Role::ForeignSet) {
        follow_batch_schema(&mut table, adopted, rules)?;
    }
    let is_sent = add_columns(&mut table, rules, change, matched)?;
    learn_key(&mut table, context, change)?;

    let record = &mut table.schema.record;
    for (field, is_sent) in record.fields.iter_mut().zip(is_sent) {
        name_records(&mut field.slot.ty, &format!("{}__{}", record.name, field.name));
        if has_meta && !is_sent {
            field.allow_null();
        }
        // Two keys must never become one double.
        if field.basis == Basis::Inferred
            && matches!(field.slot.ty, Type::Long | Type::Null)
            && table.key.contains(&field.name)
        {
            field.basis = Basis::Exact;
        }
    }
    if has_meta {
        if let Some(field) = record.fields.iter().find(|field| is_meta_name(&field.name)) {
            return Err(halt(format!(
                "table {} has a column {}, as lakefeed's meta columns do; set `meta = false`",
                table.name, field.name
            )));
        }
        record.fields.extend(META_COLUMNS.map(|(name, ty)| Field::new(name, ty, Basis::Meta)));
    }
    Ok(table)
}

/// The batch layer's schema may have gained columns since the table adopted it.
fn follow_batch_schema(table: &mut Table, adopted: &Schema, rules: &Rules) -> Outcome<()> {
    let record = &mut table.schema.record;
    for wanted in adopted.fields().iter().filter(|field| !is_dropped(rules, field)) {
        let same_name = record.fields.iter().position(|field| field.name == wanted.name);
        let Some(index) = same_name.or_else(|| record.position(wanted.source_name())) else {
            let mut field = wanted.clone();
            field.attributes.shift_remove("default");
            // Earlier files lack it, so it needs a null default.
            if !matches!(field.slot.ty, Type::Null | Type::Union(_)) {
                field.slot.null = crate::normalize::schema::Null::First;
            }
            record.fields.push(field);
            continue;
        };
        let field = &mut record.fields[index];
        let reads_batch_files = field.slot.ty.to_string() == wanted.slot.ty.to_string()
            || wanted.clone().configure(&field.slot.ty).is_ok()
            || field.configure(&wanted.slot.ty).is_ok();
        if field.name != wanted.name || !reads_batch_files {
            return Err(halt(format!(
                "table {} has the column {} {} where `schema` has {} {}; land in a new `table`, or remove `schema`",
                table.name, field.name, field.slot.ty, wanted.name, wanted.slot.ty
            )));
        }
    }
    Ok(())
}

/// Returns, for each column, whether the change has a value or a true null for it.
fn add_columns(table: &mut Table, rules: &Rules, change: &Change<'_, '_>, matched: &mut [bool]) -> Outcome<Vec<bool>> {
    let too_wide = || {
        Reason::Limit.because(format!("the table or a record in it would have more than {} columns", limits::COLUMNS))
    };
    let mut members = change.encoding.members(change.image);
    members.retain(|(name, ..)| !(change.dialect.hides)(name));
    if members.len() > limits::COLUMNS {
        return Err(too_wide());
    }
    let names: Vec<&str> = members.iter().map(|(name, ..)| *name).collect();
    let record = &mut table.schema.record;
    let mut is_sent = vec![false; record.fields.len()];
    for (name, declared, node) in members {
        let (found, rule) = target(record, rules, name, &names);
        rule.inspect(|&rule| matched[rule] = true);
        let rule = rule.map(|rule| &rules.columns[rule]);
        let index = match found {
            Target::Dropped => continue,
            Target::Column(index) => index,
            Target::New if record.fields.len() >= limits::COLUMNS => return Err(too_wide()),
            Target::New => {
                record.fields.push(new_field(record, rules, name, rule.and_then(|rule| rule.name.as_deref())));
                is_sent.push(false);
                record.fields.len() - 1
            }
        };
        is_sent[index] = match node.value() {
            Value::Unsent => false,
            Value::Null => !change.op.removes() && node.key() == name,
            _ => true,
        };
        let field = &mut record.fields[index];
        let configured = rule.and_then(|rule| rule.ty.as_ref());
        let encoding = rule.and_then(|rule| rule.from.as_ref()).unwrap_or(declared);
        let fitted =
            configured.map_or(Ok(()), |ty| field.configure(ty)).and_then(|()| rules.evolver.fit(field, encoding, node));
        match fitted {
            Ok(()) => {}
            Err(Clash::TooManyFields) => return Err(too_wide()),
            Err(Clash::Types { path, have, want }) => {
                let who = if configured.is_some() { "the settings say" } else { "the source now sends" };
                let mut text = format!(
                    "column {}{path} of table {} is {have}, but {who} {want}; set `columns.{name}.name` to land it in a new column",
                    field.name, table.name
                );
                if configured.is_none()
                    && path.is_empty()
                    && !matches!(*have, Type::Record(_) | Type::Array(_) | Type::Map(_))
                {
                    text += &format!(", or `columns.{name}.type = \"{have}\"` to keep the values that fit");
                }
                return Err(halt(text));
            }
        }
    }
    Ok(is_sent)
}

fn new_field(record: &Record, rules: &Rules, source: &str, renamed: Option<&str>) -> Field {
    let field = |name: String| Field::new(name, Type::Null, Basis::Inferred);
    match renamed {
        Some(name) => field(name.to_owned()),
        None => field(record.free_name(source, |name| is_meta_name(name) || rules.gives_name(name))).known_as(source),
    }
}

fn learn_key(table: &mut Table, context: &Context<'_>, change: &Change<'_, '_>) -> Outcome<()> {
    let (rules, record) = (context.rules, &table.schema.record);
    let column = |name: &String| match target(record, rules, name, &[]).0 {
        Target::Column(index) => Some(record.fields[index].name.clone()),
        Target::Dropped => None,
        Target::New => record.position(name).map(|index| record.fields[index].name.clone()),
    };
    let columns = |names: &[String]| names.iter().map(column).collect::<Option<Vec<_>>>().filter(|key| !key.is_empty());
    let configured = if change.table.role == Role::ForeignSet { &[][..] } else { &rules.key };
    let (key, who) = match columns(configured) {
        Some(key) => (key, "the settings say"),
        None if matches!(change.key, KeyNames::PerhapsKafkaKey) && !table.key.is_empty() => return Ok(()),
        None => match columns(&change.key.resolve(context)?) {
            Some(key) => (key, "the source now says"),
            None if configured.is_empty() || change.image.is_null() => return Ok(()),
            None => {
                return Err(
                    Reason::Envelope.because(format!("the row lacks a column of `key` ({})", configured.join(", ")))
                );
            }
        },
    };
    if table.key.is_empty() {
        table.key = key;
    } else if key.len() != table.key.len() || !key.iter().all(|column| table.key.contains(column)) {
        return Err(halt(format!(
            "the key of table {} is {:?}, but {who} {key:?}; set `key = {:?}` to keep it, or land in a new `table`",
            table.name, table.key, table.key
        )));
    }
    Ok(())
}

pub fn halt(text: String) -> Box<Stop> {
    Box::new(Stop::Halt(text))
}
