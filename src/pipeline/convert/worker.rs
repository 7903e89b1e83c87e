//! One thread's work on one chunk.

use std::fmt;
use std::sync::Arc;

use anyhow::Context;

use super::converter::{Shared, Turns};
use super::{ChunkSink, RunStats};
use crate::avro::binary::Corrupt;
use crate::error::ErrorKind;
use crate::normalize::{
    Message, Need, NormalizeError, Normalizer, Reason, Rejection, Rules, Stamp, Stamps,
};
use crate::source::files;
use crate::source::files::{Chunk, ChunkPiece, TextPosition};

pub struct Worker {
    normalizer: Normalizer,
    /// How many of the shared facts the normalizer has.
    learned: usize,
}

pub struct Job<'a, S> {
    pub shared: &'a Shared,
    pub turns: &'a Turns,
    /// The chunk's place in the order.
    pub number: u64,
    /// The place of its file among the inputs, and that file's name.
    pub input: usize,
    pub name: &'a str,
    pub sink: &'a S,
}

pub struct Converted<S: ChunkSink> {
    pub share: S::ChunkOutput,
    pub stats: RunStats,
    pub rejections: Vec<String>,
    /// The stamps of the chunk's first row, and of its file's latest.
    pub stamps: Stamps,
    /// After an error, the rest holds what came before it.
    pub outcome: anyhow::Result<()>,
}

/// One try at a chunk.
struct Attempt<'a, S: ChunkSink> {
    worker: &'a mut Worker,
    job: &'a Job<'a, S>,
    made: Converted<S>,
    is_in_turn: bool,
}

enum Interruption {
    /// An earlier chunk has added a fact, or stopped the run.
    Overtaken,
    Failed(anyhow::Error),
}

/// Where a message stands in its file.
#[derive(Clone, Copy)]
enum Origin {
    Text(TextPosition),
    Record(i64),
}

impl<S: ChunkSink> Converted<S> {
    /// In the chunk's turn: whether its rows have the stamps that they get after those of the chunks before it.
    fn follows(&mut self, job: &Job<'_, S>) -> bool {
        let earlier = job.turns.stamp(job.input);
        self.stamps.latest = self.stamps.latest.max(earlier);
        self.stamps.first.is_none_or(|first| Some(first) >= earlier)
    }
}

impl Worker {
    pub fn new(rules: &Arc<Rules>) -> Self {
        Self {
            normalizer: Normalizer::new(rules.clone()),
            learned: 0,
        }
    }

    pub fn unmatched_columns(&self) -> Vec<String> {
        self.normalizer.unmatched_columns()
    }

    /// Returns in the chunk's turn, or with `None` if the run has stopped.
    pub fn convert<S: ChunkSink>(
        &mut self,
        job: &Job<'_, S>,
        chunk: &mut Chunk,
    ) -> Option<Converted<S>> {
        loop {
            self.catch_up(job.shared);
            let made = Converted {
                share: S::ChunkOutput::default(),
                stats: RunStats::default(),
                rejections: Vec::new(),
                stamps: Stamps {
                    latest: job.turns.stamp(job.input),
                    first: None,
                },
                outcome: Ok(()),
            };
            let mut attempt = Attempt {
                worker: self,
                job,
                made,
                is_in_turn: false,
            };
            let interruption = attempt.chunk(chunk).err();
            let mut made = attempt.made;
            made.outcome = job.sink.seal(&mut made.share);
            if let Some(Interruption::Failed(error)) = interruption {
                made.outcome = Err(error);
            }
            if !job.turns.wait(job.number) {
                return None;
            }
            if self.is_current(job.shared) && made.follows(job) {
                return Some(made);
            }
        }
    }

    /// For a worker that runs alone.
    pub fn truncate<S: ChunkSink>(
        &mut self,
        job: &Job<'_, S>,
        time: i64,
    ) -> anyhow::Result<RunStats> {
        let (mut share, mut stats) = (S::ChunkOutput::default(), RunStats::default());
        loop {
            self.catch_up(job.shared);
            match self.normalizer.truncate(time).map_err(|stop| *stop) {
                Ok(rows) => {
                    stats.count(rows);
                    if let Some(why) = job.sink.add(&mut share, rows)? {
                        anyhow::bail!("{}: {why}", job.name);
                    }
                    job.sink.seal(&mut share)?;
                    return job.sink.accept(share).map(|()| stats);
                }
                Err(NormalizeError::Need(need)) => job.shared.resolve(&need)?,
                Err(NormalizeError::Incompatible(why)) => {
                    return Err(ErrorKind::Settings
                        .because(why)
                        .context(job.name.to_owned()));
                }
                Err(NormalizeError::Reject(why)) => anyhow::bail!("{}: {why}", job.name),
            }
        }
    }

    fn catch_up(&mut self, shared: &Shared) {
        let facts = shared.facts.lock()[self.learned..].to_vec();
        self.learned += facts.len();
        facts
            .into_iter()
            .flatten()
            .for_each(|fact| self.normalizer.learn(fact));
    }

    fn is_current(&self, shared: &Shared) -> bool {
        self.learned == shared.facts.lock().len()
    }
}

