//! Upgrades Avro blocks of an earlier version of a table, without holding on to that version.
//!
//! An Avro file has one schema, so the blocks that were encoded before its table grew must be encoded again. A source
//! that adds a column with each message makes as many versions as columns, and to keep them all would take memory
//! that is quadratic in the columns. So each field is stored once, and a version is a few runs of stored fields.

use std::collections::BTreeMap;
use std::io::{BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::block_encoder::{SyncMarker, avro_header};
use super::{BlockEncoder, Codec};
use crate::avro::container::Container;
use crate::lake::reader;
use crate::table::{Field, Record, Schema, Upgrade};

/// The fields that any number of [`PastVersion`]s share. Its clones are the same store.
#[derive(Clone, Default)]
pub(crate) struct FieldStore(Arc<Mutex<StoredFields>>);

/// Every distinct field that has been seen, in the order of their arrival.
#[derive(Default)]
struct StoredFields {
    fields: Vec<Field>,
    indexes_by_name: HashMap<String, Vec<usize>>,
}

/// All that is needed to read the Avro blocks of one version of a table.
pub(crate) struct PastVersion {
    store: FieldStore,
    /// The version's fields, as ranges of those in the store.
    runs: Vec<Range<usize>>,
    codec: Codec,
    sync: SyncMarker,
}

impl FieldStore {
    /// Records how to read the blocks that `encoder` makes from rows of `schema`.
    ///
    /// Returns `None` if those blocks are JSON, which cannot be turned back into rows.
    pub(crate) fn remember(&self, schema: &Schema, encoder: &BlockEncoder) -> Option<PastVersion> {
        let sync = encoder.sync_marker()?;
        let mut stored = self.0.lock();
        let mut runs: Vec<Range<usize>> = Vec::new();
        for field in schema.fields() {
            let index = stored.find_or_add(field);
            match runs.last_mut() {
                Some(run) if run.end == index => run.end += 1,
                _ => runs.push(index..index + 1),
            }
        }
        Some(PastVersion {
            store: self.clone(),
            runs,
            codec: encoder.format().codec,
            sync,
        })
    }
}

impl StoredFields {
    fn find_or_add(&mut self, field: &Field) -> usize {
        let indexes = self.indexes_by_name.entry(field.name.clone()).or_default();
        if let Some(&index) = indexes.iter().rfind(|&&index| self.fields[index] == *field) {
            return index;
        }
        indexes.push(self.fields.len());
        self.fields.push(field.clone());
        self.fields.len() - 1
    }
}

impl PastVersion {
    /// Reads `blocks`, which are of this version. For each one, `take` is given its rows as the later schema `to` has
    /// them, and their count.
    pub(crate) fn upgrade(
        &self,
        blocks: impl Read,
        to: &Schema,
        mut take: impl FnMut(&[u8], usize) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let from = self.schema(&to.record.name);
        let upgrade = Upgrade::new(&from, to)?;
        // With a header before them, the blocks read like any Avro file.
        let header = avro_header(&from, self.codec, &self.sync);
        let container = Container::open(BufReader::new(header.chain(blocks)))?;
        let mut upgraded = Vec::new();
        reader::each_block(container, |rows, count| {
            upgraded.clear();
            upgrade.apply(rows, count, &mut upgraded)?;
            take(&upgraded, count)
        })
    }

    fn schema(&self, name: &str) -> Schema {
        let stored = self.store.0.lock();
        let fields = self.runs.iter().flat_map(|run| &stored.fields[run.clone()]);
        Schema {
            record: Record {
                name: name.to_owned(),
                fields: fields.cloned().collect(),
                ..Record::default()
            },
            file_header: BTreeMap::new(),
        }
    }
}
