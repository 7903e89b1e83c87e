//! The same random rows, through every producer and syntax, must give the same Avro bytes.

use apache_avro::types::Value as Avro;
use lakefeed::testing::InputKind;
use lakefeed::testing::Settings;
use num_bigint::BigInt;
use proptest::prelude::{Strategy, TestCaseError, any, prop, prop_assert, prop_assert_eq};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::{Map, Value, json};

use crate::other_producers::{qlik_envelope, qlik_metadata, record};
use crate::stream::{
    Stream, columns, datum, decimal_field, entry, event, feed, field, framed, message, service,
    typed_insert,
};

const NAMES: [&str; 9] = [
    "id", "big", "ratio", "flag", "note", "raw", "total", "day", "at",
];

#[derive(Clone, Debug)]
pub enum Cell {
    Int(i32),
    Long(i64),
    Double(f64),
    Flag(bool),
    Text(String),
    Bytes(Vec<u8>),
    /// `decimal(30,4)`.
    Decimal(i128),
    Date(i32),
    Micros(i64),
}

pub type SourceRow = Vec<Option<Cell>>;

pub fn runner(cases: u32) -> TestRunner {
    let config = Config {
        cases,
        failure_persistence: None,
        ..Config::default()
    };
    TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha))
}

pub fn source_row() -> impl Strategy<Value = SourceRow> {
    use prop::num::f64::{NEGATIVE, NORMAL, POSITIVE, SUBNORMAL, ZERO};
    // What XML cannot carry is left out.
    let text = "[^\\x00-\\x08\\x0b\\x0c\\x0e-\\x1f\\x{fffe}\\x{ffff}]{0,20}|[\"\\\\<>&' \\t\\r\\n0-9]{0,8}";
    let cells = [
        any::<i32>().prop_map(Cell::Int).boxed(),
        any::<i64>().prop_map(Cell::Long).boxed(),
        (POSITIVE | NEGATIVE | NORMAL | SUBNORMAL | ZERO)
            .prop_map(Cell::Double)
            .boxed(),
        any::<bool>().prop_map(Cell::Flag).boxed(),
        text.prop_map(Cell::Text).boxed(),
        prop::collection::vec(any::<u8>(), 0..70)
            .prop_map(Cell::Bytes)
            .boxed(),
        (any::<i128>(), 0..=30_u32)
            .prop_map(|(any, digits)| Cell::Decimal(any % 10_i128.pow(digits)))
            .boxed(),
        (-719_162..=2_932_896).prop_map(Cell::Date).boxed(),
        (-62_135_596_800_000_000..253_402_000_000_000_000_i64)
            .prop_map(Cell::Micros)
            .boxed(),
    ];
    cells
        .into_iter()
        .map(|cell| prop::option::weighted(0.9, cell))
        .collect::<Vec<_>>()
}

fn base64(bytes: &[u8]) -> String {
    base64_simd::STANDARD.encode_to_string(bytes)
}

impl Cell {
    fn text(&self) -> String {
        match self {
            Self::Int(int) => int.to_string(),
            Self::Long(long) => long.to_string(),
            Self::Double(double) => format!("{double:e}"),
            Self::Flag(flag) => flag.to_string(),
            Self::Text(text) => text.clone(),
            Self::Bytes(bytes) => base64(bytes),
            Self::Decimal(unscaled) => {
                format!(
                    "{}{}.{:04}",
                    if *unscaled < 0 { "-" } else { "" },
                    unscaled.abs() / 10_000,
                    unscaled.abs() % 10_000
                )
            }
            Self::Date(days) => {
                (jiff::civil::date(1970, 1, 1) + jiff::Span::new().days(*days)).to_string()
            }
            Self::Micros(micros) => jiff::Timestamp::from_microsecond(*micros)
                .unwrap()
                .to_string()
                .replace('Z', ""),
        }
    }

    fn plain(&self) -> Value {
        match self {
            Self::Int(int) => json!(int),
            Self::Long(long) => json!(long),
            Self::Double(double) => json!(double),
            Self::Flag(flag) => json!(flag),
            _ => json!(self.text()),
        }
    }

