//! Opens a topic's log, and makes sure that Kafka can go on from where the log stands.
//!
//! `status`, `check`, `audit` and `offsets` make the same checks without opening the log, and show the same messages.

use std::collections::{BTreeMap, BTreeSet};

use super::pause::{Pause, PauseKind};
use crate::error::ErrorKind;
use crate::lake::{LakeLog, LakeManifest};
use crate::pipeline::Pipeline;
use crate::source::kafka::{OffsetSpec, by_topic};

/// A topic's log from which Kafka can go on.
pub(crate) struct ResumableLog {
    pub log: LakeLog,
    /// The first offset that Kafka has of each partition, apart from those that are offline.
    pub earliest: BTreeMap<i32, i64>,
}

/// Makes one attempt to open the log. A new log is started only if nothing shows that there has been one before:
/// neither the group's offsets, nor `had_log`, which is what the caller remembers.
pub(crate) async fn open_log(
    pipeline: &Pipeline,
    topic: &str,
    owned: &BTreeSet<i32>,
    had_log: bool,
) -> anyhow::Result<ResumableLog> {
    let Pipeline { lake, cluster, .. } = pipeline;
    let name = pipeline.log_name(topic);
    let mut partitions = cluster.partitions(topic).await?;
    partitions.extend(owned);
    let topic_id = cluster.topic_id(topic).await?;
    let mut log = match lake.open_log(&name).await? {
        Some(log) => log,
        None => match describe_group_offsets(pipeline, topic, &partitions).await? {
            None if !had_log => lake.open_or_create_log(&name, topic_id.clone()).await?,
            // Another member may have just started the log, and told the group.
            place => lake
                .open_log(&name)
                .await?
                .ok_or_else(|| lost_log_pause(pipeline, topic, place))?,
        },
    };
    if let Some(pause) = pause_if_id_differs(pipeline, topic, log.manifest(), topic_id.as_deref()) {
        return Err(pause.into());
    }
    let earliest = cluster
        .available_offsets(&by_topic(topic, &partitions), OffsetSpec::Earliest)
        .await?
        .take(topic);
    let add_what_is_new = |manifest: &mut LakeManifest| {
        // The brokers may have given no id when the log was started.
        let takes_id = manifest.state.topic_id.is_none() && topic_id.is_some();
        manifest.state.topic_id = manifest.state.topic_id.take().or_else(|| topic_id.clone());
        manifest.state.add_partitions(&partitions, &earliest) || takes_id
    };
    if add_what_is_new(&mut log.manifest().clone()) {
        log.amend(add_what_is_new).await?;
    }
    ensure_nothing_is_lost(pipeline, topic, owned, log.manifest(), &earliest)?;
    Ok(ResumableLog { log, earliest })
}

/// Checks a topic that has no log. It fails if the group's offsets show that there has been one.
pub(crate) async fn verify_never_read(
    pipeline: &Pipeline,
    topic: &str,
    partitions: &BTreeSet<i32>,
) -> anyhow::Result<()> {
    match describe_group_offsets(pipeline, topic, partitions).await? {
        None => Ok(()),
        place => Err(lost_log_pause(pipeline, topic, place).into()),
    }
}

/// Says in words where the group's offsets stand. Returns `None` if the group has none for the topic.
async fn describe_group_offsets(
    pipeline: &Pipeline,
    topic: &str,
    partitions: &BTreeSet<i32>,
) -> anyhow::Result<Option<String>> {
    let offsets = pipeline
        .cluster
        .group_offsets(&by_topic(topic, partitions))
        .await?;
    Ok(offsets.get(topic).and_then(|offsets| {
        describe_partitions(offsets, |_, offset| Some(format!("offset {offset}")))
    }))
}

fn lost_log_pause(pipeline: &Pipeline, topic: &str, place: Option<String>) -> Pause {
    let name = &pipeline.name;
    let command = pipeline.offsets_command(topic);
    let read = place.map_or("before".into(), |place| format!("up to {place}"));
    let text = format!(
        "the group {name} has read this topic {read}, but {} has no commit log for it. If `_state` was moved, move it \
         back. Otherwise say where to go on: `{command} --to group:{name}` keeps the group's place, and `--to earliest` \
         lands everything again",
        pipeline.lake.root()
    );
    Pause::new(ErrorKind::DamagedState, text)
}

