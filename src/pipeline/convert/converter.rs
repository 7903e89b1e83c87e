//! Normalizes files on all cores, with the rows, order and schemas that one thread would give.
//!
//! Each thread takes the next chunk, converts it with the facts known so far, and waits for its turn to hand it over.
//! Only the chunk whose turn it is may add a fact. A chunk that was converted without some fact is converted again, and
//! so is one whose first row has a lower `meta_order` than the last row before it.

use std::sync::Arc;

use anyhow::Context;
use parking_lot::{Condvar, Mutex};

use super::worker::{Converted, Job, Worker};
use super::{InputFile, Inputs, RunStats};
use crate::normalize;
use crate::normalize::{Fact, Message, Need, Rejection, Rows, Rules, SchemaText};
use crate::pipeline::Resolver;
use crate::source::files::{Chunk, FileSplitter, JsonContent};
use crate::table::Table;

/// Past this, reading and writing in order is what takes the time.
const MOST_THREADS: usize = 16;

/// Where rows go.
pub trait ChunkSink: Sync {
    /// The output of one chunk, or of its part up to a change of a table. It may be dropped unused.
    type ChunkOutput: Default;

    /// The bytes to read in place of a message that only links to some of its content.
    fn complete(&self, _message: &[u8]) -> anyhow::Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// Takes all the rows of a message, or says why it takes none.
    fn add(&self, share: &mut Self::ChunkOutput, rows: &Rows) -> anyhow::Result<Option<Rejection>>;

    fn reject(&self, _: &mut Self::ChunkOutput, _: &Message<'_>, _place: &str, _: &Rejection) {}

    /// The last chance to work on a share alongside other threads.
    fn seal(&self, _: &mut Self::ChunkOutput) -> anyhow::Result<()> {
        Ok(())
    }

    /// Shares arrive here one at a time, in the order of the input.
    fn accept(&self, share: Self::ChunkOutput) -> anyhow::Result<()>;

    /// The input at `index` was read to its end, and all its shares were accepted.
    fn end_input(&self, _index: usize, _: &RunStats, _next_message: i64) -> anyhow::Result<()> {
        Ok(())
    }
}

pub struct Converter {
    pub(super) shared: Shared,
    workers: Vec<Worker>,
    /// The `meta_offset` of the next message.
    pub(super) next_message: i64,
    declared_schema: Option<SchemaText>,
}

pub(super) struct Shared {
    pub json_content: JsonContent,
    pub time: i64,
    /// Our clock when the current run began.
    pub now: i64,
    /// The `meta_order` of all rows of the current run, if they are a page of a pull.
    pub page_stamp: Option<i64>,
    /// In the order in which they were learned. `None` for a version of a table that a later one has replaced.
    pub facts: Mutex<Vec<Option<Fact>>>,
    needs: Resolver,
    runtime: tokio::runtime::Handle,
}

/// Cuts the inputs into numbered chunks.
struct Reader<'a> {
    inputs: &'a Inputs,
    index: usize,
    splitter: Option<FileSplitter<'static>>,
    json_content: JsonContent,
    next_message: i64,
    next_chunk: u64,
    declared_schema: Option<SchemaText>,
}

/// Whose turn it is.
#[derive(Default)]
pub(super) struct Turns {
    state: Mutex<TurnState>,
    changed: Condvar,
}

#[derive(Default)]
struct TurnState {
    chunk: u64,
    stopped: bool,
    /// The place of the latest chunk's input, and the stamp of that input's latest row.
    stamp: (usize, Option<i64>),
    /// Of the current input, and of those before it.
    input: RunStats,
    stats: RunStats,
}

impl Converter {
    pub fn new(
        rules: &Arc<Rules>,
        input: normalize::InputKind,
        needs: Resolver,
        runtime: tokio::runtime::Handle,
    ) -> Self {
        let threads = std::thread::available_parallelism()
            .map_or(1, usize::from)
            .min(MOST_THREADS);
        let workers = (0..threads).map(|_| Worker::new(rules)).collect();
        let (json_content, time) = (
            JsonContent::of(input),
            jiff::Timestamp::now().as_millisecond(),
        );
        Self {
            shared: Shared {
                json_content,
                time,
                now: time,
                page_stamp: None,
                facts: Mutex::default(),
                needs,
                runtime,
            },
            workers,
            next_message: 0,
            declared_schema: None,
        }
    }

