//! A pipeline as its settings describe it: the topics that it reads, and the services that it uses.

use std::sync::Arc;
use std::time::Duration;

use super::StreamSettings;
use crate::catalog::{HiveSettings, MetastoreSync, SyncScope};
use crate::lake::{Lake, LogName, TableSource};
use crate::source::kafka;
use crate::source::kafka::{Cluster, Partitions};
use crate::source::registry::Registry;

/// The settings of one pipeline, with a client for each of its services. Making one calls no service.
pub(crate) struct Pipeline {
    pub name: String,
    /// The path of the settings file, which errors need when they suggest a command.
    pub file: String,
    pub kafka: kafka::Settings,
    pub cluster: Cluster,
    pub registry: Option<Arc<Registry>>,
    pub lake: Lake,
    pub hive: Option<HiveSettings>,
    pub streams: Vec<StreamSettings>,
}

impl Pipeline {
    /// The index of the stream that reads `topic`, if any does.
    pub(crate) fn stream_of(&self, topic: &str) -> Option<usize> {
        StreamSettings::reader_of(&self.streams, topic)
    }

    /// The topics that exist now and that a stream reads.
    pub(crate) async fn topics(&self) -> anyhow::Result<Partitions> {
        let mut topics = self.cluster.topics().await?;
        topics.retain(|topic, _| self.stream_of(topic).is_some());
        Ok(topics)
    }

    /// The names and globs of all the streams.
    pub(crate) fn patterns(&self) -> Vec<&str> {
        self.streams
            .iter()
            .flat_map(|stream| &stream.topics)
            .map(String::as_str)
            .collect()
    }

    /// Names the commit log of one of the pipeline's topics.
    pub(crate) fn log_name<'a>(&'a self, topic: &'a str) -> LogName<'a> {
        LogName::Topic {
            pipeline: &self.name,
            topic,
        }
    }

    /// Names one of the pipeline's topics as the tables that it writes to record it.
    pub(crate) fn table_source(&self, topic: &str) -> TableSource {
        TableSource {
            pipeline: self.name.clone(),
            topic: topic.to_owned(),
        }
    }

    /// Starts the task that tells the metastore about new files, if the pipeline has a metastore.
    pub(super) fn spawn_metastore_sync(&self) -> Option<MetastoreSync> {
        self.hive.clone().map(|hive| {
            MetastoreSync::spawn(
                self.lake.clone(),
                hive,
                SyncScope::Pipeline(self.name.clone()),
            )
        })
    }

    /// The start of the command that moves a topic's offsets, for errors to suggest.
    pub(super) fn offsets_command(&self, topic: &str) -> String {
        format!("lakefeed offsets -c {} --topic {topic}", self.file)
    }
}

/// Gives the metastore a while to catch up, before the process ends.
pub(super) async fn wait_for_metastore(sync: Option<&MetastoreSync>, timeout: Duration) {
    if let Some(sync) = sync
        && !sync.drain(timeout).await
    {
        tracing::warn!(
            "the metastore is still behind the lake; the next `run` adds what is missing"
        );
    }
}
