//! What an Avro schema says of its values: logical types, Connect's type names, and Sqoop's `sqlType`.

use super::{json_parameter, semantic};
use crate::avro::schema::{AvroField, AvroSchema, AvroType, Kind, number};
use crate::normalize::encoding::{Clock, Decimal, Encoding, Radix, Shape, is_sql_decimal};
use crate::normalize::limits;
use crate::table::{JdbcTime, Type};

/// `clock` is for timestamps that Avro calls instants: CDC producers put wall-clock times in them.
pub fn encoding(schema: &AvroSchema, clock: Clock) -> Encoding {
    Declarer {
        schema,
        clock,
        open: Vec::new(),
        budget: limits::SCHEMA_TYPES,
    }
    .any(schema.root)
}

struct Declarer<'a> {
    schema: &'a AvroSchema,
    clock: Clock,
    open: Vec<usize>,
    budget: usize,
}

impl Declarer<'_> {
    fn any(&mut self, index: usize) -> Encoding {
        // Hive has no recursive types, so the recursion becomes JSON text.
        if self.open.contains(&index) || self.open.len() > limits::DEPTH || self.budget == 0 {
            return Encoding::Json;
        }
        self.budget -= 1;
        self.open.push(index);
        let avro = &self.schema.types[index];
        let encoding = self.annotated(avro).unwrap_or_else(|| self.plain(index));
        self.open.pop();
        encoding
    }

    fn annotated(&self, avro: &AvroType) -> Option<Encoding> {
        let parameter = |key: &str| json_parameter(avro.attributes.get("connect.parameters"), key);
        let name = avro.text("connect.name").unwrap_or(&avro.name);
        match semantic(name, parameter, self.clock) {
            // The converter writes a precision of 64 where it knows none, so its parameters count first.
            Some(Encoding::Decimal(Decimal { scale: None, .. })) | None => {}
            known => return known,
        }
        if let (Some("decimal"), Kind::Bytes | Kind::Fixed(_)) =
            (avro.text("logicalType"), &avro.kind)
        {
            let precision = avro
                .number("precision")
                .and_then(|digits| u32::try_from(digits).ok());
            let scale = i32::try_from(avro.number("scale").unwrap_or(0)).ok();
            return Some(Encoding::Decimal(Decimal {
                precision,
                scale,
                base64: true,
            }));
        }
        Some(match Type::from_logical_time(avro)? {
            Type::Time(unit) => Encoding::Time(Some(unit)),
            Type::Timestamp { unit, local } => {
                Encoding::epoch(unit, if local { Clock::Wall } else { self.clock })
            }
            _ => Encoding::EPOCH_DAYS,
        })
    }

    fn plain(&mut self, index: usize) -> Encoding {
        match &self.schema.types[index].kind {
            Kind::Null => Encoding::Untyped,
            Kind::Boolean => Encoding::Boolean,
            Kind::Int => Encoding::Int,
            Kind::Long => Encoding::Long,
            Kind::Float => Encoding::Float,
            Kind::Double => Encoding::Double,
            Kind::Bytes | Kind::Fixed(_) => Encoding::Bytes(Radix::Base64),
            Kind::String | Kind::Enum(_) => Encoding::Text,
            Kind::Record(fields) => {
                let members = fields
                    .iter()
                    .map(|field| (field.source_name.clone(), self.field(field)))
                    .collect();
                let defaults = fields
                    .iter()
                    .filter_map(|it| Some((it.source_name.clone(), self.default(it)?)));
                Encoding::Struct(Shape::named(
                    &self.schema.types[index].name,
                    members,
                    defaults.collect(),
                ))
            }
            Kind::Array(item) => Encoding::Array(Box::new(self.any(*item))),
            Kind::Map(value) => Encoding::Map(Box::new(self.any(*value))),
            Kind::Union(branches) => match self.schema.value_branches(index)[..] {
                [] => Encoding::Untyped,
                [only] => self.any(only),
                _ => Encoding::Union(branches.iter().map(|&branch| self.any(branch)).collect()),
            },
        }
    }

    /// Avro spells the default of bytes with one character a byte, where JSON values have base64.
    fn default(&self, field: &AvroField) -> Option<serde_json::Value> {
        let ty = &self.schema.types[*self.schema.value_branches(field.ty).first()?];
        let value = field
            .attributes
            .get("default")
            .filter(|it| !it.is_null())
            .or(ty.attributes.get("connect.default"))?;
        if !matches!(ty.kind, Kind::Bytes | Kind::Fixed(_)) {
            return Some(value.clone());
        }
        let bytes: Vec<u8> = value
            .as_str()?
            .chars()
            .map(|c| u8::try_from(c).ok())
            .collect::<Option<_>>()?;
        Some(base64_simd::STANDARD.encode_to_string(bytes).into())
    }

    fn field(&mut self, field: &AvroField) -> Encoding {
        let sql_type = field.attributes.get("sqlType").and_then(number);
        match (self.any(field.ty), sql_type) {
            (Encoding::Long, Some(code)) => {
                JdbcTime::from_sql_type(code).map_or(Encoding::Long, Encoding::Jdbc)
            }
            (Encoding::Text, Some(code)) if is_sql_decimal(code) => Encoding::DIGITS,
            (encoding, _) => encoding,
        }
    }
}
