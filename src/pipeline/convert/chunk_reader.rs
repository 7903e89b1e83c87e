//! Cuts a converter's inputs, one after another, into numbered chunks.

use super::{InputFile, Inputs};
use crate::normalize::SchemaText;
use crate::source::files::{Chunk, FileSplitter, JsonContent};

/// Reads the next chunk for whichever thread asks. No chunk has messages of two inputs.
pub(super) struct ChunkReader<'a> {
    inputs: &'a Inputs,
    json_content: JsonContent,
    /// The index of the input that is being read.
    input: usize,
    splitter: Option<FileSplitter<'static>>,
    next_chunk: u64,
    /// The `meta_offset` of the next message.
    pub next_message: i64,
    /// The schema in the header of the first Avro file.
    pub declared_schema: Option<SchemaText>,
}

/// Where a chunk that was just read belongs.
pub(super) struct ChunkOrigin {
    /// Its place among all the chunks of the run.
    pub number: u64,
    /// The index of its input.
    pub input: usize,
    /// Whether it is that input's last. After an error, the chunk holds what came before the fault.
    pub is_last: anyhow::Result<bool>,
}

impl<'a> ChunkReader<'a> {
    pub(crate) fn new(inputs: &'a Inputs, json_content: JsonContent, next_message: i64) -> Self {
        Self {
            inputs,
            json_content,
            input: 0,
            splitter: None,
            next_chunk: 0,
            next_message,
            declared_schema: None,
        }
    }

    /// Refills `chunk`. Returns `None` after the last input, and after one that could not be read.
    pub(crate) fn read(&mut self, chunk: &mut Chunk) -> Option<ChunkOrigin> {
        let file = self.inputs.files.get(self.input)?;
        chunk.clear();
        let origin = ChunkOrigin {
            number: self.next_chunk,
            input: self.input,
            is_last: self.fill(file, chunk),
        };
        self.next_chunk += 1;
        match origin.is_last {
            Ok(false) => {}
            Ok(true) => {
                self.input += 1;
                self.splitter = None;
            }
            Err(_) => self.input = self.inputs.files.len(),
        }
        Some(origin)
    }

    fn fill(&mut self, file: &InputFile, chunk: &mut Chunk) -> anyhow::Result<bool> {
        let splitter = match &mut self.splitter {
            Some(splitter) => splitter,
            none => {
                let bytes = self.inputs.open(file)?;
                none.insert(FileSplitter::open(
                    bytes,
                    self.json_content,
                    self.next_message,
                )?)
            }
        };
        let is_last = splitter.fill(chunk)?;
        self.next_message = chunk.next_message;
        if self.declared_schema.is_none() {
            self.declared_schema = splitter.declared_schema().cloned();
        }
        Ok(is_last)
    }
}
