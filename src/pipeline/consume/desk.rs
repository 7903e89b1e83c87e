//! The per-message path: messages of one partition go through the normalizer into open files.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use jiff::Timestamp;

use super::topic_context::TopicContext;
use crate::lake::{
    AppendError, Connector, DeadLetter, DeadLetterHeader, LeaderEpoch, OpenBatch, Span,
};
use crate::normalize::{
    CLOCK_SKEW_MILLIS, Message, Need, NormalizeError, Normalizer, Reason, Rejection, Rows, Skipped,
    Stamp,
};
use crate::source::kafka::{FetchNotice, FetchedMessage, StartPosition};

pub const REJECTIONS_IN_A_ROW: u32 = 1_000;
/// The dead letters tell of the rest.
const LOGGED_PER_BATCH: u32 = 5;
/// How many times a lane looks at the size of a file on the way to a full one.
const SIZE_CHECKS: u64 = 32;

/// A lane's share of the topic's open batch. Its files hold exactly the messages that its spans cover.
pub struct Desk {
    pub open: OpenBatch,
    pub cursors: BTreeMap<i32, Cursor>,
    /// How much of the batch's fullness is this desk's.
    pub fullness: u64,
    pub logged: u32,
    /// Stays set if a message was left half taken, by an error or a panic. Such a desk must not be committed.
    pub is_busy: bool,
}

pub struct Cursor {
    /// `to` is the next offset to read.
    pub span: Span,
    /// Where a run with an end stops.
    pub end: i64,
    /// Whether the partition has been read to its end.
    pub is_at_end: bool,
    /// Kafka has yet to show that it still has the log that was read up to here.
    pub needs_check: bool,
}

impl Cursor {
    pub fn is_finished(&self) -> bool {
        self.span.to >= self.end && !self.needs_check
    }

    fn start(&self) -> StartPosition {
        let after_last_message = |it: LeaderEpoch| StartPosition {
            offset: it.offset,
            leader_epoch: Some(it.epoch),
        };
        self.span
            .leader_epoch
            .map_or(StartPosition::at(self.span.to), after_last_message)
    }
}

/// Why a desk stopped short of a run's last message.
pub enum Interruption {
    SizeCheck,
    Need(Need),
    FetchNotice(FetchNotice, i64),
    Halt(String),
    TooManyRejections(Rejection),
    /// The partition's memory has moved past a message whose rows were not taken, so the batch must be dropped.
    Broken(crate::error::Error),
}

#[derive(Default)]
struct Counts {
    messages: u64,
    bytes: u64,
    cut_times: u64,
    skipped: [u64; Skipped::ALL.len()],
}

impl Desk {
    /// Takes `messages` from `*taken` on, which it moves past each one that is dealt with.
    pub fn take(
        &mut self,
        topic: &TopicContext,
        normalizer: &mut Normalizer,
        messages: &[FetchedMessage],
        taken: &mut usize,
    ) -> Result<(), Interruption> {
        let mut counts = Counts::default();
        self.is_busy = true;
        let outcome = self.take_counting(topic, normalizer, messages, taken, &mut counts);
        self.is_busy = matches!(outcome, Err(Interruption::Broken(_)));
        let meters = &topic.meters;
        meters.messages.increment(counts.messages);
        meters.message_bytes.increment(counts.bytes);
        meters.cut_times.increment(counts.cut_times);
        meters
            .skipped
            .iter()
            .zip(counts.skipped)
            .for_each(|(meter, count)| meter.increment(count));
        outcome
    }

