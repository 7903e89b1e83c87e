//! Standard output for a command that has more to do, or a verdict to give, whether or not anyone reads on.

use std::io::{self, Write};

/// Once its reader has gone, as `head` does, it discards what it is given.
pub struct Report;

impl Write for Report {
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
