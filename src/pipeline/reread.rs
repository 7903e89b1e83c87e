//! Reads ranges of a topic outside the group, through a normalizer that writes nothing.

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

const SILENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(200);

pub struct Rereader<'a> {
    pipeline: &'a Pipeline,
    fetcher: Fetcher,
    rules: Vec<Arc<Rules>>,
    needs: Arc<Resolver>,
}

/// Offsets of one partition, and what is known of the messages before them.
pub type Stretch = (Range<i64>, PartitionMemory);

impl<'a> Rereader<'a> {
    pub async fn new(pipeline: &'a Pipeline) -> anyhow::Result<Self> {
        let mut rules = Vec::new();
        for stream in &pipeline.streams {
            rules.push(rules::prepare(stream, pipeline.registry.as_deref()).await?);
        }
        let needs = Arc::new(Resolver::read_only(
            pipeline.registry.clone(),
            &pipeline.lake,
            &pipeline.name,
        ));
        Ok(Self {
            pipeline,
            fetcher: Fetcher::for_ranges(&pipeline.kafka, &pipeline.name)?,
            rules,
            needs,
        })
    }

    pub fn forget_tables(&self) {
        self.needs.forget_tables();
    }

    /// Returns the keys of `columns` that no message matched. It blocks its thread while it waits for Kafka.
    pub async fn read(
        &mut self,
        topic: &str,
        mut stretches: BTreeMap<i32, Stretch>,
        mut visit: impl FnMut(&Message<'_>, MessageOutcome<'_>) -> anyhow::Result<()>,
    ) -> anyhow::Result<Vec<String>> {
        let stream = self
            .pipeline
            .stream_of(topic)
            .with_context(|| format!("no stream reads {topic}"))?;
        let mut translator = ResolvingNormalizer {
            normalizer: Normalizer::new(self.rules[stream].clone()),
            resolver: self.needs.clone(),
        };
        stretches.retain(|_, (range, _)| !range.is_empty());
        self.fetcher.start(
            stretches
                .iter()
                .map(|(&partition, (range, _))| (topic, partition, StartPosition::at(range.start))),
        )?;
        let outcome = self
            .drain(topic, &mut stretches, &mut translator, &mut visit)
            .await;
        self.fetcher
            .stop(stretches.keys().map(|&partition| (topic, partition)))?;
        outcome.map(|()| translator.normalizer.unmatched_columns())
    }

    /// A partition leaves `stretches`, and is stopped, when it has been read.
    async fn drain(
        &mut self,
        topic: &str,
        stretches: &mut BTreeMap<i32, Stretch>,
        translator: &mut ResolvingNormalizer,
        visit: &mut impl FnMut(&Message<'_>, MessageOutcome<'_>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (mut heard, mut trouble) = (Instant::now(), "no answer".to_owned());
        while !stretches.is_empty() {
            if heard.elapsed() > SILENCE {
                return Err(ErrorKind::Unavailable(Service::Kafka).because(format_args!(
                    "Kafka gives no messages of {topic}: {trouble}"
                )));
            }
            self.fetcher.serve_events()?;
            for run in self.fetcher.poll(POLL)? {
                let partition = run.partition();
                let Some((range, memory)) = stretches
                    .get_mut(&partition)
                    .filter(|_| run.topic() == topic)
                else {
                    continue;
                };
                let now = jiff::Timestamp::now().as_millisecond();
                for fetched in run.messages() {
                    match fetched.notice() {
                        None if range.contains(&fetched.offset()) => {
                            let message = fetched.message(topic, now);
                            visit(&message, translator.normalize(&message, memory)?)?;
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
                            trouble = reason;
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
                    heard = Instant::now();
                }
                if range.is_empty() {
                    stretches.remove(&partition);
                    self.fetcher.stop([(topic, partition)])?;
                }
            }
        }
        Ok(())
    }
}

/// Asks whether Kafka still has the logs that were read. It returns the offset at which each other one was truncated,
/// and blocks its thread while it waits.
pub fn find_truncations(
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
    let (mut truncations, mut heard) = (BTreeMap::new(), Instant::now());
    while let Some((topic, partition)) = unchecked.keys().next() {
        if heard.elapsed() > SILENCE {
            return Err(ErrorKind::Unavailable(Service::Kafka).because(format_args!(
                "topic {topic}: partition {partition} gives no answer"
            )));
        }
        fetcher.serve_events()?;
        for run in fetcher.poll(POLL)? {
            let (place, notice) = (
                (run.topic().into_owned(), run.partition()),
                run.messages()[0].notice(),
            );
            if matches!(notice, Some(FetchNotice::Transient(_)))
                || unchecked.remove(&place).is_none()
            {
                continue;
            }
            heard = Instant::now();
            fetcher.stop([(&*place.0, place.1)])?;
            if let Some(FetchNotice::Truncated(at)) = notice {
                truncations.insert(place, at);
            }
        }
    }
    Ok(truncations)
}
