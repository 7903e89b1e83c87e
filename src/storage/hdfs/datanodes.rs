//! Keeps new blocks away from DataNodes that do not answer.
//!
//! The NameNode goes on offering a dead DataNode for ten minutes, and a failed write does not tell which of its
//! DataNodes was at fault. So for a while after a failure, the DataNodes of each new block are probed before it is
//! written.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use hdfs_native::HdfsError;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::blocks::{BlockRpc, DataNode, LocatedBlock};
use crate::error::Backoff;
use crate::storage::Fault;

/// For how long after a failed write the DataNodes of each new block are probed.
const PROBING_PERIOD: Duration = Duration::from_secs(60);
/// For how long a dead DataNode is excluded at most. By then the NameNode has stopped offering it.
const EXCLUSION_PERIOD: Duration = Duration::from_secs(15 * 60);

/// Finds out which DataNodes of one cluster are dead, and places new blocks on the others.
pub(super) struct DataNodeMonitor {
    calls: BlockRpc,
    /// How long a DataNode may take to answer a probe.
    probe_timeout: Duration,
    /// When a write last failed with a block unfinished.
    failed_at: Mutex<Option<Instant>>,
    /// The DataNodes that did not answer a probe, by their addresses.
    dead: Mutex<HashMap<String, DataNode>>,
    /// Notified when a DataNode is taken out of `dead`.
    came_back: Notify,
}

impl DataNodeMonitor {
    pub(crate) fn new(calls: BlockRpc, probe_timeout: Duration) -> Arc<Self> {
        Arc::new(Self {
            calls,
            probe_timeout,
            failed_at: Mutex::default(),
            dead: Mutex::default(),
            came_back: Notify::new(),
        })
    }

    /// Whether new files should get their block from [`Self::place`].
    pub(crate) fn needs_probing(&self) -> bool {
        !self.dead.lock().is_empty()
            || self
                .failed_at
                .lock()
                .is_some_and(|time| time.elapsed() < PROBING_PERIOD)
    }

    /// Gives an empty file a block on DataNodes that answer. If those are fewer than the file's replicas, the NameNode
    /// adds the rest later.
    pub(crate) async fn place(self: &Arc<Self>, path: &str) -> Result<(), Fault> {
        let deadline = Instant::now() + 2 * self.probe_timeout;
        loop {
            let came_back = self.came_back.notified();
            let excluded = self.dead.lock().clone();
            let block = match self
                .calls
                .add_first(path, excluded.values().cloned().collect())
                .await
            {
                // No DataNode is left. Waiting here spares the NameNode a new file at each retry.
                Err(HdfsError::RPCError(class, _))
                    if class == "java.io.IOException" && !excluded.is_empty() =>
                {
                    timeout_at(deadline, came_back)
                        .await
                        .map_err(|_| no_answer(excluded.into_keys().collect()))?;
                    continue;
                }
                block => block?,
            };
            let dead = self.dead_among(&block).await;
            if dead.is_empty() {
                return Ok(());
            }
            // An erasure-coded block cannot be abandoned, so the NameNode offers the same one again. Only a new
            // file gets another.
            if dead.iter().any(|address| excluded.contains_key(address)) {
                return Err(no_answer(dead));
            }
            self.calls.abandon(path, block).await?;
        }
    }

    /// Probes the DataNodes that a file is being written to, at growing intervals. It returns only when one of them
    /// does not answer, so race it against the write.
    pub(crate) async fn watch(self: &Arc<Self>, path: &str) -> Fault {
        let mut backoff = Backoff::without_jitter(self.probe_timeout / 4, Duration::MAX);
        loop {
            sleep(backoff.next_delay()).await;
            let Ok(Some(block)) = self.calls.unfinished(path).await else {
                continue;
            };
            let dead = self.dead_among(&block).await;
            if !dead.is_empty() {
                return no_answer(dead);
            }
        }
    }

    /// Abandons the block of a failed write, and tells whether there was one.
    pub(crate) async fn release(&self, path: &str) -> Result<bool, Fault> {
        let Some(block) = self.calls.unfinished(path).await? else {
            return Ok(false);
        };
        *self.failed_at.lock() = Some(Instant::now());
        self.calls.abandon(path, block).await?;
        Ok(true)
    }

    /// Probes the DataNodes of `block`, and returns the addresses of those that are dead.
    async fn dead_among(self: &Arc<Self>, block: &LocatedBlock) -> Vec<String> {
        let checks = block.datanodes.iter().map(async |datanode| {
            let address = self.calls.address_of(datanode);
            if self.dead.lock().contains_key(&address) {
                return Some(address);
            }
            if self.answers(&address).await {
                return None;
            }
            // Another upload may have found the same DataNode dead during the probe.
            let is_first = self
                .dead
                .lock()
                .insert(address.clone(), datanode.clone())
                .is_none();
            if is_first {
                tracing::warn!(
                    "DataNode {address} does not answer, so it gets no blocks until it does"
                );
                tokio::spawn(self.clone().probe_until_back(address.clone()));
            }
            Some(address)
        });
        futures::future::join_all(checks)
            .await
            .into_iter()
            .flatten()
            .collect()
    }

    /// Probes a dead DataNode until it answers or its exclusion ends, and then lets it have blocks again.
    async fn probe_until_back(self: Arc<Self>, address: String) {
        let mut backoff = Backoff::without_jitter(self.probe_timeout / 16, self.probe_timeout / 2);
        let probing = async {
            loop {
                sleep(backoff.next_delay()).await;
                if self.answers(&address).await {
                    tracing::info!("DataNode {address} answers again");
                    return;
                }
            }
        };
        let _ = timeout(EXCLUSION_PERIOD, probing).await;
        self.dead.lock().remove(&address);
        self.came_back.notify_waiters();
    }

    /// Probes a DataNode. Connecting is not enough, because the kernel accepts connections for a frozen process too.
    /// Only a running DataNode closes its end after we have closed ours.
    async fn answers(&self, address: &str) -> bool {
        let probe = async {
            let mut stream = TcpStream::connect(address).await?;
            stream.shutdown().await?;
            stream.read(&mut [0]).await
        };
        matches!(timeout(self.probe_timeout, probe).await, Ok(Ok(_)))
    }
}

fn no_answer(addresses: Vec<String>) -> Fault {
    Fault::Unavailable(format!(
        "no answer from DataNode {}",
        addresses.join(" or ")
    ))
}
