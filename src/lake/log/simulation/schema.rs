//! The scenario in which several writers each add a column to one table. The published schema must keep them all.

use std::sync::Arc;
use std::time::Duration;

use super::process::supervise;
use super::topic::retry;
use super::world::World;
use crate::lake::{Lake, LayoutSettings};
use crate::normalize::Fact;
use crate::table::{Basis, Field, Record, Schema, Table, Type};

const COLUMNS: [&str; 3] = ["first", "second", "third"];

pub(crate) async fn run(world: World) {
    let writer = |column| supervise(world.clone(), move |world, lake| add(world, lake, column));
    futures::future::join_all(COLUMNS.map(writer)).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    for column in COLUMNS {
        expect_published(&world, column);
    }
}

async fn add(world: World, lake: Lake, column: &str) {
    let tables = lake.tables(None, LayoutSettings::default());
    let mut fact = retry(&world, async || tables.table("s").await).await;
    loop {
        let from = if let Fact::Table(table) = fact {
            Some(table)
        } else {
            None
        };
        let mut to = from.as_deref().cloned().unwrap_or_else(empty_table);
        if to.schema.record.position(column).is_some() {
            // From here on, a writer commits files that have the column.
            return expect_published(&world, column);
        }
        to.schema
            .record
            .fields
            .push(Field::new(column, Type::Long, Basis::Declared));
        let to = Arc::new(to);
        fact = retry(&world, async || tables.grow(from.as_ref(), &to).await).await;
    }
}

fn empty_table() -> Table {
    let schema = Schema {
        record: Record {
            name: "s".into(),
            ..Record::default()
        },
        file_header: Default::default(),
    };
    Table::new("s".into(), schema)
}

fn expect_published(world: &World, column: &str) {
    let schema = world.state().disk.read("/lake/s.avsc").unwrap_or_default();
    world.check(String::from_utf8_lossy(&schema).contains(column), || {
        format!("the published schema lacks {column}")
    });
}
