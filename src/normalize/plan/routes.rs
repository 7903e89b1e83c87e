//! The tables that a normalizer knows, and the way from a source table to one of them.

use std::sync::Arc;

use foldhash::HashMap;

use super::grow::halt;
use super::naming::{Route, without_server};
use crate::normalize::change::{SourceTable, TableRole};
use crate::normalize::context::MessageContext;
use crate::normalize::{Need, Result};
use crate::table::Table;

#[derive(Default)]
pub struct Routes {
    /// Each name's place in the list of tables; `None` if it does not exist yet.
    by_name: HashMap<String, Option<usize>>,
    by_source: HashMap<Vec<u8>, usize>,
    source: Vec<u8>,
    /// The place of the table that `table` names plainly.
    literal: Option<usize>,
}

pub enum Found {
    Table(usize),
    Absent {
        name: String,
        origin: Option<String>,
    },
}

impl Routes {
    /// Returns the table's place in `tables`.
    pub fn learn(&mut self, tables: &mut Vec<Arc<Table>>, table: Arc<Table>) -> usize {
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

    pub fn learn_absent(&mut self, name: String) {
        self.by_name.entry(name).or_default();
    }

    pub fn only(&self) -> Option<usize> {
        let mut used = self.by_source.values().copied();
        used.next()
            .filter(|&first| used.all(|other| other == first))
    }

    #[inline]
    pub fn find(
        &mut self,
        tables: &[Arc<Table>],
        context: &MessageContext<'_>,
        source: &SourceTable<'_>,
    ) -> Result<Found> {
        self.source.clear();
        if context.rules.table().is_some() && source.role != TableRole::ForeignSet {
            if let Some(index) = self.literal {
                return Ok(Found::Table(index));
            }
        } else {
            self.source.push(source.role as u8);
            for part in [
                source.server,
                source.database,
                source.schema,
                source.table,
                context.message.topic.unwrap_or_default(),
            ] {
                self.source.extend_from_slice(part.as_bytes());
                // No text holds this byte.
                self.source.push(0xff);
            }
        }
        match self.by_source.get(&self.source) {
            Some(&index) => Ok(Found::Table(index)),
            None => self.find_by_name(
                tables,
                context.rules.naming.route(source, context.message.topic)?,
            ),
        }
    }

    fn find_by_name(&mut self, tables: &[Arc<Table>], route: Route) -> Result<Found> {
        let Route {
            former_name,
            name,
            spare_name,
            origin,
        } = route;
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
                    return Ok(Found::Absent {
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
                None => return Ok(self.keep(index)),
                // The table may have moved to that server, and a second one would leave the first stale unnoticed.
                Some((first, second))
                    if without_server(first) == without_server(second) || *name == spare_name =>
                {
                    return Err(halt(format!(
                        "table {name} holds {first}, and {second} would get the same name; set `table` to a template \
                         that keeps them apart, such as \"{{topic}}_{{table}}\", or to \"{name}\" if they belong together"
                    )));
                }
                Some(_) => {}
            }
        }
        unreachable!("the spare name is taken, created or refused")
    }

    fn keep(&mut self, index: usize) -> Found {
        if self.source.is_empty() {
            self.literal = Some(index);
        }
        self.by_source.insert(self.source.clone(), index);
        Found::Table(index)
    }
}
