//! Reads and prints the `partition_by` key, which says how a table's files are spread over directories.
//!
//! Its entries look like `day`, `hour`, `region`, `address.country` or `day(created_at, Europe/Berlin)`. With `name=`
//! before it, an entry gives its directories that name.

use std::fmt;

use jiff::tz::TimeZone;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::normalize::Zone;

const META_TIME: &str = "meta_time";
const KEY_BYTES: usize = 100;

/// The levels of directories below a table, outermost first.
#[derive(Clone, Debug, PartialEq)]
pub struct Partitioning(pub(super) Vec<Level>);

/// One entry of `partition_by`. An hour makes two directories, the day's and its own.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Level {
    /// What stands before the `=` in the names of its directories.
    pub key: String,
    /// The column that gives the value, or `None` if the value is the row's `meta_time`.
    pub column: Option<String>,
    /// The period that a time is cut down to. Without one, the value itself names the directory.
    pub period: Option<(Period, TimeZone)>,
}

/// How much time one directory covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Period {
    Day,
    Hour,
}

impl Period {
    pub(crate) const fn millis(self) -> i64 {
        match self {
            Self::Day => 86_400_000,
            Self::Hour => 3_600_000,
        }
    }
}

impl Partitioning {
    pub fn parse(entries: &[impl AsRef<str>]) -> Result<Self, String> {
        let mut levels: Vec<Level> = Vec::new();
        for entry in entries {
            let level = Level::parse(entry.as_ref())?;
            // `["day", "hour"]` means what `["hour"]` does.
            levels.pop_if(|day| level.hour_key().is_some() && *day == level.as_day());
            levels.push(level);
        }
        let partitioning = Self(levels);
        let keys = partitioning.keys();
        match keys
            .iter()
            .enumerate()
            .find(|(index, key)| keys[..*index].contains(key))
        {
            Some((_, key)) => Err(format!(
                "two entries make directories called `{key}`; name one, like `other=day`"
            )),
            None => Ok(partitioning),
        }
    }

    /// The names of the partition columns, outermost first.
    pub fn keys(&self) -> Vec<String> {
        self.0
            .iter()
            .flat_map(|level| [Some(level.key.clone()), level.hour_key()])
            .flatten()
            .collect()
    }
}

impl Level {
    fn parse(entry: &str) -> Result<Self, String> {
        let (key, rule) = entry
            .split_once('=')
            .map_or((None, entry), |(key, rule)| (Some(key.trim()), rule));
        let rule = rule.trim();
        let (function, arguments) = rule
            .strip_suffix(')')
            .and_then(|call| call.split_once('('))
            .unwrap_or((rule, ""));
        let (column, zone) = arguments.split_once(',').unwrap_or((arguments, "UTC"));
        let period = match function.trim().to_ascii_lowercase().as_str() {
            "day" => Some(Period::Day),
            "hour" => Some(Period::Hour),
            // This form is for a column that is itself called `day` or `hour`.
            "column" if !arguments.trim().is_empty() => {
                return Self::of_column(key, arguments.trim());
            }
            _ => None,
        };
        let Some(period) = period else {
            if rule.is_empty() || rule.contains('(') {
                return Err(format!(
                    "`{entry}` is not `day`, `hour`, a column, or like `day(created_at, Asia/Tokyo)`"
                ));
            }
            return Self::of_column(key, rule);
        };
        let column = Some(column.trim())
            .filter(|column| !matches!(*column, "" | META_TIME))
            .map(str::to_owned);
        let Zone(zone) = Zone::try_from(zone.to_owned())?;
        Ok(Self {
            key: checked_key(key.unwrap_or("dt"))?,
            column,
            period: Some((period, zone)),
        })
    }

