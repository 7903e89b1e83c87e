//! Adds to a row the key columns that only its Kafka key has.
//!
//! There are two such cases. Debezium's router, which merges shards into one topic, names the shard in the key, because
//! each shard counts its own ids. Debezium's MongoDB connector calls `_id` `id` in the key, and leaves it out of a
//! flattened delete.

use std::cell::Cell;

use super::debezium::{mongodb, yugabyte};
use super::derived_types::{Derivation, DerivedTypes};
use crate::normalize::Result;
use crate::normalize::change::{KeyNames, OldValues, Op, RowChange};
use crate::normalize::context::MessageContext;
use crate::normalize::decoder::TypedDocument;
use crate::normalize::plan::RowBuilder;
use crate::normalize::source_type::SourceType;
use crate::normalize::syntax::Node;

/// The name of the field that the router adds starts with this, unless `key.field.name` is set.
pub(crate) const ROUTER_PREFIX: &str = "__dbz__";

/// A Kafka key, with its members under the names of their columns.
#[derive(Clone)]
pub(crate) struct KafkaKey<'a> {
    pub root: Node<'a>,
    pub source_type: SourceType,
}

/// How the members of a key name columns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum KeyStyle {
    /// Each member has the name of its column.
    Columns,
    /// The member `id` is the column `_id`.
    MongoDb,
    /// It may be either. A row without its envelope can be a MongoDB document or any other record.
    Unknown,
}

/// Reads Kafka keys, and learns which of them need not be read.
#[derive(Default)]
pub(crate) struct KafkaKeyReader {
    pub derived_types: DerivedTypes,
    /// A bit for each length, modulo 128, of a key that added nothing to its row. Nearly all topics have only such
    /// keys, and further keys of those lengths are not read. A key with a new member would have another length.
    redundant_lengths: Cell<u128>,
    /// Whether any key has added a column to its row. From then on, every key is read.
    have_added: Cell<bool>,
}

impl KafkaKeyReader {
    /// Makes a key out of a decoded document. It takes YugabyteDB's values out of their cells.
    pub(crate) fn key_from<'a>(
        &self,
        context: &MessageContext<'a>,
        document: TypedDocument<'a, '_>,
    ) -> KafkaKey<'a> {
        if !yugabyte::has_cells(document.root) {
            return KafkaKey {
                root: document.root,
                source_type: document.source_type.clone(),
            };
        }
        KafkaKey {
            root: yugabyte::values(context.arena, document.root, Op::Insert),
            source_type: yugabyte::source_type(document.source_type, &self.derived_types),
        }
    }

    /// Reads the Kafka key, if it is an object.
    pub(crate) fn read<'a>(&self, context: &MessageContext<'a>) -> Result<Option<KafkaKey<'a>>> {
        let mut key = None;
        context.visit_key_if_readable(&mut |document| {
            key = document
                .root
                .as_object()
                .map(|_| self.key_from(context, document));
            Ok(())
        })?;
        Ok(key)
    }

    /// Emits `change` with the key columns that its row lacks.
    #[inline]
    pub(crate) fn emit<'a>(
        &self,
        context: &MessageContext<'a>,
        change: RowChange<'a, '_>,
        style: KeyStyle,
        builder: &mut RowBuilder,
    ) -> Result<()> {
        let Some(bytes) = context.message.key else {
            return builder.emit(context, change);
        };
        let length_bit = 1 << (bytes.len() % 128);
        if self.redundant_lengths.get() & length_bit != 0
            && !self.have_added.get()
            && change.op != Op::Delete
        {
            return builder.emit(context, change);
        }
        self.emit_with_key(context, change, style, builder)?;
        self.redundant_lengths
            .update(|lengths| lengths | length_bit);
        Ok(())
    }

    fn emit_with_key<'a>(
        &self,
        context: &MessageContext<'a>,
        mut change: RowChange<'a, '_>,
        style: KeyStyle,
        builder: &mut RowBuilder,
    ) -> Result<()> {
        let arena = context.arena;
        let row = change.image;
        let Some(mut key) = self.read(context)?.filter(|_| row.as_object().is_some()) else {
            return builder.emit(context, change);
        };
        let is_flattened_document =
            style == KeyStyle::Unknown && is_flattened_document(context, &change, &key, builder)?;
        let is_mongodb = is_flattened_document || style == KeyStyle::MongoDb;
        if is_mongodb {
            let id_form = if is_flattened_document {
                mongodb::IdForm::Plain
            } else {
                mongodb::IdForm::ExtendedJson
            };
            key = mongodb::key(arena, &key, id_form, &self.derived_types);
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
        let lacking = || {
            key.root
                .children()
                .filter(|member| !row.has_column(member.key()))
        };
        // The key of a plain record can be anything. If it shares no member with the row, it need not identify the row.
        let is_unrelated = style == KeyStyle::Unknown
            && !is_mongodb
            && lacking().count() == key.root.children().count();
        if lacking().next().is_none() || is_unrelated {
            return builder.emit(context, change);
        }
        self.have_added.set(true);
        // The key's columns come first, so that a column that the source adds later is still the last.
        let completed = |image: Node<'a>| {
            let lacking = lacking().filter(|member| !image.has_column(member.key()));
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
        self.derived_types.get(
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

/// Whether the key's `id` is the row's `_id`, as `ExtractNewDocumentState` leaves them.
fn is_flattened_document<'a>(
    context: &MessageContext<'a>,
    change: &RowChange<'a, '_>,
    key: &KafkaKey<'a>,
    builder: &mut RowBuilder,
) -> Result<bool> {
    let Some(id) = key.root.get("id") else {
        return Ok(false);
    };
    let holds_id = |name| change.image.get(name).map(|column| column.same_value(id));
    match (holds_id("_id"), holds_id("id")) {
        (Some(true), None | Some(false)) => Ok(true),
        // The row alone does not tell if it has the id twice, or is a delete without a document. The table's key does.
        (Some(true), Some(true)) => Ok(!builder.key_of(context, &change.table)?.contains(&"id")),
        (None, None) if change.op == Op::Delete => Ok(mongodb::has_added_fields(change.image)
            || builder.key_of(context, &change.table)?.contains(&"_id")),
        _ => Ok(false),
    }
}
