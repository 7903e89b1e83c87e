//! Values that lakefeed itself has spelled as text, such as a column's default, back to a column's bytes.

use bumpalo::Bump;
use jiff::tz::TimeZone;

use super::{Coercer, Usage, ValueDialect};
use crate::normalize::limits::Allowance;
use crate::normalize::source_type::{SourceType, TypeHint};
use crate::normalize::syntax::{Node, TokenValue};
use crate::table::{Basis, Slot};

#[derive(Debug, Default)]
pub struct TextCoercer(Bump);

impl TextCoercer {
    /// Appends the value that `text` spells as in standard JSON. Returns false if `slot` cannot hold it.
    pub fn write(
        &mut self,
        text: &str,
        slot: &Slot,
        zone: Option<&TimeZone>,
        out: &mut Vec<u8>,
    ) -> bool {
        self.0.reset();
        let (arena, allowance) = (&self.0, &Allowance::default());
        let usage = Usage {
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
