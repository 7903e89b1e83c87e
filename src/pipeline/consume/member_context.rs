//! What all the tasks of one member share.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::debezium_progress::DebeziumProgress;
use super::fetch_thread::FetchHandle;
use super::qlik_metadata::QlikProgress;
use crate::catalog::MetastoreSync;
use crate::normalize::Rules;
use crate::pipeline::Pipeline;
use crate::source::kafka::{GroupMember, Offsets};
use crate::telemetry::Health;

/// The services and limits that all of a member's topics share.
pub(crate) struct MemberContext {
    pub pipeline: Pipeline,
    /// One for each of the pipeline's streams, in the same order.
    pub streams: Vec<StreamContext>,
    pub group: GroupMember,
    pub fetch: FetchHandle,
    pub metastore: Option<MetastoreSync>,
    pub health: Health,
    pub debezium: DebeziumProgress,
    /// Limits how many topics commit at once, because each upload has buffers of its own.
    pub commit_turns: Semaphore,
    /// The offsets at which `--until-end` stops. A member that runs for ever has none.
    pub ends: Option<Offsets>,
    /// The runtime for calls to Kafka, the lake and the registry.
    pub io_runtime: Handle,
    /// Workers have a runtime of their own, so that normalizing cannot starve the calls to storage.
    pub worker_runtime: Handle,
}

/// What the topics of one `[[stream]]` share.
pub(crate) struct StreamContext {
    pub rules: Arc<Rules>,
    pub qlik: QlikProgress,
}
