//! Parsed settings that still know which line each key came from.

use std::fmt::{Display, Write};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde_path_to_error::Segment;
use toml::de::{DeTable, DeValue};
use toml::{Table, Value};

use super::expand::expand;
use crate::error::ErrorKind;
use crate::lists::nearest;

const SECTIONS: [&str; 6] = ["name", "kafka", "registry", "lake", "hive", "metrics"];

/// One step of the path to a value: a key of a table, or an index in a list.
#[derive(Clone, Debug)]
pub(crate) enum KeySegment {
    Key(String),
    Index(usize),
}

impl From<&str> for KeySegment {
    fn from(key: &str) -> Self {
        Self::Key(key.to_owned())
    }
}

/// The parsed text of the settings, with its variables expanded. It does not implement `Debug`, because it holds
/// secrets as plain text.
#[derive(Clone, Default)]
pub(crate) struct SettingsDocument {
    /// The file's path, or what else the user knows these settings as.
    pub origin: String,
    text: String,
    pub root: Table,
    /// Each value that came from a file or the environment, with the text that stood for it. Errors show that text
    /// instead of the value, which may be a secret.
    expansions: Vec<(String, String)>,
}

impl SettingsDocument {
    pub(crate) fn read(path: &Path) -> anyhow::Result<Self> {
        let bytes = std::fs::read(path).map_err(|error| {
            ErrorKind::Settings.because(format_args!("cannot read {}: {error}", path.display()))
        })?;
        let text = String::from_utf8(bytes).map_err(|_| {
            ErrorKind::Settings.because(format_args!(
                "{} is not UTF-8; save it as UTF-8",
                path.display()
            ))
        })?;
        Self::parse(path.display().to_string(), &text)
    }

    pub(crate) fn parse(origin: String, text: &str) -> anyhow::Result<Self> {
        let mut document = Self {
            origin,
            text: text.trim_start_matches('\u{feff}').to_owned(),
            ..Self::default()
        };
        // The parser's own rendering shows the line, which may hold a password.
        let mut root: Table = toml::from_str(&document.text).map_err(|error| {
            let line = document.line_at(error.span().map_or(0, |span| span.start));
            ErrorKind::Settings.because(format_args!(
                "{}:{line}: not valid TOML: {}",
                document.origin,
                error.message()
            ))
        })?;
        let mut errors = Vec::new();
        for (key, value) in &mut root {
            document.expand(value, &mut vec![key.as_str().into()], &mut errors);
        }
        if !errors.is_empty() {
            return Err(ErrorKind::Settings.because(errors.join("\n")));
        }
        Ok(Self { root, ..document })
    }

    /// Makes a document of other keys, such as those of `--set`. They have no lines, but the same secrets are hidden.
    pub(crate) fn with_root(&self, origin: &str, root: Table) -> Self {
        Self {
            origin: origin.to_owned(),
            text: String::new(),
            root,
            expansions: self.expansions.clone(),
        }
    }

    fn expand(&mut self, value: &mut Value, path: &mut Vec<KeySegment>, errors: &mut Vec<String>) {
        let children: Vec<(KeySegment, &mut Value)> = match value {
            Value::Table(table) => table
                .iter_mut()
                .map(|(key, value)| (key.as_str().into(), value))
                .collect(),
            Value::Array(items) => items
                .iter_mut()
                .enumerate()
                .map(|(at, item)| (KeySegment::Index(at), item))
                .collect(),
            Value::String(text) => {
                match expand(text, &|name| std::env::var(name).ok()) {
                    Ok(expanded) if expanded == *text => {}
                    Ok(expanded) => {
                        let written = std::mem::replace(text, expanded.clone());
                        self.expansions.push((expanded, written));
                    }
                    Err(error) => errors.push(format!(
                        "{:#}",
                        self.error_at(path, format_args!("{error:#}"))
                    )),
                }
                return;
            }
            _ => return,
        };
        for (step, child) in children {
            path.push(step);
            self.expand(child, path, errors);
            path.pop();
        }
    }

