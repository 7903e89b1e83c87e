//! A stream's keys from the command line, on top of a configured stream's.

use serde::Deserialize;
use toml::{Table, Value};
use wildmatch::WildMatch;

use super::Config;
use super::document::Document;
use crate::error::ErrorKind;
use crate::normalize::InputKind;
use crate::pipeline::StreamSettings;

/// The stream for a batch command. `table` picks the stream of `config` whose keys are borrowed, and names the table.
/// `input` and then each `KEY=VALUE` of `sets` go on top.
pub fn stream(
    config: Option<&Config>,
    table: Option<&str>,
    input: Option<InputKind>,
    sets: &[String],
) -> anyhow::Result<StreamSettings> {
    let mut keys = config
        .map(|config| borrow(config, table))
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
    let blank = Document::default();
    let stream = config
        .map_or(&blank, |config| &config.document)
        .derive("--set", keys)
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

/// The keys of the stream that feeds `table`: the one that names it, else the only one that could.
fn borrow(config: &Config, table: Option<&str>) -> anyhow::Result<Table> {
    let those = |test: &dyn Fn(&StreamSettings) -> bool| -> Vec<usize> {
        (0..config.streams.len())
            .filter(|&index| test(&config.streams[index]))
            .collect()
    };
    let candidates = match table {
        None => vec![those(&|_| true)],
        Some(table) => vec![
            those(&|stream| {
                stream
                    .table
                    .as_deref()
                    .is_some_and(|name| name.eq_ignore_ascii_case(table))
            }),
            those(&|stream| {
                stream
                    .table
                    .as_deref()
                    .is_some_and(|template| could_give(template, table))
            }),
            those(&|stream| {
                stream.table.is_none() && stream.topics.iter().any(|topic| suggests(topic, table))
            }),
            those(&|stream| stream.table.is_none()),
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
    match (candidates.iter().find(|found| !found.is_empty()).map(Vec::as_slice), table) {
        (Some(&[index]), _) => Ok(keys(index).unwrap_or_default()),
        (None, _) if config.streams.is_empty() => Ok(Table::new()),
        (None, Some(table)) => Err(config.document.fault(&[], format_args!("no stream feeds the table {table}"))),
        (_, Some(table)) => Err(config.document.fault(
            &[],
            format_args!("several streams could feed the table {table}; give the right one `table = \"{table}\"`"),
        )),
        (_, None) => Err(ErrorKind::Usage.because("the settings have several streams; pick one with --table")),
    }
}

fn could_give(template: &str, table: &str) -> bool {
    let parts = ["{database}", "{schema}", "{table}", "{topic}"];
    let pattern = parts.iter().fold(template.to_lowercase(), |pattern, part| {
        pattern.replace(part, "*")
    });
    WildMatch::new(&pattern).matches(&table.to_lowercase())
}

/// Whether the table's name is what a topic of this name or glob would give.
fn suggests(topic: &str, table: &str) -> bool {
    WildMatch::new(&topic.to_lowercase().replace(['.', '-'], "_")).matches(table)
}

/// A dotted TOML key; failing that, the parts between dots as they are, so that `columns.Größe.drop` needs no quotes.
fn key_path(key: &str) -> Vec<String> {
    let Ok(parsed) = format!("{key} = 0").parse::<Table>() else {
        return key.split('.').map(str::to_owned).collect();
    };
    let entries = std::iter::successors(parsed.iter().next(), |(_, value)| {
        value.as_table()?.iter().next()
    });
    entries.map(|(name, _)| name.clone()).collect()
}

fn parse_value(text: &str) -> Value {
    toml::de::ValueDeserializer::parse(text.trim())
        .and_then(Value::deserialize)
        .unwrap_or_else(|_| text.into())
}

fn insert(table: &mut Table, path: &[String], value: Value) {
    match path {
        [] => {}
        [key] => drop(table.insert(key.clone(), value)),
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
