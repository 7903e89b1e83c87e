//! Entity sets and keys, out of context URLs and entity ids.

use std::borrow::Cow;

use bumpalo::Bump;

use crate::normalize::encoding::Hint;
use crate::normalize::syntax::{Node, Value};

/// `Orders` of `$metadata#Customers(1)/Orders(Id,Total)/$entity`.
pub fn set_in_context(url: &str) -> Option<&str> {
    let mut depth = 0;
    let segments = url.split_once('#')?.1.split(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == '/' && depth == 0
    });
    let names = segments.filter_map(|segment| segment.split('(').next());
    names.filter(|name| !name.is_empty() && !name.contains(['$', '.']) && *name != "Collection").last()
}

#[derive(Clone, Copy)]
pub struct Id<'a> {
    pub text: &'a str,
    pub set: Option<&'a str>,
    /// What stands in the parentheses, or the last segment of `Parts/7`.
    predicate: &'a str,
}

impl<'a> Id<'a> {
    pub fn parse(arena: &'a Bump, id: &'a str) -> Self {
        let text = match percent_encoding::percent_decode_str(id.trim_ascii()).decode_utf8() {
            Ok(Cow::Borrowed(text)) => text,
            Ok(Cow::Owned(text)) => arena.alloc_str(&text),
            Err(_) => id,
        };
        let Some(close) = text.rfind(')').filter(|&close| !text[close..].contains('/')) else {
            let predicate = text.rsplit_once('/').map_or("", |(_, last)| last);
            return Self { text, set: None, predicate };
        };
        let mut is_quoted = false;
        let open = text[..close].bytes().rposition(|byte| {
            is_quoted ^= byte == b'\'';
            byte == b'(' && !is_quoted
        });
        let Some(open) = open else { return Self { text, set: None, predicate: "" } };
        let set = text[..open].rsplit('/').next().filter(|set| !set.is_empty());
        Self { text, set, predicate: &text[open + 1..close] }
    }

    /// The key's properties. A lone value needs `names` to have its name.
    pub fn key(self, arena: &'a Bump, names: &[&'a str]) -> Option<Node<'a>> {
        let mut is_quoted = false;
        let parts = self.predicate.split(|c| {
            is_quoted ^= c == '\'';
            c == ',' && !is_quoted
        });
        let mut key = bumpalo::collections::Vec::new_in(arena);
        for part in parts {
            key.push(match (part.split_once('=').filter(|(name, _)| !name.contains('\'')), names) {
                (Some((name, value)), _) => (name.trim_ascii(), literal(arena, value.trim_ascii())),
                (None, [name]) if key.is_empty() && !part.is_empty() => (*name, literal(arena, part)),
                (None, _) => return None,
            });
        }
        Some(Node::object(arena, key))
    }
}

/// `'O''Neil'`, `7L`, `datetime'2024-03-01T00:00'` and the like.
fn literal<'a>(arena: &'a Bump, text: &'a str) -> Node<'a> {
    if let Some((prefix, quoted)) = text.strip_suffix('\'').and_then(|text| text.split_once('\'')) {
        let inner = if quoted.contains("''") { arena.alloc_str(&quoted.replace("''", "'")) } else { quoted };
        let hex = || crate::normalize::coerce::decode_hex(arena, inner).map_or(Value::Text(inner), Value::Bytes);
        return match prefix {
            "datetime" | "datetimeoffset" => Node::scalar(arena, Value::Text(inner), Hint::Timestamp),
            "time" => Node::scalar(arena, Value::Text(inner), Hint::Time),
            "binary" | "X" => Node::scalar(arena, hex(), Hint::Bytes),
            _ => Node::scalar(arena, Value::Text(inner), Hint::None),
        };
    }
    let digits = text.strip_suffix(['L', 'l', 'M', 'm', 'D', 'd', 'F', 'f']).unwrap_or(text);
    let unsigned = digits.strip_prefix('-').unwrap_or(digits);
    let is_number =
        unsigned.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') && unsigned.parse::<f64>().is_ok();
    let value = match text {
        "true" | "false" => Value::Bool(text == "true"),
        "null" => Value::Null,
        _ if is_number => Value::Number(digits),
        _ => Value::Text(text),
    };
    Node::scalar(arena, value, Hint::None)
}
