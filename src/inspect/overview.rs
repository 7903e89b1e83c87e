//! Gathers all that `status` shows, for one pipeline or for a whole lake.

use super::status::{self, TopicStatus};
use crate::error::{ErrorKind, Service};
use crate::lake::Lake;
use crate::pipeline::Pipeline;

/// The status of each topic, with the notices of the tables that it feeds.
pub(crate) struct Overview {
    pub topics: Vec<TopicStatus>,
    /// Why Kafka could not be asked, if it could not. `topics` then has what the lake alone can tell, which is still
    /// worth showing.
    pub kafka_error: Option<anyhow::Error>,
}

impl Overview {
    /// Asks both the lake and Kafka about the topics of `pipeline`.
    pub(crate) async fn of_pipeline(pipeline: &Pipeline) -> anyhow::Result<Self> {
        let (mut topics, kafka_error) = match status::of_pipeline(pipeline).await {
            Ok(topics) => (topics, None),
            Err(error) if is_from_lake(&error) => return Err(error),
            Err(error) => (
                status::of_lake(&pipeline.lake, &pipeline.name).await?,
                Some(error),
            ),
        };
        status::add_notices(
            &pipeline.lake,
            &format!("-c {}", pipeline.file),
            &mut topics,
        )
        .await?;
        Ok(Self {
            topics,
            kafka_error,
        })
    }

    /// Reads the topics of every pipeline in `lake`, without asking Kafka.
    pub(crate) async fn of_lake(lake: &Lake) -> anyhow::Result<Self> {
        // A lake that does not exist must not look like an empty one.
        lake.root().stat().await?;
        let mut topics = Vec::new();
        for pipeline in lake.pipelines().await? {
            topics.extend(status::of_lake(lake, &pipeline).await?);
        }
        status::add_notices(lake, &format!("--lake {}", lake.root()), &mut topics).await?;
        Ok(Self {
            topics,
            kafka_error: None,
        })
    }
}

fn is_from_lake(error: &anyhow::Error) -> bool {
    matches!(
        ErrorKind::of(error),
        ErrorKind::Unavailable(Service::Lake) | ErrorKind::StorageRefused | ErrorKind::DamagedState
    )
}
