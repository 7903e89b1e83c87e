//! Standard output for a command that must finish its work and give its exit code, even if nobody reads on.

use std::io::{self, Write};

/// Writes to stdout. Once the reader has gone, as `head` does, it discards what it is given instead of failing.
pub(crate) struct LenientStdout;

impl Write for LenientStdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        unless_closed(io::stdout().write(bytes), bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        unless_closed(io::stdout().flush(), ())
    }
}

fn unless_closed<T>(outcome: io::Result<T>, discarded: T) -> io::Result<T> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(discarded),
        outcome => outcome,
    }
}
