//! Successors: what a table makes of renames, changes of type and defaults, and how `drop` rules follow them.

use lakefeed::testing::InputKind;
use lakefeed::testing::PartitionMemory;
use lakefeed::testing::Settings;
use serde_json::{Value, json};

use crate::stream::{
    Stream, assert_rows, batch_schema, columns, decimal_field, event, field, typed_insert,
};

/// An insert, sent at `second`, into a table of text columns whose values are their names. `a=x` has the default `x`.
fn listing(second: i64, columns: &str) -> Value {
    let mut fields = Vec::new();
    let mut row = json!({});
    for column in columns.split(' ') {
        let (name, default) = column
            .split_once('=')
            .map_or((column, None), |(name, default)| (name, Some(default)));
        fields.push(json!({"field": name, "type": "string", "optional": true, "default": default}));
        row[name] = json!(name);
    }
    let mut change = typed_insert(json!(fields), row);
    change["payload"]["ts_ms"] = json!(second * 1_000);
    change["payload"]["source"]["ts_ms"] = json!(second * 1_000);
    change
}

/// Sends it as a partition of its own would.
fn send(stream: &mut Stream, second: i64, columns: &str) -> Value {
    stream.memory = PartitionMemory::default();
    stream.rows(listing(second, columns)).remove(0)
}

fn names(stream: &Stream) -> String {
    stream.shown().join(" ").replace(" string", "")
}

fn with_columns(settings: Value) -> Settings {
    Settings {
        columns: columns(settings),
        ..Settings::new(InputKind::Debezium)
    }
}

fn one(field: &Value) -> Value {
    typed_insert(json!([field]), json!({"a": null}))
}

#[test]
fn a_type_that_the_column_cannot_hold_goes_on_in_a_successor() {
    let time = |name: &str| field("a", "int64", &format!("io.debezium.time.{name}"));
    for (first, second, shown) in [
        (
            field("a", "int32", ""),
            field("a", "string", ""),
            "a string",
        ),
        (
            field("a", "int64", ""),
            field("a", "double", ""),
            "a string",
        ),
        (field("a", "boolean", ""), field("a", "int64", ""), "a long"),
        (field("a", "int64", ""), time("Timestamp"), "a string"),
        (
            field("a", "int64", ""),
            decimal_field("a", 20, 0),
            "a decimal(20,0)",
        ),
        (
            time("Timestamp"),
            time("MicroTimestamp"),
            "a timestamp-micros",
        ),
        (
            decimal_field("a", 10, 2),
            decimal_field("a", 12, 4),
            "a decimal(12,4)",
        ),
    ] {
        for [early, late] in [[&first, &second], [&second, &first]] {
            let mut stream = Stream::new(InputKind::Debezium);
            for field in [early, late, early, late] {
                stream.gives(one(field), json!({"meta_missing": null}));
            }
            assert_eq!(stream.shown(), [shown]);
            assert!(stream.types().len() <= 2, "{:?}", stream.types());
        }
    }
}

#[test]
fn settings_that_come_later_get_a_successor_too() {
    let bare = event(
        "c",
        Value::Null,
        json!({"a": "B88=", "b": 19_783, "c": "7"}),
    );
    let mut stream = Stream::new(InputKind::Debezium);
    stream.rows(&bare);
    let settings = json!({"a": {"from": "decimal-base64(9,2)"}, "b": {"from": "epoch-days"}, "c": {"type": "int"}});
    let mut stream = stream.restart(with_columns(settings));
    stream.gives(
        &bare,
        json!({"a": null, "a_2": "19.99", "b_2": "2024-03-01", "c_2": 7, "meta_missing": null}),
    );
    stream
        .restart(Settings::new(InputKind::Debezium))
        .gives(&bare, json!({"a": "B88=", "a_2": null, "b": 19_783}));
}

#[test]
fn base64_kept_as_text_never_shares_a_field_with_digits() {
    let mut stream = Stream::new(InputKind::Debezium);
    stream.rows(event("c", Value::Null, json!({"a": "B88="})));
    let typed = typed_insert(json!([decimal_field("a", 9, 2)]), json!({"a": "B88="}));
    stream.gives(typed, json!({"a": null, "a_2": "19.99"}));
}

