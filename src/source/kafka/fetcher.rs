//! Reads partitions from exact offsets, many messages to a call.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ptr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use rdkafka::consumer::Consumer;
use rdkafka::{ClientConfig, Offset, TopicPartitionList, bindings as sys};

use super::client::{KafkaClient, trim_reason};
use super::native::{Owned, text};
use super::throttle::Throttle;
use super::{FetchNotice, FetchedMessage, Settings, throttle};

const BATCH: usize = 1024;
/// What librdkafka holds for a message besides its bytes.
const MESSAGE_OVERHEAD: usize = 400;
/// A run is freed whole, and keeps its reader busy until then.
const RUN_WEIGHT: usize = 1 << 20;
const FETCH_LIMIT: &str = "fetch.max.bytes";
const FULL_QUEUE_PAUSE: &str = "fetch.queue.backoff.ms";
const QUEUE_KILOBYTES: &str = "queued.max.messages.kbytes";
const RANGE_QUEUE_BYTES: usize = 4 << 20;
/// A seek waits only for librdkafka's own thread.
const SEEK_TIMEOUT: Duration = Duration::from_secs(5);
const SHORTEST_SEEK_DELAY: Duration = Duration::from_millis(1);

/// Where to start reading a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StartPosition {
    pub offset: i64,
    /// That of the message before `offset`. With it, the first delivery is [`FetchNotice::Truncated`] if the broker's log is
    /// no longer the one that was read.
    pub leader_epoch: Option<i32>,
}

impl StartPosition {
    pub fn at(offset: i64) -> Self {
        Self {
            offset,
            leader_epoch: None,
        }
    }
}

pub struct Fetcher {
    native: Arc<Native>,
    pointers: Vec<*mut sys::rd_kafka_message_t>,
    /// `None` if the settings fix `fetch.max.bytes`.
    throttle: Option<Throttle>,
    /// How many are started; `None` if the settings fix `fetch.queue.backoff.ms`.
    partitions: Option<usize>,
    /// librdkafka checks a leader epoch on a seek, and not on a start. It refuses the seek until it has started the
    /// partition. These are the partitions that still need theirs. They are paused, unless librdkafka did not know
    /// them yet.
    unchecked: BTreeMap<(String, i32), StartPosition>,
    last_start: Instant,
}

/// The queues come first, because they must be freed before their client.
struct Native {
    messages: Owned<sys::rd_kafka_queue_t>,
    events: Owned<sys::rd_kafka_queue_t>,
    client: KafkaClient,
}

// SAFETY: librdkafka's queues and clients lock themselves. `pointers` holds nothing between calls.
unsafe impl Send for Native {}
unsafe impl Sync for Native {}
unsafe impl Send for Fetcher {}

/// One or more messages of one partition, in order.
pub struct MessageRun {
    messages: Vec<FetchedMessage>,
    weight: usize,
    _client: Arc<Native>,
}

impl MessageRun {
    pub fn topic(&self) -> Cow<'_, str> {
        self.messages[0].topic()
    }

    pub fn partition(&self) -> i32 {
        self.messages[0].partition()
    }

    /// About how much memory it holds.
    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn messages(&self) -> &[FetchedMessage] {
        &self.messages
    }
}

/// What other threads may do with a fetcher.
#[derive(Clone)]
pub struct PollInterrupter(Arc<Native>);

impl PollInterrupter {
    /// Ends a wait in [`Fetcher::poll`].
    pub fn interrupt(&self) {
        // SAFETY: the queue is alive.
        unsafe { sys::rd_kafka_queue_yield(self.0.messages.get()) }
    }
}

impl Fetcher {
    /// librdkafka wants a `group`, but the fetcher never joins it. It fetches ahead up to `queue_bytes`.
    pub fn new(settings: &Settings, group: &str, queue_bytes: usize) -> anyhow::Result<Self> {
        Self::with(settings.client_config(group), queue_bytes)
    }

    /// For one short range after another: a fetch that waits for new messages would hold up the next range.
    pub fn for_ranges(settings: &Settings, group: &str) -> anyhow::Result<Self> {
        let mut config = settings.client_config(group);
        config.set("fetch.wait.max.ms", "10");
        Self::with(config, RANGE_QUEUE_BYTES)
    }