    fn take_counting(
        &mut self,
        topic: &TopicContext,
        normalizer: &mut Normalizer,
        messages: &[FetchedMessage],
        taken: &mut usize,
        counts: &mut Counts,
    ) -> Result<(), Interruption> {
        let Self {
            open,
            cursors,
            logged,
            ..
        } = self;
        let Some(Cursor {
            span,
            end,
            is_at_end,
            needs_check,
        }) = cursors.get_mut(&messages[0].partition())
        else {
            return Ok(());
        };
        let (now, size_check) = (Timestamp::now(), topic.file_size() / SIZE_CHECKS);
        let now_millis = now.as_millisecond();
        for fetched in &messages[*taken..] {
            FetchedMessage::read_ahead(&messages[*taken..]);
            let offset = fetched.offset();
            if let Some(notice) = fetched.notice() {
                *taken += 1;
                if notice == FetchNotice::End {
                    span.to = span.to.max(offset.min(*end));
                    *is_at_end = true;
                    *needs_check = false;
                }
                return Err(Interruption::FetchNotice(notice, offset));
            }
            // Only transaction markers stood between the last message read and the next offset.
            if let Some(last) = span
                .leader_epoch
                .filter(|last| (last.offset..span.to).contains(&offset))
            {
                return Err(Interruption::FetchNotice(
                    FetchNotice::Truncated(last.offset),
                    offset,
                ));
            }
            *needs_check = false;
            if offset < span.to || offset >= *end {
                span.to = span.to.max(offset.min(*end));
                *taken += 1;
                continue;
            }
            let message = fetched.message(&topic.name, now_millis);
            let rejection = match normalizer.normalize(&message, Some(&mut span.memory)) {
                Ok(rows) => {
                    counts.cut_times += rows.cut_times;
                    if let Some(kind) = rows.skipped {
                        counts.skipped[kind as usize] += 1;
                    }
                    match open.append(rows) {
                        Ok(()) => {
                            note_time(span, rows, fetched, now_millis);
                            if !rows.is_empty() && topic.rejections.load(Ordering::Relaxed) != 0 {
                                topic.rejections.store(0, Ordering::Relaxed);
                            }
                            None
                        }
                        Err(AppendError::Reject(rejection)) => Some(rejection),
                        Err(AppendError::Failed(error)) => return Err(Interruption::Broken(error)),
                    }
                }
                Err(stop) => match *stop {
                    NormalizeError::Reject(rejection) => Some(rejection),
                    NormalizeError::Need(need) => return Err(Interruption::Need(need)),
                    NormalizeError::Incompatible(text) => {
                        let partition = fetched.partition();
                        return Err(Interruption::Halt(format!(
                            "partition {partition}, offset {offset}: {text}"
                        )));
                    }
                },
            };
            if let Some(rejection) = &rejection {
                let message = Message {
                    stamp: Stamp::Exactly(span.memory.order),
                    ..message
                };
                reject(open, topic, fetched, &message, rejection, now, logged)
                    .map_err(Interruption::Broken)?;
            }
            span.to = offset + 1;
            span.leader_epoch = fetched.leader_epoch().map(|epoch| LeaderEpoch {
                epoch,
                offset: span.to,
            });
            span.read_at = Some(now_millis);
            *is_at_end = false;
            *taken += 1;
            counts.messages += 1;
            counts.bytes += fetched.size() as u64;
            if let Some(rejection) = rejection
                && topic.rejections.fetch_add(1, Ordering::Relaxed) + 1 >= REJECTIONS_IN_A_ROW
            {
                return Err(Interruption::TooManyRejections(rejection));
            }
            if counts.bytes > size_check {
                return Err(Interruption::SizeCheck);
            }
        }
        Ok(())
    }

    pub fn has_uncommitted(&self) -> bool {
        self.cursors
            .values()
            .any(|cursor| cursor.span.to > cursor.span.from)
    }

    /// The partitions that have more to read, and from where.
    pub fn unfinished(&self) -> impl Iterator<Item = (i32, StartPosition)> {
        let open = self
            .cursors
            .iter()
            .filter(|(_, cursor)| !cursor.is_finished());
        open.map(|(&partition, cursor)| (partition, cursor.start()))
    }
}

/// Notes what a message says of how far its source has come. A time from the future is wrong, and `now` in the place of
/// a missing timestamp says nothing: either would close the days of a backlog.
#[inline]
fn note_time(span: &mut Span, rows: &Rows, fetched: &FetchedMessage, now: i64) {
    let is_stand_in = |time| time == now && fetched.timestamp().is_none();
    let time = rows
        .source_time
        .filter(|&time| time <= now + CLOCK_SKEW_MILLIS && !is_stand_in(time));
    span.watermark = span.watermark.max(time);
    let connector = &rows.connector;
    if !connector.name.is_empty() {
        let in_log = time.filter(|_| !connector.is_snapshot);
        Connector::note(
            &mut span.connector,
            &connector.name,
            &connector.database,
            in_log,
        );
    }
}

#[cold]
fn reject(
    open: &mut OpenBatch,
    topic: &TopicContext,
    fetched: &FetchedMessage,
    message: &Message<'_>,
    rejection: &Rejection,
    now: Timestamp,
    logged: &mut u32,
) -> crate::error::Result<()> {
    let mut letter = DeadLetter::new(message, rejection, now);
    letter.pipeline = Some(topic.shared.pipeline.name.clone());
    let headers = fetched.headers().map(|(name, value)| DeadLetterHeader {
        name: name.into(),
        value: value.map(Into::into),
    });
    letter.headers = headers.collect();
    open.reject(&letter)?;
    if let Some(reason) = Reason::ALL
        .iter()
        .position(|reason| *reason == rejection.reason)
    {
        topic.meters.rejected[reason].increment(1);
    }
    if *logged < LOGGED_PER_BATCH {
        *logged += 1;
        let (partition, offset) = (fetched.partition(), fetched.offset());
        tracing::warn!(
            topic = &*topic.name,
            partition,
            offset,
            "rejected: {rejection}"
        );
    }
    Ok(())
}