/// Fails, naming the way out, if a member could not go on from `manifest`. It writes nothing, and cannot judge a
/// partition that is offline.
pub(crate) async fn verify_resumable(
    pipeline: &Pipeline,
    topic: &str,
    partitions: &BTreeSet<i32>,
    manifest: &LakeManifest,
) -> anyhow::Result<()> {
    if let Some(pause) = recreation_pause(pipeline, topic, manifest).await? {
        return Err(pause.into());
    }
    let cluster = &pipeline.cluster;
    let asked = by_topic(topic, partitions);
    let earliest = cluster
        .available_offsets(&asked, OffsetSpec::Earliest)
        .await?
        .take(topic);
    let mut manifest = manifest.clone();
    manifest.state.add_partitions(partitions, &earliest);
    ensure_nothing_is_lost(pipeline, topic, partitions, &manifest, &earliest)?;
    let ends = cluster
        .available_offsets(&asked, OffsetSpec::Written)
        .await?
        .take(topic);
    let next = |partition: i32| manifest.state.next(partition.into());
    let ahead = describe_partitions(&ends, |partition, end| {
        (next(partition) > end).then(|| format!("offsets {end} to {}", next(partition) - 1))
    });
    if let Some(ahead) = ahead {
        let text = format!(
            "the lake is ahead of Kafka, which no longer has {ahead}: the topic was truncated or re-created. `lakefeed \
             run` finds the offset to go on from, and names it"
        );
        return Err(Pause::new(PauseKind::Recreated, text).into());
    }
    Ok(())
}

/// Fails if one of `partitions` was truncated, or if retention has removed messages that have not landed.
fn ensure_nothing_is_lost(
    pipeline: &Pipeline,
    topic: &str,
    partitions: &BTreeSet<i32>,
    manifest: &LakeManifest,
    earliest: &BTreeMap<i32, i64>,
) -> Result<(), Pause> {
    for &partition in partitions {
        if let Some(at) = manifest
            .state
            .partitions
            .get(&partition.into())
            .and_then(|progress| progress.truncated_at)
        {
            return Err(truncation_pause(pipeline, topic, manifest, partition, at));
        }
    }
    let lost = describe_partitions(earliest, |partition, earliest| {
        let next = manifest.state.next(partition.into());
        (next < earliest && partitions.contains(&partition))
            .then(|| format!("offsets {next} to {}", earliest - 1))
    });
    let Some(lost) = lost else { return Ok(()) };
    let text = format!(
        "Kafka's retention has removed messages that were never landed: {lost}. To go on without them, run \
         `{} --accept-gap`, and reload the table from its source",
        pipeline.offsets_command(topic)
    );
    Err(Pause::new(PauseKind::Retention, text))
}

/// The pause for a partition whose log, from offset `at` on, is not the one that was read.
pub(crate) fn truncation_pause(
    pipeline: &Pipeline,
    topic: &str,
    manifest: &LakeManifest,
    partition: i32,
    at: i64,
) -> Pause {
    let text = format!(
        "Kafka has lost offsets {at} to {} of partition {partition}, which had landed, and gives them to new messages: \
         its log was truncated, as by an unclean election, or the topic was made again. To land the new ones, run \
         `{} --partition {partition} --to {at}`. The rows of the lost ones stay",
        manifest.state.next(partition.into()) - 1,
        pipeline.offsets_command(topic)
    );
    Pause::new(PauseKind::Recreated, text)
}

/// Returns a pause if Kafka's topic of this name is not the one that `manifest` has read.
pub(crate) async fn recreation_pause(
    pipeline: &Pipeline,
    topic: &str,
    manifest: &LakeManifest,
) -> anyhow::Result<Option<Pause>> {
    if manifest.state.topic_id.is_none() {
        return Ok(None);
    }
    let id = pipeline.cluster.topic_id(topic).await?;
    Ok(pause_if_id_differs(
        pipeline,
        topic,
        manifest,
        id.as_deref(),
    ))
}

fn pause_if_id_differs(
    pipeline: &Pipeline,
    topic: &str,
    manifest: &LakeManifest,
    id: Option<&str>,
) -> Option<Pause> {
    let old = manifest.state.topic_id.as_deref()?;
    let new = id.filter(|&new| new != old)?;
    let landed = manifest
        .state
        .partitions
        .iter()
        .map(|(id, progress)| format!("offset {} of partition {id}", progress.next));
    let text = format!(
        "the topic was deleted and re-created: its id was {old} and is {new}. The old one had landed up to {}. To read \
         the new one from its start, run `{} --to earliest`",
        join_briefly(landed.collect()),
        pipeline.offsets_command(topic)
    );
    Some(Pause::new(PauseKind::Recreated, text))
}

/// Lists the partitions for which `range` gives a text, as in "offset 7 of partition 0, offset 9 of partition 1".
fn describe_partitions(
    offsets: &BTreeMap<i32, i64>,
    range: impl Fn(i32, i64) -> Option<String>,
) -> Option<String> {
    let ranges = offsets
        .iter()
        .filter_map(|(&id, &offset)| Some(format!("{} of partition {id}", range(id, offset)?)));
    let ranges: Vec<String> = ranges.collect();
    (!ranges.is_empty()).then(|| join_briefly(ranges))
}

fn join_briefly(mut items: Vec<String>) -> String {
    const SHOWN: usize = 12;
    if items.len() > SHOWN {
        let more = items.split_off(SHOWN).len();
        items.push(format!("and {more} more partitions"));
    }
    items.join(", ")
}
