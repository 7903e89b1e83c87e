//! YugabyteDB's connectors send each column as a cell, `{"value": 7, "set": true}`, and null for one that a change
//! left alone. The cells are known by their form, because one of those connectors calls itself `postgresql`.

use bumpalo::Bump;

use crate::normalize::change::Op;
use crate::normalize::envelope::shapes::{Derivation, DerivedShapes};
use crate::normalize::source_type::SourceType;
use crate::normalize::syntax::{Node, TokenValue};

#[inline]
pub fn has_cells(image: Node<'_>) -> bool {
    let mut sent = image.children().filter(|member| !member.is_null());
    sent.next().is_some_and(is_cell) && sent.all(|member| is_cell(member) || is_added(member))
}

#[inline]
fn is_cell(node: Node<'_>) -> bool {
    node.as_object().is_some()
        && matches!(node.at("set").value(), TokenValue::Bool(_))
        && node
            .children()
            .all(|member| matches!(member.key(), "value" | "set"))
}

/// What the flattening transform adds to a row.
fn is_added(member: Node<'_>) -> bool {
    member.key().starts_with("__")
}

/// The image with each cell's value in its place.
pub fn values<'a>(arena: &'a Bump, image: Node<'a>, op: Op) -> Node<'a> {
    // A new row has no earlier value that could have been left alone.
    let unset = if matches!(op, Op::Insert | Op::Snapshot) {
        Node::NULL
    } else {
        Node::UNSENT
    };
    image.amend(arena, |_, member| match member.at("set").value() {
        TokenValue::Bool(true) => Some(member.at("value")),
        _ if is_added(member) => None,
        _ => Some(unset),
    })
}

/// What `declared` says of the values in its cells.
pub fn source_type(declared: &SourceType, shapes: &DerivedShapes) -> SourceType {
    let is_cell = |member: &SourceType| matches!(member.member("set"), SourceType::Boolean);
    let Some(shape) = declared
        .as_struct()
        .filter(|shape| shape.members.iter().any(|(_, member)| is_cell(member)))
    else {
        return declared.clone();
    };
    shapes.get(Derivation::WithoutCells(shape.id), || {
        let value = |cell: &SourceType| {
            if is_cell(cell) {
                cell.member("value")
            } else {
                cell
            }
            .clone()
        };
        shape
            .members
            .iter()
            .map(|(name, cell)| (name.clone(), value(cell)))
            .collect()
    })
}
