//! The code that runs for each message: it goes through the normalizer into open files, and its offset is noted.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use jiff::Timestamp;
use tokio::time::Instant;

use super::pause::{Pause, PauseKind};
use super::roll::BatchFill;
use super::topic_context::TopicContext;
use crate::error::{Error, ErrorKind};
use crate::lake::{
    AppendError, Connector, DeadLetter, DeadLetterHeader, LakeManifest, LeaderEpoch, OpenBatch,
    SourcePartition, Span,
};
use crate::normalize::{
    CLOCK_SKEW_MILLIS, Message, Need, Normalizer, Reason, Rejection, Rows, Skipped, Stamp,
};
use crate::pipeline::{MessageOutcome, normalize_resolving};
use crate::source::kafka::{FetchNotice, FetchedMessage, StartPosition};
use crate::telemetry::meters::TopicMeters;

/// So many rejections in a row point to wrong settings rather than bad messages, and pause the topic.
const MAX_REJECTIONS_IN_A_ROW: u32 = 1_000;
/// Only the first few rejections of a batch are logged. The dead letters tell of the rest.
const MAX_LOGGED_REJECTIONS: u32 = 5;
/// How many times a worker looks at the size of a file on the way to a full one.
const SIZE_CHECKS_PER_FILE: u64 = 32;

/// One worker's part of the topic's open batch: its open files, and the offsets of the messages that are in them.
///
/// The files hold exactly the messages that the cursors' spans cover. Exactly-once delivery rests on that, so a batch
/// for which it may not hold refuses to be rolled.
pub(crate) struct WorkerBatch {
    files: OpenBatch,
    cursors: BTreeMap<i32, PartitionCursor>,
    /// This worker's part of the topic's [`BatchFill`].
    fill_share: u64,
    logged_rejections: u32,
    /// Set during [`Self::append`], so that it stays set after a panic in the middle of a message.
    is_appending: bool,
    /// Why a message could not be written, after the partition's memory had already moved past it.
    write_failure: Option<Pause>,
}

/// How far one partition has been read.
pub(crate) struct PartitionCursor {
    /// The offsets that the open batch covers. Its `to` is the next offset to read.
    pub span: Span,
    /// The offset at which `--until-end` stops.
    end: i64,
    /// Whether Kafka has said that the partition has no more messages for now.
    is_caught_up: bool,
    /// Whether Kafka has yet to show that it still has the log that was read up to here.
    needs_check: bool,
}

/// Why [`WorkerBatch::append`] has returned. None of these is a failure of lakefeed's.
pub(crate) enum AppendStop {
    EndOfRun,
    /// Enough has been appended that the batch may have become full.
    SizeCheck,
    /// The next message can be normalized only once this has been resolved.
    Need(Need),
    /// Kafka has sent a notice in the place of a message, at this offset.
    Notice(FetchNotice, i64),
}

/// What one call of [`WorkerBatch::append`] adds to the topic's counters, which are too slow to raise for each message.
#[derive(Default)]
struct AppendCounts {
    messages: u64,
    bytes: u64,
    cut_times: u64,
    skipped: [u64; Skipped::ALL.len()],
}

impl WorkerBatch {
    pub(crate) fn new(files: OpenBatch, cursors: BTreeMap<i32, PartitionCursor>) -> Self {
        Self {
            files,
            cursors,
            fill_share: 0,
            logged_rejections: 0,
            is_appending: false,
            write_failure: None,
        }
    }

    pub(crate) fn cursors(&self) -> &BTreeMap<i32, PartitionCursor> {
        &self.cursors
    }

    /// The partitions that have more to read, and from where.
    pub(crate) fn unfinished(&self) -> impl Iterator<Item = (i32, StartPosition)> {
        self.cursors
            .iter()
            .filter(|(_, cursor)| !cursor.is_finished())
            .map(|(&partition, cursor)| (partition, cursor.start_position()))
    }

