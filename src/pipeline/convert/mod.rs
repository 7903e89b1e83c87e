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

pub(crate) use converter::Converter;
pub(crate) use export::export;
pub use inputs::{InputFile, Inputs};
pub(crate) use lines::LineOutput;
pub(crate) use load::load;
pub(crate) use output::OutputFile;
pub(crate) use publish::write_file;
pub(crate) use setup::Setup;
pub(crate) use sink::ChunkSink;
pub(crate) use stats::{NOT_A_TABLE, RunStats, counted};
