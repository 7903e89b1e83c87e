//! JSON Schema, as Confluent's converter and hand-written registry schemas use it.

use serde_json::Value as Json;

use super::{json_parameter, primitive, semantic};
use crate::normalize::limits;
use crate::normalize::source_type::{SourceType, ZoneRule};

pub fn source_type(schema: &Json, zone_rule: ZoneRule) -> SourceType {
    Declarer {
        root: schema,
        zone_rule,
        budget: limits::SCHEMA_TYPES,
    }
    .any(schema, 0)
}

struct Declarer<'a> {
    root: &'a Json,
    zone_rule: ZoneRule,
    budget: usize,
}

impl<'a> Declarer<'a> {
    /// Whatever the schema leaves open stays untyped.
    fn any(&mut self, schema: &'a Json, depth: usize) -> SourceType {
        if depth > 2 * limits::COLUMN_DEPTH || self.budget == 0 {
            return SourceType::Untyped;
        }
        self.budget -= 1;
        if let Some(reference) = schema["$ref"].as_str() {
            let target = reference
                .strip_prefix('#')
                .and_then(|pointer| self.root.pointer(pointer));
            return target.map_or(SourceType::Untyped, |target| self.any(target, depth + 1));
        }
        if let Some(choices) = schema["oneOf"].as_array().or(schema["anyOf"].as_array()) {
            let choice = only(choices.iter().filter(|choice| choice["type"] != "null"));
            return choice.map_or(SourceType::Untyped, |choice| self.any(choice, depth + 1));
        }
        let parameter = |key: &str| json_parameter(schema.get("connect.parameters"), key);
        semantic(
            schema["title"].as_str().unwrap_or_default(),
            parameter,
            self.zone_rule,
        )
        .or_else(|| primitive(schema["connect.type"].as_str()?))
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
                SourceType::Array(Box::new(self.any(&schema["items"], depth)))
            }
            ("object", _) => match schema["properties"].as_object() {
                Some(properties) => {
                    let mut properties: Vec<_> = properties.iter().collect();
                    properties.sort_by_key(|(_, property)| {
                        property["connect.index"].as_u64().unwrap_or(u64::MAX)
                    });
                    let member = |(name, property): (&String, &'a Json)| {
                        (name.clone(), self.any(property, depth))
                    };
                    SourceType::structure(properties.into_iter().map(member).collect())
                }
                None if schema["additionalProperties"].is_object() => {
                    SourceType::Map(Box::new(self.any(&schema["additionalProperties"], depth)))
                }
                None => SourceType::Untyped,
            },
            _ => SourceType::Untyped,
        }
    }
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}
