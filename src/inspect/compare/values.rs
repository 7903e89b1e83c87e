//! Decides whether two cells, each held as JSON text, are the same value.

use std::borrow::Cow;

use jiter::Jiter;

use crate::lake::format::unquote;
use crate::table::{Field, Type};

pub(crate) const NULL: &[u8] = b"null";
/// JDBC's codes for NUMERIC and DECIMAL, which Sqoop writes as text.
const SQL_DECIMALS: [i64; 2] = [2, 3];

/// What a column's strings stand for. If two sides disagree, the later variant holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ValueMeaning {
    Plain,
    Decimal,
    Timestamp,
}

impl ValueMeaning {
    pub(crate) fn of(field: &Field) -> Self {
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
pub(crate) fn same([a, b]: [&[u8]; 2], meaning: ValueMeaning) -> bool {
    a == b || same_when_respelled(a, b, meaning)
}

fn same_when_respelled(a: &[u8], b: &[u8], meaning: ValueMeaning) -> bool {
    let is_text = |cell| unwrap_bytes(cell).starts_with(b"\"");
    (meaning == ValueMeaning::Decimal || is_text(a) == is_text(b))
        && (a == NULL) == (b == NULL)
        && canonical(a, meaning) == canonical(b, meaning)
}

/// Takes off the object that Avro 1.8 prints around bytes.
fn unwrap_bytes(cell: &[u8]) -> &[u8] {
    let inner = cell
        .strip_prefix(b"{\"bytes\": ")
        .and_then(|bytes| bytes.strip_suffix(b"}"));
    inner
        .filter(|inner| serde_json::from_slice::<String>(inner).is_ok())
        .unwrap_or(cell)
}

/// Spells an array or an object. An object's members are in the order of their names, without those that are null.
fn canonical_container(cell: &[u8]) -> Option<String> {
    let mut tokens = Jiter::new(cell).with_allow_inf_nan();
    let value = |tokens: &mut Jiter<'_>| {
        let start = tokens.current_index();
        tokens.next_skip().ok()?;
        let inner = unwrap_bytes(tokens.slice_to_current(start).trim_ascii_start());
        let spelled = canonical(inner, ValueMeaning::Plain);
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
        let spelled = value(&mut tokens)?;
        if spelled != "null" {
            parts.push(format!("{member:?}:{spelled}"));
        }
        name = tokens.next_key().ok()?.map(str::to_owned);
    }
    parts.sort_unstable();
    Some(format!("{{{}}}", parts.join(",")))
}

/// A string's content, or any other cell as it is written.
pub(crate) fn text(cell: &[u8]) -> Cow<'_, str> {
    unquote(cell).unwrap_or_else(|| String::from_utf8_lossy(cell))
}

/// Returns the same spelling for all the ways to write a value.
pub(crate) fn canonical(cell: &[u8], meaning: ValueMeaning) -> Cow<'_, str> {
    if cell.iter().all(u8::is_ascii_digit) {
        return String::from_utf8_lossy(cell);
    }
    let cell = unwrap_bytes(cell);
    let text = text(cell);
    let respelled = match (cell.starts_with(b"\""), meaning) {
        _ if matches!(cell.first(), Some(b'{' | b'[')) => canonical_container(cell),
        (false, _) | (true, ValueMeaning::Decimal) => canonical_number(&text),
        (true, ValueMeaning::Timestamp) => text
            .parse::<jiff::Timestamp>()
            .ok()
            .map(|time| time.to_string()),
        (true, ValueMeaning::Plain) => None,
    };
    respelled.map_or(text, Cow::Owned)
}

/// Spells a number exactly, without an exponent or needless zeros. Returns `None` if `text` is not a number.
fn canonical_number(text: &str) -> Option<String> {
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
            ("1.0E7", "10000000", ValueMeaning::Plain, true),
            ("-0.0015", "-1.50e-3", ValueMeaning::Plain, true),
            (
                "9007199254740993",
                "9007199254740992.0",
                ValueMeaning::Plain,
                false,
            ),
            (r#""\u20AC""#, r#""€""#, ValueMeaning::Plain, true),
            (r#""12.50""#, r#""12.5""#, ValueMeaning::Plain, false),
            (r#""12.50""#, "12.5", ValueMeaning::Decimal, true),
            (r#""7""#, "7", ValueMeaning::Plain, false),
            (r#""null""#, "null", ValueMeaning::Decimal, false),
            (
                r#""2024-03-01T10:00:00.120Z""#,
                r#""2024-03-01T10:00:00.120000Z""#,
                ValueMeaning::Timestamp,
                true,
            ),
            (
                r#""2024-03-01T10:00:00.120Z""#,
                r#""2024-03-01T10:00:00.120001Z""#,
                ValueMeaning::Timestamp,
                false,
            ),
            (
                r#"{"a": [1.0], "b": null}"#,
                r#"{"a":[1]}"#,
                ValueMeaning::Plain,
                true,
            ),
            (r#"{"a":1}"#, r#"{"a":1,"b":2}"#, ValueMeaning::Plain, false),
            (
                "[12345678901234567890.1]",
                "[12345678901234567890.2]",
                ValueMeaning::Plain,
                false,
            ),
            (
                "[0.30000000000000004]",
                "[0.3000000000000001]",
                ValueMeaning::Plain,
                false,
            ),
            (r#"["1"]"#, "[1]", ValueMeaning::Plain, false),
            (r#"[{"bytes": "a"}]"#, r#"["a"]"#, ValueMeaning::Plain, true),
            (
                r#"{"bytes": "a", "z": 1}"#,
                r#""a""#,
                ValueMeaning::Plain,
                false,
            ),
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
