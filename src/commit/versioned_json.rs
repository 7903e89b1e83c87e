//! Stored JSON that carries a format version, so that a release refuses what a later one has written.

use std::fmt::Display;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, Result};

/// Prints `value` as one line of JSON, with its newline.
pub(crate) fn to_line(value: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).expect("stored types have text or numbers for keys");
    line.push(b'\n');
    line
}

/// Reads an object whose `version` is at most `latest`. Errors name `place` as where the bytes came from.
pub(crate) fn parse<T: DeserializeOwned>(
    bytes: &[u8],
    latest: u32,
    place: &dyn Display,
) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    // The message gives only the position, since serde's own message can quote a value.
    let damaged = |error: serde_json::Error| {
        Error::new(
            ErrorKind::DamagedState,
            format!("{place} is damaged at byte {}", error.column()),
        )
    };
    let Versioned { version } = serde_json::from_slice(bytes).map_err(damaged)?;
    if version > latest {
        return Err(Error::new(
            ErrorKind::DamagedState,
            format!(
                "{place} has format version {version}, and this release knows only up to {latest}; upgrade lakefeed"
            ),
        ));
    }
    serde_json::from_slice(bytes).map_err(damaged)
}
