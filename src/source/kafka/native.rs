//! Safe functions for what librdkafka offers and its Rust wrapper does not.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char};
use std::ptr::{self, NonNull};
use std::time::Duration;

use anyhow::Context;
use rdkafka::TopicPartitionList;
use rdkafka::bindings::{
    self as sys, rd_kafka_admin_op_t as Operation, rd_kafka_resp_err_t as Code,
};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use super::client::KafkaClient;

/// A librdkafka object and the function that frees it.
pub(crate) struct Owned<T> {
    pointer: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T),
}

impl<T> Owned<T> {
    /// # Safety
    /// `pointer` must be null, or the caller's to pass to `destroy` once. The result must be dropped before its client.
    pub(crate) unsafe fn new(
        pointer: *mut T,
        destroy: unsafe extern "C" fn(*mut T),
    ) -> Option<Self> {
        NonNull::new(pointer).map(|pointer| Self { pointer, destroy })
    }

    pub(crate) fn get(&self) -> *mut T {
        self.pointer.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the caller of `new` has promised that the object is ours to free, and this is the only place that
        // does.
        unsafe { (self.destroy)(self.get()) }
    }
}

/// Reads a C string, which is empty if `pointer` is null.
///
/// # Safety
/// `pointer` must be null, or a C string that outlives the result.
pub(crate) unsafe fn text<'a>(pointer: *const c_char) -> Cow<'a, str> {
    if pointer.is_null() {
        return "".into();
    }
    // SAFETY: the caller has promised a C string that lives long enough.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy()
}

/// Sets the offset of the entry that was added last. Unlike the wrapper's call, it takes any number.
pub(crate) fn set_last_offset(list: &mut TopicPartitionList, offset: i64) {
    // SAFETY: the entry belongs to the list, which nothing else can reach during this borrow.
    unsafe { (*last_entry(list)).offset = offset };
}

/// Sets the leader epoch of the entry that was added last.
pub(crate) fn set_last_leader_epoch(list: &mut TopicPartitionList, epoch: i32) {
    // SAFETY: the entry belongs to the list, which nothing else can reach during this borrow.
    unsafe { sys::rd_kafka_topic_partition_set_leader_epoch(last_entry(list), epoch) };
}

fn last_entry(list: &mut TopicPartitionList) -> *mut sys::rd_kafka_topic_partition_t {
    let index = list.count().checked_sub(1).expect("an entry was added");
    // SAFETY: the list is valid, and its array has `count` entries.
    unsafe { (*list.ptr()).elems.add(index) }
}

/// Sends a group's offsets without waiting. Unlike the wrapper's call, it has the answer come to `commit_callback`.
pub(crate) fn commit<C: ConsumerContext>(consumer: &BaseConsumer<C>, offsets: &TopicPartitionList) {
    let handle = consumer.client().native_ptr();
    // SAFETY: librdkafka copies the list, and takes its own hold on the queue.
    unsafe {
        if let Some(queue) = Owned::new(
            sys::rd_kafka_queue_get_consumer(handle),
            sys::rd_kafka_queue_destroy,
        ) {
            sys::rd_kafka_commit_queue(handle, offsets.ptr(), queue.get(), None, ptr::null_mut());
        }
    }
}

/// Serves the errors and log lines of a client that nobody polls, which would otherwise pile up.
pub(crate) fn serve_events(client: &KafkaClient) {
    // SAFETY: the queue is freed while `client` lives.
    let waiting = unsafe {
        let queue = sys::rd_kafka_queue_get_consumer(client.client().native_ptr());
        Owned::new(queue, sys::rd_kafka_queue_destroy)
            .map_or(0, |queue| sys::rd_kafka_queue_length(queue.get()))
    };
    for _ in 0..waiting {
        client.poll(Duration::ZERO);
    }
}

/// Makes one call of the admin API, and returns the event with its result.
///
/// # Safety
/// `send` must start `operation` on the client, with the options and the queue that it is given.
unsafe fn call_admin(
    client: &KafkaClient,
    operation: Operation,
    timeout: Duration,
    send: impl FnOnce(
        *mut sys::rd_kafka_t,
        *mut sys::rd_kafka_AdminOptions_t,
        *mut sys::rd_kafka_queue_t,
    ),
) -> anyhow::Result<Owned<sys::rd_kafka_event_t>> {
    let handle = client.client().native_ptr();
    let millis = timeout.as_millis() as i32;
    // SAFETY: each object is freed once, by its `Owned`, while `client` lives.
    unsafe {
        let queue = Owned::new(sys::rd_kafka_queue_new(handle), sys::rd_kafka_queue_destroy)
            .context("no queue")?;
        let options = sys::rd_kafka_AdminOptions_new(handle, operation);
        let options =
            Owned::new(options, sys::rd_kafka_AdminOptions_destroy).context("no options")?;
        sys::rd_kafka_AdminOptions_set_request_timeout(options.get(), millis, ptr::null_mut(), 0);
        send(handle, options.get(), queue.get());
        // Finding the leaders and asking them may each take the whole timeout.
        let event = sys::rd_kafka_queue_poll(queue.get(), 2 * millis + 500);
        let event = Owned::new(event, sys::rd_kafka_event_destroy).context("timed out")?;
        match sys::rd_kafka_event_error(event.get()) {
            Code::RD_KAFKA_RESP_ERR_NO_ERROR => Ok(event),
            code => Err(KafkaError::AdminOp(code.into()).into()),
        }
    }
}

