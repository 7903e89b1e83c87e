//! Names that Avro and Hive accept.

use super::{Field, Meta, Record, Type};

/// The name with `_` for each character that Avro refuses, and before a leading digit.
pub fn avro_name(source: &str) -> String {
    let lead = source.chars().next().is_none_or(|first| first.is_ascii_digit()).then_some('_');
    lead.into_iter().chain(source.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' })).collect()
}

impl Record {
    /// A name for a new field that no other has, even to Hive, which ignores case.
    pub(in crate::normalize) fn free_name(&self, source: &str, also_taken: impl Fn(&str) -> bool) -> String {
        let base = avro_name(source);
        let is_taken = |name: &str| also_taken(name) || self.fields.iter().any(|field| field.is_called(name));
        let mut name = base.clone();
        let mut number = 1;
        while is_taken(&name) {
            number += 1;
            name = format!("{base}_{number}");
        }
        name
    }
}

pub fn is_meta_name(name: &str) -> bool {
    Meta::ALL.iter().any(|meta| meta.name().eq_ignore_ascii_case(name))
}

impl Field {
    /// Whether the files or the views have this name for it, as Hive compares names.
    fn is_called(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
            || (!self.attributes.is_empty() && self.shown_name().eq_ignore_ascii_case(name))
    }

    /// Records the source's name for the field, if it is not the field's own.
    pub(in crate::normalize) fn known_as(mut self, source: &str) -> Self {
        if self.name != source {
            self.attributes.insert("columnName".to_owned(), source.into());
        }
        self
    }
}

/// Gives each new nested record a name made from its place, the same in every member and every version.
pub fn name_records(ty: &mut Type, place: &str) {
    match ty {
        Type::Array(item) | Type::Map(item) => name_records(&mut item.ty, place),
        Type::Record(record) => {
            if record.name.is_empty() {
                record.name = place.to_owned();
            }
            for field in &mut record.fields {
                name_records(&mut field.slot.ty, &format!("{}__{}", record.name, field.name));
            }
        }
        _ => {}
    }
}
