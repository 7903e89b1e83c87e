//! Finds the renames between two lists of columns that a source has declared.
//!
//! The columns that both lists have in the same order are lined up first. In each gap between them, a column that has
//! gone is then paired with the one that has come in its place.
//!
//! | Older list | Newer list | Verdict | Why |
//! |---|---|---|---|
//! | `id a z` | `id b z` | certain | `b` has the place and the type of `a` |
//! | `id a` | `id b` | possible | New columns come last, so `DROP a, ADD b` looks the same |
//! | `id a z` | `id b:int z` | possible | The type has changed too |
//! | `id a b z` | `id c z` | possible | Two columns went, and one came |
//! | `id a` | `id b:int` | none | A last column of another type is a drop and an add |

use crate::table::{ColumnList, DeclaredColumn, Rename, same_ignoring_case};

/// The renames between an older list and a newer one.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Renames {
    /// In each of these, a column gave way to another of the same type in the same place.
    pub certain: Vec<Rename>,
    /// In each of these, one column went and another came, in a way that a drop and an add would look too.
    pub possible: Vec<Rename>,
}

impl Renames {
    /// What the older list calls the newer list's column `name`. That is the same name unless the column was renamed.
    /// It is `None` if the older list's column of that name was renamed away, and so is another column.
    pub(crate) fn name_before<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        if let Some(rename) = self.certain.iter().find(|rename| rename.new == name) {
            return Some(&rename.old);
        }
        let is_another = self
            .certain
            .iter()
            .any(|rename| same_ignoring_case(&rename.old, name));
        (!is_another).then_some(name)
    }

    /// The reverse of [`Self::name_before`]: what the newer list calls the older list's column `name`.
    pub(crate) fn name_after<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        if let Some(rename) = self.certain.iter().find(|rename| rename.old == name) {
            return Some(&rename.new);
        }
        let is_another = self
            .certain
            .iter()
            .any(|rename| same_ignoring_case(&rename.new, name));
        (!is_another).then_some(name)
    }
}

pub(crate) fn between(older: &ColumnList, newer: &ColumnList) -> Renames {
    let old = source_columns(older);
    let new = source_columns(newer);
    let mut renames = Renames::default();
    let mut old_start = 0;
    let mut new_start = 0;
    for (old_end, new_end) in unmoved(old, new)
        .into_iter()
        .chain([(old.len(), new.len())])
    {
        let gone = &old[old_start..old_end];
        let come = &new[new_start..new_end];
        // New columns come last, so in the last gap an added column takes the place of a dropped one by chance.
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
        old_start = old_end + 1;
        new_start = new_end + 1;
    }
    renames
}

/// The list without the fields that Debezium's transforms append, such as `__deleted`. They would hide that a column is
/// the last.
fn source_columns(list: &ColumnList) -> &[DeclaredColumn] {
    let appended = list
        .columns
        .iter()
        .rev()
        .take_while(|column| column.name.starts_with("__"))
        .count();
    &list.columns[..list.columns.len() - appended]
}

/// The longest run of columns that both lists have in the same order, as pairs of an old and a new index.
///
/// If two columns have passed each other, the one that comes first in the new list counts as unmoved, because new
/// columns come last. From `id a z` to `id a_old z a`, it is `z` that stayed, and the last `a` is new.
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
    fn list(text: &str) -> ColumnList {
        let column = |word: &str| {
            let (name, ty) = word.split_once(':').unwrap_or((word, "string"));
            DeclaredColumn {
                name: name.into(),
                ty: ty.into(),
                default: None,
                field: None,
            }
        };
        ColumnList {
            columns: text.split(' ').map(column).collect(),
            ..ColumnList::default()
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
