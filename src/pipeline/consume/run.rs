//! Starts a member's threads and tasks, and stops them in the right order.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Semaphore;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::assignment::RevokeAck;
use super::attempts::Attempts;
use super::debezium_progress::DebeziumProgress;
use super::fetch_thread::FetchHandle;
use super::member_context::{MemberContext, StreamContext};
use super::qlik_metadata::QlikProgress;
use super::supervisor::{Supervisor, SupervisorEvent};
use super::topic_context::CALLS_ALLOWANCE;
use super::topic_state::RunMode;
use super::until_end;
use crate::error::{ErrorKind, RetryPolicy};
use crate::pipeline::{Pipeline, definition, rules};
use crate::source::kafka::{Fetcher, GroupChange, GroupMember, MemberState, OffsetListing};
use crate::telemetry::{Cause, Health, Liveness};

/// The whole group waits this long for a revoked partition's commit. A commit that is later races the next owner's,
/// which the log settles like any other race.
const REVOKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the metastore may take to catch up, after `--until-end` has finished and after any other stop.
const METASTORE_TIMEOUT_AT_END: Duration = Duration::from_secs(30);
const METASTORE_TIMEOUT_AT_STOP: Duration = Duration::from_secs(3);
/// One fetch thread cannot keep more workers busy than this.
const MAX_WORKER_THREADS: usize = 8;
const MAX_CONCURRENT_COMMITS: usize = 16;
/// librdkafka's queue, and the messages on their way from it to the workers, each get `lake.memory` divided by this.
const FETCH_MEMORY_DIVISOR: usize = 8;
/// Less would starve the workers, and more would leave the processor's cache before it is read.
const MIN_FETCH_MEMORY: usize = 1 << 20;
const MAX_FETCH_MEMORY: usize = 4 << 20;

/// Runs a member until `stop` completes, or in [`RunMode::UntilEnd`] until the lake has all that Kafka had at the
/// start.
pub(crate) async fn run(
    pipeline: Pipeline,
    health: Health,
    mode: RunMode,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let mut stop = std::pin::pin!(stop);
    let starting = health.watchdog.watch("starting");
    let preparing = prepare(&pipeline, &health, &starting, mode);
    let (streams, ends) = tokio::select! {
        prepared = starting.allowing(CALLS_ALLOWANCE, preparing) => prepared?,
        () = &mut stop => return outcome_of_stop(mode),
    };
    starting.end();
    let all_online = ends.as_ref().map_or(Ok(()), OffsetListing::ensure_whole);

    let (events, mut inbox) = unbounded_channel();
    let fetch = spawn_fetch_thread(&pipeline, &health, events.clone())?;
    let (group, group_thread) = spawn_group_thread(&pipeline, &health, events.clone())?;
    let worker_runtime = build_worker_runtime()?;
    let shared = Arc::new(MemberContext {
        streams,
        group,
        fetch,
        metastore: pipeline.spawn_metastore_sync(),
        health,
        debezium: DebeziumProgress::default(),
        commit_turns: Semaphore::new(MAX_CONCURRENT_COMMITS),
        ends: ends.map(|listing| listing.offsets),
        io_runtime: Handle::current(),
        worker_runtime: worker_runtime.handle().clone(),
        pipeline,
    });

    let mut supervisor = Supervisor::start(shared.clone(), events);
    let (outcome, was_stopped) = tokio::select! {
        outcome = supervisor.run(&mut inbox) => (outcome, false),
        () = stop => (outcome_of_stop(mode), true),
    };

    // This answers the revocations that are still queued, so the group thread does not wait for them.
    drop(inbox);
    let committed = supervisor.commit_and_stop().await;
    shared.group.leave();
    worker_runtime.shutdown_background();
    let _ = tokio::task::spawn_blocking(move || group_thread.join()).await;
    shared.health.watchdog.end_all();
    let mut metastore_timeout = METASTORE_TIMEOUT_AT_STOP;
    if mode == RunMode::UntilEnd && !was_stopped && committed.is_ok() {
        until_end::write_final_markers(&shared).await;
        metastore_timeout = METASTORE_TIMEOUT_AT_END;
    }
    definition::wait_for_metastore(shared.metastore.as_ref(), metastore_timeout).await;
    outcome.and(committed)?;
    until_end::ensure_landed(&shared, supervisor.deleted_topics()).await?;
    all_online.context("the partitions that were online have landed")
}

