//! Finds the plan for a change, and decides what to do when there is none or the change does not fit it.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;

use super::bind::{BindError, BoundMember, RowPlan};
use super::columns::is_untyped_number_for;
use super::grow;
use crate::normalize::change::RowChange;
use crate::normalize::coerce::CoerceError;
use crate::normalize::context::MessageContext;
use crate::normalize::limits::Allowance;
use crate::normalize::source_type::SourceType;
use crate::normalize::syntax::Node;
use crate::normalize::{Need, NormalizeError, Reason, Rejection, Result};
use crate::table::{Basis, Field, Null, Table};

/// The most plans that are kept for one table. Past this, all are dropped and made again as they are needed.
const MAX_PLANS: usize = 256;

/// A table's plans, by the id of the declared row type and the address of the dialect.
pub(crate) type PlanCache = HashMap<(u64, usize), RowPlan>;

/// One change and the version of the table that it is to be written to.
pub(crate) struct Planner<'s, 'a> {
    pub table: &'s Arc<Table>,
    pub context: &'s MessageContext<'a>,
    pub change: &'s RowChange<'a, 's>,
    /// The change's stamp.
    pub order: i64,
}

impl<'a> Planner<'_, 'a> {
    /// Succeeds if the table can take the change as it is, and otherwise asks for it to grow.
    #[cold]
    pub(crate) fn check_table(&self) -> Result<()> {
        let to = grow::next_version(self.table, self.context, self.change, self.order)?;
        if to == **self.table {
            Ok(())
        } else {
            Err(Need::Growth {
                from: Some(Arc::clone(self.table)),
                to: Arc::new(to),
            }
            .into())
        }
    }

    /// The plan for the change. Before a new one is made, the table is checked against the change.
    #[inline]
    pub(crate) fn plan<'p>(&self, plans: &'p mut PlanCache) -> Result<&'p mut RowPlan> {
        let change = self.change;
        let id = (
            change
                .source_type
                .as_struct()
                .map_or(0, |row_type| row_type.id),
            std::ptr::from_ref(change.dialect).addr(),
        );
        if plans.len() > MAX_PLANS {
            plans.clear();
        }
        Ok(match plans.entry(id) {
            Entry::Occupied(plan) => {
                if self.order < plan.get().list_moves_below {
                    self.check_table()?;
                }
                plan.into_mut()
            }
            Entry::Vacant(entry) => {
                self.check_table()?;
                entry.insert(RowPlan::new(self.table, self.context.rules, change))
            }
        })
    }

    /// Binds a row that its plan did not cover, after checking the table against it and extending the plan.
    #[cold]
    pub(crate) fn bind(&self, plan: &mut RowPlan) -> Result<&'a mut [Option<BoundMember<'a>>]> {
        self.check_table()?;
        if plan.is_overgrown() {
            *plan = RowPlan::new(self.table, self.context.rules, self.change);
        }
        plan.accept(self.table, self.context.rules, self.change);
        plan.bind(self.context.arena, self.change.image)
            .map_err(|error| {
                let column = if let BindError::Twice(name) = error {
                    Some(name.to_owned())
                } else {
                    None
                };
                Box::new(NormalizeError::Reject(Rejection {
                    reason: Reason::Value,
                    column,
                    detail: "the row has it twice".to_owned(),
                }))
            })
    }

    /// Decides what follows from a value that could not be written to the field `field_index`: the table must grow, the
    /// message is rejected, or the settings must change.
    #[cold]
    pub(crate) fn explain(
        &self,
        plan: &RowPlan,
        field_index: usize,
        value: Option<BoundMember<'_>>,
        error: CoerceError,
    ) -> Box<NormalizeError> {
        let field = &self.table.schema.fields()[field_index];
        let name = value.map_or(field.source_name(), |bound| bound.node.key());
        let ty = &field.slot.ty;
        let advice = match error {
            CoerceError::DoesNotFit(why) => return self.grow_or_reject(plan, field, value, why),
            // One document says nothing of the next, so no setting would mend it.
            CoerceError::NoUnit | CoerceError::NoLogicalType
                if self.change.dialect.is_schemaless && field.basis != Basis::Fixed =>
            {
                return self.grow_or_reject(plan, field, value, "the value is of another type");
            }
            CoerceError::TooLarge => return Reason::Limit.because(Allowance::EXCEEDED),
            CoerceError::NoUnit => format!(
                "holds a time, but the source sends a bare number; say what it counts with `columns.{name}.from`: epoch-days, \
                 epoch-seconds, epoch-millis, epoch-micros, epoch-nanos, or time-millis or time-micros for a time of day"
            ),
            CoerceError::NoDecimalForm => format!(
                "holds a decimal, but Debezium's text may be base64 or digits; say which with `columns.{name}.from`: \
                 \"decimal-base64(p,s)\" or \"decimal-text\""
            ),
            CoerceError::NoZone => {
                "holds a time as Sqoop writes it, in the zone of its JVM; name that zone with `source_time_zone`"
                    .to_owned()
            }
            CoerceError::NoLogicalType => format!(
                "is a bare {ty}, but the source sends a time; give the field a `logicalType` or `sqlType` in the adopted schema, \
                 or set `columns.{name}.from = \"plain\"` to keep the source's own number"
            ),
        };
        NormalizeError::incompatible(format!(
            "column {} of table {} {advice}",
            field.name, self.table.name
        ))
    }

    /// Asks for the table to grow if that could make `field` hold the value, and otherwise rejects the message.
    fn grow_or_reject(
        &self,
        plan: &RowPlan,
        field: &Field,
        value: Option<BoundMember<'_>>,
        why: &str,
    ) -> Box<NormalizeError> {
        let (source_type, node) = match value {
            Some(bound) => (plan.source_type(bound), bound.node),
            None => (&SourceType::Untyped, Node::NULL),
        };
        // This field is tried alone first, so that a stream of plainly bad values does not grow the whole table each time.
        let mut tried = field.clone();
        let may_grow = self
            .context
            .rules
            .evolver
            .fit(&mut tried, source_type, node)
            .is_err()
            || tried != *field
            || is_untyped_number_for(field, source_type, node)
            || field.slot.null == Null::Never;
        if may_grow && let Err(error) = self.check_table() {
            return error;
        }
        // Users know a successor only by the source's name for it.
        let column = match value {
            _ if !field.is_successor() => &field.name,
            Some(bound) => bound.node.key(),
            None => field.source_name(),
        };
        Box::new(NormalizeError::Reject(Rejection {
            reason: Reason::Value,
            column: Some(column.to_owned()),
            detail: format!("{why} (the column is {})", field.slot.ty),
        }))
    }
}
