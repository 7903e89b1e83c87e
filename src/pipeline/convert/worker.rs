//! One thread's work on one chunk: it normalizes the messages, and starts again if an earlier chunk has changed what
//! they would give.

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;

use anyhow::{Context, bail};

use super::chunk_order::ChunkOrder;
use super::facts::SharedFacts;
use super::{ChunkSink, RunStats};
use crate::avro::binary::Corrupt;
use crate::error::ErrorKind;
use crate::normalize::{Message, Need, Normalizer, Reason, Rejection, Rules, Stamp, Stamps};
use crate::pipeline::{MessageOutcome, normalize_resolving};
use crate::source::files;
use crate::source::files::{Chunk, ChunkPiece, JsonContent, TextPosition};

/// What errors name in the place of a file, for the row that ends a complete snapshot.
const TRUNCATE_PLACE: &str = "--complete";

/// One thread's normalizer. It serves one chunk after another.
pub(super) struct ChunkWorker {
    normalizer: Normalizer,
    /// How many of the shared facts the normalizer has learned.
    learned: usize,
}

/// What holds for all the messages of a run.
#[derive(Clone, Copy)]
pub(super) struct RunContext {
    pub json_content: JsonContent,
    /// The `meta_time` of rows that have none of their own.
    pub time: i64,
    /// Our clock when the run began.
    pub now: i64,
    /// The `meta_order` of all the rows, if they are a page of a pull.
    pub page_stamp: Option<i64>,
}

/// All that a worker needs to convert one chunk, besides the chunk itself.
pub(super) struct ChunkJob<'a, S> {
    pub context: &'a RunContext,
    pub facts: &'a SharedFacts,
    pub order: &'a ChunkOrder,
    /// The chunk's place in that order.
    pub number: u64,
    /// The index of the chunk's file among the inputs.
    pub input: usize,
    /// That file's name.
    pub name: &'a str,
    pub sink: &'a S,
}

/// What came of one chunk.
pub(super) struct ConvertedChunk<S: ChunkSink> {
    pub output: S::ChunkOutput,
    pub stats: RunStats,
    /// One line for the log about each rejected message.
    pub rejections: Vec<String>,
    /// The `meta_order` of the chunk's first row, and that of its file's latest.
    pub stamps: Stamps,
    /// After an error, the other fields hold what came before it.
    pub outcome: anyhow::Result<()>,
}

/// One try at converting a chunk.
struct ChunkAttempt<'a, S: ChunkSink> {
    job: &'a ChunkJob<'a, S>,
    /// This is [`ChunkWorker::learned`].
    learned: &'a mut usize,
    converted: ConvertedChunk<S>,
    /// Whether the attempt has already waited for the chunk's turn.
    has_turn: bool,
}

/// Why an attempt ended before its chunk did.
enum AttemptError {
    /// An earlier chunk has added a fact, has given later stamps, or has stopped the run.
    Outdated,
    Failed(anyhow::Error),
}

/// Where a message stands in its file.
#[derive(Clone, Copy)]
enum MessagePosition {
    Text(TextPosition),
    /// The number of a record in an Avro file, from 1.
    Record(i64),
}

impl ChunkWorker {
    pub(crate) fn new(rules: &Arc<Rules>) -> Self {
        Self {
            normalizer: Normalizer::new(rules.clone()),
            learned: 0,
        }
    }

    pub(crate) fn unmatched_columns(&self) -> Vec<String> {
        self.normalizer.unmatched_columns()
    }

    /// Converts a chunk, and returns when it is that chunk's turn. Returns `None` if the run has stopped.
    pub(crate) fn convert<S: ChunkSink>(
        &mut self,
        job: &ChunkJob<'_, S>,
        chunk: &mut Chunk,
    ) -> Option<ConvertedChunk<S>> {
        loop {
            learn_new_facts(&mut self.normalizer, &mut self.learned, job.facts);
            let mut attempt = ChunkAttempt::new(job, &mut self.learned);
            let outcome = attempt.convert(&mut self.normalizer, chunk);
            attempt.converted.outcome = job.sink.seal(&mut attempt.converted.output);
            if let Err(AttemptError::Failed(error)) = outcome {
                attempt.converted.outcome = Err(error);
            }
            if !job.order.wait_for_turn(job.number) {
                return None;
            }
            if attempt.check_against_earlier_chunks() {
                return Some(attempt.converted);
            }
        }
    }

    /// Gives `sink` the row that retires all that was sent before `time`. No other worker may be running.
    pub(crate) fn truncate<S: ChunkSink>(
        &mut self,
        time: i64,
        facts: &SharedFacts,
        sink: &S,
    ) -> anyhow::Result<RunStats> {
        learn_new_facts(&mut self.normalizer, &mut self.learned, facts);
        let outcome = normalize_resolving(
            &mut self.normalizer,
            |normalizer| normalizer.truncate(time),
            |normalizer, need| {
                facts.resolve(&need)?;
                learn_new_facts(normalizer, &mut self.learned, facts);
                anyhow::Ok(())
            },
        )?;
        let rows = match outcome {
            MessageOutcome::Rows(rows) => rows,
            MessageOutcome::Rejected(why) => bail!("{TRUNCATE_PLACE}: {why}"),
            MessageOutcome::Incompatible(why) => {
                return Err(ErrorKind::Settings.because(why).context(TRUNCATE_PLACE));
            }
        };
        let mut output = S::ChunkOutput::default();
        if let Some(why) = sink.add(&mut output, rows)? {
            bail!("{TRUNCATE_PLACE}: {why}");
        }
        sink.seal(&mut output)?;
        sink.accept(output)?;
        let mut stats = RunStats::default();
        stats.count(rows);
        Ok(stats)
    }
}

