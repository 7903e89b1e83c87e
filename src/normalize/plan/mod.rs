//! From a change to a row of its table. Whatever can be decided once is compiled into a [`Plan`]; a change that the
//! plan does not cover takes the slow path, which asks for the table to grow.

mod bind;
mod columns;
mod declarations;
mod defaults;
mod grow;
mod naming;
mod order;
mod renames;
mod routes;
mod row;
mod slow;
mod target;
mod withheld;

use std::sync::Arc;

pub use naming::Naming;
pub use order::{CLOCK_SKEW_MILLIS, Stamps, stamp_of_extract};

use self::bind::{Bound, Plan};
use self::grow::halt;
use self::routes::{Found, Routes};
use self::row::RowWriter;
use self::slow::{Plans, SlowPath};
use super::change::{KeyNames, OldValues, Op, RowChange, SourceTable};
use super::coerce::Digits;
use super::context::MessageContext;
use super::rows::Entry;
use super::syntax::{Node, TokenValue};
use super::{InputKind, Need, Reason, Result, Rows, Skipped, Stamp, limits};
use crate::table::Table;

/// The years 1 to 9999, in epoch milliseconds.
const CHANGE_TIMES: std::ops::Range<i64> = -62_135_596_800_000..253_402_300_800_000;

/// Takes the changes that envelopes find, and holds their rows.
#[derive(Default)]
pub struct RowBuilder {
    pub rows: Rows,
    pub last_op: Option<Op>,
    routes: Routes,
    /// For each of `rows.tables`.
    plans: Vec<Plans>,
}

impl RowBuilder {
    pub fn learn(&mut self, table: Arc<Table>) {
        let index = self.routes.learn(&mut self.rows.tables, table);
        self.plans
            .resize_with(self.rows.tables.len(), Plans::default);
        self.plans[index].clear();
    }

    pub fn learn_absent(&mut self, name: String) {
        self.routes.learn_absent(name);
    }

    /// The table that all changes so far have gone to, if there is just one.
    pub fn only_table(&self) -> Option<&str> {
        Some(&self.rows.tables[self.routes.only()?].name)
    }

    pub fn skip(&mut self, why: Skipped) -> Result<()> {
        self.rows.skipped = Some(why);
        Ok(())
    }

