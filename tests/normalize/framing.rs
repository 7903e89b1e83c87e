//! Registry framing, containers, and the stated limits.

use lakefeed::testing::InputKind;
use lakefeed::testing::Message;
use lakefeed::testing::Nested;
use lakefeed::testing::NormalizeError;
use lakefeed::testing::Reason;
use lakefeed::testing::RegisteredSchema;
use lakefeed::testing::Rejection;
use lakefeed::testing::SchemaId;
use lakefeed::testing::Settings;
use lakefeed::testing::limits;
use serde_json::{Value, json};

use crate::other_producers::record;
use crate::stream::{
    HeaderList, Stream, assert_rows, decimal_field, entry, feed, field, framed, json_datum, message,
};

fn reason(stream: &mut Stream, bytes: &[u8]) -> Rejection {
    match stream.send(&message(bytes)) {
        Err(NormalizeError::Reject(rejection)) => rejection,
        other => panic!("not rejected: {other:?}"),
    }
}

#[test]
fn a_schema_is_named_by_a_prefix_or_a_header_and_may_refer_to_others() {
    let place = record("geo.Place", &[("floor", json!("int"))]);
    let body = json_datum(
        &record("Row", &[("at", place.clone())]),
        json!({"at": {"floor": 0}}),
    );
    let schema = RegisteredSchema::Avro {
        text: record("Row", &[("at", json!("geo.Place"))]).to_string(),
        references: vec![place.to_string()],
    };
    let guid = uuid::Uuid::from_u128(7);
    let header = [&[1][..], guid.as_bytes()].concat();
    let mut stream = Stream::new(InputKind::Records);
    stream.registry.extend([
        (SchemaId::Id(300), schema.clone()),
        (SchemaId::Guid(guid), schema),
    ]);
    let by_id = framed(300, &body);
    let by_guid = [header.clone(), body.clone()].concat();
    let headers = HeaderList(&[("__value_schema_id", &header)]);
    for message in [
        message(&by_id),
        message(&by_guid),
        Message {
            headers: Some(&headers),
            ..message(&body)
        },
    ] {
        assert_rows(&stream.rows_of(&message), json!([{"at": {"floor": 0}}]));
    }
    assert_eq!(
        reason(&mut stream, &[&by_id[..], b"more"].concat()).reason,
        Reason::Malformed
    );
    assert_eq!(reason(&mut stream, &by_id[..3]).reason, Reason::Malformed);
    assert!(
        reason(&mut stream, &framed(9, &body))
            .detail
            .contains("no schema 9")
    );
    stream
        .registry
        .insert(SchemaId::Id(10), RegisteredSchema::Protobuf);
    assert!(
        reason(&mut stream, &framed(10, &body))
            .detail
            .contains("Protobuf")
    );
}

#[test]
fn apicurio_names_a_schema_in_a_header_or_in_eight_bytes() {
    let schema = record("Row", &[("a", json!("long")), ("b", json!("long"))]);
    // The body starts as Confluent's prefix does.
    let body = json_datum(&schema, json!({"a": 0, "b": 3}));
    let number = 6_u64.to_be_bytes();
    let schema = RegisteredSchema::Avro {
        text: schema.to_string(),
        references: vec![],
    };
    let prefixed = [&[0][..], &number, &body].concat();
    for (id, header, value) in [
        (SchemaId::Global(6), "apicurio.value.globalId", &body),
        (SchemaId::Content(6), "apicurio.value.contentId", &body),
        (SchemaId::Long(6), "apicurio.key.globalId", &prefixed),
    ] {
        let mut stream = Stream::new(InputKind::Records);
        stream.registry.insert(id, schema.clone());
        let headers = HeaderList(&[(header, &number), ("apicurio.value.encoding", b"BINARY")]);
        assert_rows(
            &stream.rows_of(&Message {
                headers: Some(&headers),
                ..message(value)
            }),
            json!([{"a": 0, "b": 3}]),
        );
    }
}