/// Teaches `normalizer` the facts after the first `learned`, and counts them.
fn learn_new_facts(normalizer: &mut Normalizer, learned: &mut usize, facts: &SharedFacts) {
    let new = facts.after(*learned);
    *learned += new.len();
    for fact in new.into_iter().flatten() {
        normalizer.learn(fact);
    }
}

impl<S> ChunkJob<'_, S> {
    fn message<'m>(&self, value: &'m [u8], number: i64, first_row: i32) -> Message<'m> {
        Message {
            value: Some(value),
            offset: Some(number),
            first_row,
            time: self.context.time,
            now: Some(self.context.now),
            ..Message::default()
        }
    }

    /// How errors and dead letters say where a message is.
    fn place(&self, position: MessagePosition) -> String {
        format!("{}:{position}", self.name)
    }
}

impl<'a, S: ChunkSink> ChunkAttempt<'a, S> {
    fn new(job: &'a ChunkJob<'a, S>, learned: &'a mut usize) -> Self {
        let converted = ConvertedChunk {
            output: S::ChunkOutput::default(),
            stats: RunStats::default(),
            rejections: Vec::new(),
            // Earlier chunks may still be under way, so this is a guess until it is this chunk's turn.
            stamps: Stamps {
                latest: job.order.latest_stamp(job.input),
                first: None,
            },
            outcome: Ok(()),
        };
        Self {
            job,
            learned,
            converted,
            has_turn: false,
        }
    }

    /// Returns whether the rows so far are those that one thread would have made. It must be the chunk's turn.
    ///
    /// It also takes in the latest stamp of the earlier chunks, for the rows that are still to come.
    fn check_against_earlier_chunks(&mut self) -> bool {
        if *self.learned != self.job.facts.count() {
            return false;
        }
        let earlier = self.job.order.latest_stamp(self.job.input);
        let stamps = &mut self.converted.stamps;
        stamps.latest = stamps.latest.max(earlier);
        stamps.first.is_none_or(|first| Some(first) >= earlier)
    }

    fn convert(
        &mut self,
        normalizer: &mut Normalizer,
        chunk: &mut Chunk,
    ) -> Result<(), AttemptError> {
        self.converted.stats.is_collection = chunk.is_collection;
        for piece in &chunk.pieces {
            self.convert_piece(normalizer, chunk.bytes(piece), piece)?;
        }
        self.convert_avro_blocks(normalizer, chunk)
    }

    /// Each record of an Avro file is a message.
    fn convert_avro_blocks(
        &mut self,
        normalizer: &mut Normalizer,
        chunk: &mut Chunk,
    ) -> Result<(), AttemptError> {
        let Some(schema) = &chunk.container_schema else {
            return Ok(());
        };
        let job = self.job;
        for (first, block) in &mut chunk.blocks {
            let count = block.count as i64;
            let mut datums = block.datums().with_context(|| job.name.to_owned())?;
            for number in *first..*first + count {
                let position = MessagePosition::Record(number - chunk.first_message_of_file + 1);
                let length = schema
                    .datum_length(datums)
                    .with_context(|| job.place(position))?;
                let (datum, rest) = datums.split_at(length);
                let message = Message {
                    container_schema: Some(schema),
                    ..job.message(datum, number, 0)
                };
                if let Some(rejection) = self.normalize(normalizer, &message, position)? {
                    self.reject(&message, position, &rejection);
                }
                datums = rest;
            }
            if !datums.is_empty() {
                return Err(anyhow::Error::new(Corrupt)
                    .context(job.name.to_owned())
                    .into());
            }
        }
        Ok(())
    }

    /// If a piece is rejected, it is cut into smaller parts, so that a fault in one of them rejects that part alone.
    fn convert_piece(
        &mut self,
        normalizer: &mut Normalizer,
        bytes: &[u8],
        piece: &ChunkPiece,
    ) -> Result<(), AttemptError> {
        let job = self.job;
        let completed = job
            .sink
            .complete(bytes)
            .with_context(|| job.name.to_owned())?;
        let bytes = completed.as_deref().unwrap_or(bytes);
        let message = job.message(bytes, piece.message, piece.first_row);
        let position = MessagePosition::Text(piece.place);
        let Some(rejection) = self.normalize_piece(normalizer, piece, &message, position)? else {
            return Ok(());
        };
        let Some(parts) = smaller_parts(piece, bytes, job.context) else {
            self.reject(&message, position, &rejection);
            return Ok(());
        };
        let body = TextPosition::START.after(&bytes[..piece.head]);
        for part in &parts.pieces {
            // Documents that share a line count as the rows of one message.
            let first_row = piece
                .first_row
                .saturating_add(part.first_row)
                .saturating_add(part.message as i32);
            let message = job.message(parts.bytes(part), piece.message, first_row);
            let position = MessagePosition::Text(part.place.moved(body, piece.place));
            if let Some(rejection) = self.normalize_piece(normalizer, part, &message, position)? {
                self.reject(&message, position, &rejection);
            }
        }
        Ok(())
    }

