//! Which field of a table a source's column goes to.

use crate::normalize::Rules;
use crate::normalize::rules::ColumnRule;
use crate::normalize::source_type::SourceType;
use crate::normalize::syntax::Node;
use crate::table::{Basis, Declaration, Field, Record, Table, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Field(usize),
    Dropped,
    New,
}

#[derive(Clone, Copy)]
pub struct Targets<'t> {
    pub table: &'t Table,
    pub rules: &'t Rules,
    /// The source's list of columns that the row follows. One name can mean different columns in different lists.
    pub declaration: Option<&'t Declaration>,
}

impl Targets<'_> {
    /// Where the source column `name` goes, and its rule. `names` are those that came in the same row.
    pub fn find(
        self,
        name: &str,
        names: &[&str],
        declared: &SourceType,
    ) -> (Target, Option<usize>) {
        let (record, rules) = (&self.table.schema.record, self.rules);
        let listed = self
            .declaration
            .and_then(|list| list.columns.iter().find(|column| column.name == name));
        let own = listed
            .and_then(|column| record.index_of(column.field.as_deref()?))
            .or_else(|| record.claim(name, names))
            .filter(|&index| record.fields[index].basis != Basis::Meta);
        let rule_index = self.rule(name, names, own.map(|index| &record.fields[index]));
        let rule = rule_index.map(|rule| &rules.columns[rule]);
        let is_given_away = |index: usize| rules.gives_name(record.fields[index].first_name());
        let index = match rule {
            Some(rule) if rule.drops() => return (Target::Dropped, rule_index),
            Some(rule) if let Some(new_name) = &rule.name => record
                .fields
                .iter()
                .position(|field| field.name.eq_ignore_ascii_case(new_name)),
            _ => own.filter(|&index| !is_given_away(index)).or_else(|| {
                let is_displaced =
                    |field: &Field| field.name != name && field.source_name() == name;
                (0..record.fields.len())
                    .find(|&index| is_displaced(&record.fields[index]) && !is_given_away(index))
            }),
        };
        (
            index.map_or(Target::New, |index| {
                Target::Field(self.holder(record, index, rule, declared))
            }),
            rule_index,
        )
    }

    /// A rule follows its column through renames.
    pub fn rule(self, name: &str, names: &[&str], field: Option<&Field>) -> Option<usize> {
        let rules = self.rules;
        if rules.columns.is_empty() {
            return None;
        }
        // Of `Id` and `ID` in one row, a rule for one is not for the other.
        let own = rules.column(name, field).filter(|&rule| {
            let column = rules.columns[rule].column.as_str();
            column == name || !names.contains(&column)
        });
        let mut others = self.table.history.other_names(name);
        others.extend(own.and_then(|rule| rules.columns[rule].was.as_deref()));
        let inherited = || others.iter().find_map(|other| rules.column(other, None));
        own.filter(|&rule| rules.columns[rule].shapes_values())
            .or_else(inherited)
            .or(own)
    }

    /// Of the fields that a column has had under one name, the newest that takes the source's values as they come.
    fn holder(
        self,
        record: &Record,
        index: usize,
        rule: Option<&ColumnRule>,
        declared: &SourceType,
    ) -> usize {
        let mut candidates = record.fields_of(index);
        candidates.retain(|&other| {
            record.fields[other].source_name() == record.fields[index].source_name()
        });
        if candidates.len() == 1 {
            return index;
        }
        let source_type = rule.and_then(|rule| rule.from.as_ref()).unwrap_or(declared);
        let configured = rule.and_then(|rule| rule.ty.as_ref());
        let fitted = |index: usize| {
            let mut field = record.fields[index].clone();
            configured.map_or(Ok(()), |ty| field.configure(ty)).ok()?;
            // A bare number or text has no unit or scale, so it cannot go to a field that a schema has typed.
            let needs_schema = field.basis == Basis::Declared && field.slot.ty != Type::String;
            let is_refused = matches!(source_type, SourceType::Untyped) && needs_schema;
            (!is_refused
                && self
                    .rules
                    .evolver
                    .fit(&mut field, source_type, Node::NULL)
                    .is_ok())
            .then_some(field)
        };
        let newest_first = || candidates.iter().rev().copied();
        newest_first()
            .find(|&index| fitted(index).as_ref() == Some(&record.fields[index]))
            .or_else(|| newest_first().find(|&index| fitted(index).is_some()))
            .or_else(|| newest_first().next())
            .unwrap_or(index)
    }
}
