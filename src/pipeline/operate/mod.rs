//! What an operator does to a pipeline, whether or not its members are running.

pub mod audit;
pub mod offsets;
pub mod preview;
pub mod replay;
mod reread;
pub mod status;
pub mod stored;
mod tally;

use super::{Needs, Pipeline};
use crate::exit::Exit;
use crate::normalize::{Message, Normalizer, PartitionMemory, Rejection, Rows, Stop};
use crate::source::kafka::Partitions;

/// The pipeline's topics that `names` picks: all of them, if it is empty.
pub async fn pick_topics(pipeline: &Pipeline, names: &[String]) -> anyhow::Result<Partitions> {
    let mut topics = pipeline.topics().await?;
    if let Some(name) = names.iter().find(|name| !topics.contains_key(*name)) {
        let why = if pipeline.stream_of(name).is_some() { "Kafka has no such topic" } else { "no stream reads it" };
        return Err(Exit::Usage.because(format_args!("--topic {name}: {why}")));
    }
    topics.retain(|topic, _| names.is_empty() || names.contains(topic));
    Ok(topics)
}

/// A normalizer that meets its own needs, for commands that may wait.
struct Translator {
    normalizer: Normalizer,
    needs: std::sync::Arc<Needs>,
}

enum Verdict<'a> {
    Rows(&'a Rows),
    Rejected(Rejection),
    /// The topic would pause here.
    Halt(String),
}

impl Translator {
    async fn translate<T>(
        &mut self,
        message: &Message<'_>,
        memory: &mut PartitionMemory,
        take: impl FnOnce(Verdict<'_>) -> T,
    ) -> anyhow::Result<T> {
        loop {
            let need = match self.normalizer.normalize(message, Some(memory)).map_err(|stop| *stop) {
                Ok(rows) => return Ok(take(Verdict::Rows(rows))),
                Err(Stop::Reject(rejection)) => return Ok(take(Verdict::Rejected(rejection))),
                Err(Stop::Halt(text)) => return Ok(take(Verdict::Halt(text))),
                Err(Stop::Need(need)) => need,
            };
            self.normalizer.learn(self.needs.meet_patiently(&need).await?);
        }
    }
}
