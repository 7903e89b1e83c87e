//! A table as users see it: one column for each of the source's, however many fields hold it in the files.

use foldhash::HashMap;

use super::{Basis, Field, Meta, Record, Schema, Slot, widen};

/// The columns that views, `compare` and `convert`'s outputs show, and the fields that they come from.
#[derive(Clone, Debug)]
pub struct ShownSchema {
    /// The schema of the files.
    pub stored: Schema,
    /// The schema of the columns. It has the meta columns too, except `meta_version`.
    pub schema: Schema,
    /// For each column, the fields that hold it, oldest first. A row has a value in one of them at most.
    pub sources: Vec<Vec<usize>>,
    field_by_name: HashMap<String, usize>,
    /// The `meta_version` of rows that have every field.
    version: i64,
}

impl ShownSchema {
    pub fn of(stored: &Schema) -> Self {
        let version = stored.meta_index(Meta::Version);
        let mut columns: Vec<Field> = Vec::new();
        let mut sources: Vec<Vec<usize>> = Vec::new();
        let mut column_by_first: HashMap<&str, usize> = HashMap::default();
        for (index, field) in stored
            .fields()
            .iter()
            .enumerate()
            .filter(|&(index, _)| Some(index) != version)
        {
            if let Some(&column) = column_by_first.get(field.first_name()) {
                let shown = &mut columns[column];
                let is_changed = !widen::is_written_like(&shown.slot.ty, &field.slot.ty);
                if is_changed {
                    shown.slot = Slot::nullable(widen::common_type(&shown.slot.ty, &field.slot.ty));
                    shown.attributes.clear();
                }
                sources[column].push(index);
                continue;
            }
            let mut shown = field.clone();
            shown.unlink();
            if field.shown_name() != field.name {
                shown.name = field.shown_name().to_owned();
                shown
                    .attributes
                    .retain(|key, _| !matches!(key.as_str(), "columnName" | "aliases"));
            }
            column_by_first.insert(field.first_name(), columns.len());
            columns.push(shown);
            sources.push(vec![index]);
        }
        let Record {
            name, attributes, ..
        } = &stored.record;
        let record = Record {
            name: name.clone(),
            fields: columns,
            attributes: attributes.clone(),
        };
        let names = stored
            .fields()
            .iter()
            .enumerate()
            .map(|(index, field)| (field.name.clone(), index));
        Self {
            stored: stored.clone(),
            schema: Schema {
                record,
                file_header: stored.file_header.clone(),
            },
            sources,
            version: stored.version(),
            field_by_name: names.collect(),
        }
    }

    /// Whether the files already hold the rows as they are shown.
    pub fn is_as_stored(&self) -> bool {
        let shown = self.schema.fields();
        let stored = self.stored.fields();
        shown.len() == stored.len()
            && shown
                .iter()
                .zip(stored)
                .all(|(shown, stored)| shown.name == stored.name)
    }

    /// The index in `stored` of the field with this name.
    pub fn field(&self, name: &str) -> Option<usize> {
        self.field_by_name.get(name).copied()
    }

    /// Appends the `meta_missing` that users see: the names of the columns whose value a row does not tell, joined by
    /// commas. `named` and `version` are the stored row's `meta_missing` and `meta_version`, and `is_named` is scratch
    /// memory.
    ///
    /// A field is unknown if `named` lists it, or if it was added after the row and has no default. A column is unknown
    /// if all its fields are. The view `<table>_typed` has the same rule in SQL.
    pub fn put_missing(
        &self,
        named: &str,
        version: i64,
        is_named: &mut Vec<bool>,
        out: &mut Vec<u8>,
    ) {
        if named.is_empty() && version >= self.version {
            return;
        }
        let fields = self.stored.fields();
        is_named.clear();
        is_named.resize(fields.len(), false);
        for index in named.split(',').filter_map(|name| self.field(name)) {
            is_named[index] = true;
        }
        let is_unknown = |&index: &usize| {
            let field = &fields[index];
            is_named[index] || (field.added() > version && field.default_text().is_none())
        };
        let start = out.len();
        for (column, sources) in self.schema.fields().iter().zip(&self.sources) {
            if column.basis != Basis::Meta && sources.iter().all(is_unknown) {
                if out.len() > start {
                    out.push(b',');
                }
                out.extend_from_slice(column.name.as_bytes());
            }
        }
    }
}
