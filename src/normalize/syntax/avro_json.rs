//! Turns Avro's JSON encoding, which console consumers print, into plain JSON.
//!
//! In that encoding each value of a union stands in an object under the name of its type, as in `{"string": "a"}`.
//! Bytes are text in which each character stands for one byte.

use bumpalo::Bump;

use super::tape::{Node, Tape, TokenValue};
use crate::normalize::coerce::decode_latin1;
use crate::normalize::source_type::TypeHint;

/// Whether `node` is a scalar under the name of a type that can have that value.
#[inline]
pub(crate) fn wraps_scalar(node: Node<'_>) -> bool {
    node.size() == 2 && only_member(node).and_then(scalar_hint).is_some()
}

/// Whether `node` is a record under its full name.
#[inline]
pub(crate) fn wraps_record(node: Node<'_>) -> bool {
    only_member(node).is_some_and(|inner| inner.as_object().is_some() && is_type_name(inner.key()))
}

/// Copies `root` without the objects that only name a type. Those names become hints.
#[cold]
pub(crate) fn unwrap<'a>(arena: &'a Bump, root: Node<'a>) -> Node<'a> {
    let mut tape = Tape::new(arena, root.size());
    copy(arena, &mut tape, "", root, TypeHint::None);
    tape.finish()
}

#[inline]
fn only_member(node: Node<'_>) -> Option<Node<'_>> {
    node.as_object()?
        .children()
        .next()
        .filter(|first| first.size() + 1 == node.size())
}

/// No Avro field has a dot in its name, so a name with one is a type's. GoldenGate's record `columns` may have no
/// namespace.
fn is_type_name(name: &str) -> bool {
    name.contains('.') || name == "columns"
}

fn scalar_hint(inner: Node<'_>) -> Option<TypeHint> {
    Some(match (inner.key(), inner.value()) {
        ("string", TokenValue::Text(_)) => TypeHint::Text,
        ("boolean", TokenValue::Bool(_)) => TypeHint::Boolean,
        ("int", TokenValue::Number(_)) => TypeHint::Int,
        ("long", TokenValue::Number(_)) => TypeHint::Long,
        ("float", TokenValue::Number(_) | TokenValue::Text(_)) => TypeHint::Float,
        ("double", TokenValue::Number(_) | TokenValue::Text(_)) => TypeHint::Double,
        ("bytes", TokenValue::Text(_)) => TypeHint::Bytes,
        _ => return None,
    })
}

/// Returns the value that `node` wraps, or `node` itself if it is no wrapper.
fn branch(node: Node<'_>) -> (Node<'_>, TypeHint) {
    let Some(inner) = only_member(node) else {
        return (node, TypeHint::None);
    };
    match (inner.key(), inner.value()) {
        _ if let Some(hint) = scalar_hint(inner) => (inner, hint),
        ("array", TokenValue::Array) | ("map", TokenValue::Object) => (inner, TypeHint::None),
        // A record, an enum or a fixed stands under its own name.
        (name, TokenValue::Object | TokenValue::Text(_)) if is_type_name(name) => {
            (inner, TypeHint::None)
        }
        _ => (node, TypeHint::None),
    }
}

fn copy<'a>(arena: &'a Bump, tape: &mut Tape<'a>, key: &'a str, node: Node<'a>, hint: TypeHint) {
    match node.value() {
        TokenValue::Text(text) if hint == TypeHint::Bytes => {
            tape.push_hinted(
                key,
                decode_latin1(arena, text).map_or(TokenValue::Text(text), TokenValue::Bytes),
                hint,
            );
        }
        container @ (TokenValue::Object | TokenValue::Array) => {
            // Bytes outside a union look like text, but two of Debezium's records are known to hold some.
            let is_decimal = node.size() == 3
                && node.at("scale").int().is_some()
                && node.at("value").text().is_some();
            let is_geometry = node.get("srid").is_some();
            let own_hint = if is_decimal {
                TypeHint::VariableDecimal
            } else {
                TypeHint::None
            };
            let opened = tape.open(key, container, own_hint);
            for child in node.children() {
                let (value, hint) = match child.key() {
                    "value" if is_decimal => (child, TypeHint::Bytes),
                    "wkb" if is_geometry && child.text().is_some() => (child, TypeHint::Bytes),
                    _ => branch(child),
                };
                copy(arena, tape, child.key(), value, hint);
            }
            tape.close(opened);
        }
        scalar => tape.push_hinted(key, scalar, hint),
    }
}
