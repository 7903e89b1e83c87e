//! Finds the names of entity sets in context URLs, and the keys of entities in their ids.

use std::borrow::Cow;

use bumpalo::Bump;

use crate::normalize::source_type::TypeHint;
use crate::normalize::syntax::{Node, TokenValue};

/// Finds the entity set in a context URL. In `$metadata#Customers(1)/Orders(Id,Total)/$entity` it is `Orders`.
pub(crate) fn set_in_context(url: &str) -> Option<&str> {
    let path = &url[memchr::memchr(b'#', url.as_bytes())? + 1..];
    let mut set = None;
    let mut depth = 0;
    // Where the current segment starts, as long as it can still be the name of a set.
    let mut start = Some(0);
    let mut is_quoted = false;
    for (at, byte) in path.bytes().chain(*b"/").enumerate() {
        match byte {
            b'\'' if depth > 0 => is_quoted = !is_quoted,
            _ if is_quoted => {}
            b'(' | b'/' if depth == 0 => {
                let name = start.map(|start| &path[start..at]);
                set = name
                    .filter(|name| !matches!(*name, "" | "Collection"))
                    .or(set);
                if byte == b'/' {
                    start = Some(at + 1);
                } else {
                    start = None;
                    depth = 1;
                }
            }
            // v3 appends `&$select=..`.
            b'&' if depth == 0 => return start.map(|start| &path[start..at]).or(set),
            b'(' => depth += 1,
            b')' if depth > 0 => depth -= 1,
            b'$' | b'.' | b'@' => start = None,
            _ => {}
        }
    }
    set
}

/// The id of an entity, which is usually a URL such as `https://host/service/Parts(7)`.
#[derive(Clone, Copy)]
pub(crate) struct EntityId<'a> {
    pub text: &'a str,
    pub set: Option<&'a str>,
    key: IdKey<'a>,
}

/// The part of an id that holds the key.
#[derive(Clone, Copy)]
enum IdKey<'a> {
    /// What stands in the parentheses of `Parts(7)`.
    Predicate(&'a str),
    /// The end of `Parts/7`, or a whole id as Dataverse writes it: a bare value, without quotes or a type's suffix.
    Segment(&'a str),
}

impl<'a> EntityId<'a> {
    pub(crate) fn parse(arena: &'a Bump, id: &'a str) -> Self {
        let decode =
            |encoded: &'a str| match percent_encoding::percent_decode_str(encoded).decode_utf8() {
                Ok(Cow::Owned(text)) => &*arena.alloc_str(&text),
                _ => encoded,
            };
        let id = id.trim_ascii();
        let text = if memchr::memchr(b'%', id.as_bytes()).is_some() {
            decode(id)
        } else {
            id
        };
        Self::with_predicate(text).unwrap_or_else(|| Self {
            text,
            set: None,
            key: IdKey::Segment(match id.rsplit_once('/') {
                Some((_, last)) => decode(last),
                // A URN names no key.
                None if id.contains(':') => "",
                None => text,
            }),
        })
    }

    fn with_predicate(text: &'a str) -> Option<Self> {
        let close = text
            .strip_suffix(')')
            .or_else(|| text.strip_suffix(")'"))?
            .len();
        let mut is_quoted = false;
        let open = text[..close].bytes().rposition(|byte| {
            is_quoted ^= byte == b'\'';
            byte == b'(' && !is_quoted
        });
        let (path, predicate) = text[..close].split_at(open?);
        let before = path.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_' || c == '.');
        let set = (before.is_empty() || before.ends_with('/')).then(|| &path[before.len()..])?;
        Some(Self {
            text,
            set: Some(set).filter(|set| !set.is_empty()),
            key: IdKey::Predicate(&predicate[1..]),
        })
    }

    /// Returns the key's properties as an object. An id with one unnamed value needs `names` to hold exactly one name
    /// for it.
    pub(crate) fn key(self, arena: &'a Bump, names: &[&'a str]) -> Option<Node<'a>> {
        let predicate = match (self.key, names) {
            (IdKey::Predicate(predicate), _) => predicate,
            (IdKey::Segment(text), [name]) if !text.is_empty() => {
                let is_integer = text
                    .parse()
                    .is_ok_and(|int: i64| itoa::Buffer::new().format(int) == text);
                let value = if is_integer {
                    TokenValue::Number(text)
                } else {
                    TokenValue::Text(text)
                };
                return Some(Node::object(
                    arena,
                    [(*name, Node::scalar(arena, value, TypeHint::None))],
                ));
            }
            (IdKey::Segment(_), _) => return None,
        };
        let mut is_quoted = false;
        let parts = predicate.split(|c| {
            is_quoted ^= c == '\'';
            c == ',' && !is_quoted
        });
        let mut key = bumpalo::collections::Vec::new_in(arena);
        for part in parts {
            let named = part
                .split_once('=')
                .filter(|(name, _)| !name.contains('\''));
            let property = match (named, names) {
                (Some((name, value)), _) => (name.trim_ascii(), literal(arena, value.trim_ascii())),
                (None, [name]) if key.is_empty() && !part.is_empty() => {
                    (*name, literal(arena, part))
                }
                (None, _) => return None,
            };
            key.push(property);
        }
        Some(Node::object(arena, key))
    }
}

