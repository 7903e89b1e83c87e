//! Reads ranges of a topic for `check` and `audit`. It joins no consumer group, and writes nothing to the lake.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};

use super::{MessageOutcome, ResolvingNormalizer};
use crate::error::{ErrorKind, Service};
use crate::lake::LeaderEpoch;
use crate::normalize::{Message, Normalizer, PartitionMemory, Rules};
use crate::pipeline::{Pipeline, Resolver, rules};
use crate::source::kafka::{FetchNotice, Fetcher, StartPosition};

/// Kafka counts as unavailable after it has given nothing for this long.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_TIMEOUT: Duration = Duration::from_millis(200);

/// Reads ranges of a pipeline's topics, and tells what each message gives. Changes to tables stay in its memory.
pub(crate) struct Rereader<'a> {
    pipeline: &'a Pipeline,
    fetcher: Fetcher,
    /// The rules of each stream, in the pipeline's order.
    rules: Vec<Arc<Rules>>,
    resolver: Arc<Resolver>,
}

/// What to read of one partition.
pub(crate) struct PartitionRange {
    pub offsets: Range<i64>,
    /// What is known of the messages before them.
    pub memory: PartitionMemory,
}

impl PartitionRange {
    /// Makes a range of which nothing earlier is known.
    pub(crate) fn new(offsets: Range<i64>) -> Self {
        Self {
            offsets,
            memory: PartitionMemory::default(),
        }
    }
}

impl<'a> Rereader<'a> {
    pub(crate) async fn new(pipeline: &'a Pipeline) -> anyhow::Result<Self> {
        let mut rules = Vec::new();
        for stream in &pipeline.streams {
            rules.push(rules::prepare(stream, pipeline.registry.as_deref()).await?);
        }
        let resolver = Arc::new(Resolver::read_only(
            pipeline.registry.clone(),
            &pipeline.lake,
            &pipeline.name,
        ));
        Ok(Self {
            pipeline,
            fetcher: Fetcher::for_ranges(&pipeline.kafka, &pipeline.name)?,
            rules,
            resolver,
        })
    }

    /// Undoes what the messages so far have done to tables.
    pub(crate) fn forget_tables(&self) {
        self.resolver.forget_tables();
    }

    /// Gives `visit` each message in `ranges` with its outcome, and returns the keys of `columns` that none matched.
    ///
    /// Call this inside the runtime. It blocks its thread while it waits.
    pub(crate) fn read(
        &mut self,
        topic: &str,
        mut ranges: BTreeMap<i32, PartitionRange>,
        mut visit: impl FnMut(&Message<'_>, MessageOutcome<'_>) -> anyhow::Result<()>,
    ) -> anyhow::Result<Vec<String>> {
        let stream = self
            .pipeline
            .stream_of(topic)
            .with_context(|| format!("no stream reads {topic}"))?;
        let mut normalizer = ResolvingNormalizer {
            normalizer: Normalizer::new(self.rules[stream].clone()),
            resolver: self.resolver.clone(),
        };
        ranges.retain(|_, range| !range.offsets.is_empty());
        let starts = ranges
            .iter()
            .map(|(&partition, range)| (topic, partition, StartPosition::at(range.offsets.start)));
        self.fetcher.start(starts)?;
        let outcome = self.read_started(topic, &mut ranges, &mut normalizer, &mut visit);
        self.fetcher
            .stop(ranges.keys().map(|&partition| (topic, partition)))?;
        outcome.map(|()| normalizer.normalizer.unmatched_columns())
    }

    /// Reads until `ranges` is empty. A partition is stopped, and leaves `ranges`, when it has been read.
    fn read_started(
        &mut self,
        topic: &str,
        ranges: &mut BTreeMap<i32, PartitionRange>,
        normalizer: &mut ResolvingNormalizer,
        visit: &mut impl FnMut(&Message<'_>, MessageOutcome<'_>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut last_heard = Instant::now();
        let mut last_error = "no answer".to_owned();
        while !ranges.is_empty() {
            if last_heard.elapsed() > SILENCE_TIMEOUT {
                return Err(ErrorKind::Unavailable(Service::Kafka).because(format_args!(
                    "Kafka gives no messages of {topic}: {last_error}"
                )));
            }
            self.fetcher.serve_events()?;
            for run in self.fetcher.poll(POLL_TIMEOUT)? {
                let partition = run.partition();
                let Some(PartitionRange {
                    offsets: range,
                    memory,
                }) = ranges.get_mut(&partition).filter(|_| run.topic() == topic)
                else {
                    continue;
                };
                let now = jiff::Timestamp::now().as_millisecond();
                for fetched in run.messages() {
                    match fetched.notice() {
                        None if range.contains(&fetched.offset()) => {
                            let message = fetched.message(topic, now);
                            visit(&message, normalizer.normalize(&message, memory)?)?;
                            range.start = fetched.offset() + 1;
                        }
                        None | Some(FetchNotice::End) => {
                            range.start = range.start.max(fetched.offset())
                        }
                        Some(FetchNotice::Corrupt(_))
                            if range.is_empty() || fetched.offset() >= range.end =>
                        {
                            range.start = range.end;
                        }
                        Some(FetchNotice::Transient(reason)) => {
                            last_error = reason;
                            continue;
                        }
                        Some(FetchNotice::Truncated(at)) => {
                            bail!("partition {partition} of {topic} was truncated at {at}")
                        }
                        Some(FetchNotice::OutOfRange(reason) | FetchNotice::Corrupt(reason)) => {
                            bail!(
                                "cannot read partition {partition} of {topic} at offset {}: {reason}",
                                range.start
                            )
                        }
                    }
                    last_heard = Instant::now();
                }
                if range.is_empty() {
                    ranges.remove(&partition);
                    self.fetcher.stop([(topic, partition)])?;
                }
            }
        }
        Ok(())
    }
}

/// Asks Kafka whether each partition still has the log that was read up to the given offset and leader epoch.
///
/// For those that do not, it returns the offset at which they were truncated. It blocks its thread while it waits.
pub(crate) fn find_truncations(
    pipeline: &Pipeline,
    mut unchecked: BTreeMap<(String, i32), LeaderEpoch>,
) -> anyhow::Result<BTreeMap<(String, i32), i64>> {
    if unchecked.is_empty() {
        return Ok(BTreeMap::new());
    }
    let mut fetcher = Fetcher::for_ranges(&pipeline.kafka, &pipeline.name)?;
    let start = |last: &LeaderEpoch| StartPosition {
        offset: last.offset,
        leader_epoch: Some(last.epoch),
    };
    fetcher.start(
        unchecked
            .iter()
            .map(|((topic, partition), last)| (&**topic, *partition, start(last))),
    )?;
    let mut truncations = BTreeMap::new();
    let mut last_heard = Instant::now();
    while let Some((topic, partition)) = unchecked.keys().next() {
        if last_heard.elapsed() > SILENCE_TIMEOUT {
            return Err(ErrorKind::Unavailable(Service::Kafka).because(format_args!(
                "topic {topic}: partition {partition} gives no answer"
            )));
        }
        fetcher.serve_events()?;
        for run in fetcher.poll(POLL_TIMEOUT)? {
            let place = (run.topic().into_owned(), run.partition());
            let notice = run.messages()[0].notice();
            if matches!(notice, Some(FetchNotice::Transient(_)))
                || unchecked.remove(&place).is_none()
            {
                continue;
            }
            last_heard = Instant::now();
            fetcher.stop([(&*place.0, place.1)])?;
            if let Some(FetchNotice::Truncated(at)) = notice {
                truncations.insert(place, at);
            }
        }
    }
    Ok(truncations)
}
