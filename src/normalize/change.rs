//! The seam between envelopes and tables: what changed, in which table, and when. Nothing here is converted yet.

use bumpalo::Bump;

use super::coerce::ValueDialect;
use super::decoder::{Decoder, DocumentVisitor, MessagePayload};
use super::framing::Framing;
use super::limits::Allowance;
use super::source_type::SourceType;
use super::syntax::{Node, WriterSchema};
use super::{InputKind, Message, MessagePart, NormalizeError, Result, Rules};

/// What stays the same while one message is read.
#[derive(Clone, Copy)]
pub struct MessageContext<'a> {
    pub rules: &'a Rules,
    pub arena: &'a Bump,
    pub decoder: &'a Decoder,
    pub message: &'a Message<'a>,
    pub allowance: &'a Allowance,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Snapshot,
    Insert,
    Update,
    Upsert,
    Delete,
    Truncate,
}

#[derive(Clone, Copy)]
pub struct RowChange<'a, 'e> {
    pub op: Op,
    pub table: SourceTable<'a>,
    /// The new row, or the deleted one.
    pub image: Node<'a>,
    pub before: OldValues<'a>,
    /// What the source declares of the image's members.
    pub source_type: &'e SourceType,
    pub dialect: &'static ValueDialect,
    pub key: KeyNames<'a>,
    pub time: Option<i64>,
    /// When the producer sent it, by the producer's own word, in epoch microseconds.
    pub sent: Option<i64>,
    /// It is the first row of a snapshot that was not taken bit by bit.
    pub starts_snapshot: bool,
    /// The producer declares no zero in place of a default that the database computes.
    pub has_literal_defaults: bool,
    pub position: Option<&'a str>,
    /// The image is a whole document, so that a member it lacks is null.
    pub is_whole: bool,
    pub file_schema: Option<&'e WriterSchema>,
    /// Where a row that lakefeed wrote earlier first came from.
    pub origin: Option<RowOrigin<'a>>,
}

/// The old values of an update.
#[derive(Clone, Copy)]
pub enum OldValues<'a> {
    /// As much of the old row as was sent; null if none.
    Row(Node<'a>),
    /// Only the columns that changed.
    Changed(Node<'a>),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SourceTable<'a> {
    /// Tells apart tables of one name on different servers; not part of the name.
    pub server: &'a str,
    pub database: &'a str,
    pub schema: &'a str,
    pub table: &'a str,
    pub role: TableRole,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TableRole {
    #[default]
    Table,
    /// An OData entity set. Not every payload names it, so by default the topic names the table.
    EntitySet,
    /// Another entity set than that of the page: it never shares the page's table.
    ForeignSet,
    /// `table` is the name in the lake already.
    Known,
}

#[derive(Clone, Copy)]
pub enum KeyNames<'a> {
    Unknown,
    Names(&'a [String]),
    /// An array of names.
    Listed(Node<'a>),
    /// The members of an object.
    Members(Node<'a>),
    /// The members of the Kafka key, which is read only when needed.
    KafkaKey,
    /// The same, for a key that anyone may have chosen: it counts only until the table has one.
    PerhapsKafkaKey,
}

#[derive(Clone, Copy)]
pub struct RowOrigin<'a> {
    pub topic: Option<&'a str>,
    pub partition: Option<i64>,
    pub offset: Option<i64>,
    pub row: Option<i64>,
    pub order: Option<i64>,
}

impl Op {
    pub const ALL: [Self; 6] = [
        Self::Snapshot,
        Self::Insert,
        Self::Update,
        Self::Upsert,
        Self::Delete,
        Self::Truncate,
    ];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Snapshot => "snapshot",
            Self::Insert => "insert",
            Self::Update => "update",
            Self::Upsert => "upsert",
            Self::Delete => "delete",
            Self::Truncate => "truncate",
        }
    }

    pub const fn removes(self) -> bool {
        matches!(self, Self::Delete | Self::Truncate)
    }
}

impl<'a, 'e> RowChange<'a, 'e> {
    /// A change of which nothing else is known.
    #[inline]
    pub fn new(op: Op, image: Node<'a>, source_type: &'e SourceType) -> Self {
        Self {
            op,
            table: SourceTable::default(),
            image,
            before: OldValues::Row(Node::NULL),
            source_type,
            dialect: &PLAIN,
            key: KeyNames::Unknown,
            time: None,
            sent: None,
            starts_snapshot: false,
            has_literal_defaults: false,
            position: None,
            is_whole: false,
            file_schema: None,
            origin: None,
        }
    }
}

static PLAIN: ValueDialect = ValueDialect::PLAIN;

impl<'a> MessageContext<'a> {
    /// Calls `each` with the Kafka key, if there is one.
    pub fn key(&self, each: DocumentVisitor<'a, '_>) -> Result<()> {
        let Some(key) = self.message.key else {
            return Ok(());
        };
        self.decoder
            .documents(self.arena, self.payload(MessagePart::Key, key)?, each)
    }

    /// `bytes` are that part of the message.
    #[inline]
    pub fn payload(&self, part: MessagePart, bytes: &'a [u8]) -> Result<MessagePayload<'a>> {
        Ok(MessagePayload {
            bytes,
            framing: Framing::of(self.message, part, bytes)?,
            part,
            topic: self.message.topic,
        })
    }

    /// As `key`, for a caller that can do without one. Keys are often plain text or binary numbers, which name nothing.
    pub fn key_if_readable(&self, each: DocumentVisitor<'a, '_>) -> Result<()> {
        let has_schema = |part, bytes: Option<&'a [u8]>| {
            bytes.map(|bytes| {
                matches!(
                    Framing::of(self.message, part, bytes),
                    Ok(Framing::Registered(..))
                )
            })
        };
        // A binary number may look like a schema's id. Beside a value that has none, only Debezium's key can be one.
        if self.rules.input != InputKind::Debezium
            && (
                has_schema(MessagePart::Key, self.message.key),
                has_schema(MessagePart::Value, self.message.value),
            ) == (Some(true), Some(false))
        {
            return Ok(());
        }
        match self.key(each) {
            Err(stop) if matches!(*stop, NormalizeError::Need(_)) => Err(stop),
            _ => Ok(()),
        }
    }

    /// The key columns in a Kafka key, without what Maxwell and SAP add to them.
    pub fn key_columns(&self, key: Node<'a>) -> Node<'a> {
        let column = |member: Node<'a>| match (member.key(), self.rules.input) {
            (name, InputKind::Maxwell) => Some((name.strip_prefix("pk.")?, member)),
            (name, InputKind::OData) if super::envelope::is_change_marker(name) => None,
            (name, _) => Some((name, member)),
        };
        Node::object(
            self.arena,
            key.as_object()
                .unwrap_or(Node::NULL)
                .children()
                .filter_map(column),
        )
    }
}

impl KeyNames<'_> {
    pub fn resolve(self, context: &MessageContext<'_>) -> Result<Vec<String>> {
        let mut names = Vec::new();
        match self {
            Self::Unknown => {}
            Self::Names(known) => names.extend_from_slice(known),
            Self::Listed(list) => {
                names.extend(list.children().filter_map(Node::text).map(str::to_owned))
            }
            Self::Members(object) => {
                names.extend(object.children().map(|member| member.key().to_owned()))
            }
            Self::KafkaKey | Self::PerhapsKafkaKey => context.key_if_readable(&mut |key| {
                names.extend(
                    context
                        .key_columns(key.root)
                        .children()
                        .map(|member| member.key().to_owned()),
                );
                Ok(())
            })?,
        }
        Ok(names)
    }
}
