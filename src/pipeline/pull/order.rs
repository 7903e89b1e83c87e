//! The properties that a pull sorts by, and the filters that go on from their values.

use anyhow::Context;
use jiff::tz::TimeZone;

use crate::source::odata::{self, ProtocolVersion};

/// A property of the entity type that a pull sorts by.
#[derive(Clone)]
pub struct SortProperty {
    pub name: String,
    /// Its name in the table.
    pub column: String,
    /// Its OData type, such as `Edm.Int64`.
    pub edm: String,
    /// The zone of those times that the service sends without one.
    pub zone: TimeZone,
}

impl SortProperty {
    pub fn is_time(&self) -> bool {
        self.edm.contains("Date")
    }

    /// The filter that compares this property with `value`, which is as standard JSON has it, without quotes.
    pub fn compared(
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
pub fn filter_after(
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
