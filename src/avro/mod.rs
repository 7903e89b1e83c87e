//! The Avro format: the binary encoding of values, container files and schemas. Nothing here knows of messages or
//! tables.

pub mod binary;
pub mod container;
pub mod schema;
