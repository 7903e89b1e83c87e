//! The properties that a pull sorts by, and the filters that go on from their values.

use anyhow::Context;
use jiff::tz::TimeZone;

use crate::normalize;
use crate::source::odata::{self, ProtocolVersion};
use crate::table::same_ignoring_case;

/// A property of the entity type that a pull sorts by.
#[derive(Clone)]
pub(crate) struct SortProperty {
    pub name: String,
    /// Its name in the table.
    pub column: String,
    /// Its OData type, such as `Edm.Int64`.
    pub edm: String,
    /// The zone of those times that the service sends without one.
    pub zone: TimeZone,
    /// Whether the settings leave its column out of the table.
    pub is_dropped: bool,
    /// Whether its column holds the service's values as they were sent.
    pub is_unchanged: bool,
}

impl SortProperty {
    /// Looks up what the stream's `settings` make of the property `name`, whose type is `edm`.
    pub(crate) fn new(name: &str, edm: &str, settings: &normalize::Settings) -> Self {
        let rule = settings
            .columns
            .iter()
            .find(|(column, _)| same_ignoring_case(column, name))
            .map(|(_, rule)| rule);
        let is_dropped = rule.is_some_and(|rule| rule.drop == Some(true));
        let is_retyped = settings.schema.is_some() || rule.is_some_and(|rule| rule.ty.is_some());
        let is_shifted = edm == "Edm.DateTime" && settings.source_time_zone.is_some();
        Self {
            name: name.to_owned(),
            column: rule
                .and_then(|rule| rule.name.clone())
                .unwrap_or_else(|| name.to_owned()),
            edm: edm.to_owned(),
            zone: settings
                .source_time_zone
                .clone()
                .map_or(TimeZone::UTC, |zone| zone.0),
            is_dropped,
            is_unchanged: !is_dropped && !is_retyped && !is_shifted,
        }
    }

    pub(crate) fn is_time(&self) -> bool {
        self.edm.contains("Date")
    }

    /// The filter that compares this property with `value`, which is as standard JSON has it, without quotes.
    pub(crate) fn compared(
        &self,
        operator: &str,
        value: &str,
        version: ProtocolVersion,
    ) -> anyhow::Result<String> {
        let literal = odata::literal(value, &self.edm, version, &self.zone)
            .with_context(|| self.name.clone())?;
        Ok(format!("{} {operator} {literal}", self.name))
    }
}

/// The filter for the entities that sort after the one with these values.
pub(crate) fn filter_after(
    order: &[SortProperty],
    values: &[String],
    version: ProtocolVersion,
) -> anyhow::Result<String> {
    let mut filter = String::new();
    for (property, value) in order.iter().zip(values).rev() {
        let greater = property.compared("gt", value, version)?;
        filter = if filter.is_empty() {
            greater
        } else {
            format!(
                "{greater} or ({} and ({filter}))",
                property.compared("eq", value, version)?
            )
        };
    }
    Ok(filter)
}
