//! Answers the normalizer's needs: with schemas from the registry, and with tables and Qlik's metadata from a lake or
//! from memory.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::StreamSettings;
use crate::error::{ErrorKind, Retry, RetryPolicy};
use crate::lake::{Lake, TableRegistry, TableSource};
use crate::normalize::{Fact, Need, QlikMetadata, SchemaQuery};
use crate::source::registry::Registry;
use crate::table::Table;

/// The name under which metadata is stored when it comes from files. No pipeline can have this name.
const NO_PIPELINE: &str = "_files";

/// Turns each [`Need`] of a normalizer into the [`Fact`] that answers it. Any number of normalizers can share one.
pub(crate) struct Resolver {
    registry: Option<Arc<Registry>>,
    store: FactStore,
}

/// Where tables and metadata are looked up, and where changes to them go.
enum FactStore {
    Lake {
        lake: PipelineLake,
        tables: TableRegistry,
    },
    /// What memory lacks is looked up in `fallback`, which is never written to.
    Memory {
        known: Mutex<KnownFacts>,
        fallback: Option<PipelineLake>,
    },
}

/// A lake, and the pipeline whose metadata is meant.
struct PipelineLake {
    lake: Lake,
    pipeline: String,
}

/// The tables by their names, and the metadata by its keys.
#[derive(Default)]
struct KnownFacts {
    tables: HashMap<String, Arc<Table>>,
    metadata: HashMap<String, Arc<QlikMetadata>>,
}

impl Resolver {
    /// Starts with no tables, and keeps every change in memory.
    pub(crate) fn in_memory(registry: Option<Arc<Registry>>) -> Self {
        Self {
            registry,
            store: FactStore::Memory {
                known: Mutex::default(),
                fallback: None,
            },
        }
    }

    /// Starts from what the lake holds, and keeps every change in memory.
    pub(crate) fn read_only(registry: Option<Arc<Registry>>, lake: &Lake, pipeline: &str) -> Self {
        let fallback = PipelineLake {
            lake: lake.clone(),
            pipeline: pipeline.to_owned(),
        };
        Self {
            registry,
            store: FactStore::Memory {
                known: Mutex::default(),
                fallback: Some(fallback),
            },
        }
    }

    /// Stores every change in the lake. `source` is the topic that the rows come from, unless they come from files.
    pub(crate) fn in_lake(
        registry: Option<Arc<Registry>>,
        lake: &Lake,
        stream: &StreamSettings,
        source: Option<TableSource>,
    ) -> Self {
        let pipeline = source
            .as_ref()
            .map_or(NO_PIPELINE, |source| &source.pipeline);
        let store = FactStore::Lake {
            lake: PipelineLake {
                lake: lake.clone(),
                pipeline: pipeline.to_owned(),
            },
            tables: lake.tables(source, stream.layout()),
        };
        Self { registry, store }
    }

    /// The tables that the rows must go to, if changes are stored in a lake.
    pub(crate) fn tables(&self) -> Option<&TableRegistry> {
        match &self.store {
            FactStore::Lake { tables, .. } => Some(tables),
            FactStore::Memory { .. } => None,
        }
    }

    /// Drops the tables, and the changes to tables, that exist only in memory.
    pub(crate) fn forget_tables(&self) {
        if let FactStore::Memory { known, .. } = &self.store {
            known.lock().tables.clear();
        }
    }

    /// Makes one attempt. After [`ErrorKind::Unavailable`], it is safe to try again.
    pub(crate) async fn resolve(&self, need: &Need) -> anyhow::Result<Fact> {
        match need {
            Need::Schema(query) => self.schema(query).await,
            Need::Table(name) => self.store.table(name).await,
            Need::Growth { from, to } => {
                let fact = self.store.grow(from.as_ref(), to).await?;
                if matches!(&fact, Fact::Table(stored) if stored == to) {
                    warn_of_possible_renames(from.as_deref(), to);
                }
                Ok(fact)
            }
            Need::StoreQlikMetadata(metadata) => self.store.store_metadata(metadata).await,
            Need::QlikMetadata { key, .. } => self.store.metadata(key).await,
        }
    }

