use std::process::ExitCode;
use std::time::Duration;

const PURGE_INTERVAL: Duration = Duration::from_secs(5);

// It also replaces C's `malloc`, which librdkafka calls for every message.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // If the thread cannot be started, the process works all the same.
    let _ = std::thread::Builder::new()
        .name("purge".into())
        .spawn(return_free_memory);
    lakefeed::cli::main()
}

/// mimalloc gives free memory back to the system only in the course of other work, so a member that has fallen quiet
/// would stay as large as its last burst made it.
fn return_free_memory() {
    loop {
        std::thread::sleep(PURGE_INTERVAL);
        // SAFETY: any thread may call it at any time, and it touches no memory that is in use.
        unsafe { libmimalloc_sys::mi_collect(true) };
    }
}
