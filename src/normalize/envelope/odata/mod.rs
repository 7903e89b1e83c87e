//! OData v2 to v4. The Atom and JSON readers both strip an entity down to its properties; the rest is common.

mod atom;
mod csdl;
mod edm;
mod id;
mod json;
pub mod payload_kind;

pub use atom::open as open_atom;
pub use csdl::ODataService;
pub use json::open as open_json;

use self::csdl::EntityType;
use self::id::Id;
use super::kafka_key::has;
use crate::normalize::change::{KeyNames, MessageContext, Op, RowChange, SourceTable, TableRole};
use crate::normalize::coerce::{EpochText, ValueDialect};
use crate::normalize::plan::RowBuilder;
use crate::normalize::source_type::{SourceType, TypeHint};
use crate::normalize::syntax::{Node, TokenValue};
use crate::normalize::{NormalizeError, Reason, Result, Skipped};

static DIALECT: ValueDialect = ValueDialect {
    blank_is_null: true,
    epoch_text: EpochText::OData,
    ..ValueDialect::PLAIN
};
static SAP: ValueDialect = ValueDialect {
    epoch_text: EpochText::Sap,
    ..DIALECT
};

/// SAP's ODP declares these as part of the key, but they tell of the change, and differ between a row's changes.
pub fn is_change_marker(name: &str) -> bool {
    matches!(name, "ODQ_CHANGEMODE" | "ODQ_ENTITYCNTR")
}

/// Holds the id of a changed or deleted entity whose key's name nothing tells.
const ID_COLUMN: &str = "odata_id";

/// What a payload says of all its entities.
#[derive(Clone, Copy, Default)]
struct Page<'a> {
    set: Option<&'a str>,
    is_delta: bool,
}

#[derive(Clone, Copy)]
struct Entity<'a> {
    properties: Node<'a>,
    id: Option<&'a str>,
    type_name: Option<&'a str>,
    /// The entity's own context URL, if it has one.
    context: Option<&'a str>,
    is_deleted: bool,
    when: Option<&'a str>,
    /// The Atom elements that `$metadata` may have moved properties into, by their target path.
    syndication: Node<'a>,
}

impl<'a> Page<'a> {
    fn new(context_url: Option<&'a str>) -> Self {
        Self {
            set: context_url.and_then(id::set_in_context),
            is_delta: context_url.is_some_and(|url| url.ends_with("$delta")),
        }
    }
}

impl<'a> Entity<'a> {
    const EMPTY: Self = Self {
        properties: Node::NULL,
        id: None,
        type_name: None,
        context: None,
        is_deleted: false,
        when: None,
        syndication: Node::NULL,
    };

    /// `declared` is the schema of a connector that has turned the entity into a Connect record.
    fn emit(
        self,
        context: &MessageContext<'a>,
        page: Page<'a>,
        declared: &SourceType,
        builder: &mut RowBuilder,
    ) -> Result<()> {
        let MessageContext { rules, arena, .. } = *context;
        let Some(op) = self.operation() else {
            return builder.skip(Skipped::Other);
        };
        let id = self.id.map(|id| Id::parse(arena, id));
        let own_set = self.context.and_then(id::set_in_context);
        let is_foreign = own_set.zip(page.set).is_some_and(|(own, page)| own != page);
        let set = if is_foreign {
            own_set
        } else {
            rules
                .entity_set
                .as_deref()
                .or(page.set)
                .or(own_set)
                .or(id.and_then(|id| id.set))
        };
        let role = if is_foreign {
            TableRole::ForeignSet
        } else {
            TableRole::EntitySet
        };
        let table = SourceTable {
            table: set.unwrap_or_default(),
            role,
            ..SourceTable::default()
        };
        let ty = match &rules.service {
            Some(service) if declared.as_struct().is_none() => Some(
                service
                    .entity_type(self.type_name, set)
                    .ok_or_else(unknown_type)?,
            ),
            _ => None,
        };
        let mut image = ty.map_or(self.properties, |ty| {
            self.with_moved_properties(context, ty)
        });
        let key = ty.map_or(&[][..], |ty| &ty.row_key);
        let named_key = if key.is_empty() && !is_foreign {
            &rules.key
        } else {
            key
        };
        let is_partial = op == Op::Delete || page.is_delta;
        if let Some(id) = id
            && (if named_key.is_empty() {
                is_partial
            } else {
                !named_key.iter().all(|name| has(image, name))
            })
        {
            let names = match named_key {
                [] if is_foreign && !rules.key.is_empty() => &[],
                [] => builder.key_of(context, &table)?,
                names => arena.alloc_slice_fill_iter(names.iter().map(String::as_str)),
            };
            image = with_key(context, image, id, names);
        }
        if op == Op::Delete && image.size() == 1 {
            return Err(
                Reason::Envelope.because("the deleted entity has neither an id nor key properties")
            );
        }
        builder.emit(
            context,
            RowChange {
                table,
                dialect: if self.is_from_sap(context) {
                    &SAP
                } else {
                    &DIALECT
                },
                key: if key.is_empty() {
                    KeyNames::PerhapsKafkaKey
                } else {
                    KeyNames::Names(key)
                },
                time: super::time_in(self.when, "when", None)?,
                ..RowChange::new(op, image, ty.map_or(declared, |ty| &ty.source_type))
            },
        )
    }

