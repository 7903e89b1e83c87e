//! The stream settings of a batch command: those of a configured stream, with keys from the command line on top.

use serde::Deserialize;
use toml::{Table, Value};
use wildmatch::WildMatch;

use super::Config;
use super::document::SettingsDocument;
use crate::error::ErrorKind;
use crate::normalize::InputKind;
use crate::pipeline::StreamSettings;

/// Builds the stream settings for a batch command.
///
/// `table` names the table, and picks the stream of `config` whose keys are the starting point. `input`, and then each
/// `KEY=VALUE` of `sets`, replace those keys.
pub(crate) fn stream(
    config: Option<&Config>,
    table: Option<&str>,
    input: Option<InputKind>,
    sets: &[String],
) -> anyhow::Result<StreamSettings> {
    let mut keys = config
        .map(|config| keys_of_stream(config, table))
        .transpose()?
        .unwrap_or_default();
    if let Some(table) = table {
        keys.insert("table".into(), table.into());
    }
    if let Some(name) = input.map(<&str>::from) {
        keys.insert("input".into(), name.into());
    }
    for set in sets {
        let (key, value) = set.split_once('=').ok_or_else(|| {
            ErrorKind::Usage.because(format_args!(
                "--set {set}: write KEY=VALUE, such as format=json"
            ))
        })?;
        insert(&mut keys, &key_path(key.trim()), parse_value(value));
    }
    if !keys.contains_key("input") {
        return Err(
            ErrorKind::Usage.because("name the producer with --input, such as --input debezium")
        );
    }
    let blank = SettingsDocument::default();
    let stream = config
        .map_or(&blank, |config| &config.document)
        .with_root("--set", keys)
        .deserialize()?;
    let hdfs = config
        .and_then(|config| config.lake.as_ref())
        .map(|lake| lake.hdfs.clone())
        .unwrap_or_default();
    Ok(StreamSettings {
        place: "settings".into(),
        hdfs,
        ..stream
    })
}

/// Returns the keys of the stream that feeds `table`. That is the stream which names it, or else the only one that
/// could feed it.
fn keys_of_stream(config: &Config, table: Option<&str>) -> anyhow::Result<Table> {
    let streams_where = |test: &dyn Fn(&StreamSettings) -> bool| -> Vec<usize> {
        (0..config.streams.len())
            .filter(|&index| test(&config.streams[index]))
            .collect()
    };
    let candidates = match table {
        None => vec![streams_where(&|_| true)],
        Some(table) => vec![
            streams_where(&|stream| {
                stream
                    .table
                    .as_deref()
                    .is_some_and(|name| name.eq_ignore_ascii_case(table))
            }),
            streams_where(&|stream| {
                stream
                    .table
                    .as_deref()
                    .is_some_and(|template| template_matches(template, table))
            }),
            streams_where(&|stream| {
                stream.table.is_none()
                    && stream
                        .topics
                        .iter()
                        .any(|topic| is_default_table_of(topic, table))
            }),
            streams_where(&|stream| stream.table.is_none()),
        ],
    };
    let keys = |index: usize| {
        config
            .document
            .root
            .get("stream")?
            .get(index)?
            .as_table()
            .cloned()
    };
    // The tests above go from the surest to the loosest, and the first that any stream passes decides.
    let best = candidates.iter().find(|found| !found.is_empty());
    match (best.map(Vec::as_slice), table) {
        (Some(&[index]), _) => Ok(keys(index).unwrap_or_default()),
        (None, _) if config.streams.is_empty() => Ok(Table::new()),
        (None, Some(table)) => Err(config.document.error_at(&[], format_args!("no stream feeds the table {table}"))),
        (_, Some(table)) => Err(config.document.error_at(
            &[],
            format_args!("several streams could feed the table {table}; give the right one `table = \"{table}\"`"),
        )),
        (_, None) => Err(ErrorKind::Usage.because("the settings have several streams; pick one with --table")),
    }
}

/// Whether a stream's `table` template could give this name.
fn template_matches(template: &str, table: &str) -> bool {
    let parts = ["{database}", "{schema}", "{table}", "{topic}"];
    let pattern = parts.iter().fold(template.to_lowercase(), |pattern, part| {
        pattern.replace(part, "*")
    });
    WildMatch::new(&pattern).matches(&table.to_lowercase())
}

/// Whether the table's name is what a topic of this name or glob would give.
fn is_default_table_of(topic: &str, table: &str) -> bool {
    WildMatch::new(&topic.to_lowercase().replace(['.', '-'], "_")).matches(table)
}

/// Splits a dotted TOML key. If it is not valid TOML, it is split at its dots, so that `columns.Größe.drop` needs no
/// quotes.
fn key_path(key: &str) -> Vec<String> {
    let Ok(parsed) = format!("{key} = 0").parse::<Table>() else {
        return key.split('.').map(str::to_owned).collect();
    };
    let entries = std::iter::successors(parsed.iter().next(), |(_, value)| {
        value.as_table()?.iter().next()
    });
    entries.map(|(name, _)| name.clone()).collect()
}

/// Parses a TOML value. Anything else is taken as a string, so that strings need no quotes.
fn parse_value(text: &str) -> Value {
    toml::de::ValueDeserializer::parse(text.trim())
        .and_then(Value::deserialize)
        .unwrap_or_else(|_| text.into())
}

fn insert(table: &mut Table, path: &[String], value: Value) {
    match path {
        [] => {}
        [key] => {
            table.insert(key.clone(), value);
        }
        [key, rest @ ..] => {
            let mut inner = table
                .get(key)
                .and_then(Value::as_table)
                .cloned()
                .unwrap_or_default();
            insert(&mut inner, rest, value);
            table.insert(key.clone(), inner.into());
        }
    }
}
