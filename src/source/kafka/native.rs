//! What librdkafka offers and its Rust wrapper does not.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::ptr::{self, NonNull};
use std::time::Duration;

use anyhow::{Context, bail};
use rdkafka::TopicPartitionList;
use rdkafka::bindings as sys;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};

use super::client::Client;

/// A librdkafka object and the function that frees it.
pub struct Owned<T> {
    pointer: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T),
}

impl<T> Owned<T> {
    /// # Safety
    /// `pointer` is null, or ours to pass to `destroy` once, before its client is destroyed.
    pub unsafe fn new(pointer: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        NonNull::new(pointer).map(|pointer| Self { pointer, destroy })
    }

    pub fn get(&self) -> *mut T {
        self.pointer.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: promised to `new`.
        unsafe { (self.destroy)(self.get()) }
    }
}

/// # Safety
/// `pointer` is null, or a C string that outlives the result.
pub unsafe fn text<'a>(pointer: *const c_char) -> Cow<'a, str> {
    // SAFETY: promised by the caller.
    if pointer.is_null() { "".into() } else { unsafe { CStr::from_ptr(pointer) }.to_string_lossy() }
}

/// Sends a group's offsets without waiting. Unlike the wrapper's call, it has the answer come to `commit_callback`.
pub fn commit<C: ConsumerContext>(consumer: &BaseConsumer<C>, offsets: &TopicPartitionList) {
    let handle = consumer.client().native_ptr();
    // SAFETY: librdkafka copies the list, and takes its own hold on the queue.
    unsafe {
        if let Some(queue) = Owned::new(sys::rd_kafka_queue_get_consumer(handle), sys::rd_kafka_queue_destroy) {
            sys::rd_kafka_commit_queue(handle, offsets.ptr(), queue.get(), None, ptr::null_mut());
        }
    }
}

/// The id of each topic that exists and has one. Brokers before 2.8 give none.
pub fn topic_ids(client: &Client, topics: &[String], timeout: Duration) -> anyhow::Result<BTreeMap<String, String>> {
    let names = topics.iter().map(|topic| CString::new(topic.as_str())).collect::<Result<Vec<_>, _>>()?;
    let mut names: Vec<*const c_char> = names.iter().map(|name| name.as_ptr()).collect();
    let (handle, millis) = (client.client().native_ptr(), timeout.as_millis() as i32);
    // SAFETY: each object is freed once, by its `Owned`, while `client` lives. The descriptions belong to `event`.
    unsafe {
        let queue = Owned::new(sys::rd_kafka_queue_new(handle), sys::rd_kafka_queue_destroy).context("no queue")?;
        let collection = sys::rd_kafka_TopicCollection_of_topic_names(names.as_mut_ptr(), names.len());
        let collection = Owned::new(collection, sys::rd_kafka_TopicCollection_destroy).context("no topic list")?;
        let options =
            sys::rd_kafka_AdminOptions_new(handle, sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS);
        let options = Owned::new(options, sys::rd_kafka_AdminOptions_destroy).context("no options")?;
        sys::rd_kafka_AdminOptions_set_request_timeout(options.get(), millis, ptr::null_mut(), 0);
        sys::rd_kafka_DescribeTopics(handle, collection.get(), options.get(), queue.get());
        let event = sys::rd_kafka_queue_poll(queue.get(), millis + 500);
        let event = Owned::new(event, sys::rd_kafka_event_destroy).context("timed out")?;
        if sys::rd_kafka_event_error(event.get()) != sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR {
            bail!("{}", text(sys::rd_kafka_event_error_string(event.get())));
        }
        let mut count = 0;
        let result = sys::rd_kafka_event_DescribeTopics_result(event.get());
        let descriptions = sys::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        let mut ids = BTreeMap::new();
        for description in (0..count).map(|index| *descriptions.add(index)) {
            let id = sys::rd_kafka_TopicDescription_topic_id(description);
            let halves = [sys::rd_kafka_Uuid_most_significant_bits(id), sys::rd_kafka_Uuid_least_significant_bits(id)];
            if halves != [0, 0] && sys::rd_kafka_TopicDescription_error(description).is_null() {
                let name = text(sys::rd_kafka_TopicDescription_name(description)).into_owned();
                // As Kafka's own tools print it.
                let id = base64_simd::URL_SAFE_NO_PAD.encode_to_string(halves.map(i64::to_be_bytes).as_flattened());
                ids.insert(name, id);
            }
        }
        Ok(ids)
    }
}
