//! `$metadata`: each entity type's properties and key.

use std::collections::HashMap;

use anyhow::{anyhow, ensure};
use bumpalo::Bump;

use super::edm;
use super::edm::Namespace;
use crate::normalize::source_type::{SourceType, TypeHint, ZoneRule};
use crate::normalize::syntax::xml::{Element, Xml};
use crate::normalize::{NormalizeError, Result, limits};
use crate::table::Unit;

#[derive(Debug)]
pub struct ODataService {
    types: foldhash::HashMap<String, EntityType>,
    /// Each set's type.
    sets: foldhash::HashMap<String, String>,
    pub(super) moves_properties: bool,
    pub(super) is_sap: bool,
    is_v4: bool,
}

#[derive(Debug)]
pub struct EntityType {
    pub(super) source_type: SourceType,
    key: Vec<String>,
    /// The part of `key` that stays the same over a row's changes.
    pub(super) row_key: Vec<String>,
    /// Each property's name, and the name of its type.
    properties: Vec<(String, String)>,
    /// Properties that Atom may have only in another element, with that element's path.
    pub(super) moved: Vec<(String, String)>,
}

type Attributes<'a> = HashMap<&'a str, &'a str>;

/// The document as written, with names not yet resolved.
#[derive(Default)]
struct Model<'a> {
    aliases: HashMap<&'a str, &'a str>,
    types: HashMap<String, Definition<'a>>,
    sets: Vec<(&'a str, &'a str)>,
    version: &'a str,
}

#[derive(Default)]
struct Definition<'a> {
    kind: &'a str,
    attributes: Attributes<'a>,
    properties: Vec<Attributes<'a>>,
    key: Vec<&'a str>,
}

impl ODataService {
    pub fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        let arena = Bump::new();
        let mut model = Model::default();
        Xml::open(&arena, bytes)
            .and_then(|(mut xml, root)| model.read(&mut xml, &root, "", ""))
            .map_err(|stop| match *stop {
                NormalizeError::Reject(rejection) => anyhow!("{rejection}"),
                other => anyhow!("{other:?}"),
            })?;
        let entities = model
            .types
            .iter()
            .filter(|(_, definition)| definition.kind == "EntityType");
        let types: foldhash::HashMap<_, _> = entities
            .map(|(name, _)| (name.clone(), model.entity_type(name)))
            .collect();
        ensure!(
            !types.is_empty(),
            "it has no EntityType; give the XML that the service answers at /$metadata"
        );
        Ok(Self {
            sets: model
                .sets
                .iter()
                .map(|(set, ty)| ((*set).to_owned(), model.qualified(ty)))
                .collect(),
            moves_properties: types.values().any(|ty| !ty.moved.is_empty()),
            types,
            is_sap: memchr::memmem::find(bytes, b"http://www.sap.com/Protocols/SAPData").is_some(),
            is_v4: model.version.starts_with('4'),
        })
    }

    pub fn is_v4(&self) -> bool {
        self.is_v4
    }

    pub fn of_set(&self, set: &str) -> Option<&EntityType> {
        self.types.get(self.sets.get(set)?)
    }

    /// A payload that names nothing can only be of a service's only type.
    pub(super) fn entity_type(&self, name: Option<&str>, set: Option<&str>) -> Option<&EntityType> {
        let only = || self.types.values().next().filter(|_| self.types.len() == 1);
        name.and_then(|name| self.types.get(edm::bare(name)))
            .or_else(|| self.of_set(set?))
            .or_else(only)
    }
}

impl EntityType {
    pub fn key(&self) -> &[String] {
        &self.key
    }

    /// A property's name as the service spells it, and the name of its type.
    pub fn property(&self, name: &str) -> Option<(&str, &str)> {
        let mut properties = self
            .properties
            .iter()
            .map(|(name, ty)| (name.as_str(), ty.as_str()));
        let exact = properties.clone().find(|(known, _)| *known == name);
        exact.or_else(|| properties.find(|(known, _)| known.eq_ignore_ascii_case(name)))
    }
}

impl<'a> Model<'a> {
    /// CSDL's namespace changes with each version, so local names decide. `owner` is the enclosing type.
    fn read(
        &mut self,
        xml: &mut Xml<'a, Namespace>,
        element: &Element<'a, Namespace>,
        mut schema: &'a str,
        owner: &str,
    ) -> Result<()> {
        let mut attributes = Attributes::new();
        xml.attributes(element, |_, name, value| attributes.extend([(name, value)]))?;
        let get = |name| attributes.get(name).copied().unwrap_or_default();
        let mut owner = owner.to_owned();
        match (element.name, self.types.get_mut(&owner)) {
            ("Edmx", _) => self.version = get("Version"),
            ("Schema", _) => {
                schema = get("Namespace");
                self.aliases.insert(get("Alias"), schema);
            }
            ("EntityType" | "ComplexType" | "EnumType" | "TypeDefinition", _) => {
                owner = format!("{schema}.{}", get("Name"));
                self.types.insert(
                    owner.clone(),
                    Definition {
                        kind: element.name,
                        attributes,
                        ..Definition::default()
                    },
                );
            }
            ("EntitySet", _) => self.sets.push((get("Name"), get("EntityType"))),
            ("Singleton", _) => self.sets.push((get("Name"), get("Type"))),
            ("PropertyRef", Some(definition)) => definition.key.push(get("Name")),
            ("Property", Some(definition)) => definition.properties.push(attributes),
            ("Annotation" | "Annotations", _) => return xml.skip(),
            _ => {}
        }
        while let Some(child) = xml.child()? {
            self.read(xml, &child, schema, &owner)?;
        }
        Ok(())
    }

