//! Starts a member, passes the group's decisions on to the topics, and stops it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::runtime::{Builder, Handle};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::JoinSet;

use super::attempts::Attempts;
use super::feed::Feeds;
use super::keeper::{Keeper, Order};
use super::pause::Pause;
use super::topic_context::{CALLS_ALLOWANCE, TopicContext};
use super::{MemberContext, Stream, finish, survey};
use crate::pipeline::{Pipeline, definition, rules};
use crate::source::kafka::{Change, Fetcher, Member, MemberState, OffsetListing, Partitions};
use crate::telemetry::{Cause, Health, Liveness, meters};

/// How long a process that is told to stop waits for commits. Missing it loses nothing.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(20);
/// The whole group waits this long for a revoked partition's commit. One that is later races the next owner's, which
/// the log settles like any other.
const REVOKE_TIMEOUT: Duration = Duration::from_secs(10);
const FINISH_CHECK: Duration = Duration::from_millis(500);
/// One fetch thread cannot keep more busy.
const MOST_CORES: usize = 8;
const COMMITS_AT_ONCE: usize = 16;
/// librdkafka's queue, and the messages on their way from it to the lanes, each get this share of `lake.memory`.
const FETCH_SHARE: usize = 8;
/// Less would starve the lanes, and more would leave the processor's cache before it is read.
const FETCH_BYTES: (usize, usize) = (1 << 20, 4 << 20);

type Receipt = crossbeam_channel::Sender<()>;

pub enum News {
    Change(Change, Option<Receipt>),
    /// A topic has done what it can after this many orders.
    Settled {
        topic: Arc<str>,
        orders: u64,
        outcome: Result<(), Pause>,
    },
    /// With `--until-end`, a topic is gone.
    Deleted(String),
    Failed(anyhow::Error),
}

struct Supervisor {
    shared: Arc<MemberContext>,
    news: mpsc::UnboundedSender<News>,
    owned: watch::Sender<Partitions>,
    keepers: BTreeMap<String, Post>,
    tasks: JoinSet<()>,
    joined: bool,
    deleted: BTreeSet<String>,
}

struct Post {
    orders: mpsc::UnboundedSender<Order>,
    orders_sent: u64,
    outcome: Option<Result<(), Pause>>,
}

/// Returns after `stop`, or with `until_end` when the lake has everything that Kafka had at the start.
pub async fn run(
    pipeline: Pipeline,
    health: Health,
    until_end: bool,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let mut stop = std::pin::pin!(stop);
    let starting = health.watchdog.watch("starting");
    let (streams, ends) = tokio::select! {
        prepared = starting.allowing(CALLS_ALLOWANCE, prepare(&pipeline, &health, &starting, until_end)) => prepared?,
        () = &mut stop => return interrupted(until_end),
    };
    starting.end();
    let (news, mut inbox) = mpsc::unbounded_channel();
    let failed =
        |news: mpsc::UnboundedSender<News>| move |error| drop(news.send(News::Failed(error)));
    let fetch_bytes = (pipeline.lake.memory() / FETCH_SHARE).clamp(FETCH_BYTES.0, FETCH_BYTES.1);
    pipeline.lake.set_memory_aside(2 * fetch_bytes);
    let fetcher = Fetcher::new(&pipeline.kafka, &pipeline.name, fetch_bytes)?;
    let feeds = Feeds::spawn(
        fetcher,
        fetch_bytes,
        health.watchdog.watch("fetching"),
        failed(news.clone()),
    )?;
    let member = Member::new(
        &pipeline.kafka,
        &pipeline.name,
        &pipeline.patterns(),
        relay(news.clone()),
    );
    let (attending, alive, on_failure) = (
        member.clone(),
        show_membership(&health),
        failed(news.clone()),
    );
    let group = std::thread::Builder::new()
        .name("group".into())
        .spawn(move || attending.attend(alive).unwrap_or_else(on_failure))?;
    let count = std::thread::available_parallelism()
        .map_or(1, usize::from)
        .min(MOST_CORES);
    let cores = Builder::new_multi_thread()
        .worker_threads(count)
        .thread_name("lane")
        .enable_time()
        .build()?;
    let (io, lanes) = (Handle::current(), cores.handle().clone());
    let (follower, commit_turns) = (
        pipeline.spawn_metastore_sync(),
        Semaphore::new(COMMITS_AT_ONCE),
    );
    let all_online = ends.as_ref().map_or(Ok(()), OffsetListing::ensure_whole);
    let (ends, connectors) = (ends.map(|listing| listing.offsets), Default::default());
    let shared = Arc::new(MemberContext {
        pipeline,
        streams,
        group: member,
        feeds,
        follower,
        health,
        connectors,
        commit_turns,
        ends,
        io,
        cores: lanes,
    });

    let mut supervisor = Supervisor::start(shared.clone(), news);
    let (outcome, is_finished) = tokio::select! {
        outcome = supervisor.serve(&mut inbox) => (outcome, until_end),
        () = stop => (interrupted(until_end), false),
    };
    let deleted = std::mem::take(&mut supervisor.deleted);
    drop(inbox);
    let committed = supervisor.commit_all().await;
    shared.group.leave();
    cores.shutdown_background();
    let _ = tokio::task::spawn_blocking(move || group.join()).await;
    shared.health.watchdog.end_all();
    let is_finished = is_finished && committed.is_ok();
    if is_finished {
        finish::mark(&shared).await;
    }
    definition::wait_for_metastore(
        shared.follower.as_ref(),
        Duration::from_secs(if is_finished { 30 } else { 3 }),
    )
    .await;
    outcome.and(committed)?;
    finish::verify_deleted(&shared, &deleted).await?;
    all_online.context("the partitions that were online have landed")
}

