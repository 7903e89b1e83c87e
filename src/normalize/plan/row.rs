//! Writes one row's bytes: the source's fields in the schema's order, then the meta columns.

use super::bind::{BoundMember, RowPlan};
use crate::avro::binary::{put_bytes, put_long, put_prefixed};
use crate::normalize::change::{RowChange, RowOrigin};
use crate::normalize::coerce::{CoerceError, Coercer};
use crate::normalize::context::MessageContext;
use crate::normalize::syntax::TokenValue;
use crate::table::{Field, Table};

/// One change, matched to its table and ready to be written.
pub(crate) struct RowWriter<'r, 'a> {
    pub context: &'r MessageContext<'a>,
    pub change: &'r RowChange<'a, 'r>,
    pub table: &'r Table,
    pub plan: &'r RowPlan,
    /// For each source field of the table, the member of the row that goes to it.
    pub values: &'r [Option<BoundMember<'a>>],
}

impl RowWriter<'_, '_> {
    /// Appends the row, with `time`, `row` and `order` as its `meta_time`, `meta_row` and `meta_order`.
    ///
    /// It returns how many times lost digits, or the index of the field that failed and why.
    #[inline]
    pub(crate) fn write(
        &self,
        out: &mut Vec<u8>,
        time: i64,
        row: i64,
        order: Option<i64>,
    ) -> Result<u64, (usize, CoerceError)> {
        let mut coercer = Coercer::new(self.context, self.change.dialect, out);
        let mut is_complete = true;
        let planned_fields = self
            .table
            .schema
            .fields()
            .iter()
            .zip(&self.plan.fields)
            .zip(self.values);
        for (index, ((field, planned), value)) in planned_fields.enumerate() {
            let written = match value {
                Some(bound) if !matches!(bound.node.value(), TokenValue::Unsent) => coercer.write(
                    bound.node,
                    self.plan.source_type(*bound),
                    &field.slot,
                    planned.usage,
                ),
                None if let Some(default) = &planned.default
                    && !self.change.op.removes() =>
                {
                    coercer.out.extend_from_slice(default);
                    Ok(())
                }
                _ => {
                    is_complete = false;
                    coercer.null(&field.slot)
                }
            };
            written.map_err(|error| (index, error))?;
        }
        let cut_times = coercer.cut_times;
        if self.table.schema.has_meta() {
            self.write_meta(out, time, row, is_complete);
            put_nullable_long(out, order);
            if self.plan.version.is_some() {
                put_nullable_long(out, self.plan.version);
            }
        }
        Ok(cut_times)
    }

    /// Appends the first eight meta columns. `is_complete` says that every field had a value, which saves looking for
    /// the missing ones.
    fn write_meta(&self, out: &mut Vec<u8>, time: i64, row: i64, is_complete: bool) {
        let change = self.change;
        let message = self.context.message;
        let origin = change.origin.unwrap_or(RowOrigin {
            topic: message.topic,
            partition: message.partition.map(i64::from),
            offset: message.offset,
            row: Some(row),
            order: None,
        });
        put_nullable_text(out, Some(change.op.name()));
        put_nullable_long(out, Some(time));
        put_nullable_text(out, change.position);
        let mut missing = self.missing();
        // A truncate has no columns to send.
        let first = if is_complete || change.image.is_null() {
            None
        } else {
            missing.next()
        };
        if let Some(first) = put_union_index(out, first) {
            put_prefixed(out, |out| {
                out.extend_from_slice(first.name.as_bytes());
                for field in missing {
                    out.push(b',');
                    out.extend_from_slice(field.name.as_bytes());
                }
            });
        }
        put_nullable_text(out, origin.topic);
        put_nullable_long(out, origin.partition);
        put_nullable_long(out, origin.offset);
        put_nullable_long(out, origin.row);
    }

    /// The fields that `meta_missing` names: all the fields of each column whose value the change does not tell.
    fn missing(&self) -> impl Iterator<Item = &Field> {
        let planned_fields = &self.plan.fields;
        let is_unknown = |index: usize| match self.values[index] {
            Some(bound) => matches!(bound.node.value(), TokenValue::Unsent),
            None => {
                !self.change.is_whole
                    && (planned_fields[index].default.is_none() || self.change.op.removes())
            }
        };
        let fields = self
            .table
            .schema
            .fields()
            .iter()
            .zip(planned_fields)
            .enumerate();
        fields.filter_map(move |(index, (field, planned))| {
            let is_missing =
                is_unknown(index) && planned.siblings.iter().all(|&sibling| is_unknown(sibling));
            (is_missing && !planned.is_retired).then_some(field)
        })
    }
}

/// Writes whether a nullable meta column has a value, and passes the value on.
#[inline(always)]
fn put_union_index<T>(out: &mut Vec<u8>, value: Option<T>) -> Option<T> {
    out.push(if value.is_some() { 2 } else { 0 });
    value
}

#[inline(always)]
fn put_nullable_text(out: &mut Vec<u8>, value: Option<&str>) {
    if let Some(value) = put_union_index(out, value) {
        put_bytes(out, value.as_bytes());
    }
}

#[inline(always)]
fn put_nullable_long(out: &mut Vec<u8>, value: Option<i64>) {
    if let Some(value) = put_union_index(out, value) {
        put_long(out, value);
    }
}
