//! Writes one value of a message as the Avro bytes of its field.
//!
//! That takes two steps. The source's declared type turns the token into a [`DecodedValue`], and the field's type then
//! takes that or refuses it. So each source type and each field type is handled once, whatever the syntax.
//!
//! In the files of this module, `decode_*` is the first step and `write_*` the second. `put_*` appends bare text, whose
//! length the caller writes.

mod calendar;
mod decimal;
mod decode;
mod decode_time;
mod dialect;
mod digits;
mod from_text;
mod nested;
pub(crate) mod number;
mod parse_time;
mod string;
mod write_time;

use bumpalo::Bump;
pub(crate) use decode::{decode_base64, decode_hex, decode_latin1};
pub(crate) use decode_time::nanos_in;
pub(crate) use dialect::ValueDialect;
pub(crate) use digits::Digits;
pub(crate) use from_text::TextCoercer;
use jiff::tz::TimeZone;
pub(crate) use parse_time::{EpochText, instant_millis};

use self::decode::DecodedValue;
use super::context::MessageContext;
use super::limits::Allowance;
use super::source_type::{SourceType, is_sql_decimal};
use super::syntax::{Node, TokenValue};
use crate::avro::binary::{put_bytes, put_long};
use crate::table::{Basis, Field, JdbcTime, Null, Slot, Type};

/// Why a value could not be written. The first two concern one message. The others need a setting, and would strike
/// every message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CoerceError {
    /// The field cannot hold the value, unless it can grow. The text says why, and never quotes the value.
    DoesNotFit(&'static str),
    /// The message has used up its allowance.
    TooLarge,
    /// A time came as a bare number, and nothing says what it counts.
    NoUnit,
    /// A decimal came as text, and nothing says whether that is base64 or digits.
    NoDecimalForm,
    /// A time must be read or written as Sqoop does, and `source_time_zone` is not set.
    NoZone,
    /// A time came for an adopted integer field, and nothing says how that field counts times.
    NoLogicalType,
}

/// The result of decoding or writing one value.
type CoerceResult<T = ()> = Result<T, CoerceError>;

const WRONG_TYPE: CoerceError = CoerceError::DoesNotFit("the value is of another type");

/// What decides the bytes of a field's values besides its slot. It is read from the field's attributes once, not for
/// each row.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FieldUsage {
    pub basis: Basis,
    /// The kind of time that a bare long or string holds, by Sqoop's `sqlType`.
    jdbc_time: Option<JdbcTime>,
    is_jdbc_instant: bool,
    /// Whether a string holds a decimal, by Sqoop's `sqlType`.
    sql_decimal: bool,
}

impl FieldUsage {
    pub(crate) fn of(field: &Field) -> Self {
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

/// Converts each value of one row to its field's type, and appends it to `out` in Avro's binary encoding.
pub(super) struct Coercer<'a> {
    pub arena: &'a Bump,
    pub allowance: &'a Allowance,
    pub dialect: &'a ValueDialect,
    /// The setting `source_time_zone`, if it is given.
    pub zone: Option<&'a TimeZone>,
    pub out: &'a mut Vec<u8>,
    /// How many times have lost digits below their field's unit.
    pub cut_times: u64,
}

impl<'a> Coercer<'a> {
    /// A coercer for the values of the message in `context`.
    #[inline]
    pub(crate) fn new(
        context: &MessageContext<'a>,
        dialect: &'a ValueDialect,
        out: &'a mut Vec<u8>,
    ) -> Self {
        Self {
            arena: context.arena,
            allowance: context.allowance,
            dialect,
            zone: context.rules.zone.as_ref(),
            out,
            cut_times: 0,
        }
    }

    /// Appends `node` as a value of `slot`. After an error, `out` may end in a part of the value.
    #[inline(always)]
    pub(crate) fn write(
        &mut self,
        node: Node<'a>,
        source_type: &SourceType,
        slot: &Slot,
        usage: FieldUsage,
    ) -> CoerceResult {
        let source_type = source_type.of(node);
        // Most values are already what their column holds.
        match (node.value(), source_type, &slot.ty) {
            (TokenValue::Null, ..) => self.null(slot),
            (TokenValue::Text(text), SourceType::Text | SourceType::Untyped, Type::String)
                if usage.is_plain() =>
            {
                self.write_not_null(slot);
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
                self.write_not_null(slot);
                self.write_long(int)
            }
            (TokenValue::Bool(value), SourceType::Boolean | SourceType::Untyped, Type::Boolean) => {
                self.write_not_null(slot);
                self.write_raw(&[value.into()])
            }
            _ => self.convert(node, source_type, slot, usage),
        }
    }

