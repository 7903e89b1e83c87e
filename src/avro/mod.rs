//! The Avro format: the binary encoding of values, container files and schemas. Nothing here knows of messages or
//! tables.

pub(crate) mod binary;
pub(crate) mod container;
pub(crate) mod schema;
