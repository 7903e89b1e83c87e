//! Commits a topic's batches, and tells everyone who follows the log.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::opening;
use super::pause::{Pause, persist};
use super::topic::Topic;
use crate::lake::{self, Batch, Lake, Log, Manifest, Outcome};
use crate::source::kafka::Point;
use crate::telemetry::{Cause, Position, meters};

/// With Kafka down, what has been read must still be committed.
const KAFKA_PATIENCE: Duration = Duration::from_secs(2);

pub struct Committer {
    topic: Arc<Topic>,
    log: Log,
    owned: BTreeSet<i32>,
    /// The offsets that the group was last told.
    reported: BTreeMap<i32, i64>,
}

impl Committer {
    pub fn new(topic: Arc<Topic>, log: Log, owned: BTreeSet<i32>) -> Self {
        let mut committer = Self { topic, log, owned, reported: BTreeMap::new() };
        committer.announce();
        // Opening may just have published these.
        if let (Some(follower), Some(batch)) = (&committer.topic.shared.follower, &committer.manifest().batch) {
            follower.notice(batch.files.values().map(String::as_str));
        }
        committer
    }

    pub fn manifest(&self) -> &Manifest {
        self.log.manifest()
    }

    /// Catches up with other writers, and publishes what one that died has left.
    pub async fn pass(&mut self) -> Result<(), Pause> {
        persist!(self.topic.attempts(Cause::Lake), self.log.refresh())?;
        write_markers(&self.topic.shared.pipeline.lake, &self.topic.name, &mut self.log).await;
        self.announce();
        Ok(())
    }

    pub async fn commit(&mut self, batch: Option<Batch>) -> Result<Outcome, Pause> {
        let Some(mut batch) = batch else { return Ok(Outcome::Committed) };
        if let Ok(Ok(Some(pause))) = tokio::time::timeout(KAFKA_PATIENCE, self.mixes_topics(&batch)).await {
            return Err(pause);
        }
        let start = Instant::now();
        let outcome = persist!(self.topic.attempts(Cause::Lake), self.attempt(&mut batch))?;
        let (topic, meters, totals) = (&*self.topic.name, &self.topic.meters, batch.totals());
        if outcome == Outcome::Stale {
            meters.stale_commits.increment(1);
            tracing::info!(topic, "another writer has moved the log; reading on from there");
            return Ok(outcome);
        }
        meters::time_commit(start.elapsed());
        meters.commits.increment(1);
        meters.rows.increment(totals.rows);
        meters.late_rows.increment(totals.late_rows);
        meters.dead_letters.increment(totals.dead_letters);
        meters.files.increment(totals.files);
        meters.file_bytes.increment(totals.bytes);
        if totals.files > 0 {
            let (rows, dead_letters, files, bytes) = (totals.rows, totals.dead_letters, totals.files, totals.bytes);
            tracing::info!(topic, rows, dead_letters, files, bytes, "committed");
        }
        self.topic.shared.follower.iter().for_each(|follower| follower.notice(batch.paths()));
        self.announce();
        write_markers(&self.topic.shared.pipeline.lake, &self.topic.name, &mut self.log).await;
        Ok(outcome)
    }

    /// A topic that keeps failing gives its turn up between attempts.
    async fn attempt(&mut self, batch: &mut Batch) -> lake::Result<Outcome> {
        let _turn = self.topic.shared.commit_turns.acquire().await;
        self.log.commit(batch).await
    }

    /// librdkafka reads on in a re-created topic that has grown past its offset. A batch is then the old topic's for
    /// certain only if the new one ends before it; any other would be doubled once the new topic is read in full.
    async fn mixes_topics(&self, batch: &Batch) -> anyhow::Result<Option<Pause>> {
        let (pipeline, topic) = (&self.topic.shared.pipeline, &self.topic.name);
        let Some(pause) = opening::recreated(pipeline, topic, self.manifest()).await? else { return Ok(None) };
        let partitions = pipeline.cluster.partitions(topic).await?;
        let ends = pipeline.cluster.topic_offsets(topic, &partitions, Point::End).await?;
        let overlaps = |(&id, &end): (&i32, &i64)| batch.spans.get(&id.into()).is_some_and(|span| span.from < end);
        Ok(ends.iter().any(overlaps).then_some(pause))
    }

    fn announce(&mut self) {
        let (shared, manifest) = (&self.topic.shared, self.log.manifest());
        let committed: BTreeMap<_, _> = self.owned.iter().map(|&id| (id, manifest.next(id.into()))).collect();
        if committed != self.reported {
            shared.member.report(&self.topic.name, &committed);
            self.reported = committed.clone();
        }
        let position = Position { committed, committed_at: manifest.committed_at, watermark: manifest.watermark() };
        shared.board.set_position(&self.topic.name, position);
    }
}

/// Returns whether more are due at once.
pub async fn write_markers(lake: &Lake, topic: &str, log: &mut Log) -> bool {
    lake.mark(log).await.unwrap_or_else(|error| {
        tracing::warn!(topic, "the `_SUCCESS` markers are late, and will be tried again: {error}");
        false
    })
}
