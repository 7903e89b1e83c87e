//! Turns each change that an envelope finds into a row of its table.
//!
//! [`RowBuilder::emit`] takes these steps for every change:
//!
//! 1. `order` gives it a stamp, and `routes` finds its table, which `naming` names.
//! 2. `planner` finds the [`bind::RowPlan`] for its declared type, and `bind` matches its members to the table's
//!    fields.
//! 3. `key` checks its key, and `row` writes its bytes.
//!
//! A change that no plan covers takes the slow path. `grow` works out the table that it needs, with `adopted`,
//! `column_lists`, `withheld`, `target` and `columns`. If that differs from the present one, the normalizer asks its
//! caller to store it, and gets the same message again.

mod adopted;
mod bind;
mod column_lists;
mod columns;
mod grow;
mod key;
mod naming;
mod order;
mod planner;
mod routes;
mod row;
mod target;
mod withheld;

use std::sync::Arc;

pub(crate) use naming::TableNaming;
pub(crate) use order::{CLOCK_SKEW_MILLIS, Stamps, stamp_of_extract};

use self::planner::{PlanCache, Planner};
use self::routes::{TableLookup, TableRoutes};
use self::row::RowWriter;
use super::change::{OldValues, Op, RowChange, SourceTable};
use super::context::MessageContext;
use super::rows::RowEntry;
use super::{InputKind, Need, NormalizeError, Reason, Result, Rows, Skipped, Stamp, limits};
use crate::table::Table;

/// The years 1 to 9999, in epoch milliseconds.
const CHANGE_TIMES: std::ops::Range<i64> = -62_135_596_800_000..253_402_300_800_000;

/// Takes the changes that envelopes find in one message, and collects their rows.
#[derive(Default)]
pub(crate) struct RowBuilder {
    pub rows: Rows,
    /// The operation of the message's latest row.
    pub last_op: Option<Op>,
    routes: TableRoutes,
    /// The plans for each of `rows.tables`.
    plans: Vec<PlanCache>,
}

impl RowBuilder {
    /// Takes a new version of a table, and drops the plans for its old one.
    pub(crate) fn learn(&mut self, table: Arc<Table>) {
        let index = self.routes.learn(&mut self.rows.tables, table);
        self.plans
            .resize_with(self.rows.tables.len(), PlanCache::default);
        self.plans[index].clear();
    }

    pub(crate) fn learn_absent(&mut self, name: String) {
        self.routes.learn_absent(name);
    }

    /// The table that all changes so far have gone to, if there is just one.
    pub(crate) fn only_table(&self) -> Option<&str> {
        Some(&self.rows.tables[self.routes.only()?].name)
    }

    /// Records why the message gives no row.
    pub(crate) fn skip(&mut self, why: Skipped) -> Result<()> {
        self.rows.skipped = Some(why);
        Ok(())
    }

