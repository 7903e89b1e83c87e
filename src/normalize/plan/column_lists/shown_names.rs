//! Gives each column the name that views show for it: the one from the newest list that has the column.
//!
//! After `RENAME note TO remark` the column is shown as `remark`, even if the list with `note` is delivered last. After
//! `DROP x` and `ADD x`, the new column takes the name `x` and the old one becomes `x_dropped`.

use foldhash::HashSet;

use super::{next, previous};
use crate::table::names::is_meta_name;
use crate::table::{ColumnList, Record};

/// Names the columns of all the lists that are comparable with the one at `list_index`, from the newest list back.
pub(crate) fn update(record: &mut Record, lists: &[ColumnList], list_index: usize) {
    let mut newest = list_index;
    while let Some(later) = next(lists, newest) {
        newest = later;
    }
    // The columns that a newer list has named already, by their first fields.
    let mut named = HashSet::default();
    for current in std::iter::successors(Some(newest), |&index| previous(lists, index)) {
        for column in &lists[current].columns {
            let Some(index) = column.field_index(record) else {
                continue;
            };
            let first = record.first_of(index);
            if !named.insert(first) {
                continue;
            }
            let name = valid_name(record, index);
            // Only the newest list may take a name from another column, since the source no longer has that one.
            let may_take_it = current == newest || !is_shown(record, &name);
            if may_take_it && name != record.fields[first].shown_name() && !is_meta_name(&name) {
                record.give_name(first, &name);
            }
        }
    }
}

/// The source's name for field `index`, spelled as Avro and Hive take it. The oldest field with that source name has
/// this spelling as its own name, while later ones have a suffix such as `_2`.
fn valid_name(record: &Record, index: usize) -> String {
    let field = &record.fields[index];
    let oldest = record
        .fields
        .iter()
        .find(|other| other.source_name() == field.source_name());
    oldest.unwrap_or(field).name.clone()
}

fn is_shown(record: &Record, name: &str) -> bool {
    record
        .fields
        .iter()
        .any(|field| !field.is_successor() && field.shown_name().eq_ignore_ascii_case(name))
}
