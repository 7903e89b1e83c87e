//! Finds the three sections of a Qlik data message.
//!
//! Each is usually an object. A task may instead flatten a section into the message, with the section's name as a
//! prefix (`headers_operation`) or without one (`operation`).

use bumpalo::Bump;

use crate::normalize::syntax::Node;

const HEADERS: [&str; 10] = [
    "operation",
    "changeSequence",
    "timestamp",
    "streamPosition",
    "transactionId",
    "changeMask",
    "columnMask",
    "externalSchemaId",
    "transactionEventCounter",
    "transactionLastEvent",
];

/// The sections of a data message. One that is absent is null.
pub(crate) struct Sections<'a> {
    pub headers: Node<'a>,
    pub data: Node<'a>,
    pub before: Node<'a>,
}

impl<'a> Sections<'a> {
    pub(crate) fn of(arena: &'a Bump, message: Node<'a>) -> Self {
        let has_bare_headers = || {
            message.get("operation").is_some()
                && message.get("headers_operation").is_none()
                && message.get("headers").is_none()
        };
        let is_bare_header = |key: &str| HEADERS.contains(&key) && has_bare_headers();
        let is_bare_column = |key: &str| {
            !matches!(key.split('_').next(), Some("headers" | "beforeData")) && !is_bare_header(key)
        };
        Self {
            headers: section(arena, message, "headers", is_bare_header),
            data: section(arena, message, "data", is_bare_column),
            before: section(arena, message, "beforeData", |_| false),
        }
    }
}

/// Finds the section `name`. `is_bare_member` tells which members without a prefix belong to it, if it is flattened.
fn section<'a>(
    arena: &'a Bump,
    message: Node<'a>,
    name: &str,
    is_bare_member: impl Fn(&str) -> bool,
) -> Node<'a> {
    if let Some(section) = message.get(name)
        && (section.is_null() || section.as_object().is_some())
    {
        return section;
    }
    let flattened = message.children().filter_map(|member| {
        let key = member.key();
        match key
            .strip_prefix(name)
            .and_then(|rest| rest.strip_prefix('_'))
        {
            Some(unprefixed) => Some((unprefixed, member)),
            None => is_bare_member(key).then_some((key, member)),
        }
    });
    let section = Node::object(arena, flattened);
    if section.size() > 1 {
        section
    } else {
        Node::NULL
    }
}
