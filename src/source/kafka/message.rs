//! A message that librdkafka has fetched. It is read where it lies, without a copy.

use std::borrow::Cow;
use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};

use rdkafka::bindings::{self as sys, rd_kafka_resp_err_t as Code};

use super::native::text;
use crate::normalize::{Headers, Message};

/// How much of the next message's value is moved into the cache ahead of its turn.
const PREFETCH_BYTES: usize = 8 << 10;
const CACHE_LINE_BYTES: usize = 64;

/// A message, or a [`FetchNotice`] in its place among the partition's messages.
#[derive(Debug)]
pub(crate) struct FetchedMessage(NonNull<sys::rd_kafka_message_t>);

// SAFETY: librdkafka lets any thread read and destroy a message, and this is its only owner. It is not `Sync`, because
// the first reading of its headers changes it.
unsafe impl Send for FetchedMessage {}

/// What librdkafka says about a partition, in the place of a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum FetchNotice {
    /// The partition has no more messages for now. The notice's offset is its end, which also lies past any transaction
    /// markers and aborted records after the last message.
    End,
    /// The offset is not in the partition any more, or not yet. Fetching has stopped.
    OutOfRange(String),
    /// The partition's log has lost messages that were read. From this offset on, it differs from what was read.
    /// Fetching has stopped.
    Truncated(i64),
    /// A batch cannot be read, and librdkafka may go on after it.
    Corrupt(String),
    /// A fetch has failed, and librdkafka will try again at the same offset.
    Transient(String),
}

impl FetchedMessage {
    /// # Safety
    /// `pointer` must be null or a message that the caller owns, and the result must be dropped before its client.
    pub(super) unsafe fn new(pointer: *mut sys::rd_kafka_message_t) -> Option<Self> {
        NonNull::new(pointer).map(Self)
    }

    fn raw(&self) -> &sys::rd_kafka_message_t {
        // SAFETY: `self` owns the message, which stays valid until `drop`.
        unsafe { self.0.as_ref() }
    }

