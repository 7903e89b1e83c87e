//! The properties that a pull sorts by, and the filters that go on from their values.

use anyhow::Context;
use jiff::tz::TimeZone;

use crate::source::odata;

#[derive(Clone)]
pub struct SortProperty {
    pub name: String,
    /// Its name in the table.
    pub column: String,
    pub edm: String,
    /// That of the service's zoneless times.
    pub zone: TimeZone,
}

impl SortProperty {
    pub fn is_time(&self) -> bool {
        self.edm.contains("Date")
    }

    /// `value` is as standard JSON has it, without quotes.
    pub fn compared(&self, operator: &str, value: &str, is_v4: bool) -> anyhow::Result<String> {
        let literal = odata::literal(value, &self.edm, is_v4, &self.zone)
            .with_context(|| self.name.clone())?;
        Ok(format!("{} {operator} {literal}", self.name))
    }
}

/// The filter for the entities that sort after the one with these values.
pub fn filter_after(
    order: &[SortProperty],
    values: &[String],
    is_v4: bool,
) -> anyhow::Result<String> {
    let mut filter = String::new();
    for (property, value) in order.iter().zip(values).rev() {
        let greater = property.compared("gt", value, is_v4)?;
        filter = if filter.is_empty() {
            greater
        } else {
            format!(
                "{greater} or ({} and ({filter}))",
                property.compared("eq", value, is_v4)?
            )
        };
    }
    Ok(filter)
}
