//! Reads one side's files into buckets. A row is kept as its cells that are not null: a column's index, then JSON text.

use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use jiter::{Jiter, JiterError};

use super::buckets::Buckets;
use super::columns::Columns;
use super::joined::JoinedCells;
use super::values;
use super::values::{Meaning, NULL};
use crate::avro::binary::{BinaryReader, Corrupt, put_bytes, put_long};
use crate::avro::container::{Container, MAGIC};
use crate::error::ErrorKind;
use crate::lake::format::{JsonPrinter, JsonStyle};
use crate::normalize::limits;
use crate::pipeline::convert::{InputFile, Inputs};
use crate::source::files;
use crate::source::files::{ByteReader, Chunk, FileSplitter, JsonContent};
use crate::table::{Meta, Schema, ShownSchema, same_ignoring_case};

/// How much of a JSON file is searched for the end of its first line.
const FIRST_LINE_BYTES: u64 = 1 << 20;

pub struct Side {
    pub columns: Columns,
    pub files: usize,
    pub rows: u64,
    /// The rows that apply to every key.
    pub truncates: Vec<Vec<u8>>,
    pub has_avro: bool,
    is_hadoop_json: bool,
    /// The table's columns, if its source has changed them.
    shown: Option<Arc<ShownSchema>>,
}

/// What both sides must do alike.
pub struct Reading<'a> {
    key: Vec<(&'a str, Meaning)>,
    /// Avro values are written the way the JSON files have them.
    style: JsonStyle,
}

enum Opened {
    Avro(Container<BufReader<ByteReader<'static>>>, Box<Schema>),
    Json(BufReader<ByteReader<'static>>),
}

struct Collector<'a> {
    side: &'a mut Side,
    reading: &'a Reading<'a>,
    buckets: Buckets,
    joined: Option<JoinedCells>,
    row: Row,
    key: Vec<u8>,
    /// How many rows have no value in any part of the key.
    keyless_rows: u64,
}

/// The row that is being read.
#[derive(Default)]
struct Row {
    cells: Vec<u8>,
    /// For each column, the part of the key that it is.
    key_parts: Vec<Option<usize>>,
    key_cells: Vec<Vec<u8>>,
    /// For each column of the table as it is shown, its place among the side's.
    shown_columns: Vec<usize>,
    is_truncate: bool,
}

/// Where the values of a name in a file go.
#[derive(Clone, Copy)]
enum Source {
    Column(usize),
    /// A field of the table, which `JoinedCells` knows the column of.
    Field(usize),
}

impl<'a> Reading<'a> {
    pub fn agreed([a, b]: [&Side; 2], key: &'a [String]) -> Self {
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
            style: if a.is_hadoop_json || b.is_hadoop_json {
                JsonStyle::Hadoop
            } else {
                JsonStyle::Standard
            },
        }
    }
}

