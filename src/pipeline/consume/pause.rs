//! The one type by which a failure travels from where it is met to the topic's state machine.

use crate::error::{Error, ErrorKind, Service};
use crate::telemetry::Cause;

/// A failure that has stopped the reading of a topic. Its kind decides whether the topic is tried again, stays paused or
/// ends the process. The text is for an operator, and names the way out.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub(crate) struct Pause {
    pub kind: PauseKind,
    pub text: String,
}

/// What paused a topic, which decides how the pause can end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PauseKind {
    /// An error that was not retried where it arose.
    Error(ErrorKind),
    /// Too many messages in a row became dead letters.
    Rejections,
    /// Kafka has deleted messages that had not landed.
    Retention,
    /// The topic was made again, or a partition has lost messages that had landed.
    Recreated,
    /// A batch of messages cannot be read from Kafka.
    Corrupt,
}

impl Pause {
    pub(crate) fn new(kind: impl Into<PauseKind>, text: impl Into<String>) -> Self {
        Self {
            kind: kind.into(),
            text: text.into(),
        }
    }

    /// The error with which the process ends, if this pause ends it.
    pub(crate) fn into_error(self, topic: &str) -> anyhow::Error {
        let error = anyhow::anyhow!("topic {topic}: {}", self.text);
        match self.kind {
            PauseKind::Error(ErrorKind::Settings | ErrorKind::Conflict) => {
                ErrorKind::Settings.wrap(error)
            }
            _ => error,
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
        match error.downcast::<Self>() {
            Ok(pause) => pause,
            Err(error) => Self::new(ErrorKind::of(&error), format!("{error:#}")),
        }
    }
}

impl PauseKind {
    /// Whether opening the topic again cannot show that the pause is over. Such a pause lasts until `lakefeed offsets`
    /// moves the topic, or the member restarts with other settings.
    pub(crate) fn is_lasting(self) -> bool {
        matches!(
            self,
            Self::Error(ErrorKind::Settings) | Self::Rejections | Self::Corrupt
        )
    }

    /// Whether the settings contradict the lake, which ends the process.
    pub(crate) fn is_conflict(self) -> bool {
        self == Self::Error(ErrorKind::Conflict)
    }

    /// Whether writing has failed. That says nothing about the topic, so it is not recorded in the topic's log.
    pub(crate) fn is_storage_failure(self) -> bool {
        matches!(
            self,
            Self::Error(
                ErrorKind::Unavailable(Service::Lake | Service::Metastore)
                    | ErrorKind::StorageRefused
                    | ErrorKind::SpillFailed
            )
        )
    }

    /// The label in metrics and logs.
    pub(crate) fn cause(self) -> Cause {
        match self {
            Self::Error(kind) => kind.into(),
            Self::Rejections => Cause::Rejections,
            Self::Retention => Cause::Retention,
            Self::Recreated => Cause::Recreated,
            Self::Corrupt => Cause::Corrupt,
        }
    }
}

impl From<ErrorKind> for PauseKind {
    fn from(kind: ErrorKind) -> Self {
        Self::Error(kind)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fault_of_the_settings_is_blamed_on_the_schema() {
        let cause = |error: anyhow::Error| Pause::from(error).kind.cause();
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
