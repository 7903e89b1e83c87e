//! Finds and opens the files that a command's arguments stand for.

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

/// The files that a command reads, in order, and the progress of reading them.
pub struct Inputs {
    pub files: Vec<InputFile>,
    pub(super) progress: ProgressBar,
    runtime: Handle,
}

/// One file to read.
#[derive(Clone)]
pub struct InputFile {
    /// The name by which errors and logs call it.
    pub name: String,
    /// The size is 0 if it is unknown, as it is for a pipe.
    pub size: u64,
    bytes: InputBytes,
}

/// Where an input's bytes are.
#[derive(Clone)]
enum InputBytes {
    Stdin,
    Stored(Location),
    Temporary(Arc<File>),
}

impl Inputs {
    /// Lists the files of `arguments`. Each is a file, a directory, an `hdfs://` path, or `-` for stdin.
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
                    bytes: InputBytes::Stdin,
                });
                continue;
            }
            let top = Location::open(argument, hdfs).or_kind(ErrorKind::Usage)?;
            for (file, size) in runtime.block_on(top.walk())? {
                let name = match &file.path()[top.path().len()..] {
                    "" => argument.clone(),
                    // A schema file in a directory holds no rows.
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
                    bytes: InputBytes::Stored(file),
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

    /// Lists the files of a lake's table, which may have none.
    pub fn under(directory: &Location, runtime: &Handle) -> anyhow::Result<Self> {
        let files = found(runtime.block_on(directory.walk()))?
            .into_iter()
            .flatten();
        let files = files.map(|(file, size)| InputFile {
            name: file.to_string(),
            size,
            bytes: InputBytes::Stored(file),
        });
        Ok(Self::of(files.collect(), runtime))
    }

    /// The schema that a lake has published for the table that the files are in, if they are in one.
    pub fn published_schema(&self) -> anyhow::Result<Option<Schema>> {
        let Some(InputBytes::Stored(file)) = self.files.first().map(|file| &file.bytes) else {
            return Ok(None);
        };
        // The directories of partitions have names like `dt=2024-03-01`, and the table's is the first that does not.
        let mut directories = std::iter::successors(file.parent(), Location::parent);
        let table = directories.find(|directory| !directory.name().contains('='));
        let Some(table) = table else {
            return Ok(None);
        };
        let Some(lake) = table.parent() else {
            return Ok(None);
        };
        let schema_file = lake.join(&format!("{}.avsc", table.name()));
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

    /// Whether `location` is one of the files.
    pub fn includes(&self, location: &Location) -> bool {
        self.files.iter().any(|file| match &file.bytes {
            InputBytes::Stored(stored) => stored.url() == location.url(),
            InputBytes::Stdin | InputBytes::Temporary(_) => false,
        })
    }

    pub fn open(&self, input: &InputFile) -> anyhow::Result<ByteReader<'static>> {
        let bytes: ByteReader<'static> = match &input.bytes {
            InputBytes::Stdin => Box::new(io::stdin()),
            InputBytes::Stored(file) if file.is_local() => Box::new(File::open(file.path())?),
            InputBytes::Stored(file) => Box::new(file.blocking_reader(self.runtime.clone())?),
            InputBytes::Temporary(file) => {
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
    /// Makes an input of a file that is open and may have no name.
    pub fn temporary(name: String, file: File) -> io::Result<Self> {
        Ok(Self {
            name,
            size: file.metadata()?.len(),
            bytes: InputBytes::Temporary(Arc::new(file)),
        })
    }
}
