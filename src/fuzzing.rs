//! Gives the fuzz targets in `fuzz/` the hand-written readers that the normalizer's own interface does not reach.

use std::sync::Arc;

use crate::normalize::syntax::WriterSchema;
use crate::normalize::{EncodedRow, InputKind, Message, SchemaText};
use crate::source::files::{Chunk, FileSplitter, JsonContent, split_finely};
use crate::table::Audience;

/// Cuts `file` into messages as `convert` does, and calls `visit` with each until the file ends or is damaged.
pub fn split_file(
    file: &[u8],
    input: InputKind,
    mut visit: impl FnMut(Message<'_>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let content = JsonContent::of(input);
    let mut splitter = FileSplitter::open(Box::new(file), content, 0)?;
    splitter.may_be_page();
    loop {
        let mut chunk = Chunk::default();
        let has_ended = splitter.fill(&mut chunk);
        for piece in &chunk.pieces {
            let bytes = chunk.bytes(piece);
            visit(message(bytes, None))?;
            // `convert` does this for a message that was rejected.
            split_finely(bytes, content);
        }
        if let Some(schema) = &chunk.container_schema {
            for (_, block) in &mut chunk.blocks {
                let count = block.count;
                let mut rest = block.datums()?;
                for _ in 0..count {
                    let (datum, after) = rest.split_at(schema.datum_length(rest)?);
                    visit(message(datum, Some(schema)))?;
                    rest = after;
                }
            }
        }
        if has_ended? {
            return Ok(());
        }
    }
}

fn message<'a>(value: &'a [u8], container_schema: Option<&'a Arc<WriterSchema>>) -> Message<'a> {
    Message {
        value: Some(value),
        container_schema,
        ..Message::default()
    }
}

/// Checks that `row` is exactly one datum of its table's schema.
pub fn check_row(row: &EncodedRow<'_>) -> anyhow::Result<()> {
    let schema = WriterSchema::parse(SchemaText {
        text: row.table.schema.to_avro(Audience::File).to_string(),
        ..SchemaText::default()
    })?;
    anyhow::ensure!(
        schema.datum_length(row.bytes)? == row.bytes.len(),
        "bytes follow the row"
    );
    Ok(())
}

/// Reads `bytes` as a metastore's reply, and returns what it holds, encoded again as a call without a name.
pub fn reencode_thrift_reply(mut bytes: &[u8]) -> anyhow::Result<Vec<u8>> {
    let fields = futures::executor::block_on(crate::catalog::read_reply(&mut bytes))?;
    Ok(crate::catalog::encode_call("", fields))
}
