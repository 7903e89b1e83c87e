//! The lake: tables of files, and under `_state` the commit logs that say what they hold.
//!
//! Rows take this way in. A [`TableRegistry`] publishes their table's schema, an [`OpenBatch`] gathers them into files,
//! and a [`LakeLog`] commits the files together with their offsets. [`Markers`] later says which directories are complete.

mod dead_letter;
pub(crate) mod format;
mod log;
mod markers;
mod open;
mod qlik_metadata;
pub(crate) mod reader;
mod settings;
mod state_names;
mod table;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub(crate) use dead_letter::{Base64, DEAD_LETTERS, DeadLetter, DeadLetterHeader};
pub(crate) use log::{
    CommitTotals, Connector, FileKind, LakeBatch, LakeChange, LakeLog, LakeManifest, LakeState,
    LeaderEpoch, LogName, NewFile, SourcePartition, Span, archive,
};
pub(crate) use markers::{MarkerRound, Markers};
use open::Spool;
pub(crate) use open::{AppendError, OpenBatch};
pub(crate) use qlik_metadata::QlikMetadataStore;
pub(crate) use settings::Roll;
pub use settings::Settings;
use state_names::list_state_names;
pub(crate) use state_names::{hashed_name, state_name};
pub use table::LayoutSettings;
pub(crate) use table::{
    DEFAULT_PARTITION, Layout, Partitioning, TableRecord, TableRegistry, TableSource,
};
use table::{Router, TableVersion, Unroutable};

use crate::error::Result;
use crate::storage::{FileAccess, Location, found};

/// The longest name that HDFS and local file systems take by default.
const NAME_BYTES: usize = 255;

/// A directory of tables, and the way to everything that is stored in it. Clones share one memory budget.
#[derive(Clone)]
pub struct Lake {
    root: Location,
    spool: Arc<Spool>,
    table_locks: Arc<table::TableLocks>,
    watermarks: Arc<markers::WatermarkCache>,
}

impl Lake {
    /// Checks the settings. It makes no call to the storage yet.
    pub fn open(settings: &Settings) -> anyhow::Result<Self> {
        anyhow::ensure!(!settings.url.trim().is_empty(), "the lake's URL is empty");
        let root = Location::open(&settings.url, &settings.hdfs)?;
        Ok(Self::at(root, settings))
    }

    /// A lake at `root`, whatever URL the settings give.
    pub fn at(root: Location, settings: &Settings) -> Self {
        let spill_dir = settings
            .spill_dir
            .clone()
            .unwrap_or_else(std::env::temp_dir);
        let spool = Arc::new(Spool::new(settings.memory.as_u64() as usize, spill_dir));
        Self {
            root,
            spool,
            table_locks: Arc::default(),
            watermarks: Arc::default(),
        }
    }

    pub fn root(&self) -> &Location {
        &self.root
    }

    /// How many bytes open files may hold in memory.
    pub fn memory(&self) -> usize {
        self.spool.budget()
    }

    /// Takes memory out of the budget of open files, for another use.
    pub fn set_memory_aside(&self, bytes: usize) {
        self.spool.set_aside(bytes);
    }

    /// How many bytes of open files are in memory, and how many are spilled to disk.
    pub fn buffered(&self) -> (u64, u64) {
        self.spool.usage()
    }

    /// Opens a log, if it exists, and finishes its last commit.
    pub async fn open_log(&self, name: &LogName<'_>) -> Result<Option<LakeLog>> {
        LakeLog::open(&self.root, &self.log_home(name)).await
    }

    /// Like [`Self::open_log`], but starts a log that is missing. One that exists keeps its own `topic_id`.
    pub async fn open_or_create_log(
        &self,
        name: &LogName<'_>,
        topic_id: Option<String>,
    ) -> Result<LakeLog> {
        let first_state = LakeState {
            topic_id,
            ..LakeState::default()
        };
        let log = LakeLog::open_or_create(&self.root, &self.log_home(name), first_state).await?;
        if matches!(name, LogName::Topic { .. }) && log.manifest().seq == 0 {
            // The directory must exist, so that the table of dead letters can be declared before the first one comes.
            self.root
                .join(DEAD_LETTERS)
                .make_directory(&FileAccess::PRIVATE_DIRECTORY)
                .await?;
        }
        Ok(log)
    }

