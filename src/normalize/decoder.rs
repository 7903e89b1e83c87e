//! Tells a message's syntax from its first bytes, and gives its values with what their schema declares.

use std::cell::RefCell;
use std::sync::Arc;

use bumpalo::Bump;
use foldhash::HashMap;

use super::connect::Wrappers;
use super::encoding::{Clock, Encoding};
use super::syntax::{JsonReader, Node, WriterSchema, xml};
use super::{BatchSchema, Need, Outcome, Reason, RegisteredSchema, SchemaId, declare};

#[derive(Clone, Copy)]
pub struct Document<'a, 'e> {
    pub root: Node<'a>,
    pub encoding: &'e Encoding,
    /// The schema of the Avro file that it came from.
    pub file_schema: Option<&'e WriterSchema>,
}

pub type Each<'a, 'f> = &'f mut dyn FnMut(Document<'a, '_>) -> Outcome<()>;

pub struct Decoder {
    clock: Clock,
    /// The error is why messages of that schema cannot be read.
    registered: HashMap<SchemaId, Result<Registered, String>>,
    single_object: Option<(u64, Registered)>,
    wrappers: RefCell<Wrappers>,
    file: RefCell<Option<(Arc<WriterSchema>, Encoding)>>,
}

struct Registered {
    /// `None` for JSON Schema.
    avro: Option<WriterSchema>,
    encoding: Encoding,
}

impl Decoder {
    pub fn new(clock: Clock, configured: Option<&(u64, BatchSchema)>) -> Self {
        let single_object = configured
            .and_then(|(fingerprint, schema)| Some((*fingerprint, Registered::avro(schema.clone(), clock).ok()?)));
        Self {
            clock,
            registered: HashMap::default(),
            single_object,
            wrappers: RefCell::default(),
            file: RefCell::default(),
        }
    }

    pub fn learn(&mut self, id: SchemaId, schema: Option<&RegisteredSchema>) {
        let registered = match schema {
            None => Err(format!("the registry has no schema {id}")),
            Some(RegisteredSchema::Protobuf) => Err(format!(
                "schema {id} is Protobuf, which lakefeed does not read; have the producer send Avro or JSON"
            )),
            Some(RegisteredSchema::Json { text }) => serde_json::from_str(text)
                .map(|json| Registered { avro: None, encoding: declare::json_schema::encoding(&json, self.clock) })
                .map_err(|error| format!("schema {id} is not JSON: {error}")),
            Some(RegisteredSchema::Avro { text, references }) => {
                let source =
                    BatchSchema { text: text.clone(), references: references.clone(), ..BatchSchema::default() };
                Registered::avro(source, self.clock)
                    .map_err(|error| format!("schema {id} is not valid Avro: {error:#}"))
            }
        };
        self.registered.insert(id, registered);
    }

    /// Calls `each` with every top-level value of a Kafka key or value.
    pub fn documents<'a>(
        &'a self,
        arena: &'a Bump,
        bytes: &'a [u8],
        header: Option<&[u8]>,
        each: Each<'a, '_>,
    ) -> Outcome<()> {
        if let Some(header) = header {
            return self.registered(schema_id(header)?.0)?.read(arena, bytes, each);
        }
        match bytes {
            [b'{', ..] => self.json(arena, bytes, each),
            [0 | 1, ..] => {
                let (id, body) = schema_id(bytes)?;
                self.registered(id)?.read(arena, body, each)
            }
            [0xc3, 1, rest @ ..] => match (&self.single_object, rest.split_first_chunk()) {
                (Some((known, schema)), Some((fingerprint, body))) if *known == u64::from_le_bytes(*fingerprint) => {
                    schema.read(arena, body, each)
                }
                _ => Err(Reason::Schema
                    .because("the message is a single Avro object, which does not hold its schema; set `schema` to the one it was written with")),
            },
            _ if xml::is_xml(bytes) => {
                Err(Reason::Malformed.because("the message is XML or UTF-16; XML needs `input = \"odata\"`, and JSON must be UTF-8"))
            }
            _ => self.json(arena, bytes, each),
        }
    }

    /// One datum out of an Avro file.
    pub fn datum<'a>(
        &self,
        arena: &'a Bump,
        schema: &'a Arc<WriterSchema>,
        bytes: &'a [u8],
        each: Each<'a, '_>,
    ) -> Outcome<()> {
        let encoding = self.file_encoding(schema);
        each(Document { root: schema.read(arena, bytes)?, encoding: &encoding, file_schema: Some(schema) })
    }

    fn file_encoding(&self, schema: &Arc<WriterSchema>) -> Encoding {
        let mut file = self.file.borrow_mut();
        if let Some((known, encoding)) = &mut *file
            && (Arc::ptr_eq(known, schema) || known.source == schema.source)
        {
            if !Arc::ptr_eq(known, schema) {
                *known = Arc::clone(schema);
            }
            return encoding.clone();
        }
        file.insert((Arc::clone(schema), declare::avro::encoding(&schema.parsed, self.clock))).1.clone()
    }

    fn registered(&self, id: SchemaId) -> Outcome<&Registered> {
        self.registered.get(&id).ok_or(Need::Schema(id))?.as_ref().map_err(|why| Reason::Schema.because(why))
    }

    fn json<'a>(&self, arena: &'a Bump, bytes: &'a [u8], each: Each<'a, '_>) -> Outcome<()> {
        let known = self.wrappers.borrow_mut().recognise(bytes);
        // A fault is left for the reading of the whole, which knows its place.
        if let Some((payload, encoding)) = known
            && let Some(Ok(root)) = JsonReader::for_member(arena, payload).map(JsonReader::only_value)
        {
            return each(Document { root, encoding: &encoding, file_schema: None });
        }
        let mut reader = JsonReader::new(arena, bytes)?;
        loop {
            let (root, text) = reader.next()?;
            let (root, encoding) = self.wrappers.borrow_mut().unwrap(root, text, self.clock);
            each(Document { root, encoding: &encoding, file_schema: None })?;
            if reader.is_done() {
                return Ok(());
            }
        }
    }
}

impl Registered {
    fn avro(source: BatchSchema, clock: Clock) -> anyhow::Result<Self> {
        let schema = WriterSchema::parse(source)?;
        Ok(Self { encoding: declare::avro::encoding(&schema.parsed, clock), avro: Some(schema) })
    }

    fn read<'a>(&'a self, arena: &'a Bump, body: &'a [u8], each: Each<'a, '_>) -> Outcome<()> {
        let root = match &self.avro {
            Some(schema) => schema.read(arena, body)?,
            None => JsonReader::new(arena, body)?.only_value()?,
        };
        each(Document { root, encoding: &self.encoding, file_schema: None })
    }
}

/// Confluent's framing, in a value's first bytes or in a header.
fn schema_id(bytes: &[u8]) -> Outcome<(SchemaId, &[u8])> {
    let framed = match bytes.split_first() {
        Some((0, rest)) => rest.split_first_chunk().map(|(id, body)| (SchemaId::Id(u32::from_be_bytes(*id)), body)),
        Some((1, rest)) => {
            rest.split_first_chunk().map(|(guid, body)| (SchemaId::Guid(uuid::Uuid::from_bytes(*guid)), body))
        }
        _ => None,
    };
    framed.ok_or_else(|| Reason::Malformed.because("the schema id is cut off or in an unknown framing"))
}
