//! `_SUCCESS` markers, written once every partition of every topic that feeds a table is past a day or an hour.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::error::Result;
use crate::lake::{Lake, LakeLog, LakeManifest, LogName, TableSource, state_name};
use crate::normalize::CLOCK_SKEW_MILLIS;
use crate::storage::{Fault, FileContent, found};

const MARKER: &str = "_SUCCESS";
/// A snapshot can leave thousands of markers due, and they must not hold up a commit, a rebalance or a stop.
const LONGEST_ROUND: Duration = Duration::from_secs(2);
const WATERMARK_KEPT: Duration = Duration::from_secs(5);

/// The watermarks of tables with several topics, so that each topic does not read the logs of all the others.
#[derive(Default)]
pub struct Watermarks(Mutex<HashMap<String, (Instant, Option<i64>)>>);

impl Lake {
    /// Writes the markers that are due for the files of a topic's log. It makes no call while none is.
    /// Returns whether it ran out of time, and left some for the next call.
    pub async fn mark(&self, log: &mut LakeLog) -> Result<bool> {
        self.take_back_early_markers(log).await?;
        let passed = log.manifest().watermark();
        let mut limits = BTreeMap::new();
        for (directory, _) in log
            .manifest()
            .unmarked
            .iter()
            .filter(|(_, end)| Some(**end) <= passed)
        {
            let table = table_of(directory);
            if !limits.contains_key(table) {
                limits.insert(
                    table.to_owned(),
                    passed.min(self.watermark_beside_one_feed(table).await?),
                );
            }
        }
        self.write_markers(log, &limits).await
    }

    /// Writes the markers that are due for what `convert` and `pull` have put into the tables that `pipeline` feeds.
    /// Returns how many logs it looked at.
    pub async fn mark_loads(&self, pipeline: &str) -> Result<usize> {
        let mut homes = Vec::new();
        for table in self.names("loads").await? {
            homes.push((self.home(&LogName::Load { table: &table }), table));
        }
        for table in self.names("pulls").await? {
            let directory = format!("pulls/{}", state_name(&table));
            let sources = self.names(&directory).await?;
            homes.extend(
                sources
                    .iter()
                    .map(|source| (self.state(&directory).join(source), table.clone())),
            );
        }
        for (home, table) in &homes {
            let has_work = |manifest: LakeManifest| {
                !manifest.unmarked.is_empty() || early_markers(&manifest).next().is_some()
            };
            if !LakeLog::peek(&self.root, home).await?.is_some_and(has_work) {
                continue;
            }
            let feeds = self
                .table_record(table)
                .await?
                .map(|record| record.sources)
                .unwrap_or_default();
            if feeds.iter().any(|feed| feed.pipeline == pipeline)
                && let Some(mut log) = LakeLog::open(&self.root, home).await?
            {
                self.take_back_early_markers(&mut log).await?;
                let passed = self
                    .watermark_of_feeds(&feeds)
                    .await?
                    .filter(|_| !log.manifest().is_partial);
                let limits = BTreeMap::from([(table.clone(), passed)]);
                while self.write_markers(&mut log, &limits).await? && !log.manifest().is_partial {}
            }
        }
        Ok(homes.len())
    }

