//! `_SUCCESS` markers, written once every partition of every topic that feeds a table is past a day or an hour.
//!
//! A commit adds its directories to the log's `unmarked` list. A directory leaves that list only after its marker has been
//! written, so a crash cannot skip one. Times are in epoch milliseconds.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::{Lake, LakeLog, LakeManifest, LakeState, LogName, TableSource};
use crate::error::Result;
use crate::normalize::CLOCK_SKEW_MILLIS;
use crate::storage::{Fault, FileAccess, FileContent, found};

const MARKER: &str = "_SUCCESS";
/// A snapshot can leave thousands of markers due, and they must not hold up a commit, a rebalance or a stop.
const LONGEST_ROUND: Duration = Duration::from_secs(2);
const WATERMARK_KEPT: Duration = Duration::from_secs(5);

/// Writes a lake's markers when they are due, and takes back those that a wrong clock has written too early.
pub struct Markers<'a> {
    lake: &'a Lake,
}

/// How a round of writing markers has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MarkerRound {
    Complete,
    /// The round ran out of time, and has left markers that are due for the next one.
    MoreAreDue,
}

/// The recent watermarks of tables that several topics feed, each with the time when it was found. It saves each topic
/// from reading the logs of all the others at every commit.
#[derive(Default)]
pub(super) struct WatermarkCache(Mutex<HashMap<String, (Instant, Option<i64>)>>);

/// For each table, the time up to which its directories are complete, if there is such a time.
type TableWatermarks = BTreeMap<String, Option<i64>>;

impl<'a> Markers<'a> {
    pub(super) fn new(lake: &'a Lake) -> Self {
        Self { lake }
    }

    /// Writes the markers that are due for the files of a topic's log. It makes no storage call while none is due.
    pub async fn write_for_topic(&self, log: &mut LakeLog) -> Result<MarkerRound> {
        self.take_back_early_markers(log).await?;
        let passed = log.state().watermark();
        let mut watermarks = TableWatermarks::new();
        for (directory, &end) in &log.state().unmarked {
            let table = table_of(directory);
            if Some(end) <= passed && !watermarks.contains_key(table) {
                let limit = self.limit_from_other_topics(table).await?;
                watermarks.insert(table.to_owned(), passed.min(limit));
            }
        }
        self.write_round(log, &watermarks).await
    }

    /// Writes the markers that are due for what `convert` and `pull` have put into the tables that `pipeline` feeds.
    /// Returns how many logs it looked at.
    pub async fn write_for_loads(&self, pipeline: &str) -> Result<usize> {
        let logs = self.lake.load_and_pull_logs().await?;
        for (table, home) in &logs {
            let manifest = LakeLog::read_manifest(home).await?;
            if !manifest.is_some_and(|manifest| has_marker_work(&manifest.state)) {
                continue;
            }
            let Some(record) = self.lake.table_record(table).await? else {
                continue;
            };
            let sources = &record.sources;
            if sources.iter().any(|source| source.pipeline == pipeline)
                && let Some(mut log) = LakeLog::open(&self.lake.root, home).await?
            {
                self.write_for_load(&mut log, table, sources).await?;
            }
        }
        Ok(logs.len())
    }

    /// Empties the cache of watermarks, so that the next markers go by the logs as they are now.
    pub async fn forget_watermarks(&self) {
        self.lake.watermarks.0.lock().await.clear();
    }

    /// A load has no watermark of its own, so its directories go by the topics that feed its table.
    async fn write_for_load(
        &self,
        log: &mut LakeLog,
        table: &str,
        sources: &[TableSource],
    ) -> Result<()> {
        self.take_back_early_markers(log).await?;
        let watermarks = [(table.to_owned(), self.watermark_of(sources).await?)].into();
        while !log.state().is_partial {
            if self.write_round(log, &watermarks).await? == MarkerRound::Complete {
                break;
            }
        }
        Ok(())
    }

