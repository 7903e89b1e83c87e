//! Sends dead letters through the normalizer again. Each lands once, however often this runs.
//!
//! The letters stay where they are, and users may move or compact their files. So each topic's replay log knows a
//! letter by a hash of its message, which is committed together with its rows.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use base64_simd::STANDARD;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use xxhash_rust::xxh3::Xxh3;

use super::writer::{CommitCounter, LakeWriter, MarkerDuty};
use super::{MessageOutcome, Pipeline, Resolver, ResolvingNormalizer, definition, rules};
use crate::catalog::MetastoreSync;
use crate::commit::CommitOutcome;
use crate::error::RetryPolicy;
use crate::lake::{
    AppendError, Base64, DeadLetter, LakeState, LogName, OpenBatch, TableRegistry, reader,
};
use crate::normalize::{Message, Normalizer, PartitionMemory, Stamp};

/// Of the letters that are still rejected, only this many are logged.
const LOGGED_REJECTIONS: u64 = 10;
const METASTORE_TIMEOUT: Duration = Duration::from_secs(30);

/// How many dead letters a replay has met, by what became of them, and how many rows they gave.
#[derive(Debug, Default)]
pub(crate) struct ReplaySummary {
    pub replayed: u64,
    pub rows: u64,
    pub replayed_before: u64,
    pub still_rejected: u64,
    /// The letters of other pipelines, of topics that are left out, and of `convert` and `pull`.
    pub left_alone: u64,
}

/// One run of `replay`. It hands each letter to the replay of its topic.
struct PipelineReplay<'a> {
    pipeline: &'a Pipeline,
    /// The topics to replay. If it is empty, all are replayed.
    only: &'a [String],
    is_dry_run: bool,
    metastore: Option<MetastoreSync>,
    topics: BTreeMap<String, TopicReplay>,
    summary: ReplaySummary,
}

/// Normalizes the dead letters of one topic again, and knows which of them have landed.
struct TopicReplay {
    normalizer: ResolvingNormalizer,
    /// Where the rows go. A dry run has no output.
    output: Option<ReplayOutput>,
    /// The hashes of the letters that have landed, and of those whose rows are in the open files.
    replayed: BTreeSet<u64>,
    memories: HashMap<i32, MemoryAtOffset>,
}

/// The open files of a topic's replay, and the writer of its replay log.
struct ReplayOutput {
    writer: LakeWriter,
    counter: CommitCounter,
    tables: TableRegistry,
    open: OpenBatch,
    /// Whether a letter has been replayed since the last commit. It need not have given a row.
    has_new_letters: bool,
    file_size: u64,
    /// The watermark of the topic's own log, which decides whether a directory of replayed rows gets its marker.
    watermark: Option<i64>,
}

/// The normalizer's memory of a partition. Dead letters skip offsets, so what it says about the previous message holds
/// only for the letter at `next_offset`.
#[derive(Default)]
struct MemoryAtOffset {
    memory: PartitionMemory,
    next_offset: Option<i64>,
}

/// What became of one dead letter.
enum LetterOutcome {
    Replayed { rows: usize },
    ReplayedBefore,
    StillRejected(String),
}

/// The cursor of a replay log. Every later release must be able to read this form.
#[derive(Default, Serialize, Deserialize)]
struct ReplayCursor {
    /// The hashes of the replayed letters, in order, as eight big-endian bytes each, in base64.
    replayed: String,
}

/// Replays the dead letters of the topics in `only`, or of all the pipeline's topics if that is empty.
pub(crate) async fn replay(
    pipeline: &Pipeline,
    only: &[String],
    dry_run: bool,
) -> anyhow::Result<ReplaySummary> {
    let files = pipeline.lake.dead_letter_files().await?;
    let metastore = if dry_run || files.is_empty() {
        None
    } else {
        pipeline.spawn_metastore_sync()
    };
    let mut replay = PipelineReplay {
        pipeline,
        only,
        is_dry_run: dry_run,
        metastore,
        topics: BTreeMap::new(),
        summary: ReplaySummary::default(),
    };
    for file in files {
        reader::each_line(&file, |line| {
            let letter = DeadLetter::parse(line, &file)?;
            Handle::current().block_on(replay.replay_letter(&letter))
        })?;
    }
    for topic in replay.topics.into_values() {
        topic.finish().await?;
    }
    definition::wait_for_metastore(replay.metastore.as_ref(), METASTORE_TIMEOUT).await;
    Ok(replay.summary)
}

