//! The room that all open files share: memory up to a budget, and beyond it one unnamed local file.
//!
//! That spill file is private to its owner and vanishes with the process. It is handed out in pages, so any number of
//! open files cost one descriptor, and its size follows what is open rather than what has passed through.

use std::fs::File;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::files::OpenFiles;
use crate::error::Result;

pub(super) const PAGE_BYTES: usize = 256 << 10;
/// Setting memory aside never takes the budget below this, because even small files would then be spilled.
const LEAST_BUDGET: usize = 4 << 20;

/// Keeps the open files of a lake within its memory budget, and owns the spill file.
pub(crate) struct Spool {
    /// One half of the budget is for pending rows, and the other for blocks.
    half_budget: AtomicUsize,
    /// The memory that pending rows take.
    pending_bytes: AtomicUsize,
    /// The memory that pages of blocks take.
    page_bytes: AtomicUsize,
    batches: Mutex<Vec<Weak<Mutex<OpenFiles>>>>,
    directory: PathBuf,
    /// It is made when the first page is spilled.
    spill_file: OnceLock<File>,
    spill_pages: Mutex<SpillPages>,
}

/// Which pages of the spill file are in use.
#[derive(Default)]
struct SpillPages {
    count: u64,
    /// The positions of those that are not.
    free: Vec<u64>,
}

/// Room for [`PAGE_BYTES`] of blocks. It must be given back with [`Spool::release_page`].
pub(super) enum SpoolPage {
    Memory(Vec<u8>),
    /// The page starts at this position of the spill file.
    Disk(u64),
}

/// The part of the budget that the pending rows of one batch take. Dropping it gives that back.
pub(super) struct PendingReservation {
    spool: Arc<Spool>,
    bytes: usize,
}

impl Spool {
    pub(crate) fn new(budget: usize, directory: PathBuf) -> Self {
        Self {
            half_budget: AtomicUsize::new(budget / 2),
            pending_bytes: AtomicUsize::new(0),
            page_bytes: AtomicUsize::new(0),
            batches: Mutex::default(),
            directory,
            spill_file: OnceLock::new(),
            spill_pages: Mutex::default(),
        }
    }

    pub(crate) fn budget(&self) -> usize {
        2 * self.half_budget.load(Relaxed)
    }

    /// Takes `bytes` out of the budget, for another use.
    pub(crate) fn set_aside(&self, bytes: usize) {
        let budget = self.budget();
        let left = budget.saturating_sub(bytes).max(budget.min(LEAST_BUDGET));
        self.half_budget.store(left / 2, Relaxed);
    }

    /// The bytes that open files take in memory, and those that they take in the spill file.
    pub(crate) fn usage(&self) -> (u64, u64) {
        let in_memory = self.pending_bytes.load(Relaxed) + self.page_bytes.load(Relaxed);
        let pages = self.spill_pages.lock();
        let spilled = (pages.count - pages.free.len() as u64) * PAGE_BYTES as u64;
        (in_memory as u64, spilled)
    }

    /// Lets [`Self::enforce_budget`] reach a batch for as long as that lives.
    pub(super) fn register(&self, batch: &Arc<Mutex<OpenFiles>>) {
        let mut batches = self.batches.lock();
        batches.retain(|batch| batch.strong_count() > 0);
        batches.push(Arc::downgrade(batch));
    }

    /// Turns pending rows into blocks until they fit the budget, starting with the batches that hold most.
    ///
    /// Those may belong to other threads, since an idle topic would never give its memory back. So the caller must not
    /// hold the lock of any batch.
    #[inline]
    pub(super) fn enforce_budget(&self) -> Result<()> {
        let half_budget = self.half_budget.load(Relaxed);
        if self.pending_bytes.load(Relaxed) <= half_budget {
            return Ok(());
        }
        self.flush_largest_batches(half_budget / 4 * 3)
    }

    fn flush_largest_batches(&self, bytes_left: usize) -> Result<()> {
        let mut batches: Vec<_> = self
            .batches
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .collect();
        batches.sort_by_cached_key(|batch| batch.lock().pending_bytes());
        while self.pending_bytes.load(Relaxed) > bytes_left
            && let Some(batch) = batches.pop()
        {
            batch.lock().flush()?;
        }
        Ok(())
    }

    /// Gives a page in memory if the budget has room for it, and else one in the spill file.
    pub(super) fn allocate_page(&self) -> SpoolPage {
        let half_budget = self.half_budget.load(Relaxed);
        let with_page = |bytes| Some(bytes + PAGE_BYTES).filter(|&sum| sum <= half_budget);
        if self
            .page_bytes
            .try_update(Relaxed, Relaxed, with_page)
            .is_ok()
        {
            return SpoolPage::Memory(Vec::with_capacity(PAGE_BYTES));
        }
        let mut pages = self.spill_pages.lock();
        if let Some(position) = pages.free.pop() {
            return SpoolPage::Disk(position);
        }
        let position = pages.count * PAGE_BYTES as u64;
        pages.count += 1;
        SpoolPage::Disk(position)
    }

    /// Takes a page back. When the last one of the spill file is back, the file is emptied.
    pub(super) fn release_page(&self, page: SpoolPage) {
        match page {
            SpoolPage::Memory(_) => {
                self.page_bytes.fetch_sub(PAGE_BYTES, Relaxed);
            }
            SpoolPage::Disk(position) => {
                let mut pages = self.spill_pages.lock();
                pages.free.push(position);
                if pages.free.len() as u64 == pages.count
                    && let Some(file) = self.spill_file.get()
                    && file.set_len(0).is_ok()
                {
                    *pages = SpillPages::default();
                }
            }
        }
    }

    pub(super) fn directory(&self) -> &Path {
        &self.directory
    }

    pub(super) fn spill_file(&self) -> io::Result<&File> {
        if let Some(file) = self.spill_file.get() {
            return Ok(file);
        }
        std::fs::create_dir_all(&self.directory)?;
        let file = tempfile::tempfile_in(&self.directory)?;
        file.set_permissions(PermissionsExt::from_mode(0o600))?;
        Ok(self.spill_file.get_or_init(|| file))
    }
}

impl PendingReservation {
    pub(crate) fn new(spool: &Arc<Spool>) -> Self {
        Self {
            spool: spool.clone(),
            bytes: 0,
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Notes that a buffer's capacity went from `before` to `after`.
    #[inline]
    pub(crate) fn resize(&mut self, before: usize, after: usize) {
        if before != after {
            self.bytes = self.bytes + after - before;
            // An atomic addition wraps around, so this also serves a buffer that has shrunk.
            self.spool
                .pending_bytes
                .fetch_add(after.wrapping_sub(before), Relaxed);
        }
    }
}

impl Drop for PendingReservation {
    fn drop(&mut self) {
        self.resize(self.bytes, 0);
    }
}
