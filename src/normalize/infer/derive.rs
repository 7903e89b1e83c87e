//! Derives the column type that holds a source's scalar values without loss.

use crate::normalize::coerce::number;
use crate::normalize::source_type::{DecimalType, SourceType, TypeHint};
use crate::normalize::syntax::{Node, TokenValue};
use crate::table::{Basis, JdbcTime, MAX_PRECISION, Type, Unit};

/// The type for a value of `source_type`, or for `node` itself if the source declares none.
///
/// It is `None` for a record, an array or a map, and `Type::Null` for a null of no declared type.
pub(crate) fn scalar_type(source_type: &SourceType, node: Node<'_>) -> Option<Type> {
    Some(match source_type {
        SourceType::Untyped if matches!(node.token().hint, TypeHint::Record | TypeHint::Array) => {
            return None;
        }
        SourceType::Untyped => inferred(node.value()),
        SourceType::Boolean => Type::Boolean,
        SourceType::Int => Type::Int,
        SourceType::Long | SourceType::Bits(..64) => Type::Long,
        SourceType::WrappedUnsigned | SourceType::Bits(64) => Type::decimal(20, 0),
        SourceType::Float => Type::Float,
        SourceType::Double => Type::Double,
        SourceType::Bytes(_) | SourceType::Bits(_) => Type::Bytes,
        SourceType::Decimal(decimal) => decimal_type(*decimal).unwrap_or(Type::String),
        SourceType::Date { .. } | SourceType::Jdbc(JdbcTime::Date) => Type::Date,
        SourceType::Timestamp(timestamp) => Type::timestamp(
            timestamp
                .precision
                .unwrap_or(Unit::Micros)
                .clamp(Unit::Millis, Unit::Micros),
        ),
        SourceType::Jdbc(JdbcTime::Timestamp) => Type::timestamp(Unit::Micros),
        SourceType::Text
        | SourceType::Labels { .. }
        | SourceType::Json
        | SourceType::VariableDecimal
        | SourceType::Time(_)
        | SourceType::Jdbc(JdbcTime::Time)
        | SourceType::Duration
        | SourceType::Union(_) => Type::String,
        SourceType::Struct(_) | SourceType::Array(_) | SourceType::Map(_) => return None,
    })
}

/// The type for a value that nothing is declared about.
fn inferred(value: TokenValue<'_>) -> Type {
    match value {
        TokenValue::Null | TokenValue::Unsent => Type::Null,
        TokenValue::Bool(_) => Type::Boolean,
        TokenValue::Int(_) => Type::Long,
        TokenValue::Float(_) | TokenValue::Double(_) => Type::Double,
        TokenValue::Bytes(_) => Type::Bytes,
        TokenValue::Number(digits) if digits.parse::<i64>().is_ok() => Type::Long,
        // An integer past 64 bits is an identifier or an exact amount, even where a double happens to hold it.
        TokenValue::Number(digits)
            if digits
                .bytes()
                .all(|byte| byte.is_ascii_digit() || byte == b'-') =>
        {
            Type::String
        }
        TokenValue::Number(digits) if number::exact_double(digits, Basis::Inferred).is_ok() => {
            Type::Double
        }
        TokenValue::Number(_) | TokenValue::Text(_) | TokenValue::Object | TokenValue::Array => {
            Type::String
        }
    }
}

/// The Avro decimal that holds a source's decimal, if there is one. Oracle has negative scales and scales above the
/// precision, and Avro takes neither, so the precision is raised to cover them.
fn decimal_type(decimal: DecimalType) -> Option<Type> {
    let scale = i64::from(decimal.scale?);
    let precision = decimal
        .precision
        .map_or(MAX_PRECISION.into(), |digits| {
            i64::from(digits) - scale.min(0)
        })
        .max(scale);
    (1..=MAX_PRECISION.into())
        .contains(&precision)
        .then(|| Type::decimal(precision as u8, scale.max(0) as u8))
}
