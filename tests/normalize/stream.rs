//! What the tests share: a normalizer whose needs are met from memory, and builders of messages.

use std::collections::HashMap;
use std::sync::Arc;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use lakefeed::testing::Audience;
use lakefeed::testing::BinaryReader;
use lakefeed::testing::ColumnSettings;
use lakefeed::testing::EncodedRow;
use lakefeed::testing::Fact;
use lakefeed::testing::Headers;
use lakefeed::testing::InputKind;
use lakefeed::testing::JsonPrinter;
use lakefeed::testing::JsonStyle;
use lakefeed::testing::Links;
use lakefeed::testing::Message;
use lakefeed::testing::Need;
use lakefeed::testing::NormalizeError;
use lakefeed::testing::Normalizer;
use lakefeed::testing::PartitionMemory;
use lakefeed::testing::QlikMetadata;
use lakefeed::testing::RegisteredSchema;
use lakefeed::testing::Rejection;
use lakefeed::testing::Rules;
use lakefeed::testing::SchemaId;
use lakefeed::testing::SchemaQuery;
use lakefeed::testing::SchemaText;
use lakefeed::testing::Settings;
use lakefeed::testing::ShownSchema;
use lakefeed::testing::Skipped;
use lakefeed::testing::Table;
use lakefeed::testing::Zone;
use serde_json::{Value, json};

pub const KAFKA_TIME: i64 = 1_700_000_000_000;

/// A normalizer with its tables and its registry in memory. The other fields are what its latest message left.
pub struct Stream {
    normalizer: Normalizer,
    pub tables: HashMap<String, Arc<Table>>,
    pub registry: HashMap<SchemaId, RegisteredSchema>,
    pub metadata: HashMap<String, Arc<QlikMetadata>>,
    pub memory: PartitionMemory,
    pub skipped: Option<Skipped>,
    pub links: Links,
    pub cut_times: u64,
    /// How many times a table has been created or grown.
    pub versions: usize,
}

/// One row that a message gave, as Avro and as JSON.
#[derive(Debug)]
pub struct Landed {
    pub table: Arc<Table>,
    pub bytes: Vec<u8>,
    pub json: Value,
}

pub fn message(value: &[u8]) -> Message<'_> {
    Message {
        value: Some(value),
        topic: Some("topic"),
        partition: Some(0),
        offset: Some(0),
        time: KAFKA_TIME,
        ..Message::default()
    }
}

/// Kafka headers as pairs of a name and a value.
#[derive(Debug)]
pub struct HeaderList<'a>(pub &'a [(&'a str, &'a [u8])]);

impl Headers for HeaderList<'_> {
    fn header(&self, index: usize) -> Option<(&[u8], Option<&[u8]>)> {
        self.0
            .get(index)
            .map(|(name, value)| (name.as_bytes(), Some(*value)))
    }
}

pub fn columns(settings: Value) -> std::collections::BTreeMap<String, ColumnSettings> {
    serde_json::from_value(settings).unwrap()
}

pub fn zone(name: &str) -> Option<Zone> {
    Some(name.to_owned().try_into().unwrap())
}

pub fn batch_schema(fields: Value) -> Option<SchemaText> {
    Some(SchemaText {
        text: json!({"type": "record", "name": "batch", "fields": fields}).to_string(),
        ..SchemaText::default()
    })
}

impl Stream {
    pub fn new(input: InputKind) -> Self {
        Self::with(Settings::new(input))
    }

    pub fn with(settings: Settings) -> Self {
        Self {
            normalizer: Normalizer::new(Arc::new(Rules::new(settings).unwrap())),
            tables: HashMap::new(),
            registry: HashMap::new(),
            metadata: HashMap::new(),
            memory: PartitionMemory::default(),
            skipped: None,
            links: Links::default(),
            cut_times: 0,
            versions: 0,
        }
    }

    /// A new process over the same lake.
    pub fn restart(self, settings: Settings) -> Self {
        Self {
            normalizer: Self::with(settings).normalizer,
            ..self
        }
    }

    pub fn register(&mut self, id: u32, schema: &Value) {
        self.registry.insert(
            SchemaId::Id(id),
            RegisteredSchema::Avro {
                text: schema.to_string(),
                references: Vec::new(),
            },
        );
    }

