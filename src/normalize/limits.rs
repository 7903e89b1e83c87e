//! Input past these limits is refused.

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
/// The memory that reading one message, or its rows, may take.
pub const WORKING_BYTES: usize = 1 << 30;
