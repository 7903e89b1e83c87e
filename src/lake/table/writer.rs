//! One writer's hold on tables: it joins them, grows them, and knows how to write their latest versions.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Layout, LayoutSettings, Router, TableRecord, TableSource, check_name, schema_path};
use crate::commit::CommitOutcome;
use crate::error::{Error, ErrorKind, Result};
use crate::lake::format::BlockEncoder;
use crate::lake::{
    FileKind, Lake, LakeBatch, LakeLog, LogName, NewFile, OpenBatch, SourcePartition, Span,
};
use crate::normalize::Fact;
use crate::storage::{FileContent, found};
use crate::table::{Audience, Table};

/// The one partition of a table's log.
const VERSION: SourcePartition = 0;

/// Serves one topic or one load, on any number of threads. Rows may follow only tables that it has handed out.
#[derive(Clone)]
pub struct TableRegistry(Arc<Shared>);

struct Shared {
    lake: Lake,
    feed: Option<TableSource>,
    settings: LayoutSettings,
    latest: Mutex<HashMap<String, Arc<TableVersion>>>,
}

/// One version of a table, ready to be written.
#[derive(Debug)]
pub(in crate::lake) struct TableVersion {
    pub table: Arc<Table>,
    pub layout: Layout,
    pub encoder: BlockEncoder,
    pub router: Router,
}

impl Lake {
    pub fn tables(&self, feed: Option<TableSource>, settings: LayoutSettings) -> TableRegistry {
        TableRegistry(Arc::new(Shared {
            lake: self.clone(),
            feed,
            settings,
            latest: Mutex::default(),
        }))
    }

    /// A second pipeline would land a topic from its start again, unless someone has chosen where it starts.
    pub async fn admit(&self, feed: &TableSource, record: &TableRecord) -> Result<()> {
        let TableSource { pipeline, topic } = feed;
        if let Some(other) = record
            .sources
            .iter()
            .find(|other| other.topic == *topic && !record.sources.contains(feed))
        {
            let manifest = self
                .read_manifest(&LogName::Topic { pipeline, topic })
                .await?;
            if manifest.is_none_or(|manifest| manifest.epoch == 0) {
                return Err(Error::new(
                    ErrorKind::Conflict,
                    format!(
                        "pipeline {other} has already landed topic {topic} in table {}, and pipeline {pipeline} would \
                     double its rows; set `name = \"{other}\"`, or choose where to start with `lakefeed offsets`",
                        record.table.name,
                        other = other.pipeline,
                    ),
                ));
            }
        }
        Ok(())
    }
}

impl TableRegistry {
    /// Meets `Need::Table`.
    pub async fn table(&self, name: &str) -> Result<Fact> {
        self.settle(name, None, None).await
    }

    /// Meets `Need::Growth`. The schema that it answers with is already published.
    pub async fn grow(&self, from: Option<&Arc<Table>>, to: &Arc<Table>) -> Result<Fact> {
        self.settle(&to.name, from, Some(to)).await
    }

    pub fn open_batch(&self) -> OpenBatch {
        OpenBatch::new(self.clone(), &self.0.lake.spool)
    }

    pub(in crate::lake) fn latest(&self, name: &str) -> Result<Arc<TableVersion>> {
        let latest = self.0.latest.lock().get(name).cloned();
        latest.ok_or_else(|| Error::bug(format!("rows came for table {name} before it was stored")))
    }

    /// A thread may still follow an earlier version than the latest.
    pub(in crate::lake) fn version_of(&self, table: &Arc<Table>) -> Result<Arc<TableVersion>> {
        let latest = self.latest(&table.name)?;
        if latest.table == *table {
            Ok(latest)
        } else {
            TableVersion::new(table.clone(), latest.layout.clone())
        }
    }

