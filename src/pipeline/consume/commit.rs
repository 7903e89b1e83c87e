//! Commits a topic's batches, and tells everyone who follows the log.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::pause::Pause;
use super::resume;
use super::topic_context::{CALLS_ALLOWANCE, TopicContext};
use crate::commit::CommitOutcome;
use crate::lake::{Lake, LakeBatch, LakeLog, LakeManifest, MarkerRound};
use crate::source::kafka::{OffsetSpec, by_topic};
use crate::telemetry::{TopicProgress, meters};

/// With Kafka down, what has been read must still be committed.
pub const KAFKA_TIMEOUT: Duration = Duration::from_secs(2);
/// What the watchdog allows for a commit: the time to send its bytes at this rate, and this much for each file.
const SLOWEST_BYTES_PER_SECOND: u64 = 64 << 10;
const SLOWEST_FILE: Duration = Duration::from_millis(200);

pub struct TopicCommitter {
    topic: Arc<TopicContext>,
    log: LakeLog,
    owned: BTreeSet<i32>,
    /// The offsets that the group was last told.
    reported: BTreeMap<i32, i64>,
}

impl TopicCommitter {
    pub fn new(topic: Arc<TopicContext>, log: LakeLog, owned: BTreeSet<i32>) -> Self {
        let mut committer = Self {
            topic,
            log,
            owned,
            reported: BTreeMap::new(),
        };
        committer.announce();
        // Opening may just have published these.
        if let (Some(follower), Some(batch)) = (
            &committer.topic.shared.follower,
            &committer.manifest().batch,
        ) {
            follower.notice(batch.files.values().map(String::as_str));
        }
        committer
    }

    pub fn manifest(&self) -> &LakeManifest {
        self.log.manifest()
    }

    /// Catches up with other writers, and publishes what one that died has left.
    pub async fn refresh(&mut self) -> Result<(), Pause> {
        let topic = self.topic.clone();
        let refresh = async {
            let mut attempts = topic.attempts();
            while attempts.judge(self.log.refresh().await).await?.is_none() {}
            Ok::<_, Pause>(())
        };
        topic.await_calls(refresh).await?;
        self.write_markers().await;
        self.announce();
        Ok(())
    }

    /// Records why the topic is paused, or that it no longer is, for `lakefeed status`. Nothing else depends on that.
    pub async fn record_pause(&mut self, pause: Option<&Pause>) {
        let note = |manifest: &mut LakeManifest| {
            let (mut text, mut has_changed) = (pause.map(|pause| pause.text.clone()), false);
            for id in &self.owned {
                if let Some(progress) = manifest.state.partitions.get_mut(&(*id).into()) {
                    has_changed |= progress.pause != text;
                    progress.pause = text.take();
                }
            }
            has_changed
        };
        if note(&mut self.log.manifest().clone())
            && let Err(error) = self.topic.await_calls(self.log.amend(note)).await
        {
            tracing::debug!(
                topic = &*self.topic.name,
                "`status` is not told of a pause: {error}"
            );
        }
    }

    /// Records that Kafka has lost the landed messages of a partition from offset `at` on, unless `offsets` or another
    /// member has moved the partition meanwhile.
    pub async fn record_truncation(&mut self, partition: i32, at: i64) -> Result<(), Pause> {
        let (topic, id) = (self.topic.clone(), partition.into());
        let place = |manifest: &LakeManifest| (manifest.epoch, manifest.state.next(id));
        let seen = place(self.manifest());
        let pause = resume::truncation_pause(
            &topic.shared.pipeline,
            &topic.name,
            self.manifest(),
            partition,
            at,
        );
        let note = |manifest: &mut LakeManifest| {
            let is_unmoved = place(manifest) == seen;
            let Some(progress) = manifest
                .state
                .partitions
                .get_mut(&id)
                .filter(|_| is_unmoved)
            else {
                return false;
            };
            progress.truncated_at = Some(at);
            progress.pause = Some(pause.text.clone());
            true
        };
        let amend = async {
            let mut attempts = topic.attempts();
            while attempts.judge(self.log.amend(note).await).await?.is_none() {}
            Ok(())
        };
        topic.await_calls(amend).await
    }

