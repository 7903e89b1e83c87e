//! Writes records, arrays, maps and unions.

use super::{CoerceError, CoerceResult, Coercer, FieldUsage, WRONG_TYPE};
use crate::avro::binary::{put_bytes, put_long};
use crate::normalize::infer::derive;
use crate::normalize::source_type::SourceType;
use crate::normalize::syntax::{Node, TokenValue, same_text};
use crate::table::{Record, Slot};

/// What a null field takes in JSON besides its name.
const AROUND_NAME: &str = r#""":null,"#;

pub(super) fn write_record<'a>(
    coercer: &mut Coercer<'a>,
    node: Node<'a>,
    source_type: &SourceType,
    record: &Record,
) -> CoerceResult {
    let node = match (node.value(), source_type.as_struct()) {
        (TokenValue::Object, _) => node,
        // Connect's JSON writes a map entry whose key is not text as a pair.
        (TokenValue::Array, Some(shape)) if node.children().count() == shape.members.len() => {
            let names = shape
                .members
                .iter()
                .map(|(name, _)| &*coercer.arena.alloc_str(name));
            Node::object(coercer.arena, names.zip(node.children()))
        }
        _ => return Err(WRONG_TYPE),
    };
    coercer.allowance.count_names(
        record
            .fields
            .iter()
            .map(|field| field.name.len() + AROUND_NAME.len())
            .sum(),
    );
    coercer.check_size()?;
    let members = coercer
        .arena
        .alloc_slice_fill_copy(record.fields.len(), None);
    let mut guess = 0;
    for (index, member) in node.children().enumerate() {
        let field = match record.fields.get(guess) {
            Some(field) if same_text(field.source_name(), member.key()) => guess,
            _ => record
                .source_position(member.key())
                .ok_or(CoerceError::DoesNotFit(
                    "the value has a member that the column lacks",
                ))?,
        };
        if members[field].replace((index, member)).is_some() {
            return Err(CoerceError::DoesNotFit("the value has a member twice"));
        }
        guess = field + 1;
    }
    record
        .fields
        .iter()
        .zip(members)
        .try_for_each(|(field, member)| match *member {
            None => coercer.null(&field.slot),
            Some((index, member)) => {
                let source_type = source_type.as_struct().map_or(source_type.item(), |shape| {
                    shape.member_near(member.key(), index)
                });
                coercer.write(member, source_type, &field.slot, FieldUsage::of(field))
            }
        })
}

/// Writes an array if `expected` is `Array`, and a map if it is `Object`.
pub(super) fn write_items<'a>(
    coercer: &mut Coercer<'a>,
    node: Node<'a>,
    expected: TokenValue<'a>,
    source_type: &SourceType,
    item: &Slot,
    usage: FieldUsage,
) -> CoerceResult {
    if node.value() != expected {
        return Err(WRONG_TYPE);
    }
    if let count @ 1.. = node.children().count() {
        put_long(coercer.out, count as i64);
    }
    for child in node.children() {
        if !node.is_array() {
            put_bytes(coercer.out, child.key().as_bytes());
        }
        let source_type = source_type
            .as_struct()
            .map_or(source_type.item(), |shape| shape.member(child.key()));
        coercer.write(child, source_type, item, usage)?;
        coercer.check_size()?;
    }
    coercer.write_long(0)
}

/// Writes the value to the branch of its own type, or else to the first branch that holds it.
pub(super) fn write_union<'a>(
    coercer: &mut Coercer<'a>,
    node: Node<'a>,
    source_type: &SourceType,
    branches: &[Slot],
    usage: FieldUsage,
) -> CoerceResult {
    let own = derive::scalar_type(source_type, node);
    let exact = branches
        .iter()
        .position(|branch| Some(&branch.ty) == own.as_ref());
    let start = coercer.out.len();
    for index in exact.into_iter().chain(0..branches.len()) {
        put_long(coercer.out, index as i64);
        if let done @ (Ok(()) | Err(CoerceError::TooLarge)) =
            coercer.write(node, source_type, &branches[index], usage)
        {
            return done;
        }
        coercer.out.truncate(start);
    }
    Err(CoerceError::DoesNotFit(
        "no branch of the union holds the value",
    ))
}
