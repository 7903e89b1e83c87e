//! The librdkafka client behind a fetcher, and the runs of messages that are taken from its queue.
//!
//! The Rust wrapper takes one message to a call. This takes up to a thousand, which needs librdkafka's own interface.

use std::borrow::Cow;
use std::ffi::CString;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use rdkafka::consumer::Consumer;
use rdkafka::{ClientConfig, bindings as sys};

use super::FetchedMessage;
use super::client::{KafkaClient, trim_reason};
use super::native::{Owned, text};

const MAX_MESSAGES_PER_CALL: usize = 1024;
/// What librdkafka holds for a message besides its bytes.
const MESSAGE_OVERHEAD: usize = 400;
/// A run is freed whole, and keeps its reader busy until then, so it is cut at this weight.
const MAX_RUN_WEIGHT: usize = 1 << 20;

/// A consumer that never joins a group, with its messages and its other events in separate queues.
pub(crate) struct FetchClient {
    // The queues come first, because they must be freed before their client.
    messages: Owned<sys::rd_kafka_queue_t>,
    events: Owned<sys::rd_kafka_queue_t>,
    pub consumer: KafkaClient,
}

// SAFETY: only the two queue handles keep it from being `Send` and `Sync`. Each librdkafka queue has a lock of its own,
// and any thread may use or free a handle.
unsafe impl Send for FetchClient {}
// SAFETY: as above.
unsafe impl Sync for FetchClient {}

/// One or more messages of one partition, in order.
pub(crate) struct MessageRun {
    messages: Vec<FetchedMessage>,
    weight: usize,
    /// Messages must be freed before their client, so this comes after them.
    _client: Arc<FetchClient>,
}

impl FetchClient {
    pub(crate) fn new(mut config: ClientConfig) -> anyhow::Result<Arc<Self>> {
        // A line that is logged before the queues are parted below would go straight to stderr. Errors still come as
        // events.
        config.set("log_level", "0");
        let consumer = KafkaClient::new(config, None)?;
        let handle = consumer.client().native_ptr();
        // SAFETY: `handle` is valid while `consumer` lives. Each call gives a new reference to a queue, which its
        // `Owned` frees before `consumer` is dropped, here on an error and otherwise by the order of the fields.
        let (messages, events) = unsafe {
            let own = |queue| {
                Owned::new(queue, sys::rd_kafka_queue_destroy).context("librdkafka gave no queue")
            };
            let messages = own(sys::rd_kafka_queue_get_consumer(handle))?;
            let events = own(sys::rd_kafka_queue_get_main(handle))?;
            // The wrapper sends logs and errors among the messages, where the batch call would print them.
            sys::rd_kafka_queue_forward(events.get(), ptr::null_mut());
            (messages, events)
        };
        Ok(Arc::new(Self {
            messages,
            events,
            consumer,
        }))
    }

    /// Takes what is ready, after waiting up to `timeout` if nothing is.
    pub(crate) fn take(self: &Arc<Self>, timeout: Duration) -> Vec<MessageRun> {
        let mut runs = Vec::new();
        self.take_up_to(MAX_MESSAGES_PER_CALL, Duration::ZERO, &mut runs);
        if runs.is_empty() {
            // Asked for many with a timeout, librdkafka would wait until it had them all.
            self.take_up_to(1, timeout, &mut runs);
            self.take_up_to(MAX_MESSAGES_PER_CALL, Duration::ZERO, &mut runs);
        }
        runs
    }

    fn take_up_to(self: &Arc<Self>, most: usize, timeout: Duration, runs: &mut Vec<MessageRun>) {
        let mut buffer = [ptr::null_mut(); MAX_MESSAGES_PER_CALL];
        let pointers = &mut buffer[..most];
        let millis = timeout.as_millis() as i32;
        // SAFETY: the queue is alive, and `pointers` has room for `most` messages.
        let count = unsafe {
            let queue = self.messages.get();
            sys::rd_kafka_consume_batch_queue(queue, millis, pointers.as_mut_ptr(), most)
        };
        for &pointer in &pointers[..count.max(0) as usize] {
            // SAFETY: the call has made each message ours to destroy, and its run keeps this client alive until then.
            let Some(message) = (unsafe { FetchedMessage::new(pointer) }) else {
                continue;
            };
            let weight = message.size() + MESSAGE_OVERHEAD;
            match runs.last_mut() {
                Some(run) if run.has_room_for(&message) => {
                    run.messages.push(message);
                    run.weight += weight;
                }
                _ => runs.push(MessageRun {
                    messages: vec![message],
                    weight,
                    _client: self.clone(),
                }),
            }
        }
    }

