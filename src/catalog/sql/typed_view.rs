//! The query behind `<table>_typed`, which shows every row with the true type of each column.
//!
//! A column whose type has changed is stored in several fields, and the view merges them into one.
//! `lake/format/row_joiner.rs` does the same in Rust.

use super::columns::{SqlColumn, SqlType, timestamp};
use crate::avro::binary::BinaryReader;
use crate::catalog::{SqlDialect, sql};
use crate::lake::format::FileFormat;
use crate::normalize::TextCoercer;
use crate::table::{Basis, Field, Meta, ShownSchema, Slot, Type, Unit, widen};

/// The query's own column that lists the fields whose values a row does not know. Its name has a space, so it cannot
/// clash with a column of the table.
const UNKNOWN: &str = "v.`meta unknown`";

/// A field of the files, with the expression that reads it and the type of that expression.
struct StoredField<'a> {
    field: &'a Field,
    value: String,
    ty: SqlType,
}

/// Returns the query and its columns. `table` is the quoted name of the table of files, and `keys` are its partition
/// columns.
pub(crate) fn query(
    table: &str,
    shown: &ShownSchema,
    keys: &[String],
    encoding: FileFormat,
    dialect: SqlDialect,
) -> (String, Vec<SqlColumn>) {
    let fields = shown.stored.fields();
    let meta = |meta| {
        shown
            .stored
            .meta_index(meta)
            .map(|index| format!("v.{}", sql::name(&fields[index].name)))
    };
    let version = meta(Meta::Version).map_or_else(
        || "0".to_owned(),
        |version| format!("coalesce({version}, 0)"),
    );
    let stored = SqlColumn::all(fields, encoding, dialect)
        .into_iter()
        .zip(fields)
        .map(|(column, field)| {
            let (mut value, SqlColumn { ty, .. }) = column.converted("v", dialect);
            if let Some(default) = default_value(field, &ty, dialect) {
                value = format!("if({version} < {}, {default}, {value})", field.added());
            }
            StoredField { field, value, ty }
        });
    let stored: Vec<StoredField<'_>> = stored.collect();

    let mut values = Vec::new();
    let mut columns = Vec::new();
    let mut from = table.to_owned();
    for (column, sources) in shown.schema.fields().iter().zip(&shown.sources) {
        let sources: Vec<&StoredField<'_>> = sources.iter().map(|&index| &stored[index]).collect();
        let (mut value, ty) = merged_column(&sources, &column.slot.ty, dialect);
        if column.basis == Basis::Meta
            && column.name == Meta::Missing.name()
            && !shown.is_as_stored()
        {
            let late = later_fields(&stored, &version, dialect);
            from = format!(
                "(SELECT v.*, concat_ws(',', {value}, {late}) AS {} FROM {table} v)",
                &UNKNOWN[2..]
            );
            value = missing_columns(shown);
        }
        values.push(format!("{value} AS {}", sql::name(&column.name)));
        columns.push(SqlColumn {
            name: column.name.clone(),
            ty,
        });
    }
    values.extend(keys.iter().map(|key| format!("v.{}", sql::name(key))));
    columns.extend(keys.iter().map(|key| SqlColumn::plain(key, "string")));
    (
        format!("SELECT\n  {}\nFROM {from} v", sql::join(values, ",\n  ")),
        columns,
    )
}

