//! The task that keeps one topic: it runs sessions, commits their batches, and rests while the topic is paused.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::commit::{KAFKA_TIMEOUT, TopicCommitter};
use super::lane::Ending;
use super::pause::Pause;
use super::resume::Opened;
use super::session::{Event, Session};
use super::supervisor::News;
use super::topic_context::TopicContext;
use super::unread::UnreadCheck;
use super::{corrupt, resume, watermark};
use crate::commit::CommitOutcome;
use crate::error::Backoff;
use crate::lake::{LakeBatch, LakeManifest};
use crate::source::kafka::{FetchNotice, OffsetSpec, by_topic};
use crate::telemetry::{Cause, ProblemGuard};

/// How long to wait before a session that has failed is started again.
const RETRY_DELAYS: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(60));
/// A batch that is damaged on the way reads well the next time, and a broker's answer may be out of date. What Kafka
/// says this often at the same place is believed.
const FAILED_READS: u32 = 3;

/// The partitions to read from now on.
pub struct Order {
    pub partitions: BTreeSet<i32>,
    /// Dropped once what was read before is committed.
    pub receipt: Option<crossbeam_channel::Sender<()>>,
}

pub struct Keeper {
    topic: Arc<TopicContext>,
    orders: mpsc::UnboundedReceiver<Order>,
    news: mpsc::UnboundedSender<News>,
    owned: BTreeSet<i32>,
    /// An order that has ended a session, and waits for its commit.
    pending: Option<Order>,
    orders_obeyed: u64,
    /// The log as last seen.
    seen: Option<LakeManifest>,
    paused: ProblemGuard,
    /// Opening works without the spill directory, so only a commit shows that this trouble is over.
    spill: ProblemGuard,
    /// For pauses that may end by themselves.
    retries: Backoff,
    /// For each partition, the latest offset at which it could not be read.
    failed_reads: BTreeMap<i32, FailedReads>,
}

struct FailedReads {
    offset: i64,
    count: u32,
    delays: Backoff,
}

/// How a session ended, other than with a pause.
enum Next {
    Restart,
    RestartAfter(Duration),
    Finish,
}

impl Keeper {
    pub fn new(
        topic: TopicContext,
        orders: mpsc::UnboundedReceiver<Order>,
        news: mpsc::UnboundedSender<News>,
    ) -> Self {
        let (paused, spill, topic) = (
            topic.problem_guard(),
            topic.problem_guard(),
            Arc::new(topic),
        );
        let (owned, pending, orders_obeyed, seen, failed_reads) = Default::default();
        let retries = Backoff::new(RETRY_DELAYS.0, RETRY_DELAYS.1);
        Self {
            topic,
            orders,
            news,
            owned,
            pending,
            orders_obeyed,
            seen,
            paused,
            spill,
            retries,
            failed_reads,
        }
    }

    pub async fn run(mut self) {
        loop {
            while let Some(order) = self.pending.take().or_else(|| self.orders.try_recv().ok()) {
                self.owned = order.partitions;
                self.orders_obeyed += 1;
                drop(order.receipt);
            }
            if self.owned.is_empty() {
                self.topic.shared.health.forget(&self.topic.name);
                (self.paused, self.spill) =
                    (self.topic.problem_guard(), self.topic.problem_guard());
                self.await_order().await;
                continue;
            }
            match self.serve().await {
                Ok(Next::Restart) => {}
                Ok(Next::RestartAfter(delay)) => drop(timeout(delay, self.await_order()).await),
                Ok(Next::Finish) => self.settle(Ok(())).await,
                Err(pause) if pause.cause == Cause::Lake && self.topic.shared.ends.is_none() => {
                    self.spill.report(
                        pause.cause,
                        format_args!("{pause}; until then, files are smaller"),
                    );
                    self.topic.cramp();
                    self.rest(pause.cause).await;
                }
                Err(pause) => {
                    if !pause.is_conflict {
                        self.paused.report(pause.cause, &pause);
                    }
                    if pause.is_conflict || self.topic.shared.ends.is_some() {
                        self.settle(Err(pause)).await;
                    } else {
                        self.rest(pause.cause).await;
                    }
                }
            }
        }
    }

