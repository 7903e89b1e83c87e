//! Reads the lake's own files back, as lines of JSON.

use std::io::{BufRead, BufReader};

use anyhow::Context;
use tokio::runtime::Handle;

use crate::avro::binary::BinaryReader;
use crate::avro::container::{Container, MAGIC};
use crate::lake::format::{JsonPrinter, JsonStyle};
use crate::source::files;
use crate::storage::Location;
use crate::table::Schema;

/// Call it inside the runtime. It blocks its thread.
pub fn each_line(
    file: &Location,
    mut visit: impl FnMut(&[u8]) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    tokio::task::block_in_place(|| {
        let mut input = BufReader::new(files::decompressed(Box::new(
            file.blocking_reader(Handle::current())?,
        ))?);
        let mut line = Vec::new();
        if !input.fill_buf()?.starts_with(MAGIC) {
            while input.read_until(b'\n', &mut line)? > 0 {
                if !line.trim_ascii().is_empty() {
                    visit(line.trim_ascii())?;
                }
                line.clear();
            }
            return Ok(());
        }
        let mut container = Container::open(input)?;
        let printer = JsonPrinter::new(
            &Schema::parse(&container.schema().text)?.record,
            JsonStyle::Standard,
        );
        while let Some(mut block) = container.next_block()? {
            let count = block.count;
            let mut rows = BinaryReader(block.datums()?);
            for _ in 0..count {
                line.clear();
                printer.put_line(&mut rows, &mut line)?;
                visit(line.trim_ascii())?;
            }
        }
        anyhow::Ok(())
    })
    .with_context(|| format!("cannot read {file}"))
}
