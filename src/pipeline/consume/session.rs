//! One stretch of reading a topic: a fixed set of partitions, from where the log stood when it began.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::time::{Instant, sleep_until, timeout};

use super::assignment::AssignmentQueue;
use super::commit::{KAFKA_TIMEOUT, TopicCommitter};
use super::failed_read::{self, FailedRead};
use super::pause::Pause;
use super::stall_check::StallCheck;
use super::topic_context::TopicContext;
use super::topic_state::{LogPosition, NextStep, TopicEvent};
use super::worker_set::{WorkerSet, WorkerSetEvent};
use super::{idle_watermark, resume};
use crate::commit::CommitOutcome;
use crate::lake::LakeBatch;

/// Reads a fixed set of one topic's partitions and commits their batches, until a rebalance, another writer or a failure
/// ends it. It holds the topic's open log and its workers. Each public method does the work of one `TopicState`.
pub(crate) struct Session {
    topic: Arc<TopicContext>,
    partitions: BTreeSet<i32>,
    workers: WorkerSet,
    committer: TopicCommitter,
    stall_check: StallCheck,
    next_refresh: Instant,
}

impl Session {
    /// Opens the log, and starts the workers where it stands. It may be cancelled at any point.
    pub(crate) async fn open(
        topic: &Arc<TopicContext>,
        partitions: &BTreeSet<i32>,
        has_had_log: bool,
    ) -> Result<Self, Pause> {
        let pipeline = &topic.shared.pipeline;
        let open_log = || resume::open_log(pipeline, &topic.name, partitions, has_had_log);
        let opened = topic.await_calls(topic.attempts().run(open_log)).await?;
        topic.rejections_in_a_row.store(0, Ordering::Relaxed);
        let committer = TopicCommitter::new(topic.clone(), opened.log, partitions.clone());
        let workers = WorkerSet::start(topic, partitions, committer.manifest(), &opened.earliest);
        // Topics that start together spread their refreshes over the interval.
        let first_wait = topic
            .refresh_interval()
            .mul_f64(0.25 + 0.75 * fastrand::f64());
        Ok(Self {
            topic: topic.clone(),
            partitions: partitions.clone(),
            workers,
            committer,
            stall_check: StallCheck::new(topic.clone()),
            next_refresh: Instant::now() + first_wait,
        })
    }

    /// Commits batches as they roll, until something happens that the state machine must know of.
    pub(crate) async fn read(
        &mut self,
        assignments: &mut AssignmentQueue,
    ) -> Result<TopicEvent, Pause> {
        loop {
            let event = tokio::select! {
                biased;
                assignment = assignments.next() => return Ok(TopicEvent::Assigned(assignment)),
                () = self.topic.liveness.idling(sleep_until(self.next_refresh)) => {
                    return self.refresh().await;
                }
                event = self.workers.next_event() => event?,
            };
            if let WorkerSetEvent::Ended(end) = event {
                return Ok(TopicEvent::WorkersEnded(end));
            }
            let batch = self.workers.roll().await?;
            let has_files = batch
                .as_ref()
                .is_some_and(|batch| batch.change.paths().next().is_some());
            if self.committer.commit(batch).await? == CommitOutcome::Stale {
                return Ok(TopicEvent::LogMoved);
            }
            if has_files {
                return Ok(TopicEvent::FilesCommitted);
            }
        }
    }

    /// Stops the workers, and commits what they have read.
    pub(crate) async fn drain(&mut self) -> Result<TopicEvent, Pause> {
        self.workers.stop().await;
        let batch = self.workers.roll().await?;
        if self.committer.commit(batch).await? == CommitOutcome::Stale {
            return Ok(TopicEvent::LogMoved);
        }
        Ok(TopicEvent::Drained(self.position()))
    }

    /// Finds out why a read keeps failing. A truncation is recorded in the log, where the next opening finds it.
    pub(crate) async fn diagnose(&mut self, read: &FailedRead) -> Result<TopicEvent, Pause> {
        let next = self.committer.manifest().state.next(read.partition.into());
        let diagnosis = failed_read::find_truncation(&self.topic, read, next);
        let Some(at) = self.topic.await_calls(diagnosis).await? else {
            return Ok(TopicEvent::Unexplained);
        };
        self.committer.record_truncation(read.partition, at).await?;
        Ok(TopicEvent::LogMoved)
    }

    /// Drops what is not committed, records for `lakefeed status` how the session ended, and returns where the log
    /// stands.
    pub(crate) async fn close(&mut self, next: &NextStep) -> LogPosition {
        self.workers.discard();
        self.stall_check.reset();
        match next {
            NextStep::Pause(pause) if !pause.kind.is_storage_failure() => {
                self.committer.record_pause(Some(pause)).await;
            }
            NextStep::Finish => self.committer.record_pause(None).await,
            NextStep::Pause(_) | NextStep::Reopen | NextStep::ReopenAfter(_) => {}
        }
        self.position()
    }

    /// Does what a topic must do from time to time even if no message comes.
    async fn refresh(&mut self) -> Result<TopicEvent, Pause> {
        if self.next_refresh.elapsed() > self.topic.shared.health.watchdog.limit() {
            // A long commit has kept the workers waiting, so it is no stall that they have not read.
            self.stall_check.reset();
        }
        self.committer.refresh().await?;
        if !self.workers.starts_at(self.committer.manifest()).await {
            tracing::info!(
                topic = &*self.topic.name,
                "another writer has moved the log; reading on from there"
            );
            return Ok(TopicEvent::LogMoved);
        }
        // The session has lasted, so a pause that the log still shows is over.
        self.committer.record_pause(None).await;
        let positions = self.workers.read_positions().await;
        self.stall_check.update(positions).await;
        let batch = self.idle_watermarks().await;
        let interval = self.topic.refresh_interval();
        self.next_refresh = Instant::now() + interval.mul_f64(1.0 - fastrand::f64() / 4.0);
        if self.committer.commit(batch).await? == CommitOutcome::Stale {
            return Ok(TopicEvent::LogMoved);
        }
        Ok(TopicEvent::Refreshed)
    }

    /// The topic commits nothing while this runs, so it does not wait for a Kafka that is down.
    async fn idle_watermarks(&mut self) -> Option<LakeBatch> {
        let batch = idle_watermark::batch_for(
            &self.topic.shared,
            &self.topic.name,
            self.workers.idle_partitions().await,
            self.committer.manifest(),
        );
        timeout(KAFKA_TIMEOUT, batch).await.ok()?
    }

    fn position(&self) -> LogPosition {
        LogPosition::of(self.committer.manifest(), &self.partitions)
    }
}
