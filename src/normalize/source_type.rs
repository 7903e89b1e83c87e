//! The types of a source's values, as a schema, a message or the settings declare them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::coerce::number::fits_double;
use super::syntax::{Node, same_text};
use crate::table::{JdbcTime, Unit};

/// What a source's value means, and how it is written.
///
/// Most types can arrive in several forms, such as a JSON number, text or Avro bytes. The value's token says which.
#[derive(Clone, Debug)]
pub(crate) enum SourceType {
    /// Nothing is declared, so the values decide.
    Untyped,
    Boolean,
    Int,
    Long,
    /// A 64-bit unsigned integer that was cast to a signed one.
    WrappedUnsigned,
    Float,
    Double,
    Text,
    /// A MySQL ENUM as the number of its label, counted from 1. With `set`, a MySQL SET as one bit for each label.
    Labels {
        labels: Arc<[String]>,
        set: bool,
    },
    /// Any value, to be kept as JSON text.
    Json,
    Bytes(BytesEncoding),
    /// A bit string in little-endian order, with its number of bits.
    Bits(u32),
    Decimal(DecimalType),
    /// A struct of `scale` and `value`.
    VariableDecimal,
    /// A date as text or as a struct of parts. With `days`, it may also be a count of days since the epoch.
    Date {
        days: bool,
        is_configured: bool,
    },
    /// A time of day as text, as a struct of parts, or as a count of this unit since midnight.
    Time(Option<Unit>),
    Timestamp(TimestampType),
    /// A count of microseconds, or a struct of parts.
    Duration,
    /// A date, a time or a timestamp in epoch milliseconds, as Sqoop writes them.
    Jdbc(JdbcTime),
    Struct(Arc<StructType>),
    Array(Box<SourceType>),
    Map(Box<SourceType>),
    /// An Avro union of several types, in the order of its branches.
    Union(Vec<SourceType>),
}

/// How bytes are written in text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BytesEncoding {
    Base64,
    Hex,
    /// Each character stands for one byte.
    Latin1,
}

/// What a source declares of a decimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DecimalType {
    pub precision: Option<u32>,
    pub scale: Option<i32>,
    /// Whether text holds the unscaled integer in base64, rather than digits.
    pub base64: bool,
}

/// What a source declares of a timestamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TimestampType {
    /// The unit that a number counts. Without one, only text and structs of parts are read.
    pub count: Option<Unit>,
    /// The finest unit that the source can send, if it says.
    pub precision: Option<Unit>,
    pub zone_rule: ZoneRule,
    /// Whether the unit comes from the settings. If so, a time outside the years 1 to 9999 shows that they are wrong.
    pub is_configured: bool,
}

/// Whether a timestamp is an instant or a wall-clock time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ZoneRule {
    /// Text is an instant if it has an offset, else a wall-clock time.
    AsWritten,
    /// A wall-clock time, counted as if it were UTC, or written with a `Z` that means nothing.
    Wall,
    /// An instant, even if text leaves the offset out.
    Utc,
}

/// The declared members of a struct.
#[derive(Debug)]
pub(crate) struct StructType {
    /// A number that no other struct type in the process has, so that a plan can be looked up by it.
    pub id: u64,
    pub members: Vec<(String, SourceType)>,
    /// The name of the schema's record, or empty if it has none.
    pub name: String,
    /// The declared defaults of the members, written as their values would be in a JSON message.
    pub defaults: Vec<(String, serde_json::Value)>,
}

/// A type that a message states beside one value, as OData and MongoDB do. It is used where no schema declares one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TypeHint {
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
    /// A record whose members carry their own hints.
    Record,
    /// An array whose items carry their own hints.
    Array,
}

impl SourceType {
    /// A decimal in digits, of no known size.
    pub(crate) const DIGITS: Self = Self::Decimal(DecimalType {
        precision: None,
        scale: None,
        base64: false,
    });
    pub(crate) const DATE_TEXT: Self = Self::Date {
        days: false,
        is_configured: false,
    };
    pub(crate) const EPOCH_DAYS: Self = Self::Date {
        days: true,
        is_configured: false,
    };
    pub(crate) const TIMESTAMP_TEXT: Self = Self::timestamp_text(None, ZoneRule::AsWritten);