/// An expression for the names of the fields that the table gained after a row was written. Those that show a default
/// are left out.
fn later_fields(stored: &[StoredField<'_>], version: &str, dialect: SqlDialect) -> String {
    let newest = stored
        .iter()
        .map(|stored| stored.field.added())
        .max()
        .unwrap_or(0);
    let name = |added: i64| {
        let unknown = stored.iter().find(|stored| {
            stored.field.added() == added
                && default_value(stored.field, &stored.ty, dialect).is_none()
        });
        unknown.map_or_else(String::new, |stored| stored.field.name.clone())
    };
    // A negative count takes that many names from the end of the list.
    format!(
        "substring_index({}, ',', least({version} - {newest}, 0))",
        sql::text(&sql::join((1..=newest).map(name), ","))
    )
}

/// The expression for `meta_missing`. It turns the names of unknown fields into those of unknown columns, where a
/// column is unknown if all of its fields are.
fn missing_columns(shown: &ShownSchema) -> String {
    let mut replaced = Vec::new();
    let mut names = Vec::new();
    for (column, sources) in shown.schema.source_fields().iter().zip(&shown.sources) {
        let fields: Vec<&str> = sources
            .iter()
            .map(|&index| shown.stored.fields()[index].name.as_str())
            .collect();
        if fields != [column.name.as_str()] {
            let are_unknown = fields
                .iter()
                .map(|field| format!("find_in_set({}, {UNKNOWN}) > 0", sql::text(field)));
            names.push(format!(
                "if({}, {}, '')",
                sql::join(are_unknown, " AND "),
                sql::text(&column.name)
            ));
            replaced.extend(fields);
        }
    }
    let list = if names.is_empty() {
        UNKNOWN.to_owned()
    } else {
        let others = sql::without_names(UNKNOWN, &sql::text(&replaced.join("|")));
        format!("concat_ws(',', {others}, {})", names.join(", "))
    };
    format!(
        "if({UNKNOWN} = '', NULL, {})",
        sql::without_empty_entries(&list)
    )
}

/// Merges the fields of one column, which come oldest first, into one expression and its type.
fn merged_column(
    sources: &[&StoredField<'_>],
    ty: &Type,
    dialect: SqlDialect,
) -> (String, SqlType) {
    if let [only] = sources {
        return (only.value.clone(), only.ty.clone());
    }
    let is_kept = |source: &StoredField<'_>| widen::is_written_like(&source.field.slot.ty, ty);
    let zone = sources[0].field.date_zone();
    let value = |source: &&StoredField<'_>| {
        if is_kept(source) {
            Some(source.value.clone())
        } else {
            cast(source, ty, zone, dialect)
        }
    };
    let common = match sources.iter().find(|source| is_kept(source)) {
        Some(kept) => kept.ty.clone(),
        None => SqlType::Plain(plain_name(ty)),
    };
    if let Some(values) = sources.iter().rev().map(value).collect::<Option<Vec<_>>>() {
        return (format!("coalesce({})", values.join(", ")), common);
    }
    // The engine cannot convert one of them, so the column shows each field as it is.
    let pairs = sources
        .iter()
        .map(|source| format!("{}, {}", sql::text(&source.field.name), source.value));
    let members = sources.iter().map(|source| SqlColumn {
        name: source.field.name.clone(),
        ty: source.ty.clone(),
    });
    (
        format!("named_struct({})", sql::join(pairs, ", ")),
        SqlType::Struct(members.collect()),
    )
}

/// The SQL name of a type that has no parts.
fn plain_name(ty: &Type) -> String {
    match ty {
        Type::Long => "bigint".into(),
        Type::Bytes | Type::Fixed(_) => "binary".into(),
        Type::Timestamp { .. } => "timestamp".into(),
        _ => ty.to_string(),
    }
}

/// Whether the engine reads the field as its true type. It does not for decimals and bytes in Hadoop's JSON.
fn is_understood(field: &Field, ty: &SqlType) -> bool {
    *ty == SqlType::Plain(plain_name(&field.slot.ty))
}

/// An expression for a field's value as the type `to`, whatever the session's time zone. Returns `None` if the engine
/// cannot convert it.
fn cast(
    source: &StoredField<'_>,
    to: &Type,
    zone: Option<&str>,
    dialect: SqlDialect,
) -> Option<String> {
    let value = &source.value;
    Some(match (&source.field.slot.ty, to, dialect) {
        (from, _, SqlDialect::Spark) if from.is_nested() => {
            format!("to_json({value}, map('ignoreNullFields', 'false', 'timeZone', 'UTC'))")
        }
        _ if !is_understood(source.field, &source.ty) => return None,
        (Type::Timestamp { .. }, Type::Timestamp { .. }, _) => value.clone(),
        (Type::Date, Type::Timestamp { .. }, _) => {
            let seconds = format!("CAST(datediff({value}, DATE '1970-01-01') AS bigint) * 86400");
            let midnight = timestamp(&seconds, Unit::Seconds, dialect);
            // Hive takes an offset only in Java's older spelling.
            let zone = zone.map(|zone| {
                if zone.starts_with(['+', '-']) {
                    format!("GMT{zone}")
                } else {
                    zone.to_owned()
                }
            });
            zone.map_or(midnight.clone(), |zone| {
                format!("to_utc_timestamp({midnight}, {})", sql::text(&zone))
            })
        }
        (Type::Timestamp { .. }, _, SqlDialect::Spark) => format!(
            "CAST(TIMESTAMP_NTZ '1970-01-01 00:00:00' + unix_micros({value}) * INTERVAL '0.000001' SECOND AS string)"
        ),
        (Type::Bytes | Type::Fixed(_), Type::String, _) => {
            format!("translate(base64({value}), '\\r\\n', '')")
        }
        (Type::Boolean, Type::String, _) => format!("lower(CAST({value} AS string))"),
        _ => format!("CAST({value} AS {})", plain_name(to)),
    })
}

/// The value that a field shows in the rows that are older than it.
fn default_value(field: &Field, ty: &SqlType, dialect: SqlDialect) -> Option<String> {
    let text = field
        .default_text()
        .filter(|_| field.added() > 0 && is_understood(field, ty))?;
    Some(match field.slot.ty {
        Type::String => sql::text(text),
        // Hive casts any text but an empty one to true.
        Type::Boolean => (text == "1" || text.eq_ignore_ascii_case("true")).to_string(),
        Type::Bytes => format!("unbase64({})", sql::text(text)),
        Type::Timestamp { .. } => {
            let slot = Slot::nullable(Type::timestamp(Unit::Micros));
            let mut bytes = Vec::new();
            TextCoercer::default()
                .write(text, &slot, None, &mut bytes)
                .then_some(())?;
            timestamp(
                &BinaryReader(bytes.get(1..)?).long().ok()?.to_string(),
                Unit::Micros,
                dialect,
            )
        }
        _ => format!(
            "CAST({} AS {})",
            sql::text(text),
            plain_name(&field.slot.ty)
        ),
    })
}
