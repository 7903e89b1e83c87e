//! Files and OData pages through the normalizer, into a stream, a file or a lake.

pub(super) mod blocking_writer;
mod converter;
mod export;
mod inputs;
mod lines;
pub(super) mod load;
mod output;
mod publish;
mod stats;
mod worker;

use std::sync::Arc;

use anyhow::Context;
pub use converter::{ChunkSink, Converter};
pub use export::export;
pub use inputs::{InputFile, Inputs};
pub use lines::LineOutput;
pub use load::load;
pub use output::OutputFile;
pub use publish::write_file;
pub use stats::{NOT_A_TABLE, RunStats, counted};
use tokio::runtime::Handle;

use super::{Resolver, StreamSettings, rules};
use crate::error::ErrorKind;
use crate::lake::Lake;
use crate::source::registry::Registry;
use crate::table::{Schema, Table};
use crate::{lake, normalize};

/// A stream's settings with all that they name, ready for a batch command.
pub struct Setup {
    pub stream: StreamSettings,
    pub normalizing: normalize::Settings,
    pub registry: Option<Arc<Registry>>,
    pub runtime: Handle,
}

impl Setup {
    pub fn new(
        stream: StreamSettings,
        registry: Option<Arc<Registry>>,
        runtime: &Handle,
    ) -> anyhow::Result<Self> {
        let normalizing = runtime.block_on(rules::load(&stream, registry.as_deref()))?;
        Ok(Self {
            stream,
            normalizing,
            registry,
            runtime: runtime.clone(),
        })
    }

    /// An converter whose tables live as long as it does.
    pub fn converter(&self) -> anyhow::Result<Converter> {
        self.converter_with(Resolver::in_memory(self.registry.clone()))
    }

    /// The table of a file without rows: the one that `schema` or an input's header declares.
    pub fn table_without_rows(&self, converter: &Converter) -> Option<Arc<Table>> {
        converter.last_table().or_else(|| {
            let declared = self
                .normalizing
                .schema
                .as_ref()
                .or(converter.declared_schema())?;
            let mut schema = Schema {
                file_header: declared.file_header.clone(),
                ..Schema::parse(&declared.text).ok()?
            };
            if self.normalizing.meta && !schema.has_meta() {
                schema.add_meta();
            }
            Some(Arc::new(Table::new(schema.record.name.clone(), schema)))
        })
    }

    /// The name that the table has in a lake.
    pub fn table(&self) -> anyhow::Result<String> {
        let rules = rules::compile(&self.stream, self.normalizing.clone())?;
        rules
            .table()
            .map(str::to_owned)
            .ok_or_else(|| ErrorKind::Usage.because("--table must be a name, not a template"))
    }

    pub(super) fn converter_in(
        &self,
        lake: &Lake,
    ) -> anyhow::Result<(Converter, lake::TableRegistry)> {
        let needs = Resolver::in_lake(self.registry.clone(), lake, &self.stream, None);
        let tables = needs.tables().cloned().context("the lake has no tables")?;
        Ok((self.converter_with(needs)?, tables))
    }

    fn converter_with(&self, needs: Resolver) -> anyhow::Result<Converter> {
        let rules = rules::compile(&self.stream, self.normalizing.clone())?;
        Ok(Converter::new(
            &rules,
            self.stream.input,
            needs,
            self.runtime.clone(),
        ))
    }
}
