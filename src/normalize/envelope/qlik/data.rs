//! Reads the operation, the table and the headers of Qlik's data messages.

use bumpalo::Bump;

use super::metadata::TableDescription;
use super::sections::Sections;
use crate::normalize::change::{KeyNames, OldValues, Op, RowChange, SourceTable};
use crate::normalize::coerce::{ValueDialect, decode_hex};
use crate::normalize::envelope::timestamps::millis_from_text;
use crate::normalize::envelope::{not_from, unknown_operation};
use crate::normalize::source_type::BytesEncoding;
use crate::normalize::syntax::{Node, TokenValue};
use crate::normalize::{Reason, Result};

static DIALECT: ValueDialect = ValueDialect {
    bytes: BytesEncoding::Hex,
    ..ValueDialect::PLAIN
};

/// Returns the operation and its row. A delete may have its row in either section.
#[inline]
pub(crate) fn operation_and_image<'a>(sections: &Sections<'a>) -> Result<(Op, Node<'a>)> {
    let Sections {
        headers,
        data,
        before,
    } = *sections;
    let op = match headers.at("operation").text() {
        Some("INSERT") => Op::Insert,
        Some("UPDATE") => Op::Update,
        Some("DELETE") => Op::Delete,
        Some("REFRESH") => Op::Snapshot,
        Some(_) => return Err(unknown_operation("operation")),
        None => return Err(not_from("Qlik", "`headers.operation`")),
    };
    if op == Op::Delete && data.children().all(Node::is_null) && !before.is_null() {
        return Ok((op, before));
    }
    Ok((op, data))
}

/// The table of `description` if there is one, and otherwise the table that the message names.
#[inline]
pub(crate) fn table<'a>(
    message: Node<'a>,
    description: Option<&'a TableDescription>,
) -> SourceTable<'a> {
    let mut table = SourceTable::default();
    if let Some(description) = description {
        table.schema = &description.schema;
        table.table = &description.table;
    } else if message.get("data").is_some() {
        // Without `data` the columns are flattened into the message, and these two names could be columns.
        table.schema = message.at("schema").text().unwrap_or_default();
        table.table = message.at("table").text().unwrap_or_default();
    }
    table
}

/// Completes `change` with its time, its position and its key, and marks the columns that were not sent.
///
/// Qlik writes null for such a column, and clears its bit in `columnMask`.
#[inline]
pub(crate) fn with_headers<'a, 'e>(
    arena: &'a Bump,
    change: RowChange<'a, 'e>,
    sections: &Sections<'a>,
    description: Option<&'a TableDescription>,
) -> Result<RowChange<'a, 'e>> {
    let headers = sections.headers;
    let mask = match headers.at("columnMask").value() {
        TokenValue::Bytes(mask) => mask,
        TokenValue::Text(digits) => decode_hex(arena, digits)
            .ok_or_else(|| Reason::Envelope.because("`columnMask` is not hexadecimal"))?,
        _ => &[],
    };
    let is_unsent = |index: usize, name: &str| {
        let bit = description
            .and_then(|known| known.bits.get(name).copied())
            .unwrap_or(index);
        mask.get(bit / 8)
            .is_none_or(|byte| byte >> (bit % 8) & 1 == 0)
    };
    let masked = |image: Node<'a>| {
        image.amend(arena, |index, member| {
            (member.is_null() && !mask.is_empty() && is_unsent(index, member.key()))
                .then_some(Node::UNSENT)
        })
    };
    Ok(RowChange {
        image: masked(change.image),
        before: OldValues::Row(masked(sections.before)),
        dialect: &DIALECT,
        key: match description {
            Some(description) => KeyNames::Names(&description.key),
            None => KeyNames::PerhapsKafkaKey,
        },
        time: millis_from_text(headers.at("timestamp").text(), "timestamp", None)?,
        position: headers.at("changeSequence").text(),
        ..change
    })
}
