//! The columns of the simulated table, and how each producer spells their values.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

/// Values by the number of their column. A value is a count of the finest unit that its column can ever have, so a
/// change of type leaves it as it is.
pub type Row = BTreeMap<usize, Option<i64>>;

/// The number of the key's column, `id`.
pub const KEY: usize = 0;

/// The type of a column in the simulated database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Int,
    Text,
    Decimal2,
    Decimal4,
    Millis,
    Micros,
    Boolean,
    Long,
}

/// A column of the simulated table.
#[derive(Clone, Debug)]
pub struct Column {
    /// Counts the columns in the order in which they were made, and outlasts a rename.
    pub number: usize,
    pub name: String,
    pub kind: Kind,
    pub default: Option<i64>,
}

impl Kind {
    pub const FIRST: [Self; 5] = [
        Self::Text,
        Self::Int,
        Self::Decimal2,
        Self::Millis,
        Self::Boolean,
    ];

    pub fn retyped(self) -> Option<Self> {
        match self {
            Self::Int => Some(Self::Text),
            Self::Decimal2 => Some(Self::Decimal4),
            Self::Millis => Some(Self::Micros),
            Self::Boolean => Some(Self::Long),
            Self::Text | Self::Decimal4 | Self::Micros | Self::Long => None,
        }
    }

    /// A random value. It is never zero, which PostgreSQL's connector also declares for a computed default.
    pub fn random(self, rng: &mut Rng) -> i64 {
        let number = rng.i64(1..1_000_000);
        match self {
            Self::Int | Self::Decimal4 | Self::Long => number,
            Self::Text => -number,
            Self::Decimal2 => number * 100,
            Self::Millis => 1_600_000_000_000_000 + number * 1_000,
            Self::Micros => 1_600_000_000_000_000 + number,
            Self::Boolean => 1,
        }
    }

    pub fn text(self, value: i64) -> String {
        let time = |digits: usize| {
            format!(
                "{:.digits$}",
                jiff::Timestamp::from_microsecond(value).unwrap()
            )
        };
        match self {
            Self::Text if value < 0 => format!("text{value}"),
            Self::Int | Self::Text | Self::Boolean | Self::Long => value.to_string(),
            Self::Decimal2 => format!("{}.{:02}", value / 10_000, value % 10_000 / 100),
            Self::Decimal4 => format!("{}.{:04}", value / 10_000, value % 10_000),
            Self::Millis => time(3),
            Self::Micros => time(6),
        }
    }

    pub fn json(self, value: i64) -> String {
        match self {
            Self::Boolean => (value == 1).to_string(),
            Self::Int | Self::Long => self.text(value),
            _ => format!("\"{}\"", self.text(value)),
        }
    }

    pub fn connect_json(self, value: i64) -> String {
        let unscaled = |digits: i64| {
            let bytes = num_bigint::BigInt::from(digits).to_signed_bytes_be();
            format!("\"{}\"", base64_simd::STANDARD.encode_to_string(bytes))
        };
        match self {
            Self::Decimal2 => unscaled(value / 100),
            Self::Decimal4 => unscaled(value),
            Self::Millis => (value / 1_000).to_string(),
            Self::Micros => value.to_string(),
            Self::Int | Self::Text | Self::Boolean | Self::Long => self.json(value),
        }
    }

    pub fn canal_json(self, value: i64) -> String {
        let text = self.text(value);
        format!(
            "\"{}\"",
            text.strip_suffix('Z')
                .map_or(text.clone(), |time| time.replace('T', " "))
        )
    }

    pub fn mysql_type(self) -> &'static str {
        match self {
            Self::Int => "int(11)",
            Self::Text => "text",
            Self::Decimal2 => "decimal(10,2)",
            Self::Decimal4 => "decimal(12,4)",
            Self::Millis => "datetime(3)",
            Self::Micros => "datetime(6)",
            Self::Boolean => "bit(1)",
            Self::Long => "bit(32)",
        }
    }
}

impl Column {
    pub fn connect_field(&self) -> Value {
        let decimal = |precision: &str, scale: &str| {
            let parameters = json!({"scale": scale, "connect.decimal.precision": precision});
            json!({"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": parameters})
        };
        let mut field = match self.kind {
            Kind::Int => json!({"type": "int32"}),
            Kind::Text => json!({"type": "string"}),
            Kind::Decimal2 => decimal("10", "2"),
            Kind::Decimal4 => decimal("12", "4"),
            Kind::Millis => json!({"type": "int64", "name": "io.debezium.time.Timestamp"}),
            Kind::Micros => json!({"type": "int64", "name": "io.debezium.time.MicroTimestamp"}),
            Kind::Boolean => json!({"type": "boolean"}),
            Kind::Long => json!({"type": "int64"}),
        };
        field["field"] = self.name.as_str().into();
        field["optional"] = self.is_nullable().into();
        if let Some(default) = self.default {
            field["default"] = serde_json::from_str(&self.kind.connect_json(default)).unwrap();
        }
        field
    }

    pub fn is_nullable(&self) -> bool {
        self.number != KEY && self.default.is_none()
    }

    pub fn random(&self, rng: &mut Rng) -> Option<i64> {
        let value = if self.kind == Kind::Boolean {
            rng.i64(0..2)
        } else {
            self.kind.random(rng)
        };
        (!self.is_nullable() || rng.u8(..8) > 0).then_some(value)
    }
}

/// A JSON object of the columns for which `value` gives JSON text.
pub fn object(columns: &[Column], value: impl Fn(&Column) -> Option<String>) -> String {
    let members = columns
        .iter()
        .filter_map(|column| Some(format!("\"{}\":{}", column.name, value(column)?)));
    format!("{{{}}}", members.collect::<Vec<_>>().join(","))
}

pub fn cell(row: &Row, column: &Column, spell: fn(Kind, i64) -> String) -> String {
    row[&column.number].map_or_else(|| "null".to_owned(), |value| spell(column.kind, value))
}
