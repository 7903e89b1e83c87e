//! Qlik's metadata may come on another topic than the data that needs it, and be read by another member.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::desk::Desk;
use super::pause::Pause;
use super::topic_context::TopicContext;
use crate::error::Backoff;
use crate::normalize::{Fact, InputKind, Need, QlikMetadata};
use crate::source::kafka::{OffsetSpec, Offsets};
use crate::telemetry::Cause;

/// How long data that can be read without metadata waits for it.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// After a wait in vain, a topic with many tables must not wait as long for each.
const NO_WAITING: Duration = Duration::from_secs(600);
const POLL_DELAYS: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(5));
/// How soon a lane sees metadata that this member, or another, has stored.
const RECALL_OWN: Duration = Duration::from_millis(100);
const RECALL_OTHERS: Duration = Duration::from_secs(10);

/// What the topics of one stream know of each other on this member.
#[derive(Default)]
pub struct Siblings {
    /// How many metadata messages have been stored.
    pub remembered: AtomicU64,
    reading: Mutex<Reading>,
}

#[derive(Default)]
struct Reading {
    next: HashMap<Arc<str>, BTreeMap<i32, i64>>,
    /// Topics that have asked for metadata. Nobody waits for them, or two would wait for each other.
    askers: HashSet<Arc<str>>,
}

/// The keys that a lane has asked for, and what it was told.
#[derive(Default)]
pub struct Asked {
    answers: HashMap<String, Option<Arc<QlikMetadata>>>,
    /// When they were last looked up, and [`Siblings::remembered`] at that time.
    recalled: Option<(Instant, u64)>,
    gave_up: Option<Instant>,
}

impl Siblings {
    fn have_read(&self, ends: &Offsets) -> bool {
        let reading = self.reading.lock();
        let next =
            |topic: &str, partition| reading.next.get(topic).and_then(|next| next.get(partition));
        ends.iter()
            .filter(|(topic, _)| !reading.askers.contains(topic.as_str()))
            .all(|(topic, ends)| {
                ends.iter()
                    .all(|(partition, end)| next(topic, partition) >= Some(end))
            })
    }
}

impl Asked {
    pub fn may_wait(&self) -> bool {
        self.gave_up.is_none_or(|time| time.elapsed() > NO_WAITING)
    }

    pub fn note(&mut self, key: &str, fact: &Fact, gave_up: bool) {
        self.answers.insert(
            key.to_owned(),
            if let Fact::QlikMetadata(metadata) = fact {
                Some(metadata.clone())
            } else {
                None
            },
        );
        self.gave_up = gave_up.then(Instant::now).or(self.gave_up);
    }

    pub fn is_news(&self, key: &str, fact: &Fact) -> bool {
        matches!(fact, Fact::QlikMetadata(new) if self.answers.get(key).is_none_or(|old| old.as_ref() != Some(new)))
    }

    /// The keys to look up again now.
    pub fn due(&mut self, remembered: u64) -> Vec<String> {
        let is_fresh = |(time, seen): (Instant, u64)| {
            time.elapsed()
                < if seen == remembered {
                    RECALL_OTHERS
                } else {
                    RECALL_OWN
                }
        };
        if self.answers.is_empty() || self.recalled.is_some_and(is_fresh) {
            return Vec::new();
        }
        self.recalled = Some((Instant::now(), remembered));
        self.answers.keys().cloned().collect()
    }
}

impl TopicContext {
    pub fn note_read(&self, desk: &Desk) {
        if self.settings().input == InputKind::Qlik {
            let next = desk
                .cursors
                .iter()
                .map(|(&partition, cursor)| (partition, cursor.span.to));
            self.stream()
                .siblings
                .reading
                .lock()
                .next
                .entry(self.name.clone())
                .or_default()
                .extend(next);
        }
    }

    /// The answer to a `Need::QlikMetadata`, and whether time ran out.
    pub async fn await_metadata(
        &self,
        need: &Need,
        required: bool,
        may_wait: bool,
    ) -> Result<(Fact, bool), Pause> {
        let (siblings, start) = (&self.stream().siblings, Instant::now());
        siblings.reading.lock().askers.insert(self.name.clone());
        let (mut trouble, mut unread) = (self.problem_guard(), None);
        let mut delays = Backoff::new(POLL_DELAYS.0, POLL_DELAYS.1);
        loop {
            // Looked at first, because metadata is stored before its offset counts as read.
            let all_read = unread.as_ref().is_some_and(|ends| siblings.have_read(ends));
            let fact = self.attempts().run(|| self.needs.resolve(need)).await?;
            let Fact::NoQlikMetadata(key) = &fact else {
                trouble.clear();
                return Ok((fact, false));
            };
            let is_late = start.elapsed() >= LONGEST_WAIT;
            if !required && (all_read || is_late || !may_wait) {
                return Ok((fact, is_late));
            }
            if unread.is_none() {
                unread = Some(self.attempts().run(|| self.unread_siblings()).await?);
                continue;
            }
            if required && (all_read || is_late) {
                let text = format!(
                    "a message cannot be read without Qlik's metadata message for {key}, which has not come; add the \
                     metadata topic to this stream's `topics`"
                );
                if self.shared.ends.is_some() {
                    return Err(Pause::new(Cause::Schema, text));
                }
                trouble.report(Cause::Metadata, text);
            }
            tokio::time::sleep(delays.next_delay()).await;
        }
    }

    /// The end offsets of the stream's partitions that hold messages which no member has committed.
    async fn unread_siblings(&self) -> anyhow::Result<Offsets> {
        let pipeline = &self.shared.pipeline;
        let mut topics = pipeline.topics().await?;
        topics.retain(|topic, _| {
            **topic != *self.name && pipeline.stream_of(topic) == Some(self.stream)
        });
        let earliest = pipeline
            .cluster
            .available_offsets(&topics, OffsetSpec::Earliest)
            .await?
            .offsets;
        let committed = pipeline.cluster.group_offsets(&topics).await?;
        let mut ends = match &self.shared.ends {
            Some(ends) => ends
                .clone()
                .into_iter()
                .filter(|(topic, _)| topics.contains_key(topic))
                .collect(),
            None => {
                pipeline
                    .cluster
                    .available_offsets(&topics, OffsetSpec::End)
                    .await?
                    .offsets
            }
        };
        for (topic, ends) in &mut ends {
            let at = |offsets: &Offsets, partition| offsets.get(topic)?.get(&partition).copied();
            ends.retain(|&partition, end| {
                at(&earliest, partition).max(at(&committed, partition)) < Some(*end)
            });
        }
        Ok(ends)
    }
}
