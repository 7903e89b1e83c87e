//! Encodings out of the schemas that travel with messages.

pub mod avro;
pub mod connect;
pub mod json_schema;
pub mod mysql;

use super::encoding::{Clock, Decimal, Encoding};
use crate::table::Unit;

/// What a Kafka Connect or Debezium type name says, whichever converter carried it.
/// `connect_clock` is for Connect's own `Timestamp`, which is an instant unless a CDC producer wrote it.
fn semantic(
    name: &str,
    parameter: impl Fn(&str) -> Option<String>,
    connect_clock: Clock,
) -> Option<Encoding> {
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
        return is_unsigned.then_some(Encoding::WrappedUnsigned);
    };
    Some(match short {
        "Decimal" => Encoding::Decimal(Decimal {
            precision: number("connect.decimal.precision")
                .and_then(|digits| u32::try_from(digits).ok())
                .filter(|&digits| digits > 0),
            scale: number("scale"),
            base64: true,
        }),
        "VariableScaleDecimal" => Encoding::VariableDecimal,
        "Bits" => Encoding::Bits(number("length").map_or(u32::MAX, |length| length as u32)),
        "Date" => Encoding::EPOCH_DAYS,
        "IsoDate" | "StructuredDate" => Encoding::DATE_TEXT,
        "Time" => Encoding::Time(Some(Unit::Millis)),
        "MicroTime" => Encoding::Time(Some(Unit::Micros)),
        "NanoTime" => Encoding::Time(Some(Unit::Nanos)),
        "IsoTime" | "StructuredTime" => Encoding::Time(None),
        "Timestamp" if name.starts_with("org.") => Encoding::epoch(Unit::Millis, connect_clock),
        "Timestamp" => Encoding::epoch(Unit::Millis, Clock::Wall),
        "MicroTimestamp" => Encoding::epoch(Unit::Micros, Clock::Wall),
        "NanoTimestamp" => Encoding::epoch(Unit::Nanos, Clock::Wall),
        "IsoTimestamp" => Encoding::timestamp_text(None, Clock::Wall),
        "ZonedTimestamp" | "StructuredTimestamp" | "StructuredZonedTimestamp" => {
            Encoding::TIMESTAMP_TEXT
        }
        "MicroDuration" | "StructuredDuration" => Encoding::Duration,
        _ => return None,
    })
}

/// A parameter out of `connect.parameters`, where the Avro and JSON Schema converters put them.
fn json_parameter(parameters: Option<&serde_json::Value>, key: &str) -> Option<String> {
    let value = parameters?.get(key)?;
    Some(
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned),
    )
}

/// The encoding of one of Connect's primitive types.
fn primitive(name: &str) -> Option<Encoding> {
    Some(match name {
        "int8" | "int16" | "int32" => Encoding::Int,
        "int64" => Encoding::Long,
        "float" | "float32" => Encoding::Float,
        "double" | "float64" => Encoding::Double,
        "boolean" => Encoding::Boolean,
        "string" => Encoding::Text,
        "bytes" => Encoding::Bytes(super::encoding::Radix::Base64),
        _ => return None,
    })
}
