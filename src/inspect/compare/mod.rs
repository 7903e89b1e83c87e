//! Tells whether two sets of files have the same columns and the same current rows.
//!
//! The files are read as they stand, not through the normalizer, so that a fault of its own cannot hide a difference.
//! Each side is spread over buckets by a hash of the key, and then the buckets are compared one by one.

mod buckets;
mod collector;
mod columns;
mod fold;
mod joined;
mod report;
mod side;
mod values;

use std::thread;

use buckets::Buckets;
use columns::ColumnPair;
use fold::{Cells, HistoryFolder, KeyState};
pub(crate) use report::CompareReport;
use side::{ReadingRules, Side};

use crate::avro::binary::BinaryReader;
use crate::normalize::stamp_of_extract;
use crate::pipeline::convert::Inputs;
use crate::table::{RowPlace, Table};

/// A larger bucket is spread again before it is read.
const BUCKET_BYTES: u64 = 32 << 20;

/// What to compare by, and how much to report.
pub struct CompareOptions {
    /// The columns that identify a row.
    pub key: Vec<String>,
    /// The columns that are not compared.
    pub ignore: Vec<String>,
    /// How many examples to keep of each kind of difference.
    pub examples: usize,
}

/// A comparison under way, after both sides have been read into buckets.
struct Comparison<'a> {
    folders: [HistoryFolder<'a>; 2],
    pairs: &'a [ColumnPair],
    report: CompareReport,
}

/// Compares the current rows of two sets of files.
pub fn compare(inputs: [&Inputs; 2], options: &CompareOptions) -> anyhow::Result<CompareReport> {
    let mut a = Side::survey(inputs[0], None)?;
    let mut b = Side::survey(inputs[1], None)?;
    let reading = ReadingRules::agreed([&a, &b], &options.key);
    let buckets = thread::scope(|scope| {
        let other = scope.spawn(|| b.read(inputs[1], &reading));
        let first = a.read(inputs[0], &reading);
        let second = other
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        anyhow::Ok([first?, second?])
    })?;
    let pairs = columns::pair([&a.columns, &b.columns], &options.ignore);
    let report = CompareReport::new([&a, &b], &pairs, options);
    let mut comparison = Comparison {
        folders: [HistoryFolder::new(&a)?, HistoryFolder::new(&b)?],
        pairs: &pairs,
        report,
    };
    each_bucket(&buckets, &mut |sides| comparison.compare_bucket(sides))?;
    Ok(comparison.report)
}

/// How many current rows a table has.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CurrentRows {
    pub all: u64,
    /// Those that a truncate at the given time would retire.
    pub older: u64,
}

/// Counts the current rows in the files of `table`. `time` is in epoch milliseconds.
pub(crate) fn count_current(
    inputs: &Inputs,
    table: &Table,
    time: i64,
) -> anyhow::Result<CurrentRows> {
    let mut side = Side::survey(inputs, Some(&table.schema))?;
    let key = table.shown_key();
    let buckets = side.read(inputs, &ReadingRules::agreed([&side, &side], &key))?;
    let folder = HistoryFolder::new(&side)?;
    let truncate = RowPlace {
        order: Some(stamp_of_extract(time)),
        time: Some(time),
        ..RowPlace::default()
    };
    let mut counts = CurrentRows::default();
    each_bucket(&[buckets, Buckets::new()], &mut |sides| {
        let mut cells = Cells::new();
        for history in sorted_rows(sides)?.chunk_by(|one, next| one.key == next.key) {
            if folder.fold(history.iter().map(|row| row.cells), &mut cells)? != KeyState::Absent {
                counts.all += 1;
                counts.older += u64::from(fold::place(&cells)?.is_retired_by(&truncate));
            }
        }
        Ok(())
    })?;
    Ok(counts)
}

/// Gives `visit` each bucket of one side together with the same bucket of the other.
fn each_bucket(
    [a, b]: &[Buckets; 2],
    visit: &mut dyn FnMut([&[u8]; 2]) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    for index in 0..buckets::BUCKET_COUNT {
        if a.size(index) + b.size(index) > BUCKET_BYTES && a.can_spread() {
            each_bucket(&[a.spread(index)?, b.spread(index)?], visit)?;
        } else {
            visit([&a.read(index)?, &b.read(index)?])?;
        }
    }
    Ok(())
}

/// A row as a bucket holds it, and the index of the side that it is from.
struct KeyedRow<'a> {
    key: &'a [u8],
    side: usize,
    cells: &'a [u8],
}

/// The rows of one bucket of each side, by key and then by side.
fn sorted_rows(sides: [&[u8]; 2]) -> anyhow::Result<Vec<KeyedRow<'_>>> {
    let mut rows = Vec::new();
    for (side, bytes) in sides.into_iter().enumerate() {
        let mut reader = BinaryReader(bytes);
        while !reader.0.is_empty() {
            let key = reader.bytes()?;
            let cells = reader.bytes()?;
            rows.push(KeyedRow { key, side, cells });
        }
    }
    rows.sort_by_key(|row| (row.key, row.side));
    Ok(rows)
}

impl Comparison<'_> {
    fn compare_bucket(&mut self, sides: [&[u8]; 2]) -> anyhow::Result<()> {
        let rows = sorted_rows(sides)?;
        let mut cells = [Cells::new(), Cells::new()];
        for history in rows.chunk_by(|one, next| one.key == next.key) {
            let (in_a, in_b) = history.split_at(history.partition_point(|row| row.side == 0));
            let a = self.folders[0].fold(in_a.iter().map(|row| row.cells), &mut cells[0])?;
            let b = self.folders[1].fold(in_b.iter().map(|row| row.cells), &mut cells[1])?;
            self.report.count(history[0].key, [a, b]);
            if [a, b] == [KeyState::Row; 2] {
                let differing = self.pairs.iter().enumerate().filter_map(|(index, pair)| {
                    let values = [cells[0][pair.columns[0]?], cells[1][pair.columns[1]?]];
                    (!values::same(values, pair.meaning)).then_some((index, values))
                });
                self.report.differences(history[0].key, differing);
            }
        }
        Ok(())
    }
}
