//! Loads files into a lake's table. Each file lands whole or not at all, and only once.

use std::collections::HashSet;

use anyhow::{Context, ensure};
use parking_lot::Mutex;

use super::load_log::{LoadLog, file_partition, truncate_partition};
use super::pending_rows::PendingRows;
use super::{ChunkSink, Converter, Inputs, NOT_A_TABLE, RunStats, Setup, counted};
use crate::error::ErrorKind;
use crate::lake::{DeadLetter, Lake, SourcePartition, TableRegistry};
use crate::normalize::{InputKind, Message, Rejection, Rows};
use crate::pipeline::LakeDestination;

/// A file that starts with this many rejections is given up.
const MOST_LEADING_REJECTIONS: usize = 1_000;

/// Takes the converter's chunks, in order, and commits them to the load log.
struct LoadSink {
    /// The partition that stands for each input, in the order of the inputs.
    partitions: Vec<SourcePartition>,
    tables: TableRegistry,
    /// Rows that are stamped with this time, the present, are refused, because they would overrule the table's changes.
    refused_time: Option<i64>,
    state: Mutex<LoadState>,
}

/// The part of a [`LoadSink`] that changes with each chunk.
struct LoadState {
    log: LoadLog,
    /// The current file's dead letters, kept back until its first row, and `None` from then on. A file that gives no row
    /// was likely read with the wrong settings, so it leaves no trace and can be loaded again.
    leading_letters: Option<Vec<DeadLetter<'static>>>,
}

/// The inputs of a run, sorted into those that are new and those that have landed before.
#[derive(Default)]
struct InputSelection {
    /// The partitions of the new inputs, in order.
    new: Vec<SourcePartition>,
    has_landed_inputs: bool,
    /// How many messages were rejected when those landed.
    rejected_before: u64,
}

/// Lands those of `inputs` that have not landed before. With `complete`, it then retires the keys that they lack.
pub(crate) fn load(
    setup: &Setup,
    destination: &LakeDestination,
    inputs: &mut Inputs,
    complete: bool,
) -> anyhow::Result<RunStats> {
    destination.write_table(&setup.table()?, &setup.runtime, |lake| {
        load_into(setup, lake, inputs, complete)
    })
}

/// Retires the rows of the table that were sent before `time`, unless that has been done.
pub(crate) fn truncate(setup: &Setup, lake: &Lake, time: i64) -> anyhow::Result<()> {
    let (mut converter, tables) = setup.converter_in(lake)?;
    let log = LoadLog::open(setup, lake, tables.clone())?;
    let sink = LoadSink::new(log, tables);
    sink.add_truncate(&mut converter, time)?;
    sink.finish()
}

fn load_into(
    setup: &Setup,
    lake: &Lake,
    inputs: &mut Inputs,
    complete: bool,
) -> anyhow::Result<RunStats> {
    let as_of = setup.normalizing.as_of;
    let (mut converter, tables) = setup.converter_in(lake)?;
    inputs.keep_pipes()?;
    let mut log = LoadLog::open(setup, lake, tables.clone())?;
    converter.next_message = log.cursor.next_message;
    let selection = keep_new_inputs(inputs, &log, as_of)?;

    let record = setup.runtime.block_on(lake.table_record(&setup.table()?))?;
    let is_fed_by_topics = record.is_some_and(|record| !record.sources.is_empty());
    let is_extract = matches!(setup.stream.input, InputKind::Records | InputKind::OData);
    let would_overrule_changes = is_extract
        && as_of.is_none()
        && setup.normalizing.meta
        && (is_fed_by_topics || log.cursor.has_changes);
    log.cursor.has_changes |= !is_extract && as_of.is_none();
    let sink = LoadSink {
        partitions: selection.new,
        refused_time: would_overrule_changes.then(|| converter.time()),
        ..LoadSink::new(log, tables)
    };
    inputs.show_progress();
    let mut stats = converter.run(inputs, &sink)?;
    converter.warn_of_unmatched_columns();

    let rejected = stats.rejected + selection.rejected_before;
    if complete && rejected == 0 {
        ensure!(
            selection.has_landed_inputs || stats.shows_a_table(),
            NOT_A_TABLE
        );
        if let Some(time) = as_of {
            stats += sink.add_truncate(&mut converter, time)?;
        }
    }
    sink.finish()?;
    if complete && rejected > 0 {
        return Err(ErrorKind::Rejected.because(format_args!(
            "this extract had {}, so it is not marked complete and no key is retired; the other rows are written. \
             Mend the cause and load it with a later --as-of",
            counted(rejected, "rejected message")
        )));
    }
    Ok(stats)
}

