//! Reads partitions from exact offsets, and replaces its librdkafka client when that needs other limits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use parking_lot::Mutex;
use rdkafka::consumer::Consumer;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::fetch_client::{FetchClient, MessageRun};
use super::fetch_limits::{FetchLimits, FetchTuner, QueueSample, QueueSampler};
use super::{FetchNotice, FetchedMessage, Settings, native};

const QUEUE_KILOBYTES_KEY: &str = "queued.max.messages.kbytes";
const RANGE_QUEUE_BYTES: usize = 4 << 20;
/// A seek waits only for librdkafka's own thread.
const SEEK_TIMEOUT: Duration = Duration::from_secs(5);
const SHORTEST_SEEK_DELAY: Duration = Duration::from_millis(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A new client passes over this many aborted records and transaction markers again, but no more.
const MOST_OFFSETS_REREAD: i64 = 1_000;

/// Where to start reading a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StartPosition {
    pub offset: i64,
    /// The leader epoch of the message before `offset`. With it, the first delivery is [`FetchNotice::Truncated`] if
    /// the broker's log is no longer the one that was read.
    pub leader_epoch: Option<i32>,
}

impl StartPosition {
    pub(crate) fn at(offset: i64) -> Self {
        Self {
            offset,
            leader_epoch: None,
        }
    }

    fn after(message: &FetchedMessage) -> Self {
        Self {
            offset: message.offset() + 1,
            leader_epoch: message.leader_epoch(),
        }
    }

    /// The position after Kafka has said that no message lies between this one and `end`.
    ///
    /// Only the offset after a message has a known leader epoch, so it is kept unless that means fetching a large
    /// aborted transaction again.
    fn at_end(self, end: i64) -> Self {
        if end - self.offset > MOST_OFFSETS_REREAD {
            Self::at(end)
        } else {
            self
        }
    }
}

/// Delivers each message of the partitions that it has been told to start, once and in order. It never joins a group.
///
/// It replaces its librdkafka client whenever it needs other [`FetchLimits`]. A caller notices that only because a
/// [`FetchNotice`] may come a second time.
pub(crate) struct Fetcher {
    /// The settings of every client, without its [`FetchLimits`].
    config: ClientConfig,
    client: Arc<FetchClient>,
    interrupter: PollInterrupter,
    /// For each started partition, where a new client would go on.
    positions: BTreeMap<String, BTreeMap<i32, StartPosition>>,
    /// librdkafka checks a leader epoch on a seek, and not on a start. It refuses the seek until it has started the
    /// partition. These are the partitions that still need theirs. They are paused, unless librdkafka did not know
    /// them yet.
    unchecked: BTreeSet<(String, i32)>,
    last_start: Instant,
    sampler: QueueSampler,
    tuner: FetchTuner,
    next_client: Option<NextClient>,
}

/// A client that is connecting on a thread of its own, while the current one goes on fetching.
struct NextClient {
    limits: FetchLimits,
    connecting: JoinHandle<anyhow::Result<Arc<FetchClient>>>,
}

/// Lets other threads end a wait in [`Fetcher::poll`]. It always points to the fetcher's current client.
#[derive(Clone)]
pub(crate) struct PollInterrupter(Arc<Mutex<Arc<FetchClient>>>);

impl PollInterrupter {
    pub(crate) fn interrupt(&self) {
        self.0.lock().interrupt();
    }
}

impl Fetcher {
    /// librdkafka wants a `group`, though the fetcher never joins it. It fetches ahead up to `queue_bytes`.
    pub(crate) fn new(
        settings: &Settings,
        group: &str,
        queue_bytes: usize,
    ) -> anyhow::Result<Self> {
        Self::with_config(settings.client_config(group), queue_bytes)
    }

    /// A fetcher for one short range after another. A fetch that waited long for new messages would hold up the next.
    pub(crate) fn for_ranges(settings: &Settings, group: &str) -> anyhow::Result<Self> {
        let mut config = settings.client_config(group);
        config.set("fetch.wait.max.ms", "10");
        Self::with_config(config, RANGE_QUEUE_BYTES)
    }

    fn with_config(mut config: ClientConfig, queue_bytes: usize) -> anyhow::Result<Self> {
        if config.get(QUEUE_KILOBYTES_KEY).is_none() {
            config.set(QUEUE_KILOBYTES_KEY, (queue_bytes >> 10).to_string());
        }
        let limits = FetchLimits::initial(&config);
        let client = FetchClient::new(limits.applied_to(&config))?;
        let now = Instant::now();
        Ok(Self {
            config,
            interrupter: PollInterrupter(Arc::new(Mutex::new(client.clone()))),
            client,
            positions: BTreeMap::new(),
            unchecked: BTreeSet::new(),
            last_start: now,
            sampler: QueueSampler::default(),
            tuner: FetchTuner::new(limits, now),
            next_client: None,
        })
    }

