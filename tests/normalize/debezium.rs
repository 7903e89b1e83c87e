//! Debezium's events, from each connector and in each of its modes.

use lakefeed::testing::InputKind;
use lakefeed::testing::Message;
use lakefeed::testing::PartitionMemory;
use lakefeed::testing::Reason;
use lakefeed::testing::Settings;
use lakefeed::testing::Skipped;
use serde_json::{Value, json};

use crate::stream::{
    Stream, assert_rows, decimal_field, event, field, message, source, typed_insert, zone,
};

#[test]
fn semantic_types() {
    let time = |name: &str, ty, value: Value, wanted: Value| {
        (
            field("a", ty, &format!("io.debezium.time.{name}")),
            value,
            wanted,
        )
    };
    let with = |mut field: Value, key: &str, value: &str| {
        field["parameters"] = json!({key: value});
        field
    };
    let bits = |length| {
        with(
            field("a", "bytes", "io.debezium.data.Bits"),
            "length",
            length,
        )
    };
    let cases = [
        time("Date", "int32", json!(-1), json!("1969-12-31")),
        time("Date", "int32", json!(2_146_033_979), json!("9999-12-31")),
        time("Date", "int32", json!(-2_147_472_691), json!("0001-01-01")),
        time(
            "IsoDate",
            "string",
            json!("+5877611-06-21Z"),
            json!("9999-12-31"),
        ),
        time(
            "MicroTime",
            "int64",
            json!(-3_020_399_000_000_i64),
            json!("-838:59:59"),
        ),
        time("NanoTime", "int64", json!(1_999), json!("00:00:00.000001")),
        time("IsoTime", "string", json!("10:15:30Z"), json!("10:15:30")),
        time(
            "ZonedTime",
            "string",
            json!("10:15:30Z"),
            json!("10:15:30Z"),
        ),
        time(
            "Timestamp",
            "int64",
            json!(9_223_372_036_825_200_000_i64),
            json!("9999-12-31T23:59:59.999Z"),
        ),
        time(
            "MicroTimestamp",
            "int64",
            json!(i64::MIN),
            json!("0001-01-01T00:00:00.000000Z"),
        ),
        time(
            "IsoTimestamp",
            "string",
            json!("2024-03-01T10:15:30Z"),
            json!("2024-03-01T09:15:30.000000Z"),
        ),
        time(
            "ZonedTimestamp",
            "string",
            json!("2024-03-01T10:15:30Z"),
            json!("2024-03-01T10:15:30.000000Z"),
        ),
        time(
            "StructuredDate",
            "struct",
            json!({"year": 2024, "month": 3, "day": 1}),
            json!("2024-03-01"),
        ),
        time(
            "StructuredTime",
            "struct",
            json!({"hour": 10, "minute": 1, "second": 2, "nanos": 5000}),
            json!("10:01:02.000005"),
        ),
        time(
            "StructuredTimestamp",
            "struct",
            json!({"year": 2024, "month": 3, "day": 1, "hour": 1}),
            json!("2024-03-01T00:00:00.000000Z"),
        ),
        time(
            "StructuredZonedTimestamp",
            "struct",
            json!({"specialValue": "POSITIVE_INFINITY"}),
            json!("9999-12-31T23:59:59.999999Z"),
        ),
        time(
            "StructuredDuration",
            "struct",
            json!({"days": -2, "seconds": 4, "nanos": 500_000_000}),
            json!("P0Y0M-2DT0H0M4.5S"),
        ),
        time(
            "MicroDuration",
            "int64",
            json!(90_000_000),
            json!("PT1M30S"),
        ),
        time("Year", "int32", json!(2024), json!(2024)),
        (bits("10"), json!("AQI="), json!(513)),
        (
            bits("64"),
            json!("//////////8="),
            json!("18446744073709551615"),
        ),
        (bits("2147483647"), json!("AQI="), json!("AgE=")),
        (
            with(
                field("a", "int64", ""),
                "__debezium.source.column.type",
                "BIGINT UNSIGNED",
            ),
            json!(-1),
            json!("18446744073709551615"),
        ),
        (decimal_field("a", 3, -2), json!("/w=="), json!("-100")),
        (decimal_field("a", 2, 4), json!("AQ=="), json!("0.0001")),
        (
            decimal_field("a", 65, 1),
            json!("/wAAAAAAAAAAAAAAAAAAAAA="),
            json!("-34028236692093846346337460743176821145.6"),
        ),
        (field("a", "float", ""), json!("NaN"), json!("NaN")),
        (
            json!({"field": "a", "type": "map", "keys": {"type": "string"}, "values": {"type": "string"}}),
            json!({"k": null}),
            json!({"k": null}),
        ),
        (
            json!({"field": "a", "type": "map", "keys": {"type": "int16"}, "values": {"type": "double"}}),
            json!([[1, 0.5]]),
            json!([{"key": 1, "value": 0.5}]),
        ),
    ];
    for (field, value, wanted) in cases {
        let mut stream = Stream::with(Settings {
            source_time_zone: zone("Europe/Berlin"),
            ..Settings::new(InputKind::Debezium)
        });
        stream.gives(
            typed_insert(json!([field]), json!({"a": value})),
            json!({"a": wanted}),
        );
    }
}

