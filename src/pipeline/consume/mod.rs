//! `lakefeed run`: one member of a consumer group, which lands the topics that the group gives it.
//!
//! ```text
//! group thread
//!   │ SupervisorEvent: partitions were assigned or revoked
//!   ▼
//! Supervisor                         has a TopicHandle for each topic
//!   │ Assignment                     a revocation carries a RevokeAck, which the group thread waits for
//!   ▼
//! TopicTask, one for each topic ◀──▶ TopicStateMachine decides what comes next, and keeps the RecentFailures
//!   │ opens the topic's log and starts a
//!   ▼
//! Session ─── rolls the batches of its WorkerSet ───▶ TopicCommitter ───▶ the lake
//!   │                           ▲
//!   ▼                           │
//! PartitionWorker ─ rows ─▶ WorkerBatch                at most one pair for each core
//!   ▲ Subscription, opened through the FetchHandle
//!   │ runs of messages
//! fetch thread
//! ```
//!
//! A session reads a fixed set of partitions, from where the log stood when it began. Any change ends it: another
//! assignment, a commit by another writer, or a failure. The next session starts from the log again, so nothing that
//! is held in memory has to be repaired.
//!
//! A call that may succeed later is repeated where it is made, by `Attempts`. Any other failure becomes a `Pause` where
//! it is met, and reaches the state machine unchanged. Both show on the member's `Health` through a `ProblemGuard`.

// From the group's decision to a commit.
mod assignment;
mod commit;
mod fetch_thread;
mod partition_worker;
mod resume;
mod roll;
mod run;
mod session;
mod supervisor;
mod topic_state;
mod topic_task;
mod worker_batch;
mod worker_set;

// What the tasks share.
mod member_context;
mod topic_context;

// Failures.
mod attempts;
mod failed_read;
mod pause;
mod stall_check;

// Work beside the main flow.
mod debezium_progress;
mod idle_watermark;
mod monitors;
mod qlik_metadata;
mod until_end;

pub(crate) use resume::{recreation_pause, truncation_pause, verify_never_read, verify_resumable};
pub(crate) use run::run;
pub(crate) use topic_state::RunMode;
