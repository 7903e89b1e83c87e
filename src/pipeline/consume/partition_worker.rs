//! A worker takes runs of messages from the fetch thread, and has its batch turn them into rows. Whatever must be
//! waited for between two messages is done here.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::failed_read::FailedRead;
use super::fetch_thread::{Delivery, Subscription};
use super::pause::Pause;
use super::qlik_metadata::{self, QlikAnswers};
use super::roll::BatchFill;
use super::topic_context::TopicContext;
use super::worker_batch::{AppendStop, WorkerBatch};
use crate::error::Error;
use crate::normalize::{Fact, Need, Normalizer};
use crate::source::kafka::FetchNotice;
use crate::telemetry::{Cause, ProblemGuard};

/// Messages that wait for a worker use the memory budget of all topics. A worker that has to wait for this long gives
/// its messages up, and fetches them again later.
const HOLD_MESSAGES_TIMEOUT: Duration = Duration::from_millis(500);

/// Why a worker has ended, other than with a [`Pause`].
#[derive(Debug)]
pub(crate) enum WorkerEnd {
    /// `--until-end` has read the worker's partitions.
    Finished,
    /// Kafka cannot go on from where a partition stands.
    Unreadable(FailedRead),
}

/// The task that turns the messages of some partitions of one topic into rows in its [`WorkerBatch`]. It also resolves
/// what its normalizer needs.
pub(crate) struct PartitionWorker {
    topic: Arc<TopicContext>,
    batch: Arc<Mutex<WorkerBatch>>,
    fill: watch::Sender<BatchFill>,
    normalizer: Normalizer,
    /// Opened when messages are needed, and dropped during a long wait.
    subscription: Option<Subscription>,
    current: Option<CurrentRun>,
    qlik_answers: QlikAnswers,
    /// Shows an error that librdkafka is retrying, until `failing_partition` delivers something else.
    fetch_problem: ProblemGuard,
    failing_partition: Option<i32>,
}

/// The run of messages that a worker is in the middle of.
struct CurrentRun {
    delivery: Delivery,
    /// How many of its messages have been dealt with.
    done: usize,
}

impl PartitionWorker {
    pub(crate) fn new(
        topic: Arc<TopicContext>,
        batch: Arc<Mutex<WorkerBatch>>,
        fill: watch::Sender<BatchFill>,
    ) -> Self {
        Self {
            batch,
            fill,
            normalizer: Normalizer::new(topic.stream().rules.clone()),
            subscription: None,
            current: None,
            qlik_answers: QlikAnswers::default(),
            fetch_problem: topic.problem_guard(),
            failing_partition: None,
            topic,
        }
    }

    pub(crate) async fn run(mut self) -> Result<WorkerEnd, Pause> {
        loop {
            self.wait_for_room().await;
            let Some(current) = self.current.take() else {
                let Some(delivery) = self.receive().await else {
                    return Ok(WorkerEnd::Finished);
                };
                self.current = Some(CurrentRun { delivery, done: 0 });
                self.refresh_qlik_metadata().await?;
                continue;
            };
            let partition = current.delivery.run.partition();
            let stop = self.append(current).await?;
            self.show_fetch_problem(partition, &stop);
            match stop {
                AppendStop::EndOfRun | AppendStop::SizeCheck => {}
                AppendStop::Need(need) => self.resolve(need).await?,
                AppendStop::Notice(FetchNotice::End | FetchNotice::Transient(_), _) => {}
                AppendStop::Notice(notice, offset) => {
                    return Ok(WorkerEnd::Unreadable(FailedRead {
                        partition,
                        offset,
                        notice,
                    }));
                }
            }
        }
    }

    /// Waits while the topic's batch is full and has not been rolled yet.
    async fn wait_for_room(&mut self) {
        if !self.fill.borrow().is_full() {
            return;
        }
        let mut fill = self.fill.subscribe();
        let rolled = async move {
            let _ = fill.wait_for(|fill| !fill.is_full()).await;
        };
        self.wait(rolled).await;
    }

    /// Waits for the next run of messages. Returns `None` if no partition has more to read.
    async fn receive(&mut self) -> Option<Delivery> {
        // A worker whose messages are always ready would otherwise keep its core from the other topics.
        tokio::task::yield_now().await;
        let batch = self.batch.lock().await;
        batch.unfinished().next()?;
        let subscription = self.subscription.get_or_insert_with(|| {
            let starts = batch.unfinished().collect();
            self.topic.shared.fetch.subscribe(&self.topic.name, starts)
        });
        drop(batch);
        Some(subscription.next().await)
    }

