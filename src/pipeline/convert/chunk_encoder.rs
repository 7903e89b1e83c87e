//! Encodes the rows of a chunk as blocks, for the outputs that are not a lake: a stream and a single file.
//!
//! These outputs show a table as users see it, with the fields of each column joined into one.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::lake::format::{
    BLOCK_BYTES, BlockEncoder, Codec, FieldStore, FileFormat, FormatKind, PastVersion, RowJoiner,
};
use crate::normalize::Rows;
use crate::table::{Audience, ShownSchema, Table};

/// The format of the copy of the rows that is kept for upgrades.
const COPY_FORMAT: FileFormat = FileFormat {
    codec: Codec::None,
    ..FileFormat::AVRO
};

/// Encodes blocks for all the threads of a converter.
pub(super) struct ChunkEncoder {
    format: FileFormat,
    upgrades: Upgrades,
    /// The key is the table's name.
    latest: Mutex<HashMap<String, LatestVersion>>,
    fields: FieldStore,
}

/// The version of a table that was last written, and how it is written.
struct LatestVersion {
    table: Arc<Table>,
    output: Arc<OutputVersion>,
}

/// Whether blocks may have to be encoded again under a later version of their table.
#[derive(Clone, Copy)]
pub(super) enum Upgrades {
    Never,
    Possible,
}

/// One version of a table, ready to be written to the output.
pub(super) struct OutputVersion {
    pub table: Arc<Table>,
    pub encoder: BlockEncoder,
    /// The columns that are written, if they are not simply the table's fields.
    shown: Option<Arc<ShownSchema>>,
    /// The joiners that no thread is using. They are kept, because they are costly to make.
    idle_joiners: Mutex<Vec<RowJoiner>>,
    /// Encodes a copy of the rows, if an upgrade could not get them back from the output's own blocks.
    copy_encoder: Option<BlockEncoder>,
    /// There is none if blocks are never upgraded.
    upgrade_source: Option<Arc<UpgradeSource>>,
    /// The schema as a file's header would state it.
    header_schema: serde_json::Value,
}

/// How to get back the rows of one version. There may be thousands of versions, so it does not hold the table.
pub(super) struct UpgradeSource {
    pub table_name: String,
    /// Whether `past` reads the copy of the rows, and not the output's own blocks.
    pub reads_copy: bool,
    pub past: PastVersion,
}

/// The blocks that were made of one chunk.
#[derive(Default)]
pub(crate) struct EncodedChunk {
    /// The output's blocks, end to end.
    pub(super) encoded: Vec<u8>,
    /// The copies of those blocks that need one, end to end.
    pub(super) copies: Vec<u8>,
    /// Describes each block, if blocks may be upgraded.
    pub(super) blocks: Vec<BlockLengths>,
    /// The version of the last block.
    pub(super) last_version: Option<Arc<OutputVersion>>,
    /// The rows of the next block, their table and their count.
    pending: Vec<u8>,
    pending_table: Option<Arc<Table>>,
    pending_count: usize,
}

/// How much of an [`EncodedChunk`] one block takes, and how to upgrade it.
pub(super) struct BlockLengths {
    pub source: Arc<UpgradeSource>,
    pub encoded: usize,
    pub copy: usize,
}

impl ChunkEncoder {
    pub(crate) fn new(format: FileFormat, upgrades: Upgrades) -> Self {
        Self {
            format,
            upgrades,
            latest: Mutex::default(),
            fields: FieldStore::default(),
        }
    }

    pub(crate) fn add(&self, chunk: &mut EncodedChunk, rows: &Rows) -> anyhow::Result<()> {
        for row in rows.iter() {
            let is_same_table = chunk
                .pending_table
                .as_ref()
                .is_some_and(|table| Arc::ptr_eq(table, row.table));
            if !is_same_table || chunk.pending.len() >= BLOCK_BYTES {
                self.end_block(chunk)?;
                chunk.pending_table = Some(row.table.clone());
                chunk.pending.reserve(BLOCK_BYTES + BLOCK_BYTES / 8);
            }
            chunk.pending.extend_from_slice(row.bytes);
            chunk.pending_count += 1;
        }
        Ok(())
    }

