//! The files that a command's arguments stand for.

use std::fs::File;
use std::io::{self, Seek};
use std::sync::Arc;

use anyhow::Context;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::runtime::Handle;

use crate::error::{ErrorKind, OrKind};
use crate::source::files::ByteReader;
use crate::storage::{HdfsSettings, Location, found};
use crate::table::Schema;

pub struct Inputs {
    pub files: Vec<InputFile>,
    pub(super) progress: ProgressBar,
    runtime: Handle,
}

#[derive(Clone)]
pub struct InputFile {
    /// What messages call it.
    pub name: String,
    /// 0 if unknown.
    pub size: u64,
    content: Content,
}

#[derive(Clone)]
enum Content {
    Stdin,
    Stored(Location),
    Temporary(Arc<File>),
}

impl Inputs {
    /// Each argument is a file, a directory, an `hdfs://` path, or `-` for stdin.
    pub fn find(
        arguments: &[String],
        hdfs: &HdfsSettings,
        runtime: &Handle,
    ) -> anyhow::Result<Self> {
        let mut files = Vec::new();
        for argument in arguments {
            if argument == "-" {
                files.push(InputFile {
                    name: "stdin".into(),
                    size: 0,
                    content: Content::Stdin,
                });
                continue;
            }
            let top = Location::open(argument, hdfs).or_kind(ErrorKind::Usage)?;
            for (file, size) in runtime.block_on(top.walk())? {
                let name = match &file.path()[top.path().len()..] {
                    "" => argument.clone(),
                    schema if schema.ends_with(".avsc") => continue,
                    below => format!(
                        "{}/{}",
                        argument.trim_end_matches('/'),
                        below.trim_start_matches('/')
                    ),
                };
                files.push(InputFile {
                    name,
                    size,
                    content: Content::Stored(file),
                });
            }
        }
        anyhow::ensure!(
            !files.is_empty(),
            "there are no files in {}",
            arguments.join(", ")
        );
        Ok(Self::of(files, runtime))
    }

    /// The files of a lake's table, which may have none.
    pub fn under(directory: &Location, runtime: &Handle) -> anyhow::Result<Self> {
        let files = found(runtime.block_on(directory.walk()))?
            .into_iter()
            .flatten();
        let files = files.map(|(file, size)| InputFile {
            name: file.to_string(),
            size,
            content: Content::Stored(file),
        });
        Ok(Self::of(files.collect(), runtime))
    }

    /// The schema that a lake has published for the table that the files are in, if they are in one.
    pub fn published_schema(&self) -> anyhow::Result<Option<Schema>> {
        let Some(Content::Stored(file)) = self.files.first().map(|file| &file.content) else {
            return Ok(None);
        };
        let mut directories = std::iter::successors(file.parent(), Location::parent);
        let table = directories.find(|directory| !directory.name().contains('='));
        let Some((lake, table)) = table
            .as_ref()
            .and_then(|table| table.parent().zip(Some(table.name())))
        else {
            return Ok(None);
        };
        let schema_file = lake.join(&format!("{table}.avsc"));
        let text = found(self.runtime.block_on(schema_file.read()))?;
        Ok(text
            .and_then(|text| Schema::parse(str::from_utf8(&text).ok()?).ok())
            .filter(Schema::has_meta))
    }

    pub fn of(files: Vec<InputFile>, runtime: &Handle) -> Self {
        Self {
            files,
            progress: ProgressBar::hidden(),
            runtime: runtime.clone(),
        }
    }

    /// Shows how much has been read, if stderr is a terminal.
    pub fn show_progress(&mut self) {
        let (bar, template) = match self.size() {
            0 => (ProgressBar::no_length(), "{bytes}, {bytes_per_sec}"),
            size => (
                ProgressBar::new(size),
                "{wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left",
            ),
        };
        let style =
            ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        self.progress = bar.with_style(style).with_finish(ProgressFinish::AndClear);
    }

    pub fn size(&self) -> u64 {
        self.files.iter().map(|file| file.size).sum()
    }

    pub fn bytes_read(&self) -> u64 {
        self.progress.position()
    }

    pub fn includes(&self, location: &Location) -> bool {
        self.files.iter().any(|file| matches!(&file.content, Content::Stored(stored) if stored.url() == location.url()))
    }

    pub fn open(&self, input: &InputFile) -> anyhow::Result<ByteReader<'static>> {
        let bytes: ByteReader<'static> = match &input.content {
            Content::Stdin => Box::new(io::stdin()),
            Content::Stored(file) if file.is_local() => Box::new(File::open(file.path())?),
            Content::Stored(file) => Box::new(file.blocking_reader(self.runtime.clone())?),
            Content::Temporary(file) => {
                file.as_ref().rewind()?;
                Box::new(file.clone())
            }
        };
        Ok(Box::new(self.progress.wrap_read(bytes)))
    }

    /// Copies each pipe to a temporary file, so that all inputs can be read more than once.
    pub fn keep_pipes(&mut self) -> anyhow::Result<()> {
        for index in 0..self.files.len() {
            let input = &self.files[index];
            if input.size == 0 {
                let mut copy = tempfile::tempfile()?;
                io::copy(&mut self.open(input)?, &mut copy).with_context(|| input.name.clone())?;
                self.files[index] = InputFile::temporary(input.name.clone(), copy)?;
            }
        }
        Ok(())
    }
}

impl InputFile {
    pub fn temporary(name: String, file: File) -> io::Result<Self> {
        Ok(Self {
            name,
            size: file.metadata()?.len(),
            content: Content::Temporary(Arc::new(file)),
        })
    }
}
