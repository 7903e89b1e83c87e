//! Normalizes files on all cores, with the rows, order and schemas that one thread would give.
//!
//! Each thread takes the next chunk, converts it with the facts known so far, and waits for its turn to hand it over.
//! Only the chunk whose turn it is may add a fact. A chunk that was converted without some fact is converted again, and
//! so is one whose first row has a lower `meta_order` than the last row before it.

use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::chunk_order::ChunkOrder;
use super::chunk_reader::ChunkReader;
use super::facts::SharedFacts;
use super::worker::{ChunkJob, ChunkWorker, RunContext};
use super::{ChunkSink, Inputs, RunStats};
use crate::normalize::{InputKind, Rules, SchemaText};
use crate::pipeline::Resolver;
use crate::source::files::{Chunk, JsonContent};
use crate::table::Table;

/// With more threads than this, reading and writing in order is what takes the time.
const MOST_THREADS: usize = 16;

/// Converts one set of inputs after another. What it learns of schemas stays from one run to the next.
pub(crate) struct Converter {
    context: RunContext,
    facts: SharedFacts,
    workers: Vec<ChunkWorker>,
    /// The `meta_offset` of the next message.
    pub(super) next_message: i64,
    declared_schema: Option<SchemaText>,
}

/// What the threads of one run share.
struct ConverterRun<'a, S> {
    context: RunContext,
    facts: &'a SharedFacts,
    inputs: &'a Inputs,
    sink: &'a S,
    reader: Mutex<ChunkReader<'a>>,
    order: ChunkOrder,
    /// The counts of the input that is being handed over.
    current_input: Mutex<RunStats>,
    /// The counts of the inputs before it.
    earlier_inputs: Mutex<RunStats>,
}

impl Converter {
    pub(crate) fn new(
        rules: &Arc<Rules>,
        input: InputKind,
        resolver: Resolver,
        runtime: Handle,
    ) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = cores.min(MOST_THREADS);
        let now = jiff::Timestamp::now().as_millisecond();
        Self {
            context: RunContext {
                json_content: JsonContent::of(input),
                time: now,
                now,
                page_stamp: None,
            },
            facts: SharedFacts::new(resolver, runtime),
            workers: (0..threads).map(|_| ChunkWorker::new(rules)).collect(),
            next_message: 0,
            declared_schema: None,
        }
    }

    /// Converts `inputs` into `sink`, and logs each rejection.
    pub(crate) fn run(
        &mut self,
        inputs: &Inputs,
        sink: &impl ChunkSink,
    ) -> anyhow::Result<RunStats> {
        self.context.now = jiff::Timestamp::now().as_millisecond();
        let reader = ChunkReader::new(inputs, self.context.json_content, self.next_message);
        let run = ConverterRun {
            context: self.context,
            facts: &self.facts,
            inputs,
            sink,
            reader: Mutex::new(reader),
            order: ChunkOrder::default(),
            current_input: Mutex::default(),
            earlier_inputs: Mutex::default(),
        };
        std::thread::scope(|scope| {
            let mut threads = Vec::new();
            for worker in &mut self.workers {
                threads.push(scope.spawn(|| run.work(worker)));
            }
            for thread in threads {
                thread
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            }
            anyhow::Ok(())
        })?;
        inputs.progress.finish_and_clear();
        let reader = run.reader.into_inner();
        self.next_message = reader.next_message;
        self.declared_schema = reader.declared_schema;
        Ok(run.earlier_inputs.into_inner())
    }

    /// Stamps the rows of the next runs as those of a page that was asked for at `time`.
    pub(crate) fn start_page(&mut self, time: jiff::Timestamp) {
        self.context.page_stamp = self.context.page_stamp.max(Some(time.as_microsecond()));
    }

    /// The schema in the header of the last run's first Avro file.
    pub(super) fn declared_schema(&self) -> Option<&SchemaText> {
        self.declared_schema.as_ref()
    }

    /// The latest version of the table that was last created or changed.
    pub(super) fn last_table(&self) -> Option<Arc<Table>> {
        self.facts.last_table()
    }

    /// The `meta_time` of rows that have none of their own.
    pub(crate) fn time(&self) -> i64 {
        self.context.time
    }

    /// Gives `sink` the row that ends a complete snapshot of this `time`.
    pub(crate) fn truncate(
        &mut self,
        time: i64,
        sink: &impl ChunkSink,
    ) -> anyhow::Result<RunStats> {
        self.workers[0].truncate(time, &self.facts, sink)
    }

    /// Warns of each key of `columns` that no message has matched, since it is likely a typo.
    pub(crate) fn warn_of_unmatched_columns(&self) {
        if self.last_table().is_none() {
            return;
        }
        for key in self.workers[0].unmatched_columns() {
            tracing::warn!("columns.{key} matches no column of the input");
        }
    }
}

impl<S: ChunkSink> ConverterRun<'_, S> {
    /// Does one thread's work: converts chunks and hands them over, until none is left or the run has stopped.
    fn work(&self, worker: &mut ChunkWorker) -> anyhow::Result<()> {
        let stop_guard = self.order.stop_guard();
        let mut chunk = Chunk::default();
        loop {
            let Some(origin) = self.reader.lock().read(&mut chunk) else {
                stop_guard.disarm();
                return Ok(());
            };
            let job = ChunkJob {
                context: &self.context,
                facts: self.facts,
                order: &self.order,
                number: origin.number,
                input: origin.input,
                name: &self.inputs.files[origin.input].name,
                sink: self.sink,
            };
            let Some(converted) = worker.convert(&job, &mut chunk) else {
                return Ok(());
            };
            self.log_rejections(&converted.rejections);
            self.sink.accept(converted.output)?;
            converted.outcome?;
            let is_last = origin.is_last.with_context(|| job.name.to_owned())?;
            *self.current_input.lock() += converted.stats;
            if is_last {
                let stats = std::mem::take(&mut *self.current_input.lock());
                self.sink
                    .end_input(origin.input, &stats, chunk.next_message)?;
                *self.earlier_inputs.lock() += stats;
            }
            self.order.end_turn(origin.input, converted.stamps.latest);
        }
    }

    fn log_rejections(&self, rejections: &[String]) {
        if rejections.is_empty() {
            return;
        }
        self.inputs.progress.suspend(|| {
            for rejection in rejections {
                tracing::warn!("{rejection}");
            }
        });
    }
}
