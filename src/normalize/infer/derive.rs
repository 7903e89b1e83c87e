//! The column type that holds a source's values without loss.

use crate::normalize::coerce::number;
use crate::normalize::encoding::{Decimal, Encoding, Hint};
use crate::normalize::syntax::{Node, Value};
use crate::table::{Basis, JdbcTime, MAX_PRECISION, Type, Unit};

/// `None` for a record, an array or a map; `Type::Null` while nothing says.
pub fn scalar_type(encoding: &Encoding, node: Node<'_>) -> Option<Type> {
    Some(match encoding {
        Encoding::Untyped if matches!(node.token().hint, Hint::Record | Hint::Array) => {
            return None;
        }
        Encoding::Untyped => inferred(node.value()),
        Encoding::Boolean => Type::Boolean,
        Encoding::Int => Type::Int,
        Encoding::Long | Encoding::Bits(..64) => Type::Long,
        Encoding::WrappedUnsigned | Encoding::Bits(64) => Type::decimal(20, 0),
        Encoding::Float => Type::Float,
        Encoding::Double => Type::Double,
        Encoding::Bytes(_) | Encoding::Bits(_) => Type::Bytes,
        Encoding::Decimal(decimal) => decimal_type(*decimal).unwrap_or(Type::String),
        Encoding::Date { .. } | Encoding::Jdbc(JdbcTime::Date) => Type::Date,
        Encoding::Timestamp(timestamp) => Type::timestamp(
            timestamp
                .precision
                .unwrap_or(Unit::Micros)
                .clamp(Unit::Millis, Unit::Micros),
        ),
        Encoding::Jdbc(JdbcTime::Timestamp) => Type::timestamp(Unit::Micros),
        Encoding::Text
        | Encoding::Labels { .. }
        | Encoding::Json
        | Encoding::VariableDecimal
        | Encoding::Time(_)
        | Encoding::Jdbc(JdbcTime::Time)
        | Encoding::Duration
        | Encoding::Union(_) => Type::String,
        Encoding::Struct(_) | Encoding::Array(_) | Encoding::Map(_) => return None,
    })
}

fn inferred(value: Value<'_>) -> Type {
    match value {
        Value::Null | Value::Unsent => Type::Null,
        Value::Bool(_) => Type::Boolean,
        Value::Int(_) => Type::Long,
        Value::Float(_) | Value::Double(_) => Type::Double,
        Value::Bytes(_) => Type::Bytes,
        Value::Number(digits) if digits.parse::<i64>().is_ok() => Type::Long,
        // An integer past 64 bits is an identifier or an exact amount, even where a double happens to hold it.
        Value::Number(digits)
            if digits
                .bytes()
                .all(|byte| byte.is_ascii_digit() || byte == b'-') =>
        {
            Type::String
        }
        Value::Number(digits) if number::exact_double(digits, Basis::Inferred).is_ok() => {
            Type::Double
        }
        Value::Number(_) | Value::Text(_) | Value::Object | Value::Array => Type::String,
    }
}

/// Avro takes neither a negative scale nor one above the precision; Oracle has both.
fn decimal_type(decimal: Decimal) -> Option<Type> {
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
