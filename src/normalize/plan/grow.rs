//! Works out the version of a table that can take a change.
//!
//! This is the slow path. It runs for the first row of each kind, and for a row that does not fit its plan. It stores
//! nothing: the caller compares the result with the table, and asks for it with `Need::Growth` if they differ.

use super::columns::{self, SourceColumn, too_many_columns};
use super::{adopted, column_lists, key, withheld};
use crate::normalize::change::RowChange;
use crate::normalize::context::MessageContext;
use crate::normalize::syntax::TokenValue;
use crate::normalize::{NormalizeError, Result, limits};
use crate::table::names::name_records;
use crate::table::{Basis, Meta, Table, Type};

/// The first version of a new table, made for `change`, which has the stamp `order`.
#[cold]
pub(crate) fn first_version<'a>(
    name: String,
    origin: Option<String>,
    context: &MessageContext<'a>,
    change: &RowChange<'a, '_>,
    order: i64,
) -> Result<Table> {
    let schema = adopted::starting_schema(&name, context.rules, change);
    let start = Table {
        origin,
        ..Table::new(name, schema)
    };
    let mut growth = TableGrowth::new(&start, context, change);
    growth.fit_change(order)?;
    let mut table = growth.finish()?;
    table.history.first_order = Some(order);
    Ok(table)
}

/// The table `before`, grown as far as it may for `change`, which has the stamp `order`. It equals `before` if the
/// change needs nothing new.
pub(crate) fn next_version<'a>(
    before: &Table,
    context: &MessageContext<'a>,
    change: &RowChange<'a, '_>,
    order: i64,
) -> Result<Table> {
    let mut growth = TableGrowth::new(before, context, change);
    growth.fit_change(order)?;
    growth.mark_added_fields();
    let mut table = growth.finish()?;
    let history = &mut table.history;
    if change.starts_snapshot && history.first_order < Some(order) {
        history.new_snapshot = history.new_snapshot.max(Some(order));
    }
    Ok(table)
}

/// A table while it is being grown for one change.
struct TableGrowth<'g, 'a> {
    before: &'g Table,
    context: &'g MessageContext<'a>,
    change: &'g RowChange<'a, 'g>,
    /// The version that is being made. Its meta columns are left off until the end, so that new fields come before them.
    table: Table,
    /// Whether the finished table has meta columns. A table that has them never loses them.
    has_meta: bool,
    /// The index of the list of columns that the change has added to the table's history, if it has added one.
    new_list: Option<usize>,
}

impl<'g, 'a> TableGrowth<'g, 'a> {
    fn new(
        before: &'g Table,
        context: &'g MessageContext<'a>,
        change: &'g RowChange<'a, 'g>,
    ) -> Self {
        let mut table = before.clone();
        table
            .schema
            .record
            .fields
            .truncate(before.schema.source_fields().len());
        Self {
            before,
            context,
            change,
            table,
            has_meta: context.rules.meta || before.schema.has_meta(),
            new_list: None,
        }
    }

    /// Gives the table the source fields and the key that the change needs.
    fn fit_change(&mut self, order: i64) -> Result<()> {
        let rules = self.context.rules;
        if let Some(schema) = adopted::configured_schema(rules, self.change) {
            adopted::catch_up(&mut self.table, schema, rules)?;
        }
        let list_index = self.find_or_insert_list(order);
        let sent = self.fit_columns(list_index)?;
        column_lists::follow_was_settings(&mut self.table, rules);
        key::learn(&mut self.table, self.before, self.context, self.change)?;
        self.name_nested_records();
        self.allow_nulls(&sent);
        self.keep_key_exact();
        Ok(())
    }

    /// The index in the table's history of the list of columns that the change declares, if it declares one.
    fn find_or_insert_list(&mut self, order: i64) -> Option<usize> {
        if let Some(known) = column_lists::find(&self.table, self.context.rules, self.change) {
            return Some(column_lists::move_back(&mut self.table, known, order));
        }
        self.new_list = column_lists::insert(&mut self.table, self.context, self.change, order);
        self.new_list
    }