#[test]
fn a_variable_scale_decimal_needs_no_schema() {
    Stream::new(InputKind::Debezium).gives(
        event(
            "c",
            Value::Null,
            json!({"a": {"scale": 2, "value": "+DE="}}),
        ),
        json!({"a": "-19.99"}),
    );
}

#[test]
fn every_form_of_the_placeholder_is_missing() {
    let text = "__debezium_unavailable_value";
    let forms = [
        json!(text),
        json!("X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="),
        json!(hex::encode(text)),
        json!([text]),
        json!(text.as_bytes()),
        json!(["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]),
        json!({text: text}),
        json!(json!({text: text}).to_string()),
    ];
    let mut stream = Stream::new(InputKind::Debezium);
    for form in forms {
        stream.gives(
            event("u", Value::Null, json!({"id": 1, "a": form})),
            json!({"a": null, "meta_missing": "a"}),
        );
    }
    let mut stream = Stream::with(Settings {
        unavailable_value: Some("gone".into()),
        ..Settings::new(InputKind::Debezium)
    });
    stream.gives(
        event("u", Value::Null, json!({"a": "gone", "b": text})),
        json!({"b": text, "meta_missing": "a"}),
    );
}

#[test]
fn positions_sort_in_source_order() {
    let in_order = [
        json!([{"lsn": 99}, {"lsn": 500, "sequence": "[\"100\",\"500\"]"}, {"lsn": 200, "sequence": "[\"600\",\"200\"]"}, {"lsn": 1000, "sequence": "[null,\"1000\"]"}]),
        json!([{"file": "bin.999999", "pos": 99, "row": 9}, {"file": "bin.999999", "pos": 99, "row": 10}, {"file": "bin.999999", "pos": 100}, {"file": "bin.1000000", "pos": 4}]),
        json!([{"commit_lsn": "00000027:0000075a:0005"}, {"commit_lsn": "00000027:0000075a:0005", "change_lsn": "00000027:0000075a:0003", "event_serial_no": 2},
            {"commit_lsn": "00000027:0000075a:0005", "change_lsn": "00000027:0000075a:0003", "event_serial_no": 10}, {"commit_lsn": "00000027:0000075B:0001", "change_lsn": "00000027:00000001:0001"}]),
        json!([{"scn": "9"}, {"scn": "98", "commit_scn": "99"}, {"scn": "50", "commit_scn": "100"}]),
        json!([{"ts_ms": 1000, "ord": 9}, {"ts_ms": 1000, "ord": 10}, {"ts_ms": 2000, "ord": 1}]),
    ];
    for sources in in_order {
        let mut stream = Stream::new(InputKind::Debezium);
        let position = |source| {
            stream.rows(json!({"op": "c", "after": {}, "source": source}))[0]["meta_position"]
                .as_str()
                .unwrap()
                .to_owned()
        };
        let positions: Vec<_> = sources.as_array().unwrap().iter().map(position).collect();
        assert!(positions.is_sorted_by(|a, b| a < b), "{positions:?}");
    }
}

#[test]
fn messages_without_a_row_are_told_apart() {
    let mut stream = Stream::new(InputKind::Debezium);
    for (value, why) in [
        (json!({"ts_ms": 1}), Skipped::Heartbeat),
        (
            json!({"status": "END", "id": "7:1", "event_count": 2}),
            Skipped::Transaction,
        ),
        (
            json!({"source": source(), "ddl": "DROP TABLE t", "tableChanges": []}),
            Skipped::SchemaChange,
        ),
        (
            json!({"source": source(), "op": "m", "message": {"prefix": "p"}}),
            Skipped::Other,
        ),
    ] {
        assert_eq!((stream.rows(value).len(), stream.skipped), (0, Some(why)));
    }
    assert_eq!(
        stream.rejection(json!({"id": 1, "op": "c"})).reason,
        Reason::Envelope
    );
    stream.rows(event("c", Value::Null, json!({"id": 1})));
    stream.gives(
        event("t", Value::Null, Value::Null),
        json!({"id": null, "meta_op": "truncate", "meta_missing": null}),
    );
}

fn keyed(stream: &mut Stream, key: &str, value: Option<Value>) -> Vec<Value> {
    let value = value.map(|value| value.to_string());
    stream.rows_of(&Message {
        key: Some(key.as_bytes()),
        value: value.as_deref().map(str::as_bytes),
        ..message(b"")
    })
}

#[test]
fn a_tombstone_deletes_unless_the_previous_message_did() {
    let mut stream = Stream::new(InputKind::Debezium);
    keyed(
        &mut stream,
        r#"{"id":1}"#,
        Some(event("d", json!({"id": 1, "n": 5}), Value::Null)),
    );
    assert_eq!(stream.table().key, ["id"]);
    let mut stream = stream.restart(Settings::new(InputKind::Debezium));
    assert_rows(&keyed(&mut stream, r#"{"id":1}"#, None), json!([]));
    let deleted = json!([{"id": 2, "meta_op": "delete", "meta_missing": "n", "meta_time": "2023-11-14T22:13:20.000Z"}]);
    assert_rows(&keyed(&mut stream, r#"{"id":2}"#, None), deleted.clone());
    stream.memory = PartitionMemory::default();
    assert_rows(&keyed(&mut stream, "2", None), deleted);
    assert_eq!(stream.tables.len(), 1);
}

#[test]
fn a_delete_without_an_old_row_takes_its_key_from_kafka() {
    let mut stream = Stream::new(InputKind::Debezium);
    let delete = event("d", Value::Null, Value::Null);
    assert_rows(
        &keyed(&mut stream, r#"{"id":7}"#, Some(delete.clone())),
        json!([{"id": 7, "meta_op": "delete"}]),
    );
    assert!(stream.rejection(delete).detail.contains("REPLICA IDENTITY"));
}

#[test]
fn flattened_rows_keep_their_operation() {
    let mut stream = Stream::new(InputKind::Records);
    let row = json!({"id": 7, "__op": "u", "__deleted": "false", "__source_ts_ms": 1000, "__lsn": 9, "__other": 1});
    stream.gives(
        row,
        json!({"meta_op": "update", "meta_time": "1970-01-01T00:00:01.000Z", "__other": 1}),
    );
    stream.gives(
        json!({"id": 7, "__deleted": "true"}),
        json!({"meta_op": "delete"}),
    );
    assert_eq!(stream.types(), ["id long", "__other long"]);
    assert_rows(
        &keyed(&mut stream, r#"{"id":8}"#, None),
        json!([{"id": 8, "meta_op": "delete"}]),
    );
}

#[test]
fn mongodb_documents_become_columns() {
    let mut stream = Stream::new(InputKind::Debezium);
    let key = json!({"id": r#"{"$oid": "67ab"}"#}).to_string();
    let change = |op: &str, member: &str, value: Value| {
        Some(
            json!({"op": op, member: value, "source": {"connector": "mongodb", "db": "d", "collection": "c", "ts_ms": 1000, "ord": 1}}),
        )
    };
    let document = json!({"_id": {"$oid": "67ab"}, "n": {"$numberLong": "5"}, "at": {"$date": 1}, "sum": {"$numberDecimal": "1.10"}, "tags": ["a"]});
    assert_rows(
        &keyed(
            &mut stream,
            &key,
            change("c", "after", json!(document.to_string())),
        ),
        json!([{"_id": "67ab", "n": 5, "at": "1970-01-01T00:00:00.001Z", "sum": "1.10", "tags": r#"["a"]"#}]),
    );
    assert_rows(
        &keyed(
            &mut stream,
            &key,
            change("u", "after", json!(r#"{"_id":{"$oid":"67ab"}}"#)),
        ),
        json!([{"n": null, "meta_missing": null}]),
    );
    let description = json!({"updatedFields": r#"{"n":6}"#, "removedFields": ["at"]});
    assert_rows(
        &keyed(
            &mut stream,
            &key,
            change("u", "updateDescription", description),
        ),
        json!([{"_id": "67ab", "n": 6, "meta_missing": "sum,tags"}]),
    );
    assert_rows(
        &keyed(&mut stream, &key, None),
        json!([{"_id": "67ab", "meta_op": "delete"}]),
    );
    assert_rows(
        &keyed(&mut stream, &key, change("d", "before", Value::Null)),
        json!([{"_id": "67ab", "meta_op": "delete"}]),
    );
}