    pub(crate) fn deserialize<T: DeserializeOwned>(&self) -> anyhow::Result<T> {
        serde_path_to_error::deserialize(self.root.clone()).map_err(|error| {
            let steps = error.path().iter().filter_map(|segment| match segment {
                Segment::Seq { index } => Some(KeySegment::Index(*index)),
                Segment::Map { key } => Some(key.as_str().into()),
                Segment::Enum { .. } | Segment::Unknown => None,
            });
            self.error_at(&steps.collect::<Vec<_>>(), reword(error.inner().message()))
        })
    }

    /// Makes an error that names the file, the line and the key at `path`.
    pub(crate) fn error_at(&self, path: &[KeySegment], message: impl Display) -> anyhow::Error {
        let mut message = message.to_string();
        for (value, written) in &self.expansions {
            message = message.replace(&format!("{value:?}"), &format!("{written:?}"));
            message = message.replace(&format!("`{value}`"), &format!("`{written}`"));
        }
        ErrorKind::Settings.because(format_args!("{}: {message}", self.place(path)))
    }

    /// The file, line and key of `path`, as messages show them.
    pub(crate) fn place(&self, path: &[KeySegment]) -> String {
        let mut place = self.origin.clone();
        if let Some(line) = self.line_of(path) {
            let _ = write!(place, ":{line}");
        }
        let keys = path.iter().filter_map(|step| match step {
            KeySegment::Key(key) if key.contains('.') => Some(format!("{key:?}")),
            KeySegment::Key(key) => Some(key.clone()),
            KeySegment::Index(_) => None,
        });
        let keys = keys.collect::<Vec<_>>().join(".");
        if keys.is_empty() {
            place
        } else {
            format!("{place}: {keys}")
        }
    }

    /// The line of the last step of `path` that the file has.
    fn line_of(&self, path: &[KeySegment]) -> Option<usize> {
        let root = DeValue::Table(DeTable::parse(&self.text).ok()?.into_inner());
        let mut value = &root;
        let mut start = None;
        for step in path {
            let child = match step {
                KeySegment::Key(key) => value.get(key.as_str()),
                KeySegment::Index(index) => value.get(*index),
            };
            let Some(child) = child else { break };
            value = child.get_ref();
            start = Some(child.span().start);
        }
        start.map(|offset| self.line_at(offset))
    }

    fn line_at(&self, offset: usize) -> usize {
        1 + self
            .text
            .bytes()
            .take(offset)
            .filter(|&byte| byte == b'\n')
            .count()
    }
}

/// Puts a message of serde or jiff in the user's terms, and suggests the nearest spelling.
///
/// Those errors can only be told apart by their text. The tests of `config` check the reworded messages, so they fail
/// if an upgrade changes that text.
fn reword(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let noun = match message.split(" `").next() {
        Some("unknown field") => "key",
        Some("unknown variant") => "value",
        Some("missing field") => {
            return format!("the key `{}` is missing", quoted.next().unwrap_or_default());
        }
        _ if message.contains("unsigned duration") || message.contains("duration format") => {
            return "write a duration with its unit, like \"30s\", \"5m\" or \"24h\"".to_owned();
        }
        // The value that was found is left out, because it may be a password.
        _ if message.starts_with("invalid type: ") || message.starts_with("invalid value: ") => {
            return match message.rsplit_once(", expected ").map_or("another value", |(_, expected)| expected) {
                expected if expected.starts_with("struct ") || expected == "a map" => {
                    "this is a section with keys of its own; write it under a `[header]`, or as `{ key = value }`"
                        .into()
                }
                expected => format!("expected {expected}"),
            };
        }
        _ => return message.to_owned(),
    };
    let found = quoted.next().unwrap_or_default();
    let allowed: Vec<&str> = quoted.collect();
    if SECTIONS.contains(&found) && allowed.contains(&"topics") {
        return format!(
            "a key below `[[stream]]` belongs to the stream; move `{found}` above the first `[[stream]]`"
        );
    }
    match nearest(found, allowed.iter().copied()) {
        Some(spelling) => format!("unknown {noun} `{found}`; did you mean `{spelling}`?"),
        None => format!(
            "unknown {noun} `{found}`; the {noun}s here are {}",
            allowed.join(", ")
        ),
    }
}
