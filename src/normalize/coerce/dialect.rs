//! How each producer spells the values whose type it does not declare.

use super::EpochText;
use crate::normalize::source_type::BytesEncoding;

/// A producer's habits for values whose type is not declared.
#[derive(Debug)]
pub(crate) struct ValueDialect {
    /// How text carries the value of a binary column.
    pub bytes: BytesEncoding,
    /// Whether text for a decimal may be base64, which cannot be told from digits. The settings must then say which it
    /// is.
    pub opaque_decimals: bool,
    /// Whether blank text stands for null in a column that is not text.
    pub blank_is_null: bool,
    /// What `/Date(...)/` means from this producer.
    pub epoch_text: EpochText,
    /// Whether times are in steps of 100 ns, as in SQL Server. A count of nanoseconds that is no such step has
    /// overflowed.
    pub has_ticks: bool,
    /// Whether the source has no schema, so that a type beside a value says nothing of the column's other values.
    pub is_schemaless: bool,
    /// Tells by its name whether a member of a row belongs to the envelope, and so is no column.
    pub hides: fn(&str) -> bool,
}

impl ValueDialect {
    pub(crate) const PLAIN: Self = Self {
        bytes: BytesEncoding::Base64,
        opaque_decimals: false,
        blank_is_null: false,
        epoch_text: EpochText::DotNet,
        has_ticks: false,
        is_schemaless: false,
        hides: |_| false,
    };
}