    /// Marks the directories whose periods end by their table's watermark, and commits that it has done so.
    async fn write_round(
        &self,
        log: &mut LakeLog,
        watermarks: &TableWatermarks,
    ) -> Result<MarkerRound> {
        let started = Instant::now();
        let mut round = MarkerRound::Complete;
        let mut marked: Vec<String> = Vec::new();
        'tables: for (table, directories) in due_by_table(log.state(), watermarks) {
            let Some(entry) = found(self.lake.root.join(&table).stat().await)? else {
                // A user has taken the whole table away, so there is nothing to mark.
                marked.extend(directories);
                continue;
            };
            let access = entry.access.for_file();
            for directory in directories {
                if !marked.is_empty() && started.elapsed() > LONGEST_ROUND {
                    round = MarkerRound::MoreAreDue;
                    break 'tables;
                }
                self.write_marker(&directory, &access).await?;
                marked.push(directory);
            }
        }
        if !marked.is_empty() {
            log.amend(|manifest| record_marked(&mut manifest.state, &marked))
                .await?;
        }
        Ok(round)
    }

    async fn write_marker(&self, directory: &str, access: &FileAccess) -> Result<()> {
        let directory = self.lake.root.join(directory);
        let marker = directory.join(MARKER);
        match marker.create(FileContent::empty(), access).await {
            // A user has taken the directory away, or late rows have come after the marker.
            Err(error) if matches!(error.fault, Fault::NotFound | Fault::AlreadyExists) => {}
            created => created?,
        }
        found(directory.sync_directory().await)?;
        Ok(())
    }

    /// Undoes what a member did while its clock was ahead: it deletes the markers, and forgets the future times.
    async fn take_back_early_markers(&self, log: &mut LakeLog) -> Result<()> {
        let early = marked_too_early(log.state());
        for directory in &early {
            tracing::warn!(
                directory,
                "taking `_SUCCESS` back: the period is not over, so a clock was wrong"
            );
            let location = self.lake.root.join(directory);
            found(location.join(MARKER).delete().await)?;
            found(location.sync_directory().await)?;
        }
        let undo = |manifest: &mut LakeManifest| {
            let state = &mut manifest.state;
            let mut has_changed = state.forget_times_after(latest_credible_time());
            for directory in &early {
                if let Some(end) = state.marked_last.remove(directory) {
                    state.unmarked.insert(directory.clone(), end);
                    has_changed = true;
                }
            }
            has_changed
        };
        // Trying it on a copy saves a storage call in the usual case, when there is nothing to undo.
        if undo(&mut log.manifest().clone()) {
            log.amend(undo).await?;
        }
        Ok(())
    }

    /// The time that all the topics of a table have passed. If only the caller's topic feeds it, there is no limit.
    async fn limit_from_other_topics(&self, table: &str) -> Result<Option<i64>> {
        let Some(record) = self.lake.table_record(table).await? else {
            return Ok(None);
        };
        if record.sources.len() <= 1 {
            return Ok(Some(i64::MAX));
        }
        let mut cache = self.lake.watermarks.0.lock().await;
        if let Some(&(found_at, watermark)) = cache.get(table)
            && found_at.elapsed() < WATERMARK_KEPT
        {
            return Ok(watermark);
        }
        let watermark = self.watermark_of(&record.sources).await?;
        cache.insert(table.to_owned(), (Instant::now(), watermark));
        Ok(watermark)
    }

    /// The time that every one of these topics has passed, with all its files up to then visible.
    async fn watermark_of(&self, sources: &[TableSource]) -> Result<Option<i64>> {
        let mut by_topic: HashMap<_, Option<i64>> = HashMap::new();
        for TableSource { pipeline, topic } in sources {
            // Opening a log publishes its files. A topic whose log has been deleted no longer feeds the table.
            let name = LogName::Topic { pipeline, topic };
            let Some(log) = self.lake.open_log(&name).await? else {
                continue;
            };
            let state = log.state();
            let passed = state
                .watermark()
                .filter(|&time| time <= latest_credible_time());
            // Where one pipeline has taken a topic over from another, the one that is further on counts.
            let furthest = by_topic.entry((topic, state.topic_id.clone())).or_default();
            *furthest = passed.max(*furthest);
        }
        Ok(by_topic.into_values().min().flatten())
    }
}

fn table_of(directory: &str) -> &str {
    directory.split('/').next().unwrap_or_default()
}

/// A time after this one can only have come from a clock that was ahead.
fn latest_credible_time() -> i64 {
    Timestamp::now().as_millisecond() + CLOCK_SKEW_MILLIS
}

fn has_marker_work(state: &LakeState) -> bool {
    !state.unmarked.is_empty() || !marked_too_early(state).is_empty()
}

/// The directories that have a marker although their period is not over.
fn marked_too_early(state: &LakeState) -> Vec<String> {
    let limit = latest_credible_time();
    state
        .marked_last
        .iter()
        .filter(|(_, end)| **end > limit)
        .map(|(directory, _)| directory.clone())
        .collect()
}

/// The unmarked directories whose periods end by their table's watermark.
fn due_by_table(state: &LakeState, watermarks: &TableWatermarks) -> BTreeMap<String, Vec<String>> {
    let mut due: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (directory, &end) in &state.unmarked {
        let table = table_of(directory);
        if Some(end) <= watermarks.get(table).copied().flatten() {
            let directories = due.entry(table.to_owned()).or_default();
            directories.push(directory.clone());
        }
    }
    due
}

/// Takes directories off the `unmarked` list, and keeps each table's latest ones in `marked_last`. Returns whether any of
/// them was still on the list.
fn record_marked(state: &mut LakeState, marked: &[String]) -> bool {
    let mut has_changed = false;
    for directory in marked {
        if let Some(end) = state.unmarked.remove(directory) {
            state.marked_last.insert(directory.clone(), end);
            has_changed = true;
        }
    }
    let mut latest_ends = HashMap::new();
    for (directory, &end) in &state.marked_last {
        let table = table_of(directory).to_owned();
        let latest = latest_ends.entry(table).or_insert(end);
        *latest = end.max(*latest);
    }
    state
        .marked_last
        .retain(|directory, end| latest_ends[table_of(directory)] == *end);
    has_changed
}
