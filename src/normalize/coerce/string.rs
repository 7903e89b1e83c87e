//! Writes any value to a string field. A nested value becomes JSON text.

use super::calendar::Moment;
use super::decimal::write_decimal_text;
use super::decode::{DecodedValue, decode};
use super::write_time::{as_moment, as_temporal};
use super::{CoerceError, CoerceResult, Coercer, FieldUsage};
use crate::avro::binary::{begin_prefixed, end_prefixed, put_bytes};
use crate::normalize::source_type::SourceType;
use crate::normalize::syntax::{Node, TokenValue};
use crate::normalize::text;
use crate::normalize::text::SECONDS_PER_DAY;
use crate::table::{Basis, JdbcTime, Unit};

#[inline(always)]
pub(super) fn write_string<'a>(
    coercer: &mut Coercer<'a>,
    decoded: DecodedValue<'a>,
    node: Node<'a>,
    source_type: &SourceType,
    usage: FieldUsage,
) -> CoerceResult {
    match decoded {
        _ if usage.sql_decimal => write_decimal_text(coercer, decoded),
        DecodedValue::Text(text)
        | DecodedValue::UntypedText(text)
        | DecodedValue::UntypedNumber(text)
        | DecodedValue::Digits(text)
            if usage.jdbc_time.is_none() =>
        {
            put_bytes(coercer.out, text.as_bytes());
            Ok(())
        }
        _ => write_formatted(coercer, decoded, node, source_type, usage),
    }
}

fn write_formatted<'a>(
    coercer: &mut Coercer<'a>,
    decoded: DecodedValue<'a>,
    node: Node<'a>,
    source_type: &SourceType,
    usage: FieldUsage,
) -> CoerceResult {
    let start = begin_prefixed(coercer.out);
    match (usage.jdbc_time, node.value()) {
        (Some(kind), _) => put_java_text(coercer, decoded, kind)?,
        (None, TokenValue::Text(text)) if stays_as_sent(decoded, text, usage.basis) => {
            coercer.write_raw(text.as_bytes())?
        }
        (None, _) if matches!(decoded, DecodedValue::Nested) => {
            put_json(coercer, node, source_type)?
        }
        (None, _) => put_text(coercer, decoded)?,
    }
    end_prefixed(coercer.out, start);
    Ok(())
}

/// Appends a scalar in its standard spelling.
pub(super) fn put_text<'a>(coercer: &mut Coercer<'a>, decoded: DecodedValue<'a>) -> CoerceResult {
    let out = &mut *coercer.out;
    match decoded {
        DecodedValue::Null | DecodedValue::Nested => {}
        DecodedValue::Bool(value) => out.extend_from_slice(if value { b"true" } else { b"false" }),
        DecodedValue::Int(int) => out.extend_from_slice(itoa::Buffer::new().format(int).as_bytes()),
        DecodedValue::Float(float) if float.is_finite() => {
            out.extend_from_slice(zmij::Buffer::new().format(float).as_bytes())
        }
        DecodedValue::Float(float) => return put_text(coercer, DecodedValue::Double(float.into())),
        DecodedValue::Double(f64::INFINITY) => out.extend_from_slice(b"Infinity"),
        DecodedValue::Double(f64::NEG_INFINITY) => out.extend_from_slice(b"-Infinity"),
        DecodedValue::Double(double) => {
            out.extend_from_slice(zmij::Buffer::new().format(double).as_bytes())
        }
        DecodedValue::UntypedNumber(text)
        | DecodedValue::UntypedText(text)
        | DecodedValue::Text(text)
        | DecodedValue::Digits(text) => {
            out.extend_from_slice(text.as_bytes());
        }
        DecodedValue::Bytes(bytes) => base64_simd::STANDARD.encode_append(bytes, out),
        DecodedValue::Decimal { unscaled, scale } => {
            text::put_scaled(out, itoa::Buffer::new().format(unscaled), scale)
        }
        DecodedValue::Date(days) => text::put_date(out, days),
        DecodedValue::Time(nanos) => {
            coercer.cut_times += u64::from(nanos % 1_000 != 0);
            text::put_time(out, nanos.div_euclid(1_000), Unit::Micros);
        }
        DecodedValue::Timestamp(moment) => {
            put_date_and_time(coercer, moment.seconds, moment.nanos, b'T');
            if !moment.zoneless {
                coercer.out.push(b'Z');
            }
        }
        DecodedValue::Jdbc(..) => return put_text(coercer, as_temporal(coercer, decoded)?),
    }
    Ok(())
}

fn put_date_and_time(coercer: &mut Coercer<'_>, seconds: i64, nanos: u32, separator: u8) {
    text::put_date(coercer.out, seconds.div_euclid(SECONDS_PER_DAY));
    coercer.out.push(separator);
    text::put_time(
        coercer.out,
        seconds.rem_euclid(SECONDS_PER_DAY) * 1_000_000_000 + i64::from(nanos),
        Unit::Nanos,
    );
}