    /// Normalizes the message, meeting each need on the way.
    pub fn send(&mut self, message: &Message<'_>) -> Result<Vec<Landed>, NormalizeError> {
        for _ in 0..1_000 {
            let need = match self
                .normalizer
                .normalize(message, Some(&mut self.memory))
                .map_err(|stop| *stop)
            {
                Ok(rows) => {
                    self.skipped = rows.skipped;
                    self.links = rows.links.clone();
                    self.cut_times = rows.cut_times;
                    return Ok(rows.iter().map(Landed::new).collect());
                }
                Err(NormalizeError::Need(need)) => need,
                Err(stop) => return Err(stop),
            };
            let fact = self.meet(need);
            self.normalizer.learn(fact);
        }
        panic!("the normalizer's needs never end");
    }

    fn meet(&mut self, need: Need) -> Fact {
        match need {
            Need::Schema(query) if self.registry.is_empty() && !query.is_required => {
                Fact::NoRegistry
            }
            Need::Schema(SchemaQuery { id, part, .. }) => {
                Fact::Schema(id, part, self.registry.get(&id).cloned().map(Arc::new))
            }
            Need::Table(name) => self
                .tables
                .get(&name)
                .cloned()
                .map_or(Fact::NoTable(name), Fact::Table),
            Need::Growth { to, .. } => {
                let stored: Arc<Table> =
                    serde_json::from_value(serde_json::to_value(&to).unwrap()).unwrap();
                assert_eq!(
                    stored, to,
                    "a table must come back from the lake as it went in"
                );
                self.versions += 1;
                self.tables.insert(to.name.clone(), to);
                Fact::Table(stored)
            }
            Need::StoreQlikMetadata(metadata) => {
                self.metadata.extend(
                    metadata
                        .keys
                        .iter()
                        .map(|key| (key.clone(), Arc::clone(&metadata))),
                );
                Fact::QlikMetadata(metadata)
            }
            Need::QlikMetadata { key, .. } => self
                .metadata
                .get(&key)
                .cloned()
                .map_or(Fact::NoQlikMetadata(key), Fact::QlikMetadata),
        }
    }

    #[track_caller]
    pub fn rows(&mut self, value: impl ToString) -> Vec<Value> {
        self.rows_of(&message(value.to_string().as_bytes()))
    }

    #[track_caller]
    pub fn rows_of(&mut self, message: &Message<'_>) -> Vec<Value> {
        self.send(message)
            .unwrap()
            .into_iter()
            .map(|row| row.json)
            .collect()
    }

    /// Asserts that the message gives one row, which has at least these members.
    #[track_caller]
    pub fn gives(&mut self, value: impl ToString, wanted: Value) {
        assert_rows(&self.rows(value), json!([wanted]));
    }

    #[track_caller]
    pub fn rejection(&mut self, value: impl ToString) -> Rejection {
        match self.send(&message(value.to_string().as_bytes())) {
            Err(NormalizeError::Reject(rejection)) => rejection,
            other => panic!("not rejected: {other:?}"),
        }
    }

    /// Asserts that the message is incompatible, and that the explanation has all of these words.
    #[track_caller]
    pub fn halts(&mut self, value: impl ToString, words: &[&str]) {
        match self.send(&message(value.to_string().as_bytes())) {
            Err(NormalizeError::Incompatible(text)) => {
                assert!(words.iter().all(|word| text.contains(word)), "{text}")
            }
            other => panic!("not halted: {other:?}"),
        }
    }

    pub fn table(&self) -> &Table {
        assert_eq!(self.tables.len(), 1);
        self.tables.values().next().unwrap()
    }

    /// `name type` of each column that the views of the only table show.
    pub fn shown(&self) -> Vec<String> {
        let shown = ShownSchema::of(&self.table().schema).schema;
        shown
            .source_fields()
            .iter()
            .map(|field| format!("{} {}", field.name, field.slot.ty))
            .collect()
    }

    /// `name type` of each source column of the only table.
    pub fn types(&self) -> Vec<String> {
        self.table()
            .schema
            .source_fields()
            .iter()
            .map(|field| format!("{} {}", field.name, field.slot.ty))
            .collect()
    }
}