    async fn await_order(&mut self) {
        if self.pending.is_none() {
            self.pending = Some(
                self.topic
                    .liveness
                    .idling(next_order(&mut self.orders))
                    .await,
            );
        }
    }

    /// Tells the supervisor that there is no more to do with these partitions.
    async fn settle(&mut self, outcome: Result<(), Pause>) {
        let _ = self.news.send(News::Settled {
            topic: self.topic.name.clone(),
            orders: self.orders_obeyed,
            outcome,
        });
        self.await_order().await;
    }

    async fn serve(&mut self) -> Result<Next, Pause> {
        let topic = self.topic.clone();
        let open = || {
            resume::open(
                &topic.shared.pipeline,
                &topic.name,
                &self.owned,
                self.seen.is_some(),
            )
        };
        let Opened { log, earliest } = tokio::select! {
            opened = topic.await_calls(topic.attempts().run(open)) => opened?,
            order = next_order(&mut self.orders) => {
                self.pending = Some(order);
                return Ok(Next::Restart);
            }
        };
        self.paused.clear();
        topic.rejections.store(0, Ordering::Relaxed);
        let mut committer = TopicCommitter::new(topic, log, self.owned.clone());
        let next = self.follow(&mut committer, &earliest).await;
        match &next {
            Err(pause) if pause.cause != Cause::Lake => committer.record_pause(Some(pause)).await,
            Ok(Next::Finish) => committer.record_pause(None).await,
            _ => {}
        }
        self.seen = Some(committer.manifest().clone());
        next
    }

    async fn follow(
        &mut self,
        committer: &mut TopicCommitter,
        earliest: &BTreeMap<i32, i64>,
    ) -> Result<Next, Pause> {
        let topic = self.topic.clone();
        let mut session = Session::start(&topic, &self.owned, committer.manifest(), earliest);
        let mut unread = UnreadCheck::new(topic.clone());
        let mut next_pass =
            Instant::now() + topic.pass_interval().mul_f64(0.25 + 0.75 * fastrand::f64());
        let ending = loop {
            let batch = tokio::select! {
                biased;
                order = next_order(&mut self.orders) => {
                    self.pending = Some(order);
                    break None;
                }
                () = topic.liveness.idling(sleep_until(next_pass)) => {
                    if next_pass.elapsed() > topic.shared.health.watchdog.limit() {
                        // A long commit has kept the lanes waiting.
                        unread.excuse();
                    }
                    committer.refresh().await?;
                    if !session.follows(committer.manifest()).await {
                        tracing::info!(topic = &*topic.name, "another writer has moved the log; reading on from there");
                        return Ok(Next::Restart);
                    }
                    // The session has lasted, so whatever ended the one before is over.
                    committer.record_pause(None).await;
                    self.retries.reset();
                    unread.note(session.survey(|cursor| (!cursor.is_finished()).then_some(cursor.span.to)).await).await;
                    let batch = pass_idle_partitions(&topic, &session, committer.manifest()).await;
                    next_pass = Instant::now() + topic.pass_interval().mul_f64(1.0 - fastrand::f64() / 4.0);
                    batch
                }
                event = session.next_event() => match event {
                    Event::RollIsDue => session.roll().await?,
                    Event::Ended(Ending::Broken(pause)) => return Err(pause),
                    Event::Ended(ending) => break Some(ending),
                },
            };
            let has_files = batch
                .as_ref()
                .is_some_and(|batch| batch.change.paths().next().is_some());
            if committer.commit(batch).await? == CommitOutcome::Stale {
                return Ok(Next::Restart);
            }
            if has_files {
                self.spill.clear();
            }
        };
        session.stop().await;
        if committer.commit(session.roll().await?).await? == CommitOutcome::Stale {
            return Ok(Next::Restart);
        }
        match ending {
            None => Ok(Next::Restart),
            Some(Ending::Finished) => Ok(Next::Finish),
            Some(Ending::Paused(pause) | Ending::Broken(pause)) => Err(pause),
            Some(Ending::Unreadable {
                partition,
                offset,
                notice,
            }) => {
                topic
                    .await_calls(self.judge_failed_read(committer, partition, offset, notice))
                    .await
            }
        }
    }

