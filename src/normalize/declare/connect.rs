//! The schema that Kafka Connect's JSON converter puts beside each payload.

use super::{primitive, semantic};
use crate::normalize::encoding::{Clock, Encoding};
use crate::normalize::syntax::Node;

pub fn encoding(schema: Node<'_>, clock: Clock) -> Encoding {
    let parameter = |key: &str| {
        let value = schema.at("parameters").at(key);
        value.text().map(str::to_owned).or_else(|| Some(value.int()?.to_string()))
    };
    if let Some(encoding) = semantic(schema.at("name").text().unwrap_or_default(), parameter, clock) {
        return encoding;
    }
    let inner = |key| encoding(schema.at(key), clock);
    match schema.at("type").text().unwrap_or_default() {
        "struct" => {
            let member =
                |field: Node<'_>| (field.at("field").text().unwrap_or_default().to_owned(), encoding(field, clock));
            Encoding::structure(schema.at("fields").children().map(member).collect())
        }
        "array" => Encoding::Array(Box::new(inner("items"))),
        "map" if schema.at("keys").at("type").text() == Some("string") => Encoding::Map(Box::new(inner("values"))),
        "map" => {
            let entry = vec![("key".to_owned(), inner("keys")), ("value".to_owned(), inner("values"))];
            Encoding::Array(Box::new(Encoding::structure(entry)))
        }
        name => primitive(name).unwrap_or(Encoding::Untyped),
    }
}
