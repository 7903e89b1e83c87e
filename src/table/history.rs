//! What a table remembers of its source, beyond the columns themselves.

use serde::{Deserialize, Serialize};

use super::{Record, same_ignoring_case};

/// How far the time of a change may lie before the moment when it took effect. MySQL gives up a wait for a row lock
/// after 50 seconds, unless it is set otherwise.
const LOCK_WAIT_MILLIS: i64 = 60_000;

/// What a table has learned about its source over time. It is stored with the table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceHistory {
    /// The `meta_order` of the row that the table was made for. A table of release 0.1.0 did not record it.
    pub first_order: Option<i64>,
    /// The `meta_order` at which the latest full snapshot began, if the table had rows by then and `retire` has not
    /// dealt with it.
    pub new_snapshot: Option<i64>,
    /// The latest lists of columns that the source has declared, oldest first.
    #[serde(rename = "declarations")]
    pub column_lists: Vec<ColumnList>,
    /// The renames that the lists show for certain.
    pub renames: Vec<Rename>,
    /// The changes that may have been a rename, or else one column dropped and another added. The user is asked.
    pub possible_renames: Vec<Rename>,
    /// The source's names for the columns that a `drop` rule has kept out of the table.
    pub withheld: Vec<String>,
}

/// The columns that a source table had between two `ALTER TABLE`s, as the schema of its messages listed them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ColumnList {
    /// The `meta_order` of the first row that was seen with this list. An earlier row lowers it, though not below
    /// `time`.
    pub order: i64,
    /// The source's time for that row, in epoch milliseconds, if it gave one.
    pub time: Option<i64>,
    /// The name of the schema's record, which tells different kinds of event apart. It is empty if there is none.
    pub record: String,
    /// The source table that sent that first row.
    pub source: String,
    pub columns: Vec<DeclaredColumn>,
}

/// One column of a [`ColumnList`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeclaredColumn {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: String,
    /// The column's default as text, if it is a constant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
    /// The name of a field that holds the column under this name, or `None` if a rule drops the column.
    pub field: Option<String>,
}

/// A column's change of name. Both names are the source's, not those of fields.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rename {
    pub old: String,
    pub new: String,
}

impl SourceHistory {
    /// The other names that the source has had for the column `name`, nearest first. After renames from `a` to `b` and
    /// from `b` to `c`, the other names of `c` are `b` and `a`.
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

impl DeclaredColumn {
    /// The index in `record` of a field that holds this column.
    pub fn field_index(&self, record: &Record) -> Option<usize> {
        record.index_of(self.field.as_deref()?)
    }
}

impl ColumnList {
    /// Whether the source surely had this list before it made a change at `time`, in epoch milliseconds.
    ///
    /// It had if a row with this list was sent before `time`. The source's own two times prove it only if they are far
    /// apart, because a statement that waits for a lock keeps the time at which it began.
    pub fn predates(&self, time: Option<i64>) -> bool {
        time.is_some_and(|time| {
            self.order < time.saturating_mul(1_000)
                || self.time.is_some_and(|own| own + LOCK_WAIT_MILLIS < time)
        })
    }

    /// The stamp below which a row with this list lowers `order`. It is `None` if `order` need go no lower, because it
    /// has reached `time`, when the source surely had the list, or because there is no `time`.
    pub fn moves_back_below(&self) -> Option<i64> {
        (self.time_in_micros()? < self.order).then_some(self.order)
    }

    pub fn time_in_micros(&self) -> Option<i64> {
        Some(self.time?.saturating_mul(1_000))
    }

    /// Whether both lists are of the same record and have the same names and types, in the same order.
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
