//! What a converter asks of the place that its rows go to.

use super::RunStats;
use crate::normalize::{Message, Rejection, Rows};

/// Where the rows of a [`Converter`](super::Converter) go.
///
/// Many threads at once each gather the output of one chunk, with `add`, `reject` and `seal`. A chunk may be converted
/// again, so those calls must change nothing but that output. Only `accept` makes it count.
pub(crate) trait ChunkSink: Sync {
    /// The output of one chunk, or of its part up to a change of a table. It may be dropped unused.
    type ChunkOutput: Default;

    /// If a message only links to some of its content, fetches that, and returns the bytes to read in its place.
    fn complete(&self, _message: &[u8]) -> anyhow::Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// Takes all the rows of a message, or returns why it takes none.
    fn add(&self, output: &mut Self::ChunkOutput, rows: &Rows)
    -> anyhow::Result<Option<Rejection>>;

    /// Takes a message that was rejected. `place` is its file and its position there.
    fn reject(&self, _: &mut Self::ChunkOutput, _: &Message<'_>, _place: &str, _: &Rejection) {}

    /// Is called when an output is complete. It is the last chance to work on it alongside other threads.
    fn seal(&self, _: &mut Self::ChunkOutput) -> anyhow::Result<()> {
        Ok(())
    }

    /// Takes a sealed output. They arrive one at a time, in the order of the input.
    fn accept(&self, output: Self::ChunkOutput) -> anyhow::Result<()>;

    /// Is called when the input at `index` has been read to its end, and all its outputs have been accepted.
    fn end_input(&self, _index: usize, _: &RunStats, _next_message: i64) -> anyhow::Result<()> {
        Ok(())
    }
}
