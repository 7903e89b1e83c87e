//! The lake's tables: their schemas, their layout, and which directory each row goes to.
//!
//! Each table has a commit log of its own. The log's one offset is the table's version, its cursor is the
//! [`TableRecord`], and each commit publishes the schema as `<table>.avsc`.

mod layout;
mod partition_by;
mod record;
mod recover;
mod registry;
mod router;

pub use layout::{Layout, LayoutSettings};
pub(crate) use partition_by::Partitioning;
pub(crate) use record::{TableRecord, TableSource};
pub(crate) use registry::TableRegistry;
pub(super) use registry::{TableLocks, TableVersion};
pub(crate) use router::DEFAULT_PARTITION;
pub(super) use router::{Router, Unroutable};

use super::{DEAD_LETTERS, NAME_BYTES, state_name};
use crate::error::{Error, ErrorKind, Result};

const SCHEMA_SUFFIX: &str = ".avsc";

/// The path of a table's published schema, relative to the lake.
pub(super) fn schema_path(name: &str) -> String {
    format!("{name}{SCHEMA_SUFFIX}")
}

/// Checks that a table can have this name. It is done before any commit, because a committed file that cannot be
/// published would block its topic.
fn check_name(name: &str) -> Result<()> {
    let cause = if name.is_empty() || name.starts_with(['_', '.']) {
        "readers would not see its directory"
    } else if name.eq_ignore_ascii_case(DEAD_LETTERS) || name.ends_with(SCHEMA_SUFFIX) {
        "that name is reserved"
    } else if name.contains(|letter: char| matches!(letter, '/' | ':') || letter.is_control()) {
        "it is not a directory's name"
    } else if state_name(name).len() + SCHEMA_SUFFIX.len() > NAME_BYTES {
        "it is too long"
    } else {
        return Ok(());
    };
    Err(Error::new(
        ErrorKind::Settings,
        format!("a table cannot be called `{name}`: {cause}; choose another with `table`"),
    ))
}
