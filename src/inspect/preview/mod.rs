//! What each topic would give, from a sample of its messages.

mod warnings;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use self::warnings::Sample;
use crate::avro::binary::BinaryReader;
use crate::error::ErrorKind;
use crate::lake::Layout;
use crate::lake::format::{JsonPrinter, JsonStyle};
use crate::normalize::{EncodedRow, InputKind, Message, Rows};
use crate::pipeline::reread::{Rereader, Stretch};
use crate::pipeline::{MessageOutcome, Pipeline, StreamSettings, consume};
use crate::source::kafka::{OffsetSpec, Partitions};
use crate::table::Table;

const ROWS_SHOWN: usize = 3;

#[derive(Default)]
pub struct TopicPreview {
    pub messages: u64,
    pub rejected: u64,
    /// The first few, with their places.
    pub rejections: Vec<String>,
    pub tables: BTreeMap<String, TablePreview>,
    /// What would keep the topic from landing.
    pub faults: Vec<anyhow::Error>,
    unmatched: Vec<String>,
}

pub struct TablePreview {
    pub table: Arc<Table>,
    /// Relative to the lake, with `*` for the file's name.
    pub paths: BTreeSet<String>,
    /// As standard JSON.
    pub rows: Vec<String>,
    /// What the values suggest that the producer or the settings have wrong.
    pub warnings: Vec<String>,
    values: Sample,
    /// The first rows, until the table's layout is known.
    samples: Vec<(Arc<Table>, Vec<u8>, i64)>,
}

pub struct Preview {
    pub topics: BTreeMap<String, TopicPreview>,
    /// What is wrong with a stream as a whole.
    pub faults: Vec<anyhow::Error>,
}

/// Reads up to `sample` messages of each topic: the next ones to land, and then its latest.
pub async fn preview(
    pipeline: &Pipeline,
    topics: &Partitions,
    sample: u32,
) -> anyhow::Result<Preview> {
    let mut reader = Rereader::new(pipeline).await?;
    let mut previews = BTreeMap::new();
    let stream_of = |topic: &str| {
        pipeline
            .stream_of(topic)
            .map(|index| &pipeline.streams[index])
    };
    // Qlik's metadata may be on any topic of its stream, so each is read once before.
    let of_qlik = topics.iter().filter(|(topic, _)| {
        stream_of(topic).is_some_and(|stream| stream.input == InputKind::Qlik)
    });
    for (topic, partitions) in of_qlik {
        skim(pipeline, &mut reader, topic, partitions, sample).await?;
    }
    for (topic, partitions) in topics {
        let Some(stream) = stream_of(topic) else {
            continue;
        };
        let mut preview = TopicPreview::default();
        if let Err(error) = preview
            .fill(pipeline, &mut reader, (topic, partitions), stream, sample)
            .await
        {
            preview.faults.push(error);
        }
        previews.insert(topic.clone(), preview);
    }
    let mut faults = Vec::new();
    for (index, stream) in pipeline.streams.iter().enumerate() {
        let of_stream = previews
            .iter()
            .filter(|(topic, _)| pipeline.stream_of(topic) == Some(index));
        let with_rows: Vec<_> = of_stream
            .map(|(_, preview)| preview)
            .filter(|preview| !preview.tables.is_empty())
            .collect();
        let unmatched = with_rows
            .first()
            .into_iter()
            .flat_map(|first| &first.unmatched);
        for key in unmatched.filter(|key| {
            with_rows
                .iter()
                .all(|preview| preview.unmatched.contains(key))
        }) {
            let tables = with_rows.iter().flat_map(|preview| preview.tables.values());
            let columns = tables
                .flat_map(|table| table.table.schema.source_fields())
                .map(|field| field.source_name());
            let hint = crate::lists::nearest(key, columns).map_or_else(
                || "if it is rare, read more with --messages".to_owned(),
                |name| format!("did you mean `{name}`?"),
            );
            faults.push(ErrorKind::Settings.because(format_args!(
                "{}: columns.{key} matches no column; {hint}",
                stream.place
            )));
        }
    }
    Ok(Preview {
        topics: previews,
        faults,
    })
}

