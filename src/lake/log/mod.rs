//! What the lake keeps in its commit logs.
//!
//! Every log has the same [`LakeState`], whether it follows a topic, a load, a pull, a replay or a table's schema. The
//! source is a set of partitions, each read in the order of its offsets. A [`LakeChange`] moves some of them forward, and
//! brings the files that were made from those offsets.

pub(crate) mod archive;
mod change;
#[cfg(test)]
mod simulation;
mod state;

pub(crate) use change::{FileKind, LakeChange, NewFile, Span};
pub(crate) use state::{CommitTotals, Connector, Gap, LakeState, LeaderEpoch, SourcePartition};

use crate::commit::{Batch, CommitLog, Manifest};

/// A commit log of the lake.
pub(crate) type LakeLog = CommitLog<LakeState>;
/// The record of one commit in a [`LakeLog`].
pub(crate) type LakeManifest = Manifest<LakeState>;
/// What one commit adds to a [`LakeLog`]: sealed files, and the offsets of the messages that they were made from.
pub(crate) type LakeBatch = Batch<LakeChange>;

/// Whose progress a log records.
#[derive(Clone, Copy, Debug)]
pub enum LogName<'a> {
    /// The offsets of a topic that a pipeline has landed.
    Topic { pipeline: &'a str, topic: &'a str },
    /// The files that `convert` has loaded into a table.
    Load { table: &'a str },
    /// How far `pull` has read a service. `source` is any text that tells one request from another, and only its hash
    /// is stored.
    Pull { table: &'a str, source: &'a str },
    /// The dead letters of a topic that have been replayed.
    Replay { pipeline: &'a str, topic: &'a str },
}
