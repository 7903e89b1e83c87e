//! Finds the directory that a row goes to, from the row's bytes and its table's partitioning.

use std::fmt::Write;

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::partition_by::{Level, Partitioning, Period};
use crate::avro::binary::{BinaryReader, Corrupt, unscaled};
use crate::error::{Error, ErrorKind, Result};
use crate::lake::NAME_BYTES;
use crate::normalize::{Reason, Rejection, text};
use crate::table::{Field, Record, Table, Type};

/// Where Hive puts rows whose value is null or empty.
pub(crate) const DEFAULT_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";
const DAY: i64 = Period::Day.millis();
const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// A partitioning whose columns have been looked up in one version of a table. It turns that version's rows into paths.
#[derive(Clone, Debug)]
pub(crate) struct Router(Vec<BoundLevel>);

/// One level of the partitioning, with the places in a row where its value can be.
#[derive(Clone, Debug)]
struct BoundLevel {
    level: Level,
    /// For each field that holds the column, its position in each record on the way to it. A row has a value in one
    /// of them at most. There are none if the level goes by `meta_time`.
    paths: Vec<Vec<usize>>,
    /// The previous row's day or hour, counted from 1970. Most rows share it, and need not have it printed again.
    latest_period: Option<i64>,
    /// The directories of that period. The text is empty until the first row has come.
    latest_directories: String,
}

/// Why a row has no directory.
#[derive(Debug)]
pub(crate) enum Unroutable {
    /// A value cannot name a directory, so the row's message becomes a dead letter.
    Rejected(Rejection),
    /// The row's bytes do not match its table.
    Corrupt,
}

impl Router {
    /// Fails if the table lacks a column of the partitioning, or has one that a directory would hide.
    pub(crate) fn new(partitioning: &Partitioning, table: &Table) -> Result<Self> {
        let unfit = |cause: String| {
            Error::new(
                ErrorKind::Settings,
                format!("cannot partition table {}: {cause}", table.name),
            )
        };
        let record = &table.schema.record;
        for key in partitioning.keys() {
            if let Some(field) = record
                .fields
                .iter()
                .find(|field| field.name.eq_ignore_ascii_case(&key))
            {
                return Err(unfit(format!(
                    "its column `{}` would be hidden by the directories `{key}=`; rename it with `columns.{}.name`, \
                     or name a new table's directories like `partition_by = [\"landed=day\"]`",
                    field.name,
                    field.source_name()
                )));
            }
        }
        let step = |level: &Level| {
            let paths = level
                .column
                .as_ref()
                .map_or(Ok(Vec::new()), |column| bind(record, column, level));
            Ok(BoundLevel {
                level: level.clone(),
                paths: paths.map_err(unfit)?,
                latest_period: None,
                latest_directories: String::new(),
            })
        };
        partitioning
            .0
            .iter()
            .map(step)
            .collect::<Result<_>>()
            .map(Self)
    }

    /// Appends the row's directories to `out`, each with a slash before it. `time` is the row's `meta_time`.
    pub(crate) fn route(
        &mut self,
        record: &Record,
        row: &[u8],
        time: i64,
        out: &mut String,
    ) -> Result<(), Unroutable> {
        for step in &mut self.0 {
            let value = step
                .paths
                .iter()
                .find_map(|path| locate(record, path, BinaryReader(row)).transpose())
                .transpose()?;
            match &step.level.period {
                Some((period, zone)) => {
                    let wall_clock = match value {
                        _ if step.paths.is_empty() => Some(wall_clock(time, zone)),
                        Some((ty, reader)) => column_wall_clock(ty, reader, zone)?,
                        None => None,
                    };
                    let number = wall_clock.map(|time| time.div_euclid(period.millis()));
                    if step.latest_period != number || step.latest_directories.is_empty() {
                        step.latest_period = number;
                        put_period(
                            &step.level,
                            wall_clock.and_then(civil),
                            &mut step.latest_directories,
                        );
                    }
                    out.push_str(&step.latest_directories);
                }
                None => put_column(&step.level, value, out)?,
            }
        }
        Ok(())
    }

    /// When the day or hour of a row with this `meta_time` ends, if the directories go by `meta_time`.
    pub(crate) fn period_end(&self, time: i64) -> Option<i64> {
        let own_time = self.0.iter().filter(|step| step.paths.is_empty());
        let ends = own_time.filter_map(|step| {
            let (period, zone) = step.level.period.as_ref()?;
            let next = (wall_clock(time, zone).div_euclid(period.millis()) + 1)
                .checked_mul(period.millis())?;
            // An hour that the clock repeats ends with its second round.
            Some(
                zone.to_ambiguous_timestamp(civil(next - 1)?)
                    .later()
                    .ok()?
                    .as_millisecond()
                    + 1,
            )
        });
        ends.min()
    }
}

