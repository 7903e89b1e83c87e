//! Parses an Avro schema, and keeps every attribute in it.
//!
//! apache-avro's parser is not used. It drops the attributes of primitive types, which is where Kafka Connect puts
//! units and scales, and it refuses schemas that real producers write.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value as Json;

/// What a type or a field says besides its structure. A table that adopts a schema keeps even the attributes that mean
/// nothing to lakefeed.
pub(crate) type AvroAttributes = serde_json::Map<String, Json>;

/// The text of an Avro schema, with all that is needed to parse it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SchemaText {
    pub text: String,
    /// The schemas that `text` refers to, each after those that it needs.
    pub references: Vec<String>,
    /// The `writer.*` entries in the header of the Avro file that it came from.
    pub file_header: BTreeMap<String, String>,
}

/// A parsed schema. Its types refer to each other by their index in `types`, so a schema may be recursive.
#[derive(Debug, Default)]
pub struct AvroSchema {
    pub types: Vec<AvroType>,
    pub root: usize,
}

/// One type of an [`AvroSchema`].
#[derive(Debug)]
pub struct AvroType {
    pub kind: AvroKind,
    /// The full name of a record, an enum or a fixed.
    pub name: String,
    pub attributes: AvroAttributes,
}

/// The structure of a type. Arrays, maps and unions hold the indexes of their inner types.
#[derive(Debug)]
pub enum AvroKind {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    Enum(Arc<[String]>),
    Record(Vec<AvroField>),
    Array(usize),
    Map(usize),
    Union(Vec<usize>),
}

/// One field of a record.
#[derive(Debug)]
pub struct AvroField {
    pub name: String,
    /// The column's name in the source database. Sqoop keeps it in `columnName` when it has had to change the name.
    pub source_name: String,
    pub ty: usize,
    pub attributes: AvroAttributes,
}

impl AvroSchema {
    /// Parses `text`, which may use the types that `references` define.
    pub fn parse(text: &str, references: &[String]) -> Result<Self> {
        let mut parser = SchemaParser::default();
        for text in references.iter().map(String::as_str).chain([text]) {
            let text = without_comments(text.trim_start_matches('\u{feff}'));
            let json = serde_json::from_str(&text).context("the schema is not JSON")?;
            parser.schema.root = parser.parse_type(&json, "")?;
        }
        Ok(parser.schema)
    }

    pub fn from_json(json: &Json) -> Result<Self> {
        let mut parser = SchemaParser::default();
        parser.schema.root = parser.parse_type(json, "")?;
        Ok(parser.schema)
    }

    /// Lists the branches of a union that are not null. Any other type counts as its own only branch.
    pub fn value_branches(&self, ty: usize) -> Vec<usize> {
        match &self.types[ty].kind {
            AvroKind::Union(branches) => branches
                .iter()
                .copied()
                .filter(|&branch| !matches!(self.types[branch].kind, AvroKind::Null))
                .collect(),
            _ => vec![ty],
        }
    }
}

impl AvroType {
    pub fn text(&self, attribute: &str) -> Option<&str> {
        self.attributes.get(attribute)?.as_str()
    }

    pub fn number(&self, attribute: &str) -> Option<i64> {
        number(self.attributes.get(attribute)?)
    }
}

/// Replaces comments with spaces. JSON has no comments, but Java's Avro library reads schemas that have them. Line ends
/// stay, so that errors name the right line.
pub(crate) fn without_comments(text: &str) -> String {
    let mut kept = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(start) = rest.find(['"', '/']) {
        let (before, token) = rest.split_at(start);
        let comment_length = match token.as_bytes() {
            [b'/', b'/', ..] => Some(token.find('\n').unwrap_or(token.len())),
            [b'/', b'*', ..] => token[2..].find("*/").map(|end| end + 4),
            _ => None,
        };
        let length = comment_length
            .or_else(|| string_length(token))
            .unwrap_or(token.len());
        kept.push_str(before);
        match comment_length {
            Some(_) => kept.extend(
                token[..length]
                    .chars()
                    .map(|c| if c == '\n' { c } else { ' ' }),
            ),
            None => kept.push_str(&token[..length]),
        }
        rest = &token[length..];
    }
    kept + rest
}

/// The length of the JSON string that `text` starts with.
fn string_length(text: &str) -> Option<usize> {
    let mut is_escaped = false;
    let end = text.strip_prefix('"')?.bytes().position(|byte| {
        let is_end = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        is_end
    })?;
    Some(end + 2)
}

/// Reads an integer attribute, which schemas write both bare and in quotes.
pub(crate) fn number(json: &Json) -> Option<i64> {
    json.as_i64().or_else(|| json.as_str()?.parse().ok())
}

/// Builds a schema, and remembers the named types that it has met so far.
#[derive(Default)]
struct SchemaParser {
    schema: AvroSchema,
    named: HashMap<String, usize>,
}

