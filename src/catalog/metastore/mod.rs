//! Registers the lake's tables in a Hive metastore.
//!
//! From the top down: `sync` decides when to register what, `register` builds the metastore's records, `client` makes
//! the calls, and `connection` carries them, with `thrift` for the encoding and `gssapi` for Kerberos.

mod client;
mod connection;
mod field_ids;
mod gssapi;
mod register;
mod settings;
mod sync;
pub(super) mod thrift;

pub(crate) use self::client::probe;
pub(crate) use self::settings::HiveSettings;
pub(crate) use self::sync::{MetastoreSync, SyncScope};
