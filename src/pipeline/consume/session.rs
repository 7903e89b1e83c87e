//! One stretch of reading a topic: a set of partitions, from where the log stood when it began.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::desk::{Cursor, Desk};
use super::lane::{Ending, Lane};
use super::pause::Pause;
use super::topic_context::TopicContext;
use crate::error::Error;
use crate::lake::{LakeBatch, LakeManifest, SourcePartition, Span};
use crate::telemetry::Cause;

const FULL: u64 = 1 << 20;
/// Members roll a little early, each by its own share of the age, so that they do not keep racing each other.
const JITTER: f64 = 0.05;

/// How the open batch stands, over all its desks. Watchers wake when it gets its first offset or becomes full.
#[derive(Default)]
pub struct Fill {
    fullness: u64,
    since: Option<Instant>,
}

pub struct Session {
    topic: Arc<TopicContext>,
    epoch: u64,
    desks: Vec<Arc<Mutex<Desk>>>,
    fill: watch::Sender<Fill>,
    lanes: JoinSet<Ending>,
}

pub enum Event {
    RollIsDue,
    Ended(Ending),
}

impl Fill {
    pub fn is_full(&self) -> bool {
        self.fullness >= FULL
    }

    /// The desk must be locked, so that a roll does not come between.
    pub fn note(fill: &watch::Sender<Self>, desk: &mut Desk, file_size: u64) {
        let (before, has_uncommitted) = (desk.fullness, desk.has_uncommitted());
        desk.fullness = (desk.open.fullness(file_size).min(1.0) * FULL as f64) as u64;
        fill.send_if_modified(|fill| {
            let state = (fill.is_full(), fill.since);
            fill.fullness = fill.fullness + desk.fullness - before;
            fill.since = fill.since.or_else(|| has_uncommitted.then(Instant::now));
            state != (fill.is_full(), fill.since)
        });
    }
}

impl Session {
    pub fn start(
        topic: &Arc<TopicContext>,
        partitions: &BTreeSet<i32>,
        manifest: &LakeManifest,
        earliest: &BTreeMap<i32, i64>,
    ) -> Self {
        let shared = &topic.shared;
        let count = partitions.len().min(shared.cores.metrics().num_workers());
        let (fill, mut lanes) = (watch::Sender::new(Fill::default()), JoinSet::new());
        let desks = (0..count).map(|lane| {
            let cursors = partitions
                .iter()
                .skip(lane)
                .step_by(count)
                .map(|&partition| {
                    let progress = manifest
                        .state
                        .partitions
                        .get(&partition.into())
                        .cloned()
                        .unwrap_or_default();
                    // Retention may have taken the transaction markers after the last message, where the check would start.
                    let leader_epoch = progress
                        .leader_epoch
                        .filter(|it| Some(&it.offset) >= earliest.get(&partition));
                    let span = Span {
                        memory: progress.resumed_memory(),
                        leader_epoch,
                        ..Span::new(progress.next, progress.next)
                    };
                    let end = topic.end(partition);
                    let needs_check = end.is_some() && progress.next > 0;
                    (
                        partition,
                        Cursor {
                            span,
                            end: end.unwrap_or(0),
                            is_at_end: false,
                            needs_check,
                        },
                    )
                });
            let (open, cursors) = (topic.tables.open_batch(), cursors.collect());
            let desk = Desk {
                open,
                cursors,
                fullness: 0,
                logged: 0,
                is_busy: false,
            };
            topic.note_read(&desk);
            let desk = Arc::new(Mutex::new(desk));
            lanes.spawn_on(
                Lane::new(topic.clone(), desk.clone(), fill.clone()).run(),
                &shared.cores,
            );
            desk
        });
        Self {
            desks: desks.collect(),
            topic: topic.clone(),
            epoch: manifest.epoch,
            fill,
            lanes,
        }
    }

    /// A lane that finishes ends the session only if it is the last.
    pub async fn next_event(&mut self) -> Event {
        let age = self
            .topic
            .file_age()
            .mul_f64(1.0 - JITTER * fastrand::f64());
        let mut fill = self.fill.subscribe();
        let due = async move {
            let since = fill
                .wait_for(|fill| fill.since.is_some())
                .await
                .ok()
                .and_then(|fill| fill.since);
            let left = age.saturating_sub(since.map(|since| since.elapsed()).unwrap_or_default());
            let _ = tokio::time::timeout(left, fill.wait_for(Fill::is_full)).await;
        };
        let ended = async {
            loop {
                match self.lanes.join_next().await {
                    Some(Ok(Ending::Finished)) => {}
                    Some(Ok(ending)) => break ending,
                    Some(Err(panic)) => break Ending::Broken(Error::bug(panic.to_string()).into()),
                    None => break Ending::Finished,
                }
            }
        };
        tokio::select! {
            biased;
            ending = ended => Event::Ended(ending),
            () = due => Event::RollIsDue,
        }
    }

    /// Stops the lanes, each between two messages.
    pub async fn stop(&mut self) {
        self.lanes.shutdown().await;
    }

    /// Closes the open batch, if it covers any offset. The lanes go on with the next one.
    pub async fn roll(&mut self) -> Result<Option<LakeBatch>, Pause> {
        let (mut joined, mut spans) = (self.topic.tables.open_batch(), BTreeMap::new());
        let mut desks = futures::future::join_all(self.desks.iter().map(|desk| desk.lock())).await;
        if desks.iter().any(|desk| desk.is_busy) {
            return Err(Pause::new(
                Cause::Lake,
                "a batch broke off within a message, and is read again",
            ));
        }
        for desk in &mut desks {
            joined.absorb(std::mem::replace(
                &mut desk.open,
                self.topic.tables.open_batch(),
            ));
            (desk.fullness, desk.logged) = (0, 0);
            for (&partition, Cursor { span, .. }) in &mut desk.cursors {
                if span.to > span.from {
                    spans.insert(SourcePartition::from(partition), span.clone());
                    span.from = span.to;
                    (span.watermark, span.connector) = (None, None);
                }
            }
        }
        self.fill.send_replace(Fill::default());
        drop(desks);
        if spans.is_empty() {
            return Ok(None);
        }
        let epoch = self.epoch;
        let sealed = tokio::task::spawn_blocking(move || joined.seal(epoch, spans)).await;
        Ok(Some(
            sealed.map_err(|error| Error::bug(error.to_string()))??,
        ))
    }

    /// Whether the open batch still starts where the log stands.
    pub async fn follows(&self, manifest: &LakeManifest) -> bool {
        let starts = self.survey(|cursor| Some(cursor.span.from)).await;
        self.epoch == manifest.epoch
            && starts
                .iter()
                .all(|(&partition, &from)| manifest.state.next(partition.into()) == from)
    }

    pub async fn survey<T>(&self, read: impl Fn(&Cursor) -> Option<T>) -> BTreeMap<i32, T> {
        let mut found = BTreeMap::new();
        for desk in &self.desks {
            let desk = desk.lock().await;
            found.extend(
                desk.cursors
                    .iter()
                    .filter_map(|(&partition, cursor)| Some((partition, read(cursor)?))),
            );
        }
        found
    }
}
