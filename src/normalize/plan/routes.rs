//! The tables that a normalizer knows, and the way from a source table to one of them.

use std::sync::Arc;

use foldhash::HashMap;

use super::grow::halt;
use super::naming::Route;
use crate::normalize::change::{Context, Role, SourceTable};
use crate::normalize::schema::Table;
use crate::normalize::{Need, Outcome};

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
    Absent(Route),
}

impl Routes {
    /// Returns the table's place in `tables`.
    pub fn learn(&mut self, tables: &mut Vec<Arc<Table>>, table: Arc<Table>) -> usize {
        let index = *self.by_name.entry(table.name.clone()).or_default().get_or_insert(tables.len());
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
        used.next().filter(|&first| used.all(|other| other == first))
    }

    #[inline]
    pub fn find(&mut self, tables: &[Arc<Table>], context: &Context<'_>, source: &SourceTable<'_>) -> Outcome<Found> {
        self.source.clear();
        if context.rules.table().is_some() && source.role != Role::ForeignSet {
            if let Some(index) = self.literal {
                return Ok(Found::Table(index));
            }
        } else {
            self.source.push(source.role as u8);
            for part in
                [source.server, source.database, source.schema, source.table, context.message.topic.unwrap_or_default()]
            {
                self.source.extend_from_slice(part.as_bytes());
                // No text holds this byte.
                self.source.push(0xff);
            }
        }
        match self.by_source.get(&self.source) {
            Some(&index) => Ok(Found::Table(index)),
            None => self.find_by_name(tables, context.rules.naming.route(source, context.message.topic)?),
        }
    }

    fn find_by_name(&mut self, tables: &[Arc<Table>], route: Route) -> Outcome<Found> {
        let Some(index) = *self.by_name.get(&route.name).ok_or_else(|| Need::Table(route.name.clone()))? else {
            return Ok(Found::Absent(route));
        };
        if let (Some(first), Some(second)) = (&tables[index].origin, &route.origin)
            && first != second
        {
            return Err(halt(format!(
                "table {0} holds {first}, and {second} would get the same name; set `table` to a template that keeps them \
                 apart, such as \"{{topic}}_{{table}}\", or to \"{0}\" if they belong together",
                route.name
            )));
        }
        if self.source.is_empty() {
            self.literal = Some(index);
        }
        self.by_source.insert(self.source.clone(), index);
        Ok(Found::Table(index))
    }
}
