//! Writes one output file, which appears whole or not at all and has the last version of its table's schema throughout.
//!
//! Blocks go to a draft as they come. If the schema never changes, that draft is the finished file. Otherwise a second
//! one is written at the end, with the earlier blocks upgraded.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::ChunkSink;
use super::chunk_encoder::{ChunkEncoder, EncodedChunk, OutputVersion, UpgradeSource, Upgrades};
use super::publish::{draft_for, publish};
use crate::error::ErrorKind;
use crate::lake::format::{FileFormat, FormatKind};
use crate::normalize::{Rejection, Rows};
use crate::storage::Location;
use crate::table::{Record, Schema, Table};

/// A sink that writes all rows to one file. They must be of one table.
pub(crate) struct OutputFile {
    target: Location,
    format: FormatKind,
    encoder: ChunkEncoder,
    draft: Mutex<OutputDraft>,
}

/// What has been written so far, in files that have no name.
struct OutputDraft {
    /// A header, and then the blocks of every version.
    file: File,
    /// Copies of the blocks whose rows cannot be read back from `file`. It is made when the first such block comes.
    copies: Option<File>,
    segments: Vec<DraftSegment>,
    /// The version of the last segment.
    last_version: Option<Arc<OutputVersion>>,
}

/// Consecutive blocks of one version, and where they lie in the two files of a draft.
struct DraftSegment {
    source: Arc<UpgradeSource>,
    encoded: Range<u64>,
    copy: Range<u64>,
}

impl OutputFile {
    pub(crate) fn create(target: Location, format: FileFormat) -> anyhow::Result<Self> {
        let draft = OutputDraft {
            file: draft_for(&target)?,
            copies: None,
            segments: Vec::new(),
            last_version: None,
        };
        Ok(Self {
            target,
            format: format.format,
            encoder: ChunkEncoder::new(format, Upgrades::Possible),
            draft: Mutex::new(draft),
        })
    }

    /// Gives the file its name, and returns its table. A file with no rows takes the schema of `fallback`, if any.
    pub(crate) fn finish(
        self,
        fallback: Option<Arc<Table>>,
        runtime: &Handle,
    ) -> anyhow::Result<Arc<Table>> {
        let mut draft = self.draft.into_inner();
        let version = match draft.last_version.take() {
            Some(version) => version,
            None => {
                let version = self
                    .encoder
                    .version_of(&fallback.unwrap_or_else(table_without_columns));
                draft.file.write_all(version.encoder.header())?;
                version
            }
        };
        // These formats are a header and blocks, as a draft is. Any other must pass the blocks to a `FileEncoder`.
        let file = match self.format {
            FormatKind::Avro | FormatKind::Json => {
                draft.into_one_version(&version, &self.target)?
            }
        };
        publish(file, &self.target, runtime)?;
        Ok(version.table.clone())
    }
}

impl ChunkSink for OutputFile {
    type ChunkOutput = EncodedChunk;

    fn add(&self, output: &mut EncodedChunk, rows: &Rows) -> anyhow::Result<Option<Rejection>> {
        self.encoder.add(output, rows)?;
        Ok(None)
    }

    fn seal(&self, output: &mut EncodedChunk) -> anyhow::Result<()> {
        self.encoder.end_block(output)
    }

    fn accept(&self, output: EncodedChunk) -> anyhow::Result<()> {
        let Some(last_version) = output.last_version else {
            return Ok(());
        };
        let mut draft = self.draft.lock();
        if draft.copies.is_none() && !output.copies.is_empty() {
            draft.copies = Some(draft_for(&self.target)?);
        }
        let mut encoded_rest = output.encoded.as_slice();
        let mut copies_rest = output.copies.as_slice();
        for block in &output.blocks {
            draft.check_table(&block.source.table_name)?;
            let (encoded, after_encoded) = encoded_rest.split_at(block.encoded);
            let (copy, after_copy) = copies_rest.split_at(block.copy);
            draft
                .append(last_version.encoder.header(), &block.source, encoded, copy)
                .with_context(|| format!("cannot write {}", self.target))?;
            encoded_rest = after_encoded;
            copies_rest = after_copy;
        }
        draft.last_version = Some(last_version);
        Ok(())
    }
}

impl OutputDraft {
    fn check_table(&self, name: &str) -> anyhow::Result<()> {
        match self.segments.first().map(|first| &first.source.table_name) {
            Some(first) if first != name => Err(ErrorKind::Usage.because(format_args!(
                "the input holds several tables ({first}, {name}) and a file holds one; write them to a lake with \
                 --lake, or merge them with --table NAME"
            ))),
            _ => Ok(()),
        }
    }

    /// Appends one block, after `header` if it is the first.
    ///
    /// The header may be of another version than the block. There are then several segments, and it is not used.
    fn append(
        &mut self,
        header: &[u8],
        source: &Arc<UpgradeSource>,
        encoded: &[u8],
        copy: &[u8],
    ) -> io::Result<()> {
        let (start, copy_start) = match self.segments.last() {
            Some(last) => (last.encoded.end, last.copy.end),
            None => {
                self.file.write_all(header)?;
                (header.len() as u64, 0)
            }
        };
        self.file.write_all(encoded)?;
        if let Some(copies) = &mut self.copies {
            copies.write_all(copy)?;
        }
        let end = start + encoded.len() as u64;
        let copy_end = copy_start + copy.len() as u64;
        match self.segments.last_mut() {
            Some(last) if Arc::ptr_eq(&last.source, source) => {
                last.encoded.end = end;
                last.copy.end = copy_end;
            }
            _ => self.segments.push(DraftSegment {
                source: source.clone(),
                encoded: start..end,
                copy: copy_start..copy_end,
            }),
        }
        Ok(())
    }

    /// Returns a file that has all the rows in `version`, which is that of the last segment.
    fn into_one_version(self, version: &OutputVersion, target: &Location) -> anyhow::Result<File> {
        let (earlier, last) = match self.segments.as_slice() {
            [] | [_] => return Ok(self.file),
            [earlier @ .., last] => (earlier, last),
        };
        let mut file = draft_for(target)?;
        file.write_all(version.encoder.header())?;
        let mut encoded = Vec::new();
        for segment in earlier {
            let blocks = match &self.copies {
                Some(copies) if segment.source.reads_copy => read_range(copies, &segment.copy)?,
                _ => read_range(&self.file, &segment.encoded)?,
            };
            let past = &segment.source.past;
            past.upgrade(blocks, &version.table.schema, |rows, count| {
                encoded.clear();
                version.encode_block(rows, count, &mut encoded)?;
                Ok(file.write_all(&encoded)?)
            })?;
        }
        io::copy(&mut read_range(&self.file, &last.encoded)?, &mut file)?;
        Ok(file)
    }
}

fn read_range<'a>(mut file: &'a File, range: &Range<u64>) -> io::Result<io::Take<&'a File>> {
    file.seek(SeekFrom::Start(range.start))?;
    Ok(file.take(range.end - range.start))
}

fn table_without_columns() -> Arc<Table> {
    let record = Record {
        name: "records".into(),
        ..Record::default()
    };
    let schema = Schema {
        record,
        file_header: BTreeMap::new(),
    };
    Arc::new(Table::new("records".into(), schema))
}
