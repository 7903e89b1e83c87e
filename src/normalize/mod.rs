//! Turns the bytes of a message into the Avro bytes of its rows.
//!
//! A message goes through four layers:
//!
//! 1. `syntax` reads JSON or Avro onto a flat tape of tokens. For XML it gives a cursor, from which a tape is filled.
//! 2. `envelope` finds the changes on the tape, as each producer wraps them.
//! 3. `plan` matches a change's members to the fields of its table, and works out how the table must grow.
//! 4. `coerce` writes each value as its field's bytes.
//!
//! There is no I/O, async or clock here, so every command can use it. Whatever is missing is asked for with a [`Need`].

mod change;
mod coerce;
mod connect;
mod context;
mod declare;
mod decoder;
mod envelope;
mod error;
mod framing;
mod infer;
pub mod limits;
mod message;
mod needs;
mod plan;
mod rows;
mod rules;
pub(crate) mod scan;
mod settings;
mod source_type;
pub(crate) mod syntax;
pub(crate) mod text;

use std::sync::Arc;

use bumpalo::Bump;
pub(crate) use coerce::{TextCoercer, instant_millis};
pub(crate) use envelope::{ODataService, odata_error_message, payload_kind};
pub use error::{NormalizeError, Reason, Rejection};
pub(crate) use framing::{Syntax, UTF8_BOM};
pub use message::{Headers, Message, MessagePart, PartitionMemory, Stamp};
pub use needs::{Fact, Need, QlikMetadata, RegisteredSchema, SchemaId, SchemaQuery};
pub(crate) use plan::{CLOCK_SKEW_MILLIS, Stamps, stamp_of_extract};
pub use rows::{ConnectorOfRows, EncodedRow, Links, Rows, Skipped};
pub use rules::Rules;
pub use settings::{ColumnSettings, InputKind, Nested, Settings, Zone};

pub use crate::avro::schema::SchemaText;

use self::change::{Op, RowChange};
use self::context::MessageContext;
use self::decoder::Decoder;
use self::envelope::EnvelopeReader;
use self::plan::RowBuilder;

/// The error is boxed, so that the usual result stays small.
pub type Result<T, E = Box<NormalizeError>> = std::result::Result<T, E>;

/// The most scratch memory that is kept from one message for the next.
const KEPT_BYTES: usize = 4 << 20;
/// The most scratch memory that is kept while there is nothing to do.
const IDLE_BYTES: usize = 32 << 10;

/// Turns the messages of one topic, or of one set of files, into rows on one thread. It holds only caches, so any
/// number can run side by side.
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

    /// Gives all of a message's rows, or none.
    ///
    /// `memory` is what the earlier messages of a Kafka partition have left. It moves on if the message gives its rows
    /// or is rejected, and stays if the message will come again. Files have no tombstones to pair with deletes, and
    /// pass `None`.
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
        let value_bytes = message.value.map_or(0, <[u8]>::len);
        let key_bytes = message.key.map_or(0, <[u8]>::len);
        let result = if value_bytes.max(key_bytes) <= limits::MESSAGE_BYTES {
            self.envelopes
                .read(&context, memory.as_deref(), &mut self.builder)
        } else {
            Err(Reason::Limit.because(format!(
                "the message is larger than {} MiB",
                limits::MESSAGE_BYTES >> 20
            )))
        };
        if let Some(memory) = memory {
            let error = result.as_ref().err().map(Box::as_ref);
            // A topic runs for a long time, and a schema that the registry lacked for this message may be registered
            // before the next.
            if !matches!(error, Some(NormalizeError::Need(_))) {
                self.decoder.forget_absent();
            }
            match error {
                None => self.update_memory(message, memory),
                Some(NormalizeError::Reject(_)) => {
                    self.update_memory_after_rejection(message, memory)
                }
                Some(NormalizeError::Need(_) | NormalizeError::Incompatible(_)) => {}
            }
        }
        if let Err(error) = result {
            // The next large message may start as soon as `allowance` is dropped, so this one's memory goes first.
            self.release_scratch_over(KEPT_BYTES);
            return Err(error);
        }
        if !self.builder.rows.is_empty() {
            self.builder.rows.skipped = None;
        }
        Ok(&self.builder.rows)
    }

    /// Gives the `truncate` row that removes every row sent before `time`, and spares an extract that began at that
    /// time.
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

    /// Takes the answer to a [`Need`].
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

    /// Records what the partition's next message needs to know of this one.
    fn update_memory(&self, message: &Message<'_>, memory: &mut PartitionMemory) {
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

    /// Gives a rejected message a stamp too, so that `replay` can later put its rows where they belonged.
    fn update_memory_after_rejection(
        &mut self,
        message: &Message<'_>,
        memory: &mut PartitionMemory,
    ) {
        memory.deleted_key = None;
        let stamps = &mut self.builder.rows.stamps;
        if stamps.first.is_none() {
            stamps.next(message, None, None);
        }
        memory.order = stamps.latest;
    }
}
