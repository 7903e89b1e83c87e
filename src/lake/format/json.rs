//! Prints Avro rows as JSON text. The schema and the style are compiled into steps once, and each row runs those.

use std::borrow::Cow;

use super::{JsonStyle, java};
use crate::avro::binary::{BinaryReader, Corrupt, unscaled};
use crate::normalize::scan::ByteVector;
use crate::normalize::{scan, text};
use crate::table::{Field, Null, Record, Slot, Type, Unit};

/// Text up to this long is copied as one piece of exactly this size. See [`put_prefix`].
const COPY_BYTES: usize = 32;

/// Prints the rows of one schema in one style.
#[derive(Debug)]
pub struct JsonPrinter {
    style: JsonStyle,
    columns: Vec<MemberPrinter>,
}

/// How to print one field of a record as a member of a JSON object.
#[derive(Debug)]
struct MemberPrinter {
    /// The comma, the quoted name and the colon, padded with zeros to at least [`COPY_BYTES`].
    label: Box<[u8]>,
    label_length: usize,
    value: SlotPrinter,
}

/// How to print a value that may be null.
#[derive(Debug)]
struct SlotPrinter {
    null: Null,
    step: PrintStep,
}

/// How to read a value of one type, and how to spell it.
#[derive(Debug)]
enum PrintStep {
    Null,
    Boolean,
    Integer,
    Float,
    Double,
    String,
    JavaString,
    Bytes,
    Fixed(usize),
    Date,
    Time(Unit),
    Timestamp { unit: Unit, local: bool },
    Decimal { scale: u8, size: Option<usize> },
    Enum(Vec<String>),
    Record(Vec<MemberPrinter>),
    Array(Box<SlotPrinter>),
    Map(Box<SlotPrinter>),
    Union(Vec<SlotPrinter>),
}

impl JsonPrinter {
    pub fn new(record: &Record, style: JsonStyle) -> Self {
        Self {
            style,
            columns: member_printers(record, style),
        }
    }

