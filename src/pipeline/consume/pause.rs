//! When to try again, and when to stop and tell someone.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::exit::Exit;
use crate::lake;
use crate::pipeline::exit_of;
use crate::pipeline::needs::backoff;
use crate::telemetry::{Cause, Trouble, Watch};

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
        Self { cause, text: text.into(), is_conflict: false }
    }

    pub fn into_error(self, topic: &str) -> anyhow::Error {
        let error = anyhow::anyhow!("topic {topic}: {}", self.text);
        if self.cause == Cause::Schema { Exit::Settings.wrap(error) } else { error }
    }
}

impl From<lake::Error> for Pause {
    fn from(error: lake::Error) -> Self {
        Self::from(anyhow::Error::new(error))
    }
}

impl From<anyhow::Error> for Pause {
    fn from(error: anyhow::Error) -> Self {
        let error = match error.downcast::<Self>() {
            Ok(pause) => return pause,
            Err(error) => error,
        };
        let (cause, is_conflict) = match error.downcast_ref::<lake::Error>() {
            Some(lake::Error::Conflict(_)) => (Cause::Schema, true),
            Some(lake::Error::Unfit(_)) => (Cause::Schema, false),
            Some(error) if error.is_transient() => (Cause::Lake, false),
            Some(lake::Error::State(_)) => (Cause::State, false),
            None if exit_of(&error) == Some(Exit::Settings) => (Cause::Schema, false),
            _ => (Cause::Internal, false),
        };
        Self { cause, text: format!("{error:#}"), is_conflict }
    }
}

/// Waits that double from one failure to the next.
pub struct Delays {
    builder: ExponentialBuilder,
    delays: ExponentialBackoff,
}

impl Delays {
    pub fn new(first: Duration, longest: Duration) -> Self {
        let builder = ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).without_max_times();
        Self { builder, delays: builder.build() }
    }

    pub fn next(&mut self) -> Duration {
        self.delays.next().unwrap_or_default()
    }

    pub fn reset(&mut self) {
        self.delays = self.builder.build();
    }
}

/// The attempts at one step. Until one succeeds, the board shows why the last one failed.
pub struct Attempts {
    trouble: Trouble,
    /// Who to blame for an outage that is not the lake's.
    service: Cause,
    /// A run with an end waits for outages only, and not for someone to mend a permission.
    has_end: bool,
    delays: ExponentialBackoff,
    /// Renewed by each failure: whoever is told of an outage is not stuck.
    watch: Watch,
}

impl Attempts {
    pub fn new(trouble: Trouble, service: Cause, has_end: bool, watch: Watch) -> Self {
        Self { trouble, service, has_end, delays: backoff().build(), watch }
    }

    /// The value, or `None` once it is time for the next attempt.
    pub async fn judge<T>(&mut self, result: Result<T, impl Into<anyhow::Error>>) -> Result<Option<T>, Pause> {
        let error = match result {
            Ok(value) => {
                self.trouble.clear();
                return Ok(Some(value));
            }
            Err(error) => error.into(),
        };
        let of_lake = error.downcast_ref::<lake::Error>();
        let may_be_mended = !self.has_end && of_lake.is_some_and(lake::Error::is_transient);
        if !may_be_mended && exit_of(&error) != Some(Exit::Unreachable) {
            return Err(error.into());
        }
        self.trouble.report(if of_lake.is_some() { Cause::Lake } else { self.service }, &error);
        self.watch.renew();
        tokio::time::sleep(self.delays.next().unwrap_or_default()).await;
        Ok(None)
    }
}

/// Awaits `$attempt` again and again, until it succeeds or must pause. A closure could not lend it a `&mut`.
macro_rules! persist {
    ($attempts:expr, $attempt:expr) => {{
        let mut attempts = $attempts;
        loop {
            if let Some(outcome) = attempts.judge($attempt.await).await.transpose() {
                break outcome;
            }
        }
    }};
}
pub(super) use persist;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fault_of_the_settings_is_blamed_on_the_schema() {
        let cause = |error: anyhow::Error| Pause::from(error).cause;
        assert_eq!(cause(Exit::Settings.because("set `registry.url`")), Cause::Schema);
        assert_eq!(cause(anyhow::anyhow!("a thread has gone")), Cause::Internal);
        assert_eq!(cause(lake::Error::Internal("a row is cut short".into()).into()), Cause::Internal);
        assert_eq!(cause(lake::Error::State("it has no head".into()).into()), Cause::State);
    }
}
