//! One field of a record, and the attributes that link it to other fields.
//!
//! A *field* is what the files hold, and a *column* is what users see. Files never change, so a column that is renamed,
//! or takes a type that its field cannot hold, goes on in a new field, its *successor*. After `RENAME note TO remark`
//! the files have the fields `note` and `remark`, and views show one column, `remark`.
//!
//! The links are attributes of the fields, and so travel in `_state`, in `<table>.avsc` and in the header of each Avro
//! file.

use super::names::{avro_name, same_ignoring_case};
use super::{AvroAttributes, Null, Slot, Type};
use crate::avro::schema;

/// On a successor: the name of the column's first field.
const SUCCEEDS: &str = "lakefeed.succeeds";
/// On a successor: the source's name for it. `columnName` would give two fields of one file the same name.
const SOURCE_NAME: &str = "lakefeed.source_name";
/// On a column's first field: the column's name in views, where it is not the field's own.
const SHOWN_AS: &str = "lakefeed.shown_as";
/// On a field that the table gained after its first rows: the lowest `meta_version` of the rows that have it.
const ADDED: &str = "lakefeed.added";
/// On a field that the source added: what the rows from before it hold, as text.
const DEFAULT: &str = "lakefeed.default";
/// On a column's first field: the zone in which its dates start, for a column that has had timestamps too.
const DATE_ZONE: &str = "lakefeed.date_zone";

/// A named value in a record, as the files hold it.
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: String,
    pub slot: Slot,
    pub basis: Basis,
    /// Whatever else the field has in Avro's JSON, such as `default`, Sqoop's `sqlType` or the links above.
    pub attributes: AvroAttributes,
}

/// Where a field's type came from, which decides how the type may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    /// The source declared the type. It widens when the source declares a wider one.
    Declared,
    /// The type was guessed from the first value. A long still becomes a double when a fraction comes.
    Inferred,
    /// The type was guessed, but a long must not become a double: the field is part of the key, or holds a number that
    /// a double would round.
    Exact,
    /// The type is from an adopted schema or from the settings. It stays, and a value that does not fit is rejected.
    Fixed,
    /// The field is one of lakefeed's own meta columns.
    Meta,
}

/// The `java.sql` type that a column of a Sqoop extract had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum JdbcTime {
    Date,
    Time,
    Timestamp,
}

impl Field {
    pub fn new(name: impl Into<String>, ty: Type, basis: Basis) -> Self {
        Self {
            name: name.into(),
            slot: Slot::nullable(ty),
            basis,
            attributes: AvroAttributes::new(),
        }
    }

    /// Records the source's name for the field, if it is not the field's own.
    pub fn known_as(mut self, source: &str) -> Self {
        if self.name != source {
            self.attributes
                .insert("columnName".to_owned(), source.into());
        }
        self
    }

    /// The column's name in the source, which Sqoop and lakefeed both keep in `columnName`.
    pub fn source_name(&self) -> &str {
        if self.attributes.is_empty() {
            return &self.name;
        }
        self.attribute(SOURCE_NAME)
            .or_else(|| self.attribute("columnName"))
            .unwrap_or(&self.name)
    }

