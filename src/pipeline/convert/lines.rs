//! Writes rows as JSON lines to a stream, such as standard output.

use std::io::Write;

use parking_lot::Mutex;

use super::ChunkSink;
use super::chunk_encoder::{ChunkEncoder, EncodedChunk, Upgrades};
use crate::lake::format::FileFormat;
use crate::normalize::{Rejection, Rows};

/// A sink that writes rows as they come, so each has the columns that its table has by then.
pub(crate) struct LineOutput<W> {
    encoder: ChunkEncoder,
    out: Mutex<W>,
}

impl<W> LineOutput<W> {
    pub(crate) fn new(format: FileFormat, out: W) -> Self {
        Self {
            encoder: ChunkEncoder::new(format, Upgrades::Never),
            out: Mutex::new(out),
        }
    }
}

impl<W: Write + Send> ChunkSink for LineOutput<W> {
    type ChunkOutput = EncodedChunk;

    fn add(&self, output: &mut EncodedChunk, rows: &Rows) -> anyhow::Result<Option<Rejection>> {
        self.encoder.add(output, rows)?;
        Ok(None)
    }

    fn seal(&self, output: &mut EncodedChunk) -> anyhow::Result<()> {
        self.encoder.end_block(output)
    }

    fn accept(&self, output: EncodedChunk) -> anyhow::Result<()> {
        let mut out = self.out.lock();
        out.write_all(&output.encoded)?;
        Ok(out.flush()?)
    }
}
