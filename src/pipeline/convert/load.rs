//! Files into a lake. Each lands whole or not at all, and only once.
//!
//! In the table's load log, a file is a partition named by a hash of its content and `--as-of`. Its offset is 0 until
//! it has landed, and then 1 plus the number of its messages that were rejected.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::blocking_writer::{ANOTHER_RUN, BlockingLakeWriter, PendingRows};
use super::{ChunkSink, Converter, Inputs, NOT_A_TABLE, RunStats, Setup, counted};
use crate::commit::CommitOutcome;
use crate::error::ErrorKind;
use crate::lake::{
    DeadLetter, Lake, LakeBatch, LakeLog, LogName, SourcePartition, Span, TableRegistry, archive,
};
use crate::normalize::{InputKind, Message, Rejection, Rows};

/// A file that starts with this many rejections is given up.
const MOST_HELD_LETTERS: usize = 1_000;

/// What the load log keeps besides its files. Every later release must read this form.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Cursor {
    /// Whether changes have been loaded, which an extract must not overrule.
    changes: bool,
    /// Offsets go on from load to load, because they order the changes of one instant.
    messages: i64,
}

/// The inputs that have landed, as last read from the log.
struct Loaded {
    /// While the log is in this epoch, it refuses any input that has landed since.
    epoch: u64,
    offsets: BTreeMap<SourcePartition, i64>,
}

struct Load {
    /// The partition of each input.
    files: Vec<SourcePartition>,
    tables: TableRegistry,
    /// Rows stamped with this time, the present, would overrule the table's changes.
    refused_time: Option<i64>,
    state: Mutex<State>,
}

struct State {
    writer: BlockingLakeWriter,
    loaded: Loaded,
    /// The files that are whole in the open batch.
    spans: BTreeMap<SourcePartition, Span>,
    cursor: Cursor,
    /// The current file's dead letters until its first row. A file that gives no row was likely read with the wrong settings, so it
    /// leaves no trace and can be loaded again.
    held_letters: Option<Vec<DeadLetter<'static>>>,
}

/// Lands those of `inputs` that have not landed before. With `complete`, it then retires the keys that they lack.
pub fn load(
    setup: &Setup,
    lake: &Lake,
    inputs: &mut Inputs,
    complete: bool,
) -> anyhow::Result<RunStats> {
    let (runtime, as_of) = (&setup.runtime, setup.normalizing.as_of);
    let (mut converter, tables) = setup.converter_in(lake)?;
    let table = &setup.table()?;
    inputs.keep_pipes()?;
    let mut load = Load::open(setup, lake, tables)?;
    let State { loaded, cursor, .. } = load.state.get_mut();
    converter.next_message = cursor.messages;
    let mut is_part_loaded = false;

    let (mut files, mut seen, mut rejected_before) = (Vec::new(), HashSet::new(), 0);
    inputs.show_progress();
    for input in std::mem::take(&mut inputs.files) {
        let mut hash = hasher("file", as_of);
        let file = partition(
            hash.update_reader(inputs.open(&input)?)
                .with_context(|| input.name.clone())?,
        );
        if loaded.offset(file) == 0 && seen.insert(file) {
            files.push(file);
            inputs.files.push(input);
        } else {
            let rejected = (loaded.offset(file) - 1).max(0) as u64;
            let but = if rejected > 0 {
                format!(", but for {}", counted(rejected, "dead letter"))
            } else {
                "".into()
            };
            inputs.progress.suspend(|| {
                tracing::info!("{}: the same content is already loaded{but}", input.name)
            });
            rejected_before += rejected;
            is_part_loaded |= loaded.offset(file) > 0;
        }
    }

    let is_extract = matches!(setup.stream.input, InputKind::Records | InputKind::OData);
    let record = runtime.block_on(lake.table_record(table))?;
    let has_changes = record.is_some_and(|record| !record.sources.is_empty()) || cursor.changes;
    cursor.changes |= !is_extract && as_of.is_none();
    load.files = files;
    load.refused_time = (is_extract && has_changes && as_of.is_none() && setup.normalizing.meta)
        .then(|| converter.time());
    inputs.show_progress();
    let mut stats = converter.run(inputs, &load)?;
    converter.warn_of_unmatched_columns();

    let is_whole = stats.rejected + rejected_before == 0;
    ensure!(
        !(complete && is_whole) || is_part_loaded || stats.shows_a_table(),
        NOT_A_TABLE
    );
    if let Some(time) = as_of.filter(|_| complete && is_whole) {
        stats += load.end_with_truncate(&mut converter, time)?;
    }
    load.state.lock().finish()?;
    if complete && !is_whole {
        return Err(ErrorKind::Rejected.because(format_args!(
            "this extract had {}, so it is not marked complete and no key is retired; the other rows are written. \
             Mend the cause and load it with a later --as-of",
            counted(stats.rejected + rejected_before, "rejected message")
        )));
    }
    Ok(stats)
}

/// Retires the rows of the table that were sent before `time`, unless that has been done.
pub fn truncate(setup: &Setup, lake: &Lake, time: i64) -> anyhow::Result<()> {
    let (mut converter, tables) = setup.converter_in(lake)?;
    let load = Load::open(setup, lake, tables)?;
    load.end_with_truncate(&mut converter, time)?;
    load.state.lock().finish()
}

