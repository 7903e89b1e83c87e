//! An Avro schema as written, with every attribute kept. apache-avro drops those on primitive types, which is where
//! Kafka Connect puts units and scales, and it refuses schemas that real producers write.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value as Json;

/// What a type or a field says besides its structure. An adopted schema keeps even those that mean nothing to lakefeed.
pub type AvroAttributes = serde_json::Map<String, Json>;

/// The text of an Avro schema, with all that is needed to parse it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SchemaText {
    pub text: String,
    /// The schemas that `text` refers to, each after those that it needs.
    pub references: Vec<String>,
    /// The `writer.*` entries in the header of the Avro file that it came from.
    pub file_header: BTreeMap<String, String>,
}

/// Types refer to each other by their place in `types`, so a schema may be recursive.
#[derive(Debug, Default)]
pub struct AvroSchema {
    pub types: Vec<AvroType>,
    pub root: usize,
}

#[derive(Debug)]
pub struct AvroType {
    pub kind: AvroKind,
    /// The full name of a record, an enum or a fixed.
    pub name: String,
    pub attributes: AvroAttributes,
}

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

#[derive(Debug)]
pub struct AvroField {
    pub name: String,
    /// The name in the source: `columnName` where Sqoop had to change it.
    pub source_name: String,
    pub ty: usize,
    pub attributes: AvroAttributes,
}

impl AvroSchema {
    pub fn parse(text: &str, references: &[String]) -> Result<Self> {
        let mut parser = Parser::default();
        for text in references.iter().map(String::as_str).chain([text]) {
            let text = without_comments(text.trim_start_matches('\u{feff}'));
            let json = serde_json::from_str(&text).context("the schema is not JSON")?;
            parser.schema.root = parser.any(&json, "")?;
        }
        Ok(parser.schema)
    }

    pub fn from_json(json: &Json) -> Result<Self> {
        let mut parser = Parser::default();
        parser.schema.root = parser.any(json, "")?;
        Ok(parser.schema)
    }

    /// The branches of a union that are not null; any other type is its own only branch.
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

/// JSON has no comments, but Java's Avro reads schemas with them. Line ends stay, so that errors name the right line.
pub fn without_comments(text: &str) -> String {
    let (mut kept, mut rest) = (String::with_capacity(text.len()), text);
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

/// Schemas spell numbers both bare and quoted.
pub fn number(json: &Json) -> Option<i64> {
    json.as_i64().or_else(|| json.as_str()?.parse().ok())
}

#[derive(Default)]
struct Parser {
    schema: AvroSchema,
    named: HashMap<String, usize>,
}

impl Parser {
    fn any(&mut self, json: &Json, namespace: &str) -> Result<usize> {
        match json {
            Json::String(name) => self.by_name(name, namespace, AvroAttributes::new()),
            Json::Array(branches) => {
                let branches = branches
                    .iter()
                    .map(|branch| self.any(branch, namespace))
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
            Json::Object(object) => self.complex(object, namespace),
            _ => bail!("a type must be a name, an object or an array"),
        }
    }

    fn complex(&mut self, object: &AvroAttributes, namespace: &str) -> Result<usize> {
        let member = |key: &str| {
            object
                .get(key)
                .ok_or_else(|| anyhow!("a type lacks `{key}`"))
        };
        let kind = match member("type")? {
            Json::String(kind) => kind.as_str(),
            wrapped => return self.any(wrapped, namespace),
        };
        match kind {
            "array" => {
                let items = self.any(member("items")?, namespace)?;
                Ok(self.add(
                    AvroKind::Array(items),
                    String::new(),
                    others(object, &["type", "items"]),
                ))
            }
            "map" => {
                let values = self.any(member("values")?, namespace)?;
                Ok(self.add(
                    AvroKind::Map(values),
                    String::new(),
                    others(object, &["type", "values"]),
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
                let attributes = others(
                    object,
                    &["type", "name", "namespace", "fields", "symbols", "size"],
                );
                // Named before its fields are read, which may refer to it.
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
                                .map(|field| self.field(field, namespace))
                                .collect::<Result<_>>()?,
                        )
                    }
                };
                Ok(index)
            }
            name => self.by_name(name, namespace, others(object, &["type"])),
        }
    }

    fn field(&mut self, field: &Json, namespace: &str) -> Result<AvroField> {
        let object = field.as_object().context("a field is not an object")?;
        let name = field["name"].as_str().context("a field has no name")?;
        Ok(AvroField {
            name: name.to_owned(),
            source_name: field["columnName"].as_str().unwrap_or(name).to_owned(),
            ty: self
                .any(&field["type"], namespace)
                .with_context(|| format!("field {name}"))?,
            attributes: others(object, &["name", "type"]),
        })
    }

    fn by_name(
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

fn others(object: &AvroAttributes, known: &[&str]) -> AvroAttributes {
    let is_other = |(key, _): &(&String, &Json)| !known.contains(&key.as_str());
    object
        .iter()
        .filter(is_other)
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}
