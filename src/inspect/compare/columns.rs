//! The columns of a side, and how they pair up with the other's.

use foldhash::HashMap;

use super::values::Meaning;
use crate::table::{Field, Meta, Type, same_ignoring_case, widen};

/// Every column that any file of a side has. The meta columns come first, whether they occur or not.
pub struct Columns {
    pub list: Vec<Column>,
    by_name: HashMap<String, usize>,
}

pub struct Column {
    pub name: String,
    /// What Avro files declare. A type that another file has widened is left out.
    types: Vec<Type>,
    meaning: Meaning,
}

/// A column as the two sides have it.
pub struct Pair {
    pub name: String,
    pub columns: [Option<usize>; 2],
    pub meaning: Meaning,
    pub difference: Option<String>,
}

impl Columns {
    pub fn new() -> Self {
        let mut columns = Self {
            list: Vec::new(),
            by_name: HashMap::default(),
        };
        for meta in Meta::ALL {
            columns.add(meta.name());
        }
        columns
    }

    /// The index of the column of exactly this name, which may be new.
    pub fn add(&mut self, name: &str) -> usize {
        if let Some(&index) = self.by_name.get(name) {
            return index;
        }
        self.by_name.insert(name.to_owned(), self.list.len());
        self.list.push(Column {
            name: name.to_owned(),
            types: Vec::new(),
            meaning: Meaning::Plain,
        });
        self.list.len() - 1
    }

    pub fn declare(&mut self, field: &Field) {
        let index = self.add(&field.name);
        let (column, ty) = (&mut self.list[index], &field.slot.ty);
        column.meaning = column.meaning.max(Meaning::of(field));
        if *ty != Type::Null && !column.types.iter().any(|known| widen::widens_to(ty, known)) {
            column.types.retain(|known| !widen::widens_to(known, ty));
            column.types.push(ty.clone());
        }
    }

    /// By name, and failing that ignoring case.
    pub fn find(&self, name: &str) -> Option<usize> {
        let loosely = || {
            self.list
                .iter()
                .position(|column| same_ignoring_case(&column.name, name))
        };
        self.by_name.get(name).copied().or_else(loosely)
    }

    pub fn meaning(&self, name: &str) -> Meaning {
        self.find(name)
            .map_or(Meaning::Plain, |index| self.list[index].meaning)
    }

    pub fn of_source(&self) -> impl Iterator<Item = (usize, &Column)> {
        self.list.iter().enumerate().skip(Meta::ALL.len())
    }
}

pub fn pair([a, b]: [&Columns; 2], ignore: &[String]) -> Vec<Pair> {
    let mut pairs = Vec::new();
    let mut taken = vec![false; b.list.len()];
    for (index, column) in a.of_source() {
        let is_free = |&other: &usize| !taken[other] && a.find(&b.list[other].name) == Some(index);
        let other = b.find(&column.name).filter(is_free);
        other.inspect(|&other| taken[other] = true);
        pairs.push(Pair {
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
            .map(|(index, column)| Pair {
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

impl Column {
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
        name.into_iter()
            .chain(types)
            .reduce(|name, types| format!("{name}; {types}"))
    }
}
