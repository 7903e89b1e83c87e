//! The schemas and tables that the threads of a converter have learned between them.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::normalize::{Fact, Need};
use crate::pipeline::Resolver;
use crate::table::Table;

/// A list of facts that only grows, so a worker can tell by its length whether it has missed one.
pub(super) struct SharedFacts {
    /// A version of a table is emptied when a later one replaces it, because there may be thousands.
    facts: Mutex<Vec<Option<Fact>>>,
    resolver: Resolver,
    runtime: Handle,
}

impl SharedFacts {
    pub(crate) fn new(resolver: Resolver, runtime: Handle) -> Self {
        Self {
            facts: Mutex::default(),
            resolver,
            runtime,
        }
    }

    /// How many facts have been added so far.
    pub(crate) fn count(&self) -> usize {
        self.facts.lock().len()
    }

    /// The facts that were added after the first `count`.
    pub(crate) fn after(&self, count: usize) -> Vec<Option<Fact>> {
        self.facts.lock()[count..].to_vec()
    }

    /// Adds the fact that answers `need`, and blocks until it has that. Only the chunk whose turn it is may call this.
    pub(crate) fn resolve(&self, need: &Need) -> anyhow::Result<()> {
        let fact = self
            .runtime
            .block_on(self.resolver.resolve_with_retries(need))?;
        let mut facts = self.facts.lock();
        if let Fact::Table(new) = &fact
            && let Some(old) = facts
                .iter_mut()
                .rfind(|old| matches!(old, Some(Fact::Table(old)) if old.name == new.name))
        {
            *old = None;
        }
        facts.push(Some(fact));
        Ok(())
    }

    /// The latest version of the table that was last created or changed.
    pub(crate) fn last_table(&self) -> Option<Arc<Table>> {
        self.facts.lock().iter().rev().find_map(|fact| match fact {
            Some(Fact::Table(table)) => Some(table.clone()),
            _ => None,
        })
    }
}
