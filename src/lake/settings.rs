//! The settings of the `[lake]` table, and those that say when files roll.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::storage::HdfsSettings;

/// Where the lake is, and what a process may use while it fills files for it.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// An `hdfs://` URL or a local directory.
    pub url: String,
    /// What all open files together may hold in memory. The rest is spilled.
    #[serde(default = "default_memory", deserialize_with = "size")]
    pub memory: ByteSize,
    /// The directory that open files spill to. The default is the system's temporary directory.
    pub spill_dir: Option<PathBuf>,
    #[serde(default)]
    pub hdfs: HdfsSettings,
}

/// When open files are closed and committed: once one of them has reached `size`, or their first message is `age` old.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a table like { size = \"128MiB\", age = \"5m\" }"
)]
pub(crate) struct Roll {
    #[serde(deserialize_with = "size")]
    pub size: ByteSize,
    #[serde(with = "jiff::fmt::serde::unsigned_duration::friendly::compact::required")]
    pub age: Duration,
}

impl Settings {
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            memory: default_memory(),
            spill_dir: None,
            hdfs: HdfsSettings::default(),
        }
    }
}

impl Default for Roll {
    fn default() -> Self {
        Self {
            size: ByteSize::mib(128),
            age: Duration::from_secs(300),
        }
    }
}

fn default_memory() -> ByteSize {
    ByteSize::mib(32)
}

/// Reads a size. Its unit is required, because whoever writes 128 does not mean bytes.
fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ByteSize, D::Error> {
    let text = String::deserialize(deserializer)
        .ok()
        .filter(|text| text.ends_with(char::is_alphabetic));
    text.and_then(|text| text.parse().ok())
        .ok_or_else(|| D::Error::custom("write a size with its unit, like \"128MiB\""))
}
