//! Avro's binary encoding onto a tape.

use bumpalo::Bump;

use super::avro_schema::{AvroSchema, Kind};
use super::tape::{Node, Tape, Value};
use crate::normalize::binary::{Corrupt, Reader};
use crate::normalize::{BatchSchema, Outcome, Reason, Stop, limits};

/// The schema that Avro data was written with.
#[derive(Debug)]
pub struct WriterSchema {
    pub(in crate::normalize) parsed: AvroSchema,
    pub(in crate::normalize) source: BatchSchema,
}

impl From<Corrupt> for Box<Stop> {
    #[cold]
    fn from(corrupt: Corrupt) -> Self {
        Reason::Malformed.because(corrupt.to_string())
    }
}

impl WriterSchema {
    pub fn parse(source: BatchSchema) -> anyhow::Result<Self> {
        Ok(Self { parsed: AvroSchema::parse(&source.text, &source.references)?, source })
    }

    /// The length of the first datum in `bytes`.
    pub fn datum_length(&self, bytes: &[u8]) -> Result<usize, Corrupt> {
        let mut reader = Reader(bytes);
        self.skip(self.parsed.root, &mut reader, 0, &mut { limits::VALUES })?;
        Ok(bytes.len() - reader.0.len())
    }

    /// Reads bytes that must be exactly one datum.
    pub(in crate::normalize) fn read<'a>(&'a self, arena: &'a Bump, bytes: &'a [u8]) -> Outcome<Node<'a>> {
        let (mut reader, mut tape) = (Reader(bytes), Tape::new(arena, (bytes.len() / 2).clamp(16, 128)));
        self.value(self.parsed.root, "", &mut reader, &mut tape, 0)?;
        // Console tools add a line end. Anything else left over means that this is not the writer's schema.
        if !matches!(reader.0, b"" | b"\n" | b"\r\n") {
            return Err(Reason::Malformed.because(format!("{} bytes follow the Avro record", reader.0.len())));
        }
        Ok(tape.finish())
    }

    /// The type that the next value has, and its branch if it is in a union.
    #[inline(always)]
    fn resolve(&self, ty: usize, reader: &mut Reader<'_>) -> Result<(&Kind, usize), Corrupt> {
        match &self.parsed.types[ty].kind {
            Kind::Union(branches) => {
                let branch = reader.size()?;
                Ok((&self.parsed.types[*branches.get(branch).ok_or(Corrupt)?].kind, branch))
            }
            kind => Ok((kind, 0)),
        }
    }

    #[inline(always)]
    fn value<'a>(
        &'a self,
        ty: usize,
        key: &'a str,
        reader: &mut Reader<'a>,
        tape: &mut Tape<'a>,
        depth: usize,
    ) -> Outcome<()> {
        let (kind, branch) = self.resolve(ty, reader)?;
        let mut push = |value| tape.push_branch(key, value, branch as u16);
        match kind {
            Kind::Null => push(Value::Null),
            Kind::Boolean => push(Value::Bool(reader.boolean()?)),
            Kind::Int | Kind::Long => push(Value::Int(reader.long()?)),
            Kind::Float => push(Value::Float(reader.float()?)),
            Kind::Double => push(Value::Double(reader.double()?)),
            Kind::Bytes => push(Value::Bytes(reader.bytes()?)),
            Kind::String => push(Value::Text(text(reader)?)),
            Kind::Fixed(size) => push(Value::Bytes(reader.take(*size)?)),
            Kind::Enum(symbols) => push(Value::Text(symbols.get(reader.size()?).ok_or(Corrupt)?)),
            _ => {
                let opened = tape.next_index();
                tape.push_branch(
                    key,
                    if matches!(kind, Kind::Array(_)) { Value::Array } else { Value::Object },
                    branch as u16,
                );
                *reader = self.members(kind, *reader, tape, depth + 1)?;
                tape.close(opened);
            }
        }
        Ok(())
    }

    /// The reader goes in and out by value, which keeps it in registers.
    fn members<'a>(
        &'a self,
        kind: &'a Kind,
        mut reader: Reader<'a>,
        tape: &mut Tape<'a>,
        depth: usize,
    ) -> Outcome<Reader<'a>> {
        tape.check_limits(depth)?;
        match kind {
            Kind::Record(fields) => {
                for field in fields {
                    self.value(field.ty, &field.source_name, &mut reader, tape, depth)?;
                }
            }
            Kind::Array(ty) | Kind::Map(ty) => {
                while let count @ 1.. = reader.block()? {
                    for _ in 0..count {
                        tape.check_limits(depth)?;
                        let key = if matches!(kind, Kind::Map(_)) { text(&mut reader)? } else { "" };
                        self.value(*ty, key, &mut reader, tape, depth)?;
                    }
                }
            }
            _ => return Err(Corrupt.into()),
        }
        Ok(reader)
    }

    /// `values` counts down, because an array of nulls can claim any length in a few bytes.
    fn skip(&self, ty: usize, reader: &mut Reader<'_>, depth: usize, values: &mut usize) -> Result<(), Corrupt> {
        *values = values.checked_sub(1).filter(|_| depth <= limits::DEPTH).ok_or(Corrupt)?;
        match self.resolve(ty, reader)?.0 {
            Kind::Null | Kind::Union(_) => Ok(()),
            Kind::Boolean => reader.take(1).map(drop),
            Kind::Int | Kind::Long | Kind::Enum(_) => reader.long().map(drop),
            Kind::Float => reader.take(4).map(drop),
            Kind::Double => reader.take(8).map(drop),
            Kind::Bytes | Kind::String => reader.bytes().map(drop),
            Kind::Fixed(size) => reader.take(*size).map(drop),
            Kind::Record(fields) => fields.iter().try_for_each(|field| self.skip(field.ty, reader, depth + 1, values)),
            kind @ (Kind::Array(ty) | Kind::Map(ty)) => {
                while let count @ 1.. = reader.block()? {
                    for _ in 0..count {
                        if matches!(kind, Kind::Map(_)) {
                            reader.bytes()?;
                        }
                        self.skip(*ty, reader, depth + 1, values)?;
                    }
                }
                Ok(())
            }
        }
    }
}

#[inline(always)]
fn text<'a>(reader: &mut Reader<'a>) -> Outcome<&'a str> {
    let bytes = reader.bytes()?;
    if bytes.is_ascii() {
        // SAFETY: ASCII is UTF-8. The full check takes several times as long on short strings.
        return Ok(unsafe { str::from_utf8_unchecked(bytes) });
    }
    simdutf8::basic::from_utf8(bytes).map_err(|_| Reason::Malformed.because("an Avro string is not UTF-8"))
}
