//! What a table remembers of its source, beyond the columns themselves.

use serde::{Deserialize, Serialize};

use super::same_ignoring_case;

/// MySQL gives up a wait for a row lock after 50 seconds, unless it is set otherwise.
const LOCK_WAIT_MILLIS: i64 = 60_000;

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
    /// The `meta_order` of the first row that was seen with it. Earlier rows lower it, though not below `time`.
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
    pub fn other_names<'a>(&'a self, name: &'a str) -> Vec<&'a str> {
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
    /// Whether the source surely had this list before it made a change at `time`. Two of its own times tell that only
    /// if they are far apart, since a statement that waits for a lock has the time at which it began.
    pub fn predates(&self, time: Option<i64>) -> bool {
        time.is_some_and(|time| {
            self.order < time.saturating_mul(1_000)
                || self.time.is_some_and(|own| own + LOCK_WAIT_MILLIS < time)
        })
    }

    /// The stamp below which a row lowers `order`. It need not go below `time`, when the source surely had the list.
    pub fn moves_back_below(&self) -> Option<i64> {
        self.time_in_micros()
            .filter(|&time| time < self.order)
            .map(|_| self.order)
    }

    pub fn time_in_micros(&self) -> Option<i64> {
        Some(self.time?.saturating_mul(1_000))
    }

    pub fn has_columns_of(&self, other: &Self) -> bool {
        let is_same = |(own, other): (&DeclaredColumn, &DeclaredColumn)| {
            own.name == other.name && own.ty == other.ty
        };
        self.record == other.record
            && self.columns.len() == other.columns.len()
            && self.columns.iter().zip(&other.columns).all(is_same)
    }

    pub fn column(&self, name: &str) -> Option<&DeclaredColumn> {
        self.columns
            .iter()
            .find(|column| same_ignoring_case(&column.name, name))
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
