//! Reads OData's JSON formats: verbose (v1 to v3), light (v3) and v4.

use std::borrow::Cow;

use bumpalo::Bump;

use super::payload_kind::{
    MemberValue, PayloadClassifier, PayloadKind, continued_member, control_name, is_context,
    is_data, is_nested_delta,
};
use super::{Entity, PageContext, collection_cut_short, edm, service_error};
use crate::normalize::context::MessageContext;
use crate::normalize::decoder::TypedDocument;
use crate::normalize::plan::RowBuilder;
use crate::normalize::source_type::{SourceType, TypeHint};
use crate::normalize::syntax::{Node, Tape, TokenValue};
use crate::normalize::{Reason, Result, Skipped};

pub(crate) fn read<'a>(
    context: &MessageContext<'a>,
    document: TypedDocument<'a, '_>,
    builder: &mut RowBuilder,
) -> Result<()> {
    let mut root = document.root;
    // A declared type shows that a connector has already turned the entity into a Connect record.
    if document.source_type.as_struct().is_some() {
        return Entity {
            properties: root,
            ..Entity::EMPTY
        }
        .emit(
            context,
            PageContext::default(),
            document.source_type,
            builder,
        );
    }

    let mut payload = payload_of(root);
    if payload == PayloadKind::Wrapped {
        root = root.at("d");
        payload = payload_of(root);
    }
    let entities = match payload {
        _ if root.is_array() => root,
        PayloadKind::Error => return Err(service_error::json_rejection(root)),
        PayloadKind::Page(member) => root.at(member),
        PayloadKind::Entity | PayloadKind::Wrapped => {
            return read_entity(context, root, PageContext::default(), builder);
        }
    };
    let context_url = root
        .children()
        .find(|member| is_context(member.key()))
        .and_then(Node::text);
    let text = |v4, v2| {
        control(root, v4)
            .or_else(|| root.get(v2))
            .and_then(Node::text)
            .map(str::to_owned)
    };
    let links = &mut builder.rows.links;
    links.next = text("nextLink", "__next");
    links.delta = text("deltaLink", "__delta");
    links.count = control(root, "count")
        .or_else(|| root.get("__count"))
        .and_then(Node::int)
        .and_then(|count| count.try_into().ok());
    if links.next.is_some() || links.delta.is_some() {
        links.base = context_url.map(str::to_owned);
    }
    builder.skip(Skipped::Other)?;
    *builder.rows.page_entities.get_or_insert(0) += entities.children().count() as u64;
    let page = PageContext::new(context_url);
    for node in entities.children() {
        read_entity(context, node, page, builder)?;
    }
    Ok(())
}

fn payload_of(node: Node<'_>) -> PayloadKind {
    let mut classifier = PayloadClassifier::default();
    for member in node.children() {
        classifier.note(member.key(), &member);
    }
    classifier.payload()
}

impl MemberValue for Node<'_> {
    fn is_array(&self) -> bool {
        Node::is_array(*self)
    }

    fn is_object_with_members(&self) -> bool {
        self.as_object().is_some() && self.size() > 1
    }

    fn has_message(&self) -> bool {
        self.get("message").is_some()
    }

    fn text(&self) -> Option<Cow<'_, str>> {
        Node::text(*self).map(Cow::Borrowed)
    }
}

/// Finds the control information `name`, however its version spells it.
fn control<'a>(object: Node<'a>, name: &str) -> Option<Node<'a>> {
    object
        .children()
        .find(|member| control_name(member.key()) == Some(name))
}

/// Returns the member that is not control information, if there is just one.
fn only_data(object: Node<'_>) -> Option<Node<'_>> {
    let mut data = object
        .as_object()?
        .children()
        .filter(|member| is_data(member.key()));
    data.next().filter(|_| data.next().is_none())
}

fn read_entity<'a>(
    context: &MessageContext<'a>,
    node: Node<'a>,
    page: PageContext<'a>,
    builder: &mut RowBuilder,
) -> Result<()> {
    let node = node
        .as_object()
        .ok_or_else(|| Reason::Envelope.because("an OData entity must be an object"))?;
    let mut entity = Entity::EMPTY;
    for member in node.children() {
        match control_name(member.key()) {
            Some("id") => entity.id = member.text(),
            Some("editLink") => entity.id = entity.id.or(member.text()),
            Some("type") => entity.type_name = member.text(),
            Some("context" | "metadata") => entity.context = member.text(),
            Some("removed") => entity.is_deleted = true,
            None if member.key() == "__metadata" => {
                entity.id = member.at("id").text().or(member.at("uri").text());
                entity.type_name = member.at("type").text();
            }
            _ => {}
        }
    }
    let mut properties = node;
    match entity
        .context
        .and_then(|url| url.rsplit_once('$'))
        .map(|(_, kind)| kind)
    {
        Some("link" | "deletedLink") => return Ok(()),
        // In 4.0 a deleted entity has `id`, `reason` and `when` as plain members, which are not properties.
        Some("deletedEntity") if !entity.is_deleted => {
            entity.is_deleted = true;
            entity.when = node.at("when").text();
            entity.id = entity.id.or(node.at("id").text());
            let rest = node
                .children()
                .filter(|member| !matches!(member.key(), "id" | "reason" | "when"));
            properties = Node::object(context.arena, rest.map(|member| (member.key(), member)));
        }
        _ => {}
    }
    let mut tape = Tape::new(context.arena, properties.size());
    copy_object(context.arena, &mut tape, "", properties, TypeHint::None)?;
    entity.properties = tape.finish();
    entity.emit(context, page, &SourceType::Untyped, builder)
}

