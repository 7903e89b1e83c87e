//! Decodes the key or the value of a message into documents, each with the types that its schema declares.

use std::cell::RefCell;
use std::sync::Arc;

use bumpalo::Bump;
use foldhash::HashMap;

use super::connect::{NestedWrapperCache, WrapperCache};
use super::framing::{Framing, Syntax};
use super::source_type::{SourceType, ZoneRule};
use super::syntax::{JsonTapeReader, Node, TokenValue, WriterSchema};
use super::{MessagePart, Need, Reason, RegisteredSchema, Result, SchemaId, SchemaQuery, declare};
use crate::avro::schema::SchemaText;

/// One top-level value of a message, with its declared type.
#[derive(Clone, Copy)]
pub(crate) struct TypedDocument<'a, 'e> {
    pub root: Node<'a>,
    pub source_type: &'e SourceType,
    /// The schema of the Avro file that the document came from.
    pub file_schema: Option<&'e WriterSchema>,
}

impl<'a, 'e> TypedDocument<'a, 'e> {
    /// Makes a document that does not come from an Avro file.
    #[inline]
    pub(crate) fn new(root: Node<'a>, source_type: &'e SourceType) -> Self {
        Self {
            root,
            source_type,
            file_schema: None,
        }
    }
}

/// The bytes of a key or a value, with what is needed to find their schema.
#[derive(Clone, Copy)]
pub(crate) struct MessagePayload<'a> {
    pub bytes: &'a [u8],
    pub framing: Framing<'a>,
    pub part: MessagePart,
    pub topic: Option<&'a str>,
}

/// Receives each document of a payload. JSON may hold several, end to end.
pub(crate) type DocumentVisitor<'a, 'f> = &'f mut dyn FnMut(TypedDocument<'a, '_>) -> Result<()>;

/// Decodes JSON and Avro, and keeps every schema that it has met or been given.
pub(crate) struct Decoder {
    zone_rule: ZoneRule,
    /// The registry's schemas. An error says why messages of that schema cannot be read.
    registered: HashMap<(SchemaId, MessagePart), Result<BodySchema, String>>,
    /// The schemas that the registry has said it lacks.
    absent: Vec<(SchemaId, MessagePart)>,
    lacks_registry: bool,
    /// The configured schema for Avro's single-object encoding, with its fingerprint.
    single_object: Option<(u64, BodySchema)>,
    wrappers: RefCell<WrapperCache>,
    nested_wrappers: RefCell<NestedWrapperCache>,
    /// The schema of the latest Avro file, with the type that it declares.
    latest_file: RefCell<Option<(Arc<WriterSchema>, SourceType)>>,
}

impl Decoder {
    pub(crate) fn new(zone_rule: ZoneRule, single_object: Option<&(u64, SchemaText)>) -> Self {
        let single_object = single_object.and_then(|(fingerprint, schema)| {
            Some((
                *fingerprint,
                BodySchema::avro(schema.clone(), zone_rule).ok()?,
            ))
        });
        Self {
            zone_rule,
            registered: HashMap::default(),
            absent: Vec::new(),
            lacks_registry: false,
            single_object,
            wrappers: RefCell::default(),
            nested_wrappers: RefCell::default(),
            latest_file: RefCell::default(),
        }
    }

    /// Takes the registry's answer for `id`, which is `None` if it has no such schema.
    pub(crate) fn learn(
        &mut self,
        id: SchemaId,
        part: MessagePart,
        schema: Option<&RegisteredSchema>,
    ) {
        let Some(schema) = schema else {
            self.absent.push((id, part));
            return;
        };
        let parsed = BodySchema::from_registry(id, schema, self.zone_rule);
        self.registered.insert((id, part), parsed);
    }

    pub(crate) fn learn_no_registry(&mut self) {
        self.lacks_registry = true;
    }

    /// Forgets which schemas the registry lacked, so that it is asked for them again.
    #[inline]
    pub(crate) fn forget_absent(&mut self) {
        self.absent.clear();
    }

