//! Reads the rows of one side's files into buckets.
//!
//! Whatever the file's format, a row is kept as its cells that are not null. Each is a column's index and JSON text.

use anyhow::{Context, anyhow, bail};
use jiter::{Jiter, JiterError};

use super::buckets::Buckets;
use super::joined::JoinedCells;
use super::side::{ReadingRules, Side};
use super::values;
use super::values::NULL;
use crate::avro::binary::{put_bytes, put_long};
use crate::lake::format::{JsonPrinter, JsonStyle};
use crate::lake::reader::{AvroRows, RowFile};
use crate::normalize::limits;
use crate::source::files::{Chunk, FileSplitter, JsonContent};
use crate::table::{Meta, Schema, same_ignoring_case};

/// Takes the files of a side one by one, and adds their columns to the side and their rows to its buckets.
pub(crate) struct RowCollector<'a> {
    side: &'a mut Side,
    reading: &'a ReadingRules<'a>,
    pub buckets: Buckets,
    /// There is one if the table's source has changed its columns.
    joined: Option<JoinedCells>,
    row: CollectedRow,
    key: Vec<u8>,
    /// How many rows have no value in any part of the key.
    pub keyless_rows: u64,
}

/// The row that is being read.
#[derive(Default)]
struct CollectedRow {
    cells: Vec<u8>,
    /// For each column, the part of the key that it is, if any.
    key_parts: Vec<Option<usize>>,
    /// The cell of each part of the key. It is empty for a null.
    key_cells: Vec<Vec<u8>>,
    /// For each column of the table as it is shown, its index among the side's columns.
    shown_columns: Vec<usize>,
    is_truncate: bool,
}

/// Where the values that have one name in a file go.
#[derive(Clone, Copy)]
enum CellTarget {
    Column(usize),
    /// They are of this field of the table, and [`JoinedCells`] knows its column.
    Field(usize),
}

impl<'a> RowCollector<'a> {
    pub(crate) fn new(side: &'a mut Side, reading: &'a ReadingRules<'a>) -> anyhow::Result<Self> {
        let shown = side.shown.clone();
        let mut collector = Self {
            side,
            reading,
            buckets: Buckets::new(),
            joined: shown
                .clone()
                .map(|shown| JoinedCells::new(shown, reading.style)),
            row: CollectedRow {
                key_cells: vec![Vec::new(); reading.key.len()],
                ..CollectedRow::default()
            },
            key: Vec::new(),
            keyless_rows: 0,
        };
        if let Some(shown) = shown {
            for field in shown.schema.fields() {
                let column = collector.column(&field.name)?;
                collector.row.shown_columns.push(column);
            }
        }
        Ok(collector)
    }

    pub(crate) fn read(&mut self, file: RowFile) -> anyhow::Result<()> {
        match file {
            RowFile::Avro(rows, schema) => self.read_avro(rows, &schema),
            RowFile::Json(bytes) => self.read_json(FileSplitter::open(
                Box::new(bytes),
                JsonContent::Messages,
                0,
            )?),
        }
    }

    fn read_avro(&mut self, rows: AvroRows, schema: &Schema) -> anyhow::Result<()> {
        let agreed = JsonPrinter::new(&schema.record, self.reading.style);
        let standard = JsonPrinter::new(&schema.record, JsonStyle::Standard);
        let mut targets = Vec::new();
        for field in schema.fields() {
            let target = self.target(&field.name)?;
            // A value that must be converted to its column's type is given to the joiner in standard JSON.
            let printer = match (target, &self.joined) {
                (CellTarget::Field(field), Some(joined)) if joined.converts(field) => &standard,
                _ => &agreed,
            };
            targets.push((target, printer));
        }
        let mut cell = Vec::new();
        rows.each_row(|row| {
            for (field, &(target, printer)) in targets.iter().enumerate() {
                cell.clear();
                printer.put_column(field, row, &mut cell)?;
                self.add_cell(target, &cell, JsonStyle::Standard)?;
            }
            self.end_row()
        })
    }

