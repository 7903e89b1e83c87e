//! From a key's history to its current row.
//!
//! Changes order by position (else time), then offset, then row. A snapshot beats only the changes older than its
//! time, and rows without meta columns rank lowest. A column that a change did not send keeps its earlier value.

use std::collections::HashMap;

use anyhow::Context;

use super::columns::Columns;
use super::side::Side;
use super::values::{NULL, text};
use crate::normalize::binary::{Corrupt, Reader};

/// The meta columns' places among a side's columns.
pub const OP: usize = 0;
const TIME: usize = 1;
const POSITION: usize = 2;
const MISSING: usize = 3;
const TOPIC: usize = 4;
const PARTITION: usize = 5;
const OFFSET: usize = 6;
const ROW: usize = 7;

/// The JSON text of each of a side's columns.
pub type Cells<'a> = Vec<&'a [u8]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Current {
    Absent,
    Row,
    /// Several rows, with nothing to order them by.
    Repeated,
}

pub struct Folder<'a> {
    columns: &'a Columns,
    /// The latest truncate with a position, and the latest without.
    truncates: Vec<Change<'a>>,
}

#[derive(Clone, Copy)]
struct Change<'a> {
    op: Op,
    time: i64,
    position: Option<&'a [u8]>,
    /// The Kafka topic and partition, if it came from one.
    source: Option<(&'a [u8], &'a [u8])>,
    /// The offset and the row.
    origin: (i64, i64),
    row: &'a [u8],
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Op {
    Unmarked,
    Snapshot,
    Write,
    Delete,
}

impl<'a> Folder<'a> {
    pub fn new(side: &'a Side) -> anyhow::Result<Self> {
        let mut cells = Cells::new();
        let all = side.truncates.iter().map(|row| Change::read(row, &side.columns, &mut cells));
        let (placed, timed): (Vec<_>, Vec<_>) =
            all.collect::<anyhow::Result<Vec<_>>>()?.into_iter().partition(|change| change.position.is_some());
        let latest =
            [placed, timed].map(|some| some.into_iter().max_by_key(|one| (one.position, one.time, one.origin)));
        Ok(Self { columns: &side.columns, truncates: latest.into_iter().flatten().collect() })
    }

    /// Leaves the current row, if there is one, in `cells`.
    pub fn fold<'r>(
        &self,
        mut rows: impl ExactSizeIterator<Item = &'r [u8]>,
        cells: &mut Cells<'r>,
    ) -> anyhow::Result<Current> {
        if rows.len() == 1 && self.truncates.is_empty() {
            spread(rows.next().unwrap_or_default(), self.columns, cells)?;
            return Ok(if op(cells) == Op::Delete { Current::Absent } else { Current::Row });
        }
        let mut history = rows.map(|row| Change::read(row, self.columns, cells)).collect::<anyhow::Result<Vec<_>>>()?;
        history.retain(|change| self.truncates.iter().all(|truncate| change.outlives(truncate)));
        let history = in_order(history);
        match history[..] {
            [] | [.., Change { op: Op::Delete, .. }] => return Ok(Current::Absent),
            [_, .., Change { op: Op::Unmarked, .. }] => return Ok(Current::Repeated),
            _ => {}
        }
        let life = history.rsplit(|change| change.op == Op::Delete).next().unwrap_or_default();
        let mut earlier = Cells::new();
        for (index, change) in life.iter().enumerate() {
            std::mem::swap(cells, &mut earlier);
            spread(change.row, self.columns, cells)?;
            if index > 0 && cells[MISSING] != NULL {
                for column in text(cells[MISSING]).split(',').filter_map(|name| self.columns.find(name)) {
                    cells[column] = earlier[column];
                }
            }
        }
        Ok(Current::Row)
    }
}