/// Reads a topic's first messages for the metadata in them. The tables that they give without it are forgotten.
async fn skim(
    pipeline: &Pipeline,
    reader: &mut Rereader<'_>,
    topic: &str,
    partitions: &BTreeSet<i32>,
    sample: u32,
) -> anyhow::Result<()> {
    let earliest = pipeline
        .cluster
        .topic_offsets(topic, partitions, OffsetSpec::Earliest)
        .await?;
    let ends = pipeline
        .cluster
        .topic_offsets(topic, partitions, OffsetSpec::End)
        .await?;
    let stretches = earliest.into_iter().filter_map(|(partition, first)| {
        Some((
            partition,
            (
                first..(first + i64::from(sample)).min(*ends.get(&partition)?),
                Default::default(),
            ),
        ))
    });
    reader
        .read(topic, stretches.collect(), |_, _| Ok(()))
        .await?;
    reader.forget_tables();
    Ok(())
}

impl TopicPreview {
    async fn fill(
        &mut self,
        pipeline: &Pipeline,
        reader: &mut Rereader<'_>,
        (topic, partitions): (&str, &BTreeSet<i32>),
        stream: &StreamSettings,
        sample: u32,
    ) -> anyhow::Result<()> {
        let manifest = pipeline
            .lake
            .read_manifest(&pipeline.log_name(topic))
            .await?;
        match &manifest {
            Some(manifest) => {
                consume::verify_resumable(pipeline, topic, partitions, manifest).await?
            }
            None => consume::verify_never_read(pipeline, topic, partitions).await?,
        }
        let earliest = pipeline
            .cluster
            .topic_offsets(topic, partitions, OffsetSpec::Earliest)
            .await?;
        let ends = pipeline
            .cluster
            .topic_offsets(topic, partitions, OffsetSpec::End)
            .await?;
        let share = i64::from(sample)
            .div_euclid(partitions.len().max(1) as i64)
            .max(1);
        let (mut waiting, mut landed) = (BTreeMap::new(), BTreeMap::new());
        for (partition, end) in ends {
            let first = earliest.get(&partition).copied().unwrap_or(end);
            let progress = manifest
                .as_ref()
                .and_then(|manifest| manifest.state.partitions.get(&partition.into()));
            let next = progress.map_or(first, |progress| progress.next);
            let memory = progress
                .map(|progress| progress.memory.clone())
                .unwrap_or_default();
            waiting.insert(partition, (next..end.min(next + share), memory));
            landed.insert(
                partition,
                ((end - share).max(first)..next, Default::default()),
            );
        }
        let unmatched = reader.read(topic, waiting, |message, verdict| {
            match self.note(message, verdict, stream)? {
                Some(halt) => Err(halt),
                None => Ok(()),
            }
        });
        self.unmatched = unmatched.await?;
        if self.tables.is_empty() || !self.unmatched.is_empty() {
            self.read_landed(reader, topic, landed, stream).await?;
        }
        let mut unroutable = Vec::new();
        for (name, table) in &mut self.tables {
            let layout = match pipeline.lake.table_record(name).await? {
                Some(record) => {
                    record
                        .check_source(&pipeline.lake, &pipeline.feed(topic))
                        .await?;
                    stream.layout().inherit(name, &record.layout)?
                }
                None => stream.layout().layout()?,
            };
            unroutable.extend(table.render(&layout)?);
            table.warnings = table.values.warnings(&table.table, stream);
        }
        unroutable
            .into_iter()
            .for_each(|rejection| self.reject(rejection));
        if self.rejected > 0 && self.tables.is_empty() {
            let advice = "check the stream's `input`, and the reasons above";
            return Err(ErrorKind::Settings.because(format_args!(
                "every message that was read is rejected; {advice}"
            )));
        }
        Ok(())
    }

