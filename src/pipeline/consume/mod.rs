//! The consumer group member.
//!
//! ```text
//! group thread ── partitions ──> supervisor ──> one task per topic: opens the log, rolls, commits
//!                                                   │ session
//! fetch thread ── runs of messages ──> lanes, one per core: normalize into open files
//! ```
//!
//! Any change (other partitions, a reset, a lost race) ends the topic's session. The next one starts from the log.

mod attempts;
mod commit;
mod connectors;
mod corrupt;
mod desk;
mod feed;
mod finish;
mod keeper;
mod lane;
mod metadata;
mod pause;
mod resume;
mod session;
mod supervisor;
mod survey;
mod topic_context;
mod unread;
mod watermark;

use std::sync::Arc;

pub use resume::{recreation_pause, truncation_pause, verify_never_read, verify_resumable};
pub use supervisor::run;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use self::connectors::Connectors;
use self::feed::Feeds;
use self::metadata::Siblings;
use super::Pipeline;
use crate::catalog::MetastoreSync;
use crate::normalize::Rules;
use crate::source::kafka::{Member, Offsets};
use crate::telemetry::Health;

/// What all of a member's topics share.
struct MemberContext {
    pipeline: Pipeline,
    /// In the order of the pipeline's streams.
    streams: Vec<Stream>,
    group: Member,
    feeds: Feeds,
    follower: Option<MetastoreSync>,
    health: Health,
    connectors: Connectors,
    /// Each upload has buffers of its own, so only so many topics commit at once.
    commit_turns: Semaphore,
    /// With `--until-end`, where to stop.
    ends: Option<Offsets>,
    io: Handle,
    /// Lanes run here, so that they cannot starve storage calls.
    cores: Handle,
}

struct Stream {
    rules: Arc<Rules>,
    siblings: Siblings,
}
