//! Tells whether two sets of files have the same columns and the same current rows.
//!
//! The files are read as they stand, not through the normalizer, so that a fault of its own cannot hide a difference.
//! Each side is spread over buckets by a hash of the key, and then the buckets are compared one by one.

mod buckets;
mod columns;
mod fold;
mod report;
mod side;
mod values;

use std::thread;

use buckets::Buckets;
use columns::Pair;
use fold::{Cells, Current, Folder};
pub use report::Report;
use side::Side;

use super::batch::Inputs;
use crate::normalize::binary::Reader;

/// A larger bucket is spread again before it is read.
const BUCKET_BYTES: u64 = 32 << 20;

pub struct Options {
    pub key: Vec<String>,
    pub ignore: Vec<String>,
    /// How many examples to keep of each kind of difference.
    pub examples: usize,
}

struct Comparison<'a> {
    folders: [Folder<'a>; 2],
    pairs: &'a [Pair],
    report: Report,
}

pub fn compare(inputs: [&Inputs; 2], options: &Options) -> anyhow::Result<Report> {
    let [mut a, mut b] = [Side::survey(inputs[0])?, Side::survey(inputs[1])?];
    let reading = side::Reading::agreed([&a, &b], &options.key);
    let buckets = thread::scope(|scope| {
        let other = scope.spawn(|| b.read(inputs[1], &reading));
        let first = a.read(inputs[0], &reading);
        anyhow::Ok([first?, other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?])
    })?;
    let pairs = columns::pair([&a.columns, &b.columns], &options.ignore);
    let report = Report::new([&a, &b], &pairs, options);
    let mut comparison = Comparison { folders: [Folder::new(&a)?, Folder::new(&b)?], pairs: &pairs, report };
    comparison.all_buckets(&buckets)?;
    Ok(comparison.report)
}

impl Comparison<'_> {
    fn all_buckets(&mut self, [a, b]: &[Buckets; 2]) -> anyhow::Result<()> {
        for index in 0..buckets::COUNT {
            if a.size(index) + b.size(index) > BUCKET_BYTES && a.can_spread() {
                self.all_buckets(&[a.spread(index)?, b.spread(index)?])?;
            } else {
                self.bucket([&a.read(index)?, &b.read(index)?])?;
            }
        }
        Ok(())
    }

    fn bucket(&mut self, sides: [&[u8]; 2]) -> anyhow::Result<()> {
        let mut rows = Vec::new();
        for (side, bytes) in sides.into_iter().enumerate() {
            let mut reader = Reader(bytes);
            while !reader.0.is_empty() {
                rows.push((reader.bytes()?, side, reader.bytes()?));
            }
        }
        rows.sort_by_key(|&(key, side, _)| (key, side));
        let mut cells = [Cells::new(), Cells::new()];
        for history in rows.chunk_by(|one, next| one.0 == next.0) {
            let (in_a, in_b) = history.split_at(history.partition_point(|row| row.1 == 0));
            let a = self.folders[0].fold(in_a.iter().map(|row| row.2), &mut cells[0])?;
            let b = self.folders[1].fold(in_b.iter().map(|row| row.2), &mut cells[1])?;
            self.report.count(history[0].0, [a, b]);
            if [a, b] == [Current::Row; 2] {
                let differing = self.pairs.iter().enumerate().filter_map(|(index, pair)| {
                    let values = [cells[0][pair.columns[0]?], cells[1][pair.columns[1]?]];
                    (!values::same(values, pair.meaning)).then_some((index, values))
                });
                self.report.differences(history[0].0, differing);
            }
        }
        Ok(())
    }
}
