//! Reads MySQL's column declarations, such as `decimal(9,2) unsigned`, which Canal sends with each message.

use crate::normalize::source_type::{BytesEncoding, SourceType, ZoneRule};
use crate::table::Unit;

/// Whether a producer writes the size of each type that has one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TypeSizes {
    /// A bare `datetime` has no fraction digits.
    Declared,
    /// A bare `datetime` may have any number of fraction digits.
    Omitted,
}

/// The type that `declaration` stands for. Canal sends every value as text, so an unknown type is text.
pub(crate) fn source_type(declaration: &str, sizes: TypeSizes) -> SourceType {
    let name = declaration
        .trim()
        .split(['(', ' '])
        .next()
        .unwrap_or_default()
        .to_ascii_lowercase();
    let arguments = declaration
        .split_once('(')
        .and_then(|(_, rest)| rest.rsplit_once(')'))
        .map_or("", |(inside, _)| inside);
    let argument = |index| arguments.split(',').nth(index)?.trim().parse::<u16>().ok();
    let is_unsigned = ["unsigned", "zerofill"]
        .iter()
        .any(|word| declaration.to_ascii_lowercase().contains(word));
    match name.as_str() {
        "int" | "integer" if is_unsigned => SourceType::Long,
        "tinyint" | "smallint" | "mediumint" | "int" | "integer" | "year" | "bool" | "boolean" => {
            SourceType::Int
        }
        "bigint" if !is_unsigned => SourceType::Long,
        "bigint" | "serial" => SourceType::decimal(20, 0),
        "bit" => match argument(0) {
            Some(1) => SourceType::Boolean,
            None | Some(..64) => SourceType::Long,
            Some(_) => SourceType::decimal(20, 0),
        },
        "float" if argument(1).is_some() || argument(0).is_none_or(|bits| bits <= 24) => {
            SourceType::Float
        }
        "float" | "double" | "real" => SourceType::Double,
        "decimal" | "numeric" | "dec" | "fixed" => match argument(0) {
            Some(precision) => {
                SourceType::decimal(precision.into(), argument(1).unwrap_or(0).into())
            }
            // MySQL itself always reports the size; tools that imitate Canal leave it out whatever it is.
            None => SourceType::DIGITS,
        },
        "date" => SourceType::DATE_TEXT,
        "time" => SourceType::Time(None),
        "datetime" | "timestamp" => {
            let digits = argument(0).unwrap_or(match sizes {
                TypeSizes::Declared => 0,
                TypeSizes::Omitted => 6,
            });
            SourceType::timestamp_text(Some(Unit::for_digits(digits.into())), ZoneRule::AsWritten)
        }
        "enum" | "set" if arguments.contains('\'') => SourceType::Labels {
            labels: labels(arguments).into(),
            set: name == "set",
        },
        "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" | "geometry"
        | "point" | "linestring" | "polygon" | "multipoint" | "multilinestring"
        | "multipolygon" | "geometrycollection" | "geomcollection" => {
            SourceType::Bytes(BytesEncoding::Latin1)
        }
        _ => SourceType::Text,
    }
}

/// Splits a list of quoted labels, such as `'a','it''s'`.
fn labels(list: &str) -> Vec<String> {
    let mut labels: Vec<String> = Vec::new();
    let mut pieces = list.split('\'');
    // Between the quotes, separators and labels alternate. An empty separator is a doubled quote.
    while let (Some(separator), Some(piece)) = (pieces.next(), pieces.next()) {
        match labels.last_mut().filter(|_| separator.is_empty()) {
            Some(label) => label.extend(["'", piece]),
            None => labels.push(piece.to_owned()),
        }
    }
    labels
}
