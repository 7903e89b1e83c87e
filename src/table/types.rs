//! The types that a field can have. [`super::widen`] says which of them may become which.

use std::fmt;

use super::{Record, Slot};
use crate::avro::binary::{BinaryReader, Corrupt};
use crate::avro::schema::{AvroKind, AvroType};

/// The most digits that a decimal column holds in Hive and Spark.
pub(crate) const MAX_PRECISION: u8 = 38;

/// The type of a value in a table: one of Avro's types, or one of its logical types.
#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    /// The type is not known yet, because only nulls have been seen. It takes no bytes in a row, and its slot is
    /// `Null::Never`.
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Date,
    /// A time of day. Only adopted schemas have it; lakefeed's own hold a time of day as text.
    Time(Unit),
    /// `local` is set for Avro's `local-timestamp-*`, which only adopted schemas have.
    Timestamp {
        unit: Unit,
        local: bool,
    },
    Decimal {
        precision: u8,
        scale: u8,
        /// It is set if the digits are stored in an Avro `fixed` rather than in `bytes`.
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
    /// Any union other than one type and null. Only adopted schemas have it, and its slot is `Null::Never`.
    Union(Vec<Slot>),
}

/// Avro's `fixed`: a named type that always takes `size` bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fixed {
    pub name: String,
    pub size: usize,
}

/// What a time or a timestamp counts. The settings may name only milliseconds and microseconds.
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

impl Type {
    pub const fn timestamp(unit: Unit) -> Self {
        Self::Timestamp { unit, local: false }
    }

    pub const fn decimal(precision: u8, scale: u8) -> Self {
        Self::Decimal {
            precision,
            scale,
            fixed: None,
        }
    }

    /// Whether this is a record, an array or a map.
    pub const fn is_nested(&self) -> bool {
        matches!(self, Self::Record(_) | Self::Array(_) | Self::Map(_))
    }

    /// Whether the type can be declared to a reader. Hive has no type for a column that has held only nulls.
    pub fn is_known(&self) -> bool {
        match self {
            Self::Null => false,
            Self::Array(item) | Self::Map(item) => item.ty.is_known(),
            Self::Record(record) => record.fields.iter().any(|field| field.slot.ty.is_known()),
            _ => true,
        }
    }

    /// The date or time type that `avro` names as its `logicalType`. Avro ignores that name unless it is on the right
    /// one of `int` and `long`.
    pub fn from_logical_time(avro: &AvroType) -> Option<Type> {
        let ty = Type::temporal(avro.text("logicalType")?)?;
        let on_int = matches!(ty, Type::Date | Type::Time(Unit::Millis));
        matches!(
            (&avro.kind, on_int),
            (AvroKind::Int, true) | (AvroKind::Long, false)
        )
        .then_some(ty)
    }

    /// The date or time type that Avro calls `name`.
    fn temporal(name: &str) -> Option<Self> {
        let timestamps = [Unit::Millis, Unit::Micros, Unit::Nanos]
            .into_iter()
            .flat_map(|unit| [false, true].map(|local| Self::Timestamp { unit, local }));
        let others = [
            Self::Date,
            Self::Time(Unit::Millis),
            Self::Time(Unit::Micros),
        ];
        others
            .into_iter()
            .chain(timestamps)
            .find(|ty| ty.to_string() == name)
    }

    /// The type spelled in full, for messages. Unlike `Display`, it lists the fields of records and the branches of
    /// unions.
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

    /// Takes one value of this type off `reader`.
    pub(super) fn skip(&self, reader: &mut BinaryReader<'_>) -> Result<(), Corrupt> {
        match self {
            Self::Null => Ok(()),
            Self::Boolean => reader.take(1).map(drop),
            Self::Float => reader.take(4).map(drop),
            Self::Double => reader.take(8).map(drop),
            Self::Int
            | Self::Long
            | Self::Date
            | Self::Time(_)
            | Self::Timestamp { .. }
            | Self::Enum { .. } => reader.long().map(drop),
            Self::Fixed(fixed)
            | Self::Decimal {
                fixed: Some(fixed), ..
            } => reader.take(fixed.size).map(drop),
            Self::Bytes | Self::String | Self::Decimal { .. } => reader.bytes().map(drop),
            Self::Record(record) => record
                .fields
                .iter()
                .try_for_each(|field| field.slot.skip(reader)),
            Self::Array(item) | Self::Map(item) => {
                while let count @ 1.. = reader.block()? {
                    for _ in 0..count {
                        if matches!(self, Self::Map(_)) {
                            reader.bytes()?;
                        }
                        item.skip(reader)?;
                    }
                }
                Ok(())
            }
            Self::Union(branches) => branches.get(reader.size()?).ok_or(Corrupt)?.skip(reader),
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

impl Unit {
    /// The unit of a column for times with this many fraction digits. Anything finer than microseconds is cut.
    pub const fn for_digits(digits: i64) -> Self {
        if digits <= 3 {
            Self::Millis
        } else {
            Self::Micros
        }
    }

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
