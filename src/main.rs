//! The `lakefeed` program. It chooses the allocator, and leaves the rest to [`lakefeed::main`].

use std::process::ExitCode;
use std::time::Duration;

const PURGE_INTERVAL: Duration = Duration::from_secs(5);

// This also replaces C's `malloc`, which librdkafka calls for every message.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // If the thread cannot be started, the process works all the same.
    let _ = std::thread::Builder::new()
        .name("purge".into())
        .spawn(return_free_memory);
    lakefeed::main()
}

/// mimalloc gives free memory back to the system only in the course of other work, so a member that has fallen quiet
/// would stay as large as its last burst made it.
fn return_free_memory() {
    loop {
        std::thread::sleep(PURGE_INTERVAL);
        // SAFETY: `mi_collect` takes no pointer and may be called from any thread at any time. It releases only memory
        // that has already been freed.
        unsafe { libmimalloc_sys::mi_collect(true) };
    }
}
