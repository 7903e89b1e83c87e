//! One output file, which appears whole or not at all and has the last version of its table's schema throughout.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::ChunkSink;
use super::lines::{BlockFormat, Blocks, Version, Versions};
use super::publish::{draft_for, publish};
use crate::error::ErrorKind;
use crate::lake::format::FileFormat;
use crate::normalize::{Rejection, Rows};
use crate::storage::Location;
use crate::table::{Record, Schema, Table};

pub struct OutputFile {
    target: Location,
    versions: Versions,
    draft: Mutex<Draft>,
}

/// It is the finished file as long as the schema has not changed.
struct Draft {
    file: File,
    /// The rows as the normalizer wrote them, in Avro blocks, where `file` has them in another form.
    kept: File,
    segments: Vec<Segment>,
    /// The version of the last segment.
    last: Option<Arc<Version>>,
}

/// Consecutive blocks of one version.
struct Segment {
    format: Arc<BlockFormat>,
    encoded: Range<u64>,
    kept: Range<u64>,
}

impl OutputFile {
    pub fn create(target: Location, encoding: FileFormat) -> anyhow::Result<Self> {
        let file = draft_for(&target)?;
        let kept = draft_for(&target)?;
        let draft = Mutex::new(Draft {
            file,
            kept,
            segments: Vec::new(),
            last: None,
        });
        Ok(Self {
            target,
            versions: Versions::new(encoding, true),
            draft,
        })
    }

    /// Gives the file its name, and returns its table. A file with no rows takes the schema of `fallback`, if any.
    pub fn finish(
        self,
        fallback: Option<Arc<Table>>,
        runtime: &Handle,
    ) -> anyhow::Result<Arc<Table>> {
        let mut draft = self.draft.into_inner();
        let last = match draft.last.take() {
            Some(last) => last,
            None => {
                let version = self.versions.of(&fallback.unwrap_or_else(no_columns));
                draft.file.write_all(version.encoder.header())?;
                version
            }
        };
        let file = match draft.segments.as_slice() {
            [earlier @ .., newest] if !earlier.is_empty() => {
                draft.rewrite(earlier, newest, &last, &self.target)?
            }
            _ => draft.file,
        };
        publish(file, &self.target, runtime)?;
        Ok(last.table.clone())
    }
}

impl ChunkSink for OutputFile {
    type ChunkOutput = Blocks;

    fn add(&self, share: &mut Blocks, rows: &Rows) -> anyhow::Result<Option<Rejection>> {
        self.versions.add(share, rows).map(|()| None)
    }

    fn seal(&self, share: &mut Blocks) -> anyhow::Result<()> {
        self.versions.end_block(share)
    }

    fn accept(&self, share: Blocks) -> anyhow::Result<()> {
        let Some(last) = &share.last else {
            return Ok(());
        };
        let mut draft = self.draft.lock();
        let (mut encoded, mut kept) = (share.encoded.as_slice(), share.kept.as_slice());
        for (format, encoded_length, kept_length) in &share.lengths {
            let first = draft
                .segments
                .first()
                .map_or(&format.table, |first| &first.format.table);
            if *first != format.table {
                return Err(ErrorKind::Usage.because(format_args!(
                    "the input holds several tables ({first}, {}) and a file holds one; write them to a lake with \
                     --lake, or merge them with --table NAME",
                    format.table
                )));
            }
            let appended = draft.append(
                last.encoder.header(),
                format,
                &encoded[..*encoded_length],
                &kept[..*kept_length],
            );
            appended.with_context(|| format!("cannot write {}", self.target))?;
            (encoded, kept) = (&encoded[*encoded_length..], &kept[*kept_length..]);
        }
        draft.last = Some(last.clone());
        Ok(())
    }
}

impl Draft {
    /// `header` starts the file. If any block is of another version than the header, the file is rewritten in the end.
    fn append(
        &mut self,
        header: &[u8],
        format: &Arc<BlockFormat>,
        encoded: &[u8],
        kept: &[u8],
    ) -> io::Result<()> {
        let (start, kept_start) = match self.segments.last() {
            Some(last) => (last.encoded.end, last.kept.end),
            None => {
                self.file.write_all(header)?;
                (header.len() as u64, 0)
            }
        };
        self.file.write_all(encoded)?;
        self.kept.write_all(kept)?;
        let (end, kept_end) = (start + encoded.len() as u64, kept_start + kept.len() as u64);
        match self.segments.last_mut() {
            Some(last) if Arc::ptr_eq(&last.format, format) => {
                (last.encoded.end, last.kept.end) = (end, kept_end)
            }
            _ => self.segments.push(Segment {
                format: format.clone(),
                encoded: start..end,
                kept: kept_start..kept_end,
            }),
        }
        Ok(())
    }

    /// A new file with all rows in `version`, which `newest` has already.
    fn rewrite(
        &self,
        earlier: &[Segment],
        newest: &Segment,
        version: &Version,
        target: &Location,
    ) -> anyhow::Result<File> {
        let mut file = draft_for(target)?;
        file.write_all(version.encoder.header())?;
        let mut encoded = Vec::new();
        for segment in earlier {
            let blocks = if segment.format.is_kept {
                part(&self.kept, &segment.kept)?
            } else {
                part(&self.file, &segment.encoded)?
            };
            segment
                .format
                .past
                .upgrade(blocks, &version.table.schema, |rows, count| {
                    encoded.clear();
                    version.encode_block(rows, count, &mut encoded)?;
                    Ok(file.write_all(&encoded)?)
                })?;
        }
        io::copy(&mut part(&self.file, &newest.encoded)?, &mut file)?;
        Ok(file)
    }
}

fn part<'a>(mut file: &'a File, range: &Range<u64>) -> io::Result<io::Take<&'a File>> {
    file.seek(SeekFrom::Start(range.start))?;
    Ok(file.take(range.end - range.start))
}

fn no_columns() -> Arc<Table> {
    let record = Record {
        name: "records".into(),
        ..Record::default()
    };
    let schema = Schema {
        record,
        file_header: Default::default(),
    };
    Arc::new(Table::new("records".into(), schema))
}
