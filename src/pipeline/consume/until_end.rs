//! `--until-end`: where the end is, whether the lake has reached it, and what is left to do when it has.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use futures::{StreamExt, stream};

use super::commit::warn_of_failed_markers;
use super::idle_watermark;
use super::member_context::MemberContext;
use crate::error::ErrorKind;
use crate::pipeline::Pipeline;
use crate::pipeline::writer::{LakeWriter, MarkerDuty, ONE_ATTEMPT};
use crate::source::kafka::{OffsetListing, OffsetSpec, Offsets, Partitions};

const DELETION_CHECK_INTERVAL: Duration = Duration::from_secs(3);
const MAX_CONCURRENT_LOGS: usize = 16;

/// Lists the offsets at which to stop. It fails at once if Kafka or the lake is down, and leaves out a partition that
/// is offline.
pub(crate) async fn list_ends(pipeline: &Pipeline) -> anyhow::Result<OffsetListing> {
    let topics = pipeline.topics().await?;
    if topics.is_empty() {
        return Err(ErrorKind::Settings.because(format_args!(
            "no topic matches {}",
            pipeline.patterns().join(", ")
        )));
    }
    // Only the failure of this call matters: later calls would wait for a lake that is down.
    pipeline.lake.pipelines().await?;
    let cluster = &pipeline.cluster;
    cluster.available_offsets(&topics, OffsetSpec::End).await
}

/// Calls `on_deletion` for each topic that is gone, or has lost partitions by being made again. Its end would never
/// come.
pub(crate) async fn watch_for_deletions(shared: Arc<MemberContext>, on_deletion: impl Fn(String)) {
    let mut watched = shared.ends.clone().unwrap_or_default();
    loop {
        tokio::time::sleep(DELETION_CHECK_INTERVAL).await;
        let Ok(existing) = shared.pipeline.topics().await else {
            continue;
        };
        let deleted = watched.extract_if(.., |topic, ends| match existing.get(topic) {
            Some(partitions) => ends.keys().any(|id| !partitions.contains(id)),
            None => true,
        });
        for (topic, _) in deleted {
            on_deletion(topic);
        }
    }
}

/// Fails if any of these topics was deleted before it had landed.
pub(crate) async fn ensure_landed(
    shared: &MemberContext,
    deleted_topics: &BTreeSet<String>,
) -> anyhow::Result<()> {
    let pipeline = &shared.pipeline;
    for (topic, ends) in shared.ends.iter().flatten() {
        if !deleted_topics.contains(topic) {
            continue;
        }
        let name = pipeline.log_name(topic);
        let manifest = pipeline.lake.read_manifest(&name).await?;
        let manifest = manifest.unwrap_or_default();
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

/// Whether other members have committed the partitions that are not `assigned` to this one. A topic that is found
/// complete is removed from `unreached`, so that its log is not read again.
pub(crate) async fn others_are_done(
    pipeline: &Pipeline,
    unreached: &mut Offsets,
    assigned: &Partitions,
) -> bool {
    for (topic, mut ends) in unreached.clone() {
        let ours = assigned.get(&topic);
        let is_ours = |partition: &i32| ours.is_some_and(|ours| ours.contains(partition));
        if ends.keys().all(is_ours) {
            continue;
        }
        // Opening also publishes a commit whose author has died.
        let Ok(Some(log)) = pipeline.lake.open_log(&pipeline.log_name(&topic)).await else {
            return false;
        };
        ends.retain(|&partition, end| log.manifest().state.next(partition.into()) < *end);
        if ends.is_empty() {
            unreached.remove(&topic);
        } else if !ends.keys().all(is_ours) {
            return false;
        }
    }
    true
}

/// Moves watermarks and writes `_SUCCESS` markers once more. They depend on other topics, and a topic that finished
/// early has not seen the others finish.
pub(crate) async fn write_final_markers(shared: &MemberContext) {
    let pipeline = &shared.pipeline;
    if let Err(error) = shared.debezium.refresh(pipeline).await {
        warn_of_late_markers(error);
    }
    let updates = stream::iter(shared.ends.iter().flatten()).map(|(topic, ends)| async move {
        let partitions = ends.keys().copied().collect();
        let writer = commit_idle_watermarks(shared, topic, partitions).await;
        (topic, writer)
    });
    let updates = updates.buffer_unordered(MAX_CONCURRENT_LOGS);
    let writers: Vec<_> = updates.collect().await;
    pipeline.lake.markers().forget_watermarks().await;
    for (topic, writer) in writers {
        match writer {
            Ok(Some(writer)) => {
                if let Err(error) = writer.finish().await {
                    warn_of_failed_markers(topic, &error);
                }
            }
            Ok(None) => {}
            Err(error) => warn_of_late_markers(error),
        }
    }
    if let Err(error) = pipeline
        .lake
        .markers()
        .write_for_loads(&pipeline.name)
        .await
    {
        warn_of_late_markers(error.into());
    }
}

fn warn_of_late_markers(error: anyhow::Error) {
    tracing::warn!("the `_SUCCESS` markers are left to the next run: {error:#}");
}

/// Returns the writer of the topic's log, if the topic has one.
async fn commit_idle_watermarks(
    shared: &MemberContext,
    topic: &str,
    partitions: Vec<i32>,
) -> anyhow::Result<Option<LakeWriter>> {
    let pipeline = &shared.pipeline;
    let Some(log) = pipeline.lake.open_log(&pipeline.log_name(topic)).await? else {
        return Ok(None);
    };
    let mut writer = LakeWriter::new(&pipeline.lake, log, MarkerDuty::AtFinish, None, ONE_ATTEMPT);
    let batch = idle_watermark::batch_for(shared, topic, partitions, writer.manifest()).await;
    if let Some(mut batch) = batch {
        writer.commit(&mut batch).await?;
    }
    Ok(Some(writer))
}
