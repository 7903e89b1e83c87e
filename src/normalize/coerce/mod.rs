//! One value from its token to its column's bytes, in two steps: the source's encoding gives a [`Cell`], and the
//! column's type takes it. So each encoding and each type is handled once, whatever the syntax.

mod calendar;
mod cell;
mod decimal;
mod from_text;
mod nested;
pub mod number;
mod parse_time;
mod string;
mod time;

use bumpalo::Bump;
pub use cell::{decode_base64, decode_hex, decode_latin1};
pub use decimal::Digits;
pub use from_text::TextCoercer;
use jiff::tz::TimeZone;
pub use parse_time::{EpochText, instant_millis};
pub use time::nanos_in;

use self::cell::Cell;
use super::limits::Allowance;
use super::source_type::{BytesEncoding, SourceType, is_sql_decimal};
use super::syntax::{Node, TokenValue};
use crate::avro::binary::{put_bytes, put_long};
use crate::table::{Basis, Field, JdbcTime, Null, Slot, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The column cannot hold the value, unless it may grow.
    Misfit(&'static str),
    /// The message has used up its allowance.
    TooLarge,
    /// The remaining faults are the settings' and would strike every message.
    NoUnit,
    NoDecimalForm,
    NoZone,
    NoMeaning,
}

type Coerced<T = ()> = Result<T, Fault>;

const WRONG_TYPE: Fault = Fault::Misfit("the value is of another type");

/// A producer's habits for values whose type is not declared.
#[derive(Debug)]
pub struct ValueDialect {
    pub bytes: BytesEncoding,
    /// Text for a decimal may be base64, which cannot be told from digits.
    pub opaque_decimals: bool,
    /// Blank text stands for no value in a column that is not text.
    pub blank_is_null: bool,
    pub epoch_text: EpochText,
    /// Times are in steps of 100 ns, as in SQL Server. That shows which counts of nanoseconds have overflowed.
    pub has_ticks: bool,
    /// The source has no schema, so a type beside a value says nothing of the column's other values.
    pub is_schemaless: bool,
    /// Members of a row's image that belong to the envelope.
    pub hides: fn(&str) -> bool,
}

impl ValueDialect {
    pub const PLAIN: Self = Self {
        bytes: BytesEncoding::Base64,
        opaque_decimals: false,
        blank_is_null: false,
        epoch_text: EpochText::DotNet,
        has_ticks: false,
        is_schemaless: false,
        hides: |_| false,
    };
}

/// What decides a value's bytes, besides its slot.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub basis: Basis,
    /// What Sqoop's `sqlType` says that a bare long or string means.
    jdbc_time: Option<JdbcTime>,
    is_jdbc_instant: bool,
    sql_decimal: bool,
}

impl Usage {
    pub fn of(field: &Field) -> Self {
        let code = field.sql_type();
        Self {
            basis: field.basis,
            jdbc_time: code.and_then(JdbcTime::from_sql_type),
            is_jdbc_instant: code.is_some() && field.is_jdbc_instant(),
            sql_decimal: code.is_some_and(is_sql_decimal),
        }
    }

    #[inline]
    fn is_plain(self) -> bool {
        self.jdbc_time.is_none() && !self.sql_decimal
    }
}

pub(super) struct Coercer<'a> {
    pub arena: &'a Bump,
    pub allowance: &'a Allowance,
    pub dialect: &'a ValueDialect,
    /// `source_time_zone`, if it was given.
    pub zone: Option<&'a TimeZone>,
    pub out: &'a mut Vec<u8>,
    pub cut_times: u64,
}

impl<'a> Coercer<'a> {
    #[inline(always)]
    pub fn write(
        &mut self,
        node: Node<'a>,
        source_type: &SourceType,
        slot: &Slot,
        usage: Usage,
    ) -> Coerced {
        let source_type = source_type.of(node);
        // Most values are already what their column holds.
        match (node.value(), source_type, &slot.ty) {
            (TokenValue::Null, ..) => self.null(slot),
            (TokenValue::Text(text), SourceType::Text | SourceType::Untyped, Type::String)
                if usage.is_plain() =>
            {
                self.present(slot);
                put_bytes(self.out, text.as_bytes());
                Ok(())
            }
            (
                TokenValue::Int(_) | TokenValue::Number(_),
                SourceType::Int | SourceType::Long | SourceType::Untyped,
                Type::Int | Type::Long,
            ) if usage.is_plain()
                && let Some(int) = node.int()
                && (i32::try_from(int).is_ok()
                    || (matches!(slot.ty, Type::Long) && number::fits_double(int))) =>
            {
                self.present(slot);
                self.long(int)
            }
            (TokenValue::Bool(value), SourceType::Boolean | SourceType::Untyped, Type::Boolean) => {
                self.present(slot);
                self.raw(&[value.into()])
            }
            _ => self.convert(node, source_type, slot, usage),
        }
    }

