//! The one thread that fetches from Kafka. It hands each partition's messages to the worker that has subscribed to it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::source::kafka::{FetchNotice, Fetcher, MessageRun, PollInterrupter, StartPosition};
use crate::telemetry::Liveness;

/// The thread wakes at least this often, to log librdkafka's errors and to show the watchdog that it is alive.
const WAKE_INTERVAL: Duration = Duration::from_secs(1);

/// How other threads reach the fetch thread. The thread ends when the last handle is dropped.
#[derive(Clone)]
pub(crate) struct FetchHandle {
    commands: Sender<FetchCommand>,
    interrupter: PollInterrupter,
    thread: Thread,
}

/// The messages of some partitions of one topic. Dropping it stops their fetching.
pub(crate) struct Subscription {
    fetch: FetchHandle,
    topic: Arc<str>,
    deliveries: UnboundedReceiver<Delivery>,
}

/// A run of messages that counts against the [`InFlightBudget`] until it is dropped.
pub(crate) struct Delivery {
    pub run: MessageRun,
    budget: Arc<InFlightBudget>,
}

/// What a handle asks of the thread.
enum FetchCommand {
    /// Fetches these partitions for `subscriber`, in the place of any earlier subscriber.
    Subscribe {
        topic: Arc<str>,
        starts: Vec<(i32, StartPosition)>,
        subscriber: UnboundedSender<Delivery>,
    },
    /// Stops the topic's partitions whose subscription has been dropped.
    Unsubscribe(Arc<str>),
}

/// Bounds the memory of the messages that have left librdkafka, and that workers have not finished with. At the limit
/// the thread takes no more messages, so librdkafka's queue fills up and it stops fetching.
struct InFlightBudget {
    limit: usize,
    used: AtomicUsize,
    /// Woken when there is room again.
    fetch_thread: Thread,
}

/// The state of the fetch thread.
struct FetchThread {
    fetcher: Fetcher,
    /// By topic and partition. It has exactly the partitions that the fetcher has started.
    subscribers: HashMap<Arc<str>, BTreeMap<i32, UnboundedSender<Delivery>>>,
    budget: Arc<InFlightBudget>,
}

/// The stops and starts that some commands come to, so that librdkafka is called once for each kind.
#[derive(Default)]
struct PartitionChanges {
    stops: Vec<(Arc<str>, i32)>,
    starts: BTreeMap<(Arc<str>, i32), StartPosition>,
}

impl FetchHandle {
    /// Starts the thread, which calls `on_failure` and ends if the Kafka client fails for good.
    pub(crate) fn spawn(
        fetcher: Fetcher,
        in_flight_bytes: usize,
        liveness: Liveness,
        on_failure: impl FnOnce(anyhow::Error) + Send + 'static,
    ) -> anyhow::Result<Self> {
        let (commands, inbox) = mpsc::channel();
        let interrupter = fetcher.interrupter();
        let handle = thread::Builder::new().name("fetch".into()).spawn(move || {
            let budget = InFlightBudget {
                limit: in_flight_bytes,
                used: AtomicUsize::new(0),
                fetch_thread: thread::current(),
            };
            let state = FetchThread {
                fetcher,
                subscribers: HashMap::new(),
                budget: Arc::new(budget),
            };
            if let Err(error) = state.run(&inbox, &liveness) {
                on_failure(error);
            }
        })?;
        Ok(Self {
            commands,
            interrupter,
            thread: handle.thread().clone(),
        })
    }

    pub(crate) fn subscribe(
        &self,
        topic: &Arc<str>,
        starts: Vec<(i32, StartPosition)>,
    ) -> Subscription {
        let (subscriber, deliveries) = unbounded_channel();
        self.send(FetchCommand::Subscribe {
            topic: topic.clone(),
            starts,
            subscriber,
        });
        Subscription {
            fetch: self.clone(),
            topic: topic.clone(),
            deliveries,
        }
    }

    fn send(&self, command: FetchCommand) {
        // If the thread is gone, its failure is already ending the process.
        let _ = self.commands.send(command);
        // The thread may be waiting for messages, or for room in the budget.
        self.interrupter.interrupt();
        self.thread.unpark();
    }
}

