//! Joins the stages: messages in, rows made, files committed.

pub mod batch;
pub mod compare;
mod needs;
pub mod rules;
mod stream;

pub use needs::{Needs, exit_of, patiently};
pub use stream::StreamSettings;
