//! A stream's settings, checked and compiled.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context as _, Result, bail, ensure};
use jiff::tz::TimeZone;

use super::envelope::{ODataService, Placeholder};
use super::infer::adopt;
use super::infer::evolve::TypeEvolver;
use super::plan::TableNaming;
use super::source_type::{BytesEncoding, DecimalType, SourceType, ZoneRule};
use super::{ColumnSettings, InputKind, SchemaText, Settings};
use crate::avro::schema::without_comments;
use crate::table::names::{avro_name, is_meta_name};
use crate::table::{Field, MAX_PRECISION, Schema, Type, Unit, same_ignoring_case};

/// A stream's [`Settings`] in the form that the normalizer uses. All of the stream's normalizers share them.
#[derive(Debug)]
pub struct Rules {
    pub(super) input: InputKind,
    pub(super) naming: TableNaming,
    pub(super) zone: Option<TimeZone>,
    pub(super) key: Vec<String>,
    pub(super) meta: bool,
    pub(super) as_of: Option<i64>,
    pub(super) columns: Vec<ColumnRule>,
    pub(super) evolver: TypeEvolver,
    pub(super) adopted: Option<Schema>,
    /// The adopted schema with its fingerprint, to read single Avro objects.
    pub(super) single_object: Option<(u64, SchemaText)>,
    pub(super) placeholder: Placeholder,
    pub(super) service: Option<ODataService>,
    pub(super) entity_set: Option<String>,
}

/// The settings for one of the source's columns, parsed.
#[derive(Debug)]
pub(super) struct ColumnRule {
    pub column: String,
    pub from: Option<SourceType>,
    pub ty: Option<Type>,
    pub name: Option<String>,
    pub drop: Option<bool>,
    pub was: Option<String>,
    pub default: Option<String>,
    /// Whether it has applied to a column of any of the stream's tables.
    matched: AtomicBool,
}

impl Rules {
    /// Checks and compiles the settings. An error names the setting at fault.
    pub fn new(settings: Settings) -> Result<Self> {
        let columns = settings
            .columns
            .into_iter()
            .map(|(column, settings)| ColumnRule::new(column, settings));
        let rules = Self {
            input: settings.input,
            naming: TableNaming::new(settings.table.as_deref()).context("table")?,
            zone: settings.source_time_zone.map(|zone| zone.0),
            key: settings.key,
            meta: settings.meta,
            as_of: settings.as_of,
            columns: columns.collect::<Result<_>>()?,
            evolver: TypeEvolver {
                timestamps: settings.timestamps,
                nested: settings.nested,
            },
            adopted: settings
                .schema
                .as_ref()
                .map(adopt::from_batch)
                .transpose()
                .context("schema")?,
            single_object: settings
                .schema
                .and_then(|schema| Some((fingerprint(&schema.text)?, schema))),
            placeholder: Placeholder::new(settings.unavailable_value.as_deref())
                .context("unavailable_value")?,
            service: settings
                .metadata
                .as_deref()
                .map(ODataService::parse)
                .transpose()
                .context("metadata")?,
            entity_set: settings.entity_set,
        };
        rules.check()?;
        Ok(rules)
    }

    /// The table that every row goes to, if `table` is a plain name.
    pub fn table(&self) -> Option<&str> {
        self.naming.literal()
    }

    fn check(&self) -> Result<()> {
        for (index, rule) in self.columns.iter().enumerate() {
            let column = &rule.column;
            let is_key = self.key.iter().any(|key| same_ignoring_case(key, column));
            ensure!(
                !(rule.drops() && is_key),
                "columns.{column}.drop: the column is part of `key`"
            );
            let same_name = |other: &&ColumnRule| {
                other
                    .name
                    .as_ref()
                    .zip(rule.name.as_ref())
                    .is_some_and(|(a, b)| a.eq_ignore_ascii_case(b))
            };
            if let Some(other) = self.columns[..index].iter().find(same_name) {
                bail!(
                    "columns.{column}.name: columns.{} has the same name",
                    other.column
                );
            }
        }
        if let Some((service, set)) = self.service.as_ref().zip(self.entity_set.as_ref()) {
            ensure!(
                service.of_set(set).is_some(),
                "entity_set: `metadata` has no entity set {set}"
            );
        }
        Ok(())
    }

    /// How to read timestamps that Connect and Avro call instants.
    pub(super) fn zone_rule(&self) -> ZoneRule {
        if matches!(self.input, InputKind::Records | InputKind::OData) {
            ZoneRule::Utc
        } else {
            ZoneRule::Wall
        }
    }

    /// Whether a `name` setting reserves this column name.
    pub(super) fn gives_name(&self, name: &str) -> bool {
        self.columns.iter().any(|rule| {
            rule.name
                .as_ref()
                .is_some_and(|given| given.eq_ignore_ascii_case(name))
        })
    }

    /// The index of the rule for the source's column `name`. A rule may also use any name of the `field` that the
    /// column lands in.
    pub(super) fn column(&self, name: &str, field: Option<&Field>) -> Option<usize> {
        let find =
            |test: &dyn Fn(&str) -> bool| self.columns.iter().position(|rule| test(&rule.column));
        find(&|column| column == name)
            .or_else(|| find(&|column| same_ignoring_case(column, name)))
            .or_else(|| {
                find(&|column| {
                    field.is_some_and(|field| {
                        field.names().any(|known| same_ignoring_case(known, column))
                    })
                })
            })
    }
}