    async fn settle(
        &self,
        name: &str,
        from: Option<&Arc<Table>>,
        to: Option<&Arc<Table>>,
    ) -> Result<Fact> {
        check_name(name)?;
        let lake = &self.0.lake;
        let _turn = lake.table_turns.take(name).await;
        let home = lake.table_home(name);
        let mut log = match (LakeLog::open(&lake.root, &home).await?, from, to) {
            (Some(log), ..) => log,
            (None, None, None) => return Ok(Fact::NoTable(name.to_owned())),
            (None, None, Some(_)) => LakeLog::open_or_create(&lake.root, &home, None).await?,
            (None, Some(_), _) => {
                return Err(Error::new(
                    ErrorKind::DamagedState,
                    format!("the record of table {name} is gone from {home}"),
                ));
            }
        };
        loop {
            let stored = TableRecord::of(log.manifest(), name)?;
            let mut record = match (stored.clone(), to) {
                (Some(record), Some(to)) if from == Some(&record.table) => TableRecord {
                    table: to.clone(),
                    ..record
                },
                (Some(record), _) => record,
                (None, Some(to)) => TableRecord {
                    table: lake.first_version(to).await?,
                    layout: self.0.settings.layout()?,
                    sources: vec![],
                    created_at: Some(jiff::Timestamp::now()),
                },
                (None, None) => return Ok(Fact::NoTable(name.to_owned())),
            };
            let version = TableVersion::new(
                record.table.clone(),
                self.0.settings.inherit(name, &record.layout)?,
            )?;
            self.join(&mut record).await?;
            let is_current = stored.as_ref() == Some(&record)
                && found(lake.schema_file(name).stat().await)?.is_some();
            if is_current {
                return Ok(Fact::Table(self.keep(version)));
            }
            // Another writer may have stored this version number, so only the log can tell what it now holds.
            let mut batch = record.to_batch(log.manifest().epoch, log.manifest().next(VERSION))?;
            if log.commit(&mut batch).await? == CommitOutcome::Committed {
                return Ok(Fact::Table(self.keep(version)));
            }
        }
    }

    async fn join(&self, record: &mut TableRecord) -> Result<()> {
        let Some(feed) = self
            .0
            .feed
            .as_ref()
            .filter(|feed| !record.sources.contains(feed))
        else {
            return Ok(());
        };
        self.0.lake.admit(feed, record).await?;
        record.sources.push(feed.clone());
        Ok(())
    }

    /// An unchanged version keeps its encoder, so that blocks from all threads fit into one file as they are.
    fn keep(&self, version: Arc<TableVersion>) -> Arc<Table> {
        let mut versions = self.0.latest.lock();
        let latest = versions
            .entry(version.table.name.clone())
            .or_insert(version.clone());
        if latest.table != version.table {
            *latest = version;
        }
        latest.table.clone()
    }
}

impl TableVersion {
    fn new(table: Arc<Table>, layout: Layout) -> Result<Arc<Self>> {
        let router = Router::new(&layout.partition_by, &table)?;
        Ok(Arc::new(Self {
            encoder: BlockEncoder::new(layout.encoding, &table.schema),
            router,
            table,
            layout,
        }))
    }
}

impl TableRecord {
    /// Each version has one copy of its schema, which publishing consumes. So no stale writer can put an old one back.
    fn to_batch(&self, epoch: u64, version: i64) -> Result<LakeBatch> {
        let schema = bytes::Bytes::from(format!(
            "{:#}\n",
            self.table.schema.to_avro(Audience::Reader)
        ));
        let mut batch = LakeBatch::new(
            epoch,
            BTreeMap::from([(VERSION, Span::new(version, version + 1))]),
        );
        batch.cursor =
            Some(serde_json::to_value(self).map_err(|error| Error::bug(error.to_string()))?);
        batch.files.push(NewFile {
            path: schema_path(&self.table.name),
            kind: FileKind::Schema,
            records: 0,
            bytes: (schema.len() as u64).into(),
            period_end: None,
            content: Box::new(move || FileContent::of(schema.clone())),
        });
        Ok(batch)
    }
}
