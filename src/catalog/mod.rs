//! Tells query engines about the lake's tables, views and partitions.
//!
//! `definition` reads a table from the lake, and works out what a catalog should hold for it. From that, `sql` prints
//! statements for a user to run, and `metastore` makes the same changes in a Hive metastore directly.

mod definition;
mod metastore;
mod names;
mod sql;

use serde::Deserialize;
use strum::{IntoStaticStr, VariantArray};

pub(crate) use self::metastore::thrift::{encode_call, read_reply};
pub(crate) use self::metastore::{HiveSettings, MetastoreSync, SyncScope, probe};
pub(crate) use self::sql::ddl::{DdlOptions, ddl};

/// The engine that will read the tables. Both read Avro tables, but each needs its own views and JSON tables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum SqlDialect {
    #[default]
    Hive,
    Spark,
}
