//! How often the lake holds each offset, in four bytes an offset.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

const PAGE: i64 = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Held {
    /// It stops counting at its maximum.
    pub rows: u16,
    /// Rows with `meta_row` 0, of which a message has one.
    pub first_rows: u8,
    pub dead_letters: u8,
}

/// Pages, because compaction leaves offsets far apart.
#[derive(Default)]
pub struct OffsetCounts(HashMap<(i32, i64), Box<[Held; PAGE as usize]>>);

/// Offsets by partition, with neighbours joined.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct OffsetRanges(pub BTreeMap<i32, Vec<Range<i64>>>);

impl OffsetCounts {
    pub fn at(&mut self, partition: i32, offset: i64) -> &mut Held {
        let page = self.0.entry((partition, offset.div_euclid(PAGE)));
        &mut page.or_insert_with(|| Box::new([Held::default(); PAGE as usize]))
            [offset.rem_euclid(PAGE) as usize]
    }

    /// Every offset that the lake holds, in order.
    pub fn iter(&self) -> impl Iterator<Item = (i32, i64, Held)> {
        let pages = self.0.iter().collect::<BTreeMap<_, _>>().into_iter();
        let all = pages.flat_map(|(&(partition, page), held)| {
            (page * PAGE..)
                .zip(held.iter())
                .map(move |(offset, &held)| (partition, offset, held))
        });
        all.filter(|(.., held)| *held != Held::default())
    }
}

impl OffsetRanges {
    /// A partition's offsets must come in order.
    pub fn add(&mut self, partition: i32, offset: i64) {
        let ranges = self.0.entry(partition).or_default();
        match ranges.last_mut() {
            Some(last) if last.end == offset => last.end += 1,
            _ => ranges.push(offset..offset + 1),
        }
    }

    pub fn count(&self) -> i64 {
        self.0
            .values()
            .flatten()
            .map(|range| range.end - range.start)
            .sum()
    }
}
