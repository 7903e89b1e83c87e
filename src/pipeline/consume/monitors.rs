//! Two background tasks, which look things up from time to time for all of a member's topics together.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use tokio::sync::watch;

use super::member_context::MemberContext;
use crate::error::Backoff;
use crate::pipeline::Pipeline;
use crate::source::kafka::{OffsetListing, OffsetSpec, Partitions};
use crate::telemetry::{Cause, Health, ProblemGuard, meters};

/// How often the end offsets are listed. With many topics that is done less often.
const ENDS_INTERVAL: Duration = Duration::from_secs(5);
const ENDS_INTERVAL_PER_TOPIC: Duration = Duration::from_millis(30);
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(1);
/// Markers are looked after about as often as files roll, within these bounds, and less often with many logs.
const MIN_MARKERS_INTERVAL: Duration = Duration::from_secs(1);
const MAX_MARKERS_INTERVAL: Duration = Duration::from_secs(60);
const MARKERS_INTERVAL_PER_LOG: Duration = Duration::from_millis(600);

/// Keeps the end offsets fresh for the lag metric. That also shows whether Kafka and each partition can be reached.
pub(crate) async fn follow_ends(
    shared: Arc<MemberContext>,
    mut assigned: watch::Receiver<Partitions>,
) {
    let health = &shared.health;
    let mut kafka_problem = health.problem_guard(None);
    let mut topic_problems = BTreeMap::new();
    let mut retries = Backoff::new(FIRST_RETRY_DELAY, ENDS_INTERVAL);
    loop {
        let partitions = assigned.borrow_and_update().clone();
        meters::note_buffered(shared.pipeline.lake.buffered());
        let delay = match list_written_ends(&shared.pipeline, &partitions).await {
            Ok(listing) => {
                report_outages(health, &listing, &mut topic_problems);
                for (topic, ends) in listing.offsets {
                    health.set_ends(&topic, ends);
                }
                kafka_problem.clear();
                retries.reset();
                ENDS_INTERVAL.max(ENDS_INTERVAL_PER_TOPIC * partitions.len() as u32)
            }
            Err(error) => {
                kafka_problem.report(Cause::Kafka, &error);
                retries.next_delay()
            }
        };
        let _ = tokio::time::timeout(delay, assigned.changed()).await;
    }
}

async fn list_written_ends(
    pipeline: &Pipeline,
    partitions: &Partitions,
) -> anyhow::Result<OffsetListing> {
    if partitions.is_empty() && pipeline.topics().await?.is_empty() {
        bail!("no topic matches {} yet", pipeline.patterns().join(", "));
    }
    let cluster = &pipeline.cluster;
    cluster
        .available_offsets(partitions, OffsetSpec::Written)
        .await
}

/// Keeps a problem in `problems` for each topic that has a partition offline.
fn report_outages(
    health: &Health,
    listing: &OffsetListing,
    problems: &mut BTreeMap<String, ProblemGuard>,
) {
    let outages: BTreeMap<&str, String> = listing.outages().collect();
    let recovered = problems.extract_if(.., |topic, _| !outages.contains_key(topic.as_str()));
    for (_, mut problem) in recovered {
        problem.clear();
    }
    for (topic, outage) in outages {
        problems
            .entry(topic.to_owned())
            .or_insert_with(|| health.problem_guard(Some(&topic.into())))
            .report(Cause::Kafka, outage);
    }
}

/// Does what `_SUCCESS` markers need beyond any one topic: it follows Debezium's connectors, and marks the days that
/// loads have filled.
pub(crate) async fn follow_markers(shared: Arc<MemberContext>) {
    let streams = shared.pipeline.streams.iter();
    let shortest_age = streams.map(|stream| stream.roll.age).min();
    let interval = shortest_age
        .unwrap_or_default()
        .clamp(MIN_MARKERS_INTERVAL, MAX_MARKERS_INTERVAL);
    let mut logs_read = 0;
    loop {
        tokio::time::sleep(interval.max(MARKERS_INTERVAL_PER_LOG * logs_read as u32)).await;
        match update_markers(&shared).await {
            Ok(count) => logs_read = count,
            Err(error) => tracing::warn!(
                "the `_SUCCESS` markers are late, and will be tried again: {error:#}"
            ),
        }
    }
}

/// Returns how many logs it has read.
async fn update_markers(shared: &MemberContext) -> anyhow::Result<usize> {
    let pipeline = &shared.pipeline;
    let topic_logs = shared.debezium.refresh(pipeline).await?;
    let load_logs = pipeline
        .lake
        .markers()
        .write_for_loads(&pipeline.name)
        .await?;
    Ok(topic_logs + load_logs)
}
