//! The columns of a side, and how they pair up with the other's.

use foldhash::HashMap;

use super::values::ValueMeaning;
use crate::table::{Field, Meta, Type, same_ignoring_case, widen};

/// Every column that any file of a side has. The meta columns come first, whether they occur or not.
pub(crate) struct SideColumns {
    pub list: Vec<SideColumn>,
    by_name: HashMap<String, usize>,
}

/// One column of a side, over all its files.
pub(crate) struct SideColumn {
    pub name: String,
    /// The types that Avro files declare for it. A type that another file has widened is left out.
    types: Vec<Type>,
    meaning: ValueMeaning,
}

/// A column as the two sides have it.
pub(crate) struct ColumnPair {
    pub name: String,
    /// Its index among the columns of each side that has it.
    pub columns: [Option<usize>; 2],
    pub meaning: ValueMeaning,
    /// How the sides differ in its name, its type or in having it at all.
    pub difference: Option<String>,
}

impl SideColumns {
    pub(crate) fn new() -> Self {
        let mut columns = Self {
            list: Vec::new(),
            by_name: HashMap::default(),
        };
        for meta in Meta::ALL {
            columns.add(meta.name());
        }
        columns
    }

    /// Returns the index of the column of exactly this name, and adds it if it is new.
    pub(crate) fn add(&mut self, name: &str) -> usize {
        if let Some(&index) = self.by_name.get(name) {
            return index;
        }
        self.by_name.insert(name.to_owned(), self.list.len());
        self.list.push(SideColumn {
            name: name.to_owned(),
            types: Vec::new(),
            meaning: ValueMeaning::Plain,
        });
        self.list.len() - 1
    }

    /// Notes the type that an Avro file gives a column.
    pub(crate) fn declare(&mut self, field: &Field) {
        let index = self.add(&field.name);
        let column = &mut self.list[index];
        let ty = &field.slot.ty;
        column.meaning = column.meaning.max(ValueMeaning::of(field));
        if *ty != Type::Null && !column.types.iter().any(|known| widen::widens_to(ty, known)) {
            column.types.retain(|known| !widen::widens_to(known, ty));
            column.types.push(ty.clone());
        }
    }

    /// Finds a column by its exact name, and failing that by ignoring case.
    pub(crate) fn find(&self, name: &str) -> Option<usize> {
        let loosely = || {
            self.list
                .iter()
                .position(|column| same_ignoring_case(&column.name, name))
        };
        self.by_name.get(name).copied().or_else(loosely)
    }

    pub(crate) fn meaning(&self, name: &str) -> ValueMeaning {
        self.find(name)
            .map_or(ValueMeaning::Plain, |index| self.list[index].meaning)
    }

    /// The columns other than the meta columns, with their indexes.
    pub(crate) fn of_source(&self) -> impl Iterator<Item = (usize, &SideColumn)> {
        self.list.iter().enumerate().skip(Meta::ALL.len())
    }
}

/// Pairs the columns of the two sides by name, and leaves out those in `ignore`.
pub(crate) fn pair([a, b]: [&SideColumns; 2], ignore: &[String]) -> Vec<ColumnPair> {
    let mut pairs = Vec::new();
    let mut taken = vec![false; b.list.len()];
    for (index, column) in a.of_source() {
        let is_free = |&other: &usize| !taken[other] && a.find(&b.list[other].name) == Some(index);
        let other = b.find(&column.name).filter(is_free);
        if let Some(other) = other {
            taken[other] = true;
        }
        pairs.push(ColumnPair {
            name: column.name.clone(),
            columns: [Some(index), other],
            meaning: column.meaning.max(b.meaning(&column.name)),
            difference: other.map_or_else(
                || Some("only in A".into()),
                |other| column.difference(&b.list[other]),
            ),
        });
    }
    pairs.extend(
        b.of_source()
            .filter(|&(index, _)| !taken[index])
            .map(|(index, column)| ColumnPair {
                name: column.name.clone(),
                columns: [None, Some(index)],
                meaning: column.meaning,
                difference: Some("only in B".into()),
            }),
    );
    pairs.retain(|pair| {
        !ignore
            .iter()
            .any(|name| same_ignoring_case(name, &pair.name))
    });
    pairs
}

impl SideColumn {
    fn difference(&self, other: &Self) -> Option<String> {
        let name = (self.name != other.name).then(|| format!("named {} in B", other.name));
        let [a, b] = [self, other].map(|column| {
            column
                .types
                .iter()
                .map(Type::described)
                .collect::<Vec<_>>()
                .join(" and ")
        });
        let types =
            (a != b && !a.is_empty() && !b.is_empty()).then(|| format!("{a} in A, {b} in B"));
        match (name, types) {
            (Some(name), Some(types)) => Some(format!("{name}; {types}")),
            (name, types) => name.or(types),
        }
    }
}
