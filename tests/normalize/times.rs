//! Times that a producer counts in a way of its own.

use lakefeed::testing::InputKind;
use lakefeed::testing::Settings;
use serde_json::{Value, json};

use crate::stream::{Stream, columns, field, service, typed_insert, zone};

fn configured(input: InputKind, column: Value) -> Stream {
    Stream::with(Settings {
        columns: columns(json!({"a": column})),
        ..Settings::new(input)
    })
}

#[test]
fn dotnet_counts_in_utc_and_odata_on_the_wall_clock() {
    let settings = Settings {
        source_time_zone: zone("Asia/Tokyo"),
        columns: columns(json!({"a": {"type": "timestamp"}, "b": {"type": "date"}})),
        ..Settings::new(InputKind::Records)
    };
    let mut stream = Stream::with(settings);
    for text in [
        "/Date(7200000-0330)/",
        "/Date(7200000+0100)/",
        "/Date(7200000)/",
    ] {
        stream.gives(
            json!({"a": text}),
            json!({"a": "1970-01-01T02:00:00.000000Z"}),
        );
    }
    stream.gives(
        json!({"b": "/Date(66600000+0530)/"}),
        json!({"b": "1970-01-02"}),
    );
    stream.gives(
        json!({"b": "/Date(12600000-0330)/"}),
        json!({"b": "1970-01-01"}),
    );
    Stream::new(InputKind::OData).gives(
        json!({"a": "/Date(7200000+0060)/"}),
        json!({"a": "1970-01-01T01:00:00.000000Z"}),
    );
}

#[test]
fn sap_counts_early_days_in_the_julian_calendar() {
    let entity =
        |uri, millis: i64| json!({"__metadata": {"uri": uri}, "a": format!("/Date({millis})/")});
    let sap = "/sap/opu/odata/sap/PARTS/Parts(1)";
    let other = "Parts(1)";
    // Java's GregorianCalendar gives these for 0001-01-01, 1000-01-01 and 1582-10-15.
    let first = -62_135_769_600_000;
    let millennium = -30_609_792_000_000;
    let reform = -12_219_292_800_000;
    for (uri, millis, day) in [
        (sap, first, "0001-01-01"),
        (other, first, "0001-01-01"),
        (sap, -62_135_596_800_000, "0001-01-01"),
        (sap, millennium, "1000-01-01"),
        (other, millennium, "1000-01-06"),
        (sap, reform, "1582-10-15"),
    ] {
        Stream::new(InputKind::OData).gives(
            entity(uri, millis),
            json!({"a": format!("{day}T00:00:00.000000Z")}),
        );
    }
    let types = r#"<EntityType Name="Part" xmlns:s="http://www.sap.com/Protocols/SAPData"><Property Name="a" Type="Edm.DateTime" s:display-format="Date"/></EntityType>"#;
    Stream::with(Settings {
        metadata: service(types),
        ..Settings::new(InputKind::OData)
    })
    .gives(entity(other, millennium), json!({"a": "1000-01-01"}));
}

#[test]
fn nanoseconds_that_overflowed_are_read_back() {
    let gives = |connector: &str, time: &str, wanted: &str| {
        let since = time
            .parse::<jiff::civil::DateTime>()
            .unwrap()
            .duration_since(jiff::civil::date(1970, 1, 1).into());
        let fields = json!([field("a", "int64", "io.debezium.time.NanoTimestamp")]);
        let mut insert = typed_insert(fields, json!({"a": since.as_nanos() as i64}));
        insert["payload"]["source"]["connector"] = json!(connector);
        Stream::new(InputKind::Debezium).gives(insert, json!({"a": wanted}));
    };
    for year in (1..=9999).step_by(197) {
        gives(
            "sqlserver",
            &format!("{year:04}-07-04T01:02:03.4567891"),
            &format!("{year:04}-07-04T01:02:03.456789Z"),
        );
    }
    for connector in ["sqlserver", "oracle"] {
        gives(connector, "0001-01-01T00:00", "0001-01-01T00:00:00.000000Z");
        gives(connector, "9999-12-31T00:00", "9999-12-31T00:00:00.000000Z");
        gives(
            connector,
            "9999-12-31T23:59:59.9999999",
            "9999-12-31T23:59:59.999999Z",
        );
    }
    gives(
        "oracle",
        "1816-03-30T05:56:08.000000004",
        "1816-03-30T05:56:08.000000Z",
    );
}

#[test]
fn a_date_with_a_zero_month_or_day_is_null() {
    for text in [
        "2025-00-09",
        "2025-06-00",
        "2025-06-00 08:00:00.5",
        "0000-00-00T00:00:00Z",
    ] {
        configured(InputKind::Maxwell, json!({"type": "timestamp"})).gives(
            json!({"type": "insert", "data": {"a": text}}),
            json!({"a": null}),
        );
        let row = json!({"type": "INSERT", "mysqlType": {"a": "datetime"}, "data": [{"a": text}]});
        Stream::new(InputKind::Canal).gives(row, json!({"a": null}));
    }
    let parts = json!({"a": {"year": 2025, "month": 0, "day": 9}});
    Stream::new(InputKind::Debezium).gives(
        typed_insert(
            json!([field("a", "struct", "io.debezium.time.StructuredDate")]),
            parts,
        ),
        json!({"a": null}),
    );
}

#[test]
fn a_count_of_another_unit_than_the_configured_one_is_rejected() {
    let seconds = 1_750_000_000_i64;
    for (from, count) in [
        ("epoch-days", json!(seconds)),
        ("epoch-seconds", json!(seconds * 1_000)),
        ("epoch-seconds-utc", json!(1_750_000_000_000.5)),
        ("epoch-millis", json!(seconds * -1_000_000)),
        ("epoch-millis", json!(seconds * 1_000_000_000)),
        ("epoch-micros", json!(seconds * 1_000_000_000)),
    ] {
        let rejection =
            configured(InputKind::Records, json!({"from": from})).rejection(json!({"a": count}));
        assert!(rejection.detail.contains("`from`"), "{from}: {rejection}");
    }
    for infinity in [9_223_372_036_825_200_000_i64, 9_223_372_036_825_200] {
        configured(InputKind::Records, json!({"from": "epoch-millis"})).gives(
            json!({"a": infinity}),
            json!({"a": "9999-12-31T23:59:59.999Z"}),
        );
    }
    let declared = typed_insert(
        json!([field("a", "int32", "io.debezium.time.Date")]),
        json!({"a": 2_932_897}),
    );
    assert_eq!(
        Stream::new(InputKind::Debezium).rows(declared)[0]["a"],
        "+10000-01-01"
    );
}
