//! Seeded fuzzing. `LAKEFEED_FUZZ=100` runs a hundred times as many cases.
//!
//! [`Stream`] is the oracle for all of it: no panic, needs that end, and rows that apache-avro reads to their last byte.

use apache_avro::types::Value as Avro;
use fastrand::Rng;
use lakefeed::testing::InputKind;
use lakefeed::testing::Message;
use lakefeed::testing::Reason;
use lakefeed::testing::Settings;
use proptest::strategy::{Strategy, ValueTree};
use serde_json::{Value, json};

use crate::batch_schema::container;
use crate::other_producers::record;
use crate::same_rows::{producers, runner, source_row};
use crate::stream::{Stream, datum, entry, feed, framed, message, zone};

fn cases(usual: u64) -> u64 {
    usual
        * std::env::var("LAKEFEED_FUZZ")
            .map_or(1, |times| times.parse().expect("LAKEFEED_FUZZ is a number"))
}

const SPLINTERS: &[&[u8]] = &[
    b"null",
    b"true",
    b"\"\"",
    b"{}",
    b"[]",
    b"[null]",
    b"{\"a\":1}",
    b"-",
    b"0",
    b"1e999",
    b"-9223372036854775808",
    b"9223372036854775807",
    b"2147483648",
    b"0.5",
    b"007",
    b"-0",
    b"1.",
    b"1.5E3",
    b"nul",
    b"{",
    b",",
    b"\"0000-00-00\"",
    b"\"/Date(-9223372036854775808+9999)/\"",
    b"\\ud800",
    b"\xff",
    b"\xc3\xa9",
    b"\x80\x80\x80\x80\x80",
    b"<d:x>",
    b"&#0;",
    b"<![CDATA[",
    b" m:null=\"true\"",
    b"Collection(",
    b"'",
    b"(",
    b"%",
];

fn mutate(rng: &mut Rng, bytes: &mut Vec<u8>) {
    for _ in 0..rng.u32(1..=3) {
        let start = rng.usize(..=bytes.len());
        let end = (start + rng.usize(..12)).min(bytes.len());
        // Replacing a whole value gets past the tokenizer, to the envelopes and the coercions.
        let value_start = bytes[start..]
            .iter()
            .position(|byte| b":>".contains(byte))
            .map_or(start, |colon| start + colon + 1);
        let value_end = bytes[value_start..]
            .iter()
            .position(|byte| b",}<".contains(byte))
            .map_or(value_start, |end| value_start + end);
        let splinter = SPLINTERS[rng.usize(..SPLINTERS.len())].to_vec();
        let (range, replacement) = match rng.u32(..8) {
            0 => (start..end, Vec::new()),
            1 => (start..start, bytes[start..end].to_vec()),
            2 => (start..end.min(start + 1), vec![rng.u8(..)]),
            3 => (start..end, splinter),
            _ => (value_start..value_end, splinter),
        };
        bytes.splice(range, replacement);
    }
}

#[test]
fn damaged_messages_give_whole_rows_or_a_reason() {
    let mut rows = runner(1);
    let mut landed = 0;
    let mut refused = 0;
    for seed in 0..cases(10) {
        let mut rng = Rng::with_seed(seed);
        for mut producer in producers() {
            let whole = (producer.message)(&source_row().new_tree(&mut rows).unwrap().current());
            for _ in 0..60 {
                let mut bytes = whole.clone();
                mutate(&mut rng, &mut bytes);
                let key = SPLINTERS[rng.usize(..SPLINTERS.len())];
                match producer.stream.send(&Message {
                    key: Some(key),
                    value: (rng.u32(..20) > 0).then_some(&bytes),
                    ..message(b"")
                }) {
                    Ok(rows) => landed += rows.len(),
                    Err(_) => refused += 1,
                }
            }
        }
    }
    assert!(
        landed > 100 && refused > 100,
        "{landed} rows, {refused} refusals"
    );
}

fn random_json(rng: &mut Rng, depth: u32) -> Value {
    match rng.u32(..if depth == 0 { 5 } else { 7 }) {
        0 => Value::Null,
        1 => json!(rng.bool()),
        2 => json!(rng.i64(..) >> rng.u32(..64)),
        3 => json!(f64::from(rng.i32(..)) / 64.0),
        4 => json!(
            (0..rng.u32(..40))
                .map(|_| match rng.u32(..24) {
                    0 => rng.char('\0'..='\x7f'),
                    1 => rng.char(..),
                    _ => rng.alphanumeric(),
                })
                .collect::<String>()
        ),
        5 => (0..rng.u32(..4))
            .map(|_| random_json(rng, depth - 1))
            .collect(),
        _ => (0..rng.u32(..4))
            .map(|n| {
                (
                    format!("{}{n}", ["k\"", "", "é", "key"][n as usize]),
                    random_json(rng, depth - 1),
                )
            })
            .collect(),
    }
}