/// For a member such as `Price@odata.type`, returns the name of the property and that of its type.
#[inline(always)]
fn type_annotation<'a>(member: Node<'a>) -> Option<(&'a str, &'a str)> {
    let property = member.key().strip_suffix("type")?;
    Some((
        property
            .strip_suffix("@odata.")
            .or(property.strip_suffix('@'))
            .filter(|name| !name.is_empty())?,
        member.text()?,
    ))
}

/// Copies an object without its control information, and with its annotations as hints.
fn copy_object<'a>(
    arena: &'a Bump,
    tape: &mut Tape<'a>,
    key: &'a str,
    node: Node<'a>,
    hint: TypeHint,
) -> Result<()> {
    let mut types =
        bumpalo::collections::Vec::from_iter_in(node.children().filter_map(type_annotation), arena);
    types.sort_unstable();
    let opened = tape.open(key, TokenValue::Object, hint);
    for member in node.children() {
        if !is_data(member.key()) {
            refuse_next_link(member)?;
            continue;
        }
        let type_name = types
            .binary_search_by_key(&member.key(), |(property, _)| property)
            .map_or("", |index| types[index].1);
        copy_value(arena, tape, member.key(), member, type_name)?;
    }
    tape.close(opened);
    Ok(())
}

/// Rejects an entity with an expanded collection that goes on in another page, because its row would lack items.
fn refuse_next_link(member: Node<'_>) -> Result<()> {
    if continued_member(member.key()).is_some() && member.text().is_some() {
        Err(collection_cut_short())
    } else {
        Ok(())
    }
}

fn refuse_next_links_within(node: Node<'_>) -> Result<()> {
    for child in node.children() {
        refuse_next_link(child)?;
        refuse_next_links_within(child)?;
    }
    Ok(())
}

#[inline(always)]
fn copy_value<'a>(
    arena: &'a Bump,
    tape: &mut Tape<'a>,
    key: &'a str,
    node: Node<'a>,
    type_name: &str,
) -> Result<()> {
    let hint = if type_name.is_empty() {
        TypeHint::None
    } else {
        edm::hint(type_name)
    };
    match node.value() {
        TokenValue::Object | TokenValue::Array => {
            copy_nested(arena, tape, key, node, type_name, hint)?
        }
        TokenValue::Text(text)
            if hint == TypeHint::None && text.starts_with("/Date(") && text.ends_with(")/") =>
        {
            tape.push_hinted(key, TokenValue::Text(text), TypeHint::Timestamp);
        }
        scalar => tape.push_hinted(key, scalar, hint),
    }
    Ok(())
}

#[inline(never)]
fn copy_nested<'a>(
    arena: &'a Bump,
    tape: &mut Tape<'a>,
    key: &'a str,
    node: Node<'a>,
    type_name: &str,
    hint: TypeHint,
) -> Result<()> {
    // A nested delta is copied as it is. Only the control information of its items names them, and tells the removed
    // ones from the added ones.
    if is_nested_delta(key) {
        tape.copy(key, node);
        return refuse_next_links_within(node);
    }
    let metadata = node.at("__metadata");
    let own_type = metadata
        .at("type")
        .text()
        .or_else(|| control(node, "type")?.text());
    let is_entity = metadata.get("uri").is_some() || control(node, "id").is_some();
    match only_data(node).map(|member| (member.key(), member)) {
        // A navigation property that was not expanded gives no column.
        Some(("__deferred", _)) => {}
        Some(("results", items)) if items.is_array() && !is_entity => {
            node.children().try_for_each(refuse_next_link)?;
            copy_value(arena, tape, key, items, own_type.unwrap_or(type_name))?;
        }
        _ if node.is_array() => {
            let opened = tape.open(key, TokenValue::Array, hint);
            let item_type = edm::collection_item(type_name).unwrap_or_default();
            node.children()
                .try_for_each(|item| copy_value(arena, tape, "", item, item_type))?;
            tape.close(opened);
        }
        _ => {
            let hint = match own_type.map_or(hint, edm::hint) {
                TypeHint::None if !is_entity && (own_type.is_some() || !type_name.is_empty()) => {
                    TypeHint::Record
                }
                TypeHint::None | TypeHint::Array => TypeHint::None,
                spatial_or_untyped => spatial_or_untyped,
            };
            copy_object(arena, tape, key, node, hint)?;
        }
    }
    Ok(())
}
