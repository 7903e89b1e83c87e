//! Gives the values of a Kafka key or value, with what their schema declares.

use std::cell::RefCell;
use std::sync::Arc;

use bumpalo::Bump;
use foldhash::HashMap;

use super::connect::{InnerWrappers, Wrappers, pair};
use super::framing::Framing;
use super::source_type::{SourceType, ZoneRule};
use super::syntax::{JsonReader, Node, TokenValue, WriterSchema};
use super::{
    MessagePart, Need, Reason, RegisteredSchema, Result, SchemaId, SchemaQuery, SchemaText, declare,
};

#[derive(Clone, Copy)]
pub struct TypedDocument<'a, 'e> {
    pub root: Node<'a>,
    pub source_type: &'e SourceType,
    /// The schema of the Avro file that it came from.
    pub file_schema: Option<&'e WriterSchema>,
}

/// A key or a value, and where it is from.
#[derive(Clone, Copy)]
pub struct MessagePayload<'a> {
    pub bytes: &'a [u8],
    pub framing: Framing<'a>,
    pub part: MessagePart,
    pub topic: Option<&'a str>,
}

pub type DocumentVisitor<'a, 'f> = &'f mut dyn FnMut(TypedDocument<'a, '_>) -> Result<()>;

pub struct Decoder {
    zone_rule: ZoneRule,
    /// The error is why messages of that schema cannot be read.
    registered: HashMap<(SchemaId, MessagePart), Result<Registered, String>>,
    /// What the registry has said that it lacks.
    absent: Vec<(SchemaId, MessagePart)>,
    lacks_registry: bool,
    single_object: Option<(u64, Registered)>,
    wrappers: RefCell<Wrappers>,
    inner_wrappers: RefCell<InnerWrappers>,
    file: RefCell<Option<(Arc<WriterSchema>, SourceType)>>,
}

struct Registered {
    /// `None` if the body is JSON.
    avro: Option<WriterSchema>,
    source_type: SourceType,
}

impl Decoder {
    pub fn new(zone_rule: ZoneRule, configured: Option<&(u64, SchemaText)>) -> Self {
        let single_object = configured.and_then(|(fingerprint, schema)| {
            Some((
                *fingerprint,
                Registered::avro(schema.clone(), zone_rule).ok()?,
            ))
        });
        Self {
            zone_rule,
            registered: HashMap::default(),
            absent: Vec::new(),
            lacks_registry: false,
            single_object,
            wrappers: RefCell::default(),
            inner_wrappers: RefCell::default(),
            file: RefCell::default(),
        }
    }

    pub fn learn(&mut self, id: SchemaId, part: MessagePart, schema: Option<&RegisteredSchema>) {
        let registered = match schema {
            None => return self.absent.push((id, part)),
            Some(RegisteredSchema::Protobuf) => Err(format!(
                "schema {id} is Protobuf, which lakefeed does not read; have the producer send Avro or JSON"
            )),
            Some(RegisteredSchema::Json { text }) => serde_json::from_str(text)
                .map(|json| Registered {
                    avro: None,
                    source_type: declare::json_schema::source_type(&json, self.zone_rule),
                })
                .map_err(|error| format!("schema {id} is not JSON: {error}")),
            Some(RegisteredSchema::Connect { text }) => JsonReader::from_text(&Bump::new(), text)
                .only_value()
                .map(|json| Registered {
                    avro: None,
                    source_type: declare::connect::source_type(json, self.zone_rule),
                })
                .map_err(|_| format!("schema {id} is not JSON")),
            Some(RegisteredSchema::Avro { text, references }) => {
                let source = SchemaText {
                    text: text.clone(),
                    references: references.clone(),
                    ..SchemaText::default()
                };
                Registered::avro(source, self.zone_rule)
                    .map_err(|error| format!("schema {id} is not valid Avro: {error:#}"))
            }
        };
        self.registered.insert((id, part), registered);
    }

    pub fn learn_no_registry(&mut self) {
        self.lacks_registry = true;
    }

    #[inline]
    pub fn forget_absent(&mut self) {
        self.absent.clear();
    }

