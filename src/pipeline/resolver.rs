//! Answers the normalizer: with schemas from the registry, and with tables and metadata from a lake or from memory.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::StreamSettings;
use crate::error::{ErrorKind, Retry, RetryPolicy};
use crate::lake::{Lake, TableRegistry, TableSource};
use crate::normalize::{Fact, Need, QlikMetadata};
use crate::source::registry::Registry;
use crate::table::Table;

/// Whose metadata it is when no pipeline reads it. No pipeline can have this name.
const NO_PIPELINE: &str = "_files";

pub struct Resolver {
    registry: Option<Arc<Registry>>,
    store: Store,
}

enum Store {
    Lake {
        lake: Lake,
        pipeline: String,
        tables: TableRegistry,
    },
    /// What memory lacks is looked up in `behind`, a lake and a pipeline, which are never written to.
    Memory {
        known: Mutex<Known>,
        behind: Option<(Lake, String)>,
    },
}

#[derive(Default)]
struct Known {
    tables: HashMap<String, Arc<Table>>,
    metadata: HashMap<String, Arc<QlikMetadata>>,
}

impl Resolver {
    pub fn in_memory(registry: Option<Arc<Registry>>) -> Self {
        Self {
            registry,
            store: Store::Memory {
                known: Mutex::default(),
                behind: None,
            },
        }
    }

    /// Starts from what the lake holds, and keeps every change in memory.
    pub fn read_only(registry: Option<Arc<Registry>>, lake: &Lake, pipeline: &str) -> Self {
        let behind = Some((lake.clone(), pipeline.to_owned()));
        Self {
            registry,
            store: Store::Memory {
                known: Mutex::default(),
                behind,
            },
        }
    }

    pub fn in_lake(
        registry: Option<Arc<Registry>>,
        lake: &Lake,
        stream: &StreamSettings,
        feed: Option<TableSource>,
    ) -> Self {
        let pipeline = feed
            .as_ref()
            .map_or(NO_PIPELINE, |feed| &feed.pipeline)
            .to_owned();
        let tables = lake.tables(feed, stream.layout());
        Self {
            registry,
            store: Store::Lake {
                lake: lake.clone(),
                pipeline,
                tables,
            },
        }
    }

    /// Where the rows must go, if these are the needs of a lake.
    pub fn tables(&self) -> Option<&TableRegistry> {
        match &self.store {
            Store::Lake { tables, .. } => Some(tables),
            Store::Memory { .. } => None,
        }
    }

    /// Drops the tables that exist only in memory.
    pub fn forget_tables(&self) {
        if let Store::Memory { known, .. } = &self.store {
            known.lock().tables.clear();
        }
    }

    /// One attempt. After [`ErrorKind::Unavailable`], try again.
    pub async fn resolve(&self, need: &Need) -> anyhow::Result<Fact> {
        if let Need::Schema(query) = need {
            return match &self.registry {
                Some(registry) => Ok(Fact::Schema(
                    query.id,
                    query.part,
                    registry.schema(query.id, query.subject.as_deref()).await?,
                )),
                None if query.is_required => Err(ErrorKind::Settings.because(format_args!(
                    "a message needs schema {} from a registry; set `registry.url`",
                    query.id
                ))),
                None => Ok(Fact::NoRegistry),
            };
        }
        let fact = match (&self.store, need) {
            (_, Need::Schema(_)) => unreachable!("the registry has answered"),
            (Store::Lake { tables, .. }, Need::Table(name)) => tables.table(name).await,
            (Store::Lake { tables, .. }, Need::Growth { from, to }) => {
                tables.grow(from.as_ref(), to).await
            }
            (Store::Lake { lake, pipeline, .. }, Need::StoreQlikMetadata(metadata)) => {
                lake.qlik_metadata(pipeline).save(metadata).await
            }
            (Store::Lake { lake, pipeline, .. }, Need::QlikMetadata { key, .. }) => {
                lake.qlik_metadata(pipeline).load(key).await
            }
            (Store::Memory { known, behind }, need) => {
                let fact = known.lock().resolve(need);
                match (fact, behind) {
                    (Fact::NoQlikMetadata(key), Some((lake, pipeline))) => {
                        lake.qlik_metadata(pipeline).load(&key).await
                    }
                    (Fact::NoTable(name), Some((lake, _))) => {
                        lake.table_record(&name).await.map(|record| match record {
                            Some(record) => Fact::Table(
                                known
                                    .lock()
                                    .tables
                                    .entry(name)
                                    .or_insert(record.table)
                                    .clone(),
                            ),
                            None => Fact::NoTable(name),
                        })
                    }
                    (fact, _) => Ok(fact),
                }
            }
        };
        let fact = fact?;
        if let (Need::Growth { from, to }, Fact::Table(stored)) = (need, &fact)
            && stored == to
        {
            let known = from
                .as_ref()
                .map_or(&[][..], |from| &from.history.possible_renames);
            for rename in to
                .history
                .possible_renames
                .iter()
                .filter(|rename| !known.contains(rename))
            {
                tracing::warn!("{}", rename.advice(&to.name));
            }
        }
        Ok(fact)
    }

    /// Rides out a short outage.
    pub async fn resolve_with_retries(&self, need: &Need) -> anyhow::Result<Fact> {
        let mut retry = Retry::new(RetryPolicy::COMMAND);
        loop {
            match self.resolve(need).await {
                Ok(fact) => return Ok(fact),
                Err(error) => retry.wait(error).await?,
            }
        }
    }
}

impl Known {
    fn resolve(&mut self, need: &Need) -> Fact {
        match need {
            Need::Schema(_) => Fact::NoRegistry,
            Need::Table(name) => self
                .tables
                .get(name)
                .cloned()
                .map_or_else(|| Fact::NoTable(name.clone()), Fact::Table),
            Need::Growth { from, to } => {
                let table = self
                    .tables
                    .entry(to.name.clone())
                    .or_insert_with(|| to.clone());
                if from.as_ref() == Some(table) {
                    *table = to.clone();
                }
                Fact::Table(table.clone())
            }
            Need::StoreQlikMetadata(metadata) => {
                self.metadata.extend(
                    metadata
                        .keys
                        .iter()
                        .map(|key| (key.clone(), metadata.clone())),
                );
                Fact::QlikMetadata(metadata.clone())
            }
            Need::QlikMetadata { key, .. } => match self.metadata.get(key) {
                // Its other keys may have later metadata by now.
                Some(metadata) => Fact::QlikMetadata(Arc::new(QlikMetadata {
                    keys: vec![key.clone()],
                    json: metadata.json.clone(),
                })),
                None => Fact::NoQlikMetadata(key.clone()),
            },
        }
    }
}
