//! The ways in which a message can fail to give its rows.

use std::fmt;

use super::Need;

/// Why a message gave no rows. Each variant asks for another reaction.
#[derive(Debug)]
pub enum NormalizeError {
    /// The message is bad. Make it a dead letter, and go on.
    Reject(Rejection),
    /// Something is missing. Meet the need, `learn` the fact, and pass the same message again.
    Need(Need),
    /// The source and the table or the settings disagree, so nothing can land until the settings change. The text names
    /// the cause and the way out.
    Incompatible(String),
}

/// What is wrong with a bad message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub reason: Reason,
    pub column: Option<String>,
    /// It is safe to log, because it never quotes a value.
    pub detail: String,
}

/// The kind of a [`Rejection`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    /// The message is not JSON, XML or Avro, or is cut off.
    Malformed,
    /// The message is well formed, but not one that this producer sends.
    Envelope,
    /// A value does not fit its column.
    Value,
    /// Its schema is unknown, invalid or of an unsupported kind.
    Schema,
    /// It is past a limit of size, nesting or column count.
    Limit,
}

impl NormalizeError {
    #[cold]
    pub(super) fn incompatible(text: String) -> Box<Self> {
        Box::new(Self::Incompatible(text))
    }
}

impl Reason {
    pub const ALL: [Self; 5] = [
        Self::Malformed,
        Self::Envelope,
        Self::Value,
        Self::Schema,
        Self::Limit,
    ];

    /// The name in metrics and messages.
    pub fn label(self) -> &'static str {
        self.into()
    }

    /// A rejection of the whole message for this reason.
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
