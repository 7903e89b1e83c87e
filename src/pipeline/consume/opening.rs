//! Opens a topic's log, and makes sure that Kafka can go on from where it stands.

use std::collections::{BTreeMap, BTreeSet};

use super::pause::Pause;
use crate::lake::{Log, Manifest};
use crate::pipeline::Pipeline;
use crate::source::kafka::{Point, by_topic};
use crate::telemetry::Cause;

/// One attempt. A log is started only if nothing shows that there has been one: `had_log` is the caller's own memory.
pub async fn open(pipeline: &Pipeline, topic: &str, owned: &BTreeSet<i32>, had_log: bool) -> anyhow::Result<Log> {
    let (lake, cluster, name) = (&pipeline.lake, &pipeline.cluster, pipeline.log_name(topic));
    let mut partitions = cluster.partitions(topic).await?;
    partitions.extend(owned);
    let mut log = match lake.log(&name).await? {
        Some(log) => log,
        None => match group_place(pipeline, topic, &partitions).await? {
            None if !had_log => lake.create_log(&name, cluster.topic_id(topic).await?).await?,
            // Another member may have just started the log, and told the group.
            place => lake.log(&name).await?.ok_or_else(|| lost_log(pipeline, topic, place))?,
        },
    };
    verify(pipeline, topic, owned, log.manifest()).await?;
    partitions.retain(|&partition| !log.manifest().partitions.contains_key(&partition.into()));
    if !partitions.is_empty() {
        let earliest = cluster.topic_offsets(topic, &partitions, Point::Earliest).await?;
        log.start(&earliest.into_iter().map(|(partition, offset)| (partition.into(), offset)).collect()).await?;
    }
    Ok(log)
}

/// For a topic without a log: fails if the group shows that there has been one.
pub async fn verify_unread(pipeline: &Pipeline, topic: &str, partitions: &BTreeSet<i32>) -> anyhow::Result<()> {
    match group_place(pipeline, topic, partitions).await? {
        None => Ok(()),
        place => Err(lost_log(pipeline, topic, place).into()),
    }
}

/// Where the group's offsets stand, in words.
async fn group_place(pipeline: &Pipeline, topic: &str, partitions: &BTreeSet<i32>) -> anyhow::Result<Option<String>> {
    let offsets = pipeline.cluster.group_offsets(&by_topic(topic, partitions)).await?;
    Ok(offsets.get(topic).and_then(|offsets| describe(offsets, |_, offset| Some(format!("offset {offset}")))))
}

fn lost_log(pipeline: &Pipeline, topic: &str, place: Option<String>) -> Pause {
    let (name, command) = (&pipeline.name, pipeline.offsets_command(topic));
    let read = place.map_or("before".into(), |place| format!("up to {place}"));
    let text = format!(
        "the group {name} has read this topic {read}, but {} has no commit log for it. If `_state` was moved, move it \
         back. Otherwise say where to go on: `{command} --to group:{name}` keeps the group's place, and `--to earliest` \
         lands everything again",
        pipeline.lake.root()
    );
    Pause::new(Cause::State, text)
}

/// Fails, naming the way out, if the topic is not the one that the log knows or lacks its next offsets.
pub async fn verify(
    pipeline: &Pipeline,
    topic: &str,
    partitions: &BTreeSet<i32>,
    manifest: &Manifest,
) -> anyhow::Result<()> {
    let (cluster, command) = (&pipeline.cluster, pipeline.offsets_command(topic));
    if let Some(pause) = recreated(pipeline, topic, manifest).await? {
        return Err(pause.into());
    }
    let known = partitions.iter().copied().filter(|&partition| manifest.partitions.contains_key(&partition.into()));
    let known = known.collect();
    let next = |partition: i32| manifest.next(partition.into());
    let earliest = cluster.topic_offsets(topic, &known, Point::Earliest).await?;
    let lost = describe(&earliest, |partition, earliest| {
        (next(partition) < earliest).then(|| format!("offsets {} to {}", next(partition), earliest - 1))
    });
    if let Some(lost) = lost {
        let text = format!(
            "Kafka's retention has removed messages that were never landed: {lost}. To go on without them, run \
             `{command} --accept-gap`, and reload the table from its source"
        );
        return Err(Pause::new(Cause::Retention, text).into());
    }
    let ends = cluster.topic_offsets(topic, &known, Point::End).await?;
    let ahead = describe(&ends, |partition, end| {
        (next(partition) > end).then(|| format!("offsets {end} to {}", next(partition) - 1))
    });
    if let Some(ahead) = ahead {
        let text = format!(
            "the lake is ahead of Kafka, which no longer has {ahead}: the topic was truncated or re-created. Say where \
             to go on with `{command} --to latest`, or `--to earliest` for a new topic"
        );
        return Err(Pause::new(Cause::Recreated, text).into());
    }
    Ok(())
}

pub async fn recreated(pipeline: &Pipeline, topic: &str, manifest: &Manifest) -> anyhow::Result<Option<Pause>> {
    let Some(old) = &manifest.topic_id else { return Ok(None) };
    let Some(new) = pipeline.cluster.topic_id(topic).await?.filter(|new| new != old) else { return Ok(None) };
    let landed = manifest.partitions.iter().map(|(id, progress)| format!("offset {} of partition {id}", progress.next));
    let text = format!(
        "the topic was deleted and re-created: its id was {old} and is {new}. The old one had landed up to {}. To read \
         the new one from its start, run `{} --to earliest`",
        list(landed.collect()),
        pipeline.offsets_command(topic)
    );
    Ok(Some(Pause::new(Cause::Recreated, text)))
}

fn describe(offsets: &BTreeMap<i32, i64>, range: impl Fn(i32, i64) -> Option<String>) -> Option<String> {
    let ranges = offsets.iter().filter_map(|(&id, &offset)| Some(format!("{} of partition {id}", range(id, offset)?)));
    Some(list(ranges.collect())).filter(|list| !list.is_empty())
}

fn list(mut items: Vec<String>) -> String {
    const SHOWN: usize = 12;
    if items.len() > SHOWN {
        let more = items.split_off(SHOWN).len();
        items.push(format!("and {more} more partitions"));
    }
    items.join(", ")
}
