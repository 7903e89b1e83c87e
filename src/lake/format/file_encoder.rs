//! Encodes one file from its start to its end.

use super::{BlockEncoder, EncodeError, FormatKind};

/// The encoder of one file: [`begin`](Self::begin), then rows and blocks in any mix, then [`finish`](Self::finish).
///
/// Each call appends to `out` whatever bytes of the file are ready, and the caller may take them away between calls.
/// An encoder may hold rows back until a later call, and may write a footer when it is finished.
#[derive(Debug)]
pub(crate) enum FileEncoder {
    /// The file is a header and a series of blocks, so nothing is held back and there is no footer.
    Blocks(BlockEncoder),
}

impl FileEncoder {
    /// Starts a file that has the format and the schema of `blocks`.
    pub(crate) fn begin(blocks: &BlockEncoder, out: &mut Vec<u8>) -> Self {
        match blocks.format().format {
            FormatKind::Avro | FormatKind::Json => {
                out.extend_from_slice(blocks.header());
                Self::Blocks(blocks.clone())
            }
        }
    }

    /// Takes the `count` rows that lie end to end in `rows`. They must have the file's schema.
    pub(crate) fn put_rows(
        &mut self,
        rows: &[u8],
        count: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        match self {
            Self::Blocks(blocks) => blocks.encode_block(rows, count, out),
        }
    }

    /// Takes rows that the file's [`BlockEncoder`] has encoded already.
    ///
    /// A block of JSON may also be from an earlier version of the table, since a line reads the same under any.
    pub(crate) fn put_block(&mut self, block: &[u8], out: &mut Vec<u8>) -> Result<(), EncodeError> {
        match self {
            Self::Blocks(_) => out.extend_from_slice(block),
        }
        Ok(())
    }

    /// Ends the file.
    pub(crate) fn finish(self, _out: &mut Vec<u8>) -> Result<(), EncodeError> {
        match self {
            Self::Blocks(_) => Ok(()),
        }
    }
}
