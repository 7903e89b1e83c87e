//! When to try again, and when to stop and tell someone.

use crate::error::{Error, ErrorKind, Service};
use crate::telemetry::Cause;

/// Why a topic cannot go on. The text names the way out.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub struct Pause {
    pub cause: Cause,
    pub text: String,
    /// The settings contradict the lake, which ends the process.
    pub is_conflict: bool,
}

impl Pause {
    pub fn new(cause: Cause, text: impl Into<String>) -> Self {
        Self {
            cause,
            text: text.into(),
            is_conflict: false,
        }
    }

    pub fn into_error(self, topic: &str) -> anyhow::Error {
        let error = anyhow::anyhow!("topic {topic}: {}", self.text);
        if self.cause == Cause::Schema {
            ErrorKind::Settings.wrap(error)
        } else {
            error
        }
    }
}

impl From<Error> for Pause {
    fn from(error: Error) -> Self {
        Self::from(anyhow::Error::new(error))
    }
}

impl From<anyhow::Error> for Pause {
    fn from(error: anyhow::Error) -> Self {
        let error = match error.downcast::<Self>() {
            Ok(pause) => return pause,
            Err(error) => error,
        };
        let kind = ErrorKind::of(&error);
        Self {
            cause: cause_of(kind),
            text: format!("{error:#}"),
            is_conflict: kind == ErrorKind::Conflict,
        }
    }
}

pub fn cause_of(kind: ErrorKind) -> Cause {
    match kind {
        ErrorKind::Unavailable(Service::Kafka) => Cause::Kafka,
        ErrorKind::Unavailable(Service::Registry | Service::Http) => Cause::Registry,
        ErrorKind::Unavailable(Service::Lake | Service::Metastore)
        | ErrorKind::StorageRefused
        | ErrorKind::SpillFailed => Cause::Lake,
        ErrorKind::Settings | ErrorKind::Conflict => Cause::Schema,
        ErrorKind::DamagedState => Cause::State,
        ErrorKind::Usage | ErrorKind::Rejected | ErrorKind::Other => Cause::Internal,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fault_of_the_settings_is_blamed_on_the_schema() {
        let cause = |error: anyhow::Error| Pause::from(error).cause;
        assert_eq!(
            cause(ErrorKind::Settings.because("set `registry.url`")),
            Cause::Schema
        );
        assert_eq!(cause(anyhow::anyhow!("a thread has gone")), Cause::Internal);
        assert_eq!(
            cause(Error::bug("a row is cut short").into()),
            Cause::Internal
        );
        assert_eq!(
            cause(ErrorKind::DamagedState.because("it has no head")),
            Cause::State
        );
    }
}
