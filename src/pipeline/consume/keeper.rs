//! The task that keeps one topic: it runs sessions, commits their batches, and rests while the topic is paused.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::commit::Committer;
use super::lane::Ending;
use super::pause::{Pause, persist};
use super::session::{Event, Session};
use super::supervisor::News;
use super::topic::Topic;
use super::{corrupt, opening, watermark};
use crate::lake::{Manifest, Outcome};
use crate::telemetry::{Cause, Trouble};

/// How often an idle topic looks for what other members and `offsets` have committed.
const PASS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(10));
/// With many topics each looks less often, so that an idle member stays idle.
const PASS_PER_TOPIC: Duration = Duration::from_millis(60);
/// How often a paused topic looks whether it may go on.
const REST: Duration = Duration::from_secs(2);
/// A batch that is damaged on the way reads well the next time.
const CORRUPT_READS: u32 = 3;

/// The partitions to read from now on.
pub struct Order {
    pub partitions: BTreeSet<i32>,
    /// Dropped once what was read before is committed.
    pub receipt: Option<crossbeam_channel::Sender<()>>,
}

pub struct Keeper {
    topic: Arc<Topic>,
    orders: mpsc::UnboundedReceiver<Order>,
    news: mpsc::UnboundedSender<News>,
    owned: BTreeSet<i32>,
    /// An order that has ended a session, and waits for its commit.
    pending: Option<Order>,
    orders_obeyed: u64,
    /// The log as last seen.
    seen: Option<Manifest>,
    paused: Trouble,
    /// Opening works without the spill directory, so only a commit shows that this trouble is over.
    spill: Trouble,
    /// The partition and offset of the latest corrupt batch, and how often it has been read.
    corrupt: (i32, i64, u32),
}

/// How a session ended, other than with a pause.
enum Next {
    Restart,
    Finish,
}

impl Keeper {
    pub fn new(topic: Topic, orders: mpsc::UnboundedReceiver<Order>, news: mpsc::UnboundedSender<News>) -> Self {
        let (paused, spill, topic) = (topic.trouble(), topic.trouble(), Arc::new(topic));
        let (owned, pending, orders_obeyed, seen, corrupt) = Default::default();
        Self { topic, orders, news, owned, pending, orders_obeyed, seen, paused, spill, corrupt }
    }

