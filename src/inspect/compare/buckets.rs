//! Spreads rows over buckets by their keys, so that files of any size can be compared one bucket at a time.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::Context;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::avro::binary::{BinaryReader, put_bytes};

pub(crate) const BUCKET_COUNT: usize = 256;
const BUFFER_BYTES: usize = 32 << 10;
/// The most that the lengths of a row's key and cells can take.
const LENGTHS_BYTES: usize = 20;
/// A bucket that is still too large after this many rounds holds the history of one key, which cannot be spread.
const ROUNDS: u64 = 3;

/// The rows of one side, with all those of a key in one bucket. What outgrows a bucket's buffer goes to a temporary
/// file that all the buckets share.
pub(crate) struct Buckets {
    /// How many times these rows have been spread. It seeds the hash, so each round divides them differently.
    round: u64,
    buckets: Vec<Bucket>,
    file: Option<File>,
    file_length: u64,
}

/// The rows of one bucket. Each is its key and then its cells, both with their lengths.
#[derive(Default)]
struct Bucket {
    /// The parts of the file that are this bucket's. No row spans two of them.
    extents: Vec<Range<u64>>,
    buffer: Vec<u8>,
}

impl Buckets {
    pub(crate) fn new() -> Self {
        Self {
            round: 1,
            buckets: (0..BUCKET_COUNT).map(|_| Bucket::default()).collect(),
            file: None,
            file_length: 0,
        }
    }

    pub(crate) fn push(&mut self, key: &[u8], cells: &[u8]) -> anyhow::Result<()> {
        let index = xxh3_64_with_seed(key, self.round) as usize % BUCKET_COUNT;
        if self.buckets[index].buffer.len() + key.len() + cells.len() > BUFFER_BYTES - LENGTHS_BYTES
        {
            self.flush(index)
                .context("cannot write a temporary file; make room, or set TMPDIR")?;
        }
        put_bytes(&mut self.buckets[index].buffer, key);
        put_bytes(&mut self.buckets[index].buffer, cells);
        Ok(())
    }

    fn flush(&mut self, index: usize) -> io::Result<()> {
        let Bucket { extents, buffer } = &mut self.buckets[index];
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        file.write_all(buffer)?;
        extents.push(self.file_length..self.file_length + buffer.len() as u64);
        self.file_length += buffer.len() as u64;
        buffer.clear();
        buffer.shrink_to(BUFFER_BYTES);
        Ok(())
    }

    pub(crate) fn size(&self, index: usize) -> u64 {
        let Bucket { extents, buffer } = &self.buckets[index];
        extents
            .iter()
            .map(|extent| extent.end - extent.start)
            .sum::<u64>()
            + buffer.len() as u64
    }

    pub(crate) fn read(&self, index: usize) -> anyhow::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(self.size(index) as usize);
        self.each_part(index, |part| {
            bytes.extend_from_slice(part);
            Ok(())
        })?;
        Ok(bytes)
    }

    pub(crate) fn can_spread(&self) -> bool {
        self.round < ROUNDS
    }

    /// Spreads the rows of one bucket over buckets of their own.
    pub(crate) fn spread(&self, index: usize) -> anyhow::Result<Self> {
        let mut finer = Self {
            round: self.round + 1,
            ..Self::new()
        };
        self.each_part(index, |part| {
            let mut reader = BinaryReader(part);
            while !reader.0.is_empty() {
                finer.push(reader.bytes()?, reader.bytes()?)?;
            }
            Ok(())
        })?;
        Ok(finer)
    }

    fn each_part(
        &self,
        index: usize,
        mut take: impl FnMut(&[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let Bucket { extents, buffer } = &self.buckets[index];
        if let Some(file) = &self.file {
            let mut part = Vec::new();
            for extent in extents {
                part.resize((extent.end - extent.start) as usize, 0);
                file.read_exact_at(&mut part, extent.start)?;
                take(&part)?;
            }
        }
        take(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_survive_spilling_and_spreading_with_their_keys_together() {
        let mut buckets = Buckets::new();
        for number in 0..3000u32 {
            buckets
                .push(&(number % 3).to_le_bytes(), &[7; 100])
                .unwrap();
        }
        assert!(buckets.file.is_some());
        let filled = |buckets: &Buckets| {
            (0..BUCKET_COUNT)
                .filter(|&index| buckets.size(index) > 0)
                .collect::<Vec<_>>()
        };
        for index in filled(&buckets) {
            let finer = buckets.spread(index).unwrap();
            let [only] = filled(&finer)[..] else {
                panic!("one key went to several buckets")
            };
            assert_eq!(finer.read(only).unwrap(), buckets.read(index).unwrap());
            assert_eq!(finer.size(only), 1000 * 107);
        }
    }
}
