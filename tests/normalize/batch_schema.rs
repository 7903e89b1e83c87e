//! Tables that adopt a schema of the batch layer, and must then write what Sqoop or odata2avro would.

use apache_avro::types::Value as Avro;
use lakefeed::testing::Audience;
use lakefeed::testing::InputKind;
use lakefeed::testing::Rules;
use lakefeed::testing::Settings;
use serde_json::{Value, json};

use crate::stream::{
    Stream, batch_schema, columns, entry, event, feed, field, message, typed_insert, zone,
};

fn sqoop(name: &str, ty: &str, sql_type: i32) -> Value {
    json!({"name": name, "type": ["null", ty], "default": null, "columnName": name, "sqlType": sql_type.to_string()})
}

fn adopting(fields: Value, input: InputKind, time_zone: &str) -> Stream {
    Stream::with(Settings {
        schema: batch_schema(fields),
        source_time_zone: zone(time_zone),
        ..Settings::new(input)
    })
}

pub fn container(schema: &str, rows: impl IntoIterator<Item = Avro>) -> Vec<u8> {
    let parsed = apache_avro::Schema::parse_str(schema).unwrap();
    let mut writer = apache_avro::Writer::new(&parsed, Vec::new()).unwrap();
    for row in rows {
        writer.append_value(row.resolve(&parsed).unwrap()).unwrap();
    }
    writer.into_inner().unwrap()
}

/// From `java.sql.Timestamp.valueOf(text).getTime()` on Java 17.
const JAVA_TIMES: &[(&str, &str, i64)] = &[
    ("America/New_York", "2023-11-05 01:30:00", 1699165800000),
    ("America/New_York", "2023-03-12 02:30:00", 1678606200000),
    ("America/New_York", "0001-01-01 00:00:00", -62135751600000),
    ("America/New_York", "1582-10-04 23:59:59", -12219274801000),
    ("America/New_York", "1890-06-01 12:00:00", -2511414000000),
    ("America/New_York", "9999-12-31 23:59:59", 253402318799000),
    ("Europe/Berlin", "1500-03-01 00:00:00", -14825811600000),
    ("Europe/Berlin", "1899-12-30 00:00:00", -2209165200000),
    ("Europe/Berlin", "1900-01-02 00:00:00", -2208906000000),
    ("Asia/Kolkata", "1753-01-01 00:00:00", -6847824600000),
    ("Australia/Sydney", "1800-01-01 00:00:00", -5364698400000),
    ("UTC", "0001-01-01 00:00:00", -62135769600000),
];

#[test]
fn times_are_the_longs_that_java_gives() {
    for &(time_zone, text, millis) in JAVA_TIMES {
        adopting(
            json!([sqoop("AT", "long", 93)]),
            InputKind::Records,
            time_zone,
        )
        .gives(json!({"at": text}), json!({"AT": millis}));
    }
}

#[test]
fn sqoops_longs_give_the_instants_that_the_same_text_gives() {
    for &(time_zone, text, millis) in JAVA_TIMES {
        let settings = Settings {
            columns: columns(json!({"AT": {"type": "timestamp"}})),
            source_time_zone: zone(time_zone),
            ..Settings::new(InputKind::Records)
        };
        let mut stream = Stream::with(settings);
        let from_text = stream.rows(json!({"AT": text}));
        let file = container(
            &batch_schema(json!([sqoop("AT", "long", 93)])).unwrap().text,
            [Avro::try_from(json!({"AT": millis})).unwrap()],
        );
        assert_eq!(
            stream.rows_of(&message(&file)),
            from_text,
            "{text} in {time_zone}"
        );
    }
}

#[test]
fn sqoops_conventions_are_kept() {
    let fields = json!([
        sqoop("D", "long", 91),
        sqoop("T", "long", 92),
        sqoop("S", "string", 93),
        sqoop("N", "string", 2)
    ]);
    let source = json!([
        field("d", "int32", "io.debezium.time.Date"),
        field("t", "int64", "io.debezium.time.MicroTime"),
        field("s", "int64", "io.debezium.time.Timestamp"),
        field("n", "int32", ""),
        field("added", "int32", "io.debezium.time.Date"),
    ]);
    let insert = typed_insert(
        source,
        json!({"d": 1, "t": 1_999, "s": 0, "n": 7, "added": 1}),
    );
    let wanted = json!({"D": 82_800_000, "T": -3_599_999, "S": "1970-01-01 00:00:00.0", "N": "7", "added": "1970-01-02"});
    adopting(fields.clone(), InputKind::Debezium, "Europe/Berlin").gives(&insert, wanted);
    Stream::with(Settings {
        schema: batch_schema(fields),
        ..Settings::new(InputKind::Debezium)
    })
    .halts(insert, &["column D", "source_time_zone"]);
}