    /// Reads a log's latest manifest, and writes nothing. Its files may not all be visible yet.
    pub async fn read_manifest(&self, name: &LogName<'_>) -> Result<Option<LakeManifest>> {
        LakeLog::read_manifest(&self.log_home(name)).await
    }

    /// The pipelines that have logs here.
    pub async fn pipelines(&self) -> Result<Vec<String>> {
        list_state_names(&self.state("pipelines")).await
    }

    /// The topics that a pipeline has logs for.
    pub async fn topics(&self, pipeline: &str) -> Result<Vec<String>> {
        list_state_names(&self.state("pipelines").join(&state_name(pipeline))).await
    }

    /// The tables that have logs here.
    pub async fn table_names(&self) -> Result<Vec<String>> {
        list_state_names(&self.state("tables")).await
    }

    /// Reads a table's record, and writes nothing.
    pub async fn table_record(&self, name: &str) -> Result<Option<TableRecord>> {
        match LakeLog::read_manifest(&self.table_home(name)).await? {
            Some(manifest) => TableRecord::stored_in(&manifest.state, name),
            None => Ok(None),
        }
    }

    /// Where a table's current schema is published.
    pub fn schema_file(&self, name: &str) -> Location {
        self.root.join(&table::schema_path(name))
    }

    /// Makes the registry through which one topic, or one command without a `source`, creates and changes tables.
    pub fn tables(&self, source: Option<TableSource>, settings: LayoutSettings) -> TableRegistry {
        TableRegistry::new(self.clone(), source, settings)
    }

    pub fn markers(&self) -> Markers<'_> {
        Markers::new(self)
    }

    pub fn qlik_metadata(&self, pipeline: &str) -> QlikMetadataStore {
        QlikMetadataStore::new(self.state("metadata").join(&state_name(pipeline)))
    }

    /// Lists every file of dead letters, oldest first. No two ever have the same name.
    pub async fn dead_letter_files(&self) -> Result<Vec<Location>> {
        let files = found(self.root.join(DEAD_LETTERS).walk().await)?;
        Ok(files.into_iter().flatten().map(|(file, _)| file).collect())
    }

    /// Lists the logs of all loads and pulls, each as its table and its home.
    async fn load_and_pull_logs(&self) -> Result<Vec<(String, Location)>> {
        let mut logs = Vec::new();
        for table in list_state_names(&self.state("loads")).await? {
            let home = self.log_home(&LogName::Load { table: &table });
            logs.push((table, home));
        }
        for table in list_state_names(&self.state("pulls")).await? {
            let directory = self.state("pulls").join(&state_name(&table));
            for source_hash in list_state_names(&directory).await? {
                logs.push((table.clone(), directory.join(&source_hash)));
            }
        }
        Ok(logs)
    }

    fn state(&self, path: &str) -> Location {
        self.root.join(&format!("_state/{path}"))
    }

    fn log_home(&self, name: &LogName<'_>) -> Location {
        let path = match *name {
            LogName::Topic { pipeline, topic } => {
                format!("pipelines/{}/{}", state_name(pipeline), state_name(topic))
            }
            LogName::Load { table } => format!("loads/{}", state_name(table)),
            LogName::Pull { table, source } => {
                format!("pulls/{}/{}", state_name(table), hashed_name(source))
            }
            LogName::Replay { pipeline, topic } => {
                format!("replays/{}/{}", state_name(pipeline), state_name(topic))
            }
        };
        self.state(&path)
    }

    fn table_home(&self, name: &str) -> Location {
        self.state("tables").join(&state_name(name))
    }
}
