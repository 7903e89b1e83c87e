//! Keys that a row alone does not give, such as those in the Kafka key.

use lakefeed::testing::InputKind;
use lakefeed::testing::Message;
use lakefeed::testing::NormalizeError;
use lakefeed::testing::Settings;
use serde_json::{Value, json};

use crate::stream::{Stream, assert_rows, event, field, message, service, typed_insert};

const SHARD: &str = "__dbz__physicalTableIdentifier";

fn send(stream: &mut Stream, key: &Value, value: Value) -> Result<Vec<Value>, NormalizeError> {
    let key = key.to_string();
    let text = value.to_string();
    let value = (!value.is_null()).then_some(text.as_bytes());
    let landed = stream.send(&Message {
        key: Some(key.as_bytes()),
        value,
        ..message(b"")
    })?;
    Ok(landed.into_iter().map(|row| row.json).collect())
}

#[track_caller]
fn gives(stream: &mut Stream, key: &Value, value: Value, wanted: Value) {
    assert_rows(&send(stream, key, value).unwrap(), json!([wanted]));
}

fn typed(fields: Value, payload: Value) -> Value {
    json!({"schema": {"type": "struct", "fields": fields}, "payload": payload})
}

fn merging(input: InputKind) -> Stream {
    Stream::with(Settings {
        table: Some("orders".into()),
        ..Settings::new(input)
    })
}

#[test]
fn a_flattened_document_is_keyed_by_its_id() {
    for input in [InputKind::Records, InputKind::Debezium] {
        for (first, second) in [(json!("65f0c0ffee"), json!("12e4")), (json!(7), json!(8))] {
            let mut stream = Stream::new(input);
            let key = json!({"id": first});
            let other = json!({"id": second});
            let document = json!({"_id": first, "id": "legacy", "size": 3, "__deleted": false});
            gives(
                &mut stream,
                &key,
                document,
                json!({"_id": first, "id": "legacy"}),
            );
            assert_eq!(stream.table().key, ["_id"]);
            let unset = json!({"_id": first, "__deleted": false});
            gives(
                &mut stream,
                &key,
                unset,
                json!({"size": null, "meta_missing": null}),
            );
            gives(
                &mut stream,
                &key,
                json!({"__deleted": true}),
                json!({"_id": first, "id": null, "meta_op": "delete"}),
            );
            assert_rows(&send(&mut stream, &key, Value::Null).unwrap(), json!([]));
            gives(
                &mut stream,
                &other,
                Value::Null,
                json!({"_id": second, "id": null, "meta_op": "delete"}),
            );
        }
    }
}

#[test]
fn a_flattened_document_needs_no_added_field_and_its_key_keeps_its_type() {
    let instant = |name| field(name, "int64", "org.apache.kafka.connect.data.Timestamp");
    let key = typed(json!([instant("id")]), json!({"id": 1_500}));
    let mut stream = Stream::new(InputKind::Records);
    let wanted = |op| json!({"_id": "1970-01-01T00:00:01.500Z", "meta_op": op});
    gives(
        &mut stream,
        &key,
        typed(json!([instant("_id")]), json!({"_id": 1_500})),
        wanted("upsert"),
    );
    gives(&mut stream, &key, Value::Null, wanted("delete"));
    let deleted = typed(
        json!([field("__deleted", "boolean", "")]),
        json!({"__deleted": true}),
    );
    gives(&mut stream, &key, deleted, wanted("delete"));
    assert_eq!(
        (stream.types(), &stream.table().key[..]),
        (vec!["_id timestamp-millis".into()], &["_id".into()][..])
    );
}

#[test]
fn a_flattened_delete_may_come_first_and_a_file_has_no_kafka_key() {
    let mut stream = Stream::new(InputKind::Records);
    gives(
        &mut stream,
        &json!({"id": "a"}),
        json!({"__deleted": true}),
        json!({"_id": "a", "meta_op": "delete"}),
    );
    assert_eq!(stream.table().key, ["_id"]);
    let mut stream = Stream::new(InputKind::Records);
    stream.rows(json!({"_id": "a", "__op": "c", "__collection": "carts"}));
    assert_eq!(stream.table().key, ["_id"]);
}

#[test]
fn a_tombstone_that_comes_first_leaves_the_key_to_the_rows() {
    for column in ["_id", "id"] {
        let mut stream = Stream::new(InputKind::Records);
        gives(
            &mut stream,
            &json!({"id": "a"}),
            Value::Null,
            json!({"meta_op": "delete"}),
        );
        gives(
            &mut stream,
            &json!({"id": "b"}),
            json!({column: "b", "size": 1}),
            json!({column: "b"}),
        );
        assert_eq!(stream.table().key, [column]);
    }
}

#[test]
fn a_table_with_both_id_columns_keeps_the_one_in_its_kafka_key() {
    let mut stream = Stream::new(InputKind::Records);
    gives(
        &mut stream,
        &json!({"id": 1}),
        json!({"id": 1, "_id": 9}),
        json!({}),
    );
    gives(
        &mut stream,
        &json!({"id": 22}),
        json!({"id": 22, "_id": 22}),
        json!({}),
    );
    gives(
        &mut stream,
        &json!({"id": 1}),
        Value::Null,
        json!({"id": 1, "_id": null}),
    );
    assert_eq!(stream.table().key, ["id"]);
}

