//! The meta columns, which lakefeed adds after the source's to say what changed, when, and where the message was.

use super::{Field, Type, Unit};

/// One of the meta columns. They are listed in the order that they have in a row.
///
/// A table has the first eight or none. Release 0.1.0 wrote no more than those, so its tables gain `Order` with their
/// next row. A table gains `Version` when it first gains a source column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Meta {
    Op,
    Time,
    Position,
    Missing,
    Topic,
    Partition,
    Offset,
    Row,
    Order,
    Version,
}

impl Meta {
    pub const ALL: [Self; 10] = [
        Self::Op,
        Self::Time,
        Self::Position,
        Self::Missing,
        Self::Topic,
        Self::Partition,
        Self::Offset,
        Self::Row,
        Self::Order,
        Self::Version,
    ];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Op => "meta_op",
            Self::Time => "meta_time",
            Self::Position => "meta_position",
            Self::Missing => "meta_missing",
            Self::Topic => "meta_topic",
            Self::Partition => "meta_partition",
            Self::Offset => "meta_offset",
            Self::Row => "meta_row",
            Self::Order => "meta_order",
            Self::Version => "meta_version",
        }
    }

    pub(super) const fn ty(self) -> Type {
        match self {
            Self::Op | Self::Position | Self::Missing | Self::Topic => Type::String,
            Self::Time => Type::timestamp(Unit::Millis),
            Self::Order => Type::timestamp(Unit::Micros),
            Self::Partition | Self::Row | Self::Version => Type::Int,
            Self::Offset => Type::Long,
        }
    }

    /// Whether `field` is this meta column. Its name ends in `_` if a field of the source had the plain name first.
    pub(super) fn describes(self, field: &Field) -> bool {
        field.name.trim_end_matches('_') == self.name() && field.slot.ty == self.ty()
    }
}
