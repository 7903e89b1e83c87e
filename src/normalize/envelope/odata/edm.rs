//! The names of the XML namespaces and the primitive types of OData's Entity Data Model.

use crate::normalize::source_type::TypeHint;

/// The XML namespaces that OData uses. `Data` and `Metadata` each have one URI before v4 and another in v4.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Namespace {
    None,
    Atom,
    Data,
    Metadata,
    Tombstones,
    Other,
}

impl From<&str> for Namespace {
    #[inline]
    fn from(uri: &str) -> Self {
        match uri {
            "" => Self::None,
            "http://www.w3.org/2005/Atom" => Self::Atom,
            "http://schemas.microsoft.com/ado/2007/08/dataservices"
            | "http://docs.oasis-open.org/odata/ns/data" => Self::Data,
            "http://schemas.microsoft.com/ado/2007/08/dataservices/metadata"
            | "http://docs.oasis-open.org/odata/ns/metadata" => Self::Metadata,
            "http://purl.org/atompub/tombstones/1.0" => Self::Tombstones,
            _ => Self::Other,
        }
    }
}

/// Returns a type's name without the `#` or the URL that v4 puts before it.
#[inline]
pub(crate) fn bare(name: &str) -> &str {
    name.bytes()
        .position(|byte| byte == b'#')
        .map_or(name, |hash| &name[hash + 1..])
}

/// Returns `T` for the type `Collection(T)`.
pub(crate) fn collection_item(name: &str) -> Option<&str> {
    bare(name).strip_prefix("Collection(")?.strip_suffix(')')
}

/// The hint for a type that a payload names. Enums and complex types get none, because their values show what they are.
#[inline]
pub(crate) fn hint(name: &str) -> TypeHint {
    match name
        .strip_prefix("Edm.")
        .or_else(|| bare(name).strip_prefix("Edm."))
        .unwrap_or_else(|| bare(name))
    {
        "String" | "Guid" | "Duration" => TypeHint::Text,
        "Int32" | "Int16" | "Byte" | "SByte" => TypeHint::Int,
        "Int64" => TypeHint::Long,
        "Decimal" => TypeHint::Decimal,
        "DateTime" | "DateTimeOffset" => TypeHint::Timestamp,
        "Boolean" => TypeHint::Boolean,
        "Double" => TypeHint::Double,
        "Single" => TypeHint::Float,
        "Date" => TypeHint::Date,
        "Time" | "TimeOfDay" => TypeHint::Time,
        "Binary" => TypeHint::Bytes,
        "Untyped" => TypeHint::Json,
        spatial if spatial.starts_with("Geography") || spatial.starts_with("Geometry") => {
            TypeHint::Text
        }
        collection if collection.starts_with("Collection(") => TypeHint::Array,
        _ => TypeHint::None,
    }
}
