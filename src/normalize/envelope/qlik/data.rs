//! Qlik's data messages.

use bumpalo::collections::String as ArenaString;

use super::Catalog;
use super::metadata::{Description, columns_hash};
use crate::normalize::change::{KeyNames, MessageContext, OldValues, Op, RowChange, SourceTable};
use crate::normalize::coerce::{ValueDialect, decode_hex};
use crate::normalize::envelope::{not_from, time_in, unknown_operation};
use crate::normalize::plan::RowBuilder;
use crate::normalize::source_type::{BytesEncoding, SourceType};
use crate::normalize::syntax::{Node, TokenValue};
use crate::normalize::{Reason, Result};

static DIALECT: ValueDialect = ValueDialect {
    bytes: BytesEncoding::Hex,
    ..ValueDialect::PLAIN
};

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

struct Sections<'a> {
    headers: Node<'a>,
    data: Node<'a>,
    before: Node<'a>,
}

impl Catalog {
    /// `exact` is the metadata that the message names by its id.
    pub(super) fn open_data<'a>(
        &'a self,
        context: &MessageContext<'a>,
        message: Node<'a>,
        declared: &SourceType,
        exact: Option<&'a Description>,
        builder: &mut RowBuilder,
    ) -> Result<()> {
        let Sections {
            headers,
            mut data,
            before,
        } = sections(context, message);
        let op = match headers
            .at("operation")
            .text()
            .ok_or_else(|| not_from("Qlik", "`headers.operation`"))?
        {
            "INSERT" => Op::Insert,
            "UPDATE" => Op::Update,
            "DELETE" => Op::Delete,
            "REFRESH" => Op::Snapshot,
            _ => return Err(unknown_operation("operation")),
        };
        if op == Op::Delete && data.children().all(Node::is_null) && !before.is_null() {
            data = before;
        }
        let named = |member| {
            message
                .at(member)
                .text()
                .filter(|_| message.get("data").is_some())
                .unwrap_or_default()
        };
        let (schema, table) = exact.map_or_else(
            || (named("schema"), named("table")),
            |exact| (&exact.schema, &exact.table),
        );
        let table = SourceTable {
            schema,
            table,
            ..SourceTable::default()
        };
        let description = if exact.is_some() {
            exact
        } else {
            self.latest(context, &table, data)?
        };
        // The latest metadata may be of another version than a message that has a schema of its own.
        let source_type = match (declared.member("data"), description) {
            (SourceType::Untyped, Some(description)) => &description.source_type,
            (own, _) => own,
        };
        let mask = match headers.at("columnMask").value() {
            TokenValue::Bytes(mask) => mask,
            TokenValue::Text(digits) => decode_hex(context.arena, digits)
                .ok_or_else(|| Reason::Envelope.because("`columnMask` is not hexadecimal"))?,
            _ => &[],
        };
        let masked = |image: Node<'a>| {
            image.amend(context.arena, |index, member| {
                let bit = || {
                    description
                        .and_then(|known| known.bits.get(member.key()).copied())
                        .unwrap_or(index)
                };
                let is_clear = |bit: usize| {
                    mask.get(bit / 8)
                        .is_none_or(|byte| byte >> (bit % 8) & 1 == 0)
                };
                (member.is_null() && !mask.is_empty() && is_clear(bit())).then_some(Node::UNSENT)
            })
        };
        builder.emit(
            context,
            RowChange {
                table,
                before: OldValues::Row(masked(before)),
                dialect: &DIALECT,
                key: description.map_or(KeyNames::PerhapsKafkaKey, |description| {
                    KeyNames::Names(&description.key)
                }),
                time: time_in(headers.at("timestamp").text(), "timestamp", None)?,
                position: headers.at("changeSequence").text(),
                ..RowChange::new(op, masked(data), source_type)
            },
        )
    }

    /// For a message without a schema id: by its table or its topic, which Qlik names alike, else by its columns.
    fn latest(
        &self,
        context: &MessageContext<'_>,
        table: &SourceTable<'_>,
        data: Node<'_>,
    ) -> Result<Option<&Description>> {
        let mut key = ArenaString::with_capacity_in(64, context.arena);
        let name = match (table.table, context.message.topic) {
            ("", topic) => topic.map(|topic| [topic, "", ""]),
            (name, _) => Some([table.schema, ".", name]),
        };
        if let Some(name) = name {
            key.push_str("table-");
            key.extend(name);
            key.make_ascii_lowercase();
            if let Some(description) = self.get(&key, false)? {
                return Ok(Some(description));
            }
        }
        key.clear();
        key.extend(["columns-", itoa::Buffer::new().format(columns_hash(data))]);
        self.get(&key, false)
    }
}

/// A task may flatten any section into the message, with its name as a prefix or without.
fn sections<'a>(context: &MessageContext<'a>, message: Node<'a>) -> Sections<'a> {
    let section = |name: &str, bare: &dyn Fn(&str) -> bool| {
        message
            .get(name)
            .filter(|section| section.is_null() || section.as_object().is_some())
            .unwrap_or_else(|| {
                let flattened = message.children().filter_map(|member| {
                    let prefixed = member
                        .key()
                        .strip_prefix(name)
                        .and_then(|rest| rest.strip_prefix('_'));
                    Some((
                        prefixed.or(Some(member.key()).filter(|key| bare(key)))?,
                        member,
                    ))
                });
                Some(Node::object(context.arena, flattened))
                    .filter(|section| section.size() > 1)
                    .unwrap_or(Node::NULL)
            })
    };
    let has_bare_headers = || {
        message.get("operation").is_some()
            && message.get("headers_operation").is_none()
            && message.get("headers").is_none()
    };
    let is_bare_header = |key: &str| HEADERS.contains(&key) && has_bare_headers();
    let is_bare_column = |key: &str| {
        !matches!(key.split('_').next(), Some("headers" | "beforeData")) && !is_bare_header(key)
    };
    Sections {
        headers: section("headers", &is_bare_header),
        data: section("data", &is_bare_column),
        before: section("beforeData", &|_| false),
    }
}