    fn with(mut config: ClientConfig, queue_bytes: usize) -> anyhow::Result<Self> {
        if config.get(QUEUE_KILOBYTES).is_none() {
            config.set(QUEUE_KILOBYTES, (queue_bytes >> 10).to_string());
        }
        // A line logged before the queues are parted below would go straight to stderr. Errors still come as events.
        config.set("log_level", "0");
        let throttle = config.get(FETCH_LIMIT).is_none().then(Throttle::new);
        let partitions = config.get(FULL_QUEUE_PAUSE).is_none().then_some(0);
        let client = KafkaClient::new(config, None)?;
        let handle = client.client().native_ptr();
        // SAFETY: `Native` frees both queues before the client.
        let native = unsafe {
            let own = |queue| {
                Owned::new(queue, sys::rd_kafka_queue_destroy).context("librdkafka gave no queue")
            };
            let (messages, events) = (
                sys::rd_kafka_queue_get_consumer(handle),
                sys::rd_kafka_queue_get_main(handle),
            );
            let (messages, events) = (own(messages)?, own(events)?);
            // The wrapper sends logs and errors among the messages, where the batch call would print them.
            sys::rd_kafka_queue_forward(events.get(), ptr::null_mut());
            Native {
                messages,
                events,
                client,
            }
        };
        let fetcher = Self {
            native: Arc::new(native),
            pointers: vec![ptr::null_mut(); BATCH],
            throttle,
            partitions,
            unchecked: BTreeMap::new(),
            last_start: Instant::now(),
        };
        fetcher.apply_limit();
        Ok(fetcher)
    }

    fn apply_limit(&self) {
        if let Some(throttle) = &self.throttle {
            self.change_setting(FETCH_LIMIT, throttle.limit());
        }
    }

    fn count_partitions(&mut self, started: usize, stopped: usize) {
        self.partitions = self
            .partitions
            .map(|count| (count + started).saturating_sub(stopped));
        if let Some(count) = self.partitions {
            self.change_setting(FULL_QUEUE_PAUSE, throttle::pause_millis(count));
        }
    }

    /// librdkafka has no call for this, so it goes through the client's settings, which it documents as read-only.
    fn change_setting(&self, name: &str, value: usize) {
        let (name, value) = (format!("{name}\0"), format!("{value}\0"));
        // SAFETY: for both settings this stores one aligned `int` and frees nothing. Broker threads read it anew each
        // time, and either value is good there.
        unsafe {
            let settings = sys::rd_kafka_conf(self.native.client.client().native_ptr()).cast_mut();
            sys::rd_kafka_conf_set(
                settings,
                name.as_ptr().cast(),
                value.as_ptr().cast(),
                ptr::null_mut(),
                0,
            );
        }
    }

    pub fn interrupter(&self) -> PollInterrupter {
        PollInterrupter(self.native.clone())
    }

    /// None of the partitions may be started already.
    pub fn start<'a>(
        &mut self,
        starts: impl IntoIterator<Item = (&'a str, i32, StartPosition)>,
    ) -> anyhow::Result<()> {
        let (mut list, mut to_check, mut topics) = (
            TopicPartitionList::new(),
            TopicPartitionList::new(),
            Vec::new(),
        );
        for (topic, partition, start) in starts {
            add_start(&mut list, topic, partition, start)?;
            topics.push(topic);
            if start.leader_epoch.is_some() {
                self.unchecked.insert((topic.to_owned(), partition), start);
                self.last_start = Instant::now();
                to_check.add_partition(topic, partition);
            }
        }
        self.count_partitions(list.count(), 0);
        // A fetch before the seek could find the offset out of range, and stop the partition without saying where its
        // log was truncated.
        if to_check.count() > 0 {
            self.native.client.pause(&to_check)?;
        }
        self.native.client.incremental_assign(&list)?;
        // By itself, librdkafka looks for the leaders of a new topic once a second. It takes in an answer that nobody
        // waits for, so the error of this call only says that it did not wait.
        topics.dedup();
        topics.into_iter().for_each(|topic| {
            _ = self
                .native
                .client
                .fetch_metadata(Some(topic), Duration::ZERO)
        });
        Ok(())
    }

    fn seek_unchecked(&mut self) -> anyhow::Result<()> {
        let mut list = TopicPartitionList::new();
        for ((topic, partition), start) in &self.unchecked {
            add_start(&mut list, topic, *partition, *start)?;
        }
        // After a timeout they are all sought again.
        let Ok(answers) = self.native.client.seek_partitions(list, SEEK_TIMEOUT) else {
            return Ok(());
        };
        let entries = answers.elements();
        self.end_checks(
            entries
                .iter()
                .filter(|it| it.error().is_ok())
                .map(|it| (it.topic(), it.partition())),
        )
    }

    fn end_checks<'a>(
        &mut self,
        partitions: impl Iterator<Item = (&'a str, i32)>,
    ) -> anyhow::Result<()> {
        let mut paused = TopicPartitionList::new();
        for (topic, partition) in partitions {
            if self
                .unchecked
                .remove(&(topic.to_owned(), partition))
                .is_some()
            {
                paused.add_partition(topic, partition);
            }
        }
        if paused.count() > 0 {
            self.native.client.resume(&paused)?;
        }
        Ok(())
    }