    pub async fn run(mut self) {
        loop {
            while let Some(order) = self.pending.take().or_else(|| self.orders.try_recv().ok()) {
                self.owned = order.partitions;
                self.orders_obeyed += 1;
                drop(order.receipt);
            }
            if self.owned.is_empty() {
                self.topic.shared.board.forget(&self.topic.name);
                (self.paused, self.spill) = (self.topic.trouble(), self.topic.trouble());
                self.await_order().await;
                continue;
            }
            match self.serve().await {
                Ok(Next::Restart) => {}
                Ok(Next::Finish) => self.settle(Ok(())).await,
                Err(pause) if pause.cause == Cause::Lake && self.topic.shared.ends.is_none() => {
                    self.spill.report(pause.cause, format_args!("{pause}; until then, files are smaller"));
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
            self.pending = Some(next_order(&mut self.orders).await);
        }
    }

    /// Tells the supervisor that there is no more to do with these partitions.
    async fn settle(&mut self, outcome: Result<(), Pause>) {
        let _ = self.news.send(News::Settled { topic: self.topic.name.clone(), orders: self.orders_obeyed, outcome });
        self.await_order().await;
    }

    async fn serve(&mut self) -> Result<Next, Pause> {
        let topic = self.topic.clone();
        let open = || opening::open(&topic.shared.pipeline, &topic.name, &self.owned, self.seen.is_some());
        let log = tokio::select! {
            log = async { persist!(topic.attempts(Cause::Kafka), open()) } => log?,
            order = next_order(&mut self.orders) => {
                self.pending = Some(order);
                return Ok(Next::Restart);
            }
        };
        self.paused.clear();
        topic.rejections.store(0, Ordering::Relaxed);
        let mut committer = Committer::new(topic, log, self.owned.clone());
        let next = self.follow(&mut committer).await;
        self.seen = Some(committer.manifest().clone());
        next
    }

    async fn follow(&mut self, committer: &mut Committer) -> Result<Next, Pause> {
        let topic = self.topic.clone();
        let mut session = Session::start(&topic, &self.owned, committer.manifest());
        let shortest = topic.settings().roll.age.clamp(PASS.0, PASS.1);
        let interval = || shortest.max(PASS_PER_TOPIC * topic.shared.board.topic_count() as u32);
        let mut next_pass = Instant::now() + interval().mul_f64(fastrand::f64());
        let ending = loop {
            let batch = tokio::select! {
                biased;
                order = next_order(&mut self.orders) => {
                    self.pending = Some(order);
                    break None;
                }
                () = sleep_until(next_pass) => {
                    committer.pass().await?;
                    if !session.follows(committer.manifest()).await {
                        tracing::info!(topic = &*topic.name, "another writer has moved the log; reading on from there");
                        return Ok(Next::Restart);
                    }
                    let batch = watermark::for_idle_partitions(&topic, &session, committer.manifest()).await;
                    next_pass = Instant::now() + interval().mul_f64(1.0 - fastrand::f64() / 4.0);
                    batch
                }
                event = session.next_event() => match event {
                    Event::RollIsDue => session.roll().await?,
                    Event::Ended(Ending::Broken(pause)) => return Err(pause),
                    Event::Ended(ending) => break Some(ending),
                },
            };
            let has_files = batch.as_ref().is_some_and(|batch| batch.paths().next().is_some());
            if committer.commit(batch).await? == Outcome::Stale {
                return Ok(Next::Restart);
            }
            if has_files {
                self.spill.clear();
            }
        };
        session.stop().await;
        if committer.commit(session.roll().await?).await? == Outcome::Stale {
            return Ok(Next::Restart);
        }
        if let Some(Ending::Finished) = ending {
            committer.commit(watermark::for_idle_partitions(&topic, &session, committer.manifest()).await).await?;
        }
        self.conclude(ending).await
    }

    async fn conclude(&mut self, ending: Option<Ending>) -> Result<Next, Pause> {
        let command = self.topic.shared.pipeline.offsets_command(&self.topic.name);
        match ending {
            None => Ok(Next::Restart),
            Some(Ending::Finished) => Ok(Next::Finish),
            Some(Ending::Paused(pause) | Ending::Broken(pause)) => Err(pause),
            Some(Ending::OutOfRange { partition, reason, .. }) if reason.contains("truncation") => {
                let text = format!(
                    "Kafka has replaced messages of partition {partition} that were already read ({reason}). To read \
                     the new ones, run `{command} --partition {partition} --to OFFSET` with the broker's end offset there"
                );
                Err(Pause::new(Cause::Corrupt, text))
            }
            // Opening the topic again finds out what is missing.
            Some(Ending::OutOfRange { .. }) => {
                sleep(REST / 10).await;
                Ok(Next::Restart)
            }
            Some(Ending::Corrupt { partition, offset, reason }) => {
                let reads =
                    if (self.corrupt.0, self.corrupt.1) == (partition, offset) { self.corrupt.2 + 1 } else { 1 };
                self.corrupt = (partition, offset, reads);
                if reads < CORRUPT_READS {
                    return Ok(Next::Restart);
                }
                Err(corrupt::pause(&self.topic, partition, offset, &reason).await)
            }
        }
    }

    /// Returns when it is worth opening the topic again.
    async fn rest(&mut self, cause: Cause) {
        let pipeline = &self.topic.shared.pipeline;
        let place = |manifest: &Manifest| {
            (manifest.epoch, self.owned.iter().map(|&id| manifest.next(id.into())).collect::<Vec<_>>())
        };
        // Opening does not find these, so only new offsets can end them; else it takes a restart with new settings.
        let needs_new_offsets = matches!(cause, Cause::Schema | Cause::Rejections | Cause::Corrupt);
        let moved = async {
            loop {
                sleep(REST).await;
                let now = pipeline.lake.peek(&pipeline.log_name(&self.topic.name)).await.ok().flatten();
                if !needs_new_offsets || now.is_some_and(|now| Some(place(&now)) != self.seen.as_ref().map(place)) {
                    break;
                }
            }
        };
        tokio::select! {
            () = moved => {}
            order = next_order(&mut self.orders), if self.pending.is_none() => self.pending = Some(order),
            () = async {}, if self.pending.is_some() => {}
        }
    }
}

async fn next_order(orders: &mut mpsc::UnboundedReceiver<Order>) -> Order {
    match orders.recv().await {
        Some(order) => order,
        None => std::future::pending().await,
    }
}