impl<S: ChunkSink> Attempt<'_, S> {
    fn chunk(&mut self, chunk: &mut Chunk) -> Result<(), Interruption> {
        self.made.stats.is_collection = chunk.is_collection;
        for piece in &chunk.pieces {
            self.piece(chunk, piece)?;
        }
        let (Some(schema), name) = (&chunk.container_schema, self.job.name) else {
            return Ok(());
        };
        for (first, block) in &mut chunk.blocks {
            let count = block.count as i64;
            let mut datums = block.datums().with_context(|| name.to_owned())?;
            for number in *first..*first + count {
                let origin = Origin::Record(number - chunk.first_message_of_file + 1);
                let length = schema
                    .datum_length(datums)
                    .with_context(|| format!("{name}:{origin}"))?;
                let (datum, rest) = datums.split_at(length);
                let message = Message {
                    container_schema: Some(schema),
                    ..self.message(datum, number, 0)
                };
                if let Some(rejection) = self.normalize(&message, origin)? {
                    self.reject(&message, origin, &rejection);
                }
                datums = rest;
            }
            if !datums.is_empty() {
                return Err(anyhow::Error::new(Corrupt).context(name.to_owned()).into());
            }
        }
        Ok(())
    }

    fn piece(&mut self, chunk: &Chunk, piece: &ChunkPiece) -> Result<(), Interruption> {
        let completed = self
            .job
            .sink
            .complete(chunk.bytes(piece))
            .with_context(|| self.job.name.to_owned())?;
        let bytes = completed.as_deref().unwrap_or(chunk.bytes(piece));
        let (message, origin) = (
            self.message(bytes, piece.message, piece.first_row),
            Origin::Text(piece.place),
        );
        let Some(rejection) = self.normalize_piece(piece, &message, origin)? else {
            return Ok(());
        };
        let parts = if piece.fault.is_none() {
            files::split_finely(bytes, self.job.shared.json_content)
        } else {
            None
        };
        let Some(parts) = parts.filter(|parts| {
            parts.pieces.len() > 1 || parts.pieces.iter().any(ChunkPiece::is_fault)
        }) else {
            self.reject(&message, origin, &rejection);
            return Ok(());
        };
        let body = TextPosition::START.after(&bytes[..piece.head]);
        for part in &parts.pieces {
            // Documents that share a line count as the rows of one message.
            let first_row = piece
                .first_row
                .saturating_add(part.first_row)
                .saturating_add(part.message as i32);
            let message = self.message(parts.bytes(part), piece.message, first_row);
            let origin = Origin::Text(part.place.moved(body, piece.place));
            if let Some(rejection) = self.normalize_piece(part, &message, origin)? {
                self.reject(&message, origin, &rejection);
            }
        }
        Ok(())
    }

    fn message<'m>(&self, value: &'m [u8], number: i64, first_row: i32) -> Message<'m> {
        Message {
            value: Some(value),
            offset: Some(number),
            first_row,
            time: self.job.shared.time,
            now: Some(self.job.shared.now),
            ..Message::default()
        }
    }

    fn normalize_piece(
        &mut self,
        piece: &ChunkPiece,
        message: &Message<'_>,
        origin: Origin,
    ) -> Result<Option<Rejection>, Interruption> {
        match &piece.fault {
            Some(why) => Ok(Some(Rejection {
                reason: Reason::Malformed,
                column: None,
                detail: why.clone(),
            })),
            None => self.normalize(message, origin),
        }
    }

    fn normalize(
        &mut self,
        message: &Message<'_>,
        origin: Origin,
    ) -> Result<Option<Rejection>, Interruption> {
        let Job {
            shared,
            turns,
            number,
            name,
            sink,
            ..
        } = *self.job;
        let place = || format!("{name}:{origin}");
        loop {
            let stamps = &mut self.made.stamps;
            let stamp = shared
                .page_stamp
                .map_or(Stamp::After(stamps.latest), |stamp| {
                    Stamp::Exactly(Some(stamp))
                });
            match self
                .worker
                .normalizer
                .normalize(&Message { stamp, ..*message }, None)
                .map_err(|stop| *stop)
            {
                Ok(rows) => {
                    *stamps = Stamps {
                        latest: rows.stamps.latest,
                        first: stamps.first.or(rows.stamps.first),
                    };
                    let refusal = sink.add(&mut self.made.share, rows).with_context(place)?;
                    if refusal.is_none() {
                        self.made.stats.count(rows);
                    }
                    return Ok(refusal);
                }
                Err(NormalizeError::Reject(rejection)) => return Ok(Some(rejection)),
                Err(NormalizeError::Incompatible(why)) => {
                    return Err(ErrorKind::Settings.because(why).context(place()).into());
                }
                Err(NormalizeError::Need(need)) => {
                    if !turns.wait(number)
                        || !self.worker.is_current(shared)
                        || !self.made.follows(self.job)
                    {
                        return Err(Interruption::Overtaken);
                    }
                    // A table records stamps, so it must not grow for a row whose stamp was a guess.
                    if !std::mem::replace(&mut self.is_in_turn, true) {
                        continue;
                    }
                    // Nothing can overtake these rows now. Held to the chunk's end, they would keep every version alive.
                    if matches!(need, Need::Growth { .. }) && self.made.stats.rows > 0 {
                        sink.seal(&mut self.made.share)?;
                        sink.accept(std::mem::take(&mut self.made.share))?;
                    }
                    shared.resolve(&need).with_context(place)?;
                    self.worker.catch_up(shared);
                }
            }
        }
    }

    fn reject(&mut self, message: &Message<'_>, origin: Origin, rejection: &Rejection) {
        let place = format!("{}:{origin}", self.job.name);
        self.job
            .sink
            .reject(&mut self.made.share, message, &place, rejection);
        self.made.stats.ends_rejected = Some(true);
        self.made.stats.rejected += 1;
        self.made
            .rejections
            .push(format!("{place}: rejected: {rejection}"));
    }
}

impl From<anyhow::Error> for Interruption {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(place) => place.fmt(f),
            Self::Record(number) => write!(f, "record {number}"),
        }
    }
}
