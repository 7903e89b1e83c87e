//! The formats of the lake's files: Avro containers and JSON lines, both made from rows in Avro's binary encoding.
//!
//! Encoding has two stages. While a file is open, a [`BlockEncoder`] turns its rows into blocks that do not depend on
//! each other. So an open file holds no encoder state, and blocks that different threads have made can be joined. When
//! the file is uploaded, a [`FileEncoder`] takes those blocks in order, and gives the file's bytes from start to end.
//!
//! To add a format, add a [`FormatKind`] and follow the compiler's errors. A format whose files are not a plain series
//! of blocks, such as one with a footer, can let its rows wait in Avro blocks and do its work in a new variant of
//! [`FileEncoder`].

mod block_encoder;
mod compress;
mod file_encoder;
mod java;
mod json;
mod past_version;
mod row_joiner;
mod settings;
#[cfg(test)]
mod tests;

pub use block_encoder::BlockEncoder;
pub(crate) use block_encoder::{BLOCK_BYTES, EncodeError};
pub(crate) use file_encoder::FileEncoder;
pub use json::JsonPrinter;
pub(crate) use json::unquote;
pub(crate) use past_version::{FieldStore, PastVersion};
pub(crate) use row_joiner::RowJoiner;
pub use settings::{Codec, FileFormat, FormatKind, JsonStyle};
