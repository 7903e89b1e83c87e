//! Keeps a metastore in step with the lake. It works in the background after each commit, so that a slow or dead
//! metastore never delays one.
//!
//! It stores nothing. What it misses through a crash, it finds in a scan, which compares a table's directories with the
//! metastore's partitions.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use super::client::{MetastoreClient, MetastoreException};
use super::thrift::Fields;
use super::{HiveSettings, register};
use crate::catalog::definition::TableDefinition;
use crate::catalog::names;
use crate::error::Backoff;
use crate::lake::{DEAD_LETTERS, Lake};

/// How often all tables are scanned, even if nothing asks for it.
const SCAN_INTERVAL: Duration = Duration::from_secs(3600);
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(500);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(15);

/// A handle to the background task that keeps the metastore up to date.
#[derive(Clone)]
pub(crate) struct MetastoreSync(Arc<SyncQueue>);

/// Which of the lake's tables are declared, besides the dead letters. The others may belong in another database.
pub(crate) enum SyncScope {
    /// The tables that the pipeline of this name feeds.
    Pipeline(String),
    /// The one table of this name.
    Table(String),
}

/// What the handles share with the worker.
#[derive(Default)]
struct SyncQueue {
    work: Mutex<PendingWork>,
    /// Wakes the worker when there is new work.
    added: Notify,
    /// Wakes `drain` when the worker has finished all that it took.
    emptied: Notify,
}

/// What has yet to be registered.
#[derive(Default)]
struct PendingWork {
    needs_scan: bool,
    /// Whether the worker has taken work out of the queue and not finished it.
    is_in_progress: bool,
    tables: BTreeMap<String, PendingTable>,
}

/// What has yet to be registered for one table.
#[derive(Default)]
struct PendingTable {
    needs_scan: bool,
    /// The partition directories in which files have been published.
    directories: BTreeSet<String>,
}

/// The background task, which makes all the calls to the metastore.
struct SyncWorker {
    lake: Lake,
    settings: HiveSettings,
    scope: SyncScope,
    /// The lake's tables, as last listed.
    names: Vec<String>,
    /// What has been registered so far, by the table's name in the lake.
    registered: HashMap<String, RegisteredTable>,
}

/// What the worker has already registered for one table.
#[derive(Default)]
struct RegisteredTable {
    /// The fingerprint of the definition that was registered last.
    fingerprint: String,
    /// The partition directories that have been added since the last scan.
    directories: HashSet<String>,
}

impl MetastoreSync {
    /// Starts the task, which begins with a scan of all the tables in `scope`. Call it within a runtime.
    pub(crate) fn spawn(lake: Lake, settings: HiveSettings, scope: SyncScope) -> Self {
        let sync = Self(Arc::default());
        sync.rescan();
        let worker = SyncWorker {
            lake,
            settings,
            scope,
            names: Vec::new(),
            registered: HashMap::new(),
        };
        tokio::spawn(worker.run(sync.0.clone()));
        sync
    }

    /// Queues the tables and partitions of files that have been published. The paths are relative to the lake.
    pub(crate) fn queue_files<'a>(&self, paths: impl IntoIterator<Item = &'a str>) {
        let mut work = self.0.work.lock();
        for (table, file) in paths.into_iter().filter_map(|path| path.split_once('/')) {
            let directory = file
                .rsplit_once('/')
                .map(|(directory, _)| directory.to_owned());
            work.tables
                .entry(table.to_owned())
                .or_default()
                .directories
                .extend(directory);
        }
        self.0.added.notify_one();
    }

    /// Queues a scan of all tables. Call it on taking over from another member, which may have died before it had
    /// registered its files.
    pub(crate) fn rescan(&self) {
        self.0.work.lock().needs_scan = true;
        self.0.added.notify_one();
    }

    /// Waits until the metastore is up to date, but no longer than `timeout`. Returns whether it is.
    pub(crate) async fn drain(&self, timeout: Duration) -> bool {
        let deadline = Instant::now() + timeout;
        while !self.0.work.lock().is_done() {
            if timeout_at(deadline, self.0.emptied.notified())
                .await
                .is_err()
            {
                return false;
            }
        }
        true
    }
}

impl PendingWork {
    fn is_done(&self) -> bool {
        !self.needs_scan && !self.is_in_progress && self.tables.is_empty()
    }

    fn merge(&mut self, other: Self) {
        self.needs_scan |= other.needs_scan;
        for (table, other) in other.tables {
            let pending = self.tables.entry(table).or_default();
            pending.needs_scan |= other.needs_scan;
            pending.directories.extend(other.directories);
        }
    }
}

