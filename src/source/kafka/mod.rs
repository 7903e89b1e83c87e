//! Kafka, through librdkafka.
//!
//! There are three parts, and each has a client of its own:
//!
//! - A [`GroupMember`] learns which partitions are ours, and fetches nothing.
//! - A [`Fetcher`] reads whichever partitions it is told, from exact offsets.
//! - A [`Cluster`] asks the brokers about topics and offsets.
//!
//! So a rebalance never disturbs the partitions that stay, and however long storage keeps the fetcher waiting, the
//! member goes on polling. Questions stay off the member's client because librdkafka abandons a join if a listing of
//! topics comes back while it waits to assign partitions.

mod client;
mod cluster;
pub(crate) mod embedded;
mod fetch_client;
mod fetch_limits;
mod fetcher;
mod member;
mod message;
mod native;
mod reports;
mod settings;

pub(crate) use client::GroupChange;
pub(crate) use cluster::{Cluster, OffsetListing, OffsetSpec, Offsets, Partitions, by_topic};
pub(crate) use fetch_client::MessageRun;
pub(crate) use fetcher::{Fetcher, PollInterrupter, StartPosition};
pub(crate) use member::{GroupMember, MemberState};
pub(crate) use message::{FetchNotice, FetchedMessage};
pub(crate) use settings::Settings;

/// The topics in which brokers keep their own records. No glob matches them.
const INTERNAL_TOPICS: [&str; 4] = [
    "__consumer_offsets",
    "__transaction_state",
    "__share_group_state",
    "__remote_log_metadata",
];
