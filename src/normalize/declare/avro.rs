//! Reads the types in an Avro schema, with its logical types, Connect's type names and Sqoop's `sqlType`.

use super::{json_parameter, logical_type};
use crate::avro::schema::{AvroField, AvroKind, AvroSchema, AvroType, number};
use crate::normalize::limits;
use crate::normalize::source_type::{
    BytesEncoding, DecimalType, SourceType, StructType, ZoneRule, is_sql_decimal,
};
use crate::table::{JdbcTime, Type};

/// `zone_rule` applies to the timestamps that Avro calls instants, because CDC producers put wall-clock times in them.
pub(crate) fn source_type(schema: &AvroSchema, zone_rule: ZoneRule) -> SourceType {
    AvroTypeMapper {
        schema,
        zone_rule,
        enclosing: Vec::new(),
        types_left: limits::SCHEMA_TYPES,
    }
    .map_type(schema.root)
}

/// One walk over the types of a schema.
struct AvroTypeMapper<'a> {
    schema: &'a AvroSchema,
    zone_rule: ZoneRule,
    /// The types around the current one, which show when a type contains itself.
    enclosing: Vec<usize>,
    /// How many more types may be visited. A small schema can use its named types exponentially often.
    types_left: usize,
}

impl AvroTypeMapper<'_> {
    fn map_type(&mut self, index: usize) -> SourceType {
        // Hive has no recursive types, so the recursion becomes JSON text.
        if self.enclosing.contains(&index)
            || self.enclosing.len() > limits::DEPTH
            || self.types_left == 0
        {
            return SourceType::Json;
        }
        self.types_left -= 1;
        self.enclosing.push(index);
        let avro = &self.schema.types[index];
        let source_type = self.annotated(avro).unwrap_or_else(|| self.plain(index));
        self.enclosing.pop();
        source_type
    }

    /// The type that the attributes of `avro` give it, if they give one.
    fn annotated(&self, avro: &AvroType) -> Option<SourceType> {
        let parameter = |key: &str| json_parameter(avro.attributes.get("connect.parameters"), key);
        let name = avro.text("connect.name").unwrap_or(&avro.name);
        match logical_type(name, parameter, self.zone_rule) {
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
                let defaults = fields.iter().filter_map(|field| {
                    Some((field.source_name.clone(), self.default_value(field)?))
                });
                SourceType::Struct(StructType::named(
                    &self.schema.types[index].name,
                    members,
                    defaults.collect(),
                ))
            }
            AvroKind::Array(item) => SourceType::Array(Box::new(self.map_type(*item))),
            AvroKind::Map(value) => SourceType::Map(Box::new(self.map_type(*value))),
            AvroKind::Union(branches) => match self.schema.value_branches(index)[..] {
                [] => SourceType::Untyped,
                [only] => self.map_type(only),
                _ => SourceType::Union(
                    branches
                        .iter()
                        .map(|&branch| self.map_type(branch))
                        .collect(),
                ),
            },
        }
    }

    /// The default of a field, as a JSON message would have it. Avro writes bytes with one character for each, and JSON
    /// messages have base64.
    fn default_value(&self, field: &AvroField) -> Option<serde_json::Value> {
        let ty = &self.schema.types[*self.schema.value_branches(field.ty).first()?];
        let value = field
            .attributes
            .get("default")
            .filter(|value| !value.is_null())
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
        match (self.map_type(field.ty), sql_type) {
            (SourceType::Long, Some(code)) => {
                JdbcTime::from_sql_type(code).map_or(SourceType::Long, SourceType::Jdbc)
            }
            (SourceType::Text, Some(code)) if is_sql_decimal(code) => SourceType::DIGITS,
            (source_type, _) => source_type,
        }
    }
}
