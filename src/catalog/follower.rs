//! Keeps a metastore in step with the lake, behind the commits and never in their way.
//!
//! It stores nothing. What a crash makes it miss, it finds by comparing directories with the metastore's partitions.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use super::definition::Definition;
use super::metastore::{Metastore, Refused};
use super::thrift::Fields;
use super::{HiveSettings, register};
use crate::lake::{DEAD_LETTERS, Lake};

const SCAN_INTERVAL: Duration = Duration::from_secs(3600);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct MetastoreSync(Arc<Queue>);

/// Which of the lake's tables are declared, besides the dead letters. The others may belong in another database.
pub enum SyncScope {
    /// Those that this pipeline feeds.
    Pipeline(String),
    Table(String),
}

#[derive(Default)]
struct Queue {
    work: Mutex<Work>,
    added: Notify,
    emptied: Notify,
}

#[derive(Default)]
struct Work {
    scan: bool,
    busy: bool,
    tables: BTreeMap<String, Task>,
}

#[derive(Default)]
struct Task {
    scan: bool,
    directories: BTreeSet<String>,
}

struct Worker {
    lake: Lake,
    settings: HiveSettings,
    scope: SyncScope,
    names: Vec<String>,
    /// For each table, a hash of the definition last registered, and the partitions added since the last scan.
    registered: HashMap<String, (String, HashSet<String>)>,
}

impl MetastoreSync {
    /// Starts with a scan of all the tables in `scope`. Call it within a runtime.
    pub fn spawn(lake: Lake, settings: HiveSettings, scope: SyncScope) -> Self {
        let follower = Self(Arc::default());
        follower.rescan();
        let worker = Worker {
            lake,
            settings,
            scope,
            names: Vec::new(),
            registered: HashMap::new(),
        };
        tokio::spawn(worker.run(follower.0.clone()));
        follower
    }

    /// Takes the paths, relative to the lake, of files that have been published.
    pub fn notice<'a>(&self, paths: impl IntoIterator<Item = &'a str>) {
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

    /// Call it on taking over from another member, which may have died before it had registered its files.
    pub fn rescan(&self) {
        self.0.work.lock().scan = true;
        self.0.added.notify_one();
    }

    /// Waits until the metastore is up to date, but no longer than `patience`. Returns whether it is.
    pub async fn drain(&self, patience: Duration) -> bool {
        let deadline = Instant::now() + patience;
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

impl Work {
    fn is_done(&self) -> bool {
        !self.scan && !self.busy && self.tables.is_empty()
    }

    fn merge(&mut self, other: Self) {
        self.scan |= other.scan;
        for (table, other) in other.tables {
            let task = self.tables.entry(table).or_default();
            task.scan |= other.scan;
            task.directories.extend(other.directories);
        }
    }
}

impl Worker {
    async fn run(mut self, queue: Arc<Queue>) {
        let (mut retry, mut next_scan) = (FIRST_RETRY, Instant::now() + SCAN_INTERVAL);
        loop {
            let mut work = std::mem::replace(
                &mut *queue.work.lock(),
                Work {
                    busy: true,
                    ..Work::default()
                },
            );
            if Instant::now() >= next_scan {
                (work.scan, next_scan) = (true, Instant::now() + SCAN_INTERVAL);
            }
            if let Err(error) = self.work_off(&mut work).await {
                warn(&error);
            }
            let behind = !work.is_done();
            metrics::gauge!("lakefeed_metastore_behind").set(u8::from(behind));
            queue.work.lock().merge(work);
            queue.work.lock().busy = false;
            if behind {
                sleep(retry).await;
                retry = LONGEST_RETRY.min(retry * 2);
            } else {
                retry = FIRST_RETRY;
                queue.emptied.notify_one();
                let _ = timeout_at(next_scan, queue.added.notified()).await;
            }
        }
    }

    /// Leaves in `work` what is still to do.
    async fn work_off(&mut self, work: &mut Work) -> Result<()> {
        if work.is_done() {
            return Ok(());
        }
        let mut metastore = Metastore::connect(&self.settings).await?;
        if work.scan || work.tables.keys().any(|name| !self.names.contains(name)) {
            self.names = self.lake.catalog_names().await?;
        }
        if std::mem::take(&mut work.scan) {
            self.names
                .iter()
                .for_each(|name| work.tables.entry(name.clone()).or_default().scan = true);
        }
        for name in work.tables.keys().cloned().collect::<Vec<_>>() {
            match self
                .follow(&mut metastore, &name, &work.tables[&name])
                .await
            {
                Ok(()) => drop(work.tables.remove(&name)),
                // One table's trouble must not hold up the others.
                Err(error) if error.is::<Refused>() || error.is::<crate::error::Error>() => {
                    warn(&error.context(name))
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn follow(&mut self, metastore: &mut Metastore, name: &str, task: &Task) -> Result<()> {
        if !self.registered.contains_key(name) && !self.is_in_scope(name).await? {
            return Ok(());
        }
        let Some(mut definition) = self.definition(name).await? else {
            return Ok(());
        };
        let (fingerprint, mut known) = self
            .registered
            .remove(name)
            .filter(|_| !task.scan)
            .unwrap_or_default();
        let mut new: Vec<_> = task
            .directories
            .iter()
            .filter(|directory| !known.contains(*directory))
            .cloned()
            .collect();
        if fingerprint != definition.fingerprint() || !new.is_empty() {
            let (held, views) = loop {
                let held = self.define(metastore, &definition).await?;
                let views = if held.is_some() {
                    register::views(metastore, &definition).await
                } else {
                    Ok(())
                };
                // Another member may have registered a later version, which this one has just written over.
                match self.definition(name).await? {
                    Some(later) if later.fingerprint() != definition.fingerprint() => {
                        definition = later
                    }
                    _ => break (held, views),
                }
            };
            if let Some(held) = held {
                if task.scan && !definition.partition_keys.is_empty() {
                    let present = metastore.partition_names(&definition.name).await?;
                    new = definition.partitions().await?;
                    new.retain(|directory| !present.contains(directory));
                }
                register::partitions(metastore, &held, &new).await?;
            }
            // A view that the metastore refuses must not keep the table's rows from its readers.
            views?;
        }
        known.extend(task.directories.iter().cloned());
        self.registered
            .insert(name.to_owned(), (definition.fingerprint(), known));
        Ok(())
    }

    async fn define(
        &self,
        metastore: &mut Metastore,
        definition: &Definition,
    ) -> Result<Option<Fields>> {
        let Some(held) = register::table(metastore, definition, self.settings.dialect).await?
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
        Ok(Some(held))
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

    async fn definition(&self, name: &str) -> Result<Option<Definition>> {
        Ok(Definition::read(
            &self.lake,
            name,
            Some(&self.settings.database),
            self.settings.dialect,
        )
        .await?)
    }
}

fn warn(error: &anyhow::Error) {
    metrics::counter!("lakefeed_metastore_errors_total").increment(1);
    tracing::warn!("the metastore is behind the lake, and will be tried again: {error:#}");
}
