//! What a table is: its schema, its key, and what it remembers of its source.
//!
//! This module holds the model and its rules: which types widen, how fields make columns, and in which order rows
//! count. It knows nothing of messages. `normalize` decides when a table must grow.

mod field;
mod history;
pub(crate) mod limits;
mod meta;
pub(crate) mod names;
mod order;
mod parse;
mod record;
mod render;
mod schema;
mod shown;
mod slot;
mod types;
mod upgrade;
pub(crate) mod widen;

use serde::{Deserialize, Serialize};

pub(crate) use self::field::{Basis, Field, JdbcTime};
pub(crate) use self::history::{ColumnList, DeclaredColumn, Rename, SourceHistory};
pub(crate) use self::meta::Meta;
pub(crate) use self::names::same_ignoring_case;
pub(crate) use self::order::RowPlace;
pub(crate) use self::record::Record;
pub use self::render::Audience;
pub use self::schema::Schema;
pub use self::shown::ShownSchema;
pub(crate) use self::slot::{Null, Slot};
pub(crate) use self::types::{Fixed, MAX_PRECISION};
pub use self::types::{Type, Unit};
pub use self::upgrade::Upgrade;
use crate::avro::schema::AvroAttributes;

/// One version of a table, with all that decides the bytes of its rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub name: String,
    pub schema: Schema,
    /// The columns of the key, by the names of their first fields. It is empty while the key is not known.
    pub key: Vec<String>,
    /// The source table that `name` was made from, such as `shop.public.orders on pg`. It keeps another source whose
    /// name gives the same `name` out of this table.
    pub origin: Option<String>,
    #[serde(default)]
    pub history: SourceHistory,
}

impl Table {
    /// A table with no key, origin or history.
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