    /// Each new session opens the topic again, which finds a gap of retention or a re-created topic.
    async fn judge_failed_read(
        &mut self,
        committer: &mut TopicCommitter,
        partition: i32,
        offset: i64,
        notice: FetchNotice,
    ) -> Result<Next, Pause> {
        let (topic, next) = (
            &self.topic,
            committer.manifest().state.next(partition.into()),
        );
        let first = || FailedReads {
            offset: next,
            count: 0,
            delays: Backoff::new(RETRY_DELAYS.0, RETRY_DELAYS.1),
        };
        let reads = self.failed_reads.entry(partition).or_insert_with(first);
        if reads.offset != next {
            *reads = first();
        }
        reads.count += 1;
        let again = Next::RestartAfter(reads.delays.next_delay());
        if reads.count < FAILED_READS {
            return Ok(again);
        }
        let truncated_at = match notice.clone() {
            FetchNotice::Corrupt(reason) => {
                return Err(corrupt::pause(topic, partition, offset, &reason).await);
            }
            FetchNotice::Truncated(at) => Some(at),
            // Without a leader epoch, all that shows is a log that is too short.
            _ => {
                let asked = by_topic(&topic.name, &[partition].into());
                let ends = topic
                    .shared
                    .pipeline
                    .cluster
                    .available_offsets(&asked, OffsetSpec::Written)
                    .await;
                ends.unwrap_or_default().offset(&topic.name, partition)
            }
        };
        let Some(at) = truncated_at.filter(|&at| at < next) else {
            tracing::warn!(
                topic = &*topic.name,
                partition,
                ?notice,
                "Kafka refuses offset {next}, and is asked again"
            );
            return Ok(again);
        };
        committer.record_truncation(partition, at).await?;
        self.failed_reads.remove(&partition);
        Ok(Next::Restart)
    }

    /// Returns when it is worth opening the topic again.
    async fn rest(&mut self, cause: Cause) {
        let topic = self.topic.clone();
        let place = |manifest: &LakeManifest| {
            (
                manifest.epoch,
                self.owned
                    .iter()
                    .map(|&id| manifest.state.next(id.into()))
                    .collect::<Vec<_>>(),
            )
        };
        let pipeline = &topic.shared.pipeline;
        let look = async || {
            pipeline
                .lake
                .read_manifest(&pipeline.log_name(&topic.name))
                .await
                .ok()
                .flatten()
                .as_ref()
                .map(place)
        };
        // Opening the topic again cannot clear these. They last until `lakefeed offsets`, or a restart with new
        // settings.
        let needs_new_offsets = matches!(cause, Cause::Schema | Cause::Rejections | Cause::Corrupt);
        let moved = async {
            let before = if needs_new_offsets {
                self.seen.as_ref().map(place)
            } else {
                look().await
            };
            loop {
                sleep(topic.pass_interval()).await;
                if look().await.is_some_and(|now| Some(now) != before) {
                    break;
                }
            }
        };
        let retry = sleep(self.retries.next_delay());
        let woken = async {
            tokio::select! {
                () = moved => {}
                () = retry, if !needs_new_offsets => {}
                order = next_order(&mut self.orders), if self.pending.is_none() => self.pending = Some(order),
                () = async {}, if self.pending.is_some() => {}
            }
        };
        topic.liveness.idling(woken).await;
    }
}

/// The topic commits nothing meanwhile, so it does not wait for a Kafka that is down.
async fn pass_idle_partitions(
    topic: &TopicContext,
    session: &Session,
    manifest: &LakeManifest,
) -> Option<LakeBatch> {
    let idle = session
        .survey(|cursor| (cursor.is_at_end && cursor.span.from == cursor.span.to).then_some(()))
        .await;
    let batch = watermark::for_idle_partitions(
        &topic.shared,
        &topic.name,
        idle.into_keys().collect(),
        manifest,
    );
    timeout(KAFKA_TIMEOUT, batch).await.ok()?
}

async fn next_order(orders: &mut mpsc::UnboundedReceiver<Order>) -> Order {
    match orders.recv().await {
        Some(order) => order,
        None => std::future::pending().await,
    }
}