impl PipelineReplay<'_> {
    async fn replay_letter(&mut self, letter: &DeadLetter<'_>) -> anyhow::Result<()> {
        let Some((topic, stream)) = self.topic_and_stream(letter) else {
            self.summary.left_alone += 1;
            return Ok(());
        };
        let replay = match self.topics.entry(topic.to_owned()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) if self.is_dry_run => {
                new.insert(TopicReplay::dry_run(self.pipeline, topic, stream).await?)
            }
            Entry::Vacant(new) => {
                let metastore = self.metastore.clone();
                new.insert(TopicReplay::open(self.pipeline, topic, stream, metastore).await?)
            }
        };
        match replay.replay_message(&message_of(letter))? {
            LetterOutcome::Replayed { rows } => {
                self.summary.replayed += 1;
                self.summary.rows += rows as u64;
            }
            LetterOutcome::ReplayedBefore => self.summary.replayed_before += 1,
            LetterOutcome::StillRejected(why) => {
                self.summary.still_rejected += 1;
                if self.summary.still_rejected <= LOGGED_REJECTIONS {
                    tracing::warn!(
                        topic,
                        partition = letter.partition,
                        offset = letter.offset,
                        "still rejected: {why}"
                    );
                }
            }
        }
        replay.commit_if_full().await
    }

    /// The letter's topic and the index of the stream that reads it, unless this run leaves the letter alone.
    fn topic_and_stream<'l>(&self, letter: &'l DeadLetter<'_>) -> Option<(&'l str, usize)> {
        let topic = letter.topic.as_ref()?;
        let is_ours = letter.pipeline.as_ref() == Some(&self.pipeline.name);
        let is_wanted = self.only.is_empty() || self.only.contains(topic);
        if !is_ours || !is_wanted {
            return None;
        }
        Some((topic, self.pipeline.stream_of(topic)?))
    }
}

impl TopicReplay {
    /// Opens the topic's replay log, for a replay that lands its rows.
    async fn open(
        pipeline: &Pipeline,
        topic: &str,
        stream: usize,
        metastore: Option<MetastoreSync>,
    ) -> anyhow::Result<Self> {
        let lake = &pipeline.lake;
        let stream = &pipeline.streams[stream];
        let rules = rules::prepare(stream, pipeline.registry.as_deref()).await?;
        let source = Some(pipeline.table_source(topic));
        let resolver = Resolver::in_lake(pipeline.registry.clone(), lake, stream, source);
        let tables = resolver.tables().context("the lake has no tables")?.clone();
        let name = replay_log(pipeline, topic);
        let log = lake.open_or_create_log(&name, None).await?;
        let landed = read_state(pipeline, &pipeline.log_name(topic)).await?;
        let replayed = ReplayCursor::read(&log.state().cursor)?;
        let markers = MarkerDuty::AtFinish;
        let output = ReplayOutput {
            counter: CommitCounter::after(log.manifest()),
            writer: LakeWriter::new(lake, log, markers, metastore, RetryPolicy::COMMAND),
            open: tables.open_batch(),
            tables,
            has_new_letters: false,
            file_size: stream.roll.size.as_u64(),
            watermark: landed.watermark(),
        };
        Ok(Self {
            normalizer: ResolvingNormalizer {
                normalizer: Normalizer::new(rules),
                resolver: Arc::new(resolver),
            },
            output: Some(output),
            replayed,
            memories: memories_of(landed),
        })
    }

    /// Reads the topic's replay log, for a replay that writes nothing.
    async fn dry_run(pipeline: &Pipeline, topic: &str, stream: usize) -> anyhow::Result<Self> {
        let stream = &pipeline.streams[stream];
        let rules = rules::prepare(stream, pipeline.registry.as_deref()).await?;
        let resolver =
            Resolver::read_only(pipeline.registry.clone(), &pipeline.lake, &pipeline.name);
        let replayed = read_state(pipeline, &replay_log(pipeline, topic)).await?;
        let landed = read_state(pipeline, &pipeline.log_name(topic)).await?;
        Ok(Self {
            normalizer: ResolvingNormalizer {
                normalizer: Normalizer::new(rules),
                resolver: Arc::new(resolver),
            },
            output: None,
            replayed: ReplayCursor::read(&replayed.cursor)?,
            memories: memories_of(landed),
        })
    }

