//! What the lake records about a table. Every later release must be able to read this form.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Layout, schema_path};
use crate::error::{Error, ErrorKind, Result};
use crate::lake::{
    Lake, LakeBatch, LakeChange, LakeManifest, LakeState, LogName, NewFile, SourcePartition, Span,
};
use crate::table::{Audience, Table};

/// The one partition of a table's log. Its offset counts the table's versions.
const VERSION: SourcePartition = 0;

/// One version of a table, as it is stored in the cursor of the table's log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableRecord {
    pub table: Arc<Table>,
    pub layout: Layout,
    /// The topics that have written to the table. Its markers wait for all of them.
    #[serde(rename = "feeds")]
    pub sources: Vec<TableSource>,
    /// When the table was created. Release 0.1.0 did not record it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub created_at: Option<jiff::Timestamp>,
}

/// A topic that feeds a table, and the pipeline that lands it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TableSource {
    pub pipeline: String,
    pub topic: String,
}

impl TableRecord {
    /// Checks that `source` may write to this table. A second pipeline would land a topic from its start again, so it is
    /// refused unless someone has chosen where it starts.
    pub async fn check_source(&self, lake: &Lake, source: &TableSource) -> Result<()> {
        if self.sources.contains(source) {
            return Ok(());
        }
        let TableSource { pipeline, topic } = source;
        let Some(other) = self.sources.iter().find(|other| other.topic == *topic) else {
            return Ok(());
        };
        let name = LogName::Topic { pipeline, topic };
        let manifest = lake.read_manifest(&name).await?;
        if manifest.is_some_and(|manifest| manifest.epoch > 0) {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Conflict,
            format!(
                "pipeline {other} has already landed topic {topic} in table {}, and pipeline {pipeline} would \
                 double its rows; set `name = \"{other}\"`, or choose where to start with `lakefeed offsets`",
                self.table.name,
                other = other.pipeline,
            ),
        ))
    }

    /// Reads the record out of the state of table `name`'s log. A log that has only just been started has none.
    pub(in crate::lake) fn stored_in(state: &LakeState, name: &str) -> Result<Option<Self>> {
        Option::deserialize(&state.cursor).map_err(|error| {
            Error::new(
                ErrorKind::DamagedState,
                format!("the record of table {name} in `_state` is damaged: {error}"),
            )
        })
    }

    /// Makes the batch that stores this record as the version after `current`.
    ///
    /// Each version has one copy of its schema, which publishing consumes. So no stale writer can put an old one back.
    pub(super) fn batch_after(&self, current: &LakeManifest) -> Result<LakeBatch> {
        let version = current.state.next(VERSION);
        let schema = format!("{:#}\n", self.table.schema.to_avro(Audience::Reader));
        let mut change = LakeChange::new([(VERSION, Span::new(version, version + 1))].into());
        change.cursor = Some(serde_json::to_value(self).map_err(Error::bug)?);
        change
            .files
            .push(NewFile::metadata(schema_path(&self.table.name), schema));
        Ok(LakeBatch::new(current.epoch, change))
    }
}
