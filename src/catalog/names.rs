//! The names that tables and views get in a catalog.
//!
//! A table and another table's view may want the same name, as `ledger_current` and the view of `ledger` do. Users
//! already query whichever came first, so that one keeps the name.

use jiff::Timestamp;

use crate::error::Result;
use crate::lake::{DEAD_LETTERS, Lake};

pub(crate) const TYPED_SUFFIX: &str = "_typed";
pub(crate) const CURRENT_SUFFIX: &str = "_current";

/// The name of a view of `table`. It gets `_view` at its end if an earlier table has the plain name.
pub(crate) async fn view_name(
    lake: &Lake,
    table: &str,
    created_at: Option<Timestamp>,
    suffix: &str,
) -> Result<String> {
    let name = format!("{table}{suffix}");
    let is_taken = lake
        .table_record(&name)
        .await?
        .is_some_and(|other| other.created_at <= created_at);
    Ok(if is_taken { name + "_view" } else { name })
}

/// The name of `table` itself. It gets `_table` at its end if a view of an earlier table has the plain name.
pub(crate) async fn declared_name(
    lake: &Lake,
    table: &str,
    created_at: Option<Timestamp>,
) -> Result<String> {
    let viewed = [TYPED_SUFFIX, CURRENT_SUFFIX]
        .iter()
        .find_map(|suffix| table.strip_suffix(suffix));
    let is_taken = match viewed.filter(|name| !name.is_empty()) {
        Some(name) => lake
            .table_record(name)
            .await?
            .is_some_and(|other| other.created_at < created_at),
        None => false,
    };
    Ok(if is_taken {
        format!("{table}_table")
    } else {
        table.to_owned()
    })
}

/// The lake's own names of all the tables that a catalog gets, including the dead letters.
pub(crate) async fn all_tables(lake: &Lake) -> Result<Vec<String>> {
    Ok(lake
        .table_names()
        .await?
        .into_iter()
        .chain([DEAD_LETTERS.to_owned()])
        .collect())
}
