//! Table schemas: the model, its Avro JSON form, and how it is derived, adopted and grown.

mod adopt;
pub(super) mod derive;
pub(super) mod evolve;
mod model;
pub(super) mod names;
mod parse;
mod render;
mod upgrade;

use serde::{Deserialize, Serialize};

pub use model::*;
pub use render::Audience;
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
