//! How a field gets its first type, and how that type grows in place as the source declares or sends more.
//!
//! A type only ever changes as [`widen`] allows. Where that is not enough, the caller gives the column a successor.

use super::derive::scalar_type;
use crate::normalize::coerce::number::{exact_double, fits_double};
use crate::normalize::source_type::{DecimalType, SourceType, TimestampType, TypeHint};
use crate::normalize::syntax::Node;
use crate::normalize::{Nested, limits};
use crate::table::{Basis, Field, Null, Record, Slot, Type, Unit, widen};

/// Grows the types of fields. It holds the settings that narrow new types for readers such as Impala.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TypeEvolver {
    pub timestamps: Unit,
    pub nested: Nested,
}

/// Why a field cannot grow to hold what the source has.
#[derive(Debug)]
pub(crate) enum TypeConflict {
    /// The field has the type `have`, and the source needs `want`. If the conflict is in a nested field, `path` leads
    /// to it from the column, as in `.address.zip`.
    Types {
        path: String,
        have: Box<Type>,
        want: Box<Type>,
    },
    TooManyFields,
}

/// What the source shows of one slot: its declared type, and a value, which may be null.
#[derive(Clone, Copy)]
struct ValueSample<'s, 'a> {
    source_type: &'s SourceType,
    node: Node<'a>,
    /// How many records, arrays and maps lie around the value.
    depth: usize,
    /// Whether the slot already holds all that `source_type` declares, so that only the value can make it grow.
    has_declared_fields: bool,
}

impl TypeEvolver {
    /// Grows `field` as far as it may, to hold `node` and whatever else `source_type` declares.
    ///
    /// A value of no declared type that does not fit is no conflict here. It is rejected when it is written.
    pub(crate) fn fit(
        self,
        field: &mut Field,
        source_type: &SourceType,
        node: Node<'_>,
    ) -> Result<(), TypeConflict> {
        self.fit_slot(
            &mut field.slot,
            &mut field.basis,
            ValueSample {
                source_type,
                node,
                depth: 0,
                has_declared_fields: false,
            },
        )
    }

