//! Which table a change goes to.

use anyhow::bail;

use crate::normalize::change::{SourceTable, TableRole};
use crate::normalize::{Reason, Result};
use crate::table::names::{spelled_in_ascii, with_hash};

const LONGEST_NAME: usize = 120;
/// In an origin, this stands between a table and its server.
const ON_SERVER: &str = " on ";

#[derive(Debug)]
pub enum Naming {
    Default,
    Literal(String),
    Template(Vec<Part>),
}

#[derive(Debug)]
pub enum Part {
    Text(String),
    Database,
    Schema,
    Table,
    Topic,
}

/// The names that a source's table may have.
pub struct Route {
    /// The name that release 0.1.0 gave it, if that is another. No new table gets it.
    pub former_name: Option<String>,
    pub name: String,
    /// For when `name` is another source's.
    pub spare_name: String,
    /// What the name was made from, before characters were replaced.
    pub origin: Option<String>,
}

impl Naming {
    pub fn new(setting: Option<&str>) -> anyhow::Result<Self> {
        let Some(mut rest) = setting else {
            return Ok(Self::Default);
        };
        if !rest.contains(['{', '}']) {
            return table_name(rest)
                .map(Self::Literal)
                .map_err(anyhow::Error::msg);
        }
        let mut parts = Vec::new();
        while let Some((text, field)) = rest.split_once('{') {
            let Some((field, after)) = field.split_once('}') else {
                bail!("a `{{` has no `}}`")
            };
            parts.push(Part::Text(text.to_owned()));
            parts.push(match field.to_ascii_lowercase().as_str() {
                "database" => Part::Database,
                "schema" => Part::Schema,
                "table" => Part::Table,
                "topic" => Part::Topic,
                _ => bail!(
                    "{{{field}}} is not one of {{database}}, {{schema}}, {{table}}, {{topic}}"
                ),
            });
            rest = after;
        }
        if rest.contains('}') {
            bail!("a `}}` has no `{{`");
        }
        parts.push(Part::Text(rest.to_owned()));
        Ok(Self::Template(parts))
    }

    pub fn literal(&self) -> Option<&str> {
        if let Self::Literal(name) = self {
            Some(name)
        } else {
            None
        }
    }

    pub fn needs_only_topic(&self) -> bool {
        matches!(self, Self::Template(parts) if parts.iter().all(|part| matches!(part, Part::Text(_) | Part::Topic)))
    }

    pub fn route(&self, source: &SourceTable<'_>, topic: Option<&str>) -> Result<Route> {
        let (mut name, origin) = match self {
            _ if source.role == TableRole::Known => (source.table.to_owned(), None),
            Self::Literal(name) => (name.clone(), None),
            Self::Default => by_default(source, topic),
            Self::Template(parts) => by_template(parts, source, topic)?,
        };
        let names_set = match self {
            Self::Template(parts) => parts.iter().any(|part| matches!(part, Part::Table)),
            Self::Default => topic.is_none(),
            Self::Literal(_) => false,
        };
        if source.role == TableRole::ForeignSet && !names_set {
            name.extend(["_", source.table]);
        }
        let (own, source) = (
            own_name(&name),
            origin.as_deref().map_or("", without_server),
        );
        Ok(Route {
            former_name: table_name(&name).ok().filter(|former| *former != own),
            spare_name: with_hash(&own, &format!("{name}\n{source}"), LONGEST_NAME),
            name: own,
            origin,
        })
    }
}

fn by_default(source: &SourceTable<'_>, topic: Option<&str>) -> (String, Option<String>) {
    let parts = [source.database, source.schema, source.table]
        .into_iter()
        .filter(|part| !part.is_empty());
    let qualified = parts.collect::<Vec<_>>().join(".");
    match (topic, source.role) {
        (Some(topic), TableRole::Table) if source.table.is_empty() => {
            (topic.to_owned(), Some(topic.to_owned()))
        }
        (Some(topic), TableRole::EntitySet | TableRole::ForeignSet) => (
            topic.to_owned(),
            (!qualified.is_empty()).then_some(qualified),
        ),
        _ if source.table.is_empty() => ("rows".to_owned(), None),
        _ if source.server.is_empty() => (qualified.clone(), Some(qualified)),
        _ => (
            qualified.clone(),
            Some(format!("{qualified}{ON_SERVER}{}", source.server)),
        ),
    }
}

fn by_template(
    parts: &[Part],
    source: &SourceTable<'_>,
    topic: Option<&str>,
) -> Result<(String, Option<String>)> {
    let (mut name, mut origin) = (String::new(), Vec::new());
    // MySQL has one level above a table, which goes by both names.
    let or = |first: &str, second: &str| {
        if first.is_empty() {
            second.to_owned()
        } else {
            first.to_owned()
        }
    };
    for part in parts {
        let (field, value) = match part {
            Part::Text(text) => {
                name.push_str(text);
                continue;
            }
            Part::Database => ("database", or(source.database, source.schema)),
            Part::Schema => ("schema", or(source.schema, source.database)),
            Part::Table => ("table", source.table.to_owned()),
            Part::Topic => ("topic", topic.unwrap_or_default().to_owned()),
        };
        if value.is_empty() {
            return Err(Reason::Envelope.because(format!(
                "the `table` setting uses {{{field}}}, which the message does not give"
            )));
        }
        name.push_str(&value);
        origin.push(value);
    }
    Ok((name, Some(origin.join("."))))
}

/// The part of an origin that names a table.
pub fn without_server(origin: &str) -> &str {
    origin
        .rsplit_once(ON_SERVER)
        .map_or(origin, |(table, _)| table)
}

/// A name that any source can have. One that would be reserved or too long ends in a hash of the source's.
fn own_name(source: &str) -> String {
    let name = lower_case_name(&spelled_in_ascii(source));
    table_name(&name).unwrap_or_else(|_| {
        let lead = if name.starts_with(|first| first != '_') {
            ""
        } else {
            "t"
        };
        with_hash(&format!("{lead}{name}"), source, LONGEST_NAME)
    })
}

fn lower_case_name(source: &str) -> String {
    source
        .chars()
        .map(|c| {
            if c.is_ascii_alphanumeric() {
                c.to_ascii_lowercase()
            } else {
                '_'
            }
        })
        .collect()
}

fn table_name(source: &str) -> Result<String, String> {
    let name = lower_case_name(source);
    if name.is_empty() || name.len() > LONGEST_NAME {
        return Err(format!(
            "a table name must have 1 to {LONGEST_NAME} characters"
        ));
    }
    // Readers skip directories that start with `_`.
    if name.starts_with('_') || name == "dead_letters" {
        return Err(format!("the table name {name} is reserved"));
    }
    Ok(name)
}