    /// The general case of [`Self::write`]. It is kept out of line, so that the loop over a row's fields stays small.
    #[inline(never)]
    fn convert(
        &mut self,
        node: Node<'a>,
        source_type: &SourceType,
        slot: &Slot,
        usage: FieldUsage,
    ) -> CoerceResult {
        let mut decoded = match decode::decode(self, node, source_type) {
            Ok(decoded) => decoded,
            Err(_) if self.dialect.blank_is_null && node.is_blank() => DecodedValue::Null,
            Err(error) => return Err(error),
        };
        if let DecodedValue::UntypedText(text) | DecodedValue::Text(text) = decoded
            && (matches!(slot.ty, Type::Date | Type::Timestamp { .. }) || usage.is_jdbc_instant)
        {
            // The text is parsed before the union index is written, because MySQL's zero date is a null.
            decoded = match slot.ty {
                Type::Date => parse_time::date(text, self.dialect.epoch_text)?,
                _ => parse_time::date_or_timestamp(text, self.dialect.epoch_text)?,
            };
        }
        if matches!(decoded, DecodedValue::Null) {
            return self.null(slot);
        }
        self.write_not_null(slot);
        match &slot.ty {
            Type::Null => Err(CoerceError::DoesNotFit("the column has no type yet")),
            Type::Boolean => self.write_boolean(decoded),
            Type::Int => {
                let int = i32::try_from(number::integer(decoded, usage.basis)?)
                    .map_err(|_| number::OUT_OF_RANGE)?;
                self.write_long(int.into())
            }
            Type::Long => match usage.jdbc_time {
                Some(kind) => write_time::write_jdbc_millis(self, decoded, kind),
                None => self.write_long(number::integer(decoded, usage.basis)?),
            },
            Type::Float => self.write_raw(&number::float(decoded)?.to_le_bytes()),
            Type::Double => self.write_raw(&number::double(decoded, usage.basis)?.to_le_bytes()),
            Type::String => string::write_string(self, decoded, node, source_type, usage),
            Type::Bytes => self
                .as_bytes(decoded)
                .map(|bytes| put_bytes(self.out, bytes)),
            Type::Date => write_time::write_date(self, decoded),
            Type::Time(unit) => write_time::write_time_of_day(self, decoded, *unit),
            Type::Timestamp { unit, local } => {
                write_time::write_timestamp(self, decoded, *unit, *local, usage.basis)
            }
            Type::Decimal {
                precision,
                scale,
                fixed,
            } => decimal::write_decimal(
                self,
                decoded,
                *precision,
                *scale,
                fixed.as_ref().map(|fixed| fixed.size),
            ),
            Type::Fixed(fixed) => match self.as_bytes(decoded)? {
                bytes if bytes.len() == fixed.size => self.write_raw(bytes),
                _ => Err(CoerceError::DoesNotFit("the value has another length")),
            },
            Type::Enum { symbols, .. } => {
                let index = symbols
                    .iter()
                    .position(|symbol| node.value() == TokenValue::Text(symbol));
                self.write_long(index.ok_or(CoerceError::DoesNotFit(
                    "the value is not one of the symbols",
                ))? as i64)
            }
            Type::Record(record) => nested::write_record(self, node, source_type, record),
            Type::Array(item) => {
                nested::write_items(self, node, TokenValue::Array, source_type, item, usage)
            }
            Type::Map(value) => {
                nested::write_items(self, node, TokenValue::Object, source_type, value, usage)
            }
            Type::Union(branches) => nested::write_union(self, node, source_type, branches, usage),
        }
    }

    /// Writes the union index that says a value follows, if the slot has a union.
    #[inline(always)]
    fn write_not_null(&mut self, slot: &Slot) {
        match slot.null {
            Null::Never => {}
            Null::First => self.out.push(2),
            Null::Second => self.out.push(0),
        }
    }

    #[inline(always)]
    pub(crate) fn null(&mut self, slot: &Slot) -> CoerceResult {
        const REQUIRED: CoerceError = CoerceError::DoesNotFit("the column cannot be null");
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

    /// Fails if the message has used up its allowance. It is called for each member of a nested value, so that a huge
    /// one is refused before it fills memory.
    #[inline]
    fn check_size(&self) -> CoerceResult {
        if self
            .allowance
            .covers(self.out.len(), self.arena.allocated_bytes())
        {
            Ok(())
        } else {
            Err(CoerceError::TooLarge)
        }
    }

    fn write_boolean(&mut self, decoded: DecodedValue<'_>) -> CoerceResult {
        let value = match decoded {
            DecodedValue::Bool(value) => value,
            DecodedValue::Int(int @ (0 | 1)) => int == 1,
            DecodedValue::UntypedNumber(text)
            | DecodedValue::UntypedText(text)
            | DecodedValue::Text(text) => decode::parse_boolean(text)?,
            _ => return Err(WRONG_TYPE),
        };
        self.write_raw(&[value.into()])
    }

    fn as_bytes(&self, decoded: DecodedValue<'a>) -> CoerceResult<&'a [u8]> {
        match decoded {
            DecodedValue::Bytes(bytes) => Ok(bytes),
            DecodedValue::UntypedText(text) => {
                decode::decode_bytes(self.arena, text, self.dialect.bytes)
            }
            _ => Err(WRONG_TYPE),
        }
    }

    #[inline(always)]
    fn write_long(&mut self, value: i64) -> CoerceResult {
        put_long(self.out, value);
        Ok(())
    }

    #[inline(always)]
    fn write_raw(&mut self, bytes: &[u8]) -> CoerceResult {
        self.out.extend_from_slice(bytes);
        Ok(())
    }
}