    /// Appends `messages`, which are all of one partition, from index `*done` on. It moves `done` past each message
    /// that it has dealt with.
    pub(crate) fn append(
        &mut self,
        topic: &TopicContext,
        normalizer: &mut Normalizer,
        messages: &[FetchedMessage],
        done: &mut usize,
        roll_size: u64,
    ) -> Result<AppendStop, Pause> {
        let mut counts = AppendCounts::default();
        let max_bytes = roll_size / SIZE_CHECKS_PER_FILE;
        self.is_appending = true;
        let stop = self.append_counting(topic, normalizer, messages, done, max_bytes, &mut counts);
        self.is_appending = false;
        counts.add_to(&topic.meters);
        stop
    }

    fn append_counting(
        &mut self,
        topic: &TopicContext,
        normalizer: &mut Normalizer,
        messages: &[FetchedMessage],
        done: &mut usize,
        max_bytes: u64,
        counts: &mut AppendCounts,
    ) -> Result<AppendStop, Pause> {
        let Some(cursor) = self.cursors.get_mut(&messages[0].partition()) else {
            *done = messages.len();
            return Ok(AppendStop::EndOfRun);
        };
        let now = Timestamp::now();
        let now_millis = now.as_millisecond();
        for fetched in &messages[*done..] {
            FetchedMessage::prefetch_next(&messages[*done..]);
            let offset = fetched.offset();
            if let Some(notice) = fetched.notice() {
                *done += 1;
                if notice == FetchNotice::End {
                    cursor.skip_to(offset);
                    cursor.is_caught_up = true;
                }
                return Ok(AppendStop::Notice(notice, offset));
            }
            if let Some(at) = cursor.truncation_shown_by(offset) {
                return Ok(AppendStop::Notice(FetchNotice::Truncated(at), offset));
            }
            if offset < cursor.span.to || offset >= cursor.end {
                cursor.skip_to(offset);
                *done += 1;
                continue;
            }
            cursor.needs_check = false;

            let message = fetched.message(&topic.name, now_millis);
            let outcome = normalize_resolving(
                normalizer,
                |normalizer| normalizer.normalize(&message, Some(&mut cursor.span.memory)),
                // Resolving waits, which the worker must do with this batch unlocked.
                |_, need| Err(need),
            );
            let rejection = match outcome {
                Ok(MessageOutcome::Rows(rows)) => {
                    counts.note_rows(rows);
                    match self.files.append(rows) {
                        Ok(()) => {
                            note_source_time(&mut cursor.span, rows, fetched, now_millis);
                            reset_rejections_in_a_row(topic, rows);
                            None
                        }
                        Err(AppendError::Reject(rejection)) => Some(rejection),
                        Err(AppendError::Failed(error)) => return Err(self.fail(error)),
                    }
                }
                Ok(MessageOutcome::Rejected(rejection)) => Some(rejection),
                Ok(MessageOutcome::Incompatible(text)) => return Err(incompatible(fetched, &text)),
                Err(need) => return Ok(AppendStop::Need(need)),
            };
            if let Some(rejection) = &rejection {
                let message = Message {
                    stamp: Stamp::Exactly(cursor.span.memory.order),
                    ..message
                };
                let letter = dead_letter(topic, fetched, &message, rejection, now);
                if let Err(error) = self.files.append_dead_letter(&letter) {
                    return Err(self.fail(error));
                }
                report_rejection(topic, fetched, rejection, &mut self.logged_rejections);
            }

            cursor.advance_past(fetched, now_millis);
            *done += 1;
            counts.messages += 1;
            counts.bytes += fetched.size() as u64;
            if let Some(rejection) = &rejection {
                count_rejection_in_a_row(topic, rejection)?;
            }
            if counts.bytes > max_bytes {
                return Ok(AppendStop::SizeCheck);
            }
        }
        Ok(AppendStop::EndOfRun)
    }

    /// Marks the batch as one that must not be committed.
    #[cold]
    fn fail(&mut self, error: Error) -> Pause {
        self.write_failure.insert(error.into()).clone()
    }

