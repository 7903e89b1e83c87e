//! How a source spells its values: what a schema, a message or the settings declare about each column.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::coerce::number::fits_double;
use super::syntax::{Node, same_text};
use crate::table::{JdbcTime, Unit};

/// Most encodings come in several carriers (a JSON number, text, Avro bytes); the token says which.
#[derive(Clone, Debug)]
pub enum SourceType {
    Untyped,
    Boolean,
    Int,
    Long,
    /// A 64-bit unsigned integer that was cast to a signed one.
    WrappedUnsigned,
    Float,
    Double,
    Text,
    /// The number of a MySQL ENUM label, from 1; or, for a `set`, a bit for each label.
    Labels {
        labels: Arc<[String]>,
        set: bool,
    },
    /// Any value, to be kept as JSON text.
    Json,
    Bytes(BytesEncoding),
    /// Little-endian bits, and how many.
    Bits(u32),
    Decimal(DecimalType),
    /// A struct of `scale` and `value`.
    VariableDecimal,
    /// Text or a struct of parts; `days` if it may also be a count of days.
    Date {
        days: bool,
        is_configured: bool,
    },
    /// Text or a struct of parts, or a count of this unit since midnight.
    Time(Option<Unit>),
    Timestamp(TimestampType),
    /// A count of microseconds, or a struct of parts.
    Duration,
    /// Sqoop's epoch milliseconds.
    Jdbc(JdbcTime),
    Struct(Arc<StructType>),
    Array(Box<SourceType>),
    Map(Box<SourceType>),
    /// An Avro union of several types, by branch.
    Union(Vec<SourceType>),
}

/// How text carries bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BytesEncoding {
    Base64,
    Hex,
    /// One character a byte.
    Latin1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DecimalType {
    pub precision: Option<u32>,
    pub scale: Option<i32>,
    /// Text is base64 of the unscaled integer, not digits.
    pub base64: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimestampType {
    /// What a number counts. Without it only text and structs of parts are read.
    pub count: Option<Unit>,
    /// The finest unit that the source can send, if it says.
    pub precision: Option<Unit>,
    pub zone_rule: ZoneRule,
    /// The unit is from the settings, so a time outside the years 1 to 9999 shows that the source counts another.
    pub is_configured: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ZoneRule {
    /// Text is an instant if it has an offset, else a wall-clock time.
    AsWritten,
    /// A wall-clock time, counted as if it were UTC, or written with a `Z` that means nothing.
    Wall,
    /// An instant, even if text leaves the offset out.
    Utc,
}

/// The declared members of a struct.
#[derive(Debug)]
pub struct StructType {
    /// Unique in the process, so that a plan can be found by it.
    pub id: u64,
    pub members: Vec<(String, SourceType)>,
    /// The name of the schema's record; empty if it has none.
    pub name: String,
    /// The members' declared defaults, spelled as their values are in JSON.
    pub defaults: Vec<(String, serde_json::Value)>,
}

/// A type that a message states beside one value, as OData and MongoDB do. It counts where nothing is declared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TypeHint {
    None,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Text,
    Json,
    Bytes,
    Decimal,
    VariableDecimal,
    Date,
    Time,
    Timestamp,
    EpochMillis,
    /// Its members carry their own hints.
    Record,
    /// Its items carry their own hints.
    Array,
}

impl SourceType {
    /// A decimal in digits, of no known size.
    pub const DIGITS: Self = Self::Decimal(DecimalType {
        precision: None,
        scale: None,
        base64: false,
    });
    pub const DATE_TEXT: Self = Self::Date {
        days: false,
        is_configured: false,
    };
    pub const EPOCH_DAYS: Self = Self::Date {
        days: true,
        is_configured: false,
    };
    pub const TIMESTAMP_TEXT: Self = Self::timestamp_text(None, ZoneRule::AsWritten);

    pub const fn timestamp_text(precision: Option<Unit>, zone_rule: ZoneRule) -> Self {
        Self::Timestamp(TimestampType {
            count: None,
            precision,
            zone_rule,
            is_configured: false,
        })
    }

    pub const fn epoch(unit: Unit, zone_rule: ZoneRule) -> Self {
        Self::Timestamp(TimestampType {
            count: Some(unit),
            precision: Some(unit),
            zone_rule,
            is_configured: false,
        })
    }

    pub const fn decimal(precision: u32, scale: i32) -> Self {
        Self::Decimal(DecimalType {
            precision: Some(precision),
            scale: Some(scale),
            base64: false,
        })
    }

    /// The same encoding, as the settings give it rather than the source.
    pub fn configured(mut self) -> Self {
        if let Self::Date { is_configured, .. }
        | Self::Timestamp(TimestampType { is_configured, .. }) = &mut self
        {
            *is_configured = true;
        }
        self
    }

    pub fn structure(members: Vec<(String, Self)>) -> Self {
        Self::Struct(StructType::new(members))
    }

    pub fn as_struct(&self) -> Option<&StructType> {
        match self {
            Self::Struct(shape) => Some(shape),
            _ => None,
        }
    }

    pub fn member(&self, name: &str) -> &Self {
        self.as_struct()
            .map_or(&Self::Untyped, |shape| shape.member(name))
    }

    /// The declared members, with their values where `node` has them, and then its other members.
    pub fn members<'s, 'a: 's>(&'s self, node: Node<'a>) -> Vec<(&'s str, &'s Self, Node<'a>)> {
        let mut sent: foldhash::HashMap<&str, Node<'a>> =
            node.children().map(|child| (child.key(), child)).collect();
        let declared = self
            .as_struct()
            .into_iter()
            .flat_map(|shape| &shape.members);
        let mut members: Vec<_> = declared
            .map(|(name, source_type)| {
                (
                    name.as_str(),
                    source_type,
                    sent.remove(name.as_str()).unwrap_or(Node::NULL),
                )
            })
            .collect();
        members.extend(
            node.children()
                .filter_map(|child| Some((child.key(), self.item(), sent.remove(child.key())?))),
        );
        members
    }

    /// The encoding of the items of an array or the values of a map.
    pub fn item(&self) -> &Self {
        match self {
            Self::Array(item) | Self::Map(item) => item,
            _ => &Self::Untyped,
        }
    }

    /// Whether `node` shows nothing that this encoding has not said already, so that no type can grow from it.
    pub fn fully_describes(&self, node: Node<'_>) -> bool {
        match self {
            Self::Untyped => node.is_null() && node.token().hint == TypeHint::None,
            Self::Long => node.int().is_none_or(fits_double),
            Self::Struct(shape) => node.children().enumerate().all(|(index, member)| {
                let is_member = |(name, _): &&(String, Self)| same_text(name, member.key());
                let declared = shape
                    .members
                    .get(index)
                    .filter(is_member)
                    .or_else(|| shape.members.iter().find(is_member));
                declared.is_some_and(|(_, source_type)| source_type.fully_describes(member))
            }),
            Self::Array(item) | Self::Map(item) => {
                node.children().all(|child| item.fully_describes(child))
            }
            _ => node.token().hint == TypeHint::None,
        }
    }

    /// The encoding of this one value.
    #[inline]
    pub fn of(&self, node: Node<'_>) -> &Self {
        match self {
            Self::Untyped => node.token().hint.source_type(),
            Self::Union(branches) => branches
                .get(usize::from(node.token().branch))
                .unwrap_or(&Self::Untyped),
            declared => declared,
        }
    }
}

