//! Matches the members of a source's rows to the fields of a table.
//!
//! That is worked out once for each declared row type and version of the table, as a [`RowPlan`]. Each row then costs
//! one comparison of names for each member, as long as its members come in the same order as before.

use bumpalo::Bump;
use foldhash::HashMap;

use super::column_lists::{self, defaults};
use super::target::{ColumnTarget, FieldIndex, TargetFinder};
use crate::normalize::Rules;
use crate::normalize::change::RowChange;
use crate::normalize::coerce::FieldUsage;
use crate::normalize::source_type::{SourceType, TypeHint};
use crate::normalize::syntax::{Node, TokenValue, same_text};
use crate::table::{Meta, Table};

/// Says which member of a source's row goes to which field of a table. It is made once for each declared type of row
/// and each version of the table.
pub(crate) struct RowPlan {
    /// Every member that such rows have been seen to have.
    members: Vec<PlannedMember>,
    by_name: HashMap<Box<str>, usize>,
    /// The member that came first in the previous row. The next row most likely has the same order.
    first: usize,
    /// One entry for each of the table's source fields.
    pub fields: Vec<PlannedField>,
    /// The indexes of every field of the key's columns.
    pub key: Vec<usize>,
    /// The `meta_version` of each row, if the table has that column.
    pub version: Option<i64>,
    /// The index in the table's history of the list of columns that these rows declare.
    list: Option<usize>,
    /// A row with a stamp below this moves that list back, and so must take the slow path.
    pub list_moves_below: i64,
}

/// What the plan knows of one member of the source's rows.
struct PlannedMember {
    name: Box<str>,
    /// The field that it goes to, or `None` if it is dropped or belongs to the envelope.
    field_index: Option<usize>,
    source_type: SourceType,
    /// A bit for each type hint that the field is known to hold. A value with another hint takes the slow path.
    checked_hints: u32,
    /// The member that came after this one last time, which is tried first.
    next: usize,
}

/// What the plan knows of one field of the table.
pub(crate) struct PlannedField {
    pub usage: FieldUsage,
    /// Whether the settings drop the field's source column or send it elsewhere. It is then null, and never missing.
    pub is_retired: bool,
    /// The other fields of the same column, if it has had successors.
    pub siblings: Vec<usize>,
    /// The bytes to write if these rows are older than the column, and the source added it with a default.
    pub default: Option<Vec<u8>>,
}

/// The member of one row that goes to a field.
#[derive(Clone, Copy)]
pub(crate) struct BoundMember<'a> {
    pub node: Node<'a>,
    member: usize,
}

/// Why a row does not fit its plan.
pub(crate) enum BindError<'a> {
    /// The row has a name or a type hint that the table has not been checked against.
    Unchecked,
    /// Two members go to one field, and this is the name of the second.
    Twice(&'a str),
}

impl RowPlan {
    pub(crate) fn new(table: &Table, rules: &Rules, change: &RowChange<'_, '_>) -> Self {
        let record = &table.schema.record;
        let fields = table.schema.source_fields();
        let key = table
            .key
            .iter()
            .filter_map(|name| record.index_of(name))
            .flat_map(|index| record.fields_of(index));
        let list = column_lists::find(table, rules, change);
        let list_moves_below =
            list.and_then(|list_index| table.history.column_lists[list_index].moves_back_below());
        let mut plan = Self {
            members: Vec::new(),
            by_name: HashMap::default(),
            first: 0,
            fields: Vec::new(),
            key: key.collect(),
            version: table
                .schema
                .meta_index(Meta::Version)
                .map(|_| table.schema.version()),
            list,
            list_moves_below: list_moves_below.unwrap_or(i64::MIN),
        };
        let field_index = FieldIndex::new(record);
        let finder = TargetFinder::new(table, rules, list).with_index(&field_index);
        // Whether the source's column that a field was made for still goes to that field's column.
        let is_own = |index: usize| {
            let name = fields[index].source_name();
            let target = finder.find(name, &[], change.source_type.member(name)).0;
            matches!(target, ColumnTarget::Field(found) if record.is_same_column(found, index))
        };
        let is_own: Vec<bool> = (0..fields.len()).map(is_own).collect();
        for (index, (field, default)) in fields
            .iter()
            .zip(defaults::for_older_rows(table, list, rules.as_of))
            .enumerate()
        {
            let mut siblings = if field_index.stands_alone(field) {
                vec![index]
            } else {
                record.fields_of(index)
            };
            let is_retired =
                !siblings.iter().any(|&it| is_own[it]) && !rules.gives_name(field.first_name());
            siblings.retain(|&sibling| sibling != index);
            plan.fields.push(PlannedField {
                usage: FieldUsage::of(field),
                is_retired,
                siblings,
                default,
            });
            if is_own[index] {
                plan.add_member(finder, rules, change, field.source_name(), &[]);
            }
        }
        plan
    }

