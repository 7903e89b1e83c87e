//! Where the encoded blocks of open files wait: in memory up to a budget, then in one unnamed local file.
//!
//! The file is private to its owner and vanishes with the process. It is lent out in pages, so any number of open
//! files cost one descriptor, and its size follows what is open rather than what has passed through.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::files::Files;
use crate::error::{Error, ErrorKind, Result};

const PAGE_BYTES: usize = 256 << 10;
/// Open files give none of this much away: with less, even small ones would be spilled.
const LEAST_BUDGET: usize = 4 << 20;

pub struct Spool {
    /// Half of the memory budget: once for rows that are not yet a block, once for blocks.
    half_budget: AtomicUsize,
    pending: AtomicUsize,
    kept: AtomicUsize,
    batches: Mutex<Vec<Weak<Mutex<Files>>>>,
    directory: PathBuf,
    file: OnceLock<File>,
    pages: Mutex<Pages>,
}

#[derive(Default)]
struct Pages {
    count: u64,
    free: Vec<u64>,
}

/// One batch's blocks, end to end. Dropping it frees them.
pub(super) struct Tape {
    spool: Arc<Spool>,
    pages: Vec<Page>,
    length: usize,
}

enum Page {
    Memory(Vec<u8>),
    Disk(u64),
}

/// A share of the budget for pending rows, returned on drop.
pub(super) struct Share {
    spool: Arc<Spool>,
    pub bytes: usize,
}

impl Spool {
    pub fn new(budget: usize, directory: PathBuf) -> Self {
        let (pending, kept, batches, file, pages) = Default::default();
        Self {
            half_budget: (budget / 2).into(),
            pending,
            kept,
            batches,
            directory,
            file,
            pages,
        }
    }

    pub fn budget(&self) -> usize {
        2 * self.half_budget.load(Relaxed)
    }

    pub fn set_aside(&self, bytes: usize) {
        let left = self
            .budget()
            .saturating_sub(bytes)
            .max(self.budget().min(LEAST_BUDGET));
        self.half_budget.store(left / 2, Relaxed);
    }

    pub fn usage(&self) -> (u64, u64) {
        let pages = self.pages.lock();
        let spilled = (pages.count - pages.free.len() as u64) * PAGE_BYTES as u64;
        (
            (self.pending.load(Relaxed) + self.kept.load(Relaxed)) as u64,
            spilled,
        )
    }

    pub(super) fn register(&self, batch: &Arc<Mutex<Files>>) {
        let mut batches = self.batches.lock();
        batches.retain(|batch| batch.strong_count() > 0);
        batches.push(Arc::downgrade(batch));
    }

    /// Turns pending rows into blocks until they fit the budget, starting with the batches that hold most.
    /// They may be other threads', since an idle topic would never give its share back. Hold no batch's lock.
    #[inline]
    pub(super) fn relieve(&self) -> Result<()> {
        let half_budget = self.half_budget.load(Relaxed);
        if self.pending.load(Relaxed) <= half_budget {
            return Ok(());
        }
        let mut batches: Vec<_> = self
            .batches
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .collect();
        batches.sort_by_cached_key(|batch| batch.lock().pending_bytes());
        while let Some(batch) = batches
            .pop()
            .filter(|_| self.pending.load(Relaxed) > half_budget / 4 * 3)
        {
            batch.lock().flush()?;
        }
        Ok(())
    }

    fn keep(&self, bytes: usize) -> bool {
        let half_budget = self.half_budget.load(Relaxed);
        self.kept
            .try_update(Relaxed, Relaxed, |kept| {
                Some(kept + bytes).filter(|sum| *sum <= half_budget)
            })
            .is_ok()
    }

    fn take_page(&self) -> u64 {
        let mut pages = self.pages.lock();
        pages.free.pop().unwrap_or_else(|| {
            pages.count += 1;
            (pages.count - 1) * PAGE_BYTES as u64
        })
    }