    /// Fails if the files may not match the cursors. The messages are then read again by the next session.
    pub(crate) fn ensure_intact(&self) -> Result<(), Pause> {
        if let Some(failure) = &self.write_failure {
            return Err(failure.clone());
        }
        if self.is_appending {
            let text = "a batch broke off within a message, and is read again";
            return Err(Pause::new(ErrorKind::Other, text));
        }
        Ok(())
    }

    /// Brings this worker's part of `fill` up to date. Returns whether those who wait for the fill must be woken.
    pub(crate) fn update_fill(
        &mut self,
        fill: &mut BatchFill,
        roll_size: u64,
        now: Instant,
    ) -> bool {
        let has_offsets = self.cursors.values().any(PartitionCursor::has_uncommitted);
        let has_started = has_offsets && fill.start(now);
        let has_filled = fill.update_share(&mut self.fill_share, self.files.fullness(roll_size));
        has_started || has_filled
    }

    /// Returns the open files, and adds the offsets that they cover to `spans`. The batch goes on with `empty_files`.
    pub(crate) fn take(
        &mut self,
        empty_files: OpenBatch,
        spans: &mut BTreeMap<SourcePartition, Span>,
    ) -> OpenBatch {
        self.fill_share = 0;
        self.logged_rejections = 0;
        for (&partition, cursor) in &mut self.cursors {
            if cursor.has_uncommitted() {
                spans.insert(partition.into(), cursor.take_span());
            }
        }
        std::mem::replace(&mut self.files, empty_files)
    }
}

impl PartitionCursor {
    /// A cursor at the offset where `manifest` stands. `earliest` is the first offset that Kafka has, and a partition
    /// without an `end` is not read.
    pub(crate) fn resume(
        manifest: &LakeManifest,
        partition: i32,
        earliest: Option<i64>,
        end: Option<i64>,
    ) -> Self {
        let progress = manifest.state.partitions.get(&partition.into());
        let progress = progress.cloned().unwrap_or_default();
        // The check for truncation starts right after the last message. Retention may since have taken the transaction
        // markers that stood there, and then there can be no check.
        let leader_epoch = progress
            .leader_epoch
            .filter(|last| earliest.is_none_or(|earliest| last.offset >= earliest));
        Self {
            span: Span {
                memory: progress.resumed_memory(),
                leader_epoch,
                ..Span::new(progress.next, progress.next)
            },
            end: end.unwrap_or(0),
            is_caught_up: false,
            needs_check: end.is_some() && progress.next > 0,
        }
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.span.to >= self.end && !self.needs_check
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.is_caught_up && !self.has_uncommitted()
    }

    fn has_uncommitted(&self) -> bool {
        self.span.to > self.span.from
    }

    /// Fetching starts right after the last message if its leader epoch is known, so that Kafka checks for truncation.
    fn start_position(&self) -> StartPosition {
        match self.span.leader_epoch {
            Some(last) => StartPosition {
                offset: last.offset,
                leader_epoch: Some(last.epoch),
            },
            None => StartPosition::at(self.span.to),
        }
    }

    /// Only transaction markers stood between the last message that was read and the next offset to read. So a message
    /// at such an offset shows that the log was truncated, and this returns where.
    #[inline]
    fn truncation_shown_by(&self, offset: i64) -> Option<i64> {
        let after_last_message = self.span.leader_epoch?.offset;
        (after_last_message..self.span.to)
            .contains(&offset)
            .then_some(after_last_message)
    }

    /// Notes that Kafka has nothing more for this batch before `offset`.
    fn skip_to(&mut self, offset: i64) {
        self.span.to = self.span.to.max(offset.min(self.end));
        self.needs_check = false;
    }

    #[inline]
    fn advance_past(&mut self, fetched: &FetchedMessage, now_millis: i64) {
        let offset = fetched.offset() + 1;
        self.span.to = offset;
        self.span.leader_epoch = fetched
            .leader_epoch()
            .map(|epoch| LeaderEpoch { epoch, offset });
        self.span.read_at = Some(now_millis);
        self.is_caught_up = false;
    }

    /// Returns the span so far, and starts the next one at its end.
    fn take_span(&mut self) -> Span {
        let span = self.span.clone();
        self.span.from = span.to;
        self.span.watermark = None;
        self.span.connector = None;
        span
    }
}