    /// A level that goes by a column's value. Its key is not the column's own name, because Hive refuses a partition
    /// column that the files hold too.
    fn of_column(key: Option<&str>, column: &str) -> Result<Self, String> {
        let derived = format!(
            "p_{}",
            column.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_")
        );
        Ok(Self {
            key: checked_key(key.unwrap_or(&derived))?,
            column: Some(column.to_owned()),
            period: None,
        })
    }

    /// The key of the inner directory, if this level goes by the hour.
    pub(crate) fn hour_key(&self) -> Option<String> {
        let key = || {
            if self.key == "dt" {
                "hr".to_owned()
            } else {
                format!("{}_hr", self.key)
            }
        };
        matches!(self.period, Some((Period::Hour, _))).then(key)
    }

    fn as_day(&self) -> Self {
        Self {
            period: self.period.clone().map(|(_, zone)| (Period::Day, zone)),
            ..self.clone()
        }
    }
}

fn checked_key(key: &str) -> Result<String, String> {
    let is_plain = key
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if is_plain
        && key.starts_with(|first: char| first.is_ascii_alphabetic())
        && key.len() <= KEY_BYTES
    {
        return Ok(key.to_ascii_lowercase());
    }
    Err(format!(
        "`{key}` cannot name a partition: use a letter, then letters, digits or `_`, {KEY_BYTES} at most"
    ))
}

impl Default for Partitioning {
    fn default() -> Self {
        Self(vec![Level {
            key: "dt".into(),
            column: None,
            period: Some((Period::Day, TimeZone::UTC)),
        }])
    }
}

/// Spells everything out, so that what `_state` stores does not depend on a default.
impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let column = self.column.as_deref().unwrap_or(META_TIME);
        let Some((period, zone)) = &self.period else {
            return write!(f, "{}=column({column})", self.key);
        };
        let zone = jiff::fmt::temporal::DateTimePrinter::new()
            .time_zone_to_string(zone)
            .map_err(|_| fmt::Error)?;
        let function = match period {
            Period::Day => "day",
            Period::Hour => "hour",
        };
        write!(f, "{}={function}({column}, {zone})", self.key)
    }
}

impl fmt::Display for Partitioning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.0.iter().map(Level::to_string))
            .finish()
    }
}

impl Serialize for Partitioning {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(Level::to_string))
    }
}

impl<'de> Deserialize<'de> for Partitioning {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let entries: Vec<String> = crate::lists::one_or_many(deserializer)?;
        Self::parse(&entries).map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_name_their_directories_and_survive_storing() {
        let cases: [(&[&str], &[&str]); 7] = [
            (&[], &[]),
            (&["Day"], &["dt"]),
            (&["day", "hour"], &["dt", "hr"]),
            (
                &["Address.Country", "hour"],
                &["p_address_country", "dt", "hr"],
            ),
            (
                &["day", "made = hour(created_at, Europe/Berlin)"],
                &["dt", "made", "made_hr"],
            ),
            (&["day(meta_time, +05:30)"], &["dt"]),
            (&["column(day)"], &["p_day"]),
        ];
        for (entries, keys) in cases {
            let partitioning = Partitioning::parse(entries).unwrap();
            assert_eq!(partitioning.keys(), keys);
            let stored = serde_json::to_value(&partitioning).unwrap();
            assert_eq!(Partitioning::deserialize(stored).unwrap(), partitioning);
        }
        let stored = serde_json::to_value(Partitioning::default()).unwrap();
        assert_eq!(
            Partitioning::deserialize(stored).unwrap(),
            Partitioning::default()
        );
    }

    #[test]
    fn mistakes_are_named() {
        let cases: [(&[&str], &str); 4] = [
            (&["month(created_at)"], "is not `day`"),
            (&["day(created_at, Mars/Olympus)"], "not a time zone"),
            (&["day", "day(created_at)"], "two entries"),
            (&["_hidden=day"], "cannot name a partition"),
        ];
        for (entries, message) in cases {
            assert!(
                Partitioning::parse(entries).unwrap_err().contains(message),
                "{entries:?}"
            );
        }
    }
}