    /// Appends messages of `current` to the batch, and keeps those that are left for the next call.
    async fn append(&mut self, mut current: CurrentRun) -> Result<AppendStop, Pause> {
        let topic = &self.topic;
        let mut batch = self.batch.lock().await;
        let now = Instant::now();
        let roll_size = topic.roll.lock().size(now);
        let messages = current.delivery.run.messages();
        let stop = batch.append(
            topic,
            &mut self.normalizer,
            messages,
            &mut current.done,
            roll_size,
        );
        // The batch is still locked, so that a roll cannot come between the rows and their share of the fill.
        self.fill
            .send_if_modified(|fill| batch.update_fill(fill, roll_size, now));
        qlik_metadata::note_read(topic, &batch);
        drop(batch);
        // This worker may now wait for hours, beside hundreds of others.
        self.normalizer.release_scratch();
        if current.done < messages.len() {
            self.current = Some(current);
        }
        stop
    }

    fn show_fetch_problem(&mut self, partition: i32, stop: &AppendStop) {
        if let AppendStop::Notice(FetchNotice::Transient(reason), _) = stop {
            self.failing_partition = Some(partition);
            self.fetch_problem.report(
                Cause::Kafka,
                format_args!("partition {partition}: {reason}"),
            );
        } else if self.failing_partition == Some(partition) {
            self.failing_partition = None;
            self.fetch_problem.clear();
        }
    }

    /// Gets what the normalizer lacks, and teaches it the answer.
    async fn resolve(&mut self, need: Need) -> Result<(), Pause> {
        if let Need::QlikMetadata { key, required } = need {
            let wait = self.qlik_answers.how_long_to_wait(required);
            let work = qlik_metadata::wait_for(self.topic.clone(), key.clone(), wait);
            let answer = self.run_on_io_runtime(work).await?;
            self.qlik_answers.note(&key, &answer);
            self.normalizer.learn(answer.fact);
            return Ok(());
        }
        let fact = self.ask_resolver(need.clone()).await?;
        match (&need, &fact) {
            (Need::Growth { to, .. }, Fact::Table(table)) if to == table => {
                self.topic.note_published(table);
            }
            (Need::StoreQlikMetadata(_), _) => self.topic.stream().qlik.note_stored(),
            _ => {}
        }
        self.normalizer.learn(fact);
        Ok(())
    }

    /// Picks up metadata that other workers and members have stored since this worker asked for it.
    async fn refresh_qlik_metadata(&mut self) -> Result<(), Pause> {
        for key in self.qlik_answers.keys_due(&self.topic.stream().qlik) {
            let need = Need::QlikMetadata {
                key: key.clone(),
                required: false,
            };
            let fact = self.ask_resolver(need).await?;
            if self.qlik_answers.update(&key, &fact) {
                self.normalizer.learn(fact);
            }
        }
        Ok(())
    }

    async fn ask_resolver(&mut self, need: Need) -> Result<Fact, Pause> {
        let topic = self.topic.clone();
        let work = async move { topic.attempts().run(|| topic.resolver.resolve(&need)).await };
        self.run_on_io_runtime(work).await
    }

    async fn run_on_io_runtime<T: Send + 'static>(
        &mut self,
        work: impl Future<Output = Result<T, Pause>> + Send + 'static,
    ) -> Result<T, Pause> {
        // Unlike a plain handle, a set cancels the work if the worker is stopped.
        let mut task = JoinSet::new();
        task.spawn_on(work, &self.topic.shared.io_runtime);
        match self.wait(task.join_next()).await {
            Some(Ok(outcome)) => outcome,
            Some(Err(_)) | None => Err(Error::bug("a task failed").into()),
        }
    }

    /// Awaits `event`. If that takes long, the worker's messages are dropped, and it subscribes again afterwards from
    /// where its batch stands.
    async fn wait<T>(&mut self, event: impl Future<Output = T>) -> T {
        let mut event = std::pin::pin!(event);
        if let Ok(outcome) = tokio::time::timeout(HOLD_MESSAGES_TIMEOUT, &mut event).await {
            return outcome;
        }
        self.subscription = None;
        self.current = None;
        event.await
    }
}