impl AppendCounts {
    #[inline]
    fn note_rows(&mut self, rows: &Rows) {
        self.cut_times += rows.cut_times;
        if let Some(kind) = rows.skipped {
            self.skipped[kind as usize] += 1;
        }
    }

    fn add_to(&self, meters: &TopicMeters) {
        meters.messages.increment(self.messages);
        meters.message_bytes.increment(self.bytes);
        meters.cut_times.increment(self.cut_times);
        for (meter, count) in meters.skipped.iter().zip(self.skipped) {
            meter.increment(count);
        }
    }
}

/// Notes what a message says of how far its source has come. A time from the future is wrong, and `now` in the place of
/// a missing timestamp says nothing. Both are ignored, because either would close the days of a backlog.
#[inline]
fn note_source_time(span: &mut Span, rows: &Rows, fetched: &FetchedMessage, now: i64) {
    let is_stand_in = |time| time == now && fetched.timestamp().is_none();
    let time = rows
        .source_time
        .filter(|&time| time <= now + CLOCK_SKEW_MILLIS && !is_stand_in(time));
    span.watermark = span.watermark.max(time);
    let connector = &rows.connector;
    if !connector.name.is_empty() {
        let time_in_log = time.filter(|_| !connector.is_snapshot);
        Connector::note(
            &mut span.connector,
            &connector.name,
            &connector.database,
            time_in_log,
        );
    }
}

/// Resets the count of rejections if the message gave a row. All workers share the count, so it is read before it is
/// written: a store for each message would make their cores contend for it.
#[inline]
fn reset_rejections_in_a_row(topic: &TopicContext, rows: &Rows) {
    if !rows.is_empty() && topic.rejections_in_a_row.load(Ordering::Relaxed) != 0 {
        topic.rejections_in_a_row.store(0, Ordering::Relaxed);
    }
}

#[cold]
fn count_rejection_in_a_row(topic: &TopicContext, last: &Rejection) -> Result<(), Pause> {
    let count = topic.rejections_in_a_row.fetch_add(1, Ordering::Relaxed) + 1;
    if count < MAX_REJECTIONS_IN_A_ROW {
        return Ok(());
    }
    let text = format!(
        "{MAX_REJECTIONS_IN_A_ROW} messages in a row were rejected, the last for: {last}. They are in the dead \
         letters. Fix the settings and restart, which goes on after them; then run `lakefeed replay -c {}`",
        topic.shared.pipeline.file
    );
    Err(Pause::new(PauseKind::Rejections, text))
}

#[cold]
fn incompatible(fetched: &FetchedMessage, text: &str) -> Pause {
    let text = format!(
        "partition {}, offset {}: {text}",
        fetched.partition(),
        fetched.offset()
    );
    Pause::new(ErrorKind::Settings, text)
}

#[cold]
fn dead_letter<'a>(
    topic: &TopicContext,
    fetched: &'a FetchedMessage,
    message: &Message<'a>,
    rejection: &Rejection,
    now: Timestamp,
) -> DeadLetter<'a> {
    let mut letter = DeadLetter::new(message, rejection, now);
    letter.pipeline = Some(topic.shared.pipeline.name.clone());
    let headers = fetched.headers().map(|(name, value)| DeadLetterHeader {
        name: name.into(),
        value: value.map(Into::into),
    });
    letter.headers = headers.collect();
    letter
}

#[cold]
fn report_rejection(
    topic: &TopicContext,
    fetched: &FetchedMessage,
    rejection: &Rejection,
    logged: &mut u32,
) {
    let mut reasons = Reason::ALL.iter();
    if let Some(index) = reasons.position(|reason| *reason == rejection.reason) {
        topic.meters.rejected[index].increment(1);
    }
    if *logged < MAX_LOGGED_REJECTIONS {
        *logged += 1;
        tracing::warn!(
            topic = &*topic.name,
            partition = fetched.partition(),
            offset = fetched.offset(),
            "rejected: {rejection}"
        );
    }
}