    /// Normalizes a letter's message and appends its rows to the open files, unless it has been replayed before.
    fn replay_message(&mut self, message: &Message<'_>) -> anyhow::Result<LetterOutcome> {
        let hash = letter_hash(message);
        if self.replayed.contains(&hash) {
            return Ok(LetterOutcome::ReplayedBefore);
        }
        let partition = message.partition.unwrap_or_default();
        let memory = self.memories.entry(partition).or_default();
        let memory = memory.for_offset(message.offset.unwrap_or_default());
        let rows = match self.normalizer.normalize(message, memory)? {
            MessageOutcome::Rows(rows) => rows,
            MessageOutcome::Rejected(rejection) => {
                return Ok(LetterOutcome::StillRejected(rejection.to_string()));
            }
            MessageOutcome::Incompatible(text) => return Ok(LetterOutcome::StillRejected(text)),
        };
        if let Some(output) = &mut self.output {
            match output.open.append(rows) {
                Ok(()) => output.has_new_letters = true,
                Err(AppendError::Reject(rejection)) => {
                    return Ok(LetterOutcome::StillRejected(rejection.to_string()));
                }
                Err(AppendError::Failed(error)) => return Err(error.into()),
            }
        }
        self.replayed.insert(hash);
        Ok(LetterOutcome::Replayed { rows: rows.len() })
    }

    async fn commit_if_full(&mut self) -> anyhow::Result<()> {
        if let Some(output) = &mut self.output
            && output.open.is_full(output.file_size)
        {
            output.commit(&self.replayed).await?;
        }
        Ok(())
    }

    async fn finish(self) -> anyhow::Result<()> {
        if let Some(mut output) = self.output {
            output.commit(&self.replayed).await?;
            output.writer.finish().await?;
        }
        Ok(())
    }
}

impl ReplayOutput {
    /// Commits the open files, together with the hashes of all the letters that have been `replayed`.
    async fn commit(&mut self, replayed: &BTreeSet<u64>) -> anyhow::Result<()> {
        if !std::mem::take(&mut self.has_new_letters) {
            return Ok(());
        }
        let open = std::mem::replace(&mut self.open, self.tables.open_batch());
        let cursor = ReplayCursor::store(replayed)?;
        let mut batch = self.counter.next_batch(cursor, self.watermark);
        ensure!(
            self.writer.seal_and_commit(open, &mut batch).await? == CommitOutcome::Committed,
            "another replay is running; nothing is doubled, and you can run this again when it has ended"
        );
        Ok(())
    }
}

impl MemoryAtOffset {
    /// The memory to normalize the letter at `offset` with.
    fn for_offset(&mut self, offset: i64) -> &mut PartitionMemory {
        if self.next_offset != Some(offset) {
            self.memory.deleted_key = None;
        }
        self.next_offset = Some(offset + 1);
        &mut self.memory
    }
}

impl ReplayCursor {
    fn store(hashes: &BTreeSet<u64>) -> anyhow::Result<serde_json::Value> {
        let bytes: Vec<u8> = hashes.iter().flat_map(|hash| hash.to_be_bytes()).collect();
        let replayed = STANDARD.encode_to_string(bytes);
        Ok(serde_json::to_value(Self { replayed })?)
    }

    fn read(stored: &serde_json::Value) -> anyhow::Result<BTreeSet<u64>> {
        const DAMAGED: &str = "the replay log in `_state` is damaged";
        let cursor = Option::<Self>::deserialize(stored).context(DAMAGED)?;
        let text = cursor.unwrap_or_default().replayed;
        let bytes = STANDARD.decode_to_vec(text).context(DAMAGED)?;
        let (hashes, _) = bytes.as_chunks();
        Ok(hashes.iter().copied().map(u64::from_be_bytes).collect())
    }
}

fn replay_log<'a>(pipeline: &'a Pipeline, topic: &'a str) -> LogName<'a> {
    LogName::Replay {
        pipeline: &pipeline.name,
        topic,
    }
}

/// Reads the state of a log, and writes nothing. A log that does not exist has the empty state.
async fn read_state(pipeline: &Pipeline, name: &LogName<'_>) -> anyhow::Result<LakeState> {
    let manifest = pipeline.lake.read_manifest(name).await?;
    Ok(manifest.unwrap_or_default().state)
}

/// The memories that a topic's own log has. A tombstone does not name its table, so that must come from there.
fn memories_of(landed: LakeState) -> HashMap<i32, MemoryAtOffset> {
    let mut memories = HashMap::new();
    for (partition, progress) in landed.partitions {
        if let Ok(partition) = partition.try_into() {
            let memory = MemoryAtOffset {
                memory: progress.memory,
                next_offset: None,
            };
            memories.insert(partition, memory);
        }
    }
    memories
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

/// The hash by which the replay log knows a letter. It is stored, so it must never change. It covers the key and the
/// value, because a topic that was made again has other messages at the same offsets.
fn letter_hash(message: &Message<'_>) -> u64 {
    let place = format!(
        "{}/{}/{}/",
        message.topic.unwrap_or_default(),
        message.partition.unwrap_or(-1),
        message.offset.unwrap_or(-1)
    );
    let mut hasher = Xxh3::new();
    hasher.update(place.as_bytes());
    hasher.update(message.key.unwrap_or_default());
    hasher.update(message.value.unwrap_or_default());
    hasher.digest()
}