    /// How many messages have been fetched and not taken.
    pub(crate) fn queue_length(&self) -> usize {
        // SAFETY: the queue is alive as long as `self`.
        unsafe { sys::rd_kafka_queue_length(self.messages.get()) }
    }

    /// Ends a wait in [`Self::take`], or the next one if there is none now.
    pub(crate) fn interrupt(&self) {
        // SAFETY: the queue is alive as long as `self`.
        unsafe { sys::rd_kafka_queue_yield(self.messages.get()) }
    }

    /// The end offset that a started partition had in its latest reply. This asks no broker.
    pub(crate) fn last_known_end(&self, topic: &str, partition: i32) -> Option<i64> {
        let topic = CString::new(topic).ok()?;
        let handle = self.consumer.client().native_ptr();
        let mut start = -1;
        let mut end = -1;
        // SAFETY: the client and the name are alive during the call, which writes only to the two numbers.
        unsafe {
            sys::rd_kafka_get_watermark_offsets(
                handle,
                topic.as_ptr(),
                partition,
                &mut start,
                &mut end,
            )
        };
        (end >= 0).then_some(end)
    }

    /// Logs the errors and log lines that have come, and fails on a fatal error.
    pub(crate) fn serve_events(&self) -> anyhow::Result<()> {
        loop {
            // SAFETY: the queue is alive. The event is ours to destroy, which its `Owned` does while `self` lives.
            let event = unsafe {
                let event = sys::rd_kafka_queue_poll(self.events.get(), 0);
                Owned::new(event, sys::rd_kafka_event_destroy)
            };
            match event {
                Some(event) => log_event(&event)?,
                None => return Ok(()),
            }
        }
    }
}

fn log_event(event: &Owned<sys::rd_kafka_event_t>) -> anyhow::Result<()> {
    let event = event.get();
    let mut facility = ptr::null();
    let mut line = ptr::null();
    let mut level = 0;
    // SAFETY: the event is alive throughout, and owns the texts. Each accessor checks the kind of event itself.
    unsafe {
        if sys::rd_kafka_event_log(event, &mut facility, &mut line, &mut level) == 0 {
            tracing::debug!("Kafka: {} {}", text(facility), text(line));
        }
        if sys::rd_kafka_event_type(event) == sys::RD_KAFKA_EVENT_ERROR {
            let reason = text(sys::rd_kafka_event_error_string(event));
            if sys::rd_kafka_event_error_is_fatal(event) != 0 {
                bail!("the Kafka client has failed for good: {reason}");
            }
            tracing::warn!("Kafka: {}", trim_reason(&reason));
        }
    }
    Ok(())
}

impl MessageRun {
    pub(crate) fn topic(&self) -> Cow<'_, str> {
        self.messages[0].topic()
    }

    pub(crate) fn partition(&self) -> i32 {
        self.messages[0].partition()
    }

    /// About how many bytes of memory it holds.
    pub(crate) fn weight(&self) -> usize {
        self.weight
    }

    pub(crate) fn messages(&self) -> &[FetchedMessage] {
        &self.messages
    }

    /// Drops the messages that `keep` refuses, and returns whether any is left. An empty run must not be used.
    pub(super) fn retain(&mut self, keep: impl FnMut(&FetchedMessage) -> bool) -> bool {
        self.messages.retain(keep);
        !self.messages.is_empty()
    }

    fn has_room_for(&self, message: &FetchedMessage) -> bool {
        self.weight < MAX_RUN_WEIGHT && self.messages[0].shares_partition(message)
    }
}
