//! How a column's type starts and grows.

use super::derive::scalar_type;
use crate::normalize::coerce::number::{exact_double, fits_double};
use crate::normalize::source_type::{DecimalType, SourceType, TimestampType, TypeHint};
use crate::normalize::syntax::Node;
use crate::normalize::{Nested, limits};
use crate::table::{Basis, Field, Null, Record, Slot, Type, Unit};

/// The settings that narrow derived types for readers such as Impala.
#[derive(Clone, Copy, Debug)]
pub struct Evolver {
    pub timestamps: Unit,
    pub nested: Nested,
}

#[derive(Debug)]
pub enum Clash {
    /// `path` leads from the column to the nested field, if it is one.
    Types {
        path: String,
        have: Box<Type>,
        want: Box<Type>,
    },
    TooManyFields,
}

/// The values that the source has shown for a place, which may be none.
#[derive(Clone, Copy)]
struct Sample<'s, 'a> {
    source_type: &'s SourceType,
    node: Node<'a>,
    depth: usize,
}

impl Evolver {
    /// Grows `field` as far as it may toward holding `node`, and whatever else `encoding` declares.
    pub fn fit(
        self,
        field: &mut Field,
        source_type: &SourceType,
        node: Node<'_>,
    ) -> Result<(), Clash> {
        self.fit_slot(
            &mut field.slot,
            &mut field.basis,
            Sample {
                source_type,
                node,
                depth: 0,
            },
        )
    }

    fn fit_slot(
        self,
        slot: &mut Slot,
        basis: &mut Basis,
        sample: Sample<'_, '_>,
    ) -> Result<(), Clash> {
        let source_type = if matches!(sample.source_type, SourceType::Untyped) {
            sample.source_type.of(sample.node)
        } else {
            sample.source_type
        };
        let sample = Sample {
            source_type,
            ..sample
        };
        let scalar = scalar_type(source_type, sample.node);
        if slot.ty == Type::Null {
            let ty = self.first_type(scalar.clone(), basis, sample);
            *slot = Slot::nullable(ty);
        }
        let is_declared = !matches!(source_type, SourceType::Untyped);
        match (&mut slot.ty, scalar) {
            (Type::Record(record), scalar) if scalar.is_none() || !is_declared => {
                self.fit_record(record, sample)
            }
            (Type::Array(item) | Type::Map(item), scalar) if scalar.is_none() || !is_declared => {
                // Fitting an item costs as much as all its declared fields, and the null fits those once for all.
                let items = sample
                    .node
                    .children()
                    .filter(|node| !source_type.item().fully_describes(*node))
                    .chain([Node::NULL]);
                let sample = Sample {
                    source_type: source_type.item(),
                    depth: sample.depth + 1,
                    ..sample
                };
                items
                    .into_iter()
                    .try_for_each(|node| self.fit_slot(item, basis, Sample { node, ..sample }))
            }
            _ if *basis == Basis::Fixed => Ok(()),
            (Type::String, None) => Ok(()),
            (have, None) if is_declared => Err(clash(have, container(sample))),
            (_, None) => Ok(()),
            (have, Some(want)) => {
                if *basis == Basis::Inferred && *have == Type::Long {
                    if want == Type::Double || want == Type::Float || is_short_fraction(sample) {
                        *have = Type::Double;
                    } else if sample.node.int().is_some_and(|int| !fits_double(int)) {
                        *basis = Basis::Exact;
                    }
                }
                if is_declared {
                    *have = promote(have, *basis, &want, source_type)
                        .ok_or_else(|| clash(have, want))?;
                }
                Ok(())
            }
        }
    }

    fn first_type(self, scalar: Option<Type>, basis: &mut Basis, sample: Sample<'_, '_>) -> Type {
        if *basis != Basis::Exact {
            *basis = if matches!(sample.source_type, SourceType::Untyped) {
                Basis::Inferred
            } else {
                Basis::Declared
            };
        }
        match scalar {
            Some(Type::Timestamp { .. }) if self.timestamps == Unit::Millis => {
                *basis = Basis::Fixed;
                Type::timestamp(Unit::Millis)
            }
            Some(ty) => ty,
            None if self.nested == Nested::Json || sample.depth >= limits::COLUMN_DEPTH => {
                Type::String
            }
            None => container(sample),
        }
    }

    fn fit_record(self, record: &mut Record, sample: Sample<'_, '_>) -> Result<(), Clash> {
        let members = sample
            .source_type
            .members(sample.node.as_object().unwrap_or(Node::NULL));
        if members.len() > limits::COLUMNS {
            return Err(Clash::TooManyFields);
        }
        let names: Vec<&str> = members.iter().map(|(name, ..)| *name).collect();
        for (name, source_type, node) in members.iter().copied() {
            let index = match record.claim(name, &names) {
                Some(index) => index,
                None if record.fields.len() >= limits::COLUMNS => return Err(Clash::TooManyFields),
                None => {
                    let field = Field::new(
                        record.free_field_name(name, |_| false),
                        Type::Null,
                        Basis::Inferred,
                    );
                    record.fields.push(field.known_as(name));
                    record.fields.len() - 1
                }
            };
            let field = &mut record.fields[index];
            let sample = Sample {
                source_type,
                node,
                depth: sample.depth + 1,
            };
            self.fit_slot(&mut field.slot, &mut field.basis, sample)
                .map_err(|clash| match clash {
                    Clash::Types { path, have, want } => Clash::Types {
                        path: format!(".{name}{path}"),
                        have,
                        want,
                    },
                    other => other,
                })?;
        }
        Ok(())
    }
}

