//! Counts how often the lake holds each offset of a topic, in four bytes for each offset.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

const PAGE_OFFSETS: i64 = 1024;

/// What the lake holds of one message. Each count stops at its maximum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct OffsetCount {
    pub rows: u16,
    /// The rows with `meta_row` 0. A message gives only one, so more mean that it has landed twice.
    pub first_rows: u8,
    pub dead_letters: u8,
}

/// The counts of a topic, by partition and page. They are in pages because compaction leaves offsets far apart.
#[derive(Default)]
pub(crate) struct OffsetCounts(HashMap<(i32, i64), Box<[OffsetCount; PAGE_OFFSETS as usize]>>);

/// A set of offsets by partition, with neighbours joined into ranges.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct OffsetRanges(pub BTreeMap<i32, Vec<Range<i64>>>);

impl OffsetCounts {
    pub(crate) fn get_mut(&mut self, partition: i32, offset: i64) -> &mut OffsetCount {
        let page = self.0.entry((partition, offset.div_euclid(PAGE_OFFSETS)));
        &mut page.or_insert_with(|| Box::new([OffsetCount::default(); PAGE_OFFSETS as usize]))
            [offset.rem_euclid(PAGE_OFFSETS) as usize]
    }

    /// Every offset that the lake holds, in order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (i32, i64, OffsetCount)> {
        let pages = self.0.iter().collect::<BTreeMap<_, _>>().into_iter();
        let all = pages.flat_map(|(&(partition, page), counts)| {
            (page * PAGE_OFFSETS..)
                .zip(counts.iter())
                .map(move |(offset, &counts)| (partition, offset, counts))
        });
        all.filter(|(.., counts)| *counts != OffsetCount::default())
    }
}

impl OffsetRanges {
    /// Adds an offset. Those of one partition must come in order.
    pub(crate) fn add(&mut self, partition: i32, offset: i64) {
        let ranges = self.0.entry(partition).or_default();
        match ranges.last_mut() {
            Some(last) if last.end == offset => last.end += 1,
            _ => ranges.push(offset..offset + 1),
        }
    }

    pub(crate) fn count(&self) -> i64 {
        self.0
            .values()
            .flatten()
            .map(|range| range.end - range.start)
            .sum()
    }
}
