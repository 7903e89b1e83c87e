//! What happens when there is no plan for a change, or the change does not fit it.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;

use super::bind::{Bound, Plan, Unbound};
use super::columns::may_be_changed_number;
use super::grow;
use super::grow::halt;
use crate::normalize::change::RowChange;
use crate::normalize::coerce::Fault;
use crate::normalize::context::MessageContext;
use crate::normalize::source_type::SourceType;
use crate::normalize::syntax::Node;
use crate::normalize::{Need, NormalizeError, Reason, Rejection, Result};
use crate::table::{Basis, Null, Table};

/// Plans kept for one table. Past this they are compiled anew.
const PLANS: usize = 256;

/// A table's plans, by shape and dialect.
pub type Plans = HashMap<(u64, usize), Plan>;

pub struct SlowPath<'s, 'a> {
    pub table: &'s Arc<Table>,
    pub context: &'s MessageContext<'a>,
    pub change: &'s RowChange<'a, 's>,
    /// The change's stamp.
    pub order: i64,
}

impl<'a> SlowPath<'_, 'a> {
    /// Succeeds only if the table needs no growth for the change.
    #[cold]
    pub fn check(&self) -> Result<()> {
        let to = grow::grown(self.table, false, self.context, self.change, self.order)?;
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

    #[inline]
    pub fn plan<'p>(&self, plans: &'p mut Plans) -> Result<&'p mut Plan> {
        let change = self.change;
        let id = (
            change.source_type.as_struct().map_or(0, |shape| shape.id),
            std::ptr::from_ref(change.dialect).addr(),
        );
        if plans.len() > PLANS {
            plans.clear();
        }
        Ok(match plans.entry(id) {
            Entry::Occupied(plan) => {
                if self.order < plan.get().list_moves_below {
                    self.check()?;
                }
                plan.into_mut()
            }
            Entry::Vacant(place) => {
                self.check()?;
                place.insert(Plan::new(self.table, self.context.rules, change))
            }
        })
    }

    #[cold]
    pub fn bind(&self, plan: &mut Plan) -> Result<&'a mut [Option<Bound<'a>>]> {
        self.check()?;
        if plan.is_overgrown() {
            *plan = Plan::new(self.table, self.context.rules, self.change);
        }
        plan.accept(self.table, self.context.rules, self.change);
        plan.bind(self.context.arena, self.change.image)
            .map_err(|unbound| {
                let column = if let Unbound::Twice(name) = unbound {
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

    #[cold]
    pub fn explain(
        &self,
        plan: &Plan,
        column: usize,
        cell: Option<Bound<'_>>,
        fault: Fault,
    ) -> Box<NormalizeError> {
        let field = &self.table.schema.fields()[column];
        let (name, ty, table) = (
            cell.map_or(field.source_name(), |bound| bound.node.key()),
            &field.slot.ty,
            &self.table.name,
        );
        let fault = match fault {
            // One document says nothing of the next, so no setting would mend it.
            Fault::NoUnit | Fault::NoMeaning
                if self.change.dialect.is_schemaless && field.basis != Basis::Fixed =>
            {
                Fault::Misfit("the value is of another type")
            }
            fault => fault,
        };
        let way_out = match fault {
            Fault::Misfit(why) => {
                // Trying this column alone keeps plain bad values off the slow path.
                let mut tried = field.clone();
                let (source_type, node) =
                    cell.map_or((&SourceType::Untyped, Node::NULL), |bound| (plan.source_type(bound), bound.node));
                let may_grow = self.context.rules.evolver.fit(&mut tried, source_type, node).is_err() || tried != *field;
                if (may_grow || may_be_changed_number(field, source_type, node) || field.slot.null == Null::Never)
                    && let Err(stop) = self.check()
                {
                    return stop;
                }
                let detail = format!("{why} (the column is {ty})");
                return Box::new(NormalizeError::Reject(Rejection {
                    reason: Reason::Value,
                    column: Some(if field.is_successor() { name.to_owned() } else { field.name.clone() }),
                    detail,
                }));
            }
            Fault::TooLarge => return Reason::Limit.because(crate::normalize::limits::Allowance::EXCEEDED),
            Fault::NoUnit => format!(
                "holds a time, but the source sends a bare number; say what it counts with `columns.{name}.from`: epoch-days, \
                 epoch-seconds, epoch-millis, epoch-micros, epoch-nanos, or time-millis or time-micros for a time of day"
            ),
            Fault::NoDecimalForm => format!(
                "holds a decimal, but Debezium's text may be base64 or digits; say which with `columns.{name}.from`: \
                 \"decimal-base64(p,s)\" or \"decimal-text\""
            ),
            Fault::NoZone => {
                "holds a time as Sqoop writes it, in the zone of its JVM; name that zone with `source_time_zone`"
                    .to_owned()
            }
            Fault::NoMeaning => format!(
                "is a bare {ty}, but the source sends a time; give the field a `logicalType` or `sqlType` in the adopted schema, \
                 or set `columns.{name}.from = \"plain\"` to keep the source's own number"
            ),
        };
        halt(format!("column {} of table {table} {way_out}", field.name))
    }
}