impl Landed {
    pub fn new(row: EncodedRow<'_>) -> Self {
        let mut line = Vec::new();
        JsonPrinter::new(&row.table.schema.record, JsonStyle::Standard)
            .put_line(&mut BinaryReader(row.bytes), &mut line)
            .unwrap();
        let landed = Self {
            table: Arc::clone(row.table),
            bytes: row.bytes.to_vec(),
            json: serde_json::from_slice(&line).unwrap(),
        };
        landed.avro();
        landed
    }

    /// The row as apache-avro reads it, which must take all its bytes.
    pub fn avro(&self) -> Vec<(String, Avro)> {
        apache_avro::Schema::parse(self.table.schema.to_avro(Audience::Reader)).unwrap();
        let schema = apache_avro::Schema::parse(self.table.schema.to_avro(Audience::File)).unwrap();
        let mut rest = &self.bytes[..];
        let value = GenericDatumReader::builder(&schema)
            .build()
            .unwrap()
            .read_value(&mut rest)
            .unwrap();
        assert_eq!(rest, b"");
        let Avro::Record(fields) = value else {
            panic!("not a record")
        };
        fields
    }
}

#[track_caller]
pub fn assert_rows(rows: &[Value], wanted: Value) {
    let wanted = wanted.as_array().unwrap();
    assert_eq!(rows.len(), wanted.len(), "{rows:?}");
    for (row, wanted) in rows.iter().zip(wanted) {
        for (column, value) in wanted.as_object().unwrap() {
            assert_eq!(row.get(column), Some(value), "{column} of {row}");
        }
    }
}

/// A datum written by apache-avro.
pub fn datum(schema: &Value, value: impl Into<Avro>) -> Vec<u8> {
    let schema = apache_avro::Schema::parse(schema.clone()).unwrap();
    let value = value.into().resolve(&schema).unwrap();
    GenericDatumWriter::builder(&schema)
        .build()
        .unwrap()
        .write_value_to_vec(value)
        .unwrap()
}

pub fn json_datum(schema: &Value, value: Value) -> Vec<u8> {
    datum(schema, Avro::try_from(value).unwrap())
}

pub fn framed(id: u32, body: &[u8]) -> Vec<u8> {
    [&[0][..], &id.to_be_bytes(), body].concat()
}

pub fn source() -> Value {
    json!({"connector": "postgresql", "name": "pg", "ts_ms": 1_709_288_130_000_i64, "db": "shop", "schema": "public", "table": "t", "lsn": 5})
}

/// A Debezium event without a schema.
pub fn event(op: &str, before: Value, after: Value) -> Value {
    json!({"before": before, "after": after, "source": source(), "op": op, "ts_ms": 1_709_288_130_400_i64})
}

/// A Debezium insert with the Connect schema of its `fields`.
pub fn typed_insert(fields: Value, after: Value) -> Value {
    let schema = json!({"type": "struct", "fields": [{"type": "struct", "field": "after", "fields": fields}]});
    json!({"schema": schema, "payload": event("c", Value::Null, after)})
}

pub fn field(name: &str, ty: &str, semantic: &str) -> Value {
    json!({"field": name, "type": ty, "name": semantic, "optional": true})
}

pub fn decimal_field(name: &str, precision: i32, scale: i32) -> Value {
    let parameters =
        json!({"scale": scale.to_string(), "connect.decimal.precision": precision.to_string()});
    json!({"field": name, "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": parameters})
}

pub fn feed(entries: &str) -> String {
    format!(
        r#"<feed xmlns="http://www.w3.org/2005/Atom" xmlns:d="http://schemas.microsoft.com/ado/2007/08/dataservices"
        xmlns:m="http://schemas.microsoft.com/ado/2007/08/dataservices/metadata" xmlns:at="http://purl.org/atompub/tombstones/1.0">{entries}</feed>"#
    )
}

pub fn entry(properties: &str) -> String {
    format!(
        "<entry><id>Parts(1)</id><content><m:properties>{properties}</m:properties></content></entry>"
    )
}

pub fn service(types: &str) -> Option<Vec<u8>> {
    let text = format!(
        r#"<Edmx xmlns:m="urn:m" xmlns:sap="urn:sap"><DataServices><Schema Namespace="Erp" Alias="E">{types}
        <EntityContainer><EntitySet Name="Parts" EntityType="E.Part"/></EntityContainer></Schema></DataServices></Edmx>"#
    );
    Some(text.into_bytes())
}
