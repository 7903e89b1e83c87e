//! A stored file as `std::io` sees it.

use std::io::{self, BufRead, Read};

use bytes::{Buf, Bytes};
use futures::TryStreamExt;
use futures::stream::BoxStream;
use tokio::runtime::Handle;

use super::Result;

/// Its errors wrap a [`super::Error`].
pub struct BlockingReader {
    chunks: BoxStream<'static, Result<Bytes>>,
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
        // A failed stream just ends, which must not pass for the end of the file.
        if self.failed {
            return Err(io::Error::other("an earlier read of this file failed"));
        }
        while self.chunk.is_empty() {
            let next = self
                .runtime
                .block_on(self.chunks.try_next())
                .inspect_err(|_| self.failed = true);
            let Some(chunk) =
                next.map_err(|error| io::Error::other(crate::error::Error::from(error)))?
            else {
                break;
            };
            self.chunk = chunk;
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