/// Appends a time as Sqoop spells it in a column that was mapped to a string.
fn put_java_text<'a>(
    coercer: &mut Coercer<'a>,
    decoded: DecodedValue<'a>,
    kind: JdbcTime,
) -> CoerceResult {
    let moment = match (decoded, kind) {
        (DecodedValue::Text(_) | DecodedValue::UntypedText(_), _)
        | (DecodedValue::Date(_), JdbcTime::Date)
        | (_, JdbcTime::Time) => {
            return put_text(coercer, decoded);
        }
        _ => as_moment(coercer, decoded)?,
    };
    if !moment.zoneless && coercer.zone.is_none() {
        return Err(CoerceError::NoZone);
    }
    let Moment { nanos, .. } = moment;
    put_date_and_time(coercer, moment.wall(coercer.zone), nanos, b' ');
    coercer.write_raw(if nanos == 0 { b".0" } else { b"" })
}

/// Appends compact JSON. Untyped numbers stay as they came, and typed values are spelled as in the `standard` JSON
/// style.
#[inline]
fn put_json<'a>(
    coercer: &mut Coercer<'a>,
    node: Node<'a>,
    source_type: &SourceType,
) -> CoerceResult {
    let source_type = match source_type.of(node) {
        SourceType::Json | SourceType::Text => &SourceType::Untyped,
        source_type => source_type,
    };
    match (node.value(), source_type) {
        (TokenValue::Text(text), SourceType::Untyped) => put_json_string(coercer, text),
        // NaN and Infinity need quotes.
        (TokenValue::Number(digits), SourceType::Untyped) if !digits.ends_with(['N', 'y']) => {
            coercer.write_raw(digits.as_bytes())
        }
        (TokenValue::Object | TokenValue::Array, SourceType::Untyped) => {
            put_json_children(coercer, node, source_type)
        }
        _ => put_typed_json(coercer, node, source_type),
    }
}

fn put_typed_json<'a>(
    coercer: &mut Coercer<'a>,
    node: Node<'a>,
    source_type: &SourceType,
) -> CoerceResult {
    match decode(coercer, node, source_type)? {
        DecodedValue::Null => coercer.write_raw(b"null"),
        DecodedValue::Nested => put_json_children(coercer, node, source_type),
        DecodedValue::Text(text) => put_json_string(coercer, text),
        decoded @ (DecodedValue::Bool(_) | DecodedValue::Int(_)) => put_text(coercer, decoded),
        decoded @ DecodedValue::Float(float) if float.is_finite() => put_text(coercer, decoded),
        decoded @ DecodedValue::Double(double) if double.is_finite() => put_text(coercer, decoded),
        decoded => {
            coercer.out.push(b'"');
            put_text(
                coercer,
                match decoded {
                    DecodedValue::Timestamp(moment) => DecodedValue::Timestamp(Moment {
                        seconds: moment.instant(coercer.zone),
                        zoneless: false,
                        ..moment
                    }),
                    other => other,
                },
            )?;
            coercer.write_raw(b"\"")
        }
    }
}

fn put_json_children<'a>(
    coercer: &mut Coercer<'a>,
    node: Node<'a>,
    source_type: &SourceType,
) -> CoerceResult {
    let is_array = node.is_array();
    coercer.out.push(if is_array { b'[' } else { b'{' });
    for (index, child) in node.children().enumerate() {
        coercer.check_size()?;
        if index > 0 {
            coercer.out.push(b',');
        }
        if !is_array {
            put_json_string(coercer, child.key())?;
            coercer.out.push(b':');
        }
        put_json(
            coercer,
            child,
            source_type.as_struct().map_or(source_type.item(), |shape| {
                shape.member_near(child.key(), index)
            }),
        )?;
    }
    coercer.write_raw(if is_array { b"]" } else { b"}" })
}

#[inline]
fn put_json_string(coercer: &mut Coercer<'_>, text: &str) -> CoerceResult {
    if text.len() <= 16
        && text
            .bytes()
            .all(|byte| byte >= b' ' && byte != b'"' && byte != b'\\')
    {
        coercer.out.push(b'"');
        coercer.out.extend_from_slice(text.as_bytes());
        return coercer.write_raw(b"\"");
    }
    serde_json::to_writer(&mut *coercer.out, text)
        .map_err(|_| CoerceError::DoesNotFit("the value cannot be written as JSON"))
}

/// Whether a typed value that came as text goes into a text field unchanged. Most do, so that they match what
/// odata2avro wrote, and the earlier rows that had no type.
fn stays_as_sent(decoded: DecodedValue<'_>, text: &str, basis: Basis) -> bool {
    match decoded {
        DecodedValue::Decimal { .. } | DecodedValue::Nested => false,
        DecodedValue::Time(_) => basis != Basis::Declared,
        DecodedValue::Double(double) => double.is_finite() || basis != Basis::Declared,
        _ => !text.starts_with("/Date("),
    }
}
