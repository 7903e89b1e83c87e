//! Files into a lake. Each lands whole or not at all, and only once.
//!
//! In the table's load log, a file is a partition named by a hash of its content and `--as-of`. Its offset is 0 until
//! it has landed, and then 1 plus the number of its messages that were rejected.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::landing::{Held, Landing};
use super::{Inputs, NOT_A_TABLE, Setup, Sink, Tally, coded, counted};
use crate::exit::Exit;
use crate::lake::{DeadLetter, Lake, LogName, Partition, Roll, Span, Tables};
use crate::normalize::{Input, Message, Rejection, Rows};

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

struct Load {
    /// The partition of each input.
    files: Vec<Partition>,
    roll: Roll,
    tables: Tables,
    /// Rows stamped with this time, the present, would overrule the table's changes.
    refused_time: Option<i64>,
    state: Mutex<State>,
}

struct State {
    landing: Landing,
    /// The files that are whole in the open batch.
    spans: BTreeMap<Partition, Span>,
    cursor: Cursor,
    /// The current file's dead letters until its first row. A file that gives no row was likely read with the wrong settings, so it
    /// leaves no trace and can be loaded again.
    held_letters: Option<Vec<DeadLetter<'static>>>,
}

/// Lands those of `inputs` that have not landed before. With `complete`, it then retires the keys that they lack.
pub fn load(setup: &Setup, lake: &Lake, inputs: &mut Inputs, complete: bool) -> anyhow::Result<Tally> {
    let (runtime, as_of) = (&setup.runtime, setup.normalizing.as_of);
    let (mut engine, tables) = setup.engine_in(lake)?;
    let table = &setup.table()?;
    inputs.keep_pipes()?;
    let log = runtime.block_on(lake.create_log(&LogName::Load { table }, None)).map_err(coded)?;
    let manifest = log.manifest().clone();
    let mut cursor: Cursor =
        Option::deserialize(&manifest.cursor).context("the load log is damaged")?.unwrap_or_default();
    engine.next_message = cursor.messages;
    let mut is_part_loaded = false;

    let (mut files, mut seen, mut rejected_before) = (Vec::new(), HashSet::new(), 0);
    inputs.show_progress();
    for input in std::mem::take(&mut inputs.files) {
        let mut hash = hasher("file", as_of);
        let file = partition(hash.update_reader(inputs.open(&input)?).with_context(|| input.name.clone())?);
        if manifest.next(file) == 0 && seen.insert(file) {
            files.push(file);
            inputs.files.push(input);
        } else {
            let rejected = (manifest.next(file) - 1).max(0) as u64;
            let but = if rejected > 0 { format!(", but for {}", counted(rejected, "dead letter")) } else { "".into() };
            inputs.progress.suspend(|| tracing::info!("{}: the same content is already loaded{but}", input.name));
            rejected_before += rejected;
            is_part_loaded |= manifest.next(file) > 0;
        }
    }

    let is_extract = matches!(setup.stream.input, Input::Records | Input::OData);
    let record = runtime.block_on(lake.describe(table)).map_err(coded)?;
    let has_changes = record.is_some_and(|record| !record.feeds.is_empty()) || cursor.changes;
    cursor.changes |= !is_extract && as_of.is_none();
    let load = Load {
        files,
        roll: setup.stream.roll,
        tables: tables.clone(),
        refused_time: (is_extract && has_changes && as_of.is_none() && setup.normalizing.meta).then(|| engine.time()),
        state: Mutex::new(State {
            landing: Landing::new(log, tables, runtime),
            spans: BTreeMap::new(),
            cursor,
            held_letters: Some(Vec::new()),
        }),
    };
    inputs.show_progress();
    let mut tally = engine.run(inputs, &load)?;
    engine.warn_of_unmatched_columns();

    let ending = partition(&hasher("complete", as_of));
    let is_whole = tally.rejected + rejected_before == 0;
    ensure!(!(complete && is_whole) || is_part_loaded || tally.shows_a_table(), NOT_A_TABLE);
    if let Some(time) = as_of.filter(|_| complete && is_whole && manifest.next(ending) == 0) {
        tally += engine.truncate(time, &load)?;
        load.state.lock().spans.insert(ending, Span::new(0, 1));
    }
    load.commit(&mut load.state.lock())?;
    if complete && !is_whole {
        return Err(Exit::Rejected.because(format_args!(
            "this extract had {}, so it is not marked complete and no key is retired; the other rows are written. \
             Mend the cause and load it with a later --as-of",
            counted(tally.rejected + rejected_before, "rejected message")
        )));
    }
    Ok(tally)
}

/// What goes into the hash is a stored format: a change would load every file again.
fn hasher(kind: &str, as_of: Option<i64>) -> blake3::Hasher {
    let mut hasher = blake3::Hasher::new();
    hasher.update(format!("{kind} {}\n", as_of.map(|time| time.to_string()).unwrap_or_default()).as_bytes());
    hasher
}

fn partition(hasher: &blake3::Hasher) -> Partition {
    let mut bytes = [0; 8];
    hasher.finalize_xof().fill(&mut bytes);
    i64::from_le_bytes(bytes) & i64::MAX
}

impl Load {
    fn commit(&self, state: &mut State) -> anyhow::Result<()> {
        if state.spans.is_empty() {
            return Ok(());
        }
        state.landing.commit(std::mem::take(&mut state.spans), Some(serde_json::to_value(&state.cursor)?))
    }
}

impl Sink for Load {
    type Share = Held;

    fn add(&self, share: &mut Held, rows: &Rows) -> anyhow::Result<Option<Rejection>> {
        if self.refused_time.is_some_and(|now| rows.iter().any(|row| row.time == now)) {
            return Err(Exit::Usage.because(
                "the table holds changes, and these rows would overrule them all; say when the extract began, such as \
                 --as-of 2024-03-01T02:00:00Z",
            ));
        }
        share.add(&self.tables, rows)
    }

    fn reject(&self, share: &mut Held, message: &Message<'_>, place: &str, rejection: &Rejection) {
        share.reject(message, place, rejection);
    }

    fn accept(&self, share: Held) -> anyhow::Result<()> {
        let mut state = self.state.lock();
        if let Some(held) = state.held_letters.as_mut().filter(|_| share.rows().next().is_none()) {
            held.extend(share.letters);
            ensure!(
                held.len() < MOST_HELD_LETTERS,
                "{} messages in a row were rejected; check --input and the keys",
                held.len()
            );
            return Ok(());
        }
        let held = state.held_letters.take().unwrap_or_default();
        state.landing.reject(&held)?;
        state.landing.reject(&share.letters)?;
        share.rows().try_for_each(|row| state.landing.append(row))
    }

    fn end_input(&self, index: usize, tally: &Tally, next_message: i64) -> anyhow::Result<()> {
        let mut state = self.state.lock();
        (state.held_letters, state.cursor.messages) = (Some(Vec::new()), next_message);
        if tally.shows_a_table() {
            state.spans.insert(self.files[index], Span::new(0, 1 + tally.rejected as i64));
        }
        if state.landing.is_due(self.roll) { self.commit(&mut state) } else { Ok(()) }
    }
}
