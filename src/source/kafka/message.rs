//! A fetched message, read in place.

use std::borrow::Cow;
use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};

use rdkafka::bindings::{self as sys, rd_kafka_resp_err_t as Code};

use super::native::text;
use crate::normalize::{Headers, Message};

const READ_AHEAD_BYTES: usize = 8 << 10;

/// A message, or a [`FetchNotice`] in its place among the partition's messages.
#[derive(Debug)]
pub struct FetchedMessage(NonNull<sys::rd_kafka_message_t>);

// SAFETY: any thread may read and destroy a message. It is not `Sync`, as reading its headers changes it.
unsafe impl Send for FetchedMessage {}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FetchNotice {
    /// Everything before this notice's offset has been delivered. It passes transaction markers and aborted records.
    End,
    /// The offset is not in the partition any more, or not yet. Fetching has stopped.
    OutOfRange(String),
    /// The partition's log has lost messages that were read, and parts from what was read at this offset. Fetching has
    /// stopped.
    Truncated(i64),
    /// A batch cannot be read, and librdkafka may go on after it.
    Corrupt(String),
    /// librdkafka will try again at the same offset.
    Transient(String),
}

impl FetchedMessage {
    /// # Safety
    /// The message is ours to destroy, and is dropped before its client.
    pub(super) unsafe fn new(pointer: *mut sys::rd_kafka_message_t) -> Option<Self> {
        NonNull::new(pointer).map(Self)
    }

    fn raw(&self) -> &sys::rd_kafka_message_t {
        // SAFETY: it is valid until `drop`.
        unsafe { self.0.as_ref() }
    }

    fn bytes(&self, start: *const c_void, length: usize) -> Option<&[u8]> {
        // SAFETY: only parts of this message are passed.
        (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), length) })
    }

    /// Empty for a notice about no topic.
    pub(super) fn topic(&self) -> Cow<'_, str> {
        // SAFETY: the message holds a reference to its topic.
        if self.raw().rkt.is_null() {
            "".into()
        } else {
            unsafe { text(sys::rd_kafka_topic_name(self.raw().rkt)) }
        }
    }

    pub(super) fn shares_partition(&self, other: &Self) -> bool {
        (self.raw().rkt, self.raw().partition) == (other.raw().rkt, other.raw().partition)
    }

    pub fn partition(&self) -> i32 {
        self.raw().partition
    }

    pub fn offset(&self) -> i64 {
        self.raw().offset
    }

    pub fn key(&self) -> Option<&[u8]> {
        self.bytes(self.raw().key, self.raw().key_len)
    }

    pub fn value(&self) -> Option<&[u8]> {
        self.bytes(self.raw().payload, self.raw().len)
    }

    pub fn size(&self) -> usize {
        self.raw().key_len + self.raw().len
    }

    /// Starts moving what follows `messages[0]` into this core's cache. Another core has just written it, and waiting
    /// for it line by line would take as long as parsing it.
    #[inline]
    pub fn read_ahead(messages: &[Self]) {
        if let Some(value) = messages.get(1).and_then(Self::value) {
            prefetch(value.as_ptr(), value.len().min(READ_AHEAD_BYTES));
        }
        if let Some(later) = messages.get(2) {
            prefetch(
                later.0.as_ptr().cast(),
                2 * size_of::<sys::rd_kafka_message_t>(),
            );
        }
    }

    /// In epoch milliseconds.
    pub fn timestamp(&self) -> Option<i64> {
        // SAFETY: the kind of timestamp is optional.
        Some(unsafe { sys::rd_kafka_message_timestamp(self.0.as_ptr(), ptr::null_mut()) })
            .filter(|&millis| millis > 0)
    }

    /// Counts the partition's leaders, up to the one that took this message. Old message formats have none.
    #[inline]
    pub fn leader_epoch(&self) -> Option<i32> {
        // SAFETY: the message is valid.
        Some(unsafe { sys::rd_kafka_message_leader_epoch(self.0.as_ptr()) })
            .filter(|&epoch| epoch >= 0)
    }

    #[inline]
    pub fn notice(&self) -> Option<FetchNotice> {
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

    /// Names and values, in order.
    pub fn headers(&self) -> impl Iterator<Item = (Cow<'_, str>, Option<&[u8]>)> + use<'_> {
        (0..)
            .map_while(|index| self.header(index))
            .map(|(name, value)| (String::from_utf8_lossy(name), value))
    }

    /// The normalizer's view. `now` stands in for a missing timestamp.
    #[inline]
    pub fn message<'a>(&'a self, topic: &'a str, now: i64) -> Message<'a> {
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
    /// The first call parses them, which allocates.
    #[inline]
    fn header(&self, index: usize) -> Option<(&[u8], Option<&[u8]>)> {
        let (mut headers, mut name, mut value, mut length) =
            (ptr::null_mut(), ptr::null(), ptr::null(), 0);
        // SAFETY: the list and its entries belong to the message. It stays null if there are none, and so does the
        // name past its end.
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
        // SAFETY: promised to `new`.
        unsafe { sys::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}

/// librdkafka has the broker's answer only in its text. The offset is -1 if the broker knows nothing of the epoch.
#[cold]
fn truncated_at(reason: &str) -> Option<i64> {
    let (_, rest) = reason.split_once("broker end offset is ")?;
    Some(rest.split(' ').next()?.parse::<i64>().ok()?.max(0))
}

#[inline(always)]
fn prefetch(start: *const u8, length: usize) {
    for line in (0..length + 64)
        .step_by(64)
        .map(|offset| start.wrapping_add(offset))
    {
        // SAFETY: a prefetch reads nothing, so any address will do.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(line.cast());
        }
        let _ = line;
    }
}
