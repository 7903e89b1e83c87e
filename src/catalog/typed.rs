//! The query behind `<table>_typed`: every row, with one column of its true type for each of the source's.
//! `format/shown.rs` does the same in Rust.

use super::columns::{Column, SqlType, timestamp};
use super::{SqlDialect, sql};
use crate::avro::binary::BinaryReader;
use crate::lake::format::FileFormat;
use crate::normalize::TextCoercer;
use crate::table::{Basis, Field, Meta, ShownSchema, Slot, Type, Unit};

/// The name within the query of the fields that a row does not tell. No column's name has a space.
const UNKNOWN: &str = "v.`meta unknown`";

/// A field as the engine reads it, with its true type.
struct Stored<'a> {
    field: &'a Field,
    value: String,
    ty: SqlType,
}

/// `table` is the quoted name of the table of files, and `keys` are its partition columns.
pub fn query(
    table: &str,
    shown: &ShownSchema,
    keys: &[String],
    encoding: FileFormat,
    dialect: SqlDialect,
) -> (String, Vec<Column>) {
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
    let stored = Column::all(fields, encoding, dialect)
        .into_iter()
        .zip(fields)
        .map(|(column, field)| {
            let (mut value, Column { ty, .. }) = column.converted("v", dialect);
            if let Some(default) = default(field, &ty, dialect) {
                value = format!("if({version} < {}, {default}, {value})", field.added());
            }
            Stored { field, value, ty }
        });
    let stored: Vec<Stored<'_>> = stored.collect();

    let (mut values, mut columns, mut from) = (Vec::new(), Vec::new(), table.to_owned());
    for (column, sources) in shown.schema.fields().iter().zip(&shown.sources) {
        let sources: Vec<&Stored<'_>> = sources.iter().map(|&index| &stored[index]).collect();
        let (mut value, ty) = joined(&sources, &column.slot.ty, dialect);
        if column.basis == Basis::Meta
            && column.name == Meta::Missing.name()
            && !shown.is_as_stored()
        {
            let late = later_fields(&stored, &version, dialect);
            from = format!(
                "(SELECT v.*, concat_ws(',', {value}, {late}) AS {} FROM {table} v)",
                &UNKNOWN[2..]
            );
            value = missing(shown);
        }
        values.push(format!("{value} AS {}", sql::name(&column.name)));
        columns.push(Column {
            name: column.name.clone(),
            ty,
        });
    }
    values.extend(keys.iter().map(|key| format!("v.{}", sql::name(key))));
    columns.extend(keys.iter().map(|key| Column::plain(key, "string")));
    (
        format!("SELECT\n  {}\nFROM {from} v", sql::join(values, ",\n  ")),
        columns,
    )
}

/// The names of the fields that the table gained after a row was written, but for those that show a default.
fn later_fields(stored: &[Stored<'_>], version: &str, dialect: SqlDialect) -> String {
    let newest = stored.iter().map(|it| it.field.added()).max().unwrap_or(0);
    let name = |added: i64| {
        let unknown = stored
            .iter()
            .find(|it| it.field.added() == added && default(it.field, &it.ty, dialect).is_none());
        unknown.map_or_else(String::new, |it| it.field.name.clone())
    };
    // A negative count takes that many names from the end of the list.
    format!(
        "substring_index({}, ',', least({version} - {newest}, 0))",
        sql::text(&sql::join((1..=newest).map(name), ","))
    )
}

/// From the names of unknown fields to those of unknown columns. A column is unknown if all its fields are.
fn missing(shown: &ShownSchema) -> String {
    let (mut replaced, mut names) = (Vec::new(), Vec::new());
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
    format!("if({UNKNOWN} = '', NULL, {})", sql::tidied_list(&list))
}

/// One column out of its fields, which come oldest first.
fn joined(sources: &[&Stored<'_>], ty: &Type, dialect: SqlDialect) -> (String, SqlType) {
    if let [only] = sources {
        return (only.value.clone(), only.ty.clone());
    }
    let is_kept = |source: &Stored<'_>| source.field.slot.ty.is_written_like(ty);
    let zone = sources[0].field.date_zone();
    let value = |source: &&Stored<'_>| {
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
    let members = sources.iter().map(|source| Column {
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

/// A field's value as the type `to`, whatever the session's time zone, if the engine can convert it.
fn cast(source: &Stored<'_>, to: &Type, zone: Option<&str>, dialect: SqlDialect) -> Option<String> {
    let value = &source.value;
    Some(match (&source.field.slot.ty, to, dialect) {
        (Type::Record(_) | Type::Array(_) | Type::Map(_), _, SqlDialect::Spark) => {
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
fn default(field: &Field, ty: &SqlType, dialect: SqlDialect) -> Option<String> {
    let text = field
        .default_text()
        .filter(|_| field.added() > 0 && is_understood(field, ty))?;
    Some(match field.slot.ty {
        Type::String => sql::text(text),
        // Hive casts any text but an empty one to true.
        Type::Boolean => (text == "1" || text.eq_ignore_ascii_case("true")).to_string(),
        Type::Bytes => format!("unbase64({})", sql::text(text)),
        Type::Timestamp { .. } => {
            let (slot, mut bytes) = (Slot::nullable(Type::timestamp(Unit::Micros)), Vec::new());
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
