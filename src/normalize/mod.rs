//! Message bytes to Avro row bytes. No I/O, async or clock: whatever is missing is asked for with a [`Need`].

pub mod binary;
pub mod limits;
mod message;
mod rows;
pub mod schema;
mod settings;
mod stop;
pub mod syntax;
pub mod text;

use std::sync::Arc;

pub use message::*;
pub use rows::*;
pub use settings::*;
pub use stop::*;

/// A stream's settings, checked and compiled. Shared by all its normalizers.
#[derive(Debug)]
pub struct Rules;

impl Rules {
    /// The error names the key at fault.
    pub fn new(_settings: Settings) -> anyhow::Result<Self> {
        todo!()
    }
}

/// Serves one thread and one topic or set of files. It holds only caches, so any number can run side by side.
pub struct Normalizer {
    rows: Rows,
}

impl Normalizer {
    pub fn new(_rules: Arc<Rules>) -> Self {
        Self { rows: Rows::default() }
    }

    /// All of a message's rows, or none. `memory` moves on unless the answer is a need or a halt.
    /// With `memory` as `None` (files), there are no tombstones to pair.
    pub fn normalize(
        &mut self,
        _message: &Message<'_>,
        _memory: Option<&mut PartitionMemory>,
    ) -> Result<&Rows, Box<Stop>> {
        self.rows.clear();
        Err(Reason::Malformed.because("not built yet"))
    }

    /// The `truncate` row that ends a complete load, with the time and origin of `message`.
    pub fn truncate(&mut self, _message: &Message<'_>) -> Result<&Rows, Box<Stop>> {
        todo!()
    }

    pub fn learn(&mut self, _fact: Fact) {}

    /// The keys of `columns` that no message has matched so far.
    pub fn unmatched_columns(&self) -> Vec<String> {
        todo!()
    }
}
