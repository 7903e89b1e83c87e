//! The fields that a table takes over from the batch layer: from the setting `schema`, or from an Avro input file.

use crate::normalize::change::{RowChange, TableRole};
use crate::normalize::infer::adopt;
use crate::normalize::infer::evolve::set_configured_type;
use crate::normalize::{NormalizeError, Result, Rules};
use crate::table::{Basis, Field, Schema, Table, Type};

/// The schema that the setting `schema` names, if it is meant for the table of `change`. It is not meant for another
/// entity set that an OData page has expanded.
pub(crate) fn configured_schema<'r>(
    rules: &'r Rules,
    change: &RowChange<'_, '_>,
) -> Option<&'r Schema> {
    rules
        .adopted
        .as_ref()
        .filter(|_| change.table.role != TableRole::ForeignSet)
}

/// The schema that a new table starts from: the configured one, else that of the input file, else an empty one.
pub(crate) fn starting_schema(
    table_name: &str,
    rules: &Rules,
    change: &RowChange<'_, '_>,
) -> Schema {
    let mut schema = configured_schema(rules, change)
        .cloned()
        .or_else(|| file_schema(rules, change))
        .unwrap_or_else(|| adopt::empty_schema(table_name));
    schema
        .record
        .fields
        .retain(|field| !is_dropped(rules, field) && !(change.dialect.hides)(field.source_name()));
    schema
}

/// The schema of the Avro file that `change` is from. Nobody has asked for that file to stay readable under the
/// table's schema, so the settings of its columns come first.
fn file_schema(rules: &Rules, change: &RowChange<'_, '_>) -> Option<Schema> {
    let mut schema = adopt::from_file(change.file_schema?)?;
    for field in &mut schema.record.fields {
        let Some(rule) = rules.column(field.source_name(), Some(field)) else {
            continue;
        };
        let rule = &rules.columns[rule];
        if rule.from.is_some() || rule.ty.is_some() {
            *field =
                Field::new(&field.name, Type::Null, Basis::Inferred).known_as(field.source_name());
        }
        if let Some(name) = &rule.name {
            field.name.clone_from(name);
            field.attributes.shift_remove("columnName");
        }
    }
    Some(schema)
}

/// Adds and widens fields to match the configured schema, which may have changed since the table adopted it. It fails
/// if the batch layer's files and the table's could no longer be read under one schema.
pub(crate) fn catch_up(table: &mut Table, adopted: &Schema, rules: &Rules) -> Result<()> {
    let record = &mut table.schema.record;
    for wanted in adopted
        .fields()
        .iter()
        .filter(|field| !is_dropped(rules, field))
    {
        let same_name = record.index_of(&wanted.name);
        let Some(index) = same_name.or_else(|| record.position(wanted.source_name())) else {
            let mut field = wanted.clone();
            field.make_optional();
            record.fields.push(field);
            continue;
        };
        let field = &mut record.fields[index];

        let reads_batch_files = (field.slot.ty.is_nested()
            && field.slot.ty.to_string() == wanted.slot.ty.to_string())
            || set_configured_type(&mut wanted.clone(), &field.slot.ty).is_ok()
            || set_configured_type(field, &wanted.slot.ty).is_ok();
        if field.name != wanted.name || !reads_batch_files {
            return Err(NormalizeError::incompatible(format!(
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

fn is_dropped(rules: &Rules, field: &Field) -> bool {
    rules
        .column(field.source_name(), Some(field))
        .is_some_and(|rule| rules.columns[rule].drops())
}
