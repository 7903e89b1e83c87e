//! A type together with whether it may be null, and how to step over such a value in a row's bytes.

use super::{AvroAttributes, Type};
use crate::avro::binary::{BinaryReader, Corrupt, put_long};

/// The type of a field, of an array's items or of a map's values, with whether it may be null.
#[derive(Clone, Debug, PartialEq)]
pub struct Slot {
    pub ty: Type,
    pub null: Null,
    pub attributes: AvroAttributes,
}

/// Whether a slot may be null, and where `"null"` stands in its Avro union. That decides the byte before each value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Null {
    /// There is no union, so no byte comes before the value.
    Never,
    /// The union is `["null", T]`.
    First,
    /// The union is `[T, "null"]`.
    Second,
}

impl Slot {
    pub fn nullable(ty: Type) -> Self {
        let null = if ty == Type::Null {
            Null::Never
        } else {
            Null::First
        };
        Self {
            ty,
            null,
            attributes: AvroAttributes::new(),
        }
    }

    /// Whether Avro allows null as the default. A default must be of the union's first type.
    pub(super) fn takes_null_default(&self) -> bool {
        self.null == Null::First || self.ty == Type::Null
    }

    /// Takes the union index, if there is one, off `reader`, and tells whether a value other than null follows.
    #[inline]
    pub fn is_present(&self, reader: &mut BinaryReader<'_>) -> Result<bool, Corrupt> {
        Ok(self.null.is_present(reader)? && !matches!(self.ty, Type::Null))
    }

    /// Takes one value, or null, off `reader`.
    #[inline]
    pub fn skip(&self, reader: &mut BinaryReader<'_>) -> Result<(), Corrupt> {
        if self.null.is_present(reader)? {
            self.ty.skip(reader)
        } else {
            Ok(())
        }
    }

    /// The bytes that stand for null in this slot, or `None` if it cannot be null.
    pub(super) fn null_bytes(&self) -> Option<Vec<u8>> {
        let index = match (self.null, &self.ty) {
            (Null::First, _) => 0,
            (Null::Second, _) => 1,
            (Null::Never, Type::Null) => return Some(Vec::new()),
            (Null::Never, Type::Union(branches)) => {
                branches.iter().position(|branch| branch.ty == Type::Null)?
            }
            (Null::Never, _) => return None,
        };
        let mut bytes = Vec::new();
        put_long(&mut bytes, index as i64);
        Some(bytes)
    }
}

impl Null {
    /// Takes the union index, if there is one, off `reader`, and tells whether a value follows.
    #[inline]
    pub fn is_present(self, reader: &mut BinaryReader<'_>) -> Result<bool, Corrupt> {
        if self == Self::Never {
            return Ok(true);
        }
        match reader.take(1)? {
            [0] => Ok(self == Self::Second),
            [2] => Ok(self == Self::First),
            _ => Err(Corrupt),
        }
    }
}
