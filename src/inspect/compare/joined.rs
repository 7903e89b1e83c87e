//! Shows the cells of a row as the SQL views do, for a table whose source has changed its columns.

use std::sync::Arc;

use anyhow::ensure;

use crate::avro::binary::BinaryReader;
use crate::lake::format::{JsonPrinter, JsonStyle, RowJoiner};
use crate::table::{Meta, ShownSchema};

/// Does what [`RowJoiner`] does, for a row that comes one JSON cell at a time.
pub(crate) struct JoinedCells {
    joiner: RowJoiner,
    /// Prints the values of columns in the style of the comparison.
    printer: JsonPrinter,
    /// For each field of the files, its column.
    column_of: Vec<Option<usize>>,
    /// The columns that have a default.
    defaulted: Vec<usize>,
    /// The indexes of these two meta columns among the fields.
    meta_missing: Option<usize>,
    meta_version: Option<usize>,
    /// The current row's values of `meta_missing` and `meta_version`.
    stored_missing: String,
    version: i64,
    /// Scratch memory for a converted value, in Avro and then in JSON.
    avro: Vec<u8>,
    json: Vec<u8>,
}

impl JoinedCells {
    pub(crate) fn new(shown: Arc<ShownSchema>, style: JsonStyle) -> Self {
        let mut column_of = vec![None; shown.stored.fields().len()];
        for (column, sources) in shown.sources.iter().enumerate() {
            for &field in sources {
                column_of[field] = Some(column);
            }
        }
        let has_default = |&column: &usize| {
            shown.stored.fields()[shown.sources[column][0]]
                .default_text()
                .is_some()
        };
        Self {
            printer: JsonPrinter::new(&shown.schema.record, style),
            column_of,
            defaulted: (0..shown.sources.len()).filter(has_default).collect(),
            meta_missing: shown.stored.meta_index(Meta::Missing),
            meta_version: shown.stored.meta_index(Meta::Version),
            stored_missing: String::new(),
            version: 0,
            avro: Vec::new(),
            json: Vec::new(),
            joiner: RowJoiner::new(shown),
        }
    }

    pub(crate) fn shown(&self) -> &ShownSchema {
        &self.joiner.shown
    }

    /// Whether the field's values have another type than its column. They must then come in standard JSON.
    pub(crate) fn converts(&self, field: usize) -> bool {
        self.column_of[field].is_some_and(|column| !self.joiner.is_as_stored(column, field))
    }

    /// Takes a field's value, which is not null and is written in `style`. Returns its column and its value there,
    /// unless that must wait for the end of the row or is not shown.
    pub(crate) fn cell<'a>(
        &'a mut self,
        field: usize,
        json: &'a [u8],
        style: JsonStyle,
    ) -> anyhow::Result<Option<(usize, &'a [u8])>> {
        if Some(field) == self.meta_missing {
            self.stored_missing.push_str(&super::values::text(json));
            return Ok(None);
        }
        if Some(field) == self.meta_version {
            self.version = super::values::text(json).parse()?;
        }
        let Some(column) = self.column_of[field] else {
            return Ok(None);
        };
        if !self.converts(field) {
            return Ok(Some((column, json)));
        }
        let name = &self.shown().schema.fields()[column].name;
        ensure!(
            style == JsonStyle::Standard,
            "column {name} has changed its type, which cannot be followed in Hadoop's style of JSON"
        );
        self.avro.clear();
        self.joiner
            .put_converted(column, field, json, &mut self.avro)?;
        Ok(Some((column, self.print(column)?)))
    }

    /// Gives `take` the cells that depend on the whole row: defaults, and `meta_missing`.
    pub(crate) fn end_row(&mut self, mut take: impl FnMut(usize, &[u8])) -> anyhow::Result<()> {
        for index in 0..self.defaulted.len() {
            let column = self.defaulted[index];
            self.avro.clear();
            if self
                .joiner
                .put_default(column, self.version, &mut self.avro)?
            {
                take(column, self.print(column)?);
            }
        }
        let missing = self
            .joiner
            .missing(&self.stored_missing, std::mem::take(&mut self.version));
        self.stored_missing.clear();
        if let Some(column) = self
            .meta_missing
            .and_then(|field| self.column_of[field])
            .filter(|_| !missing.is_empty())
        {
            self.json.clear();
            self.json.push(b'"');
            self.json.extend_from_slice(missing);
            self.json.push(b'"');
            take(column, &self.json);
        }
        Ok(())
    }

    fn print(&mut self, column: usize) -> anyhow::Result<&[u8]> {
        self.json.clear();
        self.printer
            .put_column(column, &mut BinaryReader(&self.avro), &mut self.json)?;
        Ok(&self.json)
    }
}
