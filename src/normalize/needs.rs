//! What the normalizer asks its caller for, and the answers.
//!
//! The normalizer does no I/O. When it lacks something, it fails with a [`Need`]. The caller fetches or stores what is
//! needed, passes the [`Fact`] to `Normalizer::learn`, and tries the same message again.

use std::fmt;
use std::sync::Arc;

use super::MessagePart;
use crate::table::Table;

/// Something that must be fetched or stored before a message can be normalized.
#[derive(Clone, Debug)]
pub enum Need {
    /// Fetch this schema from the registry, and answer with `Fact::Schema`.
    Schema(SchemaQuery),
    /// Answer with `Fact::Table` for the table of this name, or with `Fact::NoTable` if there is none.
    Table(String),
    /// Store `to` if the table still is `from`, where `None` means that it does not exist. Another process may have
    /// changed it first, so answer with the table as it then stands.
    Growth {
        from: Option<Arc<Table>>,
        to: Arc<Table>,
    },
    /// Store this Qlik metadata under each of its keys, and answer with `Fact::QlikMetadata`.
    StoreQlikMetadata(Arc<QlikMetadata>),
    /// Answer with `Fact::QlikMetadata` or `Fact::NoQlikMetadata` for this key. If it is `required`, the message cannot
    /// be read without it. Otherwise the message only lacks its column types.
    QlikMetadata { key: String, required: bool },
}

/// The answer to a [`Need`]. It is cheap to clone, so that one answer can serve many normalizers.
#[derive(Clone, Debug)]
pub enum Fact {
    /// The schema is `None` if the registry says for certain that there is no such schema.
    Schema(SchemaId, MessagePart, Option<Arc<RegisteredSchema>>),
    /// No registry is configured.
    NoRegistry,
    Table(Arc<Table>),
    NoTable(String),
    QlikMetadata(Arc<QlikMetadata>),
    NoQlikMetadata(String),
}

/// A request for one schema from the registry.
#[derive(Clone, Debug)]
pub struct SchemaQuery {
    pub id: SchemaId,
    pub part: MessagePart,
    /// The subject that the topic's name gives. One id may be another schema under another subject.
    pub subject: Option<String>,
    /// Whether the message is unreadable without it. If not, `Fact::NoRegistry` is an answer too.
    pub is_required: bool,
}

/// The id by which a message names its schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SchemaId {
    Id(u32),
    Guid(uuid::Uuid),
    /// Apicurio's id of one version of a schema.
    Global(u64),
    /// Apicurio's id of a schema's text.
    Content(u64),
    /// One of Apicurio's two ids, where the message does not say which.
    Long(u64),
}

/// A schema as a registry holds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RegisteredSchema {
    /// `references` holds every schema that `text` refers to, directly or not, each after those that it needs.
    Avro {
        text: String,
        references: Vec<String>,
    },
    Json {
        text: String,
    },
    /// What Kafka Connect's JSON converter would put beside the payload.
    Connect {
        text: String,
    },
    Protobuf,
}

/// One metadata message of Qlik Replicate, which describes a table's columns for the data messages after it.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct QlikMetadata {
    /// The keys by which data messages look it up. Under one key, later metadata replaces earlier.
    pub keys: Vec<String>,
    pub json: String,
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => id.fmt(f),
            Self::Guid(guid) => guid.fmt(f),
            Self::Global(id) | Self::Content(id) | Self::Long(id) => id.fmt(f),
        }
    }
}