    async fn write_markers(&mut self) {
        let topic = &self.topic;
        topic
            .await_calls(write_markers(
                &topic.shared.pipeline.lake,
                &topic.name,
                &mut self.log,
            ))
            .await;
    }

    pub async fn commit(&mut self, batch: Option<LakeBatch>) -> Result<CommitOutcome, Pause> {
        let Some(mut batch) = batch else {
            return Ok(CommitOutcome::Committed);
        };
        if let Ok(Ok(Some(pause))) =
            tokio::time::timeout(KAFKA_TIMEOUT, self.mixes_topics(&batch)).await
        {
            return Err(pause);
        }
        let start = Instant::now();
        let mut attempts = self.topic.attempts();
        let outcome = loop {
            if let Some(outcome) = attempts.judge(self.attempt(&mut batch).await).await? {
                break outcome;
            }
        };
        let (topic, meters, totals) =
            (&*self.topic.name, &self.topic.meters, batch.change.totals());
        if outcome == CommitOutcome::Stale {
            meters.stale_commits.increment(1);
            tracing::info!(
                topic,
                "another writer has moved the log; reading on from there"
            );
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
            let (rows, dead_letters, files, bytes) =
                (totals.rows, totals.dead_letters, totals.files, totals.bytes);
            tracing::info!(topic, rows, dead_letters, files, bytes, "committed");
        }
        self.topic
            .shared
            .follower
            .iter()
            .for_each(|follower| follower.notice(batch.change.paths()));
        self.announce();
        self.write_markers().await;
        Ok(outcome)
    }

    /// A topic that keeps failing gives its turn up between attempts.
    async fn attempt(&mut self, batch: &mut LakeBatch) -> crate::error::Result<CommitOutcome> {
        let (watch, totals) = (&self.topic.liveness, batch.change.totals());
        let _turn = watch.idling(self.topic.shared.commit_turns.acquire()).await;
        let upload = Duration::from_secs(totals.bytes / SLOWEST_BYTES_PER_SECOND)
            + SLOWEST_FILE * totals.files as u32;
        watch
            .allowing(CALLS_ALLOWANCE + upload, self.log.commit(batch))
            .await
    }

    /// librdkafka reads on in a re-created topic that has grown past its offset. A batch is then the old topic's for
    /// certain only if the new one ends before it; any other would be doubled once the new topic is read in full.
    async fn mixes_topics(&self, batch: &LakeBatch) -> anyhow::Result<Option<Pause>> {
        let (pipeline, topic) = (&self.topic.shared.pipeline, &self.topic.name);
        let Some(pause) = resume::recreation_pause(pipeline, topic, self.manifest()).await? else {
            return Ok(None);
        };
        let partitions = pipeline.cluster.partitions(topic).await?;
        let ends = pipeline
            .cluster
            .available_offsets(&by_topic(topic, &partitions), OffsetSpec::End)
            .await?;
        let overlaps = |&id: &i32| {
            batch
                .change
                .spans
                .get(&id.into())
                .is_some_and(|span| ends.offset(topic, id).is_none_or(|end| span.from < end))
        };
        Ok(partitions.iter().any(overlaps).then_some(pause))
    }

    fn announce(&mut self) {
        let (shared, manifest) = (&self.topic.shared, self.log.manifest());
        let committed: BTreeMap<_, _> = self
            .owned
            .iter()
            .map(|&id| (id, manifest.state.next(id.into())))
            .collect();
        if committed != self.reported {
            shared.group.report(&self.topic.name, &committed);
            self.reported = committed.clone();
        }
        let position = TopicProgress {
            committed,
            committed_at: manifest.committed_at,
            watermark: manifest.state.watermark(),
        };
        shared.health.set_progress(&self.topic.name, position);
    }
}

/// Returns whether more are due at once.
pub async fn write_markers(lake: &Lake, topic: &str, log: &mut LakeLog) -> bool {
    lake.markers()
        .write_for_topic(log)
        .await
        .map(|round| round == MarkerRound::MoreAreDue)
        .unwrap_or_else(|error| {
            tracing::warn!(
                topic,
                "the `_SUCCESS` markers are late, and will be tried again: {error}"
            );
            false
        })
}
