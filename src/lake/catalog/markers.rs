//! `_SUCCESS` markers, written once every partition of every topic that feeds a table is past a day or an hour.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::lake::storage::{Content, Fault, found};
use crate::lake::{Feed, Lake, Log, LogName, Result};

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
    pub async fn mark(&self, log: &mut Log) -> Result<bool> {
        let (start, mut is_cut_short) = (Instant::now(), false);
        let passed = log.manifest().watermark();
        let mut due: BTreeMap<&str, Vec<(&String, i64)>> = BTreeMap::new();
        for (directory, &end) in log.manifest().unmarked.iter().filter(|(_, end)| Some(**end) <= passed) {
            due.entry(directory.split('/').next().unwrap_or_default()).or_default().push((directory, end));
        }
        let mut marked = BTreeSet::new();
        'tables: for (table, directories) in due {
            let passed = passed.min(self.watermark_beside_one_feed(table).await?);
            let Some(entry) = found(self.root.join(table).stat().await)? else {
                marked.extend(directories.into_iter().map(|(directory, _)| directory.clone()));
                continue;
            };
            for (directory, _) in directories.into_iter().filter(|(_, end)| Some(*end) <= passed) {
                if !marked.is_empty() && start.elapsed() > LONGEST_ROUND {
                    is_cut_short = true;
                    break 'tables;
                }
                let location = self.root.join(directory);
                match location.join(MARKER).create(Content::empty(), &entry.access.for_file()).await {
                    // A user has taken the directory away, or late rows have come after the marker.
                    Err(error) if matches!(error.fault, Fault::NotFound | Fault::AlreadyExists) => {}
                    created => created?,
                }
                found(location.sync_directory().await)?;
                marked.insert(directory.clone());
            }
        }
        if !marked.is_empty() {
            log.amend(|manifest| {
                manifest.unmarked.extract_if(.., |directory, _| marked.contains(directory)).count() > 0
            })
            .await?;
        }
        Ok(is_cut_short)
    }

    /// No limit if the caller's topic is the only one.
    async fn watermark_beside_one_feed(&self, table: &str) -> Result<Option<i64>> {
        let Some(record) = self.describe(table).await? else { return Ok(None) };
        if record.feeds.len() <= 1 {
            return Ok(Some(i64::MAX));
        }
        let mut known = self.watermarks.0.lock().await;
        if let Some((_, watermark)) = known.get(table).filter(|(since, _)| since.elapsed() < WATERMARK_KEPT) {
            return Ok(*watermark);
        }
        let mut topics = HashMap::new();
        for Feed { pipeline, topic } in &record.feeds {
            // Opening a log publishes its files. One that has been deleted feeds the table no more.
            let Some(log) = self.log(&LogName::Topic { pipeline, topic }).await? else { continue };
            // Where one pipeline has taken a topic over from another, the one further on counts.
            let watermark: &mut Option<i64> = topics.entry((topic, log.manifest().topic_id.clone())).or_default();
            *watermark = log.manifest().watermark().max(*watermark);
        }
        let watermark = topics.into_values().min().flatten();
        known.insert(table.to_owned(), (Instant::now(), watermark));
        Ok(watermark)
    }
}