impl Subscription {
    /// Never returns if the thread has ended, or has given all the partitions to a later subscription.
    pub(crate) async fn next(&mut self) -> Delivery {
        match self.deliveries.recv().await {
            Some(delivery) => delivery,
            None => std::future::pending().await,
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.deliveries.close();
        self.fetch
            .send(FetchCommand::Unsubscribe(self.topic.clone()));
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        self.budget.release(self.run.weight());
    }
}

impl InFlightBudget {
    fn is_used_up(&self) -> bool {
        self.used.load(Ordering::Acquire) >= self.limit
    }

    fn take(&self, bytes: usize) {
        self.used.fetch_add(bytes, Ordering::AcqRel);
    }

    fn release(&self, bytes: usize) {
        let before = self.used.fetch_sub(bytes, Ordering::AcqRel);
        if before >= self.limit && before - bytes < self.limit {
            self.fetch_thread.unpark();
        }
    }
}

impl FetchThread {
    fn run(mut self, inbox: &Receiver<FetchCommand>, liveness: &Liveness) -> anyhow::Result<()> {
        let mut events_served = Instant::now();
        while let Some(changes) = self.take_commands(inbox) {
            self.apply(&changes)?;
            if self.budget.is_used_up() {
                thread::park_timeout(WAKE_INTERVAL);
            } else {
                for run in self.fetcher.poll(WAKE_INTERVAL)? {
                    self.deliver(run);
                }
            }
            if events_served.elapsed() >= WAKE_INTERVAL {
                self.fetcher.serve_events()?;
                events_served = Instant::now();
                liveness.renew();
            }
        }
        Ok(())
    }

    /// Takes all waiting commands. Returns `None` when the last handle has gone.
    fn take_commands(&mut self, inbox: &Receiver<FetchCommand>) -> Option<PartitionChanges> {
        let mut changes = PartitionChanges::default();
        loop {
            match inbox.try_recv() {
                Ok(FetchCommand::Subscribe {
                    topic,
                    starts,
                    subscriber,
                }) => {
                    self.remove_dropped_subscribers(&topic, &mut changes);
                    let subscribers = self.subscribers.entry(topic.clone()).or_default();
                    for (partition, start) in starts {
                        if subscribers.insert(partition, subscriber.clone()).is_some() {
                            changes.stop(&topic, partition);
                        }
                        changes.starts.insert((topic.clone(), partition), start);
                    }
                }
                Ok(FetchCommand::Unsubscribe(topic)) => {
                    self.remove_dropped_subscribers(&topic, &mut changes);
                }
                Err(TryRecvError::Empty) => return Some(changes),
                Err(TryRecvError::Disconnected) => return None,
            }
        }
    }

    fn remove_dropped_subscribers(&mut self, topic: &Arc<str>, changes: &mut PartitionChanges) {
        let Some(subscribers) = self.subscribers.get_mut(topic) else {
            return;
        };
        for (partition, _) in subscribers.extract_if(.., |_, subscriber| subscriber.is_closed()) {
            changes.stop(topic, partition);
        }
    }

    fn apply(&mut self, changes: &PartitionChanges) -> anyhow::Result<()> {
        if !changes.stops.is_empty() {
            let stops = changes.stops.iter();
            self.fetcher
                .stop(stops.map(|(topic, partition)| (&**topic, *partition)))?;
        }
        if !changes.starts.is_empty() {
            let starts = changes.starts.iter();
            self.fetcher
                .start(starts.map(|((topic, partition), start)| (&**topic, *partition, *start)))?;
        }
        Ok(())
    }

    fn deliver(&self, run: MessageRun) {
        let subscriber = self
            .subscribers
            .get(&*run.topic())
            .and_then(|subscribers| subscribers.get(&run.partition()));
        let Some(subscriber) = subscriber else {
            if let Some(FetchNotice::Transient(reason)) = run.messages()[0].notice() {
                tracing::warn!("Kafka: {reason}");
            }
            return;
        };
        self.budget.take(run.weight());
        // If the subscription has just been dropped, the messages are dropped here.
        let _ = subscriber.send(Delivery {
            run,
            budget: self.budget.clone(),
        });
    }
}

impl PartitionChanges {
    /// A partition whose start has not reached librdkafka yet needs no stop there.
    fn stop(&mut self, topic: &Arc<str>, partition: i32) {
        let key = (topic.clone(), partition);
        if self.starts.remove(&key).is_none() {
            self.stops.push(key);
        }
    }
}
