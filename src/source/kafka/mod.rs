//! Kafka, through librdkafka.
//!
//! Membership and fetching use separate clients. The member only learns which partitions are ours; the fetcher reads
//! whichever it is told, from an exact offset. So a rebalance never disturbs the partitions that stay, and however long
//! storage keeps the fetcher waiting, the member goes on polling.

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
pub use cluster::{Cluster, Offsets, Partitions, Point, by_topic};
pub use fetcher::{Fetcher, Remote, Run};
pub use member::Member;
pub use message::{Fetched, Notice};
pub use message::{KEY_SCHEMA_HEADER, VALUE_SCHEMA_HEADER};
pub use settings::Settings;
