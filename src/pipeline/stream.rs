//! The keys of a `[[stream]]` in the settings, and the parts of them that the normalizer and the lake are given.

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

/// How to read a group of topics or files, and how to write their tables.
///
/// The keys of a table's layout stay `None` unless given, so that a writer can inherit the table's own.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StreamSettings {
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
    /// Where in the settings the stream stands, for errors to name.
    #[serde(skip)]
    pub place: String,
    /// How to reach the HDFS that `schema` or `metadata` names.
    #[serde(skip)]
    pub hdfs: HdfsSettings,
}

impl StreamSettings {
    /// The index of the stream that reads `topic`: the first to name it, else the first with a glob that matches.
    pub(crate) fn reader_of(streams: &[Self], topic: &str) -> Option<usize> {
        let first = |test: fn(&str, &str) -> bool| {
            streams
                .iter()
                .position(|stream| stream.topics.iter().any(|pattern| test(pattern, topic)))
        };
        first(|name, topic| name == topic)
            .or_else(|| first(|glob, topic| WildMatch::new(glob).matches(topic)))
    }

    /// The keys that decide the format and the directories of a table's files.
    pub(crate) fn layout(&self) -> LayoutSettings {
        LayoutSettings {
            format: self.format,
            codec: self.codec,
            json_style: self.json_style,
            partition_by: self.partition_by.clone(),
        }
    }

    /// The format that the keys ask for. If they have no `format`, it is of the kind `default`.
    pub(crate) fn file_format(&self, default: FormatKind) -> anyhow::Result<FileFormat> {
        FileFormat::new(
            self.format.unwrap_or(default),
            self.codec,
            self.json_style.unwrap_or_default(),
        )
        .with_context(|| self.place.clone())
        .or_kind(ErrorKind::Settings)
    }

    /// The normalizer's settings. They still lack what `schema` and `metadata` name, which `rules::load` reads.
    pub(crate) fn normalizing(&self) -> normalize::Settings {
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
