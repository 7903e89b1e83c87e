//! Binds a source's members to a table's columns, once for each shape and table version.

use bumpalo::Bump;
use foldhash::HashMap;

use super::target::{Target, Targets};
use super::{declarations, defaults};
use crate::normalize::Rules;
use crate::normalize::change::RowChange;
use crate::normalize::coerce::Usage;
use crate::normalize::source_type::{SourceType, TypeHint};
use crate::normalize::syntax::{Node, TokenValue, same_text};
use crate::table::{Meta, Table};

pub struct Plan {
    members: Vec<Member>,
    by_name: HashMap<Box<str>, usize>,
    /// The member that came first in the previous row. The next row most likely has the same order.
    first: usize,
    pub columns: Vec<Column>,
    /// Every field of the key's columns.
    pub key: Vec<usize>,
    /// The `meta_version` of each row, if the table has that column.
    pub version: Option<i64>,
    /// The place of this shape's list of columns among the table's.
    list: Option<usize>,
    /// A row with a lower stamp moves that list back.
    pub list_moves_below: i64,
}

struct Member {
    name: Box<str>,
    /// `None` for what is dropped or belongs to the envelope.
    column: Option<usize>,
    source_type: SourceType,
    /// A bit for each hint that the column has been checked against.
    checked_hints: u32,
    /// The member that last came after this one.
    next: usize,
}

pub struct Column {
    pub usage: Usage,
    /// The settings drop its source or send it elsewhere, so it is null and never missing.
    pub is_retired: bool,
    /// The other fields of the same column, if it has had successors.
    pub siblings: Vec<usize>,
    /// The value for rows of this shape, if the source added the column later with a default.
    pub default: Option<Vec<u8>>,
}

/// The member that a row has for a column.
#[derive(Clone, Copy)]
pub struct Bound<'a> {
    pub node: Node<'a>,
    member: usize,
}

pub enum Unbound<'a> {
    /// The table has not been checked against a name or a hint.
    Unchecked,
    Twice(&'a str),
}

impl Plan {
    pub fn new(table: &Table, rules: &Rules, change: &RowChange<'_, '_>) -> Self {
        let (record, fields) = (&table.schema.record, table.schema.source_fields());
        let key = table
            .key
            .iter()
            .filter_map(|name| record.index_of(name))
            .flat_map(|index| record.fields_of(index));
        let list = declarations::find(table, rules, change);
        let list_moves_below =
            list.and_then(|place| table.history.declarations[place].moves_back_below());
        let mut plan = Self {
            members: Vec::new(),
            by_name: HashMap::default(),
            first: 0,
            columns: Vec::new(),
            key: key.collect(),
            version: table
                .schema
                .meta_index(Meta::Version)
                .map(|_| table.schema.version()),
            list,
            list_moves_below: list_moves_below.unwrap_or(i64::MIN),
        };
        let targets = plan.targets(table, rules);
        let is_own = |index: usize| {
            let name = fields[index].source_name();
            let target = targets.find(name, &[], change.source_type.member(name)).0;
            matches!(target, Target::Field(found) if record.first_of(found) == record.first_of(index))
        };
        let is_own: Vec<bool> = (0..fields.len()).map(is_own).collect();
        let has_successors = fields.iter().any(|field| field.is_successor());
        for (index, (field, default)) in fields
            .iter()
            .zip(defaults::for_older_rows(table, list, rules.as_of))
            .enumerate()
        {
            let mut siblings = if has_successors {
                record.fields_of(index)
            } else {
                vec![index]
            };
            let is_retired =
                !siblings.iter().any(|&it| is_own[it]) && !rules.gives_name(field.first_name());
            siblings.retain(|&sibling| sibling != index);
            plan.columns.push(Column {
                usage: Usage::of(field),
                is_retired,
                siblings,
                default,
            });
            if is_own[index] {
                plan.member(table, rules, change, field.source_name(), &[]);
            }
        }
        plan
    }

    fn targets<'t>(&self, table: &'t Table, rules: &'t Rules) -> Targets<'t> {
        Targets {
            table,
            rules,
            declaration: self.list.map(|place| &table.history.declarations[place]),
        }
    }

