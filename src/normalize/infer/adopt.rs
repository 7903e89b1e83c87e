//! A new table's first schema: an empty one, or one adopted from the batch layer so that its files and ours read alike.

use anyhow::{Result, anyhow};

use crate::avro::schema::AvroSchema;
use crate::normalize::SchemaText;
use crate::normalize::syntax::WriterSchema;
use crate::table::names::avro_name;
use crate::table::{Audience, Field, Record, Schema};

/// The schema of a table that has no columns yet.
pub(crate) fn empty_schema(table: &str) -> Schema {
    // Without these, Hive shifts timestamps by its own zone and reads old dates as Julian.
    let header = [("writer.time.zone", "UTC"), ("writer.proleptic", "true")];
    // A record cannot be named after one of Avro's own types.
    let is_reserved = AvroSchema::parse(&format!("\"{table}\""), &[]).is_ok();
    Schema {
        record: Record {
            name: avro_name(table) + if is_reserved { "_" } else { "" },
            ..Record::default()
        },
        file_header: header
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .into(),
    }
}

/// Adopts the schema that the setting `schema` names.
pub(crate) fn from_batch(batch: &SchemaText) -> Result<Schema> {
    adopt(&AvroSchema::parse(&batch.text, &batch.references)?, batch)
}

/// Adopts the schema of an Avro input file. It returns `None` if Hive could not read that schema, or if a Kafka
/// Connect sink wrote it, because such a schema has times as bare longs.
pub(crate) fn from_file(file: &WriterSchema) -> Option<Schema> {
    let is_connect = file
        .parsed
        .types
        .iter()
        .any(|ty| ty.attributes.contains_key("connect.name"));
    if is_connect {
        None
    } else {
        adopt(&file.parsed, &file.source).ok()
    }
}

/// Takes a schema without its meta columns and its links to successors, and renames the fields that Avro refuses.
fn adopt(avro: &AvroSchema, batch: &SchemaText) -> Result<Schema> {
    let mut schema = Schema::from_avro(avro)?;
    schema.file_header = batch.file_header.clone();
    schema.record.fields.truncate(schema.source_fields().len());
    schema.record.fields.iter_mut().for_each(Field::unlink);
    // odata2avro writes names that Java's Avro refuses. Java accepts any letter, though, and Sqoop uses that.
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
    validate(&schema)?;
    Ok(schema)
}

/// Has another library check the schema, since an invalid name or default would make every file of the table
/// unreadable. That library takes only ASCII names, so other letters are replaced first.
fn validate(schema: &Schema) -> Result<()> {
    let mut ascii = String::new();
    for c in schema.to_avro(Audience::File).to_string().chars() {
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
