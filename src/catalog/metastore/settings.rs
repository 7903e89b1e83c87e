//! The settings for a Hive metastore.

use anyhow::{Result, bail};
use serde::Deserialize;

use crate::catalog::SqlDialect;
use crate::storage::HdfsSettings;

const DEFAULT_PORT: u16 = 9083;

/// The `[hive]` section of the settings file.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct HiveSettings {
    /// An address like `thrift://host:9083`. Several may be joined by commas, and are tried in order.
    pub metastore: MetastoreAddress,
    #[serde(default = "default_database")]
    pub database: String,
    #[serde(default)]
    pub dialect: SqlDialect,
    /// The metastore's own Kerberos principal, such as `hive/_HOST@EXAMPLE.COM`.
    pub service_principal: Option<String>,
    /// A copy of `[lake.hdfs]`, because lakefeed logs in to the metastore as the user who writes the files.
    #[serde(skip)]
    pub client: HdfsSettings,
}

fn default_database() -> String {
    "default".into()
}

/// The host and port of each metastore to try.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct MetastoreAddress(pub(super) Vec<(String, u16)>);

impl TryFrom<String> for MetastoreAddress {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        let address = |text: &str| match url::Url::parse(text.trim()) {
            Ok(url) if url.scheme() == "thrift" && url.has_host() => Ok((
                url.host_str().unwrap_or_default().to_owned(),
                url.port().unwrap_or(DEFAULT_PORT),
            )),
            _ => bail!("write the metastore's address like `thrift://host:9083`"),
        };
        text.split(',')
            .map(address)
            .collect::<Result<_>>()
            .map(Self)
    }
}