/// Reads a literal of a URL, such as `'O''Neil'`, `7L` or `datetime'2024-03-01T00:00'`.
fn literal<'a>(arena: &'a Bump, text: &'a str) -> Node<'a> {
    if let Some((prefix, quoted)) = text
        .strip_suffix('\'')
        .and_then(|text| text.split_once('\''))
    {
        let inner = if quoted.contains("''") {
            arena.alloc_str(&quoted.replace("''", "'"))
        } else {
            quoted
        };
        let hex = || {
            crate::normalize::coerce::decode_hex(arena, inner)
                .map_or(TokenValue::Text(inner), TokenValue::Bytes)
        };
        return match prefix {
            "datetime" | "datetimeoffset" => {
                Node::scalar(arena, TokenValue::Text(inner), TypeHint::Timestamp)
            }
            "time" => Node::scalar(arena, TokenValue::Text(inner), TypeHint::Time),
            "binary" | "X" => Node::scalar(arena, hex(), TypeHint::Bytes),
            _ => Node::scalar(arena, TokenValue::Text(inner), TypeHint::None),
        };
    }
    let digits = text
        .strip_suffix(['L', 'l', 'M', 'm', 'D', 'd', 'F', 'f'])
        .unwrap_or(text);
    let unsigned = digits.strip_prefix('-').unwrap_or(digits);
    let is_number = unsigned
        .bytes()
        .all(|byte| byte.is_ascii_digit() || byte == b'.')
        && unsigned.parse::<f64>().is_ok();
    let value = match text {
        "true" | "false" => TokenValue::Bool(text == "true"),
        "null" => TokenValue::Null,
        _ if is_number => TokenValue::Number(digits),
        _ => TokenValue::Text(text),
    };
    Node::scalar(arena, value, TypeHint::None)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_set_is_the_last_plain_segment() {
        for (fragment, set) in [
            ("Orders", Some("Orders")),
            (
                "Customers(1)/Orders(Id,Lines/Sku,Ship(City))/$entity",
                Some("Orders"),
            ),
            ("Customers('a)/b')/Orders/Shop.Rush/$delta", Some("Orders")),
            ("Orders/@Element", Some("Orders")),
            ("Orders/@Element&$select=Id,Ship/City", Some("Orders")),
            ("Orders&$select=Id", Some("Orders")),
            ("Collection(Shop.Order)", None),
        ] {
            assert_eq!(super::set_in_context(&format!("$metadata#{fragment}")), set);
        }
    }
}
