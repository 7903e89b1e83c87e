//! The stamp `meta_order`, and the key that rows are ordered within.

use lakefeed::testing::InputKind;
use lakefeed::testing::Message;
use lakefeed::testing::NormalizeError;
use lakefeed::testing::Settings;
use serde_json::{Value, json};

use crate::stream::{Stream, event, message};

const NOW: i64 = 1_709_288_200_000;

/// The stamp of a message's row, as its seconds past 10:15.
fn stamp(stream: &mut Stream, value: &Value, timestamp: Option<i64>) -> String {
    let value = value.to_string();
    let message = Message {
        time: timestamp.unwrap_or(NOW),
        is_timestamped: timestamp.is_some(),
        now: Some(NOW),
        ..message(value.as_bytes())
    };
    let order = stream.rows_of(&message)[0]["meta_order"]
        .as_str()
        .unwrap()
        .to_owned();
    order
        .strip_prefix("2024-03-01T10:15:")
        .unwrap_or(&order)
        .to_owned()
}

fn sent(member: &str, time: Value) -> Value {
    let mut change = event("c", Value::Null, json!({"id": 1}));
    change[member] = time;
    change
}

#[test]
fn the_producers_time_counts_first_then_kafkas_then_the_sources() {
    let kafka = Some(1_709_288_131_000);
    let first =
        |value: Value, timestamp| stamp(&mut Stream::new(InputKind::Debezium), &value, timestamp);
    assert_eq!(
        first(sent("ts_us", json!(1_709_288_130_400_123_i64)), kafka),
        "30.400123Z"
    );
    assert_eq!(first(sent("ts_us", Value::Null), kafka), "30.400000Z");
    assert_eq!(
        first(sent("ts_ms", json!(1_709_288_130_500.0)), kafka),
        "30.500000Z"
    );
    assert_eq!(first(sent("ts_ms", Value::Null), kafka), "31.000000Z");
    assert_eq!(first(sent("ts_ms", Value::Null), None), "30.000000Z");
}

#[test]
fn it_never_falls_and_a_time_from_the_future_does_not_raise_it() {
    let mut stream = Stream::new(InputKind::Debezium);
    let next_year = NOW + 365 * 86_400_000;
    let times = [
        1_709_288_135_000,
        1_709_288_132_000,
        next_year,
        1_709_288_136_000,
    ];
    let stamps = times.map(|time| stamp(&mut stream, &sent("ts_ms", json!(time)), Some(time)));
    assert_eq!(
        stamps,
        ["35.000000Z", "35.000000Z", "35.000000Z", "36.000000Z"]
    );
}

#[test]
fn a_rejected_message_has_a_stamp_and_a_skipped_one_moves_none() {
    let mut stream = Stream::new(InputKind::Debezium);
    stream.rows(sent("ts_ms", json!(1_000)));
    stream.rows(json!({"ts_ms": 9_000}));
    assert_eq!(stream.memory.order, Some(1_000_000));
    let mut bad = sent("ts_ms", json!(2_000));
    bad["after"]["id"] = json!([]);
    stream.rejection(bad);
    assert_eq!(stream.memory.order, Some(2_000_000));
}

#[test]
fn only_a_table_without_stamps_takes_another_key_from_its_source() {
    let value = event("c", Value::Null, json!({"id": 1, "shard": 2})).to_string();
    let keyed = |key: &'static str| Message {
        key: Some(key.as_bytes()),
        ..message(value.as_bytes())
    };
    let mut stream = Stream::new(InputKind::Debezium);
    stream.rows_of(&keyed(r#"{"id":1}"#));
    let mut stream = stream.restart(Settings::new(InputKind::Debezium));
    assert!(matches!(
        stream.send(&keyed(r#"{"id":1,"shard":2}"#)),
        Err(NormalizeError::Incompatible(_))
    ));

    // Release 0.1.0 wrote no `meta_order`.
    let table = std::sync::Arc::make_mut(stream.tables.values_mut().next().unwrap());
    assert_eq!(table.schema.record.fields.pop().unwrap().name, "meta_order");
    let mut stream = stream.restart(Settings::new(InputKind::Debezium));
    stream.rows_of(&keyed(r#"{"id":1,"shard":2}"#));
    assert_eq!(stream.table().key, ["id", "shard"]);
}

#[test]
fn a_row_without_the_key_is_rejected() {
    let mut stream = Stream::with(Settings {
        key: vec!["a".into(), "b".into()],
        ..Settings::new(InputKind::Records)
    });
    assert!(
        stream
            .rejection(json!({"c": 1}))
            .detail
            .contains("lacks a column of `key`")
    );
    stream.rows(json!({"a": 1, "b": 2}));
    stream.rows(json!({"a": 1}));
    stream.rows(json!({"a": 1, "b": 2, "c": 3}));
    assert!(
        stream
            .rejection(json!({"c": 1}))
            .detail
            .contains("lacks the key column a")
    );
}
