//! When to try again, and when to stop and tell someone.

use backon::BackoffBuilder;

use crate::exit::Exit;
use crate::lake;
use crate::pipeline::exit_of;
use crate::pipeline::needs::backoff;
use crate::telemetry::{Cause, Trouble};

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
            Some(_) => (Cause::State, false),
            None => (Cause::Schema, false),
        };
        Self { cause, text: format!("{error:#}"), is_conflict }
    }
}

/// The attempts at one step. Until one succeeds, the board shows why the last one failed.
pub struct Attempts {
    trouble: Trouble,
    /// Who to blame for an outage that is not the lake's.
    service: Cause,
    /// A run with an end waits for outages only, and not for someone to mend a permission.
    has_end: bool,
    delays: backon::ExponentialBackoff,
}

impl Attempts {
    pub fn new(trouble: Trouble, service: Cause, has_end: bool) -> Self {
        Self { trouble, service, has_end, delays: backoff().build() }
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
