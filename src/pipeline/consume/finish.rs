//! `--until-end`: where the end is, and whether the lake has reached it.

use super::Shared;
use super::commit::write_markers;
use crate::exit::Exit;
use crate::pipeline::Pipeline;
use crate::source::kafka::{Offsets, Partitions, Point};

/// A run with an end fails at once if a service is down when it starts.
pub async fn ends(pipeline: &Pipeline) -> anyhow::Result<Offsets> {
    let topics = pipeline.topics().await?;
    if topics.is_empty() {
        return Err(Exit::Settings.because(format_args!("no topic matches {}", pipeline.patterns().join(", "))));
    }
    pipeline.lake.pipelines().await?;
    pipeline.cluster.offsets(&topics, Point::End).await
}

/// Whether other members have committed the partitions that are not ours. Topics that are done leave `left`.
pub async fn others_are_done(pipeline: &Pipeline, left: &mut Offsets, owned: &Partitions) -> bool {
    for (topic, ends) in left.clone() {
        let is_ours = |partition| owned.get(&topic).is_some_and(|owned| owned.contains(partition));
        if ends.keys().all(is_ours) {
            continue;
        }
        // Opening also publishes a commit whose author has died.
        let Ok(Some(log)) = pipeline.lake.log(&pipeline.log_name(&topic)).await else { return false };
        let is_done = |(&partition, &end): (&i32, &i64)| log.manifest().next(partition.into()) >= end;
        if ends.iter().all(is_done) {
            left.remove(&topic);
        } else if !ends.iter().all(|entry| is_ours(entry.0) || is_done(entry)) {
            return false;
        }
    }
    true
}

/// A table's markers wait for all its topics, and one that finished early has not seen the others finish.
pub async fn mark(Shared { pipeline, ends, .. }: &Shared) {
    for topic in ends.iter().flat_map(|ends| ends.keys()) {
        if let Ok(Some(mut log)) = pipeline.lake.log(&pipeline.log_name(topic)).await {
            while write_markers(&pipeline.lake, topic, &mut log).await {}
        }
    }
}
