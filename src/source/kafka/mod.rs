//! Kafka, through librdkafka.
//!
//! Membership, fetching and questions use a client each. The member only learns which partitions are ours; the fetcher
//! reads whichever it is told, from an exact offset. So a rebalance never disturbs the partitions that stay, and
//! however long storage keeps the fetcher waiting, the member goes on polling. Questions stay off the member's client
//! because librdkafka abandons a join if a listing of topics comes back while it waits to assign partitions.

mod client;
mod cluster;
pub mod embedded;
mod fetcher;
mod member;
mod message;
mod native;
mod reports;
mod settings;
mod throttle;

pub use client::Change;
pub use cluster::{Cluster, OffsetListing, OffsetSpec, Offsets, Partitions, by_topic};
pub use fetcher::{Fetcher, Remote, Run, StartPosition};
pub use member::{Member, MemberState};
pub use message::{FetchNotice, FetchedMessage};
pub use settings::Settings;

/// The topics in which brokers keep their own records. No glob matches them.
const INTERNAL_TOPICS: [&str; 4] = [
    "__consumer_offsets",
    "__transaction_state",
    "__share_group_state",
    "__remote_log_metadata",
];
