//! Key columns that only the Kafka key has. Debezium's router names the shard there, since each shard counts its own
//! ids. Its MongoDB connector calls `_id` `id` there, and leaves it out of a flattened delete.

use std::cell::Cell;

use super::debezium::{mongodb, yugabyte};
use super::shapes::{Derivation, DerivedShapes};
use crate::normalize::Result;
use crate::normalize::change::{KeyNames, MessageContext, OldValues, Op, RowChange};
use crate::normalize::decoder::TypedDocument;
use crate::normalize::plan::RowBuilder;
use crate::normalize::source_type::SourceType;
use crate::normalize::syntax::Node;

/// The router's field starts with this, unless `key.field.name` is set.
pub const ROUTER_PREFIX: &str = "__dbz__";

/// A Kafka key, with its members under the names of their columns.
#[derive(Clone)]
pub struct Key<'a> {
    pub root: Node<'a>,
    pub source_type: SourceType,
}

/// How the members of a key name columns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyStyle {
    Columns,
    MongoDb,
    /// A row without its envelope may be a MongoDB document, or anyone's record.
    Unknown,
}

#[derive(Default)]
pub struct KafkaKeys {
    pub shapes: DerivedShapes,
    /// A bit for each length, modulo 128, of a key that added nothing to its row. Nearly all topics have only such
    /// keys, which this saves reading. A new member would change the length.
    redundant_lengths: Cell<u128>,
    /// Some key has added to its row, so each is read.
    have_added: Cell<bool>,
}

impl KafkaKeys {
    pub fn key<'a>(
        &self,
        context: &MessageContext<'a>,
        document: TypedDocument<'a, '_>,
    ) -> Key<'a> {
        if !yugabyte::has_cells(document.root) {
            return Key {
                root: document.root,
                source_type: document.source_type.clone(),
            };
        }
        Key {
            root: yugabyte::values(context.arena, document.root, Op::Insert),
            source_type: yugabyte::source_type(document.source_type, &self.shapes),
        }
    }

    /// The Kafka key, if it is an object.
    pub fn read<'a>(&self, context: &MessageContext<'a>) -> Result<Option<Key<'a>>> {
        let mut key = None;
        context.key_if_readable(&mut |document| {
            key = document
                .root
                .as_object()
                .map(|_| self.key(context, document));
            Ok(())
        })?;
        Ok(key)
    }

    /// Emits `change` with the key columns that its row lacks.
    #[inline]
    pub fn emit<'a>(
        &self,
        context: &MessageContext<'a>,
        change: RowChange<'a, '_>,
        style: KeyStyle,
        builder: &mut RowBuilder,
    ) -> Result<()> {
        let Some(bytes) = context.message.key else {
            return builder.emit(context, change);
        };
        let length = 1 << (bytes.len() % 128);
        if self.redundant_lengths.get() & length != 0
            && !self.have_added.get()
            && change.op != Op::Delete
        {
            return builder.emit(context, change);
        }
        self.complete(context, change, style, builder)?;
        self.redundant_lengths.update(|lengths| lengths | length);
        Ok(())
    }

    fn complete<'a>(
        &self,
        context: &MessageContext<'a>,
        mut change: RowChange<'a, '_>,
        style: KeyStyle,
        builder: &mut RowBuilder,
    ) -> Result<()> {
        let (arena, row) = (context.arena, change.image);
        let Some(mut key) = self.read(context)?.filter(|_| row.as_object().is_some()) else {
            return builder.emit(context, change);
        };
        let is_flattened_document =
            style == KeyStyle::Unknown && is_flattened_document(context, &change, &key, builder)?;
        let is_mongodb = is_flattened_document || style == KeyStyle::MongoDb;
        if is_mongodb {
            key = mongodb::key(arena, &key, is_flattened_document, &self.shapes);
        }
        if is_flattened_document {
            change.is_whole = change.op != Op::Delete;
            self.have_added.set(true);
        }
        let is_routed = key
            .root
            .children()
            .any(|member| member.key().starts_with(ROUTER_PREFIX));
        if is_mongodb || is_routed {
            change.key = KeyNames::Members(key.root);
        }
        let lacking = || key.root.children().filter(|member| !has(row, member.key()));
        // Anyone may have chosen a record's key, and one that shares no member with it need not be its identity.
        let is_unrelated = style == KeyStyle::Unknown
            && !is_mongodb
            && lacking().count() == key.root.children().count();
        if lacking().next().is_none() || is_unrelated {
            return builder.emit(context, change);
        }
        self.have_added.set(true);
        // They stand first, so that a column that the source adds later is still the last.
        let completed = |image: Node<'a>| {
            let lacking = lacking().filter(|member| !has(image, member.key()));
            Node::object(
                arena,
                lacking
                    .chain(image.children())
                    .map(|member| (member.key(), member)),
            )
        };
        if let OldValues::Row(before) = change.before
            && before.as_object().is_some()
        {
            change.before = OldValues::Row(completed(before));
        }
        let source_type = self.with_key_columns(change.source_type, &key.source_type);
        builder.emit(
            context,
            RowChange {
                image: completed(row),
                source_type: &source_type,
                ..change
            },
        )
    }

    fn with_key_columns(&self, row: &SourceType, key: &SourceType) -> SourceType {
        let Some((row, key)) = row.as_struct().zip(key.as_struct()) else {
            return row.clone();
        };
        self.shapes.get(
            Derivation::WithKeyColumns {
                row: row.id,
                key: key.id,
            },
            || {
                let is_declared = |name: &str| {
                    row.members
                        .iter()
                        .any(|(known, _)| known.eq_ignore_ascii_case(name))
                };
                key.members
                    .iter()
                    .filter(|(name, _)| !is_declared(name))
                    .chain(&row.members)
                    .cloned()
                    .collect()
            },
        )
    }
}

pub fn has(image: Node<'_>, name: &str) -> bool {
    image
        .children()
        .any(|member| member.key().eq_ignore_ascii_case(name))
}

/// Whether the key's `id` is the row's `_id`, as `ExtractNewDocumentState` leaves them.
fn is_flattened_document<'a>(
    context: &MessageContext<'a>,
    change: &RowChange<'a, '_>,
    key: &Key<'a>,
    builder: &mut RowBuilder,
) -> Result<bool> {
    let Some(id) = key.root.get("id") else {
        return Ok(false);
    };
    let holds_id = |name| change.image.get(name).map(|column| column.same_value(id));
    match (holds_id("_id"), holds_id("id")) {
        (Some(true), None | Some(false)) => Ok(true),
        // The row alone does not tell: it has the id twice, or it is a delete that has no document.
        (Some(true), Some(true)) => Ok(!builder.key_of(context, &change.table)?.contains(&"id")),
        (None, None) if change.op == Op::Delete => Ok(mongodb::has_marks(change.image)
            || builder.key_of(context, &change.table)?.contains(&"_id")),
        _ => Ok(false),
    }
}
