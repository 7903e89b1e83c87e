//! Files that are still being filled. They are gathered locally and uploaded whole, so that a failed upload can be
//! repeated.
//!
//! A row takes this way:
//!
//! 1. [`OpenBatch`] finds its directory (`routes`), and adds it to the pending rows of that directory's file (`files`).
//! 2. Pending rows become a block, which waits in memory or on a local disk (`block_buffer`, `spool`).
//! 3. Sealing the batch joins the blocks of each directory into one file (`seal`).
//! 4. While that file is uploaded, its bytes are made chunk by chunk (`sealed_file`) on other threads
//!    (`encoding_pool`).

mod batch;
mod block_buffer;
mod encoding_pool;
mod files;
mod routes;
mod seal;
mod sealed_file;
mod spool;
#[cfg(test)]
mod tests;

pub(crate) use batch::OpenBatch;
pub(crate) use routes::AppendError;
pub(super) use spool::Spool;