    /// Calls `each` with every top-level value of a Kafka key or value.
    pub fn documents<'a>(
        &'a self,
        arena: &'a Bump,
        payload: MessagePayload<'a>,
        each: DocumentVisitor<'a, '_>,
    ) -> Result<()> {
        match payload.framing {
            Framing::Text => self.json(arena, payload, each),
            Framing::Registered(id, body) => {
                // Where the id is in a header, a JSON body can be read without its schema.
                let is_json = body.len() == payload.bytes.len() && body.starts_with(b"{");
                match self.registered(id, &payload, payload.part == MessagePart::Value && !is_json)? {
                    Some(schema) => schema.read(arena, body, each),
                    None if is_json => self.json(arena, payload, each),
                    None => Err(Reason::Schema.because(format!("the key needs schema {id}; set `registry.url`"))),
                }
            }
            Framing::SingleObject(rest) => match (&self.single_object, rest.split_first_chunk()) {
                (Some((known, schema)), Some((fingerprint, body))) if *known == u64::from_le_bytes(*fingerprint) => {
                    schema.read(arena, body, each)
                }
                _ => Err(Reason::Schema
                    .because("the message is a single Avro object, which does not hold its schema; set `schema` to the one it was written with")),
            },
            Framing::Xml => {
                Err(Reason::Malformed.because("the message is XML or UTF-16; XML needs `input = \"odata\"`, and JSON must be UTF-8"))
            }
            Framing::QlikEnvelope => {
                Err(Reason::Malformed.because("the message is in Qlik's envelope, which needs `input = \"qlik\"`"))
            }
            Framing::Container => Err(Reason::Malformed.because("only a message's whole value can be an Avro file")),
        }
    }

    /// A member of a document, which may bring a Connect schema of its own.
    pub fn member<'a>(
        &self,
        node: Node<'a>,
        declared: &SourceType,
        each: DocumentVisitor<'a, '_>,
    ) -> Result<()> {
        let unwrapped = self
            .inner_wrappers
            .borrow_mut()
            .unwrap(node, self.zone_rule);
        let (root, source_type) = unwrapped.unwrap_or_else(|| (node, declared.clone()));
        each(TypedDocument {
            root,
            source_type: &source_type,
            file_schema: None,
        })
    }

    /// One datum out of an Avro file.
    pub fn datum<'a>(
        &self,
        arena: &'a Bump,
        schema: &'a Arc<WriterSchema>,
        bytes: &'a [u8],
        each: DocumentVisitor<'a, '_>,
    ) -> Result<()> {
        let source_type = self.file_encoding(schema);
        each(TypedDocument {
            root: schema.read(arena, bytes)?,
            source_type: &source_type,
            file_schema: Some(schema),
        })
    }

    fn file_encoding(&self, schema: &Arc<WriterSchema>) -> SourceType {
        let mut file = self.file.borrow_mut();
        if let Some((known, source_type)) = &mut *file
            && (Arc::ptr_eq(known, schema) || known.source == schema.source)
        {
            if !Arc::ptr_eq(known, schema) {
                *known = Arc::clone(schema);
            }
            return source_type.clone();
        }
        file.insert((
            Arc::clone(schema),
            declare::avro::source_type(&schema.parsed, self.zone_rule),
        ))
        .1
        .clone()
    }

    /// `None` if the schema is not required, and there is no registry.
    #[inline]
    fn registered(
        &self,
        id: SchemaId,
        payload: &MessagePayload<'_>,
        is_required: bool,
    ) -> Result<Option<&Registered>> {
        let MessagePayload { part, topic, .. } = *payload;
        match self.registered.get(&(id, part)) {
            Some(known) => known
                .as_ref()
                .map(Some)
                .map_err(|why| Reason::Schema.because(why)),
            None if self.absent.contains(&(id, part)) => {
                Err(Reason::Schema.because(format!("the registry has no schema {id}")))
            }
            None if self.lacks_registry && !is_required => Ok(None),
            None => {
                let subject = topic.map(|topic| {
                    format!(
                        "{topic}-{}",
                        if part == MessagePart::Key {
                            "key"
                        } else {
                            "value"
                        }
                    )
                });
                Err(Need::Schema(SchemaQuery {
                    id,
                    part,
                    subject,
                    is_required,
                })
                .into())
            }
        }
    }

    fn json<'a>(
        &self,
        arena: &'a Bump,
        payload: MessagePayload<'a>,
        each: DocumentVisitor<'a, '_>,
    ) -> Result<()> {
        let known = self.wrappers.borrow_mut().recognise(payload.bytes);
        // A fault is left for the reading of the whole, which knows its place.
        if let Some((inner, source_type)) = known
            && let Some(Ok(root)) = JsonReader::for_member(arena, inner).map(JsonReader::only_value)
        {
            return each(TypedDocument {
                root,
                source_type: &source_type,
                file_schema: None,
            });
        }
        let mut reader = JsonReader::new(arena, payload.bytes)?;
        loop {
            let (root, text) = reader.next()?;
            let (root, source_type) = match apicurio_wrapper(root) {
                Some((id, inner)) => {
                    let schema = self.registered(id, &payload, false)?;
                    (
                        inner,
                        schema.map_or(SourceType::Untyped, |schema| schema.source_type.clone()),
                    )
                }
                None => self
                    .wrappers
                    .borrow_mut()
                    .unwrap(root, text, self.zone_rule),
            };
            each(TypedDocument {
                root,
                source_type: &source_type,
                file_schema: None,
            })?;
            if reader.is_done() {
                return Ok(());
            }
        }
    }
}

/// The id and the payload of what Apicurio's `ExtJsonConverter` writes: `{"schemaId": 30, "payload": ..}`.
#[inline]
fn apicurio_wrapper(root: Node<'_>) -> Option<(SchemaId, Node<'_>)> {
    let (id, payload) = pair(root, ("schemaId", "payload"))
        .filter(|(id, _)| matches!(id.value(), TokenValue::Number(_)))?;
    Some((SchemaId::Long(id.int()?.try_into().ok()?), payload))
}

impl Registered {
    fn avro(source: SchemaText, zone_rule: ZoneRule) -> anyhow::Result<Self> {
        let schema = WriterSchema::parse(source)?;
        Ok(Self {
            source_type: declare::avro::source_type(&schema.parsed, zone_rule),
            avro: Some(schema),
        })
    }

    fn read<'a>(
        &'a self,
        arena: &'a Bump,
        body: &'a [u8],
        each: DocumentVisitor<'a, '_>,
    ) -> Result<()> {
        let root = match &self.avro {
            Some(schema) => schema.read(arena, body)?,
            None => JsonReader::new(arena, body)?.only_value()?,
        };
        each(TypedDocument {
            root,
            source_type: &self.source_type,
            file_schema: None,
        })
    }
}
