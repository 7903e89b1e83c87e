//! Table schemas: the model, its Avro JSON form, and how it is derived, adopted and grown.

mod model;
mod upgrade;

use serde::{Deserialize, Serialize};

pub use model::*;
pub use upgrade::Upgrade;

/// One version of a table, as far as it decides what a row's bytes are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub name: String,
    pub schema: Schema,
    /// The key's columns, by their names in the table. Empty while unknown.
    pub key: Vec<String>,
    /// The source that the name was made from, so that no other falls into the table by accident.
    pub origin: Option<String>,
}

/// Who will read a schema's JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// The header of a data file.
    File,
    /// The published `<table>.avsc`. It leaves out columns that have no type yet, which Hive cannot declare.
    Reader,
    /// `_state`, which also keeps each column's `Basis`.
    State,
}

impl Schema {
    pub fn to_avro(&self, _audience: Audience) -> serde_json::Value {
        todo!()
    }

    /// Reads a record schema as it stands, adding nothing. Trailing meta columns are recognised.
    pub fn parse(_text: &str) -> anyhow::Result<Self> {
        todo!()
    }
}

impl Serialize for Schema {
    fn serialize<S: serde::Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
        todo!()
    }
}

impl<'de> Deserialize<'de> for Schema {
    fn deserialize<D: serde::Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
        todo!()
    }
}