    /// Marks the directories whose periods end by their table's limit. Returns whether it ran out of time.
    async fn write_markers(
        &self,
        log: &mut LakeLog,
        limits: &BTreeMap<String, Option<i64>>,
    ) -> Result<bool> {
        let (start, mut is_cut_short) = (Instant::now(), false);
        let mut due: BTreeMap<&str, Vec<(&String, i64)>> = BTreeMap::new();
        for (directory, &end) in &log.manifest().unmarked {
            if limits
                .get(table_of(directory))
                .is_some_and(|limit| Some(end) <= *limit)
            {
                due.entry(table_of(directory))
                    .or_default()
                    .push((directory, end));
            }
        }
        let mut marked = BTreeMap::new();
        'tables: for (table, directories) in due {
            let Some(entry) = found(self.root.join(table).stat().await)? else {
                marked.extend(
                    directories
                        .into_iter()
                        .map(|(directory, end)| (directory.clone(), end)),
                );
                continue;
            };
            for (directory, end) in directories {
                if !marked.is_empty() && start.elapsed() > LONGEST_ROUND {
                    is_cut_short = true;
                    break 'tables;
                }
                let location = self.root.join(directory);
                match location
                    .join(MARKER)
                    .create(FileContent::empty(), &entry.access.for_file())
                    .await
                {
                    // A user has taken the directory away, or late rows have come after the marker.
                    Err(error) if matches!(error.fault, Fault::NotFound | Fault::AlreadyExists) => {
                    }
                    created => created?,
                }
                found(location.sync_directory().await)?;
                marked.insert(directory.clone(), end);
            }
        }
        if !marked.is_empty() {
            log.amend(|manifest| note_marked(manifest, &marked)).await?;
        }
        Ok(is_cut_short)
    }

    /// Undoes what a member did while its clock was ahead.
    async fn take_back_early_markers(&self, log: &mut LakeLog) -> Result<()> {
        let early: BTreeMap<String, i64> = early_markers(log.manifest()).collect();
        for directory in early.keys() {
            tracing::warn!(
                directory,
                "taking `_SUCCESS` back: the period is not over, so a clock was wrong"
            );
            let location = self.root.join(directory);
            found(location.join(MARKER).delete().await)?;
            found(location.sync_directory().await)?;
        }
        let undo = |manifest: &mut LakeManifest| {
            let reopened: Vec<_> = manifest
                .marked_last
                .extract_if(.., |it, _| early.contains_key(it))
                .collect();
            let has_changed =
                manifest.forget_times_after(latest_credible_time()) || !reopened.is_empty();
            manifest.unmarked.extend(reopened);
            has_changed
        };
        if undo(&mut log.manifest().clone()) {
            log.amend(undo).await?;
        }
        Ok(())
    }

    /// No limit if the caller's topic is the only one.
    async fn watermark_beside_one_feed(&self, table: &str) -> Result<Option<i64>> {
        let Some(record) = self.table_record(table).await? else {
            return Ok(None);
        };
        if record.sources.len() <= 1 {
            return Ok(Some(i64::MAX));
        }
        let mut known = self.watermarks.0.lock().await;
        if let Some((_, watermark)) = known
            .get(table)
            .filter(|(since, _)| since.elapsed() < WATERMARK_KEPT)
        {
            return Ok(*watermark);
        }
        let watermark = self.watermark_of_feeds(&record.sources).await?;
        known.insert(table.to_owned(), (Instant::now(), watermark));
        Ok(watermark)
    }

    async fn watermark_of_feeds(&self, feeds: &[TableSource]) -> Result<Option<i64>> {
        let mut topics = HashMap::new();
        for TableSource { pipeline, topic } in feeds {
            // Opening a log publishes its files. One that has been deleted feeds the table no more.
            let Some(log) = self.open_log(&LogName::Topic { pipeline, topic }).await? else {
                continue;
            };
            // Where one pipeline has taken a topic over from another, the one further on counts.
            let watermark: &mut Option<i64> = topics
                .entry((topic, log.manifest().topic_id.clone()))
                .or_default();
            *watermark = log
                .manifest()
                .watermark()
                .filter(|&time| time <= latest_credible_time())
                .max(*watermark);
        }
        Ok(topics.into_values().min().flatten())
    }

    /// Makes the next markers go by the logs as they are now.
    pub async fn forget_watermarks(&self) {
        self.watermarks.0.lock().await.clear();
    }
}

fn table_of(directory: &str) -> &str {
    directory.split('/').next().unwrap_or_default()
}

fn latest_credible_time() -> i64 {
    Timestamp::now().as_millisecond() + CLOCK_SKEW_MILLIS
}

fn early_markers(manifest: &LakeManifest) -> impl Iterator<Item = (String, i64)> {
    let limit = latest_credible_time();
    manifest
        .marked_last
        .iter()
        .filter(move |(_, end)| **end > limit)
        .map(|(directory, end)| (directory.clone(), *end))
}

/// Returns whether the manifest still awaited any of these markers.
fn note_marked(manifest: &mut LakeManifest, marked: &BTreeMap<String, i64>) -> bool {
    let done: Vec<_> = manifest
        .unmarked
        .extract_if(.., |directory, _| marked.contains_key(directory))
        .collect();
    let has_changed = !done.is_empty();
    manifest.marked_last.extend(done);
    let mut latest = HashMap::new();
    for (directory, &end) in &manifest.marked_last {
        latest
            .entry(table_of(directory).to_owned())
            .and_modify(|latest| *latest = end.max(*latest))
            .or_insert(end);
    }
    manifest
        .marked_last
        .retain(|directory, end| latest[table_of(directory)] == *end);
    has_changed
}