impl From<Corrupt> for Unroutable {
    fn from(_: Corrupt) -> Self {
        Self::Corrupt
    }
}

/// Finds the paths to a column and to its successors, which take its values after a change of type.
fn bind(record: &Record, column: &str, level: &Level) -> Result<Vec<Vec<usize>>, String> {
    let mut path = Vec::new();
    if find(record, column, &mut path).is_none() {
        return Err(format!("it has no column `{column}`; check `partition_by`"));
    }
    let inner = column
        .split_once('.')
        .filter(|_| path.len() > 1)
        .map(|(_, inner)| inner);
    let mut paths = Vec::new();
    for index in record.fields_of(path[0]) {
        let mut path = vec![index];
        let outer = &record.fields[index];
        let field = match (inner, &outer.slot.ty) {
            (None, _) => Some(outer),
            (Some(inner), Type::Record(nested)) => find(nested, inner, &mut path),
            (Some(_), _) => None,
        };
        if let Some(field) = field {
            check_type(field, column, level)?;
            paths.push(path);
        }
    }
    Ok(paths)
}

fn check_type(field: &Field, column: &str, level: &Level) -> Result<(), String> {
    let ty = &field.slot.ty;
    let fits = match (ty, &level.period) {
        (Type::Null | Type::String | Type::Date, _) | (Type::Timestamp { .. }, Some(_)) => true,
        (Type::Long, Some(_)) => field.is_jdbc_instant(),
        (
            Type::Boolean
            | Type::Int
            | Type::Long
            | Type::Double
            | Type::Decimal { .. }
            | Type::Enum { .. },
            None,
        ) => true,
        _ => false,
    };
    match (fits, ty, &level.period) {
        (true, ..) => Ok(()),
        (_, _, Some(_)) => Err(format!(
            "`{column}` is {ty}, not a time; give its unit with `columns.{column}.from`"
        )),
        (_, Type::Timestamp { .. }, _) => {
            Err(format!("`{column}` is a time; write `day({column})`"))
        }
        _ => Err(format!("`{column}` is {ty}, which cannot name a directory")),
    }
}

/// Finds a field, and appends its positions to `path`. A name with a dot means a column of that very name if there is
/// one, and otherwise a field within a column.
fn find<'a>(record: &'a Record, name: &str, path: &mut Vec<usize>) -> Option<&'a Field> {
    if let Some(position) = record.position(name) {
        path.push(position);
        return Some(&record.fields[position]);
    }
    let (outer, inner) = name.split_once('.')?;
    let field = find(record, outer, path)?;
    match &field.slot.ty {
        Type::Record(record) => find(record, inner, path),
        Type::Null => Some(field),
        _ => None,
    }
}

/// Moves the reader to the value at `path`. Returns `None` if that value or a record around it is null.
fn locate<'a>(
    record: &'a Record,
    path: &[usize],
    mut row: BinaryReader<'a>,
) -> Result<Option<(&'a Type, BinaryReader<'a>)>, Corrupt> {
    let Some((&position, rest)) = path.split_first() else {
        return Ok(None);
    };
    for field in &record.fields[..position] {
        field.slot.skip(&mut row)?;
    }
    let slot = &record.fields[position].slot;
    match &slot.ty {
        _ if !slot.is_present(&mut row)? => Ok(None),
        Type::Record(record) => locate(record, rest, row),
        ty => Ok(Some((ty, row))),
    }
}

/// What a clock in `zone` shows at `time`, both in milliseconds from 1970.
fn wall_clock(time: i64, zone: &TimeZone) -> i64 {
    let limit = if time < 0 {
        Timestamp::MIN
    } else {
        Timestamp::MAX
    };
    let offset = zone.to_offset(Timestamp::from_second(time.div_euclid(1000)).unwrap_or(limit));
    time.saturating_add(i64::from(offset.seconds()) * 1000)
}

