//! Qlik (Attunity) Replicate: JSON with or without its envelope, the Avro envelope, and registry Avro.

mod data;
mod metadata;

use std::sync::Arc;

use foldhash::HashMap;

use self::metadata::Description;
use crate::avro::binary::{BinaryReader, Corrupt};
use crate::normalize::change::MessageContext;
use crate::normalize::decoder::TypedDocument;
use crate::normalize::framing::QLIK_MAGIC;
use crate::normalize::plan::RowBuilder;
use crate::normalize::source_type::SourceType;
use crate::normalize::syntax::{Node, WriterSchema, avro_json};
use crate::normalize::{Need, QlikMetadata, Reason, Result, SchemaText, Skipped, declare};

/// Metadata by its keys; `None` where there is known to be none.
#[derive(Default)]
pub struct Catalog(HashMap<String, Option<Arc<Description>>>);

impl Catalog {
    pub fn learn(&mut self, metadata: Arc<QlikMetadata>) {
        let description = Description::new(Arc::clone(&metadata)).map(Arc::new);
        self.0.extend(
            metadata
                .keys
                .iter()
                .map(|key| (key.clone(), description.clone())),
        );
    }

    pub fn learn_absent(&mut self, key: String) {
        self.0.entry(key).or_default();
    }

    fn get(&self, key: &str, required: bool) -> Result<Option<&Description>> {
        Ok(self
            .0
            .get(key)
            .ok_or_else(|| Need::QlikMetadata {
                key: key.to_owned(),
                required,
            })?
            .as_deref())
    }

    /// A JSON or registry Avro message.
    pub fn open<'a>(
        &'a self,
        context: &MessageContext<'a>,
        document: TypedDocument<'a, '_>,
        builder: &mut RowBuilder,
    ) -> Result<()> {
        let data = document.root.at("data");
        // Qlik's columns hold no objects.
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
            return self.remember(message, id, builder);
        }
        let description = id.map(|id| self.get(id, false)).transpose()?.flatten();
        let source_type = if is_enveloped {
            document.source_type.member("message")
        } else {
            document.source_type
        };
        self.open_data(context, message, source_type, description, builder)
    }

    /// The Avro envelope: magic, type, headers, schema id, schema, message.
    pub fn open_avro<'a>(
        &'a self,
        context: &MessageContext<'a>,
        bytes: &'a [u8],
        builder: &mut RowBuilder,
    ) -> Result<()> {
        let mut reader = BinaryReader(&bytes[QLIK_MAGIC.len()..]);
        let kind = reader.bytes()?;
        if reader.size()? == 1 {
            while let count @ 1.. = reader.block()? {
                (0..count)
                    .try_for_each(|_| reader.bytes().and_then(|_| reader.bytes()).map(drop))?;
            }
        }
        let (id, schema) = (optional_text(&mut reader)?, optional_text(&mut reader)?);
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
                return self.remember(message, id, builder);
            }
            let source_type = declare::avro::source_type(&schema.parsed, context.rules.zone_rule());
            return self.open_data(context, message, &source_type, None, builder);
        }
        let id = id.ok_or_else(|| {
            Reason::Envelope.because("the envelope has neither a schema nor its id")
        })?;
        let description = self.get(id, true)?;
        let schema = description.and_then(|description| description.data_schema.as_ref());
        let schema = schema.ok_or_else(|| {
            Reason::Schema.because("no metadata message gives the Avro schema of this message")
        })?;
        self.open_data(
            context,
            schema.read(context.arena, body)?,
            &SourceType::Untyped,
            description,
            builder,
        )
    }

    fn remember(
        &self,
        message: Node<'_>,
        id: Option<&str>,
        builder: &mut RowBuilder,
    ) -> Result<()> {
        let metadata = metadata::read(message, id)?;
        let is_known = |key| {
            self.0
                .get(key)
                .and_then(Option::as_ref)
                .is_some_and(|known| *known.source == metadata)
        };
        if metadata.keys.iter().all(is_known) {
            builder.skip(Skipped::SchemaChange)
        } else {
            Err(Need::StoreQlikMetadata(Arc::new(metadata)).into())
        }
    }
}

fn optional_text<'a>(reader: &mut BinaryReader<'a>) -> Result<Option<&'a str>, Corrupt> {
    if reader.size()? == 0 {
        Ok(None)
    } else {
        str::from_utf8(reader.bytes()?)
            .map(Some)
            .map_err(|_| Corrupt)
    }
}
