//! Reads the types in the schema that Kafka Connect's JSON converter puts beside each payload.

use super::{connect_primitive, logical_type};
use crate::normalize::source_type::{SourceType, StructType, ZoneRule};
use crate::normalize::syntax::{Node, TokenValue};

pub(crate) fn source_type(schema: Node<'_>, zone_rule: ZoneRule) -> SourceType {
    let parameter = |key: &str| {
        let value = schema.at("parameters").at(key);
        value
            .text()
            .map(str::to_owned)
            .or_else(|| Some(value.int()?.to_string()))
    };
    if let Some(source_type) = logical_type(
        schema.at("name").text().unwrap_or_default(),
        parameter,
        zone_rule,
    ) {
        return source_type;
    }
    let inner = |key| source_type(schema.at(key), zone_rule);
    match schema.at("type").text().unwrap_or_default() {
        "struct" => {
            let member = |field: Node<'_>| {
                (
                    field.at("field").text().unwrap_or_default().to_owned(),
                    source_type(field, zone_rule),
                )
            };
            let fields = schema.at("fields");
            let name = schema.at("name").text().unwrap_or_default();
            let defaults = fields.children().filter_map(name_and_default).collect();
            SourceType::Struct(StructType::named(
                name,
                fields.children().map(member).collect(),
                defaults,
            ))
        }
        "array" => SourceType::Array(Box::new(inner("items"))),
        "map" if schema.at("keys").at("type").text() == Some("string") => {
            SourceType::Map(Box::new(inner("values")))
        }
        // The converter writes a map whose keys are not strings as an array of entries.
        "map" => {
            let entry = vec![
                ("key".to_owned(), inner("keys")),
                ("value".to_owned(), inner("values")),
            ];
            SourceType::Array(Box::new(SourceType::structure(entry)))
        }
        name => connect_primitive(name).unwrap_or(SourceType::Untyped),
    }
}

fn name_and_default(field: Node<'_>) -> Option<(String, serde_json::Value)> {
    let value = match field.at("default").value() {
        TokenValue::Bool(value) => value.into(),
        TokenValue::Text(text) => text.into(),
        TokenValue::Number(digits) => digits.parse().ok()?,
        _ => return None,
    };
    Some((field.at("field").text()?.to_owned(), value))
}
