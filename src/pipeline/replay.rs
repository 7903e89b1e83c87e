//! Sends dead letters through the normalizer again. Each lands once, however often this runs.
//!
//! The letters stay where they are, and users may move or compact their files. So each topic's replay log knows a
//! letter by a hash of its message, committed together with its rows.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use base64_simd::STANDARD;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use xxhash_rust::xxh3::Xxh3;

use super::{MessageOutcome, ResolvingNormalizer};
use crate::catalog::MetastoreSync;
use crate::commit::CommitOutcome;
use crate::lake::{
    AppendError, Base64, DeadLetter, LakeLog, LogName, MarkerRound, OpenBatch, Span, reader,
};
use crate::normalize::{Message, Normalizer, PartitionMemory, Stamp};
use crate::pipeline::{Pipeline, Resolver, definition, rules};

const EXAMPLES: u64 = 10;

#[derive(Debug, Default)]
pub struct ReplaySummary {
    pub replayed: u64,
    pub rows: u64,
    pub replayed_before: u64,
    pub still_rejected: u64,
    /// Those of other pipelines, of topics that are left out, and of `convert` and `pull`.
    pub left_alone: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Cursor {
    /// The hashes of the replayed letters: eight big-endian bytes each, in order, as base64.
    replayed: String,
}

struct Replay<'a> {
    pipeline: &'a Pipeline,
    dry_run: bool,
    follower: Option<MetastoreSync>,
    topics: BTreeMap<String, TopicReplay>,
    summary: ReplaySummary,
}

struct TopicReplay {
    translator: ResolvingNormalizer,
    /// Both are `None` in a dry run.
    log: Option<LakeLog>,
    open: Option<OpenBatch>,
    /// The topic's own, which decides whether a directory of replayed rows gets its marker.
    watermark: Option<i64>,
    committed: BTreeSet<u64>,
    /// How many commits `committed` comes from. The log itself may be further on, through another replay.
    rounds: i64,
    /// The letters whose rows are in `open`.
    taken: BTreeSet<u64>,
    /// For each partition, the offset that its memory is good for.
    memories: HashMap<i32, (i64, PartitionMemory)>,
    file_size: u64,
}

/// An empty `only` stands for all the pipeline's topics.
pub async fn replay(
    pipeline: &Pipeline,
    only: &[String],
    dry_run: bool,
) -> anyhow::Result<ReplaySummary> {
    let files = pipeline.lake.dead_letter_files().await?;
    let follower = if dry_run || files.is_empty() {
        None
    } else {
        pipeline.spawn_metastore_sync()
    };
    let mut replay = Replay {
        pipeline,
        dry_run,
        follower,
        topics: BTreeMap::new(),
        summary: ReplaySummary::default(),
    };
    for file in files {
        reader::each_line(&file, |line| {
            Handle::current().block_on(replay.take(&DeadLetter::parse(line, &file)?, only))
        })?;
    }
    for desk in replay.topics.values_mut() {
        desk.commit(replay.follower.as_ref()).await?;
        if let Some(log) = &mut desk.log {
            while pipeline.lake.markers().write_for_topic(log).await? == MarkerRound::MoreAreDue {}
        }
    }
    definition::wait_for_metastore(replay.follower.as_ref(), Duration::from_secs(30)).await;
    Ok(replay.summary)
}

impl Replay<'_> {
    async fn take(&mut self, letter: &DeadLetter<'_>, only: &[String]) -> anyhow::Result<()> {
        let is_ours = letter.pipeline.as_ref() == Some(&self.pipeline.name);
        let topic = letter
            .topic
            .as_ref()
            .filter(|topic| is_ours && (only.is_empty() || only.contains(topic)));
        let Some((topic, stream)) =
            topic.and_then(|topic| Some((topic, self.pipeline.stream_of(topic)?)))
        else {
            self.summary.left_alone += 1;
            return Ok(());
        };
        if !self.topics.contains_key(topic) {
            self.topics.insert(
                topic.clone(),
                TopicReplay::new(self.pipeline, topic, stream, self.dry_run).await?,
            );
        }
        let (message, Some(desk)) = (message_of(letter), self.topics.get_mut(topic)) else {
            return Ok(());
        };
        let identity = identity(&message);
        if desk.committed.contains(&identity) || desk.taken.contains(&identity) {
            self.summary.replayed_before += 1;
            return Ok(());
        }
        match desk.take(&message).await? {
            Ok(rows) => {
                desk.taken.insert(identity);
                self.summary.replayed += 1;
                self.summary.rows += rows as u64;
            }
            Err(why) => {
                self.summary.still_rejected += 1;
                if self.summary.still_rejected <= EXAMPLES {
                    tracing::warn!(
                        topic,
                        partition = letter.partition,
                        offset = letter.offset,
                        "still rejected: {why}"
                    );
                }
            }
        }
        if desk
            .open
            .as_ref()
            .is_some_and(|open| open.is_full(desk.file_size))
        {
            desk.commit(self.follower.as_ref()).await?;
        }
        Ok(())
    }
}

