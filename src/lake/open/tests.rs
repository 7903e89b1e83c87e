//! Tests of the bytes that a sealed batch gives to its upload.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};

use crate::lake::{Lake, LayoutSettings, Settings};
use crate::normalize::EncodedRow;
use crate::table::{Basis, Field, Record, Schema, Table, Type};

#[tokio::test]
async fn a_header_larger_than_a_chunk_is_written_once() {
    const COLUMNS: usize = 4_000;
    let field = |number| Field::new(format!("c{number:060}"), Type::Long, Basis::Declared);
    let schema = Schema {
        record: Record {
            name: "t".into(),
            fields: (0..COLUMNS).map(field).collect(),
            ..Record::default()
        },
        file_header: BTreeMap::new(),
    };
    let table = Arc::new(Table::new("t".into(), schema));
    let directory = tempfile::tempdir().unwrap();
    let lake = Lake::open(&Settings::new(directory.path().to_str().unwrap())).unwrap();
    let tables = lake.tables(None, LayoutSettings::default());
    tables.grow(None, &table).await.unwrap();

    let mut open = tables.open_batch();
    let nulls = EncodedRow {
        table: &table,
        bytes: &[0; COLUMNS],
        time: 0,
    };
    open.append_rows(|| std::iter::once(nulls)).unwrap();
    let batch = open.seal(0, BTreeMap::new()).unwrap();
    let chunks = (batch.change.files[0].content)().chunks;
    let chunks: Vec<_> = chunks.take(10).try_collect().await.unwrap();

    let file = chunks.concat();
    assert!(file.len() > 256 << 10);
    let rows = apache_avro::Reader::new(file.as_slice()).unwrap();
    assert_eq!(rows.map(Result::unwrap).count(), 1);
}
