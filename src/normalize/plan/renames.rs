//! Finds the renames between two lists of columns that a source has declared.

use crate::table::{Declaration, DeclaredColumn, Rename, same_ignoring_case};

#[derive(Debug, Default, PartialEq)]
pub struct Renames {
    /// A column gave way to another of the same type in the same place.
    pub certain: Vec<Rename>,
    /// One column went and another came, in a way that a drop and an add would look too.
    pub possible: Vec<Rename>,
}

pub fn between(older: &Declaration, newer: &Declaration) -> Renames {
    let (old, new) = (source_columns(older), source_columns(newer));
    let mut renames = Renames::default();
    let (mut old_start, mut new_start) = (0, 0);
    for (old_end, new_end) in unmoved(old, new)
        .into_iter()
        .chain([(old.len(), new.len())])
    {
        let (gone, come) = (&old[old_start..old_end], &new[new_start..new_end]);
        // New columns come last, so there a drop and an add take each other's place.
        let is_last = old_end == old.len();
        for (gone_column, come_column) in gone.iter().zip(come) {
            let rename = Rename {
                old: gone_column.name.clone(),
                new: come_column.name.clone(),
            };
            let is_same_type = gone_column.ty == come_column.ty;
            let is_new_name = older.column(&come_column.name).is_none();
            if is_same_type && is_new_name && !is_last && gone.len() == come.len() {
                renames.certain.push(rename);
            } else if (is_same_type || !is_last) && newer.column(&gone_column.name).is_none() {
                renames.possible.push(rename);
            }
        }
        (old_start, new_start) = (old_end + 1, new_end + 1);
    }
    renames
}

/// Without the fields that Debezium's transforms append, which would hide that a column is the last.
fn source_columns(declaration: &Declaration) -> &[DeclaredColumn] {
    let appended = declaration
        .columns
        .iter()
        .rev()
        .take_while(|column| column.name.starts_with("__"))
        .count();
    &declaration.columns[..declaration.columns.len() - appended]
}

/// The places in both lists of the most columns that have kept their order. Of two columns that have passed each
/// other, the one that now comes first has stayed, since new columns come last.
fn unmoved(old: &[DeclaredColumn], new: &[DeclaredColumn]) -> Vec<(usize, usize)> {
    let place_in_old = |name: &str| {
        old.iter()
            .position(|column| same_ignoring_case(&column.name, name))
    };
    let shared: Vec<(usize, usize)> = new
        .iter()
        .enumerate()
        .filter_map(|(place, column)| Some((place_in_old(&column.name)?, place)))
        .collect();
    // For each shared column, the length of the longest ordered run that starts with it.
    let mut lengths = vec![1; shared.len()];
    for start in (0..shared.len()).rev() {
        let later = (start + 1..shared.len()).filter(|&next| shared[next].0 > shared[start].0);
        lengths[start] += later.map(|next| lengths[next]).max().unwrap_or(0);
    }
    let mut wanted = lengths.iter().copied().max().unwrap_or(0);
    let mut run: Vec<(usize, usize)> = Vec::new();
    for (places, length) in shared.into_iter().zip(lengths) {
        if length == wanted && run.last().is_none_or(|last| last.0 < places.0) {
            run.push(places);
            wanted -= 1;
        }
    }
    run
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `a b:int` lists a column `a` of text and a column `b` of integers.
    fn list(text: &str) -> Declaration {
        let column = |word: &str| {
            let (name, ty) = word.split_once(':').unwrap_or((word, "string"));
            DeclaredColumn {
                name: name.into(),
                ty: ty.into(),
                default: None,
                field: None,
            }
        };
        Declaration {
            columns: text.split(' ').map(column).collect(),
            ..Declaration::default()
        }
    }

    #[test]
    fn a_rename_is_certain_only_in_the_same_inner_place_with_the_same_type() {
        let spelled = |renames: &[Rename]| {
            renames
                .iter()
                .map(|it| format!("{}>{}", it.old, it.new))
                .collect::<String>()
        };
        for (older, newer, certain, possible) in [
            ("id a z", "id b z", "a>b", ""),
            ("a b z", "c d z y", "a>cb>d", ""),
            ("id a z", "id a_old z a", "a>a_old", ""),
            ("id a", "id b", "", "a>b"),
            ("id a __shard", "id b __shard", "", "a>b"),
            ("id a z", "id b:int z", "", "a>b"),
            ("id a b z", "id c z", "", "a>c"),
            ("id a z a_new", "id z a", "", "a_new>a"),
            ("id a", "id b:int", "", ""),
            ("id a b z", "id b z", "", ""),
            ("id a b z", "id b a z", "", ""),
            ("id a z", "id A z", "", ""),
        ] {
            let found = between(&list(older), &list(newer));
            assert_eq!(
                [spelled(&found.certain), spelled(&found.possible)],
                [certain, possible],
                "{older} to {newer}"
            );
        }
    }
}
