//! The loop that takes one message to its outcome: normalize it, resolve what the normalizer lacks, and repeat.
//!
//! The normalizer does no I/O. When it lacks a schema or a table, it stops with a [`Need`], and must be given the same
//! message again once it has learned the answer. Commands differ only in how they get that answer.

use std::sync::Arc;

use tokio::runtime::Handle;

use super::Resolver;
use crate::normalize::{
    Message, Need, NormalizeError, Normalizer, PartitionMemory, Rejection, Rows,
};

/// What became of a message, once the normalizer had all that it needed.
pub(crate) enum MessageOutcome<'a> {
    Rows(&'a Rows),
    /// The message is bad, and becomes a dead letter.
    Rejected(Rejection),
    /// Nothing can land until the settings change. The text names the cause and the way out.
    Incompatible(String),
}

/// Repeats `attempt`, which normalizes one message, until it ends with something other than a need.
///
/// `resolve` is given each need, and must teach the normalizer the answer or fail. A caller that cannot wait where it
/// stands fails with the need itself, resolves it elsewhere, and then passes the same message again.
#[inline]
pub(crate) fn normalize_resolving<E>(
    normalizer: &mut Normalizer,
    mut attempt: impl FnMut(&mut Normalizer) -> Result<&Rows, Box<NormalizeError>>,
    mut resolve: impl FnMut(&mut Normalizer, Need) -> Result<(), E>,
) -> Result<MessageOutcome<'_>, E> {
    while let Err(stop) = attempt(normalizer) {
        match *stop {
            NormalizeError::Need(need) => resolve(normalizer, need)?,
            NormalizeError::Reject(rejection) => return Ok(MessageOutcome::Rejected(rejection)),
            NormalizeError::Incompatible(text) => return Ok(MessageOutcome::Incompatible(text)),
        }
    }
    Ok(MessageOutcome::Rows(normalizer.rows()))
}

/// A normalizer together with the resolver of its needs, for commands that may block their thread.
pub(crate) struct ResolvingNormalizer {
    pub normalizer: Normalizer,
    pub resolver: Arc<Resolver>,
}

impl ResolvingNormalizer {
    /// Call this inside the runtime. It blocks its thread while a need is resolved.
    pub(crate) fn normalize(
        &mut self,
        message: &Message<'_>,
        memory: &mut PartitionMemory,
    ) -> anyhow::Result<MessageOutcome<'_>> {
        normalize_resolving(
            &mut self.normalizer,
            |normalizer| normalizer.normalize(message, Some(memory)),
            |normalizer, need| {
                let fact = self.resolver.resolve_with_retries(&need);
                let fact = tokio::task::block_in_place(|| Handle::current().block_on(fact))?;
                normalizer.learn(fact);
                Ok(())
            },
        )
    }
}
