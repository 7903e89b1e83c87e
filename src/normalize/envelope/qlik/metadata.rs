//! Reads Qlik's metadata messages. Only they give the column types of a table and the Avro schema of its data messages.

use std::sync::Arc;

use bumpalo::Bump;
use bumpalo::collections::String as ArenaString;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::normalize::source_type::{BytesEncoding, SourceType, TimestampType, ZoneRule};
use crate::normalize::syntax::{Node, WriterSchema};
use crate::normalize::{QlikMetadata, Reason, Result, SchemaText};
use crate::table::Unit;

/// What is kept of a metadata message. Its JSON is stored in `_state`.
#[derive(Serialize, Deserialize)]
struct StoredMetadata {
    schema: String,
    table: String,
    columns: Vec<QlikColumn>,
    data_schema: Option<String>,
}

/// One column, as a metadata message describes it.
#[derive(Serialize, Deserialize)]
struct QlikColumn {
    name: String,
    ordinal: i64,
    #[serde(rename = "type")]
    ty: String,
    precision: i64,
    scale: i64,
    key_position: i64,
}

/// One version of a table, ready for reading its data messages.
pub(crate) struct TableDescription {
    pub source: Arc<QlikMetadata>,
    pub schema: String,
    pub table: String,
    pub source_type: SourceType,
    pub key: Vec<String>,
    /// The index of each column's bit in `columnMask`.
    pub bits: HashMap<String, usize>,
    pub data_schema: Option<WriterSchema>,
}

/// Takes out of a metadata message what must be stored, with the keys by which data messages will look for it.
pub(crate) fn read(message: Node<'_>, envelope_id: Option<&str>) -> Result<QlikMetadata> {
    let text = |node: Node<'_>, member| node.at(member).text().unwrap_or_default().to_owned();
    let column = |column: Node<'_>| {
        let number = |member| column.at(member).int().unwrap_or(0);
        QlikColumn {
            name: column.key().to_owned(),
            ordinal: number("ordinal"),
            ty: text(column, "type"),
            precision: number("precision"),
            scale: number("scale"),
            key_position: number("primaryKeyPosition"),
        }
    };
    let columns = message.at("tableStructure").at("tableColumns").as_object();
    let columns = columns
        .ok_or_else(|| Reason::Envelope.because("the metadata message has no `tableColumns`"))?;
    let mut stored = StoredMetadata {
        schema: text(message.at("lineage"), "schema"),
        table: text(message.at("lineage"), "table"),
        columns: columns.children().map(column).collect(),
        data_schema: message.at("dataSchema").text().map(str::to_owned),
    };
    stored.columns.sort_by_key(|column| column.ordinal);
    let arena = Bump::new();
    let mut keys = vec![
        table_key(&arena, &[&stored.schema, ".", &stored.table]).to_owned(),
        columns_key(&arena, columns).to_owned(),
    ];
    keys.extend(
        message
            .at("schemaId")
            .text()
            .or(envelope_id)
            .map(str::to_owned),
    );
    Ok(QlikMetadata {
        keys,
        json: serde_json::to_string(&stored).unwrap_or_default(),
    })
}

/// The key for looking up metadata by a table's name, which is given in pieces.
pub(crate) fn table_key<'a>(arena: &'a Bump, name: &[&str]) -> &'a str {
    let mut key = ArenaString::with_capacity_in(64, arena);
    key.push_str("table-");
    key.extend(name.iter().copied());
    key.make_ascii_lowercase();
    key.into_bump_str()
}

/// The key for looking up metadata by the names of an object's members, in any order.
pub(crate) fn columns_key<'a>(arena: &'a Bump, object: Node<'_>) -> &'a str {
    let hash = object.children().fold(0u64, |sum, member| {
        sum.wrapping_add(xxhash_rust::xxh3::xxh3_64(member.key().as_bytes()))
    });
    let mut key = ArenaString::with_capacity_in(32, arena);
    key.extend(["columns-", itoa::Buffer::new().format(hash)]);
    key.into_bump_str()
}

impl TableDescription {
    pub(crate) fn new(source: Arc<QlikMetadata>) -> Option<Self> {
        let StoredMetadata {
            schema,
            table,
            columns,
            data_schema,
        } = serde_json::from_str(&source.json).ok()?;
        let mut key: Vec<_> = columns
            .iter()
            .filter(|column| column.key_position > 0)
            .collect();
        key.sort_by_key(|column| column.key_position);
        let bit = |column: &QlikColumn| {
            Some((
                column.name.clone(),
                usize::try_from(column.ordinal).ok()?.checked_sub(1)?,
            ))
        };
        Some(Self {
            source_type: SourceType::structure(
                columns
                    .iter()
                    .map(|column| (column.name.clone(), column.source_type()))
                    .collect(),
            ),
            key: key.into_iter().map(|column| column.name.clone()).collect(),
            bits: columns.iter().filter_map(bit).collect(),
            data_schema: data_schema.and_then(|text| {
                WriterSchema::parse(SchemaText {
                    text,
                    ..SchemaText::default()
                })
                .ok()
            }),
            source,
            schema,
            table,
        })
    }
}

impl QlikColumn {
    /// Each of these types accepts the text of JSON messages, and also the counts and bytes of Avro with logical types.
    fn source_type(&self) -> SourceType {
        match self.ty.as_str() {
            "BOOLEAN" => SourceType::Boolean,
            "INT1" | "INT2" | "INT4" | "UINT1" | "UINT2" => SourceType::Int,
            "INT8" | "UINT4" => SourceType::Long,
            "UINT8" => SourceType::decimal(20, 0),
            "REAL4" => SourceType::Float,
            "REAL8" => SourceType::Double,
            "NUMERIC" => match (u32::try_from(self.precision), i32::try_from(self.scale)) {
                (Ok(precision @ 1..), Ok(scale)) => SourceType::decimal(precision, scale),
                _ => SourceType::DIGITS,
            },
            "DATE" => SourceType::EPOCH_DAYS,
            "TIME" => SourceType::Time(Some(Unit::Millis)),
            // A scale of 0 may only mean that the endpoint did not say.
            "DATETIME" => SourceType::Timestamp(TimestampType {
                is_configured: false,
                count: Some(Unit::Micros),
                precision: (self.scale > 0).then_some(Unit::for_digits(self.scale)),
                zone_rule: ZoneRule::Wall,
            }),
            "BYTES" | "BLOB" => SourceType::Bytes(BytesEncoding::Hex),
            "STRING" | "WSTRING" | "CLOB" | "NCLOB" => SourceType::Text,
            _ => SourceType::Untyped,
        }
    }
}
