//! Tables: what each records about itself, in a commit log whose one offset is its version.

mod layout;
mod partition_by;
mod preview;
mod recover;
mod router;
mod writer;

use std::collections::HashMap;
use std::sync::Arc;

pub use layout::*;
use parking_lot::Mutex;
pub use partition_by::*;
pub(crate) use router::*;
use serde::{Deserialize, Serialize};
pub use writer::*;

use super::{DEAD_LETTERS, Lake, NAME_BYTES, state_name};
use crate::error::{Error, ErrorKind, Result};
use crate::lake::{LakeLog, LakeManifest};
use crate::storage::Location;
use crate::table::Table;

const SCHEMA_SUFFIX: &str = ".avsc";

/// The cursor of a table's log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableRecord {
    pub table: Arc<Table>,
    pub layout: Layout,
    #[serde(rename = "feeds")]
    pub sources: Vec<TableSource>,
    /// Unknown for a table of release 0.1.0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub created_at: Option<jiff::Timestamp>,
}

/// A topic, as one pipeline lands it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TableSource {
    pub pipeline: String,
    pub topic: String,
}

/// Lets the topics of one process change a table in turn. The log would be safe without it, but they would all race.
#[derive(Default)]
pub(super) struct Turns(Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>);

impl Lake {
    pub async fn table_names(&self) -> Result<Vec<String>> {
        self.names("tables").await
    }

    /// Reads a table's record without writing anything.
    pub async fn table_record(&self, name: &str) -> Result<Option<TableRecord>> {
        let manifest = LakeLog::peek(&self.root, &self.table_home(name)).await?;
        manifest.map_or(Ok(None), |manifest| TableRecord::of(&manifest, name))
    }

    /// Where the table's current schema is published.
    pub fn schema_file(&self, name: &str) -> Location {
        self.root.join(&schema_path(name))
    }

    fn table_home(&self, name: &str) -> Location {
        self.state(&format!("tables/{}", state_name(name)))
    }
}

impl TableRecord {
    fn of(manifest: &LakeManifest, name: &str) -> Result<Option<Self>> {
        Option::deserialize(&manifest.cursor).map_err(|error| {
            Error::new(
                ErrorKind::DamagedState,
                format!("the record of table {name} in `_state` is damaged: {error}"),
            )
        })
    }
}

impl Turns {
    async fn take(&self, name: &str) -> tokio::sync::OwnedMutexGuard<()> {
        let turn = self.0.lock().entry(name.to_owned()).or_default().clone();
        turn.lock_owned().await
    }
}

fn schema_path(name: &str) -> String {
    format!("{name}{SCHEMA_SUFFIX}")
}

/// A file that cannot be published would block its topic, so its path is checked before any commit.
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
