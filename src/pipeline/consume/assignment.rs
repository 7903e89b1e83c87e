//! How the supervisor tells a topic which partitions to read, and learns that it has let go of the others.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;

/// The partitions of one topic that this member is to read from now on. It replaces the assignment before it.
#[derive(Debug)]
pub(crate) struct Assignment {
    pub partitions: BTreeSet<i32>,
    /// Set if partitions are taken away, and someone waits for them to be committed.
    pub ack: Option<RevokeAck>,
}

/// Answers a revocation by being dropped. A topic holds it until what it has read is committed.
///
/// Each topic that loses partitions gets a clone. Dropping is the signal, so that a task which has ended or never
/// existed cannot hold the group up.
#[derive(Clone, Debug)]
pub(crate) struct RevokeAck {
    _sender: mpsc::Sender<Infallible>,
}

/// The side of a revocation that waits for all the clones of its [`RevokeAck`].
pub(crate) struct RevokeWait(mpsc::Receiver<Infallible>);

/// The assignments that a topic's task has yet to take.
pub(crate) struct AssignmentQueue(pub UnboundedReceiver<Assignment>);

impl RevokeAck {
    pub(crate) fn new() -> (Self, RevokeWait) {
        let (sender, receiver) = mpsc::channel();
        (Self { _sender: sender }, RevokeWait(receiver))
    }
}

impl RevokeWait {
    /// Blocks the thread for up to `timeout`, and returns whether every topic has answered.
    pub(crate) fn is_answered_within(&self, timeout: Duration) -> bool {
        self.0.recv_timeout(timeout) == Err(RecvTimeoutError::Disconnected)
    }
}

impl AssignmentQueue {
    /// Never returns once the supervisor has gone, because that also cancels the task.
    pub(crate) async fn next(&mut self) -> Assignment {
        match self.0.recv().await {
            Some(assignment) => assignment,
            None => std::future::pending().await,
        }
    }
}