/// The same order as the `_current` view has.
fn in_order(mut history: Vec<Change<'_>>) -> Vec<Change<'_>> {
    history.sort_by_key(|change| (change.time, change.origin));
    let snapshot = history.iter().rfind(|change| change.op == Op::Snapshot).copied();
    // Some sources tell times in whole seconds, so a later position counts too.
    let follows_snapshot = |change: &Change<'_>| {
        snapshot.is_none_or(|snapshot| {
            change.time >= snapshot.time
                || (change.op != Op::Snapshot && snapshot.position.is_some() && change.position > snapshot.position)
        })
    };
    let placed = Placed::new(&history);
    let mut reached = None;
    let ranked = history.into_iter().map(|change| {
        let stage = match (change.op, follows_snapshot(&change)) {
            (Op::Unmarked, _) => 0,
            (Op::Snapshot, false) => 1,
            (_, false) => 2,
            (Op::Snapshot, true) => 3,
            (_, true) => 4,
        };
        reached = reached.max(change.position.filter(|_| change.op != Op::Snapshot));
        let unplaced_time = change.position.is_none().then_some(change.time);
        (
            (stage, change.position.or_else(|| placed.position_for(&change, reached)), unplaced_time, change.origin),
            change,
        )
    });
    let mut ranked: Vec<_> = ranked.collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, change)| change).collect()
}

/// For each Kafka partition, its changes that have a position: their origins in order, and the highest position so far.
struct Placed<'a>(HashMap<(&'a [u8], &'a [u8]), Vec<Reached<'a>>>);
type Reached<'a> = ((i64, i64), &'a [u8]);

impl<'a> Placed<'a> {
    fn new(history: &[Change<'a>]) -> Self {
        let mut changes: Vec<_> = history.iter().filter(|change| change.op != Op::Snapshot).collect();
        changes.sort_by_key(|change| change.origin);
        let mut partitions: HashMap<_, Vec<Reached<'a>>> = HashMap::new();
        for change in changes {
            let (Some(source), Some(position)) = (change.source, change.position) else { continue };
            let reached = partitions.entry(source).or_default();
            reached.push((change.origin, reached.last().map_or(position, |last| last.1.max(position))));
        }
        Self(partitions)
    }

    /// A change without a position, such as a tombstone, takes that of the change before it in its Kafka partition.
    /// Its time is Kafka's, so the position reached `by_time` counts only where no change follows it there.
    fn position_for(&self, change: &Change<'a>, by_time: Option<&'a [u8]>) -> Option<&'a [u8]> {
        let Some(reached) = change.source.and_then(|source| self.0.get(&source)) else { return by_time };
        let (before, after) = reached.split_at(reached.partition_point(|(origin, _)| *origin < change.origin));
        before.last().map(|last| last.1).max(by_time.filter(|_| after.is_empty()))
    }
}

impl<'a> Change<'a> {
    fn read(row: &'a [u8], columns: &Columns, cells: &mut Cells<'a>) -> anyhow::Result<Self> {
        spread(row, columns, cells)?;
        let integer = |column: usize| text(cells[column]).parse::<i64>().ok();
        let time = match (cells[TIME], integer(TIME)) {
            (NULL, _) => i64::MIN,
            (_, Some(millis)) => millis,
            (cell, _) => {
                text(cell).parse::<jiff::Timestamp>().ok().context("a meta_time is not a time")?.as_millisecond()
            }
        };
        let position = cells[POSITION].strip_suffix(b"\"");
        Ok(Self {
            op: op(cells),
            time,
            position,
            source: (cells[TOPIC] != NULL).then(|| (cells[TOPIC], cells[PARTITION])),
            origin: (integer(OFFSET).unwrap_or(-1), integer(ROW).unwrap_or(0)),
            row,
        })
    }

    /// A complete load's truncate has the time of its rows, and spares them.
    fn outlives(&self, truncate: &Change<'_>) -> bool {
        match (self.position, truncate.position) {
            (Some(own), Some(other)) if self.op != Op::Snapshot => (own, self.origin) > (other, truncate.origin),
            _ if self.op == Op::Snapshot => self.time >= truncate.time,
            _ => (self.time, self.origin) >= (truncate.time, truncate.origin),
        }
    }
}

fn op(cells: &Cells<'_>) -> Op {
    match cells[OP] {
        NULL => Op::Unmarked,
        b"\"snapshot\"" => Op::Snapshot,
        b"\"delete\"" => Op::Delete,
        _ => Op::Write,
    }
}

fn spread<'a>(row: &'a [u8], columns: &Columns, cells: &mut Cells<'a>) -> Result<(), Corrupt> {
    cells.clear();
    cells.resize(columns.list.len(), NULL);
    let mut reader = Reader(row);
    while !reader.0.is_empty() {
        let column = reader.size()?;
        *cells.get_mut(column).ok_or(Corrupt)? = reader.bytes()?;
    }
    Ok(())
}
