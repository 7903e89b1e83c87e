//! lakefeed lands Kafka change streams and OData records in HDFS as Avro or JSON files, exactly once.

pub mod cli;
pub mod config;
pub mod exit;
pub mod lake;
mod lists;
pub mod normalize;
pub mod pipeline;
pub mod source;
pub mod telemetry;
