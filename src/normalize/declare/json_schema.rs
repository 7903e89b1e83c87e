//! Reads the types in a JSON Schema, as Confluent's converter and the authors of registry schemas write them.

use serde_json::Value as Json;

use super::{connect_primitive, json_parameter, logical_type};
use crate::normalize::limits;
use crate::normalize::source_type::{SourceType, ZoneRule};

pub(crate) fn source_type(schema: &Json, zone_rule: ZoneRule) -> SourceType {
    JsonSchemaMapper {
        root: schema,
        zone_rule,
        types_left: limits::SCHEMA_TYPES,
    }
    .map_type(schema, 0)
}

/// One walk over the types of a schema.
struct JsonSchemaMapper<'a> {
    root: &'a Json,
    zone_rule: ZoneRule,
    /// How many more types may be visited. A small schema can use its references exponentially often.
    types_left: usize,
}

impl<'a> JsonSchemaMapper<'a> {
    /// Whatever the schema leaves open stays untyped.
    fn map_type(&mut self, schema: &'a Json, depth: usize) -> SourceType {
        if depth > 2 * limits::COLUMN_DEPTH || self.types_left == 0 {
            return SourceType::Untyped;
        }
        self.types_left -= 1;
        if let Some(reference) = schema["$ref"].as_str() {
            let target = reference
                .strip_prefix('#')
                .and_then(|pointer| self.root.pointer(pointer));
            return target.map_or(SourceType::Untyped, |target| {
                self.map_type(target, depth + 1)
            });
        }
        if let Some(choices) = schema["oneOf"].as_array().or(schema["anyOf"].as_array()) {
            let choice = only(choices.iter().filter(|choice| choice["type"] != "null"));
            return choice.map_or(SourceType::Untyped, |choice| {
                self.map_type(choice, depth + 1)
            });
        }
        let parameter = |key: &str| json_parameter(schema.get("connect.parameters"), key);
        logical_type(
            schema["title"].as_str().unwrap_or_default(),
            parameter,
            self.zone_rule,
        )
        .or_else(|| connect_primitive(schema["connect.type"].as_str()?))
        .unwrap_or_else(|| self.plain(schema, depth + 1))
    }

    fn plain(&mut self, schema: &'a Json, depth: usize) -> SourceType {
        let name = match &schema["type"] {
            Json::Array(names) => {
                only(names.iter().filter(|name| *name != "null")).and_then(Json::as_str)
            }
            name => name.as_str(),
        };
        match (name.unwrap_or_default(), schema["format"].as_str()) {
            ("string", Some("date-time")) => SourceType::TIMESTAMP_TEXT,
            ("string", Some("date")) => SourceType::DATE_TEXT,
            ("string", _) => SourceType::Text,
            ("boolean", _) => SourceType::Boolean,
            ("integer", _) => SourceType::Long,
            ("array", _) if schema["items"].is_object() => {
                SourceType::Array(Box::new(self.map_type(&schema["items"], depth)))
            }
            ("object", _) => match schema["properties"].as_object() {
                Some(properties) => {
                    let mut properties: Vec<_> = properties.iter().collect();
                    properties.sort_by_key(|(_, property)| {
                        property["connect.index"].as_u64().unwrap_or(u64::MAX)
                    });
                    let member = |(name, property): (&String, &'a Json)| {
                        (name.clone(), self.map_type(property, depth))
                    };
                    SourceType::structure(properties.into_iter().map(member).collect())
                }
                None if schema["additionalProperties"].is_object() => SourceType::Map(Box::new(
                    self.map_type(&schema["additionalProperties"], depth),
                )),
                None => SourceType::Untyped,
            },
            _ => SourceType::Untyped,
        }
    }
}

/// Returns the item, if there is exactly one.
fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}
