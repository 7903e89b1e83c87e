//! Reads stored rows back: for `audit`, `compare`, `replay` and `demo`, and for upgrades to a later schema.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, ensure};
use tokio::runtime::Handle;

use crate::avro::binary::{BinaryReader, Corrupt};
use crate::avro::container::{Container, MAGIC};
use crate::lake::format::{JsonPrinter, JsonStyle};
use crate::storage::{Location, decompressed};
use crate::table::Schema;

/// The bytes of a file, with any gzip or zstd around them undone.
pub(crate) type PlainBytes = BufReader<Box<dyn Read + Send>>;

/// A file of rows that is open for reading. Its first bytes tell its format, so its name does not matter.
pub(crate) enum RowFile {
    Avro(AvroRows, Box<Schema>),
    /// Nothing has been read yet, and nothing has checked that the bytes are JSON.
    Json(PlainBytes),
}

/// The rows of an Avro file whose header has been read.
pub(crate) struct AvroRows(Container<PlainBytes>);

impl RowFile {
    pub(crate) fn open(bytes: Box<dyn Read + Send>) -> anyhow::Result<Self> {
        let mut bytes = BufReader::new(decompressed(bytes)?);
        if !bytes.fill_buf()?.starts_with(MAGIC) {
            return Ok(Self::Json(bytes));
        }
        let container = Container::open(bytes)?;
        let schema = Schema::parse(&container.schema().text)?;
        Ok(Self::Avro(AvroRows(container), Box::new(schema)))
    }

    /// Gives `visit` each row as one line of JSON, without the white space around it.
    fn each_line(self, mut visit: impl FnMut(&[u8]) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let mut line = Vec::new();
        match self {
            Self::Avro(rows, schema) => {
                let printer = JsonPrinter::new(&schema.record, JsonStyle::Standard);
                rows.each_row(|row| {
                    line.clear();
                    printer.put_line(row, &mut line)?;
                    visit(line.trim_ascii())
                })
            }
            Self::Json(mut bytes) => {
                while bytes.read_until(b'\n', &mut line)? > 0 {
                    if !line.trim_ascii().is_empty() {
                        visit(line.trim_ascii())?;
                    }
                    line.clear();
                }
                Ok(())
            }
        }
    }
}

impl AvroRows {
    /// Calls `take_row` once for each row. Rows have no lengths, so it must take exactly one off the reader.
    pub(crate) fn each_row(
        self,
        mut take_row: impl FnMut(&mut BinaryReader<'_>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        each_block(self.0, |rows, count| {
            let mut reader = BinaryReader(rows);
            for _ in 0..count {
                take_row(&mut reader)?;
            }
            ensure!(reader.0.is_empty(), Corrupt);
            Ok(())
        })
    }
}

/// Gives `visit` each row of a stored file as one line of JSON.
///
/// Call this inside the runtime. It blocks its thread.
pub(crate) fn each_line(
    file: &Location,
    visit: impl FnMut(&[u8]) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    tokio::task::block_in_place(|| {
        let bytes = file.blocking_reader(Handle::current())?;
        RowFile::open(Box::new(bytes))?.each_line(visit)
    })
    .with_context(|| format!("cannot read {file}"))
}

/// Gives `visit` the rows of each block, decompressed and end to end, and their count.
pub(super) fn each_block(
    mut container: Container<impl BufRead>,
    mut visit: impl FnMut(&[u8], usize) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    while let Some(mut block) = container.next_block()? {
        let count = block.count;
        visit(block.datums()?, count)?;
    }
    Ok(())
}
