//! Reads one side's files into buckets. A row is kept as its cells that are not null: a column's index, then JSON text.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, anyhow, bail, ensure};
use jiter::{Jiter, JiterError};

use super::buckets::Buckets;
use super::columns::Columns;
use super::fold::OP;
use super::values::{self, Meaning, NULL};
use crate::exit::Exit;
use crate::lake::format::{JsonPrinter, JsonStyle};
use crate::normalize::binary::{Corrupt, Reader, put_bytes, put_long};
use crate::normalize::limits;
use crate::normalize::schema::{Schema, same_ignoring_case};
use crate::normalize::syntax::container::{Container, MAGIC};
use crate::pipeline::batch::{Input, Inputs};
use crate::source::files::{self, Bytes, Chunk, Splitter};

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
}

/// What both sides must do alike.
pub struct Reading<'a> {
    key: Vec<(&'a str, Meaning)>,
    /// Avro values are written the way the JSON files have them.
    style: JsonStyle,
}

enum Opened {
    Avro(Container<BufReader<Bytes<'static>>>, Box<Schema>),
    Json(BufReader<Bytes<'static>>),
}

struct Collector<'a> {
    side: &'a mut Side,
    reading: &'a Reading<'a>,
    buckets: Buckets,
    /// For each column, the part of the key that it is.
    key_parts: Vec<Option<usize>>,
    key_cells: Vec<Vec<u8>>,
    key: Vec<u8>,
    cells: Vec<u8>,
    is_truncate: bool,
}

impl<'a> Reading<'a> {
    pub fn agreed([a, b]: [&Side; 2], key: &'a [String]) -> Self {
        Self {
            key: key.iter().map(|name| (name.as_str(), a.columns.meaning(name).max(b.columns.meaning(name)))).collect(),
            style: if a.is_hadoop_json || b.is_hadoop_json { JsonStyle::Hadoop } else { JsonStyle::Standard },
        }
    }
}

impl Side {
    /// Reads the start of each file.
    pub fn survey(inputs: &Inputs) -> anyhow::Result<Self> {
        let (columns, files) = (Columns::new(), inputs.files.len());
        let mut side = Self { columns, files, rows: 0, truncates: Vec::new(), has_avro: false, is_hadoop_json: false };
        for input in &inputs.files {
            match open(inputs, input).with_context(|| input.name.clone())? {
                Opened::Avro(_, schema) => {
                    side.has_avro = true;
                    schema.fields().iter().for_each(|field| side.columns.declare(field));
                }
                Opened::Json(bytes) => {
                    let mut line = Vec::new();
                    bytes.take(FIRST_LINE_BYTES).read_until(b'\n', &mut line).with_context(|| input.name.clone())?;
                    side.is_hadoop_json |= line.ends_with(b"}\t\n") || line.ends_with(b"}\t\r\n");
                }
            }
        }
        Ok(side)
    }

    pub fn read(&mut self, inputs: &Inputs, reading: &Reading<'_>) -> anyhow::Result<Buckets> {
        let (key_parts, key, cells, is_truncate) = Default::default();
        let (buckets, key_cells) = (Buckets::new(), vec![Vec::new(); reading.key.len()]);
        let mut collector = Collector { side: self, reading, buckets, key_parts, key_cells, key, cells, is_truncate };
        for input in &inputs.files {
            let read = open(inputs, input).and_then(|opened| match opened {
                Opened::Avro(container, schema) => collector.avro(container, &schema),
                Opened::Json(bytes) => collector.json(Splitter::open(Box::new(bytes), false, 0)?),
            });
            read.with_context(|| input.name.clone())?;
        }
        let buckets = collector.buckets;
        if let Some((name, _)) = reading.key.iter().find(|(name, _)| self.rows > 0 && self.columns.find(name).is_none())
        {
            let names: Vec<_> = self.columns.of_source().map(|(_, column)| column.name.as_str()).collect();
            let file = &inputs.files[0].name;
            return Err(Exit::Usage.because(format_args!("--key {name}: {file} has only {}", names.join(", "))));
        }
        Ok(buckets)
    }
}

fn open(inputs: &Inputs, input: &Input) -> anyhow::Result<Opened> {
    let mut bytes = BufReader::new(files::decompressed(inputs.open(input)?)?);
    if !bytes.fill_buf()?.starts_with(MAGIC) {
        return Ok(Opened::Json(bytes));
    }
    let container = Container::open(bytes)?;
    let schema = Schema::parse(&container.schema().text)?;
    Ok(Opened::Avro(container, Box::new(schema)))
}

impl Collector<'_> {
    fn avro(&mut self, mut container: Container<impl BufRead>, schema: &Schema) -> anyhow::Result<()> {
        let printer = JsonPrinter::new(&schema.record, self.reading.style);
        let columns =
            schema.fields().iter().map(|field| self.column(&field.name)).collect::<anyhow::Result<Vec<_>>>()?;
        let mut cell = Vec::new();
        while let Some(mut block) = container.next_block()? {
            let count = block.count;
            let mut reader = Reader(block.datums()?);
            for _ in 0..count {
                for (field, &column) in columns.iter().enumerate() {
                    cell.clear();
                    printer.put_column(field, &mut reader, &mut cell)?;
                    self.cell(column, &cell);
                }
                self.end_row()?;
            }
            ensure!(reader.0.is_empty(), Corrupt);
        }
        Ok(())
    }

    fn json(&mut self, mut splitter: Splitter<'_>) -> anyhow::Result<()> {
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
            while let Some(column) = name.map(|name| self.column(name)).transpose()? {
                let start = tokens.current_index();
                tokens.next_skip().map_err(fault)?;
                self.cell(column, tokens.slice_to_current(start).trim_ascii_start());
                name = tokens.next_key().map_err(fault)?;
            }
            self.end_row()?;
        }
        Ok(())
    }

    fn column(&mut self, name: &str) -> anyhow::Result<usize> {
        let index = self.side.columns.add(name);
        if index > 2 * limits::COLUMNS {
            bail!("more than {} columns", 2 * limits::COLUMNS);
        }
        for (new, column) in self.side.columns.list.iter().enumerate().skip(self.key_parts.len()) {
            // An exact match rules out those that differ in case.
            let is_it = |key: &str| same_ignoring_case(key, &column.name) && self.side.columns.find(key) == Some(new);
            self.key_parts.push(self.reading.key.iter().position(|(key, _)| is_it(key)));
        }
        Ok(index)
    }

    #[inline]
    fn cell(&mut self, column: usize, json: &[u8]) {
        if json == NULL {
            return;
        }
        put_long(&mut self.cells, column as i64);
        put_bytes(&mut self.cells, json);
        self.is_truncate |= column == OP && json == b"\"truncate\"";
        if let Some(part) = self.key_parts[column] {
            json.clone_into(&mut self.key_cells[part]);
        }
    }

    /// In the key, each part is whether it has a value, and then that value.
    fn end_row(&mut self) -> anyhow::Result<()> {
        self.key.clear();
        for (cell, (_, meaning)) in self.key_cells.iter_mut().zip(&self.reading.key) {
            self.key.push(u8::from(!cell.is_empty()));
            put_bytes(&mut self.key, values::canonical(cell, *meaning).as_bytes());
            cell.clear();
        }
        if std::mem::take(&mut self.is_truncate) {
            self.side.truncates.push(self.cells.clone());
        } else {
            self.buckets.push(&self.key, &self.cells)?;
        }
        self.cells.clear();
        self.side.rows += 1;
        Ok(())
    }
}
