//! One of the two sets of files in a comparison: what its files say about its columns, and the reading of its rows.

use std::io::{BufRead, Read};
use std::sync::Arc;

use anyhow::Context;

use super::buckets::Buckets;
use super::collector::RowCollector;
use super::columns::SideColumns;
use super::values::ValueMeaning;
use crate::error::ErrorKind;
use crate::lake::format::JsonStyle;
use crate::lake::reader::RowFile;
use crate::pipeline::convert::{InputFile, Inputs};
use crate::table::{Schema, ShownSchema};

/// How much of a JSON file is searched for the end of its first line.
const FIRST_LINE_BYTES: u64 = 1 << 20;

/// What is known about one set of files.
pub(crate) struct Side {
    pub columns: SideColumns,
    pub files: usize,
    pub rows: u64,
    /// The truncates, which are kept out of the buckets because they apply to every key.
    pub truncates: Vec<Vec<u8>>,
    pub has_avro: bool,
    /// The style of the side's JSON files.
    pub json_style: JsonStyle,
    /// The table's columns, if its source has changed them.
    pub shown: Option<Arc<ShownSchema>>,
}

/// What both sides must do alike as they read, so that equal rows get equal keys and cells.
pub(crate) struct ReadingRules<'a> {
    /// The name of each part of the key, and what its strings stand for.
    pub key: Vec<(&'a str, ValueMeaning)>,
    /// The style in which Avro values are printed, so that they look like those of the JSON files.
    pub style: JsonStyle,
}

impl<'a> ReadingRules<'a> {
    pub(crate) fn agreed([a, b]: [&Side; 2], key: &'a [String]) -> Self {
        Self {
            key: key
                .iter()
                .map(|name| {
                    (
                        name.as_str(),
                        a.columns.meaning(name).max(b.columns.meaning(name)),
                    )
                })
                .collect(),
            style: if a.json_style == JsonStyle::Standard {
                b.json_style
            } else {
                a.json_style
            },
        }
    }
}

impl Side {
    /// Reads the start of each file, to learn the columns and the style of JSON.
    ///
    /// `table` is the latest schema of the files' table, if the caller knows it.
    pub(crate) fn survey(inputs: &Inputs, table: Option<&Schema>) -> anyhow::Result<Self> {
        let mut schemas = Vec::new();
        let mut json_style = JsonStyle::Standard;
        for input in &inputs.files {
            match open(inputs, input).with_context(|| input.name.clone())? {
                RowFile::Avro(_, schema) if schemas.contains(&schema) => {}
                RowFile::Avro(_, schema) => schemas.push(schema),
                RowFile::Json(bytes) => {
                    let mut line = Vec::new();
                    bytes
                        .take(FIRST_LINE_BYTES)
                        .read_until(b'\n', &mut line)
                        .with_context(|| input.name.clone())?;
                    // Hadoop ends each line with a tab.
                    if line.ends_with(b"}\t\n") || line.ends_with(b"}\t\r\n") {
                        json_style = JsonStyle::Hadoop;
                    }
                }
            }
        }
        let published = if table.is_none() {
            inputs.published_schema()?
        } else {
            None
        };
        let widest = schemas
            .iter()
            .max_by_key(|schema| schema.fields().len())
            .map(|schema| &**schema);
        let shown = table
            .or(published.as_ref())
            .or(widest)
            .map(ShownSchema::of)
            .filter(|shown| !shown.is_as_stored());

        let mut columns = SideColumns::new();
        let known = shown.iter().flat_map(|shown| shown.schema.fields());
        let all = schemas.iter().flat_map(|schema| schema.fields());
        let others = all.filter(|field| {
            shown
                .as_ref()
                .is_none_or(|shown| shown.field(&field.name).is_none())
        });
        for field in known.chain(others) {
            columns.declare(field);
        }
        Ok(Self {
            columns,
            files: inputs.files.len(),
            rows: 0,
            truncates: Vec::new(),
            has_avro: !schemas.is_empty(),
            json_style,
            shown: shown.map(Arc::new),
        })
    }

    /// Reads all the rows into buckets. It fails if the key is not a column, or is null in every row.
    pub(crate) fn read(
        &mut self,
        inputs: &Inputs,
        reading: &ReadingRules<'_>,
    ) -> anyhow::Result<Buckets> {
        let mut collector = RowCollector::new(self, reading)?;
        for input in &inputs.files {
            open(inputs, input)
                .and_then(|file| collector.read(file))
                .with_context(|| input.name.clone())?;
        }
        let RowCollector {
            buckets,
            keyless_rows,
            ..
        } = collector;
        if let Some((name, _)) = reading
            .key
            .iter()
            .find(|(name, _)| self.rows > 0 && self.columns.find(name).is_none())
        {
            let names: Vec<_> = self
                .columns
                .of_source()
                .map(|(_, column)| column.name.as_str())
                .collect();
            let file = &inputs.files[0].name;
            return Err(ErrorKind::Usage.because(format_args!(
                "--key {name}: {file} has only {}",
                names.join(", ")
            )));
        }
        if keyless_rows > 0 && keyless_rows + self.truncates.len() as u64 == self.rows {
            let (key, _) = reading.key[0];
            let file = &inputs.files[0].name;
            return Err(ErrorKind::Usage.because(format_args!(
                "--key {key}: it is null in every row of {file}"
            )));
        }
        Ok(buckets)
    }
}

fn open(inputs: &Inputs, input: &InputFile) -> anyhow::Result<RowFile> {
    RowFile::open(inputs.open(input)?)
}
