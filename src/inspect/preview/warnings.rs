//! Looks in a sample of rows for signs of a producer whose settings lose the types of its values.
//!
//! These are guesses from how values look. So they are only ever told to a person, and never change a value.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::Value;

use crate::pipeline::StreamSettings;
use crate::table::{Basis, Field, Table, Type, same_ignoring_case};

/// The years 1973 to 2100 in epoch seconds. Counts of each finer unit fall into ranges that do not overlap.
const USUAL_SECONDS: Range<i64> = 100_000_000..4_133_980_800;
/// The years 1900 to 2100 in epoch days.
const USUAL_DAYS: Range<i64> = -25_567..47_847;
/// The length of the base64 of a decimal of 38 digits.
const LONGEST_DECIMAL: usize = 24;

/// The strings and numbers that were seen in each column of one table, as standard JSON has them.
#[derive(Default)]
pub(crate) struct SampledValues {
    columns: BTreeMap<String, Vec<Value>>,
    pub is_from_debezium: bool,
    pub is_from_mysql: bool,
}

impl SampledValues {
    pub(crate) fn add(&mut self, row: serde_json::Map<String, Value>) {
        let is_short = |value: &Value| {
            value
                .as_str()
                .is_none_or(|text| text.len() <= LONGEST_DECIMAL)
        };
        for (column, value) in row
            .into_iter()
            .filter(|(_, value)| value.is_string() || value.is_number())
        {
            // Long text is kept as a null, because it only matters that there is some.
            self.columns
                .entry(column)
                .or_default()
                .push(if is_short(&value) { value } else { Value::Null });
        }
    }

    /// What the values suggest is wrong, each with the setting that would mend it.
    pub(crate) fn warnings(&self, table: &Table, stream: &StreamSettings) -> Vec<String> {
        // MongoDB's documents state their own types.
        if !self.is_from_debezium || table.key.iter().any(|column| column == "_id") {
            return Vec::new();
        }
        let is_configured = |field: &Field| {
            let mut rules = stream
                .columns
                .iter()
                .filter(|(_, rule)| rule.from.is_some() || rule.ty.is_some());
            rules.any(|(key, rule)| {
                same_ignoring_case(key, field.source_name())
                    || rule.name.as_ref() == Some(&field.name)
            })
        };
        let mut warnings = Vec::new();
        let mut has_encoded = false;
        for field in table
            .schema
            .source_fields()
            .iter()
            .filter(|field| !is_configured(field))
        {
            let name = field.source_name();
            let values = self.columns.get(&field.name).map_or(&[][..], Vec::as_slice);
            if let Some((meaning, from)) = guess_encoding(field, values) {
                warnings
                    .push(format!("column {name} looks like {meaning}; if so, set `columns.{name}.from = \"{from}\"`"));
                has_encoded = true;
            } else if self.is_from_mysql && looks_wrapped(field, values, table) {
                warnings.push(format!(
                    "column {name} has negative values, as a large BIGINT UNSIGNED has when it is sent as a long; if it is \
                     one, set the connector's bigint.unsigned.handling.mode=precise"
                ));
            }
        }
        if has_encoded {
            warnings.push(
                "the messages have no schema, so those columns land as they were sent; the converter's \
                 schemas.enable=true types them all, and `from = \"plain\"` says that one is right as it is"
                    .to_owned(),
            );
        }
        warnings
    }
}

/// Guesses what the values of a column without a declared type stand for. Returns that in words, and the `from`
/// that reads them.
fn guess_encoding(field: &Field, values: &[Value]) -> Option<(&'static str, &'static str)> {
    if !matches!(field.basis, Basis::Inferred | Basis::Exact) {
        return None;
    }
    // It is enough that most values are in the range, because some may stand for "never".
    let most_are_in = |range: Range<i64>, per_unit: i64| {
        let numbers = || {
            values
                .iter()
                .filter_map(Value::as_i64)
                .filter(|&number| number != 0)
        };
        2 * numbers()
            .filter(|number| range.contains(&(number / per_unit)))
            .count()
            > numbers().count()
    };
    let name = field.name.to_ascii_lowercase();
    let has_word = |words: &[&str]| words.iter().any(|word| name.contains(word));
    match field.slot.ty {
        Type::String if looks_like_base64(values) => {
            Some(("a decimal in base64", "decimal-base64(p,s)"))
        }
        Type::Long if most_are_in(USUAL_SECONDS, 1_000) => {
            Some(("a time in milliseconds", "epoch-millis"))
        }
        Type::Long if most_are_in(USUAL_SECONDS, 1_000_000) => {
            Some(("a time in microseconds", "epoch-micros"))
        }
        Type::Long if most_are_in(USUAL_SECONDS, 1_000_000_000) => {
            Some(("a time in nanoseconds", "epoch-nanos"))
        }
        // Small numbers are common, so the name must speak for a date too.
        Type::Long
            if (has_word(&["date", "day", "birth", "born", "due"]) || name.ends_with("_on"))
                && most_are_in(USUAL_DAYS, 1)
                && !most_are_in(-1_000..1_000, 1) =>
        {
            Some(("a date in days", "epoch-days"))
        }
        _ => None,
    }
}

/// Words and codes of four letters are base64 too, so some value must also be unlike them.
fn looks_like_base64(values: &[Value]) -> bool {
    let is_base64 =
        |text: &str| !text.is_empty() && base64_simd::STANDARD.check(text.as_bytes()).is_ok();
    let is_unlike_a_word = |text: &str| {
        let has_mixed_case =
            text.contains(char::is_lowercase) && text.chars().skip(1).any(char::is_uppercase);
        text.ends_with('=') || (text.len() <= 8 && (has_mixed_case || text.contains('+')))
    };
    values
        .iter()
        .all(|value| value.as_str().is_some_and(is_base64))
        && values
            .iter()
            .filter_map(Value::as_str)
            .any(is_unlike_a_word)
}

/// Whether a column seems to hold unsigned numbers that were sent as signed ones.
///
/// The largest unsigned value arrives as -1, and others above 2^63 mostly as far below zero. Keys are rarely negative.
fn looks_wrapped(field: &Field, values: &[Value], table: &Table) -> bool {
    let is_key = table.key.contains(&field.name);
    let is_odd = |number: i64| number == -1 || number < -(1 << 53) || (is_key && number < 0);
    field.slot.ty == Type::Long && values.iter().filter_map(Value::as_i64).any(is_odd)
}