    /// The source's names for the key of its table, as far as the settings or the lake know it.
    pub fn key_of<'a>(
        &mut self,
        context: &MessageContext<'a>,
        source: &SourceTable<'_>,
    ) -> Result<&'a [&'a str]> {
        let (arena, rules) = (context.arena, context.rules);
        let Found::Table(index) = self.routes.find(&self.rows.tables, context, source)? else {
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

    pub fn emit<'a>(
        &mut self,
        context: &MessageContext<'a>,
        mut change: RowChange<'a, '_>,
    ) -> Result<()> {
        let rules = context.rules;
        if change.op != Op::Truncate && change.image.as_object().is_none() {
            return Err(Reason::Envelope.because(format!("the {} has no row", change.op.name())));
        }
        if rules.as_of.is_some() && change.op != Op::Truncate {
            (change.time, change.position) = (rules.as_of, None);
            change.op = if change.op.removes() {
                change.op
            } else {
                Op::Snapshot
            };
        }
        let time = change.time.unwrap_or(context.message.time);
        if !CHANGE_TIMES.contains(&time) {
            return Err(
                Reason::Envelope.because("the time of the change is outside the years 1 to 9999")
            );
        }
        let order = match (context.message.stamp, rules.as_of, change.origin) {
            (Stamp::Exactly(stamp), ..) => stamp,
            (_, Some(as_of), _) if change.op != Op::Truncate => Some(stamp_of_extract(as_of)),
            (.., Some(origin)) => origin.order,
            _ => Some(
                self.rows
                    .stamps
                    .next(context.message, change.sent, change.time),
            ),
        };
        let stamp = order.unwrap_or(time * 1_000);
        let index = match self
            .routes
            .find(&self.rows.tables, context, &change.table)?
        {
            Found::Table(index) => index,
            Found::Absent { name, origin } => {
                let table = grow::new_table(name, origin, rules, &change);
                let to = Arc::new(grow::grown(&table, true, context, &change, stamp)?);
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
        let slow = SlowPath {
            table,
            context,
            change: &change,
            order: stamp,
        };
        if change.starts_snapshot {
            slow.check()?;
        }
        let plan = slow.plan(&mut self.plans[index])?;
        let cells = match plan.bind(context.arena, change.image) {
            Ok(cells) => cells,
            Err(_) => slow.bind(plan)?,
        };
        if change.op == Op::Update && changes_key(plan, cells, change.before) {
            return self.replace(context, change);
        }
        if change.op.removes() && !table.schema.has_meta() {
            let op = change.op.name();
            return Err(halt(format!(
                "a {op} cannot be recorded in table {} without meta columns; remove `meta = false`",
                table.name
            )));
        }
        check_key(context, &change, table, plan, cells)?;
        let (start, row) = (
            bytes.len(),
            i64::from(context.message.first_row) + entries.len() as i64,
        );
        let writer = RowWriter {
            context,
            change: &change,
            table,
            plan,
            cells,
        };
        let cut_times = writer
            .write(bytes, time, row, order)
            .map_err(|(column, fault)| slow.explain(plan, column, cells[column], fault))?;
        if !context
            .allowance
            .covers(bytes.len(), context.arena.allocated_bytes())
        {
            return Err(Reason::Limit.because(limits::Allowance::EXCEEDED));
        }
        entries.push(Entry {
            table: index,
            bytes: start..bytes.len(),
            time,
        });
        self.rows.cut_times += cut_times;
        // Where changes have times of their own, the Kafka timestamp of one that has none says nothing of the source.
        let vouched = if matches!(rules.input, InputKind::Records | InputKind::OData)
            && change.op != Op::Delete
        {
            Some(time)
        } else {
            change.time
        };
        self.rows.source_time = self.rows.source_time.max(vouched);
        self.last_op = Some(change.op);
        Ok(())
    }

    /// An update that changes the key is a delete of the old key and an insert of the new.
    #[cold]
    fn replace<'a>(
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

/// A row without its key would be folded with every other such row.
#[inline]
fn check_key(
    context: &MessageContext<'_>,
    change: &RowChange<'_, '_>,
    table: &Table,
    plan: &Plan,
    cells: &[Option<Bound<'_>>],
) -> Result<()> {
    let Some(&unsent) = plan.key.iter().find(|&&index| !plan.is_sent(cells, index)) else {
        return Ok(());
    };
    // Sparse JSON leaves out a null, which may be one part of a key. Any producer may choose any Kafka key.
    let has_part = plan.key.iter().any(|&index| plan.is_sent(cells, index));
    let is_guessed =
        matches!(change.key, KeyNames::PerhapsKafkaKey) && context.rules.key.is_empty();
    match change.op {
        Op::Truncate => Ok(()),
        op if op != Op::Delete && (has_part || is_guessed || !table.schema.has_meta()) => Ok(()),
        op => {
            let (op, column) = (op.name(), &table.schema.fields()[unsent].name);
            Err(Reason::Envelope.because(format!(
                "the {op} lacks the key column {column}, so it names no row"
            )))
        }
    }
}

/// Also completes the key of an update that has it only among its old values.
fn changes_key<'a>(plan: &Plan, cells: &mut [Option<Bound<'a>>], before: OldValues<'a>) -> bool {
    let (OldValues::Row(before) | OldValues::Changed(before)) = before;
    let has_value =
        |bound: &Bound<'_>| !matches!(bound.node.value(), TokenValue::Null | TokenValue::Unsent);
    let mut is_changed = false;
    for &column in plan.key.iter().filter(|_| !before.is_null()) {
        let Some(old) = plan.find(before, column).filter(has_value) else {
            continue;
        };
        match cells[column].filter(|new| new.node.value() != TokenValue::Unsent) {
            Some(new) => is_changed |= !same_key(old.node, new.node),
            None => cells[column] = Some(old),
        }
    }
    is_changed
}

fn same_key(old: Node<'_>, new: Node<'_>) -> bool {
    match (old.value(), new.value()) {
        (TokenValue::Number(old), TokenValue::Number(new)) => {
            old == new || Digits::parse(old).is_some_and(|old| old.equals(new))
        }
        _ => old.same_value(new),
    }
}
