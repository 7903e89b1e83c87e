//! Turns values that lakefeed itself has spelled as text, such as a column's default, back into a field's bytes.

use bumpalo::Bump;
use jiff::tz::TimeZone;

use super::{Coercer, FieldUsage, ValueDialect};
use crate::normalize::limits::Allowance;
use crate::normalize::source_type::{SourceType, TypeHint};
use crate::normalize::syntax::{Node, TokenValue};
use crate::table::{Basis, Slot};

/// Writes values from text. It keeps its scratch memory from one to the next.
#[derive(Debug, Default)]
pub(crate) struct TextCoercer(Bump);

impl TextCoercer {
    /// Appends the value that `text` spells as in standard JSON. Returns false if `slot` cannot hold it.
    pub(crate) fn write(
        &mut self,
        text: &str,
        slot: &Slot,
        zone: Option<&TimeZone>,
        out: &mut Vec<u8>,
    ) -> bool {
        self.0.reset();
        let arena = &self.0;
        let allowance = &Allowance::default();
        let usage = FieldUsage {
            basis: Basis::Fixed,
            jdbc_time: None,
            is_jdbc_instant: false,
            sql_decimal: false,
        };
        let node = Node::scalar(arena, TokenValue::Text(text), TypeHint::None);
        let mut coercer = Coercer {
            arena,
            allowance,
            dialect: &ValueDialect::PLAIN,
            zone,
            out,
            cut_times: 0,
        };
        coercer
            .write(node, &SourceType::Untyped, slot, usage)
            .is_ok()
    }
}
