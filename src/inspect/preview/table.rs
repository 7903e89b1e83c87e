//! Gathers what the sampled rows of one table show: its columns, its paths, some rows, and warnings.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::EXAMPLES_SHOWN;
use super::warnings::SampledValues;
use crate::avro::binary::BinaryReader;
use crate::lake::Layout;
use crate::lake::format::{JsonPrinter, JsonStyle};
use crate::normalize::{EncodedRow, InputKind, Rows};
use crate::pipeline::StreamSettings;
use crate::table::Table;

/// What one table would look like.
pub(crate) struct TablePreview {
    /// The version of the last row.
    pub table: Arc<Table>,
    /// Where the first rows would go, relative to the lake and with `*` for the file's name.
    pub paths: BTreeSet<String>,
    /// The first rows, in standard JSON.
    pub rows: Vec<String>,
    /// What the values suggest that the producer or the settings have wrong.
    pub warnings: Vec<String>,
    values: SampledValues,
    /// The first rows wait here until the table's layout is known.
    first_rows: Vec<ExampleRow>,
}

/// An [`EncodedRow`] that owns its bytes.
struct ExampleRow {
    table: Arc<Table>,
    bytes: Vec<u8>,
    time: i64,
}

impl TablePreview {
    pub(super) fn new(table: Arc<Table>) -> Self {
        Self {
            table,
            paths: BTreeSet::new(),
            rows: Vec::new(),
            warnings: Vec::new(),
            values: SampledValues::default(),
            first_rows: Vec::new(),
        }
    }

    /// Takes `row`, which is one of the `rows` of a message.
    pub(super) fn add(
        &mut self,
        row: &EncodedRow<'_>,
        rows: &Rows,
        stream: &StreamSettings,
    ) -> anyhow::Result<()> {
        self.table = row.table.clone();
        if self.first_rows.len() < EXAMPLES_SHOWN {
            self.first_rows.push(ExampleRow {
                table: row.table.clone(),
                bytes: row.bytes.to_vec(),
                time: row.time,
            });
        }
        if matches!(stream.input, InputKind::Debezium | InputKind::Records) {
            let values: serde_json::Map<_, _> = serde_json::from_slice(&json_line(row)?)?;
            // Among records, only Debezium's flattened rows have other operations.
            let has_operation = values
                .get("meta_op")
                .is_some_and(|op| op != "upsert" && op != "delete");
            self.values.is_from_debezium |= stream.input == InputKind::Debezium || has_operation;
            self.values.is_from_mysql |=
                !rows.connector.name.is_empty() && rows.connector.database.is_empty();
            self.values.add(values);
        }
        Ok(())
    }

    /// Fills in the paths, the rows and the warnings. For each first row that fits no directory, it returns why.
    pub(super) fn finish(
        &mut self,
        layout: &Layout,
        stream: &StreamSettings,
    ) -> anyhow::Result<Vec<String>> {
        let mut rejections = Vec::new();
        for example in &self.first_rows {
            let row = EncodedRow {
                table: &example.table,
                bytes: &example.bytes,
                time: example.time,
            };
            match layout.directory(&row)? {
                Ok(directory) => {
                    self.paths
                        .insert(format!("{directory}/*{}", layout.encoding.extension()));
                }
                Err(rejection) => rejections.push(rejection.to_string()),
            }
            let line = json_line(&row)?;
            self.rows
                .push(String::from_utf8_lossy(line.trim_ascii_end()).into_owned());
        }
        self.warnings = self.values.warnings(&self.table, stream);
        Ok(rejections)
    }
}

fn json_line(row: &EncodedRow<'_>) -> anyhow::Result<Vec<u8>> {
    let printer = JsonPrinter::new(&row.table.schema.record, JsonStyle::Standard);
    let mut line = Vec::new();
    printer.put_line(&mut BinaryReader(row.bytes), &mut line)?;
    Ok(line)
}
