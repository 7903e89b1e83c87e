//! Reads the sample of one topic, and notes what its messages give.

use std::collections::BTreeMap;

use super::{EXAMPLES_SHOWN, SampledTopic, TablePreview};
use crate::error::ErrorKind;
use crate::normalize::Message;
use crate::pipeline::reread::{PartitionRange, Rereader};
use crate::pipeline::{MessageOutcome, StreamSettings, consume};
use crate::source::kafka::OffsetSpec;

/// What the sampled messages of one topic give.
#[derive(Default)]
pub(crate) struct TopicPreview {
    pub messages: u64,
    pub rejected: u64,
    /// The reasons of the first few rejections, with their places.
    pub rejections: Vec<String>,
    pub tables: BTreeMap<String, TablePreview>,
    /// What would keep the topic from landing.
    pub faults: Vec<anyhow::Error>,
    /// The keys of `columns` that no message has matched.
    pub(super) unmatched: Vec<String>,
}

impl TopicPreview {
    /// Any error becomes one of the preview's faults, so that the other topics are still shown.
    pub(super) async fn read(topic: &SampledTopic<'_>, reader: &mut Rereader<'_>) -> Self {
        let mut preview = Self::default();
        if let Err(error) = preview.fill(topic, reader).await {
            preview.faults.push(error);
        }
        preview
    }

    async fn fill(
        &mut self,
        topic: &SampledTopic<'_>,
        reader: &mut Rereader<'_>,
    ) -> anyhow::Result<()> {
        let SampledTopic {
            pipeline,
            stream,
            name,
            partitions,
            sample,
        } = *topic;
        let manifest = pipeline
            .lake
            .read_manifest(&pipeline.log_name(name))
            .await?;
        match &manifest {
            Some(manifest) => {
                consume::verify_resumable(pipeline, name, partitions, manifest).await?
            }
            None => consume::verify_never_read(pipeline, name, partitions).await?,
        }
        let earliest = topic.offsets(OffsetSpec::Earliest).await?;
        let ends = topic.offsets(OffsetSpec::End).await?;
        let per_partition = (i64::from(sample) / partitions.len().max(1) as i64).max(1);
        let mut waiting = BTreeMap::new();
        let mut landed = BTreeMap::new();
        for (partition, end) in ends {
            let first = earliest.get(&partition).copied().unwrap_or(end);
            let progress = manifest
                .as_ref()
                .and_then(|manifest| manifest.state.partitions.get(&partition.into()));
            let next = progress.map_or(first, |progress| progress.next);
            let memory = progress
                .map(|progress| progress.memory.clone())
                .unwrap_or_default();
            waiting.insert(
                partition,
                PartitionRange {
                    offsets: next..end.min(next + per_partition),
                    memory,
                },
            );
            landed.insert(
                partition,
                PartitionRange::new((end - per_partition).max(first)..next),
            );
        }
        self.unmatched = reader.read(name, waiting, |message, outcome| {
            match self.note(message, outcome, stream)? {
                Some(pause) => Err(pause),
                None => Ok(()),
            }
        })?;
        if self.tables.is_empty() || !self.unmatched.is_empty() {
            self.read_landed(topic, reader, landed)?;
        }
        self.finish_tables(topic).await?;
        if self.rejected > 0 && self.tables.is_empty() {
            let advice = "check the stream's `input`, and the reasons above";
            return Err(ErrorKind::Settings.because(format_args!(
                "every message that was read is rejected; {advice}"
            )));
        }
        Ok(())
    }

    /// Reads messages that have landed already, because those that are waiting show too little.
    ///
    /// `run` will not read these again, and settings that mend a pause need not fit them. So one counts against the
    /// settings only if it is the topic's newest, which the next is most likely to resemble.
    fn read_landed(
        &mut self,
        topic: &SampledTopic<'_>,
        reader: &mut Rereader<'_>,
        ranges: BTreeMap<i32, PartitionRange>,
    ) -> anyhow::Result<()> {
        if ranges.values().all(|range| range.offsets.is_empty()) {
            return Ok(());
        }
        let has_waiting = self.messages > 0;
        let has_rows = !self.tables.is_empty();
        let mut newest_time = i64::MIN;
        let mut newest_pause = None;
        let unmatched = reader.read(topic.name, ranges, |message, outcome| {
            let pause = if has_rows {
                None
            } else {
                self.note(message, outcome, topic.stream)?
            };
            if message.time >= newest_time {
                newest_time = message.time;
                newest_pause = pause;
            }
            Ok(())
        })?;
        self.unmatched.retain(|key| unmatched.contains(key));
        reader.forget_tables();
        match newest_pause {
            Some(pause) if !has_waiting => Err(pause),
            _ => Ok(()),
        }
    }

    /// Checks that the topic may write to each of its tables, and fills in what depends on that table's layout.
    async fn finish_tables(&mut self, topic: &SampledTopic<'_>) -> anyhow::Result<()> {
        let SampledTopic {
            pipeline, stream, ..
        } = *topic;
        let mut unroutable = Vec::new();
        for (name, table) in &mut self.tables {
            let layout = match pipeline.lake.table_record(name).await? {
                Some(record) => {
                    record
                        .check_source(&pipeline.lake, &pipeline.table_source(topic.name))
                        .await?;
                    stream.layout().inherit(name, &record.layout)?
                }
                None => stream.layout().layout()?,
            };
            unroutable.extend(table.finish(&layout, stream)?);
        }
        for rejection in unroutable {
            self.reject(rejection);
        }
        Ok(())
    }

    /// Counts one message. Returns why the topic would pause at it, if it would.
    fn note(
        &mut self,
        message: &Message<'_>,
        outcome: MessageOutcome<'_>,
        stream: &StreamSettings,
    ) -> anyhow::Result<Option<anyhow::Error>> {
        let partition = message.partition.unwrap_or_default();
        let offset = message.offset.unwrap_or_default();
        self.messages += 1;
        match outcome {
            MessageOutcome::Rows(rows) => {
                for row in rows.iter() {
                    let entry = self.tables.entry(row.table.name.clone());
                    let table = entry.or_insert_with(|| TablePreview::new(row.table.clone()));
                    table.add(&row, rows, stream)?;
                }
            }
            MessageOutcome::Rejected(rejection) => {
                self.reject(format!(
                    "partition {partition}, offset {offset}: {rejection}"
                ));
            }
            MessageOutcome::Incompatible(text) => {
                let text = format!("partition {partition}, offset {offset}: {text}");
                return Ok(Some(ErrorKind::Settings.because(text)));
            }
        }
        Ok(None)
    }

    fn reject(&mut self, why: String) {
        self.rejected += 1;
        if self.rejections.len() < EXAMPLES_SHOWN {
            self.rejections.push(why);
        }
    }
}
