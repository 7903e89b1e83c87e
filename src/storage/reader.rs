//! Reads a stored file through `std::io`, for threads that are outside the runtime.

use std::io::{self, BufRead, Read};

use bytes::{Buf, Bytes};
use futures::TryStreamExt;
use futures::stream::BoxStream;
use tokio::runtime::Handle;

use super::Result;

/// A reader that blocks on the runtime for each chunk of a stored file.
///
/// Its errors wrap a [`crate::error::Error`], so they keep their kind.
pub struct BlockingReader {
    chunks: BoxStream<'static, Result<Bytes>>,
    /// The unread part of the latest chunk.
    chunk: Bytes,
    runtime: Handle,
    failed: bool,
}

impl BlockingReader {
    pub(super) fn new(chunks: BoxStream<'static, Result<Bytes>>, runtime: Handle) -> Self {
        Self {
            chunks,
            chunk: Bytes::new(),
            runtime,
            failed: false,
        }
    }
}

impl BufRead for BlockingReader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        // A stream ends after its first error, and that must not be taken for the end of the file.
        if self.failed {
            return Err(io::Error::other("an earlier read of this file failed"));
        }
        while self.chunk.is_empty() {
            match self.runtime.block_on(self.chunks.try_next()) {
                Ok(Some(chunk)) => self.chunk = chunk,
                Ok(None) => break,
                Err(error) => {
                    self.failed = true;
                    return Err(io::Error::other(crate::error::Error::from(error)));
                }
            }
        }
        Ok(&self.chunk)
    }

    fn consume(&mut self, amount: usize) {
        self.chunk.advance(amount);
    }
}

impl Read for BlockingReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}