    pub(crate) fn interrupter(&self) -> PollInterrupter {
        self.interrupter.clone()
    }

    /// Starts to fetch these partitions. None of them may be started already.
    pub(crate) fn start<'a>(
        &mut self,
        starts: impl IntoIterator<Item = (&'a str, i32, StartPosition)>,
    ) -> anyhow::Result<()> {
        let mut list = TopicPartitionList::new();
        let mut to_check = TopicPartitionList::new();
        let mut topics = BTreeSet::new();
        for (topic, partition, start) in starts {
            add_start(&mut list, topic, partition, start)?;
            topics.insert(topic);
            let positions = self.positions.entry(topic.to_owned()).or_default();
            positions.insert(partition, start);
            if start.leader_epoch.is_some() {
                self.unchecked.insert((topic.to_owned(), partition));
                self.last_start = Instant::now();
                to_check.add_partition(topic, partition);
            }
        }
        let consumer = &self.client.consumer;
        // A fetch before the seek could find the offset out of range, and stop the partition without saying where its
        // log was truncated.
        if to_check.count() > 0 {
            consumer.pause(&to_check)?;
        }
        consumer.incremental_assign(&list)?;
        // By itself, librdkafka looks for the leaders of a new topic once a second. It takes in an answer that nobody
        // waits for, so the error of this call only says that it did not wait.
        for topic in topics {
            let _ = consumer.fetch_metadata(Some(topic), Duration::ZERO);
        }
        Ok(())
    }

    /// Stops these partitions, and drops what was fetched ahead for them.
    pub(crate) fn stop<'a>(
        &mut self,
        partitions: impl IntoIterator<Item = (&'a str, i32)>,
    ) -> anyhow::Result<()> {
        let mut list = TopicPartitionList::new();
        for (topic, partition) in partitions {
            list.add_partition(topic, partition);
            if let Some(positions) = self.positions.get_mut(topic) {
                positions.remove(&partition);
            }
        }
        self.positions.retain(|_, positions| !positions.is_empty());
        self.client.consumer.incremental_unassign(&list)?;
        self.end_checks(&list)
    }

    /// Returns the messages that are ready, after waiting up to `timeout` if none is.
    pub(crate) fn poll(&mut self, mut timeout: Duration) -> anyhow::Result<Vec<MessageRun>> {
        if !self.unchecked.is_empty() {
            self.seek_unchecked()?;
        }
        if !self.unchecked.is_empty() {
            // The seeks are tried again soon at first, and then less and less often.
            timeout = timeout.min(SHORTEST_SEEK_DELAY.max(self.last_start.elapsed() / 2));
        }
        let mut runs = self.client.take(timeout);
        let taken = QueueSample {
            messages: runs.iter().map(|run| run.messages().len()).sum(),
            weight: runs.iter().map(MessageRun::weight).sum(),
        };
        if !self.unchecked.is_empty() {
            self.drop_unchecked_messages(&mut runs);
        }
        for run in &runs {
            self.note_position(run);
        }
        // The client changes after the wait and never before it, or an interruption of the old client would be lost.
        self.tune(taken)?;
        Ok(runs)
    }

    /// Logs connection errors, and fails on a fatal one. Call it every second or so.
    pub(crate) fn serve_events(&mut self) -> anyhow::Result<()> {
        self.client.serve_events()
    }

    fn note_position(&mut self, run: &MessageRun) {
        let positions = self.positions.get_mut(&*run.topic());
        let Some(position) = positions.and_then(|positions| positions.get_mut(&run.partition()))
        else {
            return;
        };
        let mut messages = run.messages().iter();
        if let Some(last) = messages.rfind(|message| message.notice().is_none()) {
            *position = StartPosition::after(last);
        }
        if let Some(last) = run.messages().last()
            && last.notice() == Some(FetchNotice::End)
        {
            *position = position.at_end(last.offset());
        }
    }

    fn seek_unchecked(&mut self) -> anyhow::Result<()> {
        let mut list = TopicPartitionList::new();
        for (topic, partition) in &self.unchecked {
            let start = self.positions[topic][partition];
            add_start(&mut list, topic, *partition, start)?;
        }
        // After a timeout they are all sought again.
        match self.client.consumer.seek_partitions(list, SEEK_TIMEOUT) {
            Ok(answers) => self.end_checks(&answers),
            Err(_) => Ok(()),
        }
    }