    /// Like [`Self::resolve`], but waits through a short outage.
    pub(crate) async fn resolve_with_retries(&self, need: &Need) -> anyhow::Result<Fact> {
        let mut retry = Retry::new(RetryPolicy::COMMAND);
        loop {
            match self.resolve(need).await {
                Ok(fact) => return Ok(fact),
                Err(error) => retry.wait(error).await?,
            }
        }
    }

    async fn schema(&self, query: &SchemaQuery) -> anyhow::Result<Fact> {
        match &self.registry {
            Some(registry) => {
                let schema = registry.schema(query.id, query.subject.as_deref()).await?;
                Ok(Fact::Schema(query.id, query.part, schema))
            }
            None if query.is_required => Err(ErrorKind::Settings.because(format_args!(
                "a message needs schema {} from a registry; set `registry.url`",
                query.id
            ))),
            None => Ok(Fact::NoRegistry),
        }
    }
}

impl FactStore {
    async fn table(&self, name: &str) -> anyhow::Result<Fact> {
        match self {
            Self::Lake { tables, .. } => Ok(tables.table(name).await?),
            Self::Memory { known, fallback } => {
                if let Some(table) = known.lock().tables.get(name) {
                    return Ok(Fact::Table(table.clone()));
                }
                if let Some(fallback) = fallback
                    && let Some(record) = fallback.lake.table_record(name).await?
                {
                    let mut known = known.lock();
                    let table = known.tables.entry(name.to_owned()).or_insert(record.table);
                    return Ok(Fact::Table(table.clone()));
                }
                Ok(Fact::NoTable(name.to_owned()))
            }
        }
    }

    /// Stores `to` if the table still is `from`, and answers with the table as it then stands.
    async fn grow(&self, from: Option<&Arc<Table>>, to: &Arc<Table>) -> anyhow::Result<Fact> {
        match self {
            Self::Lake { tables, .. } => Ok(tables.grow(from, to).await?),
            Self::Memory { known, .. } => {
                let mut known = known.lock();
                let table = known
                    .tables
                    .entry(to.name.clone())
                    .or_insert_with(|| to.clone());
                if from == Some(&*table) {
                    *table = to.clone();
                }
                Ok(Fact::Table(table.clone()))
            }
        }
    }

    async fn store_metadata(&self, metadata: &Arc<QlikMetadata>) -> anyhow::Result<Fact> {
        match self {
            Self::Lake {
                lake: PipelineLake { lake, pipeline },
                ..
            } => Ok(lake.qlik_metadata(pipeline).save(metadata).await?),
            Self::Memory { known, .. } => {
                let mut known = known.lock();
                for key in &metadata.keys {
                    known.metadata.insert(key.clone(), metadata.clone());
                }
                Ok(Fact::QlikMetadata(metadata.clone()))
            }
        }
    }

    async fn metadata(&self, key: &str) -> anyhow::Result<Fact> {
        let lake = match self {
            Self::Lake { lake, .. } => Some(lake),
            Self::Memory { known, fallback } => {
                if let Some(metadata) = known.lock().metadata.get(key) {
                    // The answer names only this key, because the others may have later metadata by now.
                    let metadata = QlikMetadata {
                        keys: vec![key.to_owned()],
                        json: metadata.json.clone(),
                    };
                    return Ok(Fact::QlikMetadata(Arc::new(metadata)));
                }
                fallback.as_ref()
            }
        };
        match lake {
            Some(PipelineLake { lake, pipeline }) => {
                Ok(lake.qlik_metadata(pipeline).load(key).await?)
            }
            None => Ok(Fact::NoQlikMetadata(key.to_owned())),
        }
    }
}

/// Warns of each possible rename of a column that the table `to` records and `from` did not.
fn warn_of_possible_renames(from: Option<&Table>, to: &Table) {
    for rename in &to.history.possible_renames {
        if from.is_none_or(|from| !from.history.possible_renames.contains(rename)) {
            tracing::warn!("{}", rename.advice(&to.name));
        }
    }
}
