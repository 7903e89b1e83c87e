//! A table's first schema: empty, or the batch layer's.

use anyhow::{Result, anyhow};

use crate::avro::schema::AvroSchema;
use crate::normalize::SchemaText;
use crate::normalize::syntax::WriterSchema;
use crate::table::names::avro_name;
use crate::table::*;

impl Schema {
    pub(in crate::normalize) fn empty(table: &str) -> Self {
        // Without these, Hive shifts timestamps by its own zone and reads old dates as Julian.
        let header = [("writer.time.zone", "UTC"), ("writer.proleptic", "true")];
        // A record cannot be named after one of Avro's own types.
        let is_reserved = AvroSchema::parse(&format!("\"{table}\""), &[]).is_ok();
        Self {
            record: Record {
                name: avro_name(table) + if is_reserved { "_" } else { "" },
                ..Record::default()
            },
            file_header: header
                .map(|(key, value)| (key.to_owned(), value.to_owned()))
                .into(),
        }
    }

    pub(in crate::normalize) fn from_batch(batch: &SchemaText) -> Result<Self> {
        Self::adopt(&AvroSchema::parse(&batch.text, &batch.references)?, batch)
    }

    /// An Avro file's own schema, unless Hive could not read it or it is a Connect sink's, whose bare longs hide times.
    pub(in crate::normalize) fn from_file(file: &WriterSchema) -> Option<Self> {
        let is_connect = file
            .parsed
            .types
            .iter()
            .any(|ty| ty.attributes.contains_key("connect.name"));
        if is_connect {
            None
        } else {
            Self::adopt(&file.parsed, &file.source).ok()
        }
    }

    fn adopt(avro: &AvroSchema, batch: &SchemaText) -> Result<Self> {
        let mut schema = Self::from_avro(avro)?;
        schema.file_header = batch.file_header.clone();
        schema.record.fields.truncate(schema.source_fields().len());
        schema.record.fields.iter_mut().for_each(Field::unlink);
        // odata2avro writes names that Java's Avro refuses; that accepts any letter, as Sqoop does.
        let is_valid = |name: &str| {
            name.chars().all(|c| c.is_alphanumeric() || c == '_')
                && name.starts_with(|c: char| !c.is_ascii_digit())
        };
        for index in 0..schema.record.fields.len() {
            let field = &schema.record.fields[index];
            if !is_valid(&field.name) {
                let renamed = Field {
                    name: schema.record.free_name(&field.name, |_| false),
                    ..field.clone()
                };
                schema.record.fields[index] = renamed.known_as(field.source_name());
            }
        }
        schema.validate()?;
        Ok(schema)
    }

    /// An invalid name or default would make every file of the table unreadable.
    fn validate(&self) -> Result<()> {
        let mut ascii = String::new();
        for c in self.to_avro(Audience::File).to_string().chars() {
            if c.is_alphabetic() && !c.is_ascii() {
                ascii += &format!("u{:x}", u32::from(c))
            } else {
                ascii.push(c)
            }
        }
        apache_avro::Schema::parse_str(&ascii)
            .map(drop)
            .map_err(|error| anyhow!("it is not a valid Avro schema: {error}"))
    }
}
