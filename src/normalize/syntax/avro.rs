//! Avro's binary encoding onto a tape.

use std::sync::Arc;

use bumpalo::Bump;

use super::tape::{Node, Tape, TokenValue};
use crate::avro::binary::{BinaryReader, Corrupt};
use crate::avro::schema::{AvroKind, AvroSchema};
use crate::normalize::{NormalizeError, Reason, Result, SchemaText, limits, scan};

/// The schema that Avro data was written with.
#[derive(Debug)]
pub struct WriterSchema {
    pub(in crate::normalize) parsed: AvroSchema,
    pub(in crate::normalize) source: SchemaText,
    root: Step,
    /// By the place of a record among the types of `parsed`.
    fields: Vec<Vec<(Box<str>, Step)>>,
}

/// What reading needs of a type. Looking that up in the schema would cost more than reading most values.
#[derive(Debug)]
enum Step {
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
    Array(Box<Step>),
    Map(Box<Step>),
    Union(Box<[Step]>),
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
                        Step::of(&parsed, field.ty),
                    )
                })
                .collect(),
            _ => Vec::new(),
        });
        Ok(Self {
            root: Step::of(&parsed, parsed.root),
            fields: fields.collect(),
            parsed,
            source,
        })
    }

    /// The length of the first datum in `bytes`.
    pub fn datum_length(&self, bytes: &[u8]) -> Result<usize, Corrupt> {
        let mut reader = BinaryReader(bytes);
        self.skip(&self.root, &mut reader, 0, &mut { limits::VALUES })?;
        Ok(bytes.len() - reader.0.len())
    }

    /// Reads bytes that must be exactly one datum.
    pub(in crate::normalize) fn read<'a>(
        &'a self,
        arena: &'a Bump,
        bytes: &'a [u8],
    ) -> Result<Node<'a>> {
        let (mut reader, mut tape) = (
            BinaryReader(bytes),
            Tape::new(arena, (bytes.len() / 2).clamp(16, 128)),
        );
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
        step: &'a Step,
        key: &'a str,
        reader: &mut BinaryReader<'a>,
        tape: &mut Tape<'a>,
        depth: usize,
    ) -> Result<()> {
        let (step, branch) = step.resolve(reader)?;
        let mut push = |value| tape.push_branch(key, value, branch as u16);
        match step {
            Step::Null => push(TokenValue::Null),
            Step::Boolean => push(TokenValue::Bool(reader.boolean()?)),
            Step::Integer => push(TokenValue::Int(reader.long()?)),
            Step::Float => push(TokenValue::Float(reader.float()?)),
            Step::Double => push(TokenValue::Double(reader.double()?)),
            Step::Bytes => push(TokenValue::Bytes(reader.bytes()?)),
            Step::String => push(TokenValue::Text(text(reader)?)),
            Step::Fixed(size) => push(TokenValue::Bytes(reader.take(*size)?)),
            Step::Enum(symbols) => push(TokenValue::Text(
                symbols.get(reader.size()?).ok_or(Corrupt)?,
            )),
            _ => {
                let opened = tape.next_index();
                tape.push_branch(
                    key,
                    if matches!(step, Step::Array(_)) {
                        TokenValue::Array
                    } else {
                        TokenValue::Object
                    },
                    branch as u16,
                );
                *reader = self.members(step, *reader, tape, depth + 1)?;
                tape.close(opened);
            }
        }
        Ok(())
    }

    /// The reader goes in and out by value, which keeps it in registers.
    fn members<'a>(
        &'a self,
        step: &'a Step,
        mut reader: BinaryReader<'a>,
        tape: &mut Tape<'a>,
        depth: usize,
    ) -> Result<BinaryReader<'a>> {
        tape.check_limits(depth)?;
        match step {
            Step::Record(ty) => {
                for (key, step) in &self.fields[*ty] {
                    self.value(step, key, &mut reader, tape, depth)?;
                }
            }
            Step::Array(item) | Step::Map(item) => {
                while let count @ 1.. = reader.block()? {
                    for _ in 0..count {
                        tape.check_limits(depth)?;
                        let key = if matches!(step, Step::Map(_)) {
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

    /// `values` counts down, because an array of nulls can claim any length in a few bytes.
    fn skip(
        &self,
        step: &Step,
        reader: &mut BinaryReader<'_>,
        depth: usize,
        values: &mut usize,
    ) -> Result<(), Corrupt> {
        *values = values
            .checked_sub(1)
            .filter(|_| depth <= limits::DEPTH)
            .ok_or(Corrupt)?;
        match step.resolve(reader)?.0 {
            Step::Null | Step::Union(_) => Ok(()),
            Step::Boolean => reader.take(1).map(drop),
            Step::Integer | Step::Enum(_) => reader.long().map(drop),
            Step::Float => reader.take(4).map(drop),
            Step::Double => reader.take(8).map(drop),
            Step::Bytes | Step::String => reader.bytes().map(drop),
            Step::Fixed(size) => reader.take(*size).map(drop),
            Step::Record(ty) => self.fields[*ty]
                .iter()
                .try_for_each(|(_, field)| self.skip(field, reader, depth + 1, values)),
            step @ (Step::Array(item) | Step::Map(item)) => {
                while let count @ 1.. = reader.block()? {
                    for _ in 0..count {
                        if matches!(step, Step::Map(_)) {
                            reader.bytes()?;
                        }
                        self.skip(item, reader, depth + 1, values)?;
                    }
                }
                Ok(())
            }
        }
    }
}

impl Step {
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

    /// The step for the next value, and its branch if it is in a union.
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
    let (length, onward) = (reader.size()?, reader.0);
    let bytes = reader.take(length)?;
    if scan::starts_with_ascii(onward, length) {
        // SAFETY: ASCII is UTF-8. The full check takes several times as long on short strings.
        return Ok(unsafe { str::from_utf8_unchecked(bytes) });
    }
    simdutf8::basic::from_utf8(bytes)
        .map_err(|_| Reason::Malformed.because("an Avro string is not UTF-8"))
}
