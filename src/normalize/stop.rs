//! Why a message gave no answer yet, and what the caller hands back.

use std::fmt;
use std::sync::Arc;

use super::MessagePart;
use crate::table::Table;

#[derive(Debug)]
pub enum NormalizeError {
    /// The message is bad: it becomes a dead letter.
    Reject(Rejection),
    /// Meet the need, `learn` the fact, and pass the same message again.
    Need(Need),
    /// Nothing can land until the settings change. The text names the cause and the way out.
    Incompatible(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub reason: Reason,
    pub column: Option<String>,
    /// Safe to log: it never quotes a value.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    /// Not JSON, XML or Avro, or cut off.
    Malformed,
    /// Well formed, but not a message of this producer.
    Envelope,
    /// A value does not fit its column.
    Value,
    /// Its schema is unknown, invalid or of an unsupported kind.
    Schema,
    /// It is past a limit of size, nesting or column count.
    Limit,
}

#[derive(Clone, Debug)]
pub enum Need {
    /// Fetch it from the registry, and answer with `Fact::Schema`.
    Schema(SchemaQuery),
    /// Answer with `Fact::Table`, or `Fact::NoTable` if it does not exist.
    Table(String),
    /// Store `to` if the table still is `from`. Either way, answer with the table as it then stands.
    Growth {
        from: Option<Arc<Table>>,
        to: Arc<Table>,
    },
    /// Store this Qlik metadata under each of its keys, and answer with `Fact::QlikMetadata`.
    StoreQlikMetadata(Arc<QlikMetadata>),
    /// Answer with `Fact::QlikMetadata`, or `Fact::NoQlikMetadata`. Without it a `required` message cannot be read,
    /// and any other has no column types.
    QlikMetadata { key: String, required: bool },
}

/// Facts are cheap to clone, so that one answer can serve many normalizers.
#[derive(Clone, Debug)]
pub enum Fact {
    /// `None` when the registry says for certain that there is no such schema.
    Schema(SchemaId, MessagePart, Option<Arc<RegisteredSchema>>),
    NoRegistry,
    Table(Arc<Table>),
    NoTable(String),
    QlikMetadata(Arc<QlikMetadata>),
    NoQlikMetadata(String),
}

#[derive(Clone, Debug)]
pub struct SchemaQuery {
    pub id: SchemaId,
    pub part: MessagePart,
    /// The subject that the topic's name gives. One id may be another schema under another subject.
    pub subject: Option<String>,
    /// If it is not, `Fact::NoRegistry` is an answer too.
    pub is_required: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SchemaId {
    Id(u32),
    Guid(uuid::Uuid),
    /// Apicurio's id of one version of a schema.
    Global(u64),
    /// Apicurio's id of a schema's text.
    Content(u64),
    /// One of those two, where the message does not say which.
    Long(u64),
}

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

/// One Qlik metadata message.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct QlikMetadata {
    /// What data messages may look it up by. Under one key, later metadata replaces earlier.
    pub keys: Vec<String>,
    pub json: String,
}

impl Reason {
    pub const ALL: [Self; 5] = [
        Self::Malformed,
        Self::Envelope,
        Self::Value,
        Self::Schema,
        Self::Limit,
    ];

    pub const fn label(self) -> &'static str {
        match self {
            Self::Malformed => "malformed",
            Self::Envelope => "envelope",
            Self::Value => "value",
            Self::Schema => "schema",
            Self::Limit => "limit",
        }
    }

    #[cold]
    pub(super) fn because(self, detail: impl Into<String>) -> Box<NormalizeError> {
        Box::new(NormalizeError::Reject(Rejection {
            reason: self,
            column: None,
            detail: detail.into(),
        }))
    }
}

impl From<Need> for Box<NormalizeError> {
    #[cold]
    fn from(need: Need) -> Self {
        Self::new(NormalizeError::Need(need))
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.column {
            Some(column) => write!(f, "column {column}: {}", self.detail),
            None => f.write_str(&self.detail),
        }
    }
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
