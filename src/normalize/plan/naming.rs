//! Which table a change goes to.

use anyhow::{Result, bail};

use crate::normalize::change::{Role, SourceTable};
use crate::normalize::{Outcome, Reason, Stop};

const LONGEST_NAME: usize = 120;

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

pub struct Route {
    pub name: String,
    /// What the name was made from, before characters were replaced.
    pub origin: Option<String>,
}

impl Naming {
    pub fn new(setting: Option<&str>) -> Result<Self> {
        let Some(mut rest) = setting else { return Ok(Self::Default) };
        if !rest.contains(['{', '}']) {
            return table_name(rest).map(Self::Literal).map_err(anyhow::Error::msg);
        }
        let mut parts = Vec::new();
        while let Some((text, field)) = rest.split_once('{') {
            let Some((field, after)) = field.split_once('}') else { bail!("a `{{` has no `}}`") };
            parts.push(Part::Text(text.to_owned()));
            parts.push(match field.to_ascii_lowercase().as_str() {
                "database" => Part::Database,
                "schema" => Part::Schema,
                "table" => Part::Table,
                "topic" => Part::Topic,
                _ => bail!("{{{field}}} is not one of {{database}}, {{schema}}, {{table}}, {{topic}}"),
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
        if let Self::Literal(name) = self { Some(name) } else { None }
    }

    pub fn needs_only_topic(&self) -> bool {
        matches!(self, Self::Template(parts) if parts.iter().all(|part| matches!(part, Part::Text(_) | Part::Topic)))
    }

    pub fn route(&self, source: &SourceTable<'_>, topic: Option<&str>) -> Outcome<Route> {
        let (mut name, origin) = match self {
            _ if source.role == Role::Known => (source.table.to_owned(), None),
            Self::Literal(name) => (name.clone(), None),
            Self::Default => by_default(source, topic),
            Self::Template(parts) => by_template(parts, source, topic)?,
        };
        let names_set = match self {
            Self::Template(parts) => parts.iter().any(|part| matches!(part, Part::Table)),
            Self::Default => topic.is_none(),
            Self::Literal(_) => false,
        };
        if source.role == Role::ForeignSet && !names_set {
            name.extend(["_", source.table]);
        }
        let name =
            table_name(&name).map_err(|why| Stop::Halt(format!("{why}; set `table` to another name or template")))?;
        Ok(Route { name, origin })
    }
}

fn by_default(source: &SourceTable<'_>, topic: Option<&str>) -> (String, Option<String>) {
    let parts = [source.database, source.schema, source.table].into_iter().filter(|part| !part.is_empty());
    let qualified = parts.collect::<Vec<_>>().join(".");
    match (topic, source.role) {
        (Some(topic), Role::Table) if source.table.is_empty() => (topic.to_owned(), Some(topic.to_owned())),
        (Some(topic), Role::EntitySet | Role::ForeignSet) => {
            (topic.to_owned(), (!qualified.is_empty()).then_some(qualified))
        }
        _ if source.table.is_empty() => ("rows".to_owned(), None),
        _ if source.server.is_empty() => (qualified.clone(), Some(qualified)),
        _ => (qualified.clone(), Some(format!("{qualified} on {}", source.server))),
    }
}

fn by_template(parts: &[Part], source: &SourceTable<'_>, topic: Option<&str>) -> Outcome<(String, Option<String>)> {
    let (mut name, mut origin) = (String::new(), Vec::new());
    // MySQL has one level above a table, which goes by both names.
    let or = |first: &str, second: &str| if first.is_empty() { second.to_owned() } else { first.to_owned() };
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
            return Err(Reason::Envelope
                .because(format!("the `table` setting uses {{{field}}}, which the message does not give")));
        }
        name.push_str(&value);
        origin.push(value);
    }
    Ok((name, Some(origin.join("."))))
}

fn table_name(source: &str) -> Result<String, String> {
    let name: String =
        source.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' }).collect();
    if name.is_empty() || name.len() > LONGEST_NAME {
        return Err(format!("a table name must have 1 to {LONGEST_NAME} characters"));
    }
    // Readers skip directories that start with `_`.
    if name.starts_with('_') || name == "dead_letters" {
        return Err(format!("the table name {name} is reserved"));
    }
    Ok(name)
}