    pub(crate) const fn timestamp_text(precision: Option<Unit>, zone_rule: ZoneRule) -> Self {
        Self::Timestamp(TimestampType {
            count: None,
            precision,
            zone_rule,
            is_configured: false,
        })
    }

    pub(crate) const fn epoch(unit: Unit, zone_rule: ZoneRule) -> Self {
        Self::Timestamp(TimestampType {
            count: Some(unit),
            precision: Some(unit),
            zone_rule,
            is_configured: false,
        })
    }

    pub(crate) const fn decimal(precision: u32, scale: i32) -> Self {
        Self::Decimal(DecimalType {
            precision: Some(precision),
            scale: Some(scale),
            base64: false,
        })
    }

    /// Marks this type as coming from the settings rather than from the source.
    pub(crate) fn configured(mut self) -> Self {
        if let Self::Date { is_configured, .. }
        | Self::Timestamp(TimestampType { is_configured, .. }) = &mut self
        {
            *is_configured = true;
        }
        self
    }

    pub(crate) fn structure(members: Vec<(String, Self)>) -> Self {
        Self::Struct(StructType::new(members))
    }

    pub(crate) fn as_struct(&self) -> Option<&StructType> {
        match self {
            Self::Struct(struct_type) => Some(struct_type),
            _ => None,
        }
    }

    /// The type of a struct's member, which is `Untyped` if it is not declared.
    pub(crate) fn member(&self, name: &str) -> &Self {
        self.as_struct()
            .map_or(&Self::Untyped, |struct_type| struct_type.member(name))
    }

    /// Lists the declared members, each with its value in `node` or with null, and then the other members of `node`.
    pub(crate) fn members<'s, 'a: 's>(
        &'s self,
        node: Node<'a>,
    ) -> Vec<(&'s str, &'s Self, Node<'a>)> {
        let mut sent: foldhash::HashMap<&str, Node<'a>> =
            node.children().map(|child| (child.key(), child)).collect();
        let declared = self
            .as_struct()
            .into_iter()
            .flat_map(|struct_type| &struct_type.members);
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

    /// The type of the items of an array or the values of a map.
    pub(crate) fn item(&self) -> &Self {
        match self {
            Self::Array(item) | Self::Map(item) => item,
            _ => &Self::Untyped,
        }
    }

    /// Whether this type already says all that `node` shows, so that no column can grow because of `node`.
    pub(crate) fn fully_describes(&self, node: Node<'_>) -> bool {
        match self {
            Self::Untyped => node.is_null() && node.token().hint == TypeHint::None,
            Self::Long => node.int().is_none_or(fits_double),
            Self::Struct(struct_type) => node.children().enumerate().all(|(index, member)| {
                let is_member = |(name, _): &&(String, Self)| same_text(name, member.key());
                let declared = struct_type
                    .members
                    .get(index)
                    .filter(is_member)
                    .or_else(|| struct_type.members.iter().find(is_member));
                declared.is_some_and(|(_, source_type)| source_type.fully_describes(member))
            }),
            Self::Array(item) | Self::Map(item) => {
                node.children().all(|child| item.fully_describes(child))
            }
            _ => node.token().hint == TypeHint::None,
        }
    }

    /// The type of this one value: the branch that it takes in a union, or its hint if nothing is declared.
    #[inline]
    pub(crate) fn of(&self, node: Node<'_>) -> &Self {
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
pub(crate) const fn is_sql_decimal(code: i64) -> bool {
    matches!(code, 2 | 3)
}

impl StructType {
    pub(crate) fn new(members: Vec<(String, SourceType)>) -> Arc<Self> {
        Self::named("", members, Vec::new())
    }

    pub(crate) fn named(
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

    pub(crate) fn member(&self, name: &str) -> &SourceType {
        self.members
            .iter()
            .find(|(known, _)| same_text(known, name))
            .map_or(&SourceType::Untyped, |(_, source_type)| source_type)
    }

    /// Does what `member` does, but tries `index` first, because most messages keep the declared order.
    #[inline]
    pub(crate) fn member_near(&self, name: &str, index: usize) -> &SourceType {
        match self.members.get(index) {
            Some((known, source_type)) if same_text(known, name) => source_type,
            _ => self.member(name),
        }
    }
}

impl TypeHint {
    #[inline]
    pub(crate) fn source_type(self) -> &'static SourceType {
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