impl Load {
    fn open(setup: &Setup, lake: &Lake, tables: TableRegistry) -> anyhow::Result<Self> {
        let runtime = &setup.runtime;
        let log = runtime.block_on(lake.open_or_create_log(
            &LogName::Load {
                table: &setup.table()?,
            },
            None,
        ))?;
        let cursor = Option::deserialize(&log.state().cursor).context("the load log is damaged")?;
        let state = State {
            loaded: runtime.block_on(Loaded::read(&log))?,
            writer: BlockingLakeWriter::new(log, tables.clone(), setup.stream.roll, runtime),
            spans: BTreeMap::new(),
            cursor: cursor.unwrap_or_default(),
            held_letters: Some(Vec::new()),
        };
        Ok(Self {
            files: Vec::new(),
            tables,
            refused_time: None,
            state: Mutex::new(state),
        })
    }

    fn end_with_truncate(&self, converter: &mut Converter, time: i64) -> anyhow::Result<RunStats> {
        let ending = partition(&hasher("complete", Some(time)));
        if self.state.lock().loaded.offset(ending) > 0 {
            return Ok(RunStats::default());
        }
        let stats = converter.truncate(time, self)?;
        self.state.lock().spans.insert(ending, Span::new(0, 1));
        Ok(stats)
    }
}

/// What goes into the hash is a stored format: a change would load every file again.
fn hasher(kind: &str, as_of: Option<i64>) -> blake3::Hasher {
    let mut hasher = blake3::Hasher::new();
    hasher.update(
        format!(
            "{kind} {}\n",
            as_of.map(|time| time.to_string()).unwrap_or_default()
        )
        .as_bytes(),
    );
    hasher
}

fn partition(hasher: &blake3::Hasher) -> SourcePartition {
    let mut bytes = [0; 8];
    hasher.finalize_xof().fill(&mut bytes);
    i64::from_le_bytes(bytes) & i64::MAX
}

impl Loaded {
    async fn read(log: &LakeLog) -> crate::error::Result<Self> {
        Ok(Self {
            epoch: log.manifest().epoch,
            offsets: archive::all_offsets(log).await?,
        })
    }

    fn offset(&self, input: SourcePartition) -> i64 {
        self.offsets.get(&input).copied().unwrap_or(0)
    }
}

impl Cursor {
    /// Loads of different files may overlap, and neither must undo what the other has noted.
    fn merge(stored: &Value, own: &Value) -> Value {
        let [stored, own] =
            [stored, own].map(|cursor| Self::deserialize(cursor).unwrap_or_default());
        serde_json::json!(Self {
            changes: stored.changes || own.changes,
            messages: stored.messages.max(own.messages)
        })
    }
}

impl State {
    fn finish(&mut self) -> anyhow::Result<()> {
        self.commit(false)?;
        // There may have been nothing left to commit.
        self.writer.with_log(async |log| {
            log.amend(|manifest| std::mem::take(&mut manifest.state.is_partial))
                .await
                .map(drop)
        })
    }

    fn commit(&mut self, is_partial: bool) -> anyhow::Result<()> {
        if self.spans.is_empty() {
            return Ok(());
        }
        let mut batch = self
            .writer
            .seal(self.loaded.epoch, std::mem::take(&mut self.spans))?;
        batch.change.cursor = Some(serde_json::to_value(&self.cursor)?);
        batch.change.merge_cursors = Cursor::merge;
        batch.change.is_partial = Some(is_partial);
        loop {
            ensure!(
                batch
                    .change
                    .spans
                    .keys()
                    .all(|&input| self.loaded.offset(input) == 0),
                ANOTHER_RUN
            );
            if self.writer.commit(&mut batch)? == CommitOutcome::Committed {
                break;
            }
            // Perhaps another load has only archived the log, and none of these inputs has landed.
            self.loaded = self.writer.with_log(async |log| Loaded::read(log).await)?;
            batch = LakeBatch::new(self.loaded.epoch, batch.change);
        }
        let loaded = &mut self.loaded;
        self.writer.with_log(async |log| {
            archive::archive_if_due(log).await?;
            if log.manifest().epoch != loaded.epoch {
                *loaded = Loaded::read(log).await?;
            }
            Ok(())
        })
    }
}

impl ChunkSink for Load {
    type ChunkOutput = PendingRows;

    fn add(&self, share: &mut PendingRows, rows: &Rows) -> anyhow::Result<Option<Rejection>> {
        if self
            .refused_time
            .is_some_and(|now| rows.iter().any(|row| row.time == now))
        {
            return Err(ErrorKind::Usage.because(
                "the table holds changes, and these rows would overrule them all; say when the extract began, such as \
                 --as-of 2024-03-01T02:00:00Z",
            ));
        }
        share.add(&self.tables, rows)
    }

    fn reject(
        &self,
        share: &mut PendingRows,
        message: &Message<'_>,
        place: &str,
        rejection: &Rejection,
    ) {
        share.reject(message, place, rejection);
    }

    fn accept(&self, share: PendingRows) -> anyhow::Result<()> {
        let mut state = self.state.lock();
        if let Some(held) = state
            .held_letters
            .as_mut()
            .filter(|_| share.rows().next().is_none())
        {
            held.extend(share.letters);
            ensure!(
                held.len() < MOST_HELD_LETTERS,
                "{} messages in a row were rejected; check --input and the keys",
                held.len()
            );
            return Ok(());
        }
        let held = state.held_letters.take().unwrap_or_default();
        state.writer.reject(&held)?;
        state.writer.reject(&share.letters)?;
        share.rows().try_for_each(|row| state.writer.append(row))
    }

    fn end_input(&self, index: usize, stats: &RunStats, next_message: i64) -> anyhow::Result<()> {
        let mut state = self.state.lock();
        (state.held_letters, state.cursor.messages) = (Some(Vec::new()), next_message);
        if stats.shows_a_table() {
            state
                .spans
                .insert(self.files[index], Span::new(0, 1 + stats.rejected as i64));
        }
        if state.writer.is_due() {
            state.commit(true)
        } else {
            Ok(())
        }
    }
}
