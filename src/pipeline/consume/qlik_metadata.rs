//! Waits for Qlik's metadata messages.
//!
//! The message that describes a table may come on another topic than the table's data, and be read by another worker
//! or member, which stores it in the lake. So a worker that lacks it polls the lake, until the stream's other topics
//! have been read as far as they reached when it began to wait.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::pause::Pause;
use super::topic_context::TopicContext;
use super::worker_batch::WorkerBatch;
use crate::error::{Backoff, ErrorKind};
use crate::normalize::{Fact, InputKind, Need, QlikMetadata};
use crate::source::kafka::{OffsetSpec, Offsets};
use crate::telemetry::Cause;

/// How long data that can be read without its metadata waits for it.
const METADATA_TIMEOUT: Duration = Duration::from_secs(30);
/// After a wait has timed out, a worker does not wait again for this long. Otherwise a topic with many tables would
/// wait as long for each.
const NO_WAITING_PERIOD: Duration = Duration::from_secs(600);
const FIRST_POLL_DELAY: Duration = Duration::from_millis(100);
const LONGEST_POLL_DELAY: Duration = Duration::from_secs(5);
/// How soon a worker sees new metadata that this member has stored, and that another member has.
const OWN_REFRESH_INTERVAL: Duration = Duration::from_millis(100);
const OTHERS_REFRESH_INTERVAL: Duration = Duration::from_secs(10);

/// How far this member has read the topics of one Qlik stream.
#[derive(Default)]
pub(crate) struct QlikProgress {
    /// How many metadata messages this member has stored.
    stored: AtomicU64,
    topics: Mutex<QlikTopics>,
}

/// The part of [`QlikProgress`] that is kept for each topic.
#[derive(Default)]
struct QlikTopics {
    /// The next offset to read, by topic and partition.
    next: HashMap<Arc<str>, BTreeMap<i32, i64>>,
    /// The topics that have asked for metadata. Nobody waits for these, or two would wait for each other.
    asking: HashSet<Arc<str>>,
}

/// The metadata that one worker has asked for, and what it was told.
#[derive(Default)]
pub(crate) struct QlikAnswers {
    by_key: HashMap<String, Option<Arc<QlikMetadata>>>,
    /// When the keys were last looked up, and [`QlikProgress::stored`] at that time.
    last_refresh: Option<(Instant, u64)>,
    last_timeout: Option<Instant>,
}

/// How long a message waits for metadata that the lake does not have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum MetadataWait {
    /// The message cannot be read without it.
    UntilItComes,
    /// Until the stream's other topics have been read, and at most [`METADATA_TIMEOUT`].
    Limited,
    NotAtAll,
}

/// What came of a wait for metadata.
pub(crate) struct MetadataAnswer {
    pub fact: Fact,
    timed_out: bool,
}

impl QlikProgress {
    pub(crate) fn note_stored(&self) {
        self.stored.fetch_add(1, Ordering::Relaxed);
    }

    fn has_read(&self, ends: &Offsets) -> bool {
        let topics = self.topics.lock();
        for (topic, ends) in ends {
            if topics.asking.contains(topic.as_str()) {
                continue;
            }
            let next = |partition| topics.next.get(topic.as_str())?.get(partition);
            if ends
                .iter()
                .any(|(partition, end)| next(partition) < Some(end))
            {
                return false;
            }
        }
        true
    }
}

impl QlikAnswers {
    pub(crate) fn how_long_to_wait(&self, is_required: bool) -> MetadataWait {
        let is_recent = |time: Instant| time.elapsed() <= NO_WAITING_PERIOD;
        if is_required {
            MetadataWait::UntilItComes
        } else if self.last_timeout.is_some_and(is_recent) {
            MetadataWait::NotAtAll
        } else {
            MetadataWait::Limited
        }
    }

    pub(crate) fn note(&mut self, key: &str, answer: &MetadataAnswer) {
        let metadata = match &answer.fact {
            Fact::QlikMetadata(metadata) => Some(metadata.clone()),
            _ => None,
        };
        self.by_key.insert(key.to_owned(), metadata);
        if answer.timed_out {
            self.last_timeout = Some(Instant::now());
        }
    }

    /// Takes the result of looking a key up again. Returns whether it is metadata that the worker did not have.
    pub(crate) fn update(&mut self, key: &str, fact: &Fact) -> bool {
        let Fact::QlikMetadata(new) = fact else {
            return false;
        };
        let old = self.by_key.insert(key.to_owned(), Some(new.clone()));
        old.flatten().as_ref() != Some(new)
    }

