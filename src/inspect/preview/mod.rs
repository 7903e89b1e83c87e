//! Shows what each topic would give, from a sample of its messages. This is the part of `lakefeed check` that reads.

mod table;
mod topic;
mod warnings;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use table::TablePreview;
pub(crate) use topic::TopicPreview;

use crate::error::ErrorKind;
use crate::normalize::InputKind;
use crate::pipeline::reread::{PartitionRange, Rereader};
use crate::pipeline::{Pipeline, StreamSettings};
use crate::source::kafka::{OffsetSpec, Partitions};

/// How many rows of each table are shown, and how many rejections of each topic.
const EXAMPLES_SHOWN: usize = 3;

/// What a pipeline's topics would give.
pub(crate) struct Preview {
    pub topics: BTreeMap<String, TopicPreview>,
    /// What is wrong with a stream as a whole.
    pub faults: Vec<anyhow::Error>,
}

/// One topic that is to be previewed.
struct SampledTopic<'a> {
    pipeline: &'a Pipeline,
    stream: &'a StreamSettings,
    name: &'a str,
    partitions: &'a BTreeSet<i32>,
    /// How many messages to read.
    sample: u32,
}

/// Reads up to `sample` messages of each topic: the next ones to land, and if those show too little, its latest.
pub(crate) async fn preview(
    pipeline: &Pipeline,
    topics: &Partitions,
    sample: u32,
) -> anyhow::Result<Preview> {
    let mut reader = Rereader::new(pipeline).await?;
    let mut sampled = Vec::new();
    for (name, partitions) in topics {
        if let Some(index) = pipeline.stream_of(name) {
            sampled.push(SampledTopic {
                pipeline,
                stream: &pipeline.streams[index],
                name,
                partitions,
                sample,
            });
        }
    }
    // Qlik's metadata may be on any topic of its stream, so each of those is read once beforehand.
    for topic in &sampled {
        if topic.stream.input == InputKind::Qlik {
            topic.read_metadata(&mut reader).await?;
        }
    }
    let mut previews = BTreeMap::new();
    for topic in &sampled {
        previews.insert(
            topic.name.to_owned(),
            TopicPreview::read(topic, &mut reader).await,
        );
    }
    let mut faults = Vec::new();
    for (index, stream) in pipeline.streams.iter().enumerate() {
        let with_rows: Vec<_> = previews
            .iter()
            .filter(|(topic, preview)| {
                pipeline.stream_of(topic) == Some(index) && !preview.tables.is_empty()
            })
            .map(|(_, preview)| preview)
            .collect();
        faults.extend(unmatched_columns(stream, &with_rows));
    }
    Ok(Preview {
        topics: previews,
        faults,
    })
}

impl SampledTopic<'_> {
    async fn offsets(&self, spec: OffsetSpec) -> anyhow::Result<BTreeMap<i32, i64>> {
        self.pipeline
            .cluster
            .topic_offsets(self.name, self.partitions, spec)
            .await
    }

    /// Reads the first messages, so that `reader` learns the metadata in them. The tables that they give are forgotten,
    /// since they were made without all of that metadata.
    async fn read_metadata(&self, reader: &mut Rereader<'_>) -> anyhow::Result<()> {
        let earliest = self.offsets(OffsetSpec::Earliest).await?;
        let ends = self.offsets(OffsetSpec::End).await?;
        let mut ranges = BTreeMap::new();
        for (partition, first) in earliest {
            if let Some(&end) = ends.get(&partition) {
                let offsets = first..end.min(first + i64::from(self.sample));
                ranges.insert(partition, PartitionRange::new(offsets));
            }
        }
        reader.read(self.name, ranges, |_, _| Ok(()))?;
        reader.forget_tables();
        Ok(())
    }
}

/// Makes an error for each key of the stream's `columns` that matched in none of its topics that gave rows.
fn unmatched_columns(stream: &StreamSettings, previews: &[&TopicPreview]) -> Vec<anyhow::Error> {
    let Some(first) = previews.first() else {
        return Vec::new();
    };
    let mut faults = Vec::new();
    for key in &first.unmatched {
        if !previews
            .iter()
            .all(|preview| preview.unmatched.contains(key))
        {
            continue;
        }
        let columns = previews
            .iter()
            .flat_map(|preview| preview.tables.values())
            .flat_map(|table| table.table.schema.source_fields())
            .map(|field| field.source_name());
        let hint = match crate::lists::nearest(key, columns) {
            Some(name) => format!("did you mean `{name}`?"),
            None => "if it is rare, read more with --messages".to_owned(),
        };
        faults.push(ErrorKind::Settings.because(format_args!(
            "{}: columns.{key} matches no column; {hint}",
            stream.place
        )));
    }
    faults
}
