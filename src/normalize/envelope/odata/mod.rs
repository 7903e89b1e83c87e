//! Reads the entities of OData v2 to v4.
//!
//! The Atom reader and the JSON reader both reduce an entity to an [`Entity`]. This file turns that into a change.

mod atom;
mod csdl;
mod edm;
mod id;
mod json;
pub(crate) mod payload_kind;
mod service_error;

pub(crate) use atom::read as read_atom;
pub(crate) use csdl::ODataService;
pub(crate) use json::read as read_json;
pub(crate) use service_error::error_message;

use self::csdl::EntityType;
use self::id::EntityId;
use super::timestamps::millis_from_text;
use crate::normalize::change::{KeyNames, Op, RowChange, SourceTable, TableRole};
use crate::normalize::coerce::{EpochText, ValueDialect};
use crate::normalize::context::MessageContext;
use crate::normalize::plan::RowBuilder;
use crate::normalize::source_type::{SourceType, TypeHint};
use crate::normalize::syntax::{Node, TokenValue};
use crate::normalize::{NormalizeError, Reason, Result, Skipped};

static DIALECT: ValueDialect = ValueDialect {
    blank_is_null: true,
    epoch_text: EpochText::OData,
    ..ValueDialect::PLAIN
};
static SAP_DIALECT: ValueDialect = ValueDialect {
    epoch_text: EpochText::Sap,
    ..DIALECT
};

/// Whether a property is one that SAP's ODP adds to describe the change. It declares them as part of the key, but they
/// differ between the changes of one row.
pub(crate) fn is_change_marker(name: &str) -> bool {
    matches!(name, "ODQ_CHANGEMODE" | "ODQ_ENTITYCNTR")
}

/// The column for the id of a changed or deleted entity, when nothing says what its key is called.
const ID_COLUMN: &str = "odata_id";

/// What the context URL of a page says of all its entities.
#[derive(Clone, Copy, Default)]
struct PageContext<'a> {
    set: Option<&'a str>,
    is_delta: bool,
}

/// One entity, as it is whether it came in Atom or in JSON.
#[derive(Clone, Copy)]
struct Entity<'a> {
    properties: Node<'a>,
    id: Option<&'a str>,
    type_name: Option<&'a str>,
    /// The entity's own context URL, if it has one.
    context: Option<&'a str>,
    is_deleted: bool,
    /// When a deleted entity was deleted.
    when: Option<&'a str>,
    /// The Atom elements that `$metadata` may have mapped properties to, each under its path.
    syndication: Node<'a>,
}

impl<'a> PageContext<'a> {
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

    /// Passes the entity to `builder`. `declared` is its type if a connector has turned it into a Connect record.
    fn emit(
        self,
        context: &MessageContext<'a>,
        page: PageContext<'a>,
        declared: &SourceType,
        builder: &mut RowBuilder,
    ) -> Result<()> {
        let MessageContext { rules, arena, .. } = *context;
        let Some(op) = self.operation() else {
            return builder.skip(Skipped::Other);
        };
        let id = self.id.map(|id| EntityId::parse(arena, id));
        let own_set = self.context.and_then(id::set_in_context);
        // A delta may hold entities of other sets. The `entity_set` and `key` settings do not apply to those.
        let is_foreign = own_set.zip(page.set).is_some_and(|(own, page)| own != page);
        let (set, role) = if is_foreign {
            (own_set, TableRole::ForeignSet)
        } else {
            let named = rules.entity_set.as_deref().or(page.set).or(own_set);
            (named.or(id.and_then(|id| id.set)), TableRole::EntitySet)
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
        // A deleted or changed entity may have its key only in its id.
        let may_lack_key = || match named_key {
            [] => is_partial,
            names => !names.iter().all(|name| image.has_column(name)),
        };
        if let Some(id) = id
            && may_lack_key()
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
                    &SAP_DIALECT
                } else {
                    &DIALECT
                },
                key: if key.is_empty() {
                    KeyNames::PerhapsKafkaKey
                } else {
                    KeyNames::Names(key)
                },
                time: millis_from_text(self.when, "when", None)?,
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

    /// What the entity does to its row. It is `None` for SAP's before images, which only undo a row that the next
    /// entity replaces.
    fn operation(&self) -> Option<Op> {
        let mut mode = Node::NULL;
        let mut record_mode = Node::NULL;
        let mut counter = Node::NULL;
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

    /// Returns the properties together with those that Atom has only in elements such as `title`.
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

/// Returns `image` with the key properties that only the id has. `names` are those of the key, if they are known.
fn with_key<'a>(
    context: &MessageContext<'a>,
    image: Node<'a>,
    id: EntityId<'a>,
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
    let lacking = key.children().filter(|part| !image.has_column(part.key()));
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
