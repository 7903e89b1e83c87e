//! Joins the stages: messages in, rows made, files committed.

pub mod batch;
pub mod compare;
pub mod consume;
mod definition;
mod needs;
pub mod operate;
pub mod rules;
mod stream;

pub use definition::Pipeline;
pub use needs::{Needs, exit_of, patiently};
pub use stream::StreamSettings;
