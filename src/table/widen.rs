//! Which types hold the values of which others.

use super::{MAX_PRECISION, Null, Record, Slot, Type};

impl Type {
    /// Whether files written with this type can be read as `wider`, so that a column may change from one to the other
    /// in place. A long widens to a double here, and the caller must know that its values are small enough.
    pub fn widens_to(&self, wider: &Self) -> bool {
        match (self, wider) {
            (Self::Null, _)
            | (Self::Int, Self::Long)
            | (Self::Int | Self::Long | Self::Float, Self::Double) => true,
            (
                Self::Decimal {
                    precision,
                    scale,
                    fixed,
                },
                Self::Decimal {
                    precision: more,
                    scale: same,
                    fixed: carrier,
                },
            ) => {
                let sizes = [fixed, carrier].map(|fixed| fixed.as_ref().map(|fixed| fixed.size));
                precision <= more && scale == same && sizes[0] == sizes[1]
            }
            (Self::Record(narrow), Self::Record(wide)) => narrow.widens_to(wide),
            (Self::Array(narrow), Self::Array(wide)) | (Self::Map(narrow), Self::Map(wide)) => {
                narrow.widens_to(wide)
            }
            _ => self == wider,
        }
    }

    /// Whether both have the same bytes for the same value. Their records may have different names.
    pub fn is_written_like(&self, other: &Self) -> bool {
        self.widens_to(other) && other.widens_to(self)
    }

    /// The narrowest type that holds the values of both exactly; failing that, text.
    pub fn common_with(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Null, only) | (only, Self::Null) => only.clone(),
            _ if self.is_written_like(other) => other.clone(),
            (Self::Boolean | Self::Int, Self::Int | Self::Long) => other.clone(),
            (Self::Int | Self::Long, Self::Boolean | Self::Int) => self.clone(),
            (
                Self::Boolean | Self::Int | Self::Float | Self::Double,
                Self::Float | Self::Double,
            )
            | (Self::Float | Self::Double, Self::Boolean | Self::Int) => Self::Double,
            (Self::Date, time @ Self::Timestamp { .. })
            | (time @ Self::Timestamp { .. }, Self::Date) => time.clone(),
            (
                Self::Timestamp { unit, local },
                Self::Timestamp {
                    unit: other_unit,
                    local: other_local,
                },
            ) if local == other_local => Self::Timestamp {
                unit: *unit.max(other_unit),
                local: *local,
            },
            (Self::Bytes | Self::Fixed(_), Self::Bytes | Self::Fixed(_)) => Self::Bytes,
            _ => self.common_decimal(other).unwrap_or(Self::String),
        }
    }

    pub fn common_decimal(&self, other: &Self) -> Option<Self> {
        let ((whole, scale), (other_whole, other_scale)) = (self.digits()?, other.digits()?);
        let scale = scale.max(other_scale);
        let precision = whole.max(other_whole) + scale;
        (precision <= MAX_PRECISION).then(|| Self::decimal(precision, scale))
    }

    /// How many digits an exact number has before its point, and after it.
    fn digits(&self) -> Option<(u8, u8)> {
        match *self {
            Self::Boolean => Some((1, 0)),
            Self::Int => Some((10, 0)),
            Self::Long => Some((19, 0)),
            Self::Decimal {
                precision, scale, ..
            } => Some((precision - scale, scale)),
            _ => None,
        }
    }
}

impl Slot {
    fn widens_to(&self, wider: &Self) -> bool {
        self.ty.widens_to(&wider.ty) && (self.null == Null::Never || wider.null != Null::Never)
    }
}

impl Record {
    /// A record gains fields, and never loses or reorders them.
    fn widens_to(&self, wider: &Self) -> bool {
        let mut rest = wider.fields.iter();
        self.fields.iter().all(|field| {
            rest.find(|other| other.name == field.name)
                .is_some_and(|other| field.slot.widens_to(&other.slot))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::Unit;

    #[test]
    fn the_common_type_is_the_narrowest_exact_one_in_either_order() {
        let (millis, micros) = (Type::timestamp(Unit::Millis), Type::timestamp(Unit::Micros));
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
                (one.common_with(&other), other.common_with(&one)),
                (common.clone(), common)
            );
        }
    }
}
