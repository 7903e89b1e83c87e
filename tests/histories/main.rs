//! Random histories of a simulated source. After each, the table's current rows must be the source's.

mod columns;
mod history;
mod landing;
mod producer;
mod source;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use fastrand::Rng;
use lakefeed::testing::CompareOptions;
use lakefeed::testing::FileFormat;
use lakefeed::testing::Inputs;
use lakefeed::testing::Lake;
use lakefeed::testing::LakeSettings;
use lakefeed::testing::LayoutSettings;
use lakefeed::testing::compare;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::columns::{Kind, cell, object};
use crate::history::{Event, History};
use crate::landing::Landed;
use crate::producer::Producer;

const HISTORIES_PER_PRODUCER: u64 = 500;

fn generate(producer: Producer, seed: u64) -> (History, Rng) {
    let mut rng = Rng::with_seed(seed * 4 + producer as u64);
    (source::history(producer, &mut rng), rng)
}

fn encoding(seed: u64) -> FileFormat {
    if seed.is_multiple_of(2) {
        FileFormat::AVRO
    } else {
        FileFormat::JSON
    }
}

/// Lands the history as the table `name`, and has `compare` hold it against the source's rows.
fn check(
    history: &mut History,
    rng: &mut Rng,
    place: (&Path, &str),
    encoding: FileFormat,
    runtime: &Runtime,
) -> Result<Landed> {
    let (lake, name) = place;
    let landed = landing::land(history, name, rng)?;
    landed.write(lake, encoding)?;
    let lines = history.rows.iter().map(|row| {
        object(&history.columns, |it| {
            Some(cell(&row.values, it, Kind::json))
        }) + "\n"
    });
    let source = lake.join(format!("_{name}.json"));
    fs::write(&source, lines.collect::<String>())?;

    let find = |path: &Path| {
        Inputs::find(
            &[path.display().to_string()],
            &Default::default(),
            runtime.handle(),
        )
    };
    let options = CompareOptions {
        key: vec!["id".into()],
        ignore: history.dropped.clone(),
        examples: 5,
    };
    let report = compare([&find(&lake.join(name))?, &find(&source)?], &options)?;
    ensure!(
        report.is_same(),
        "A is the lake and B is the source\n{report}"
    );
    Ok(landed)
}

fn current_rows_equal_the_source(producer: Producer) {
    let runtime = Runtime::new().unwrap();
    let mut events = BTreeSet::new();
    let mut failures = Vec::new();
    for seed in 0..HISTORIES_PER_PRODUCER {
        let (mut history, mut rng) = generate(producer, seed);
        let lake = tempfile::tempdir().unwrap();
        if let Err(error) = check(
            &mut history,
            &mut rng,
            (lake.path(), "t"),
            encoding(seed),
            &runtime,
        ) {
            failures.push((
                history.steps.len(),
                format!("seed {seed}\n{}\n{error:#}", history.steps.join("\n")),
            ));
        }
        events.extend(history.events);
    }
    failures.sort();
    let shortest: Vec<&str> = failures
        .iter()
        .take(3)
        .map(|(_, text)| text.as_str())
        .collect();
    assert!(
        failures.is_empty(),
        "{} histories end wrong. The shortest:\n\n{}",
        failures.len(),
        shortest.join("\n\n")
    );
    assert_eq!(events, Event::all_of(producer));
}

#[test]
fn debezium_on_postgres() {
    current_rows_equal_the_source(Producer::DebeziumPostgres);
}

#[test]
fn debezium_on_mysql() {
    current_rows_equal_the_source(Producer::DebeziumMysql);
}

#[test]
fn canal() {
    current_rows_equal_the_source(Producer::Canal);
}

#[test]
fn maxwell() {
    current_rows_equal_the_source(Producer::Maxwell);
}

/// For `tests/e2e/test_histories.py`, which names a directory in `LAKEFEED_SAMPLE_LAKE`: of each producer and format,
/// the history that has the most to show.
#[test]
fn sample_lake() {
    let runtime = Runtime::new().unwrap();
    let temporary = tempfile::tempdir().unwrap();
    let path =
        std::env::var_os("LAKEFEED_SAMPLE_LAKE").map_or(temporary.path().to_owned(), PathBuf::from);
    let lake = Lake::open(&LakeSettings::new(path.to_str().unwrap())).unwrap();
    let mut events = BTreeSet::new();
    let mut tables = serde_json::Map::new();
    for (producer, first_seed) in Producer::ALL
        .into_iter()
        .flat_map(|producer| [(producer, 0), (producer, 1)])
    {
        let worth = |&seed: &u64| {
            let history = generate(producer, seed).0;
            let has_missing = history.rows.iter().any(|row| !row.missing.is_empty());
            (
                has_missing,
                history.events.difference(&events).count(),
                history.events.len() + history.rows.len(),
            )
        };
        let seed = (first_seed..200).step_by(2).max_by_key(worth).unwrap();
        let name = format!("{producer:?}_{seed}").to_lowercase();
        let (mut history, mut rng) = generate(producer, seed);
        let landed = check(
            &mut history,
            &mut rng,
            (&path, &name),
            encoding(seed),
            &runtime,
        )
        .unwrap();

        // The table's record publishes the schema itself.
        fs::remove_file(path.join(format!("{name}.avsc"))).unwrap();
        let layout = LayoutSettings {
            format: Some(encoding(seed).format),
            ..LayoutSettings::default()
        };
        runtime
            .block_on(lake.tables(None, layout).grow(None, &landed.table.unwrap()))
            .unwrap();
        tables.insert(name, described(&history));
        events.extend(history.events);
    }
    assert_eq!(events, Event::all_of(Producer::DebeziumPostgres));
    fs::write(path.join("_sources.json"), Value::from(tables).to_string()).unwrap();
}

fn described(history: &History) -> Value {
    let columns = history.columns.iter();
    let rows = history.rows.iter().map(|row| {
        let values = columns.clone().map(|it| {
            (
                it.name.clone(),
                row.values[&it.number].map(|value| it.kind.text(value)),
            )
        });
        json!({"values": Value::from_iter(values), "missing": row.missing})
    });
    let kinds = Value::from_iter(
        columns
            .clone()
            .map(|column| (column.name.clone(), format!("{:?}", column.kind))),
    );
    json!({"kinds": kinds, "dropped": history.dropped, "rows": Value::from_iter(rows)})
}