    fn connect(&self) -> Value {
        match self {
            Self::Decimal(unscaled) => json!(base64(&BigInt::from(*unscaled).to_signed_bytes_be())),
            Self::Date(days) => json!(days),
            Self::Micros(micros) => json!(micros),
            _ => self.plain(),
        }
    }

    fn avro(&self) -> Avro {
        match self.clone() {
            Self::Int(int) | Self::Date(int) => Avro::Int(int),
            Self::Long(long) | Self::Micros(long) => Avro::Long(long),
            Self::Double(double) => Avro::Double(double),
            Self::Flag(flag) => Avro::Boolean(flag),
            Self::Text(text) => Avro::String(text),
            Self::Bytes(bytes) => Avro::Bytes(bytes),
            Self::Decimal(unscaled) => Avro::Bytes(BigInt::from(unscaled).to_signed_bytes_be()),
        }
    }
}

fn object(row: &SourceRow, spell: impl Fn(&Cell) -> Value) -> Map<String, Value> {
    NAMES
        .iter()
        .zip(row)
        .map(|(name, cell)| {
            (
                (*name).to_owned(),
                cell.as_ref().map_or(Value::Null, &spell),
            )
        })
        .collect()
}

fn avro_row(types: [Value; 3]) -> Value {
    let plain = ["int", "long", "double", "boolean", "string", "bytes"].map(|ty| json!(ty));
    record(
        "Row",
        &NAMES
            .into_iter()
            .zip(plain.into_iter().chain(types))
            .map(|(name, ty)| (name, json!(["null", ty])))
            .collect::<Vec<_>>(),
    )
}

/// The row as apache-avro writes it: the bytes that every producer must give.
fn expected(row: &SourceRow) -> Vec<u8> {
    let fields = NAMES.iter().zip(row).map(|(name, cell)| {
        (
            (*name).to_owned(),
            cell.as_ref().map_or(Avro::Null, Cell::avro),
        )
    });
    datum(
        &avro_row([json!("bytes"), json!("int"), json!("long")]),
        Avro::Record(fields.collect()),
    )
}

type Spell = dyn Fn(&SourceRow) -> Vec<u8>;

pub struct Producer {
    pub name: &'static str,
    pub stream: Stream,
    pub message: Box<Spell>,
}

fn producer<M: Into<Vec<u8>>>(
    name: &'static str,
    stream: Stream,
    message: impl Fn(&SourceRow) -> M + 'static,
) -> Producer {
    Producer {
        name,
        stream,
        message: Box::new(move |row| message(row).into()),
    }
}

/// For producers that declare nothing.
fn configured(input: InputKind, from: &[(&str, &str)]) -> Stream {
    let types = [
        "int",
        "long",
        "double",
        "boolean",
        "string",
        "bytes",
        "decimal(30,4)",
        "date",
        "timestamp",
    ];
    let mut settings: Map<_, _> = NAMES
        .into_iter()
        .zip(types)
        .map(|(name, ty)| (name.to_owned(), json!({"type": ty})))
        .collect();
    from.iter()
        .for_each(|(name, from)| settings[*name]["from"] = json!(from));
    Stream::with(Settings {
        columns: columns(settings.into()),
        ..Settings::new(input)
    })
}

fn registered(input: InputKind, schema: &Value) -> Stream {
    let mut stream = Stream::new(input);
    stream.register(1, schema);
    stream
}

