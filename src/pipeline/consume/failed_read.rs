//! Finds out why Kafka cannot go on from an offset: a batch is corrupt, or the partition's log was truncated.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::pause::{Pause, PauseKind};
use super::topic_context::TopicContext;
use crate::error::Backoff;
use crate::source::kafka::{FetchNotice, OffsetSpec, StartPosition, by_topic};

/// How long the search for the end of a corrupt batch may take.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(100);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(2);

/// A notice that Kafka has sent in the place of a partition's next message, and that reading cannot go past.
#[derive(Debug)]
pub(crate) struct FailedRead {
    pub partition: i32,
    /// The offset that the notice came with.
    pub offset: i64,
    pub notice: FetchNotice,
}

/// Returns the offset from which Kafka has lost messages that had landed, or `None` if nothing explains the failure.
/// `next` is the partition's first offset that is not committed. A corrupt batch gives a pause.
pub(crate) async fn find_truncation(
    topic: &TopicContext,
    read: &FailedRead,
    next: i64,
) -> Result<Option<i64>, Pause> {
    let partition = read.partition;
    let end_of_common_log = match &read.notice {
        FetchNotice::Corrupt(reason) => return Err(corruption_pause(topic, read, reason).await),
        FetchNotice::Truncated(at) => Some(*at),
        // Without a leader epoch, all that shows is a log that is too short.
        FetchNotice::OutOfRange(_) | FetchNotice::Transient(_) | FetchNotice::End => {
            let cluster = &topic.shared.pipeline.cluster;
            let asked = by_topic(&topic.name, &BTreeSet::from([partition]));
            let ends = cluster.available_offsets(&asked, OffsetSpec::Written).await;
            ends.unwrap_or_default().offset(&topic.name, partition)
        }
    };
    let truncated_at = end_of_common_log.filter(|&at| at < next);
    if truncated_at.is_none() {
        tracing::warn!(
            topic = &*topic.name,
            partition,
            notice = ?read.notice,
            "Kafka refuses offset {next}, and is asked again"
        );
    }
    Ok(truncated_at)
}

async fn corruption_pause(topic: &TopicContext, read: &FailedRead, reason: &str) -> Pause {
    let partition = read.partition;
    let first = read.offset;
    let search = timeout(SEARCH_TIMEOUT, end_of_batch(topic, partition, first));
    let (range, next) = match search.await {
        Ok(Some(end)) => (format!("offsets {first} to {}", end - 1), end.to_string()),
        Ok(None) | Err(_) => (
            format!("offset {first}"),
            "OFFSET_AFTER_THE_BATCH".to_owned(),
        ),
    };
    let text = format!(
        "the batch at {range} of partition {partition} is corrupt ({reason}). Move the partition's leader to a sound \
         replica and restart; or, to go on without the batch, run `{} --partition {partition} --to {next}`",
        topic.shared.pipeline.offsets_command(&topic.name)
    );
    Pause::new(PauseKind::Corrupt, text)
}

/// Finds the first offset after the corrupt batch that starts at `first`. The batch's own header cannot be trusted to
/// say. But a fetch at any offset starts with the whole batch that holds it, so bisection finds the first one outside.
async fn end_of_batch(topic: &TopicContext, partition: i32, first: i64) -> Option<i64> {
    let cluster = &topic.shared.pipeline.cluster;
    let partitions = BTreeSet::from([partition]);
    let mut backoff = Backoff::new(FIRST_RETRY_DELAY, LONGEST_RETRY_DELAY);
    let ends = loop {
        let asked = cluster.topic_offsets(&topic.name, &partitions, OffsetSpec::End);
        match asked.await {
            Ok(ends) => break ends,
            Err(_) => sleep(backoff.next_delay()).await,
        }
    };
    let mut inside = first;
    let mut outside = *ends.get(&partition)?;
    while outside - inside > 1 {
        // Most batches are far shorter than the partition, so the steps start small.
        let middle = inside + ((outside - inside) / 2).min((inside - first + 1) * 64);
        match first_notice_from(topic, partition, middle).await {
            Some((FetchNotice::Corrupt(_), offset)) if offset <= first => inside = middle,
            Some((FetchNotice::Corrupt(_) | FetchNotice::End, _)) | None => outside = middle,
            // Other notices say nothing of the batch, so the same offset is asked for until the search times out.
            Some(_) => sleep(backoff.next_delay()).await,
        }
    }
    Some(outside)
}

/// Fetches from `offset`. Returns the notice that comes first and its offset, or `None` if a message comes first.
async fn first_notice_from(
    topic: &TopicContext,
    partition: i32,
    offset: i64,
) -> Option<(FetchNotice, i64)> {
    let starts = vec![(partition, StartPosition::at(offset))];
    let mut subscription = topic.shared.fetch.subscribe(&topic.name, starts);
    let delivery = subscription.next().await;
    let first = &delivery.run.messages()[0];
    Some((first.notice()?, first.offset()))
}
