//! The commands that move data. Each reads messages from a source, has a normalizer make rows of them, and writes those
//! to a lake or a file.

pub mod consume;
pub mod convert;
mod definition;
mod driver;
pub mod offsets;
pub mod pull;
pub mod replay;
pub mod reread;
mod resolver;
pub mod retire;
pub mod rules;
mod stream;
mod writer;

pub use definition::Pipeline;
pub use driver::{MessageOutcome, ResolvingNormalizer, normalize_resolving};
pub use resolver::Resolver;
pub use stream::StreamSettings;
pub use writer::LakeDestination;
