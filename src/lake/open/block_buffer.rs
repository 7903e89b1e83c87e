//! Where the blocks of one batch wait until they are uploaded.

use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::spool::{PAGE_BYTES, Spool, SpoolPage};
use crate::error::{Error, ErrorKind, Result};

/// Bytes that grow at their end, held in pages of the [`Spool`]. Each page is in memory or on disk. Dropping the buffer
/// frees them.
pub(super) struct BlockBuffer {
    spool: Arc<Spool>,
    pages: Vec<SpoolPage>,
    length: usize,
}

impl BlockBuffer {
    pub(crate) fn new(spool: &Arc<Spool>) -> Self {
        Self {
            spool: spool.clone(),
            pages: Vec::new(),
            length: 0,
        }
    }

    /// Appends `bytes`, and returns where they lie. After an error the buffer is as long as it was.
    pub(crate) fn write(&mut self, mut bytes: &[u8]) -> Result<Range<usize>> {
        let start = self.length;
        let mut end = start;
        while !bytes.is_empty() {
            let room = PAGE_BYTES - end % PAGE_BYTES;
            let (part, rest) = bytes.split_at(bytes.len().min(room));
            self.write_within_page(end, part)
                .map_err(|cause| self.spill_error(&cause))?;
            end += part.len();
            bytes = rest;
        }
        self.length = end;
        Ok(start..end)
    }

    fn write_within_page(&mut self, position: usize, bytes: &[u8]) -> io::Result<()> {
        let index = position / PAGE_BYTES;
        let within = position % PAGE_BYTES;
        if index == self.pages.len() {
            self.pages.push(self.spool.allocate_page());
        }
        match &mut self.pages[index] {
            SpoolPage::Memory(page) => {
                // A write that failed on a later page may have left bytes here.
                page.truncate(within);
                page.extend_from_slice(bytes);
            }
            SpoolPage::Disk(start) => self
                .spool
                .spill_file()?
                .write_all_at(bytes, *start + within as u64)?,
        }
        Ok(())
    }

    fn spill_error(&self, cause: &io::Error) -> Error {
        let directory = self.spool.directory().display();
        Error::new(
            ErrorKind::SpillFailed,
            format_args!(
                "cannot spill open files to {directory}: {cause}; make room there, or set `lake.spill_dir`"
            ),
        )
    }

    /// Appends the bytes in `range` to `out`.
    pub(crate) fn read(&self, range: &Range<usize>, out: &mut Vec<u8>) -> io::Result<()> {
        let mut position = range.start;
        while position < range.end {
            let within = position % PAGE_BYTES;
            let length = (range.end - position).min(PAGE_BYTES - within);
            match &self.pages[position / PAGE_BYTES] {
                SpoolPage::Memory(page) => out.extend_from_slice(&page[within..within + length]),
                SpoolPage::Disk(start) => {
                    let filled = out.len();
                    out.resize(filled + length, 0);
                    let file = self.spool.spill_file()?;
                    file.read_exact_at(&mut out[filled..], start + within as u64)?;
                }
            }
            position += length;
        }
        Ok(())
    }
}

impl Drop for BlockBuffer {
    fn drop(&mut self) {
        for page in self.pages.drain(..) {
            self.spool.release_page(page);
        }
    }
}
