//! The one rule for which type may become which.
//!
//! A field changes its type in place only if [`widens_to`] allows it, so that every earlier file stays readable.
//! Otherwise its column gets a successor, and views show the fields together as their [`common_type`].

use super::{MAX_PRECISION, Null, Record, Slot, Type};

/// Whether files written with the type `narrow` can be read as `wider`, so that a field may change from one to the
/// other in place.
///
/// A long widens to a double here. The caller must know that its values are small enough.
pub(crate) fn widens_to(narrow: &Type, wider: &Type) -> bool {
    match (narrow, wider) {
        (Type::Null, _)
        | (Type::Int, Type::Long)
        | (Type::Int | Type::Long | Type::Float, Type::Double) => true,
        (
            Type::Decimal {
                precision,
                scale,
                fixed,
            },
            Type::Decimal {
                precision: wider_precision,
                scale: wider_scale,
                fixed: wider_fixed,
            },
        ) => {
            let sizes = [fixed, wider_fixed].map(|fixed| fixed.as_ref().map(|fixed| fixed.size));
            precision <= wider_precision && scale == wider_scale && sizes[0] == sizes[1]
        }
        (Type::Record(narrow), Type::Record(wide)) => record_widens_to(narrow, wide),
        (Type::Array(narrow), Type::Array(wide)) | (Type::Map(narrow), Type::Map(wide)) => {
            slot_widens_to(narrow, wide)
        }
        _ => narrow == wider,
    }
}

/// Whether both types have the same bytes for the same value. Their records may have different names.
pub(crate) fn is_written_like(one: &Type, other: &Type) -> bool {
    widens_to(one, other) && widens_to(other, one)
}

/// The narrowest type that holds the values of both types exactly, or text if there is none.
pub(crate) fn common_type(one: &Type, other: &Type) -> Type {
    match (one, other) {
        (Type::Null, only) | (only, Type::Null) => only.clone(),
        _ if is_written_like(one, other) => other.clone(),
        (Type::Boolean | Type::Int, Type::Int | Type::Long) => other.clone(),
        (Type::Int | Type::Long, Type::Boolean | Type::Int) => one.clone(),
        (Type::Boolean | Type::Int | Type::Float | Type::Double, Type::Float | Type::Double)
        | (Type::Float | Type::Double, Type::Boolean | Type::Int) => Type::Double,
        (Type::Date, time @ Type::Timestamp { .. })
        | (time @ Type::Timestamp { .. }, Type::Date) => time.clone(),
        (
            Type::Timestamp { unit, local },
            Type::Timestamp {
                unit: other_unit,
                local: other_local,
            },
        ) if local == other_local => Type::Timestamp {
            unit: *unit.max(other_unit),
            local: *local,
        },
        (Type::Bytes | Type::Fixed(_), Type::Bytes | Type::Fixed(_)) => Type::Bytes,
        _ => common_decimal(one, other).unwrap_or(Type::String),
    }
}

/// The smallest decimal that holds two kinds of exact number, if Hive has one that large.
pub(crate) fn common_decimal(one: &Type, other: &Type) -> Option<Type> {
    let (whole, scale) = digits(one)?;
    let (other_whole, other_scale) = digits(other)?;
    let scale = scale.max(other_scale);
    let precision = whole.max(other_whole) + scale;
    (precision <= MAX_PRECISION).then(|| Type::decimal(precision, scale))
}

/// How many digits an exact number has before its point, and after it.
fn digits(ty: &Type) -> Option<(u8, u8)> {
    match *ty {
        Type::Boolean => Some((1, 0)),
        Type::Int => Some((10, 0)),
        Type::Long => Some((19, 0)),
        Type::Decimal {
            precision, scale, ..
        } => Some((precision - scale, scale)),
        _ => None,
    }
}

/// Whether `wider` takes null if `narrow` does. A slot may become nullable, but never the reverse.
pub(super) fn keeps_null(narrow: &Slot, wider: &Slot) -> bool {
    narrow.null == Null::Never || wider.null != Null::Never
}

fn slot_widens_to(narrow: &Slot, wider: &Slot) -> bool {
    widens_to(&narrow.ty, &wider.ty) && keeps_null(narrow, wider)
}

/// A record may gain fields, but never loses or reorders them.
fn record_widens_to(narrow: &Record, wider: &Record) -> bool {
    let mut rest = wider.fields.iter();
    narrow.fields.iter().all(|field| {
        rest.find(|other| other.name == field.name)
            .is_some_and(|other| slot_widens_to(&field.slot, &other.slot))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::Unit;

    #[test]
    fn the_common_type_is_the_narrowest_exact_one_in_either_order() {
        let millis = Type::timestamp(Unit::Millis);
        let micros = Type::timestamp(Unit::Micros);
        for (one, other, common) in [
            (
                Type::decimal(10, 2),
                Type::decimal(12, 4),
                Type::decimal(12, 4),
            ),
            (
                Type::decimal(10, 0),
                Type::decimal(6, 4),
                Type::decimal(14, 4),
            ),
            (Type::decimal(38, 0), Type::decimal(6, 4), Type::String),
            (Type::Long, Type::decimal(20, 0), Type::decimal(20, 0)),
            (Type::Boolean, Type::Long, Type::Long),
            (Type::Int, Type::Float, Type::Double),
            (Type::Long, Type::Double, Type::String),
            (Type::Int, Type::String, Type::String),
            (millis.clone(), micros.clone(), micros),
            (Type::Date, millis.clone(), millis.clone()),
            (Type::Long, millis, Type::String),
        ] {
            assert_eq!(
                (common_type(&one, &other), common_type(&other, &one)),
                (common.clone(), common)
            );
        }
    }
}