    fn fit_slot(
        self,
        slot: &mut Slot,
        basis: &mut Basis,
        sample: ValueSample<'_, '_>,
    ) -> Result<(), TypeConflict> {
        let source_type = if matches!(sample.source_type, SourceType::Untyped) {
            sample.source_type.of(sample.node)
        } else {
            sample.source_type
        };
        let sample = ValueSample {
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
                self.fit_items(item, basis, sample)
            }
            _ if *basis == Basis::Fixed => Ok(()),
            (Type::String, None) => Ok(()),
            (have, None) if is_declared => Err(conflict(have, empty_nested_type(sample))),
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
                        .ok_or_else(|| conflict(have, want))?;
                }
                Ok(())
            }
        }
    }

    /// The type for a slot that has held only nulls. This also records in `basis` where the type came from.
    fn first_type(
        self,
        scalar: Option<Type>,
        basis: &mut Basis,
        sample: ValueSample<'_, '_>,
    ) -> Type {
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
            None => empty_nested_type(sample),
        }
    }

    /// Fits the items of an array or the values of a map. The declared fields are fitted once for all of them, so that
    /// an item costs only as much as it shows beyond those.
    fn fit_items(
        self,
        item: &mut Slot,
        basis: &mut Basis,
        sample: ValueSample<'_, '_>,
    ) -> Result<(), TypeConflict> {
        let declared = ValueSample {
            source_type: sample.source_type.item(),
            node: Node::NULL,
            depth: sample.depth + 1,
            has_declared_fields: sample.has_declared_fields,
        };
        if !declared.has_declared_fields {
            self.fit_slot(item, basis, declared)?;
        }
        for node in sample.node.children() {
            if !declared.source_type.fully_describes(node) {
                self.fit_slot(
                    item,
                    basis,
                    ValueSample {
                        node,
                        has_declared_fields: true,
                        ..declared
                    },
                )?;
            }
        }
        Ok(())
    }

    fn fit_record(
        self,
        record: &mut Record,
        sample: ValueSample<'_, '_>,
    ) -> Result<(), TypeConflict> {
        let object = sample.node.as_object().unwrap_or(Node::NULL);
        // A map that goes to a record declares no names, so its members must always be fitted in full.
        let fitted = sample
            .source_type
            .as_struct()
            .filter(|_| sample.has_declared_fields);
        let members = match fitted {
            Some(declared) => {
                let sent = object.children().enumerate();
                sent.map(|(index, node)| {
                    (node.key(), declared.member_near(node.key(), index), node)
                })
                .collect()
            }
            None => sample.source_type.members(object),
        };
        if members.len() > limits::COLUMNS {
            return Err(TypeConflict::TooManyFields);
        }
        let declared_names = fitted
            .iter()
            .flat_map(|declared| &declared.members)
            .map(|(name, _)| name.as_str());
        let names: Vec<&str> = declared_names
            .chain(members.iter().map(|(name, ..)| *name))
            .collect();
        for (name, source_type, node) in members.iter().copied() {
            let index = match record.source_position_among(name, &names) {
                Some(index) => index,
                None if record.fields.len() >= limits::COLUMNS => {
                    return Err(TypeConflict::TooManyFields);
                }
                None => {
                    let field = Field::new(
                        record.free_field_name(name, |_| false),
                        Type::Null,
                        Basis::Inferred,
                    );
                    record.push(field.known_as(name))
                }
            };
            let field = &mut record.fields[index];
            let sample = ValueSample {
                source_type,
                node,
                depth: sample.depth + 1,
                has_declared_fields: fitted.is_some(),
            };
            self.fit_slot(&mut field.slot, &mut field.basis, sample)
                .map_err(|conflict| match conflict {
                    TypeConflict::Types { path, have, want } => TypeConflict::Types {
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

/// Whether the value is marked as a decimal of no declared size, is not an integer, and survives a trip through a
/// double.
fn is_short_fraction(sample: ValueSample<'_, '_>) -> bool {
    let digits = sample
        .node
        .text()
        .filter(|_| sample.node.token().hint == TypeHint::Decimal);
    digits.is_some_and(|digits| {
        digits.parse::<i64>().is_err() && exact_double(digits, Basis::Exact).is_ok()
    })
}

fn conflict(have: &Type, want: Type) -> TypeConflict {
    TypeConflict::Types {
        path: String::new(),
        have: Box::new(have.clone()),
        want: Box::new(want),
    }
}

/// An empty record, array or map, for `fit_slot` to fill.
fn empty_nested_type(sample: ValueSample<'_, '_>) -> Type {
    let item = Box::new(Slot::nullable(Type::Null));
    match (sample.source_type, sample.node.token().hint) {
        (SourceType::Map(_), _) => Type::Map(item),
        (SourceType::Array(_), _) | (SourceType::Untyped, TypeHint::Array) => Type::Array(item),
        _ => Type::Record(Record::default()),
    }
}

/// The type that a field must have to hold both its earlier values and the `want` that the source declares, or `None`
/// if it cannot get there in place.
fn promote(have: &Type, basis: Basis, want: &Type, source_type: &SourceType) -> Option<Type> {
    if takes_values_of(have, basis, want, source_type) {
        return Some(have.clone());
    }
    if *want == Type::Boolean {
        return None;
    }
    let common = match have {
        Type::Decimal { .. } => widen::common_decimal(have, want)?,
        Type::Int | Type::Float => widen::common_type(have, want),
        _ => return None,
    };
    // This also refuses a decimal of another scale, since the bytes of earlier files count in the old one.
    widen::widens_to(have, &common).then_some(common)
}

/// Whether a field of the type `have` can stay as it is, though the source declares `want`, because each new value can
/// be converted as it is written. That is another question than widening, which is about reading the earlier files.
fn takes_values_of(have: &Type, basis: Basis, want: &Type, source_type: &SourceType) -> bool {
    let is_inferred = basis != Basis::Declared;
    match (have, want, source_type) {
        _ if have == want && !is_inferred => true,
        // A text column of no declared type holds such decimals as undecoded base64, which must not mix with digits.
        (
            Type::String,
            _,
            SourceType::Decimal(DecimalType { base64: true, .. }) | SourceType::VariableDecimal,
        ) => !is_inferred,
        (Type::String, Type::Bytes, _) => is_inferred,
        (Type::String, ..) => true,
        _ if have == want => true,
        (_, Type::Int | Type::Float, _) if widen::widens_to(want, have) => true,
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
        // These sources do not state their precision, so each value is checked when it is written.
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
    }
}

/// Gives the field the type that the settings ask for, if its earlier values can be read as that.
pub(crate) fn set_configured_type(field: &mut Field, want: &Type) -> Result<(), TypeConflict> {
    let have = &field.slot.ty;
    let may_round = (have, want) == (&Type::Long, &Type::Double) && field.basis != Basis::Inferred;
    if may_round || !widen::widens_to(have, want) {
        return Err(conflict(have, want.clone()));
    }
    if *have == Type::Null && *want != Type::Null {
        field.slot.null = Null::First;
    }
    field.slot.ty = want.clone();
    field.basis = Basis::Fixed;
    Ok(())
}
