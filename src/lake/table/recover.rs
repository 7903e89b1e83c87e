//! Rebuilds a table whose record was lost with `_state`. Its files still need every column that they were written with,
//! so it starts again from its published schema.

use std::sync::Arc;

use crate::error::Result;
use crate::lake::Lake;
use crate::storage::found;
use crate::table::{Basis, Record, Schema, SourceHistory, Table, Type};

/// The first version of a table that has no record. It has the published schema if there is one, and otherwise it is
/// `derived`, the table that the message at hand asks for.
pub(super) async fn first_version(lake: &Lake, derived: &Arc<Table>) -> Result<Arc<Table>> {
    let text = found(lake.schema_file(&derived.name).read().await)?;
    let published = text.and_then(|text| Schema::parse(str::from_utf8(&text).ok()?).ok());
    // A schema that differs in its meta columns is the batch layer's, and only the `schema` key adopts such a one.
    let Some(mut schema) =
        published.filter(|schema| schema.has_meta() == derived.schema.has_meta())
    else {
        return Ok(derived.clone());
    };
    restore_bases(&mut schema.record, Some(&derived.schema.record));
    if schema.file_header.is_empty() {
        schema.file_header = derived.schema.file_header.clone();
    }
    // The lists of columns name the fields of `derived`, which the published schema may have under other names.
    let history = SourceHistory {
        column_lists: Vec::new(),
        ..derived.history.clone()
    };
    Ok(Arc::new(Table {
        schema,
        history,
        ..Table::clone(derived)
    }))
}

/// A published schema does not say why its columns have their types, so that comes from the message at hand.
fn restore_bases(record: &mut Record, derived: Option<&Record>) {
    for field in record
        .fields
        .iter_mut()
        .filter(|field| field.basis != Basis::Meta)
    {
        let known = derived
            .and_then(|derived| derived.fields.iter().find(|known| known.name == field.name));
        field.basis = match known.map_or(Basis::Declared, |known| known.basis) {
            // Earlier files may hold a long that a double would change.
            Basis::Inferred if field.slot.ty == Type::Long => Basis::Exact,
            basis => basis,
        };
        let mut ty = &mut field.slot.ty;
        while let Type::Array(inner) | Type::Map(inner) = ty {
            ty = &mut inner.ty;
        }
        if let Type::Record(inner) = ty
            && field.basis != Basis::Fixed
        {
            restore_bases(inner, None);
        }
    }
}
