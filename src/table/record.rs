//! A list of fields, and the ways to find, name and link them.
//!
//! See [`super::field`] for how several fields make one column.

use foldhash::HashSet;

use super::names::{LONGEST_COLUMN, avro_name, is_hive_column_number, spelled_in_ascii, with_hash};
use super::{AvroAttributes, Basis, Field};

/// The fields of a table's row, or of a nested record in it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    /// The full name, with its namespace.
    pub name: String,
    pub fields: Vec<Field>,
    pub attributes: AvroAttributes,
}

impl Record {
    /// The index of the field that has exactly this name in the files.
    pub fn index_of(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| field.name == name)
    }

    /// The field that a user means by `name`, as in a setting. The name in the files is tried first, then the source's.
    pub fn position(&self, name: &str) -> Option<usize> {
        let named = |test: fn(&str, &str) -> bool| {
            self.fields.iter().position(|field| test(&field.name, name))
        };
        named(str::eq)
            .or_else(|| self.source_position(name))
            .or_else(|| named(str::eq_ignore_ascii_case))
    }

    /// The field that a source means by `name`. The source's exact name is tried first, then the names and aliases of
    /// adopted fields, and then any of those ignoring case. If several fields have that exact source name, the newest
    /// is meant.
    pub fn source_position(&self, name: &str) -> Option<usize> {
        let find = |test: &dyn Fn(&Field) -> bool| self.fields.iter().position(test);
        self.fields
            .iter()
            .rposition(|field| field.source_name() == name)
            .or_else(|| {
                find(&|field| {
                    field.basis == Basis::Fixed && field.names().any(|known| known == name)
                })
            })
            .or_else(|| find(&|field| field.answers_to(name)))
    }

    /// As [`Self::source_position`], for one of several `names` that came in the same row. No two of them get the same
    /// field: `ID` may go to the field `Id`, but not in a row that has `Id` too.
    pub fn source_position_among(&self, name: &str, names: &[&str]) -> Option<usize> {
        let index = self.source_position(name)?;
        let own = self.fields[index].source_name();
        if own == name {
            return Some(index);
        }
        let mut earlier = names.iter().take_while(|other| **other != name);
        let is_taken =
            names.contains(&own) || earlier.any(|other| self.fields[index].answers_to(other));
        (!is_taken).then_some(index)
    }

    /// An unused name for a new column that the source calls `source`, short enough for a metastore.
    pub fn free_name(&self, source: &str, also_taken: impl Fn(&str) -> bool) -> String {
        let name = spelled_in_ascii(source);
        let name = if name.len() > LONGEST_COLUMN {
            with_hash(&name, source, LONGEST_COLUMN)
        } else {
            name
        };
        self.free_field_name(&name, also_taken)
    }

    /// A name for a new field that no other field has in the files or the views, even to Hive, which ignores case. If
    /// `price` is taken, it is `price_2`, then `price_3`.
    pub fn free_field_name(&self, source: &str, also_taken: impl Fn(&str) -> bool) -> String {
        let base = avro_name(&spelled_in_ascii(source));
        let has_base = |name: &&str| {
            name.get(..base.len())
                .is_some_and(|start| start.eq_ignore_ascii_case(&base))
        };
        let names = self
            .fields
            .iter()
            .flat_map(|field| [field.name.as_str(), field.shown_name()]);
        let endings: HashSet<&str> = names
            .filter(has_base)
            .map(|name| &name[base.len()..])
            .collect();
        let is_taken = |name: &str| {
            endings.contains(&name[base.len()..]) || is_hive_column_number(name) || also_taken(name)
        };
        let mut name = base.clone();
        let mut number = 1;
        while is_taken(&name) {
            number += 1;
            name = format!("{base}_{number}");
        }
        name
    }

    /// The first field of the column that field `index` belongs to.
    pub fn first_of(&self, index: usize) -> usize {
        self.fields[index]
            .succeeds()
            .and_then(|name| self.index_of(name))
            .unwrap_or(index)
    }

    /// All the fields of the column that field `index` belongs to, oldest first.
    pub fn fields_of(&self, index: usize) -> Vec<usize> {
        let first = self.first_of(index);
        let name = self.fields[first].name.as_str();
        let later = (first + 1..self.fields.len())
            .filter(|&other| self.fields[other].succeeds() == Some(name));
        std::iter::once(first).chain(later).collect()
    }

    /// Whether two fields belong to the same column.
    pub fn is_same_column(&self, one: usize, other: usize) -> bool {
        self.first_of(one) == self.first_of(other)
    }

    /// Appends a field and returns its index.
    pub fn push(&mut self, field: Field) -> usize {
        self.fields.push(field);
        self.fields.len() - 1
    }

    /// Makes views show the column whose first field is `first` as `name`. If another column has that name, the source
    /// must have dropped it, and it is shown as `<name>_dropped`.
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

    /// Joins the columns of two fields into one, because the source renamed `older` to `newer`. Views show it under the
    /// name of `newer`.
    pub fn link(&mut self, older: usize, newer: usize) {
        let name = self.fields[self.first_of(newer)].shown_name().to_owned();
        let mut all = [self.fields_of(older), self.fields_of(newer)].concat();
        all.sort_unstable();
        all.dedup();
        // Rows from before the rename have their value in the older field, so a default must not stand in for it.
        for index in self.fields_of(newer) {
            self.fields[index].set_default(None);
        }
        let first = self.fields[all[0]].name.clone();
        for &index in &all[1..] {
            self.fields[index].join_column(&first);
        }
        self.fields[all[0]].show_as(&name);
    }
}
