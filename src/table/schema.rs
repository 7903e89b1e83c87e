//! A table's schema: the fields of its rows, with the meta columns last.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::render::{self, Audience};
use super::{Basis, Field, Meta, Record, parse};
use crate::avro::schema::AvroSchema;

/// The schema of one version of a table. The bytes of every row follow one of these.
#[derive(Clone, Debug, PartialEq)]
pub struct Schema {
    /// All columns in row order. The meta columns, if any, come last.
    pub record: Record,
    /// Entries for the header of each Avro file, such as `writer.time.zone`.
    pub file_header: BTreeMap<String, String>,
}

impl Schema {
    /// Reads Avro's JSON form of a record, and adds no field to it. If its last fields are the meta columns, they are
    /// marked as such.
    pub fn parse(text: &str) -> Result<Self> {
        Self::from_avro(&AvroSchema::parse(text, &[])?)
    }

    /// As [`Self::parse`], for a schema whose JSON has been read already.
    pub fn from_avro(avro: &AvroSchema) -> Result<Self> {
        let mut schema = parse::schema(avro)?;
        schema.recognise_meta();
        Ok(schema)
    }

    /// The schema in Avro's JSON form.
    pub fn to_avro(&self, audience: Audience) -> serde_json::Value {
        render::schema(self, audience)
    }

    pub fn fields(&self) -> &[Field] {
        &self.record.fields
    }

    pub fn has_meta(&self) -> bool {
        self.fields()
            .last()
            .is_some_and(|field| field.basis == Basis::Meta)
    }

    /// The fields that come from the source, which are all but the meta columns.
    pub fn source_fields(&self) -> &[Field] {
        let meta = self
            .fields()
            .iter()
            .rev()
            .take_while(|field| field.basis == Basis::Meta)
            .count();
        &self.fields()[..self.fields().len() - meta]
    }

    /// Where a meta column stands among the fields, if the table has it.
    pub fn meta_index(&self, meta: Meta) -> Option<usize> {
        Some(self.source_fields().len() + meta as usize)
            .filter(|&index| index < self.fields().len())
    }

    /// The `meta_version` of the rows that follow this schema. It grows by one for each field that is added after the
    /// table's first rows.
    pub fn version(&self) -> i64 {
        self.fields().iter().map(Field::added).max().unwrap_or(0)
    }

    /// Appends the meta columns to a schema that has none.
    ///
    /// A table of release 0.1.0, or the batch layer's, may have a field of its own called `meta_order` or
    /// `meta_version`. The files keep that name for it, and the views call it `meta_order_2`, as a new table would.
    pub fn add_meta(&mut self) {
        let last = if self.version() > 0 {
            Meta::Version
        } else {
            Meta::Order
        };
        for meta in Meta::ALL.into_iter().filter(|&meta| meta <= last) {
            let mut field = Field::new(meta.name(), meta.ty(), Basis::Meta);
            while let Some(index) = self
                .fields()
                .iter()
                .position(|own| own.name.eq_ignore_ascii_case(&field.name))
            {
                if self.fields()[index]
                    .shown_name()
                    .eq_ignore_ascii_case(meta.name())
                {
                    let free = self.record.free_name(meta.name(), |_| false);
                    self.record.fields[index].show_as(&free);
                }
                field.name.push('_');
            }
            field.show_as(meta.name());
            self.record.fields.push(field);
        }
    }

    /// Marks the meta columns of a schema that was read from a file.
    fn recognise_meta(&mut self) {
        let fields = &mut self.record.fields;
        for count in Meta::Order as usize..=Meta::ALL.len() {
            let Some(first) = fields.len().checked_sub(count) else {
                return;
            };
            if fields[first..]
                .iter()
                .zip(Meta::ALL)
                .all(|(field, meta)| meta.describes(field))
            {
                for field in &mut fields[first..] {
                    field.basis = Basis::Meta;
                }
            }
        }
    }
}

impl Serialize for Schema {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_avro(Audience::State).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Schema {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = serde_json::Value::deserialize(deserializer)?;
        let schema = AvroSchema::from_json(&json).and_then(|avro| Self::from_avro(&avro));
        schema.map_err(|error| serde::de::Error::custom(format!("{error:#}")))
    }
}