/// Whether the value is a decimal of no declared size that is no integer, and that a double gives back.
fn is_short_fraction(sample: Sample<'_, '_>) -> bool {
    let digits = sample
        .node
        .text()
        .filter(|_| sample.node.token().hint == TypeHint::Decimal);
    digits.is_some_and(|digits| {
        digits.parse::<i64>().is_err() && exact_double(digits, Basis::Exact).is_ok()
    })
}

fn clash(have: &Type, want: Type) -> Clash {
    Clash::Types {
        path: String::new(),
        have: Box::new(have.clone()),
        want: Box::new(want),
    }
}

/// An empty record, array or map, for `fit_slot` to fill.
fn container(sample: Sample<'_, '_>) -> Type {
    let item = Box::new(Slot::nullable(Type::Null));
    match (sample.source_type, sample.node.token().hint) {
        (SourceType::Map(_), _) => Type::Map(item),
        (SourceType::Array(_), _) | (SourceType::Untyped, TypeHint::Array) => Type::Array(item),
        _ => Type::Record(Record::default()),
    }
}

/// The type that holds both a column's values and those that the source now declares.
fn promote(have: &Type, basis: Basis, want: &Type, source_type: &SourceType) -> Option<Type> {
    let is_inferred = basis != Basis::Declared;
    let holds = match (have, want, source_type) {
        _ if have == want && !is_inferred => true,
        // Until now such a column held the undecoded form: base64 for a decimal.
        (
            Type::String,
            _,
            SourceType::Decimal(DecimalType { base64: true, .. }) | SourceType::VariableDecimal,
        ) => !is_inferred,
        (Type::String, Type::Bytes, _) => is_inferred,
        (Type::String, ..) => true,
        _ if have == want => true,
        (Type::Long, Type::Int, _) | (Type::Double, Type::Int | Type::Float, _) => true,
        (Type::Double, Type::Long | Type::Decimal { .. }, _) => is_inferred,
        (
            Type::Long,
            Type::Decimal {
                precision: ..=18,
                scale: 0,
                ..
            },
            _,
        ) => true,
        (
            Type::Int,
            Type::Decimal {
                precision: ..=9,
                scale: 0,
                ..
            },
            _,
        ) => true,
        (
            Type::Timestamp {
                unit: Unit::Micros, ..
            },
            Type::Timestamp { .. },
            _,
        ) => true,
        // These do not state their size, so each value decides.
        (
            Type::Timestamp { .. },
            _,
            SourceType::Timestamp(TimestampType {
                precision: None, ..
            })
            | SourceType::Jdbc(_),
        ) => true,
        (
            Type::Date,
            _,
            SourceType::Timestamp(TimestampType {
                precision: None, ..
            }),
        ) => true,
        (
            Type::Int | Type::Long | Type::Double | Type::Decimal { .. },
            _,
            SourceType::Decimal(DecimalType { scale: None, .. }),
        ) => true,
        _ => false,
    };
    if holds {
        return Some(have.clone());
    }
    let common = match have {
        // The scale stays, since the bytes of earlier files count in it.
        Type::Decimal { .. } => have
            .common_decimal(want)
            .filter(|_| *want != Type::Boolean)?,
        Type::Int | Type::Float if *want != Type::Boolean => have.common_with(want),
        _ => return None,
    };
    have.widens_to(&common).then_some(common)
}

impl Field {
    /// Takes the type that the settings give, if the column's earlier values can be read as that.
    pub(in crate::normalize) fn configure(&mut self, want: &Type) -> Result<(), Clash> {
        let have = &self.slot.ty;
        let may_round =
            (have, want) == (&Type::Long, &Type::Double) && self.basis != Basis::Inferred;
        if may_round || !have.widens_to(want) {
            return Err(clash(have, want.clone()));
        }
        if *have == Type::Null && *want != Type::Null {
            self.slot.null = Null::First;
        }
        (self.slot.ty, self.basis) = (want.clone(), Basis::Fixed);
        Ok(())
    }

    /// For a field that earlier files lack, which therefore needs null as its default.
    pub(in crate::normalize) fn make_optional(&mut self) {
        self.attributes.shift_remove("default");
        if !matches!(self.slot.ty, Type::Null | Type::Union(_)) {
            self.slot.null = Null::First;
        }
    }

    /// Lets an adopted column be null. The batch layer's files still read under it.
    pub(in crate::normalize) fn allow_null(&mut self) {
        if self.slot.null == Null::Never && !matches!(self.slot.ty, Type::Null | Type::Union(_)) {
            // A default must be of the union's first type.
            self.slot.null = if self.attributes.contains_key("default") {
                Null::Second
            } else {
                Null::First
            };
        }
    }
}

impl Record {
    /// As `source_position`, but two of `names`, which came in one row, never get the same field.
    pub(in crate::normalize) fn claim(&self, name: &str, names: &[&str]) -> Option<usize> {
        let index = self.source_position(name)?;
        let own = self.fields[index].source_name();
        if own == name {
            return Some(index);
        }
        let mut earlier = names.iter().take_while(|other| **other != name);
        let is_taken =
            names.contains(&own) || earlier.any(|other| self.fields[index].answers_to(other));
        (!is_taken).then_some(index)
    }
}