    /// Takes one row off `reader`, and appends it as a line.
    pub fn put_line(
        &self,
        reader: &mut BinaryReader<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Corrupt> {
        self.put_record(&self.columns, reader, out)?;
        if self.style != JsonStyle::Standard {
            // Hadoop prints the record as a key, then a tab and an empty value.
            out.push(b'\t');
        }
        out.push(b'\n');
        Ok(())
    }

    /// Takes the value of one column off `reader`, and appends it.
    pub fn put_column(
        &self,
        column: usize,
        reader: &mut BinaryReader<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Corrupt> {
        self.put_slot(&self.columns[column].value, reader, out)
    }

    fn put_record(
        &self,
        members: &[MemberPrinter],
        reader: &mut BinaryReader<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Corrupt> {
        let mut local = *reader;
        out.push(b'{');
        for member in members {
            put_prefix(out, &member.label, member.label_length);
            self.put_slot(&member.value, &mut local, out)?;
        }
        *reader = local;
        out.push(b'}');
        Ok(())
    }

    /// The most common types are printed in line, and the others by a call.
    #[inline(always)]
    fn put_slot(
        &self,
        slot: &SlotPrinter,
        reader: &mut BinaryReader<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Corrupt> {
        let is_present = slot.null.is_present(reader)?;
        let step = if is_present {
            &slot.step
        } else {
            &PrintStep::Null
        };
        match step {
            PrintStep::Null => out.extend_from_slice(b"null"),
            PrintStep::Integer => put_integer(out, reader.long()?),
            PrintStep::String => {
                let length = reader.size()?;
                let bytes = reader.0;
                put_prefix_as_string(out, bytes, reader.take(length)?.len());
            }
            other => {
                // The call gets a copy, so that the reader itself can stay in registers.
                let mut copy = *reader;
                self.put_other(other, &mut copy, out)?;
                *reader = copy;
            }
        }
        Ok(())
    }

    fn put_other(
        &self,
        step: &PrintStep,
        reader: &mut BinaryReader<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Corrupt> {
        let is_standard = self.style == JsonStyle::Standard;
        match step {
            PrintStep::Null | PrintStep::Integer | PrintStep::String => {
                unreachable!("put_slot prints these")
            }
            PrintStep::Boolean => {
                out.extend_from_slice(if reader.boolean()? { b"true" } else { b"false" })
            }
            PrintStep::Float => self.put_float(out, reader.float()?),
            PrintStep::Double => self.put_float(out, reader.double()?),
            PrintStep::JavaString => java::put_string(out, reader.bytes()?),
            PrintStep::Bytes => self.put_bytes(out, reader.bytes()?),
            PrintStep::Fixed(size) if is_standard => self.put_bytes(out, reader.take(*size)?),
            PrintStep::Fixed(size) => java::put_fixed(out, reader.take(*size)?),
            PrintStep::Date => {
                let days = reader.long()?;
                quoted(out, |out| text::put_date(out, days));
            }
            PrintStep::Time(unit) => {
                let value = reader.long()?;
                quoted(out, |out| text::put_time(out, value, *unit));
            }
            PrintStep::Timestamp { unit, local } => {
                let value = reader.long()?;
                quoted(out, |out| {
                    text::put_timestamp(out, value, *unit);
                    out.pop_if(|zone| *local && *zone == b'Z');
                });
            }
            PrintStep::Decimal { scale, size } => {
                let bytes = if let Some(size) = size {
                    reader.take(*size)?
                } else {
                    reader.bytes()?
                };
                let value = unscaled(bytes).ok_or(Corrupt)?;
                quoted(out, |out| text::put_decimal(out, value, *scale));
            }
            PrintStep::Enum(symbols) => {
                put_string(out, symbols.get(reader.size()?).ok_or(Corrupt)?.as_bytes())
            }
            PrintStep::Record(members) => self.put_record(members, reader, out)?,
            PrintStep::Array(item) => self.put_items(*b"[]", reader, out, |reader, out| {
                self.put_slot(item, reader, out)
            })?,
            PrintStep::Map(value) => self.put_items(*b"{}", reader, out, |reader, out| {
                let key = reader.bytes()?;
                if is_standard {
                    put_string(out, key);
                } else {
                    java::put_string(out, key);
                }
                put_separator(out, b':', self.style);
                self.put_slot(value, reader, out)
            })?,
            PrintStep::Union(branches) => {
                self.put_slot(branches.get(reader.size()?).ok_or(Corrupt)?, reader, out)?
            }
        }
        Ok(())
    }

    fn put_items<'a>(
        &self,
        [open, close]: [u8; 2],
        reader: &mut BinaryReader<'a>,
        out: &mut Vec<u8>,
        put_item: impl Fn(&mut BinaryReader<'a>, &mut Vec<u8>) -> Result<(), Corrupt>,
    ) -> Result<(), Corrupt> {
        out.push(open);
        let start = out.len();
        while let count @ 1.. = reader.block()? {
            for _ in 0..count {
                if out.len() > start {
                    put_separator(out, b',', self.style);
                }
                put_item(reader, out)?;
            }
        }
        out.push(close);
        Ok(())
    }

    fn put_float<F: zmij::Float + Into<f64> + Copy>(&self, out: &mut Vec<u8>, value: F) {
        let wide: f64 = value.into();
        let mut digits = zmij::Buffer::new();
        match wide {
            f64::INFINITY => out.extend_from_slice(b"\"Infinity\""),
            f64::NEG_INFINITY => out.extend_from_slice(b"\"-Infinity\""),
            _ if wide.is_nan() => out.extend_from_slice(b"\"NaN\""),
            _ if self.style == JsonStyle::Standard => {
                out.extend_from_slice(digits.format_finite(value).as_bytes())
            }
            _ => java::put_float(out, wide, digits.format_finite(value)),
        }
    }

    fn put_bytes(&self, out: &mut Vec<u8>, bytes: &[u8]) {
        match self.style {
            JsonStyle::Standard => {
                quoted(out, |out| base64_simd::STANDARD.encode_append(bytes, out))
            }
            JsonStyle::Hadoop => java::put_bytes(out, bytes),
            JsonStyle::Hadoop18 => {
                out.extend_from_slice(b"{\"bytes\": ");
                java::put_bytes(out, bytes);
                out.push(b'}');
            }
        }
    }
}

/// The content of a JSON string, or any other JSON value as it is written. Returns `None` for a malformed string.
pub(crate) fn unquote(json: &[u8]) -> Option<Cow<'_, str>> {
    match json {
        [b'"', inner @ .., b'"'] if !inner.contains(&b'\\') => Some(String::from_utf8_lossy(inner)),
        [b'"', ..] => serde_json::from_slice(json).ok().map(Cow::Owned),
        _ => Some(String::from_utf8_lossy(json)),
    }
}

fn member_printers(record: &Record, style: JsonStyle) -> Vec<MemberPrinter> {
    let member = |(index, field): (usize, &Field)| {
        let mut label = Vec::new();
        if index > 0 {
            put_separator(&mut label, b',', style);
        }
        put_string(&mut label, field.name.as_bytes());
        put_separator(&mut label, b':', style);
        let label_length = label.len();
        label.resize(label_length.max(COPY_BYTES), 0);
        MemberPrinter {
            label: label.into(),
            label_length,
            value: slot_printer(&field.slot, style),
        }
    };
    record.fields.iter().enumerate().map(member).collect()
}

fn slot_printer(slot: &Slot, style: JsonStyle) -> SlotPrinter {
    // Hadoop prints the type that underlies a logical one.
    let is_standard = style == JsonStyle::Standard;
    let step = match &slot.ty {
        Type::Null => PrintStep::Null,
        Type::Boolean => PrintStep::Boolean,
        Type::Float => PrintStep::Float,
        Type::Double => PrintStep::Double,
        Type::String if is_standard => PrintStep::String,
        Type::String => PrintStep::JavaString,
        Type::Date if is_standard => PrintStep::Date,
        Type::Time(unit) if is_standard => PrintStep::Time(*unit),
        Type::Timestamp { unit, local } if is_standard => PrintStep::Timestamp {
            unit: *unit,
            local: *local,
        },
        Type::Int | Type::Long | Type::Date | Type::Time(_) | Type::Timestamp { .. } => {
            PrintStep::Integer
        }
        Type::Decimal { scale, fixed, .. } if is_standard => PrintStep::Decimal {
            scale: *scale,
            size: fixed.as_ref().map(|fixed| fixed.size),
        },
        Type::Fixed(fixed)
        | Type::Decimal {
            fixed: Some(fixed), ..
        } => PrintStep::Fixed(fixed.size),
        Type::Bytes | Type::Decimal { .. } => PrintStep::Bytes,
        Type::Enum { symbols, .. } => PrintStep::Enum(symbols.clone()),
        Type::Record(record) => PrintStep::Record(member_printers(record, style)),
        Type::Array(item) => PrintStep::Array(Box::new(slot_printer(item, style))),
        Type::Map(value) => PrintStep::Map(Box::new(slot_printer(value, style))),
        Type::Union(branches) => PrintStep::Union(
            branches
                .iter()
                .map(|branch| slot_printer(branch, style))
                .collect(),
        ),
    };
    SlotPrinter {
        null: slot.null,
        step,
    }
}

fn put_separator(out: &mut Vec<u8>, separator: u8, style: JsonStyle) {
    out.push(separator);
    if style != JsonStyle::Standard {
        out.push(b' ');
    }
}

fn quoted(out: &mut Vec<u8>, put: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    put(out);
    out.push(b'"');
}

pub(super) fn put_integer(out: &mut Vec<u8>, value: i64) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

fn put_string(out: &mut Vec<u8>, text: &[u8]) {
    put_prefix_as_string(out, text, text.len());
}

/// Appends the first `length` of `bytes` as a JSON string.
///
/// The bytes after them are not printed. They let the scan and the copy work in pieces of a fixed size.
#[inline(always)]
fn put_prefix_as_string(out: &mut Vec<u8>, mut bytes: &[u8], mut length: usize) {
    bytes = &bytes[..bytes.len().min(length + COPY_BYTES)];
    out.push(b'"');
    loop {
        let plain = scan::length(bytes, ByteVector::need_json_escape).min(length);
        put_prefix(out, bytes, plain);
        if plain == length {
            return out.push(b'"');
        }
        put_escape(out, bytes[plain].into());
        bytes = &bytes[plain + 1..];
        length -= plain + 1;
    }
}

/// Appends the first `length` of `bytes`.
///
/// To copy a fixed number of bytes and drop some of them is quicker than a call that copies few.
#[inline(always)]
fn put_prefix(out: &mut Vec<u8>, bytes: &[u8], length: usize) {
    match bytes
        .first_chunk::<COPY_BYTES>()
        .filter(|_| length <= COPY_BYTES)
    {
        Some(chunk) => {
            out.extend_from_slice(chunk);
            out.truncate(out.len() - COPY_BYTES + length);
        }
        None => out.extend_from_slice(&bytes[..length]),
    }
}

/// Appends the JSON escape of one UTF-16 code unit.
pub(super) fn put_escape(out: &mut Vec<u8>, unit: u16) {
    let letter = match unit {
        0x08 => b'b',
        0x09 => b't',
        0x0a => b'n',
        0x0c => b'f',
        0x0d => b'r',
        0x22 | 0x5c => unit as u8,
        _ => b'u',
    };
    out.extend_from_slice(&[b'\\', letter]);
    if letter == b'u' {
        out.extend(
            [12, 8, 4, 0].map(|shift| b"0123456789ABCDEF"[usize::from((unit >> shift) & 0xf)]),
        );
    }
}
