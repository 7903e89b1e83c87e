//! The schema that Kafka Connect's JSON converter puts beside each payload.

use super::{primitive, semantic};
use crate::normalize::encoding::{Clock, Encoding, Shape};
use crate::normalize::syntax::{Node, Value};

pub fn encoding(schema: Node<'_>, clock: Clock) -> Encoding {
    let parameter = |key: &str| {
        let value = schema.at("parameters").at(key);
        value
            .text()
            .map(str::to_owned)
            .or_else(|| Some(value.int()?.to_string()))
    };
    if let Some(encoding) = semantic(
        schema.at("name").text().unwrap_or_default(),
        parameter,
        clock,
    ) {
        return encoding;
    }
    let inner = |key| encoding(schema.at(key), clock);
    match schema.at("type").text().unwrap_or_default() {
        "struct" => {
            let member = |field: Node<'_>| {
                (
                    field.at("field").text().unwrap_or_default().to_owned(),
                    encoding(field, clock),
                )
            };
            let fields = schema.at("fields");
            let name = schema.at("name").text().unwrap_or_default();
            let defaults = fields.children().filter_map(default).collect();
            Encoding::Struct(Shape::named(
                name,
                fields.children().map(member).collect(),
                defaults,
            ))
        }
        "array" => Encoding::Array(Box::new(inner("items"))),
        "map" if schema.at("keys").at("type").text() == Some("string") => {
            Encoding::Map(Box::new(inner("values")))
        }
        "map" => {
            let entry = vec![
                ("key".to_owned(), inner("keys")),
                ("value".to_owned(), inner("values")),
            ];
            Encoding::Array(Box::new(Encoding::structure(entry)))
        }
        name => primitive(name).unwrap_or(Encoding::Untyped),
    }
}

fn default(field: Node<'_>) -> Option<(String, serde_json::Value)> {
    let value = match field.at("default").value() {
        Value::Bool(value) => value.into(),
        Value::Text(text) => text.into(),
        Value::Number(digits) => digits.parse().ok()?,
        _ => return None,
    };
    Some((field.at("field").text()?.to_owned(), value))
}
