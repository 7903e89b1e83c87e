//! Finds the field of a table that a source's column goes to, and the settings that apply to it.

use foldhash::{HashMap, HashSet};

use crate::normalize::Rules;
use crate::normalize::infer::evolve::set_configured_type;
use crate::normalize::rules::ColumnRule;
use crate::normalize::source_type::SourceType;
use crate::normalize::syntax::Node;
use crate::table::{Basis, ColumnList, Field, Record, Table, Type};

/// Where a source's column goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ColumnTarget {
    /// It goes to the field with this index.
    Field(usize),
    /// A `drop` rule keeps it out of the table.
    Dropped,
    /// The table has no field for it yet.
    New,
}

/// A table's fields by name. Without it each lookup scans all fields, which is too slow for looking up every one of
/// thousands.
pub(crate) struct FieldIndex<'t> {
    /// The newest field that has each source name.
    by_source_name: HashMap<&'t str, usize>,
    /// The name of the first field of each column that has several.
    with_successors: HashSet<&'t str>,
}

impl<'t> FieldIndex<'t> {
    pub(crate) fn new(record: &'t Record) -> Self {
        let source_names = record.fields.iter().map(Field::source_name);
        let successors = record.fields.iter().filter(|field| field.is_successor());
        Self {
            by_source_name: source_names.zip(0..).collect(),
            with_successors: successors.map(Field::first_name).collect(),
        }
    }

    /// Whether `field` is the only field of its column.
    pub(crate) fn stands_alone(&self, field: &Field) -> bool {
        !self.with_successors.contains(field.first_name())
    }
}

/// Looks up a source's columns in one version of a table.
#[derive(Clone, Copy)]
pub(crate) struct TargetFinder<'t> {
    table: &'t Table,
    rules: &'t Rules,
    /// The source's list of columns that the row follows. One name can mean different columns in different lists.
    list: Option<&'t ColumnList>,
    index: Option<&'t FieldIndex<'t>>,
}

impl<'t> TargetFinder<'t> {
    /// `list_index` is the index in the table's history of the list of columns that the row has, if it has one.
    pub(crate) fn new(table: &'t Table, rules: &'t Rules, list_index: Option<usize>) -> Self {
        Self {
            table,
            rules,
            list: list_index.map(|index| &table.history.column_lists[index]),
            index: None,
        }
    }

    /// Gives the same answers faster, for a caller that looks up many columns.
    pub(crate) fn with_index(self, index: &'t FieldIndex<'t>) -> Self {
        Self {
            index: Some(index),
            ..self
        }
    }

    /// Where the source's column `name` goes, and the index of its rule. `names` are all the columns of the same row.
    pub(crate) fn find(
        self,
        name: &str,
        names: &[&str],
        declared: &SourceType,
    ) -> (ColumnTarget, Option<usize>) {
        let record = &self.table.schema.record;
        let rules = self.rules;
        let listed = self
            .list
            .and_then(|list| list.columns.iter().find(|column| column.name == name));
        let own = listed
            .and_then(|column| column.field_index(record))
            .or_else(|| self.index?.by_source_name.get(name).copied())
            .or_else(|| record.source_position_among(name, names))
            .filter(|&index| record.fields[index].basis != Basis::Meta);
        let rule_index = self.rule(name, names, own.map(|index| &record.fields[index]));
        let rule = rule_index.map(|rule| &rules.columns[rule]);
        // A setting such as `price = { name = "cost" }` reserves the field `cost`. The source's own `cost` is then displaced
        // to another field.
        let is_reserved = |index: usize| rules.gives_name(record.fields[index].first_name());
        let index = match rule {
            Some(rule) if rule.drops() => return (ColumnTarget::Dropped, rule_index),
            Some(rule) if let Some(new_name) = &rule.name => record
                .fields
                .iter()
                .position(|field| field.name.eq_ignore_ascii_case(new_name)),
            _ => own.filter(|&index| !is_reserved(index)).or_else(|| {
                let is_displaced =
                    |field: &Field| field.name != name && field.source_name() == name;
                (0..record.fields.len())
                    .find(|&index| is_displaced(&record.fields[index]) && !is_reserved(index))
            }),
        };
        let target = match index {
            Some(index) => ColumnTarget::Field(self.best_field(record, index, rule, declared)),
            None => ColumnTarget::New,
        };
        (target, rule_index)
    }

    /// The index of the rule for the column `name`, which lands in `field`.
    ///
    /// A rule follows its column through renames: a `type` that was set for `note` still applies once the source calls
    /// it `remark`.
    pub(crate) fn rule(self, name: &str, names: &[&str], field: Option<&Field>) -> Option<usize> {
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
        own.filter(|&rule| rules.columns[rule].affects_values())
            .or_else(inherited)
            .or(own)
    }

    /// Chooses among the fields that a column has had under one name, such as `price` and `price_2`.
    ///
    /// It takes the newest that holds the declared type as it is, or else the newest that can widen to it, or else the
    /// newest. So a late row with the old type still goes to the old field.
    fn best_field(
        self,
        record: &Record,
        index: usize,
        rule: Option<&ColumnRule>,
        declared: &SourceType,
    ) -> usize {
        if self
            .index
            .is_some_and(|fields| fields.stands_alone(&record.fields[index]))
        {
            return index;
        }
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
            if let Some(ty) = configured {
                set_configured_type(&mut field, ty).ok()?;
            }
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