fn interrupted(until_end: bool) -> anyhow::Result<()> {
    if until_end {
        bail!("stopped before the end; what was read is committed")
    } else {
        Ok(())
    }
}

async fn prepare(
    pipeline: &Pipeline,
    health: &Health,
    watch: &Liveness,
    until_end: bool,
) -> anyhow::Result<(Vec<Stream>, Option<OffsetListing>)> {
    let mut streams = Vec::new();
    for stream in &pipeline.streams {
        let prepare = || rules::prepare(stream, pipeline.registry.as_deref());
        let rules = if until_end {
            prepare().await?
        } else {
            let attempts = Attempts::new(
                crate::error::RetryPolicy::UntilMended,
                health.problem_guard(None),
                watch.clone(),
            );
            attempts
                .run(prepare)
                .await
                .map_err(|pause| crate::error::ErrorKind::Settings.because(pause))?
        };
        streams.push(Stream {
            rules,
            siblings: Default::default(),
        });
    }
    Ok((
        streams,
        if until_end {
            Some(finish::ends(pipeline).await?)
        } else {
            None
        },
    ))
}

/// Runs on the group's thread, and holds a revocation up until its partitions are committed.
fn relay(news: mpsc::UnboundedSender<News>) -> impl Fn(Change) {
    move |change| {
        let (receipt, receipts) = crossbeam_channel::bounded(0);
        let receipt = matches!(change, Change::Revoked(_)).then_some(receipt);
        drop(news.send(News::Change(change, receipt)));
        let _ = receipts.recv_timeout(REVOKE_TIMEOUT);
    }
}

/// Runs on the group's thread. A refusal stays on the health for as long as it is repeated.
fn show_membership(health: &Health) -> impl FnMut(MemberState) + use<> {
    let watch = health.watchdog.watch("the consumer group's loop");
    let (mut trouble, mut last_state) = (health.problem_guard(None), MemberState::Polling);
    let health = health.clone();
    move |state| {
        watch.renew();
        match (std::mem::replace(&mut last_state, state), state) {
            (MemberState::Polling, MemberState::AwaitingOldSession) => trouble.report(
                Cause::Kafka,
                "the group still has a member with this `group.instance.id`, whose session must end first",
            ),
            _ if health.is_joined() => trouble.clear(),
            _ => {}
        }
    }
}

impl Supervisor {
    fn start(shared: Arc<MemberContext>, news: mpsc::UnboundedSender<News>) -> Self {
        let (owned, mut tasks) = (watch::Sender::default(), JoinSet::new());
        tasks.spawn(survey::follow_ends(shared.clone(), owned.subscribe()));
        tasks.spawn(survey::follow_markers(shared.clone()));
        if shared.ends.is_some() {
            let news = news.clone();
            tasks.spawn(finish::watch_for_deletions(shared.clone(), move |topic| {
                drop(news.send(News::Deleted(topic)))
            }));
        }
        Self {
            shared,
            news,
            owned,
            keepers: BTreeMap::new(),
            tasks,
            joined: false,
            deleted: BTreeSet::new(),
        }
    }

