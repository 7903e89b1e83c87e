//! Changes in other forms than a producer's usual one: wrapped, dumped, or sent by a tool that imitates it.

use lakefeed::testing::InputKind;
use lakefeed::testing::Message;
use lakefeed::testing::Reason;
use lakefeed::testing::SchemaText;
use lakefeed::testing::Settings;
use serde_json::{Value, json};

use crate::other_producers::record;
use crate::stream::{
    HeaderList, Stream, assert_rows, batch_schema, datum, decimal_field, entry, event, feed, field,
    framed, json_datum, message, typed_insert,
};

fn cloud_event(op: &str, data: Value) -> Value {
    json!({
        "specversion": "1.0", "source": "/debezium/sqlserver/erp", "time": "2025-06-01T08:00:00.250Z", "iodebeziumop": op,
        "iodebeziumconnector": "sqlserver", "iodebeziumdb": "erp", "iodebeziumschema": "dbo", "iodebeziumtable": "bins",
        "iodebeziumcommitlsn": "0a:01", "iodebeziumchangelsn": "0a:00", "iodebeziumeventserialno": "2", "data": data,
    })
}

#[test]
fn a_structured_cloud_event_is_read_with_each_kind_of_data() {
    let sides =
        json!([{"type": "struct", "field": "before", "fields": [decimal_field("sum", 5, 2)]}]);
    let with_schema = json!({"schema": {"type": "struct", "fields": sides}, "payload": {"before": {"sum": "AMg="}}});
    let decimal = json!({"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2});
    let schema = record("Data", &[("before", record("Value", &[("sum", decimal)]))]);
    let avro = framed(1, &[4, 0, 200]);
    let base64 = json!(base64_simd::STANDARD.encode_to_string(&avro));
    let wanted = json!({"sum": "2.00", "meta_op": "delete", "meta_time": "2025-06-01T08:00:00.250Z", "meta_position": "0a:01-0a:00-0000000002"});
    for data in [
        json!({"before": {"sum": "2.00"}}),
        json!(with_schema.to_string()),
        with_schema,
        base64,
    ] {
        let mut stream = Stream::new(InputKind::Debezium);
        stream.register(1, &schema);
        for _ in 0..2 {
            stream.gives(cloud_event("d", data.clone()), wanted.clone());
        }
        assert_eq!(stream.table().name, "erp_dbo_bins");
    }

    let mut stream = Stream::new(InputKind::Debezium);
    let text = || json!("string");
    stream.register(1, &schema);
    stream.register(
        2,
        &record(
            "Event",
            &[
                ("specversion", text()),
                ("iodebeziumop", text()),
                ("data", json!("bytes")),
            ],
        ),
    );
    let event = framed(2, &[b"\x061.0\x02d\x10", &avro[..]].concat());
    assert_rows(
        &stream.rows_of(&message(&event)),
        json!([{"sum": "2.00", "meta_op": "delete"}]),
    );
}

#[test]
fn a_cloud_event_may_hold_a_document_a_whole_envelope_or_no_operation() {
    let mut stream = Stream::new(InputKind::Debezium);
    stream.gives(
        cloud_event("r", json!({"after": r#"{"_id":{"$oid":"ab"}}"#})),
        json!({"_id": "ab", "meta_op": "snapshot"}),
    );
    stream.gives(
        cloud_event("t", json!({"before": null, "after": null})),
        json!({"meta_op": "truncate"}),
    );
    let bare = |data| json!({"specversion": "1.0", "data": data});
    stream.gives(
        bare(event("u", Value::Null, json!({"id": 1}))),
        json!({"id": 1, "meta_op": "update"}),
    );
    stream.gives(
        bare(json!({"before": null, "after": {"id": 1}})),
        json!({"meta_op": "upsert"}),
    );
    stream.gives(
        bare(json!({"before": {"id": 1}, "after": null})),
        json!({"meta_op": "delete"}),
    );
    assert!(
        stream
            .rejection(bare(json!({})))
            .detail
            .contains("extension.attributes.enable")
    );
}

#[test]
fn a_binary_cloud_event_has_its_attributes_in_headers() {
    let headers = HeaderList(&[
        ("ce_specversion", b"1.0"),
        ("ce_iodebeziumop", b"d"),
        ("ce_iodebeziumtable", b"bins"),
        ("ce_iodebeziumtsms", b"2500"),
    ]);
    let mut stream = Stream::new(InputKind::Debezium);
    let event = Message {
        headers: Some(&headers),
        key: Some(br#"{"id":4}"#),
        ..message(br#"{"before":null,"after":null}"#)
    };
    assert_rows(
        &stream.rows_of(&event),
        json!([{"id": 4, "meta_op": "delete", "meta_time": "1970-01-01T00:00:02.500Z"}]),
    );
    assert_eq!(
        (stream.table().name.as_str(), &stream.table().key[..]),
        ("bins", &["id".into()][..])
    );
}

#[test]
fn avros_json_loses_the_names_of_its_branches() {
    let row = json!({
        "id": 1, "on": {"boolean": true}, "ratio": {"double": "NaN"}, "raw": {"bytes": "\u{0}\u{ff}"},
        "tags": {"array": [{"string": "a"}, null]}, "pairs": {"map": {"string": {"string": "b"}}},
        "sum": {"io.debezium.data.VariableScaleDecimal": {"scale": 1, "value": "\u{0}\u{c8}"}},
        "big": {"string": "__debezium_unavailable_value"},
    });
    let source = json!({"table": "t", "ts_ms": 1000, "lsn": {"long": 5}});
    let mut stream = Stream::new(InputKind::Debezium);
    stream.gives(
        json!({"before": null, "after": {"pg.public.t.Value": row}, "source": source, "op": "u"}),
        json!({"id": 1, "on": true, "ratio": "NaN", "raw": "AP8=", "tags": r#"["a",null]"#, "pairs": r#"{"string":"b"}"#,
               "sum": "20.0", "meta_missing": "big", "meta_position": "00000000000000000005-00000000000000000005"}),
    );
    let delete = json!({"before": {"pg.public.t.Value": {"id": 1}}, "after": null, "source": source, "op": "d"});
    stream.gives(delete, json!({"id": 1, "meta_op": "delete"}));

    let document = json!({"after": {"string": r#"{"_id":3}"#}, "source": source, "op": "c", "ts_ms": {"long": 1}});
    Stream::new(InputKind::Debezium).gives(document, json!({"_id": 3}));
    let flattened = json!({"id": 1, "n": {"int": 2}, "__deleted": {"string": "true"}});
    Stream::new(InputKind::Records).gives(flattened, json!({"n": 2, "meta_op": "delete"}));
    let columns = json!({"ID": {"long": 1}, "ID_isMissing": false, "A": null, "A_isMissing": true});
    Stream::new(InputKind::GoldenGate).gives(
        json!({"op_type": "U", "after": {"S.columns": columns}}),
        json!({"ID": 1, "meta_missing": "A"}),
    );
    let qlik =
        json!({"data": {"ID": {"int": 1}}, "beforeData": null, "headers": {"operation": "INSERT"}});
    Stream::new(InputKind::Qlik).gives(qlik, json!({"ID": 1}));
}

#[test]
fn a_plain_record_is_avros_json_only_under_a_schema_that_says_so() {
    let value = json!({"n": {"int": 2}});
    Stream::new(InputKind::Records).gives(&value, json!({"n": r#"{"int":2}"#}));
    Stream::new(InputKind::Debezium).gives(
        event("c", Value::Null, value.clone()),
        json!({"n": r#"{"int":2}"#}),
    );
    let schema = batch_schema(json!([{"name": "n", "type": ["null", "int"]}]));
    Stream::with(Settings {
        schema,
        ..Settings::new(InputKind::Records)
    })
    .gives(&value, json!({"n": 2}));
}

#[test]
fn yugabytes_cells_are_values_and_a_null_one_is_not_sent() {
    let cell = |value: Value| json!({"value": value, "set": true});
    let declared = |name, ty, semantic| json!({"field": name, "type": "struct", "fields": [field("value", ty, semantic), field("set", "boolean", "")]});
    let fields = json!([
        declared("id", "int32", ""),
        declared("day", "int32", "io.debezium.time.Date"),
        declared("note", "string", "")
    ]);
    let mut stream = Stream::new(InputKind::Debezium);
    let key = json!({"id": cell(json!(1))}).to_string();
    let insert = typed_insert(
        fields,
        json!({"id": cell(json!(1)), "day": cell(json!(1)), "note": null}),
    )
    .to_string();
    assert_rows(
        &stream.rows_of(&Message {
            key: Some(key.as_bytes()),
            ..message(insert.as_bytes())
        }),
        json!([{"id": 1, "day": "1970-01-02", "note": null, "meta_missing": null}]),
    );
    assert_eq!(stream.types(), ["id int", "day date", "note string"]);
    let id = json!({"id": cell(json!(1)), "day": null, "note": cell(Value::Null)});
    stream.gives(
        event("u", id.clone(), id.clone()),
        json!({"meta_op": "update", "note": null, "meta_missing": "day"}),
    );
    stream.gives(
        event("d", id, Value::Null),
        json!({"id": 1, "meta_op": "delete"}),
    );
    let tombstone = Message {
        key: Some(key.as_bytes()),
        value: None,
        ..message(b"")
    };
    assert_rows(
        &stream.rows_of(&tombstone),
        json!([{"id": 1, "meta_op": "delete"}]),
    );
}

#[test]
fn an_outbox_event_is_json_in_a_string_or_in_bytes() {
    let text = r#"{"order":5}"#;
    let wrapped = |ty, payload: &str| json!({"schema": {"type": ty}, "payload": payload});
    let mut stream = Stream::new(InputKind::Records);
    for value in [
        json!(text),
        wrapped("string", text),
        wrapped("bytes", &base64_simd::STANDARD.encode_to_string(text)),
    ] {
        stream.gives(value, json!({"order": 5}));
    }
    stream.register(1, &json!("string"));
    assert_rows(
        &stream.rows_of(&message(&framed(1, &datum(&json!("string"), text)))),
        json!([{"order": 5}]),
    );
    assert_eq!(
        stream.rejection(json!("{not JSON")).reason,
        Reason::Malformed
    );
    assert_eq!(stream.rejection(json!("words")).reason, Reason::Envelope);
}

#[test]
fn a_flattened_row_may_have_its_time_in_any_unit() {
    for (name, count) in [
        ("__source_ts_us", 1_500_999_i64),
        ("__source_ts_ns", 1_500_999_999),
        ("__source_ts_ms", 1_500),
    ] {
        Stream::new(InputKind::Records).gives(
            json!({"__op": "c", "__ts_ms": 9_000, name: count}),
            json!({"meta_time": "1970-01-01T00:00:01.500Z"}),
        );
    }
    Stream::new(InputKind::Records).gives(
        json!({"__op": "c", "__ts_us": 7_000}),
        json!({"meta_time": "1970-01-01T00:00:00.007Z"}),
    );
    let without_operation = json!({"__source_ts_ms": 8});
    Stream::new(InputKind::Records).gives(
        without_operation,
        json!({"meta_time": "1970-01-01T00:00:00.008Z"}),
    );
}

#[test]
fn goldengates_flags_mean_not_sent_and_are_no_columns() {
    let columns = [
        ("ID", json!(["null", "long"])),
        ("ID_isMissing", json!("boolean")),
        ("A", json!(["null", "string"])),
        ("A_isMissing", json!("boolean")),
    ];
    let sides = [
        ("before", json!(["null", record("columns", &columns)])),
        ("after", json!(["null", "columns"])),
    ];
    let head = [
        ("op_type", json!("string")),
        ("primary_keys", json!({"type": "array", "items": "string"})),
    ];
    let schemas = [
        record("Op", &[&head[..], &sides].concat()),
        record("Row", &[&head[..], &columns].concat()),
    ];
    let mut stream = Stream::new(InputKind::GoldenGate);
    (0..)
        .zip(&schemas)
        .for_each(|(index, schema)| stream.register(index + 1, schema));
    let mut rows = |index: usize, op, mut value: Value| {
        (value["op_type"], value["primary_keys"]) = (json!(op), json!(["ID"]));
        stream.rows_of(&message(&framed(
            index as u32 + 1,
            &json_datum(&schemas[index], value),
        )))
    };
    let image = |id, a: Option<&str>| json!({"ID": id, "ID_isMissing": false, "A": a, "A_isMissing": a.is_none()});
    assert_rows(
        &rows(0, "T", json!({"before": null, "after": null})),
        json!([{"meta_op": "truncate"}]),
    );
    assert_rows(
        &rows(0, "D", json!({"before": image(1, None), "after": null})),
        json!([{"ID": 1, "meta_missing": "A"}]),
    );
    assert_rows(
        &rows(
            0,
            "U",
            json!({"before": image(1, Some("x")), "after": image(2, None)}),
        ),
        json!([{"ID": 1, "meta_op": "delete"}, {"ID": 2, "A": "x"}]),
    );
    assert_rows(
        &rows(1, "U", image(3, None)),
        json!([{"ID": 3, "meta_missing": "A"}]),
    );
    assert_eq!(stream.types(), ["ID long", "A string"]);

    let sorted = json!({"A": null, "AB": null, "AB_isMissing": false, "A_isMissing": true});
    Stream::new(InputKind::GoldenGate).gives(
        json!({"op_type": "U", "after": sorted}),
        json!({"meta_missing": "A"}),
    );
    let column = json!({"Part_isMissing": true});
    Stream::new(InputKind::GoldenGate).gives(json!({"op_type": "U", "after": column}), column);
}

#[test]
fn ticdc_leaves_sizes_out_and_may_send_a_key_alone() {
    let change = |id, op, ty, value, tidb| json!({"id": id, "table": "t", "type": op, "mysqlType": {"a": ty}, "data": [{"a": value}], "_tidb": tidb});
    for (id, ty, value, wanted) in [
        (
            0,
            "timestamp",
            "2025-06-01 08:00:00",
            json!("2025-06-01T08:00:00.000000Z"),
        ),
        (
            5,
            "timestamp",
            "2025-06-01 08:00:00",
            json!("2025-06-01T08:00:00.000Z"),
        ),
        (
            5,
            "DATETIME",
            "2025-06-01 08:00:00.0001",
            json!("2025-06-01T08:00:00.000100Z"),
        ),
        (0, "bit", "1", json!(1)),
        (0, "bit", "300", json!(300)),
    ] {
        Stream::new(InputKind::Canal).gives(
            change(id, "INSERT", ty, value, Value::Null),
            json!({"a": wanted}),
        );
    }
    let mut stream = Stream::new(InputKind::Canal);
    for mark in [
        json!({"onlyHandleKey": true}),
        json!({"claimCheckLocation": "file:///large/1.json"}),
    ] {
        assert!(
            stream
                .rejection(change(0, "INSERT", "int", "1", mark.clone()))
                .detail
                .contains("only its key")
        );
        stream.gives(
            change(0, "DELETE", "int", "1", mark),
            json!({"a": 1, "meta_op": "delete"}),
        );
    }
}

#[test]
fn a_nested_delta_keeps_what_tells_its_removed_members() {
    let members = json!([{"@id": "Lines(1)", "@removed": {}}, {"@odata.context": "#Lines/$deletedEntity", "id": "Lines(2)"}, {"No": 3}]);
    Stream::new(InputKind::OData).gives(
        json!({"No": 1, "Lines@delta": members, "Head": {"Notes@odata.delta": members}}),
        json!({"Lines_delta": members.to_string(), "Head": json!({"Notes@odata.delta": members}).to_string()}),
    );
    let link = r#"<link rel="related/Lines"><m:inline><feed><at:deleted-entry ref="Lines(1)"/></feed></m:inline></link>"#;
    Stream::new(InputKind::OData).gives(
        feed(&entry("").replace("<content>", &format!("{link}<content>"))),
        json!({"Lines": r#"[{"@id":"Lines(1)","@removed":{}}]"#}),
    );
}

#[test]
fn the_id_of_a_deleted_entity_may_be_its_bare_key() {
    let mut stream = Stream::with(Settings {
        key: vec!["No".into()],
        ..Settings::new(InputKind::OData)
    });
    for (id, wanted) in [("c0ffee-01", "c0ffee-01"), ("42", "42")] {
        let deleted = json!({"@odata.context": "$metadata#Parts/$deletedEntity", "id": id, "reason": "deleted"});
        stream.gives(
            json!({"value": [deleted]}),
            json!({"No": wanted, "meta_op": "delete"}),
        );
        stream.gives(
            json!({"value": [{"@removed": {}, "@id": id}]}),
            json!({"No": wanted, "meta_op": "delete"}),
        );
    }
    assert_eq!(stream.types(), ["No string"]);
}

#[test]
fn a_schema_may_have_comments() {
    let text = "// a \"row\n{\"type\": /* é */ \"record\", \"name\": \"R\", \"doc\": \"a \\\" // b /*\",\n\"fields\": [{\"name\": \"n\", \"type\": \"int\"}]} // end";
    let schema = Some(SchemaText {
        text: text.into(),
        ..SchemaText::default()
    });
    let mut stream = Stream::with(Settings {
        schema,
        ..Settings::new(InputKind::Records)
    });
    stream.gives(json!({"n": 1}), json!({"n": 1}));
    assert_eq!(
        stream.table().schema.record.attributes["doc"],
        "a \" // b /*"
    );
}
