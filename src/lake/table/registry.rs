//! Creates tables and commits their new versions, and remembers how to write the latest version of each.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Layout, LayoutSettings, Router, TableRecord, TableSource, check_name, recover};
use crate::commit::CommitOutcome;
use crate::error::{Error, ErrorKind, Result};
use crate::lake::format::BlockEncoder;
use crate::lake::{Lake, LakeLog, LakeState, OpenBatch};
use crate::normalize::Fact;
use crate::storage::found;
use crate::table::Table;

/// The tables that one topic or one load writes to. Clones share their state, and may be used on any thread.
///
/// Rows may only be written for a table that this registry has handed out, because only then is its schema published.
#[derive(Clone)]
pub struct TableRegistry(Arc<TableRegistryState>);

/// What the clones of a [`TableRegistry`] share.
struct TableRegistryState {
    lake: Lake,
    /// The topic that the rows come from, which is recorded in each table. A load or a pull has none.
    source: Option<TableSource>,
    settings: LayoutSettings,
    latest: Mutex<HashMap<String, Arc<TableVersion>>>,
}

/// One version of a table, with what it takes to write its rows.
#[derive(Debug)]
pub(in crate::lake) struct TableVersion {
    pub table: Arc<Table>,
    pub layout: Layout,
    pub encoder: BlockEncoder,
    pub router: Router,
}

/// A lock for each table, so that the topics of one process change it in turn. The table's log would be safe without
/// them, but the topics would all race.
#[derive(Default)]
pub(in crate::lake) struct TableLocks(Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>);

/// A request to replace one version of a table with another.
#[derive(Clone, Copy)]
struct TableUpdate<'a> {
    /// The version that the caller has seen, or `None` if it has seen no table.
    from: Option<&'a Arc<Table>>,
    to: &'a Arc<Table>,
}

impl TableRegistry {
    pub(in crate::lake) fn new(
        lake: Lake,
        source: Option<TableSource>,
        settings: LayoutSettings,
    ) -> Self {
        Self(Arc::new(TableRegistryState {
            lake,
            source,
            settings,
            latest: Mutex::default(),
        }))
    }

    /// Looks a table up, and returns the fact that gives the normalizer its latest version or says that there is none.
    pub async fn table(&self, name: &str) -> Result<Fact> {
        self.synchronize(name, None).await
    }

    /// Commits `to` as the table's next version, if its latest version is still `from`. Returns the fact that gives the
    /// normalizer the latest version, which may be another writer's. Its schema is already published.
    pub async fn grow(&self, from: Option<&Arc<Table>>, to: &Arc<Table>) -> Result<Fact> {
        self.synchronize(&to.name, Some(TableUpdate { from, to }))
            .await
    }

    /// Starts a set of open files for rows of these tables.
    pub fn open_batch(&self) -> OpenBatch {
        OpenBatch::new(self.clone(), &self.0.lake.spool)
    }

    /// The latest version of a table that this registry has handed out.
    pub(in crate::lake) fn latest(&self, name: &str) -> Result<Arc<TableVersion>> {
        let latest = self.0.latest.lock().get(name).cloned();
        latest.ok_or_else(|| Error::bug(format!("rows came for table {name} before it was stored")))
    }

    /// How to write rows of `table`. That need not be the latest version, since a thread may still be on an earlier one.
    pub(in crate::lake) fn version_of(&self, table: &Arc<Table>) -> Result<Arc<TableVersion>> {
        let latest = self.latest(&table.name)?;
        if latest.table == *table {
            Ok(latest)
        } else {
            self.new_version(table.clone(), latest.layout.clone())
        }
    }