fn debezium() -> Vec<Producer> {
    let plain = ["int32", "int64", "double", "boolean", "string", "bytes"];
    let mut fields: Vec<_> = NAMES
        .iter()
        .zip(plain)
        .map(|(name, ty)| field(name, ty, ""))
        .collect();
    fields.extend([
        decimal_field("total", 30, 4),
        field("day", "int32", "io.debezium.time.Date"),
        field("at", "int64", "io.debezium.time.MicroTimestamp"),
    ]);
    let row = avro_row([
        json!({"type": "bytes", "connect.name": "org.apache.kafka.connect.data.Decimal", "connect.parameters": fields[6]["parameters"]}),
        json!({"type": "int", "connect.name": "io.debezium.time.Date"}),
        json!({"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"}),
    ]);
    let bare = configured(
        InputKind::Debezium,
        &[
            ("total", "decimal-base64(30,4)"),
            ("day", "epoch-days"),
            ("at", "epoch-micros"),
        ],
    );
    let (fields, flat) = (json!(fields), json!({"type": "struct", "fields": fields}));
    vec![
        producer(
            "Debezium with a schema",
            Stream::new(InputKind::Debezium),
            move |row| typed_insert(fields.clone(), object(row, Cell::connect).into()).to_string(),
        ),
        producer("Debezium, bare", bare, |row| {
            format!(
                "{:#}",
                event("c", Value::Null, object(row, Cell::connect).into())
            )
        }),
        producer(
            "Debezium Avro",
            registered(
                InputKind::Debezium,
                &record("Envelope", &[("after", row), ("op", json!("string"))]),
            ),
            |row| framed(1, &[&expected(row)[..], b"\x02c"].concat()),
        ),
        producer(
            "Connect records",
            Stream::new(InputKind::Records),
            move |row| json!({"payload": object(row, Cell::connect), "schema": flat}).to_string(),
        ),
    ]
}

