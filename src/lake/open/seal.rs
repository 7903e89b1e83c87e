//! From blocks on tapes to whole files.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;

use super::encoding_pool;
use super::files::{Block, Files, OpenFile};
use super::spool::Tape;
use crate::error::Result;
use crate::lake::format::FieldStore;
use crate::lake::{FileKind, NewFile, TableRegistry, TableVersion};
use crate::storage::FileContent;

/// Blocks are uploaded in chunks of about this size.
const CHUNK_BYTES: usize = 256 << 10;

/// One directory's blocks, from every thread that had some.
struct Whole {
    /// The latest version of the table; `None` for dead letters.
    version: Option<Arc<TableVersion>>,
    blocks: Vec<(Arc<Tape>, Block)>,
    /// As far as it is known before the upload.
    size: usize,
}

struct Chunks {
    file: Arc<Whole>,
    next_block: usize,
    scratch: Vec<u8>,
}

pub(super) fn join(parts: Vec<Files>, tables: &TableRegistry) -> Result<Vec<NewFile>> {
    let mut by_directory: BTreeMap<_, Vec<(Arc<Tape>, OpenFile)>> = BTreeMap::new();
    for part in parts {
        let tape = Arc::new(part.tape);
        for file in part.open.into_iter().filter(|file| file.records > 0) {
            by_directory
                .entry((file.directory.clone(), file.number))
                .or_default()
                .push((tape.clone(), file));
        }
    }
    let time = jiff::Timestamp::now()
        .strftime("%Y%m%dT%H%M%SZ")
        .to_string();
    let files = by_directory.into_iter().map(|((directory, _), parts)| {
        new_file(
            &format!("{directory}/{time}-{}", uuid::Uuid::new_v4().simple()),
            parts,
            tables,
        )
    });
    files.collect()
}

fn new_file(
    stem: &str,
    parts: Vec<(Arc<Tape>, OpenFile)>,
    tables: &TableRegistry,
) -> Result<NewFile> {
    let first = &parts[0].1;
    let period_end = first.period_end;
    let version = first
        .version
        .as_ref()
        .map(|version| tables.latest(&version.table.name))
        .transpose()?;
    let (kind, extension, header) = match &version {
        Some(version) => (
            FileKind::Rows,
            version.layout.encoding.extension(),
            version.encoder.header().len(),
        ),
        None => (FileKind::DeadLetters, ".json", 0),
    };
    let records = parts.iter().map(|(_, file)| file.records).sum();
    let bytes = parts.iter().map(|(_, file)| file.bytes).sum::<u64>() + header as u64;
    let blocks = parts.into_iter().flat_map(|(tape, file)| {
        file.blocks
            .into_iter()
            .map(move |block| (tape.clone(), block))
    });
    let file = Arc::new(Whole {
        version,
        blocks: blocks.collect(),
        size: bytes as usize,
    });
    let content = move || FileContent {
        size: bytes,
        chunks: encoding_pool::stream(Chunks {
            file: file.clone(),
            next_block: 0,
            scratch: Vec::new(),
        }),
    };
    Ok(NewFile {
        path: format!("{stem}{extension}"),
        kind,
        records,
        bytes: bytes.into(),
        period_end,
        content: Box::new(content),
    })
}

impl Iterator for Chunks {
    type Item = io::Result<Bytes>;

    fn next(&mut self) -> Option<Self::Item> {
        (self.next_block < self.file.blocks.len()).then(|| self.read_chunk())
    }
}

impl Chunks {
    fn read_chunk(&mut self) -> io::Result<Bytes> {
        let mut chunk = Vec::with_capacity(self.file.size.min(2 * CHUNK_BYTES));
        if let (0, Some(version)) = (self.next_block, &self.file.version) {
            chunk.extend_from_slice(version.encoder.header());
        }
        while let Some((tape, block)) = self
            .file
            .blocks
            .get(self.next_block)
            .filter(|_| self.next_block == 0 || chunk.len() < CHUNK_BYTES)
        {
            let Block {
                position,
                length,
                bare_rows,
                ..
            } = *block;
            self.scratch.clear();
            // An Avro file has one schema, while a line of JSON reads the same under a later one.
            let superseded = block.version.as_ref().zip(self.file.version.as_ref());
            let superseded = superseded.filter(|(old, new)| !Arc::ptr_eq(old, new));
            let past = superseded.and_then(|(old, _)| {
                FieldStore::default().remember(&old.table.schema, &old.encoder)
            });
            match (
                &block.version,
                bare_rows,
                past.as_ref().or(block.past.as_deref()),
                &self.file.version,
            ) {
                (Some(version), Some(count), ..) => {
                    tape.read(position, length, &mut self.scratch)?;
                    version
                        .encoder
                        .encode_block(&self.scratch, count, &mut chunk)
                        .map_err(io::Error::other)?;
                }
                (.., Some(past), Some(new)) => {
                    tape.read(position, length, &mut self.scratch)?;
                    let encode = |rows: &[u8], count| {
                        Ok(new.encoder.encode_block(rows, count, &mut chunk)?)
                    };
                    past.upgrade(self.scratch.as_slice(), &new.table.schema, encode)
                        .map_err(io::Error::other)?;
                }
                _ => tape.read(position, length, &mut chunk)?,
            }
            self.next_block += 1;
        }
        Ok(chunk.into())
    }
}
