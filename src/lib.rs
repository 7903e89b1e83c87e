//! lakefeed lands Kafka change streams and OData records in HDFS as Avro or JSON files, exactly once.

pub mod avro;
pub mod catalog;
pub mod cli;
pub mod commit;
pub mod config;
pub mod error;
#[doc(hidden)]
pub mod fuzzing;
pub mod inspect;
pub mod lake;
mod lists;
pub mod normalize;
pub mod pipeline;
pub mod source;
pub mod storage;
pub mod table;
pub mod telemetry;
