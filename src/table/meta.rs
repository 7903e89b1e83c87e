//! The columns that lakefeed adds after the source's.

use super::{Basis, Field, Schema, Type, Unit};

/// In row order. A table has the first eight or none. It gains `Order` with its first row since release 0.1.0, and
/// `Version` when it first gains a column.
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

    const fn ty(self) -> Type {
        match self {
            Self::Op | Self::Position | Self::Missing | Self::Topic => Type::String,
            Self::Time => Type::timestamp(Unit::Millis),
            Self::Order => Type::timestamp(Unit::Micros),
            Self::Partition | Self::Row | Self::Version => Type::Int,
            Self::Offset => Type::Long,
        }
    }

    fn describes(self, field: &Field) -> bool {
        field.name.trim_end_matches('_') == self.name() && field.slot.ty == self.ty()
    }
}

impl Schema {
    pub fn has_meta(&self) -> bool {
        self.fields()
            .last()
            .is_some_and(|field| field.basis == Basis::Meta)
    }

    /// The fields that come from the source.
    pub fn source_fields(&self) -> &[Field] {
        let meta = self
            .fields()
            .iter()
            .rev()
            .take_while(|field| field.basis == Basis::Meta)
            .count();
        &self.fields()[..self.fields().len() - meta]
    }

    /// Where a meta column stands among the fields, if the table has it.
    pub fn meta_index(&self, meta: Meta) -> Option<usize> {
        Some(self.source_fields().len() + meta as usize)
            .filter(|&index| index < self.fields().len())
    }

    /// The `meta_version` of the rows that follow this schema.
    pub fn version(&self) -> i64 {
        self.fields().iter().map(Field::added).max().unwrap_or(0)
    }

    /// Appends the meta columns to a schema that has none.
    ///
    /// A table of release 0.1.0, or the batch layer's, may have a field of its own called `meta_order` or
    /// `meta_version`. The files keep that name for it, and the views call it `meta_order_2`, as a new table would.
    pub fn add_meta(&mut self) {
        let last = if self.version() > 0 {
            Meta::Version
        } else {
            Meta::Order
        };
        for meta in Meta::ALL.into_iter().filter(|&meta| meta <= last) {
            let mut field = Field::new(meta.name(), meta.ty(), Basis::Meta);
            while let Some(index) = self
                .fields()
                .iter()
                .position(|own| own.name.eq_ignore_ascii_case(&field.name))
            {
                if self.fields()[index]
                    .shown_name()
                    .eq_ignore_ascii_case(meta.name())
                {
                    let free = self.record.free_name(meta.name(), |_| false);
                    self.record.fields[index].show_as(&free);
                }
                field.name.push('_');
            }
            field.show_as(meta.name());
            self.record.fields.push(field);
        }
    }

    /// Marks the meta columns of a schema that was read from a file.
    pub(super) fn recognise_meta(&mut self) {
        let fields = &mut self.record.fields;
        for count in Meta::Order as usize..=Meta::ALL.len() {
            let Some(first) = fields.len().checked_sub(count) else {
                return;
            };
            if fields[first..]
                .iter()
                .zip(Meta::ALL)
                .all(|(field, meta)| meta.describes(field))
            {
                fields[first..]
                    .iter_mut()
                    .for_each(|field| field.basis = Basis::Meta);
            }
        }
    }
}
