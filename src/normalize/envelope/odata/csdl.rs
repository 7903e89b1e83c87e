//! Reads a service's `$metadata` document (CSDL), which gives the properties and the key of each entity type.

use std::collections::HashMap;

use anyhow::{anyhow, ensure};
use bumpalo::Bump;

use super::edm;
use super::edm::Namespace;
use crate::normalize::source_type::{SourceType, TypeHint, ZoneRule};
use crate::normalize::syntax::xml::{XmlCursor, XmlElement};
use crate::normalize::{NormalizeError, Result, limits};
use crate::table::Unit;

/// What the `$metadata` of one service declares.
#[derive(Debug)]
pub(crate) struct ODataService {
    types: foldhash::HashMap<String, EntityType>,
    /// The name of each entity set's type.
    sets: foldhash::HashMap<String, String>,
    /// Whether any type has a property that is mapped to an Atom element.
    pub(super) moves_properties: bool,
    pub(super) is_sap: bool,
    is_v4: bool,
}

/// One type of entity, with all that it inherits.
#[derive(Debug)]
pub(crate) struct EntityType {
    pub(super) source_type: SourceType,
    key: Vec<String>,
    /// The part of `key` that stays the same over a row's changes.
    pub(super) row_key: Vec<String>,
    /// Each property's name, and the name of its type.
    properties: Vec<(String, String)>,
    /// The properties that Atom may have only in another element, each with the path of that element.
    pub(super) moved: Vec<(String, String)>,
}

/// The attributes of one element, by their local names.
type CsdlAttributes<'a> = HashMap<&'a str, &'a str>;

/// The document as written, with names not yet resolved.
#[derive(Default)]
struct CsdlDocument<'a> {
    aliases: HashMap<&'a str, &'a str>,
    types: HashMap<String, CsdlType<'a>>,
    sets: Vec<(&'a str, &'a str)>,
    version: &'a str,
}

/// One type as the document defines it. `kind` is the name of its element, such as `EntityType`.
#[derive(Default)]
struct CsdlType<'a> {
    kind: &'a str,
    attributes: CsdlAttributes<'a>,
    properties: Vec<CsdlAttributes<'a>>,
    key: Vec<&'a str>,
}

impl ODataService {
    pub(crate) fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        let arena = Bump::new();
        let mut document = CsdlDocument::default();
        XmlCursor::open(&arena, bytes)
            .and_then(|(mut xml, root)| document.read(&mut xml, &root, "", ""))
            .map_err(|stop| match *stop {
                NormalizeError::Reject(rejection) => anyhow!("{rejection}"),
                other => anyhow!("{other:?}"),
            })?;
        let entities = document
            .types
            .iter()
            .filter(|(_, definition)| definition.kind == "EntityType");
        let types: foldhash::HashMap<_, _> = entities
            .map(|(name, _)| (name.clone(), document.entity_type(name)))
            .collect();
        ensure!(
            !types.is_empty(),
            "it has no EntityType; give the XML that the service answers at /$metadata"
        );
        Ok(Self {
            sets: document
                .sets
                .iter()
                .map(|(set, ty)| ((*set).to_owned(), document.qualified(ty)))
                .collect(),
            moves_properties: types.values().any(|ty| !ty.moved.is_empty()),
            types,
            is_sap: memchr::memmem::find(bytes, b"http://www.sap.com/Protocols/SAPData").is_some(),
            is_v4: document.version.starts_with('4'),
        })
    }

    pub(crate) fn is_v4(&self) -> bool {
        self.is_v4
    }

    /// The type of the entities in `set`.
    pub(crate) fn of_set(&self, set: &str) -> Option<&EntityType> {
        self.types.get(self.sets.get(set)?)
    }

    /// Finds an entity's type by its name or its set. If neither is known and the service has only one type, it is that
    /// one.
    pub(super) fn entity_type(&self, name: Option<&str>, set: Option<&str>) -> Option<&EntityType> {
        let only = || self.types.values().next().filter(|_| self.types.len() == 1);
        name.and_then(|name| self.types.get(edm::bare(name)))
            .or_else(|| self.of_set(set?))
            .or_else(only)
    }
}

impl EntityType {
    pub(crate) fn key(&self) -> &[String] {
        &self.key
    }

