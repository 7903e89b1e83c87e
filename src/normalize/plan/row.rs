//! One row's bytes: the columns in schema order, then the meta columns.

use super::bind::{Bound, Plan};
use crate::avro::binary::{put_bytes, put_long, put_prefixed};
use crate::normalize::change::{RowChange, RowOrigin};
use crate::normalize::coerce::{Coercer, Fault};
use crate::normalize::context::MessageContext;
use crate::normalize::syntax::TokenValue;
use crate::table::{Field, Table};

pub struct RowWriter<'r, 'a> {
    pub context: &'r MessageContext<'a>,
    pub change: &'r RowChange<'a, 'r>,
    pub table: &'r Table,
    pub plan: &'r Plan,
    pub cells: &'r [Option<Bound<'a>>],
}

impl RowWriter<'_, '_> {
    /// Returns how many times were cut, or the column at fault.
    #[inline]
    pub fn write(
        &self,
        out: &mut Vec<u8>,
        time: i64,
        row: i64,
        order: Option<i64>,
    ) -> Result<u64, (usize, Fault)> {
        let MessageContext {
            arena,
            rules,
            allowance,
            ..
        } = *self.context;
        let mut coercer = Coercer {
            arena,
            allowance,
            dialect: self.change.dialect,
            zone: rules.zone.as_ref(),
            out,
            cut_times: 0,
        };
        let mut is_complete = true;
        let columns = self
            .table
            .schema
            .fields()
            .iter()
            .zip(&self.plan.columns)
            .zip(self.cells);
        for (index, ((field, column), cell)) in columns.enumerate() {
            let written = match cell {
                Some(bound) if !matches!(bound.node.value(), TokenValue::Unsent) => coercer.write(
                    bound.node,
                    self.plan.source_type(*bound),
                    &field.slot,
                    column.usage,
                ),
                None if let Some(default) = column
                    .default
                    .as_ref()
                    .filter(|_| !self.change.op.removes()) =>
                {
                    coercer.out.extend_from_slice(default);
                    Ok(())
                }
                _ => {
                    is_complete = false;
                    coercer.null(&field.slot)
                }
            };
            written.map_err(|fault| (index, fault))?;
        }
        let cut_times = coercer.cut_times;
        if self.table.schema.has_meta() {
            self.meta(out, time, row, is_complete);
            long(out, order);
            if self.plan.version.is_some() {
                long(out, self.plan.version);
            }
        }
        Ok(cut_times)
    }

    fn meta(&self, out: &mut Vec<u8>, time: i64, row: i64, is_complete: bool) {
        let (change, message) = (self.change, self.context.message);
        let origin = change.origin.unwrap_or(RowOrigin {
            topic: message.topic,
            partition: message.partition.map(i64::from),
            offset: message.offset,
            row: Some(row),
            order: None,
        });
        text(out, Some(change.op.name()));
        long(out, Some(time));
        text(out, change.position);
        let mut missing = self.missing();
        // A truncate has no columns to send.
        let first = if is_complete || change.image.is_null() {
            None
        } else {
            missing.next()
        };
        if let Some(first) = branch(out, first) {
            put_prefixed(out, |out| {
                out.extend_from_slice(first.name.as_bytes());
                for field in missing {
                    out.push(b',');
                    out.extend_from_slice(field.name.as_bytes());
                }
            });
        }
        text(out, origin.topic);
        long(out, origin.partition);
        long(out, origin.offset);
        long(out, origin.row);
    }

    /// All the fields of each column that the change does not tell.
    fn missing(&self) -> impl Iterator<Item = &Field> {
        let columns = &self.plan.columns;
        let is_unknown = |index: usize| match self.cells[index] {
            Some(bound) => matches!(bound.node.value(), TokenValue::Unsent),
            None => {
                !self.change.is_whole
                    && (columns[index].default.is_none() || self.change.op.removes())
            }
        };
        let fields = self.table.schema.fields().iter().zip(columns).enumerate();
        fields.filter_map(move |(index, (field, column))| {
            let is_missing =
                is_unknown(index) && column.siblings.iter().all(|&sibling| is_unknown(sibling));
            (is_missing && !column.is_retired).then_some(field)
        })
    }
}

/// Writes whether a nullable column has a value.
#[inline(always)]
fn branch<T>(out: &mut Vec<u8>, value: Option<T>) -> Option<T> {
    out.push(if value.is_some() { 2 } else { 0 });
    value
}

#[inline(always)]
fn text(out: &mut Vec<u8>, value: Option<&str>) {
    if let Some(value) = branch(out, value) {
        put_bytes(out, value.as_bytes());
    }
}

#[inline(always)]
fn long(out: &mut Vec<u8>, value: Option<i64>) {
    if let Some(value) = branch(out, value) {
        put_long(out, value);
    }
}