impl Side {
    /// Reads the start of each file. `table` is the latest schema of the files' table, if the caller knows it.
    pub fn survey(inputs: &Inputs, table: Option<&Schema>) -> anyhow::Result<Self> {
        let (mut schemas, mut is_hadoop_json) = (Vec::new(), false);
        for input in &inputs.files {
            match open(inputs, input).with_context(|| input.name.clone())? {
                Opened::Avro(_, schema) if schemas.contains(&schema) => {}
                Opened::Avro(_, schema) => schemas.push(schema),
                Opened::Json(bytes) => {
                    let mut line = Vec::new();
                    bytes
                        .take(FIRST_LINE_BYTES)
                        .read_until(b'\n', &mut line)
                        .with_context(|| input.name.clone())?;
                    is_hadoop_json |= line.ends_with(b"}\t\n") || line.ends_with(b"}\t\r\n");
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

        let mut columns = Columns::new();
        let known = shown.iter().flat_map(|shown| shown.schema.fields());
        let all = schemas.iter().flat_map(|schema| schema.fields());
        let others = all.filter(|field| {
            shown
                .as_ref()
                .is_none_or(|shown| shown.field(&field.name).is_none())
        });
        known.chain(others).for_each(|field| columns.declare(field));
        let (files, has_avro) = (inputs.files.len(), !schemas.is_empty());
        Ok(Self {
            columns,
            files,
            rows: 0,
            truncates: Vec::new(),
            has_avro,
            is_hadoop_json,
            shown: shown.map(Arc::new),
        })
    }

    pub fn read(&mut self, inputs: &Inputs, reading: &Reading<'_>) -> anyhow::Result<Buckets> {
        let shown = self.shown.clone();
        let mut collector = Collector {
            side: self,
            reading,
            buckets: Buckets::new(),
            joined: shown
                .clone()
                .map(|shown| JoinedCells::new(shown, reading.style)),
            row: Row {
                key_cells: vec![Vec::new(); reading.key.len()],
                ..Row::default()
            },
            key: Vec::new(),
            keyless_rows: 0,
        };
        for field in shown.iter().flat_map(|shown| shown.schema.fields()) {
            let column = collector.column(&field.name)?;
            collector.row.shown_columns.push(column);
        }
        for input in &inputs.files {
            let read = open(inputs, input).and_then(|opened| match opened {
                Opened::Avro(container, schema) => collector.avro(container, &schema),
                Opened::Json(bytes) => collector.json(FileSplitter::open(
                    Box::new(bytes),
                    JsonContent::Messages,
                    0,
                )?),
            });
            read.with_context(|| input.name.clone())?;
        }
        let Collector {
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
            let (key, file) = (reading.key[0].0, &inputs.files[0].name);
            return Err(ErrorKind::Usage.because(format_args!(
                "--key {key}: it is null in every row of {file}"
            )));
        }
        Ok(buckets)
    }
}

fn open(inputs: &Inputs, input: &InputFile) -> anyhow::Result<Opened> {
    let mut bytes = BufReader::new(files::decompressed(inputs.open(input)?)?);
    if !bytes.fill_buf()?.starts_with(MAGIC) {
        return Ok(Opened::Json(bytes));
    }
    let container = Container::open(bytes)?;
    let schema = Schema::parse(&container.schema().text)?;
    Ok(Opened::Avro(container, Box::new(schema)))
}

impl Collector<'_> {
    fn avro(
        &mut self,
        mut container: Container<impl BufRead>,
        schema: &Schema,
    ) -> anyhow::Result<()> {
        let printer = JsonPrinter::new(&schema.record, self.reading.style);
        let standard = JsonPrinter::new(&schema.record, JsonStyle::Standard);
        let mut sources = Vec::new();
        for field in schema.fields() {
            let source = self.source(&field.name)?;
            let is_converted = matches!((source, &self.joined), (Source::Field(it), Some(joined)) if joined.converts(it));
            sources.push((source, if is_converted { &standard } else { &printer }));
        }
        let mut cell = Vec::new();
        while let Some(mut block) = container.next_block()? {
            let count = block.count;
            let mut reader = BinaryReader(block.datums()?);
            for _ in 0..count {
                for (field, &(source, printer)) in sources.iter().enumerate() {
                    cell.clear();
                    printer.put_column(field, &mut reader, &mut cell)?;
                    self.cell(source, &cell, true)?;
                }
                self.end_row()?;
            }
            ensure!(reader.0.is_empty(), Corrupt);
        }
        Ok(())
    }

    fn json(&mut self, mut splitter: FileSplitter<'_>) -> anyhow::Result<()> {
        let mut chunk = Chunk::default();
        loop {
            chunk.clear();
            let ended = splitter.fill(&mut chunk)?;
            for piece in &chunk.pieces {
                let row = match &piece.fault {
                    Some(why) => Err(anyhow!("{why}")),
                    None => self.objects(chunk.bytes(piece)),
                };
                row.with_context(|| format!("line {}", piece.place.line))?;
            }
            if ended {
                return Ok(());
            }
        }
    }

    fn objects(&mut self, line: &[u8]) -> anyhow::Result<()> {
        let fault = |error: JiterError| anyhow!("not a JSON object: {}", error.error_type);
        let mut tokens = Jiter::new(line).with_allow_inf_nan();
        while tokens.current_index() < line.len() {
            let mut name = tokens.next_object().map_err(fault)?;
            while let Some(source) = name.map(|name| self.source(name)).transpose()? {
                let start = tokens.current_index();
                tokens.next_skip().map_err(fault)?;
                self.cell(
                    source,
                    tokens.slice_to_current(start).trim_ascii_start(),
                    !self.side.is_hadoop_json,
                )?;
                name = tokens.next_key().map_err(fault)?;
            }
            self.end_row()?;
        }
        Ok(())
    }

    fn source(&mut self, name: &str) -> anyhow::Result<Source> {
        match self
            .joined
            .as_ref()
            .and_then(|joined| joined.shown().field(name))
        {
            Some(field) => Ok(Source::Field(field)),
            None => self.column(name).map(Source::Column),
        }
    }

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
    fn cell(&mut self, source: Source, json: &[u8], is_standard: bool) -> anyhow::Result<()> {
        match (source, &mut self.joined) {
            _ if json == NULL => {}
            (Source::Field(field), Some(joined)) => {
                if let Some((column, json)) = joined.cell(field, json, is_standard)? {
                    self.row.put(self.row.shown_columns[column], json);
                }
            }
            (Source::Column(column) | Source::Field(column), _) => self.row.put(column, json),
        }
        Ok(())
    }

    /// In the key, each part is whether it has a value, and then that value.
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

impl Row {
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
