//! Reads the messages of Qlik (Attunity) Replicate: JSON with or without its envelope, its own Avro envelope, and Avro
//! with a registry.
//!
//! Qlik describes each table in metadata messages, apart from the data. A data message that needs a description which
//! has not been seen asks for it with a [`Need`].

mod data;
mod metadata;
mod sections;

use std::cell::RefCell;
use std::sync::Arc;

use foldhash::HashMap;

use self::metadata::{TableDescription, columns_key, table_key};
use self::sections::Sections;
use crate::avro::binary::{BinaryReader, Corrupt};
use crate::normalize::change::{RowChange, SourceTable};
use crate::normalize::context::MessageContext;
use crate::normalize::decoder::TypedDocument;
use crate::normalize::framing::QLIK_MAGIC;
use crate::normalize::plan::RowBuilder;
use crate::normalize::source_type::SourceType;
use crate::normalize::syntax::{Node, WriterSchema, avro_json};
use crate::normalize::{Need, QlikMetadata, Reason, Result, SchemaText, Skipped, declare};

/// Reads Qlik's messages, and keeps the descriptions of their tables.
#[derive(Default)]
pub(crate) struct QlikReader {
    /// A `None` records that there is no metadata under that key.
    descriptions: HashMap<String, Option<Arc<TableDescription>>>,
    /// The metadata that this reader has last asked to be stored.
    requested: RefCell<Option<Arc<QlikMetadata>>>,
    /// What has been stored for the current message. If that holds two metadata documents with a key in common, each
    /// replaces the other, so neither may be stored a second time.
    stored_for_message: RefCell<Vec<Arc<QlikMetadata>>>,
}

impl QlikReader {
    pub(crate) fn learn(&mut self, metadata: Arc<QlikMetadata>) {
        let stored = self
            .requested
            .get_mut()
            .take_if(|requested| *requested == metadata);
        self.stored_for_message.get_mut().extend(stored);
        let description = TableDescription::new(Arc::clone(&metadata)).map(Arc::new);
        self.descriptions.extend(
            metadata
                .keys
                .iter()
                .map(|key| (key.clone(), description.clone())),
        );
    }

    /// Call this once a message has been read or rejected, and will not be passed again.
    pub(crate) fn end_message(&self) {
        self.stored_for_message.borrow_mut().clear();
    }

    pub(crate) fn learn_absent(&mut self, key: String) {
        self.descriptions.entry(key).or_default();
    }

    /// Looks up a description, and asks for it if it is not known yet. The caller can do without it.
    fn description(&self, key: &str) -> Result<Option<&TableDescription>> {
        match self.descriptions.get(key) {
            Some(known) => Ok(known.as_deref()),
            None => Err(Need::QlikMetadata {
                key: key.to_owned(),
                required: false,
            }
            .into()),
        }
    }

    /// Does what `description` does, for a message that cannot be read without it.
    fn required_description(&self, key: &str) -> Result<Option<&TableDescription>> {
        match self.descriptions.get(key) {
            Some(known) => Ok(known.as_deref()),
            None => Err(Need::QlikMetadata {
                key: key.to_owned(),
                required: true,
            }
            .into()),
        }
    }