    /// Calls `visit` with every top-level value of `payload`.
    pub(crate) fn decode<'a>(
        &'a self,
        arena: &'a Bump,
        payload: MessagePayload<'a>,
        visit: DocumentVisitor<'a, '_>,
    ) -> Result<()> {
        match payload.framing {
            Framing::Text => self.decode_json(arena, payload, visit),
            Framing::Registered(id, body) => self.decode_registered(arena, payload, id, body, visit),
            Framing::SingleObject(rest) => self.decode_single_object(arena, rest, visit),
            Framing::Xml => Err(Reason::Malformed.because(
                "the message is XML or UTF-16; XML needs `input = \"odata\"`, and JSON must be UTF-8",
            )),
            Framing::QlikEnvelope => Err(Reason::Malformed.because("the message is in Qlik's envelope, which needs `input = \"qlik\"`")),
            Framing::Container => Err(Reason::Malformed.because("only a message's whole value can be an Avro file")),
        }
    }

    /// Calls `visit` with one member of a document. The member may be a Connect wrapper, whose schema then replaces
    /// `declared`.
    pub(crate) fn decode_member<'a>(
        &self,
        node: Node<'a>,
        declared: &SourceType,
        visit: DocumentVisitor<'a, '_>,
    ) -> Result<()> {
        let unwrapped = self
            .nested_wrappers
            .borrow_mut()
            .unwrap(node, self.zone_rule);
        let (root, source_type) = unwrapped.unwrap_or_else(|| (node, declared.clone()));
        visit(TypedDocument::new(root, &source_type))
    }

    /// Calls `visit` with one datum out of an Avro file.
    pub(crate) fn decode_datum<'a>(
        &self,
        arena: &'a Bump,
        schema: &'a Arc<WriterSchema>,
        bytes: &'a [u8],
        visit: DocumentVisitor<'a, '_>,
    ) -> Result<()> {
        let source_type = self.file_type(schema);
        visit(TypedDocument {
            root: schema.read(arena, bytes)?,
            source_type: &source_type,
            file_schema: Some(schema),
        })
    }

    fn file_type(&self, schema: &Arc<WriterSchema>) -> SourceType {
        let mut latest = self.latest_file.borrow_mut();
        if let Some((known, source_type)) = &mut *latest {
            if Arc::ptr_eq(known, schema) {
                return source_type.clone();
            }
            if known.source == schema.source {
                // The other datums of this file can then be recognized by the pointer alone.
                *known = Arc::clone(schema);
                return source_type.clone();
            }
        }
        let source_type = declare::avro::source_type(&schema.parsed, self.zone_rule);
        *latest = Some((Arc::clone(schema), source_type.clone()));
        source_type
    }

    #[inline]
    fn decode_registered<'a>(
        &'a self,
        arena: &'a Bump,
        payload: MessagePayload<'a>,
        id: SchemaId,
        body: &'a [u8],
        visit: DocumentVisitor<'a, '_>,
    ) -> Result<()> {
        // When the id is in a header, a JSON body can be read without its schema.
        let is_id_in_header = body.len() == payload.bytes.len();
        let is_json = is_id_in_header && Syntax::of(body) == Syntax::JsonObject;
        let is_required = payload.part == MessagePart::Value && !is_json;
        let schema = if is_required {
            Some(self.required_schema(id, &payload)?)
        } else {
            self.optional_schema(id, &payload)?
        };
        match schema {
            Some(schema) => schema.decode(arena, body, visit),
            None if is_json => self.decode_json(arena, payload, visit),
            None => {
                Err(Reason::Schema
                    .because(format!("the key needs schema {id}; set `registry.url`")))
            }
        }
    }

    fn decode_single_object<'a>(
        &'a self,
        arena: &'a Bump,
        bytes: &'a [u8],
        visit: DocumentVisitor<'a, '_>,
    ) -> Result<()> {
        if let Some((known, schema)) = &self.single_object
            && let Some((fingerprint, body)) = bytes.split_first_chunk()
            && *known == u64::from_le_bytes(*fingerprint)
        {
            return schema.decode(arena, body, visit);
        }
        Err(Reason::Schema.because(
            "the message is a single Avro object, which does not hold its schema; set `schema` to the one it was written with",
        ))
    }

    fn decode_json<'a>(
        &self,
        arena: &'a Bump,
        payload: MessagePayload<'a>,
        visit: DocumentVisitor<'a, '_>,
    ) -> Result<()> {
        let known = self.wrappers.borrow_mut().recognize(payload.bytes);
        // If the payload is malformed, the whole message is read below, so that the error names the right byte.
        if let Some((inner, source_type)) = known
            && let Some(reader) = JsonTapeReader::for_member(arena, inner)
            && let Ok(root) = reader.only_value()
        {
            return visit(TypedDocument::new(root, &source_type));
        }
        let mut reader = JsonTapeReader::new(arena, payload.bytes)?;
        loop {
            let (root, text) = reader.next()?;
            let (root, source_type) = match apicurio_wrapper(root) {
                Some((id, inner)) => match self.optional_schema(id, &payload)? {
                    Some(schema) => (inner, schema.source_type.clone()),
                    None => (inner, SourceType::Untyped),
                },
                None => self
                    .wrappers
                    .borrow_mut()
                    .unwrap(root, text, self.zone_rule),
            };
            visit(TypedDocument::new(root, &source_type))?;
            if reader.is_done() {
                return Ok(());
            }
        }
    }

    /// Looks up a schema without which the payload cannot be read.
    #[inline]
    fn required_schema(&self, id: SchemaId, payload: &MessagePayload<'_>) -> Result<&BodySchema> {
        match self.known_schema(id, payload.part)? {
            Some(schema) => Ok(schema),
            None => Err(Need::Schema(SchemaQuery {
                is_required: true,
                ..optional_query(id, payload)
            })
            .into()),
        }
    }

    /// Looks up a schema that the caller can do without. It returns `None` if there is no registry.
    #[inline]
    fn optional_schema(
        &self,
        id: SchemaId,
        payload: &MessagePayload<'_>,
    ) -> Result<Option<&BodySchema>> {
        match self.known_schema(id, payload.part)? {
            None if !self.lacks_registry => Err(Need::Schema(optional_query(id, payload)).into()),
            schema => Ok(schema),
        }
    }

    /// Returns `None` if the registry has not been asked for this schema yet.
    #[inline]
    fn known_schema(&self, id: SchemaId, part: MessagePart) -> Result<Option<&BodySchema>> {
        match self.registered.get(&(id, part)) {
            Some(Ok(schema)) => Ok(Some(schema)),
            Some(Err(why)) => Err(Reason::Schema.because(why)),
            None if self.absent.contains(&(id, part)) => {
                Err(Reason::Schema.because(format!("the registry has no schema {id}")))
            }
            None => Ok(None),
        }
    }
}

