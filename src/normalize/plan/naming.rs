//! Makes the name of a table from the setting `table` and from what a message says of its source.

use anyhow::bail;

use crate::normalize::change::{SourceTable, TableRole};
use crate::normalize::{Reason, Result};
use crate::table::names::{spelled_in_ascii, with_hash};

const LONGEST_NAME: usize = 120;
/// What stands between a table and its server in an origin, as in `shop.orders on pg`.
const ON_SERVER: &str = " on ";

/// The setting `table`, parsed.
#[derive(Debug)]
pub(crate) enum TableNaming {
    /// It is not set, so the source's table or the topic gives the name.
    Default,
    /// All rows go to the table of this name.
    Literal(String),
    Template(Vec<TemplatePart>),
}

/// A piece of a template such as `{schema}_{table}`.
#[derive(Debug)]
pub(crate) enum TemplatePart {
    Text(String),
    Database,
    Schema,
    Table,
    Topic,
}

/// The names that a source's table may have in the lake, in the order in which they are tried.
pub(crate) struct CandidateNames {
    /// The name that release 0.1.0 gave it, if that differs. It is used only if such a table exists.
    pub former_name: Option<String>,
    pub name: String,
    /// `name` with a hash at its end, for when another source has taken `name`.
    pub spare_name: String,
    /// What the name was made from, before characters were replaced. It tells `a_b.c` from `a.b_c`.
    pub origin: Option<String>,
}

impl TableNaming {
    pub(crate) fn new(setting: Option<&str>) -> anyhow::Result<Self> {
        let Some(mut rest) = setting else {
            return Ok(Self::Default);
        };
        if !rest.contains(['{', '}']) {
            return checked_name(rest)
                .map(Self::Literal)
                .map_err(anyhow::Error::msg);
        }
        let mut parts = Vec::new();
        while let Some((text, field)) = rest.split_once('{') {
            let Some((field, after)) = field.split_once('}') else {
                bail!("a `{{` has no `}}`")
            };
            parts.push(TemplatePart::Text(text.to_owned()));
            parts.push(match field.to_ascii_lowercase().as_str() {
                "database" => TemplatePart::Database,
                "schema" => TemplatePart::Schema,
                "table" => TemplatePart::Table,
                "topic" => TemplatePart::Topic,
                _ => bail!(
                    "{{{field}}} is not one of {{database}}, {{schema}}, {{table}}, {{topic}}"
                ),
            });
            rest = after;
        }
        if rest.contains('}') {
            bail!("a `}}` has no `{{`");
        }
        parts.push(TemplatePart::Text(rest.to_owned()));
        Ok(Self::Template(parts))
    }

    pub(crate) fn literal(&self) -> Option<&str> {
        if let Self::Literal(name) = self {
            Some(name)
        } else {
            None
        }
    }

    /// Whether this is a template that can be filled in without reading a message.
    pub(crate) fn needs_only_topic(&self) -> bool {
        matches!(self, Self::Template(parts) if parts.iter().all(|part| matches!(part, TemplatePart::Text(_) | TemplatePart::Topic)))
    }

    pub(crate) fn candidates(
        &self,
        source: &SourceTable<'_>,
        topic: Option<&str>,
    ) -> Result<CandidateNames> {
        let (mut name, origin) = match self {
            _ if source.role == TableRole::Known => (source.table.to_owned(), None),
            Self::Literal(name) => (name.clone(), None),
            Self::Default => by_default(source, topic),
            Self::Template(parts) => by_template(parts, source, topic)?,
        };
        let names_set = match self {
            Self::Template(parts) => parts.iter().any(|part| matches!(part, TemplatePart::Table)),
            Self::Default => topic.is_none(),
            Self::Literal(_) => false,
        };
        if source.role == TableRole::ForeignSet && !names_set {
            name.extend(["_", source.table]);
        }
        let own = valid_name_for(&name);
        let source = origin.as_deref().map_or("", without_server);
        Ok(CandidateNames {
            former_name: checked_name(&name).ok().filter(|former| *former != own),
            spare_name: with_hash(&own, &format!("{name}\n{source}"), LONGEST_NAME),
            name: own,
            origin,
        })
    }
}

/// The name and the origin when `table` is not set.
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

/// The name and the origin that a template gives.
fn by_template(
    parts: &[TemplatePart],
    source: &SourceTable<'_>,
    topic: Option<&str>,
) -> Result<(String, Option<String>)> {
    let mut name = String::new();
    let mut origin = Vec::new();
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
            TemplatePart::Text(text) => {
                name.push_str(text);
                continue;
            }
            TemplatePart::Database => ("database", or(source.database, source.schema)),
            TemplatePart::Schema => ("schema", or(source.schema, source.database)),
            TemplatePart::Table => ("table", source.table.to_owned()),
            TemplatePart::Topic => ("topic", topic.unwrap_or_default().to_owned()),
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
pub(crate) fn without_server(origin: &str) -> &str {
    origin
        .rsplit_once(ON_SERVER)
        .map_or(origin, |(table, _)| table)
}

/// A valid table name for any source. If the plain one would be reserved or too long, it ends in a hash of the
/// source's.
fn valid_name_for(source: &str) -> String {
    let name = lower_case_name(&spelled_in_ascii(source));
    checked_name(&name).unwrap_or_else(|_| {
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

/// The name in lower case with `_` for other characters, or why it cannot be a table's name.
fn checked_name(source: &str) -> Result<String, String> {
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
