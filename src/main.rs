use std::process::ExitCode;

// It also replaces C's `malloc`, which librdkafka calls for every message.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    lakefeed::cli::main()
}