/// The fingerprint by which a single Avro object names its schema.
fn fingerprint(schema: &str) -> Option<u64> {
    let bytes = apache_avro::Schema::parse_str(&without_comments(schema))
        .ok()?
        .fingerprint::<apache_avro::rabin::Rabin>()
        .bytes;
    Some(u64::from_le_bytes(bytes.try_into().ok()?))
}

impl ColumnRule {
    fn new(column: String, settings: ColumnSettings) -> Result<Self> {
        let from = settings
            .from
            .as_deref()
            .map(parse_from)
            .transpose()
            .with_context(|| format!("columns.{column}.from"))?;
        let ty = settings
            .ty
            .as_deref()
            .map(parse_type)
            .transpose()
            .with_context(|| format!("columns.{column}.type"))?;
        if let Some(name) = &settings.name {
            ensure!(
                avro_name(name) == *name,
                "columns.{column}.name: Avro takes only letters, digits and `_`, and no digit first"
            );
            ensure!(
                !is_meta_name(name),
                "columns.{column}.name: {name} is one of lakefeed's own columns"
            );
        }
        let ColumnSettings {
            name,
            drop,
            was,
            default,
            ..
        } = settings;
        let default = default.map(|value| {
            value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned)
        });
        Ok(Self {
            column,
            from: from.map(SourceType::configured),
            ty,
            name,
            drop,
            was,
            default,
            matched: false.into(),
        })
    }

    pub(crate) fn drops(&self) -> bool {
        self.drop == Some(true)
    }

    /// Whether the rule says how the column lands. `was` and `default` only speak of its past.
    pub(crate) fn affects_values(&self) -> bool {
        self.from.is_some() || self.ty.is_some() || self.name.is_some() || self.drop.is_some()
    }

    pub(crate) fn note_match(&self) {
        self.matched.store(true, Ordering::Relaxed);
    }

    pub(crate) fn has_matched(&self) -> bool {
        self.matched.load(Ordering::Relaxed)
    }
}

/// Settings may be typed in any case, and with spaces.
fn lower_case_without_spaces(text: &str) -> String {
    text.split_whitespace()
        .collect::<String>()
        .to_ascii_lowercase()
}

/// The numbers of `name(p,s)` or `name(p)`.
fn precision_and_scale(text: &str, name: &str) -> Option<(u32, i32)> {
    let inside = text
        .strip_prefix(name)?
        .strip_prefix('(')?
        .strip_suffix(')')?;
    let (precision, scale) = inside.split_once(',').unwrap_or((inside, "0"));
    Some((
        precision
            .parse::<u16>()
            .ok()
            .filter(|&digits| digits > 0)?
            .into(),
        scale.parse::<i16>().ok()?.into(),
    ))
}

/// Parses the setting `from`.
fn parse_from(written: &str) -> Result<SourceType> {
    let text = lower_case_without_spaces(written);
    for unit in [Unit::Seconds, Unit::Millis, Unit::Micros, Unit::Nanos] {
        match text.split_once(unit.name()) {
            Some(("epoch-", "")) => return Ok(SourceType::epoch(unit, ZoneRule::Wall)),
            Some(("epoch-", "-utc")) => return Ok(SourceType::epoch(unit, ZoneRule::Utc)),
            Some(("time-", "")) => return Ok(SourceType::Time(Some(unit))),
            _ => {}
        }
    }
    if let Some((precision, scale)) = precision_and_scale(&text, "decimal-base64") {
        return Ok(SourceType::Decimal(DecimalType {
            precision: Some(precision),
            scale: Some(scale),
            base64: true,
        }));
    }
    if let Some((precision, scale)) = precision_and_scale(&text, "decimal-text") {
        return Ok(SourceType::decimal(precision, scale));
    }
    Ok(match text.as_str() {
        "epoch-days" => SourceType::EPOCH_DAYS,
        "decimal-text" => SourceType::DIGITS,
        "base64" => SourceType::Bytes(BytesEncoding::Base64),
        "hex" => SourceType::Bytes(BytesEncoding::Hex),
        "plain" => SourceType::Untyped,
        _ => bail!(
            "`{written}` is not one of epoch-days, epoch-UNIT, epoch-UNIT-utc, time-UNIT (UNIT is seconds, millis, micros \
             or nanos), decimal-base64(p,s), decimal-text, decimal-text(p,s), base64, hex, plain"
        ),
    })
}

/// Parses the setting `type`.
fn parse_type(written: &str) -> Result<Type> {
    let text = lower_case_without_spaces(written);
    if let Some((precision, scale)) = precision_and_scale(&text, "decimal") {
        let is_valid = precision <= MAX_PRECISION.into() && (0..=precision as i32).contains(&scale);
        ensure!(
            is_valid,
            "a decimal has at most {MAX_PRECISION} digits and a scale from 0 to its precision; use string for others"
        );
        return Ok(Type::decimal(precision as u8, scale as u8));
    }
    let millis = Type::timestamp(Unit::Millis);
    let micros = Type::timestamp(Unit::Micros);
    let types = [
        Type::Boolean,
        Type::Int,
        Type::Long,
        Type::Float,
        Type::Double,
        Type::String,
        Type::Bytes,
        Type::Date,
        millis,
        micros,
    ];
    let wanted = if text == "timestamp" {
        "timestamp-micros"
    } else {
        &text
    };
    match types.iter().find(|ty| ty.to_string() == wanted) {
        Some(ty) => Ok(ty.clone()),
        None => bail!(
            "`{written}` is not one of {}, decimal(p,s)",
            types.map(|ty| ty.to_string()).join(", ")
        ),
    }
}
