//! One core's work on some partitions of a topic: whatever happens between two runs of messages.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;

use super::desk::{Desk, Interruption, REJECTIONS_IN_A_ROW};
use super::feed::{Delivery, Feed};
use super::metadata::Asked;
use super::pause::Pause;
use super::session::Fill;
use super::topic_context::TopicContext;
use crate::normalize::{Fact, Need, Normalizer};
use crate::source::kafka::FetchNotice;
use crate::telemetry::{Cause, ProblemGuard};

/// Messages that wait for a lane use the budget of all topics. A lane that is stuck for this long gives them up.
const PATIENCE: Duration = Duration::from_millis(500);

/// Why a lane ended.
pub enum Ending {
    /// With `--until-end`, its partitions are read.
    Finished,
    Paused(Pause),
    /// Kafka cannot go on from where the partition stands. `offset` is the notice's.
    Unreadable {
        partition: i32,
        offset: i64,
        notice: FetchNotice,
    },
    /// What the lanes hold must not be committed.
    Broken(Pause),
}

pub struct Lane {
    topic: Arc<TopicContext>,
    desk: Arc<Mutex<Desk>>,
    fill: watch::Sender<Fill>,
    normalizer: Normalizer,
    feed: Option<Feed>,
    /// The run at hand, and how many of its messages are dealt with.
    current: Option<(Delivery, usize)>,
    asked: Asked,
    /// A fetch error, and the partition that it is about.
    trouble: ProblemGuard,
    troubled: Option<i32>,
}

impl Lane {
    pub fn new(
        topic: Arc<TopicContext>,
        desk: Arc<Mutex<Desk>>,
        fill: watch::Sender<Fill>,
    ) -> Self {
        let (normalizer, trouble) = (
            Normalizer::new(topic.stream().rules.clone()),
            topic.problem_guard(),
        );
        let (feed, current, asked, troubled) = Default::default();
        Self {
            topic,
            desk,
            fill,
            normalizer,
            feed,
            current,
            asked,
            trouble,
            troubled,
        }
    }

    pub async fn run(mut self) -> Ending {
        loop {
            if let Err(ending) = self.step().await {
                return ending;
            }
        }
    }

    async fn step(&mut self) -> Result<(), Ending> {
        if self.fill.borrow().is_full() {
            let mut fill = self.fill.subscribe();
            self.wait(async move { drop(fill.wait_for(|fill| !fill.is_full()).await) })
                .await;
        }
        let (delivery, mut taken) = match self.current.take() {
            Some(current) => current,
            None => {
                self.current = Some((self.receive().await?, 0));
                return self.recall_metadata().await;
            }
        };
        let (topic, partition) = (&self.topic, delivery.run.partition());
        let mut desk = self.desk.lock().await;
        let outcome = desk.take(
            topic,
            &mut self.normalizer,
            delivery.run.messages(),
            &mut taken,
        );
        Fill::note(&self.fill, &mut desk, topic.file_size());
        topic.note_read(&desk);
        drop(desk);
        // This lane may now wait for hours, beside hundreds of others.
        self.normalizer.release_scratch();
        if outcome.is_err() && taken < delivery.run.messages().len() {
            self.current = Some((delivery, taken));
        }
        if !matches!(
            outcome,
            Err(Interruption::FetchNotice(FetchNotice::Transient(_), _))
        ) && self
            .troubled
            .take_if(|troubled| *troubled == partition)
            .is_some()
        {
            self.trouble.clear();
        }
        match outcome {
            Ok(()) => Ok(()),
            Err(interruption) => self.handle(interruption, partition).await,
        }
    }

    async fn receive(&mut self) -> Result<Delivery, Ending> {
        // A lane whose messages are always ready would otherwise keep its core from the other topics.
        tokio::task::yield_now().await;
        let desk = self.desk.lock().await;
        if desk.unfinished().next().is_none() {
            return Err(Ending::Finished);
        }
        let open = || {
            self.topic
                .shared
                .feeds
                .open(&self.topic.name, desk.unfinished().collect())
        };
        let feed = self.feed.get_or_insert_with(open);
        drop(desk);
        Ok(feed.next().await)
    }