fn logical_row() -> Value {
    avro_row([
        json!({"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 4}),
        json!({"type": "int", "logicalType": "date"}),
        json!({"type": "long", "logicalType": "timestamp-micros"}),
    ])
}

fn qlik() -> Vec<Producer> {
    let schema = record(
        "DataRecord",
        &[
            ("data", logical_row()),
            (
                "headers",
                record("Headers", &[("operation", json!("string"))]),
            ),
        ],
    );
    let types = [
        "INT4", "INT8", "REAL8", "BOOLEAN", "WSTRING", "BLOB", "NUMERIC", "DATE", "DATETIME",
    ];
    let columns: Vec<_> = NAMES
        .into_iter()
        .zip(types)
        .map(|(name, ty)| (name, ty, 30, 4))
        .collect();
    let described = || {
        let mut stream = Stream::new(InputKind::Qlik);
        stream.rows(
            json!({"magic": "atMSG", "type": "MD", "message": qlik_metadata(&columns, &schema)}),
        );
        stream
    };
    let data = |row: &SourceRow| {
        let spell = |cell: &Cell| {
            if let Cell::Bytes(bytes) = cell {
                json!(hex::encode_upper(bytes))
            } else {
                cell.plain()
            }
        };
        json!({"data": object(row, spell), "headers": {"operation": "INSERT", "columnMask": "FF01"}})
    };
    let body = |row: &SourceRow| [&expected(row)[..], b"\x0cINSERT"].concat();
    vec![
        producer("Qlik JSON", described(), move |row| data(row).to_string()),
        producer("Qlik JSON envelope", described(), move |row| {
            json!({"magic": "atMSG", "messageSchemaId": "AB", "message": data(row)}).to_string()
        }),
        producer("Qlik Avro envelope", described(), move |row| {
            qlik_envelope("DT", None, &body(row))
        }),
        producer(
            "Qlik registry Avro",
            registered(InputKind::Qlik, &schema),
            move |row| framed(1, &body(row)),
        ),
    ]
}

fn odata() -> Vec<Producer> {
    const TYPES: [&str; 9] = [
        "Int32", "Int64", "Double", "Boolean", "String", "Binary", "Decimal", "Date", "DateTime",
    ];
    let declare = |(name, ty)| {
        format!(r#"<Property Name="{name}" Type="Edm.{ty}" Precision="30" Scale="4"/>"#)
    };
    let properties: String = NAMES.into_iter().zip(TYPES).map(declare).collect();
    let described = || {
        Stream::with(Settings {
            metadata: service(&format!(
                r#"<EntityType Name="Part">{properties}</EntityType>"#
            )),
            ..Settings::new(InputKind::OData)
        })
    };
    let atom = |row: &SourceRow| {
        let property = |((name, ty), cell): ((&str, &str), &Option<Cell>)| match cell {
            Some(cell) => format!(
                r#"<d:{name} m:type="Edm.{ty}">{}</d:{name}>"#,
                quick_xml::escape::escape(cell.text()).replace('\r', "&#13;")
            ),
            None => format!(r#"<d:{name} m:type="Edm.{ty}" m:null="true"/>"#),
        };
        feed(&entry(
            &NAMES
                .into_iter()
                .zip(TYPES)
                .zip(row)
                .map(property)
                .collect::<String>(),
        ))
    };
    let sized = Stream::with(Settings {
        columns: columns(json!({"total": {"type": "decimal(30,4)"}})),
        ..Settings::new(InputKind::OData)
    });
    vec![
        producer("Atom", sized, atom),
        producer("Atom with $metadata", described(), atom),
        producer("OData v2 JSON", described(), |row| {
            json!({"d": {"results": [object(row, |cell| json!(cell.text()))]}}).to_string()
        }),
        producer("OData v4 JSON", described(), |row| {
            json!({"@odata.context": "$metadata#Parts", "value": [object(row, Cell::plain)]})
                .to_string()
        }),
    ]
}

fn canal(row: &SourceRow) -> String {
    let types = [
        "int",
        "bigint",
        "double",
        "bit(1)",
        "text",
        "blob",
        "decimal(30,4)",
        "date",
        "datetime(6)",
    ];
    let spell = |cell: &Cell| match cell {
        Cell::Bytes(bytes) => json!(
            bytes
                .iter()
                .map(|&byte| char::from(byte))
                .collect::<String>()
        ),
        Cell::Flag(flag) => json!(u8::from(*flag).to_string()),
        _ => json!(cell.text()),
    };
    let types: Map<_, _> = NAMES
        .into_iter()
        .zip(types)
        .map(|(name, ty)| (name.to_owned(), json!(ty)))
        .collect();
    json!({"database": "d", "table": "t", "type": "INSERT", "mysqlType": types, "data": [object(row, spell)]})
        .to_string()
}

pub fn producers() -> Vec<Producer> {
    let others = vec![
        producer("Canal", Stream::new(InputKind::Canal), canal),
        producer("Maxwell", configured(InputKind::Maxwell, &[]), |row| {
            json!({"table": "t", "type": "insert", "data": object(row, Cell::plain)}).to_string()
        }),
        producer(
            "GoldenGate",
            configured(InputKind::GoldenGate, &[]),
            |row| {
                json!({"table": "S.T", "op_type": "I", "after": object(row, Cell::plain)})
                    .to_string()
            },
        ),
        producer("JSON records", configured(InputKind::Records, &[]), |row| {
            json!(object(row, Cell::plain)).to_string()
        }),
        producer(
            "Avro records",
            registered(InputKind::Records, &logical_row()),
            |row| framed(1, &expected(row)),
        ),
    ];
    [debezium(), qlik(), odata(), others]
        .into_iter()
        .flatten()
        .collect()
}

#[test]
fn every_producer_and_syntax_gives_the_same_avro_row() {
    let producers = std::cell::RefCell::new(producers());
    let types = [
        "id int",
        "big long",
        "ratio double",
        "flag boolean",
        "note string",
        "raw bytes",
        "total decimal(30,4)",
        "day date",
        "at timestamp-micros",
    ];
    let check = |row: SourceRow| {
        let expected = expected(&row);
        for Producer {
            name,
            stream,
            message: spell,
        } in producers.borrow_mut().iter_mut()
        {
            let rows = stream
                .send(&message(&spell(&row)))
                .map_err(|stop| TestCaseError::fail(format!("{name}: {stop:?}")))?;
            prop_assert!(
                rows.len() == 1 && rows[0].bytes.starts_with(&expected),
                "{name}: {}",
                rows[0].json
            );
            prop_assert_eq!(stream.types(), types, "{}", name);
        }
        Ok(())
    };
    runner(150).run(&source_row(), check).unwrap();
}
