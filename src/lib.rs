//! lakefeed lands Kafka change streams and OData records in HDFS as Avro or JSON files, exactly once.
//!
//! This crate is a program, and `docs/architecture.md` is the guide to its code.

#![warn(unreachable_pub)]

mod avro;
mod catalog;
mod cli;
mod commit;
mod config;
mod error;
#[doc(hidden)]
pub mod fuzzing;
mod inspect;
mod lake;
mod lists;
mod normalize;
mod pipeline;
mod source;
mod storage;
mod table;
mod telemetry;
#[doc(hidden)]
pub mod testing;

pub use cli::main;