#[test]
fn a_document_with_another_kind_of_value_is_one_bad_message() {
    let document = |value: &str| {
        let after = format!(r#"{{"_id": 1, "at": {value}}}"#);
        json!({"op": "c", "after": after, "source": {"connector": "mongodb", "collection": "c"}})
    };
    for [first, second] in [["0", r#"{"$date": 5}"#], [r#"{"$date": 5}"#, "0"]] {
        let mut stream = Stream::new(InputKind::Debezium);
        stream.rows(document(first));
        assert_eq!(stream.rejection(document(second)).column.unwrap(), "at");
        stream.rows(document(first));
    }
}

#[test]
fn renames_end_at_the_newest_name_in_whatever_order_they_arrive() {
    let lists = [(1, "id a z"), (2, "id b z"), (3, "id c z")];
    for order in [
        [0, 1, 2],
        [0, 2, 1],
        [1, 0, 2],
        [1, 2, 0],
        [2, 0, 1],
        [2, 1, 0],
    ] {
        let mut stream = Stream::new(InputKind::Debezium);
        for (second, columns) in order.into_iter().chain(order).map(|index| lists[index]) {
            assert_eq!(
                send(&mut stream, second, columns)["meta_missing"],
                Value::Null
            );
        }
        assert_eq!(names(&stream), "id c z", "{order:?}");
    }
}

#[test]
fn a_name_that_comes_back_is_a_new_column_unless_it_is_renamed_back() {
    for (lists, shown) in [
        (&["id a z", "id old z", "id old z a"][..], "id old z a"),
        (&["id a z", "id old z a"], "id old z a"),
        (&["id z a", "id z", "id z a"], "id z a_dropped a"),
        (&["id a z", "id b z", "id a z"], "id a z"),
    ] {
        let mut stream = Stream::new(InputKind::Debezium);
        (1..)
            .zip(lists)
            .for_each(|(second, columns)| drop(send(&mut stream, second, columns)));
        assert_eq!(names(&stream), shown, "{lists:?}");
    }
}

#[test]
fn a_rename_in_the_last_place_waits_for_the_settings() {
    let mut stream = Stream::new(InputKind::Debezium);
    send(&mut stream, 1, "id a");
    send(&mut stream, 2, "id b");
    assert_eq!(names(&stream), "id a b");
    assert!(
        stream.table().history.possible_renames[0]
            .advice("t")
            .contains(r#"columns.b.was = "a""#)
    );

    let mut stream = stream.restart(with_columns(json!({"b": {"was": "a"}})));
    assert_eq!(send(&mut stream, 3, "id b")["meta_missing"], Value::Null);
    assert_eq!(names(&stream), "id b");
    assert!(stream.table().history.possible_renames.is_empty());
    send(&mut stream, 4, "id b a");
    assert_eq!(names(&stream), "id b a");
}

#[test]
fn only_the_constant_default_that_a_column_came_with_fills_older_rows() {
    let mut stream = Stream::new(InputKind::Debezium);
    send(&mut stream, 3, "id a=later b= c=CURRENT_USER");
    send(&mut stream, 2, "id a=first b=");
    let older = send(&mut stream, 1, "id");
    assert_rows(
        &[older],
        json!([{"a": "first", "b": null, "c": null, "meta_missing": "b,c"}]),
    );
    assert_eq!(
        send(&mut stream, 4, "id b= c=CURRENT_USER")["a"],
        Value::Null
    );

    let mut stream = stream.restart(with_columns(json!({"b": {"default": ""}})));
    send(&mut stream, 5, "id b= c=CURRENT_USER");
    assert_eq!(send(&mut stream, 1, "id")["b"], "");
}

#[test]
fn a_drop_rule_follows_a_rename() {
    let mut stream = Stream::with(with_columns(json!({"ssn": {"drop": true}})));
    send(&mut stream, 1, "id ssn z");
    send(&mut stream, 2, "id tax_id z");
    send(&mut stream, 3, "id tax_id z more");
    assert_eq!(names(&stream), "id z more");
}

#[test]
fn a_drop_rule_that_may_have_lost_its_column_stops_the_topic() {
    let dropping = |name: &str| Stream::with(with_columns(json!({name: {"drop": true}})));
    dropping("snn").halts(
        listing(1, "id ssn"),
        &["column ssn", "columns.snn", "columns.ssn.drop = false"],
    );
    dropping("tax-id").halts(listing(1, "id taxId"), &["column taxId"]);

    let mut stream = dropping("ssn");
    send(&mut stream, 1, "id ssn");
    stream.halts(
        listing(2, "id tax_id"),
        &["column tax_id", "dropped column ssn"],
    );

    let mut stream = dropping("ssn");
    stream.rows(event(
        "c",
        Value::Null,
        json!({"id": 1, "ssn": "x", "z": 1}),
    ));
    stream.halts(
        event("c", Value::Null, json!({"id": 1, "tax_id": "x", "z": 1})),
        &["column tax_id"],
    );
}

#[test]
fn a_column_that_was_kept_out_lands_only_when_the_settings_say_so() {
    let mut stream = Stream::with(with_columns(json!({"ssn": {"drop": true}})));
    send(&mut stream, 1, "id ssn");
    let mut stream = stream.restart(Settings::new(InputKind::Debezium));
    stream.halts(
        listing(2, "id ssn"),
        &["kept out", "columns.ssn.drop = false"],
    );
    let mut stream = stream.restart(with_columns(json!({"ssn": {"drop": false}})));
    assert_eq!(send(&mut stream, 2, "id ssn")["ssn"], "ssn");
}

#[test]
fn a_decimal_never_moves_between_bytes_and_fixed() {
    let mut stream = Stream::new(InputKind::Debezium);
    stream.rows(one(&decimal_field("a", 9, 2)));
    let fixed = json!({"type": "fixed", "name": "f", "size": 8, "logicalType": "decimal", "precision": 12, "scale": 2});
    let schema = batch_schema(json!([{"name": "a", "type": ["null", fixed]}]));
    let mut stream = stream.restart(Settings {
        schema,
        ..Settings::new(InputKind::Debezium)
    });
    stream.halts(
        one(&decimal_field("a", 9, 2)),
        &["decimal(9,2)", "decimal(12,2) on fixed(8)"],
    );
}
