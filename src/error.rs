//! Errors whose kind says how to react, and the one way to retry.
//!
//! The code that meets a fault chooses its [`ErrorKind`]. Callers add context with `anyhow`, and whoever must decide
//! what to do asks [`ErrorKind::of`].

use std::fmt::Display;
use std::io;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::Instant;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// What the caller should do about an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// A service gave no answer, or asked us to come back later. Try again.
    Unavailable(Service),
    /// The storage answered and refused, as with a full quota or a wrong permission. A member waits for someone
    /// to mend that. A command that has an end fails.
    StorageRefused,
    /// Open files cannot be written to the spill directory. A member goes on with smaller files.
    SpillFailed,
    /// Nothing can land until the settings change. A member pauses the one topic that is affected, or ends if it is
    /// still starting.
    Settings,
    /// The settings contradict what a table has recorded. The process ends.
    Conflict,
    /// The command line is wrong.
    Usage,
    /// Some input was rejected, and the rest was written.
    Rejected,
    /// `_state` is gone, damaged or from a later release. A person must look at it.
    DamagedState,
    /// Nothing more is known, and trying again at once will not help.
    Other,
}

/// A server that lakefeed depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Kafka,
    Lake,
    Registry,
    Metastore,
    /// An OData service, or a web server that holds a schema.
    Http,
}

/// An error together with its kind.
#[derive(Debug, thiserror::Error)]
#[error("{cause:#}")]
pub struct Error {
    kind: ErrorKind,
    cause: anyhow::Error,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self {
            kind,
            cause: anyhow::anyhow!("{message}"),
        }
    }

    /// Reports that a rule of lakefeed's own code was broken.
    pub fn bug(message: impl Display) -> Self {
        Self::new(
            ErrorKind::Other,
            format_args!("{message}; this is a bug in lakefeed"),
        )
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl ErrorKind {
    /// Makes an error of this kind from a message.
    pub fn because(self, message: impl Display) -> anyhow::Error {
        Error::new(self, message).into()
    }

    /// Gives `error` this kind, unless it has one already, since the code nearest to the fault knows best.
    ///
    /// A refusal of the storage is the exception. Only the caller knows whether the path came from the settings.
    pub fn wrap(self, error: impl Into<anyhow::Error>) -> anyhow::Error {
        let cause = error.into();
        match Self::of(&cause) {
            Self::Other | Self::StorageRefused => Error { kind: self, cause }.into(),
            _ => cause,
        }
    }

    /// The kind that was chosen for `error`, under any context that was added since.
    pub fn of(error: &anyhow::Error) -> Self {
        let typed = error
            .chain()
            .find_map(|cause| match cause.downcast_ref::<io::Error>() {
                // An `io::Error` leaves the error that it wraps out of the chain.
                Some(wrapper) => wrapper.get_ref()?.downcast_ref::<Error>(),
                None => cause.downcast_ref::<Error>(),
            });
        typed.map_or(Self::Other, Error::kind)
    }
}

/// Gives the error of a `Result` a kind, as [`ErrorKind::wrap`] does.
pub(crate) trait OrKind<T> {
    fn or_kind(self, kind: ErrorKind) -> anyhow::Result<T>;
}

impl<T, E: Into<anyhow::Error>> OrKind<T> for Result<T, E> {
    fn or_kind(self, kind: ErrorKind) -> anyhow::Result<T> {
        self.map_err(|error| kind.wrap(error))
    }
}

/// Waits that double from one failure to the next, with some jitter so that members do not retry in step.
#[derive(Debug)]
pub(crate) struct Backoff {
    builder: ExponentialBuilder,
    delays: ExponentialBackoff,
}

impl Backoff {
    /// Each delay is from one to two times its base. The base starts at `first`, and doubles up to `longest`.
    pub(crate) fn new(first: Duration, longest: Duration) -> Self {
        Self::from_builder(Self::doubling(first, longest).with_jitter())
    }

    /// Has exact delays, for a caller that relies on what they add up to.
    pub(crate) fn without_jitter(first: Duration, longest: Duration) -> Self {
        Self::from_builder(Self::doubling(first, longest))
    }

    fn doubling(first: Duration, longest: Duration) -> ExponentialBuilder {
        ExponentialBuilder::new()
            .with_min_delay(first)
            .with_max_delay(longest)
            .without_max_times()
    }

    fn from_builder(builder: ExponentialBuilder) -> Self {
        Self {
            builder,
            delays: builder.build(),
        }
    }

    pub(crate) fn next_delay(&mut self) -> Duration {
        self.delays.next().unwrap_or_default()
    }

    /// Starts again from the first delay, after a success.
    pub(crate) fn reset(&mut self) {
        self.delays = self.builder.build();
    }
}

/// How long to go on trying.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RetryPolicy {
    /// Wait for an unavailable service, but no longer than this.
    UpTo(Duration),
    /// Wait for an unavailable service without limit.
    WhileUnavailable,
    /// Also wait for someone to mend the lake's quota or permissions, or the spill directory.
    UntilMended,
}