    /// Reads a message in JSON, or in Avro with a registry.
    pub(crate) fn read<'a>(
        &'a self,
        context: &MessageContext<'a>,
        document: TypedDocument<'a, '_>,
        builder: &mut RowBuilder,
    ) -> Result<()> {
        let data = document.root.at("data");
        // Qlik's columns hold no objects, so any that is there belongs to Avro's JSON encoding.
        let is_wrapped =
            avro_json::wraps_record(data) || data.children().any(avro_json::wraps_scalar);
        let root = if is_wrapped {
            avro_json::unwrap(context.arena, document.root)
        } else {
            document.root
        };
        let is_enveloped = root.get("magic").is_some() && root.at("message").as_object().is_some();
        let (message, id) = if is_enveloped {
            (root.at("message"), root.at("messageSchemaId").text())
        } else {
            (root, None)
        };
        if message.get("tableStructure").is_some() {
            return self.read_metadata(message, id, builder);
        }
        let description = id.map(|id| self.description(id)).transpose()?.flatten();
        let source_type = if is_enveloped {
            document.source_type.member("message")
        } else {
            document.source_type
        };
        self.read_data(context, message, source_type, description, builder)
    }

    /// Reads Qlik's Avro envelope. Its fields are the magic bytes, the type, headers, a schema id, a schema and the
    /// message.
    pub(crate) fn read_avro_envelope<'a>(
        &'a self,
        context: &MessageContext<'a>,
        bytes: &'a [u8],
        builder: &mut RowBuilder,
    ) -> Result<()> {
        let mut reader = BinaryReader(&bytes[QLIK_MAGIC.len()..]);
        let kind = reader.bytes()?;
        // The headers are an optional map of strings, and none of them is needed.
        if reader.size()? == 1 {
            while let count @ 1.. = reader.block()? {
                for _ in 0..count {
                    reader.bytes()?;
                    reader.bytes()?;
                }
            }
        }
        let id = optional_text(&mut reader)?;
        let schema = optional_text(&mut reader)?;
        let body = reader.bytes()?;
        if let Some(text) = schema {
            let schema = WriterSchema::parse(SchemaText {
                text: text.to_owned(),
                ..SchemaText::default()
            })
            .map_err(|error| {
                Reason::Schema.because(format!("`messageSchema` is not valid Avro: {error:#}"))
            })?;
            let message = schema.read(context.arena, body)?;
            if kind == b"MD" {
                return self.read_metadata(message, id, builder);
            }
            let source_type = declare::avro::source_type(&schema.parsed, context.rules.zone_rule());
            return self.read_data(context, message, &source_type, None, builder);
        }
        let id = id.ok_or_else(|| {
            Reason::Envelope.because("the envelope has neither a schema nor its id")
        })?;
        let description = self.required_description(id)?;
        let schema = description.and_then(|description| description.data_schema.as_ref());
        let schema = schema.ok_or_else(|| {
            Reason::Schema.because("no metadata message gives the Avro schema of this message")
        })?;
        self.read_data(
            context,
            schema.read(context.arena, body)?,
            &SourceType::Untyped,
            description,
            builder,
        )
    }

    /// `exact` is the description that the message names by its id, if it names one.
    fn read_data<'a>(
        &'a self,
        context: &MessageContext<'a>,
        message: Node<'a>,
        declared: &SourceType,
        exact: Option<&'a TableDescription>,
        builder: &mut RowBuilder,
    ) -> Result<()> {
        let sections = Sections::of(context.arena, message);
        let (op, image) = data::operation_and_image(&sections)?;
        let table = data::table(message, exact);
        let description = match exact {
            Some(exact) => Some(exact),
            None => self.latest_description(context, &table, image)?,
        };
        // The latest description may be of another version of the table, so a message's own schema comes first.
        let source_type = match (declared.member("data"), description) {
            (SourceType::Untyped, Some(description)) => &description.source_type,
            (own, _) => own,
        };
        let change = RowChange {
            table,
            ..RowChange::new(op, image, source_type)
        };
        builder.emit(
            context,
            data::with_headers(context.arena, change, &sections, description)?,
        )
    }

    /// Finds the description for a message without a schema id. It goes by the table's name, or by the topic, which
    /// Qlik names after the table. Failing that, it goes by the names of the columns.
    fn latest_description(
        &self,
        context: &MessageContext<'_>,
        table: &SourceTable<'_>,
        image: Node<'_>,
    ) -> Result<Option<&TableDescription>> {
        let key = match (table.table, context.message.topic) {
            ("", None) => None,
            ("", Some(topic)) => Some(table_key(context.arena, &[topic])),
            (name, _) => Some(table_key(context.arena, &[table.schema, ".", name])),
        };
        if let Some(key) = key
            && let Some(description) = self.description(key)?
        {
            return Ok(Some(description));
        }
        self.description(columns_key(context.arena, image))
    }

    /// Asks for a metadata message to be stored, unless it is known already.
    fn read_metadata(
        &self,
        message: Node<'_>,
        id: Option<&str>,
        builder: &mut RowBuilder,
    ) -> Result<()> {
        let metadata = metadata::read(message, id)?;
        let is_known = |key| {
            self.descriptions
                .get(key)
                .and_then(Option::as_ref)
                .is_some_and(|known| *known.source == metadata)
        };
        let was_stored = self
            .stored_for_message
            .borrow()
            .iter()
            .any(|stored| **stored == metadata);
        if was_stored || metadata.keys.iter().all(is_known) {
            return builder.skip(Skipped::SchemaChange);
        }
        let metadata = Arc::new(metadata);
        self.requested.replace(Some(Arc::clone(&metadata)));
        Err(Need::StoreQlikMetadata(metadata).into())
    }
}

/// Reads a union of null and string.
fn optional_text<'a>(reader: &mut BinaryReader<'a>) -> Result<Option<&'a str>, Corrupt> {
    if reader.size()? == 0 {
        Ok(None)
    } else {
        str::from_utf8(reader.bytes()?)
            .map(Some)
            .map_err(|_| Corrupt)
    }
}
