//! Rows as JSON lines on a stream, and the encoding of a chunk's rows that a single file shares with it.

use std::io::Write;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::ChunkSink;
use crate::lake::format::{
    BLOCK_BYTES, BlockEncoder, Codec, FieldStore, FileFormat, FormatKind, PastVersion, RowJoiner,
};
use crate::normalize::{Rejection, Rows};
use crate::table::{Audience, ShownSchema, Table};

/// Each row has the columns that its table has by then.
pub struct LineOutput<W> {
    versions: Versions,
    out: Mutex<W>,
}

/// An encoder for the version of each table that was last written.
pub(super) struct Versions {
    encoding: FileFormat,
    /// Whether rows are also kept as the normalizer wrote them, so that they can be encoded again.
    keep_rows: bool,
    /// By the table's name.
    known: Mutex<HashMap<String, Known>>,
    fields: FieldStore,
}

type Known = (Arc<Table>, Arc<Version>);

pub(super) struct Version {
    pub table: Arc<Table>,
    /// How to join the table's fields into the columns that are written, if they are not the same.
    pub shown: Option<Arc<ShownSchema>>,
    pub encoder: BlockEncoder,
    pub keeper: Option<BlockEncoder>,
    /// `None` if its blocks are never encoded again.
    pub blocks: Option<Arc<BlockFormat>>,
    header_schema: serde_json::Value,
}

/// As much of a version as its blocks need. There may be thousands, so it does not hold the table.
pub(super) struct BlockFormat {
    pub table: String,
    /// Whether `past` reads the kept blocks, and not the encoded ones.
    pub is_kept: bool,
    pub past: PastVersion,
}

/// The blocks made of one chunk.
#[derive(Default)]
pub struct Blocks {
    pub(super) encoded: Vec<u8>,
    pub(super) kept: Vec<u8>,
    /// Each block's format, and its length in `encoded` and in `kept`.
    pub(super) lengths: Vec<(Arc<BlockFormat>, usize, usize)>,
    /// The version of the last block.
    pub(super) last: Option<Arc<Version>>,
    table: Option<Arc<Table>>,
    rows: Vec<u8>,
    count: usize,
}

impl<W> LineOutput<W> {
    pub fn new(encoding: FileFormat, out: W) -> Self {
        Self {
            versions: Versions::new(encoding, false),
            out: Mutex::new(out),
        }
    }
}

impl<W: Write + Send> ChunkSink for LineOutput<W> {
    type ChunkOutput = Blocks;

    fn add(&self, share: &mut Blocks, rows: &Rows) -> anyhow::Result<Option<Rejection>> {
        self.versions.add(share, rows).map(|()| None)
    }

    fn seal(&self, share: &mut Blocks) -> anyhow::Result<()> {
        self.versions.end_block(share)
    }

    fn accept(&self, share: Blocks) -> anyhow::Result<()> {
        let mut out = self.out.lock();
        out.write_all(&share.encoded)?;
        Ok(out.flush()?)
    }
}

impl Version {
    /// Appends one block of the output, made of `count` rows of the table.
    pub fn encode_block(&self, rows: &[u8], count: usize, out: &mut Vec<u8>) -> anyhow::Result<()> {
        let Some(shown) = &self.shown else {
            return Ok(self.encoder.encode_block(rows, count, out)?);
        };
        let mut joined = Vec::with_capacity(rows.len());
        RowJoiner::new(shown.clone()).put_rows(rows, count, &mut joined)?;
        Ok(self.encoder.encode_block(&joined, count, out)?)
    }
}

impl Versions {
    pub fn new(encoding: FileFormat, keep_rows: bool) -> Self {
        Self {
            encoding,
            keep_rows,
            known: Mutex::default(),
            fields: FieldStore::default(),
        }
    }

    pub fn add(&self, blocks: &mut Blocks, rows: &Rows) -> anyhow::Result<()> {
        for row in rows.iter() {
            if blocks.rows.len() >= BLOCK_BYTES
                || !blocks
                    .table
                    .as_ref()
                    .is_some_and(|table| Arc::ptr_eq(table, row.table))
            {
                self.end_block(blocks)?;
                blocks.table = Some(row.table.clone());
                blocks.rows.reserve(BLOCK_BYTES + BLOCK_BYTES / 8);
            }
            blocks.rows.extend_from_slice(row.bytes);
            blocks.count += 1;
        }
        Ok(())
    }

    pub fn end_block(&self, blocks: &mut Blocks) -> anyhow::Result<()> {
        let Some(table) = blocks.table.take() else {
            return Ok(());
        };
        let (version, count) = (self.of(&table), std::mem::take(&mut blocks.count));
        let before = (blocks.encoded.len(), blocks.kept.len());
        version.encode_block(&blocks.rows, count, &mut blocks.encoded)?;
        if let Some(keeper) = &version.keeper {
            keeper.encode_block(&blocks.rows, count, &mut blocks.kept)?;
        }
        blocks.rows.clear();
        let (encoded, kept) = (
            blocks.encoded.len() - before.0,
            blocks.kept.len() - before.1,
        );
        blocks
            .lengths
            .extend(version.blocks.clone().map(|format| (format, encoded, kept)));
        blocks.last = Some(version);
        Ok(())
    }

    /// Versions of a table that differ only in what no file shows share one.
    pub fn of(&self, table: &Arc<Table>) -> Arc<Version> {
        let mut known = self.known.lock();
        let latest = known.get(&table.name);
        if let Some((_, version)) = latest.filter(|(known, _)| Arc::ptr_eq(known, table)) {
            return version.clone();
        }
        let header_schema = table.schema.to_avro(Audience::File);
        let same = latest
            .map(|(_, version)| version)
            .filter(|version| version.header_schema == header_schema);
        let version = same.cloned().unwrap_or_else(|| {
            let shown = Some(ShownSchema::of(&table.schema))
                .filter(|shown| !shown.is_as_stored())
                .map(Arc::new);
            let encoder = BlockEncoder::new(
                self.encoding,
                shown.as_ref().map_or(&table.schema, |shown| &shown.schema),
            );
            let plain = FileFormat {
                codec: Codec::None,
                ..FileFormat::AVRO
            };
            let is_kept =
                self.keep_rows && (self.encoding.format == FormatKind::Json || shown.is_some());
            let keeper = is_kept.then(|| BlockEncoder::new(plain, &table.schema));
            let readable = self.keep_rows.then(|| keeper.as_ref().unwrap_or(&encoder));
            let past = readable.and_then(|encoder| self.fields.remember(&table.schema, encoder));
            let blocks = past.map(|past| {
                Arc::new(BlockFormat {
                    table: table.name.clone(),
                    is_kept,
                    past,
                })
            });
            Arc::new(Version {
                table: table.clone(),
                shown,
                encoder,
                keeper,
                blocks,
                header_schema,
            })
        });
        known.insert(table.name.clone(), (table.clone(), version.clone()));
        version
    }
}