impl RetryPolicy {
    /// The policy of every command but `run`.
    pub(crate) const COMMAND: Self = Self::UpTo(Duration::from_secs(30));
}

/// The attempts at one step. It decides whether there is another, and when.
#[derive(Debug)]
pub(crate) struct Retry {
    policy: RetryPolicy,
    started: Instant,
    backoff: Backoff,
}

impl Retry {
    pub(crate) fn new(policy: RetryPolicy) -> Self {
        // The longest delay is short, so that work resumes within seconds of a recovery.
        let backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
        Self {
            policy,
            started: Instant::now(),
            backoff,
        }
    }

    /// How long to wait before the next attempt, or `None` if an error of this kind is final.
    pub(crate) fn delay_after(&mut self, kind: ErrorKind) -> Option<Duration> {
        let is_unavailable = matches!(kind, ErrorKind::Unavailable(_));
        let goes_on = match self.policy {
            RetryPolicy::UpTo(limit) => is_unavailable && self.started.elapsed() < limit,
            RetryPolicy::WhileUnavailable => is_unavailable,
            RetryPolicy::UntilMended => {
                is_unavailable || matches!(kind, ErrorKind::StorageRefused | ErrorKind::SpillFailed)
            }
        };
        goes_on.then(|| self.backoff.next_delay())
    }

    /// Waits until the next attempt is due, or gives the error back if it is final.
    pub(crate) async fn wait(&mut self, error: impl Into<anyhow::Error>) -> anyhow::Result<()> {
        let error = error.into();
        let Some(delay) = self.delay_after(ErrorKind::of(&error)) else {
            return Err(error);
        };
        tracing::warn!("waiting: {error:#}");
        tokio::time::sleep(delay).await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LAKE_IS_DOWN: ErrorKind = ErrorKind::Unavailable(Service::Lake);

    #[test]
    fn the_innermost_kind_survives_context() {
        let error = ErrorKind::Settings.wrap(
            LAKE_IS_DOWN
                .because("no answer")
                .context("reading the schema"),
        );
        assert_eq!(ErrorKind::of(&error), LAKE_IS_DOWN);
        assert_eq!(format!("{error:#}"), "reading the schema: no answer");
    }

    #[test]
    fn a_kind_survives_a_reader() {
        let error = io::Error::other(Error::new(LAKE_IS_DOWN, "no answer"));
        assert_eq!(ErrorKind::of(&error.into()), LAKE_IS_DOWN);
    }

    #[tokio::test(start_paused = true)]
    async fn a_policy_decides_which_kinds_are_retried_and_for_how_long() {
        let mut command = Retry::new(RetryPolicy::COMMAND);
        let mut member = Retry::new(RetryPolicy::UntilMended);
        assert!(command.delay_after(LAKE_IS_DOWN).is_some());
        assert!(command.delay_after(ErrorKind::StorageRefused).is_none());
        tokio::time::advance(Duration::from_secs(31)).await;
        assert!(command.delay_after(LAKE_IS_DOWN).is_none());
        assert!(member.delay_after(ErrorKind::StorageRefused).is_some());
        assert!(member.delay_after(ErrorKind::Settings).is_none());
    }
}