/// Asks `broker` for a topic's id. Returns `None` if it gives topics no ids, as those before Kafka 2.8 do.
pub(crate) fn topic_id(
    client: &KafkaClient,
    broker: i32,
    topic: &str,
    timeout: Duration,
) -> anyhow::Result<Option<String>> {
    let name = CString::new(topic)?;
    // SAFETY: librdkafka copies the name and the collection. The descriptions belong to `event`.
    unsafe {
        let topics = sys::rd_kafka_TopicCollection_of_topic_names([name.as_ptr()].as_mut_ptr(), 1);
        let topics =
            Owned::new(topics, sys::rd_kafka_TopicCollection_destroy).context("no topic list")?;
        let event = call_admin(
            client,
            Operation::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS,
            timeout,
            |handle, options, queue| {
                // Any broker can answer, but librdkafka would wait for the controller, which a cluster need not name.
                sys::rd_kafka_AdminOptions_set_broker(options, broker, ptr::null_mut(), 0);
                sys::rd_kafka_DescribeTopics(handle, topics.get(), options, queue);
            },
        )?;
        let mut count = 0;
        let result = sys::rd_kafka_event_DescribeTopics_result(event.get());
        let descriptions = sys::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        anyhow::ensure!(count == 1, "it described {count} topics instead of one");
        let error = sys::rd_kafka_TopicDescription_error(*descriptions);
        if !error.is_null() {
            return Err(KafkaError::AdminOp(sys::rd_kafka_error_code(error).into()).into());
        }
        let id = sys::rd_kafka_TopicDescription_topic_id(*descriptions);
        let halves = [
            sys::rd_kafka_Uuid_most_significant_bits(id),
            sys::rd_kafka_Uuid_least_significant_bits(id),
        ];
        // The id is written as Kafka's own tools print it.
        let printed = base64_simd::URL_SAFE_NO_PAD
            .encode_to_string(halves.map(i64::to_be_bytes).as_flattened());
        Ok((halves != [0, 0]).then_some(printed))
    }
}

/// The message that a partition's leader has found for a request. Both numbers are -1 if it has no such message.
pub(crate) struct ListedOffset {
    pub offset: i64,
    pub timestamp: i64,
}

/// A topic, a partition, and what came of asking it.
type PartitionAnswer = (String, i32, Result<ListedOffset, RDKafkaErrorCode>);

/// Sends a ListOffsets request. Unlike with the wrapper's call, each partition has an answer or an error of its own.
pub(crate) fn list_offsets(
    client: &KafkaClient,
    partitions: &TopicPartitionList,
    isolation: sys::rd_kafka_IsolationLevel_t,
    timeout: Duration,
) -> anyhow::Result<Vec<PartitionAnswer>> {
    /// What librdkafka leaves in the place of an answer that never came.
    const UNANSWERED: i64 = sys::RD_KAFKA_OFFSET_INVALID as i64;
    // SAFETY: librdkafka copies the list, and takes either level without an error. The results belong to `event`.
    unsafe {
        let event = call_admin(
            client,
            Operation::RD_KAFKA_ADMIN_OP_LISTOFFSETS,
            timeout,
            |handle, options, queue| {
                sys::rd_kafka_AdminOptions_set_isolation_level(options, isolation);
                sys::rd_kafka_ListOffsets(handle, partitions.ptr(), options, queue);
            },
        );
        let event = match event {
            Ok(event) => event,
            // None of the partitions has a leader.
            Err(error)
                if error.downcast_ref() == Some(&KafkaError::AdminOp(RDKafkaErrorCode::NoEnt)) =>
            {
                let entries = partitions.elements();
                let leaderless = entries.iter().map(|entry| {
                    (
                        entry.topic().to_owned(),
                        entry.partition(),
                        Err(RDKafkaErrorCode::LeaderNotAvailable),
                    )
                });
                return Ok(leaderless.collect());
            }
            Err(error) => return Err(error),
        };
        let mut count = 0;
        let results = sys::rd_kafka_ListOffsets_result_infos(
            sys::rd_kafka_event_ListOffsets_result(event.get()),
            &mut count,
        );
        let answers = (0..count).map(|index| *results.add(index)).map(|result| {
            let entry = &*sys::rd_kafka_ListOffsetsResultInfo_topic_partition(result);
            let answer = match (entry.err, entry.offset) {
                (Code::RD_KAFKA_RESP_ERR_NO_ERROR, UNANSWERED) => {
                    Err(RDKafkaErrorCode::OperationTimedOut)
                }
                (Code::RD_KAFKA_RESP_ERR_NO_ERROR, offset) => Ok(ListedOffset {
                    offset,
                    timestamp: sys::rd_kafka_ListOffsetsResultInfo_timestamp(result),
                }),
                (code, _) => Err(code.into()),
            };
            (text(entry.topic).into_owned(), entry.partition, answer)
        });
        Ok(answers.collect())
    }
}
