//! Message bytes to Avro row bytes. No I/O, async or clock: whatever is missing is asked for with a [`Need`].
//!
//! A message goes through `syntax` (bytes to a flat tape), `envelope` (tape to changes), `plan` (a change's members
//! to a table's columns) and `coerce` (each value to its column's bytes).

mod change;
mod coerce;
mod connect;
mod context;
mod declare;
mod decoder;
mod envelope;
mod framing;
mod infer;
pub mod limits;
mod message;
mod plan;
mod rows;
mod rules;
pub mod scan;
mod settings;
mod source_type;
mod stop;
pub mod syntax;
pub mod text;

use std::sync::Arc;

use bumpalo::Bump;
pub use coerce::{TextCoercer, instant_millis};
pub use envelope::{ODataService, odata_error_message, payload_kind};
pub use framing::{Syntax, UTF8_BOM};
pub use message::*;
pub use plan::{CLOCK_SKEW_MILLIS, Stamps, stamp_of_extract};
pub use rows::*;
pub use rules::Rules;
pub use settings::*;
pub use stop::*;

pub use crate::avro::schema::SchemaText;

use self::change::{Op, RowChange};
use self::context::MessageContext;
use self::decoder::Decoder;
use self::envelope::EnvelopeReader;

use self::plan::RowBuilder;

/// Boxed, so that the usual answer stays small.
pub type Result<T, E = Box<NormalizeError>> = std::result::Result<T, E>;

/// Scratch memory past this is given back after the message that needed it.
const KEPT_BYTES: usize = 4 << 20;
/// What a normalizer may keep while it has nothing to do.
const IDLE_BYTES: usize = 32 << 10;

/// Serves one thread and one topic or set of files. It holds only caches, so any number can run side by side.
pub struct Normalizer {
    rules: Arc<Rules>,
    arena: Bump,
    decoder: Decoder,
    envelopes: EnvelopeReader,
    builder: RowBuilder,
}

impl Normalizer {
    pub fn new(rules: Arc<Rules>) -> Self {
        Self {
            arena: Bump::new(),
            decoder: Decoder::new(rules.zone_rule(), rules.single_object.as_ref()),
            envelopes: EnvelopeReader::default(),
            builder: RowBuilder::default(),
            rules,
        }
    }

    /// All of a message's rows, or none. `memory` moves on unless the answer is a need or a halt.
    /// With `memory` as `None` (files), there are no tombstones to pair.
    pub fn normalize(
        &mut self,
        message: &Message<'_>,
        memory: Option<&mut PartitionMemory>,
    ) -> Result<&Rows> {
        self.reset();
        self.builder.rows.stamps =
            Stamps::after(memory.as_ref().and_then(|memory| memory.order), message);
        let allowance = &limits::Allowance::default();
        let context = MessageContext {
            rules: &self.rules,
            arena: &self.arena,
            decoder: &self.decoder,
            message,
            allowance,
        };
        let outcome = match message
            .value
            .map_or(0, <[u8]>::len)
            .max(message.key.map_or(0, <[u8]>::len))
        {
            ..=limits::MESSAGE_BYTES => {
                self.envelopes
                    .read(&context, memory.as_deref(), &mut self.builder)
            }
            _ => Err(Reason::Limit.because(format!(
                "the message is larger than {} MiB",
                limits::MESSAGE_BYTES >> 20
            ))),
        };
        // A topic goes on for long, and a schema that the registry lacked for this message may come before the next.
        if memory.is_some()
            && !matches!(&outcome, Err(stop) if matches!(**stop, NormalizeError::Need(_)))
        {
            self.decoder.forget_absent();
        }
        match (&outcome, memory) {
            (Ok(()), Some(memory)) => self.remember(message, memory),
            (Err(stop), Some(memory)) if matches!(**stop, NormalizeError::Reject(_)) => {
                memory.deleted_key = None;
                // A dead letter has a stamp too, so that `replay` can put its rows where they belonged.
                let stamps = &mut self.builder.rows.stamps;
                memory.order = stamps
                    .first
                    .and(stamps.latest)
                    .or_else(|| Some(stamps.next(message, None, None)));
            }
            _ => {}
        }
        outcome?;
        if !self.builder.rows.is_empty() {
            self.builder.rows.skipped = None;
        }
        Ok(&self.builder.rows)
    }

    /// The `truncate` row that retires all that was sent before `time`, and spares an extract of that time.
    pub fn truncate(&mut self, time: i64) -> Result<&Rows> {
        let message = &Message {
            time,
            stamp: Stamp::Exactly(Some(stamp_of_extract(time))),
            ..Message::default()
        };
        self.reset();
        let allowance = &limits::Allowance::default();
        let context = MessageContext {
            rules: &self.rules,
            arena: &self.arena,
            decoder: &self.decoder,
            message,
            allowance,
        };
        self.builder.emit(
            &context,
            RowChange::new(
                Op::Truncate,
                syntax::Node::NULL,
                &source_type::SourceType::Untyped,
            ),
        )?;
        Ok(&self.builder.rows)
    }

    /// The rows that the last successful call made.
    #[inline]
    pub fn rows(&self) -> &Rows {
        &self.builder.rows
    }

    pub fn learn(&mut self, fact: Fact) {
        match fact {
            Fact::Schema(id, part, schema) => self.decoder.learn(id, part, schema.as_deref()),
            Fact::NoRegistry => self.decoder.learn_no_registry(),
            Fact::Table(table) => self.builder.learn(table),
            Fact::NoTable(name) => self.builder.learn_absent(name),
            Fact::QlikMetadata(metadata) => self.envelopes.qlik.learn(metadata),
            Fact::NoQlikMetadata(key) => self.envelopes.qlik.learn_absent(key),
        }
    }

    /// The keys of `columns` that no message has matched so far.
    pub fn unmatched_columns(&self) -> Vec<String> {
        self.rules
            .columns
            .iter()
            .filter(|rule| !rule.has_matched())
            .map(|rule| rule.column.clone())
            .collect()
    }

    /// Gives back the memory that large messages have needed. The rows of the last one are lost.
    pub fn release_scratch(&mut self) {
        self.release_scratch_over(IDLE_BYTES);
    }

    fn release_scratch_over(&mut self, bytes: usize) {
        if self
            .arena
            .allocated_bytes()
            .max(self.builder.rows.bytes.capacity())
            > bytes
        {
            self.arena = Bump::new();
            self.builder.rows.bytes = Vec::new();
            self.builder.rows.entries = Vec::new();
        }
    }

    fn reset(&mut self) {
        self.release_scratch_over(KEPT_BYTES);
        self.arena.reset();
        self.builder.rows.clear();
        self.builder.last_op = None;
    }

    fn remember(&self, message: &Message<'_>, memory: &mut PartitionMemory) {
        let rows = &self.builder.rows;
        memory.order = rows.stamps.latest;
        if rows.skipped != Some(Skipped::Tombstone) {
            memory.deleted_key = if self.builder.last_op == Some(Op::Delete) {
                message.key_hash()
            } else {
                None
            };
        }
        if let Some(row) = rows.iter().next()
            && memory.table.as_deref() != Some(&row.table.name)
        {
            memory.mixed |= memory.table.is_some();
            row.table
                .name
                .clone_into(memory.table.get_or_insert_default());
        }
    }
}
