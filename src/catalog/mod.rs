//! What query engines need to know about the lake: tables, views and partitions, as SQL or in a Hive metastore.

mod columns;
mod connection;
mod current;
mod ddl;
mod definition;
mod follower;
mod gssapi;
mod metastore;
mod register;
mod sql;
mod thrift;
mod typed;

pub use ddl::{DdlOptions, ddl};
pub use follower::{MetastoreSync, SyncScope};
pub use metastore::{MetastoreAddress, probe};
use serde::Deserialize;
use strum::{IntoStaticStr, VariantArray};

use crate::storage::HdfsSettings;

/// The engine that will read the tables. Both read Avro tables, but each needs its own views and JSON tables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum SqlDialect {
    #[default]
    Hive,
    Spark,
}

/// The `[hive]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HiveSettings {
    /// `thrift://host:9083`; several, joined by commas, are tried in order.
    pub metastore: MetastoreAddress,
    #[serde(default = "default_database")]
    pub database: String,
    #[serde(default)]
    pub dialect: SqlDialect,
    /// The metastore's own Kerberos principal, such as `hive/_HOST@EXAMPLE.COM`.
    pub service_principal: Option<String>,
    /// Who lakefeed is: a copy of `[lake.hdfs]`.
    #[serde(skip)]
    pub client: HdfsSettings,
}

fn default_database() -> String {
    "default".into()
}
