//! Turns the names of pipelines, topics and tables into names of directories under `_state`, and back.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::error::Result;
use crate::storage::{Location, found};

/// Escapes any text so that it is one name in a path. The result never starts with `~`, which marks an unfinished draft.
pub(crate) fn state_name(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'_').remove(b'-');
    let escaped = if matches!(text, "." | "..") {
        NON_ALPHANUMERIC
    } else {
        ESCAPED
    };
    utf8_percent_encode(text, escaped).to_string()
}

/// A name of fixed length for a text of any length. It is stored, so it must never change.
pub(crate) fn hashed_name(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_hex()[..32].to_owned()
}

/// Lists the finished directories in `directory`, and returns the texts that they are named after, in order.
pub(super) async fn list_state_names(directory: &Location) -> Result<Vec<String>> {
    let mut names: Vec<String> = found(directory.list().await)?
        .unwrap_or_default()
        .iter()
        .filter(|entry| entry.is_directory && !entry.name.starts_with('~'))
        .map(|entry| percent_decode_str(&entry.name).decode_utf8_lossy().into())
        .collect();
    names.sort_unstable();
    Ok(names)
}
