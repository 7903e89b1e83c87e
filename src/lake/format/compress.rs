//! Compresses blocks. Compressors are large, so each thread keeps one of each kind for all its files.

use std::cell::RefCell;
use std::io;

use flate2::{Compress, Compression, FlushCompress, Status};

use super::Codec;

/// A scratch buffer that one huge row has stretched shrinks back to this.
pub(crate) const KEPT_SCRATCH_BYTES: usize = 1 << 20;
/// Levels above this cost twice the time for a few percent of size.
const DEFLATE_LEVEL: u32 = 3;
const ZSTD_LEVEL: i32 = 3;
/// The header of a gzip member that states no name, no time and no operating system (RFC 1952).
const GZIP_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];

/// One thread's compressors, each made when it is first needed, and the buffer that they write to.
#[derive(Default)]
struct Compressors {
    scratch: Vec<u8>,
    snappy: Option<snap::raw::Encoder>,
    deflate: Option<Compress>,
    zstd: Option<zstd::bulk::Compressor<'static>>,
}

thread_local! {
    static COMPRESSORS: RefCell<Compressors> = RefCell::default();
}

/// Calls `take` with `input` compressed: as the body of an Avro block, or as a whole gzip member or zstd frame.
pub(crate) fn with_compressed(
    codec: Codec,
    input: &[u8],
    take: impl FnOnce(&[u8]),
) -> io::Result<()> {
    COMPRESSORS.with_borrow_mut(|compressors| {
        take(match codec {
            Codec::None => input,
            Codec::Snappy => compressors.snappy(input)?,
            Codec::Deflate => compressors.deflate(&[], input)?,
            Codec::Gzip => compressors.gzip(input)?,
            Codec::Zstd => compressors.zstd(input)?,
        });
        if compressors.scratch.capacity() > KEPT_SCRATCH_BYTES {
            compressors.scratch = Vec::new();
        }
        Ok(())
    })
}

impl Compressors {
    /// Avro's snappy blocks end with a checksum of the uncompressed bytes.
    fn snappy(&mut self, input: &[u8]) -> io::Result<&[u8]> {
        let checksum = crc32(input).to_be_bytes();
        let room = snap::raw::max_compress_len(input.len()) + checksum.len();
        self.scratch.resize(room.max(self.scratch.len()), 0);
        let length = self
            .snappy
            .get_or_insert_with(snap::raw::Encoder::new)
            .compress(input, &mut self.scratch)?;
        let block = &mut self.scratch[..length + checksum.len()];
        block[length..].copy_from_slice(&checksum);
        Ok(block)
    }

    fn deflate(&mut self, prefix: &[u8], input: &[u8]) -> io::Result<&[u8]> {
        let deflate = self
            .deflate
            .get_or_insert_with(|| Compress::new(Compression::new(DEFLATE_LEVEL), false));
        deflate.reset();
        self.scratch.clear();
        self.scratch.extend_from_slice(prefix);
        loop {
            let rest = &input[deflate.total_in() as usize..];
            self.scratch.reserve(rest.len() + 1024);
            if deflate.compress_vec(rest, &mut self.scratch, FlushCompress::Finish)?
                == Status::StreamEnd
            {
                return Ok(&self.scratch);
            }
        }
    }

    fn gzip(&mut self, input: &[u8]) -> io::Result<&[u8]> {
        self.deflate(&GZIP_HEADER, input)?;
        self.scratch.extend_from_slice(&crc32(input).to_le_bytes());
        self.scratch
            .extend_from_slice(&(input.len() as u32).to_le_bytes());
        Ok(&self.scratch)
    }

    fn zstd(&mut self, input: &[u8]) -> io::Result<&[u8]> {
        let zstd = match &mut self.zstd {
            Some(zstd) => zstd,
            unused => unused.insert(zstd::bulk::Compressor::new(ZSTD_LEVEL)?),
        };
        self.scratch.clear();
        self.scratch
            .reserve(zstd::zstd_safe::compress_bound(input.len()));
        zstd.compress_to_buffer(input, &mut self.scratch)?;
        Ok(&self.scratch)
    }
}

fn crc32(bytes: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum()
}