    /// Like [`Self::normalize`], but a piece in which the splitter has found a fault is rejected unread.
    fn normalize_piece(
        &mut self,
        normalizer: &mut Normalizer,
        piece: &ChunkPiece,
        message: &Message<'_>,
        position: MessagePosition,
    ) -> Result<Option<Rejection>, AttemptError> {
        match &piece.fault {
            Some(why) => Ok(Some(Rejection {
                reason: Reason::Malformed,
                column: None,
                detail: why.clone(),
            })),
            None => self.normalize(normalizer, message, position),
        }
    }

    /// Adds the rows of a message to the output, or returns why it is rejected.
    fn normalize(
        &mut self,
        normalizer: &mut Normalizer,
        message: &Message<'_>,
        position: MessagePosition,
    ) -> Result<Option<Rejection>, AttemptError> {
        let job = self.job;
        // Waiting for the chunk's turn may correct the stamp between two tries at the message.
        let stamp = Cell::new(self.next_stamp());
        let outcome = normalize_resolving(
            normalizer,
            |normalizer| {
                normalizer.normalize(
                    &Message {
                        stamp: stamp.get(),
                        ..*message
                    },
                    None,
                )
            },
            |normalizer, need| -> Result<(), AttemptError> {
                self.resolve(normalizer, &need, position)?;
                stamp.set(self.next_stamp());
                Ok(())
            },
        )?;
        let rows = match outcome {
            MessageOutcome::Rows(rows) => rows,
            MessageOutcome::Rejected(rejection) => return Ok(Some(rejection)),
            MessageOutcome::Incompatible(why) => {
                return Err(ErrorKind::Settings
                    .because(why)
                    .context(job.place(position))
                    .into());
            }
        };
        let converted = &mut self.converted;
        converted.stamps.latest = rows.stamps.latest;
        converted.stamps.first = converted.stamps.first.or(rows.stamps.first);
        let rejection = job
            .sink
            .add(&mut converted.output, rows)
            .with_context(|| job.place(position))?;
        if rejection.is_none() {
            converted.stats.count(rows);
        }
        Ok(rejection)
    }

    fn next_stamp(&self) -> Stamp {
        match self.job.context.page_stamp {
            Some(stamp) => Stamp::Exactly(Some(stamp)),
            None => Stamp::After(self.converted.stamps.latest),
        }
    }

    /// Waits for the chunk's turn, since only then may it add a fact, and resolves the need.
    #[cold]
    fn resolve(
        &mut self,
        normalizer: &mut Normalizer,
        need: &Need,
        position: MessagePosition,
    ) -> Result<(), AttemptError> {
        let job = self.job;
        if !job.order.wait_for_turn(job.number) || !self.check_against_earlier_chunks() {
            return Err(AttemptError::Outdated);
        }
        // A table records stamps, so it must not grow for a row whose stamp was a guess. The message is tried again
        // with its true stamp, and asks again.
        if !self.has_turn {
            self.has_turn = true;
            return Ok(());
        }
        // The rows so far are final. If they were held to the chunk's end, they would keep every version alive.
        if matches!(need, Need::Growth { .. }) && self.converted.stats.rows > 0 {
            job.sink.seal(&mut self.converted.output)?;
            job.sink
                .accept(std::mem::take(&mut self.converted.output))?;
        }
        job.facts
            .resolve(need)
            .with_context(|| job.place(position))?;
        learn_new_facts(normalizer, self.learned, job.facts);
        Ok(())
    }

    fn reject(&mut self, message: &Message<'_>, position: MessagePosition, rejection: &Rejection) {
        let place = self.job.place(position);
        let converted = &mut self.converted;
        self.job
            .sink
            .reject(&mut converted.output, message, &place, rejection);
        converted.stats.ends_rejected = Some(true);
        converted.stats.rejected += 1;
        converted
            .rejections
            .push(format!("{place}: rejected: {rejection}"));
    }
}

/// Cuts a rejected piece into parts, if that may save some of it or tell better where the fault is.
fn smaller_parts(piece: &ChunkPiece, bytes: &[u8], context: &RunContext) -> Option<Chunk> {
    if piece.fault.is_some() {
        return None;
    }
    let parts = files::split_finely(bytes, context.json_content)?;
    let is_finer = parts.pieces.len() > 1 || parts.pieces.iter().any(ChunkPiece::is_fault);
    is_finer.then_some(parts)
}

impl From<anyhow::Error> for AttemptError {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error)
    }
}

impl fmt::Display for MessagePosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(position) => position.fmt(f),
            Self::Record(number) => write!(f, "record {number}"),
        }
    }
}