    fn bytes(&self, start: *const c_void, length: usize) -> Option<&[u8]> {
        // SAFETY: the callers in this file pass only this message's key, value or header values with their lengths.
        // Those do not change, and live as long as the message.
        (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), length) })
    }

    /// The name is empty for a notice that is about no topic.
    pub(super) fn topic(&self) -> Cow<'_, str> {
        let topic = self.raw().rkt;
        if topic.is_null() {
            return "".into();
        }
        // SAFETY: the message holds a reference to its topic, which owns the name.
        unsafe { text(sys::rd_kafka_topic_name(topic)) }
    }

    pub(super) fn shares_partition(&self, other: &Self) -> bool {
        (self.raw().rkt, self.raw().partition) == (other.raw().rkt, other.raw().partition)
    }

    pub(crate) fn partition(&self) -> i32 {
        self.raw().partition
    }

    pub(crate) fn offset(&self) -> i64 {
        self.raw().offset
    }

    pub(crate) fn key(&self) -> Option<&[u8]> {
        self.bytes(self.raw().key, self.raw().key_len)
    }

    pub(crate) fn value(&self) -> Option<&[u8]> {
        self.bytes(self.raw().payload, self.raw().len)
    }

    /// The bytes of the key and the value together.
    pub(crate) fn size(&self) -> usize {
        self.raw().key_len + self.raw().len
    }

    /// Starts moving what follows `messages[0]` into this core's cache. Another core has just written it, so reading it
    /// would otherwise wait for one cache line after another.
    #[inline]
    pub(crate) fn prefetch_next(messages: &[Self]) {
        if let Some(value) = messages.get(1).and_then(Self::value) {
            prefetch(value.as_ptr(), value.len().min(PREFETCH_BYTES));
        }
        if let Some(later) = messages.get(2) {
            // librdkafka keeps the timestamp and the headers right behind the public part of a message.
            prefetch(
                later.0.as_ptr().cast(),
                2 * size_of::<sys::rd_kafka_message_t>(),
            );
        }
    }

    /// The message's Kafka timestamp in epoch milliseconds, if it has one.
    pub(crate) fn timestamp(&self) -> Option<i64> {
        // SAFETY: the message is valid, and the pointer for the kind of timestamp may be null.
        let millis = unsafe { sys::rd_kafka_message_timestamp(self.0.as_ptr(), ptr::null_mut()) };
        (millis > 0).then_some(millis)
    }

    /// The number of the partition's leader that took this message, which grows with each election. Old message formats
    /// have none.
    #[inline]
    pub(crate) fn leader_epoch(&self) -> Option<i32> {
        // SAFETY: the message is valid.
        let epoch = unsafe { sys::rd_kafka_message_leader_epoch(self.0.as_ptr()) };
        (epoch >= 0).then_some(epoch)
    }

    /// Returns `None` for a real message.
    #[inline]
    pub(crate) fn notice(&self) -> Option<FetchNotice> {
        let reason = || String::from_utf8_lossy(self.value().unwrap_or_default()).into_owned();
        Some(match self.raw().err {
            Code::RD_KAFKA_RESP_ERR_NO_ERROR => return None,
            Code::RD_KAFKA_RESP_ERR__PARTITION_EOF => FetchNotice::End,
            Code::RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET
            | Code::RD_KAFKA_RESP_ERR__LOG_TRUNCATION
            | Code::RD_KAFKA_RESP_ERR_OFFSET_OUT_OF_RANGE => truncated_at(&reason())
                .map_or_else(|| FetchNotice::OutOfRange(reason()), FetchNotice::Truncated),
            Code::RD_KAFKA_RESP_ERR__BAD_MSG
            | Code::RD_KAFKA_RESP_ERR__BAD_COMPRESSION
            | Code::RD_KAFKA_RESP_ERR__NOT_IMPLEMENTED
            | Code::RD_KAFKA_RESP_ERR_INVALID_MSG => FetchNotice::Corrupt(reason()),
            _ => FetchNotice::Transient(reason()),
        })
    }

    /// The names and values of the headers, in order.
    pub(crate) fn headers(&self) -> impl Iterator<Item = (Cow<'_, str>, Option<&[u8]>)> + use<'_> {
        (0..)
            .map_while(|index| self.header(index))
            .map(|(name, value)| (String::from_utf8_lossy(name), value))
    }

    /// The message as the normalizer takes it. `now` stands in for a missing timestamp.
    #[inline]
    pub(crate) fn message<'a>(&'a self, topic: &'a str, now: i64) -> Message<'a> {
        let timestamp = self.timestamp();
        Message {
            key: self.key(),
            value: self.value(),
            headers: self.header(0).map(|_| self as &dyn Headers),
            topic: Some(topic),
            partition: Some(self.partition()),
            offset: Some(self.offset()),
            time: timestamp.unwrap_or(now),
            is_timestamped: timestamp.is_some(),
            now: Some(now),
            ..Message::default()
        }
    }
}

impl Headers for FetchedMessage {
    /// The first call parses the headers, which allocates if there are any.
    #[inline]
    fn header(&self, index: usize) -> Option<(&[u8], Option<&[u8]>)> {
        let mut headers = ptr::null_mut();
        let mut name = ptr::null();
        let mut value = ptr::null();
        let mut length = 0;
        // SAFETY: the list and its entries belong to the message, and live as long. `headers` stays null if there are
        // none, and `name` stays null if `index` is past the last one.
        unsafe {
            sys::rd_kafka_message_headers(self.0.as_ptr(), &mut headers);
            if !headers.is_null() {
                sys::rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut length);
            }
            (!name.is_null()).then(|| (CStr::from_ptr(name).to_bytes(), self.bytes(value, length)))
        }
    }
}

impl Drop for FetchedMessage {
    fn drop(&mut self) {
        // SAFETY: the caller of `new` has promised that the message is ours, and that its client is still alive.
        unsafe { sys::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}

/// Finds the offset of a truncation, which librdkafka gives only in the text of its error. It is -1 there if the broker
/// knows nothing of the epoch. `a_truncated_log_pauses_its_topic_until_offsets_are_set` fails if the text changes.
#[cold]
fn truncated_at(reason: &str) -> Option<i64> {
    let (_, rest) = reason.split_once("broker end offset is ")?;
    Some(rest.split(' ').next()?.parse::<i64>().ok()?.max(0))
}

#[inline(always)]
fn prefetch(start: *const u8, length: usize) {
    for offset in (0..length + CACHE_LINE_BYTES).step_by(CACHE_LINE_BYTES) {
        let line = start.wrapping_add(offset);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch reads nothing and cannot fault, so any address will do.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(line.cast());
        }
        #[cfg(not(target_arch = "x86_64"))]
        let _ = line;
    }
}