    async fn handle(&mut self, interruption: Interruption, partition: i32) -> Result<(), Ending> {
        Err(match interruption {
            Interruption::SizeCheck | Interruption::FetchNotice(FetchNotice::End, _) => {
                return Ok(());
            }
            Interruption::Need(need) => return self.meet(need).await,
            Interruption::FetchNotice(FetchNotice::Transient(reason), _) => {
                self.troubled = Some(partition);
                self.trouble.report(
                    Cause::Kafka,
                    format_args!("partition {partition}: {reason}"),
                );
                return Ok(());
            }
            Interruption::FetchNotice(notice, offset) => Ending::Unreadable {
                partition,
                offset,
                notice,
            },
            Interruption::Halt(text) => Ending::Paused(Pause::new(Cause::Schema, text)),
            Interruption::Broken(error) => Ending::Broken(error.into()),
            Interruption::TooManyRejections(last) => Ending::Paused(Pause::new(
                Cause::Rejections,
                format!(
                    "{REJECTIONS_IN_A_ROW} messages in a row were rejected, the last for: {last}. They are in the dead \
                     letters. Fix the settings and restart, which goes on after them; then run `lakefeed replay -c {}`",
                    self.topic.shared.pipeline.file
                ),
            )),
        })
    }

    async fn meet(&mut self, need: Need) -> Result<(), Ending> {
        let (topic, may_wait, asked) = (self.topic.clone(), self.asked.may_wait(), need.clone());
        let (fact, gave_up) = self
            .on_io(async move {
                match &need {
                    Need::QlikMetadata { required, .. } => {
                        topic.await_metadata(&need, *required, may_wait).await
                    }
                    _ => Ok((
                        topic.attempts().run(|| topic.needs.resolve(&need)).await?,
                        false,
                    )),
                }
            })
            .await?;
        match (&asked, &fact) {
            (Need::Growth { to, .. }, Fact::Table(table)) if to == table => {
                self.topic.note_published(table)
            }
            (Need::StoreQlikMetadata(_), _) => drop(
                self.topic
                    .stream()
                    .siblings
                    .remembered
                    .fetch_add(1, Ordering::Relaxed),
            ),
            (Need::QlikMetadata { key, .. }, _) => self.asked.note(key, &fact, gave_up),
            _ => {}
        }
        self.normalizer.learn(fact);
        Ok(())
    }

    /// Picks up metadata that other lanes and members have stored since this one asked.
    async fn recall_metadata(&mut self) -> Result<(), Ending> {
        for key in self.asked.due(
            self.topic
                .stream()
                .siblings
                .remembered
                .load(Ordering::Relaxed),
        ) {
            let (topic, need) = (
                self.topic.clone(),
                Need::QlikMetadata {
                    key: key.clone(),
                    required: false,
                },
            );
            let fact = self
                .on_io(async move { topic.attempts().run(|| topic.needs.resolve(&need)).await })
                .await?;
            if self.asked.is_news(&key, &fact) {
                self.asked.note(&key, &fact, false);
                self.normalizer.learn(fact);
            }
        }
        Ok(())
    }

    async fn on_io<T: Send + 'static>(
        &mut self,
        work: impl Future<Output = Result<T, Pause>> + Send + 'static,
    ) -> Result<T, Ending> {
        // A set cancels the work if the lane is stopped.
        let mut task = JoinSet::new();
        task.spawn_on(work, &self.topic.shared.io);
        match self.wait(task.join_next()).await {
            Some(Ok(outcome)) => outcome.map_err(Ending::Paused),
            _ => Err(Ending::Paused(Pause::new(
                Cause::Internal,
                "a task failed; this is a bug in lakefeed",
            ))),
        }
    }

    /// After a long wait, the next step fetches again from where the desk stands.
    async fn wait<T>(&mut self, event: impl Future<Output = T>) -> T {
        let mut event = std::pin::pin!(event);
        if let Ok(outcome) = tokio::time::timeout(PATIENCE, &mut event).await {
            return outcome;
        }
        (self.feed, self.current) = (None, None);
        event.await
    }
}