#[test]
fn json_is_read_as_serde_json_reads_it() {
    let mut stream = Stream::new(InputKind::Records);
    for seed in 0..cases(2_000) {
        let mut rng = Rng::with_seed(seed);
        let value = random_json(&mut rng, 3);
        let mut inner = if rng.bool() {
            format!("{value}")
        } else {
            format!("{value:#}")
        }
        .into_bytes();
        let wrapped = |inner: &[u8]| [br#"{"a":["#, inner, b"]}"].concat();
        if rng.bool() {
            // The reader remembers this one's keys, and must not be misled by them.
            stream.send(&message(&wrapped(&inner))).unwrap();
            mutate(&mut rng, &mut inner);
        }
        let bytes = wrapped(&inner);
        match (
            serde_json::from_slice::<Value>(&bytes),
            stream.send(&message(&bytes)),
        ) {
            (Ok(wanted), Ok(rows)) => {
                assert_eq!(
                    serde_json::from_str::<Value>(rows[0].json["a"].as_str().unwrap()).unwrap(),
                    wanted["a"]
                )
            }
            (Err(error), Ok(rows)) => {
                assert!(
                    error.to_string().contains("out of range") || rows.len() > 1,
                    "seed {seed}: {error}"
                )
            }
            (Ok(_), Err(stop)) => panic!("seed {seed}: {stop:?}"),
            (Err(_), Err(_)) => {}
        }
    }
}

#[test]
fn xml_is_read_as_roxmltree_reads_it() {
    const TEXTS: [&str; 12] = [
        "plain text of more than sixteen bytes",
        "é",
        ">",
        "\"'",
        "&amp;",
        "&#x1F642;",
        "&#13;",
        "\r\n",
        "\rz",
        "<![CDATA[<b>&\r\n]]>",
        "<!-- <d:x> -->",
        "<?pi </d:a>?>",
    ];
    const ATTRIBUTES: [&str; 8] = [
        " m:type=\"Edm.String\"",
        "\r\n m:null = 'true'",
        " a='/>\"'",
        " b=\"\"",
        " c=\"&lt;>\"",
        " ",
        " xmlns:m=\"urn:other\"",
        " xmlns:n='http://schemas.microsoft.com/ado/2007/08/dataservices/metadata' n:null=\"1\"",
    ];
    const METADATA: &str = "http://schemas.microsoft.com/ado/2007/08/dataservices/metadata";
    let mut stream = Stream::new(InputKind::OData);
    let mut compared = 0;
    for seed in 0..cases(2_000) {
        let mut rng = Rng::with_seed(seed);
        let mut some = |parts: &[&str], most| {
            (0..rng.u32(..most))
                .map(|_| parts[rng.usize(..parts.len())])
                .collect()
        };
        let (attributes, text, space): (String, String, String) =
            (some(&ATTRIBUTES, 3), some(&TEXTS, 5), some(&["\n"], 2));
        let xml = feed(&entry(&format!(
            "<d:a{attributes}>{text}</d:a{space}><d:b{attributes}/><d:c>end</d:c>"
        )));
        // Two attributes may have one name.
        let Ok(document) = roxmltree::Document::parse(&xml) else {
            continue;
        };
        let element = document
            .descendants()
            .find(|node| node.tag_name().name() == "a")
            .unwrap();
        let text: String = element
            .children()
            .filter(|node| node.is_text())
            .filter_map(|node| node.text())
            .collect();
        let is_null = element.attribute((METADATA, "null")).is_some();
        let or_null = |text: &str| if is_null { Value::Null } else { json!(text) };
        let row = &stream.rows(&xml)[0];
        assert_eq!(
            [&row["a"], &row["b"], &row["c"]],
            [&or_null(&text), &or_null(""), &json!("end")],
            "{xml}"
        );

        let cut = &xml.as_bytes()[..rng.usize(..xml.len())];
        assert!(
            stream.send(&message(cut)).is_err(),
            "{}",
            cut.escape_ascii()
        );
        assert_eq!(
            stream.rejection(xml.replace("</d:c>", "</d:cc>")).reason,
            Reason::Malformed
        );
        compared += 1;
    }
    assert!(compared > 1_000, "{compared}");
}

/// A schema, and a maker of its values.
type RandomType = (Value, Box<dyn Fn(&mut Rng) -> Avro>);

fn random_type(rng: &mut Rng, depth: u32, name: &str) -> RandomType {
    fn leaf(ty: Value, make: fn(&mut Rng) -> Avro) -> RandomType {
        (ty, Box::new(make))
    }
    let logical = |ty: &str, logical: &str| json!({"type": ty, "logicalType": logical});
    match rng.u32(..if depth == 0 { 14 } else { 20 }) {
        0 => leaf(json!("boolean"), |rng| rng.bool().into()),
        1 => leaf(json!("int"), |rng| rng.i32(..).into()),
        2 => leaf(json!("long"), |rng| rng.i64(..).into()),
        3 => leaf(json!("float"), |rng| (rng.f32() * 1e9).into()),
        4 => leaf(json!("double"), |rng| (rng.f64() - 0.5).into()),
        5 => leaf(json!("string"), |rng| {
            (0..rng.u32(..40))
                .map(|_| rng.char(..))
                .collect::<String>()
                .into()
        }),
        6 => leaf(json!("bytes"), |rng| {
            Avro::Bytes((0..rng.u32(..90)).map(|_| rng.u8(..)).collect())
        }),
        7 => leaf(json!({"type": "fixed", "name": name, "size": 2}), |rng| {
            Avro::Fixed(2, vec![rng.u8(..), rng.u8(..)])
        }),
        8 => leaf(
            json!({"type": "enum", "name": name, "symbols": ["A", "B"]}),
            |rng| if rng.bool() { "A" } else { "B" }.into(),
        ),
        9 => leaf(logical("int", "date"), |rng| {
            Avro::Date(rng.i32(-9_000_000..9_000_000))
        }),
        10 => leaf(logical("long", "time-micros"), |rng| {
            Avro::TimeMicros(rng.i64(0..86_400_000_000))
        }),
        11 => leaf(logical("long", "timestamp-nanos"), |rng| {
            Avro::TimestampNanos(rng.i64(..))
        }),
        12 => leaf(logical("long", "local-timestamp-millis"), |rng| {
            Avro::LocalTimestampMillis(rng.i64(..) >> 16)
        }),
        13 => leaf(
            json!(["string", "null", "long", "double"]),
            |rng| match rng.u32(..4) {
                0 => "7".into(),
                1 => Avro::Null,
                2 => Avro::Long(7),
                _ => Avro::Double(7.0),
            },
        ),
        kind @ 14..=17 => {
            let (ty, make) = random_type(rng, depth - 1, name);
            match kind {
                14 => (
                    json!({"type": "array", "items": ty}),
                    Box::new(move |rng| {
                        Avro::Array((0..rng.u32(..3)).map(|_| make(rng)).collect())
                    }),
                ),
                15 => (
                    json!({"type": "map", "values": ty}),
                    Box::new(move |rng| {
                        Avro::Map(
                            (0..rng.u32(..3))
                                .map(|n| (n.to_string(), make(rng)))
                                .collect(),
                        )
                    }),
                ),
                _ if ty.is_array() => (ty, make),
                _ => (
                    if kind == 16 {
                        json!(["null", ty])
                    } else {
                        json!([ty, "null"])
                    },
                    Box::new(move |rng| if rng.bool() { Avro::Null } else { make(rng) }),
                ),
            }
        }
        _ => random_record(rng, depth - 1, name),
    }
}

fn random_record(rng: &mut Rng, depth: u32, name: &str) -> RandomType {
    let names = &["a", "b", "c", "d"][..rng.usize(1..=4)];
    let (types, makers): (Vec<_>, Vec<_>) = names
        .iter()
        .map(|field| random_type(rng, depth, &format!("{name}{field}")))
        .unzip();
    let make = move |rng: &mut Rng| {
        Avro::Record(
            names
                .iter()
                .zip(&makers)
                .map(|(name, make)| ((*name).to_owned(), make(rng)))
                .collect(),
        )
    };
    (
        record(name, &names.iter().copied().zip(types).collect::<Vec<_>>()),
        Box::new(make),
    )
}

#[test]
fn any_avro_file_comes_through_unchanged_and_any_registry_schema_lands() {
    for seed in 0..cases(300) {
        let mut rng = Rng::with_seed(seed);
        let (schema, make) = random_record(&mut rng, 3, "R");
        let values: Vec<_> = (0..3).map(|_| make(&mut rng)).collect();
        let mut file = container(&schema.to_string(), values.clone());
        let settings = Settings {
            meta: false,
            source_time_zone: zone("Asia/Tokyo"),
            ..Settings::new(InputKind::Records)
        };
        let rows = Stream::with(settings)
            .send(&message(&file))
            .unwrap_or_else(|stop| panic!("seed {seed}: {stop:?}"));
        let wanted: Vec<_> = apache_avro::Reader::new(&file[..])
            .unwrap()
            .map(Result::unwrap)
            .collect();
        assert_eq!(
            rows.iter()
                .map(|row| Avro::Record(row.avro()))
                .collect::<Vec<_>>(),
            wanted,
            "seed {seed}"
        );

        let mut stream = Stream::new(InputKind::Records);
        stream.register(1, &schema);
        for value in values {
            let mut bytes = framed(1, &datum(&schema, value));
            assert_eq!(
                stream
                    .send(&message(&bytes))
                    .unwrap_or_else(|stop| panic!("seed {seed}: {stop:?}"))
                    .len(),
                1
            );
            mutate(&mut rng, &mut bytes);
            drop(stream.send(&message(&bytes)));
        }
        assert_eq!(stream.versions, 1, "seed {seed}");
        mutate(&mut rng, &mut file);
        drop(Stream::new(InputKind::Records).send(&message(&file)));
    }
}
