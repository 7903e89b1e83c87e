//! Takes the values out of YugabyteDB's cells.
//!
//! Its connectors send each column as a cell, `{"value": 7, "set": true}`, and send null for a column that the change
//! left alone. Cells are recognized by their form, because one of those connectors calls itself `postgresql`.

use bumpalo::Bump;

use crate::normalize::change::Op;
use crate::normalize::envelope::derived_types::{Derivation, DerivedTypes};
use crate::normalize::source_type::SourceType;
use crate::normalize::syntax::{Node, TokenValue};

#[inline]
pub(crate) fn has_cells(image: Node<'_>) -> bool {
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

/// Whether the flattening transform has added this member to the row.
fn is_added(member: Node<'_>) -> bool {
    member.key().starts_with("__")
}

/// Returns `image` with each cell replaced by its value.
pub(crate) fn values<'a>(arena: &'a Bump, image: Node<'a>, op: Op) -> Node<'a> {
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

/// Returns `declared` with the type of each cell replaced by the type of its value.
pub(crate) fn source_type(declared: &SourceType, derived_types: &DerivedTypes) -> SourceType {
    let is_cell = |member: &SourceType| matches!(member.member("set"), SourceType::Boolean);
    let Some(struct_type) = declared.as_struct().filter(|struct_type| {
        struct_type
            .members
            .iter()
            .any(|(_, member)| is_cell(member))
    }) else {
        return declared.clone();
    };
    derived_types.get(Derivation::WithoutCells(struct_type.id), || {
        let value = |cell: &SourceType| {
            if is_cell(cell) {
                cell.member("value").clone()
            } else {
                cell.clone()
            }
        };
        struct_type
            .members
            .iter()
            .map(|(name, cell)| (name.clone(), value(cell)))
            .collect()
    })
}
