//! What it takes to read Avro blocks of an earlier version of a table, without holding that version.
//!
//! A source that adds a column with each message makes as many versions as columns. So each field is stored once, and
//! a version is a few runs of stored fields.

use std::io::{BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{BlockEncoder, Body, Codec, avro_header};
use crate::avro::container::Container;
use crate::table::{Field, Record, Schema, Upgrade};

#[derive(Clone, Default)]
pub struct FieldStore(Arc<Mutex<StoredFields>>);

#[derive(Default)]
struct StoredFields {
    fields: Vec<Field>,
    places_by_name: HashMap<String, Vec<usize>>,
}

pub struct PastVersion {
    store: FieldStore,
    runs: Vec<Range<usize>>,
    codec: Codec,
    sync: [u8; 16],
}

impl FieldStore {
    /// For the blocks that `encoder` makes of rows of `schema`. `None` if they are JSON.
    pub fn remember(&self, schema: &Schema, encoder: &BlockEncoder) -> Option<PastVersion> {
        let Body::Avro { sync } = encoder.body else {
            return None;
        };
        let (mut stored, mut runs) = (self.0.lock(), Vec::<Range<usize>>::new());
        for field in schema.fields() {
            let place = stored.place_of(field);
            match runs.last_mut() {
                Some(run) if run.end == place => run.end += 1,
                _ => runs.push(place..place + 1),
            }
        }
        Some(PastVersion {
            store: self.clone(),
            runs,
            codec: encoder.codec,
            sync,
        })
    }
}

impl StoredFields {
    fn place_of(&mut self, field: &Field) -> usize {
        let places = self.places_by_name.entry(field.name.clone()).or_default();
        places
            .iter()
            .copied()
            .rfind(|&place| self.fields[place] == *field)
            .unwrap_or_else(|| {
                places.push(self.fields.len());
                self.fields.push(field.clone());
                self.fields.len() - 1
            })
    }
}

impl PastVersion {
    /// Gives `take` the rows of each of `blocks` as the later version `to` has them, and their count.
    pub fn upgrade(
        &self,
        blocks: impl Read,
        to: &Schema,
        mut take: impl FnMut(&[u8], usize) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let from = self.schema(&to.record.name);
        let (upgrade, header) = (
            Upgrade::new(&from, to)?,
            avro_header(&from, self.codec, &self.sync),
        );
        let (mut container, mut rows) = (
            Container::open(BufReader::new(header.chain(blocks)))?,
            Vec::new(),
        );
        while let Some(mut block) = container.next_block()? {
            let count = block.count;
            rows.clear();
            upgrade.apply(block.datums()?, count, &mut rows)?;
            take(&rows, count)?;
        }
        Ok(())
    }

    fn schema(&self, name: &str) -> Schema {
        let stored = self.store.0.lock();
        let fields = self
            .runs
            .iter()
            .flat_map(|run| &stored.fields[run.clone()])
            .cloned()
            .collect();
        Schema {
            record: Record {
                name: name.to_owned(),
                fields,
                ..Record::default()
            },
            file_header: Default::default(),
        }
    }
}
