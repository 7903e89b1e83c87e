//! A table schema out of Avro's JSON.

use anyhow::{Context, Result, bail, ensure};

use super::render::{BASIS, HEADER};
use super::*;
use crate::avro::schema::{AvroField, AvroKind, AvroSchema, AvroType};
use crate::normalize::limits;

impl Schema {
    /// Reads a record schema as it stands, adding nothing. Trailing meta columns are recognised.
    pub fn parse(text: &str) -> Result<Self> {
        Self::from_avro(&AvroSchema::parse(text, &[])?)
    }

    pub fn from_avro(avro: &AvroSchema) -> Result<Self> {
        let slot = Expander {
            avro,
            budget: limits::SCHEMA_TYPES,
        }
        .slot(avro.root, 0)?;
        let Type::Record(mut record) = slot.ty else {
            bail!("the schema is not a record")
        };
        let header = record.attributes.shift_remove(HEADER);
        let file_header = header
            .map(serde_json::from_value)
            .transpose()?
            .unwrap_or_default();
        let mut schema = Self {
            record,
            file_header,
        };
        schema.recognise_meta();
        Ok(schema)
    }
}

/// Writes out each use of a named type in full.
struct Expander<'a> {
    avro: &'a AvroSchema,
    budget: usize,
}

impl Expander<'_> {
    fn slot(&mut self, index: usize, depth: usize) -> Result<Slot> {
        ensure!(
            depth <= 2 * limits::COLUMN_DEPTH + 2,
            "the schema is recursive or nested too deeply for Hive"
        );
        self.budget = self
            .budget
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
            _ => match logical(avro)? {
                Some(ty) => {
                    attributes.retain(|key, _| {
                        !["logicalType", "precision", "scale"].contains(&key.as_str())
                    });
                    ty
                }
                None => plain(avro),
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

fn plain(avro: &AvroType) -> Type {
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

fn logical(avro: &AvroType) -> Result<Option<Type>> {
    let Some(name) = avro.text("logicalType") else {
        return Ok(None);
    };
    if let ("decimal", AvroKind::Bytes | AvroKind::Fixed(_)) = (name, &avro.kind) {
        let (precision, scale) = (
            avro.number("precision").unwrap_or(0),
            avro.number("scale").unwrap_or(0),
        );
        ensure!(
            (1..=38).contains(&precision) && (0..=precision).contains(&scale),
            "Hive cannot read decimal({precision},{scale})"
        );
        let fixed = if let Type::Fixed(fixed) = plain(avro) {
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

impl Type {
    /// The date or time that a `logicalType` names, if it stands on the right carrier.
    pub fn from_logical_time(avro: &AvroType) -> Option<Type> {
        let ty = Type::temporal(avro.text("logicalType")?)?;
        let on_int = matches!(ty, Type::Date | Type::Time(Unit::Millis));
        matches!(
            (&avro.kind, on_int),
            (AvroKind::Int, true) | (AvroKind::Long, false)
        )
        .then_some(ty)
    }
}

impl Type {
    /// The date or time type that Avro calls `name`.
    pub fn temporal(name: &str) -> Option<Self> {
        let timestamps = [Unit::Millis, Unit::Micros, Unit::Nanos]
            .into_iter()
            .flat_map(|unit| [false, true].map(|local| Self::Timestamp { unit, local }));
        let others = [
            Self::Date,
            Self::Time(Unit::Millis),
            Self::Time(Unit::Micros),
        ];
        others
            .into_iter()
            .chain(timestamps)
            .find(|ty| ty.to_string() == name)
    }
}

impl<'de> Deserialize<'de> for Schema {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = serde_json::Value::deserialize(deserializer)?;
        let schema = AvroSchema::from_json(&json).and_then(|avro| Self::from_avro(&avro));
        schema.map_err(|error| serde::de::Error::custom(format!("{error:#}")))
    }
}
