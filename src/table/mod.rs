//! Table schemas: the model, its Avro JSON form, and how it is derived, adopted and grown.

mod history;
mod meta;
mod model;
pub mod names;
mod order;
mod parse;
mod render;
mod shown;
mod successors;
mod upgrade;
mod widen;

pub use history::{Declaration, DeclaredColumn, Rename, SourceHistory};
pub use meta::Meta;
pub use model::*;
pub use order::RowPlace;
pub use render::Audience;
use serde::{Deserialize, Serialize};
pub use shown::ShownSchema;
pub use upgrade::Upgrade;

/// One version of a table, as far as it decides what a row's bytes are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub name: String,
    pub schema: Schema,
    /// The key's columns, by the names of their first fields. Empty while unknown.
    pub key: Vec<String>,
    /// The source that the name was made from, so that no other falls into the table by accident.
    pub origin: Option<String>,
    #[serde(default)]
    pub history: SourceHistory,
}

impl Table {
    /// A table of which nothing else is known.
    pub fn new(name: String, schema: Schema) -> Self {
        Self {
            name,
            schema,
            key: Vec::new(),
            origin: None,
            history: SourceHistory::default(),
        }
    }

    /// The names that views give the key's columns.
    pub fn shown_key(&self) -> Vec<String> {
        let record = &self.schema.record;
        let fields = self.key.iter().filter_map(|name| record.index_of(name));
        fields
            .map(|index| {
                record.fields[record.first_of(index)]
                    .shown_name()
                    .to_owned()
            })
            .collect()
    }
}
