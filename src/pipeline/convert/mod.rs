//! Converts files and OData pages to rows, and sends those to a stream, a single file or a lake.
//!
//! A [`Setup`] makes a [`Converter`], which cuts its [`Inputs`] into chunks and normalizes them on all cores. The rows
//! go to a [`ChunkSink`]: [`LineOutput`], [`OutputFile`], or the one that [`load`] has for a lake.

pub(super) mod blocking_writer;
mod chunk_encoder;
mod chunk_order;
mod chunk_reader;
mod converter;
mod export;
mod facts;
mod inputs;
mod lines;
pub(super) mod load;
mod load_log;
mod output;
pub(super) mod pending_rows;
mod publish;
mod setup;
mod sink;
mod stats;
mod worker;

pub use converter::Converter;
pub use export::export;
pub use inputs::{InputFile, Inputs};
pub use lines::LineOutput;
pub use load::load;
pub use output::OutputFile;
pub use publish::write_file;
pub use setup::Setup;
pub use sink::ChunkSink;
pub use stats::{NOT_A_TABLE, RunStats, counted};
