//! The settings of a stream that decide how its messages become rows, as the user gave them.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::avro::schema::SchemaText;
use crate::table::Unit;

/// The settings of a normalizer. [`super::Rules`] checks and compiles them.
#[derive(Clone, Debug)]
pub struct Settings {
    pub input: InputKind,
    /// A name, or a template of `{database}`, `{schema}`, `{table}` and `{topic}`.
    pub table: Option<String>,
    /// The zone of the source's times that state none.
    pub source_time_zone: Option<Zone>,
    /// The key's columns, if the source is not to decide them.
    pub key: Vec<String>,
    /// Whether tables get the meta columns.
    pub meta: bool,
    pub columns: BTreeMap<String, ColumnSettings>,
    /// The finest unit that a derived timestamp column takes.
    pub timestamps: Unit,
    pub nested: Nested,
    /// Debezium's `unavailable.value.placeholder`, if it is not the default.
    pub unavailable_value: Option<String>,
    /// The OData entity set, for payloads that do not name theirs.
    pub entity_set: Option<String>,
    /// Marks every row as a snapshot taken at this time, in epoch milliseconds.
    pub as_of: Option<i64>,
    /// The content of what the `schema` key names.
    pub schema: Option<SchemaText>,
    /// The content of what the `metadata` key names.
    pub metadata: Option<Vec<u8>>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Deserialize, strum::IntoStaticStr, strum::VariantArray,
)]
/// What wrote the messages, which decides the envelope that is expected around each row.
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum InputKind {
    Debezium,
    Qlik,
    GoldenGate,
    Maxwell,
    Canal,
    OData,
    Records,
}

/// What a typed struct, array or map becomes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Nested {
    #[default]
    Typed,
    Json,
}

/// The settings under `columns.NAME` for one of the source's columns.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ColumnSettings {
    /// How the source spells the values, such as `epoch-millis`.
    pub from: Option<String>,
    /// The type that the column has in the table.
    #[serde(rename = "type")]
    pub ty: Option<String>,
    /// The name that the column has in the table.
    pub name: Option<String>,
    /// `true` keeps the column out of the table. `false` lands a column that has been kept out so far.
    pub drop: Option<bool>,
    /// The source's earlier name for the column. An empty one says that it had none.
    pub was: Option<String>,
    /// What the rows from before the column hold in it.
    pub default: Option<serde_json::Value>,
}

/// An IANA time zone, or a fixed offset such as `+02:00`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Zone(pub jiff::tz::TimeZone);

impl TryFrom<String> for Zone {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        jiff::fmt::temporal::DateTimeParser::new()
            .parse_time_zone(name.trim())
            .map(Self)
            .map_err(|_| {
                format!(
                    "`{name}` is not a time zone; write it like `Europe/Berlin`, `UTC` or `+02:00`"
                )
            })
    }
}

impl Settings {
    pub fn new(input: InputKind) -> Self {
        Self {
            input,
            table: None,
            source_time_zone: None,
            key: Vec::new(),
            meta: true,
            columns: BTreeMap::new(),
            timestamps: Unit::Micros,
            nested: Nested::Typed,
            unavailable_value: None,
            entity_set: None,
            as_of: None,
            schema: None,
            metadata: None,
        }
    }
}
