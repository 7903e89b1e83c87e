//! Binds a source's members to a table's columns, once for each shape and table version.

use bumpalo::Bump;
use foldhash::HashMap;

use crate::normalize::Rules;
use crate::normalize::change::Change;
use crate::normalize::coerce::Usage;
use crate::normalize::encoding::{Encoding, Hint};
use crate::normalize::schema::{Basis, Record, Table};
use crate::normalize::syntax::{Node, same_text};

pub enum Target {
    Column(usize),
    Dropped,
    New,
}

/// Where the source column `name` goes, and its rule. `names` are those that came in the same row.
pub fn target(record: &Record, rules: &Rules, name: &str, names: &[&str]) -> (Target, Option<usize>) {
    let own = record.claim(name, names).filter(|&index| record.fields[index].basis != Basis::Meta);
    let rule_index = rules.column(name, own.map(|index| &record.fields[index])).filter(|&rule| {
        // Of `Id` and `ID` in one row, a rule for one is not for the other.
        let column = rules.columns[rule].column.as_str();
        column == name || !names.contains(&column)
    });
    let index = match rule_index.map(|rule| &rules.columns[rule]) {
        Some(rule) if rule.drop => return (Target::Dropped, rule_index),
        Some(rule) if let Some(new_name) = &rule.name => {
            record.fields.iter().position(|field| field.name.eq_ignore_ascii_case(new_name))
        }
        _ => own.filter(|&index| !rules.gives_name(&record.fields[index].name)).or_else(|| {
            let mut fields = record.fields.iter();
            fields.position(|field| field.name != name && field.source_name() == name && !rules.gives_name(&field.name))
        }),
    };
    (index.map_or(Target::New, Target::Column), rule_index)
}

pub struct Plan {
    members: Vec<Member>,
    by_name: HashMap<Box<str>, usize>,
    /// The member that came first in the previous row. The next row most likely has the same order.
    first: usize,
    pub columns: Vec<Column>,
    pub key: Vec<usize>,
}

struct Member {
    name: Box<str>,
    /// `None` for what is dropped or belongs to the envelope.
    column: Option<usize>,
    encoding: Encoding,
    /// A bit for each hint that the column has been checked against.
    checked_hints: u32,
    /// The member that last came after this one.
    next: usize,
}

pub struct Column {
    pub usage: Usage,
    /// The settings drop its source or send it elsewhere, so it is null and never missing.
    pub is_retired: bool,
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
    pub fn new(table: &Table, rules: &Rules, change: &Change<'_, '_>) -> Self {
        let (record, fields) = (&table.schema.record, table.schema.source_fields());
        let mut plan = Self {
            members: Vec::new(),
            by_name: HashMap::default(),
            first: 0,
            columns: Vec::new(),
            key: table.key.iter().filter_map(|name| fields.iter().position(|field| field.name == *name)).collect(),
        };
        for (index, field) in fields.iter().enumerate() {
            let name = field.source_name();
            let is_own = matches!(target(record, rules, name, &[]).0, Target::Column(column) if column == index);
            plan.columns
                .push(Column { usage: Usage::of(field), is_retired: !is_own && !rules.gives_name(&field.name) });
            if is_own {
                plan.member(table, rules, change, name, &[]);
            }
        }
        plan
    }

    /// Records that `table` needs no growth for this change's names and hints.
    pub fn accept(&mut self, table: &Table, rules: &Rules, change: &Change<'_, '_>) {
        let names: Vec<&str> = change.image.children().map(Node::key).collect();
        for node in change.image.children() {
            let member = self.member(table, rules, change, node.key(), &names);
            self.members[member].checked_hints |= hint_bit(node.token().hint);
        }
    }

    fn member(&mut self, table: &Table, rules: &Rules, change: &Change<'_, '_>, name: &str, names: &[&str]) -> usize {
        if let Some(&known) = self.by_name.get(name) {
            return known;
        }
        let (found, rule) = target(&table.schema.record, rules, name, names);
        let column = match found {
            Target::Column(index) if !(change.dialect.hides)(name) => Some(index),
            _ => None,
        };
        let configured = rule.and_then(|rule| rules.columns[rule].from.as_ref());
        let encoding = configured.unwrap_or_else(|| change.encoding.member(name)).clone();
        let next = self.members.len() + 1;
        self.members.push(Member { name: name.into(), column, encoding, checked_hints: hint_bit(Hint::None), next });
        self.by_name.insert(name.into(), self.members.len() - 1);
        self.members.len() - 1
    }

    /// Spellings of names pile up only if a source invents them.
    pub fn is_overgrown(&self) -> bool {
        self.members.len() > 4 * self.columns.len() + 64
    }

    /// The image's member for each column.
    #[inline]
    pub fn bind<'a>(&mut self, arena: &'a Bump, image: Node<'a>) -> Result<&'a mut [Option<Bound<'a>>], Unbound<'a>> {
        let cells = arena.alloc_slice_fill_copy(self.columns.len(), None);
        let (mut previous, mut guess) = (None, self.first);
        for node in image.children() {
            let (index, member) = match self.members.get(guess) {
                Some(member) if same_text(&member.name, node.key()) => (guess, member),
                _ => self.look_up(previous, node.key()).ok_or(Unbound::Unchecked)?,
            };
            (previous, guess) = (Some(index), member.next);
            let Some(column) = member.column else { continue };
            if member.checked_hints & hint_bit(node.token().hint) == 0 {
                return Err(Unbound::Unchecked);
            }
            if cells[column].replace(Bound { node, member: index }).is_some() {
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
    pub fn encoding(&self, bound: Bound<'_>) -> &Encoding {
        &self.members[bound.member].encoding
    }
}

#[inline]
const fn hint_bit(hint: Hint) -> u32 {
    1 << hint as u32
}
