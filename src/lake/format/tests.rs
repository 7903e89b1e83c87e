//! Tests that encoded files read back, and of how each style of JSON spells each type.

use std::io::Read;

use apache_avro::types::Value;
use proptest::prelude::*;

use super::*;
use crate::avro::binary::{BinaryReader, put_bytes};
use crate::table::{Basis, Field, Fixed, Record, Schema, Slot, Type, Unit};

fn schema_of(types: impl IntoIterator<Item = Type>) -> Schema {
    let fields = types
        .into_iter()
        .zip('a'..)
        .map(|(ty, name)| Field::new(name, ty, Basis::Declared))
        .collect();
    let file_header = [("writer.time.zone".into(), "UTC".into())].into();
    Schema {
        record: Record {
            name: "t".into(),
            fields,
            ..Record::default()
        },
        file_header,
    }
}

/// How one value of a nullable column prints.
fn printed(style: JsonStyle, ty: Type, value: &[u8]) -> String {
    let printer = JsonPrinter::new(&schema_of([ty]).record, style);
    let mut out = Vec::new();
    printer
        .put_column(0, &mut BinaryReader(&[&[2], value].concat()), &mut out)
        .unwrap();
    String::from_utf8(out).unwrap()
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    put_bytes(&mut out, bytes);
    out
}

fn two_block_file(encoding: FileFormat) -> Vec<u8> {
    let encoder = BlockEncoder::new(encoding, &schema_of([Type::Long, Type::Null, Type::String]));
    let mut file = Vec::new();
    let mut file_encoder = FileEncoder::begin(&encoder, &mut file);
    file_encoder
        .put_rows(b"\x02\x02\x02\x02x\x02\x04\x00", 2, &mut file)
        .unwrap();
    let mut block = Vec::new();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            encoder
                .encode_block(b"\x00\x02\x02y", 1, &mut block)
                .unwrap()
        });
    });
    file_encoder.put_block(&block, &mut file).unwrap();
    file_encoder.finish(&mut file).unwrap();
    file
}

#[test]
fn avro_blocks_from_several_threads_read_back_in_every_codec() {
    for codec in [Codec::None, Codec::Deflate, Codec::Snappy, Codec::Zstd] {
        let file = two_block_file(FileFormat {
            codec,
            ..FileFormat::AVRO
        });
        let reader = apache_avro::Reader::new(&file[..]).unwrap();
        assert_eq!(reader.user_metadata()["writer.time.zone"], b"UTC");
        let rows: Vec<Value> = reader.map(Result::unwrap).collect();
        let rows: Vec<serde_json::Value> = rows
            .into_iter()
            .map(|row| row.try_into().unwrap())
            .collect();
        let wanted =
            r#"[{"a":1,"b":null,"c":"x"},{"a":2,"b":null,"c":null},{"a":null,"b":null,"c":"y"}]"#;
        assert_eq!(serde_json::to_string(&rows).unwrap(), wanted, "{codec}");
    }
}

#[test]
fn compressed_json_blocks_join_into_one_stream() {
    let plain = two_block_file(FileFormat::JSON);
    let wanted = "{\"a\":1,\"b\":null,\"c\":\"x\"}\n{\"a\":2,\"b\":null,\"c\":null}\n{\"a\":null,\"b\":null,\"c\":\"y\"}\n";
    assert_eq!(String::from_utf8_lossy(&plain), wanted);
    let mut unzipped = Vec::new();
    let gzip = two_block_file(FileFormat {
        codec: Codec::Gzip,
        ..FileFormat::JSON
    });
    flate2::read::MultiGzDecoder::new(&gzip[..])
        .read_to_end(&mut unzipped)
        .unwrap();
    assert_eq!(unzipped, plain);
    let zstd = two_block_file(FileFormat {
        codec: Codec::Zstd,
        ..FileFormat::JSON
    });
    assert_eq!(zstd::decode_all(&zstd[..]).unwrap(), plain);
}

#[test]
fn each_style_prints_each_type_its_way() {
    let fixed = Type::Fixed(Fixed {
        name: "f".into(),
        size: 2,
    });
    let nested = |ty| Box::new(Slot::nullable(ty));
    let cases: [(Type, Vec<u8>, &str, &str); 9] = [
        (
            Type::Bytes,
            sized(b"\x00\xffA"),
            r#""AP9B""#,
            r#""\u0000ÿA""#,
        ),
        (fixed, vec![1, 0xff], r#""Af8=""#, "[1, -1]"),
        (
            Type::decimal(9, 2),
            sized(&[4, 0xe2]),
            r#""12.50""#,
            r#""\u0004â""#,
        ),
        (Type::Date, vec![2], r#""1970-01-02""#, "1"),
        (
            Type::Timestamp {
                unit: Unit::Millis,
                local: true,
            },
            vec![2],
            r#""1970-01-01T00:00:00.001""#,
            "1",
        ),
        (Type::Float, 1.1f32.to_le_bytes().into(), "1.1", "1.1"),
        (
            Type::String,
            sized("€\u{85}©/\n".as_bytes()),
            "\"€\u{85}©/\\n\"",
            r#""\u20AC\u0085©/\n""#,
        ),
        (
            Type::Array(nested(Type::Int)),
            vec![4, 2, 2, 0, 0],
            "[1,null]",
            "[1, null]",
        ),
        (
            Type::Map(nested(Type::Boolean)),
            vec![2, 2, b'k', 2, 1, 0],
            r#"{"k":true}"#,
            r#"{"k": true}"#,
        ),
    ];
    for (ty, value, standard, hadoop) in cases {
        assert_eq!(printed(JsonStyle::Standard, ty.clone(), &value), standard);
        assert_eq!(printed(JsonStyle::Hadoop, ty, &value), hadoop);
    }
    assert_eq!(
        printed(JsonStyle::Hadoop18, Type::Bytes, &sized(b"A")),
        r#"{"bytes": "A"}"#
    );
}

#[test]
fn hadoop_doubles_follow_java() {
    let java = "1.0 9999999.0 1.0E7 1.2345678E7 0.001 1.0E-4 -1.25E-4 -0.0 2.0E23 1.5E300 4.9E-324 1.05E10";
    for text in java.split(' ') {
        assert_eq!(
            printed(
                JsonStyle::Hadoop,
                Type::Double,
                &text.parse::<f64>().unwrap().to_le_bytes()
            ),
            text
        );
    }
    assert_eq!(
        printed(
            JsonStyle::Hadoop,
            Type::Double,
            &f64::NEG_INFINITY.to_le_bytes()
        ),
        r#""-Infinity""#
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn text_and_doubles_survive_in_every_style(text in "(?s).{0,90}", number in proptest::num::f64::NORMAL) {
        for style in [JsonStyle::Standard, JsonStyle::Hadoop] {
            let json = printed(style, Type::String, &sized(text.as_bytes()));
            prop_assert_eq!(&serde_json::from_str::<String>(&json).unwrap(), &text);
            prop_assert_eq!(printed(style, Type::Double, &number.to_le_bytes()).parse::<f64>().unwrap(), number);
        }
    }
}
