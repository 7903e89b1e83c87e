//! Reads Avro container files block by block.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};
use std::str::FromStr;

use anyhow::{Context, anyhow, bail, ensure};
use apache_avro::Codec;

use crate::avro::binary::BinaryReader;
use crate::avro::schema::SchemaText;

/// The first bytes of every container file.
pub(crate) const MAGIC: &[u8; 4] = b"Obj\x01";
/// The most that one block may hold, compressed or not. It leaves room for the largest message.
pub(crate) const BLOCK_BYTES: usize = 128 << 20;
/// The most datums that one block may claim. A datum can take no bytes, so the size does not bound their number.
const BLOCK_DATUMS: usize = 64_000_000;
/// The most that the header of a file may hold.
const HEADER_BYTES: usize = 64 << 20;

/// A container file whose header has been read.
pub(crate) struct Container<R> {
    input: R,
    schema: SchemaText,
    codec: Codec,
    sync: [u8; 16],
}

/// One block of a container file. It is still compressed, so that another thread can do the work of decompressing it.
#[derive(Debug)]
pub(crate) struct ContainerBlock {
    /// The number of datums.
    pub count: usize,
    codec: Codec,
    bytes: Vec<u8>,
}

impl<R: BufRead> Container<R> {
    /// Reads the header.
    pub(crate) fn open(mut input: R) -> anyhow::Result<Self> {
        ensure!(
            &read_array(&mut input)? == MAGIC,
            "it is not an Avro container file"
        );
        let mut entries = read_entries(&mut input)?;
        let text = entries
            .remove("avro.schema")
            .context("the Avro header has no schema")?;
        let name = entries
            .remove("avro.codec")
            .unwrap_or_else(|| "null".into());
        let codec = Codec::from_str(&name).map_err(|_| {
            anyhow!("the Avro codec {name:?} is not one of null, deflate, snappy, zstandard, bzip2 and xz")
        })?;
        entries.retain(|key, _| key.starts_with("writer."));
        let sync = read_array(&mut input)?;
        Ok(Self {
            input,
            schema: SchemaText {
                text,
                references: Vec::new(),
                file_header: entries,
            },
            codec,
            sync,
        })
    }

    pub(crate) fn schema(&self) -> &SchemaText {
        &self.schema
    }

    pub(crate) fn next_block(&mut self) -> anyhow::Result<Option<ContainerBlock>> {
        if self.input.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let count = usize::try_from(read_long(&mut self.input)?)
            .ok()
            .filter(|&count| count <= BLOCK_DATUMS);
        let count = count
            .context("the Avro file is damaged: a block has an impossible number of records")?;
        let bytes = read_bytes(&mut self.input, BLOCK_BYTES)?;
        ensure!(
            read_array(&mut self.input)? == self.sync,
            "the Avro file is damaged: a block lacks its sync marker"
        );
        Ok(Some(ContainerBlock {
            count,
            codec: self.codec,
            bytes,
        }))
    }
}

impl ContainerBlock {
    pub(crate) fn stored_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// Decompresses the block, and returns its datums end to end.
    pub(crate) fn datums(&mut self) -> anyhow::Result<&[u8]> {
        // The library's limit is process-wide, and the first call sets it.
        apache_avro::util::max_allocation_bytes(BLOCK_BYTES);
        self.codec
            .decompress(&mut self.bytes)
            .map_err(|error| anyhow!("an Avro block is damaged: {error}"))?;
        self.codec = Codec::Null;
        Ok(&self.bytes)
    }
}

/// Reads the header's map. Entries that are not text, such as the `avro.sync` of old files, are left out.
fn read_entries(input: &mut impl Read) -> anyhow::Result<BTreeMap<String, String>> {
    let mut header = input.take(HEADER_BYTES as u64);
    let mut entries = BTreeMap::new();
    loop {
        let count = read_long(&mut header)?;
        if count == 0 {
            return Ok(entries);
        }
        // A negative count is followed by the block's size in bytes.
        if count < 0 {
            read_long(&mut header)?;
        }
        for _ in 0..count.unsigned_abs() {
            let key = String::from_utf8(read_bytes(&mut header, HEADER_BYTES)?);
            let value = String::from_utf8(read_bytes(&mut header, HEADER_BYTES)?);
            if let (Ok(key), Ok(value)) = (key, value) {
                entries.insert(key, value);
            }
        }
    }
}

fn read_long(input: &mut impl Read) -> anyhow::Result<i64> {
    let mut bytes = [0; 10];
    for byte in &mut bytes {
        [*byte] = read_array(input)?;
        if *byte < 0x80 {
            break;
        }
    }
    Ok(BinaryReader(&bytes).long()?)
}

fn read_bytes(input: &mut impl Read, limit: usize) -> anyhow::Result<Vec<u8>> {
    let Some(length) = usize::try_from(read_long(input)?)
        .ok()
        .filter(|&length| length <= limit)
    else {
        bail!(
            "the Avro file is damaged, or has a block of more than {} MiB",
            limit >> 20
        );
    };
    // A damaged file can claim any length, so beyond a first reserve, memory is taken only as the bytes arrive.
    let mut bytes = Vec::with_capacity(length.min(1 << 20));
    ensure!(
        input.take(length as u64).read_to_end(&mut bytes)? == length,
        CUT_OFF
    );
    Ok(bytes)
}

const CUT_OFF: &str = "the Avro file is cut off";

fn read_array<const N: usize>(input: &mut impl Read) -> anyhow::Result<[u8; N]> {
    let mut bytes = [0; N];
    match input.read_exact(&mut bytes) {
        Ok(()) => Ok(bytes),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => bail!(CUT_OFF),
        Err(error) => Err(error.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(codec: &str) -> Vec<u8> {
        let schema = apache_avro::Schema::Long;
        let mut writer =
            apache_avro::Writer::with_codec(&schema, Vec::new(), codec.parse().unwrap()).unwrap();
        writer
            .add_user_metadata("writer.time.zone".into(), "UTC")
            .unwrap();
        writer
            .add_user_metadata("binary".into(), [0xff, 0xfe])
            .unwrap();
        for value in 1..=3i64 {
            writer.append_value(value).unwrap();
        }
        writer.into_inner().unwrap()
    }

    fn datums(file: &[u8]) -> anyhow::Result<Vec<u8>> {
        let mut container = Container::open(file)?;
        assert_eq!(
            container.schema().file_header,
            [("writer.time.zone".into(), "UTC".into())].into()
        );
        let mut datums = Vec::new();
        while let Some(mut block) = container.next_block()? {
            datums.extend(block.datums()?);
        }
        Ok(datums)
    }

    #[test]
    fn reads_all_six_codecs() {
        for codec in ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"] {
            assert_eq!(datums(&file(codec)).unwrap(), [2, 4, 6], "{codec}");
        }
    }

    #[test]
    fn a_file_cut_anywhere_but_between_blocks_is_an_error() {
        let file = file("snappy");
        let readable: Vec<_> = (0..file.len())
            .filter_map(|length| datums(&file[..length]).ok())
            .collect();
        assert_eq!(readable, [Vec::<u8>::new()]);
    }
}
