//! A topic's side of the [`LakeWriter`]: what `run` checks before a commit, and what it reports about each one.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::attempts::Attempts;
use super::pause::Pause;
use super::resume;
use super::topic_context::{CALLS_ALLOWANCE, TopicContext};
use crate::commit::CommitOutcome;
use crate::error::Error;
use crate::lake::{CommitTotals, LakeBatch, LakeLog, LakeManifest};
use crate::pipeline::writer::{LakeWriter, MarkerDuty, WriteMonitor};
use crate::source::kafka::{OffsetSpec, by_topic};
use crate::telemetry::{TopicProgress, meters};

/// How long a question to Kafka may hold up a commit. With Kafka down, what has been read must still be committed.
pub(crate) const KAFKA_TIMEOUT: Duration = Duration::from_secs(2);
/// The watchdog allows a commit the time that it takes to send its bytes at this rate.
const SLOWEST_BYTES_PER_SECOND: u64 = 64 << 10;
/// The watchdog also allows a commit this much time for each of its files.
const SLOWEST_FILE: Duration = Duration::from_millis(200);

/// Commits the batches of the partitions that this member owns of one topic, and records their problems in the log.
pub(crate) struct TopicCommitter {
    topic: Arc<TopicContext>,
    owned: BTreeSet<i32>,
    writer: LakeWriter<TopicMonitor>,
}

/// Tells the metrics, the health pages, the watchdog and the consumer group what a topic's writer does.
struct TopicMonitor {
    topic: Arc<TopicContext>,
    owned: BTreeSet<i32>,
    /// The offsets that the group was last told.
    reported: BTreeMap<i32, i64>,
}

impl TopicCommitter {
    pub(crate) fn new(topic: Arc<TopicContext>, log: LakeLog, owned: BTreeSet<i32>) -> Self {
        let monitor = TopicMonitor {
            topic: topic.clone(),
            owned: owned.clone(),
            reported: BTreeMap::new(),
        };
        let lake = &topic.shared.pipeline.lake;
        let metastore = topic.shared.metastore.clone();
        let writer = LakeWriter::new(lake, log, MarkerDuty::Continuous, metastore, monitor);
        Self {
            topic,
            owned,
            writer,
        }
    }

    pub(crate) fn manifest(&self) -> &LakeManifest {
        self.writer.manifest()
    }

    /// Catches up with other writers, and publishes what one that died has left.
    pub(crate) async fn refresh(&mut self) -> Result<(), Pause> {
        Ok(self.writer.refresh().await?)
    }

    /// Commits the batch, if there is one. It is refused if its messages may come from a topic that was made again.
    pub(crate) async fn commit(
        &mut self,
        batch: Option<LakeBatch>,
    ) -> Result<CommitOutcome, Pause> {
        let Some(mut batch) = batch else {
            return Ok(CommitOutcome::Committed);
        };
        let check = tokio::time::timeout(KAFKA_TIMEOUT, self.pause_if_topics_mix(&batch));
        if let Ok(Ok(Some(pause))) = check.await {
            return Err(pause);
        }
        let outcome = self.writer.commit(&mut batch).await?;
        if outcome == CommitOutcome::Stale {
            self.topic.meters.stale_commits.increment(1);
            tracing::info!(
                topic = &*self.topic.name,
                "another writer has moved the log; reading on from there"
            );
        }
        Ok(outcome)
    }

    /// Records why the topic is paused, or that it no longer is. Only `lakefeed status` reads that, so a failure to record
    /// it is ignored.
    pub(crate) async fn record_pause(&mut self, pause: Option<&Pause>) {
        let edit = |manifest: &mut LakeManifest| {
            // The first owned partition gets the text, and the others are cleared.
            let mut text = pause.map(|pause| pause.text.clone());
            let mut has_changed = false;
            for &id in &self.owned {
                if let Some(progress) = manifest.state.partitions.get_mut(&id.into()) {
                    has_changed |= progress.pause != text;
                    progress.pause = text.take();
                }
            }
            has_changed
        };
        // Trying it on a copy saves a storage call in the usual case, when nothing changes.
        if edit(&mut self.writer.manifest().clone())
            && let Err(error) = self.writer.try_amend(edit).await
        {
            tracing::debug!(
                topic = &*self.topic.name,
                "`status` is not told of a pause: {error}"
            );
        }
    }

