//! Avro itself: the binary encoding of values, container files and schemas.

pub mod binary;
pub mod container;
pub mod schema;
