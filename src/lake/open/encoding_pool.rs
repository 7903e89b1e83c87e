//! The threads that encode sealed files while they are uploaded.
//!
//! Printing, compression and schema upgrades would hold up the I/O runtime's workers. They cannot use its blocking pool
//! either: a write to a local file occupies a thread of that pool while it waits for its next chunk, so enough writes
//! would leave no thread to make one. A job here makes one chunk and never waits for an upload, so it always ends.

use std::io;
use std::sync::LazyLock;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

/// Each thread keeps compressors and a heap of its own, which the memory budget does not count.
const MOST_THREADS: usize = 8;

/// Only this runtime's blocking pool is used. It starts threads on demand, and ends those that are idle.
static POOL: LazyLock<Runtime> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Builder::new_current_thread()
        .max_blocking_threads(cores.min(MOST_THREADS))
        .thread_name("encode")
        .build()
        .expect("a runtime without drivers asks nothing of the system")
});

/// How far the making of a stream's chunks has come.
enum ChunkProgress<I> {
    NotStarted(I),
    /// The job gives back the iterator together with its next chunk.
    Running(JoinHandle<(I, Option<io::Result<Bytes>>)>),
}

/// Runs `chunks` on the encoding threads, up to its first error.
///
/// Nothing is made before the stream is first polled. From then on it stays one chunk ahead of its reader, so encoding
/// overlaps with the upload, and a slow upload does not make chunks pile up.
pub(super) fn stream<I>(chunks: I) -> BoxStream<'static, io::Result<Bytes>>
where
    I: Iterator<Item = io::Result<Bytes>> + Send + 'static,
{
    futures::stream::try_unfold(ChunkProgress::NotStarted(chunks), |progress| async move {
        let job = match progress {
            ChunkProgress::NotStarted(chunks) => start_next(chunks),
            ChunkProgress::Running(job) => job,
        };
        let (chunks, chunk) = job.await.map_err(io::Error::other)?;
        let Some(chunk) = chunk.transpose()? else {
            return Ok(None);
        };
        Ok(Some((chunk, ChunkProgress::Running(start_next(chunks)))))
    })
    .fuse()
    .boxed()
}

fn start_next<I>(mut chunks: I) -> JoinHandle<(I, Option<io::Result<Bytes>>)>
where
    I: Iterator<Item = io::Result<Bytes>> + Send + 'static,
{
    POOL.spawn_blocking(move || {
        let chunk = chunks.next();
        (chunks, chunk)
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::time::Duration;

    use futures::TryStreamExt;

    use super::*;
    use crate::storage::{FileAccess, FileContent, HdfsSettings, Location};

    #[test]
    fn uploads_that_fill_the_blocking_pool_still_get_their_chunks() {
        let runtime = Builder::new_current_thread()
            .max_blocking_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let directory = tempfile::tempdir().unwrap();
        let upload = async |number: usize| {
            let path = directory.path().join(number.to_string());
            let chunks = (0..3).map(|_| {
                let thread = std::thread::current();
                Ok(Bytes::from(thread.name().unwrap().to_owned()))
            });
            let content = FileContent {
                size: 18,
                chunks: stream(chunks),
            };
            let file = Location::open(path.to_str().unwrap(), &HdfsSettings::default()).unwrap();
            file.create(content, &FileAccess::default()).await.unwrap();
            assert_eq!(std::fs::read(path).unwrap(), b"encodeencodeencode");
        };
        runtime.block_on(futures::future::join_all((0..40).map(upload)));
    }

    #[tokio::test]
    async fn encoding_stays_one_chunk_ahead_of_the_upload() {
        let made = Arc::new(AtomicUsize::new(0));
        let counter = made.clone();
        let mut chunks = stream(std::iter::repeat_with(move || {
            counter.fetch_add(1, Ordering::Relaxed);
            Ok(Bytes::new())
        }));
        tokio::time::sleep(Duration::from_millis(20)).await;
        assert_eq!(made.load(Ordering::Relaxed), 0);
        chunks.try_next().await.unwrap();
        tokio::time::sleep(Duration::from_millis(20)).await;
        assert!(made.load(Ordering::Relaxed) <= 2);
    }

    #[tokio::test]
    async fn a_panic_is_an_error_and_not_the_end_of_the_file() {
        let mut chunks = stream(std::iter::from_fn(|| panic!("a bug in an encoder")));
        assert!(chunks.try_next().await.is_err());
    }
}