impl TopicReplay {
    async fn new(
        pipeline: &Pipeline,
        topic: &str,
        stream: usize,
        dry_run: bool,
    ) -> anyhow::Result<Self> {
        let (stream, registry) = (&pipeline.streams[stream], pipeline.registry.clone());
        let normalizer = Normalizer::new(rules::prepare(stream, registry.as_deref()).await?);
        let needs = if dry_run {
            Resolver::read_only(registry, &pipeline.lake, &pipeline.name)
        } else {
            Resolver::in_lake(registry, &pipeline.lake, stream, Some(pipeline.feed(topic)))
        };
        let name = LogName::Replay {
            pipeline: &pipeline.name,
            topic,
        };
        let log = if dry_run {
            None
        } else {
            Some(pipeline.lake.open_or_create_log(&name, None).await?)
        };
        let replayed = match &log {
            Some(log) => log.manifest().clone(),
            None => pipeline
                .lake
                .read_manifest(&name)
                .await?
                .unwrap_or_default(),
        };
        let landed = pipeline
            .lake
            .read_manifest(&pipeline.log_name(topic))
            .await?
            .unwrap_or_default();
        // A tombstone does not name its table, but the topic's log does.
        let memories = landed.state.partitions.iter();
        let memories = memories.filter_map(|(&id, progress)| {
            Some((id.try_into().ok()?, (-1, progress.memory.clone())))
        });
        Ok(Self {
            log,
            watermark: landed.state.watermark(),
            committed: decode(&replayed.state.cursor)
                .context("the replay log in `_state` is damaged")?,
            rounds: replayed.state.next(0),
            open: needs.tables().map(|tables| tables.open_batch()),
            translator: ResolvingNormalizer {
                normalizer,
                resolver: Arc::new(needs),
            },
            taken: BTreeSet::new(),
            memories: memories.collect(),
            file_size: stream.roll.size.as_u64(),
        })
    }

    async fn commit(&mut self, follower: Option<&MetastoreSync>) -> anyhow::Result<()> {
        let Some(log) = self.log.as_mut().filter(|_| !self.taken.is_empty()) else {
            return Ok(());
        };
        let next = self
            .translator
            .resolver
            .tables()
            .map(|tables| tables.open_batch());
        let Some(open) = std::mem::replace(&mut self.open, next) else {
            return Ok(());
        };
        self.committed.append(&mut self.taken);
        self.rounds += 1;
        let span = Span {
            watermark: self.watermark,
            ..Span::new(self.rounds - 1, self.rounds)
        };
        let mut batch = open.seal(log.manifest().epoch, BTreeMap::from([(0, span)]))?;
        batch.change.cursor = Some(encode(&self.committed)?);
        let is_ours = log.commit(&mut batch).await? == CommitOutcome::Committed;
        ensure!(
            is_ours,
            "another replay is running; nothing is doubled, and you can run this again when it has ended"
        );
        follower
            .iter()
            .for_each(|follower| follower.notice(batch.change.paths()));
        Ok(())
    }

    /// How many rows the message gives, or why it gives none.
    async fn take(&mut self, message: &Message<'_>) -> anyhow::Result<Result<usize, String>> {
        let offset = message.offset.unwrap_or_default();
        let (good_for, memory) = self
            .memories
            .entry(message.partition.unwrap_or_default())
            .or_default();
        if std::mem::replace(good_for, offset + 1) != offset {
            memory.deleted_key = None;
        }
        match self.translator.normalize(message, memory)? {
            MessageOutcome::Rows(rows) => {
                match self.open.as_mut().map_or(Ok(()), |open| open.append(rows)) {
                    Ok(()) => Ok(Ok(rows.len())),
                    Err(AppendError::Reject(rejection)) => Ok(Err(rejection.to_string())),
                    Err(AppendError::Failed(error)) => Err(error.into()),
                }
            }
            MessageOutcome::Rejected(rejection) => Ok(Err(rejection.to_string())),
            MessageOutcome::Incompatible(text) => Ok(Err(text)),
        }
    }
}

fn message_of<'a>(letter: &'a DeadLetter<'_>) -> Message<'a> {
    let bytes = |stored: &'a Option<Base64<'_>>| stored.as_ref().map(|stored| &*stored.0);
    Message {
        key: bytes(&letter.key),
        value: bytes(&letter.value),
        headers: Some(letter),
        topic: letter.topic.as_deref(),
        partition: letter.partition,
        offset: letter.offset,
        time: letter.timestamp,
        stamp: Stamp::Exactly(letter.order),
        ..Message::default()
    }
}

/// It is stored, so it must never change. The bytes tell apart the same offset of a re-created topic.
fn identity(message: &Message<'_>) -> u64 {
    let place = format!(
        "{}/{}/{}/",
        message.topic.unwrap_or_default(),
        message.partition.unwrap_or(-1),
        message.offset.unwrap_or(-1)
    );
    let mut hasher = Xxh3::new();
    [Some(place.as_bytes()), message.key, message.value]
        .into_iter()
        .flatten()
        .for_each(|part| hasher.update(part));
    hasher.digest()
}

fn encode(hashes: &BTreeSet<u64>) -> anyhow::Result<serde_json::Value> {
    let bytes: Vec<u8> = hashes.iter().flat_map(|hash| hash.to_be_bytes()).collect();
    Ok(serde_json::to_value(Cursor {
        replayed: STANDARD.encode_to_string(bytes),
    })?)
}

fn decode(cursor: &serde_json::Value) -> anyhow::Result<BTreeSet<u64>> {
    let bytes = STANDARD.decode_to_vec(
        Option::<Cursor>::deserialize(cursor)?
            .unwrap_or_default()
            .replayed,
    )?;
    Ok(bytes
        .as_chunks()
        .0
        .iter()
        .map(|hash| u64::from_be_bytes(*hash))
        .collect())
}