    /// Resumes those of `partitions` that were paused for their seek, unless their entry has an error.
    fn end_checks(&mut self, partitions: &TopicPartitionList) -> anyhow::Result<()> {
        let mut paused = TopicPartitionList::new();
        for entry in partitions.elements() {
            let key = (entry.topic().to_owned(), entry.partition());
            if entry.error().is_ok() && self.unchecked.remove(&key) {
                paused.add_partition(entry.topic(), entry.partition());
            }
        }
        if paused.count() > 0 {
            self.client.consumer.resume(&paused)?;
        }
        Ok(())
    }

    /// The seek fetches these messages again. But a partition that has stopped gets no seek, so its reader must hear
    /// why.
    fn drop_unchecked_messages(&self, runs: &mut Vec<MessageRun>) {
        let says_why = |message: &FetchedMessage| match message.notice() {
            Some(
                FetchNotice::OutOfRange(_) | FetchNotice::Truncated(_) | FetchNotice::Transient(_),
            ) => true,
            Some(FetchNotice::End | FetchNotice::Corrupt(_)) | None => false,
        };
        runs.retain_mut(|run| {
            let key = (run.topic().into_owned(), run.partition());
            !self.unchecked.contains(&key) || run.retain(says_why)
        });
    }

    /// Changes to the next client if that is ready, or starts one if the tuner wants other limits.
    fn tune(&mut self, taken: QueueSample) -> anyhow::Result<()> {
        let is_ready = |next: &mut NextClient| next.connecting.is_finished();
        if let Some(next) = self.next_client.take_if(is_ready) {
            return self.change_client(next);
        }
        let sample = self.sampler.add(taken, || self.client.queue_length());
        let Some(sample) = sample.filter(|_| self.next_client.is_none()) else {
            return Ok(());
        };
        let partitions = self.positions.values().map(BTreeMap::len).sum();
        let backlog = || count_backlog(&self.client, &self.positions);
        let now = Instant::now();
        if let Some(limits) = self.tuner.propose(sample, partitions, backlog, now)
            && let Err(error) = self.connect_next_client(limits)
        {
            self.keep_client(&error);
        }
        Ok(())
    }

    fn connect_next_client(&mut self, limits: FetchLimits) -> anyhow::Result<()> {
        let config = limits.applied_to(&self.config);
        let connect = move || {
            let client = FetchClient::new(config)?;
            // With a connection and the leaders known, the partitions start without a wait.
            client.consumer.fetch_metadata(None, CONNECT_TIMEOUT)?;
            Ok(client)
        };
        let builder = std::thread::Builder::new().name("connect".into());
        let connecting = builder.spawn(connect)?;
        self.next_client = Some(NextClient { limits, connecting });
        Ok(())
    }

    /// Goes on with the present client, because no other could be made.
    fn keep_client(&mut self, error: &anyhow::Error) {
        tracing::warn!(
            "Kafka: the size of fetches stays as it is, for want of a second connection: {error:#}"
        );
        self.tuner.note_failed_change(Instant::now());
    }

    /// Moves all partitions to the next client. Each goes on after the last message that was delivered, with that
    /// message's leader epoch, so that a truncation at this very moment is still found.
    fn change_client(&mut self, next: NextClient) -> anyhow::Result<()> {
        let connected = next.connecting.join();
        let client = match connected.unwrap_or_else(|_| Err(anyhow!("its thread has panicked"))) {
            Ok(client) => client,
            Err(error) => {
                self.keep_client(&error);
                return Ok(());
            }
        };
        tracing::debug!(limits = ?next.limits, "Kafka: fetching goes on with a new client");
        self.tuner.note_change(next.limits, Instant::now());
        self.sampler = QueueSampler::default();

        let mut list = TopicPartitionList::new();
        for (topic, partition, _) in each_position(&self.positions) {
            list.add_partition(topic, partition);
        }
        // The old client lives on until its last message is dropped, and must not fetch meanwhile.
        self.client.consumer.incremental_unassign(&list)?;
        self.client.consumer.close_in_background();
        *self.interrupter.0.lock() = client.clone();
        self.client = client;
        self.unchecked.clear();
        let positions = std::mem::take(&mut self.positions);
        self.start(each_position(&positions))
    }
}

fn each_position(
    positions: &BTreeMap<String, BTreeMap<i32, StartPosition>>,
) -> impl Iterator<Item = (&str, i32, StartPosition)> {
    positions.iter().flat_map(|(topic, partitions)| {
        let partitions = partitions.iter();
        partitions.map(|(&partition, &position)| (topic.as_str(), partition, position))
    })
}

/// How many messages of the started partitions have not been delivered, as far as `client` knows.
fn count_backlog(
    client: &FetchClient,
    positions: &BTreeMap<String, BTreeMap<i32, StartPosition>>,
) -> usize {
    let mut backlog = 0;
    for (topic, partition, position) in each_position(positions) {
        if let Some(end) = client.last_known_end(topic, partition) {
            backlog += (end - position.offset).max(0) as usize;
        }
    }
    backlog
}

