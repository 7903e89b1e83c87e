//! Re-encodes rows of an earlier version of a table under a later one.
//!
//! [`super::widen`] decides which types may change. This file only knows what each change does to the bytes.

use anyhow::{Context, bail, ensure};

use super::{Null, Record, Schema, Slot, Type, widen};
use crate::avro::binary::{BinaryReader, Corrupt, put_bytes, put_long};

/// The steps that turn a row of one version of a table's schema into a row of a later one.
#[derive(Debug)]
pub struct Upgrade(Vec<SlotUpgrade>);

/// How one slot of the later version gets its bytes.
#[derive(Debug)]
enum SlotUpgrade {
    /// The field is new, or had no type before. Nothing is read, and these bytes, which mean null, are written.
    Null(Vec<u8>),
    /// The field had a value or null before.
    Value {
        from: Null,
        to: Null,
        change: ValueUpgrade,
    },
}

/// How a value that is not null gets its bytes.
#[derive(Debug)]
enum ValueUpgrade {
    /// The bytes are copied. That also covers int to long, and a decimal that gains precision.
    Same(Type),
    IntegerToDouble,
    FloatToDouble,
    Record(Vec<SlotUpgrade>),
    Items {
        is_map: bool,
        item: Box<SlotUpgrade>,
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

/// One step for each field of `to`. A table gains fields but never reorders them, so one pass over a row is enough.
fn record_steps(from: &Record, to: &Record) -> anyhow::Result<Vec<SlotUpgrade>> {
    let mut old_fields = from.fields.iter().peekable();
    let mut steps = Vec::with_capacity(to.fields.len());
    for field in &to.fields {
        let step = match old_fields.next_if(|old| old.name == field.name) {
            Some(old) => SlotUpgrade::between(&old.slot, &field.slot),
            None => SlotUpgrade::null(&field.slot),
        };
        steps.push(step.with_context(|| format!("column {}", field.name))?);
    }
    match old_fields.next() {
        Some(lost) => bail!("column {} is gone or has moved", lost.name),
        None => Ok(steps),
    }
}

impl SlotUpgrade {
    fn null(slot: &Slot) -> anyhow::Result<Self> {
        slot.null_bytes()
            .map(Self::Null)
            .context("it is new but cannot be null")
    }

    fn between(from: &Slot, to: &Slot) -> anyhow::Result<Self> {
        let item = |from, to| Self::between(from, to).map(Box::new);
        let change = match (&from.ty, &to.ty) {
            (Type::Null, _) => return Self::null(to),
            (old, new) if old == new => ValueUpgrade::Same(old.clone()),
            (Type::Record(old), Type::Record(new)) => ValueUpgrade::Record(record_steps(old, new)?),
            (Type::Array(old), Type::Array(new)) => ValueUpgrade::Items {
                is_map: false,
                item: item(old, new)?,
            },
            (Type::Map(old), Type::Map(new)) => ValueUpgrade::Items {
                is_map: true,
                item: item(old, new)?,
            },
            (old, new) if !widen::widens_to(old, new) => bail!("{old} cannot become {new}"),
            (Type::Int | Type::Long, Type::Double) => ValueUpgrade::IntegerToDouble,
            (Type::Float, Type::Double) => ValueUpgrade::FloatToDouble,
            (old, _) => ValueUpgrade::Same(old.clone()),
        };
        ensure!(widen::keeps_null(from, to), "it can no longer be null");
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

impl ValueUpgrade {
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
            Self::Items { is_map, item } => {
                while let count @ 1.. = reader.block()? {
                    put_long(out, count as i64);
                    for _ in 0..count {
                        if *is_map {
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
        let from = list(&[("a", Type::Int)]);
        let to = list(&[("a", Type::Int), ("b", Type::String)]);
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