    /// Finds a property, in upper or lower case. It returns its name as the service spells it, and the name of its
    /// type.
    pub(crate) fn property(&self, name: &str) -> Option<(&str, &str)> {
        let mut properties = self
            .properties
            .iter()
            .map(|(name, ty)| (name.as_str(), ty.as_str()));
        let exact = properties.clone().find(|(known, _)| *known == name);
        exact.or_else(|| properties.find(|(known, _)| known.eq_ignore_ascii_case(name)))
    }
}

impl<'a> CsdlDocument<'a> {
    /// Reads `element` and all inside it. `owner` is the name of the type that encloses it.
    ///
    /// CSDL's namespace changes with each version, so elements are told by their local names.
    fn read(
        &mut self,
        xml: &mut XmlCursor<'a, Namespace>,
        element: &XmlElement<'a, Namespace>,
        mut schema: &'a str,
        owner: &str,
    ) -> Result<()> {
        let mut attributes = CsdlAttributes::new();
        xml.attributes(element, |_, name, value| {
            attributes.insert(name, value);
        })?;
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
                    CsdlType {
                        kind: element.name,
                        attributes,
                        ..CsdlType::default()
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

    /// Replaces the alias in a type's name with its namespace.
    fn qualified(&self, name: &str) -> String {
        match name
            .rsplit_once('.')
            .and_then(|(alias, local)| Some((self.aliases.get(alias)?, local)))
        {
            Some((namespace, local)) => format!("{namespace}.{local}"),
            None => name.to_owned(),
        }
    }

    /// Lists the base types of a type, from the most general on, and then the type itself.
    fn lineage(&self, name: &str) -> Vec<&CsdlType<'a>> {
        let base = |definition: &&CsdlType<'a>| {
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
        let typed = |property: &CsdlAttributes<'_>| {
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
        let mut properties_left = limits::SCHEMA_TYPES;
        EntityType {
            source_type: self.structure(name, &mut Vec::new(), &mut properties_left),
            row_key: key
                .clone()
                .filter(|name| !super::is_change_marker(name))
                .collect(),
            key: key.collect(),
            properties: properties.filter_map(typed).collect(),
            moved: moved.collect(),
        }
    }

    /// The struct type of an entity type or a complex type. `enclosing` names the types around it, and
    /// `properties_left` bounds the work.
    fn structure(
        &self,
        name: &str,
        enclosing: &mut Vec<String>,
        properties_left: &mut usize,
    ) -> SourceType {
        // Hive has no recursive types, so the recursion becomes JSON text.
        if enclosing.iter().any(|known| known == name)
            || enclosing.len() > limits::COLUMN_DEPTH
            || *properties_left == 0
        {
            return SourceType::Json;
        }
        enclosing.push(name.to_owned());
        let mut members = Vec::new();
        for property in self
            .lineage(name)
            .into_iter()
            .flat_map(|definition| &definition.properties)
        {
            *properties_left = properties_left.saturating_sub(1);
            if let (Some(name), Some(&ty)) = (
                property.get("Name"),
                property.get("Type").filter(|ty| **ty != "Edm.Stream"),
            ) {
                let item = self.property(
                    edm::collection_item(ty).unwrap_or(ty),
                    property,
                    enclosing,
                    properties_left,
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
        enclosing.pop();
        SourceType::structure(members)
    }

    fn property(
        &self,
        ty: &str,
        facets: &CsdlAttributes<'_>,
        enclosing: &mut Vec<String>,
        properties_left: &mut usize,
    ) -> SourceType {
        let name = self.qualified(ty);
        match self.types.get(&name) {
            None => primitive(ty, facets),
            Some(CsdlType {
                kind: "EnumType", ..
            }) => SourceType::Text,
            Some(CsdlType {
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
            Some(_) => self.structure(&name, enclosing, properties_left),
        }
    }
}

fn primitive(ty: &str, facets: &CsdlAttributes<'_>) -> SourceType {
    let number = |facet| {
        facets
            .get(facet)
            .and_then(|value| value.parse::<u16>().ok())
    };
    match (edm::hint(ty), number("Precision"), number("Scale")) {
        (TypeHint::Decimal, Some(precision @ 1..), Some(scale)) => {
            SourceType::decimal(precision.into(), scale.into())
        }
        // This is how SAP says that a DateTime is a calendar date.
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

/// Turns a target such as `SyndicationAuthorName` into the path `author/name`. A custom path stays as it is.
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
