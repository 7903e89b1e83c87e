//! Any value as text, and nested values as JSON text.

use super::calendar::Moment;
use super::cell::Cell;
use super::{Coerced, Coercer, Fault, Usage};
use crate::avro::binary::{begin_prefixed, end_prefixed, put_bytes};
use crate::normalize::source_type::SourceType;
use crate::normalize::syntax::{Node, TokenValue};
use crate::normalize::text;
use crate::normalize::text::SECONDS_PER_DAY;
use crate::table::{Basis, JdbcTime, Unit};

impl<'a> Coercer<'a> {
    #[inline(always)]
    pub(super) fn string(
        &mut self,
        cell: Cell<'a>,
        node: Node<'a>,
        source_type: &SourceType,
        usage: Usage,
    ) -> Coerced {
        match cell {
            _ if usage.sql_decimal => self.decimal_text(cell),
            Cell::Text(text) | Cell::Loose(text) | Cell::Number(text) | Cell::Digits(text)
                if usage.jdbc_time.is_none() =>
            {
                put_bytes(self.out, text.as_bytes());
                Ok(())
            }
            _ => self.formatted(cell, node, source_type, usage),
        }
    }

    fn formatted(
        &mut self,
        cell: Cell<'a>,
        node: Node<'a>,
        source_type: &SourceType,
        usage: Usage,
    ) -> Coerced {
        let start = begin_prefixed(self.out);
        match (usage.jdbc_time, node.value()) {
            (Some(kind), _) => self.java_text(cell, kind)?,
            (None, TokenValue::Text(text)) if stays_as_sent(cell, text, usage.basis) => {
                self.raw(text.as_bytes())?
            }
            (None, _) if matches!(cell, Cell::Nested) => self.json(node, source_type)?,
            (None, _) => self.text(cell)?,
        }
        end_prefixed(self.out, start);
        Ok(())
    }

    pub(super) fn text(&mut self, cell: Cell<'a>) -> Coerced {
        let out = &mut *self.out;
        match cell {
            Cell::Null | Cell::Nested => {}
            Cell::Bool(value) => out.extend_from_slice(if value { b"true" } else { b"false" }),
            Cell::Int(int) => out.extend_from_slice(itoa::Buffer::new().format(int).as_bytes()),
            Cell::Float(float) if float.is_finite() => {
                out.extend_from_slice(zmij::Buffer::new().format(float).as_bytes())
            }
            Cell::Float(float) => return self.text(Cell::Double(float.into())),
            Cell::Double(f64::INFINITY) => out.extend_from_slice(b"Infinity"),
            Cell::Double(f64::NEG_INFINITY) => out.extend_from_slice(b"-Infinity"),
            Cell::Double(double) => {
                out.extend_from_slice(zmij::Buffer::new().format(double).as_bytes())
            }
            Cell::Number(text) | Cell::Loose(text) | Cell::Text(text) | Cell::Digits(text) => {
                out.extend_from_slice(text.as_bytes());
            }
            Cell::Bytes(bytes) => base64_simd::STANDARD.encode_append(bytes, out),
            Cell::Decimal { unscaled, scale } => {
                text::put_scaled(out, itoa::Buffer::new().format(unscaled), scale)
            }
            Cell::Date(days) => text::put_date(out, days),
            Cell::Time(nanos) => {
                self.cut_times += u64::from(nanos % 1_000 != 0);
                text::put_time(out, nanos.div_euclid(1_000), Unit::Micros);
            }
            Cell::Timestamp(moment) => {
                self.date_and_time(moment.seconds, moment.nanos, b'T');
                self.out.extend((!moment.zoneless).then_some(b'Z'));
            }
            Cell::Jdbc(..) => return self.text(self.temporal(cell)?),
        }
        Ok(())
    }

    fn date_and_time(&mut self, seconds: i64, nanos: u32, separator: u8) {
        text::put_date(self.out, seconds.div_euclid(SECONDS_PER_DAY));
        self.out.push(separator);
        text::put_time(
            self.out,
            seconds.rem_euclid(SECONDS_PER_DAY) * 1_000_000_000 + i64::from(nanos),
            Unit::Nanos,
        );
    }

