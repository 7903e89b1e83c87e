//! What an operator does to a pipeline, whether or not its members are running.

pub mod audit;
pub mod check;
pub mod compare;
pub mod overview;
pub mod preview;
pub mod status;
mod tally;

use crate::error::ErrorKind;
use crate::pipeline::Pipeline;
use crate::source::kafka::Partitions;

/// The pipeline's topics that `names` picks: all of them, if it is empty.
pub async fn pick_topics(pipeline: &Pipeline, names: &[String]) -> anyhow::Result<Partitions> {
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