    /// Logs each rejection. What the converter learns of schemas stays for the next run.
    pub fn run(&mut self, inputs: &Inputs, sink: &impl ChunkSink) -> anyhow::Result<RunStats> {
        self.shared.now = jiff::Timestamp::now().as_millisecond();
        let (shared, turns) = (&self.shared, Turns::default());
        let (json_content, next_message) = (shared.json_content, self.next_message);
        let reader = Mutex::new(Reader {
            inputs,
            index: 0,
            splitter: None,
            json_content,
            next_message,
            next_chunk: 0,
            declared_schema: None,
        });
        let work = |worker: &mut Worker| {
            let stop_others = StopOnDrop(&turns);
            let mut chunk = Chunk::default();
            while let Some((number, index, end)) = { reader.lock().read(&mut chunk) } {
                let job = Job {
                    shared,
                    turns: &turns,
                    number,
                    input: index,
                    name: &inputs.files[index].name,
                    sink,
                };
                let Some(Converted {
                    share,
                    stats,
                    rejections,
                    stamps,
                    outcome,
                }) = worker.convert(&job, &mut chunk)
                else {
                    return Ok(());
                };
                if !rejections.is_empty() {
                    inputs.progress.suspend(|| {
                        rejections
                            .iter()
                            .for_each(|rejection| tracing::warn!("{rejection}"))
                    });
                }
                sink.accept(share)?;
                outcome?;
                let ended = end.with_context(|| job.name.to_owned())?;
                let mut input = std::mem::take(&mut turns.state.lock().input);
                input += stats;
                if ended {
                    sink.end_input(index, &input, chunk.next_message)?;
                }
                turns.pass(input, ended, (index, stamps.latest));
            }
            std::mem::forget(stop_others);
            anyhow::Ok(())
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = self
                .workers
                .iter_mut()
                .map(|worker| scope.spawn(|| work(worker)))
                .collect();
            threads.into_iter().try_for_each(|thread| {
                thread
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        })?;
        inputs.progress.finish_and_clear();
        let mut reader = reader.lock();
        (self.next_message, self.declared_schema) =
            (reader.next_message, reader.declared_schema.take());
        Ok(std::mem::take(&mut turns.state.lock().stats))
    }

    /// Stamps the rows of the next runs as a page that was asked for at `time`.
    pub fn start_page(&mut self, time: jiff::Timestamp) {
        self.shared.page_stamp = self.shared.page_stamp.max(Some(time.as_microsecond()));
    }

    /// The schema of the last run's first container.
    pub(super) fn declared_schema(&self) -> Option<&SchemaText> {
        self.declared_schema.as_ref()
    }

    /// The latest version of the table that was last created or changed.
    pub(super) fn last_table(&self) -> Option<Arc<Table>> {
        self.shared
            .facts
            .lock()
            .iter()
            .rev()
            .flatten()
            .find_map(|fact| match fact {
                Fact::Table(table) => Some(table.clone()),
                _ => None,
            })
    }

    /// The `meta_time` of rows that have none of their own.
    pub fn time(&self) -> i64 {
        self.shared.time
    }

    /// Gives `sink` the row that ends a complete snapshot of this `time`.
    pub fn truncate(&mut self, time: i64, sink: &impl ChunkSink) -> anyhow::Result<RunStats> {
        let job = Job {
            shared: &self.shared,
            turns: &Turns::default(),
            number: 0,
            input: 0,
            name: "--complete",
            sink,
        };
        self.workers[0].truncate(&job, time)
    }

    /// A key of `columns` that no message has matched is likely a typo.
    pub fn warn_of_unmatched_columns(&self) {
        for key in self.workers[0]
            .unmatched_columns()
            .into_iter()
            .filter(|_| self.last_table().is_some())
        {
            tracing::warn!("columns.{key} matches no column of the input");
        }
    }
}

impl Shared {
    pub fn resolve(&self, need: &Need) -> anyhow::Result<()> {
        let fact = self
            .runtime
            .block_on(self.needs.resolve_with_retries(need))?;
        let mut facts = self.facts.lock();
        if let Fact::Table(new) = &fact
            && let Some(old) = facts
                .iter_mut()
                .rfind(|old| matches!(old, Some(Fact::Table(old)) if old.name == new.name))
        {
            *old = None;
        }
        facts.push(Some(fact));
        Ok(())
    }
}

impl Reader<'_> {
    /// Refills `chunk`. Gives its number, its input's index, and whether that input has ended or has a fault.
    fn read(&mut self, chunk: &mut Chunk) -> Option<(u64, usize, anyhow::Result<bool>)> {
        let (number, index) = (self.next_chunk, self.index);
        let input = self.inputs.files.get(index)?;
        chunk.clear();
        let end = self.fill(input, chunk);
        self.next_chunk += 1;
        match end {
            Ok(false) => {}
            Ok(true) => (self.index, self.splitter) = (index + 1, None),
            Err(_) => self.index = self.inputs.files.len(),
        }
        Some((number, index, end))
    }

    fn fill(&mut self, input: &InputFile, chunk: &mut Chunk) -> anyhow::Result<bool> {
        let splitter = match &mut self.splitter {
            Some(splitter) => splitter,
            none => none.insert(FileSplitter::open(
                self.inputs.open(input)?,
                self.json_content,
                self.next_message,
            )?),
        };
        let ended = splitter.fill(chunk)?;
        self.next_message = chunk.next_message;
        if self.declared_schema.is_none() {
            self.declared_schema = splitter.declared_schema().cloned();
        }
        Ok(ended)
    }
}

impl Turns {
    /// Waits until all chunks before `number` are handed over. False if the run has stopped.
    pub fn wait(&self, number: u64) -> bool {
        let mut state = self.state.lock();
        self.changed
            .wait_while(&mut state, |state| state.chunk != number && !state.stopped);
        !state.stopped
    }

    /// The stamp of the latest row of an input that has been handed over.
    pub fn stamp(&self, input: usize) -> Option<i64> {
        let (latest_input, stamp) = self.state.lock().stamp;
        stamp.filter(|_| latest_input == input)
    }

    fn pass(&self, input: RunStats, ended: bool, stamp: (usize, Option<i64>)) {
        let mut state = self.state.lock();
        state.stamp = stamp;
        state.chunk += 1;
        if ended {
            state.stats += input
        } else {
            state.input = input
        }
        self.changed.notify_all();
    }
}

/// Whether a thread fails or panics, the others must not wait for its turn to pass.
struct StopOnDrop<'a>(&'a Turns);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.state.lock().stopped = true;
        self.0.changed.notify_all();
    }
}
