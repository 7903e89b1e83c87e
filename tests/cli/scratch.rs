//! A directory to run the binary in, and independent readers of what it writes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

/// A temporary directory in which a test runs the program.
pub struct Scratch(tempfile::TempDir);

/// What a run of the program has printed.
pub struct FinishedRun {
    pub stdout: String,
    pub stderr: String,
}

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self
    }

    /// `line` is split at spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lakefeed"));
        command
            .args(line.split_whitespace())
            .current_dir(self.0.path())
            .env("NO_PROXY", "*");
        command
    }

    /// Runs `line` to its end, and checks its exit code.
    #[track_caller]
    pub fn run(&self, line: &str, code: i32) -> FinishedRun {
        FinishedRun::of(self.command(line).output().unwrap(), code)
    }

    /// The file of this name, or those below the directory that readers see, in order of their paths.
    pub fn files(&self, name: &str) -> Vec<PathBuf> {
        fn walk(path: &Path) -> Vec<PathBuf> {
            let Ok(entries) = fs::read_dir(path) else {
                return path.exists().then(|| path.into()).into_iter().collect();
            };
            let visible = entries
                .flatten()
                .filter(|entry| !entry.file_name().to_string_lossy().starts_with(['_', '.']));
            visible.flat_map(|entry| walk(&entry.path())).collect()
        }
        let mut files = walk(&self.path(name));
        files.sort();
        files
    }

    /// The rows of those files. Avro is read by apache-avro.
    pub fn rows(&self, name: &str) -> Vec<Value> {
        let read = |path: &PathBuf| -> Vec<Value> {
            if path
                .extension()
                .is_some_and(|extension| extension == "avro")
            {
                let reader = apache_avro::Reader::new(std::io::BufReader::new(
                    fs::File::open(path).unwrap(),
                ))
                .unwrap();
                return reader.map(|row| row.unwrap().try_into().unwrap()).collect();
            }
            json_lines(&fs::read_to_string(path).unwrap())
        };
        self.files(name).iter().flat_map(read).collect()
    }
}

impl FinishedRun {
    #[track_caller]
    pub fn of(output: Output, code: i32) -> Self {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.code(), Some(code), "{stdout:.2000}{stderr}");
        Self { stdout, stderr }
    }

    pub fn rows(&self) -> Vec<Value> {
        json_lines(&self.stdout)
    }

    /// Checks that stderr has this text.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(
            self.stderr.contains(text),
            "no {text:?} in:\n{}",
            self.stderr
        );
        self
    }
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// One column of whole numbers.
pub fn numbers(rows: &[Value], column: &str) -> Vec<i64> {
    rows.iter().filter_map(|row| row[column].as_i64()).collect()
}

/// An Avro container of `rows`, written by apache-avro. `fields` is the JSON of the record's fields.
pub fn avro_file(fields: &str, rows: &[Value], codec: &str) -> Vec<u8> {
    let schema = apache_avro::Schema::parse_str(&format!(
        r#"{{"type":"record","name":"t","fields":{fields}}}"#
    ))
    .unwrap();
    let mut writer =
        apache_avro::Writer::with_codec(&schema, Vec::new(), codec.parse().unwrap()).unwrap();
    for row in rows {
        writer
            .append_value(
                apache_avro::types::Value::try_from(row.clone())
                    .unwrap()
                    .resolve(&schema)
                    .unwrap(),
            )
            .unwrap();
    }
    writer.into_inner().unwrap()
}
