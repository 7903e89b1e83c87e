//! How tables are named and how they grow.

use lakefeed::testing::Audience;
use lakefeed::testing::InputKind;
use lakefeed::testing::Settings;
use serde_json::{Value, json};

use crate::stream::{Stream, columns, decimal_field, event, field, typed_insert};

#[test]
fn a_null_fixes_no_type_and_keeps_its_place() {
    let mut stream = Stream::new(InputKind::Records);
    stream.gives(
        json!({"a": null, "b": 1}),
        json!({"a": null, "meta_missing": null}),
    );
    assert_eq!(
        stream.table().schema.to_avro(Audience::Reader)["fields"][0]["name"],
        "b"
    );
    stream.gives(
        json!({"a": true, "c": {"x": [1.50]}}),
        json!({"a": true, "c": r#"{"x":[1.5]}"#, "meta_missing": "b"}),
    );
    assert_eq!(stream.types(), ["a boolean", "b long", "c string"]);
}

#[test]
fn a_fraction_widens_a_long_unless_a_key_or_an_earlier_value_would_change() {
    let mut stream = Stream::with(Settings {
        key: vec!["id".into()],
        ..Settings::new(InputKind::Records)
    });
    stream.rows(json!({"id": 1, "small": 1, "big": 1}));
    stream.rows(json!({"id": 2, "big": 9_007_199_254_740_993_i64}));
    stream.gives(json!({"id": 3, "small": 0.5}), json!({"small": 0.5}));
    stream.gives(
        json!({"id": 4, "big": 0.5}),
        json!({"big": null, "big_2": "0.5", "meta_missing": "small"}),
    );
    stream.gives(
        r#"{"id":5,"small":12345678901234567.89}"#,
        json!({"small_2": "12345678901234567.89"}),
    );
    stream.gives(
        r#"{"id":6,"huge":18446744073709551616}"#,
        json!({"huge": "18446744073709551616"}),
    );
    stream.gives(
        r#"{"id":18446744073709551615}"#,
        json!({"id": null, "id_2": "18446744073709551615"}),
    );
    stream.gives(json!({"id": 4.5}), json!({"id_2": null, "id_3": "4.5"}));
    assert_eq!(stream.types()[..3], ["id long", "small double", "big long"]);
    assert_eq!(stream.types()[6], "id_2 decimal(38,0)");
    assert_eq!(
        stream.shown(),
        ["id string", "small string", "big string", "huge string"]
    );
}

#[test]
fn one_odd_value_is_rejected_without_its_text() {
    let mut stream = Stream::new(InputKind::Records);
    stream.rows(json!({"n": 1}));
    for odd in [
        json!("secret"),
        json!("007"),
        json!(true),
        json!(["secret"]),
    ] {
        assert!(
            !stream
                .rejection(json!({"n": odd}))
                .to_string()
                .contains("secret")
        );
    }
    assert_eq!(stream.versions, 1);
}

#[test]
fn two_names_never_share_a_column() {
    let mut stream = Stream::new(InputKind::Records);
    stream.gives(
        json!({"a-b": 1, "Id": 2, "2nd": 3, "meta_op": 4}),
        json!({"a_b": 1, "Id": 2, "_2nd": 3, "meta_op_2": 4, "meta_op": "upsert"}),
    );
    stream.gives(
        json!({"a_b": 5, "ID": 6}),
        json!({"a_b": null, "a_b_2": 5, "Id": 6}),
    );
    stream.gives(
        json!({"ID": 7, "Id": 8, "größe": 9, "grüße": 10}),
        json!({"ID_2": 7, "Id": 8, "gr_u00f6_u00df_e": 9, "gr_u00fc_u00df_e": 10}),
    );
    assert_eq!(stream.rejection(r#"{"Id":1,"Id":2}"#).column.unwrap(), "Id");
}

#[test]
fn columns_are_renamed_and_dropped_in_any_case() {
    let settings =
        json!({"PRICE": {"name": "cost"}, "ssn": {"drop": true}, "absent": {"drop": true}});
    let mut stream = Stream::with(Settings {
        columns: columns(settings),
        ..Settings::new(InputKind::Records)
    });
    stream.gives(
        json!({"cost": 1, "price": 2, "SSN": "x"}),
        json!({"cost_2": 1, "cost": 2, "meta_missing": null}),
    );
    stream.gives(
        json!({"price": 3, "cost": 4}),
        json!({"cost_2": 4, "cost": 3}),
    );
    assert_eq!(stream.types(), ["cost_2 long", "cost long"]);
}

fn one(field: Value, value: Value) -> Value {
    typed_insert(json!([field]), json!({"a": value}))
}

#[test]
fn safe_promotions_grow_the_column() {
    let plain = |ty| field("a", ty, "");
    for (first, second, wanted) in [
        (plain("int32"), plain("int64"), "a long"),
        (plain("int64"), plain("int16"), "a long"),
        (plain("int32"), plain("double"), "a double"),
        (plain("float"), plain("double"), "a double"),
        (plain("string"), plain("int32"), "a string"),
        (
            decimal_field("a", 5, 2),
            decimal_field("a", 9, 2),
            "a decimal(9,2)",
        ),
        (
            decimal_field("a", 5, 2),
            decimal_field("a", 5, 0),
            "a decimal(7,2)",
        ),
    ] {
        let mut stream = Stream::new(InputKind::Debezium);
        for field in [&first, &second, &first, &second] {
            stream.rows(one(field.clone(), Value::Null));
        }
        assert_eq!(stream.types(), [wanted]);
        assert!(stream.versions <= 2);
    }
}

#[test]
fn records_grow_at_any_depth() {
    let lines = |fields: Value| json!({"field": "a", "type": "array", "items": {"type": "struct", "fields": fields}});
    let mut stream = Stream::new(InputKind::Debezium);
    stream.rows(one(
        lines(json!([field("n", "int32", "")])),
        json!([{"n": 1}]),
    ));
    let grown = lines(json!([
        field("new one", "string", ""),
        field("n", "int64", "")
    ]));
    stream.gives(
        one(grown, json!([{"new one": "x", "n": 1_i64 << 40}, null])),
        json!({"a": [{"n": 1_i64 << 40, "new_one": "x"}, null]}),
    );
    let retyped = lines(json!([field("n", "boolean", "")]));
    stream.gives(
        one(retyped, json!([{"n": true}])),
        json!({"a": null, "a_2": [{"n": true}]}),
    );
}

fn from_table(database: &str, schema: &str, table: &str) -> Value {
    json!({"op": "c", "after": {"id": 1}, "source": {"db": database, "schema": schema, "table": table}})
}

#[test]
fn tables_are_named_after_their_source_and_never_shared_by_accident() {
    let mut stream = Stream::new(InputKind::Debezium);
    stream.rows(from_table("Shop", "public", "order-lines"));
    assert_eq!(stream.table().name, "shop_public_order_lines");
    let on_server = |server: &str| {
        let mut change = from_table("Shop", "public", "items");
        change["source"]["name"] = json!(server);
        change
    };
    stream.rows(on_server("east"));
    stream.halts(
        on_server("west"),
        &[
            "Shop.public.items on east",
            "Shop.public.items on west",
            "`table`",
        ],
    );

    let mut stream = Stream::with(Settings {
        table: Some("{schema}_{table}".into()),
        ..Settings::new(InputKind::Debezium)
    });
    let sources = [
        ("one", "a_b", "c"),
        ("two", "a_b", "c"),
        ("one", "a", "b_c"),
        ("one", "../..", "x"),
    ];
    for (database, schema, table) in sources {
        stream.rows(from_table(database, schema, table));
    }
    let mut names: Vec<&str> = stream.tables.keys().map(String::as_str).collect();
    names.sort_unstable();
    assert_eq!(names, ["a_b_c", "a_b_c_bb2734ba", "t______x_8ea8b015"]);
}

#[test]
fn a_table_without_meta_columns_takes_no_delete() {
    let mut stream = Stream::with(Settings {
        meta: false,
        ..Settings::new(InputKind::Debezium)
    });
    assert_eq!(
        stream.rows(event("c", Value::Null, json!({"id": 1}))),
        [json!({"id": 1})]
    );
    stream.halts(event("d", json!({"id": 1}), Value::Null), &["meta = false"]);
    stream.restart(Settings::new(InputKind::Debezium)).gives(
        event("d", json!({"id": 1}), Value::Null),
        json!({"meta_op": "delete"}),
    );
}

#[test]
fn a_tables_own_rows_convert_to_themselves() {
    let update = event(
        "u",
        Value::Null,
        json!({"id": 1, "body": "__debezium_unavailable_value"}),
    );
    for original in [update, event("d", json!({"id": 1}), Value::Null)] {
        let rows = Stream::new(InputKind::Debezium).rows(original);
        assert_eq!(Stream::new(InputKind::Records).rows(&rows[0]), rows);
    }
}
