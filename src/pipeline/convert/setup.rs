//! What `convert`, `pull` and `retire` prepare before they read any input.

use std::sync::Arc;

use anyhow::Context;
use tokio::runtime::Handle;

use super::Converter;
use crate::error::ErrorKind;
use crate::lake::{Lake, TableRegistry};
use crate::normalize;
use crate::pipeline::{Resolver, StreamSettings, rules};
use crate::source::registry::Registry;
use crate::table::{Schema, Table};

/// A stream's settings, with the schema and the metadata that they name already read. It makes converters.
pub(crate) struct Setup {
    pub stream: StreamSettings,
    pub normalizing: normalize::Settings,
    pub registry: Option<Arc<Registry>>,
    pub runtime: Handle,
}

impl Setup {
    pub(crate) fn new(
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

    /// Makes a converter that keeps its tables in memory.
    pub(crate) fn converter(&self) -> anyhow::Result<Converter> {
        self.converter_with(Resolver::in_memory(self.registry.clone()))
    }

    /// Makes a converter that keeps its tables in `lake`, and returns the registry of those tables too.
    pub(in crate::pipeline) fn converter_in(
        &self,
        lake: &Lake,
    ) -> anyhow::Result<(Converter, TableRegistry)> {
        let resolver = Resolver::in_lake(self.registry.clone(), lake, &self.stream, None);
        let tables = resolver
            .tables()
            .cloned()
            .context("the lake has no tables")?;
        Ok((self.converter_with(resolver)?, tables))
    }

    fn converter_with(&self, resolver: Resolver) -> anyhow::Result<Converter> {
        let rules = rules::compile(&self.stream, self.normalizing.clone())?;
        Ok(Converter::new(
            &rules,
            self.stream.input,
            resolver,
            self.runtime.clone(),
        ))
    }

    /// The table for an output that got no rows. If the converter has made none, it is the one that the key `schema` or
    /// the header of an input declares.
    pub(crate) fn table_without_rows(&self, converter: &Converter) -> Option<Arc<Table>> {
        if let Some(table) = converter.last_table() {
            return Some(table);
        }
        let declared = self
            .normalizing
            .schema
            .as_ref()
            .or(converter.declared_schema())?;
        let mut schema = Schema::parse(&declared.text).ok()?;
        schema.file_header = declared.file_header.clone();
        if self.normalizing.meta && !schema.has_meta() {
            schema.add_meta();
        }
        Some(Arc::new(Table::new(schema.record.name.clone(), schema)))
    }

    /// The name that the table has in a lake.
    pub(crate) fn table(&self) -> anyhow::Result<String> {
        let rules = rules::compile(&self.stream, self.normalizing.clone())?;
        match rules.table() {
            Some(name) => Ok(name.to_owned()),
            None => Err(ErrorKind::Usage.because("--table must be a name, not a template")),
        }
    }
}
