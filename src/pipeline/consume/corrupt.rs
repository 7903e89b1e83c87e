//! Finds where a corrupt batch ends. Its own header cannot be trusted to say.

use std::collections::BTreeSet;
use std::time::Duration;

use super::pause::Pause;
use super::topic_context::TopicContext;
use crate::source::kafka::{FetchNotice, OffsetSpec, StartPosition};
use crate::telemetry::Cause;

const SEARCH_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_DELAY: Duration = Duration::from_millis(500);

/// The stop for the batch that starts at `first`.
pub async fn pause(topic: &TopicContext, partition: i32, first: i64, reason: &str) -> Pause {
    let end = tokio::time::timeout(SEARCH_TIMEOUT, end_of_batch(topic, partition, first))
        .await
        .ok()
        .flatten();
    let (range, next) = match end {
        Some(end) => (format!("offsets {first} to {}", end - 1), end.to_string()),
        None => (
            format!("offset {first}"),
            "OFFSET_AFTER_THE_BATCH".to_owned(),
        ),
    };
    let text = format!(
        "the batch at {range} of partition {partition} is corrupt ({reason}). Move the partition's leader to a sound \
         replica and restart; or, to go on without the batch, run `{} --partition {partition} --to {next}`",
        topic.shared.pipeline.offsets_command(&topic.name)
    );
    Pause::new(Cause::Corrupt, text)
}

/// A fetch at any offset starts with the whole batch that holds it, so bisection finds the first one outside.
async fn end_of_batch(topic: &TopicContext, partition: i32, first: i64) -> Option<i64> {
    let (shared, partitions) = (&topic.shared, BTreeSet::from([partition]));
    let ends = loop {
        match shared
            .pipeline
            .cluster
            .topic_offsets(&topic.name, &partitions, OffsetSpec::End)
            .await
        {
            Ok(ends) => break ends,
            Err(_) => tokio::time::sleep(RETRY_DELAY).await,
        }
    };
    let (mut inside, mut outside) = (first, *ends.get(&partition)?);
    while outside - inside > 1 {
        // Most batches are far shorter than the partition.
        let middle = inside + ((outside - inside) / 2).min((inside - first + 1) * 64);
        let delivery = shared
            .feeds
            .open(&topic.name, vec![(partition, StartPosition::at(middle))])
            .next()
            .await;
        let message = &delivery.run.messages()[0];
        let mut should_wait = false;
        match message.notice() {
            Some(FetchNotice::Corrupt(_)) if message.offset() <= first => inside = middle,
            // These say nothing of the batch, so the same offset is asked for again, until the search times out.
            Some(
                FetchNotice::Transient(_) | FetchNotice::OutOfRange(_) | FetchNotice::Truncated(_),
            ) => should_wait = true,
            _ => outside = middle,
        }
        drop(delivery);
        if should_wait {
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }
    Some(outside)
}
