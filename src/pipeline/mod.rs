//! The commands that move data. Each reads messages from a source, has a normalizer make rows of them, and writes those
//! to a lake or a file. `offsets` and `retire` are here too, because they commit to the lake.

pub(crate) mod consume;
pub(crate) mod convert;
mod definition;
pub(crate) mod offsets;
pub(crate) mod pull;
pub(crate) mod replay;
pub(crate) mod reread;
mod resolve_loop;
mod resolver;
pub(crate) mod retire;
pub(crate) mod rules;
mod stream;
mod writer;

pub(crate) use definition::Pipeline;
pub(crate) use resolve_loop::{MessageOutcome, ResolvingNormalizer, normalize_resolving};
pub(crate) use resolver::Resolver;
pub(crate) use stream::StreamSettings;
pub(crate) use writer::LakeDestination;
