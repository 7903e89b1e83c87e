//! However a table grows, the rows of each earlier version must read under each later one, with the same values.
//!
//! Each seed sends one table a random series of messages whose columns come, go, and change their names and types.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;
use lakefeed::testing::EncodedRow;
use lakefeed::testing::InputKind;
use lakefeed::testing::Table;
use lakefeed::testing::Upgrade;
use serde_json::{Value, json};

use crate::stream::{
    KAFKA_TIME, Landed, Stream, decimal_field, event, field, message, typed_insert,
};

const SEEDS: u64 = 150;
const MESSAGES_PER_SEED: usize = 10;
/// The first integer that a double would round.
const PAST_DOUBLE: i64 = (1 << 53) + 1;

/// A Connect field of a random type, and a value for it.
fn typed_column(rng: &mut Rng, name: &str, depth: u32) -> (Value, Value) {
    let plain = |ty| field(name, ty, "");
    let time = |ty, kind| field(name, ty, &format!("io.debezium.time.{kind}"));
    match rng.u8(..if depth == 0 { 12 } else { 18 }) {
        0 | 1 => (plain("int32"), json!(rng.i32(..))),
        2 => (plain("int64"), json!(PAST_DOUBLE)),
        3 => (plain("float"), json!(1.5)),
        4 => (plain("double"), json!(0.1)),
        5 => (plain("boolean"), json!(rng.bool())),
        6 => (plain("string"), json!("text")),
        7 | 8 => {
            let scale = if rng.bool() { 0 } else { 2 };
            // The value is base64 of the unscaled 1990.
            (decimal_field(name, rng.i32(4..=38), scale), json!("B8Y="))
        }
        9 => (time("int32", "Date"), json!(19_783)),
        10 => (time("int64", "Timestamp"), json!(KAFKA_TIME)),
        11 => (
            time("int64", "MicroTimestamp"),
            json!(KAFKA_TIME * 1_000 + 1),
        ),
        12..=14 => {
            let (item, value) = typed_column(rng, "item", depth - 1);
            (
                json!({"field": name, "type": "array", "items": item}),
                json!([value, null]),
            )
        }
        _ => {
            let (fields, value) = typed_columns(rng, depth - 1);
            (
                json!({"field": name, "type": "struct", "fields": fields}),
                value,
            )
        }
    }
}

/// The Connect fields of a struct with some of the members `a` to `d`, and a value for it.
fn typed_columns(rng: &mut Rng, depth: u32) -> (Value, Value) {
    let mut fields = Vec::new();
    let mut values = json!({});
    for name in ["a", "b", "c", "d"] {
        if name == "d" || rng.bool() {
            let (field, value) = typed_column(rng, name, depth);
            fields.push(field);
            values[name] = if rng.u8(..6) == 0 { Value::Null } else { value };
        }
    }
    (fields.into(), values)
}

fn typed_message(rng: &mut Rng) -> Value {
    let (fields, values) = typed_columns(rng, 2);
    typed_insert(fields, values)
}

fn untyped_message(rng: &mut Rng) -> Value {
    let values = [
        json!(null),
        json!(7),
        json!(-3),
        json!(0.5),
        json!(PAST_DOUBLE),
        json!(u64::MAX),
        json!("text"),
    ];
    let mut row = json!({});
    for name in ["a", "b", "c", "d"] {
        if rng.bool() {
            row[name] = rng.choice(&values).unwrap().clone();
        }
    }
    event("c", Value::Null, row)
}

/// Whether `new` has the value of `old`, and only nulls beside it. An integer may have become an equal double.
fn keeps_value(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            old.keys().all(|name| new.contains_key(name))
                && new
                    .iter()
                    .all(|(name, value)| keeps_value(old.get(name).unwrap_or(&Value::Null), value))
        }
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| keeps_value(old, new))
        }
        _ if old.is_i64() && new.is_f64() => {
            let double = new.as_f64().unwrap();
            double.fract() == 0.0 && double as i128 == i128::from(old.as_i64().unwrap())
        }
        _ => old == new,
    }
}

fn assert_reads_under(row: &Landed, later: &Arc<Table>, seed: u64) {
    let upgrade = Upgrade::new(&row.table.schema, &later.schema)
        .unwrap_or_else(|error| panic!("seed {seed}: {error:#}"));
    let mut bytes = Vec::new();
    upgrade.apply(&row.bytes, 1, &mut bytes).unwrap();
    let read = Landed::new(EncodedRow {
        table: later,
        bytes: &bytes,
        time: 0,
    });
    assert!(
        keeps_value(&row.json, &read.json),
        "seed {seed}: {} reads as {}",
        row.json,
        read.json
    );
}

/// Describes how each field of `earlier` has changed its type in place by `later`, as in `int to long`.
fn widenings(earlier: &Table, later: &Table) -> Vec<String> {
    let kind =
        |ty: &lakefeed::testing::Type| ty.to_string().split(['(', '<']).next().unwrap().to_owned();
    let pairs = earlier
        .schema
        .source_fields()
        .iter()
        .zip(later.schema.source_fields());
    pairs
        .filter(|(old, new)| old.slot.ty != new.slot.ty)
        .map(|(old, new)| format!("{} to {}", kind(&old.slot.ty), kind(&new.slot.ty)))
        .collect()
}

#[test]
fn rows_of_every_earlier_version_read_under_every_later_one() {
    let mut seen = BTreeSet::new();
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let mut stream = Stream::new(InputKind::Debezium);
        let mut rows: Vec<Landed> = Vec::new();
        for _ in 0..MESSAGES_PER_SEED {
            let is_typed = match seed % 3 {
                0 => true,
                1 => false,
                _ => rng.bool(),
            };
            let value = if is_typed {
                typed_message(&mut rng)
            } else {
                untyped_message(&mut rng)
            };
            // A message that does not land may still have grown the table, so that is checked either way.
            let versions = stream.versions;
            let landed = stream.send(&message(value.to_string().as_bytes()));
            if stream.versions > versions {
                let later = stream.tables.values().next().unwrap();
                for row in &rows {
                    assert_reads_under(row, later, seed);
                    seen.extend(widenings(&row.table, later));
                }
            }
            rows.extend(landed.unwrap_or_default());
        }
    }
    for wanted in [
        "null to long",
        "int to long",
        "int to double",
        "long to double",
        "float to double",
        "decimal to decimal",
        "record to record",
        "array to array",
    ] {
        assert!(seen.contains(wanted), "no seed widens {wanted}: {seen:?}");
    }
}
