//! Converts files to an output that is not a lake: a stream of lines, or one file.

use super::{ChunkSink, Converter, Inputs, NOT_A_TABLE, RunStats};

/// Converts all of `inputs` into `sink`.
///
/// With `complete_at`, the inputs are a whole table as of that time, so a truncate row follows them. It is left out if
/// anything was rejected, since it would retire the rejected rows too.
pub(crate) fn export(
    converter: &mut Converter,
    inputs: &Inputs,
    sink: &impl ChunkSink,
    complete_at: Option<i64>,
) -> anyhow::Result<RunStats> {
    let mut stats = converter.run(inputs, sink)?;
    converter.warn_of_unmatched_columns();
    match (complete_at, stats.rejected) {
        (None, _) => {}
        (Some(_), 0) if !stats.shows_a_table() => anyhow::bail!(NOT_A_TABLE),
        (Some(time), 0) => stats += converter.truncate(time, sink)?,
        (Some(_), _) => tracing::warn!("the extract had rejections, so it is not marked complete"),
    }
    Ok(stats)
}
