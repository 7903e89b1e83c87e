//! The keys of a `[[stream]]`.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use serde::Deserialize;
use wildmatch::WildMatch;

use crate::error::{ErrorKind, OrKind};
use crate::lake::format::{Codec, FileFormat, FormatKind, JsonStyle};
use crate::lake::{LayoutSettings, Partitioning, Roll};
use crate::lists::one_or_many;
use crate::normalize;
use crate::normalize::{ColumnSettings, InputKind, Nested, Zone};
use crate::storage::HdfsSettings;
use crate::table::Unit;

/// The keys of a table's layout stay `None` unless given, so that a writer can inherit the table's own.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StreamSettings {
    #[serde(default, deserialize_with = "one_or_many")]
    pub topics: Vec<String>,
    pub input: InputKind,
    pub table: Option<String>,
    pub format: Option<FormatKind>,
    pub json_style: Option<JsonStyle>,
    pub codec: Option<Codec>,
    pub partition_by: Option<Partitioning>,
    #[serde(default)]
    pub roll: Roll,
    #[serde(
        default,
        with = "jiff::fmt::serde::unsigned_duration::friendly::compact::optional"
    )]
    pub idle_after: Option<Duration>,
    pub schema: Option<String>,
    pub metadata: Option<String>,
    pub source_time_zone: Option<Zone>,
    #[serde(default, deserialize_with = "one_or_many")]
    pub key: Vec<String>,
    pub meta: Option<bool>,
    #[serde(default)]
    pub columns: BTreeMap<String, ColumnSettings>,
    pub timestamps: Option<Unit>,
    #[serde(default)]
    pub nested: Nested,
    pub unavailable_value: Option<String>,
    pub entity_set: Option<String>,
    /// Where the stream was written, for errors.
    #[serde(skip)]
    pub place: String,
    /// How to reach the HDFS that `schema` or `metadata` names.
    #[serde(skip)]
    pub hdfs: HdfsSettings,
}

impl StreamSettings {
    /// The stream that reads `topic`: the first to name it, else the first with a glob that matches.
    pub fn reader_of(streams: &[Self], topic: &str) -> Option<usize> {
        let first = |test: fn(&str, &str) -> bool| {
            streams
                .iter()
                .position(|stream| stream.topics.iter().any(|pattern| test(pattern, topic)))
        };
        first(|name, topic| name == topic)
            .or_else(|| first(|glob, topic| WildMatch::new(glob).matches(topic)))
    }

    pub fn layout(&self) -> LayoutSettings {
        let Self {
            format,
            codec,
            json_style,
            ..
        } = *self;
        LayoutSettings {
            format,
            codec,
            json_style,
            partition_by: self.partition_by.clone(),
        }
    }

    /// The encoding that the keys ask for, with `default` as the format if they name none.
    pub fn file_format(&self, default: FormatKind) -> anyhow::Result<FileFormat> {
        FileFormat::new(
            self.format.unwrap_or(default),
            self.codec,
            self.json_style.unwrap_or_default(),
        )
        .with_context(|| self.place.clone())
        .or_kind(ErrorKind::Settings)
    }

    /// The normalizer's share, still without the content of `schema` and `metadata`.
    pub fn normalizing(&self) -> normalize::Settings {
        let defaults = normalize::Settings::new(self.input);
        normalize::Settings {
            table: self.table.clone(),
            source_time_zone: self.source_time_zone.clone(),
            key: self.key.clone(),
            meta: self.meta.unwrap_or(defaults.meta),
            columns: self.columns.clone(),
            timestamps: self.timestamps.unwrap_or(defaults.timestamps),
            nested: self.nested,
            unavailable_value: self.unavailable_value.clone(),
            entity_set: self.entity_set.clone(),
            ..defaults
        }
    }
}