/// Whether a JDBC type code is NUMERIC or DECIMAL.
pub const fn is_sql_decimal(code: i64) -> bool {
    matches!(code, 2 | 3)
}

impl StructType {
    pub fn new(members: Vec<(String, SourceType)>) -> Arc<Self> {
        Self::named("", members, Vec::new())
    }

    pub fn named(
        name: &str,
        members: Vec<(String, SourceType)>,
        defaults: Vec<(String, serde_json::Value)>,
    ) -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Arc::new(Self {
            id: NEXT.fetch_add(1, Ordering::Relaxed),
            members,
            name: name.to_owned(),
            defaults,
        })
    }

    pub fn member(&self, name: &str) -> &SourceType {
        self.members
            .iter()
            .find(|(known, _)| same_text(known, name))
            .map_or(&SourceType::Untyped, |(_, source_type)| source_type)
    }

    /// As `member`, but at once if the message keeps the declared order.
    #[inline]
    pub fn member_near(&self, name: &str, index: usize) -> &SourceType {
        match self.members.get(index) {
            Some((known, source_type)) if same_text(known, name) => source_type,
            _ => self.member(name),
        }
    }
}

impl TypeHint {
    #[inline]
    pub fn source_type(self) -> &'static SourceType {
        static EPOCH_MILLIS: SourceType = SourceType::epoch(Unit::Millis, ZoneRule::Utc);
        static DATE: SourceType = SourceType::DATE_TEXT;
        static DIGITS: SourceType = SourceType::DIGITS;
        static TIMESTAMP: SourceType = SourceType::TIMESTAMP_TEXT;
        match self {
            Self::None | Self::Record | Self::Array => &SourceType::Untyped,
            Self::Boolean => &SourceType::Boolean,
            Self::Int => &SourceType::Int,
            Self::Long => &SourceType::Long,
            Self::Float => &SourceType::Float,
            Self::Double => &SourceType::Double,
            Self::Text => &SourceType::Text,
            Self::Json => &SourceType::Json,
            Self::Bytes => &SourceType::Bytes(BytesEncoding::Base64),
            Self::Decimal => &DIGITS,
            Self::VariableDecimal => &SourceType::VariableDecimal,
            Self::Date => &DATE,
            Self::Time => &SourceType::Time(None),
            Self::Timestamp => &TIMESTAMP,
            Self::EpochMillis => &EPOCH_MILLIS,
        }
    }
}