    /// Every name that the field has: the source's, its own, and its aliases.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let aliases = self
            .attributes
            .get("aliases")
            .and_then(|aliases| aliases.as_array());
        [self.source_name(), &self.name].into_iter().chain(
            aliases
                .into_iter()
                .flatten()
                .filter_map(|alias| alias.as_str()),
        )
    }

    /// Whether a source's column `name` may go to this field, ignoring case.
    ///
    /// An adopted field also matches by its own name and its aliases. A field that lakefeed made matches only by its
    /// source's name, so that a source's `a_b` never falls into the field `a_b` that was made for `a-b`.
    pub fn answers_to(&self, name: &str) -> bool {
        if self.basis != Basis::Fixed {
            return same_ignoring_case(self.source_name(), name);
        }
        self.names().any(|known| same_ignoring_case(known, name))
            || (self.name == self.source_name() && self.name.eq_ignore_ascii_case(&avro_name(name)))
    }

    /// The JDBC type code that Sqoop recorded.
    pub fn sql_type(&self) -> Option<i64> {
        schema::number(self.attributes.get("sqlType")?)
    }

    /// Whether it is a date or a timestamp that Sqoop writes as bare milliseconds.
    pub fn is_jdbc_instant(&self) -> bool {
        let kind = self.sql_type().and_then(JdbcTime::from_sql_type);
        matches!(
            (kind, &self.slot.ty),
            (Some(JdbcTime::Date | JdbcTime::Timestamp), Type::Long)
        )
    }

    /// Makes the field nullable with null as its default, which Avro requires of a field that earlier files lack.
    pub fn make_optional(&mut self) {
        self.attributes.shift_remove("default");
        if !matches!(self.slot.ty, Type::Null | Type::Union(_)) {
            self.slot.null = Null::First;
        }
    }

    /// Lets an adopted field be null, in such a way that the batch layer's files can still be read under it.
    pub fn allow_null(&mut self) {
        if self.slot.null == Null::Never && !matches!(self.slot.ty, Type::Null | Type::Union(_)) {
            // A default must be of the union's first type.
            self.slot.null = if self.attributes.contains_key("default") {
                Null::Second
            } else {
                Null::First
            };
        }
    }

    /// For a successor, the name of the first field of its column.
    pub(super) fn succeeds(&self) -> Option<&str> {
        self.attribute(SUCCEEDS)
    }

    /// The name of the first field of this field's column.
    pub fn first_name(&self) -> &str {
        self.attribute(SUCCEEDS).unwrap_or(&self.name)
    }

    pub fn is_successor(&self) -> bool {
        self.attributes.contains_key(SUCCEEDS)
    }

    /// The column's name in views. Only a column's first field knows it.
    pub fn shown_name(&self) -> &str {
        self.attribute(SHOWN_AS).unwrap_or(&self.name)
    }

    /// The lowest `meta_version` of the rows that have this field. It is 0 if the table has had it from the start.
    pub fn added(&self) -> i64 {
        self.attributes
            .get(ADDED)
            .and_then(serde_json::Value::as_i64)
            .unwrap_or(0)
    }

    /// The value, as text, that rows from before this field count as having.
    pub fn default_text(&self) -> Option<&str> {
        self.attribute(DEFAULT)
    }

    /// The zone in which dates start, for a column that has had both dates and timestamps.
    pub fn date_zone(&self) -> Option<&str> {
        self.attribute(DATE_ZONE)
    }

    /// Makes this new field a successor in the column of `earlier`. The source calls it `source_name`.
    pub fn succeeding(mut self, earlier: &Self, source_name: &str) -> Self {
        self.set(SUCCEEDS, Some(earlier.first_name()));
        self.set(SOURCE_NAME, Some(source_name));
        self.set("columnName", None);
        self
    }

    /// Makes this existing field a successor in the column whose first field is called `first`.
    pub(super) fn join_column(&mut self, first: &str) {
        self.set(SUCCEEDS, Some(first));
        self.set(SHOWN_AS, None);
    }

    pub fn show_as(&mut self, name: &str) {
        let is_other = name != self.name;
        self.set(SHOWN_AS, is_other.then_some(name));
    }

    pub fn set_added(&mut self, version: i64) {
        self.attributes.insert(ADDED.to_owned(), version.into());
    }

    pub fn set_default(&mut self, text: Option<&str>) {
        self.set(DEFAULT, text);
    }

    pub fn set_date_zone(&mut self, zone: &str) {
        self.set(DATE_ZONE, Some(zone));
    }

    /// Removes the attributes that link the field within its table, so that it can be used in another schema.
    pub fn unlink(&mut self) {
        for key in [SUCCEEDS, SOURCE_NAME, SHOWN_AS, ADDED, DEFAULT, DATE_ZONE] {
            self.set(key, None);
        }
    }

    fn attribute(&self, key: &str) -> Option<&str> {
        // A field has a few attributes at most, and this is asked for each pair of columns, so a scan beats a hash.
        self.attributes
            .iter()
            .find(|(known, _)| *known == key)?
            .1
            .as_str()
    }

    fn set(&mut self, key: &str, text: Option<&str>) {
        match text {
            Some(text) => self.attributes.insert(key.to_owned(), text.into()),
            None => self.attributes.shift_remove(key),
        };
    }
}

impl JdbcTime {
    pub(crate) const fn from_sql_type(code: i64) -> Option<Self> {
        match code {
            91 => Some(Self::Date),
            92 => Some(Self::Time),
            93 => Some(Self::Timestamp),
            _ => None,
        }
    }
}