    /// The source's names for the key's columns, as far as its table or the settings know them.
    pub(crate) fn key_of<'a>(
        &mut self,
        context: &MessageContext<'a>,
        source: &SourceTable<'_>,
    ) -> Result<&'a [&'a str]> {
        let MessageContext { arena, rules, .. } = *context;
        let TableLookup::Table(index) = self.routes.find(&self.rows.tables, context, source)?
        else {
            return Ok(arena.alloc_slice_fill_iter(rules.key.iter().map(String::as_str)));
        };
        let table = &self.rows.tables[index];
        let source_name = |column: &String| {
            let renamed = rules
                .columns
                .iter()
                .find(|rule| rule.name.as_ref() == Some(column))
                .map(|rule| rule.column.as_str());
            // A renamed key goes by its newest name.
            let field = table
                .schema
                .fields()
                .iter()
                .rfind(|field| field.first_name() == column);
            &*arena.alloc_str(
                renamed
                    .or(field.map(|field| field.source_name()))
                    .unwrap_or(column),
            )
        };
        let key = if table.key.is_empty() {
            &rules.key
        } else {
            &table.key
        };
        Ok(arena.alloc_slice_fill_iter(key.iter().map(source_name)))
    }

    /// Appends the row for `change`, or two rows if it changes a key.
    pub(crate) fn emit<'a>(
        &mut self,
        context: &MessageContext<'a>,
        mut change: RowChange<'a, '_>,
    ) -> Result<()> {
        let rules = context.rules;
        if change.op != Op::Truncate && change.image.as_object().is_none() {
            return Err(Reason::Envelope.because(format!("the {} has no row", change.op.name())));
        }
        if rules.as_of.is_some() && change.op != Op::Truncate {
            // Every row of an extract counts as a snapshot taken when the extract began.
            change.time = rules.as_of;
            change.position = None;
            if !change.op.removes() {
                change.op = Op::Snapshot;
            }
        }
        let time = change.time.unwrap_or(context.message.time);
        if !CHANGE_TIMES.contains(&time) {
            return Err(
                Reason::Envelope.because("the time of the change is outside the years 1 to 9999")
            );
        }
        let order = self.next_order(context, &change);
        let stamp = order.unwrap_or(time * 1_000);
        let index = match self
            .routes
            .find(&self.rows.tables, context, &change.table)?
        {
            TableLookup::Table(index) => index,
            TableLookup::Absent { name, origin } => {
                let to = Arc::new(grow::first_version(name, origin, context, &change, stamp)?);
                return Err(Need::Growth { from: None, to }.into());
            }
        };
        let Rows {
            tables,
            bytes,
            entries,
            ..
        } = &mut self.rows;
        let table = &tables[index];
        let planner = Planner {
            table,
            context,
            change: &change,
            order: stamp,
        };
        if change.starts_snapshot {
            planner.check_table()?;
        }
        let plan = planner.plan(&mut self.plans[index])?;
        let values = match plan.bind(context.arena, change.image) {
            Ok(values) => values,
            Err(_) => planner.bind(plan)?,
        };
        if change.op == Op::Update && key::is_changed(plan, values, change.before) {
            return self.emit_key_change(context, change);
        }
        if change.op.removes() && !table.schema.has_meta() {
            let op = change.op.name();
            return Err(NormalizeError::incompatible(format!(
                "a {op} cannot be recorded in table {} without meta columns; remove `meta = false`",
                table.name
            )));
        }
        key::check_is_sent(context, &change, table, plan, values)?;
        let start = bytes.len();
        let row = i64::from(context.message.first_row) + entries.len() as i64;
        let writer = RowWriter {
            context,
            change: &change,
            table,
            plan,
            values,
        };
        let cut_times = writer
            .write(bytes, time, row, order)
            .map_err(|(field, error)| planner.explain(plan, field, values[field], error))?;
        if !context
            .allowance
            .covers(bytes.len(), context.arena.allocated_bytes())
        {
            return Err(Reason::Limit.because(limits::Allowance::EXCEEDED));
        }
        entries.push(RowEntry {
            table: index,
            bytes: start..bytes.len(),
            time,
        });
        self.rows.cut_times += cut_times;
        // If the producer normally gives its changes a time, then for one without it Kafka's timestamp says nothing of
        // how far the source has come. Plain records and OData have only that timestamp.
        let source_time = if matches!(rules.input, InputKind::Records | InputKind::OData)
            && change.op != Op::Delete
        {
            Some(time)
        } else {
            change.time
        };
        self.rows.source_time = self.rows.source_time.max(source_time);
        self.last_op = Some(change.op);
        Ok(())
    }

    /// The `meta_order` of the change's row. It is `None` for a row that release 0.1.0 first saw, which had none.
    #[inline]
    fn next_order(
        &mut self,
        context: &MessageContext<'_>,
        change: &RowChange<'_, '_>,
    ) -> Option<i64> {
        if let Stamp::Exactly(stamp) = context.message.stamp {
            return stamp;
        }
        if let Some(as_of) = context.rules.as_of
            && change.op != Op::Truncate
        {
            return Some(stamp_of_extract(as_of));
        }
        if let Some(origin) = change.origin {
            return origin.order;
        }
        Some(
            self.rows
                .stamps
                .next(context.message, change.sent, change.time),
        )
    }

    /// Writes an update that changes the key as a delete of the old key and an insert of the new one.
    #[cold]
    fn emit_key_change<'a>(
        &mut self,
        context: &MessageContext<'a>,
        change: RowChange<'a, '_>,
    ) -> Result<()> {
        let (old, new) = match change.before {
            OldValues::Changed(changed) => (
                changed.filled_from(context.arena, change.image),
                change.image,
            ),
            // The new key has no earlier row to take the unsent values from.
            OldValues::Row(row) => (row, change.image.filled_from(context.arena, row)),
        };
        self.emit(
            context,
            RowChange {
                op: Op::Delete,
                image: old,
                ..change
            },
        )?;
        self.emit(
            context,
            RowChange {
                op: Op::Insert,
                image: new,
                ..change
            },
        )
    }
}
