//! Joins the stages: messages in, rows made, files committed.

mod stream;

pub use stream::StreamSettings;
