//! Files and OData pages through the normalizer, into a stream, a file or a lake.

mod engine;
mod inputs;
mod lines;
mod output;
mod tally;
mod worker;

pub use engine::{Engine, Sink};
pub use inputs::{Input, Inputs};
pub use lines::Lines;
pub use output::OutputFile;
pub use tally::Tally;
