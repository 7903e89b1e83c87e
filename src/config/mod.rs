//! The settings file. The type of each section stands in the module that uses it, and this module puts them together
//! and checks them.

mod document;
mod expand;
mod overrides;

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;

use self::document::{KeySegment, SettingsDocument};
pub(crate) use self::overrides::stream;
use crate::pipeline::{Pipeline, StreamSettings};
use crate::source::{kafka, registry};
use crate::{lake, telemetry};

/// A settings file that has been read and checked.
///
/// Not every command needs every section. So most are optional here, and their getters fail if one is missing.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Config {
    name: Option<String>,
    kafka: Option<kafka::Settings>,
    pub registry: Option<registry::Settings>,
    lake: Option<lake::Settings>,
    pub hive: Option<crate::catalog::HiveSettings>,
    #[serde(default)]
    pub metrics: telemetry::Settings,
    #[serde(default, rename = "stream")]
    pub streams: Vec<StreamSettings>,
    #[serde(skip)]
    document: SettingsDocument,
}

impl Config {
    pub(crate) fn load(path: &Path) -> anyhow::Result<Self> {
        Self::from_document(SettingsDocument::read(path)?)
    }

    /// Parses settings from `text`. Errors name `origin` in place of a file.
    pub(crate) fn parse(origin: &str, text: &str) -> anyhow::Result<Self> {
        Self::from_document(SettingsDocument::parse(origin.to_owned(), text)?)
    }

    fn from_document(document: SettingsDocument) -> anyhow::Result<Self> {
        if document
            .root
            .get("stream")
            .is_some_and(toml::Value::is_table)
        {
            return Err(
                document.error_at(&["stream".into()], "write `[[stream]]`, with two brackets")
            );
        }
        let mut config = Self {
            document: document.clone(),
            ..document.deserialize()?
        };
        if config
            .name
            .as_deref()
            .is_some_and(|name| !is_pipeline_name(name))
        {
            let rule =
                "use up to 200 letters, digits, `.`, `_` and `-`, and start with a letter or digit";
            return Err(document.error_at(&["name".into()], rule));
        }
        if config
            .kafka
            .as_ref()
            .is_some_and(|kafka| kafka.brokers.concat().trim().is_empty())
        {
            return Err(document.error_at(
                &["kafka".into(), "brokers".into()],
                "name a broker, like \"localhost:9092\"",
            ));
        }
        if let Some(Err((key, problem))) = config.kafka.as_ref().map(kafka::Settings::check) {
            return Err(
                document.error_at(&["kafka".into(), "properties".into(), key.into()], problem)
            );
        }
        for (index, stream) in config.streams.iter_mut().enumerate() {
            let path = ["stream".into(), KeySegment::Index(index), "topics".into()];
            if let Some(topic) = stream.topics.iter().find(|topic| !is_topic_or_glob(topic)) {
                let rule = "use letters, digits, `.`, `_` and `-`, with `*` and `?` as wildcards, one topic to an entry";
                return Err(document.error_at(
                    &path,
                    format_args!("`{topic}` is not a topic's name or a glob: {rule}"),
                ));
            }
            stream.place = document.place(&path[..2]);
            stream.hdfs = config
                .lake
                .as_ref()
                .map(|lake| lake.hdfs.clone())
                .unwrap_or_default();
        }
        if let (Some(hive), Some(lake)) = (&mut config.hive, &config.lake) {
            hive.client = lake.hdfs.clone();
        }
        Ok(config)
    }

    pub(crate) fn name(&self) -> anyhow::Result<&str> {
        self.name
            .as_deref()
            .ok_or_else(|| self.missing("`name`, which names the pipeline and its consumer group"))
    }

    pub(crate) fn kafka(&self) -> anyhow::Result<&kafka::Settings> {
        self.kafka
            .as_ref()
            .ok_or_else(|| self.missing("a `[kafka]` section with `brokers`"))
    }

    pub(crate) fn lake(&self) -> anyhow::Result<&lake::Settings> {
        self.lake
            .as_ref()
            .ok_or_else(|| self.missing("a `[lake]` section with `url`"))
    }

    /// Builds the pipeline that the settings describe, with its clients. Call it within the runtime.
    pub(crate) fn pipeline(&self) -> anyhow::Result<Pipeline> {
        let name = self.name()?;
        let kafka = self.kafka()?;
        let lake = self.lake()?;
        if self.streams.is_empty() {
            return Err(self.missing("a `[[stream]]` with `topics` and `input`"));
        }
        for (index, stream) in self.streams.iter().enumerate() {
            let error_at = |problem: &dyn Display| {
                self.document
                    .error_at(&["stream".into(), KeySegment::Index(index)], problem)
            };
            if stream.topics.is_empty() {
                return Err(error_at(&"the key `topics` is missing"));
            }
            let is_taken = |topic: &&String| {
                self.streams[..index]
                    .iter()
                    .any(|other| other.topics.contains(topic))
            };
            if let Some(topic) = stream.topics.iter().find(is_taken) {
                return Err(error_at(&format_args!(
                    "an earlier stream already reads {topic}; a topic has one stream"
                )));
            }
            stream.layout().layout().map_err(|error| error_at(&error))?;
        }
        Ok(Pipeline {
            name: name.to_owned(),
            file: self.document.origin.clone(),
            kafka: kafka.clone(),
            cluster: kafka::Cluster::new(kafka, name)?,
            registry: self
                .registry
                .as_ref()
                .map(registry::Registry::new)
                .transpose()?
                .map(Arc::new),
            lake: lake::Lake::open(lake).map_err(|error| {
                self.document
                    .error_at(&["lake".into(), "url".into()], format_args!("{error:#}"))
            })?,
            hive: self.hive.clone(),
            streams: self.streams.clone(),
        })
    }

    fn missing(&self, what: &str) -> anyhow::Error {
        self.document
            .error_at(&[], format_args!("this command needs {what}"))
    }
}

/// Whether `name` can name a pipeline. The rule is strict because the name becomes a directory of the lake.
fn is_pipeline_name(name: &str) -> bool {
    name.len() <= 200
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

fn is_topic_or_glob(topic: &str) -> bool {
    !topic.is_empty()
        && topic
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._-*?".contains(c))
}

#[cfg(test)]
mod tests;
