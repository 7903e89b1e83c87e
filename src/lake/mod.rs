//! Rows to committed files.
//!
//! [`TableRegistry`] keeps schemas, an [`OpenBatch`] gathers rows into files, and a [`LakeLog`] commits them with their offsets.

mod dead_letter;
pub mod format;
mod markers;
mod metadata;
mod open;
pub mod reader;
mod settings;
pub mod stored;
mod table;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use dead_letter::*;
use open::Spool;
pub use open::{AppendError, OpenBatch};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
pub use settings::*;
pub use table::*;

pub use crate::commit::{
    Batch as LakeBatch, CommitLog as LakeLog, CommitTotals, Connector, FileKind, LeaderEpoch,
    Manifest as LakeManifest, NewFile, Progress, SourcePartition, Span,
};
use crate::error::Result;
use crate::storage::{FileAccess, Location, found};

/// The longest name that HDFS and local file systems take by default.
const NAME_BYTES: usize = 255;

/// A directory of tables. Clones share one memory budget.
#[derive(Clone)]
pub struct Lake {
    root: Location,
    spool: Arc<Spool>,
    table_turns: Arc<table::Turns>,
    watermarks: Arc<markers::Watermarks>,
}

/// Whose progress a log records.
#[derive(Clone, Copy, Debug)]
pub enum LogName<'a> {
    Topic {
        pipeline: &'a str,
        topic: &'a str,
    },
    /// The files that `convert` has loaded into a table.
    Load {
        table: &'a str,
    },
    /// `source` is any text that tells one request from another. Only its hash is stored.
    Pull {
        table: &'a str,
        source: &'a str,
    },
    /// The dead letters that have been replayed.
    Replay {
        pipeline: &'a str,
        topic: &'a str,
    },
}

impl Lake {
    /// Makes no call to the storage yet.
    pub fn open(settings: &Settings) -> anyhow::Result<Self> {
        anyhow::ensure!(!settings.url.trim().is_empty(), "the lake's URL is empty");
        Ok(Self::at(
            Location::open(&settings.url, &settings.hdfs)?,
            settings,
        ))
    }

    pub fn at(root: Location, settings: &Settings) -> Self {
        let spill_dir = settings
            .spill_dir
            .clone()
            .unwrap_or_else(std::env::temp_dir);
        let spool = Arc::new(Spool::new(settings.memory.as_u64() as usize, spill_dir));
        Self {
            root,
            spool,
            table_turns: Arc::default(),
            watermarks: Arc::default(),
        }
    }

    pub fn root(&self) -> &Location {
        &self.root
    }

    /// What open files may hold in memory.
    pub fn memory(&self) -> usize {
        self.spool.budget()
    }

    /// Takes memory out of the budget of open files, for another use.
    pub fn set_memory_aside(&self, bytes: usize) {
        self.spool.set_aside(bytes);
    }

    /// The bytes of open files: in memory, and spilled to disk.
    pub fn buffered(&self) -> (u64, u64) {
        self.spool.usage()
    }

    /// Opens a log, if it exists, and finishes its last commit.
    pub async fn open_log(&self, name: &LogName<'_>) -> Result<Option<LakeLog>> {
        LakeLog::open(&self.root, &self.home(name)).await
    }

    /// Like [`Self::open_log`], but starts a log that is missing. One that exists keeps its own `topic_id`.
    pub async fn open_or_create_log(
        &self,
        name: &LogName<'_>,
        topic_id: Option<String>,
    ) -> Result<LakeLog> {
        let log = LakeLog::open_or_create(&self.root, &self.home(name), topic_id).await?;
        if matches!(name, LogName::Topic { .. }) && log.manifest().seq == 0 {
            // So that its table can be declared before the first one comes.
            self.root
                .join(DEAD_LETTERS)
                .make_directory(&FileAccess::PRIVATE_DIRECTORY)
                .await?;
        }
        Ok(log)
    }

    /// A log's latest manifest, without writing anything. Its files may not all be visible yet.
    pub async fn read_manifest(&self, name: &LogName<'_>) -> Result<Option<LakeManifest>> {
        LakeLog::peek(&self.root, &self.home(name)).await
    }

    /// The pipelines that have logs here.
    pub async fn pipelines(&self) -> Result<Vec<String>> {
        self.names("pipelines").await
    }

    /// The topics that a pipeline has logs for.
    pub async fn topics(&self, pipeline: &str) -> Result<Vec<String>> {
        self.names(&format!("pipelines/{}", state_name(pipeline)))
            .await
    }

    fn state(&self, path: &str) -> Location {
        self.root.join(&format!("_state/{path}"))
    }

    fn home(&self, name: &LogName<'_>) -> Location {
        self.state(&match *name {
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
        })
    }

    async fn names(&self, directory: &str) -> Result<Vec<String>> {
        let entries = found(self.state(directory).list().await)?
            .into_iter()
            .flatten();
        let logs = entries.filter(|entry| entry.is_directory && !entry.name.starts_with('~'));
        let mut names: Vec<_> = logs
            .map(|log| {
                percent_decode_str(&log.name)
                    .decode_utf8_lossy()
                    .into_owned()
            })
            .collect();
        names.sort_unstable();
        Ok(names)
    }
}

/// Any text as one name in a path. It never starts with `~`, which marks what is unfinished.
pub fn state_name(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'_').remove(b'-');
    let escaped = if matches!(text, "." | "..") {
        NON_ALPHANUMERIC
    } else {
        ESCAPED
    };
    utf8_percent_encode(text, escaped).to_string()
}

pub fn hashed_name(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_hex()[..32].to_owned()
}
