//! A table's columns and their types.

use std::collections::BTreeMap;
use std::fmt;

use crate::avro::schema;
pub use crate::avro::schema::AvroAttributes;

#[derive(Clone, Debug, PartialEq)]
pub struct Schema {
    /// All columns in row order. The meta columns, if any, come last.
    pub record: Record,
    /// Entries for the header of each Avro file, such as `writer.time.zone`.
    pub file_header: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    /// The full name, with its namespace.
    pub name: String,
    pub fields: Vec<Field>,
    pub attributes: AvroAttributes,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: String,
    pub slot: Slot,
    pub basis: Basis,
    pub attributes: AvroAttributes,
}

/// The `java.sql` type that a column of a Sqoop extract had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JdbcTime {
    Date,
    Time,
    Timestamp,
}

/// The most digits that a decimal column holds in Hive and Spark.
pub const MAX_PRECISION: u8 = 38;

/// Why a column has its type, which decides how the type may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    /// The source declared it: it takes the safe promotions.
    Declared,
    /// The first value showed it: a long may still become a double.
    Inferred,
    /// Inferred, and holding a long that a double would change.
    Exact,
    /// Adopted or configured: values must fit.
    Fixed,
    /// One of lakefeed's own columns.
    Meta,
}

/// A place for one value: a field, an array item or a map value.
#[derive(Clone, Debug, PartialEq)]
pub struct Slot {
    pub ty: Type,
    pub null: Null,
    pub attributes: AvroAttributes,
}

/// Where `"null"` stands in the union around a type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Null {
    /// No union: the value follows at once.
    Never,
    First,
    Second,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    /// Only nulls have been seen. Takes no bytes in a row, and its slot is `Null::Never`.
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Date,
    /// Only in adopted schemas; derived ones hold a time of day as text.
    Time(Unit),
    /// `local` is Avro's `local-timestamp-*`, found only in adopted schemas.
    Timestamp {
        unit: Unit,
        local: bool,
    },
    Decimal {
        precision: u8,
        scale: u8,
        fixed: Option<Fixed>,
    },
    Fixed(Fixed),
    Enum {
        name: String,
        symbols: Vec<String>,
    },
    Record(Record),
    Array(Box<Slot>),
    Map(Box<Slot>),
    /// Any union but a nullable single type; only in adopted schemas. Its slot is `Null::Never`.
    Union(Vec<Slot>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fixed {
    pub name: String,
    pub size: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    #[serde(skip)]
    Seconds,
    Millis,
    Micros,
    #[serde(skip)]
    Nanos,
}

impl Unit {
    pub const fn per_second(self) -> i64 {
        match self {
            Self::Seconds => 1,
            Self::Millis => 1_000,
            Self::Micros => 1_000_000,
            Self::Nanos => 1_000_000_000,
        }
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::Seconds => "seconds",
            Self::Millis => "millis",
            Self::Micros => "micros",
            Self::Nanos => "nanos",
        }
    }
}

impl Unit {
    /// The unit that holds this many fraction digits.
    pub const fn for_digits(digits: i64) -> Self {
        if digits <= 3 {
            Self::Millis
        } else {
            Self::Micros
        }
    }
}

impl JdbcTime {
    pub const fn from_sql_type(code: i64) -> Option<Self> {
        match code {
            91 => Some(Self::Date),
            92 => Some(Self::Time),
            93 => Some(Self::Timestamp),
            _ => None,
        }
    }
}

impl Schema {
    pub fn fields(&self) -> &[Field] {
        &self.record.fields
    }
}

impl Record {
    /// The field that a user means by `name`: by its name in the table, else as a source would.
    pub fn position(&self, name: &str) -> Option<usize> {
        let named = |test: fn(&str, &str) -> bool| {
            self.fields.iter().position(|field| test(&field.name, name))
        };
        named(str::eq)
            .or_else(|| self.source_position(name))
            .or_else(|| named(str::eq_ignore_ascii_case))
    }