    fn return_page(&self, position: u64) {
        let mut pages = self.pages.lock();
        pages.free.push(position);
        if pages.free.len() as u64 == pages.count
            && self.file.get().is_some_and(|file| file.set_len(0).is_ok())
        {
            *pages = Pages::default();
        }
    }

    fn file(&self) -> io::Result<&File> {
        if let Some(file) = self.file.get() {
            return Ok(file);
        }
        std::fs::create_dir_all(&self.directory)?;
        let file = tempfile::tempfile_in(&self.directory)?;
        file.set_permissions(PermissionsExt::from_mode(0o600))?;
        Ok(self.file.get_or_init(|| file))
    }
}

impl Tape {
    pub fn new(spool: &Arc<Spool>) -> Self {
        Self {
            spool: spool.clone(),
            pages: Vec::new(),
            length: 0,
        }
    }

    /// Returns where the bytes start. After an error the tape is as long as it was.
    pub fn write(&mut self, mut bytes: &[u8]) -> Result<usize> {
        let mut end = self.length;
        while let Some(part) = bytes
            .split_off(..bytes.len().min(PAGE_BYTES - end % PAGE_BYTES))
            .filter(|part| !part.is_empty())
        {
            let written = self.write_within_page(end, part);
            written.map_err(|cause| Error::new(ErrorKind::SpillFailed, format_args!("cannot spill open files to {}: {cause}; make room there, or set `lake.spill_dir`", self.spool.directory.display())))?;
            end += part.len();
        }
        Ok(std::mem::replace(&mut self.length, end))
    }

    fn write_within_page(&mut self, position: usize, bytes: &[u8]) -> io::Result<()> {
        let (index, within) = (position / PAGE_BYTES, position % PAGE_BYTES);
        if index == self.pages.len() {
            let in_memory = self
                .spool
                .keep(PAGE_BYTES)
                .then(|| Page::Memory(Vec::with_capacity(PAGE_BYTES)));
            self.pages
                .push(in_memory.unwrap_or_else(|| Page::Disk(self.spool.take_page())));
        }
        match &mut self.pages[index] {
            Page::Memory(page) => {
                page.truncate(within);
                page.extend_from_slice(bytes);
            }
            Page::Disk(page) => self
                .spool
                .file()?
                .write_all_at(bytes, *page + within as u64)?,
        }
        Ok(())
    }

    pub fn read(&self, mut position: usize, length: usize, out: &mut Vec<u8>) -> io::Result<()> {
        let end = position + length;
        while position < end {
            let within = position % PAGE_BYTES;
            let length = (end - position).min(PAGE_BYTES - within);
            match &self.pages[position / PAGE_BYTES] {
                Page::Memory(page) => out.extend_from_slice(&page[within..within + length]),
                Page::Disk(page) => {
                    let start = out.len();
                    out.resize(start + length, 0);
                    self.spool
                        .file()?
                        .read_exact_at(&mut out[start..], page + within as u64)?;
                }
            }
            position += length;
        }
        Ok(())
    }
}

impl Drop for Tape {
    fn drop(&mut self) {
        for page in &self.pages {
            match page {
                Page::Memory(_) => drop(self.spool.kept.fetch_sub(PAGE_BYTES, Relaxed)),
                Page::Disk(position) => self.spool.return_page(*position),
            }
        }
    }
}

impl Share {
    pub fn new(spool: &Arc<Spool>) -> Self {
        Self {
            spool: spool.clone(),
            bytes: 0,
        }
    }

    /// Notes that a buffer's capacity went from `before` to `after`.
    #[inline]
    pub fn resize(&mut self, before: usize, after: usize) {
        if before != after {
            self.bytes = self.bytes + after - before;
            self.spool
                .pending
                .fetch_add(after.wrapping_sub(before), Relaxed);
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.resize(self.bytes, 0);
    }
}
