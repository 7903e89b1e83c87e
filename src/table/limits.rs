//! The largest schema that a table may have.

/// The most levels of records, arrays and maps within a column. Anything deeper is kept as JSON text.
pub const COLUMN_DEPTH: usize = 16;
/// The most columns of a table, or fields of a nested record.
pub const COLUMNS: usize = 4_096;
/// The most types in one schema, counting each use of a named type.
pub const SCHEMA_TYPES: usize = 100_000;