fn add_start(
    list: &mut TopicPartitionList,
    topic: &str,
    partition: i32,
    start: StartPosition,
) -> anyhow::Result<()> {
    let mut entry = list.add_partition(topic, partition);
    entry.set_offset(Offset::Offset(start.offset))?;
    if let Some(epoch) = start.leader_epoch {
        native::set_last_leader_epoch(list, epoch);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use rdkafka::producer::BaseRecord;

    use super::*;
    use crate::source::kafka::embedded::Broker;

    const POLL_TIMEOUT: Duration = Duration::from_millis(20);

    /// Sends `count` messages of `size` bytes to a partition of the topic `t`, in batches of 100.
    fn produce(broker: &Broker, partition: i32, count: usize, size: usize) {
        let value = vec![b'x'; size];
        for index in 1..=count {
            let record = BaseRecord::to("t").partition(partition).payload(&value[..]);
            broker.send(record).unwrap();
            if index % 100 == 0 {
                broker.flush().unwrap();
            }
        }
    }

    fn fetcher_of(broker: &Broker, partitions: i32) -> Fetcher {
        let brokers = serde_json::json!({ "brokers": broker.address() });
        let settings = serde_json::from_value(brokers).unwrap();
        let mut fetcher = Fetcher::new(&settings, "test", 1 << 20).unwrap();
        let starts = (0..partitions).map(|partition| ("t", partition, StartPosition::at(0)));
        fetcher.start(starts).unwrap();
        fetcher
    }

    /// Polls once, and checks that each message is the next of its partition. Returns how many came.
    fn poll_in_order(fetcher: &mut Fetcher, next: &mut [i64]) -> usize {
        let mut count = 0;
        for run in fetcher.poll(POLL_TIMEOUT).unwrap() {
            let next = &mut next[run.partition() as usize];
            for message in run.messages() {
                match message.notice() {
                    None => {
                        assert_eq!(message.offset(), *next);
                        *next += 1;
                        count += 1;
                    }
                    Some(notice) => assert_eq!(notice, FetchNotice::End),
                }
            }
        }
        count
    }

    #[test]
    fn a_change_of_client_loses_and_repeats_no_message() {
        let broker = Broker::start().unwrap();
        // The last partition stays idle.
        broker.create_topic("t", 3).unwrap();
        produce(&broker, 0, 6000, 100);
        produce(&broker, 1, 4000, 100);
        let mut fetcher = fetcher_of(&broker, 3);
        let limits = FetchLimits {
            is_busy: true,
            ..FetchLimits::initial(&fetcher.config)
        };
        let deadline = Instant::now() + Duration::from_secs(60);
        let mut next = [0; 3];
        let mut changes = 0;
        while next != [6000, 4000, 0] {
            assert!(Instant::now() < deadline, "stuck at {next:?}");
            if poll_in_order(&mut fetcher, &mut next) == 0 || changes == 5 {
                continue;
            }
            let old_client = Arc::downgrade(&fetcher.client);
            fetcher.connect_next_client(limits).unwrap();
            let next_client = fetcher.next_client.take().unwrap();
            fetcher.change_client(next_client).unwrap();
            assert!(old_client.upgrade().is_none());
            changes += 1;
        }
        assert_eq!(changes, 5);
        assert_eq!(count_backlog(&fetcher.client, &fetcher.positions), 0);

        produce(&broker, 2, 100, 100);
        while next[2] < 100 {
            assert!(
                Instant::now() < deadline,
                "the idle partition was not moved"
            );
            poll_in_order(&mut fetcher, &mut next);
        }
    }

    #[test]
    fn a_position_passes_a_large_aborted_transaction_and_keeps_its_epoch_before_a_marker() {
        let position = StartPosition {
            offset: 10,
            leader_epoch: Some(3),
        };
        assert_eq!(position.at_end(11), position);
        assert_eq!(position.at_end(50_000), StartPosition::at(50_000));
    }

    #[test]
    fn the_backlog_is_known_from_the_first_reply() {
        let broker = Broker::start().unwrap();
        broker.create_topic("t", 1).unwrap();
        produce(&broker, 0, 2000, 100);
        let mut fetcher = fetcher_of(&broker, 1);
        let deadline = Instant::now() + Duration::from_secs(60);
        let mut next = [0];
        while poll_in_order(&mut fetcher, &mut next) == 0 {
            assert!(Instant::now() < deadline, "no message came");
        }
        let backlog = count_backlog(&fetcher.client, &fetcher.positions);
        assert_eq!(backlog as i64, 2000 - next[0]);
    }
}
