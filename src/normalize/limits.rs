//! Input past these limits is refused.

use std::cell::Cell;

/// The size of one message, or of one entity or record of a file.
pub const MESSAGE_BYTES: usize = 64 << 20;
/// Values in one message. It bounds the memory that a message of tiny values takes once read.
pub const VALUES: usize = 4_000_000;
/// Levels of objects, arrays and elements within a message.
pub const DEPTH: usize = 100;
/// Levels of records, arrays and maps within a column; anything deeper is JSON text.
pub const COLUMN_DEPTH: usize = 16;
/// Columns of a table, or fields of a nested record.
pub const COLUMNS: usize = 4_096;
/// Digits of a decimal kept as text.
pub const DECIMAL_DIGITS: usize = 200_000;
/// Types in one schema, counting each use of a named type.
pub const SCHEMA_TYPES: usize = 100_000;
/// The memory that reading one message, or its rows, may take, however large it is.
const WORKING_BYTES: usize = 1 << 30;
/// Below that, what any message may take, and how much more for each of its bytes.
const BASE_BYTES: usize = 64 << 20;
const BYTES_PER_BYTE: usize = 512;

/// What one message may grow to. A few bytes can stand for a row or a record of thousands of empty fields.
#[derive(Debug, Default)]
pub(super) struct Allowance {
    granted: Cell<usize>,
    names: Cell<usize>,
}

impl Allowance {
    pub const EXCEEDED: &str =
        "the message's rows would take over 64 MiB and over 512 times its size, or over 1 GiB";

    /// Raises it by what this many bytes of input may take.
    #[inline]
    pub fn grant(&self, input_bytes: usize) {
        self.granted
            .update(|granted| granted.saturating_add(input_bytes.saturating_mul(BYTES_PER_BYTE)));
    }

    /// Counts the names of a nested record's fields. They take no room in Avro, but they do when it is printed as JSON.
    #[inline]
    pub fn count_names(&self, bytes: usize) {
        self.names.update(|names| names + bytes);
    }

    #[inline]
    pub fn covers(&self, row_bytes: usize, scratch_bytes: usize) -> bool {
        (row_bytes + self.names.get()).max(scratch_bytes)
            <= self.granted.get().clamp(BASE_BYTES, WORKING_BYTES)
    }
}