#[test]
fn apicurios_json_is_typed_by_a_registry_and_read_without_one() {
    let schema = json!({"type": "struct", "fields": [decimal_field("sum", 5, 2)]}).to_string();
    let wrapped = json!({"schemaId": 4, "payload": {"sum": "AMg="}});
    let mut stream = Stream::new(InputKind::Records);
    stream.registry.insert(
        SchemaId::Long(4),
        RegisteredSchema::Connect { text: schema },
    );
    stream.gives(&wrapped, json!({"sum": "2.00"}));

    let mut stream = Stream::new(InputKind::Records);
    stream.gives(&wrapped, json!({"sum": "AMg="}));
    stream.gives(
        json!({"payload": {"sum": "y"}, "schemaId": 4}),
        json!({"sum": "y"}),
    );
    let headers = HeaderList(&[("apicurio.value.globalId", &[0, 0, 0, 0, 0, 0, 0, 4])]);
    let rows = stream.rows_of(&Message {
        headers: Some(&headers),
        ..message(br#"{"sum":"x"}"#)
    });
    assert_rows(&rows, json!([{"sum": "x"}]));
    stream.gives(
        json!({"schemaId": 4, "payload": 1, "more": 2}),
        json!({"schemaId": 4, "payload": 1}),
    );
}

#[test]
fn a_schema_that_was_absent_is_asked_for_again() {
    let mut stream = Stream::new(InputKind::Records);
    assert!(
        reason(&mut stream, &framed(3, &[2]))
            .detail
            .contains("no schema 3")
    );
    stream.register(3, &record("Row", &[("a", json!("long"))]));
    assert_rows(
        &stream.rows_of(&message(&framed(3, &[2]))),
        json!([{"a": 1}]),
    );
}

#[test]
fn json_schema_gives_types() {
    let schema = json!({"type": "object", "definitions": {"day": {"type": "string", "format": "date"}}, "properties": {
        "at": {"connect.index": 1, "oneOf": [{"type": "null"}, {"type": "integer", "title": "io.debezium.time.MicroTimestamp", "connect.type": "int64"}]},
        "sum": {"connect.index": 0, "type": "number", "title": "org.apache.kafka.connect.data.Decimal", "connect.parameters": {"scale": "2"}},
        "day": {"$ref": "#/definitions/day"}, "self": {"$ref": "#/properties/self"},
    }});
    let mut stream = Stream::new(InputKind::Records);
    stream.registry.insert(
        SchemaId::Id(1),
        RegisteredSchema::Json {
            text: schema.to_string(),
        },
    );
    assert_rows(
        &stream.rows_of(&message(&framed(
            1,
            br#"{"at":1,"sum":1.5,"day":"2024-03-01"}"#,
        ))),
        json!([{"sum": "1.50"}]),
    );
    assert_eq!(
        stream.types(),
        [
            "sum decimal(38,2)",
            "at timestamp-micros",
            "day date",
            "self null"
        ]
    );
}

#[test]
fn recursion_and_wide_unions_become_text() {
    let schema = record(
        "Link",
        &[
            ("any", json!(["null", "long", "string"])),
            ("next", json!(["null", "Link"])),
        ],
    );
    let mut stream = Stream::new(InputKind::Records);
    stream.register(1, &schema);
    let body = json_datum(
        &schema,
        json!({"any": 5, "next": {"any": "x", "next": null}}),
    );
    assert_rows(
        &stream.rows_of(&message(&framed(1, &body))),
        json!([{"any": "5", "next": r#"{"any":"x","next":null}"#}]),
    );
}

#[test]
fn a_column_called_schema_is_not_mistaken_for_connects() {
    let mut stream = Stream::new(InputKind::Records);
    let schema = json!({"type": "struct", "fields": [field("id", "int32", "")]});
    stream.gives(
        json!({"payload": {"id": 1}, "schema": schema}),
        json!({"id": 1}),
    );
    stream.gives(
        json!({"schema": schema, "payload": {"id": 2}}),
        json!({"id": 2}),
    );
    stream.gives(
        json!({"schema": schema, "id": 3}),
        json!({"id": 3, "schema": schema.to_string()}),
    );
}

#[test]
fn input_past_a_limit_is_refused() {
    let wide: serde_json::Map<_, _> = (0..=limits::COLUMNS)
        .map(|n| (format!("c{n}"), Value::Null))
        .collect();
    let mut stream = Stream::new(InputKind::Records);
    stream.register(
        1,
        &record("Nulls", &[("a", json!({"type": "array", "items": "null"}))]),
    );
    stream.register(2, &record("Endless", &[("a", json!("Endless"))]));
    let too_much = [
        Value::Object(wide).to_string().into_bytes(),
        "[".repeat(1_000_000).into_bytes(),
        r#"{"a":"#.repeat(limits::DEPTH + 2).into_bytes(),
        vec![b' '; limits::MESSAGE_BYTES + 1],
        framed(1, &[0xfe, 0xff, 0xff, 0xff, 0xff, 0x7f]),
        framed(2, &[]),
    ];
    for bytes in too_much {
        assert_eq!(reason(&mut stream, &bytes).reason, Reason::Limit);
    }
    let deep = feed(&entry(&"<d:A>".repeat(100_000)));
    assert_eq!(
        Stream::new(InputKind::OData).rejection(deep).reason,
        Reason::Limit
    );
    assert!(stream.tables.is_empty());
}

#[test]
fn a_small_message_cannot_stand_for_endless_empty_fields() {
    let names = || (0..1_000).map(|number| format!("column_{number}"));
    let empties = |count| vec![json!({}); count];

    let mut stream = Stream::new(InputKind::Records);
    stream.rows(Value::Object(
        names().map(|name| (name, json!(1))).collect(),
    ));
    assert_eq!(stream.rows(json!(empties(3))).len(), 3);
    assert_eq!(
        stream.rejection(json!(empties(10_000))).reason,
        Reason::Limit
    );

    let fields: Vec<_> = names().map(|name| field(&name, "int32", "")).collect();
    let array =
        json!({"field": "a", "type": "array", "items": {"type": "struct", "fields": fields}});
    let typed = |count| json!({"schema": {"type": "struct", "fields": [array]}, "payload": {"a": empties(count)}});
    let mut stream = Stream::new(InputKind::Records);
    assert_eq!(stream.rows(typed(3))[0]["a"].as_array().unwrap().len(), 3);
    assert_eq!(stream.rejection(typed(10_000)).reason, Reason::Limit);
    assert_eq!(
        stream.rejection(json!({"a": empties(10_000)})).reason,
        Reason::Limit
    );

    let item = record("Item", &[(&"n".repeat(3_000), json!("null"))]);
    for nested in [Nested::Typed, Nested::Json] {
        let mut stream = Stream::with(Settings {
            nested,
            ..Settings::new(InputKind::Records)
        });
        stream.register(
            1,
            &record("Row", &[("a", json!({"type": "array", "items": item}))]),
        );
        // An array of 32,768 items that take no bytes.
        assert_eq!(
            reason(&mut stream, &framed(1, &[0x80, 0x80, 0x04, 0])).reason,
            Reason::Limit
        );
    }
}

#[test]
fn a_known_connect_schema_makes_no_payload_acceptable() {
    let wrapped = |payload: &str| {
        format!(r#"{{"schema":{{"type":"struct","fields":[]}},"payload":{payload}}}"#)
    };
    let deep = format!(r#"{{"z":{}{}}}"#, "[".repeat(99), "]".repeat(99));
    let long = format!(r#"{{"a":{}}}"#, "1".repeat(5_000));
    for payload in ["\u{feff}{\"a\":2}", "{\"a\":2} 3", "", &deep, &long] {
        let mut stream = Stream::new(InputKind::Records);
        let at_first = stream.rejection(wrapped(payload)).detail;
        stream.gives(wrapped(r#"{"a":1}"#), json!({"a": 1}));
        assert_eq!(stream.rejection(wrapped(payload)).detail, at_first);
    }
}

#[test]
fn documents_that_give_no_row_cannot_fill_memory() {
    let nulls = |count| std::iter::repeat_n(apache_avro::types::Value::Null, count);
    let file = |count| crate::batch_schema::container(r#""null""#, nulls(count));
    let mut stream = Stream::new(InputKind::Records);
    assert!(stream.rows_of(&message(&file(3))).is_empty());
    assert!(stream.rows("null null null").is_empty());
    for too_much in [file(200_000), "null ".repeat(50_000).into_bytes()] {
        assert_eq!(reason(&mut stream, &too_much).reason, Reason::Limit);
    }
}
