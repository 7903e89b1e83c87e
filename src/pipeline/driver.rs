//! Normalizes one message, fetching whatever it needs.

use super::Resolver;
use crate::normalize::{Message, NormalizeError, Normalizer, PartitionMemory, Rejection, Rows};

/// A normalizer that meets its own needs, for commands that may wait.
pub struct ResolvingNormalizer {
    pub normalizer: Normalizer,
    pub needs: std::sync::Arc<Resolver>,
}

pub enum MessageOutcome<'a> {
    Rows(&'a Rows),
    Rejected(Rejection),
    /// The topic would pause here.
    Halt(String),
}

impl ResolvingNormalizer {
    pub async fn translate<T>(
        &mut self,
        message: &Message<'_>,
        memory: &mut PartitionMemory,
        take: impl FnOnce(MessageOutcome<'_>) -> T,
    ) -> anyhow::Result<T> {
        loop {
            let need = match self
                .normalizer
                .normalize(message, Some(memory))
                .map_err(|stop| *stop)
            {
                Ok(rows) => return Ok(take(MessageOutcome::Rows(rows))),
                Err(NormalizeError::Reject(rejection)) => {
                    return Ok(take(MessageOutcome::Rejected(rejection)));
                }
                Err(NormalizeError::Incompatible(text)) => {
                    return Ok(take(MessageOutcome::Incompatible(text)));
                }
                Err(NormalizeError::Need(need)) => need,
            };
            self.normalizer
                .learn(self.needs.resolve_with_retries(&need).await?);
        }
    }
}