    /// Gives each of the change's columns a field. Returns, for each field of the table, whether the change has a value
    /// or a true null for it.
    fn fit_columns(&mut self, list_index: Option<usize>) -> Result<Vec<bool>> {
        let Self {
            context, change, ..
        } = *self;
        let table = &mut self.table;
        let mut members = change.source_type.members(change.image);
        members.retain(|(name, ..)| !(change.dialect.hides)(name));
        if members.len() > limits::COLUMNS {
            return Err(too_many_columns());
        }
        let names: Vec<&str> = members.iter().map(|(name, ..)| *name).collect();
        withheld::check(table, context.rules, change, &names, list_index)?;

        let mut fields = Vec::new();
        let mut is_sent = Vec::new();
        for (name, declared, node) in members {
            let column = SourceColumn {
                name,
                row_names: &names,
                declared,
                node,
            };
            let Some(index) = columns::fit(table, context, change, column, list_index)? else {
                continue;
            };
            fields.push((name, index));
            is_sent.resize(table.schema.fields().len(), false);
            is_sent[index] = match node.value() {
                TokenValue::Unsent => false,
                // A column that is declared but absent has a null without a key. A delete's nulls are only fillers.
                TokenValue::Null => !change.op.removes() && node.key() == name,
                _ => true,
            };
        }
        if let Some(new_list) = self.new_list {
            column_lists::finish(table, new_list, &fields);
        }
        is_sent.resize(table.schema.fields().len(), false);
        Ok(is_sent)
    }

    fn name_nested_records(&mut self) {
        let record = &mut self.table.schema.record;
        for field in &mut record.fields {
            name_records(
                &mut field.slot.ty,
                &format!("{}__{}", record.name, field.name),
            );
        }
    }

    /// Makes required fields nullable where rows will leave them empty: because the change does not send the field and
    /// `meta_missing` can say so, or because its column goes on in a successor.
    fn allow_nulls(&mut self, is_sent: &[bool]) {
        let record = &mut self.table.schema.record;
        for (index, is_sent) in is_sent.iter().enumerate() {
            if self.has_meta && !is_sent {
                record.fields[index].allow_null();
            }
            if record.fields[index].is_successor() {
                let first = record.first_of(index);
                record.fields[first].allow_null();
            }
        }
    }

    /// Keeps the key's integers from ever widening to doubles, since two keys could round to the same double.
    fn keep_key_exact(&mut self) {
        let Table { schema, key, .. } = &mut self.table;
        for field in &mut schema.record.fields {
            if field.basis == Basis::Inferred
                && matches!(field.slot.ty, Type::Long | Type::Null)
                && key.iter().any(|column| column == field.first_name())
            {
                field.basis = Basis::Exact;
            }
        }
    }

    /// Gives each new field the next `meta_version`, so that readers can tell that earlier rows say nothing of it.
    ///
    /// A new member of whole documents gets none. The earlier documents lacked it, so their null is the truth.
    fn mark_added_fields(&mut self) {
        if !self.has_meta {
            return;
        }
        let mut version = self.table.schema.version();
        let known_fields = self.before.schema.source_fields().len();
        for field in &mut self.table.schema.record.fields[known_fields..] {
            if !self.change.is_whole || field.is_successor() {
                version += 1;
                field.set_added(version);
            }
        }
    }

    /// Puts the meta columns back, and keeps the history within its limit.
    fn finish(self) -> Result<Table> {
        let mut table = self.table;
        if self.has_meta {
            check_meta_names_are_free(&table)?;
            table.schema.add_meta();
        }
        if let Some(new_list) = self.new_list {
            column_lists::trim(&mut table, self.before, new_list);
        }
        Ok(table)
    }
}

/// Fails if an adopted field has the name of one of the first eight meta columns. `Schema::add_meta` makes room for the
/// later ones itself.
fn check_meta_names_are_free(table: &Table) -> Result<()> {
    let reserved = &Meta::ALL[..Meta::Order as usize];
    for field in table.schema.fields() {
        if reserved
            .iter()
            .any(|meta| meta.name().eq_ignore_ascii_case(&field.name))
        {
            return Err(NormalizeError::incompatible(format!(
                "table {} has a column {}, as lakefeed's meta columns do; set `meta = false`",
                table.name, field.name
            )));
        }
    }
    Ok(())
}
