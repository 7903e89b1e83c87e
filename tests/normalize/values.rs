//! The value rules, on plain records and configured columns.

use lakefeed::testing::InputKind;
use lakefeed::testing::Nested;
use lakefeed::testing::NormalizeError;
use lakefeed::testing::Rules;
use lakefeed::testing::Settings;
use lakefeed::testing::Unit;
use serde_json::{Value, json};

use crate::stream::{
    Stream, assert_rows, columns, decimal_field, event, field, message, typed_insert, zone,
};

/// What the JSON `value` becomes in a column with these settings; `None` if it is rejected.
fn converted(settings: Value, value: &str) -> Option<Value> {
    let mut stream = Stream::with(Settings {
        columns: columns(json!({"a": settings})),
        ..Settings::new(InputKind::Records)
    });
    match stream.send(&message(format!(r#"{{"a":{value}}}"#).as_bytes())) {
        Ok(rows) => Some(rows[0].json["a"].clone()),
        Err(NormalizeError::Reject(rejection)) => {
            assert_eq!(rejection.column.as_deref(), Some("a"));
            None
        }
        Err(stop) => panic!("{value}: {stop:?}"),
    }
}

#[track_caller]
fn check(ty: &str, cases: &[(&str, Value)]) {
    for (value, wanted) in cases {
        assert_eq!(
            converted(json!({"type": ty}), value),
            Some(wanted.clone()),
            "{value} as {ty}"
        );
    }
}

#[track_caller]
fn refuses(ty: &str, values: &[&str]) {
    for value in values {
        assert_eq!(
            converted(json!({"type": ty}), value),
            None,
            "{value} as {ty}"
        );
    }
}

#[test]
fn numbers_are_never_rounded() {
    check(
        "int",
        &[
            ("-2147483648", json!(i32::MIN)),
            ("7.0", json!(7)),
            (r#""007""#, json!(7)),
            ("1e3", json!(1000)),
        ],
    );
    refuses("int", &["2147483648", "7.5", r#""many""#, "[]"]);
    refuses("long", &["9223372036854775808", "1e400"]);
    check(
        "double",
        &[
            ("0.1", json!(0.1)),
            ("0.10000000000000001", json!(0.1)),
            (r#""-INF""#, json!("-Infinity")),
        ],
    );
    refuses(
        "double",
        &[
            "9007199254740993",
            "12345678901234567.89",
            "1e400",
            "1e-400",
        ],
    );
    check("float", &[("1.1", json!(1.1))]);
    refuses("float", &["16777217", "1.00000001", "1e39"]);
    check(
        "decimal(5,2)",
        &[
            ("-0.5", json!("-0.50")),
            (r#"" 1.2300 ""#, json!("1.23")),
            ("12e1", json!("120.00")),
        ],
    );
    refuses(
        "decimal(5,2)",
        &["1000", "0.001", r#""NaN""#, r#""1,5""#, r#""""#, "true"],
    );
    let widest = "9".repeat(38);
    check(
        "decimal(38,0)",
        &[(&format!("-{widest}"), json!(format!("-{widest}")))],
    );
    refuses("decimal(38,0)", &[&format!("{widest}9"), "1e38"]);
}

#[test]
fn each_plain_spelling_of_a_time_gives_the_same_instant() {
    let spellings = [
        "2024-03-01T10:15:30.5Z",
        "2024-03-01 10:15:30.500",
        "2024-03-01:10:15:30.5",
        "2024/03/01 10:15:30.5",
        "2024-03-01t11:15:30.5+01",
        "2024-03-01T05:45:30.500000000000-0430",
        "2024-03-01 11:15:30.5 +01:00",
        "2024-03-01 10:15:30.5 UTC",
        "/Date(1709288130500+0100)/",
    ];
    for text in spellings {
        check(
            "timestamp",
            &[(
                &json!(text).to_string(),
                json!("2024-03-01T10:15:30.500000Z"),
            )],
        );
    }
    check(
        "date",
        &[
            (r#""2024-03-01Z""#, json!("2024-03-01")),
            (r#""2024-03-01 00:00:00""#, json!("2024-03-01")),
        ],
    );
    refuses(
        "date",
        &[
            r#""01/03/2024""#,
            r#""2024-02-30""#,
            r#""2024-03-01 10:00:00""#,
        ],
    );
}

#[test]
fn zero_dates_are_null_and_infinities_are_the_ends_of_the_calendar() {
    check(
        "date",
        &[
            (r#""0000-00-00""#, Value::Null),
            (r#""infinity""#, json!("9999-12-31")),
        ],
    );
    check(
        "timestamp",
        &[
            (r#""0000-00-00 00:00:00""#, Value::Null),
            (r#""-infinity""#, json!("0001-01-01T00:00:00.000000Z")),
        ],
    );
}

#[test]
fn fine_digits_are_cut_toward_the_past_and_counted() {
    let mut stream = Stream::with(Settings {
        columns: columns(json!({"a": {"from": "epoch-nanos"}})),
        ..Settings::new(InputKind::Records)
    });
    stream.gives(
        json!({"a": -1}),
        json!({"a": "1969-12-31T23:59:59.999999Z"}),
    );
    assert_eq!(stream.cut_times, 1);
    stream.gives(
        json!({"a": i64::MAX}),
        json!({"a": "9999-12-31T23:59:59.999999Z"}),
    );
    assert_eq!(stream.cut_times, 0);
}

#[test]
fn the_source_zone_moves_only_wall_clock_times() {
    let settings = json!({"text": {"type": "timestamp"}, "wall": {"from": "epoch-seconds"}, "utc": {"from": "epoch-seconds-utc"}});
    let mut stream = Stream::with(Settings {
        columns: columns(settings),
        source_time_zone: zone("Europe/Berlin"),
        ..Settings::new(InputKind::Records)
    });
    stream.gives(
        json!({"text": "1970-01-01T00:00:00Z", "wall": 0, "utc": 0}),
        json!({"text": "1970-01-01T00:00:00.000000Z", "wall": "1969-12-31T23:00:00.000Z", "utc": "1970-01-01T00:00:00.000Z"}),
    );
    stream.gives(
        json!({"text": "2024-10-27 02:30:00"}),
        json!({"text": "2024-10-27T01:30:00.000000Z"}),
    );
    stream.gives(
        json!({"text": "2024-03-31 02:30:00"}),
        json!({"text": "2024-03-31T01:30:00.000000Z"}),
    );
}

#[test]
fn a_unit_or_a_decimal_form_is_never_guessed() {
    let settings = |input| Settings {
        columns: columns(json!({"at": {"type": "timestamp"}, "total": {"type": "decimal(9,2)"}})),
        ..Settings::new(input)
    };
    Stream::with(settings(InputKind::Records)).halts(
        json!({"at": 1_709_288_130}),
        &["column at", "columns.at.from"],
    );
    Stream::with(settings(InputKind::Records))
        .halts(json!({"at": "1709288130"}), &["columns.at.from"]);
    Stream::with(settings(InputKind::Debezium)).halts(
        event("c", Value::Null, json!({"total": "1234"})),
        &["columns.total.from"],
    );
    Stream::with(settings(InputKind::Records)).halts(
        json!({"total": "1234", "__op": "c"}),
        &["columns.total.from"],
    );
    Stream::with(settings(InputKind::Records))
        .gives(json!({"total": "1234"}), json!({"total": "1234.00"}));
}

#[test]
fn from_names_other_encodings() {
    assert_eq!(
        converted(json!({"from": "hex"}), r#""00FF41""#),
        Some(json!("AP9B"))
    );
    assert_eq!(
        converted(json!({"from": "base64"}), r#""-_8""#),
        Some(json!("+/8="))
    );
    assert_eq!(
        converted(json!({"from": "time-micros"}), "-90000500000"),
        Some(json!("-25:00:00.5"))
    );
    assert_eq!(
        converted(json!({"from": "Decimal-Text(6, 3)"}), r#""1.5""#),
        Some(json!("1.500"))
    );
    assert_eq!(
        converted(json!({"from": "decimal-base64(50,2)"}), r#""+DE=""#),
        Some(json!("-19.99"))
    );
}

#[test]
fn long_text_keeps_its_length() {
    let mut stream = Stream::new(InputKind::Records);
    for length in [0, 59, 60, 61, 8_187, 8_188, 8_189, 1 << 20] {
        let nested = json!(["x".repeat(length)]);
        stream.gives(
            json!({"a": nested, "b": 1}),
            json!({"a": nested.to_string(), "b": 1}),
        );
    }
}

#[test]
fn impala_gets_milliseconds_and_flat_columns() {
    let mut stream = Stream::with(Settings {
        timestamps: Unit::Millis,
        nested: Nested::Json,
        ..Settings::new(InputKind::Debezium)
    });
    let fields = json!([
        field("at", "int64", "io.debezium.time.MicroTimestamp"),
        {"field": "lines", "type": "array", "items": {"type": "struct", "fields": [decimal_field("price", 9, 2), field("day", "int32", "io.debezium.time.Date")]}},
    ]);
    stream.gives(
        typed_insert(fields, json!({"at": 1_999, "lines": [{"price": "+DE=", "day": 1}]})),
        json!({"at": "1970-01-01T00:00:00.001Z", "lines": r#"[{"price":"-19.99","day":"1970-01-02"}]"#}),
    );
}

#[test]
fn bad_settings_name_their_key() {
    for (settings, key) in [
        (json!({"a": {"from": "epoch"}}), "columns.a.from"),
        (json!({"a": {"type": "decimal(39,2)"}}), "columns.a.type"),
        (json!({"a": {"name": "a-b"}}), "columns.a.name"),
        (
            json!({"a": {"name": "c"}, "b": {"name": "C"}}),
            "columns.b.name",
        ),
    ] {
        let error = Rules::new(Settings {
            columns: columns(settings),
            ..Settings::new(InputKind::Records)
        })
        .unwrap_err();
        assert!(format!("{error:#}").starts_with(key), "{error:#}");
    }
    for table in ["_state", "Dead-Letters", "{tabel}", "a{table", ""] {
        assert!(
            Rules::new(Settings {
                table: Some(table.into()),
                ..Settings::new(InputKind::Records)
            })
            .is_err(),
            "{table}"
        );
    }
}

#[test]
fn a_count_may_have_a_fraction() {
    assert_eq!(
        converted(json!({"from": "epoch-seconds"}), "-0.5"),
        Some(json!("1969-12-31T23:59:59.500Z"))
    );
    assert_eq!(
        converted(json!({"from": "epoch-micros"}), "1.0e6"),
        Some(json!("1970-01-01T00:00:01.000000Z"))
    );
    assert_eq!(
        converted(json!({"from": "time-millis"}), "1.5"),
        Some(json!("00:00:00.0015"))
    );
    assert_eq!(
        converted(json!({"from": "epoch-days"}), "1.0"),
        Some(json!("1970-01-02"))
    );
    assert_eq!(converted(json!({"from": "epoch-days"}), "1.5"), None);
    assert_eq!(
        converted(json!({"from": "epoch-millis"}), "99999999999999999999999"),
        None
    );
}

#[test]
fn a_zone_never_pushes_a_time_out_of_the_years_1_to_9999() {
    check(
        "timestamp",
        &[
            (
                r#""9999-12-31T23:59:59-05:00""#,
                json!("9999-12-31T23:59:59.999999Z"),
            ),
            (
                r#""0001-01-01T00:00:00+01:00""#,
                json!("0001-01-01T00:00:00.000000Z"),
            ),
        ],
    );
}

#[test]
fn an_item_grows_its_array_by_whatever_its_schema_does_not_declare() {
    let item =
        json!({"type": "struct", "fields": [field("n", "int32", ""), field("open", "any", "")]});
    let fields = json!([{"field": "a", "type": "array", "items": item}]);
    let mut stream = Stream::new(InputKind::Debezium);
    let rows = stream.rows(typed_insert(
        fields,
        json!({"a": [{}, {"n": 1}, {"open": true}, {"late": "x"}]}),
    ));
    let item = |n: Option<i32>, open: Option<bool>, late: Option<&str>| json!({"n": n, "open": open, "late": late});
    let wanted = [
        item(None, None, None),
        item(Some(1), None, None),
        item(None, Some(true), None),
        item(None, None, Some("x")),
    ];
    assert_rows(&rows, json!([{"a": wanted}]));
}
