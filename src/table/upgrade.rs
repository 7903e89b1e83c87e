//! Walks rows by their schema, and re-encodes those of an earlier version of a table under a later one.

use anyhow::{Context, bail, ensure};

use super::{Null, Record, Schema, Slot, Type};
use crate::avro::binary::{BinaryReader, Corrupt, put_bytes, put_long};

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

impl Slot {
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

    /// How null is written here.
    fn null_bytes(&self) -> Option<Vec<u8>> {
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

impl Type {
    fn skip(&self, reader: &mut BinaryReader<'_>) -> Result<(), Corrupt> {
        match self {
            Self::Null => Ok(()),
            Self::Boolean => reader.take(1).map(drop),
            Self::Float => reader.take(4).map(drop),
            Self::Double => reader.take(8).map(drop),
            Self::Int
            | Self::Long
            | Self::Date
            | Self::Time(_)
            | Self::Timestamp { .. }
            | Self::Enum { .. } => reader.long().map(drop),
            Self::Fixed(fixed)
            | Self::Decimal {
                fixed: Some(fixed), ..
            } => reader.take(fixed.size).map(drop),
            Self::Bytes | Self::String | Self::Decimal { .. } => reader.bytes().map(drop),
            Self::Record(record) => record
                .fields
                .iter()
                .try_for_each(|field| field.slot.skip(reader)),
            Self::Array(item) | Self::Map(item) => {
                while let count @ 1.. = reader.block()? {
                    for _ in 0..count {
                        if matches!(self, Self::Map(_)) {
                            reader.bytes()?;
                        }
                        item.skip(reader)?;
                    }
                }
                Ok(())
            }
            Self::Union(branches) => branches.get(reader.size()?).ok_or(Corrupt)?.skip(reader),
        }
    }
}

/// The steps from one version of a table's schema to a later one.
#[derive(Debug)]
pub struct Upgrade(Vec<Step>);

/// Makes one value of the later version.
#[derive(Debug)]
enum Step {
    /// A new field, or one that had no type: these bytes say null.
    Null(Vec<u8>),
    Value {
        from: Null,
        to: Null,
        change: Change,
    },
}

#[derive(Debug)]
enum Change {
    /// The bytes stay, as they also do from int to long and to a more precise decimal.
    Same(Type),
    IntegerToDouble,
    FloatToDouble,
    Record(Vec<Step>),
    Items {
        keyed: bool,
        item: Box<Step>,
    },
}

impl Upgrade {
    /// Fails if `to` did not grow out of `from`.
    pub fn new(from: &Schema, to: &Schema) -> anyhow::Result<Self> {
        record_steps(&from.record, &to.record).map(Self)
    }

    /// Appends the `count` rows that lie end to end in `rows`, as the later version has them.
    pub fn apply(&self, rows: &[u8], count: usize, out: &mut Vec<u8>) -> Result<(), Corrupt> {
        let mut reader = BinaryReader(rows);
        for _ in 0..count {
            self.0
                .iter()
                .try_for_each(|step| step.apply(&mut reader, out))?;
        }
        if reader.0.is_empty() {
            Ok(())
        } else {
            Err(Corrupt)
        }
    }
}

/// Growth inserts fields but never reorders them, so one pass over a row is enough.
fn record_steps(from: &Record, to: &Record) -> anyhow::Result<Vec<Step>> {
    let mut old_fields = from.fields.iter().peekable();
    let mut steps = Vec::with_capacity(to.fields.len());
    for field in &to.fields {
        let step = match old_fields.next_if(|old| old.name == field.name) {
            Some(old) => Step::between(&old.slot, &field.slot),
            None => Step::null(&field.slot),
        };
        steps.push(step.with_context(|| format!("column {}", field.name))?);
    }
    match old_fields.next() {
        Some(lost) => bail!("column {} is gone or has moved", lost.name),
        None => Ok(steps),
    }
}

impl Step {
    fn null(slot: &Slot) -> anyhow::Result<Self> {
        slot.null_bytes()
            .map(Self::Null)
            .context("it is new but cannot be null")
    }

    fn between(from: &Slot, to: &Slot) -> anyhow::Result<Self> {
        let items = |keyed, from, to| {
            Self::between(from, to).map(|item| Change::Items {
                keyed,
                item: Box::new(item),
            })
        };
        let change = match (&from.ty, &to.ty) {
            (Type::Null, _) => return Self::null(to),
            (old, new) if old == new => Change::Same(old.clone()),
            (Type::Record(old), Type::Record(new)) => Change::Record(record_steps(old, new)?),
            (Type::Array(old), Type::Array(new)) => items(false, old, new)?,
            (Type::Map(old), Type::Map(new)) => items(true, old, new)?,
            (old, new) if !old.widens_to(new) => bail!("{old} cannot become {new}"),
            (Type::Int | Type::Long, Type::Double) => Change::IntegerToDouble,
            (Type::Float, Type::Double) => Change::FloatToDouble,
            (old, _) => Change::Same(old.clone()),
        };
        ensure!(
            from.null == Null::Never || to.null != Null::Never,
            "it can no longer be null"
        );
        Ok(Self::Value {
            from: from.null,
            to: to.null,
            change,
        })
    }

    fn apply(&self, reader: &mut BinaryReader<'_>, out: &mut Vec<u8>) -> Result<(), Corrupt> {
        match self {
            Self::Null(bytes) => out.extend_from_slice(bytes),
            Self::Value { from, to, change } => {
                let present = from.is_present(reader)?;
                if *to != Null::Never {
                    put_long(out, (present == (*to == Null::First)).into());
                }
                if present {
                    change.apply(reader, out)?;
                }
            }
        }
        Ok(())
    }
}

impl Change {
    fn apply(&self, reader: &mut BinaryReader<'_>, out: &mut Vec<u8>) -> Result<(), Corrupt> {
        match self {
            Self::Same(ty) => {
                let start = reader.0;
                ty.skip(reader)?;
                out.extend_from_slice(&start[..start.len() - reader.0.len()]);
            }
            Self::IntegerToDouble => out.extend_from_slice(&(reader.long()? as f64).to_le_bytes()),
            Self::FloatToDouble => out.extend_from_slice(&f64::from(reader.float()?).to_le_bytes()),
            Self::Record(steps) => steps.iter().try_for_each(|step| step.apply(reader, out))?,
            Self::Items { keyed, item } => {
                while let count @ 1.. = reader.block()? {
                    put_long(out, count as i64);
                    for _ in 0..count {
                        if *keyed {
                            put_bytes(out, reader.bytes()?);
                        }
                        item.apply(reader, out)?;
                    }
                }
                put_long(out, 0);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::{Basis, Field};

    fn record(fields: &[(&str, Type)]) -> Record {
        let fields = fields
            .iter()
            .map(|(name, ty)| Field::new(*name, ty.clone(), Basis::Declared))
            .collect();
        Record {
            name: "t".into(),
            fields,
            ..Record::default()
        }
    }

    fn upgraded(from: Record, to: Record, row: &[u8]) -> anyhow::Result<Vec<u8>> {
        let schema = |record| Schema {
            record,
            file_header: Default::default(),
        };
        let mut out = Vec::new();
        Upgrade::new(&schema(from), &schema(to))?.apply(row, 1, &mut out)?;
        Ok(out)
    }

    #[test]
    fn new_columns_are_null_and_numbers_widen() {
        let from = record(&[
            ("a", Type::Int),
            ("b", Type::Null),
            ("c", Type::Long),
            ("meta", Type::String),
        ]);
        let to = [
            ("a", Type::Long),
            ("b", Type::Date),
            ("c", Type::Double),
            ("d", Type::Int),
            ("meta", Type::String),
        ];
        let wanted = [
            &b"\x02\x06\x00\x02"[..],
            &2f64.to_le_bytes(),
            b"\x00\x02\x02x",
        ]
        .concat();
        assert_eq!(
            upgraded(from, record(&to), b"\x02\x06\x02\x04\x02\x02x").unwrap(),
            wanted
        );
    }

    #[test]
    fn records_grow_inside_arrays() {
        let list = |fields| {
            record(&[(
                "list",
                Type::Array(Box::new(Slot::nullable(Type::Record(record(fields))))),
            )])
        };
        let (from, to) = (
            list(&[("a", Type::Int)]),
            list(&[("a", Type::Int), ("b", Type::String)]),
        );
        assert_eq!(
            upgraded(from, to, &[2, 4, 2, 2, 6, 0, 0]).unwrap(),
            [2, 4, 2, 2, 6, 0, 0, 0]
        );
    }

    #[test]
    fn a_required_column_becomes_nullable_but_not_the_reverse() {
        let nullable = record(&[("a", Type::Int)]);
        let mut required = nullable.clone();
        required.fields[0].slot.null = Null::Never;
        assert_eq!(
            upgraded(required.clone(), nullable.clone(), &[6]).unwrap(),
            [2, 6]
        );
        assert!(upgraded(nullable, required, &[2, 6]).is_err());
    }

    #[test]
    fn a_change_of_scale_is_refused() {
        let error = upgraded(
            record(&[("a", Type::decimal(9, 2))]),
            record(&[("a", Type::decimal(12, 4))]),
            &[0],
        );
        assert_eq!(
            format!("{:#}", error.unwrap_err()),
            "column a: decimal(9,2) cannot become decimal(12,4)"
        );
    }
}