    /// Whether a row has a value or a true null for the column that field `index` belongs to.
    #[inline]
    pub fn is_sent(&self, cells: &[Option<Bound<'_>>], index: usize) -> bool {
        let has = |index: usize| {
            cells[index].is_some_and(|bound| bound.node.value() != TokenValue::Unsent)
        };
        has(index)
            || self.columns[index]
                .siblings
                .iter()
                .any(|&sibling| has(sibling))
    }

    /// Records that `table` needs no growth for this change's names and hints.
    pub fn accept(&mut self, table: &Table, rules: &Rules, change: &RowChange<'_, '_>) {
        let names: Vec<&str> = change.image.children().map(Node::key).collect();
        for node in change.image.children() {
            let member = self.member(table, rules, change, node.key(), &names);
            self.members[member].checked_hints |= hint_bit(node.token().hint);
        }
    }

    fn member(
        &mut self,
        table: &Table,
        rules: &Rules,
        change: &RowChange<'_, '_>,
        name: &str,
        names: &[&str],
    ) -> usize {
        if let Some(&known) = self.by_name.get(name) {
            return known;
        }
        let (found, rule) =
            self.targets(table, rules)
                .find(name, names, change.source_type.member(name));
        let column = match found {
            Target::Field(index) if !(change.dialect.hides)(name) => Some(index),
            _ => None,
        };
        let configured = rule.and_then(|rule| rules.columns[rule].from.as_ref());
        let source_type = configured
            .unwrap_or_else(|| change.source_type.member(name))
            .clone();
        let next = self.members.len() + 1;
        self.members.push(Member {
            name: name.into(),
            column,
            source_type,
            checked_hints: hint_bit(TypeHint::None),
            next,
        });
        self.by_name.insert(name.into(), self.members.len() - 1);
        self.members.len() - 1
    }

    /// Spellings of names pile up only if a source invents them.
    pub fn is_overgrown(&self) -> bool {
        self.members.len() > 4 * self.columns.len() + 64
    }

    /// The image's member for each column.
    #[inline]
    pub fn bind<'a>(
        &mut self,
        arena: &'a Bump,
        image: Node<'a>,
    ) -> Result<&'a mut [Option<Bound<'a>>], Unbound<'a>> {
        let cells = arena.alloc_slice_fill_copy(self.columns.len(), None);
        let (mut previous, mut guess) = (None, self.first);
        for node in image.children() {
            let (index, member) = match self.members.get(guess) {
                Some(member) if same_text(&member.name, node.key()) => (guess, member),
                _ => self
                    .look_up(previous, node.key())
                    .ok_or(Unbound::Unchecked)?,
            };
            (previous, guess) = (Some(index), member.next);
            let Some(column) = member.column else {
                continue;
            };
            if member.checked_hints & hint_bit(node.token().hint) == 0 {
                return Err(Unbound::Unchecked);
            }
            if cells[column]
                .replace(Bound {
                    node,
                    member: index,
                })
                .is_some()
            {
                return Err(Unbound::Twice(node.key()));
            }
        }
        Ok(cells)
    }

    #[inline(never)]
    fn look_up(&mut self, previous: Option<usize>, name: &str) -> Option<(usize, &Member)> {
        let index = *self.by_name.get(name)?;
        *previous.map_or(&mut self.first, |previous| &mut self.members[previous].next) = index;
        Some((index, &self.members[index]))
    }

    /// The member that another image of the same source has for one column.
    pub fn find<'a>(&self, image: Node<'a>, column: usize) -> Option<Bound<'a>> {
        image.children().find_map(|node| {
            let member = *self.by_name.get(node.key())?;
            (self.members[member].column == Some(column)).then_some(Bound { node, member })
        })
    }

    #[inline]
    pub fn source_type(&self, bound: Bound<'_>) -> &SourceType {
        &self.members[bound.member].source_type
    }
}

#[inline]
const fn hint_bit(hint: TypeHint) -> u32 {
    1 << hint as u32
}