    /// Whether a row has a value or a true null for the column that field `index` belongs to.
    #[inline]
    pub(crate) fn is_sent(&self, values: &[Option<BoundMember<'_>>], index: usize) -> bool {
        let has = |index: usize| {
            values[index].is_some_and(|bound| bound.node.value() != TokenValue::Unsent)
        };
        has(index)
            || self.fields[index]
                .siblings
                .iter()
                .any(|&sibling| has(sibling))
    }

    /// Records that `table` needs no growth for this change's names and hints.
    pub(crate) fn accept(&mut self, table: &Table, rules: &Rules, change: &RowChange<'_, '_>) {
        let names: Vec<&str> = change.image.children().map(Node::key).collect();
        let finder = TargetFinder::new(table, rules, self.list);
        for node in change.image.children() {
            let member = self.add_member(finder, rules, change, node.key(), &names);
            self.members[member].checked_hints |= hint_bit(node.token().hint);
        }
    }

    /// The index of the member `name`, which is added to the plan if it is new. `names` are all the members of its row.
    fn add_member(
        &mut self,
        finder: TargetFinder<'_>,
        rules: &Rules,
        change: &RowChange<'_, '_>,
        name: &str,
        names: &[&str],
    ) -> usize {
        if let Some(&known) = self.by_name.get(name) {
            return known;
        }
        let (found, rule) = finder.find(name, names, change.source_type.member(name));
        let field_index = match found {
            ColumnTarget::Field(index) if !(change.dialect.hides)(name) => Some(index),
            _ => None,
        };
        let configured = rule.and_then(|rule| rules.columns[rule].from.as_ref());
        let source_type = configured
            .unwrap_or_else(|| change.source_type.member(name))
            .clone();
        let next = self.members.len() + 1;
        self.members.push(PlannedMember {
            name: name.into(),
            field_index,
            source_type,
            checked_hints: hint_bit(TypeHint::None),
            next,
        });
        self.by_name.insert(name.into(), self.members.len() - 1);
        self.members.len() - 1
    }

    /// Whether the plan should be made anew to free memory. Its members pile up if a source keeps inventing spellings.
    pub(crate) fn is_overgrown(&self) -> bool {
        self.members.len() > 4 * self.fields.len() + 64
    }

    /// For each field of the table, the member of the row `image` that goes to it.
    #[inline]
    pub(crate) fn bind<'a>(
        &mut self,
        arena: &'a Bump,
        image: Node<'a>,
    ) -> Result<&'a mut [Option<BoundMember<'a>>], BindError<'a>> {
        let values = arena.alloc_slice_fill_copy(self.fields.len(), None);
        let mut previous = None;
        let mut guess = self.first;
        for node in image.children() {
            let (index, member) = match self.members.get(guess) {
                Some(member) if same_text(&member.name, node.key()) => (guess, member),
                _ => self
                    .look_up(previous, node.key())
                    .ok_or(BindError::Unchecked)?,
            };
            previous = Some(index);
            guess = member.next;
            let Some(field_index) = member.field_index else {
                continue;
            };
            if member.checked_hints & hint_bit(node.token().hint) == 0 {
                return Err(BindError::Unchecked);
            }
            if values[field_index]
                .replace(BoundMember {
                    node,
                    member: index,
                })
                .is_some()
            {
                return Err(BindError::Twice(node.key()));
            }
        }
        Ok(values)
    }

    /// Finds a member that did not come where it was expected, and expects it there from now on.
    #[inline(never)]
    fn look_up(&mut self, previous: Option<usize>, name: &str) -> Option<(usize, &PlannedMember)> {
        let index = *self.by_name.get(name)?;
        match previous {
            Some(previous) => self.members[previous].next = index,
            None => self.first = index,
        }
        Some((index, &self.members[index]))
    }

    /// The member that goes to one field in another row of the same source, such as the old values of an update.
    pub(crate) fn find<'a>(&self, image: Node<'a>, field_index: usize) -> Option<BoundMember<'a>> {
        image.children().find_map(|node| {
            let member = *self.by_name.get(node.key())?;
            (self.members[member].field_index == Some(field_index))
                .then_some(BoundMember { node, member })
        })
    }

    #[inline]
    pub(crate) fn source_type(&self, bound: BoundMember<'_>) -> &SourceType {
        &self.members[bound.member].source_type
    }
}

#[inline]
const fn hint_bit(hint: TypeHint) -> u32 {
    1 << hint as u32
}
