//! `--until-end`: where the end is, and whether the lake has reached it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use futures::{StreamExt, stream};

use super::commit::write_markers;
use super::{MemberContext, watermark};
use crate::error::ErrorKind;
use crate::lake::LakeLog;
use crate::pipeline::Pipeline;
use crate::source::kafka::{OffsetListing, OffsetSpec, Offsets, Partitions};

const DELETION_CHECK: Duration = Duration::from_secs(3);
const LOGS_AT_ONCE: usize = 16;

/// A run with an end fails at once if a service is down when it starts. It leaves out a partition that is offline.
pub async fn ends(pipeline: &Pipeline) -> anyhow::Result<OffsetListing> {
    let topics = pipeline.topics().await?;
    if topics.is_empty() {
        return Err(ErrorKind::Settings.because(format_args!(
            "no topic matches {}",
            pipeline.patterns().join(", ")
        )));
    }
    pipeline.lake.pipelines().await?;
    pipeline
        .cluster
        .available_offsets(&topics, OffsetSpec::End)
        .await
}

/// Calls `deleted` for each topic that is gone, or has lost partitions by being made again. Its end would never come.
pub async fn watch_for_deletions(shared: Arc<MemberContext>, deleted: impl Fn(String)) {
    let mut ends = shared.ends.clone().unwrap_or_default();
    loop {
        tokio::time::sleep(DELETION_CHECK).await;
        let Ok(topics) = shared.pipeline.topics().await else {
            continue;
        };
        let gone = ends.extract_if(.., |topic, ends| {
            topics
                .get(topic)
                .is_none_or(|partitions| ends.keys().any(|id| !partitions.contains(id)))
        });
        gone.for_each(|(topic, _)| deleted(topic));
    }
}

/// Fails if any of these topics was deleted before it had landed.
pub async fn verify_deleted(
    MemberContext { pipeline, ends, .. }: &MemberContext,
    deleted: &BTreeSet<String>,
) -> anyhow::Result<()> {
    for (topic, ends) in ends
        .iter()
        .flatten()
        .filter(|(topic, _)| deleted.contains(*topic))
    {
        let manifest = pipeline
            .lake
            .read_manifest(&pipeline.log_name(topic))
            .await?
            .unwrap_or_default();
        let lost: i64 = ends
            .iter()
            .map(|(&partition, end)| (end - manifest.state.next(partition.into())).max(0))
            .sum();
        ensure!(
            lost == 0,
            "topic {topic} was deleted during this run, and {lost} of its offsets had not landed"
        );
    }
    Ok(())
}

/// Whether other members have committed the partitions that are not ours. Topics that are done leave `left`.
pub async fn others_are_done(pipeline: &Pipeline, left: &mut Offsets, owned: &Partitions) -> bool {
    for (topic, ends) in left.clone() {
        let is_ours = |partition| {
            owned
                .get(&topic)
                .is_some_and(|owned| owned.contains(partition))
        };
        if ends.keys().all(is_ours) {
            continue;
        }
        // Opening also publishes a commit whose author has died.
        let Ok(Some(log)) = pipeline.lake.open_log(&pipeline.log_name(&topic)).await else {
            return false;
        };
        let is_done = |(&partition, &end): (&i32, &i64)| log.state().next(partition.into()) >= end;
        if ends.iter().all(is_done) {
            left.remove(&topic);
        } else if !ends.iter().all(|entry| is_ours(entry.0) || is_done(entry)) {
            return false;
        }
    }
    true
}

/// Watermarks and markers wait for other topics, and one that finished early has not seen the others finish.
pub async fn mark(shared: &MemberContext) {
    let MemberContext {
        pipeline,
        ends,
        connectors,
        ..
    } = shared;
    let late = |error: anyhow::Error| {
        tracing::warn!("the `_SUCCESS` markers are left to the next run: {error:#}")
    };
    connectors
        .refresh(pipeline)
        .await
        .map(drop)
        .unwrap_or_else(late);
    let logs = stream::iter(ends.iter().flatten()).map(|(topic, ends)| async move {
        let log = pass_idle_partitions(shared, topic, ends.keys().copied().collect()).await;
        Some((topic, log.map_err(late).ok()??))
    });
    let logs: Vec<_> = logs.buffer_unordered(LOGS_AT_ONCE).collect().await;
    pipeline.lake.markers().forget_watermarks().await;
    for (topic, mut log) in logs.into_iter().flatten() {
        while write_markers(&pipeline.lake, topic, &mut log).await {}
    }
    pipeline
        .lake
        .markers()
        .write_for_loads(&pipeline.name)
        .await
        .map(drop)
        .map_err(Into::into)
        .unwrap_or_else(late);
}

async fn pass_idle_partitions(
    shared: &MemberContext,
    topic: &str,
    partitions: Vec<i32>,
) -> anyhow::Result<Option<LakeLog>> {
    let Some(mut log) = shared
        .pipeline
        .lake
        .open_log(&shared.pipeline.log_name(topic))
        .await?
    else {
        return Ok(None);
    };
    if let Some(mut batch) =
        watermark::for_idle_partitions(shared, topic, partitions, log.manifest()).await
    {
        log.commit(&mut batch).await?;
    }
    Ok(Some(log))
}