impl SyncWorker {
    async fn run(mut self, queue: Arc<SyncQueue>) {
        let mut backoff = Backoff::without_jitter(FIRST_RETRY_DELAY, LONGEST_RETRY_DELAY);
        let mut next_scan = Instant::now() + SCAN_INTERVAL;
        loop {
            let mut work = std::mem::replace(
                &mut *queue.work.lock(),
                PendingWork {
                    is_in_progress: true,
                    ..PendingWork::default()
                },
            );
            if Instant::now() >= next_scan {
                work.needs_scan = true;
                next_scan = Instant::now() + SCAN_INTERVAL;
            }
            if let Err(error) = self.process(&mut work).await {
                report_failure(&error);
            }
            let is_behind = !work.is_done();
            metrics::gauge!("lakefeed_metastore_behind").set(u8::from(is_behind));
            queue.work.lock().merge(work);
            queue.work.lock().is_in_progress = false;
            if is_behind {
                sleep(backoff.next_delay()).await;
            } else {
                backoff.reset();
                queue.emptied.notify_one();
                let _ = timeout_at(next_scan, queue.added.notified()).await;
            }
        }
    }

    /// Registers what `work` holds, and leaves in it whatever has failed.
    async fn process(&mut self, work: &mut PendingWork) -> Result<()> {
        if work.is_done() {
            return Ok(());
        }
        let mut metastore = MetastoreClient::connect(&self.settings).await?;
        if work.needs_scan || work.tables.keys().any(|name| !self.names.contains(name)) {
            self.names = names::all_tables(&self.lake).await?;
        }
        if std::mem::take(&mut work.needs_scan) {
            for name in &self.names {
                work.tables.entry(name.clone()).or_default().needs_scan = true;
            }
        }
        for name in work.tables.keys().cloned().collect::<Vec<_>>() {
            match self
                .sync_table(&mut metastore, &name, &work.tables[&name])
                .await
            {
                Ok(()) => {
                    work.tables.remove(&name);
                }
                // The connection is still good after these errors, so one table must not hold up the others.
                Err(error)
                    if error.is::<MetastoreException>() || error.is::<crate::error::Error>() =>
                {
                    report_failure(&error.context(name))
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Brings the definition, the views and the partitions of one table up to date.
    async fn sync_table(
        &mut self,
        metastore: &mut MetastoreClient,
        name: &str,
        pending: &PendingTable,
    ) -> Result<()> {
        if !self.registered.contains_key(name) && !self.is_in_scope(name).await? {
            return Ok(());
        }
        let Some(mut definition) = self.definition(name).await? else {
            return Ok(());
        };
        let RegisteredTable {
            fingerprint,
            directories: mut known,
        } = self
            .registered
            .remove(name)
            .filter(|_| !pending.needs_scan)
            .unwrap_or_default();
        let mut new: Vec<_> = pending
            .directories
            .iter()
            .filter(|directory| !known.contains(*directory))
            .cloned()
            .collect();
        if fingerprint != definition.fingerprint() || !new.is_empty() {
            let (existing, views) = loop {
                let existing = self.declare_table(metastore, &definition).await?;
                let views = if existing.is_some() {
                    register::declare_views(metastore, &definition).await
                } else {
                    Ok(())
                };
                // Another member may have registered a later version, which this one has just written over.
                match self.definition(name).await? {
                    Some(later) if later.fingerprint() != definition.fingerprint() => {
                        definition = later
                    }
                    _ => break (existing, views),
                }
            };
            if let Some(existing) = existing {
                if pending.needs_scan && !definition.partition_keys.is_empty() {
                    let present = metastore.partition_names(&definition.name).await?;
                    new = definition.partitions().await?;
                    new.retain(|directory| !present.contains(directory));
                }
                register::add_partitions(metastore, &existing, &new).await?;
            }
            // A view's error is returned only here, after the partitions, so that it does not hide the table's rows.
            views?;
        }
        known.extend(pending.directories.iter().cloned());
        self.registered.insert(
            name.to_owned(),
            RegisteredTable {
                fingerprint: definition.fingerprint(),
                directories: known,
            },
        );
        Ok(())
    }

    /// Declares the table, or warns and returns `None` if its name is taken by another.
    async fn declare_table(
        &self,
        metastore: &mut MetastoreClient,
        definition: &TableDefinition,
    ) -> Result<Option<Fields>> {
        let Some(existing) =
            register::declare_table(metastore, definition, self.settings.dialect).await?
        else {
            tracing::warn!(
                "the metastore's table {}.{} is left alone, because it has another location than {} or other \
                 partitions; drop it, or choose another `hive.database`",
                metastore.database,
                definition.name,
                definition.location
            );
            return Ok(None);
        };
        Ok(Some(existing))
    }

    async fn is_in_scope(&self, name: &str) -> Result<bool> {
        Ok(match &self.scope {
            _ if name == DEAD_LETTERS => true,
            SyncScope::Table(table) => table == name,
            SyncScope::Pipeline(pipeline) => {
                let record = self.lake.table_record(name).await?;
                record.is_some_and(|record| {
                    record.sources.iter().any(|feed| feed.pipeline == *pipeline)
                })
            }
        })
    }

    async fn definition(&self, name: &str) -> Result<Option<TableDefinition>> {
        Ok(TableDefinition::read(
            &self.lake,
            name,
            Some(&self.settings.database),
            self.settings.dialect,
        )
        .await?)
    }
}

fn report_failure(error: &anyhow::Error) {
    metrics::counter!("lakefeed_metastore_errors_total").increment(1);
    tracing::warn!("the metastore is behind the lake, and will be tried again: {error:#}");
}
