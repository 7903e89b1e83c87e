//! Qlik Replicate, GoldenGate, Maxwell and Canal.

use apache_avro::types::Value as Avro;
use lakefeed::testing::InputKind;
use lakefeed::testing::Message;
use lakefeed::testing::Reason;
use lakefeed::testing::Settings;
use lakefeed::testing::Skipped;
use lakefeed::testing::put_bytes;
use lakefeed::testing::put_long;
use serde_json::{Value, json};

use crate::stream::{Stream, assert_rows, datum, json_datum, message, zone};

/// `columns` are name, type, precision and scale; the first is the key.
pub fn qlik_metadata(columns: &[(&str, &str, i32, i32)], data_schema: &Value) -> Value {
    let describe = |(index, (name, ty, precision, scale)): (usize, &(&str, &str, i32, i32))| {
        let column = json!({"ordinal": index + 1, "type": ty, "precision": precision, "scale": scale, "primaryKeyPosition": i32::from(index == 0)});
        ((*name).to_owned(), column)
    };
    let columns: serde_json::Map<_, _> = columns.iter().enumerate().map(describe).collect();
    json!({"schemaId": "AB", "lineage": {"schema": "SHOP", "table": "CART"}, "tableStructure": {"tableColumns": columns}, "dataSchema": data_schema.to_string()})
}

pub fn qlik_envelope(kind: &str, schema: Option<&Value>, body: &[u8]) -> Vec<u8> {
    let mut bytes = b"atMSG".to_vec();
    put_bytes(&mut bytes, kind.as_bytes());
    put_long(&mut bytes, 0);
    for text in [Some("AB".to_owned()), schema.map(Value::to_string)] {
        put_long(&mut bytes, text.is_some().into());
        text.inspect(|text| put_bytes(&mut bytes, text.as_bytes()));
    }
    put_bytes(&mut bytes, body);
    bytes
}

pub fn record(name: &str, fields: &[(&str, Value)]) -> Value {
    let fields: Vec<_> = fields
        .iter()
        .map(|(name, ty)| json!({"name": name, "type": ty}))
        .collect();
    json!({"type": "record", "name": name, "fields": fields})
}

/// The Avro schema of any JSON value made of objects, text and integers.
fn schema_of(name: &str, value: &Value) -> Value {
    match value {
        Value::Object(members) => record(
            name,
            &members
                .iter()
                .map(|(key, value)| (key.as_str(), schema_of(key, value)))
                .collect::<Vec<_>>(),
        ),
        Value::String(_) => json!("string"),
        _ => json!("int"),
    }
}

#[test]
fn qlik_avro_is_read_with_metadata_that_outlives_the_process() {
    let data = record(
        "Data",
        &[
            ("ID", json!("int")),
            ("AMT", json!(["null", "string"])),
            ("NOTE", json!(["null", "string"])),
        ],
    );
    let headers = record(
        "Headers",
        &[
            (
                "operation",
                json!({"type": "enum", "name": "Op", "symbols": ["INSERT", "UPDATE"]}),
            ),
            ("columnMask", json!("bytes")),
        ],
    );
    let schema = record("DataRecord", &[("data", data), ("headers", headers)]);
    let metadata = qlik_metadata(
        &[
            ("ID", "INT4", 0, 0),
            ("AMT", "NUMERIC", 9, 2),
            ("NOTE", "STRING", 0, 0),
        ],
        &schema,
    );
    let metadata_schema = schema_of("Metadata", &metadata);
    let mut stream = Stream::new(InputKind::Qlik);
    stream.rows_of(&message(&qlik_envelope(
        "MD",
        Some(&metadata_schema),
        &json_datum(&metadata_schema, metadata),
    )));
    assert_eq!(stream.skipped, Some(Skipped::SchemaChange));

    let mut stream = stream.restart(Settings::new(InputKind::Qlik));
    let data = Avro::try_from(json!({"ID": 7, "AMT": "19.9", "NOTE": null})).unwrap();
    let headers = Avro::Record(vec![
        ("operation".into(), "UPDATE".into()),
        ("columnMask".into(), Avro::Bytes(vec![3])),
    ]);
    let body = datum(
        &schema,
        Avro::Record(vec![("data".into(), data), ("headers".into(), headers)]),
    );
    assert_rows(
        &stream.rows_of(&message(&qlik_envelope("DT", None, &body))),
        json!([{"ID": 7, "AMT": "19.90", "meta_missing": "NOTE"}]),
    );
    assert_eq!(
        (stream.table().name.as_str(), &stream.table().key),
        ("shop_cart", &vec!["ID".to_owned()])
    );
}

