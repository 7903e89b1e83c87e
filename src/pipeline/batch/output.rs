//! One output file, which appears whole or not at all and has the last version of its table's schema throughout.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::Sink;
use super::lines::{Blocks, Version, Versions};
use super::publish::{draft_for, publish};
use crate::exit::Exit;
use crate::lake::format::Encoding;
use crate::lake::storage::Location;
use crate::normalize::schema::{Record, Schema, Table, Upgrade};
use crate::normalize::syntax::container::Container;
use crate::normalize::{Rejection, Rows};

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
}

/// Consecutive blocks of one version.
struct Segment {
    version: Arc<Version>,
    encoded: Range<u64>,
    kept: Range<u64>,
}

impl OutputFile {
    pub fn create(target: Location, encoding: Encoding) -> anyhow::Result<Self> {
        let file = draft_for(&target)?;
        let kept = draft_for(&target)?;
        let draft = Mutex::new(Draft { file, kept, segments: Vec::new() });
        Ok(Self { target, versions: Versions::new(encoding, true), draft })
    }

    /// Gives the file its name, and returns its table. A file with no rows takes the schema of `fallback`, if any.
    pub fn finish(self, fallback: Option<Arc<Table>>, runtime: &Handle) -> anyhow::Result<Arc<Table>> {
        let mut draft = self.draft.into_inner();
        if draft.segments.is_empty() {
            draft.append(&self.versions.of(&fallback.unwrap_or_else(no_columns)), &[], &[])?;
        }
        let last = draft.segments.pop().context("the file has no header")?;
        let file = if draft.segments.is_empty() { draft.file } else { draft.rewrite(&last, &self.target)? };
        publish(file, &self.target, runtime)?;
        Ok(last.version.table.clone())
    }
}

impl Sink for OutputFile {
    type Share = Blocks;

    fn add(&self, share: &mut Blocks, rows: &Rows) -> anyhow::Result<Option<Rejection>> {
        self.versions.add(share, rows).map(|()| None)
    }

    fn seal(&self, share: &mut Blocks) -> anyhow::Result<()> {
        self.versions.end_block(share)
    }

    fn accept(&self, share: Blocks) -> anyhow::Result<()> {
        let mut draft = self.draft.lock();
        let (mut encoded, mut kept) = (share.encoded.as_slice(), share.kept.as_slice());
        for (version, encoded_length, kept_length) in &share.lengths {
            let first = draft.segments.first().map_or(&version.table.name, |first| &first.version.table.name);
            if *first != version.table.name {
                return Err(Exit::Usage.because(format_args!(
                    "the input holds several tables ({first}, {}) and a file holds one; write them to a lake with \
                     --lake, or merge them with --table NAME",
                    version.table.name
                )));
            }
            let appended = draft.append(version, &encoded[..*encoded_length], &kept[..*kept_length]);
            appended.with_context(|| format!("cannot write {}", self.target))?;
            (encoded, kept) = (&encoded[*encoded_length..], &kept[*kept_length..]);
        }
        Ok(())
    }
}

impl Draft {
    fn append(&mut self, version: &Arc<Version>, encoded: &[u8], kept: &[u8]) -> io::Result<()> {
        let (start, kept_start) = match self.segments.last() {
            Some(last) => (last.encoded.end, last.kept.end),
            None => {
                self.file.write_all(version.encoder.header())?;
                (version.encoder.header().len() as u64, 0)
            }
        };
        self.file.write_all(encoded)?;
        self.kept.write_all(kept)?;
        let (end, kept_end) = (start + encoded.len() as u64, kept_start + kept.len() as u64);
        match self.segments.last_mut() {
            Some(last) if Arc::ptr_eq(&last.version, version) => (last.encoded.end, last.kept.end) = (end, kept_end),
            _ => self.segments.push(Segment {
                version: version.clone(),
                encoded: start..end,
                kept: kept_start..kept_end,
            }),
        }
        Ok(())
    }

    /// A new file with the rows of all segments in the version of `last`, which follows them.
    fn rewrite(&self, last: &Segment, target: &Location) -> anyhow::Result<File> {
        let Version { table, encoder, .. } = last.version.as_ref();
        let mut file = draft_for(target)?;
        file.write_all(encoder.header())?;
        let (mut rows, mut encoded) = (Vec::new(), Vec::new());
        for segment in &self.segments {
            let upgrade = Upgrade::new(&segment.version.table.schema, &table.schema)?;
            let blocks = match &segment.version.keeper {
                Some(keeper) => keeper.header().chain(part(&self.kept, &segment.kept)?),
                None => segment.version.encoder.header().chain(part(&self.file, &segment.encoded)?),
            };
            let mut container = Container::open(BufReader::new(blocks))?;
            while let Some(mut block) = container.next_block()? {
                let count = block.count;
                upgrade.apply(block.datums()?, count, &mut rows)?;
                last.version.encode_block(&rows, count, &mut encoded)?;
                file.write_all(&encoded)?;
                rows.clear();
                encoded.clear();
            }
        }
        io::copy(&mut part(&self.file, &last.encoded)?, &mut file)?;
        Ok(file)
    }
}

fn part<'a>(mut file: &'a File, range: &Range<u64>) -> io::Result<io::Take<&'a File>> {
    file.seek(SeekFrom::Start(range.start))?;
    Ok(file.take(range.end - range.start))
}

fn no_columns() -> Arc<Table> {
    let record = Record { name: "records".into(), ..Record::default() };
    let schema = Schema { record, file_header: Default::default() };
    Arc::new(Table::new("records".into(), schema))
}
