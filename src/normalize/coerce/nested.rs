//! Records, arrays, maps and unions.

use super::{Coerced, Coercer, Fault, Usage, WRONG_TYPE};
use crate::avro::binary::{put_bytes, put_long};
use crate::normalize::infer::derive;
use crate::normalize::source_type::SourceType;
use crate::normalize::syntax::{Node, TokenValue, same_text};
use crate::table::{Record, Slot};

/// What a field takes in JSON besides its name, if it is empty.
const AROUND_NAME: &str = r#""":null,"#;

impl<'a> Coercer<'a> {
    pub(super) fn record(
        &mut self,
        node: Node<'a>,
        source_type: &SourceType,
        record: &Record,
    ) -> Coerced {
        let node = match (node.value(), source_type.as_struct()) {
            (TokenValue::Object, _) => node,
            // Connect's JSON writes a map entry whose key is not text as a pair.
            (TokenValue::Array, Some(shape)) if node.children().count() == shape.members.len() => {
                let names = shape
                    .members
                    .iter()
                    .map(|(name, _)| &*self.arena.alloc_str(name));
                Node::object(self.arena, names.zip(node.children()))
            }
            _ => return Err(WRONG_TYPE),
        };
        self.allowance.count_names(
            record
                .fields
                .iter()
                .map(|field| field.name.len() + AROUND_NAME.len())
                .sum(),
        );
        self.check_size()?;
        let members = self.arena.alloc_slice_fill_copy(record.fields.len(), None);
        let mut guess = 0;
        for (index, member) in node.children().enumerate() {
            let field = match record.fields.get(guess) {
                Some(field) if same_text(field.source_name(), member.key()) => guess,
                _ => record.source_position(member.key()).ok_or(Fault::Misfit(
                    "the value has a member that the column lacks",
                ))?,
            };
            if members[field].replace((index, member)).is_some() {
                return Err(Fault::Misfit("the value has a member twice"));
            }
            guess = field + 1;
        }
        record
            .fields
            .iter()
            .zip(members)
            .try_for_each(|(field, member)| match *member {
                None => self.null(&field.slot),
                Some((index, member)) => {
                    let source_type = source_type.as_struct().map_or(source_type.item(), |shape| {
                        shape.member_near(member.key(), index)
                    });
                    self.write(member, source_type, &field.slot, Usage::of(field))
                }
            })
    }

    /// An array, or a map if `carrier` is an object.
    pub(super) fn items(
        &mut self,
        node: Node<'a>,
        carrier: TokenValue<'a>,
        source_type: &SourceType,
        item: &Slot,
        usage: Usage,
    ) -> Coerced {
        if node.value() != carrier {
            return Err(WRONG_TYPE);
        }
        if let count @ 1.. = node.children().count() {
            put_long(self.out, count as i64);
        }
        for child in node.children() {
            if !node.is_array() {
                put_bytes(self.out, child.key().as_bytes());
            }
            let source_type = source_type
                .as_struct()
                .map_or(source_type.item(), |shape| shape.member(child.key()));
            self.write(child, source_type, item, usage)?;
            self.check_size()?;
        }
        self.long(0)
    }

    /// The branch of the value's own type, else the first that holds it.
    pub(super) fn union(
        &mut self,
        node: Node<'a>,
        source_type: &SourceType,
        branches: &[Slot],
        usage: Usage,
    ) -> Coerced {
        let own = derive::scalar_type(source_type, node);
        let exact = branches
            .iter()
            .position(|branch| Some(&branch.ty) == own.as_ref());
        let start = self.out.len();
        for index in exact.into_iter().chain(0..branches.len()) {
            put_long(self.out, index as i64);
            if let done @ (Ok(()) | Err(Fault::TooLarge)) =
                self.write(node, source_type, &branches[index], usage)
            {
                return done;
            }
            self.out.truncate(start);
        }
        Err(Fault::Misfit("no branch of the union holds the value"))
    }
}
