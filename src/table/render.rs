//! Writes a table's schema as Avro's JSON. [`super::parse`] does the reverse.

use std::collections::HashMap;

use serde_json::{Value as Json, json};

use super::{AvroAttributes, Field, Fixed, Null, Record, Schema, Slot, Type, Unit};

/// The attribute in which `_state` keeps a field's [`super::Basis`].
pub(super) const BASIS: &str = "lakefeed.basis";
/// The attribute in which `_state` keeps [`Schema::file_header`].
pub(super) const HEADER: &str = "lakefeed.file_header";

/// Who will read a schema's JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// The header of a data file.
    File,
    /// The published `<table>.avsc`. It leaves out columns that have no type yet, which Hive cannot declare.
    Reader,
    /// `_state`, which also keeps each column's `Basis`.
    State,
}

/// The schema in Avro's JSON form.
pub(super) fn schema(schema: &Schema, audience: Audience) -> Json {
    let name = &schema.record.name;
    let mut renderer = SchemaRenderer {
        audience,
        defined: HashMap::from([(name.clone(), None)]),
    };
    let mut json = renderer.record(&schema.record, named("record", name, ""), name);
    if audience == Audience::State {
        json.insert(HEADER.to_owned(), json!(schema.file_header));
    }
    json.into()
}

/// Writes the types of one schema, and remembers which names it has defined.
struct SchemaRenderer<'a> {
    audience: Audience,
    /// Avro lets a name be defined only once, and later uses refer to it. The table's own record is `None` here, since
    /// no type in it may refer to it.
    defined: HashMap<String, Option<&'a Type>>,
}

impl<'a> SchemaRenderer<'a> {
    fn record(
        &mut self,
        record: &'a Record,
        mut json: AvroAttributes,
        name: &str,
    ) -> AvroAttributes {
        json.extend(record.attributes.clone());
        let audience = self.audience;
        let shown = record
            .fields
            .iter()
            .filter(|field| audience != Audience::Reader || field.slot.ty.is_known());
        json.insert(
            "fields".to_owned(),
            shown
                .map(|field| self.field(field, split_name(name).0))
                .collect(),
        );
        json
    }

    fn field(&mut self, field: &'a Field, namespace: &str) -> Json {
        let mut json =
            object(json!({ "name": field.name, "type": self.slot(&field.slot, namespace) }));
        if field.slot.takes_null_default() {
            json.insert("default".to_owned(), Json::Null);
        }
        json.extend(field.attributes.clone());
        if self.audience == Audience::State {
            json.insert(BASIS.to_owned(), json!(field.basis));
        }
        json.into()
    }

    fn slot(&mut self, slot: &'a Slot, namespace: &str) -> Json {
        let json = self.ty(slot, namespace);
        match slot.null {
            Null::Never => json,
            Null::First => json!(["null", json]),
            Null::Second => json!([json, "null"]),
        }
    }

    fn ty(&mut self, slot: &'a Slot, namespace: &str) -> Json {
        let ty = &slot.ty;
        let mut json = match ty {
            Type::Union(branches) => {
                return branches
                    .iter()
                    .map(|branch| self.slot(branch, namespace))
                    .collect();
            }
            Type::Array(item) => {
                object(json!({ "type": "array", "items": self.slot(item, namespace) }))
            }
            Type::Map(value) => {
                object(json!({ "type": "map", "values": self.slot(value, namespace) }))
            }
            Type::Date | Type::Time(Unit::Millis) => {
                object(json!({ "type": "int", "logicalType": ty.to_string() }))
            }
            Type::Time(_) | Type::Timestamp { .. } => {
                object(json!({ "type": "long", "logicalType": ty.to_string() }))
            }
            Type::Decimal { fixed: None, .. } => object(json!({ "type": "bytes" })),
            Type::Record(Record { name, .. })
            | Type::Enum { name, .. }
            | Type::Fixed(Fixed { name, .. })
            | Type::Decimal {
                fixed: Some(Fixed { name, .. }),
                ..
            } => match self.define(name, ty, namespace) {
                Ok(definition) => definition,
                Err(reference) => return reference.into(),
            },
            _ if slot.attributes.is_empty() => return ty.to_string().into(),
            _ => object(json!({ "type": ty.to_string() })),
        };
        if let Type::Decimal {
            precision, scale, ..
        } = ty
        {
            json.extend(object(
                json!({ "logicalType": "decimal", "precision": precision, "scale": scale }),
            ));
        }
        json.extend(slot.attributes.clone());
        json.into()
    }

    /// Returns the definition of a named type, or `Err` with the name to refer to if it is defined already.
    fn define(
        &mut self,
        original: &str,
        ty: &'a Type,
        namespace: &str,
    ) -> Result<AvroAttributes, String> {
        // Two uses of one adopted record can grow apart; the later one then needs a name of its own.
        let mut name = original.to_owned();
        while let Some(defined) = self.defined.get(&name) {
            if *defined == Some(ty) {
                return Err(name);
            }
            name.push('_');
        }
        self.defined.insert(name.clone(), Some(ty));
        let mut json = match ty {
            Type::Record(record) => self.record(record, named("record", &name, namespace), &name),
            Type::Enum { symbols, .. } => {
                with(named("enum", &name, namespace), "symbols", json!(symbols))
            }
            Type::Fixed(fixed)
            | Type::Decimal {
                fixed: Some(fixed), ..
            } => with(named("fixed", &name, namespace), "size", json!(fixed.size)),
            _ => AvroAttributes::new(),
        };
        if name != original {
            json.insert("aliases".to_owned(), json!([original]));
        }
        Ok(json)
    }
}

fn split_name(full: &str) -> (&str, &str) {
    full.rsplit_once('.').unwrap_or(("", full))
}

/// The start of a named type's definition. It states its namespace only if that is not the `enclosing` one.
fn named(kind: &str, full: &str, enclosing: &str) -> AvroAttributes {
    let (namespace, name) = split_name(full);
    let json = object(json!({ "type": kind, "name": name }));
    if namespace == enclosing {
        json
    } else {
        with(json, "namespace", namespace.into())
    }
}

fn with(mut json: AvroAttributes, key: &str, value: Json) -> AvroAttributes {
    json.insert(key.to_owned(), value);
    json
}

fn object(json: Json) -> AvroAttributes {
    if let Json::Object(object) = json {
        object
    } else {
        AvroAttributes::new()
    }
}
