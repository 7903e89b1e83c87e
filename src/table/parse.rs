//! Reads a table's schema from Avro's JSON. [`super::render`] does the reverse.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use super::render::{BASIS, HEADER};
use super::{
    AvroAttributes, Basis, Field, Fixed, MAX_PRECISION, Meta, Null, Record, Schema, Slot, Type,
    limits,
};
use crate::avro::schema::{AvroField, AvroKind, AvroSchema, AvroType};

/// Builds a table's schema from a parsed Avro record.
pub(super) fn schema(avro: &AvroSchema) -> Result<Schema> {
    let mut expander = TypeExpander {
        avro,
        types_left: limits::SCHEMA_TYPES,
    };
    let Type::Record(mut record) = expander.slot(avro.root, 0)?.ty else {
        bail!("the schema is not a record")
    };
    let file_header = match record.attributes.shift_remove(HEADER) {
        Some(header) => serde_json::from_value(header)?,
        None => BTreeMap::new(),
    };
    Ok(Schema {
        record,
        file_header,
    })
}

/// Turns Avro's graph of types into a tree, by copying a named type to each place that uses it.
struct TypeExpander<'a> {
    avro: &'a AvroSchema,
    /// How many more types the tree may get. A short schema that reuses its names can stand for a huge tree.
    types_left: usize,
}

impl TypeExpander<'_> {
    fn slot(&mut self, index: usize, depth: usize) -> Result<Slot> {
        ensure!(
            depth <= 2 * limits::COLUMN_DEPTH + 2,
            "the schema is recursive or nested too deeply for Hive"
        );
        self.types_left = self
            .types_left
            .checked_sub(1)
            .context("the schema is too large")?;
        let avro = &self.avro.types[index];
        let mut attributes = avro.attributes.clone();
        let ty = match &avro.kind {
            AvroKind::Union(branches) => return self.union(branches, depth),
            AvroKind::Record(fields) => {
                ensure!(
                    fields.len() <= limits::COLUMNS + Meta::ALL.len(),
                    "more than {} columns",
                    limits::COLUMNS
                );
                let fields = fields
                    .iter()
                    .map(|field| self.field(field, depth))
                    .collect::<Result<_>>()?;
                Type::Record(Record {
                    name: avro.name.clone(),
                    fields,
                    attributes: std::mem::take(&mut attributes),
                })
            }
            AvroKind::Array(item) => Type::Array(Box::new(self.slot(*item, depth + 1)?)),
            AvroKind::Map(value) => Type::Map(Box::new(self.slot(*value, depth + 1)?)),
            _ => match logical_type(avro)? {
                Some(ty) => {
                    attributes.retain(|key, _| {
                        !["logicalType", "precision", "scale"].contains(&key.as_str())
                    });
                    ty
                }
                None => plain_type(avro),
            },
        };
        Ok(Slot {
            ty,
            null: Null::Never,
            attributes,
        })
    }

    fn union(&mut self, branches: &[usize], depth: usize) -> Result<Slot> {
        let mut slots = branches
            .iter()
            .map(|&branch| self.slot(branch, depth + 1))
            .collect::<Result<Vec<_>>>()?;
        Ok(match slots.as_slice() {
            [first, _] if first.ty == Type::Null => Slot {
                null: Null::First,
                ..slots.swap_remove(1)
            },
            [_, second] if second.ty == Type::Null => Slot {
                null: Null::Second,
                ..slots.swap_remove(0)
            },
            _ => Slot {
                ty: Type::Union(slots),
                null: Null::Never,
                attributes: AvroAttributes::new(),
            },
        })
    }

    fn field(&mut self, field: &AvroField, depth: usize) -> Result<Field> {
        let mut attributes = field.attributes.clone();
        let basis = attributes
            .shift_remove(BASIS)
            .map(serde_json::from_value)
            .transpose()?
            .unwrap_or(Basis::Fixed);
        let slot = self.slot(field.ty, depth + 1);
        let slot = if depth == 0 {
            slot.with_context(|| format!("field {}", field.name))?
        } else {
            slot?
        };
        if slot.takes_null_default()
            && attributes
                .get("default")
                .is_some_and(serde_json::Value::is_null)
        {
            attributes.shift_remove("default");
        }
        Ok(Field {
            name: field.name.clone(),
            slot,
            basis,
            attributes,
        })
    }
}

/// The scalar type of `avro`, ignoring any `logicalType`.
fn plain_type(avro: &AvroType) -> Type {
    match &avro.kind {
        AvroKind::Boolean => Type::Boolean,
        AvroKind::Int => Type::Int,
        AvroKind::Long => Type::Long,
        AvroKind::Float => Type::Float,
        AvroKind::Double => Type::Double,
        AvroKind::Bytes => Type::Bytes,
        AvroKind::String => Type::String,
        AvroKind::Fixed(size) => Type::Fixed(Fixed {
            name: avro.name.clone(),
            size: *size,
        }),
        AvroKind::Enum(symbols) => Type::Enum {
            name: avro.name.clone(),
            symbols: symbols.to_vec(),
        },
        _ => Type::Null,
    }
}

/// The decimal, date or time type that `avro` names as its `logicalType`, if it names one.
fn logical_type(avro: &AvroType) -> Result<Option<Type>> {
    let Some(name) = avro.text("logicalType") else {
        return Ok(None);
    };
    if let ("decimal", AvroKind::Bytes | AvroKind::Fixed(_)) = (name, &avro.kind) {
        let precision = avro.number("precision").unwrap_or(0);
        let scale = avro.number("scale").unwrap_or(0);
        ensure!(
            (1..=MAX_PRECISION.into()).contains(&precision) && (0..=precision).contains(&scale),
            "Hive cannot read decimal({precision},{scale})"
        );
        let fixed = if let Type::Fixed(fixed) = plain_type(avro) {
            Some(fixed)
        } else {
            None
        };
        return Ok(Some(Type::Decimal {
            precision: precision as u8,
            scale: scale as u8,
            fixed,
        }));
    }
    Ok(Type::from_logical_time(avro))
}
