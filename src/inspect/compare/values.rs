//! When two cells, each held as JSON text, are the same value.

use std::borrow::Cow;

use jiter::Jiter;

use crate::table::{Field, Type};

pub const NULL: &[u8] = b"null";
/// JDBC's NUMERIC and DECIMAL, which Sqoop writes as text.
const SQL_DECIMALS: [i64; 2] = [2, 3];

/// What a column's strings stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Meaning {
    Plain,
    Decimal,
    Timestamp,
}

impl Meaning {
    pub fn of(field: &Field) -> Self {
        match field.slot.ty {
            Type::Timestamp { .. } => Self::Timestamp,
            Type::Decimal { .. } => Self::Decimal,
            _ if field
                .sql_type()
                .is_some_and(|code| SQL_DECIMALS.contains(&code)) =>
            {
                Self::Decimal
            }
            _ => Self::Plain,
        }
    }
}

#[inline]
pub fn same([a, b]: [&[u8]; 2], meaning: Meaning) -> bool {
    a == b || same_in_other_words(a, b, meaning)
}

fn same_in_other_words(a: &[u8], b: &[u8], meaning: Meaning) -> bool {
    let is_text = |cell| unwrapped(cell).starts_with(b"\"");
    (meaning == Meaning::Decimal || is_text(a) == is_text(b))
        && (a == NULL) == (b == NULL)
        && canonical(a, meaning) == canonical(b, meaning)
}

/// Avro 1.8 prints bytes inside an object.
fn unwrapped(cell: &[u8]) -> &[u8] {
    let inner = cell
        .strip_prefix(b"{\"bytes\": ")
        .and_then(|bytes| bytes.strip_suffix(b"}"));
    inner
        .filter(|inner| serde_json::from_slice::<String>(inner).is_ok())
        .unwrap_or(cell)
}

/// An object or an array, with its members in order of their names and without those that are null.
fn tree(cell: &[u8]) -> Option<String> {
    let mut tokens = Jiter::new(cell).with_allow_inf_nan();
    let value = |tokens: &mut Jiter<'_>| {
        let start = tokens.current_index();
        tokens.next_skip().ok()?;
        let inner = unwrapped(tokens.slice_to_current(start).trim_ascii_start());
        let spelled = canonical(inner, Meaning::Plain);
        Some(if inner.starts_with(b"\"") {
            format!("{spelled:?}")
        } else {
            spelled.into_owned()
        })
    };
    let mut parts = Vec::new();
    if cell.starts_with(b"[") {
        let mut item = tokens.next_array().ok()?;
        while item.is_some() {
            parts.push(value(&mut tokens)?);
            item = tokens.array_step().ok()?;
        }
        return Some(format!("[{}]", parts.join(",")));
    }
    let mut name = tokens.next_object().ok()?.map(str::to_owned);
    while let Some(member) = name {
        parts.extend(
            Some(value(&mut tokens)?)
                .filter(|value| value != "null")
                .map(|value| format!("{member:?}:{value}")),
        );
        name = tokens.next_key().ok()?.map(str::to_owned);
    }
    parts.sort_unstable();
    Some(format!("{{{}}}", parts.join(",")))
}

/// A string's content, or any other value as it is written.
pub fn text(cell: &[u8]) -> Cow<'_, str> {
    match cell {
        [b'"', inner @ .., b'"'] if !inner.contains(&b'\\') => String::from_utf8_lossy(inner),
        _ => serde_json::from_slice::<String>(cell)
            .map_or_else(|_| String::from_utf8_lossy(cell), Cow::Owned),
    }
}

/// One spelling for all the ways to write a value.
pub fn canonical(cell: &[u8], meaning: Meaning) -> Cow<'_, str> {
    if cell.iter().all(u8::is_ascii_digit) {
        return String::from_utf8_lossy(cell);
    }
    let cell = unwrapped(cell);
    let text = text(cell);
    let respelled = match (cell.starts_with(b"\""), meaning) {
        _ if matches!(cell.first(), Some(b'{' | b'[')) => tree(cell),
        (false, _) | (true, Meaning::Decimal) => number(&text),
        (true, Meaning::Timestamp) => text
            .parse::<jiff::Timestamp>()
            .ok()
            .map(|time| time.to_string()),
        (true, Meaning::Plain) => None,
    };
    respelled.map_or(text, Cow::Owned)
}

/// The exact number, without an exponent or needless zeros.
fn number(text: &str) -> Option<String> {
    let (sign, unsigned) = text
        .strip_prefix('-')
        .map_or(("", text), |rest| ("-", rest));
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = [whole, fraction].concat();
    if all.is_empty() || !all.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let digits = all.trim_matches('0');
    if digits.is_empty() {
        return Some("0".into());
    }
    let dropped_zeros = all.len() - all.trim_end_matches('0').len();
    let scale =
        fraction.len() as i32 - dropped_zeros as i32 - i32::from(exponent.parse::<i16>().ok()?);
    let mut out = Vec::new();
    crate::normalize::text::put_scaled(&mut out, &[sign, digits].concat(), scale);
    String::from_utf8(out).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spelling_does_not_matter_but_every_digit_does() {
        let cases = [
            ("1.0E7", "10000000", Meaning::Plain, true),
            ("-0.0015", "-1.50e-3", Meaning::Plain, true),
            (
                "9007199254740993",
                "9007199254740992.0",
                Meaning::Plain,
                false,
            ),
            (r#""\u20AC""#, r#""€""#, Meaning::Plain, true),
            (r#""12.50""#, r#""12.5""#, Meaning::Plain, false),
            (r#""12.50""#, "12.5", Meaning::Decimal, true),
            (r#""7""#, "7", Meaning::Plain, false),
            (r#""null""#, "null", Meaning::Decimal, false),
            (
                r#""2024-03-01T10:00:00.120Z""#,
                r#""2024-03-01T10:00:00.120000Z""#,
                Meaning::Timestamp,
                true,
            ),
            (
                r#""2024-03-01T10:00:00.120Z""#,
                r#""2024-03-01T10:00:00.120001Z""#,
                Meaning::Timestamp,
                false,
            ),
            (
                r#"{"a": [1.0], "b": null}"#,
                r#"{"a":[1]}"#,
                Meaning::Plain,
                true,
            ),
            (r#"{"a":1}"#, r#"{"a":1,"b":2}"#, Meaning::Plain, false),
            (
                "[12345678901234567890.1]",
                "[12345678901234567890.2]",
                Meaning::Plain,
                false,
            ),
            (
                "[0.30000000000000004]",
                "[0.3000000000000001]",
                Meaning::Plain,
                false,
            ),
            (r#"["1"]"#, "[1]", Meaning::Plain, false),
            (r#"[{"bytes": "a"}]"#, r#"["a"]"#, Meaning::Plain, true),
            (r#"{"bytes": "a", "z": 1}"#, r#""a""#, Meaning::Plain, false),
        ];
        for (a, b, meaning, wanted) in cases {
            assert_eq!(
                same([a.as_bytes(), b.as_bytes()], meaning),
                wanted,
                "{a} and {b}"
            );
        }
    }
}