    /// Turns the chunk's pending rows, if it has any, into a block.
    pub(crate) fn end_block(&self, chunk: &mut EncodedChunk) -> anyhow::Result<()> {
        let Some(table) = chunk.pending_table.take() else {
            return Ok(());
        };
        let version = self.version_of(&table);
        let count = std::mem::take(&mut chunk.pending_count);
        let encoded_start = chunk.encoded.len();
        let copy_start = chunk.copies.len();
        version.encode_block(&chunk.pending, count, &mut chunk.encoded)?;
        if let Some(copy_encoder) = &version.copy_encoder {
            copy_encoder.encode_block(&chunk.pending, count, &mut chunk.copies)?;
        }
        chunk.pending.clear();
        if let Some(source) = &version.upgrade_source {
            chunk.blocks.push(BlockLengths {
                source: source.clone(),
                encoded: chunk.encoded.len() - encoded_start,
                copy: chunk.copies.len() - copy_start,
            });
        }
        chunk.last_version = Some(version);
        Ok(())
    }

    /// Versions of a table that differ only in what no file shows share one [`OutputVersion`].
    pub(crate) fn version_of(&self, table: &Arc<Table>) -> Arc<OutputVersion> {
        let mut latest = self.latest.lock();
        let known = latest.get(&table.name);
        if let Some(known) = known
            && Arc::ptr_eq(&known.table, table)
        {
            return known.output.clone();
        }
        let header_schema = table.schema.to_avro(Audience::File);
        let version = match known {
            Some(known) if known.output.header_schema == header_schema => known.output.clone(),
            _ => Arc::new(self.new_version(table, header_schema)),
        };
        latest.insert(
            table.name.clone(),
            LatestVersion {
                table: table.clone(),
                output: version.clone(),
            },
        );
        version
    }

    fn new_version(&self, table: &Arc<Table>, header_schema: serde_json::Value) -> OutputVersion {
        let shown = ShownSchema::of(&table.schema);
        let shown = (!shown.is_as_stored()).then(|| Arc::new(shown));
        let schema = shown.as_ref().map_or(&table.schema, |shown| &shown.schema);
        let encoder = BlockEncoder::new(self.format, schema);
        let (copy_encoder, past) = match self.upgrades {
            Upgrades::Never => (None, None),
            Upgrades::Possible => {
                let needs_copy = match self.format.format {
                    FormatKind::Avro => shown.is_some(),
                    FormatKind::Json => true,
                };
                let copy_encoder =
                    needs_copy.then(|| BlockEncoder::new(COPY_FORMAT, &table.schema));
                let past = self
                    .fields
                    .remember(&table.schema, copy_encoder.as_ref().unwrap_or(&encoder));
                (copy_encoder, past)
            }
        };
        let upgrade_source = past.map(|past| {
            Arc::new(UpgradeSource {
                table_name: table.name.clone(),
                reads_copy: copy_encoder.is_some(),
                past,
            })
        });
        OutputVersion {
            table: table.clone(),
            encoder,
            shown,
            idle_joiners: Mutex::default(),
            copy_encoder,
            upgrade_source,
            header_schema,
        }
    }
}

impl OutputVersion {
    /// Appends one block of the output, made of `count` rows as the table stores them.
    pub(crate) fn encode_block(
        &self,
        rows: &[u8],
        count: usize,
        out: &mut Vec<u8>,
    ) -> anyhow::Result<()> {
        let Some(shown) = &self.shown else {
            return Ok(self.encoder.encode_block(rows, count, out)?);
        };
        let idle = self.idle_joiners.lock().pop();
        let mut joiner = idle.unwrap_or_else(|| RowJoiner::new(shown.clone()));
        let mut joined = Vec::with_capacity(rows.len());
        joiner.put_rows(rows, count, &mut joined)?;
        self.idle_joiners.lock().push(joiner);
        Ok(self.encoder.encode_block(&joined, count, out)?)
    }
}