fn outcome_of_stop(mode: RunMode) -> anyhow::Result<()> {
    match mode {
        RunMode::Forever => Ok(()),
        RunMode::UntilEnd => bail!("stopped before the end; what was read is committed"),
    }
}

/// Loads each stream's rules, and for `--until-end` finds the ends. Only a member without an end waits for a service
/// that is down at its start.
async fn prepare(
    pipeline: &Pipeline,
    health: &Health,
    liveness: &Liveness,
    mode: RunMode,
) -> anyhow::Result<(Vec<StreamContext>, Option<OffsetListing>)> {
    let mut streams = Vec::new();
    for stream in &pipeline.streams {
        let load_rules = || rules::prepare(stream, pipeline.registry.as_deref());
        let rules = match mode {
            RunMode::UntilEnd => load_rules().await?,
            RunMode::Forever => {
                let problem = health.problem_guard(None);
                Attempts::new(RetryPolicy::UntilMended, problem, liveness.clone())
                    .run(load_rules)
                    .await
                    .map_err(|pause| ErrorKind::Settings.because(pause))?
            }
        };
        streams.push(StreamContext {
            rules,
            qlik: QlikProgress::default(),
        });
    }
    let ends = match mode {
        RunMode::UntilEnd => Some(until_end::list_ends(pipeline).await?),
        RunMode::Forever => None,
    };
    Ok((streams, ends))
}

fn spawn_fetch_thread(
    pipeline: &Pipeline,
    health: &Health,
    events: UnboundedSender<SupervisorEvent>,
) -> anyhow::Result<FetchHandle> {
    let share = pipeline.lake.memory() / FETCH_MEMORY_DIVISOR;
    let bytes = share.clamp(MIN_FETCH_MEMORY, MAX_FETCH_MEMORY);
    pipeline.lake.set_memory_aside(2 * bytes);
    let fetcher = Fetcher::new(&pipeline.kafka, &pipeline.name, bytes)?;
    let liveness = health.watchdog.watch("fetching");
    FetchHandle::spawn(fetcher, bytes, liveness, move |error| {
        let _ = events.send(SupervisorEvent::Failed(error));
    })
}

fn spawn_group_thread(
    pipeline: &Pipeline,
    health: &Health,
    events: UnboundedSender<SupervisorEvent>,
) -> anyhow::Result<(GroupMember, JoinHandle<()>)> {
    let rebalances = events.clone();
    let on_change = move |change| forward_rebalance(&rebalances, change);
    let topics = pipeline.patterns();
    let group = GroupMember::new(&pipeline.kafka, &pipeline.name, &topics, on_change);
    let member = group.clone();
    let on_poll = report_membership(health);
    let builder = std::thread::Builder::new().name("group".into());
    let thread = builder.spawn(move || {
        if let Err(error) = member.run(on_poll) {
            let _ = events.send(SupervisorEvent::Failed(error));
        }
    })?;
    Ok((group, thread))
}

fn build_worker_runtime() -> std::io::Result<Runtime> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Builder::new_multi_thread()
        .worker_threads(cores.min(MAX_WORKER_THREADS))
        .thread_name("worker")
        .enable_time()
        .build()
}

/// Runs on the group thread, and holds a revocation up until its partitions are committed.
fn forward_rebalance(events: &UnboundedSender<SupervisorEvent>, change: GroupChange) {
    let (ack, wait) = RevokeAck::new();
    let ack = matches!(change, GroupChange::Revoked(_)).then_some(ack);
    // If the supervisor has gone, the event is dropped here, which answers it.
    let _ = events.send(SupervisorEvent::Rebalanced { change, ack });
    wait.is_answered_within(REVOKE_TIMEOUT);
}

/// Returns what the group thread calls after each poll. A refusal by the group shows until the member has joined.
fn report_membership(health: &Health) -> impl FnMut(MemberState) + use<> {
    let health = health.clone();
    let liveness = health.watchdog.watch("the consumer group's loop");
    let mut problem = health.problem_guard(None);
    let mut last_state = MemberState::Polling;
    move |state| {
        liveness.renew();
        if last_state == MemberState::Polling && state == MemberState::AwaitingOldSession {
            problem.report(
                Cause::Kafka,
                "the group still has a member with this `group.instance.id`, whose session must end first",
            );
        } else if health.is_joined() {
            problem.clear();
        }
        last_state = state;
    }
}
