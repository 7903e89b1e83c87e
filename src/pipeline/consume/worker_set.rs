//! The workers of one session: it starts them, tells when their batches are due, and joins those into one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use super::partition_worker::{PartitionWorker, WorkerEnd};
use super::pause::Pause;
use super::qlik_metadata;
use super::roll::BatchFill;
use super::topic_context::TopicContext;
use super::worker_batch::{PartitionCursor, WorkerBatch};
use crate::error::Error;
use crate::lake::{LakeBatch, LakeManifest};

/// A batch rolls early by up to this part of its age, so that members do not keep racing each other.
const AGE_JITTER: f64 = 0.05;

/// The workers that read a topic's partitions, at most one for each core. Dropping it cancels them.
pub(crate) struct WorkerSet {
    topic: Arc<TopicContext>,
    /// The epoch of the log when the workers started. Their batches fit no other.
    epoch: u64,
    batches: Vec<Arc<Mutex<WorkerBatch>>>,
    /// Its receivers wake when the batch gets its first offset, becomes full, or rolls.
    fill: watch::Sender<BatchFill>,
    tasks: JoinSet<Result<WorkerEnd, Pause>>,
}

/// What a session must react to.
pub(crate) enum WorkerSetEvent {
    RollIsDue,
    /// All workers have finished, or one cannot go on.
    Ended(Result<WorkerEnd, Pause>),
}

impl WorkerSet {
    /// `earliest` has the first offset that Kafka still holds of each partition.
    pub(crate) fn start(
        topic: &Arc<TopicContext>,
        partitions: &BTreeSet<i32>,
        manifest: &LakeManifest,
        earliest: &BTreeMap<i32, i64>,
    ) -> Self {
        let runtime = &topic.shared.worker_runtime;
        let count = partitions.len().min(runtime.metrics().num_workers());
        let mut set = Self {
            topic: topic.clone(),
            epoch: manifest.epoch,
            batches: Vec::with_capacity(count),
            fill: watch::Sender::default(),
            tasks: JoinSet::new(),
        };
        for index in 0..count {
            let mut cursors = BTreeMap::new();
            for &partition in partitions.iter().skip(index).step_by(count) {
                let earliest = earliest.get(&partition).copied();
                let end = topic.end_offset(partition);
                let cursor = PartitionCursor::resume(manifest, partition, earliest, end);
                cursors.insert(partition, cursor);
            }
            let batch = WorkerBatch::new(topic.tables.open_batch(), cursors);
            qlik_metadata::note_read(topic, &batch);
            let batch = Arc::new(Mutex::new(batch));
            let worker = PartitionWorker::new(topic.clone(), batch.clone(), set.fill.clone());
            set.tasks.spawn_on(worker.run(), runtime);
            set.batches.push(batch);
        }
        set
    }

    /// Waits for the next event, and may be cancelled. It fails if a worker has panicked.
    pub(crate) async fn next_event(&mut self) -> Result<WorkerSetEvent, Pause> {
        let age = self.topic.roll.lock().age(Instant::now());
        let age = age.mul_f64(1.0 - AGE_JITTER * fastrand::f64());
        loop {
            let joined = tokio::select! {
                biased;
                joined = self.tasks.join_next() => joined,
                () = roll_is_due(self.fill.subscribe(), age) => return Ok(WorkerSetEvent::RollIsDue),
            };
            match joined {
                // The other workers may have more to read.
                Some(Ok(Ok(WorkerEnd::Finished))) => {}
                Some(Ok(end)) => return Ok(WorkerSetEvent::Ended(end)),
                Some(Err(panic)) => return Err(Error::bug(panic).into()),
                None => return Ok(WorkerSetEvent::Ended(Ok(WorkerEnd::Finished))),
            }
        }
    }

    /// Stops the workers, each between two messages. Their batches can still be rolled.
    pub(crate) async fn stop(&mut self) {
        self.tasks.shutdown().await;
    }

    /// Cancels the workers without waiting for them, and frees their open files.
    pub(crate) fn discard(&mut self) {
        self.tasks.abort_all();
        self.batches.clear();
    }

    /// Seals the workers' batches into one, and returns it if it covers any offset. The workers go on with empty ones.
    pub(crate) async fn roll(&mut self) -> Result<Option<LakeBatch>, Pause> {
        let mut files = self.topic.tables.open_batch();
        let mut spans = BTreeMap::new();
        // All batches are locked at once, so that no worker adds to the fill between its roll and the reset.
        let mut batches = join_all(self.batches.iter().map(|batch| batch.lock())).await;
        for batch in &batches {
            batch.ensure_intact()?;
        }
        for batch in &mut batches {
            files.absorb(batch.take(self.topic.tables.open_batch(), &mut spans));
        }
        self.fill.send_replace(BatchFill::default());
        drop(batches);
        if spans.is_empty() {
            return Ok(None);
        }
        let epoch = self.epoch;
        let sealed = tokio::task::spawn_blocking(move || files.seal(epoch, spans)).await;
        Ok(Some(sealed.map_err(Error::bug)??))
    }

    /// Whether the open batch starts where `manifest` stands, so that it could be committed on top of it.
    pub(crate) async fn starts_at(&self, manifest: &LakeManifest) -> bool {
        let starts = self.map_cursors(|cursor| Some(cursor.span.from)).await;
        self.epoch == manifest.epoch
            && starts
                .iter()
                .all(|(&partition, &from)| manifest.state.next(partition.into()) == from)
    }

    /// The next offset to read in each partition that is still being read.
    pub(crate) async fn read_positions(&self) -> BTreeMap<i32, i64> {
        self.map_cursors(|cursor| (!cursor.is_finished()).then_some(cursor.span.to))
            .await
    }

    /// The partitions that have been read to their end, and have nothing left to commit.
    pub(crate) async fn idle_partitions(&self) -> Vec<i32> {
        let idle = self.map_cursors(|cursor| cursor.is_idle().then_some(()));
        idle.await.into_keys().collect()
    }

    async fn map_cursors<T>(
        &self,
        read: impl Fn(&PartitionCursor) -> Option<T>,
    ) -> BTreeMap<i32, T> {
        let mut found = BTreeMap::new();
        for batch in &self.batches {
            for (&partition, cursor) in batch.lock().await.cursors() {
                if let Some(value) = read(cursor) {
                    found.insert(partition, value);
                }
            }
        }
        found
    }
}

/// Waits until the batch is full, or `age` has passed since its first offset.
async fn roll_is_due(mut fill: watch::Receiver<BatchFill>, age: Duration) {
    let time_left = match fill.wait_for(BatchFill::is_started).await {
        Ok(fill) => fill.time_left(age, Instant::now()),
        Err(_) => age,
    };
    let _ = timeout(time_left, fill.wait_for(BatchFill::is_full)).await;
}