    /// Returns the keys that it is time to look up again, which is all or none of them.
    pub(crate) fn keys_due(&mut self, progress: &QlikProgress) -> Vec<String> {
        if self.by_key.is_empty() {
            return Vec::new();
        }
        let stored = progress.stored.load(Ordering::Relaxed);
        if let Some((time, stored_then)) = self.last_refresh {
            let interval = if stored == stored_then {
                OTHERS_REFRESH_INTERVAL
            } else {
                OWN_REFRESH_INTERVAL
            };
            if time.elapsed() < interval {
                return Vec::new();
            }
        }
        self.last_refresh = Some((Instant::now(), stored));
        self.by_key.keys().cloned().collect()
    }
}

/// Tells the stream's other topics how far this batch has read, if it is a Qlik stream.
pub(crate) fn note_read(topic: &TopicContext, batch: &WorkerBatch) {
    if topic.settings().input != InputKind::Qlik {
        return;
    }
    let mut topics = topic.stream().qlik.topics.lock();
    let next = topics.next.entry(topic.name.clone()).or_default();
    for (&partition, cursor) in batch.cursors() {
        next.insert(partition, cursor.span.to);
    }
}

/// Looks up the metadata for `key`, and waits for it as long as `wait` says.
pub(crate) async fn wait_for(
    topic: Arc<TopicContext>,
    key: String,
    wait: MetadataWait,
) -> Result<MetadataAnswer, Pause> {
    let required = wait == MetadataWait::UntilItComes;
    let need = Need::QlikMetadata { key, required };
    let progress = &topic.stream().qlik;
    progress.topics.lock().asking.insert(topic.name.clone());
    let started = Instant::now();
    let mut problem = topic.problem_guard();
    let mut delays = Backoff::new(FIRST_POLL_DELAY, LONGEST_POLL_DELAY);
    let mut other_ends = None;
    loop {
        // This comes before the lookup, because metadata is stored before its offset counts as read.
        let others_are_read = other_ends
            .as_ref()
            .is_some_and(|ends| progress.has_read(ends));
        let look_up = || topic.resolver.resolve(&need);
        let fact = topic.attempts().run(look_up).await?;
        let Fact::NoQlikMetadata(key) = &fact else {
            problem.clear();
            let timed_out = false;
            return Ok(MetadataAnswer { fact, timed_out });
        };
        let timed_out = started.elapsed() >= METADATA_TIMEOUT;
        let is_overdue = others_are_read || timed_out;
        if wait == MetadataWait::NotAtAll || (wait == MetadataWait::Limited && is_overdue) {
            return Ok(MetadataAnswer { fact, timed_out });
        }
        if other_ends.is_none() {
            let list = || unread_ends_of_other_topics(&topic);
            other_ends = Some(topic.attempts().run(list).await?);
            continue;
        }
        if is_overdue {
            let text = format!(
                "a message cannot be read without Qlik's metadata message for {key}, which has not come; add the \
                 metadata topic to this stream's `topics`"
            );
            if topic.shared.ends.is_some() {
                return Err(Pause::new(ErrorKind::Settings, text));
            }
            problem.report(Cause::Metadata, text);
        }
        tokio::time::sleep(delays.next_delay()).await;
    }
}

/// The end offsets of those partitions of the stream's other topics that hold messages which no member has committed.
async fn unread_ends_of_other_topics(topic: &TopicContext) -> anyhow::Result<Offsets> {
    let pipeline = &topic.shared.pipeline;
    let cluster = &pipeline.cluster;
    let mut others = pipeline.topics().await?;
    others.retain(|name, _| {
        **name != *topic.name && pipeline.stream_of(name) == Some(topic.stream_index)
    });
    let earliest = cluster
        .available_offsets(&others, OffsetSpec::Earliest)
        .await?;
    let committed = cluster.group_offsets(&others).await?;
    let mut ends = match &topic.shared.ends {
        Some(ends) => ends.clone(),
        None => {
            let listing = cluster.available_offsets(&others, OffsetSpec::End).await?;
            listing.offsets
        }
    };
    ends.retain(|name, _| others.contains_key(name));
    for (name, ends) in &mut ends {
        let committed = |partition| committed.get(name)?.get(&partition).copied();
        ends.retain(|&partition, end| {
            earliest.offset(name, partition).max(committed(partition)) < Some(*end)
        });
    }
    Ok(ends)
}
