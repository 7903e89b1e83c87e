//! Kafka Connect's `{"schema": .., "payload": ..}`. The schema is most of each message and is always the same, so all
//! that stands around the payload is remembered and then only compared.

use foldhash::HashMap;

use super::declare;
use super::source_type::{SourceType, ZoneRule};
use super::syntax::{Node, TokenValue, member_range};

/// Enough for a topic that carries hundreds of tables; past it one is forgotten for each that is new.
const MOST: usize = 1_024;

/// The latest used comes first.
#[derive(Default)]
pub struct Wrappers(Vec<Wrapper>);

struct Wrapper {
    before: Box<[u8]>,
    after: Box<[u8]>,
    source_type: SourceType,
}

impl Wrappers {
    /// What stands in the payload's place, if `bytes` begin and end as a known wrapper does.
    #[inline]
    pub fn recognise<'a>(&mut self, bytes: &'a [u8]) -> Option<(&'a [u8], SourceType)> {
        let bytes = bytes
            .strip_suffix(b"\r\n")
            .or(bytes.strip_suffix(b"\n"))
            .unwrap_or(bytes);
        let inside = |wrapper: &Wrapper| {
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

    /// The payload if `root`, which was read from `text`, is a wrapper; else `root` itself.
    #[inline]
    pub fn unwrap<'a>(
        &mut self,
        root: Node<'a>,
        text: &str,
        zone_rule: ZoneRule,
    ) -> (Node<'a>, SourceType) {
        match parts(root) {
            Some((schema, payload)) if schema.is_null() => (payload, SourceType::Untyped),
            Some((schema, payload)) => (payload, self.remember(schema, text, zone_rule)),
            None => (root, SourceType::Untyped),
        }
    }

    fn remember(&mut self, schema: Node<'_>, text: &str, zone_rule: ZoneRule) -> SourceType {
        let Some(payload) = member_range(text, "payload") else {
            return declare::connect::source_type(schema, zone_rule);
        };
        let (before, after) = (
            &text.as_bytes()[..payload.start],
            &text.as_bytes()[payload.end..],
        );
        if let Some(known) = self
            .0
            .iter()
            .find(|known| (&*known.before, &*known.after) == (before, after))
        {
            return known.source_type.clone();
        }
        let source_type = declare::connect::source_type(schema, zone_rule);
        self.0.truncate(MOST - 1);
        self.0.insert(
            0,
            Wrapper {
                before: before.into(),
                after: after.into(),
                source_type: source_type.clone(),
            },
        );
        source_type
    }
}

/// The schemas of wrappers that stand inside a message, where the text around them is never the same twice.
#[derive(Default)]
pub struct InnerWrappers {
    known: HashMap<Box<[u8]>, SourceType>,
    spelling: Vec<u8>,
}

impl InnerWrappers {
    /// The payload and its encoding, if `node` is a wrapper.
    pub fn unwrap<'a>(
        &mut self,
        node: Node<'a>,
        zone_rule: ZoneRule,
    ) -> Option<(Node<'a>, SourceType)> {
        let (schema, payload) = parts(node)?;
        self.spelling.clear();
        spell(schema, &mut self.spelling);
        if let Some(known) = self.known.get(&self.spelling[..]) {
            return Some((payload, known.clone()));
        }
        if self.known.len() >= MOST {
            self.known.clear();
        }
        let source_type = declare::connect::source_type(schema, zone_rule);
        self.known
            .insert(self.spelling[..].into(), source_type.clone());
        Some((payload, source_type))
    }
}

/// The schema and the payload, if `node` is a wrapper.
#[inline]
fn parts(node: Node<'_>) -> Option<(Node<'_>, Node<'_>)> {
    pair(node, ("schema", "payload"))
        .filter(|(schema, _)| schema.is_null() || schema.get("type").is_some())
}

/// The members of these names, if `node` has just those two, in either order.
#[inline]
pub fn pair<'a>(node: Node<'a>, names: (&str, &str)) -> Option<(Node<'a>, Node<'a>)> {
    let mut members = node.children();
    match (members.next(), members.next(), members.next()) {
        (Some(one), Some(other), None) | (Some(other), Some(one), None)
            if (one.key(), other.key()) == names =>
        {
            Some((one, other))
        }
        _ => None,
    }
}

/// Appends bytes that only an equal value gives. No text holds the two that end a part and a value.
fn spell(node: Node<'_>, out: &mut Vec<u8>) {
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
    node.children().for_each(|child| spell(child, out));
    out.push(0xfe);
}
