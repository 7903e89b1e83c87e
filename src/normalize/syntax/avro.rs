//! Reads Avro's binary encoding onto a tape.

use std::sync::Arc;

use bumpalo::Bump;

use super::tape::{Node, Tape, TokenValue};
use crate::avro::binary::{BinaryReader, Corrupt};
use crate::avro::schema::{AvroKind, AvroSchema};
use crate::normalize::{NormalizeError, Reason, Result, SchemaText, limits, scan};

/// The schema that Avro data was written with, prepared for reading that data.
#[derive(Debug)]
pub struct WriterSchema {
    pub(in crate::normalize) parsed: AvroSchema,
    pub(in crate::normalize) source: SchemaText,
    root: ReadStep,
    /// The names and steps of each record's fields, at the index that the record has among the types of `parsed`.
    fields: Vec<Vec<(Box<str>, ReadStep)>>,
}

/// How to read a value of one type. Looking that up in the schema each time would cost more than reading most values.
#[derive(Debug)]
enum ReadStep {
    Null,
    Boolean,
    Integer,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    Enum(Arc<[String]>),
    Record(usize),
    Array(Box<ReadStep>),
    Map(Box<ReadStep>),
    Union(Box<[ReadStep]>),
}

impl From<Corrupt> for Box<NormalizeError> {
    #[cold]
    fn from(corrupt: Corrupt) -> Self {
        Reason::Malformed.because(corrupt.to_string())
    }
}

impl WriterSchema {
    pub fn parse(source: SchemaText) -> anyhow::Result<Self> {
        let parsed = AvroSchema::parse(&source.text, &source.references)?;
        let fields = parsed.types.iter().map(|ty| match &ty.kind {
            AvroKind::Record(fields) => fields
                .iter()
                .map(|field| {
                    (
                        field.source_name.as_str().into(),
                        ReadStep::of(&parsed, field.ty),
                    )
                })
                .collect(),
            _ => Vec::new(),
        });
        Ok(Self {
            root: ReadStep::of(&parsed, parsed.root),
            fields: fields.collect(),
            parsed,
            source,
        })
    }

    /// The length of the first datum in `bytes`.
    pub fn datum_length(&self, bytes: &[u8]) -> Result<usize, Corrupt> {
        let mut reader = BinaryReader(bytes);
        let mut values_left = limits::VALUES;
        self.skip(&self.root, &mut reader, 0, &mut values_left)?;
        Ok(bytes.len() - reader.0.len())
    }