    #[inline(never)]
    fn convert(
        &mut self,
        node: Node<'a>,
        source_type: &SourceType,
        slot: &Slot,
        usage: Usage,
    ) -> Coerced {
        let mut cell = match self.decode(node, source_type) {
            Ok(cell) => cell,
            Err(_) if self.dialect.blank_is_null && node.is_blank() => Cell::Null,
            Err(fault) => return Err(fault),
        };
        if let Cell::Loose(text) | Cell::Text(text) = cell
            && (matches!(slot.ty, Type::Date | Type::Timestamp { .. }) || usage.is_jdbc_instant)
        {
            // Read before the null is decided, because MySQL's zero date is one.
            cell = match slot.ty {
                Type::Date => parse_time::date(text, self.dialect.epoch_text)?,
                _ => parse_time::date_or_timestamp(text, self.dialect.epoch_text)?,
            };
        }
        if matches!(cell, Cell::Null) {
            return self.null(slot);
        }
        self.present(slot);
        match &slot.ty {
            Type::Null => Err(Fault::Misfit("the column has no type yet")),
            Type::Boolean => self.boolean(cell),
            Type::Int => {
                let int = i32::try_from(number::integer(cell, usage.basis)?)
                    .map_err(|_| number::OUT_OF_RANGE)?;
                self.long(int.into())
            }
            Type::Long => match usage.jdbc_time {
                Some(kind) => self.jdbc_millis(cell, kind),
                None => self.long(number::integer(cell, usage.basis)?),
            },
            Type::Float => self.raw(&number::float(cell)?.to_le_bytes()),
            Type::Double => self.raw(&number::double(cell, usage.basis)?.to_le_bytes()),
            Type::String => self.string(cell, node, source_type, usage),
            Type::Bytes => self.binary(cell).map(|bytes| put_bytes(self.out, bytes)),
            Type::Date => self.date(cell),
            Type::Time(unit) => self.time_of_day(cell, *unit),
            Type::Timestamp { unit, local } => self.timestamp(cell, *unit, *local, usage.basis),
            Type::Decimal {
                precision,
                scale,
                fixed,
            } => self.decimal(
                cell,
                *precision,
                *scale,
                fixed.as_ref().map(|fixed| fixed.size),
            ),
            Type::Fixed(fixed) => match self.binary(cell)? {
                bytes if bytes.len() == fixed.size => self.raw(bytes),
                _ => Err(Fault::Misfit("the value has another length")),
            },
            Type::Enum { symbols, .. } => {
                let index = symbols
                    .iter()
                    .position(|symbol| node.value() == TokenValue::Text(symbol));
                self.long(index.ok_or(Fault::Misfit("the value is not one of the symbols"))? as i64)
            }
            Type::Record(record) => self.record(node, source_type, record),
            Type::Array(item) => self.items(node, TokenValue::Array, source_type, item, usage),
            Type::Map(value) => self.items(node, TokenValue::Object, source_type, value, usage),
            Type::Union(branches) => self.union(node, source_type, branches, usage),
        }
    }

    #[inline(always)]
    fn present(&mut self, slot: &Slot) {
        match slot.null {
            Null::Never => {}
            Null::First => self.out.push(2),
            Null::Second => self.out.push(0),
        }
    }

    #[inline(always)]
    pub fn null(&mut self, slot: &Slot) -> Coerced {
        const REQUIRED: Fault = Fault::Misfit("the column cannot be null");
        match (slot.null, &slot.ty) {
            (Null::First, _) => self.out.push(0),
            (Null::Second, _) => self.out.push(2),
            (Null::Never, Type::Null) => {}
            (Null::Never, Type::Union(branches)) => {
                put_long(
                    self.out,
                    branches
                        .iter()
                        .position(|branch| branch.ty == Type::Null)
                        .ok_or(REQUIRED)? as i64,
                );
            }
            (Null::Never, _) => return Err(REQUIRED),
        }
        Ok(())
    }

    /// Called for each member of a nested value, so that one past the allowance is refused before it fills memory.
    #[inline]
    fn check_size(&self) -> Coerced {
        if self
            .allowance
            .covers(self.out.len(), self.arena.allocated_bytes())
        {
            Ok(())
        } else {
            Err(Fault::TooLarge)
        }
    }

    fn boolean(&mut self, cell: Cell<'_>) -> Coerced {
        let value = match cell {
            Cell::Bool(value) => value,
            Cell::Int(int @ (0 | 1)) => int == 1,
            Cell::Number(text) | Cell::Loose(text) | Cell::Text(text) => cell::parse_boolean(text)?,
            _ => return Err(WRONG_TYPE),
        };
        self.raw(&[value.into()])
    }

    fn binary(&self, cell: Cell<'a>) -> Coerced<&'a [u8]> {
        match cell {
            Cell::Bytes(bytes) => Ok(bytes),
            Cell::Loose(text) => cell::decode_bytes(self.arena, text, self.dialect.bytes),
            _ => Err(WRONG_TYPE),
        }
    }

    #[inline(always)]
    fn long(&mut self, value: i64) -> Coerced {
        put_long(self.out, value);
        Ok(())
    }

    #[inline(always)]
    fn raw(&mut self, bytes: &[u8]) -> Coerced {
        self.out.extend_from_slice(bytes);
        Ok(())
    }
}