    /// What Sqoop writes for a time column that was mapped to a string.
    fn java_text(&mut self, cell: Cell<'a>, kind: JdbcTime) -> Coerced {
        let moment = match (cell, kind) {
            (Cell::Text(_) | Cell::Loose(_), _)
            | (Cell::Date(_), JdbcTime::Date)
            | (_, JdbcTime::Time) => {
                return self.text(cell);
            }
            _ => self.moment(cell)?,
        };
        if !moment.zoneless && self.zone.is_none() {
            return Err(Fault::NoZone);
        }
        let Moment { nanos, .. } = moment;
        self.date_and_time(moment.wall(self.zone), nanos, b' ');
        self.raw(if nanos == 0 { b".0" } else { b"" })
    }

    /// Compact, with numbers as they came and typed values as in standard JSON.
    #[inline]
    fn json(&mut self, node: Node<'a>, source_type: &SourceType) -> Coerced {
        let source_type = match source_type.of(node) {
            SourceType::Json | SourceType::Text => &SourceType::Untyped,
            source_type => source_type,
        };
        match (node.value(), source_type) {
            (TokenValue::Text(text), SourceType::Untyped) => self.json_string(text),
            // NaN and Infinity need quotes.
            (TokenValue::Number(digits), SourceType::Untyped) if !digits.ends_with(['N', 'y']) => {
                self.raw(digits.as_bytes())
            }
            (TokenValue::Object | TokenValue::Array, SourceType::Untyped) => {
                self.json_children(node, source_type)
            }
            _ => self.typed_json(node, source_type),
        }
    }

    fn typed_json(&mut self, node: Node<'a>, source_type: &SourceType) -> Coerced {
        match self.decode(node, source_type)? {
            Cell::Null => self.raw(b"null"),
            Cell::Nested => self.json_children(node, source_type),
            Cell::Text(text) => self.json_string(text),
            cell @ (Cell::Bool(_) | Cell::Int(_)) => self.text(cell),
            cell @ Cell::Float(float) if float.is_finite() => self.text(cell),
            cell @ Cell::Double(double) if double.is_finite() => self.text(cell),
            cell => {
                self.out.push(b'"');
                self.text(match cell {
                    Cell::Timestamp(moment) => Cell::Timestamp(Moment {
                        seconds: moment.instant(self.zone),
                        zoneless: false,
                        ..moment
                    }),
                    other => other,
                })?;
                self.raw(b"\"")
            }
        }
    }

    fn json_children(&mut self, node: Node<'a>, source_type: &SourceType) -> Coerced {
        let is_array = node.is_array();
        self.out.push(if is_array { b'[' } else { b'{' });
        for (index, child) in node.children().enumerate() {
            self.check_size()?;
            self.out.extend((index > 0).then_some(b','));
            if !is_array {
                self.json_string(child.key())?;
                self.out.push(b':');
            }
            self.json(
                child,
                source_type.as_struct().map_or(source_type.item(), |shape| {
                    shape.member_near(child.key(), index)
                }),
            )?;
        }
        self.raw(if is_array { b"]" } else { b"}" })
    }

    #[inline]
    fn json_string(&mut self, text: &str) -> Coerced {
        if text.len() <= 16
            && text
                .bytes()
                .all(|byte| byte >= b' ' && byte != b'"' && byte != b'\\')
        {
            self.out.push(b'"');
            self.out.extend_from_slice(text.as_bytes());
            return self.raw(b"\"");
        }
        serde_json::to_writer(&mut *self.out, text)
            .map_err(|_| Fault::Misfit("the value cannot be written as JSON"))
    }
}

/// A typed value that came as text goes into a text column unchanged, as odata2avro and earlier untyped rows have it.
fn stays_as_sent(cell: Cell<'_>, text: &str, basis: Basis) -> bool {
    match cell {
        Cell::Decimal { .. } | Cell::Nested => false,
        Cell::Time(_) => basis != Basis::Declared,
        Cell::Double(double) => double.is_finite() || basis != Basis::Declared,
        _ => !text.starts_with("/Date("),
    }
}
