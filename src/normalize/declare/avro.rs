//! What an Avro schema says of its values: logical types, Connect's type names, and Sqoop's `sqlType`.

use super::{json_parameter, semantic};
use crate::avro::schema::{AvroField, AvroKind, AvroSchema, AvroType, number};
use crate::normalize::limits;
use crate::normalize::source_type::{
    BytesEncoding, DecimalType, SourceType, StructType, ZoneRule, is_sql_decimal,
};
use crate::table::{JdbcTime, Type};

/// `clock` is for timestamps that Avro calls instants: CDC producers put wall-clock times in them.
pub fn source_type(schema: &AvroSchema, zone_rule: ZoneRule) -> SourceType {
    Declarer {
        schema,
        zone_rule,
        open: Vec::new(),
        budget: limits::SCHEMA_TYPES,
    }
    .any(schema.root)
}

struct Declarer<'a> {
    schema: &'a AvroSchema,
    zone_rule: ZoneRule,
    open: Vec<usize>,
    budget: usize,
}

impl Declarer<'_> {
    fn any(&mut self, index: usize) -> SourceType {
        // Hive has no recursive types, so the recursion becomes JSON text.
        if self.open.contains(&index) || self.open.len() > limits::DEPTH || self.budget == 0 {
            return SourceType::Json;
        }
        self.budget -= 1;
        self.open.push(index);
        let avro = &self.schema.types[index];
        let source_type = self.annotated(avro).unwrap_or_else(|| self.plain(index));
        self.open.pop();
        source_type
    }

    fn annotated(&self, avro: &AvroType) -> Option<SourceType> {
        let parameter = |key: &str| json_parameter(avro.attributes.get("connect.parameters"), key);
        let name = avro.text("connect.name").unwrap_or(&avro.name);
        match semantic(name, parameter, self.zone_rule) {
            // The converter writes a precision of 64 where it knows none, so its parameters count first.
            Some(SourceType::Decimal(DecimalType { scale: None, .. })) | None => {}
            known => return known,
        }
        if let (Some("decimal"), AvroKind::Bytes | AvroKind::Fixed(_)) =
            (avro.text("logicalType"), &avro.kind)
        {
            let precision = avro
                .number("precision")
                .and_then(|digits| u32::try_from(digits).ok());
            let scale = i32::try_from(avro.number("scale").unwrap_or(0)).ok();
            return Some(SourceType::Decimal(DecimalType {
                precision,
                scale,
                base64: true,
            }));
        }
        Some(match Type::from_logical_time(avro)? {
            Type::Time(unit) => SourceType::Time(Some(unit)),
            Type::Timestamp { unit, local } => SourceType::epoch(
                unit,
                if local {
                    ZoneRule::Wall
                } else {
                    self.zone_rule
                },
            ),
            _ => SourceType::EPOCH_DAYS,
        })
    }

    fn plain(&mut self, index: usize) -> SourceType {
        match &self.schema.types[index].kind {
            AvroKind::Null => SourceType::Untyped,
            AvroKind::Boolean => SourceType::Boolean,
            AvroKind::Int => SourceType::Int,
            AvroKind::Long => SourceType::Long,
            AvroKind::Float => SourceType::Float,
            AvroKind::Double => SourceType::Double,
            AvroKind::Bytes | AvroKind::Fixed(_) => SourceType::Bytes(BytesEncoding::Base64),
            AvroKind::String | AvroKind::Enum(_) => SourceType::Text,
            AvroKind::Record(fields) => {
                let members = fields
                    .iter()
                    .map(|field| (field.source_name.clone(), self.field(field)))
                    .collect();
                let defaults = fields
                    .iter()
                    .filter_map(|it| Some((it.source_name.clone(), self.default(it)?)));
                SourceType::Struct(StructType::named(
                    &self.schema.types[index].name,
                    members,
                    defaults.collect(),
                ))
            }
            AvroKind::Array(item) => SourceType::Array(Box::new(self.any(*item))),
            AvroKind::Map(value) => SourceType::Map(Box::new(self.any(*value))),
            AvroKind::Union(branches) => match self.schema.value_branches(index)[..] {
                [] => SourceType::Untyped,
                [only] => self.any(only),
                _ => SourceType::Union(branches.iter().map(|&branch| self.any(branch)).collect()),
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
        if !matches!(ty.kind, AvroKind::Bytes | AvroKind::Fixed(_)) {
            return Some(value.clone());
        }
        let bytes: Vec<u8> = value
            .as_str()?
            .chars()
            .map(|c| u8::try_from(c).ok())
            .collect::<Option<_>>()?;
        Some(base64_simd::STANDARD.encode_to_string(bytes).into())
    }

    fn field(&mut self, field: &AvroField) -> SourceType {
        let sql_type = field.attributes.get("sqlType").and_then(number);
        match (self.any(field.ty), sql_type) {
            (SourceType::Long, Some(code)) => {
                JdbcTime::from_sql_type(code).map_or(SourceType::Long, SourceType::Jdbc)
            }
            (SourceType::Text, Some(code)) if is_sql_decimal(code) => SourceType::DIGITS,
            (source_type, _) => source_type,
        }
    }
}
