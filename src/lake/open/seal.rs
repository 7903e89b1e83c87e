//! From blocks on tapes to whole files.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;

use super::files::{Block, Files, OpenFile};
use super::spool::Tape;
use crate::lake::commit::{FileKind, NewFile};
use crate::lake::format::Format;
use crate::lake::storage::Content;
use crate::lake::{Result, Tables, Version};
use crate::normalize::schema::Upgrade;
use crate::normalize::syntax::container::Container;

/// Blocks are uploaded in chunks of about this size.
const CHUNK_BYTES: usize = 256 << 10;

/// One directory's blocks, from every thread that had some.
struct Whole {
    /// The latest version of the table; `None` for dead letters.
    version: Option<Arc<Version>>,
    blocks: Vec<(Arc<Tape>, Block)>,
}

struct Chunks {
    file: Arc<Whole>,
    next_block: usize,
}

pub(super) fn join(parts: Vec<Files>, tables: &Tables) -> Result<Vec<NewFile>> {
    let mut by_directory: BTreeMap<String, Vec<(Arc<Tape>, OpenFile)>> = BTreeMap::new();
    for part in parts {
        let tape = Arc::new(part.tape);
        for file in part.open.into_iter().filter(|file| file.records > 0) {
            by_directory.entry(file.directory.clone()).or_default().push((tape.clone(), file));
        }
    }
    let name = format!("{}-{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ"), uuid::Uuid::new_v4().simple());
    let files =
        by_directory.into_iter().map(|(directory, parts)| new_file(&format!("{directory}/{name}"), parts, tables));
    files.collect()
}

fn new_file(stem: &str, parts: Vec<(Arc<Tape>, OpenFile)>, tables: &Tables) -> Result<NewFile> {
    let first = &parts[0].1;
    let period_end = first.period_end;
    let version = first.version.as_ref().map(|version| tables.latest(&version.table.name)).transpose()?;
    let (kind, extension, header) = match &version {
        Some(version) => (FileKind::Rows, version.layout.encoding.extension(), version.encoder.header().len()),
        None => (FileKind::DeadLetters, ".json", 0),
    };
    let records = parts.iter().map(|(_, file)| file.records).sum();
    let bytes = parts.iter().map(|(_, file)| file.bytes).sum::<u64>() + header as u64;
    let blocks =
        parts.into_iter().flat_map(|(tape, file)| file.blocks.into_iter().map(move |block| (tape.clone(), block)));
    let file = Arc::new(Whole { version, blocks: blocks.collect() });
    let content = move || Content { size: bytes, chunks: Box::new(Chunks { file: file.clone(), next_block: 0 }) };
    Ok(NewFile { path: format!("{stem}{extension}"), kind, records, bytes, period_end, content: Box::new(content) })
}

impl Iterator for Chunks {
    type Item = io::Result<Bytes>;

    fn next(&mut self) -> Option<Self::Item> {
        (self.next_block < self.file.blocks.len()).then(|| self.read_chunk())
    }
}

impl Chunks {
    fn read_chunk(&mut self) -> io::Result<Bytes> {
        let mut chunk = Vec::new();
        if let (0, Some(version)) = (self.next_block, &self.file.version) {
            chunk.extend_from_slice(version.encoder.header());
        }
        while let Some((tape, block)) = self.file.blocks.get(self.next_block).filter(|_| chunk.len() < CHUNK_BYTES) {
            let start = chunk.len();
            tape.read(block.position, block.length, &mut chunk)?;
            // An Avro file has one schema, while a line of JSON reads the same under a later one.
            if let (Some(old), Some(new)) = (&block.version, &self.file.version)
                && !Arc::ptr_eq(old, new)
                && new.layout.encoding.format == Format::Avro
            {
                let block = chunk.split_off(start);
                upgrade(&block, old, new, &mut chunk).map_err(io::Error::other)?;
            }
            self.next_block += 1;
        }
        chunk.shrink_to_fit();
        Ok(chunk.into())
    }
}

fn upgrade(block: &[u8], old: &Version, new: &Version, out: &mut Vec<u8>) -> anyhow::Result<()> {
    let upgrade = Upgrade::new(&old.table.schema, &new.table.schema)?;
    let mut container = Container::open(old.encoder.header().chain(block))?;
    while let Some(mut block) = container.next_block()? {
        let (count, mut rows) = (block.count, Vec::new());
        upgrade.apply(block.datums()?, count, &mut rows)?;
        new.encoder.encode_block(&rows, count, out)?;
    }
    Ok(())
}