    async fn serve(&mut self, inbox: &mut mpsc::UnboundedReceiver<News>) -> anyhow::Result<()> {
        let mut left = self.shared.ends.clone();
        loop {
            tokio::select! {
                Some(news) = inbox.recv() => self.hear(news)?,
                Some(ended) = self.tasks.join_next() => ended.context("this is a bug in lakefeed")?,
                () = tokio::time::sleep(FINISH_CHECK), if left.is_some() => {}
            }
            let Some(left) = &mut left else { continue };
            let mut owned = self.owned.borrow().clone();
            owned.retain(|topic, _| !self.deleted.contains(topic));
            left.retain(|topic, _| !self.deleted.contains(topic));
            if (self.joined || left.is_empty())
                && owned.keys().all(|topic| {
                    self.keepers
                        .get(topic)
                        .is_none_or(|post| post.outcome.is_some())
                })
            {
                let outcomes = self
                    .keepers
                    .iter()
                    .filter_map(|(topic, post)| Some((topic, post.outcome.clone()?)));
                outcomes.into_iter().try_for_each(|(topic, outcome)| {
                    outcome.map_err(|pause| pause.into_error(topic))
                })?;
                if finish::others_are_done(&self.shared.pipeline, left, &owned).await {
                    return Ok(());
                }
            }
        }
    }

    fn hear(&mut self, news: News) -> anyhow::Result<()> {
        match news {
            News::Change(change, receipt) => self.rebalance(change, receipt.as_ref()),
            News::Settled {
                topic,
                outcome: Err(pause),
                ..
            } if pause.is_conflict => {
                return Err(pause.into_error(&topic));
            }
            News::Settled {
                topic,
                orders,
                outcome,
            } => {
                if let Some(post) = self
                    .keepers
                    .get_mut(&*topic)
                    .filter(|post| post.orders_sent == orders)
                {
                    post.outcome = Some(outcome);
                }
            }
            News::Deleted(topic) => drop(self.deleted.insert(topic)),
            News::Failed(error) => return Err(error),
        }
        Ok(())
    }

    fn rebalance(&mut self, change: Change, receipt: Option<&Receipt>) {
        let is_gain = matches!(change, Change::Assigned(_));
        let (Change::Assigned(changed) | Change::Revoked(changed)) = change;
        let (topics, partitions) = (
            changed.len(),
            changed
                .values()
                .map(|partitions| partitions.len())
                .sum::<usize>(),
        );
        if partitions > 0 || !self.joined {
            meters::count_rebalance();
            tracing::info!(
                topics,
                partitions,
                "{}",
                if is_gain { "assigned" } else { "revoked" }
            );
        }
        // The member that had these partitions may have died before it had told the metastore.
        if let Some(follower) = self
            .shared
            .follower
            .as_ref()
            .filter(|_| is_gain && partitions > 0)
        {
            follower.rescan();
        }
        self.joined |= is_gain;
        self.shared.health.set_joined(self.joined);
        let mut owned = self.owned.borrow().clone();
        for (topic, changed) in changed {
            let before = owned.remove(&topic).unwrap_or_default();
            let partitions = if is_gain {
                &before | &changed
            } else {
                &before - &changed
            };
            self.order(
                &topic,
                Order {
                    partitions: partitions.clone(),
                    receipt: receipt.cloned(),
                },
            );
            owned
                .extend(Some((topic, partitions)).filter(|(_, partitions)| !partitions.is_empty()));
        }
        self.owned.send_replace(owned);
    }

    fn order(&mut self, name: &str, order: Order) {
        if !self.keepers.contains_key(name) {
            // The group may assign what another member's settings name.
            let Some(topic) = TopicContext::new(&self.shared, name) else {
                return;
            };
            let (orders, inbox) = mpsc::unbounded_channel();
            self.tasks
                .spawn(Keeper::new(topic, inbox, self.news.clone()).run());
            self.keepers.insert(
                name.to_owned(),
                Post {
                    orders,
                    orders_sent: 0,
                    outcome: None,
                },
            );
        }
        if let Some(post) = self.keepers.get_mut(name) {
            (post.orders_sent, post.outcome) = (post.orders_sent + 1, None);
            drop(post.orders.send(order));
        }
    }

    async fn commit_all(mut self) -> anyhow::Result<()> {
        self.shared.health.set_joined(false);
        let (receipt, receipts) = crossbeam_channel::bounded(0);
        for post in self.keepers.values() {
            drop(post.orders.send(Order {
                partitions: Default::default(),
                receipt: Some(receipt.clone()),
            }));
        }
        drop(receipt);
        let waited =
            tokio::task::spawn_blocking(move || receipts.recv_timeout(COMMIT_TIMEOUT)).await?;
        self.tasks.shutdown().await;
        if waited.is_err_and(|error| error.is_timeout()) {
            bail!(
                "could not commit within {COMMIT_TIMEOUT:?}; nothing is lost, and the next run reads those messages again"
            );
        }
        Ok(())
    }
}