    /// A table's history often changes while its schema does not. Such a version keeps the latest one's encoder, so that
    /// the blocks in open files need not be encoded again.
    fn new_version(&self, table: Arc<Table>, layout: Layout) -> Result<Arc<TableVersion>> {
        let router = Router::new(&layout.partition_by, &table)?;
        let latest = self.0.latest.lock().get(&table.name).cloned();
        let encoder = match latest {
            Some(latest)
                if latest.table.schema == table.schema
                    && latest.layout.encoding == layout.encoding =>
            {
                latest.encoder.clone()
            }
            _ => BlockEncoder::new(layout.encoding, &table.schema),
        };
        Ok(Arc::new(TableVersion {
            table,
            layout,
            encoder,
            router,
        }))
    }

    /// Reads a table's record, and commits a new one if there is an update, a new source or no published schema.
    async fn synchronize(&self, name: &str, update: Option<TableUpdate<'_>>) -> Result<Fact> {
        check_name(name)?;
        let lake = &self.0.lake;
        let _lock = lake.table_locks.lock(name).await;
        let Some(mut log) = self.open_log(name, update).await? else {
            return Ok(Fact::NoTable(name.to_owned()));
        };
        // If another writer commits this version number first, the next round starts from what that one has stored.
        loop {
            let stored = TableRecord::stored_in(log.state(), name)?;
            let mut record = match (stored.clone(), update) {
                (Some(record), Some(update)) if update.from == Some(&record.table) => TableRecord {
                    table: update.to.clone(),
                    ..record
                },
                (Some(record), _) => record,
                (None, Some(update)) => self.first_record(update.to).await?,
                (None, None) => return Ok(Fact::NoTable(name.to_owned())),
            };
            let layout = self.0.settings.inherit(name, &record.layout)?;
            let version = self.new_version(record.table.clone(), layout)?;
            self.add_source(&mut record).await?;
            let is_up_to_date = stored.as_ref() == Some(&record)
                && found(lake.schema_file(name).stat().await)?.is_some();
            if !is_up_to_date {
                let mut batch = record.batch_after(log.manifest())?;
                if log.commit(&mut batch).await? == CommitOutcome::Stale {
                    continue;
                }
            }
            return Ok(Fact::Table(self.set_latest(version)));
        }
    }

    /// Opens a table's log. A missing log is started only for the table's first version.
    async fn open_log(
        &self,
        name: &str,
        update: Option<TableUpdate<'_>>,
    ) -> Result<Option<LakeLog>> {
        let root = &self.0.lake.root;
        let home = self.0.lake.table_home(name);
        match (LakeLog::open(root, &home).await?, update) {
            (Some(log), _) => Ok(Some(log)),
            (None, None) => Ok(None),
            (None, Some(TableUpdate { from: None, .. })) => {
                let log = LakeLog::open_or_create(root, &home, LakeState::default()).await?;
                Ok(Some(log))
            }
            (None, Some(_)) => Err(Error::new(
                ErrorKind::DamagedState,
                format!("the record of table {name} is gone from {home}"),
            )),
        }
    }

    async fn first_record(&self, derived: &Arc<Table>) -> Result<TableRecord> {
        Ok(TableRecord {
            table: recover::first_version(&self.0.lake, derived).await?,
            layout: self.0.settings.layout()?,
            sources: Vec::new(),
            created_at: Some(jiff::Timestamp::now()),
        })
    }

    async fn add_source(&self, record: &mut TableRecord) -> Result<()> {
        if let Some(source) = &self.0.source
            && !record.sources.contains(source)
        {
            record.check_source(&self.0.lake, source).await?;
            record.sources.push(source.clone());
        }
        Ok(())
    }

    /// Makes `version` the latest, and returns its table. If the table is unchanged, the old version stays. It keeps its
    /// encoder that way, so that blocks from all threads fit into one file as they are.
    fn set_latest(&self, version: Arc<TableVersion>) -> Arc<Table> {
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

impl TableLocks {
    async fn lock(&self, name: &str) -> tokio::sync::OwnedMutexGuard<()> {
        let lock = self.0.lock().entry(name.to_owned()).or_default().clone();
        lock.lock_owned().await
    }
}