#[test]
fn qlik_json_without_an_envelope_finds_its_metadata() {
    for topic in ["shop.cart", "unrelated"] {
        let mut stream = Stream::new(InputKind::Qlik);
        stream.rows(qlik_metadata(
            &[("ID", "INT4", 0, 0), ("RAW", "BYTES", 0, 0)],
            &Value::Null,
        ));
        let update = json!({"data": {"ID": 8, "RAW": "00FF41"}, "beforeData": {"ID": 7, "RAW": null}, "headers": {"operation": "UPDATE"}});
        assert_rows(
            &stream.rows_of(&Message {
                topic: Some(topic),
                ..message(update.to_string().as_bytes())
            }),
            json!([{"ID": 7, "meta_op": "delete"}, {"ID": 8, "RAW": "AP9B", "meta_op": "insert"}]),
        );
    }
}

#[test]
fn qlik_masks_run_past_one_byte() {
    let data: serde_json::Map<_, _> = (1..=17).map(|n| (format!("C{n}"), Value::Null)).collect();
    let missing = "C2,C4,C5,C6,C7,C8,C9,C11,C12,C13,C14,C15,C16,C17";
    Stream::new(InputKind::Qlik).gives(
        json!({"data": data, "headers": {"operation": "UPDATE", "columnMask": "0502"}}),
        json!({"meta_missing": missing}),
    );
}

#[test]
fn qlik_sections_may_be_flattened() {
    for flat in [
        json!({"data": {"ID": 7}, "headers_operation": "DELETE", "headers_changeSequence": "42"}),
        json!({"data_ID": 7, "beforeData_ID": null, "headers_operation": "DELETE", "headers_changeSequence": "42"}),
        json!({"ID": 7, "operation": "DELETE", "changeSequence": "42"}),
    ] {
        let mut stream = Stream::new(InputKind::Qlik);
        stream.gives(
            flat,
            json!({"ID": 7, "meta_op": "delete", "meta_position": "42"}),
        );
        assert_eq!(stream.types(), ["ID long"]);
    }
}

#[test]
fn one_goldengate_message_may_hold_a_transaction_over_several_tables() {
    let mut stream = Stream::with(Settings {
        source_time_zone: zone("+02:00"),
        ..Settings::new(InputKind::GoldenGate)
    });
    let transaction = [
        json!({"table": "S.A", "op_type": "I", "op_ts": "2024-03-01 10:15:30.000412", "pos": "47", "after": {"ID": 1}}),
        json!({"table": "PDB.S.B", "op_type": "D", "pos": "00000000000000000048", "ID": 2}),
        json!({"table": "S.A", "op_type": "T"}),
    ];
    let text = transaction.map(|operation| operation.to_string()).concat();
    assert_rows(
        &stream.rows(&text),
        json!([
            {"ID": 1, "meta_time": "2024-03-01T08:15:30.000Z", "meta_position": "00000000000000000047", "meta_row": 0},
            {"ID": 2, "meta_op": "delete", "meta_row": 1},
            {"meta_op": "truncate", "meta_row": 2},
        ]),
    );
    assert_eq!(stream.tables["pdb_s_b"].schema.source_fields().len(), 1);
    assert_eq!(stream.rejection(text + "{").reason, Reason::Malformed);
}

#[test]
fn a_new_key_inherits_what_a_compressed_update_leaves_out() {
    let update = json!({"table": "S.A", "op_type": "U", "primary_keys": ["ID"], "before": {"ID": 1, "A": "x"}, "after": {"ID": 2}});
    assert_rows(
        &Stream::new(InputKind::GoldenGate).rows(update),
        json!([{"ID": 1, "meta_op": "delete"}, {"ID": 2, "A": "x", "meta_missing": null}]),
    );
}

