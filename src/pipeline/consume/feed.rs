//! The fetch thread: it hands each partition's messages to the lane that asked for them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, TryRecvError};
use tokio::sync::mpsc;

use crate::source::kafka::{FetchNotice, Fetcher, Remote, Run, StartPosition};
use crate::telemetry::Liveness;

const WAIT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Feeds {
    commands: Sender<Command>,
    remote: Remote,
    thread: Thread,
}

/// The messages of some partitions of one topic. Dropping it stops their fetching.
pub struct Feed {
    feeds: Feeds,
    topic: Arc<str>,
    deliveries: mpsc::UnboundedReceiver<Delivery>,
}

pub struct Delivery {
    pub run: Run,
    gate: Arc<Gate>,
}

enum Command {
    Start {
        topic: Arc<str>,
        offsets: Vec<(i32, StartPosition)>,
        lane: mpsc::UnboundedSender<Delivery>,
    },
    /// Stop the topic's partitions that nobody listens to.
    Sweep(Arc<str>),
}

struct Gate {
    /// What may be on its way to lanes. Past it the thread stops taking messages, and librdkafka stops fetching.
    limit: usize,
    in_flight: AtomicUsize,
    thread: Thread,
}

struct Dispatcher {
    fetcher: Fetcher,
    routes: HashMap<Arc<str>, BTreeMap<i32, mpsc::UnboundedSender<Delivery>>>,
    gate: Arc<Gate>,
}

impl Feeds {
    /// The thread ends with the last feed, or calls `on_failure`.
    pub fn spawn(
        fetcher: Fetcher,
        in_flight_bytes: usize,
        watch: Liveness,
        on_failure: impl FnOnce(anyhow::Error) + Send + 'static,
    ) -> anyhow::Result<Self> {
        let (commands, inbox) = crossbeam_channel::unbounded();
        let remote = fetcher.remote();
        let handle = thread::Builder::new().name("fetch".into()).spawn(move || {
            let gate = Arc::new(Gate {
                limit: in_flight_bytes,
                in_flight: AtomicUsize::new(0),
                thread: thread::current(),
            });
            Dispatcher {
                fetcher,
                routes: HashMap::new(),
                gate,
            }
            .serve(&inbox, &watch)
            .unwrap_or_else(on_failure);
        })?;
        Ok(Self {
            commands,
            remote,
            thread: handle.thread().clone(),
        })
    }

    pub fn open(&self, topic: &Arc<str>, offsets: Vec<(i32, StartPosition)>) -> Feed {
        let (lane, deliveries) = mpsc::unbounded_channel();
        self.send(Command::Start {
            topic: topic.clone(),
            offsets,
            lane,
        });
        Feed {
            feeds: self.clone(),
            topic: topic.clone(),
            deliveries,
        }
    }

    fn send(&self, command: Command) {
        // If the thread is gone, its failure is already ending the process.
        let _ = self.commands.send(command);
        self.remote.interrupt();
        self.thread.unpark();
    }
}

impl Feed {
    pub async fn next(&mut self) -> Delivery {
        match self.deliveries.recv().await {
            Some(delivery) => delivery,
            None => std::future::pending().await,
        }
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.deliveries.close();
        self.feeds.send(Command::Sweep(self.topic.clone()));
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        let before = self
            .gate
            .in_flight
            .fetch_sub(self.run.weight(), Ordering::AcqRel);
        if before >= self.gate.limit && before - self.run.weight() < self.gate.limit {
            self.gate.thread.unpark();
        }
    }
}

impl Dispatcher {
    fn serve(mut self, inbox: &Receiver<Command>, watch: &Liveness) -> anyhow::Result<()> {
        let mut served = Instant::now();
        while self.obey(inbox)? {
            if self.gate.in_flight.load(Ordering::Acquire) >= self.gate.limit {
                thread::park_timeout(WAIT);
            } else {
                self.fetcher
                    .poll(WAIT)?
                    .into_iter()
                    .for_each(|run| self.deliver(run));
            }
            if served.elapsed() >= WAIT {
                self.fetcher.serve_events()?;
                served = Instant::now();
                watch.renew();
            }
        }
        Ok(())
    }

    /// Carries out all waiting commands in two calls to librdkafka. Returns whether more can come.
    fn obey(&mut self, inbox: &Receiver<Command>) -> anyhow::Result<bool> {
        let (mut stops, mut starts) = (Vec::new(), BTreeMap::new());
        loop {
            let (topic, started) = match inbox.try_recv() {
                Ok(Command::Start {
                    topic,
                    offsets,
                    lane,
                }) => (topic, Some((offsets, lane))),
                Ok(Command::Sweep(topic)) => (topic, None),
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => return Ok(false),
            };
            let routes = self.routes.entry(topic.clone()).or_default();
            let is_replaced = |id| {
                started
                    .iter()
                    .flat_map(|(offsets, _)| offsets)
                    .any(|start| start.0 == id)
            };
            for (id, _) in routes.extract_if(.., |&id, lane| lane.is_closed() || is_replaced(id)) {
                if starts.remove(&(topic.clone(), id)).is_none() {
                    stops.push((topic.clone(), id));
                }
            }
            if let Some((offsets, lane)) = started {
                routes.extend(offsets.iter().map(|&(id, _)| (id, lane.clone())));
                starts.extend(
                    offsets
                        .iter()
                        .map(|&(id, start)| ((topic.clone(), id), start)),
                );
            }
        }
        if !stops.is_empty() {
            self.fetcher
                .stop(stops.iter().map(|(topic, id)| (&**topic, *id)))?;
        }
        if !starts.is_empty() {
            self.fetcher.start(
                starts
                    .iter()
                    .map(|((topic, id), start)| (&**topic, *id, *start)),
            )?;
        }
        Ok(true)
    }

    fn deliver(&self, run: Run) {
        let Some(lane) = self
            .routes
            .get(&*run.topic())
            .and_then(|routes| routes.get(&run.partition()))
        else {
            if let Some(FetchNotice::Transient(reason)) = run.messages()[0].notice() {
                tracing::warn!("Kafka: {reason}");
            }
            return;
        };
        self.gate
            .in_flight
            .fetch_add(run.weight(), Ordering::AcqRel);
        // A lane that has just gone drops its messages here.
        let _ = lane.send(Delivery {
            run,
            gate: self.gate.clone(),
        });
    }
}