#[test]
fn a_time_never_lands_in_a_long_of_unknown_meaning() {
    let insert = typed_insert(
        json!([field("at", "int64", "io.debezium.time.MicroTimestamp")]),
        json!({"at": 5}),
    );
    let settings = Settings {
        schema: batch_schema(json!([{"name": "at", "type": "long"}])),
        ..Settings::new(InputKind::Debezium)
    };
    Stream::with(settings.clone()).halts(&insert, &["column at", "columns.at.from"]);
    Stream::with(Settings {
        columns: columns(json!({"at": {"from": "plain"}})),
        ..settings
    })
    .gives(insert, json!({"at": 5}));
}

#[test]
fn odata2avros_columns_keep_their_text_and_their_unions() {
    let fields = json!([{"name": "At", "type": ["string", "null"]}, {"name": "N", "type": ["int", "null"]}, {"name": "Sum", "type": ["double", "null"]}]);
    let mut stream = adopting(fields.clone(), InputKind::OData, "UTC");
    let page = |sum: &str| {
        feed(&entry(&format!(
            r#"<d:At m:type="Edm.DateTime">2024-03-01T10:15</d:At><d:Sum m:type="Edm.Decimal">{sum}</d:Sum>"#
        )))
    };
    stream.gives(
        page("19.90"),
        json!({"At": "2024-03-01T10:15", "N": null, "Sum": 19.9}),
    );
    assert_eq!(
        stream
            .rejection(page("12345678901234567.89"))
            .column
            .unwrap(),
        "Sum"
    );
    assert_eq!(
        stream.table().schema.to_avro(Audience::Reader)["fields"]
            .as_array()
            .unwrap()[..3],
        fields.as_array().unwrap()[..]
    );
}

#[test]
fn a_required_column_refuses_null_but_lets_a_delete_leave_it_out() {
    let mut stream = adopting(
        json!([{"name": "id", "type": "int"}, {"name": "note", "type": "string"}]),
        InputKind::Debezium,
        "UTC",
    );
    assert_eq!(
        stream
            .rejection(event("c", Value::Null, json!({"id": 1, "note": null})))
            .column
            .unwrap(),
        "note"
    );
    stream.gives(
        event("d", json!({"id": 1}), Value::Null),
        json!({"note": null, "meta_missing": "note"}),
    );
}

#[test]
fn a_schema_that_contradicts_the_table_halts() {
    let mut stream = Stream::new(InputKind::Records);
    stream.rows(json!({"id": 1}));
    let settings = Settings {
        schema: batch_schema(json!([sqoop("ID", "string", 2)])),
        ..Settings::new(InputKind::Records)
    };
    stream
        .restart(settings)
        .halts(json!({"id": 2}), &["id long", "ID string"]);
}

#[test]
fn a_schema_that_readers_would_refuse_is_not_adopted() {
    let schema = |ty: Value| Settings {
        schema: batch_schema(json!([{"name": "größe", "type": ty}])),
        ..Settings::new(InputKind::Records)
    };
    assert!(Rules::new(schema(json!("int"))).is_ok());
    for ty in [
        json!({"type": "fixed", "name": ">", "size": 1}),
        json!(["int", "int", "null"]),
        json!(["null", "batch"]),
    ] {
        assert!(Rules::new(schema(ty.clone())).is_err(), "{ty}");
    }
}

#[test]
fn sqoops_decimal_text_holds_only_digits() {
    let mut stream = adopting(json!([sqoop("N", "string", 2)]), InputKind::Records, "UTC");
    for (sent, wanted) in [
        ("12.50", "12.50"),
        ("1e2", "100"),
        (r#""-1E-8""#, "-0.00000001"),
        (r#""0.00""#, "0.00"),
        (r#""NAN""#, "NaN"),
    ] {
        stream.gives(format!(r#"{{"N":{sent}}}"#), json!({"N": wanted}));
    }
    for value in [json!("abc"), json!(true), json!({"a": 1})] {
        assert_eq!(stream.rejection(json!({"N": value})).column.unwrap(), "N");
    }
}