#[test]
fn maxwell_overlays_old_values() {
    let mut stream = Stream::new(InputKind::Maxwell);
    let mut send = |data: Value, old: Value| {
        let value =
            json!({"database": "d", "table": "t", "type": "update", "ts": 1, "data": data, "old": old}).to_string();
        stream.rows_of(&Message {
            key: Some(br#"{"database":"d","table":"t","pk.id":1}"#),
            ..message(value.as_bytes())
        })
    };
    assert_rows(
        &send(json!({"Id": 2, "a": "x"}), json!({"Id": 1})),
        json!([{"Id": 1, "a": "x", "meta_op": "delete"}, {"Id": 2, "a": "x", "meta_op": "insert"}]),
    );
    assert_rows(
        &send(json!({"Id": 2}), json!({"a": "x"})),
        json!([{"a": null, "meta_missing": null, "meta_op": "update"}]),
    );
}

#[test]
fn canal_types_come_from_the_declarations() {
    let cases = [
        (
            "INT UNSIGNED ZEROFILL",
            "4294967295",
            json!(4_294_967_295_u32),
        ),
        (
            "bigint(20) unsigned",
            "18446744073709551615",
            json!("18446744073709551615"),
        ),
        ("bit(1)", "1", json!(true)),
        ("enum('a,b','it''s')", "2", json!("it's")),
        ("enum('a')", "0", json!("")),
        ("set('x','y','z')", "5", json!("x,z")),
        ("time(1)", "-838:59:59.0", json!("-838:59:59")),
        (
            "datetime(6)",
            "2024-03-01 10:15:30.000001",
            json!("2024-03-01T10:15:30.000001Z"),
        ),
        ("date", "0000-00-00", Value::Null),
    ];
    let insert = |ty, value| json!({"database": "d", "table": "t", "type": "INSERT", "mysqlType": {"a": ty}, "data": [{"a": value}]});
    for (ty, value, wanted) in cases {
        Stream::new(InputKind::Canal).gives(insert(ty, value), json!({"a": wanted}));
    }
    assert_eq!(
        Stream::new(InputKind::Canal)
            .rejection(insert("datetime(3)", "2024-03-01 10:15:30.000001"))
            .column
            .unwrap(),
        "a"
    );
}

#[test]
fn canal_pairs_each_row_with_its_old_values_and_truncates() {
    let mut stream = Stream::new(InputKind::Canal);
    let update = json!({"database": "d", "table": "t", "type": "UPDATE", "pkNames": ["id"], "data": [{"id": "1"}, {"id": "3"}], "old": [{"id": "1"}, {"id": "2"}]});
    assert_rows(
        &stream.rows(update),
        json!([{"meta_op": "update"}, {"id": "2", "meta_op": "delete"}, {"id": "3", "meta_op": "insert", "meta_row": 2}]),
    );
    stream.gives(
        json!({"database": "d", "table": "t", "type": "TRUNCATE", "isDdl": true}),
        json!({"meta_op": "truncate"}),
    );
    assert_rows(
        &stream.rows(json!({"type": "ALTER", "isDdl": true})),
        json!([]),
    );
}

#[test]
fn a_delete_must_name_its_row() {
    let mut stream = Stream::new(InputKind::GoldenGate);
    stream.rows(
        json!({"table": "S.T", "op_type": "I", "primary_keys": ["ID"], "after": {"ID": 1, "A": 2}}),
    );
    for before in [Value::Null, json!({"A": 2})] {
        assert_eq!(
            stream
                .rejection(json!({"table": "S.T", "op_type": "D", "csn": "5", "before": before}))
                .reason,
            Reason::Envelope
        );
    }
    stream.gives(
        r#"{"table":"S.T","op_type":"U","before":{"ID":1.0},"after":{"ID":1.00}}"#,
        json!({"meta_op": "update"}),
    );
}

#[test]
fn the_time_of_a_change_is_read_or_refused() {
    let insert =
        |time: Value| json!({"table": "t", "type": "insert", "ts": time, "data": {"a": 1}});
    let mut stream = Stream::new(InputKind::Maxwell);
    stream.gives(
        insert(json!(1.5)),
        json!({"meta_time": "1970-01-01T00:00:01.500Z"}),
    );
    for time in [json!("soon"), json!(1_709_288_130_000_i64)] {
        assert_eq!(stream.rejection(insert(time)).reason, Reason::Envelope);
    }
}

#[test]
fn of_two_qlik_metadata_documents_in_one_message_the_later_counts() {
    let metadata = |ty: &str| json!({"lineage": {"schema": "s", "table": "t"}, "tableStructure": {"tableColumns": {"a": {"ordinal": 1, "type": ty}}}});
    let mut stream = Stream::new(InputKind::Qlik);
    assert!(
        stream
            .rows(format!("{}{}", metadata("INT4"), metadata("STRING")))
            .is_empty()
    );
    assert!(stream.metadata["table-s.t"].json.contains("STRING"));
    assert!(stream.rows(metadata("INT4")).is_empty());
    assert!(stream.metadata["table-s.t"].json.contains("INT4"));
}
