//! One output file, which appears whole or not at all and has the last version of its table's schema throughout.

use std::fs::{File, Permissions};
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::Context;
use tempfile::NamedTempFile;
use tokio::runtime::Handle;

use super::engine::lock;
use super::lines::{Blocks, Version, Versions};
use super::{Sink, coded};
use crate::exit::Exit;
use crate::lake::format::{Encoding, Format};
use crate::lake::storage::{Access, Content, Location};
use crate::normalize::Rows;
use crate::normalize::schema::{Record, Schema, Table, Upgrade};
use crate::normalize::syntax::container::Container;

const UPLOAD_CHUNK_BYTES: u64 = 1 << 20;

pub struct OutputFile {
    target: Location,
    versions: Versions,
    draft: Mutex<Draft>,
}

/// It is the finished file as long as the schema has not changed.
struct Draft {
    file: NamedTempFile,
    /// The rows as Avro blocks, if the file is not Avro itself.
    kept: Option<File>,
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
        let file = temporary_for(&target)?;
        let directory = file.path().parent().unwrap_or(Path::new("."));
        let kept = (encoding.format == Format::Json).then(|| tempfile::tempfile_in(directory)).transpose()?;
        let draft = Mutex::new(Draft { file, kept, segments: Vec::new() });
        Ok(Self { target, versions: Versions::new(encoding, true), draft })
    }

    /// Gives the file its name, and returns its table. A file with no rows takes the schema of `fallback`, if any.
    pub fn finish(self, fallback: Option<Arc<Table>>, runtime: &Handle) -> anyhow::Result<Arc<Table>> {
        let mut draft = self.draft.into_inner().unwrap_or_else(|poisoned| poisoned.into_inner());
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

    fn add(&self, share: &mut Blocks, rows: &Rows) -> anyhow::Result<()> {
        self.versions.add(share, rows)
    }

    fn seal(&self, share: &mut Blocks) -> anyhow::Result<()> {
        self.versions.end_block(share)
    }

    fn accept(&self, share: Blocks) -> anyhow::Result<()> {
        let mut draft = lock(&self.draft);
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
        if let Some(file) = &mut self.kept {
            file.write_all(kept)?;
        }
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
    fn rewrite(&self, last: &Segment, target: &Location) -> anyhow::Result<NamedTempFile> {
        let Version { table, encoder, .. } = last.version.as_ref();
        let mut file = temporary_for(target)?;
        file.write_all(encoder.header())?;
        let (mut rows, mut encoded) = (Vec::new(), Vec::new());
        for segment in &self.segments {
            let upgrade = Upgrade::new(&segment.version.table.schema, &table.schema)?;
            let blocks = match (&segment.version.keeper, &self.kept) {
                (Some(keeper), Some(kept)) => keeper.header().chain(part(kept, &segment.kept)?),
                _ => segment.version.encoder.header().chain(part(self.file.as_file(), &segment.encoded)?),
            };
            let mut container = Container::open(BufReader::new(blocks))?;
            while let Some(mut block) = container.next_block()? {
                let count = block.count;
                upgrade.apply(block.datums()?, count, &mut rows)?;
                encoder.encode_block(&rows, count, &mut encoded)?;
                file.write_all(&encoded)?;
                rows.clear();
                encoded.clear();
            }
        }
        io::copy(&mut part(self.file.as_file(), &last.encoded)?, file.as_file_mut())?;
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
    Arc::new(Table { name: "records".into(), schema, key: Vec::new(), origin: None })
}

/// Writes a small file whole or not at all.
pub fn write_file(target: &Location, bytes: &[u8], runtime: &Handle) -> anyhow::Result<()> {
    let mut file = temporary_for(target)?;
    file.write_all(bytes)?;
    publish(file, target, runtime)
}

/// A hidden file that can take the place of a local `target`, or a private one to upload.
fn temporary_for(target: &Location) -> anyhow::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    let file = match target.parent().filter(Location::is_local) {
        Some(directory) => builder.permissions(Permissions::from_mode(0o666)).tempfile_in(directory.path()),
        None => builder.tempfile(),
    };
    file.map_err(|error| anyhow::anyhow!("cannot write {target}: {}", error.kind()))
}

fn publish(file: NamedTempFile, target: &Location, runtime: &Handle) -> anyhow::Result<()> {
    let Some(directory) = target.parent().filter(|directory| !directory.is_local()) else {
        if let Ok(replaced) = std::fs::metadata(target.path()) {
            file.as_file().set_permissions(replaced.permissions())?;
        }
        file.as_file().sync_data()?;
        return file.persist(target.path()).map(drop).with_context(|| format!("cannot write {target}"));
    };
    let (size, reader) = (file.as_file().metadata()?.len(), file.reopen()?);
    let chunks = std::iter::from_fn(move || {
        let mut chunk = Vec::new();
        let read = (&reader).take(UPLOAD_CHUNK_BYTES).read_to_end(&mut chunk);
        read.map(|length| (length > 0).then(|| chunk.into())).transpose()
    });
    let hidden = directory.join(&format!(".{}", uuid::Uuid::new_v4().simple()));
    let upload = async {
        directory.make_directories(&Access::default()).await?;
        hidden.create(Content { size, chunks: Box::new(chunks) }, &Access::default()).await?;
        hidden.rename(target).await
    };
    runtime.block_on(upload).map_err(coded)
}
