//! Turns the schemas that come with messages into a [`SourceType`]. There is one module for each kind of schema.
//!
//! This file has the type names of Kafka Connect and Debezium, which several kinds of schema carry.

pub(crate) mod avro;
pub(crate) mod connect;
pub(crate) mod json_schema;
pub(crate) mod mysql;

use super::source_type::{DecimalType, SourceType, ZoneRule};
use crate::table::Unit;

/// The type that a Kafka Connect or Debezium type name stands for, whichever converter carried that name.
///
/// `connect_zone_rule` applies to Connect's own `Timestamp`, which is an instant unless a CDC producer wrote it.
fn logical_type(
    name: &str,
    parameter: impl Fn(&str) -> Option<String>,
    connect_zone_rule: ZoneRule,
) -> Option<SourceType> {
    let number = |key| parameter(key)?.parse::<i32>().ok();
    let short = [
        "org.apache.kafka.connect.data.",
        "io.debezium.time.",
        "io.debezium.data.",
    ]
    .into_iter()
    .find_map(|package| name.strip_prefix(package));
    let Some(short) = short else {
        // With `bigint.unsigned.handling.mode=long`, 2^64-1 arrives as -1.
        let is_unsigned = parameter("__debezium.source.column.type")?
            .to_ascii_uppercase()
            .starts_with("BIGINT UNSIGNED");
        return is_unsigned.then_some(SourceType::WrappedUnsigned);
    };
    Some(match short {
        "Decimal" => SourceType::Decimal(DecimalType {
            precision: number("connect.decimal.precision")
                .and_then(|digits| u32::try_from(digits).ok())
                .filter(|&digits| digits > 0),
            scale: number("scale"),
            base64: true,
        }),
        "VariableScaleDecimal" => SourceType::VariableDecimal,
        "Bits" => SourceType::Bits(number("length").map_or(u32::MAX, |length| length as u32)),
        "Date" => SourceType::EPOCH_DAYS,
        "IsoDate" | "StructuredDate" => SourceType::DATE_TEXT,
        "Time" => SourceType::Time(Some(Unit::Millis)),
        "MicroTime" => SourceType::Time(Some(Unit::Micros)),
        "NanoTime" => SourceType::Time(Some(Unit::Nanos)),
        "IsoTime" | "StructuredTime" => SourceType::Time(None),
        "Timestamp" if name.starts_with("org.") => {
            SourceType::epoch(Unit::Millis, connect_zone_rule)
        }
        "Timestamp" => SourceType::epoch(Unit::Millis, ZoneRule::Wall),
        "MicroTimestamp" => SourceType::epoch(Unit::Micros, ZoneRule::Wall),
        "NanoTimestamp" => SourceType::epoch(Unit::Nanos, ZoneRule::Wall),
        "IsoTimestamp" => SourceType::timestamp_text(None, ZoneRule::Wall),
        "ZonedTimestamp" | "StructuredTimestamp" | "StructuredZonedTimestamp" => {
            SourceType::TIMESTAMP_TEXT
        }
        "MicroDuration" | "StructuredDuration" => SourceType::Duration,
        _ => return None,
    })
}

/// Reads a parameter from `connect.parameters`, where the Avro and JSON Schema converters put them.
fn json_parameter(parameters: Option<&serde_json::Value>, key: &str) -> Option<String> {
    let value = parameters?.get(key)?;
    Some(
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned),
    )
}

/// The type that one of Connect's primitive type names stands for.
fn connect_primitive(name: &str) -> Option<SourceType> {
    Some(match name {
        "int8" | "int16" | "int32" => SourceType::Int,
        "int64" => SourceType::Long,
        "float" | "float32" => SourceType::Float,
        "double" | "float64" => SourceType::Double,
        "boolean" => SourceType::Boolean,
        "string" => SourceType::Text,
        "bytes" => SourceType::Bytes(super::source_type::BytesEncoding::Base64),
        _ => return None,
    })
}