    /// Where the waiting messages show too little, those before them stand in. `run` will not read these again, and
    /// settings that mend a pause need not fit them. So one counts against the settings only if it is the topic's
    /// newest, which the next is most likely to resemble.
    async fn read_landed(
        &mut self,
        reader: &mut Rereader<'_>,
        topic: &str,
        stretches: BTreeMap<i32, Stretch>,
        stream: &StreamSettings,
    ) -> anyhow::Result<()> {
        if stretches.values().all(|(offsets, _)| offsets.is_empty()) {
            return Ok(());
        }
        let (has_waiting, has_rows) = (self.messages > 0, !self.tables.is_empty());
        let (mut newest, mut last_halt) = (i64::MIN, None);
        let unmatched = reader.read(topic, stretches, |message, verdict| {
            let halt = if has_rows {
                None
            } else {
                self.note(message, verdict, stream)?
            };
            if message.time >= newest {
                (newest, last_halt) = (message.time, halt);
            }
            Ok(())
        });
        let unmatched = unmatched.await?;
        self.unmatched.retain(|key| unmatched.contains(key));
        reader.forget_tables();
        last_halt.filter(|_| !has_waiting).map_or(Ok(()), Err)
    }

    /// Returns why the topic would pause at this message, if it would.
    fn note(
        &mut self,
        message: &Message<'_>,
        verdict: MessageOutcome<'_>,
        stream: &StreamSettings,
    ) -> anyhow::Result<Option<anyhow::Error>> {
        let (partition, offset) = (
            message.partition.unwrap_or_default(),
            message.offset.unwrap_or_default(),
        );
        self.messages += 1;
        match verdict {
            MessageOutcome::Rows(rows) => rows
                .iter()
                .try_for_each(|row| self.add(&row, rows, stream))?,
            MessageOutcome::Rejected(rejection) => self.reject(format!(
                "partition {partition}, offset {offset}: {rejection}"
            )),
            MessageOutcome::Incompatible(text) => {
                return Ok(Some(ErrorKind::Settings.because(format_args!(
                    "partition {partition}, offset {offset}: {text}"
                ))));
            }
        }
        Ok(None)
    }

    fn add(
        &mut self,
        row: &EncodedRow<'_>,
        rows: &Rows,
        stream: &StreamSettings,
    ) -> anyhow::Result<()> {
        let table = self
            .tables
            .entry(row.table.name.clone())
            .or_insert_with(|| {
                let (paths, rows, warnings, values, samples) = Default::default();
                TablePreview {
                    table: row.table.clone(),
                    paths,
                    rows,
                    warnings,
                    values,
                    samples,
                }
            });
        table.table = row.table.clone();
        if table.samples.len() < ROWS_SHOWN {
            table
                .samples
                .push((row.table.clone(), row.bytes.to_vec(), row.time));
        }
        if matches!(stream.input, InputKind::Debezium | InputKind::Records) {
            let values: serde_json::Map<_, _> =
                serde_json::from_slice(&json_line(row.table, row.bytes)?)?;
            // Among records, only Debezium's flattened rows have other operations.
            let has_operation = values
                .get("meta_op")
                .is_some_and(|op| op != "upsert" && op != "delete");
            table.values.is_from_debezium |= stream.input == InputKind::Debezium || has_operation;
            table.values.is_from_mysql |=
                !rows.connector.name.is_empty() && rows.connector.database.is_empty();
            table.values.add(values);
        }
        Ok(())
    }

    fn reject(&mut self, why: String) {
        self.rejected += 1;
        if self.rejections.len() < ROWS_SHOWN {
            self.rejections.push(why);
        }
    }
}

impl TablePreview {
    /// Returns why any of the samples fits no directory.
    fn render(&mut self, layout: &Layout) -> anyhow::Result<Vec<String>> {
        let mut rejections = Vec::new();
        for (table, bytes, time) in &self.samples {
            match layout.directory(&EncodedRow {
                table,
                bytes,
                time: *time,
            })? {
                Ok(directory) => drop(
                    self.paths
                        .insert(format!("{directory}/*{}", layout.encoding.extension())),
                ),
                Err(rejection) => rejections.push(rejection.to_string()),
            }
            self.rows.push(
                String::from_utf8_lossy(json_line(table, bytes)?.trim_ascii_end()).into_owned(),
            );
        }
        Ok(rejections)
    }
}

fn json_line(table: &Table, row: &[u8]) -> anyhow::Result<Vec<u8>> {
    let mut line = Vec::new();
    JsonPrinter::new(&table.schema.record, JsonStyle::Standard)
        .put_line(&mut BinaryReader(row), &mut line)?;
    Ok(line)
}
