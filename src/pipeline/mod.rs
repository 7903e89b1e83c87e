//! Joins the stages: messages in, rows made, files committed.

pub mod consume;
pub mod convert;
mod definition;
mod needs;
pub mod offsets;
pub mod pull;
pub mod replay;
pub mod reread;
pub mod retire;
pub mod rules;
mod stream;
mod translator;

pub use definition::Pipeline;
pub use needs::Needs;
pub use stream::StreamSettings;
pub use translator::{Translator, Verdict};