/// Reads a column's time as a clock in `zone` shows it. A date, or a time without an offset, is the same in every zone.
fn column_wall_clock(
    ty: &Type,
    mut value: BinaryReader<'_>,
    zone: &TimeZone,
) -> Result<Option<i64>, Corrupt> {
    Ok(match ty {
        Type::Date => Some(value.long()?.saturating_mul(DAY)),
        Type::Timestamp { unit, local } => {
            let time = value
                .long()?
                .div_euclid(unit.per_second())
                .saturating_mul(1000);
            Some(if *local { time } else { wall_clock(time, zone) })
        }
        Type::String => {
            str::from_utf8(value.bytes()?)
                .ok()
                .and_then(|text| match text.parse::<Timestamp>() {
                    Ok(time) => Some(wall_clock(time.as_millisecond(), zone)),
                    Err(_) => text
                        .parse::<DateTime>()
                        .ok()
                        .map(|time| time.duration_since(EPOCH).as_millis() as i64),
                })
        }
        _ => Some(wall_clock(value.long()?, zone)),
    })
}

fn civil(wall_clock: i64) -> Option<DateTime> {
    EPOCH
        .checked_add(SignedDuration::from_millis(wall_clock))
        .ok()
}

/// Replaces `out` with the directories of a day or an hour.
fn put_period(level: &Level, time: Option<DateTime>, out: &mut String) {
    out.clear();
    let _ = match time {
        Some(time) => write!(out, "/{}={}", level.key, time.date()),
        None => write!(out, "/{}={DEFAULT_PARTITION}", level.key),
    };
    let _ = match (level.hour_key(), time) {
        (Some(key), Some(time)) => write!(out, "/{key}={:02}", time.hour()),
        (Some(key), None) => write!(out, "/{key}={DEFAULT_PARTITION}"),
        (None, _) => Ok(()),
    };
}

/// Appends the directory for a column's value.
fn put_column(
    level: &Level,
    value: Option<(&Type, BinaryReader<'_>)>,
    out: &mut String,
) -> Result<(), Unroutable> {
    out.push('/');
    let name_start = out.len();
    out.extend([&level.key, "="]);
    let value_start = out.len();
    if let Some((ty, value)) = value {
        put_value(ty, value, out)?;
    }
    if out.len() == value_start {
        out.push_str(DEFAULT_PARTITION);
    }
    if out.len() - name_start > NAME_BYTES {
        let detail = format!("the value makes a directory name of more than {NAME_BYTES} bytes");
        return Err(Unroutable::Rejected(Rejection {
            reason: Reason::Limit,
            column: level.column.clone(),
            detail,
        }));
    }
    Ok(())
}

fn put_value(ty: &Type, mut value: BinaryReader<'_>, out: &mut String) -> Result<(), Corrupt> {
    let _ = match ty {
        Type::Boolean => write!(out, "{}", value.boolean()?),
        Type::Double => write!(out, "{}", value.double()?),
        Type::Date => civil(value.long()?.saturating_mul(DAY))
            .map(Date::from)
            .map_or(Ok(()), |day| write!(out, "{day}")),
        Type::Enum { symbols, .. } => out.write_str(symbols.get(value.size()?).ok_or(Corrupt)?),
        Type::String => put_escaped(str::from_utf8(value.bytes()?).map_err(|_| Corrupt)?, out),
        Type::Decimal { scale, fixed, .. } => {
            let bytes = if let Some(fixed) = fixed {
                value.take(fixed.size)?
            } else {
                value.bytes()?
            };
            let number = unscaled(bytes).ok_or(Corrupt)?;
            put_ascii(out, |ascii| text::put_decimal(ascii, number, *scale))
        }
        _ => out.write_str(itoa::Buffer::new().format(value.long()?)),
    };
    Ok(())
}

/// Lets a function that writes bytes append to `out`, without a copy.
fn put_ascii(out: &mut String, put: impl FnOnce(&mut Vec<u8>)) -> std::fmt::Result {
    let mut bytes = std::mem::take(out).into_bytes();
    put(&mut bytes);
    *out = String::from_utf8(bytes).map_err(|_| std::fmt::Error)?;
    Ok(())
}

/// Appends `text` escaped as Hive does it, which differs from the escaping of URLs.
fn put_escaped(text: &str, out: &mut String) -> std::fmt::Result {
    text.chars().try_for_each(|letter| match letter {
        '\0'..='\x1f'
        | '\x7f'
        | '"'
        | '#'
        | '%'
        | '\''
        | '*'
        | '/'
        | ':'
        | '='
        | '?'
        | '['
        | '\\'
        | ']'
        | '^'
        | '{' => {
            write!(out, "%{:02X}", u32::from(letter))
        }
        _ => out.write_char(letter),
    })
}
