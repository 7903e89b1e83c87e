//! Takes the payload out of Kafka Connect's wrapper, `{"schema": .., "payload": ..}`, and reads the schema's types.
//!
//! The schema is most of each message and is nearly always the same. So the text around the payload is remembered, and
//! a later message is only compared with it.

use foldhash::HashMap;

use super::declare;
use super::source_type::{SourceType, ZoneRule};
use super::syntax::{Node, TokenValue, member_range};

/// The most wrappers that a cache holds. It is enough for a topic that carries hundreds of tables.
const MAX_WRAPPERS: usize = 1_024;

/// The wrappers that have stood around whole messages, with the most recently used first.
#[derive(Default)]
pub(crate) struct WrapperCache(Vec<KnownWrapper>);

/// The text on both sides of a payload, and the type that the schema in that text declares.
struct KnownWrapper {
    before: Box<[u8]>,
    after: Box<[u8]>,
    source_type: SourceType,
}

impl WrapperCache {
    /// Returns the text of the payload and its type, if `bytes` begin and end as a known wrapper does.
    #[inline]
    pub(crate) fn recognize<'a>(&mut self, bytes: &'a [u8]) -> Option<(&'a [u8], SourceType)> {
        let bytes = bytes
            .strip_suffix(b"\r\n")
            .or(bytes.strip_suffix(b"\n"))
            .unwrap_or(bytes);
        let inside = |wrapper: &KnownWrapper| {
            bytes
                .strip_prefix(&*wrapper.before)?
                .strip_suffix(&*wrapper.after)
        };
        let (index, payload) = self
            .0
            .iter()
            .enumerate()
            .find_map(|(index, wrapper)| Some((index, inside(wrapper)?)))?;
        self.0[..=index].rotate_right(1);
        Some((payload, self.0[0].source_type.clone()))
    }

    /// Returns the payload and its type if `root` is a wrapper, and otherwise `root` itself. `text` is what `root` was
    /// read from.
    #[inline]
    pub(crate) fn unwrap<'a>(
        &mut self,
        root: Node<'a>,
        text: &str,
        zone_rule: ZoneRule,
    ) -> (Node<'a>, SourceType) {
        match schema_and_payload(root) {
            Some((schema, payload)) if schema.is_null() => (payload, SourceType::Untyped),
            Some((schema, payload)) => (payload, self.remember(schema, text, zone_rule)),
            None => (root, SourceType::Untyped),
        }
    }

    fn remember(&mut self, schema: Node<'_>, text: &str, zone_rule: ZoneRule) -> SourceType {
        let Some(payload) = member_range(text, "payload") else {
            return declare::connect::source_type(schema, zone_rule);
        };
        let before = &text.as_bytes()[..payload.start];
        let after = &text.as_bytes()[payload.end..];
        let is_same = |known: &&KnownWrapper| *known.before == *before && *known.after == *after;
        if let Some(known) = self.0.iter().find(is_same) {
            return known.source_type.clone();
        }
        let source_type = declare::connect::source_type(schema, zone_rule);
        let wrapper = KnownWrapper {
            before: before.into(),
            after: after.into(),
            source_type: source_type.clone(),
        };
        self.0.truncate(MAX_WRAPPERS - 1);
        self.0.insert(0, wrapper);
        source_type
    }
}

/// The types of the wrappers that have stood inside a message. The text around such a payload is never the same twice,
/// so they are looked up by their parsed schema.
#[derive(Default)]
pub(crate) struct NestedWrapperCache {
    types: HashMap<Box<[u8]>, SourceType>,
    /// A buffer for the key of one lookup.
    key: Vec<u8>,
}

impl NestedWrapperCache {
    /// Returns the payload and its type, if `node` is a wrapper.
    pub(crate) fn unwrap<'a>(
        &mut self,
        node: Node<'a>,
        zone_rule: ZoneRule,
    ) -> Option<(Node<'a>, SourceType)> {
        let (schema, payload) = schema_and_payload(node)?;
        self.key.clear();
        write_cache_key(schema, &mut self.key);
        if let Some(known) = self.types.get(&self.key[..]) {
            return Some((payload, known.clone()));
        }
        if self.types.len() >= MAX_WRAPPERS {
            self.types.clear();
        }
        let source_type = declare::connect::source_type(schema, zone_rule);
        self.types.insert(self.key[..].into(), source_type.clone());
        Some((payload, source_type))
    }
}

#[inline]
fn schema_and_payload(node: Node<'_>) -> Option<(Node<'_>, Node<'_>)> {
    node.only_members("schema", "payload")
        .filter(|(schema, _)| schema.is_null() || schema.get("type").is_some())
}

/// Appends bytes that only an equal value gives. The separators 0xff and 0xfe never occur in UTF-8.
fn write_cache_key(node: Node<'_>, out: &mut Vec<u8>) {
    let value = match node.value() {
        TokenValue::Text(text) | TokenValue::Number(text) => text,
        TokenValue::Bool(true) => "true",
        TokenValue::Bool(false) => "false",
        _ => "",
    };
    for part in [node.key(), value] {
        out.extend_from_slice(part.as_bytes());
        out.push(0xff);
    }
    for child in node.children() {
        write_cache_key(child, out);
    }
    out.push(0xfe);
}
