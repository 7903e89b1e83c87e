//! Keeps new blocks away from DataNodes that do not answer.
//!
//! The NameNode goes on offering a dead DataNode for ten minutes, and a failed write does not tell which of its
//! DataNodes was at fault. So for a while after a failure, the DataNodes of each new block are probed before it is written.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use hdfs_native::HdfsError;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Fault;
use super::hdfs_blocks::{Block, BlockCalls, DataNode};

const PROBING_AFTER_FAILURE: Duration = Duration::from_secs(60);
/// By then the NameNode no longer offers the DataNode.
const DEAD_REMEMBERED_FOR: Duration = Duration::from_secs(15 * 60);

pub(super) struct DataNodes {
    calls: BlockCalls,
    /// How long a DataNode may take to answer a probe.
    probe_timeout: Duration,
    failed_at: Mutex<Option<Instant>>,
    /// By their addresses.
    dead: Mutex<HashMap<String, DataNode>>,
    revived: Notify,
}

impl DataNodes {
    pub fn new(calls: BlockCalls, probe_timeout: Duration) -> Arc<Self> {
        Arc::new(Self {
            calls,
            probe_timeout,
            failed_at: Mutex::default(),
            dead: Mutex::default(),
            revived: Notify::new(),
        })
    }

    /// Whether new files should get their block from [`Self::place`].
    pub fn are_suspect(&self) -> bool {
        !self.dead.lock().is_empty()
            || self
                .failed_at
                .lock()
                .is_some_and(|time| time.elapsed() < PROBING_AFTER_FAILURE)
    }

    /// Gives an empty file a block on DataNodes that answer. If those are fewer than the file's replicas, the NameNode
    /// adds the rest later.
    pub async fn place(self: &Arc<Self>, path: &str) -> Result<(), Fault> {
        let deadline = Instant::now() + 2 * self.probe_timeout;
        loop {
            let revived = self.revived.notified();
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
                    timeout_at(deadline, revived)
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
            // An erasure-coded block cannot be abandoned, so it comes again. The next file will get another.
            if dead.iter().any(|address| excluded.contains_key(address)) {
                return Err(no_answer(dead));
            }
            self.calls.abandon(path, block).await?;
        }
    }

    /// Returns only if a DataNode that this file is being written to does not answer.
    pub async fn watch(self: &Arc<Self>, path: &str) -> Fault {
        let mut pause = self.probe_timeout / 4;
        loop {
            sleep(pause).await;
            pause *= 2;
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
    pub async fn release(&self, path: &str) -> Result<bool, Fault> {
        let Some(block) = self.calls.unfinished(path).await? else {
            return Ok(false);
        };
        *self.failed_at.lock() = Some(Instant::now());
        self.calls.abandon(path, block).await?;
        Ok(true)
    }

    async fn dead_among(self: &Arc<Self>, block: &Block) -> Vec<String> {
        let checks = block.datanodes.iter().map(async |datanode| {
            let address = self.calls.address_of(datanode);
            let is_known = self.dead.lock().contains_key(&address);
            if !is_known && self.answers(&address).await {
                return None;
            }
            if !is_known
                && self
                    .dead
                    .lock()
                    .insert(address.clone(), datanode.clone())
                    .is_none()
            {
                tracing::warn!(
                    "DataNode {address} does not answer, so it gets no blocks until it does"
                );
                tokio::spawn(self.clone().await_revival(address.clone()));
            }
            Some(address)
        });
        futures::future::join_all(checks)
            .await
            .into_iter()
            .flatten()
            .collect()
    }

    async fn await_revival(self: Arc<Self>, address: String) {
        let pauses = ExponentialBuilder::new()
            .with_min_delay(self.probe_timeout / 16)
            .with_max_delay(self.probe_timeout / 2);
        let probing = async {
            for pause in pauses.without_max_times().build() {
                sleep(pause).await;
                if self.answers(&address).await {
                    return tracing::info!("DataNode {address} answers again");
                }
            }
        };
        let _ = timeout(DEAD_REMEMBERED_FOR, probing).await;
        self.dead.lock().remove(&address);
        self.revived.notify_waiters();
    }

    /// The kernel accepts a connection for a frozen process too. Only a running DataNode closes it once we have.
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
