//! Normalizes one message, fetching whatever it needs.

use super::Needs;
use crate::normalize::{Message, NormalizeError, Normalizer, PartitionMemory, Rejection, Rows};

/// A normalizer that meets its own needs, for commands that may wait.
pub struct Translator {
    pub normalizer: Normalizer,
    pub needs: std::sync::Arc<Needs>,
}

pub enum Verdict<'a> {
    Rows(&'a Rows),
    Rejected(Rejection),
    /// The topic would pause here.
    Halt(String),
}

impl Translator {
    pub async fn translate<T>(
        &mut self,
        message: &Message<'_>,
        memory: &mut PartitionMemory,
        take: impl FnOnce(Verdict<'_>) -> T,
    ) -> anyhow::Result<T> {
        loop {
            let need = match self
                .normalizer
                .normalize(message, Some(memory))
                .map_err(|stop| *stop)
            {
                Ok(rows) => return Ok(take(Verdict::Rows(rows))),
                Err(NormalizeError::Reject(rejection)) => {
                    return Ok(take(Verdict::Rejected(rejection)));
                }
                Err(NormalizeError::Incompatible(text)) => return Ok(take(Verdict::Halt(text))),
                Err(NormalizeError::Need(need)) => need,
            };
            self.normalizer
                .learn(self.needs.meet_patiently(&need).await?);
        }
    }
}