/// Hashes every input, and removes those whose content has landed before or comes earlier in the list.
fn keep_new_inputs(
    inputs: &mut Inputs,
    log: &LoadLog,
    as_of: Option<i64>,
) -> anyhow::Result<InputSelection> {
    let mut selection = InputSelection::default();
    let mut seen = HashSet::new();
    inputs.show_progress();
    for input in std::mem::take(&mut inputs.files) {
        let partition =
            file_partition(inputs.open(&input)?, as_of).with_context(|| input.name.clone())?;
        let rejected = log.rejections_of_landed(partition);
        if rejected.is_none() && seen.insert(partition) {
            selection.new.push(partition);
            inputs.files.push(input);
            continue;
        }
        let but = match rejected {
            None | Some(0) => String::new(),
            Some(count) => format!(", but for {}", counted(count, "dead letter")),
        };
        inputs
            .progress
            .suspend(|| tracing::info!("{}: the same content is already loaded{but}", input.name));
        selection.has_landed_inputs |= rejected.is_some();
        selection.rejected_before += rejected.unwrap_or(0);
    }
    Ok(selection)
}

impl LoadSink {
    fn new(log: LoadLog, tables: TableRegistry) -> Self {
        Self {
            partitions: Vec::new(),
            tables,
            refused_time: None,
            state: Mutex::new(LoadState {
                log,
                leading_letters: Some(Vec::new()),
            }),
        }
    }

    /// Adds a `truncate` row at `time` as one more input, unless it has landed before.
    fn add_truncate(&self, converter: &mut Converter, time: i64) -> anyhow::Result<RunStats> {
        let partition = truncate_partition(time);
        if self.state.lock().log.has_landed(partition) {
            return Ok(RunStats::default());
        }
        let stats = converter.truncate(time, self)?;
        self.state.lock().log.finish_input(partition, 0);
        Ok(stats)
    }

    fn finish(self) -> anyhow::Result<()> {
        self.state.into_inner().log.finish()
    }
}

impl ChunkSink for LoadSink {
    type ChunkOutput = PendingRows;

    fn add(&self, output: &mut PendingRows, rows: &Rows) -> anyhow::Result<Option<Rejection>> {
        if let Some(now) = self.refused_time
            && rows.iter().any(|row| row.time == now)
        {
            return Err(ErrorKind::Usage.because(
                "the table holds changes, and these rows would overrule them all; say when the extract began, such as \
                 --as-of 2024-03-01T02:00:00Z",
            ));
        }
        output.add(&self.tables, rows)
    }

    fn reject(
        &self,
        output: &mut PendingRows,
        message: &Message<'_>,
        place: &str,
        rejection: &Rejection,
    ) {
        output.reject(message, place, rejection);
    }

    fn accept(&self, output: PendingRows) -> anyhow::Result<()> {
        let mut state = self.state.lock();
        if let Some(letters) = &mut state.leading_letters
            && !output.has_rows()
        {
            letters.extend(output.letters);
            ensure!(
                letters.len() < MOST_LEADING_REJECTIONS,
                "{} messages in a row were rejected; check --input and the keys",
                letters.len()
            );
            return Ok(());
        }
        let leading_letters = state.leading_letters.take().unwrap_or_default();
        let writer = &mut state.log.writer;
        writer.reject(&leading_letters)?;
        writer.reject(&output.letters)?;
        output.rows().try_for_each(|row| writer.append(row))
    }

    fn end_input(&self, index: usize, stats: &RunStats, next_message: i64) -> anyhow::Result<()> {
        let mut state = self.state.lock();
        state.leading_letters = Some(Vec::new());
        let log = &mut state.log;
        log.cursor.next_message = next_message;
        if stats.shows_a_table() {
            log.finish_input(self.partitions[index], stats.rejected);
        }
        log.commit_if_due()
    }
}