#[test]
fn the_shard_in_a_routed_key_lands_and_belongs_to_the_key() {
    for name in [SHARD, "shard"] {
        let mut stream = merging(InputKind::Debezium);
        let key = |id, shard| json!({"id": id, name: shard});
        let row = |id| json!({"id": id, "n": 1});
        for shard in ["east", "west"] {
            gives(
                &mut stream,
                &key(1, shard),
                event("c", Value::Null, row(1)),
                json!({"id": 1, name: shard}),
            );
        }
        assert_eq!(stream.table().key, ["id", name]);
        let deleted = |id| json!({"id": id, name: "east", "meta_op": "delete"});
        assert_rows(
            &send(&mut stream, &key(2, "east"), event("u", row(1), row(2))).unwrap(),
            json!([deleted(1), {"id": 2, name: "east", "meta_op": "insert"}]),
        );
        gives(
            &mut stream,
            &key(2, "east"),
            event("d", row(2), Value::Null),
            deleted(2),
        );
        gives(
            &mut stream,
            &key(3, "east"),
            event("d", Value::Null, Value::Null),
            deleted(3),
        );
        gives(&mut stream, &key(4, "east"), Value::Null, deleted(4));

        let mut stream = merging(InputKind::Records);
        gives(
            &mut stream,
            &key(1, "west"),
            row(1),
            json!({"id": 1, name: "west"}),
        );
        gives(
            &mut stream,
            &key(1, "east"),
            json!({"id": 1, "__deleted": "true"}),
            deleted(1),
        );
        assert_eq!(stream.table().key, ["id", name]);
    }
}

#[test]
fn a_key_column_that_the_row_lacks_has_the_type_of_the_key() {
    let mut stream = merging(InputKind::Debezium);
    let fields = json!([
        field("id", "int32", ""),
        field("day", "int32", "io.debezium.time.Date")
    ]);
    let insert = typed_insert(json!([field("id", "int32", "")]), json!({"id": 1}));
    gives(
        &mut stream,
        &typed(fields, json!({"id": 1, "day": 2})),
        insert,
        json!({"id": 1, "day": "1970-01-03"}),
    );
}

#[test]
fn routed_collections_are_keyed_by_shard_too() {
    let mut stream = merging(InputKind::Debezium);
    let key = json!({"id": "5", SHARD: "east"});
    let change = |op, after| json!({"op": op, "after": after, "source": {"connector": "mongodb", "collection": "c"}});
    gives(
        &mut stream,
        &key,
        change("c", json!(r#"{"_id":5}"#)),
        json!({"_id": 5, SHARD: "east"}),
    );
    gives(
        &mut stream,
        &key,
        Value::Null,
        json!({"_id": 5, SHARD: "east", "meta_op": "delete"}),
    );
    gives(
        &mut stream,
        &key,
        change("d", Value::Null),
        json!({"_id": 5, SHARD: "east", "meta_op": "delete"}),
    );
    assert_eq!(stream.table().key, ["_id", SHARD]);
}

#[test]
fn the_truncate_of_one_shard_does_not_retire_the_others() {
    let truncate = event("t", Value::Null, Value::Null);
    let mut merged = merging(InputKind::Debezium);
    let mut apart = Stream::new(InputKind::Debezium);
    for stream in [&mut merged, &mut apart] {
        gives(
            stream,
            &json!({"id": 1, SHARD: "east"}),
            event("c", Value::Null, json!({"id": 1})),
            json!({}),
        );
    }
    assert!(merged.rejection(&truncate).detail.contains("shard"));
    apart.gives(&truncate, json!({"meta_op": "truncate"}));
}

#[test]
fn a_key_that_shares_nothing_with_a_plain_record_adds_nothing() {
    let mut stream = Stream::new(InputKind::Records);
    gives(
        &mut stream,
        &json!({"route": 4}),
        json!({"a": 1}),
        json!({"a": 1}),
    );
    assert_eq!(
        (stream.types(), stream.table().key.len()),
        (vec!["a long".into()], 0)
    );
}

#[test]
fn the_change_markers_of_sap_are_not_part_of_the_key() {
    let names = ["No", "ODQ_CHANGEMODE", "ODQ_ENTITYCNTR"];
    let key = names
        .map(|name| format!(r#"<PropertyRef Name="{name}"/>"#))
        .concat();
    let properties = names
        .map(|name| format!(r#"<Property Name="{name}" Type="Edm.String"/>"#))
        .concat();
    let metadata = service(&format!(
        r#"<EntityType Name="Part"><Key>{key}</Key>{properties}</EntityType>"#
    ));
    let entity = json!({"No": "7", "ODQ_CHANGEMODE": "D", "ODQ_ENTITYCNTR": "-1"});
    for metadata in [metadata, None] {
        let mut stream = Stream::with(Settings {
            metadata,
            ..Settings::new(InputKind::OData)
        });
        gives(
            &mut stream,
            &entity,
            entity.clone(),
            json!({"No": "7", "meta_op": "delete"}),
        );
        assert_eq!(stream.table().key, ["No"]);
    }
}