#[cold]
fn optional_query(id: SchemaId, payload: &MessagePayload<'_>) -> SchemaQuery {
    let suffix = match payload.part {
        MessagePart::Key => "key",
        MessagePart::Value => "value",
    };
    SchemaQuery {
        id,
        part: payload.part,
        subject: payload.topic.map(|topic| format!("{topic}-{suffix}")),
        is_required: false,
    }
}

/// Returns the id and the payload of what Apicurio's `ExtJsonConverter` writes: `{"schemaId": 30, "payload": ..}`.
#[inline]
fn apicurio_wrapper(root: Node<'_>) -> Option<(SchemaId, Node<'_>)> {
    let (id, payload) = root
        .only_members("schemaId", "payload")
        .filter(|(id, _)| matches!(id.value(), TokenValue::Number(_)))?;
    Some((SchemaId::Long(id.int()?.try_into().ok()?), payload))
}

/// A schema that a message refers to by an id or a fingerprint, ready to decode the body that follows.
struct BodySchema {
    syntax: BodySyntax,
    source_type: SourceType,
}

/// How the body after a schema id is written.
enum BodySyntax {
    Json,
    Avro(WriterSchema),
}

impl BodySchema {
    /// The error says why messages of this schema cannot be read.
    fn from_registry(
        id: SchemaId,
        schema: &RegisteredSchema,
        zone_rule: ZoneRule,
    ) -> Result<Self, String> {
        let source_type = match schema {
            RegisteredSchema::Avro { text, references } => {
                let source = SchemaText {
                    text: text.clone(),
                    references: references.clone(),
                    ..SchemaText::default()
                };
                return Self::avro(source, zone_rule)
                    .map_err(|error| format!("schema {id} is not valid Avro: {error:#}"));
            }
            RegisteredSchema::Json { text } => {
                let json = serde_json::from_str(text)
                    .map_err(|error| format!("schema {id} is not JSON: {error}"))?;
                declare::json_schema::source_type(&json, zone_rule)
            }
            RegisteredSchema::Connect { text } => {
                let arena = Bump::new();
                let json = JsonTapeReader::from_text(&arena, text)
                    .only_value()
                    .map_err(|_| format!("schema {id} is not JSON"))?;
                declare::connect::source_type(json, zone_rule)
            }
            RegisteredSchema::Protobuf => {
                return Err(format!(
                    "schema {id} is Protobuf, which lakefeed does not read; have the producer send Avro or JSON"
                ));
            }
        };
        Ok(Self {
            syntax: BodySyntax::Json,
            source_type,
        })
    }

    fn avro(source: SchemaText, zone_rule: ZoneRule) -> anyhow::Result<Self> {
        let schema = WriterSchema::parse(source)?;
        Ok(Self {
            source_type: declare::avro::source_type(&schema.parsed, zone_rule),
            syntax: BodySyntax::Avro(schema),
        })
    }

    fn decode<'a>(
        &'a self,
        arena: &'a Bump,
        body: &'a [u8],
        visit: DocumentVisitor<'a, '_>,
    ) -> Result<()> {
        let root = match &self.syntax {
            BodySyntax::Avro(schema) => schema.read(arena, body)?,
            BodySyntax::Json => JsonTapeReader::new(arena, body)?.only_value()?,
        };
        visit(TypedDocument::new(root, &self.source_type))
    }
}
