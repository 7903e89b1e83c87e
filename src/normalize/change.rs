//! A change to one row, as envelopes hand it to the row builder: what changed, in which table, and when.
//!
//! Its values are still those of the message. Nothing has been converted to a column's type yet.

use super::coerce::ValueDialect;
use super::context::MessageContext;

use super::Result;
use super::source_type::SourceType;
use super::syntax::{Node, WriterSchema};

/// What a change does to its row. Its name is the value of `meta_op`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Op {
    Snapshot,
    Insert,
    Update,
    Upsert,
    Delete,
    Truncate,
}

/// One change to one row, or the truncation of a table. It is the same for every producer and every syntax.
#[derive(Clone, Copy)]
pub(crate) struct RowChange<'a, 'e> {
    pub op: Op,
    pub table: SourceTable<'a>,
    /// The new row, or the deleted one.
    pub image: Node<'a>,
    pub before: OldValues<'a>,
    /// The types that the source declares for the members of `image`.
    pub source_type: &'e SourceType,
    pub dialect: &'static ValueDialect,
    pub key: KeyNames<'a>,
    /// When the change happened in the source, in epoch milliseconds.
    pub time: Option<i64>,
    /// When the producer says that it sent the change, in epoch microseconds.
    pub sent: Option<i64>,
    /// Whether this is the first row of a snapshot that is taken in one go, rather than incrementally.
    pub starts_snapshot: bool,
    /// Whether declared defaults can be taken at their word. Some producers declare a zero in place of a default that
    /// the database computes.
    pub has_literal_defaults: bool,
    /// The change's place in the source's log, as text that sorts in the log's order.
    pub position: Option<&'a str>,
    /// Whether `image` is a whole document. If so, a member that it lacks is null rather than unsent.
    pub is_whole: bool,
    /// The schema of the Avro file that the row came from.
    pub file_schema: Option<&'e WriterSchema>,
    /// Where the row first came from, if lakefeed itself wrote it earlier.
    pub origin: Option<RowOrigin<'a>>,
}

/// The old values of an update.
#[derive(Clone, Copy)]
pub(crate) enum OldValues<'a> {
    /// As much of the old row as was sent, or null if nothing was.
    Row(Node<'a>),
    /// Only the columns that changed.
    Changed(Node<'a>),
}

/// The table that a change belongs to, as the source names it. A part that the source does not name is empty.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SourceTable<'a> {
    /// Tells apart tables of one name on different servers. It is not part of the table's name in the lake.
    pub server: &'a str,
    pub database: &'a str,
    pub schema: &'a str,
    pub table: &'a str,
    pub role: TableRole,
}

/// What kind of name a [`SourceTable`] holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum TableRole {
    #[default]
    Table,
    /// An OData entity set. Not every payload names it, so by default the topic names the table.
    EntitySet,
    /// An OData entity set other than that of the page. Its entities never go to the page's table.
    ForeignSet,
    /// A table whose name in the lake is known already, and is in `table`.
    Known,
}

/// Where to find the names of a table's key columns. They are seldom needed, so they are not listed for each change.
#[derive(Clone, Copy)]
pub(crate) enum KeyNames<'a> {
    Unknown,
    Names(&'a [String]),
    /// An array of names.
    Listed(Node<'a>),
    /// The members of an object.
    Members(Node<'a>),
    /// The members of the Kafka key, which is read only when needed.
    KafkaKey,
    /// The members of a Kafka key that need not be the row's identity. They count only until the table has a key.
    PerhapsKafkaKey,
}

/// The meta columns of a row that lakefeed wrote earlier. They are kept when that row is converted again.
#[derive(Clone, Copy)]
pub(crate) struct RowOrigin<'a> {
    pub topic: Option<&'a str>,
    pub partition: Option<i64>,
    pub offset: Option<i64>,
    pub row: Option<i64>,
    pub order: Option<i64>,
}

impl Op {
    #[inline]
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub const fn removes(self) -> bool {
        matches!(self, Self::Delete | Self::Truncate)
    }
}

impl<'a, 'e> RowChange<'a, 'e> {
    /// Makes a change of which nothing is known but these three things.
    #[inline]
    pub(crate) fn new(op: Op, image: Node<'a>, source_type: &'e SourceType) -> Self {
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

impl KeyNames<'_> {
    /// Lists the names, and reads the Kafka key for them if it must.
    pub(crate) fn resolve(self, context: &MessageContext<'_>) -> Result<Vec<String>> {
        let mut names = Vec::new();
        let name_of = |member: Node<'_>| member.key().to_owned();
        match self {
            Self::Unknown => {}
            Self::Names(known) => names.extend_from_slice(known),
            Self::Listed(list) => {
                names.extend(list.children().filter_map(Node::text).map(str::to_owned));
            }
            Self::Members(object) => names.extend(object.children().map(name_of)),
            Self::KafkaKey | Self::PerhapsKafkaKey => {
                context.visit_key_if_readable(&mut |key| {
                    names.extend(context.key_columns(key.root).children().map(name_of));
                    Ok(())
                })?
            }
        }
        Ok(names)
    }
}
