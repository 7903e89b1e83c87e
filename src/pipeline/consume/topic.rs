//! What a topic's task and its lanes share.

use std::collections::HashMap;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex, PoisonError};

use super::pause::Attempts;
use super::{Shared, Stream};
use crate::lake::Tables;
use crate::normalize::schema::Table;
use crate::normalize::{Reason, Skipped};
use crate::pipeline::{Needs, StreamSettings};
use crate::telemetry::meters::TopicMeters;
use crate::telemetry::{Cause, Trouble};

pub struct Topic {
    pub name: Arc<str>,
    pub(super) shared: Arc<Shared>,
    /// The stream's place among the pipeline's.
    pub stream: usize,
    pub needs: Needs,
    pub tables: Tables,
    pub meters: TopicMeters,
    /// Rejections since the last message that gave a row.
    pub rejections: AtomicU32,
    /// The latest version of each table that this topic has published.
    published: Mutex<HashMap<String, Arc<Table>>>,
}

impl Topic {
    pub(super) fn new(shared: &Arc<Shared>, name: &str) -> Option<Self> {
        let pipeline = &shared.pipeline;
        let stream = pipeline.stream_of(name)?;
        let feed = Some(pipeline.feed(name));
        let needs = Needs::in_lake(pipeline.registry.clone(), &pipeline.lake, &pipeline.streams[stream], feed);
        Some(Self {
            name: name.into(),
            shared: shared.clone(),
            stream,
            tables: needs.tables()?.clone(),
            needs,
            meters: TopicMeters::new(name, &Skipped::ALL.map(Skipped::label), &Reason::ALL.map(Reason::label)),
            rejections: AtomicU32::new(0),
            published: Mutex::default(),
        })
    }

    pub fn settings(&self) -> &StreamSettings {
        &self.shared.pipeline.streams[self.stream]
    }

    pub(super) fn stream(&self) -> &Stream {
        &self.shared.streams[self.stream]
    }

    /// The offset at which to stop reading. With `--until-end`, a partition that came after the start is not read.
    pub fn end(&self, partition: i32) -> i64 {
        let Some(ends) = &self.shared.ends else { return i64::MAX };
        ends.get(&*self.name).and_then(|ends| ends.get(&partition)).copied().unwrap_or(0)
    }

    /// Several lanes may have asked for the same change.
    pub fn note_published(&self, table: &Arc<Table>) {
        let mut published = self.published.lock().unwrap_or_else(PoisonError::into_inner);
        if published.insert(table.name.clone(), table.clone()).as_ref() != Some(table) {
            self.meters.schema_changes.increment(1);
            let columns = table.schema.fields().len();
            tracing::info!(topic = &*self.name, table = table.name, columns, "published a schema");
        }
    }

    pub fn trouble(&self) -> Trouble {
        self.shared.board.trouble(Some(&self.name))
    }

    pub fn attempts(&self, service: Cause) -> Attempts {
        Attempts::new(self.trouble(), service, self.shared.ends.is_some())
    }
}