    fn is_from_sap(&self, context: &MessageContext<'_>) -> bool {
        match &context.rules.service {
            Some(service) if service.is_sap => true,
            _ => self.id.is_some_and(|id| id.contains("/sap/opu/odata/")),
        }
    }

    /// `None` for SAP's before images, which undo a row that the next one replaces.
    fn operation(&self) -> Option<Op> {
        let [mut mode, mut record_mode, mut counter] = [Node::NULL; 3];
        for property in self.properties.children() {
            match property.key() {
                "ODQ_CHANGEMODE" => mode = property,
                "RECORDMODE" => record_mode = property,
                "ODQ_ENTITYCNTR" => counter = property,
                _ => {}
            }
        }
        let is_negative = matches!(counter.value(), TokenValue::Int(..0))
            || matches!(counter.value(), TokenValue::Number(text) | TokenValue::Text(text) if text.contains('-'))
            || matches!(counter.value(), TokenValue::Bytes([0x80..=0xff, ..]));
        match (mode.text(), record_mode.text()) {
            _ if self.is_deleted => Some(Op::Delete),
            (Some("D"), _) | (_, Some("D" | "R")) => Some(Op::Delete),
            (_, Some("X")) => None,
            (Some("U"), _) if is_negative => None,
            (Some("U"), _) => Some(Op::Update),
            (Some("C"), _) => Some(Op::Insert),
            _ => Some(Op::Upsert),
        }
    }

    fn with_moved_properties(&self, context: &MessageContext<'a>, ty: &'a EntityType) -> Node<'a> {
        if ty.moved.is_empty() || self.syndication.is_null() {
            return self.properties;
        }
        let moved = ty.moved.iter().filter_map(|(property, target)| {
            Some((property.as_str(), self.syndication.get(target)?))
        });
        self.properties
            .filled_from(context.arena, Node::object(context.arena, moved))
    }
}

/// The image with the key properties that only the id has.
fn with_key<'a>(
    context: &MessageContext<'a>,
    image: Node<'a>,
    id: Id<'a>,
    names: &[&'a str],
) -> Node<'a> {
    let arena = context.arena;
    let key = id.key(arena, names).unwrap_or_else(|| {
        Node::object(
            arena,
            [(
                ID_COLUMN,
                Node::scalar(arena, TokenValue::Text(id.text), TypeHint::Text),
            )],
        )
    });
    let lacking = key.children().filter(|part| !has(image, part.key()));
    Node::object(
        arena,
        lacking
            .chain(image.children())
            .map(|property| (property.key(), property)),
    )
}

fn unknown_type() -> Box<NormalizeError> {
    Reason::Schema.because(
        "the payload names no entity set or type that `metadata` has; name it with `entity_set`",
    )
}

fn collection_cut_short() -> Box<NormalizeError> {
    Reason::Envelope.because(
        "an expanded collection has a next link, so it is not whole; `lakefeed pull` follows those",
    )
}

/// The service's own words are the only clue to what went wrong, and they are not a row's values.
fn service_error(code: &str, message: &str) -> Box<NormalizeError> {
    let line: String = [code, " ", message]
        .concat()
        .trim()
        .chars()
        .filter(|c| !c.is_control())
        .take(300)
        .collect();
    Reason::Envelope.because(format!("the service answered with an error: {line}"))
}
