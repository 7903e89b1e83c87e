//! Avro rows as JSON text. The schema and the style are compiled into steps once.

use super::{JsonStyle, java};
use crate::avro::binary::{BinaryReader, Corrupt, unscaled};
use crate::normalize::scan::ByteVector;
use crate::normalize::{scan, text};
use crate::table::{Field, Null, Record, Slot, Type, Unit};

const SHORT: usize = 32;

#[derive(Debug)]
pub struct JsonPrinter {
    style: JsonStyle,
    columns: Vec<Member>,
}

#[derive(Debug)]
struct Member {
    /// The separator, the quoted name and the colon, and then zeros for `put_first`.
    label: Box<[u8]>,
    label_length: usize,
    value: Cell,
}

#[derive(Debug)]
struct Cell {
    null: Null,
    step: Step,
}

#[derive(Debug)]
enum Step {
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
    Record(Vec<Member>),
    Array(Box<Cell>),
    Map(Box<Cell>),
    Union(Vec<Cell>),
}

impl JsonPrinter {
    pub fn new(record: &Record, style: JsonStyle) -> Self {
        Self {
            style,
            columns: members(record, style),
        }
    }

    /// Takes one row off `reader`.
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

    /// Takes the value of one column off `reader`.
    pub fn put_column(
        &self,
        column: usize,
        reader: &mut BinaryReader<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Corrupt> {
        self.put_cell(&self.columns[column].value, reader, out)
    }

    fn put_record(
        &self,
        members: &[Member],
        reader: &mut BinaryReader<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Corrupt> {
        let mut local = *reader;
        out.push(b'{');
        for member in members {
            put_first(out, &member.label, member.label_length);
            self.put_cell(&member.value, &mut local, out)?;
        }
        *reader = local;
        out.push(b'}');
        Ok(())
    }

    #[inline(always)]
    fn put_cell(
        &self,
        cell: &Cell,
        reader: &mut BinaryReader<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Corrupt> {
        match if cell.null.is_present(reader)? {
            &cell.step
        } else {
            &Step::Null
        } {
            Step::Null => out.extend_from_slice(b"null"),
            Step::Integer => put_integer(out, reader.long()?),
            Step::String => {
                let (length, onward) = (reader.size()?, reader.0);
                put_first_as_string(out, onward, reader.take(length)?.len());
            }
            other => {
                // Lending a copy lets the reader itself stay in registers.
                let mut lent = *reader;
                self.put_other(other, &mut lent, out)?;
                *reader = lent;
            }
        }
        Ok(())
    }

    fn put_other(
        &self,
        step: &Step,
        reader: &mut BinaryReader<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Corrupt> {
        let standard = self.style == JsonStyle::Standard;
        match step {
            Step::Null | Step::Integer | Step::String => unreachable!("put_cell prints these"),
            Step::Boolean => {
                out.extend_from_slice(if reader.boolean()? { b"true" } else { b"false" })
            }
            Step::Float => self.put_float(out, reader.float()?),
            Step::Double => self.put_float(out, reader.double()?),
            Step::JavaString => java::put_string(out, reader.bytes()?),
            Step::Bytes => self.put_bytes(out, reader.bytes()?),
            Step::Fixed(size) if standard => self.put_bytes(out, reader.take(*size)?),
            Step::Fixed(size) => java::put_fixed(out, reader.take(*size)?),
            Step::Date => {
                let days = reader.long()?;
                quoted(out, |out| text::put_date(out, days));
            }
            Step::Time(unit) => {
                let value = reader.long()?;
                quoted(out, |out| text::put_time(out, value, *unit));
            }
            Step::Timestamp { unit, local } => {
                let value = reader.long()?;
                quoted(out, |out| {
                    text::put_timestamp(out, value, *unit);
                    out.pop_if(|zone| *local && *zone == b'Z');
                });
            }
            Step::Decimal { scale, size } => {
                let bytes = if let Some(size) = size {
                    reader.take(*size)?
                } else {
                    reader.bytes()?
                };
                let value = unscaled(bytes).ok_or(Corrupt)?;
                quoted(out, |out| text::put_decimal(out, value, *scale));
            }
            Step::Enum(symbols) => {
                put_string(out, symbols.get(reader.size()?).ok_or(Corrupt)?.as_bytes())
            }
            Step::Record(members) => self.put_record(members, reader, out)?,
            Step::Array(item) => self.put_items(*b"[]", reader, out, |reader, out| {
                self.put_cell(item, reader, out)
            })?,
            Step::Map(value) => self.put_items(*b"{}", reader, out, |reader, out| {
                (if standard {
                    put_string
                } else {
                    java::put_string
                })(out, reader.bytes()?);
                put_separator(out, b':', self.style);
                self.put_cell(value, reader, out)
            })?,
            Step::Union(branches) => {
                self.put_cell(branches.get(reader.size()?).ok_or(Corrupt)?, reader, out)?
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

fn members(record: &Record, style: JsonStyle) -> Vec<Member> {
    let member = |(index, field): (usize, &Field)| {
        let mut label = Vec::new();
        if index > 0 {
            put_separator(&mut label, b',', style);
        }
        put_string(&mut label, field.name.as_bytes());
        put_separator(&mut label, b':', style);
        let label_length = label.len();
        label.resize(label_length.max(SHORT), 0);
        Member {
            label: label.into(),
            label_length,
            value: cell(&field.slot, style),
        }
    };
    record.fields.iter().enumerate().map(member).collect()
}

fn cell(slot: &Slot, style: JsonStyle) -> Cell {
    // Hadoop prints the type that underlies a logical one.
    let standard = style == JsonStyle::Standard;
    let step = match &slot.ty {
        Type::Null => Step::Null,
        Type::Boolean => Step::Boolean,
        Type::Float => Step::Float,
        Type::Double => Step::Double,
        Type::String if standard => Step::String,
        Type::String => Step::JavaString,
        Type::Date if standard => Step::Date,
        Type::Time(unit) if standard => Step::Time(*unit),
        Type::Timestamp { unit, local } if standard => Step::Timestamp {
            unit: *unit,
            local: *local,
        },
        Type::Int | Type::Long | Type::Date | Type::Time(_) | Type::Timestamp { .. } => {
            Step::Integer
        }
        Type::Decimal { scale, fixed, .. } if standard => Step::Decimal {
            scale: *scale,
            size: fixed.as_ref().map(|fixed| fixed.size),
        },
        Type::Fixed(fixed)
        | Type::Decimal {
            fixed: Some(fixed), ..
        } => Step::Fixed(fixed.size),
        Type::Bytes | Type::Decimal { .. } => Step::Bytes,
        Type::Enum { symbols, .. } => Step::Enum(symbols.clone()),
        Type::Record(record) => Step::Record(members(record, style)),
        Type::Array(item) => Step::Array(Box::new(cell(item, style))),
        Type::Map(value) => Step::Map(Box::new(cell(value, style))),
        Type::Union(branches) => {
            Step::Union(branches.iter().map(|branch| cell(branch, style)).collect())
        }
    };
    Cell {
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
    put_first_as_string(out, text, text.len());
}

/// The bytes after the first `length` only let the scan and the copy go by whole chunks.
#[inline(always)]
fn put_first_as_string(out: &mut Vec<u8>, mut onward: &[u8], mut length: usize) {
    onward = &onward[..onward.len().min(length + SHORT)];
    out.push(b'"');
    loop {
        let plain = scan::length(onward, ByteVector::need_json_escape).min(length);
        put_first(out, onward, plain);
        if plain == length {
            return out.push(b'"');
        }
        put_escape(out, onward[plain].into());
        (onward, length) = (&onward[plain + 1..], length - plain - 1);
    }
}

/// Copying a fixed number of bytes and dropping some is quicker than a call that copies few.
#[inline(always)]
fn put_first(out: &mut Vec<u8>, bytes: &[u8], length: usize) {
    match bytes.first_chunk::<SHORT>().filter(|_| length <= SHORT) {
        Some(chunk) => {
            out.extend_from_slice(chunk);
            out.truncate(out.len() - SHORT + length);
        }
        None => out.extend_from_slice(&bytes[..length]),
    }
}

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
