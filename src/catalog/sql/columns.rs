//! A column's SQL type as an engine reads it from the files, and the conversion that gives it its true type.

use crate::catalog::{SqlDialect, sql};
use crate::lake::format::{FileFormat, FormatKind, JsonStyle};
use crate::table::{Field, Type, Unit};

/// The type with which an engine reads a column from the files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum SqlType {
    /// A type that needs no conversion, by its SQL name.
    Plain(String),
    /// A time that the engine reads only as a number: the count of these units since 1970.
    Ticks(Unit),
    /// A date that the engine reads only as a number: the count of days since 1970.
    Days,
    /// An ISO time, declared as text because Hive's JSON reader would cut it to milliseconds.
    IsoText,
    Struct(Vec<SqlColumn>),
    Array(Box<Self>),
    Map(Box<Self>),
    Union(Vec<Self>),
}

/// A column of a table or view, or a field of a struct.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SqlColumn {
    pub name: String,
    pub ty: SqlType,
}

impl SqlColumn {
    pub(crate) fn plain(name: &str, ty: &str) -> Self {
        Self {
            name: name.to_owned(),
            ty: SqlType::Plain(ty.to_owned()),
        }
    }

    /// The columns for `fields`, as `dialect` reads them from files in this encoding.
    pub(crate) fn all(fields: &[Field], encoding: FileFormat, dialect: SqlDialect) -> Vec<Self> {
        fields
            .iter()
            .map(|field| Self {
                name: field.name.clone(),
                ty: SqlType::of(&field.slot.ty, encoding, dialect),
            })
            .collect()
    }

    /// The expression that reads this column of `table` with its true type, and that type.
    pub(crate) fn converted(&self, table: &str, dialect: SqlDialect) -> (String, Self) {
        let (expression, ty) = self
            .ty
            .converted(format!("{table}.{}", sql::name(&self.name)), dialect);
        (
            expression,
            Self {
                name: self.name.clone(),
                ty,
            },
        )
    }
}

impl SqlType {
    fn of(ty: &Type, encoding: FileFormat, dialect: SqlDialect) -> Self {
        let (is_avro, is_standard_json) = match encoding.format {
            FormatKind::Avro => (true, false),
            FormatKind::Json => (false, encoding.json_style == JsonStyle::Standard),
        };
        let plain = |name: &str| Self::Plain(name.to_owned());
        let inner = |ty| Box::new(Self::of(ty, encoding, dialect));
        match ty {
            Type::Boolean => plain("boolean"),
            Type::Int => plain("int"),
            Type::Long => plain("bigint"),
            Type::Float => plain("float"),
            Type::Double => plain("double"),
            Type::Date if is_avro || is_standard_json => plain("date"),
            Type::Date => Self::Days,
            Type::Timestamp { unit, .. }
                if is_standard_json && dialect == SqlDialect::Hive && *unit > Unit::Millis =>
            {
                Self::IsoText
            }
            Type::Timestamp { .. } if is_standard_json => plain("timestamp"),
            Type::Timestamp {
                unit: Unit::Millis,
                local: false,
            } if is_avro => plain("timestamp"),
            Type::Timestamp { unit, .. } => Self::Ticks(*unit),
            Type::Time(unit) if !is_standard_json => plain(if *unit == Unit::Millis {
                "int"
            } else {
                "bigint"
            }),
            Type::Decimal {
                precision,
                scale,
                fixed,
            } if is_standard_json || (is_avro && fixed.is_none()) => {
                Self::Plain(format!("decimal({precision},{scale})"))
            }
            Type::Bytes | Type::Fixed(_) | Type::Decimal { .. } if is_avro || is_standard_json => {
                plain("binary")
            }
            // Hadoop's JSON has no base64: it prints bytes as Latin-1 text, and fixed ones as numbers.
            Type::Fixed(_) | Type::Decimal { fixed: Some(_), .. } => {
                Self::Array(Box::new(plain("tinyint")))
            }
            Type::Bytes | Type::Decimal { .. } if encoding.json_style == JsonStyle::Hadoop18 => {
                Self::Struct(vec![SqlColumn::plain("bytes", "string")])
            }
            Type::Record(record) => Self::Struct(SqlColumn::all(&record.fields, encoding, dialect)),
            Type::Array(item) => Self::Array(inner(&item.ty)),
            Type::Map(value) => Self::Map(inner(&value.ty)),
            Type::Union(slots) if is_avro => {
                let branches = slots.iter().filter(|slot| slot.ty != Type::Null);
                Self::Union(
                    branches
                        .map(|slot| Self::of(&slot.ty, encoding, dialect))
                        .collect(),
                )
            }
            _ => plain("string"),
        }
    }

