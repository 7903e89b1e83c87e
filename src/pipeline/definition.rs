//! A pipeline as its settings describe it.

use std::sync::Arc;
use std::time::Duration;

use super::StreamSettings;
use crate::catalog::{HiveSettings, MetastoreSync, SyncScope};
use crate::lake::{Lake, LogName, TableSource};
use crate::source::kafka;
use crate::source::kafka::{Cluster, Partitions};
use crate::source::registry::Registry;

/// Making one calls no service.
pub struct Pipeline {
    pub name: String,
    /// The settings file, for the commands that errors suggest.
    pub file: String,
    pub kafka: kafka::Settings,
    pub cluster: Cluster,
    pub registry: Option<Arc<Registry>>,
    pub lake: Lake,
    pub hive: Option<HiveSettings>,
    pub streams: Vec<StreamSettings>,
}

impl Pipeline {
    pub fn stream_of(&self, topic: &str) -> Option<usize> {
        StreamSettings::reader_of(&self.streams, topic)
    }

    /// The topics that exist now and that a stream reads.
    pub async fn topics(&self) -> anyhow::Result<Partitions> {
        let mut topics = self.cluster.topics().await?;
        topics.retain(|topic, _| self.stream_of(topic).is_some());
        Ok(topics)
    }

    /// The names and globs of all the streams.
    pub fn patterns(&self) -> Vec<&str> {
        self.streams
            .iter()
            .flat_map(|stream| &stream.topics)
            .map(String::as_str)
            .collect()
    }

    pub fn log_name<'a>(&'a self, topic: &'a str) -> LogName<'a> {
        LogName::Topic {
            pipeline: &self.name,
            topic,
        }
    }

    pub fn feed(&self, topic: &str) -> TableSource {
        TableSource {
            pipeline: self.name.clone(),
            topic: topic.to_owned(),
        }
    }

    pub(super) fn spawn_metastore_sync(&self) -> Option<MetastoreSync> {
        self.hive.clone().map(|hive| {
            MetastoreSync::spawn(
                self.lake.clone(),
                hive,
                SyncScope::Pipeline(self.name.clone()),
            )
        })
    }

    /// The start of the command that moves a topic.
    pub(super) fn offsets_command(&self, topic: &str) -> String {
        format!("lakefeed offsets -c {} --topic {topic}", self.file)
    }
}

/// Gives the metastore a while to catch up, before the process ends.
pub(super) async fn wait_for_metastore(follower: Option<&MetastoreSync>, patience: Duration) {
    if let Some(follower) = follower
        && !follower.drain(patience).await
    {
        tracing::warn!(
            "the metastore is still behind the lake; the next `run` adds what is missing"
        );
    }
}