    /// Reads bytes that must be exactly one datum.
    pub(in crate::normalize) fn read<'a>(
        &'a self,
        arena: &'a Bump,
        bytes: &'a [u8],
    ) -> Result<Node<'a>> {
        let mut reader = BinaryReader(bytes);
        let mut tape = Tape::new(arena, (bytes.len() / 2).clamp(16, 128));
        self.value(&self.root, "", &mut reader, &mut tape, 0)?;
        // Console tools add a line end. Anything else left over means that this is not the writer's schema.
        if !matches!(reader.0, b"" | b"\n" | b"\r\n") {
            return Err(Reason::Malformed
                .because(format!("{} bytes follow the Avro record", reader.0.len())));
        }
        Ok(tape.finish())
    }

    #[inline(always)]
    fn value<'a>(
        &'a self,
        step: &'a ReadStep,
        key: &'a str,
        reader: &mut BinaryReader<'a>,
        tape: &mut Tape<'a>,
        depth: usize,
    ) -> Result<()> {
        let (step, branch) = step.resolve(reader)?;
        let mut push = |value| tape.push_branch(key, value, branch as u16);
        match step {
            ReadStep::Null => push(TokenValue::Null),
            ReadStep::Boolean => push(TokenValue::Bool(reader.boolean()?)),
            ReadStep::Integer => push(TokenValue::Int(reader.long()?)),
            ReadStep::Float => push(TokenValue::Float(reader.float()?)),
            ReadStep::Double => push(TokenValue::Double(reader.double()?)),
            ReadStep::Bytes => push(TokenValue::Bytes(reader.bytes()?)),
            ReadStep::String => push(TokenValue::Text(text(reader)?)),
            ReadStep::Fixed(size) => push(TokenValue::Bytes(reader.take(*size)?)),
            ReadStep::Enum(symbols) => push(TokenValue::Text(
                symbols.get(reader.size()?).ok_or(Corrupt)?,
            )),
            ReadStep::Record(_) | ReadStep::Array(_) | ReadStep::Map(_) | ReadStep::Union(_) => {
                let container = match step {
                    ReadStep::Array(_) => TokenValue::Array,
                    _ => TokenValue::Object,
                };
                let opened = tape.next_index();
                tape.push_branch(key, container, branch as u16);
                *reader = self.members(step, *reader, tape, depth + 1)?;
                tape.close(opened);
            }
        }
        Ok(())
    }

    /// Reads the members of a record, an array or a map. The reader is passed and returned by value, which keeps it in
    /// registers.
    fn members<'a>(
        &'a self,
        step: &'a ReadStep,
        mut reader: BinaryReader<'a>,
        tape: &mut Tape<'a>,
        depth: usize,
    ) -> Result<BinaryReader<'a>> {
        tape.check_limits(depth)?;
        match step {
            ReadStep::Record(ty) => {
                for (key, step) in &self.fields[*ty] {
                    self.value(step, key, &mut reader, tape, depth)?;
                }
            }
            ReadStep::Array(item) | ReadStep::Map(item) => {
                while let count @ 1.. = reader.block()? {
                    for _ in 0..count {
                        tape.check_limits(depth)?;
                        let key = if matches!(step, ReadStep::Map(_)) {
                            text(&mut reader)?
                        } else {
                            ""
                        };
                        self.value(item, key, &mut reader, tape, depth)?;
                    }
                }
            }
            _ => return Err(Corrupt.into()),
        }
        Ok(reader)
    }

    /// Moves `reader` past one value. `values_left` bounds the work, because an array of nulls can claim any length in
    /// a few bytes.
    fn skip(
        &self,
        step: &ReadStep,
        reader: &mut BinaryReader<'_>,
        depth: usize,
        values_left: &mut usize,
    ) -> Result<(), Corrupt> {
        *values_left = values_left
            .checked_sub(1)
            .filter(|_| depth <= limits::DEPTH)
            .ok_or(Corrupt)?;
        match step.resolve(reader)?.0 {
            ReadStep::Null | ReadStep::Union(_) => Ok(()),
            ReadStep::Boolean => reader.take(1).map(drop),
            ReadStep::Integer | ReadStep::Enum(_) => reader.long().map(drop),
            ReadStep::Float => reader.take(4).map(drop),
            ReadStep::Double => reader.take(8).map(drop),
            ReadStep::Bytes | ReadStep::String => reader.bytes().map(drop),
            ReadStep::Fixed(size) => reader.take(*size).map(drop),
            ReadStep::Record(ty) => self.fields[*ty]
                .iter()
                .try_for_each(|(_, field)| self.skip(field, reader, depth + 1, values_left)),
            step @ (ReadStep::Array(item) | ReadStep::Map(item)) => {
                while let count @ 1.. = reader.block()? {
                    for _ in 0..count {
                        if matches!(step, ReadStep::Map(_)) {
                            reader.bytes()?;
                        }
                        self.skip(item, reader, depth + 1, values_left)?;
                    }
                }
                Ok(())
            }
        }
    }
}

impl ReadStep {
    fn of(schema: &AvroSchema, ty: usize) -> Self {
        match &schema.types[ty].kind {
            AvroKind::Null => Self::Null,
            AvroKind::Boolean => Self::Boolean,
            AvroKind::Int | AvroKind::Long => Self::Integer,
            AvroKind::Float => Self::Float,
            AvroKind::Double => Self::Double,
            AvroKind::Bytes => Self::Bytes,
            AvroKind::String => Self::String,
            AvroKind::Fixed(size) => Self::Fixed(*size),
            AvroKind::Enum(symbols) => Self::Enum(Arc::clone(symbols)),
            AvroKind::Record(_) => Self::Record(ty),
            AvroKind::Array(item) => Self::Array(Box::new(Self::of(schema, *item))),
            AvroKind::Map(value) => Self::Map(Box::new(Self::of(schema, *value))),
            AvroKind::Union(branches) => Self::Union(
                branches
                    .iter()
                    .map(|&branch| Self::of(schema, branch))
                    .collect(),
            ),
        }
    }

    /// Returns the step for the next value. For a union it reads the index of the branch, and returns that too.
    #[inline(always)]
    fn resolve(&self, reader: &mut BinaryReader<'_>) -> Result<(&Self, usize), Corrupt> {
        let Self::Union(branches) = self else {
            return Ok((self, 0));
        };
        let branch = reader.size()?;
        Ok((branches.get(branch).ok_or(Corrupt)?, branch))
    }
}

#[inline(always)]
fn text<'a>(reader: &mut BinaryReader<'a>) -> Result<&'a str> {
    let length = reader.size()?;
    let onward = reader.0;
    let bytes = reader.take(length)?;
    // The full check of every short string took 7% of a member's CPU time on Debezium's Avro.
    if scan::starts_with_ascii(onward, length) {
        // SAFETY: `bytes` are the first `length` bytes of `onward`, so they are ASCII, which is valid UTF-8.
        return Ok(unsafe { str::from_utf8_unchecked(bytes) });
    }
    simdutf8::basic::from_utf8(bytes)
        .map_err(|_| Reason::Malformed.because("an Avro string is not UTF-8"))
}