    /// Writes the type out. `name` spells the names of nested fields, which SQL needs quoted and the metastore needs
    /// bare.
    pub(crate) fn type_name(&self, name: fn(&str) -> String) -> String {
        match self {
            Self::Plain(ty) => ty.clone(),
            Self::Ticks(_) => "bigint".into(),
            Self::Days => "int".into(),
            Self::IsoText => "string".into(),
            Self::Struct(fields) => {
                let fields = fields
                    .iter()
                    .map(|field| format!("{}:{}", name(&field.name), field.ty.type_name(name)));
                format!("struct<{}>", sql::join(fields, ","))
            }
            Self::Array(item) => format!("array<{}>", item.type_name(name)),
            Self::Map(value) => format!("map<string,{}>", value.type_name(name)),
            Self::Union(branches) => {
                format!(
                    "uniontype<{}>",
                    sql::join(branches.iter().map(|ty| ty.type_name(name)), ",")
                )
            }
        }
    }

    /// Returns the expression that gives `value` its true type, and that type.
    fn converted(&self, value: String, dialect: SqlDialect) -> (String, Self) {
        let plain = |name: &str| Self::Plain(name.to_owned());
        let (expression, ty) = match (self, dialect) {
            (Self::Ticks(unit), _) => (timestamp(&value, *unit, dialect), plain("timestamp")),
            (Self::IsoText, _) => (
                format!("CAST(translate({value}, 'TZ', ' ') AS timestamp)"),
                plain("timestamp"),
            ),
            (Self::Days, _) => (
                format!("date_add(DATE '1970-01-01', {value})"),
                plain("date"),
            ),
            (Self::Struct(fields), _) => {
                let (values, fields): (Vec<_>, Vec<_>) = fields
                    .iter()
                    .map(|field| field.converted(&value, dialect))
                    .unzip();
                let pairs = fields
                    .iter()
                    .zip(values)
                    .map(|(field, value)| format!("{}, {value}", sql::text(&field.name)));
                let members = format!("named_struct({})", sql::join(pairs, ", "));
                let rebuilt = match dialect {
                    // Hive's vectorized CASE fails on a struct.
                    SqlDialect::Hive => format!("array({members})[if({value} IS NULL, NULL, 0)]"),
                    SqlDialect::Spark => {
                        format!("CASE WHEN {value} IS NOT NULL THEN {members} END")
                    }
                };
                (rebuilt, Self::Struct(fields))
            }
            (Self::Array(item), SqlDialect::Spark) => {
                let (expression, item) = item.converted("x".into(), dialect);
                (
                    format!("transform({value}, x -> {expression})"),
                    Self::Array(item.into()),
                )
            }
            (Self::Map(item), SqlDialect::Spark) => {
                let (expression, item) = item.converted("x".into(), dialect);
                (
                    format!("transform_values({value}, (k, x) -> {expression})"),
                    Self::Map(item.into()),
                )
            }
            // Hive has no way to map over a collection.
            _ => return (value, self.clone()),
        };
        (if ty == *self { value } else { expression }, ty)
    }
}

/// The expression that turns a count of `unit`s since 1970 into a timestamp.
pub(crate) fn timestamp(ticks: &str, unit: Unit, dialect: SqlDialect) -> String {
    let per_second = unit.per_second();
    match (dialect, unit) {
        // Hive 4 refuses to cast a number to a time. This function takes a decimal, as seconds, and shifts nothing.
        (SqlDialect::Hive, _) => {
            format!("from_utc_timestamp(CAST({ticks} AS decimal(19,0)) / {per_second}, 'UTC')")
        }
        (SqlDialect::Spark, Unit::Nanos) => {
            format!("timestamp_micros(({ticks} - pmod({ticks}, 1000)) DIV 1000)")
        }
        (SqlDialect::Spark, _) => format!("timestamp_{}({ticks})", unit.name()),
    }
}
