//! How a table's fields are linked when the source changes a column.
//!
//! Files never change, so a column that is renamed or takes another type goes on in a new field, its successor. The
//! links are attributes of the fields, and so travel in `_state`, in `<table>.avsc` and in the header of each Avro file.

use super::{Field, Record};

/// On a successor: the name of the column's first field.
const SUCCEEDS: &str = "lakefeed.succeeds";
/// On a successor: the source's name for it. `columnName` would give two fields of one file the same name.
pub(super) const SOURCE_NAME: &str = "lakefeed.source_name";
/// On a column's first field: the column's name in views, where it is not the field's own.
const SHOWN_AS: &str = "lakefeed.shown_as";
/// On a field that the table gained after its first rows: the lowest `meta_version` of the rows that have it.
const ADDED: &str = "lakefeed.added";
/// On a field that the source added: what the rows from before it hold, as text.
const DEFAULT: &str = "lakefeed.default";
/// On a column's first field: the zone in which its dates start, for a column that has had timestamps too.
const DATE_ZONE: &str = "lakefeed.date_zone";

impl Field {
    /// The name of the first field of this field's column.
    pub fn first_name(&self) -> &str {
        self.attribute(SUCCEEDS).unwrap_or(&self.name)
    }

    pub fn is_successor(&self) -> bool {
        self.attributes.contains_key(SUCCEEDS)
    }

    /// For a column's first field, the column's name in views.
    pub fn shown_name(&self) -> &str {
        self.attribute(SHOWN_AS).unwrap_or(&self.name)
    }

    /// 0 for a field that the table has had from the start.
    pub fn added(&self) -> i64 {
        self.attributes
            .get(ADDED)
            .and_then(serde_json::Value::as_i64)
            .unwrap_or(0)
    }

    pub fn default_text(&self) -> Option<&str> {
        self.attribute(DEFAULT)
    }

    pub fn date_zone(&self) -> Option<&str> {
        self.attribute(DATE_ZONE)
    }

    pub(super) fn attribute(&self, key: &str) -> Option<&str> {
        // A field has a few attributes at most, and this is asked for each pair of columns, so a scan beats a hash.
        self.attributes
            .iter()
            .find(|(known, _)| *known == key)?
            .1
            .as_str()
    }

    /// Makes this a successor in the column of `earlier`, for what the source calls `source_name`.
    pub fn succeeding(mut self, earlier: &Self, source_name: &str) -> Self {
        self.set(SUCCEEDS, Some(earlier.first_name()));
        self.set(SOURCE_NAME, Some(source_name));
        self.set("columnName", None);
        self
    }

    pub fn show_as(&mut self, name: &str) {
        let is_other = name != self.name;
        self.set(SHOWN_AS, is_other.then_some(name));
    }

    pub fn set_added(&mut self, version: i64) {
        self.attributes.insert(ADDED.to_owned(), version.into());
    }

    pub fn set_default(&mut self, text: Option<&str>) {
        self.set(DEFAULT, text);
    }

    pub fn set_date_zone(&mut self, zone: &str) {
        self.set(DATE_ZONE, Some(zone));
    }

    /// Drops all that holds only within the field's own table.
    pub fn unlink(&mut self) {
        for key in [SUCCEEDS, SOURCE_NAME, SHOWN_AS, ADDED, DEFAULT, DATE_ZONE] {
            self.set(key, None);
        }
    }

    fn set(&mut self, key: &str, text: Option<&str>) {
        match text {
            Some(text) => self.attributes.insert(key.to_owned(), text.into()),
            None => self.attributes.shift_remove(key),
        };
    }
}

impl Record {
    pub fn index_of(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| field.name == name)
    }

    /// The first field of the column that field `index` belongs to.
    pub fn first_of(&self, index: usize) -> usize {
        self.fields[index]
            .attribute(SUCCEEDS)
            .and_then(|name| self.index_of(name))
            .unwrap_or(index)
    }

    /// All the fields of the column that field `index` belongs to, oldest first.
    pub fn fields_of(&self, index: usize) -> Vec<usize> {
        let first = self.first_of(index);
        let name = self.fields[first].name.as_str();
        let later = (first + 1..self.fields.len())
            .filter(|&other| self.fields[other].attribute(SUCCEEDS) == Some(name));
        std::iter::once(first).chain(later).collect()
    }

    /// Shows the column whose first field is `first` as `name`. Any other column of that name gets another.
    pub fn give_name(&mut self, first: usize, name: &str) {
        let has_it =
            |field: &Field| !field.is_successor() && field.shown_name().eq_ignore_ascii_case(name);
        if let Some(other) = self
            .fields
            .iter()
            .position(has_it)
            .filter(|&other| other != first)
        {
            let free = self.free_name(&format!("{name}_dropped"), |_| false);
            self.fields[other].show_as(&free);
        }
        self.fields[first].show_as(name);
    }

    /// Makes one column of the columns of two fields. It keeps the name of the column of `newer`.
    pub fn link(&mut self, older: usize, newer: usize) {
        let name = self.fields[self.first_of(newer)].shown_name().to_owned();
        let mut all = [self.fields_of(older), self.fields_of(newer)].concat();
        all.sort_unstable();
        all.dedup();
        // The values of the older column are what the newer one held before it had its name.
        for index in self.fields_of(newer) {
            self.fields[index].set_default(None);
        }
        let first = self.fields[all[0]].name.clone();
        for &index in &all[1..] {
            self.fields[index].set(SUCCEEDS, Some(&first));
            self.fields[index].set(SHOWN_AS, None);
        }
        self.fields[all[0]].show_as(&name);
    }
}
