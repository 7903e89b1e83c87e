//! Finds the table that a source's rows go to, among those that the normalizer has learned.

use std::sync::Arc;

use foldhash::HashMap;

use super::naming::{CandidateNames, without_server};
use crate::normalize::change::{SourceTable, TableRole};
use crate::normalize::context::MessageContext;
use crate::normalize::{Need, NormalizeError, Result};
use crate::table::Table;

/// A cache from source tables to indexes in the normalizer's list of tables.
#[derive(Default)]
pub(crate) struct TableRoutes {
    /// The index of each table by its name, or `None` for a table that is known not to exist.
    by_name: HashMap<String, Option<usize>>,
    /// The index of each source's table, by `source_key`.
    by_source: HashMap<Vec<u8>, usize>,
    /// The parts of the current source's name, joined. It is empty if all sources go to one table, and it is a field
    /// only to save an allocation for each row.
    source_key: Vec<u8>,
    /// The index of the one table, if the setting `table` is a plain name.
    literal: Option<usize>,
}

/// The table that a source's rows go to.
pub(crate) enum TableLookup {
    /// It exists, and has this index.
    Table(usize),
    /// It must be created with this name and origin.
    Absent {
        name: String,
        origin: Option<String>,
    },
}

impl TableRoutes {
    /// Adds `table` to `tables`, or replaces its earlier version there. Returns its index.
    pub(crate) fn learn(&mut self, tables: &mut Vec<Arc<Table>>, table: Arc<Table>) -> usize {
        let index = *self
            .by_name
            .entry(table.name.clone())
            .or_default()
            .get_or_insert(tables.len());
        match tables.get_mut(index) {
            Some(known) => *known = table,
            None => tables.push(table),
        }
        index
    }

    pub(crate) fn learn_absent(&mut self, name: String) {
        self.by_name.entry(name).or_default();
    }

    /// The index of the table that all sources so far have gone to, if there is just one.
    pub(crate) fn only(&self) -> Option<usize> {
        let mut used = self.by_source.values().copied();
        used.next()
            .filter(|&first| used.all(|other| other == first))
    }

    #[inline]
    pub(crate) fn find(
        &mut self,
        tables: &[Arc<Table>],
        context: &MessageContext<'_>,
        source: &SourceTable<'_>,
    ) -> Result<TableLookup> {
        self.source_key.clear();
        if context.rules.table().is_some() && source.role != TableRole::ForeignSet {
            if let Some(index) = self.literal {
                return Ok(TableLookup::Table(index));
            }
        } else {
            self.source_key.push(source.role as u8);
            for part in [
                source.server,
                source.database,
                source.schema,
                source.table,
                context.message.topic.unwrap_or_default(),
            ] {
                self.source_key.extend_from_slice(part.as_bytes());
                // UTF-8 never holds this byte, so it keeps the parts apart.
                self.source_key.push(0xff);
            }
        }
        match self.by_source.get(&self.source_key) {
            Some(&index) => Ok(TableLookup::Table(index)),
            None => self.find_by_name(
                tables,
                context
                    .rules
                    .naming
                    .candidates(source, context.message.topic)?,
            ),
        }
    }

    /// Takes the first of the candidate names that is this source's table, or that is free for it.
    fn find_by_name(
        &mut self,
        tables: &[Arc<Table>],
        names: CandidateNames,
    ) -> Result<TableLookup> {
        let CandidateNames {
            former_name,
            name,
            spare_name,
            origin,
        } = names;
        let candidates = former_name
            .iter()
            .map(|name| (name, false))
            .chain([(&name, true), (&spare_name, true)]);
        for (name, may_be_new) in candidates {
            let index = match *self
                .by_name
                .get(name)
                .ok_or_else(|| Need::Table(name.clone()))?
            {
                Some(index) => index,
                None if may_be_new => {
                    return Ok(TableLookup::Absent {
                        name: name.clone(),
                        origin,
                    });
                }
                None => continue,
            };
            match tables[index]
                .origin
                .as_ref()
                .zip(origin.as_ref())
                .filter(|(first, second)| first != second)
            {
                None => return Ok(self.cache_route(index)),
                // The same table on another server gets no second name. It may have moved there, and the first table
                // would then go stale unnoticed.
                Some((first, second))
                    if without_server(first) == without_server(second) || *name == spare_name =>
                {
                    return Err(NormalizeError::incompatible(format!(
                        "table {name} holds {first}, and {second} would get the same name; set `table` to a template \
                         that keeps them apart, such as \"{{topic}}_{{table}}\", or to \"{name}\" if they belong together"
                    )));
                }
                Some(_) => {}
            }
        }
        unreachable!("the spare name is taken, created or refused")
    }

    fn cache_route(&mut self, index: usize) -> TableLookup {
        if self.source_key.is_empty() {
            self.literal = Some(index);
        }
        self.by_source.insert(self.source_key.clone(), index);
        TableLookup::Table(index)
    }
}