    /// The field that a source means by `name`: by `columnName`, name or alias, then ignoring case. Of several with
    /// just that source name, it means the newest.
    pub fn source_position(&self, name: &str) -> Option<usize> {
        let find = |test: &dyn Fn(&Field) -> bool| self.fields.iter().position(test);
        self.fields
            .iter()
            .rposition(|field| field.source_name() == name)
            .or_else(|| {
                find(&|field| {
                    field.basis == Basis::Fixed && field.names().any(|known| known == name)
                })
            })
            .or_else(|| find(&|field| field.answers_to(name)))
    }
}

pub fn same_ignoring_case(a: &str, b: &str) -> bool {
    a.chars()
        .flat_map(char::to_lowercase)
        .eq(b.chars().flat_map(char::to_lowercase))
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

    /// The column's name in the source, which Sqoop and lakefeed both keep in `columnName`.
    pub fn source_name(&self) -> &str {
        if self.attributes.is_empty() {
            return &self.name;
        }
        self.attribute(super::successors::SOURCE_NAME)
            .or_else(|| self.attribute("columnName"))
            .unwrap_or(&self.name)
    }

    /// Every name that the field answers to.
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

    /// A derived column answers only to its source's name, so that `a_b` never falls into the column of `a-b`.
    pub fn answers_to(&self, name: &str) -> bool {
        if self.basis != Basis::Fixed {
            return same_ignoring_case(self.source_name(), name);
        }
        self.names().any(|known| same_ignoring_case(known, name))
            || (self.name == self.source_name()
                && self
                    .name
                    .eq_ignore_ascii_case(&super::names::avro_name(name)))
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
}

impl Slot {
    pub fn nullable(ty: Type) -> Self {
        let null = if ty == Type::Null {
            Null::Never
        } else {
            Null::First
        };
        Self {
            ty,
            null,
            attributes: AvroAttributes::new(),
        }
    }
}

impl Type {
    /// Whether this is a record, an array or a map.
    pub const fn is_nested(&self) -> bool {
        matches!(self, Self::Record(_) | Self::Array(_) | Self::Map(_))
    }

    pub const fn timestamp(unit: Unit) -> Self {
        Self::Timestamp { unit, local: false }
    }

    /// All that a reader sees of a type.
    pub fn described(&self) -> String {
        let list = |parts: Vec<String>| parts.join(", ");
        match self {
            Self::Record(record) => {
                let fields = record
                    .fields
                    .iter()
                    .map(|field| format!("{}: {}", field.name, field.slot.ty.described()));
                format!("record<{}>", list(fields.collect()))
            }
            Self::Array(item) => format!("array<{}>", item.ty.described()),
            Self::Map(value) => format!("map<{}>", value.ty.described()),
            Self::Union(branches) => format!(
                "union<{}>",
                list(branches.iter().map(|it| it.ty.described()).collect())
            ),
            Self::Decimal {
                fixed: Some(fixed), ..
            } => format!("{self} on fixed({})", fixed.size),
            _ => self.to_string(),
        }
    }

    pub const fn decimal(precision: u8, scale: u8) -> Self {
        Self::Decimal {
            precision,
            scale,
            fixed: None,
        }
    }
}

/// The spelling used in settings and messages.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Boolean => f.write_str("boolean"),
            Self::Int => f.write_str("int"),
            Self::Long => f.write_str("long"),
            Self::Float => f.write_str("float"),
            Self::Double => f.write_str("double"),
            Self::Bytes => f.write_str("bytes"),
            Self::String => f.write_str("string"),
            Self::Date => f.write_str("date"),
            Self::Time(unit) => write!(f, "time-{}", unit.name()),
            Self::Timestamp { unit, local: false } => write!(f, "timestamp-{}", unit.name()),
            Self::Timestamp { unit, local: true } => write!(f, "local-timestamp-{}", unit.name()),
            Self::Decimal {
                precision, scale, ..
            } => write!(f, "decimal({precision},{scale})"),
            Self::Fixed(fixed) => write!(f, "fixed({})", fixed.size),
            Self::Enum { .. } => f.write_str("enum"),
            Self::Record(_) => f.write_str("record"),
            Self::Array(item) => write!(f, "array<{}>", item.ty),
            Self::Map(value) => write!(f, "map<{}>", value.ty),
            Self::Union(_) => f.write_str("union"),
        }
    }
}
