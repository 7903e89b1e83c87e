//! The commands that look at a pipeline or at files, whether or not its members are running.

pub(crate) mod audit;
pub(crate) mod check;
pub(crate) mod compare;
mod offset_counts;
pub(crate) mod overview;
pub(crate) mod preview;
pub(crate) mod status;

use crate::error::ErrorKind;
use crate::pipeline::Pipeline;
use crate::source::kafka::Partitions;

/// Returns the pipeline's topics that are in `names`, or all of them if `names` is empty.
pub(crate) async fn pick_topics(
    pipeline: &Pipeline,
    names: &[String],
) -> anyhow::Result<Partitions> {
    let mut topics = pipeline.topics().await?;
    if let Some(name) = names.iter().find(|name| !topics.contains_key(*name)) {
        let why = if pipeline.stream_of(name).is_some() {
            "Kafka has no such topic"
        } else {
            "no stream reads it"
        };
        return Err(ErrorKind::Usage.because(format_args!("--topic {name}: {why}")));
    }
    topics.retain(|topic, _| names.is_empty() || names.contains(topic));
    Ok(topics)
}