    /// What was fetched ahead for these partitions is dropped.
    pub fn stop<'a>(
        &mut self,
        partitions: impl IntoIterator<Item = (&'a str, i32)>,
    ) -> anyhow::Result<()> {
        let mut list = TopicPartitionList::new();
        for (topic, partition) in partitions {
            list.add_partition(topic, partition);
        }
        self.count_partitions(0, list.count());
        self.native.client.incremental_unassign(&list)?;
        self.end_checks(
            list.elements()
                .iter()
                .map(|entry| (entry.topic(), entry.partition())),
        )
    }

    /// What is ready, after waiting up to `timeout` if nothing is.
    pub fn poll(&mut self, timeout: Duration) -> anyhow::Result<Vec<MessageRun>> {
        if self.unchecked.is_empty() {
            return Ok(self.take(timeout));
        }
        self.seek_unchecked()?;
        let mut runs =
            self.take(timeout.min(SHORTEST_SEEK_DELAY.max(self.last_start.elapsed() / 2)));
        // The seek fetches these again. A partition that has stopped gets no seek, so its reader must hear why.
        for run in &mut runs {
            if self
                .unchecked
                .contains_key(&(run.topic().into_owned(), run.partition()))
            {
                run.messages.retain(|message| {
                    matches!(
                        message.notice(),
                        Some(
                            FetchNotice::OutOfRange(_)
                                | FetchNotice::Truncated(_)
                                | FetchNotice::Transient(_)
                        )
                    )
                });
            }
        }
        runs.retain(|run| !run.messages.is_empty());
        Ok(runs)
    }

    fn take(&mut self, timeout: Duration) -> Vec<MessageRun> {
        let mut runs: Vec<MessageRun> = Vec::new();
        // Asked for many with a timeout, librdkafka would wait until it had them all.
        for (millis, most) in [(0, BATCH), (timeout.as_millis() as i32, 1), (0, BATCH)] {
            let queue = self.native.messages.get();
            // SAFETY: `pointers` has room for `most`.
            let count = unsafe {
                sys::rd_kafka_consume_batch_queue(queue, millis, self.pointers.as_mut_ptr(), most)
            };
            let pointers = &self.pointers[..count.max(0) as usize];
            // SAFETY: each message is ours to destroy, and its run keeps the client alive.
            for message in pointers
                .iter()
                .filter_map(|&pointer| unsafe { FetchedMessage::new(pointer) })
            {
                let weight = message.size() + MESSAGE_OVERHEAD;
                match runs.last_mut() {
                    Some(run)
                        if run.weight < RUN_WEIGHT
                            && run.messages[0].shares_partition(&message) =>
                    {
                        run.messages.push(message);
                        run.weight += weight;
                    }
                    _ => runs.push(MessageRun {
                        messages: vec![message],
                        weight,
                        _client: self.native.clone(),
                    }),
                }
            }
            if most == BATCH && count > 0 {
                break;
            }
        }
        let (count, weight) = runs.iter().fold((0, 0), |sums, run| {
            (sums.0 + run.messages.len(), sums.1 + run.weight)
        });
        // SAFETY: the queue is alive.
        let waiting = || unsafe { sys::rd_kafka_queue_length(self.native.messages.get()) };
        if self
            .throttle
            .as_mut()
            .is_some_and(|throttle| throttle.note(count, weight, waiting))
        {
            self.apply_limit();
        }
        runs
    }

    /// Logs connection errors. Call it every second or so.
    pub fn serve_events(&mut self) -> anyhow::Result<()> {
        let queue = self.native.events.get();
        // SAFETY: each event is ours to destroy, and its text lives as long as it does.
        while let Some(event) = unsafe {
            Owned::new(
                sys::rd_kafka_queue_poll(queue, 0),
                sys::rd_kafka_event_destroy,
            )
        } {
            let (mut facility, mut line, mut level) = (ptr::null(), ptr::null(), 0);
            if unsafe { sys::rd_kafka_event_log(event.get(), &mut facility, &mut line, &mut level) }
                == 0
            {
                tracing::debug!("Kafka: {} {}", unsafe { text(facility) }, unsafe {
                    text(line)
                });
            }
            if unsafe { sys::rd_kafka_event_type(event.get()) } != sys::RD_KAFKA_EVENT_ERROR {
                continue;
            }
            let reason = unsafe { text(sys::rd_kafka_event_error_string(event.get())) };
            if unsafe { sys::rd_kafka_event_error_is_fatal(event.get()) } != 0 {
                bail!("the Kafka client has failed for good: {reason}");
            }
            tracing::warn!("Kafka: {}", trim_reason(&reason));
        }
        Ok(())
    }
}

fn add_start(
    list: &mut TopicPartitionList,
    topic: &str,
    partition: i32,
    start: StartPosition,
) -> anyhow::Result<()> {
    list.add_partition(topic, partition)
        .set_offset(Offset::Offset(start.offset))?;
    if let Some(epoch) = start.leader_epoch {
        super::native::set_last_leader_epoch(list, epoch);
    }
    Ok(())
}