impl SchemaParser {
    /// Adds the type that `json` describes, and returns its index.
    fn parse_type(&mut self, json: &Json, namespace: &str) -> Result<usize> {
        match json {
            Json::String(name) => self.resolve_name(name, namespace, AvroAttributes::new()),
            Json::Array(branches) => {
                let branches = branches
                    .iter()
                    .map(|branch| self.parse_type(branch, namespace))
                    .collect::<Result<Vec<_>>>()?;
                if branches
                    .iter()
                    .any(|&branch| matches!(self.schema.types[branch].kind, AvroKind::Union(_)))
                {
                    bail!("a union stands directly in a union");
                }
                Ok(self.add(
                    AvroKind::Union(branches),
                    String::new(),
                    AvroAttributes::new(),
                ))
            }
            Json::Object(object) => self.parse_object(object, namespace),
            _ => bail!("a type must be a name, an object or an array"),
        }
    }

    fn parse_object(&mut self, object: &AvroAttributes, namespace: &str) -> Result<usize> {
        let member = |key: &str| {
            object
                .get(key)
                .ok_or_else(|| anyhow!("a type lacks `{key}`"))
        };
        let kind = match member("type")? {
            Json::String(kind) => kind.as_str(),
            wrapped => return self.parse_type(wrapped, namespace),
        };
        match kind {
            "array" => {
                let items = self.parse_type(member("items")?, namespace)?;
                Ok(self.add(
                    AvroKind::Array(items),
                    String::new(),
                    other_attributes(object, &["type", "items"]),
                ))
            }
            "map" => {
                let values = self.parse_type(member("values")?, namespace)?;
                Ok(self.add(
                    AvroKind::Map(values),
                    String::new(),
                    other_attributes(object, &["type", "values"]),
                ))
            }
            "record" | "error" | "enum" | "fixed" => {
                let name = member("name")?.as_str().context("`name` is not text")?;
                let name = full_name(
                    name,
                    object
                        .get("namespace")
                        .and_then(Json::as_str)
                        .unwrap_or(namespace),
                );
                let attributes = other_attributes(
                    object,
                    &["type", "name", "namespace", "fields", "symbols", "size"],
                );
                // The name is registered before the fields are read, because they may refer to it.
                let index = self.add(AvroKind::Null, name.clone(), attributes);
                self.named.insert(name.clone(), index);
                self.schema.types[index].kind = match kind {
                    "enum" => AvroKind::Enum(serde_json::from_value(member("symbols")?.clone())?),
                    "fixed" => AvroKind::Fixed(serde_json::from_value(member("size")?.clone())?),
                    _ => {
                        let namespace =
                            name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
                        let fields = member("fields")?
                            .as_array()
                            .context("`fields` is not an array")?;
                        AvroKind::Record(
                            fields
                                .iter()
                                .map(|field| self.parse_field(field, namespace))
                                .collect::<Result<_>>()?,
                        )
                    }
                };
                Ok(index)
            }
            name => self.resolve_name(name, namespace, other_attributes(object, &["type"])),
        }
    }

    fn parse_field(&mut self, field: &Json, namespace: &str) -> Result<AvroField> {
        let object = field.as_object().context("a field is not an object")?;
        let name = field["name"].as_str().context("a field has no name")?;
        Ok(AvroField {
            name: name.to_owned(),
            source_name: field["columnName"].as_str().unwrap_or(name).to_owned(),
            ty: self
                .parse_type(&field["type"], namespace)
                .with_context(|| format!("field {name}"))?,
            attributes: other_attributes(object, &["name", "type"]),
        })
    }

    fn resolve_name(
        &mut self,
        name: &str,
        namespace: &str,
        attributes: AvroAttributes,
    ) -> Result<usize> {
        let kind = match name {
            "null" => AvroKind::Null,
            "boolean" => AvroKind::Boolean,
            "int" => AvroKind::Int,
            "long" => AvroKind::Long,
            "float" => AvroKind::Float,
            "double" => AvroKind::Double,
            "bytes" => AvroKind::Bytes,
            "string" => AvroKind::String,
            _ => {
                let known = self
                    .named
                    .get(&full_name(name, namespace))
                    .or_else(|| self.named.get(name));
                return known
                    .copied()
                    .ok_or_else(|| anyhow!("the type `{name}` is not defined"));
            }
        };
        Ok(self.add(kind, String::new(), attributes))
    }

    fn add(&mut self, kind: AvroKind, name: String, attributes: AvroAttributes) -> usize {
        self.schema.types.push(AvroType {
            kind,
            name,
            attributes,
        });
        self.schema.types.len() - 1
    }
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() {
        name.to_owned()
    } else {
        format!("{namespace}.{name}")
    }
}

fn other_attributes(object: &AvroAttributes, known: &[&str]) -> AvroAttributes {
    let is_other = |(key, _): &(&String, &Json)| !known.contains(&key.as_str());
    object
        .iter()
        .filter(is_other)
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}
