//! What a table remembers of its source, beyond the columns themselves.

use serde::{Deserialize, Serialize};

use super::same_ignoring_case;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceHistory {
    /// The `meta_order` of the row that the table was made for. Unknown for a table of release 0.1.0.
    pub first_order: Option<i64>,
    /// The `meta_order` at which the latest full snapshot began, if the table had rows by then and `retire` has not
    /// dealt with it.
    pub new_snapshot: Option<i64>,
    /// The latest lists of columns that the source has declared, oldest first.
    pub declarations: Vec<Declaration>,
    pub renames: Vec<Rename>,
    /// What may have been a rename, or else one column dropped and another added.
    pub possible_renames: Vec<Rename>,
    /// The source's names for the columns that a `drop` rule has kept out of the table.
    pub withheld: Vec<String>,
}

/// The columns that a source's schema listed for some time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Declaration {
    /// The `meta_order` of the first row that was seen with it.
    pub order: i64,
    /// The source's time for that row, in epoch milliseconds, if it gave one.
    pub time: Option<i64>,
    /// The name of the schema's record, which tells different kinds of event apart. Empty if it has none.
    pub record: String,
    /// The source table that sent that first row.
    pub source: String,
    pub columns: Vec<DeclaredColumn>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeclaredColumn {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: String,
    /// A constant default, as text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
    /// A field that holds the column under this name; `None` if it is dropped.
    pub field: Option<String>,
}

/// Both are the source's names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rename {
    pub old: String,
    pub new: String,
}

impl SourceHistory {
    /// The other names that the source has had for a column, nearest first.
    pub(in crate::normalize) fn other_names<'a>(&'a self, name: &'a str) -> Vec<&'a str> {
        let mut names = vec![name];
        let mut next = 0;
        while let Some(&known) = names.get(next) {
            for Rename { old, new } in &self.renames {
                for (one, other) in [(old, new), (new, old)] {
                    if same_ignoring_case(one, known) && !names.contains(&other.as_str()) {
                        names.push(other);
                    }
                }
            }
            next += 1;
        }
        names.split_off(1)
    }
}

impl Declaration {
    pub(in crate::normalize) fn has_columns_of(&self, other: &Self) -> bool {
        let is_same = |(own, other): (&DeclaredColumn, &DeclaredColumn)| own.name == other.name && own.ty == other.ty;
        self.record == other.record
            && self.columns.len() == other.columns.len()
            && self.columns.iter().zip(&other.columns).all(is_same)
    }

    pub(in crate::normalize) fn column(&self, name: &str) -> Option<&DeclaredColumn> {
        self.columns.iter().find(|column| same_ignoring_case(&column.name, name))
    }
}

impl Rename {
    /// What to tell the user about a possible rename in `table`.
    pub fn advice(&self, table: &str) -> String {
        let Self { old, new } = self;
        format!(
            "in table {table}, column {old} went as {new} came. If it was renamed, set `columns.{new}.was = {old:?}`; \
             if not, set `columns.{new}.was = \"\"`"
        )
    }
}