    fn qualified(&self, name: &str) -> String {
        match name
            .rsplit_once('.')
            .and_then(|(alias, local)| Some((self.aliases.get(alias)?, local)))
        {
            Some((namespace, local)) => format!("{namespace}.{local}"),
            None => name.to_owned(),
        }
    }

    /// A type after its base types.
    fn lineage(&self, name: &str) -> Vec<&Definition<'a>> {
        let base = |definition: &&Definition<'a>| {
            self.types
                .get(&self.qualified(definition.attributes.get("BaseType")?))
        };
        let mut lineage: Vec<_> = std::iter::successors(self.types.get(name), base)
            .take(limits::DEPTH)
            .collect();
        lineage.reverse();
        lineage
    }

    fn entity_type(&self, name: &str) -> EntityType {
        let lineage = self.lineage(name);
        let properties = lineage.iter().flat_map(|definition| &definition.properties);
        let typed = |property: &Attributes<'_>| {
            Some((
                (*property.get("Name")?).into(),
                (*property.get("Type")?).into(),
            ))
        };
        let own = properties
            .clone()
            .map(|property| (property.get("Name"), property));
        let inherited = lineage.iter().map(|definition| {
            (
                definition.attributes.get("FC_SourcePath"),
                &definition.attributes,
            )
        });
        let moved = own.chain(inherited).filter_map(|(name, attributes)| {
            Some((
                (*name.filter(|name| !name.contains('/'))?).to_owned(),
                atom_path(attributes.get("FC_TargetPath")?),
            ))
        });
        let key = lineage
            .iter()
            .flat_map(|definition| &definition.key)
            .map(|&name| name.to_owned());
        EntityType {
            source_type: self.structure(name, &mut Vec::new(), &mut { limits::SCHEMA_TYPES }),
            row_key: key
                .clone()
                .filter(|name| !super::is_change_marker(name))
                .collect(),
            key: key.collect(),
            properties: properties.filter_map(typed).collect(),
            moved: moved.collect(),
        }
    }

    fn structure(&self, name: &str, open: &mut Vec<String>, budget: &mut usize) -> SourceType {
        // Hive has no recursive types.
        if open.iter().any(|known| known == name)
            || open.len() > limits::COLUMN_DEPTH
            || *budget == 0
        {
            return SourceType::Json;
        }
        open.push(name.to_owned());
        let mut members = Vec::new();
        for property in self
            .lineage(name)
            .into_iter()
            .flat_map(|definition| &definition.properties)
        {
            *budget = budget.saturating_sub(1);
            if let (Some(name), Some(&ty)) = (
                property.get("Name"),
                property.get("Type").filter(|ty| **ty != "Edm.Stream"),
            ) {
                let item = self.property(
                    edm::collection_item(ty).unwrap_or(ty),
                    property,
                    open,
                    budget,
                );
                let is_collection = edm::collection_item(ty).is_some();
                members.push((
                    (*name).to_owned(),
                    if is_collection {
                        SourceType::Array(Box::new(item))
                    } else {
                        item
                    },
                ));
            }
        }
        open.pop();
        SourceType::structure(members)
    }

    fn property(
        &self,
        ty: &str,
        facets: &Attributes<'_>,
        open: &mut Vec<String>,
        budget: &mut usize,
    ) -> SourceType {
        let name = self.qualified(ty);
        match self.types.get(&name) {
            None => primitive(ty, facets),
            Some(Definition {
                kind: "EnumType", ..
            }) => SourceType::Text,
            Some(Definition {
                kind: "TypeDefinition",
                attributes,
                ..
            }) => {
                let merged = attributes
                    .iter()
                    .chain(facets)
                    .map(|(key, value)| (*key, *value))
                    .collect();
                primitive(attributes.get("UnderlyingType").unwrap_or(&""), &merged)
            }
            Some(_) => self.structure(&name, open, budget),
        }
    }
}

fn primitive(ty: &str, facets: &Attributes<'_>) -> SourceType {
    let number = |facet| {
        facets
            .get(facet)
            .and_then(|value| value.parse::<u16>().ok())
    };
    match (edm::hint(ty), number("Precision"), number("Scale")) {
        (TypeHint::Decimal, Some(precision @ 1..), Some(scale)) => {
            SourceType::decimal(precision.into(), scale.into())
        }
        // SAP's way to say that a DateTime is a calendar date.
        (TypeHint::Timestamp, ..) if facets.get("display-format") == Some(&"Date") => {
            SourceType::DATE_TEXT
        }
        (TypeHint::Timestamp, digits, _) => {
            let zone_rule = if ty.ends_with("Offset") {
                ZoneRule::Utc
            } else {
                ZoneRule::AsWritten
            };
            SourceType::timestamp_text(
                digits.map(|digits| Unit::for_digits(digits.into())),
                zone_rule,
            )
        }
        (hint, ..) => hint.source_type().clone(),
    }
}

/// `author/name` for `SyndicationAuthorName`. A custom path stays as it is.
fn atom_path(target: &str) -> String {
    let Some(element) = target
        .strip_prefix("Syndication")
        .map(str::to_ascii_lowercase)
    else {
        return target.to_owned();
    };
    let person = ["author", "contributor"]
        .into_iter()
        .find_map(|person| Some(format!("{person}/{}", element.strip_prefix(person)?)));
    person.unwrap_or(element)
}