    /// Records that Kafka has lost the landed messages of a partition from offset `at` on, unless `offsets` or another
    /// member has moved the partition meanwhile.
    pub(crate) async fn record_truncation(&mut self, partition: i32, at: i64) -> Result<(), Pause> {
        let id = partition.into();
        let position = |manifest: &LakeManifest| (manifest.epoch, manifest.state.next(id));
        let seen = position(self.manifest());
        let pause = resume::truncation_pause(
            &self.topic.shared.pipeline,
            &self.topic.name,
            self.manifest(),
            partition,
            at,
        );
        let edit = |manifest: &mut LakeManifest| {
            if position(manifest) != seen {
                return false;
            }
            let Some(progress) = manifest.state.partitions.get_mut(&id) else {
                return false;
            };
            progress.truncated_at = Some(at);
            progress.pause = Some(pause.text.clone());
            true
        };
        Ok(self.writer.amend(edit).await?)
    }

    /// librdkafka reads on in a re-created topic that has grown past its offset. A batch is then the old topic's for
    /// certain only if the new one ends before it. Any other batch would be doubled once the new topic is read in full.
    async fn pause_if_topics_mix(&self, batch: &LakeBatch) -> anyhow::Result<Option<Pause>> {
        let pipeline = &self.topic.shared.pipeline;
        let topic = &self.topic.name;
        let Some(pause) = resume::recreation_pause(pipeline, topic, self.manifest()).await? else {
            return Ok(None);
        };
        let partitions = pipeline.cluster.partitions(topic).await?;
        let ends = pipeline
            .cluster
            .available_offsets(&by_topic(topic, &partitions), OffsetSpec::End)
            .await?;
        let may_be_new = |&id: &i32| {
            let span = batch.change.spans.get(&id.into());
            span.is_some_and(|span| ends.offset(topic, id).is_none_or(|end| span.from < end))
        };
        Ok(partitions.iter().any(may_be_new).then_some(pause))
    }
}

#[async_trait]
impl WriteMonitor for TopicMonitor {
    type Attempts = Attempts;

    fn attempts(&self) -> Attempts {
        self.topic.attempts()
    }

    async fn value_or_wait<T: Send>(
        attempts: &mut Attempts,
        result: Result<T, Error>,
    ) -> anyhow::Result<Option<T>> {
        Ok(attempts.value_or_wait(result).await?)
    }

    async fn watch<T: Send>(&self, calls: impl Future<Output = T> + Send) -> T {
        self.topic.await_calls(calls).await
    }

    /// Only a few topics commit at once. Each attempt waits for a turn of its own, so that a topic that keeps failing
    /// does not hold up the others.
    async fn watch_commit<T: Send>(
        &self,
        totals: CommitTotals,
        commit: impl Future<Output = T> + Send,
    ) -> T {
        let liveness = &self.topic.liveness;
        let turns = &self.topic.shared.commit_turns;
        let _turn = liveness.idling(turns.acquire()).await;
        let upload = Duration::from_secs(totals.bytes / SLOWEST_BYTES_PER_SECOND)
            + SLOWEST_FILE * totals.files as u32;
        liveness.allowing(CALLS_ALLOWANCE + upload, commit).await
    }

    fn committed(&mut self, totals: CommitTotals, took: Duration) {
        let CommitTotals {
            rows,
            late_rows,
            dead_letters,
            files,
            bytes,
        } = totals;
        meters::time_commit(took);
        let meters = &self.topic.meters;
        meters.commits.increment(1);
        meters.rows.increment(rows);
        meters.late_rows.increment(late_rows);
        meters.dead_letters.increment(dead_letters);
        meters.files.increment(files);
        meters.file_bytes.increment(bytes);
        if files > 0 {
            let topic = &*self.topic.name;
            tracing::info!(topic, rows, dead_letters, files, bytes, "committed");
        }
    }

    fn progressed(&mut self, manifest: &LakeManifest) {
        let shared = &self.topic.shared;
        let committed: BTreeMap<_, _> = self
            .owned
            .iter()
            .map(|&id| (id, manifest.state.next(id.into())))
            .collect();
        if committed != self.reported {
            shared.group.report(&self.topic.name, &committed);
            self.reported = committed.clone();
        }
        let progress = TopicProgress {
            committed,
            committed_at: manifest.committed_at,
            watermark: manifest.state.watermark(),
        };
        shared.health.set_progress(&self.topic.name, progress);
    }

    fn markers_failed(&self, error: &Error) {
        warn_of_failed_markers(&self.topic.name, error);
    }
}

pub(crate) fn warn_of_failed_markers(topic: &str, error: &dyn Display) {
    tracing::warn!(
        topic,
        "the `_SUCCESS` markers are late, and will be tried again: {error}"
    );
}