    fn read_json(&mut self, mut splitter: FileSplitter<'_>) -> anyhow::Result<()> {
        let mut chunk = Chunk::default();
        loop {
            chunk.clear();
            let ended = splitter.fill(&mut chunk)?;
            for piece in &chunk.pieces {
                let row = match &piece.fault {
                    Some(why) => Err(anyhow!("{why}")),
                    None => self.read_objects(chunk.bytes(piece)),
                };
                row.with_context(|| format!("line {}", piece.place.line))?;
            }
            if ended {
                return Ok(());
            }
        }
    }

    /// Each object on the line is a row.
    fn read_objects(&mut self, line: &[u8]) -> anyhow::Result<()> {
        let fault = |error: JiterError| anyhow!("not a JSON object: {}", error.error_type);
        let mut tokens = Jiter::new(line).with_allow_inf_nan();
        while tokens.current_index() < line.len() {
            let mut name = tokens.next_object().map_err(fault)?;
            while let Some(target) = name.map(|name| self.target(name)).transpose()? {
                let start = tokens.current_index();
                tokens.next_skip().map_err(fault)?;
                self.add_cell(
                    target,
                    tokens.slice_to_current(start).trim_ascii_start(),
                    self.side.json_style,
                )?;
                name = tokens.next_key().map_err(fault)?;
            }
            self.end_row()?;
        }
        Ok(())
    }

    fn target(&mut self, name: &str) -> anyhow::Result<CellTarget> {
        match self
            .joined
            .as_ref()
            .and_then(|joined| joined.shown().field(name))
        {
            Some(field) => Ok(CellTarget::Field(field)),
            None => self.column(name).map(CellTarget::Column),
        }
    }

    /// Returns the index of the column of this name. If the column is new, it also notes whether it is part of the key.
    fn column(&mut self, name: &str) -> anyhow::Result<usize> {
        let index = self.side.columns.add(name);
        if index > 2 * limits::COLUMNS {
            bail!("more than {} columns", 2 * limits::COLUMNS);
        }
        for (new, column) in self
            .side
            .columns
            .list
            .iter()
            .enumerate()
            .skip(self.row.key_parts.len())
        {
            // An exact match rules out those that differ in case.
            let is_it = |key: &str| {
                same_ignoring_case(key, &column.name) && self.side.columns.find(key) == Some(new)
            };
            self.row
                .key_parts
                .push(self.reading.key.iter().position(|(key, _)| is_it(key)));
        }
        Ok(index)
    }

    #[inline]
    fn add_cell(
        &mut self,
        target: CellTarget,
        json: &[u8],
        style: JsonStyle,
    ) -> anyhow::Result<()> {
        match (target, &mut self.joined) {
            _ if json == NULL => {}
            (CellTarget::Field(field), Some(joined)) => {
                if let Some((column, json)) = joined.cell(field, json, style)? {
                    self.row.put(self.row.shown_columns[column], json);
                }
            }
            (CellTarget::Column(column) | CellTarget::Field(column), _) => {
                self.row.put(column, json)
            }
        }
        Ok(())
    }

    /// Puts the row into the bucket of its key. In the key, each part is whether it has a value, and then that value.
    fn end_row(&mut self) -> anyhow::Result<()> {
        let row = &mut self.row;
        if let Some(joined) = &mut self.joined {
            joined.end_row(|column, json| row.put(row.shown_columns[column], json))?;
        }
        self.keyless_rows += u64::from(!row.is_truncate && row.key_cells.iter().all(Vec::is_empty));
        self.key.clear();
        for (cell, (_, meaning)) in row.key_cells.iter_mut().zip(&self.reading.key) {
            self.key.push(u8::from(!cell.is_empty()));
            put_bytes(&mut self.key, values::canonical(cell, *meaning).as_bytes());
            cell.clear();
        }
        if std::mem::take(&mut row.is_truncate) {
            self.side.truncates.push(row.cells.clone());
        } else {
            self.buckets.push(&self.key, &row.cells)?;
        }
        row.cells.clear();
        self.side.rows += 1;
        Ok(())
    }
}

impl CollectedRow {
    #[inline]
    fn put(&mut self, column: usize, json: &[u8]) {
        put_long(&mut self.cells, column as i64);
        put_bytes(&mut self.cells, json);
        self.is_truncate |= column == Meta::Op as usize && json == b"\"truncate\"";
        if let Some(part) = self.key_parts[column] {
            json.clone_into(&mut self.key_cells[part]);
        }
    }
}
